//! Strings: packed while they are small, and shared with replies and snapshots once they are not.

use super::{Describe, Kind, MAX_PACKED_BYTES, Object, Type, ValueRef, ValueSlot};
use crate::resp::Reply;
use crate::util::number::parse_i64;

/// The longest string that Redis embeds in its object.
const MAX_EMBEDDED_BYTES: usize = 44;

pub struct Str;

impl Type for Str {
    const KIND: Kind = Kind::String;
    type Reader<'a> = StrReader<'a>;
    type Writer<C: ValueSlot> = StrWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> StrReader<'_> {
        StrReader(stored)
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> StrWriter<C> {
        StrWriter(cell)
    }
}

#[derive(Clone, Copy)]
pub struct StrReader<'a>(ValueRef<'a>);

impl<'a> StrReader<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self.0 {
            ValueRef::Packed(bytes) => bytes,
            ValueRef::Object(Object::String(bytes)) => bytes,
            ValueRef::Object(_) => unreachable!("a string's kind was checked"),
        }
    }

    /// Writes the string as a bulk reply, without copying a large one.
    #[inline]
    pub fn reply(self, reply: &mut Reply) {
        match self.0 {
            ValueRef::Object(Object::String(bytes)) => reply.bulk_shared(bytes),
            _ => reply.bulk(self.bytes()),
        }
    }
}

impl Describe for StrReader<'_> {
    fn element_count(&self) -> usize {
        self.bytes().len()
    }

    fn encoding(&self) -> &'static str {
        match self.bytes() {
            bytes if parse_i64(bytes).is_some() => "int",
            bytes if bytes.len() <= MAX_EMBEDDED_BYTES => "embstr",
            _ => "raw",
        }
    }
}

pub struct StrWriter<C>(pub C);

impl<C: ValueSlot> StrWriter<C> {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        StrReader(self.0.value_ref()).bytes()
    }

    /// Replaces the contents, keeping the key's expiry.
    #[inline]
    pub fn set(&mut self, bytes: &[u8]) {
        if bytes.len() <= MAX_PACKED_BYTES {
            self.0.set_packed(bytes);
        } else {
            self.0.set_object(Object::String(bytes.to_vec().into()));
        }
    }

    /// All the bytes, for editing, after padding them with zeros to at least `len`.
    pub fn padded_to(&mut self, len: usize) -> &mut [u8] {
        let old_len = self.bytes().len();
        let len = len.max(old_len);
        if let ValueRef::Packed(packed) = self.0.value_ref() {
            if len <= MAX_PACKED_BYTES {
                self.0.splice(old_len..old_len, len - old_len).fill(0);
                return self.0.splice(0..len, len);
            }
            // The allocator hands out zeroed pages without touching them.
            let mut bytes = vec![0; len];
            bytes[..old_len].copy_from_slice(packed);
            self.0.set_object(Object::String(bytes.into()));
        }
        let Some(Object::String(bytes)) = self.0.object_mut() else {
            unreachable!("it is not packed")
        };
        let bytes = bytes.to_mut();
        if len > bytes.capacity() {
            // Appends stay linear in time, without the waste of doubling.
            bytes.reserve_exact(len - old_len + old_len / 8);
        }
        bytes.resize(len, 0);
        bytes
    }
}
