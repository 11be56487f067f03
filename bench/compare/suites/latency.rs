//! The tail of latency at the same offered load. Requests leave on a schedule, answered or not.

use super::{get, million_keys, set};
use crate::scenario::{Figure, Pace, Suite, group, row};

pub fn suite() -> Suite {
    let mut rows = Vec::new();
    for (command, template) in [("GET", get()), ("SET", set())] {
        for (depth, thousands) in [(1, 20), (1, 80), (16, 600)] {
            let name = format!("{command}, depth {depth}, {thousands}k a second");
            rows.push(row(name, depth, &template).offered(thousands * 1000).one_shard(1.0));
        }
    }
    let (groups, pace) = (vec![group([million_keys()], rows)], Pace { rounds: 5, round_ms: 400 });
    Suite { groups, pace, figure: Figure::TailLatency, ..Suite::default() }
}
