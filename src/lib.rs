//! Rutile: a multi-core, drop-in Redis replacement.
//!
//! `docs/architecture.md` follows one request through these modules.

mod acl;
pub mod cli;
mod client;
mod cluster;
mod command;
mod commands;
pub mod config;
mod db;
pub mod engine;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod keyspace;
mod metrics;
mod net;
mod persistence;
mod process;
mod replication;
mod resp;
mod scripting;
mod sentinel;
pub mod server;
pub mod transport;
mod types;
pub mod util;

/// The Redis release that this server behaves as.
pub const REDIS_VERSION: &str = "8.8.0";
