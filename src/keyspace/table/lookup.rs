//! Looks up entries, and returns to them without a second search.

use std::num::NonZero;

use super::Table;
use crate::keyspace::entry::Entry;
use crate::keyspace::hash_key;
use crate::keyspace::index::{BucketPair, BucketSlot};
use crate::keyspace::slab::{Handle, Span};
use crate::util::memory::are_equal;

/// Where a key was found. Once any key has been added or removed, it may refer to another key or to
/// none.
#[derive(Clone, Copy)]
pub struct EntryPosition {
    pub(super) bucket_slot: BucketSlot,
    /// The item that `bucket_slot` referred to at `version`, which saves reading the index again.
    span: Span,
    version: Version,
}

impl EntryPosition {
    /// A hint that never matches.
    pub const NONE: EntryPosition = EntryPosition {
        bucket_slot: BucketSlot::NONE,
        span: Span::EMPTY,
        version: Version(NonZero::<u64>::MAX),
    };
}

/// Changes whenever an entry is added, removed or moved. No two tables have the same version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(NonZero<u64>);

impl Default for Version {
    fn default() -> Self {
        Version(NonZero::<u64>::MIN.saturating_add(fastrand::u64(..1 << 63)))
    }
}

impl Version {
    #[inline]
    pub fn advance(&mut self) {
        self.0 = self.0.saturating_add(1);
    }
}

/// A lookup whose buckets are being prefetched.
pub struct Lookahead<'a> {
    table: &'a Table,
    hash: u64,
    near: Option<BucketPair<'a>>,
}

impl Lookahead<'_> {
    /// Prefetches the entry. Returns a hint for [`Table::confirm_hint`].
    #[inline(always)]
    pub fn hint(&self) -> EntryPosition {
        let Table { index, slab, .. } = self.table;
        if let Some(near) = &self.near
            && let Some((bucket_slot, handle)) = index.hint(self.hash, near, slab)
        {
            let position = self.table.position(bucket_slot, handle);
            slab.prefetch(position.span);
            return position;
        }
        EntryPosition::NONE
    }
}

impl Table {
    /// Starts a lookup. `hash` must come from [`crate::keyspace::Layout::complete_hash`].
    #[inline(always)]
    pub fn look_ahead(&self, hash: u64) -> Lookahead<'_> {
        Lookahead { table: self, hash, near: self.index.prefetch_buckets(hash) }
    }

    /// Prefetches the partition of `hash`. A cluster node has too many partitions to fit the cache.
    #[inline(always)]
    pub fn prefetch_partition(&self, hash: u64) {
        self.index.prefetch_partition(hash);
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: u64) {
        self.look_ahead(hash);
    }

    /// Call this shortly after [`Table::prefetch_bucket`].
    #[inline]
    pub fn prefetch_entry(&self, hash: u64) -> EntryPosition {
        self.look_ahead(hash).hint()
    }

    /// Returns the entry at `hint` if its key is `key`. The hint may be stale, or from another
    /// table.
    #[inline(always)]
    pub fn confirm_hint(
        &self,
        key: &[u8],
        hint: &EntryPosition,
    ) -> Option<(EntryPosition, Entry<'_>)> {
        let span =
            if hint.version == self.version { hint.span } else { self.span_now(hint.bucket_slot)? };
        let entry = self.slab.at(span).entry();
        if !are_equal(entry.key(), key) {
            return None;
        }
        Some((EntryPosition { bucket_slot: hint.bucket_slot, span, version: self.version }, entry))
    }

    #[inline]
    pub fn find(&self, key: &[u8], hash: u64) -> Option<(EntryPosition, Entry<'_>)> {
        let is_match = |handle| are_equal(self.slab.get(handle).entry().key(), key);
        let position = self.find_position(self.layout().complete_hash(hash, key), is_match)?;
        Some((position, self.slab.at(position.span).entry()))
    }

    #[inline(never)]
    pub fn search(&self, key: &[u8], hash: u64) -> Option<(EntryPosition, Entry<'_>)> {
        self.find(key, hash)
    }

    pub fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.search(key, hash_key(key)).map(|(_, entry)| entry)
    }

    #[inline(always)]
    pub fn entry(&self, position: EntryPosition) -> Entry<'_> {
        self.slab.at(self.span_at(&position)).entry()
    }

    /// Sets the access stamp. Snapshots need no point-in-time stamps, so the entry is not saved
    /// first.
    #[inline(always)]
    pub fn set_access(&mut self, position: EntryPosition, stamp: u32) {
        self.slab.at_mut(self.span_at(&position)).set_access(stamp);
    }

    /// Returns the position of the first entry that matches the tag of the complete `hash` and
    /// `is_match`.
    #[inline(always)]
    pub(in crate::keyspace) fn find_position(
        &self,
        hash: u64,
        is_match: impl Fn(Handle) -> bool,
    ) -> Option<EntryPosition> {
        let mut last = Handle::default();
        let bucket_slot = self.index.find(hash, |_, handle| {
            last = handle;
            is_match(handle)
        })?;
        Some(self.position(bucket_slot, last))
    }

    /// Returns the span of a live entry. A stale `position` panics or refers to another key.
    #[inline(always)]
    pub(super) fn span_at(&self, position: &EntryPosition) -> Span {
        if position.version == self.version {
            return position.span;
        }
        self.span_now(position.bucket_slot).expect("stale place")
    }

    #[inline(never)]
    fn span_now(&self, bucket_slot: BucketSlot) -> Option<Span> {
        Some(self.slab.span(self.index.get_handle(bucket_slot)?))
    }

    #[inline(always)]
    fn position(&self, bucket_slot: BucketSlot, handle: Handle) -> EntryPosition {
        EntryPosition { bucket_slot, span: self.slab.span(handle), version: self.version }
    }
}
