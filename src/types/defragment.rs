//! Moving a heap value to new allocations, a part at a time, so that sparse pages empty.
//!
//! Nothing about the value changes. A part that is shared with a copy or a snapshot stays.

use super::Object;
use super::hash::LargeHash;
use super::set::LargeSet;
use super::unordered::Heap;
use crate::util::allocator::shares_pages;

impl Object {
    /// Moves one part, and returns about how many bytes that copied; `None` past the last part.
    pub fn defragment(&mut self, part: usize) -> Option<usize> {
        match self {
            Object::Hash(LargeHash(Heap::Table(table)))
            | Object::Set(LargeSet(Heap::Table(table))) => table.defragment(part),
            Object::SortedSet(set) => set.defragment(part),
            Object::List(list) => list.defragment(part),
            Object::Stream(stream) => stream.log.defragment(part),
            Object::String(bytes) if part == 0 && shares_pages(bytes.capacity()) => {
                bytes.defragment()
            }
            Object::Extension(heap) => heap.defragment(part),
            // These are few, large allocations.
            Object::String(_) | Object::Hash(_) | Object::Set(_) => None,
        }
    }
}
