//! Lower bounds on the deadlines in a slab, by page and by 2 KB block of a page.
//!
//! Active expiry reads only the blocks whose bound has passed, so each expired key costs a scan of
//! its few neighbours. The bounds take 0.4% of the pages' size, once any key has a deadline.

use std::ops::Range;

use super::pages::{HEAP_PAGE_COUNT, PAGE_BYTES};

pub const NEVER: i64 = i64::MAX;
const BLOCK_BYTES: usize = 2048;
const BLOCKS_PER_PAGE: usize = PAGE_BYTES / BLOCK_BYTES;

#[derive(Default)]
pub struct DeadlineBounds {
    /// Indexed by page, up to the last that has had a deadline.
    pages_ms: Vec<i64>,
    /// Indexed by mapped page. A heap page is small, and counts as one block.
    blocks_ms: Vec<[i64; BLOCKS_PER_PAGE]>,
}

impl DeadlineBounds {
    /// No entry in `page` has an earlier deadline.
    #[inline]
    pub fn get(&self, page: u32) -> i64 {
        self.pages_ms.get(page as usize).copied().unwrap_or(NEVER)
    }

    /// Records `deadline_ms` for the entry that starts `offset` bytes into `page`.
    #[inline]
    pub fn lower(&mut self, page: u32, offset: usize, deadline_ms: i64) {
        let page = page as usize;
        if page >= self.pages_ms.len() {
            self.extend_to(page);
        }
        self.pages_ms[page] = self.pages_ms[page].min(deadline_ms);
        if let Some(mapped_page) = page.checked_sub(HEAP_PAGE_COUNT) {
            let bound_ms = &mut self.blocks_ms[mapped_page][offset / BLOCK_BYTES];
            *bound_ms = deadline_ms.min(*bound_ms);
        }
    }

    #[cold]
    fn extend_to(&mut self, page: usize) {
        self.pages_ms.resize(page + 1, NEVER);
        self.blocks_ms.resize((page + 1).saturating_sub(HEAP_PAGE_COUNT), [NEVER; BLOCKS_PER_PAGE]);
    }

    /// Calls `scan` with the byte range of each block of `page` whose bound is before `time_ms`.
    /// It returns the new bound for the entries that start in that range.
    pub fn rescan(&mut self, page: u32, time_ms: i64, mut scan: impl FnMut(Range<usize>) -> i64) {
        if self.get(page) >= time_ms {
            return;
        }
        let page = page as usize;
        let Some(mapped_page) = page.checked_sub(HEAP_PAGE_COUNT) else {
            self.pages_ms[page] = scan(0..PAGE_BYTES);
            return;
        };
        let mut earliest_ms = NEVER;
        for (block, bound_ms) in self.blocks_ms[mapped_page].iter_mut().enumerate() {
            if *bound_ms < time_ms {
                *bound_ms = scan(block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES);
            }
            earliest_ms = earliest_ms.min(*bound_ms);
        }
        self.pages_ms[page] = earliest_ms;
    }
}
