//! What is measured, and the targets. Adding a measurement is adding a row to one of these files.

mod cluster;
mod commands;
mod features;
mod giving_back;
mod growth;
mod hit_ratios;
mod latency;
mod memory;
mod replication;
mod snapshots;
mod strings;
mod types;

use crate::scenario::{Fill, Suite, fill};

type Definition = (&'static str, fn() -> Suite);

const ALL: &[Definition] = &[
    ("core", strings::core),
    ("scale", strings::scale),
    ("growth", growth::suite),
    ("tools", strings::tools),
    ("memory", memory::keys),
    ("idle", memory::idle),
    ("types", types::speed),
    ("commands", commands::pipelined),
    ("commands-unpipelined", commands::unpipelined),
    ("commands-multi", commands::in_transactions),
    ("commands-lua", commands::from_lua),
    ("commands-tenfold", commands::tenfold),
    ("latency", latency::suite),
    ("type-memory", memory::types),
    ("messaging", features::messaging),
    ("journal", features::journal),
    ("snapshots", snapshots::suite),
    ("cache", features::cache),
    ("hit-ratios", hit_ratios::suite),
    ("resident", giving_back::resident),
    ("freeing", giving_back::freeing),
    ("replica", replication::stream),
    ("full-sync", replication::full_sync),
    ("cluster", cluster::costs),
    ("cluster-changes", cluster::changes),
];

/// The suites of these names; every suite for no name, or for `all`.
pub fn named(names: &[String]) -> Result<Vec<(&'static str, Suite)>, String> {
    if let Some(name) = names.iter().find(|name| *name != "all" && ALL.iter().all(|s| s.0 != *name))
    {
        let known: Vec<_> = ALL.iter().map(|suite| suite.0).collect();
        return Err(format!("no suite {name}; there are {}", known.join(", ")));
    }
    let expected =
        |suite| names.is_empty() || names.iter().any(|name| name == "all" || name == suite);
    Ok(ALL.iter().filter(|suite| expected(suite.0)).map(|(name, make)| (*name, make())).collect())
}

const MILLION: u64 = 1_000_000;

/// One of the usual data's keys: a million of 16 B, with values of 32 B.
const KEY: &str = "key:000000{1000000}";

fn million_keys() -> Fill {
    fill(MILLION, "SET key:000000{+1000000} {x32}")
}

/// Keys of 16 B, with 100 B of random digits each.
fn four_million_keys() -> Fill {
    fill(4 * MILLION, format!("SET key:00000{{+4000000}} v{}", "{1000000000}".repeat(11)))
}

fn get() -> String {
    format!("GET {KEY}")
}

fn set() -> String {
    format!("SET {KEY} {{x32}}")
}

fn times(count: usize, words: &str) -> String {
    vec![words; count].join(" ")
}
