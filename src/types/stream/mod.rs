//! Streams: a [`Log`] of entries, the [`Groups`] that consume it, and the [`Producers`] that
//! append to it idempotently. A stream is always an object, and exists even when empty.

mod chunk;
mod group;
mod groups;
mod id;
mod log;
mod nodes;
mod ordered;
mod producers;
#[cfg(test)]
mod tests;
mod trim;

use std::ops::{Deref, DerefMut};

use super::table::Reach;
use super::{Describe, HeapValue, Kind, Object, Type, ValueRef, ValueSlot};
use crate::util::memory::prefetch;

pub use chunk::Entry;
pub use group::{Consumer, ConsumerId, Group, Pending};
pub use groups::Groups;
pub use id::StreamId;
pub use log::Log;
pub use nodes::{Limits, MAX_ENTRY_BYTES};
pub use producers::{Producers, Retention};
pub use trim::{References, Threshold, Trim};

pub struct Stream;

#[derive(Clone)]
pub struct LargeStream {
    pub log: Log,
    pub groups: Groups,
    pub producers: Producers,
}

static EMPTY: LargeStream =
    LargeStream { log: Log::EMPTY, groups: Groups::EMPTY, producers: Producers::EMPTY };

impl Default for LargeStream {
    fn default() -> Self {
        EMPTY.clone()
    }
}

impl LargeStream {
    /// Starts fetching the stream's own fields, and in the second pass the ends of its log.
    pub fn prefetch(&self, pass: Reach) {
        match pass {
            Reach::Index => {
                self.log.prefetch_fields();
                prefetch(&self.groups);
                prefetch(&self.producers);
            }
            Reach::Record => self.log.prefetch_ends(),
        }
    }
}

impl HeapValue for LargeStream {
    fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.log.heap_bytes()
            + self.groups.heap_bytes()
            + self.producers.heap_bytes()
    }
}

/// About what a map spends on a `T` and its name, with the pointers to both.
fn named_item_bytes<T>(name: &[u8]) -> usize {
    size_of::<T>() + name.len() + 6 * size_of::<usize>()
}

impl Describe for &LargeStream {
    fn element_count(&self) -> usize {
        self.log.len() as usize
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }
}

impl Type for Stream {
    const KIND: Kind = Kind::Stream;
    type Reader<'a> = &'a LargeStream;
    type Writer<C: ValueSlot> = StreamWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> &LargeStream {
        match stored {
            ValueRef::Object(Object::Stream(stream)) => stream,
            _ => &EMPTY,
        }
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> StreamWriter<C> {
        StreamWriter(cell)
    }
}

/// Dereferences to the stream, which the first mutable use creates.
pub struct StreamWriter<C>(C);

impl<C: ValueSlot> Deref for StreamWriter<C> {
    type Target = LargeStream;

    #[inline]
    fn deref(&self) -> &LargeStream {
        Stream::reader(self.0.value_ref())
    }
}

impl<C: ValueSlot> DerefMut for StreamWriter<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut LargeStream {
        if let ValueRef::Packed(_) = self.0.value_ref() {
            self.0.set_object(Object::Stream(Box::default()));
        }
        match self.0.object_mut() {
            Some(Object::Stream(stream)) => stream,
            _ => unreachable!("the key holds a stream"),
        }
    }
}
