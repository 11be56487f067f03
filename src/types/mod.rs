//! The data types, as plain data structures that know nothing of keys, clients or shards.

pub mod bitmap;
pub mod bloom;
mod buffer;
mod defragment;
pub mod describe;
mod directory;
mod element;
pub mod extension;
mod flat;
pub mod geo;
pub mod hash;
pub mod hyperloglog;
pub mod list;
pub mod murmur;
mod paged_vec;
pub mod set;
pub mod sorted_set;
pub mod stream;
pub mod string;
pub mod table;
mod unordered;
mod value;
pub mod varint;

use crate::resp::SharedSlice;

pub use element::Element;
pub use value::{
    Body, Describe, HeapValue, Kind, MAX_PACKED_BYTES, Type, Value, ValueRef, ValueSlot,
};

/// The heap form of a value.
#[derive(Clone)]
pub enum Object {
    String(SharedSlice),
    List(list::LargeList),
    Set(set::LargeSet),
    SortedSet(sorted_set::LargeSortedSet),
    Hash(hash::LargeHash),
    Stream(Box<stream::LargeStream>),
    Extension(extension::ExtensionHeap),
}
