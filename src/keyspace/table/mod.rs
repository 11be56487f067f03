//! One database of one shard: an index over a slab of entries.
//!
//! A lookup does not check expiry. The caller does, since an expiry must be propagated and reported
//! to observers.

mod edit;
mod lookup;
mod sweep;

pub use edit::EntryMut;

use super::entry::{Entry, POINTER_BYTES, Shape};
use super::index::{Entries, Index};
use super::size_class::is_smaller_on_heap;
use super::slab::{Handle, Slab};
use super::snapshot::Saving;
use super::{Layout, hash_key};
use crate::types::{Body, Kind, Object, Value, ValueRef};
use crate::util::background;
use lookup::Version;
use sweep::Sweep;

pub use lookup::{EntryPosition, Lookahead};

/// A larger heap value is freed on the background thread.
const MAX_BYTES_FREED_IN_PLACE: usize = 256 * 1024;
/// A string is one allocation, so it is quick to free until the kernel has many pages to unmap.
const MAX_STRING_BYTES_FREED_IN_PLACE: usize = 4 * 1024 * 1024;

/// The initial capacity of a new collection, which would otherwise move with each element.
const INLINE_BUFFER_BYTES: usize = 1024;

/// Compaction skips a table unless it can reclaim this much, and 2% of the table.
const MIN_RECLAIMED_BYTES: usize = 256 * 1024;
const COMPACTION_SLICE_KEYS: usize = 1000;

/// A value about to be stored.
pub enum NewValue<'a> {
    Packed(Kind, &'a [u8]),
    Object(Kind, Box<Object>),
    /// An empty value with spare capacity, to be built in place. [`EntryMut::shrink_to_fit`] must
    /// follow.
    Buffered(Kind),
}

impl<'a> NewValue<'a> {
    #[inline]
    pub fn string(bytes: &'a [u8]) -> Self {
        if !is_smaller_on_heap(bytes.len()) {
            return NewValue::Packed(Kind::String, bytes);
        }
        NewValue::Object(Kind::String, Box::new(Object::String(bytes.to_vec().into())))
    }

    /// Moves a heap value out of `value`, or borrows a packed one.
    pub fn take(value: &'a mut Value) -> Self {
        if let Body::Object(_) = value.body
            && let Body::Object(object) =
                std::mem::replace(&mut value.body, Body::Packed(Vec::new()))
        {
            return NewValue::Object(value.kind, object);
        }
        let Body::Packed(bytes) = &value.body else { unreachable!("an object was taken above") };
        match value.kind {
            Kind::String => NewValue::string(bytes),
            kind => NewValue::Packed(kind, bytes),
        }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        let (NewValue::Packed(kind, _) | NewValue::Object(kind, _) | NewValue::Buffered(kind)) =
            self;
        *kind
    }

    #[inline]
    fn stored_len(&self) -> usize {
        match self {
            NewValue::Packed(_, bytes) => bytes.len(),
            NewValue::Object(..) => POINTER_BYTES,
            NewValue::Buffered(kind) => kind.empty_bytes().len(),
        }
    }
}

#[derive(Default)]
pub struct Table {
    pub(super) index: Index,
    pub(super) slab: Slab,
    version: Version,
    expiring_count: usize,
    expiry_sum_ms: i128,
    /// The number of values with expiring parts, excluding `edited`.
    partly_expiring_count: usize,
    /// The heap bytes that entries own, excluding `edited`.
    owned_bytes: usize,
    /// The number of heap values and boxed keys. If it is zero, dropping the table visits no entry.
    heap_value_count: usize,
    sweep: Sweep,
    /// The live entry whose heap value was last opened for modification. The totals exclude it.
    edited: Option<Handle>,
    pub(super) parity: bool,
    pub(super) saving: Option<Saving>,
}

impl Entries for Slab {
    #[inline]
    fn hash(&self, handle: Handle) -> u64 {
        hash_key(self.get(handle).entry().key())
    }

    #[inline]
    fn prefetch(&self, handle: Handle) {
        self.prefetch_key(handle);
    }
}

impl Table {
    pub fn new(layout: Layout) -> Table {
        let mut table = Table::default();
        table.index.layout = layout;
        table
    }

    #[inline]
    pub fn layout(&self) -> Layout {
        self.index.layout
    }

    #[inline(always)]
    pub fn edit(&mut self, position: EntryPosition) -> EntryMut<'_> {
        let span = self.span_at(&position);
        self.save_if_unsaved(span.handle());
        EntryMut { table: self, bucket_slot: position.bucket_slot, span }
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(
        &mut self,
        key: &[u8],
        hash: u64,
        value: NewValue,
        expiry_ms: Option<i64>,
        access: u32,
    ) -> EntryMut<'_> {
        let shape = Shape::new(key, expiry_ms.is_some(), value.stored_len());
        let available_bytes =
            if let NewValue::Buffered(_) = value { INLINE_BUFFER_BYTES } else { 0 };
        let handle = self.slab.allocate(shape.bytes().max(available_bytes));
        let item = self.slab.get_mut(handle);
        item.initialise(value.kind(), key, expiry_ms, shape.value_len);
        item.set_access(access);
        item.set_parity(self.parity);
        self.heap_value_count += usize::from(item.entry().has_boxed_key());
        self.owned_bytes += if item.entry().has_boxed_key() { key.len() } else { 0 };
        self.count_expiry(None, expiry_ms);
        let bucket_slot =
            self.index.insert(self.layout().complete_hash(hash, key), handle, &self.slab);
        self.version.advance();
        let mut inserted = EntryMut { span: self.slab.span(handle), table: self, bucket_slot };
        if inserted.entry().has_boxed_key() {
            inserted.may_grow();
        }
        inserted.fill(value);
        inserted
    }

    pub fn remove(&mut self, position: EntryPosition) {
        self.unlink(position).into_iter().for_each(discard);
    }

    /// Removes a key and returns its value.
    pub fn take(&mut self, position: EntryPosition) -> Value {
        let entry = self.entry(position);
        let kind = entry.kind();
        let packed = match entry.value_ref() {
            ValueRef::Packed(bytes) => bytes.to_vec(),
            ValueRef::Object(_) => Vec::new(),
        };
        Value { kind, body: self.unlink(position).map_or(Body::Packed(packed), Body::Object) }
    }

    fn unlink(&mut self, position: EntryPosition) -> Option<Box<Object>> {
        let handle = self.edit(position).span.handle();
        self.exclude_from_snapshot(handle);
        self.count_expiry(self.slab.get(handle).entry().expiry_ms(), None);
        self.index.remove(Entries::hash(&self.slab, handle), position.bucket_slot, &self.slab);
        self.version.advance();
        let object = self.release(handle);
        self.slab.free(handle);
        object
    }

    /// Frees the item's boxed key, and removes and returns its heap value.
    fn release(&mut self, handle: Handle) -> Option<Box<Object>> {
        let item = self.slab.get_mut(handle);
        let object = item.take_object();
        self.heap_value_count -= usize::from(object.is_some()) + usize::from(item.release_key());
        object
    }

    #[inline]
    fn count_expiry(&mut self, old_ms: Option<i64>, new_ms: Option<i64>) {
        if old_ms != new_ms {
            self.expiring_count += usize::from(new_ms.is_some());
            self.expiring_count -= usize::from(old_ms.is_some());
            self.expiry_sum_ms += i128::from(new_ms.unwrap_or(0)) - i128::from(old_ms.unwrap_or(0));
        }
    }

    /// Visits about `target_count` keys from `cursor`. Returns the next cursor, or `None` at the
    /// end. A key that exists throughout a scan is visited exactly once.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        target_count: usize,
        mut visit: impl FnMut(Entry<'a>),
    ) -> Option<u64> {
        let visit = |handle| visit(self.slab.get(handle).entry());
        self.index.scan(cursor, target_count, &self.slab, visit)
    }

    /// Returns the number of keys in `slot`, which must belong to this shard of a cluster node.
    pub fn slot_len(&self, slot: u16) -> usize {
        self.index.partition_len(self.layout().partition(slot))
    }

    pub fn slot_entries(&self, slot: u16) -> impl Iterator<Item = Entry<'_>> {
        self.index
            .partition_handles(self.layout().partition(slot))
            .map(|handle| self.slab.get(handle).entry())
    }

    /// Iterates over all entries, in memory order.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        (0..self.slab.page_count()).flat_map(|page| self.entries_in(page))
    }

    pub(super) fn entries_in(&self, page: u32) -> impl Iterator<Item = Entry<'_>> {
        self.slab
            .handles(page)
            .filter(|&handle| self.slab.is_live(handle))
            .map(|handle| self.slab.get(handle).entry())
    }

    /// Adds the `edited` entry back to the totals, and raises its page's size bound.
    #[inline]
    pub(super) fn record_edited_size(&mut self) {
        if let Some(handle) = self.edited.take() {
            let entry = self.slab.get(handle).entry();
            let bytes = entry.memory_bytes();
            self.owned_bytes += entry.owned_bytes();
            let largest_bytes = self.slab.largest_bytes(handle.page());
            *largest_bytes = bytes.max(*largest_bytes);
            self.partly_expiring_count += self.expires_partly(handle);
        }
    }

    /// Subtracts an entry that is about to be modified or removed from the totals.
    #[inline]
    fn exclude_from_snapshot(&mut self, handle: Handle) {
        self.record_edited_size();
        self.partly_expiring_count -= self.expires_partly(handle);
        self.owned_bytes -= self.slab.get(handle).entry().owned_bytes();
    }

    /// Must be called before any change to a heap value.
    #[inline]
    pub(super) fn open_for_change(&mut self, handle: Handle) {
        if self.edited != Some(handle) {
            self.exclude_from_snapshot(handle);
            self.edited = Some(handle);
        }
    }

    #[inline]
    fn expires_partly(&self, handle: Handle) -> usize {
        self.slab.get(handle).entry().inner_deadline_ms().is_some().into()
    }

    /// Returns whether [`Table::compact`] would free enough memory to be worthwhile.
    pub fn is_fragmented(&self) -> bool {
        let least_bytes = (self.used_bytes() / 50).max(MIN_RECLAIMED_BYTES);
        self.mapped_bytes() - self.used_bytes() >= least_bytes
            && self.slab.reclaimable_bytes() >= least_bytes
    }

    /// Moves the entries of a few sparse pages into free items of other pages. Returns the number
    /// moved.
    pub fn compact(&mut self) -> usize {
        let (mut moved, mut work) = (0, 0);
        while work < COMPACTION_SLICE_KEYS
            && self.is_fragmented()
            && let Some(page) = self.slab.page_to_vacate()
        {
            let handles = self.slab.handles(page).filter(|&handle| self.slab.is_live(handle));
            let keys: Vec<_> = handles.map(|handle| (self.hash_of(handle), handle)).collect();
            (moved, work) = (moved + keys.len(), work + keys.len() + COMPACTION_SLICE_KEYS / 8);
            keys.iter().for_each(|&(hash, _)| self.prefetch_bucket(hash));
            for (hash, handle) in keys {
                let position = self
                    .find_position(hash, |other| other == handle)
                    .expect("a live entry is in the index");
                let mut entry = self.edit(position);
                entry.relocate(entry.entry().expiry_ms(), 0..0, 0);
            }
        }
        moved
    }

    pub(super) fn hash_of(&self, handle: Handle) -> u64 {
        let key = self.slab.get(handle).entry().key();
        self.layout().complete_hash(hash_key(key), key)
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Entry<'_>> {
        Some(self.slab.get(self.index.get_handle(self.index.random(rng)?)?).entry())
    }

    /// Returns whether there are unused pages for [`Table::release_surplus`] to return to the
    /// kernel.
    pub fn has_surplus(&self) -> bool {
        self.slab.has_surplus()
    }

    pub fn release_surplus(&mut self) {
        self.slab.release_surplus();
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn expiring_count(&self) -> usize {
        self.expiring_count
    }

    /// Recounts the entries, and panics if a running total differs.
    pub fn verify_counters(&self) {
        let sum = |measure: fn(Entry) -> usize| self.entries().map(measure).sum::<usize>();
        assert_eq!(self.len(), sum(|_| 1), "key count");
        assert_eq!(
            self.expiring_count,
            sum(|entry| entry.expiry_ms().is_some().into()),
            "expiring key count"
        );
        assert_eq!(
            self.memory_bytes() - self.index_bytes(),
            sum(|entry| entry.memory_bytes()),
            "bytes in entries"
        );
    }

    /// Returns the number of hashes in which some field has a deadline.
    pub fn partly_expiring_count(&self) -> usize {
        self.partly_expiring_count + self.edited.map_or(0, |handle| self.expires_partly(handle))
    }

    pub fn expiry_sum_ms(&self) -> i128 {
        self.expiry_sum_ms
    }

    pub fn heap_value_count(&self) -> usize {
        self.heap_value_count
    }

    /// Returns the bytes in entries. Unlike the index, they do not come from the global allocator.
    pub fn used_bytes(&self) -> usize {
        self.slab.used_bytes()
    }

    /// Returns the bytes in entries, in their heap values, and in the index.
    pub fn memory_bytes(&self) -> usize {
        let edited = self.edited.map_or(0, |handle| self.slab.get(handle).entry().owned_bytes());
        self.used_bytes() + self.owned_bytes + edited + self.index_bytes()
    }

    /// Returns the bytes in the pages that hold the entries.
    pub fn mapped_bytes(&self) -> usize {
        self.slab.mapped_bytes()
    }

    pub fn index_bytes(&self) -> usize {
        self.index.heap_bytes()
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for page in 0..self.slab.page_count() {
            for handle in self.slab.handles(page) {
                if self.heap_value_count == 0 {
                    return;
                }
                if self.slab.is_live(handle) {
                    self.release(handle);
                }
            }
        }
    }
}

fn discard(object: Box<Object>) {
    let bytes = object.heap_bytes();
    let limit = match *object {
        Object::String(_) => MAX_STRING_BYTES_FREED_IN_PLACE,
        // Redis's threshold for lazy freeing, which `lazyfreed_objects` exposes.
        Object::Stream(ref stream) if stream.log.nodes().len() > 64 => 0,
        _ => MAX_BYTES_FREED_IN_PLACE,
    };
    if bytes > limit {
        background::discard(bytes, 1, object);
    }
}
