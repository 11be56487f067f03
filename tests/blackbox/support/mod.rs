//! What every black-box test uses: servers, a client, and a few helpers.
//!
//! ```ignore
//! everywhere(|server| {
//!     let mut client = server.client();
//!     client.check("SET greeting 'hello there'", "+OK");
//!     client.check("MGET greeting missing", "['hello there', nil]");
//! });
//! ```

mod client;
mod server;
mod value;

use std::time::{Duration, Instant};

pub use client::{Client, Command, encode, format_command};
pub use server::{Port, Server, ServerBuilder, peer_program};
pub use value::Value;

/// The timeout for an event that a test expects. It is long, because only failures reach it.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `case` on a fresh server at one and at several shards, and on both I/O drivers.
///
/// With `AGAINST_REDIS=1` it runs on stock Redis instead, which checks the test itself.
pub fn run_on_all_configs(case: impl Fn(&mut Server)) {
    run_on_all_configs_with(&[], case);
}

/// As `run_on_all_configs`, with extra command-line `args`.
pub fn run_on_all_configs_with(args: &[&str], case: impl Fn(&mut Server)) {
    if std::env::var_os("AGAINST_REDIS").is_some() {
        return case(&mut Server::redis().args(args).start());
    }
    // `auto` is io_uring wherever the host allows it.
    for (shards, driver) in [(1, "auto"), (4, "auto"), (3, "epoll")] {
        case(&mut Server::rutile().shards(shards).driver(driver).args(args).start());
    }
}

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(POLL_MIN, POLL_MAX));
    }
}

const POLL_MIN: Duration = Duration::from_millis(1);
const POLL_MAX: Duration = Duration::from_millis(50);
