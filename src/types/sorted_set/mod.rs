//! Sorted sets: distinct members in order of score, with rank and range queries in O(log n).
//!
//! A small set is packed: a two-byte header, then one [`block`]. A large one is a [`tree`]. Which
//! of Redis's encodings a set reports is recorded apart from how it is stored.

pub mod algebra;
mod block;
mod index;
mod node;
mod reader;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

pub use block::Entry;
pub use reader::{LexEnd, ScoreEnd, SortedSetReader};
pub use writer::{Limits, SortedSetWriter};

use super::{HeapValue, Kind, Type, ValueRef, ValueSlot};

pub struct SortedSet;

impl Type for SortedSet {
    const KIND: Kind = Kind::SortedSet;
    type Reader<'a> = SortedSetReader<'a>;
    type Writer<C: ValueSlot> = SortedSetWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> Self::Reader<'_> {
        SortedSetReader::new(stored)
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> Self::Writer<C> {
        SortedSetWriter(cell)
    }
}

#[derive(Clone)]
pub struct LargeSortedSet {
    tree: Box<tree::Tree>,
    listpack: bool,
}

impl LargeSortedSet {
    pub(super) fn defragment(&mut self, part: usize) -> Option<usize> {
        self.tree.defragment(part)
    }
}

impl HeapValue for LargeSortedSet {
    fn heap_bytes(&self) -> usize {
        self.tree.heap_bytes()
    }
}

/// What precedes the entries of a packed set. A set of no bytes has the default.
#[derive(Clone, Copy, Default)]
struct Header {
    count: u8,
    skiplist: bool,
}

impl Header {
    const BYTES: usize = 2;

    #[inline]
    fn split(packed: &[u8]) -> (Header, block::Block<'_>) {
        match *packed {
            [count, skiplist, ref entries @ ..] => {
                (Header { count, skiplist: skiplist != 0 }, block::Block(entries))
            }
            _ => Default::default(),
        }
    }

    #[inline]
    fn to_bytes(self) -> [u8; Self::BYTES] {
        [self.count, self.skiplist.into()]
    }
}
