//! Black-box tests: the real binary, reached through its sockets, files and signals only.
//!
//! They are one test binary so that they link once. Tests that need stock Redis or Valkey are
//! `#[ignore]`d: run `scripts/install-peers`, then `cargo test --test blackbox -- --ignored`.

mod support;

mod acl;
mod bitmap;
mod blocking;
mod bloom;
mod cluster;
mod compatibility;
mod config;
mod differential;
mod geo;
mod hash;
mod hosts;
mod hyperloglog;
mod introspection;
mod keys;
mod list;
mod memory;
mod persistence;
mod protocol;
mod pubsub;
mod races;
mod recipes;
mod replication;
mod scripting;
mod sentinel;
mod set;
mod soak;
mod sort;
mod sorted_set;
mod stream;
mod strings;
mod time;
mod tls;
mod tracking;
mod transactions;
