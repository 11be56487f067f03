//! Shared byte buffers, sized to fill the allocator's size classes.

use std::sync::Arc;

use crate::util::allocator::shares_pages;
use crate::util::memory::size_class;

const ARC_HEADER_BYTES: usize = 2 * size_of::<usize>();

/// The usual capacity of a chunk of a list, stream or filter.
pub const CHUNK_BYTES: usize = 8192 - ARC_HEADER_BYTES;

/// The most that a buffer can hold at the cost of one that holds `len`.
pub fn good_capacity(len: usize) -> usize {
    size_class(len + ARC_HEADER_BYTES) - ARC_HEADER_BYTES
}

pub fn zeroed(len: usize) -> Arc<[u8]> {
    std::iter::repeat_n(0, len).collect()
}

pub fn heap_bytes(buffer: &Arc<[u8]>) -> usize {
    buffer.len() + ARC_HEADER_BYTES
}

/// Moves a buffer to a new allocation, unless it is shared or has pages to itself. Returns the
/// bytes copied.
pub fn defragment<T: Clone>(buffer: &mut Arc<[T]>) -> usize {
    let bytes = size_of_val(&**buffer);
    if !shares_pages(bytes + ARC_HEADER_BYTES) || Arc::get_mut(buffer).is_none() {
        return 0;
    }
    *buffer = Arc::from(&**buffer);
    bytes
}
