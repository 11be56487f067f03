//! What a key can hold, and the interface through which a type edits its stored form.
//!
//! A small value is *packed*: plain bytes that live in the key's own entry. A large one is an
//! [`Object`] on the heap. Each type has a reader over [`ValueRef`] and a writer over [`ValueSlot`] that
//! hide which of the two they face.

use std::ops::Range;

use super::Object;
use super::extension::ExtensionId;

/// A packed value is never longer than this; a type moves to an [`Object`] first.
pub const MAX_PACKED_BYTES: usize = 15_000;

/// The type of a value, as TYPE reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Extension(ExtensionId),
}

impl Kind {
    /// Returns the packed form of an empty value.
    #[inline]
    pub fn empty_bytes(&self) -> &[u8] {
        match self {
            Kind::Extension(id) => id.empty_bytes(),
            _ => &[],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
            Kind::List => "list",
            Kind::Set => "set",
            Kind::SortedSet => "zset",
            Kind::Hash => "hash",
            Kind::Stream => "stream",
            Kind::Extension(id) => id.get_type().name,
        }
    }
}

/// A value's stored form, borrowed.
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    Packed(&'a [u8]),
    Object(&'a Object),
}

/// Storage for one value: a key's entry, or a free-standing [`Value`].
///
/// A new slot holds the empty value of its kind, in packed form.
pub trait ValueSlot {
    fn value_ref(&self) -> ValueRef<'_>;

    /// Replaces `range` of the packed bytes with `len` bytes, and returns those for the caller to
    /// fill. Nothing changes when `len == range.len()`. Panics if the value is an object.
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8];

    fn object_mut(&mut self) -> Option<&mut Object>;

    fn set_packed(&mut self, bytes: &[u8]);

    fn set_object(&mut self, object: Object);
}

/// Ties a type's reader and writer to its [`Kind`], for `cx.read::<T>()` and `cx.write::<T>()`.
pub trait Type {
    const KIND: Kind;
    type Reader<'a>;
    type Writer<C: ValueSlot>;

    fn reader(stored: ValueRef<'_>) -> Self::Reader<'_>;
    fn writer<C: ValueSlot>(cell: C) -> Self::Writer<C>;
}

/// A value outside the keyspace: a result about to be stored, or one on its way to another key.
#[derive(Clone)]
pub struct Value {
    pub kind: Kind,
    pub body: Body,
}

/// A value's stored form, owned.
#[derive(Clone)]
pub enum Body {
    Packed(Vec<u8>),
    Object(Box<Object>),
}

impl Value {
    pub fn empty(kind: Kind) -> Self {
        Value { kind, body: Body::Packed(kind.empty_bytes().to_vec()) }
    }

    /// Copies a stored value. Objects share their chunks with the original.
    pub fn copy_of(kind: Kind, stored: ValueRef<'_>) -> Self {
        let body = match stored {
            ValueRef::Packed(bytes) => Body::Packed(bytes.to_vec()),
            ValueRef::Object(object) => Body::Object(Box::new(object.clone())),
        };
        Value { kind, body }
    }

    pub fn value_ref(&self) -> ValueRef<'_> {
        match &self.body {
            Body::Packed(bytes) => ValueRef::Packed(bytes),
            Body::Object(object) => ValueRef::Object(object),
        }
    }

    pub fn read<T: Type>(&self) -> T::Reader<'_> {
        debug_assert_eq!(self.kind, T::KIND);
        T::reader(self.value_ref())
    }

    pub fn write<T: Type>(&mut self) -> T::Writer<&mut Value> {
        debug_assert_eq!(self.kind, T::KIND);
        T::writer(self)
    }
}

impl ValueSlot for &mut Value {
    fn value_ref(&self) -> ValueRef<'_> {
        Value::value_ref(self)
    }

    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let Body::Packed(bytes) = &mut self.body else { panic!("spliced an object") };
        let start = range.start;
        if len != range.len() {
            let (old_len, new_len) = (bytes.len(), bytes.len() - range.len() + len);
            // A value is built an element at a time, and would outgrow several tiny buffers.
            bytes.reserve(new_len.max(256).saturating_sub(old_len));
            bytes.resize(old_len.max(new_len), 0);
            bytes.copy_within(range.end..old_len, start + len);
            bytes.truncate(new_len);
        }
        &mut bytes[start..start + len]
    }

    fn object_mut(&mut self) -> Option<&mut Object> {
        match &mut self.body {
            Body::Packed(_) => None,
            Body::Object(object) => Some(object),
        }
    }

    fn set_packed(&mut self, bytes: &[u8]) {
        self.body = Body::Packed(bytes.to_vec());
    }

    fn set_object(&mut self, object: Object) {
        self.body = Body::Object(Box::new(object));
    }
}

/// What the keyspace needs from every heap form.
///
/// `Clone` must be cheap: it shares chunks, which are then copied on write.
pub trait HeapValue: Clone + Send + Sync {
    /// Bytes allocated, in constant time.
    fn heap_bytes(&self) -> usize;

    /// The earliest Unix time in ms at which a part of the value expires by itself.
    fn next_deadline_ms(&self) -> Option<i64> {
        None
    }
}

/// What generic commands need from every type's reader.
pub trait Describe {
    /// Elements held; bytes, for a string.
    fn element_count(&self) -> usize;

    /// The name that Redis's OBJECT ENCODING would give after the same history.
    fn encoding(&self) -> &'static str;
}
