//! The commands, one module to a family. Each declares its own, and knows nothing of threads,
//! sockets or how many shards there are.

mod acl;
mod bitmap;
mod bloom;
pub mod client;
pub mod common;
pub mod config;
pub mod connection;
mod counters;
pub mod dump;
mod expire;
mod geo;
mod hash;
mod hyperloglog;
mod keys;
mod lcs;
mod list;
pub mod migrate;
pub mod pubsub;
mod sampling;
mod scan;
pub mod server;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod strings;
mod tracking;
mod transaction;

use crate::command::Command;

/// Each family's commands, under the name of its group in COMMAND DOCS.
pub fn groups() -> Vec<(&'static str, Vec<Command>)> {
    vec![
        ("bitmap", bitmap::commands()),
        ("bf", bloom::commands()),
        ("connection", acl::connection_commands()),
        ("connection", client::commands()),
        ("connection", connection::commands()),
        ("connection", tracking::commands()),
        ("generic", dump::commands()),
        ("generic", expire::commands()),
        ("generic", keys::commands()),
        ("generic", migrate::commands()),
        ("generic", scan::commands()),
        ("generic", sort::commands()),
        ("geo", geo::commands()),
        ("hash", hash::commands()),
        ("hyperloglog", hyperloglog::commands()),
        ("list", list::commands()),
        ("pubsub", pubsub::commands()),
        ("server", acl::commands()),
        ("server", config::commands()),
        ("server", dump::cluster_commands()),
        ("server", keys::database_commands()),
        ("server", pubsub::monitor_commands()),
        ("server", server::commands()),
        ("set", set::commands()),
        ("sorted-set", sorted_set::commands()),
        ("stream", stream::commands()),
        ("string", counters::commands()),
        ("string", lcs::commands()),
        ("string", strings::commands()),
        ("transactions", transaction::commands()),
    ]
}
