//! File formats: the RDB codec, the journal, Redis's AOF, and the disk abstraction beneath them.
//!
//! Nothing here depends on the engine. `persistence` decides when to save, append and recover.

pub mod disk;
mod error;
pub mod journal;
pub mod rdb;
pub mod redis_aof;
pub mod usage;

pub use error::{Corruption, Error, Result};
