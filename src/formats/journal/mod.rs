//! The journal: a base snapshot, then every write since, in one segment file for each shard.
//!
//! Batches that may write are numbered consecutively. Each shard of a batch appends one record, so
//! a reader can detect an incomplete batch, and stops before the first one. `docs/persistence.md`
//! gives the format.

mod manifest;
mod reader;
mod record;
mod store;
#[cfg(test)]
mod tests;
mod writer;

#[cfg(any(test, fuzzing))]
pub use manifest::Manifest;
pub use manifest::{Base, Generation};
pub use reader::{JournalEnd, Part, read};
pub use store::Store;
pub use writer::{Batch, Commands, Segment, Writer};

/// A record lists its batch's shards in a 64-bit mask.
pub const MAX_SHARDS: usize = 64;
