//! A VM's allocator: counts its bytes, enforces its limit, and recycles small blocks.
//!
//! A short script makes a dozen small objects, and the collector frees them in bursts, so a free
//! list per size serves nearly every request.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr;

/// The alignment of everything in Lua, and the step between size classes.
const GRAIN: usize = 16;
const CLASSES: usize = 8;
const MAX_SPARE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Heap {
    pub used_bytes: Cell<usize>,
    pub limit_bytes: usize,
    /// Whether Lua code is running, so that a refusal unwinds no Rust frame.
    pub may_refuse: Cell<bool>,
    /// Free blocks by class, each holding the address of the next.
    spare: [Cell<*mut u8>; CLASSES],
    spare_bytes: Cell<usize>,
    /// While this is not zero, freed blocks go to `deferred_frees` with their sizes.
    pin_count: Cell<usize>,
    deferred_frees: std::cell::RefCell<Vec<(*mut u8, usize)>>,
    has_deferred_frees: Cell<bool>,
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.next_multiple_of(GRAIN), GRAIN).expect("sizes are limited")
}

impl Heap {
    pub fn new(limit_bytes: usize) -> Self {
        let mut heap = Heap::default();
        heap.limit_bytes = limit_bytes;
        heap
    }

    #[inline]
    pub(super) fn pin(&self) {
        self.pin_count.set(self.pin_count.get() + 1);
    }

    #[inline]
    pub(super) fn unpin(&self) {
        self.pin_count.set(self.pin_count.get() - 1);
        if self.has_deferred_frees.get() && self.pin_count.get() == 0 {
            self.free_deferred();
        }
    }

    #[cold]
    fn free_deferred(&self) {
        self.has_deferred_frees.set(false);
        for (block, size) in self.deferred_frees.take() {
            // SAFETY: Lua has freed the block, and no pin refers to it.
            unsafe { self.give_back(block, size) };
        }
    }

    /// Lua's `realloc`. Null is a refusal, unless `new` is zero.
    ///
    /// # Safety
    /// `block` came from this heap with size `old`, or `old` is zero.
    #[inline]
    pub unsafe fn resize(&self, block: *mut u8, old: usize, new: usize) -> *mut u8 {
        let used = (self.used_bytes.get() - old).saturating_add(new);
        if new > old && used > self.limit_bytes && self.may_refuse.get() {
            return ptr::null_mut();
        }
        self.used_bytes.set(used);
        // Lua never resizes a string, so only frees have to wait.
        if new == 0 && old != 0 && self.pin_count.get() > 0 {
            self.deferred_frees.borrow_mut().push((block, old));
            self.has_deferred_frees.set(true);
            return ptr::null_mut();
        }
        // SAFETY: the caller vouches for `block`, and a fresh block overlaps no live one.
        unsafe {
            if old.min(new) > CLASSES * GRAIN {
                return checked(alloc::realloc(block, layout(old), layout(new).size()), new);
            }
            let fresh = if new == 0 { ptr::null_mut() } else { self.take(new) };
            if old != 0 {
                if new != 0 {
                    ptr::copy_nonoverlapping(block, fresh, old.min(new));
                }
                self.give_back(block, old);
            }
            fresh
        }
    }

    #[inline]
    fn take(&self, size: usize) -> *mut u8 {
        match self.spare.get((size - 1) / GRAIN).filter(|list| !list.get().is_null()) {
            Some(list) => {
                self.spare_bytes.set(self.spare_bytes.get() - size.next_multiple_of(GRAIN));
                // SAFETY: a spare block starts with the address of the next.
                list.replace(unsafe { list.get().cast::<*mut u8>().read() })
            }
            // SAFETY: `size` is not zero.
            None => checked(unsafe { alloc::alloc(layout(size)) }, size),
        }
    }

    #[inline]
    unsafe fn give_back(&self, block: *mut u8, size: usize) {
        let spare_bytes = self.spare_bytes.get() + size.next_multiple_of(GRAIN);
        match self.spare.get((size - 1) / GRAIN).filter(|_| spare_bytes <= MAX_SPARE_BYTES) {
            Some(list) => {
                self.spare_bytes.set(spare_bytes);
                // SAFETY: the block is dead, aligned and at least a grain long.
                unsafe { block.cast::<*mut u8>().write(list.replace(block)) }
            }
            // SAFETY: the block was allocated with this layout.
            None => unsafe { alloc::dealloc(block, layout(size)) },
        }
    }
}

fn checked(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() { alloc::handle_alloc_error(layout(size)) } else { block }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for (class, list) in self.spare.iter().enumerate() {
            let size = (class + 1) * GRAIN;
            while !list.get().is_null() {
                // SAFETY: spare blocks have their class's layout, and nothing else refers to them.
                unsafe { alloc::dealloc(self.take(size), layout(size)) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_keep_their_bytes_through_any_resizing() {
        let (heap, mut random) = (Heap::new(usize::MAX), fastrand::Rng::with_seed(1));
        let mut blocks = vec![(ptr::null_mut::<u8>(), 0); 200];
        for round in 0..20_200 {
            let tag = round % blocks.len();
            let (block, old) = blocks[tag];
            let new = if round >= 20_000 || random.bool() { 0 } else { random.usize(1..300) };
            // SAFETY: `blocks` records each block's size, and each is filled before it is read.
            unsafe {
                let block = heap.resize(block, old, new);
                assert!((0..old.min(new)).all(|at| *block.add(at) == tag as u8));
                (0..new).for_each(|at| block.add(at).write(tag as u8));
                blocks[tag] = (block, new);
            }
        }
        assert_eq!(heap.used_bytes.get(), 0);
    }
}
