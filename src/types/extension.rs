//! Value types beyond Redis's built-in six. RDB files hold them as module types.
//!
//! To add one, implement [`Extension`] in a directory of its own and list it in [`EXTENSION_TYPES`].
//! `cx.read::<T>()`, `cx.write::<T>()`, TYPE, COPY, DUMP, snapshots, digests and memory accounting then
//! work for it.
//!
//! All of them share one kind in an entry's flags. A packed value starts with its [`ExtensionId`],
//! which the type itself never sees.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;

use super::bloom::Bloom;
use super::{Kind, MAX_PACKED_BYTES, Object, Type, Value, ValueRef, ValueSlot};

/// Indexed by [`ExtensionId`]. No file holds an id, so the order may change.
const EXTENSION_TYPES: &[ExtensionType] = &[
    ExtensionType::of::<Bloom>(),
    #[cfg(test)]
    ExtensionType::of::<tests::Blob>(),
];

pub trait Extension: 'static {
    /// The reply of TYPE and the module type in RDB files: nine characters of `A-Za-z0-9-_`.
    const NAME: &str;
    /// The version of the layout that `save` writes and `load` reads, below 1,024.
    const ENCODING_VERSION: u16;
    /// The form of a value that is not packed. Snapshots clone it on the shard's thread, so `clone`
    /// must share chunks, as `PagedVec` does.
    type Heap: Clone + Send + Sync;

    /// Reads what [`Extension::save`] wrote. The input is untrusted.
    fn load(reader: &mut dyn ModuleReader) -> Result<ExtensionValue<Self::Heap>, LoadError>;

    fn save(value: ExtensionRef<Self::Heap>, writer: &mut dyn ModuleWriter);

    /// Passes `add` the value's contents, for DEBUG DIGEST.
    fn digest(value: ExtensionRef<Self::Heap>, add: &mut dyn FnMut(&[u8]));

    fn count_elements(value: ExtensionRef<Self::Heap>) -> usize;

    /// Returns the bytes that `heap` has allocated, in constant time.
    fn measure_heap(heap: &Self::Heap) -> usize;

    /// Reallocates chunk number `part` of `heap`. Returns the bytes copied, or `None` past the last.
    fn defragment(_heap: &mut Self::Heap, _part: usize) -> Option<usize> {
        None
    }
}

/// Reads the items of a module value in an RDB file or DUMP payload.
pub trait ModuleReader {
    fn read_unsigned(&mut self) -> Result<u64, LoadError>;
    fn read_double(&mut self) -> Result<f64, LoadError>;
    fn read_string(&mut self) -> Result<Vec<u8>, LoadError>;
}

pub trait ModuleWriter {
    fn write_unsigned(&mut self, number: u64);
    fn write_double(&mut self, number: f64);
    /// Writes one string of `len` bytes, which is the concatenation of `chunks`.
    fn write_string(&mut self, len: usize, chunks: &mut dyn Iterator<Item = &[u8]>);
}

/// Passes a value's contents to the callback, in a form that does not depend on its encoding.
pub type DigestFunction = fn(ValueRef, &mut dyn FnMut(&[u8]));

/// Why a saved value is invalid.
pub struct LoadError(pub &'static str);

/// An owned value. Its packed form has fewer than [`MAX_PACKED_BYTES`].
pub enum ExtensionValue<H> {
    Packed(Vec<u8>),
    Heap(H),
}

/// A borrowed value. A new key holds zero packed bytes.
pub enum ExtensionRef<'a, H> {
    Packed(&'a [u8]),
    Heap(&'a H),
}

impl<'a, H> ExtensionRef<'a, H> {
    pub fn heap(self) -> Option<&'a H> {
        match self {
            ExtensionRef::Packed(_) => None,
            ExtensionRef::Heap(heap) => Some(heap),
        }
    }
}

/// Edits a value of type `E` in `C`.
pub struct ExtensionWriter<E, C>(C, PhantomData<E>);

impl<E: Extension, C: ValueSlot> ExtensionWriter<E, C> {
    pub fn heap_mut(&mut self) -> Option<&mut E::Heap> {
        let Object::Extension(heap) = self.0.object_mut()? else { return None };
        (&mut *heap.0 as &mut dyn Any).downcast_mut::<TypedHeap<E>>().map(|typed| &mut typed.0)
    }

    pub fn set_heap(&mut self, heap: E::Heap) {
        self.0.set_object(Object::Extension(ExtensionHeap(Box::new(TypedHeap::<E>(heap)))));
    }

    /// As [`ValueSlot::splice`], for a value that is packed.
    pub fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        self.0.splice(range.start + 1..range.end + 1, len)
    }
}

impl<E: Extension> Type for E {
    const KIND: Kind = Kind::Extension(ExtensionId::of::<E>());
    type Reader<'a> = ExtensionRef<'a, E::Heap>;
    type Writer<C: ValueSlot> = ExtensionWriter<E, C>;

    fn reader(stored: ValueRef<'_>) -> ExtensionRef<'_, E::Heap> {
        let typed = match stored {
            ValueRef::Packed(bytes) => return ExtensionRef::Packed(&bytes[1..]),
            ValueRef::Object(Object::Extension(heap)) => {
                (&*heap.0 as &dyn Any).downcast_ref::<TypedHeap<E>>()
            }
            ValueRef::Object(_) => None,
        };
        ExtensionRef::Heap(&typed.expect("the caller has checked the kind").0)
    }

    fn writer<C: ValueSlot>(cell: C) -> ExtensionWriter<E, C> {
        ExtensionWriter(cell, PhantomData)
    }
}

/// An index into [`EXTENSION_TYPES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtensionId(u8);

impl ExtensionId {
    /// Fails at compile time if `E` is not registered.
    const fn of<E: Extension>() -> ExtensionId {
        let mut index = 0;
        while EXTENSION_TYPES[index].module_id != get_module_id::<E>() {
            index += 1;
        }
        ExtensionId(index as u8)
    }

    /// Returns the id of an extension value.
    #[cold]
    pub fn of_value(stored: ValueRef) -> ExtensionId {
        match stored {
            ValueRef::Packed(bytes) => ExtensionId(bytes[0]),
            ValueRef::Object(Object::Extension(heap)) => heap.0.get_id(),
            ValueRef::Object(_) => unreachable!("the caller has checked the kind"),
        }
    }

    /// Returns the packed form of an empty value.
    pub fn empty_bytes(&self) -> &[u8] {
        std::slice::from_ref(&self.0)
    }

    pub fn get_type(self) -> &'static ExtensionType {
        &EXTENSION_TYPES[usize::from(self.0)]
    }
}

/// The methods of an [`Extension`], for code that handles values of any type.
pub struct ExtensionType {
    pub name: &'static str,
    /// The name and the encoding version, as RDB files hold them.
    pub module_id: u64,
    pub load: fn(&mut dyn ModuleReader) -> Result<Value, LoadError>,
    pub save: fn(ValueRef, &mut dyn ModuleWriter),
    pub digest: DigestFunction,
    pub count_elements: fn(ValueRef) -> usize,
}

impl ExtensionType {
    const fn of<E: Extension>() -> ExtensionType {
        ExtensionType {
            name: E::NAME,
            module_id: get_module_id::<E>(),
            load: load_value::<E>,
            save: |stored, writer| E::save(E::reader(stored), writer),
            digest: |stored, add| E::digest(E::reader(stored), add),
            count_elements: |stored| E::count_elements(E::reader(stored)),
        }
    }

    pub fn find(module_id: u64) -> Option<&'static ExtensionType> {
        EXTENSION_TYPES.iter().find(|extension| extension.module_id == module_id)
    }
}

fn load_value<E: Extension>(reader: &mut dyn ModuleReader) -> Result<Value, LoadError> {
    let mut value = Value::empty(E::KIND);
    match E::load(reader)? {
        ExtensionValue::Packed(bytes) if bytes.len() >= MAX_PACKED_BYTES => {
            return Err(LoadError("a packed value is too long"));
        }
        ExtensionValue::Packed(bytes) => {
            value.write::<E>().splice(0..0, bytes.len()).copy_from_slice(&bytes)
        }
        ExtensionValue::Heap(heap) => value.write::<E>().set_heap(heap),
    }
    Ok(value)
}

/// A module id is nine characters of this alphabet, then ten bits of encoding version.
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

const fn get_module_id<E: Extension>() -> u64 {
    assert!(E::NAME.len() == 9 && E::ENCODING_VERSION < 1024);
    let (mut module_id, mut index) = (0, 0);
    while index < 9 {
        let mut digit = 0;
        while ALPHABET[digit] != E::NAME.as_bytes()[index] {
            digit += 1;
        }
        (module_id, index) = (module_id << 6 | digit as u64, index + 1);
    }
    module_id << 10 | E::ENCODING_VERSION as u64
}

pub fn decode_module_name(module_id: u64) -> String {
    (0..9)
        .map(|index| char::from(ALPHABET[(module_id >> (58 - 6 * index)) as usize & 63]))
        .collect()
}

/// The heap form of a value of any extension type.
pub struct ExtensionHeap(Box<dyn ErasedHeap>);

impl ExtensionHeap {
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.measure()
    }

    pub fn defragment(&mut self, part: usize) -> Option<usize> {
        self.0.defragment(part)
    }
}

impl Clone for ExtensionHeap {
    fn clone(&self) -> ExtensionHeap {
        ExtensionHeap(self.0.clone_boxed())
    }
}

trait ErasedHeap: Any + Send + Sync {
    fn get_id(&self) -> ExtensionId;
    fn clone_boxed(&self) -> Box<dyn ErasedHeap>;
    fn measure(&self) -> usize;
    fn defragment(&mut self, part: usize) -> Option<usize>;
}

struct TypedHeap<E: Extension>(E::Heap);

impl<E: Extension> ErasedHeap for TypedHeap<E> {
    fn get_id(&self) -> ExtensionId {
        const { ExtensionId::of::<E>() }
    }

    fn clone_boxed(&self) -> Box<dyn ErasedHeap> {
        Box::new(TypedHeap::<E>(self.0.clone()))
    }

    fn measure(&self) -> usize {
        E::measure_heap(&self.0)
    }

    fn defragment(&mut self, part: usize) -> Option<usize> {
        E::defragment(&mut self.0, part)
    }
}

#[cfg(test)]
mod tests;
