//! Resident memory under a limit and after deletions, and what freeing a huge value costs others.
//!
//! These targets are Rutile's own, so the peers are left out.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::{MILLION, times};
use crate::gauges::used_memory;
use crate::scenario::{Fill, Gauge, Limit, Suite, fill};
use crate::server::{Server, wait_until};

const LIMIT_BYTES: u64 = 100 << 20;
/// A figure that has not fallen for this long has settled.
const SETTLE_TIME: Duration = Duration::from_millis(1500);

fn own(name: String, most: f64, read: impl Fn(&Server) -> io::Result<f64> + 'static) -> Gauge {
    let read = move |global: &Server| if global.is_peer { Ok(f64::NAN) } else { read(global) };
    Gauge { name, read: Box::new(read), payload: 0.0, limit: Limit::Absolute(most) }
}

fn set_limit(global: &Server, bytes: u64) -> io::Result<String> {
    let bytes = bytes.to_string();
    global.call(&["CONFIG", "SET", "maxmemory", &bytes, "maxmemory-policy", "allkeys-lru"])
}

/// The highest that `probe` gives, asked again and again while `work` runs.
fn highest_during(
    work: impl FnOnce() -> io::Result<()>,
    mut probe: impl FnMut() -> io::Result<f64> + Send,
) -> io::Result<f64> {
    let is_done = AtomicBool::new(false);
    scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut highest = probe()?;
            while !is_done.load(Relaxed) {
                highest = highest.max(probe()?);
            }
            Ok(highest)
        });
        let outcome = work();
        is_done.store(true, Relaxed);
        outcome.and(watcher.join().expect("a probe does not panic"))
    })
}

fn lowest_resident_bytes(global: &Server) -> io::Result<f64> {
    let (mut lowest, mut since) = (f64::INFINITY, Instant::now());
    wait_until("resident memory to settle", || {
        let bytes = global.resident_bytes()?;
        if bytes < lowest * 0.99 {
            (lowest, since) = (bytes, Instant::now());
        }
        Ok(since.elapsed() > SETTLE_TIME)
    })?;
    Ok(lowest)
}

/// Writes `bytes` in all, in new keys.
fn strings(value_bytes: u64, bytes: u64) -> Fill {
    let count = bytes / (value_bytes + 30);
    fill(count, format!("SET {value_bytes}:{{+100000000}} {{x{value_bytes}}}"))
}

fn flood(name: &str, sizes: &'static [u64]) -> Gauge {
    let name = format!("flood of {name}: peak resident, % of maxmemory");
    own(name, 110.0, move |global| {
        let empty = global.resident_bytes()?;
        set_limit(global, LIMIT_BYTES)?;
        let data: Vec<_> = sizes.iter().map(|&size| strings(size, 2 * LIMIT_BYTES)).collect();
        let probe = || {
            sleep(Duration::from_millis(5));
            global.bytes_with_children()
        };
        Ok(100.0 * (highest_during(|| global.fill(&data), probe)? - empty) / LIMIT_BYTES as f64)
    })
}

fn lowered(value_bytes: u64) -> Gauge {
    let name = format!("limit cut to a third, values of {value_bytes} B: resident, % of maxmemory");
    own(name, 110.0, move |global| {
        let empty = global.resident_bytes()?;
        global.fill(&[strings(value_bytes, 3 * LIMIT_BYTES)])?;
        set_limit(global, LIMIT_BYTES)?;
        Ok(100.0 * (lowest_resident_bytes(global)? - empty) / LIMIT_BYTES as f64)
    })
}

/// Makes `count` keys with `make`, then applies `change` to four fifths of them, at random.
fn thinned(name: &str, count: u64, make: String, change: &'static str) -> Gauge {
    own(format!("{name}: resident over live"), 1.3, move |global| {
        let empty = (global.resident_bytes()?, used_memory(global)?);
        // So many draws leave a fifth untouched.
        let draws = (count as f64 * 5f64.ln()) as u64;
        global.fill(&[
            fill(count, make.replace("KEY", &format!("key:{{+{count}}}"))),
            fill(draws, change.replace("KEY", &format!("key:{{{count}}}"))),
        ])?;
        Ok((lowest_resident_bytes(global)? - empty.0) / (used_memory(global)? - empty.1))
    })
}

pub fn resident() -> Suite {
    let set = |bytes: u64| format!("SET KEY {{x{bytes}}}");
    let add = |command: &str, element| format!("{command} KEY {}", times(600, element));
    let gauges = vec![
        flood("32 B values", &[32]),
        flood("1 KB values", &[1000]),
        flood("500 KB values", &[500_000]),
        flood("100 B, then 20 KB, then 300 B", &[100, 20_000, 300]),
        lowered(100),
        lowered(50_000),
        thinned("80% of 100 B strings deleted", 2 * MILLION, set(100), "DEL KEY"),
        thinned("80% of 20 KB strings deleted", 15_000, set(20_000), "DEL KEY"),
        thinned(
            "80% of 600-field hashes deleted",
            10_000,
            add("HSET", "{1000000} {x20}"),
            "DEL KEY",
        ),
        thinned(
            "80% of 600-member sorted sets deleted",
            10_000,
            add("ZADD", "1 {x9}{1000000}"),
            "DEL KEY",
        ),
        thinned("80% of 1 KB strings become 100 B", 300_000, set(1000), "SET KEY {x100}"),
        thinned("80% of 100 B strings become 1 KB", 300_000, set(100), "SET KEY {x1000}"),
    ];
    Suite { gauges, ..Suite::default() }
}

/// The slowest of another client's requests while `work` runs.
fn longest_wait_us(global: &Server, work: impl FnOnce() -> io::Result<()>) -> io::Result<f64> {
    let mut socket = TcpStream::connect(("127.0.0.1", global.port))?;
    highest_during(work, || {
        sleep(Duration::from_micros(100));
        let start = Instant::now();
        socket.write_all(b"STRLEN key2\r\n")?;
        socket.read_exact(&mut [0; 4])?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    })
}

/// From `removal` until half the memory is back.
fn pause(name: &str, data: Fill, removal: &'static str) -> Gauge {
    own(format!("{name} of 10M elements, {removal}: longest wait, µs"), 1000.0, move |global| {
        global.fill(std::slice::from_ref(&data))?;
        let goal = global.bytes_with_children()? / 2.0;
        longest_wait_us(global, || {
            global.call(&removal.split(' ').collect::<Vec<_>>())?;
            wait_until("the memory to return", || Ok(global.bytes_with_children()? < goal))
        })
    })
}

/// What the machine adds by itself, in about as long.
fn noise() -> Gauge {
    own("nothing freed: longest wait, µs".into(), 1000.0, |global| {
        longest_wait_us(global, || {
            sleep(Duration::from_millis(500));
            Ok(())
        })
    })
}

pub fn freeing() -> Suite {
    let value = |command: &str, element| {
        fill(MILLION / 10, format!("{command} key {}", times(100, element)))
    };
    let (list, set) = (value("RPUSH", "item:{+10000000}"), value("SADD", "member:{+10000000}"));
    let gauges = vec![
        noise(),
        pause("hash", value("HSET", "field:{+10000000} {x8}"), "DEL key"),
        pause("set", set.clone(), "UNLINK key"),
        pause("sorted set", value("ZADD", "{+10000000} member:{=10000000}"), "PEXPIRE key 1"),
        pause("list", list.clone(), "CONFIG SET maxmemory 20mb maxmemory-policy allkeys-lru"),
        pause("list", list, "SET key small"),
        pause("set", set, "FLUSHALL"),
    ];
    Suite { gauges, ..Suite::default() }
}
