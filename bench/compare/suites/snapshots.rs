//! What a background save costs under full write load, and how long a restart takes.

use std::time::{Duration, Instant};
use std::{fs, io};

use super::{MILLION, four_million_keys, times};
use crate::gauges::together;
use crate::load::Load;
use crate::scenario::{Fill, Gauge, Limit, Suite, fill, row};
use crate::server::Server;

const POLL: Duration = Duration::from_millis(50);

pub fn suite() -> Suite {
    let hash =
        fill(MILLION, format!("HSET key {}", times(10, "field:{+10000000} value:{1000000000}")));
    let mut gauges = Vec::new();
    gauges.extend(saving("4M keys", four_million_keys(), "SET key:00000{4000000} {x100}"));
    gauges.extend(saving(
        "a hash of 10M fields",
        hash,
        "HSET key field:{10000000} value:{1000000000}",
    ));
    gauges.extend([restart("snapshot", "no", "SAVE"), restart("journal", "yes", "PING")]);
    Suite { gauges, ..Suite::default() }
}

fn saving(name: &str, data: Fill, write: &'static str) -> [Gauge; 3] {
    let figures = [
        ("more memory, %", Limit::Absolute(5.0)),
        ("added p99.9, µs", Limit::Absolute(2000.0)),
        ("time, ms", Limit::Ratio(1.0)),
    ];
    together(&format!("BGSAVE of {name}"), figures, move |it| save_under_load(it, &data, write))
}

fn save_under_load(global: &Server, data: &Fill, write: &str) -> io::Result<[f64; 3]> {
    global.fill(std::slice::from_ref(data))?;
    let mut load = Load::connect(global.port, &row("", 16, write).traffic, 1)?;
    let usual_us = slowest_us(load.run(20 * POLL, u64::MAX)?.latencies);
    let before = global.bytes_with_children()?;
    let (start, mut peak, mut latencies) = (Instant::now(), before, Vec::new());
    global.call(&["BGSAVE"])?;
    // Clients wait for a fork just as long as BGSAVE does.
    latencies.extend([start.elapsed(); 50]);
    while global.info("persistence", "rdb_bgsave_in_progress")? == "1" {
        latencies.append(&mut load.run(POLL, u64::MAX)?.latencies);
        peak = peak.max(global.bytes_with_children()?);
    }
    let time_ms = start.elapsed().as_secs_f64() * 1e3;
    Ok([100.0 * (peak - before) / before, (slowest_us(latencies) - usual_us).max(0.0), time_ms])
}

fn slowest_us(mut latencies: Vec<Duration>) -> f64 {
    latencies.sort_unstable();
    latencies[latencies.len() * 999 / 1000].as_secs_f64() * 1e6
}

/// From the start of the process until it answers, after `last_command` and kill -9.
fn restart(source: &str, appendonly: &'static str, last_command: &'static str) -> Gauge {
    let read = move |idle: &Server| {
        let dir = idle.dir.join("data");
        fs::create_dir(&dir)?;
        let dir = dir.to_string_lossy();
        let args =
            ["--dir", &dir, "--appendonly", appendonly, "--auto-aof-rewrite-percentage", "0"];
        let first = Server::start(&idle.contender, &args)?;
        first.fill(&[four_million_keys()])?;
        first.call(&[last_command])?;
        drop(first);
        let start = Instant::now();
        let second = Server::start(&idle.contender, &args)?;
        let time_ms = start.elapsed().as_secs_f64() * 1e3;
        let is_whole = second.call(&["DBSIZE"])? == four_million_keys().requests.to_string();
        is_whole.then_some(time_ms).ok_or_else(|| io::Error::other("keys are missing"))
    };
    let name = format!("restart from a {source} of 4M keys, ms");
    Gauge { name, read: Box::new(read), payload: 0.0, limit: Limit::Ratio(0.5) }
}
