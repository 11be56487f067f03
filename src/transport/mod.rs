//! Listening sockets, outgoing connections and TLS sessions.
//!
//! The reactors in `net`, replication, the cluster bus and Sentinel all use these.

pub mod listener;
pub mod socket;
pub mod tls;
