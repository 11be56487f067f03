//! Modifies one entry, which moves to another item when its size class changes.

use std::ops::Range;

use super::{NewValue, Table, discard};
use crate::keyspace::entry::Entry;
use crate::keyspace::index::BucketSlot;
use crate::keyspace::size_class::{class_of, item_bytes};
use crate::keyspace::slab::Span;
use crate::types::{Object, ValueRef, ValueSlot};

/// An entry that is open for modification. A running snapshot has saved it already.
pub struct EntryMut<'a> {
    pub(super) table: &'a mut Table,
    pub(super) bucket_slot: BucketSlot,
    pub(super) span: Span,
}

impl EntryMut<'_> {
    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        self.table.slab.at(self.span).entry()
    }

    #[inline]
    pub(super) fn item(&mut self) -> &mut crate::keyspace::entry::Item {
        self.table.slab.at_mut(self.span)
    }

    /// Replaces the value and the expiry time.
    #[inline]
    pub fn overwrite(&mut self, value: NewValue, expiry_ms: Option<i64>) {
        let item = self.item();
        let (old, shape) = (item.entry(), item.shape());
        if let NewValue::Packed(kind, bytes) = value
            && !old.is_object()
            && (shape.value_len, old.expiry_ms()) == (bytes.len(), expiry_ms)
        {
            // The layout is unchanged, as for most counters and many cached values.
            item.set_kind(kind);
            return item.packed_mut().copy_from_slice(bytes);
        }
        let old_len = shape.value_len;
        if old.is_object() {
            self.may_grow();
            self.table.heap_value_count -= 1;
            self.item().take_object().into_iter().for_each(discard);
        }
        self.reshape(expiry_ms, 0..old_len, value.stored_len(), 0);
        self.item().set_kind(value.kind());
        self.fill(value);
    }

    #[inline]
    pub(super) fn fill(&mut self, value: NewValue) {
        match value {
            NewValue::Packed(_, bytes) => self.item().packed_mut().copy_from_slice(bytes),
            NewValue::Object(_, object) => {
                self.may_grow();
                self.item().put_object(object);
                self.table.heap_value_count += 1;
            }
            NewValue::Buffered(kind) => {
                self.item().packed_mut().copy_from_slice(kind.empty_bytes())
            }
        }
        self.record_deadline();
    }

    /// Must be called before any change to a heap value.
    #[inline]
    pub(super) fn may_grow(&mut self) {
        self.table.open_for_change(self.span.handle());
    }

    pub fn set_expiry(&mut self, expiry_ms: Option<i64>) {
        self.reshape(expiry_ms, 0..0, 0, 0);
        self.record_deadline();
    }

    /// Moves the entry to a smaller item, if it fits one.
    pub fn shrink_to_fit(&mut self) {
        let (shape, expiry_ms) = (self.item().shape(), self.entry().expiry_ms());
        if self.item().capacity() > item_bytes(class_of(shape.bytes())) {
            self.relocate(expiry_ms, 0..0, 0);
        }
    }

    pub fn set_edited(&mut self, edited: bool) {
        self.item().set_edited(edited);
    }

    pub fn set_access(&mut self, stamp: u32) {
        self.item().set_access(stamp);
    }

    /// Records [`Entry::next_deadline_ms`] for active expiry. Call it when that may have become
    /// earlier.
    #[inline]
    pub fn record_deadline(&mut self) {
        if let Some(deadline_ms) = self.entry().next_deadline_ms() {
            let Table { slab, sweep, .. } = self.table;
            slab.record_deadline(self.span, deadline_ms);
            for bound_ms in [&mut sweep.earliest_ms, &mut sweep.earliest_behind_ms] {
                *bound_ms = deadline_ms.min(*bound_ms);
            }
        }
    }

    /// Sets `expiry_ms`, and replaces `cut` of the value with `len` bytes. The entry stays in its
    /// item if it fits, unless it shrinks and moving would save more than `slack` bytes.
    #[inline]
    fn reshape(&mut self, expiry_ms: Option<i64>, cut: Range<usize>, len: usize, slack: usize) {
        let old_expiry_ms = self.entry().expiry_ms();
        self.table.count_expiry(old_expiry_ms, expiry_ms);
        let item = self.item();
        let (old, new) = (item.shape(), item.get_resized_shape(expiry_ms, &cut, len));
        let fits = new.bytes() <= item.capacity()
            && (new.bytes() >= old.bytes()
                || item.capacity() <= item_bytes(class_of(new.bytes())) + slack);
        if fits && new.key() == old.key() {
            item.resize_in_place(expiry_ms, cut, len);
        } else {
            self.relocate(expiry_ms, cut, len);
        }
    }

    /// Moves the entry to a new item, with `expiry_ms` and with `len` bytes in place of `cut` of its value.
    pub(super) fn relocate(&mut self, expiry_ms: Option<i64>, cut: Range<usize>, len: usize) {
        self.table.record_edited_size();
        let shape = self.item().get_resized_shape(expiry_ms, &cut, len);
        let moved = self.table.slab.allocate(shape.bytes());
        let [source, target] = self.table.slab.get_two([self.span.handle(), moved]);
        source.move_to(target, expiry_ms, cut, len);
        self.table.slab.free(self.span.handle());
        self.span = self.table.slab.span(moved);
        self.table.version.advance();
        self.table.index.set_handle(self.bucket_slot, moved);
        self.record_deadline();
        if self.entry().is_object() || self.entry().has_boxed_key() {
            self.may_grow();
        }
    }
}

impl ValueSlot for EntryMut<'_> {
    #[inline]
    fn value_ref(&self) -> ValueRef<'_> {
        self.entry().value_ref()
    }

    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        if len != range.len() {
            // The slack keeps a queue that alternately grows and shrinks in one item.
            let slack = self.item().shape().value_len / 8;
            self.reshape(self.entry().expiry_ms(), range.clone(), len, slack);
        }
        &mut self.item().packed_mut()[range.start..range.start + len]
    }

    #[inline]
    fn object_mut(&mut self) -> Option<&mut Object> {
        self.may_grow();
        self.item().object_mut()
    }

    fn set_packed(&mut self, bytes: &[u8]) {
        self.overwrite(NewValue::Packed(self.entry().kind(), bytes), self.entry().expiry_ms());
    }

    fn set_object(&mut self, object: Object) {
        self.overwrite(
            NewValue::Object(self.entry().kind(), Box::new(object)),
            self.entry().expiry_ms(),
        );
    }
}
