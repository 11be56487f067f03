//! Eviction: keeps memory use within `maxmemory`.
//!
//! `budget` decides when and how much to evict. `candidates` samples a shard's keys and evicts those
//! with the highest score, which under the default sampling comes from `hit_density`. `monitor` reports
//! on eviction and measures fragmentation.

pub mod budget;
pub mod candidates;
pub mod hit_density;
pub mod monitor;
