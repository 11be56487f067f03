//! What can be asked of a value of any type.

use super::hash::Hash;
use super::list::List;
use super::set::Set;
use super::sorted_set::SortedSet;
use super::stream::Stream;
use super::string::Str;
use super::{Describe, HeapValue, Kind, Object, Type, ValueRef};

fn ask<T>(kind: Kind, stored: ValueRef, question: impl FnOnce(&dyn Describe) -> T) -> T {
    match kind {
        Kind::String => question(&Str::reader(stored)),
        Kind::List => question(&List::reader(stored)),
        Kind::Set => question(&Set::reader(stored)),
        Kind::SortedSet => question(&SortedSet::reader(stored)),
        Kind::Hash => question(&Hash::reader(stored)),
        Kind::Stream => question(&Stream::reader(stored)),
        Kind::Extension(id) => {
            question(&ExtensionDescription((id.get_type().count_elements)(stored)))
        }
    }
}

/// Holds the element count.
struct ExtensionDescription(usize);

impl Describe for ExtensionDescription {
    fn element_count(&self) -> usize {
        self.0
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }
}

pub fn element_count(kind: Kind, stored: ValueRef) -> usize {
    ask(kind, stored, |value| value.element_count())
}

pub fn encoding(kind: Kind, stored: ValueRef) -> &'static str {
    ask(kind, stored, |value| value.encoding())
}

/// Whether this is an empty collection of a type whose keys go with their last element.
pub fn is_empty_collection(kind: Kind, stored: ValueRef) -> bool {
    matches!(kind, Kind::List | Kind::Set | Kind::SortedSet | Kind::Hash)
        && element_count(kind, stored) == 0
}

impl Object {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Object::String(bytes) => size_of::<(usize, usize, Vec<u8>)>() + bytes.capacity(),
            Object::List(list) => list.heap_bytes(),
            Object::Set(set) => set.heap_bytes(),
            Object::SortedSet(set) => set.heap_bytes(),
            Object::Hash(hash) => hash.heap_bytes(),
            Object::Stream(stream) => stream.heap_bytes(),
            Object::Extension(heap) => heap.heap_bytes(),
        }
    }

    #[inline]
    pub fn next_deadline_ms(&self) -> Option<i64> {
        if let Object::Hash(hash) = self { hash.next_deadline_ms() } else { None }
    }
}
