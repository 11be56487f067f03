//! Keeps the spare room of a queue of chunks to a small share of it.

use std::collections::VecDeque;

/// Call before adding an item: it grows the queue by an eighth where `VecDeque` would double it.
#[inline]
pub fn make_room<T>(queue: &mut VecDeque<T>) {
    if queue.len() == queue.capacity() {
        queue.reserve_exact(queue.len() / 8 + 1);
    }
}

/// Call after removing items.
#[inline]
pub fn release_room<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 2 * queue.len() + 4 {
        queue.shrink_to(queue.len() + queue.len() / 8 + 1);
    }
}

pub fn heap_bytes<T>(queue: &VecDeque<T>) -> usize {
    queue.capacity() * size_of::<T>()
}
