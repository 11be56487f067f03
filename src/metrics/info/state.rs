//! The sections of INFO that describe the server and its data.

use std::sync::atomic::Ordering::Relaxed;

use crate::client::{Client, ClientFlags, Session};
use crate::config::Config;
use crate::db::Context;
use crate::keyspace::Table;
use crate::types::{Kind, describe};
use crate::util::clock;
use crate::util::metric::{MetricRow, MetricValue, MetricVisitor};
use crate::{REDIS_VERSION, process};

/// How often `maintenance::tick` runs.
const TICKS_PER_SECOND: u32 = 10;

pub fn server(cx: &Context, visitor: &mut dyn MetricVisitor) {
    let config = cx.config();
    let mode = if config.cluster_enabled { "cluster" } else { "standalone" };
    process_lines(
        config,
        mode,
        &cx.shared.services.metrics.run_id,
        cx.now_ms - cx.shared.started_ms,
        visitor,
    );
    visitor.add("lru_clock", cx.now_ms / 1000 % (1 << 24));
    visitor.add("io_threads_active", cx.shared.shard_count > 1);
    visitor.add("shards", cx.shared.shard_count);
    listeners(config, visitor);
}

/// Reports the process fields that a server and a Sentinel have in common.
pub fn process_lines(
    config: &Config,
    mode: &str,
    run_id: &str,
    uptime_ms: i64,
    visitor: &mut dyn MetricVisitor,
) {
    let (system, uptime_seconds) = (rustix::system::uname(), uptime_ms.max(0) / 1000);
    visitor.add("redis_version", REDIS_VERSION);
    visitor.add("rutile_version", MetricValue::Label(env!("CARGO_PKG_VERSION")));
    // Some clients require these fields. The values are those of a Redis built outside git.
    visitor.add("redis_git_sha1", "00000000");
    visitor.add("redis_git_dirty", 0);
    let build = concat!(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    visitor.add("redis_build_id", format!("{:016x}", xxhash_rust::xxh3::xxh3_64(build.as_bytes())));
    visitor.add("redis_mode", mode);
    let os = [system.sysname(), system.release(), system.machine()];
    visitor.add("os", os.map(|word| word.to_string_lossy()).join(" "));
    visitor.add("arch_bits", usize::BITS);
    visitor.add("monotonic_clock", "POSIX clock_gettime");
    visitor.add("atomicvar_api", "rust-std");
    // Redis reports this when another compiler built it.
    visitor.add("gcc_version", "0.0.0");
    visitor.add("process_id", std::process::id());
    visitor.add("process_supervised", process::supervisor(config).name());
    visitor.add("run_id", run_id);
    visitor.add("tcp_port", if config.port == 0 { config.tls_port } else { config.port });
    visitor.add("server_time_usec", clock::unix_micros());
    visitor.add("uptime_in_seconds", uptime_seconds);
    visitor.add("uptime_in_days", uptime_seconds / 86_400);
    visitor.add("hz", TICKS_PER_SECOND);
    for (_, hz) in config.get([&b"hz"[..]]) {
        visitor.add("configured_hz", crate::util::number::parse_i64(&hz).unwrap_or_default());
    }
    visitor.add("executable", std::env::current_exe().unwrap_or_default().display().to_string());
    visitor.add("config_file", config.file.clone().unwrap_or_default().display().to_string());
}

fn listeners(config: &Config, visitor: &mut dyn MetricVisitor) {
    let addresses: String = config.bind.iter().map(|address| format!("bind={address},")).collect();
    let on_port = |name, port| (port != 0).then(|| format!("name={name},{addresses}port={port}"));
    let unix =
        (!config.unixsocket.is_empty()).then(|| format!("name=unix,bind={}", config.unixsocket));
    for (index, listener) in
        [on_port("tcp", config.port), unix, on_port("tls", config.tls_port)].iter().enumerate()
    {
        listener.iter().for_each(|listener| visitor.add(format!("listener{index}"), &listener[..]));
    }
}

pub fn clients(cx: &Context, visitor: &mut dyn MetricVisitor) {
    /// Redis's window for a client that counts as active.
    const ACTIVE_MS: i64 = 512;
    type Test = fn(&Client, &Session, i64) -> bool;
    let tests: [(&str, Test); 7] = [
        ("connected_clients", |_, session, _| {
            !session.client_state.flags.contains(ClientFlags::REPLICA)
        }),
        ("blocked_clients", |client, session, _| client.is_blocked(session)),
        ("tracking_clients", |_, session, _| {
            session.client_state.flags.contains(ClientFlags::TRACKING)
        }),
        ("pubsub_clients", |_, session, _| {
            session.client_state.flags.contains(ClientFlags::SUBSCRIBED)
        }),
        ("watching_clients", |_, session, _| session.watched.is_some()),
        ("clients_in_timeout_table", |_, session, _| {
            session.waiter.as_ref().is_some_and(|waiter| waiter.deadline_ms.is_some())
        }),
        ("active_clients", |client, _, now_ms| {
            now_ms - client.gauges.last_active_ms.load(Relaxed) < ACTIVE_MS
        }),
    ];
    if !cx.config().cluster_enabled {
        visitor.add("cluster_connections", 0);
    }
    let mut counts = tests.map(|_| 0);
    for client in cx.shared.list_open_clients() {
        let session = client.session.lock();
        for (count, (_, test)) in counts.iter_mut().zip(&tests) {
            *count += usize::from(test(&client, &session, cx.now_ms));
        }
    }
    let peaks = cx
        .shared
        .reactors
        .iter()
        .flat_map(|reactor_handle| &reactor_handle.traffic.recent_peak_bytes);
    let [most_input, most_output] = [0, 1].map(|direction| {
        peaks.clone().map(|peak| peak[direction].load(Relaxed)).max().unwrap_or(0)
    });
    tests.iter().zip(counts).for_each(|((name, _), count)| visitor.add(name, count));
    visitor.add("maxclients", cx.config().maxclients);
    visitor.add("client_recent_max_input_buffer", most_input);
    visitor.add("client_recent_max_output_buffer", most_output);
    visitor.add(
        "total_watched_keys",
        cx.shards().map(|shard| shard.watched_key_count()).sum::<usize>(),
    );
    let waited = cx.shards().map(|shard| shard.waited_key_counts());
    let (keys, ending_with_key) =
        waited.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
    visitor.add("total_blocking_keys", keys);
    visitor.add("total_blocking_keys_on_nokey", ending_with_key);
}

pub fn keyspace(cx: &Context, visitor: &mut dyn MetricVisitor) {
    for db in 0..cx.config().databases {
        let tables = cx.shards().map(|shard| &shard.keyspace.tables[db]);
        let keys: usize = tables.clone().map(Table::len).sum();
        if keys == 0 {
            continue;
        }
        let expires: usize = tables.clone().map(Table::expiring_count).sum();
        let hashes: usize = tables.clone().map(Table::partly_expiring_count).sum();
        let mean_expiry_ms =
            tables.map(Table::expiry_sum_ms).sum::<i128>() / expires.max(1) as i128;
        let ttl_ms = (mean_expiry_ms - i128::from(cx.now_ms)).max(0);
        let row = MetricRow::indexed("db", "db", db).with("keys", keys).with("expires", expires);
        visitor.visit_row(row.with("avg_ttl", ttl_ms).with("subexpiry", hashes));
    }
}

/// Reports a histogram of value lengths for each type, in powers of two. Reads every key.
pub fn key_sizes(cx: &Context, visitor: &mut dyn MetricVisitor) {
    const KINDS: [(Kind, &str); 5] = [
        (Kind::String, "strings_sizes"),
        (Kind::List, "lists_items"),
        (Kind::Set, "sets_items"),
        (Kind::SortedSet, "zsets_items"),
        (Kind::Hash, "hashes_items"),
    ];
    for db in 0..cx.config().databases {
        let mut histograms = [[0_usize; usize::BITS as usize]; KINDS.len()];
        for entry in cx.shards().flat_map(|shard| shard.keyspace.tables[db].entries()) {
            if let Some(row) = KINDS.iter().position(|&(kind, _)| kind == entry.kind()) {
                let len = describe::element_count(entry.kind(), entry.value_ref());
                histograms[row][(usize::BITS - len.leading_zeros()) as usize] += 1;
            }
        }
        for ((_, name), histogram) in KINDS.iter().zip(histograms) {
            let bins = histogram.iter().enumerate().filter(|&(_, &count)| count > 0);
            let bins: Vec<_> =
                bins.map(|(bits, count)| format!("{}={count}", least_with_bits(bits))).collect();
            if !bins.is_empty() {
                visitor.add(format!("db{db}_distrib_{name}"), bins.join(","));
            }
        }
    }
}

/// Formats the smallest number with this many `bits`: 0, 1, 2, 4, … 512, 1K, …
fn least_with_bits(bits: usize) -> String {
    let Some(power) = bits.checked_sub(1) else { return "0".into() };
    format!("{}{}", 1 << (power % 10), ["", "K", "M", "G", "T", "P", "E"][power / 10])
}
