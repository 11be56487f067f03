//! Loads that add or remove data, so that the time to get memory and give it back is counted too.

use super::{KEY, MILLION, million_keys};
use crate::scenario::{Pace, Row, Suite, fill, group, row};

const NEW: &str = "key:000{^1000000000}";

pub fn suite() -> Suite {
    let loads = [
        ("SET of 32 B", format!("SET {NEW} {{x32}}")),
        ("SET of 32 B that expires in 50 ms", format!("SET {NEW} {{x32}} PX 50")),
        ("SET of 100 B", format!("SET {NEW} {{x100}}")),
        ("SET of 1 KB", format!("SET {NEW} {{x1024}}")),
        ("SET of 10 KB", format!("SET {NEW} {{x10000}}")),
        ("SET of 100 KB", format!("SET {NEW} {{x100000}}")),
        ("HSET, new hashes", format!("HSET {NEW} a {{x16}} b {{x16}} c {{x16}}")),
        ("HSET, 1,000 hashes", format!("HSET hash:{{1000}} {NEW} {{x32}}")),
        ("HSET of 1 KB, 1,000 hashes", format!("HSET hash:{{1000}} {NEW} {{x1024}}")),
        ("SADD, one set", format!("SADD set {NEW}")),
        ("ZADD, 1,000 sets", format!("ZADD ranks:{{1000}} {{1000000}} {NEW}")),
        ("RPUSH of 300 B, 1,000 lists", "RPUSH list:{1000} {x300}".into()),
        ("XADD of 300 B, 1,000 streams", "XADD stream:{1000} * field {x300}".into()),
    ];
    let rows = loads.map(|(name, template)| {
        let row = row(format!("{name}, depth 16"), 16, template);
        row.using_up(2 * MILLION, fill(1, "FLUSHALL SYNC")).no_slower()
    });
    let resize = [20, 60, 200, 90].map(|bytes| format!("SET {KEY} {{x{bytes}}}")).join(" ; ");
    let changes = [
        row("SET to another length, depth 16", 16, resize),
        row("DEL, depth 16", 16, "DEL key:000000{+1000000}").using_up(MILLION, million_keys()),
    ];
    let changes = changes.map(Row::no_slower);
    let pace = Pace { rounds: 3, round_ms: 300 };
    Suite {
        groups: vec![group([], rows), group([million_keys()], changes)],
        pace,
        ..Suite::default()
    }
}
