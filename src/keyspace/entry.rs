//! The bytes of one entry: its key, its expiry time and its value, together.
//!
//! ```text
//! flags:1  access:3  key length:1|2  value length:1|2  [expiry ms:8]  key  value
//! ```
//!
//! A heap value is stored as a pointer to its `Object`, and so is a key of over 1 KB. The entry
//! owns both. [`Item`] keeps those bytes and the flags that mark them consistent.
#![allow(unsafe_code)]

use std::ops::Range;

use super::size_class::{MAX_ITEM_BYTES, MIN_ITEM_BYTES};
use crate::types::extension::ExtensionId;
use crate::types::{Kind, MAX_PACKED_BYTES, Object, ValueRef};

const KIND: u8 = 0b111;
const OBJECT: u8 = 1 << 3;
const EXPIRES: u8 = 1 << 4;
/// Differs from the table's parity while a running snapshot has not saved the entry.
const PARITY: u8 = 1 << 5;
/// A string that was edited in place, which Redis reports as `raw`.
const EDITED: u8 = 1 << 6;
const WIDE_LENGTHS: u8 = 1 << 7;

const MAX_INLINE_KEY_BYTES: usize = 1024;
const BOXED_KEY: usize = u16::MAX as usize;
pub const POINTER_BYTES: usize = size_of::<usize>();

/// The values of the `KIND` bits. Zero marks a free item.
const STRING: u8 = 1;
const LIST: u8 = 2;
const SET: u8 = 3;
const SORTED_SET: u8 = 4;
const HASH: u8 = 5;
const STREAM: u8 = 6;
const EXTENSION: u8 = 7;

/// The flags, the access stamp and two wide lengths.
const MAX_HEADER_BYTES: usize = 8;

const _: () = {
    let flags = [KIND, OBJECT, EXPIRES, PARITY, EDITED, WIDE_LENGTHS];
    let (mut used_bits, mut index) = (0, 0);
    while index < flags.len() {
        assert!(used_bits & flags[index] == 0, "two flags overlap");
        (used_bits, index) = (used_bits | flags[index], index + 1);
    }
    assert!(EXTENSION & !KIND == 0, "a kind overlaps a flag");
    assert!(MAX_HEADER_BYTES <= MIN_ITEM_BYTES);
    assert!(MAX_INLINE_KEY_BYTES < BOXED_KEY && MAX_PACKED_BYTES <= u16::MAX as usize);
    let max_entry_bytes =
        MAX_HEADER_BYTES + size_of::<i64>() + MAX_INLINE_KEY_BYTES + MAX_PACKED_BYTES;
    assert!(max_entry_bytes <= MAX_ITEM_BYTES, "the largest entry must fit an item");
};

#[inline(always)]
fn encode_kind(kind: Kind) -> u8 {
    match kind {
        Kind::String => STRING,
        Kind::List => LIST,
        Kind::Set => SET,
        Kind::SortedSet => SORTED_SET,
        Kind::Hash => HASH,
        Kind::Stream => STREAM,
        Kind::Extension(_) => EXTENSION,
    }
}

/// The lengths and flags that determine the offsets of an entry's fields.
#[derive(Clone, Copy)]
pub struct Shape {
    pub expires: bool,
    key_len: usize,
    pub value_len: usize,
}

impl Shape {
    pub fn new(key: &[u8], expires: bool, value_len: usize) -> Shape {
        let key_len = if key.len() > MAX_INLINE_KEY_BYTES { BOXED_KEY } else { key.len() };
        Shape { expires, key_len, value_len }
    }

    #[inline(always)]
    fn of(item: &[u8]) -> Shape {
        let header: &[u8; 8] = item.first_chunk().expect("no item is that small");
        let wide = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let (key_len, value_len) = match header[0] & WIDE_LENGTHS {
            0 => (header[4].into(), header[5].into()),
            _ => (wide(4), wide(6)),
        };
        Shape { expires: header[0] & EXPIRES != 0, key_len, value_len }
    }

    /// A fast path for one-byte lengths, which lets the compiler drop half of the arithmetic.
    #[inline(always)]
    fn of_narrow(item: &[u8]) -> Option<Shape> {
        if item.first_chunk::<8>()?[0] & WIDE_LENGTHS == 0 { Some(Shape::of(item)) } else { None }
    }

    #[inline(always)]
    fn is_wide(self) -> bool {
        self.key_len | self.value_len > 0xff
    }

    #[inline(always)]
    fn expiry_offset(self) -> usize {
        if self.is_wide() { 8 } else { 6 }
    }

    #[inline(always)]
    pub fn key(self) -> Range<usize> {
        let start = self.expiry_offset() + 8 * usize::from(self.expires);
        start..start + if self.key_len == BOXED_KEY { POINTER_BYTES } else { self.key_len }
    }

    #[inline(always)]
    pub fn value(self) -> Range<usize> {
        self.key().end..self.key().end + self.value_len
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.value().end
    }

    /// Writes the lengths, and the expiry time if the shape has one.
    #[inline]
    fn write(self, item: &mut [u8], expiry_ms: Option<i64>) {
        set_flag(item, WIDE_LENGTHS, self.is_wide());
        set_flag(item, EXPIRES, self.expires);
        if self.is_wide() {
            item[4..6].copy_from_slice(&(self.key_len as u16).to_le_bytes());
            item[6..8].copy_from_slice(&(self.value_len as u16).to_le_bytes());
        } else {
            item[4..6].copy_from_slice(&[self.key_len as u8, self.value_len as u8]);
        }
        if let Some(expiry_ms) = expiry_ms {
            item[self.expiry_offset()..][..8].copy_from_slice(&expiry_ms.to_le_bytes());
        }
    }
}

/// A key with its value, borrowed from a table.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0[0] & KIND {
            STRING => Kind::String,
            LIST => Kind::List,
            SET => Kind::Set,
            SORTED_SET => Kind::SortedSet,
            HASH => Kind::Hash,
            STREAM => Kind::Stream,
            _ => Kind::Extension(ExtensionId::of_value(self.value_ref())),
        }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        match Shape::of_narrow(self.0) {
            Some(shape) => &self.0[shape.key()],
            None => self.wide_key(),
        }
    }

    #[inline(never)]
    fn wide_key(self) -> &'a [u8] {
        let shape = Shape::of(self.0);
        if shape.key_len != BOXED_KEY {
            return &self.0[shape.key()];
        }
        // SAFETY: `Item::initialise` stored this pointer, and only `Item::release_key` frees it.
        unsafe { &*pointer::<Box<[u8]>>(&self.0[shape.key()]) }
    }

    #[inline(always)]
    pub fn value_ref(self) -> ValueRef<'a> {
        let value = match Shape::of_narrow(self.0) {
            Some(shape) => &self.0[shape.value()],
            None => self.wide_value(),
        };
        if !self.is_object() {
            return ValueRef::Packed(value);
        }
        // SAFETY: the flag is set from `Item::put_object` until `Item::take_object`, which frees
        // the pointer.
        ValueRef::Object(unsafe { &*pointer(value) })
    }

    #[inline(never)]
    fn wide_value(self) -> &'a [u8] {
        &self.0[Shape::of(self.0).value()]
    }

    /// Returns the Unix time in ms after which the key is expired.
    #[inline(always)]
    pub fn expiry_ms(self) -> Option<i64> {
        (self.0[0] & EXPIRES != 0).then(|| {
            let at = Shape::of(self.0).expiry_offset();
            i64::from_le_bytes(*self.0[at..].first_chunk().expect("the shape has an expiry"))
        })
    }

    #[inline(always)]
    pub fn is_expired(self, now_ms: i64) -> bool {
        self.expiry_ms().is_some_and(|expiry_ms| now_ms > expiry_ms)
    }

    /// Returns the earliest expiry time of the key or of a part of its value.
    #[inline]
    pub fn next_deadline_ms(self) -> Option<i64> {
        self.inner_deadline_ms().into_iter().chain(self.expiry_ms()).min()
    }

    #[inline]
    pub(super) fn inner_deadline_ms(self) -> Option<i64> {
        match self.is_object().then(|| self.value_ref()) {
            Some(ValueRef::Object(object)) => object.next_deadline_ms(),
            _ => None,
        }
    }

    /// Returns the access stamp; see [`super::AccessClock`].
    #[inline(always)]
    pub fn access(self) -> u32 {
        u32::from_le_bytes(*self.0.first_chunk().expect("no item is that small")) >> 8
    }

    pub fn was_edited(self) -> bool {
        self.0[0] & EDITED != 0
    }

    /// Returns the bytes of the entry and of all that it owns.
    pub fn memory_bytes(self) -> usize {
        self.0.len() + self.owned_bytes()
    }

    #[inline]
    pub(super) fn owned_bytes(self) -> usize {
        let key = if self.has_boxed_key() { self.key().len() } else { 0 };
        let value = match self.value_ref() {
            ValueRef::Packed(_) => 0,
            ValueRef::Object(object) => size_of::<Object>() + object.heap_bytes(),
        };
        key + value
    }

    #[inline]
    pub(super) fn is_object(self) -> bool {
        self.0[0] & OBJECT != 0
    }

    pub(super) fn has_boxed_key(self) -> bool {
        Shape::of(self.0).key_len == BOXED_KEY
    }

    #[inline]
    pub(super) fn parity(self) -> bool {
        self.0[0] & PARITY != 0
    }
}

/// The bytes of one allocation in the slab: an entry, or a free item, whose flags are zero.
///
/// If `OBJECT` is set, the value is an owned `Box<Object>`. If the key length is `BOXED_KEY`, the key
/// is an owned `Box<Box<[u8]>>`. No method lets a caller write to those bytes or flags.
#[repr(transparent)]
pub struct Item([u8]);

impl Item {
    /// # Safety
    /// `bytes` start with a zero, or have been written only through an `Item` since they did.
    #[inline(always)]
    pub unsafe fn from_bytes(bytes: &[u8]) -> &Item {
        // SAFETY: `Item` is a transparent wrapper.
        unsafe { &*(std::ptr::from_ref(bytes) as *const Item) }
    }

    /// # Safety
    /// As for [`Item::from_bytes`].
    #[inline(always)]
    pub unsafe fn from_bytes_mut(bytes: &mut [u8]) -> &mut Item {
        // SAFETY: `Item` is a transparent wrapper.
        unsafe { &mut *(std::ptr::from_mut(bytes) as *mut Item) }
    }

    #[inline(always)]
    pub fn entry(&self) -> Entry<'_> {
        Entry(&self.0)
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape::of(&self.0)
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    /// Makes a free item an entry with a packed value, whose bytes the caller then writes.
    #[inline]
    pub fn initialise(&mut self, kind: Kind, key: &[u8], expiry_ms: Option<i64>, value_len: usize) {
        let shape = Shape::new(key, expiry_ms.is_some(), value_len);
        self.0[0] = encode_kind(kind);
        shape.write(&mut self.0, expiry_ms);
        if shape.key_len == BOXED_KEY {
            put_pointer::<Box<[u8]>>(&mut self.0[shape.key()], Box::new(key.into()));
        } else {
            self.0[shape.key()].copy_from_slice(key);
        }
    }

    /// Sets the kind of a new value, and clears `EDITED`.
    #[inline]
    pub fn set_kind(&mut self, kind: Kind) {
        self.0[0] = self.0[0] & !(KIND | EDITED) | encode_kind(kind);
    }

    #[inline]
    pub fn set_access(&mut self, stamp: u32) {
        self.0[1..4].copy_from_slice(&stamp.to_le_bytes()[..3]);
    }

    #[inline]
    pub fn set_parity(&mut self, parity: bool) {
        set_flag(&mut self.0, PARITY, parity);
    }

    #[inline]
    pub fn set_edited(&mut self, edited: bool) {
        set_flag(&mut self.0, EDITED, edited);
    }

    /// Returns the value's bytes. Panics if the value is on the heap.
    #[inline(always)]
    pub fn packed_mut(&mut self) -> &mut [u8] {
        assert!(!self.entry().is_object(), "the value is not packed");
        let value = self.shape().value();
        &mut self.0[value]
    }

    /// Stores `object` in place of a packed value of [`POINTER_BYTES`].
    #[inline]
    pub fn put_object(&mut self, object: Box<Object>) {
        put_pointer(self.packed_mut(), object);
        set_flag(&mut self.0, OBJECT, true);
    }

    #[inline]
    pub fn object_mut(&mut self) -> Option<&mut Object> {
        // SAFETY: `OBJECT` is set, so the value is an owned pointer, and `self` is borrowed mutably.
        self.entry().is_object().then(|| unsafe { &mut *pointer(&self.0[self.shape().value()]) })
    }

    /// Removes the heap value, and leaves a packed value of unspecified bytes.
    #[inline]
    pub fn take_object(&mut self) -> Option<Box<Object>> {
        self.entry().is_object().then(|| {
            set_flag(&mut self.0, OBJECT, false);
            // SAFETY: the value was an owned pointer, and with `OBJECT` cleared nothing reads it again.
            unsafe { Box::from_raw(pointer(&self.0[self.shape().value()])) }
        })
    }

    /// Frees a boxed key, which makes the item free, and returns whether there was one.
    #[inline]
    pub fn release_key(&mut self) -> bool {
        let shape = self.shape();
        if shape.key_len == BOXED_KEY {
            self.0[0] = 0;
            // SAFETY: the key was an owned pointer, and with the flags cleared nothing reads it again.
            drop(unsafe { Box::from_raw(pointer::<Box<[u8]>>(&self.0[shape.key()])) });
        }
        shape.key_len == BOXED_KEY
    }

    /// Returns the shape after a change to `expiry_ms`, with `len` bytes in place of `cut` of the value.
    #[inline(always)]
    pub fn get_resized_shape(
        &self,
        expiry_ms: Option<i64>,
        cut: &Range<usize>,
        len: usize,
    ) -> Shape {
        let old = self.shape();
        assert!(cut.start <= cut.end && cut.end <= old.value_len && len <= MAX_PACKED_BYTES);
        assert!(
            !self.entry().is_object() || (cut.is_empty() && len == 0),
            "the value is not packed"
        );
        Shape { expires: expiry_ms.is_some(), value_len: old.value_len - cut.len() + len, ..old }
    }

    /// Applies the change of [`Item::get_resized_shape`]. Panics if that would move the key.
    #[inline(always)]
    pub fn resize_in_place(&mut self, expiry_ms: Option<i64>, cut: Range<usize>, len: usize) {
        let (old, new) = (self.shape(), self.get_resized_shape(expiry_ms, &cut, len));
        assert!(new.key() == old.key());
        let tail = old.value().start + cut.end..old.bytes();
        let tail_start = new.bytes() - tail.len();
        if tail.start != tail_start {
            self.0.copy_within(tail, tail_start);
        }
        new.write(&mut self.0, expiry_ms);
    }

    /// Moves the entry to `target` with the change of [`Item::get_resized_shape`]. This item becomes free.
    #[inline]
    pub fn move_to(
        &mut self,
        target: &mut Item,
        expiry_ms: Option<i64>,
        cut: Range<usize>,
        len: usize,
    ) {
        let (old, new) = (self.shape(), self.get_resized_shape(expiry_ms, &cut, len));
        let (source, target) = (&mut self.0, &mut target.0[..new.bytes()]);
        let head = old.key().start..old.value().start + cut.start;
        let tail = old.value().start + cut.end..old.bytes();
        target[..4].copy_from_slice(&source[..4]);
        target[new.key().start..][..head.len()].copy_from_slice(&source[head]);
        target[new.bytes() - tail.len()..].copy_from_slice(&source[tail]);
        new.write(target, expiry_ms);
        source[0] = 0;
    }
}

#[inline]
fn set_flag(item: &mut [u8], flag: u8, is_set: bool) {
    item[0] = if is_set { item[0] | flag } else { item[0] & !flag };
}

#[inline]
fn pointer<T>(bytes: &[u8]) -> *mut T {
    let address = usize::from_ne_bytes(bytes.try_into().expect("a pointer's worth"));
    std::ptr::with_exposed_provenance_mut(address)
}

fn put_pointer<T>(bytes: &mut [u8], value: Box<T>) {
    bytes.copy_from_slice(&Box::into_raw(value).expose_provenance().to_ne_bytes());
}
