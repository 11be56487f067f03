//! What a replica does when it cannot apply a command or an RDB from its master.
//!
//! It keeps its data, drops the link, acknowledges nothing more and declines promotion. It retries
//! with exponential backoff, since each attempt costs the master a snapshot. The fault is cleared
//! when a synchronization succeeds.

use std::sync::atomic::Ordering::Relaxed;

use super::history::History;
use super::{Replication, State};
use crate::client::ClientFlags;
use crate::config::PropagationErrors;
use crate::db::{Context, Exclusive, Nesting};
use crate::resp::Error;
use crate::util::redaction::format_user_data;

const FIRST_BACKOFF_MS: i64 = 10_000;
const MAX_BACKOFF_MS: i64 = 300_000;

#[derive(Default)]
pub(super) struct Faults {
    /// Why the data lack some of the master's writes.
    pub reason: Option<String>,
    /// A command has failed, and the link has yet to be dropped.
    has_failed_command: bool,
    backoff_ms: i64,
    last_fault_ms: i64,
}

impl Faults {
    /// Records a fault at `now_ms`, and returns how long to wait before the next attempt.
    pub fn start_backoff(&mut self, now_ms: i64) -> i64 {
        let is_repeated = now_ms - self.last_fault_ms < 4 * MAX_BACKOFF_MS;
        let doubled_ms = if is_repeated { 2 * self.backoff_ms } else { 0 };
        self.backoff_ms = doubled_ms.clamp(FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
        self.last_fault_ms = now_ms;
        log::warn!(
            "This replica cannot follow its master and must not be promoted: {}. Retrying in {} s",
            self.reason.as_deref().unwrap_or_default(),
            self.backoff_ms / 1000
        );
        self.backoff_ms
    }
}

/// Whether `error` says that this server lacks a command or an option, whatever its data.
fn is_unsupported(error: &Error) -> bool {
    let prefixes: [&[u8]; 3] = [b"ERR unknown ", b"ERR wrong number of", b"ERR syntax error"];
    prefixes.iter().any(|prefix| error.text().starts_with(prefix))
}

/// Returns the text of `error` without the arguments that it quotes for an unknown command.
fn strip_arguments(error: &Error) -> &[u8] {
    let text = error.text();
    &text[..memchr::memmem::find(text, b", with args beginning with").unwrap_or(text.len())]
}

impl Replication {
    /// Handles the failure of a command from the master or from a journal.
    pub fn handle_replay_error(&self, cx: &Context, error: &Error) {
        let config = cx.config();
        let is_from_master = cx.client_state.flags.contains(ClientFlags::MASTER);
        if is_from_master {
            self.record_master_error(cx, error);
        }
        let is_fatal = match config.propagation_error_behavior {
            PropagationErrors::Ignore => false,
            // A writable replica's own writes can make its master's fail.
            _ if is_from_master => config.replica_read_only,
            behavior => behavior == PropagationErrors::Panic,
        };
        if is_fatal {
            log::warn!("Exiting, as propagation-error-behavior asks");
            std::process::exit(1);
        }
    }

    fn record_master_error(&self, cx: &Context, error: &Error) {
        let (config, command) = (cx.config(), cx.client.last_command(cx.shared.commands));
        let error_text = match command {
            Some(_) => format_user_data(error.text()),
            None => String::from_utf8_lossy(strip_arguments(error)).into_owned(),
        };
        let name = command.map_or("<unknown>", |command| command.name);
        log::warn!(
            "== CRITICAL == This replica failed its master's command '{name}': {error_text}"
        );
        let mut state = self.state.lock();
        state.traffic.unexpected_errors += 1;

        // Masters before Redis 7 send whole scripts, which may fail there in the same way.
        let is_from_script = cx.nesting.contains(Nesting::SCRIPT)
            || command.is_some_and(|command| command.runs_script());
        let is_ignored = config.is_given("propagation-error-behavior")
            && config.propagation_error_behavior == PropagationErrors::Ignore;
        let is_divergence = config.replica_read_only || is_unsupported(error);
        if is_divergence && !is_from_script && !is_ignored && state.faults.reason.is_none() {
            state.faults.reason = Some(match command {
                Some(_) => format!("'{name}' failed: {error_text}"),
                None => error_text,
            });
            state.faults.has_failed_command = true;
            cx.client.has_ended.store(true, Relaxed);
            Replication::schedule_update(cx.shared);
        }
    }
}

impl State {
    /// Drops the link if one of its commands has failed.
    pub(super) fn stop_after_failed_command(&mut self, cx: &mut Exclusive) {
        if !std::mem::take(&mut self.faults.has_failed_command) {
            return;
        }
        // The data match no offset of the stream now, so only a full sync can repair them.
        self.history = History::default();
        self.drop_replicas(cx);
        if let Some(link) = &mut self.link {
            link.go_down(cx, self.faults.start_backoff(cx.now_ms));
        }
    }
}
