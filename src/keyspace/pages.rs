//! Numbered pages of entries.
//!
//! A table's first pages are small heap allocations, so that a few keys take little memory. All
//! others are 64 KB, mapped from the kernel in 2 MB chunks and returned to it when unused.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::NonNull;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::util::{allocator, background};

pub const PAGE_BYTES: usize = 64 * 1024;
const CHUNK_BYTES: usize = 2 * 1024 * 1024;
const PAGES_PER_CHUNK: usize = CHUNK_BYTES / PAGE_BYTES;
/// Page numbers below this are for heap pages.
pub const HEAP_PAGE_COUNT: usize = PAGES_PER_CHUNK;
/// The number of unused pages that stay resident, so that a value that grows and shrinks costs no
/// system call.
const SPARE_PAGES: usize = 2;
/// Smaller tables fit the TLB, and may have touched little of each page.
const MIN_CHUNKS_FOR_HUGE_PAGES: usize = 2;
/// A chunk of larger items holds too few of them to benefit from a huge page.
const MAX_ITEM_BYTES_FOR_HUGE_PAGES: usize = 192;
/// From this size on, the unused end of a huge page is a negligible fraction of the table.
const MIN_CHUNKS_FOR_HUGE_FAULTS: usize = 16;

thread_local! {
    /// Set on loader threads. No client waits for them, so they may block while the kernel finds a
    /// huge page.
    pub static IS_LOADER: Cell<bool> = const { Cell::new(false) };
}

type Page = [u8; PAGE_BYTES];

#[derive(Default)]
pub struct Pages {
    /// An unused page has a length of zero.
    heap_pages: Vec<Box<[u8]>>,
    heap_page_bytes: usize,
    chunks: Vec<Chunk>,
    /// Unused pages that are resident.
    warm: Vec<u32>,
    /// Unused pages that are not resident. The lowest is used first, which keeps chunks dense.
    cold: BTreeSet<u32>,
}

struct Chunk(NonNull<[Page; PAGES_PER_CHUNK]>);

// SAFETY: a chunk owns its mapping, as a `Box` would.
unsafe impl Send for Chunk {}
// SAFETY: `&Chunk` gives read access only.
unsafe impl Sync for Chunk {}

impl Chunk {
    /// Maps twice the size and trims it, since only an aligned range can become a huge page.
    fn map() -> Chunk {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new private mapping aliases nothing, and only its own ends are unmapped.
        unsafe {
            let start =
                mmap_anonymous(std::ptr::null_mut(), 2 * CHUNK_BYTES, access, MapFlags::PRIVATE)
                    .expect("out of memory");
            let lead = CHUNK_BYTES - start.addr() % CHUNK_BYTES;
            let _ = munmap(start, lead);
            let _ = munmap(start.add(lead + CHUNK_BYTES), CHUNK_BYTES - lead);
            Chunk(NonNull::new_unchecked(start.add(lead).cast()))
        }
    }

    /// Faults a new chunk in as one huge page, which is far cheaper than collapsing it later.
    fn fault_in_whole(&mut self) {
        let start = self.0.as_ptr().cast::<u8>();
        // SAFETY: the mapping is ours, and holds nothing yet.
        unsafe {
            let _ = madvise(start.cast(), CHUNK_BYTES, Advice::LinuxHugepage);
            start.write_volatile(0);
        }
    }

    /// Prevents a pending collapse, ours or the kernel's, from making released pages resident
    /// again.
    fn forbid_collapse(&self) {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { madvise(self.0.as_ptr().cast(), CHUNK_BYTES, Advice::LinuxNoHugepage) };
    }

    /// Asks the kernel to replace the chunk's small pages with one huge page. Doing so only once a
    /// chunk is full saves TLB entries without increasing resident memory, and on the background
    /// thread it cannot stall a shard. Kernels before 6.1 reject it, which costs only speed.
    fn collapse(&self) {
        const MADV_COLLAPSE: libc::c_int = 25;
        let address = self.0.as_ptr().expose_provenance();
        background::run(move || {
            // SAFETY: the advice changes no contents, whatever is mapped there by now.
            unsafe { libc::madvise(address as *mut _, CHUNK_BYTES, MADV_COLLAPSE) };
        });
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives us.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), CHUNK_BYTES) };
    }
}

fn get_chunk_index(page: u32) -> usize {
    (page as usize - HEAP_PAGE_COUNT) / PAGES_PER_CHUNK
}

impl Drop for Pages {
    fn drop(&mut self) {
        (0..self.heap_pages.len()).for_each(|page| self.free_heap_page(page));
    }
}

impl Pages {
    #[inline]
    pub fn get(&self, page: u32) -> &[u8] {
        let Some(page) = (page as usize).checked_sub(HEAP_PAGE_COUNT) else {
            return &self.heap_pages[page as usize];
        };
        // SAFETY: the chunk is mapped, any bytes are valid, and `&self` rules out writers.
        unsafe { &self.chunks[page / PAGES_PER_CHUNK].0.as_ref()[page % PAGES_PER_CHUNK] }
    }

    #[inline]
    pub fn get_mut(&mut self, page: u32) -> &mut [u8] {
        if (page as usize) < HEAP_PAGE_COUNT {
            return &mut self.heap_pages[page as usize];
        }
        // SAFETY: as in `get`, and `&mut self` rules out every other borrow.
        unsafe { &mut *self.address(page) }
    }

    /// Returns two disjoint ranges, each given as a page and a byte range in it.
    #[inline]
    pub fn get_two(&mut self, ranges: [(u32, Range<usize>); 2]) -> [&mut [u8]; 2] {
        let [(page_a, range_a), (page_b, range_b)] = ranges;
        if page_a == page_b {
            return self.get_mut(page_a).get_disjoint_mut([range_a, range_b]).expect("two items");
        }
        let a = std::ptr::from_mut(&mut self.get_mut(page_a)[range_a]);
        let b = &mut self.get_mut(page_b)[range_b];
        // SAFETY: `a` is in another page than `b`, and `&mut self` covers both.
        [unsafe { &mut *a }, b]
    }

    /// Returns the address of a mapped page.
    #[inline]
    fn address(&self, page: u32) -> *mut Page {
        let chunk = &self.chunks[get_chunk_index(page)];
        chunk.0.as_ptr().cast::<Page>().wrapping_add(page as usize % PAGES_PER_CHUNK)
    }

    /// Allocates a page of `page_bytes` on the heap, unless the table has outgrown such pages.
    pub fn take_heap_page(&mut self, page_bytes: usize) -> Option<u32> {
        if !self.chunks.is_empty() {
            return None;
        }
        let unused = self.heap_pages.iter().position(|page| page.is_empty());
        let page =
            Some(unused.unwrap_or(self.heap_pages.len())).filter(|&page| page < HEAP_PAGE_COUNT)?;
        self.heap_pages.resize(self.heap_pages.len().max(page + 1), Box::default());
        self.heap_pages[page] = vec![0; page_bytes].into();
        self.heap_page_bytes += page_bytes;
        // The slab charges each item, as in a mapped page.
        allocator::charge(-allocator::cost(page_bytes));
        Some(page as u32)
    }

    fn free_heap_page(&mut self, page: usize) {
        let page_bytes = std::mem::take(&mut self.heap_pages[page]).len();
        self.heap_page_bytes -= page_bytes;
        allocator::charge(allocator::cost(page_bytes));
    }

    /// Returns an unused mapped page, with unspecified contents, for items of `item_bytes`.
    pub fn take(&mut self, item_bytes: usize) -> u32 {
        if let Some(page) = self.warm.pop().or_else(|| self.cold.pop_first()) {
            return page;
        }
        // This page's item size is taken as representative of its chunk.
        let is_dense = item_bytes <= MAX_ITEM_BYTES_FOR_HUGE_PAGES;
        match self.chunks.len() {
            _ if !is_dense => {}
            0..MIN_CHUNKS_FOR_HUGE_PAGES => {}
            MIN_CHUNKS_FOR_HUGE_PAGES => self.chunks.iter().for_each(Chunk::collapse),
            count => self.chunks[count - 1].collapse(),
        }
        let first = (HEAP_PAGE_COUNT + self.chunks.len() * PAGES_PER_CHUNK) as u32;
        let mut chunk = Chunk::map();
        if is_dense && self.chunks.len() >= MIN_CHUNKS_FOR_HUGE_FAULTS && IS_LOADER.get() {
            chunk.fault_in_whole();
        }
        self.chunks.push(chunk);
        self.cold.extend(first + 1..first + PAGES_PER_CHUNK as u32);
        first
    }

    pub fn release_page(&mut self, page: u32) {
        match page as usize {
            heap_page @ ..HEAP_PAGE_COUNT => self.free_heap_page(heap_page),
            _ => self.warm.push(page),
        }
    }

    /// Returns the highest page number plus one, whether or not that page is in use.
    pub fn count(&self) -> usize {
        match self.chunks.len() {
            0 => self.heap_pages.len(),
            chunk_count => HEAP_PAGE_COUNT + chunk_count * PAGES_PER_CHUNK,
        }
    }

    /// Returns the bytes in pages that may be resident.
    pub fn resident_bytes(&self) -> usize {
        self.heap_page_bytes + (self.chunks.len() * PAGES_PER_CHUNK - self.cold.len()) * PAGE_BYTES
    }

    pub fn has_surplus(&self) -> bool {
        self.warm.len() > SPARE_PAGES
    }

    /// Returns up to one chunk of unused pages to the kernel.
    pub fn release_surplus(&mut self) {
        let keep = self.warm.len().saturating_sub(PAGES_PER_CHUNK).max(SPARE_PAGES);
        let mut surplus = self.warm.split_off(keep.min(self.warm.len()));
        surplus.sort_unstable();
        for pages in surplus.chunk_by(|&a, &b| get_chunk_index(a) == get_chunk_index(b)) {
            self.chunks[get_chunk_index(pages[0])].forbid_collapse();
            for run in pages.chunk_by(|&a, &b| a + 1 == b) {
                let (start, bytes) = (self.address(run[0]).cast(), run.len() * PAGE_BYTES);
                // SAFETY: the pages are ours, unused and in one chunk. They become zeros.
                let _ = unsafe { madvise(start, bytes, Advice::LinuxDontNeed) };
            }
        }
        self.cold.extend(surplus);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_collapse_leaves_released_pages_released() {
        let mut pages = Pages::default();
        let taken: Vec<_> = (0..PAGES_PER_CHUNK).map(|_| pages.take(64)).collect();
        taken.iter().for_each(|&page| pages.get_mut(page).fill(1));
        taken[1..].iter().for_each(|&page| pages.release_page(page));
        pages.release_surplus();

        pages.chunks[0].collapse();
        let (done, wait) = std::sync::mpsc::channel();
        background::run(move || done.send(()).unwrap());
        wait.recv().unwrap();

        let mut flags = vec![0; CHUNK_BYTES / rustix::param::page_size()];
        // SAFETY: the range is mapped, and there is a flag for each of the kernel's pages in it.
        let status = unsafe {
            libc::mincore(pages.address(taken[0]).cast(), CHUNK_BYTES, flags.as_mut_ptr())
        };
        assert_eq!(status, 0);
        let resident = flags.iter().filter(|&flag| flag & 1 == 1).count();
        assert!(resident * CHUNK_BYTES / flags.len() <= pages.resident_bytes());
    }
}
