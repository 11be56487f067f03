//! What hashes and sets share: where their contents live, and how they are sampled.
//!
//! The contents are flat bytes or a [`Table`]. Flat bytes live in the key's entry until they are
//! too long for it, or need a deadline tracked, and then on the heap.

use std::ops::Range;

use fastrand::Rng;
use hashbrown::HashSet;

use super::flat::{self, Flat, Mark, Place, TRAILER_BYTES};
use super::hash::LargeHash;
use super::set::LargeSet;
use super::table::slots::Slot;
use super::table::{Frozen, Record, Table};
use super::{MAX_PACKED_BYTES, Object, ValueRef, ValueSlot};
use crate::util::memory::size_class;

#[derive(Clone)]
pub enum Heap {
    Flat(Vec<u8>),
    Table(Table),
}

impl Heap {
    #[inline]
    pub fn view(&self) -> View<'_> {
        match self {
            Heap::Flat(bytes) => View::Flat(bytes),
            Heap::Table(table) => View::Table(table),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Heap::Flat(bytes) => bytes.capacity(),
            Heap::Table(table) => table.heap_bytes(),
        }
    }
}

impl Object {
    /// [`Table::freeze`], for a hash or a set that is a table.
    pub fn freeze(&mut self) -> Option<Frozen> {
        match self {
            Object::Hash(LargeHash(Heap::Table(table)))
            | Object::Set(LargeSet(Heap::Table(table))) => Some(table.freeze()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub enum View<'a> {
    Flat(&'a [u8]),
    Table(&'a Table),
}

impl<'a> View<'a> {
    #[inline]
    pub fn of(stored: ValueRef<'a>) -> Self {
        match stored {
            ValueRef::Packed(bytes) => View::Flat(bytes),
            ValueRef::Object(Object::Hash(hash)) => hash.0.view(),
            ValueRef::Object(Object::Set(set)) => set.0.view(),
            ValueRef::Object(_) => unreachable!("neither a hash nor a set"),
        }
    }
}

/// Edits the contents of a cell, wherever they live.
pub struct Store<C> {
    pub cell: C,
    pub to_object: fn(Heap) -> Object,
}

impl<C: ValueSlot> Store<C> {
    #[inline]
    pub fn view(&self) -> View<'_> {
        View::of(self.cell.value_ref())
    }

    /// The flat bytes; none for a table.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self.view() {
            View::Flat(bytes) => bytes,
            View::Table(_) => &[],
        }
    }

    #[inline]
    pub fn flat(&self) -> Flat<'_> {
        Flat::new(self.bytes())
    }

    #[inline]
    fn heap_mut(&mut self) -> Option<&mut Heap> {
        match self.cell.object_mut()? {
            Object::Hash(hash) => Some(&mut hash.0),
            Object::Set(set) => Some(&mut set.0),
            _ => unreachable!("neither a hash nor a set"),
        }
    }

    /// The table, which the caller has seen in [`Store::view`].
    #[inline]
    pub fn table_mut(&mut self) -> &mut Table {
        match self.heap_mut() {
            Some(Heap::Table(table)) => table,
            _ => unreachable!("not a table"),
        }
    }

    pub fn set_table(&mut self, table: Table) {
        self.cell.set_object((self.to_object)(Heap::Table(table)));
    }

    pub fn move_to_heap(&mut self) {
        if let ValueRef::Packed(bytes) = self.cell.value_ref() {
            self.cell.set_object((self.to_object)(Heap::Flat(bytes.to_vec())));
        }
    }

    /// [`ValueSlot::splice`] for flat bytes of any length.
    #[inline]
    pub fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        match self.cell.value_ref() {
            ValueRef::Packed(bytes) if bytes.len() - range.len() + len <= MAX_PACKED_BYTES => {
                self.cell.splice(range, len)
            }
            _ => self.splice_on_heap(range, len),
        }
    }

    fn splice_on_heap(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        self.move_to_heap();
        let Some(Heap::Flat(bytes)) = self.heap_mut() else { unreachable!("spliced a table") };
        let (old_len, new_len) = (bytes.len(), bytes.len() - range.len() + len);
        if new_len > bytes.capacity() {
            bytes.reserve_exact(size_class(new_len) - old_len);
        }
        if new_len != old_len {
            bytes.resize(old_len.max(new_len), 0);
            bytes.copy_within(range.end..old_len, range.start + len);
            bytes.truncate(new_len);
        }
        if new_len * 2 < bytes.capacity() {
            bytes.shrink_to(size_class(new_len));
        }
        &mut bytes[range.start..range.start + len]
    }

    #[inline]
    pub fn set_mark(&mut self, mark: Mark) {
        if self.flat().mark != mark {
            self.write_trailer(self.flat().end().slots.end, mark);
        }
    }

    #[inline]
    pub fn write_trailer(&mut self, slot_count: usize, mark: Mark) {
        let len = self.bytes().len();
        self.splice(len.saturating_sub(TRAILER_BYTES)..len, TRAILER_BYTES)
            .copy_from_slice(&flat::trailer(slot_count, mark));
    }

    /// Makes `place` hold a record of `len` bytes under `key`, and returns those bytes to fill.
    #[inline]
    pub fn put(&mut self, position: Place, key: &[u8], len: usize) -> &mut [u8] {
        if position.slots.is_empty() || position.bytes.len() != len {
            let slots = self.splice_slots(position.slots, flat::slots_for(len));
            flat::write_slots(slots, flat::tag_of(key), len);
        }
        self.splice(position.bytes, len)
    }

    pub fn remove(&mut self, position: Place) {
        self.splice_slots(position.slots, 0);
        self.splice(position.bytes, 0);
    }

    #[inline]
    fn splice_slots(&mut self, old: Range<usize>, count: usize) -> &mut [Slot] {
        let (end, mark) = (self.flat().end(), self.flat().mark);
        if count != old.len() {
            self.write_trailer(end.slots.end - old.len() + count, mark);
        }
        let offset = |slot| end.bytes.end + slot * size_of::<Slot>();
        self.splice(offset(old.start)..offset(old.end), count * size_of::<Slot>()).as_chunks_mut().0
    }
}

/// `count` of the `len` items, any choice as likely as another, in their own order.
pub fn choose<T>(
    items: impl Iterator<Item = T>,
    mut len: usize,
    count: usize,
    rng: &mut Rng,
) -> impl Iterator<Item = T> {
    let mut requested = count;
    let chosen = items.filter(move |_| {
        let take = requested >= len || rng.usize(..len) < requested;
        requested -= usize::from(take);
        len -= 1;
        take
    });
    chosen.take(count)
}

/// Visits `count` different records, or all if there are fewer.
pub fn sample_table<'a>(
    table: &'a Table,
    count: usize,
    rng: &mut Rng,
    mut visit: impl FnMut(Record<'a>),
) {
    // A draw costs about as much as walking past this many records.
    const DRAW_COST: usize = 8;
    if count > table.len() / DRAW_COST {
        return choose(table.iter(), table.len(), count, rng).for_each(visit);
    }
    let mut seen = HashSet::with_capacity(count);
    while seen.len() < count {
        if let Some(record) = table.random(rng).filter(|record| seen.insert(record.key.as_ptr())) {
            visit(record);
        }
    }
}
