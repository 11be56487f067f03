//! The size classes of entries: 2 bytes apart for the smallest, then about 3% apart, and for the
//! largest the sizes that divide a page evenly.

use super::pages::PAGE_BYTES;
use crate::types::MAX_PACKED_BYTES;
use crate::util::memory::size_class;

pub const MIN_ITEM_BYTES: usize = 16;
pub const MAX_ITEM_BYTES: usize = PAGE_BYTES / 4;
/// No shorter string is stored on the heap.
pub const MIN_HEAP_STRING_BYTES: usize = 4096;

struct Classes {
    count: usize,
    bytes: [u16; 256],
    by_half_size: [u8; MAX_ITEM_BYTES / 2 + 1],
}

const CLASSES: Classes = {
    let mut classes =
        Classes { count: 0, bytes: [0; 256], by_half_size: [0; MAX_ITEM_BYTES / 2 + 1] };
    let (mut requested, mut half_size) = (MIN_ITEM_BYTES, 0);
    while requested <= MAX_ITEM_BYTES {
        let bytes = (PAGE_BYTES / (PAGE_BYTES / requested)) & !1;
        classes.bytes[classes.count] = bytes as u16;
        while half_size <= bytes / 2 {
            classes.by_half_size[half_size] = classes.count as u8;
            half_size += 1;
        }
        classes.count += 1;
        requested = bytes + 2 + ((bytes / 56) & !1);
    }
    classes
};

static BYTES: [u16; 256] = CLASSES.bytes;
static BY_HALF_SIZE: [u8; MAX_ITEM_BYTES / 2 + 1] = CLASSES.by_half_size;

pub const CLASS_COUNT: usize = CLASSES.count;

#[inline]
pub fn class_of(bytes: usize) -> u8 {
    BY_HALF_SIZE[bytes.div_ceil(2)]
}

#[inline]
pub fn item_bytes(class: u8) -> usize {
    BYTES[usize::from(class)].into()
}

/// Returns whether a string of `len` bytes takes less memory on the heap than in its entry. The
/// largest size classes are far apart, and jemalloc's lie between them.
#[inline]
pub fn is_smaller_on_heap(len: usize) -> bool {
    const HEADER_AND_KEY_BYTES: usize = 48;
    const HEAP_OVERHEAD_BYTES: usize = 256;
    len >= MIN_HEAP_STRING_BYTES
        && (len > MAX_PACKED_BYTES
            || size_class(len) + HEAP_OVERHEAD_BYTES
                < item_bytes(class_of(len + HEADER_AND_KEY_BYTES)))
}
