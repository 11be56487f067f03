//! Resident memory per key and per element, and what an idle server costs.

use super::{MILLION, million_keys, times};
use crate::gauges::{
    bytes_per, idle_connection_bytes, idle_cpu_percent, mass_expiry_ms, used_memory,
};
use crate::scenario::{Gauge, Limit, Suite, fill};
use crate::server::Server;

pub fn keys() -> Suite {
    let sizes = [
        (10, 8, MILLION),
        (16, 32, MILLION),
        (24, 100, MILLION),
        (40, 300, 400_000),
        (16, 1024, 200_000),
        (16, 8192, 20_000),
        (16, 10_000, 20_000),
        (16, 100_000, 2000),
    ];
    let mut gauges = Vec::new();
    for (key_bytes, value_bytes, keys) in sizes {
        for (note, expiry, usual_most) in [("", "", 64.0), (", with a TTL", "EX 1{10000}", 78.0)] {
            let name = format!("key of {key_bytes} + {value_bytes} B{note}");
            let key = format!("{{x{}}}{{+1000000}}", key_bytes - 6);
            let set = format!("SET {key} {{x{value_bytes}}} {expiry}");
            let data = vec![fill(keys, set), fill(keys / 4, format!("TTL {key}"))];
            let mut gauge = bytes_per(&name, keys, key_bytes + value_bytes, 0.5, data);
            // A peer's figure moves with how full its table is; this is half its best overhead.
            if (key_bytes, value_bytes) == (16, 32) {
                gauge.limit = Limit::Absolute(usual_most);
            }
            gauges.push(gauge);
        }
    }
    Suite { gauges, ..Suite::default() }
}

pub fn idle() -> Suite {
    let expiry = |name, memory| mass_expiry_ms(name, 2000.0, million_keys(), memory);
    let gauges = vec![
        idle_connection_bytes(5000, 2048.0),
        idle_cpu_percent(1.0, fill(100_000, "SET key:{+100000} {x32} EX 1000")),
        expiry("1M keys expire: ms until used_memory is back", used_memory),
        expiry("1M keys expire: ms until resident memory is back", Server::resident_bytes),
    ];
    Suite { gauges, ..Suite::default() }
}

/// 500,000 keys of 16 B, each made by one command. A number counts as the bytes that it needs.
fn small(name: &str, payload: u64, ratio: f64, command: &str, elements: &str) -> Gauge {
    let data = fill(MILLION / 2, format!("{command} key:000000{{+1000000}} {elements}"));
    bytes_per(&format!("{name} ({} B)", 16 + payload), MILLION / 2, 16 + payload, ratio, vec![data])
}

/// One key of a million elements.
fn large(name: &str, payload: u64, ratio: f64, command: &str, element: &str, read: &str) -> Gauge {
    let data = fill(MILLION / 10, format!("{command} key {}", times(10, element)));
    let reads = fill(MILLION / 2, format!("{read} key 0"));
    bytes_per(&format!("{name} ({payload} B)"), MILLION, payload, ratio, vec![data, reads])
}

pub fn types() -> Suite {
    let entries = fill(MILLION, "XADD key * field value:{1000000}");
    let counters =
        fill(100_000, format!("PFADD key:0000000{{+100000}} {}", times(20, "{1000000}")));
    let gauges = vec![
        small("hash of 4 fields", 45, 0.6, "HSET", "name {x8} email {x14} age 3{10} city {x5}"),
        small(
            "set of 4 members",
            32,
            1.0,
            "SADD",
            "a:{1000000} b:{1000000} c:{1000000} d:{1000000}",
        ),
        small("set of 4 integers", 16, 1.0, "SADD", "1{100000} 2{100000} 3{100000} 4{100000}"),
        small(
            "sorted set of 4 members",
            40,
            1.0,
            "ZADD",
            "1{1000} a:{x6} 1{1000} b:{x6} 1{1000} c:{x6} 1{1000} d:{x6}",
        ),
        small("list of 4 elements", 32, 1.0, "RPUSH", &times(4, "e:{1000000}")),
        small("stream of 1 entry", 17, 1.0, "XADD", "* field value:{1000000}"),
        large("field of a large hash", 33, 0.7, "HSET", "field:0{+1000000} {x20}", "HEXISTS"),
        large("member of a large set", 13, 0.7, "SADD", "member:{+1000000}", "SISMEMBER"),
        large(
            "member of a large sorted set",
            21,
            0.6,
            "ZADD",
            "1{1000000} member:{+1000000}",
            "ZREM",
        ),
        large("element of a large list", 13, 1.0, "RPUSH", "member:{+1000000}", "LINDEX"),
        bytes_per("entry of a large stream (12 B)", MILLION, 12, 1.0, vec![entries]),
        bytes_per("HyperLogLog of 20 elements", 100_000, 16, 1.0, vec![counters]),
    ];
    Suite { gauges, ..Suite::default() }
}
