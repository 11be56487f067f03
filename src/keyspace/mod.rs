//! One shard's keys: a [`Table`] per database. Nothing here is locked or atomic.

mod access;
mod databases;
mod deadlines;
mod defragment;
mod entry;
mod index;
mod layout;
mod pages;
mod sampling;
mod size_class;
mod slab;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

pub use access::{AccessClock, AccessMetric, MAX_HITS};
pub use databases::Databases;
pub use defragment::DefragmentCursor;
pub use entry::Entry;
pub use layout::{Layout, hash_with_slot, slot_in_hash};
pub use pages::IS_LOADER;
pub use size_class::MIN_HEAP_STRING_BYTES;
pub use slab::Handle;
pub use snapshot::SnapshotSink;
pub use table::{EntryMut, EntryPosition, Lookahead, NewValue, Table};

use crate::util::background;

/// Randomly keyed, so that no client can force collisions.
static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[inline(always)]
pub fn hash_key(key: &[u8]) -> u64 {
    let mut hasher = HASHER.build_hasher();
    hasher.write(key);
    hasher.finish()
}

pub struct Keyspace {
    pub tables: Databases,
    /// Flushed tables that a running snapshot has not finished saving.
    pub flushed: Vec<Table>,
}

impl Keyspace {
    pub fn new(layout: Layout) -> Self {
        Keyspace { tables: Databases::new(layout), flushed: Vec::new() }
    }

    /// Makes `table` the contents of database `db`, in constant time. `None` empties the database.
    pub fn replace(&mut self, db: usize, table: Option<Box<Table>>) {
        let Some(old) = self.tables.replace(db, table) else { return };
        if old.is_being_saved() {
            self.flushed.push(*old);
        } else if old.mapped_bytes() > 0 {
            background::discard(old.memory_bytes(), old.len(), old);
        }
    }
}
