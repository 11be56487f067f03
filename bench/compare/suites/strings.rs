//! Strings and transactions.

use super::{KEY, MILLION, get, million_keys, set, times};
use crate::scenario::{Group, Row, Suite, fill, group, row};
use crate::tools::Tool;

pub fn core() -> Suite {
    let mget = format!("MGET {}", times(10, KEY));
    let mset = format!("MSET {}", times(10, &format!("{KEY} {{x32}}")));
    let multi = format!("MULTI & {} & {} & EXEC", set(), set());
    // CRC16 is linear: of two shards, `key:N` and `kez:N` always fall on different ones.
    let (from, to) = ("key:000000", "kez:000000");
    let rename = format!(
        "RENAME {from}{{+1000000}} {to}{{=1000000}} ; RENAME {to}{{=1000000}} {from}{{=1000000}}"
    );
    let copy = format!("COPY {KEY} {to}{{=1000000}} REPLACE");
    let rows = [
        row("GET, one client", 1, get()).connections(1).one_shard(1.0).two_shards(0.9),
        row("SET, one client", 1, set()).connections(1).one_shard(1.0).two_shards(0.9),
        row("GET, unpipelined", 1, get()).one_shard(1.15).two_shards(1.0),
        row("SET, unpipelined", 1, set()).one_shard(1.15).two_shards(1.0),
        row("GET, depth 16", 16, get()).one_shard(1.7).two_shards(1.5),
        row("SET, depth 16", 16, set()).one_shard(1.8).two_shards(1.5),
        row("GET, depth 64", 64, get()).one_shard(2.5).two_shards(2.0),
        row("SET, depth 64", 64, set()).one_shard(2.5).two_shards(2.0),
        row("MGET of 10, depth 16", 16, mget).one_shard(2.0).two_shards(1.5),
        row("MSET of 10, depth 16", 16, mset).one_shard(2.0).two_shards(1.5),
        row("MULTI of two SETs, depth 64", 64, multi).one_shard(2.0).two_shards(1.5),
        row("RENAME between shards, depth 16", 16, rename).two_shards(1.0),
        // Last, since it adds keys.
        row("COPY between shards, depth 16", 16, copy).two_shards(1.0),
    ];
    Suite { groups: vec![group([million_keys()], rows)], ..Suite::default() }
}

/// GET and SET, on `keys` values of `bytes` each.
fn get_and_set(name: &str, keys: u64, bytes: usize, depths: &[usize]) -> Group {
    let prefix = format!("key:{}", "0".repeat(12 - (keys - 1).to_string().len()));
    let rows = depths.iter().flat_map(|&depth| {
        let set = format!("SET {prefix}{{{keys}}} {{x{bytes}}}");
        [
            row(format!("GET, {name}, depth {depth}"), depth, format!("GET {prefix}{{{keys}}}")),
            row(format!("SET, {name}, depth {depth}"), depth, set),
        ]
    });
    let data = fill(keys, format!("SET {prefix}{{+{keys}}} {{x{bytes}}}"));
    group([data], rows.map(Row::no_slower).collect::<Vec<_>>())
}

pub fn scale() -> Suite {
    let crowded = [
        row("GET, 5,000 connections", 1, get()).connections(5000),
        row("SET, 5,000 connections", 1, set()).connections(5000),
    ];
    let groups = vec![
        get_and_set("1 KB", 100_000, 1 << 10, &[1, 16]),
        get_and_set("16 KB", 5000, 16 << 10, &[1, 16]),
        get_and_set("64 KB", 2000, 64 << 10, &[1, 16]),
        get_and_set("1 MB", 200, 1 << 20, &[1]),
        get_and_set("10M keys", 10 * MILLION, 32, &[1, 16]),
        group([million_keys()], crowded.map(Row::no_slower)),
    ];
    Suite { groups, ..Suite::default() }
}

pub fn tools() -> Suite {
    let mut rows = Vec::new();
    for (name, tool) in [("redis-benchmark", Tool::RedisBenchmark), ("memtier", Tool::Memtier)] {
        for (command, depth) in [("GET", 1), ("SET", 1), ("GET", 16), ("SET", 16)] {
            let row = row(format!("{name} {command}, depth {depth}"), depth, command);
            rows.push(row.through(tool).one_shard(None).two_shards(None));
        }
    }
    Suite { groups: vec![group([million_keys()], rows)], ..Suite::default() }
}
