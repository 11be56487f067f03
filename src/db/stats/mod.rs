//! What command execution measures. Each shard counts for itself, and `metrics` sums the shards.

pub mod counters;
pub mod hot_keys;
pub mod key_costs;
pub mod latency;
pub mod slow_log;
pub mod timing;
