//! The allocator for entries. A page holds items of one size, which 32-bit handles identify.
//!
//! A general allocator would round a 54-byte entry up to 64 and need a 64-bit pointer to it. Pages
//! can also be traversed, which is how expiry and snapshots find entries without an index: a free
//! item starts with a zero byte, and a live one never does.
#![allow(unsafe_code)]

use std::ops::{Range, RangeInclusive};

use super::deadlines::{DeadlineBounds, NEVER};
use super::entry::Item;
use super::pages::{PAGE_BYTES, Pages};
use super::size_class::{CLASS_COUNT, MIN_ITEM_BYTES, class_of, item_bytes};
use crate::util::allocator;
use crate::util::memory::prefetch;

const INDEX_BITS: u32 = (PAGE_BYTES / MIN_ITEM_BYTES).ilog2();
const MAX_PAGES: usize = 1 << (32 - INDEX_BITS);
const SMALL_SLAB_BYTES: usize = 16 << 20;
const NO_ITEM: u16 = u16::MAX;
/// A heap page takes half of what the slab holds already, within these bounds.
const HEAP_PAGE_BYTES: RangeInclusive<usize> = 128..=16 << 10;
const NO_SLOT: u8 = u8::MAX;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Handle(u32);

impl Handle {
    pub const ZERO: Handle = Handle(0);

    fn new(page: u32, index: u16) -> Self {
        Handle(page << INDEX_BITS | u32::from(index))
    }

    #[inline]
    pub fn page(self) -> u32 {
        self.0 >> INDEX_BITS
    }

    #[inline]
    fn index(self) -> u16 {
        (self.0 % (1 << INDEX_BITS)) as u16
    }
}

/// A handle, with the offset and length of its item in its page, packed so that it is copied as one
/// word.
#[derive(Clone, Copy)]
pub struct Span(u64);

impl Span {
    pub const EMPTY: Span = Span(0);

    #[inline(always)]
    pub fn handle(self) -> Handle {
        Handle((self.0 >> 32) as u32)
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        let at = usize::from((self.0 >> 16) as u16);
        at..at + usize::from(self.0 as u16)
    }
}

#[derive(Clone, Copy, Default)]
struct PageState {
    class: u8,
    capacity: u16,
    live: u16,
    /// Items from this index on have never been allocated.
    untouched: u16,
    first_free: u16,
    /// The page's index in its class's list, while it has free items.
    list_index: u32,
}

/// The pages of one size class that have free items.
struct OpenPages {
    class: u8,
    pages: Vec<u32>,
    free_item_count: usize,
}

#[derive(Default)]
pub struct Slab {
    pages: Pages,
    /// Indexed by page. Separate from `page_states`, because every lookup reads it.
    item_bytes: Vec<u16>,
    page_states: Vec<PageState>,
    deadlines: DeadlineBounds,
    /// Indexed by page: an upper bound on the size of an entry with its heap value, unless the item
    /// size is larger.
    largest_bytes: Vec<usize>,
    /// One element for each class that has been used.
    open_pages: Vec<OpenPages>,
    /// Indexed by class: its index in `open_pages`, or `NO_SLOT`.
    class_slots: Vec<u8>,
    used_bytes: usize,
}

impl Drop for Slab {
    fn drop(&mut self) {
        allocator::charge(-(self.used_bytes as isize));
    }
}

impl Slab {
    #[inline(always)]
    pub fn span(&self, handle: Handle) -> Span {
        let len = self.item_bytes[handle.page() as usize];
        Span(u64::from(handle.0) << 32 | u64::from(handle.index() * len) << 16 | u64::from(len))
    }

    #[inline(always)]
    fn bytes_at(&self, span: Span) -> &[u8] {
        &self.pages.get(span.handle().page())[span.range()]
    }

    #[inline(always)]
    fn bytes_at_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.pages.get_mut(span.handle().page())[span.range()]
    }

    #[inline(always)]
    pub fn at(&self, span: Span) -> &Item {
        // SAFETY: a handle comes from `allocate`, which zeroes the first byte, and a table drops its
        // handles and spans when it frees their items.
        unsafe { Item::from_bytes(self.bytes_at(span)) }
    }

    #[inline(always)]
    pub fn at_mut(&mut self, span: Span) -> &mut Item {
        // SAFETY: as in `at`.
        unsafe { Item::from_bytes_mut(self.bytes_at_mut(span)) }
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> &Item {
        self.at(self.span(handle))
    }

    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> &mut Item {
        self.at_mut(self.span(handle))
    }

    #[inline]
    pub fn get_two(&mut self, handles: [Handle; 2]) -> [&mut Item; 2] {
        let spans = handles.map(|handle| self.span(handle));
        let items = self.pages.get_two(spans.map(|span| (span.handle().page(), span.range())));
        // SAFETY: as in `at`.
        items.map(|bytes| unsafe { Item::from_bytes_mut(bytes) })
    }

    /// Prefetches the first cache lines of an item, and the last, where a packed hash or set has
    /// its index.
    #[inline(always)]
    pub fn prefetch(&self, span: Span) {
        let item = self.bytes_at(span);
        prefetch(&item[0]);
        prefetch(&item[item.len() - 1]);
        if item.len() > 64 {
            for offset in [64, 128, 192, 256] {
                prefetch(&item[(item.len() - 1).min(offset)]);
            }
        }
    }

    /// Prefetches only the cache lines that hold a typical key.
    #[inline(always)]
    pub fn prefetch_key(&self, handle: Handle) {
        let item = self.bytes_at(self.span(handle));
        prefetch(&item[0]);
        prefetch(&item[(item.len() - 1).min(63)]);
    }

    /// Allocates an item of at least `bytes`. It counts as free until the caller initialises it.
    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Handle {
        let page = match self.find_page_with_space(class_of(bytes)) {
            Some(page) => page,
            None => self.find_free_page(class_of(bytes)),
        };
        let mut usage = self.page_states[page as usize];
        let class = usage.class;
        let handle;
        if usage.first_free == NO_ITEM {
            handle = Handle::new(page, usage.untouched);
            usage.untouched += 1;
            self.bytes_at_mut(self.span(handle))[0] = 0;
        } else {
            handle = Handle::new(page, usage.first_free);
            let item = self.bytes_at(self.span(handle));
            usage.first_free = u16::from_le_bytes([item[1], item[2]]);
        }
        usage.live += 1;
        let open = self.get_open_pages(class);
        if usage.live == usage.capacity {
            open.pages.pop();
        }
        open.free_item_count -= 1;
        self.page_states[page as usize] = usage;
        self.used_bytes += item_bytes(class);
        allocator::charge(item_bytes(class) as isize);
        handle
    }

    #[inline]
    fn find_page_with_space(&self, class: u8) -> Option<u32> {
        let slot = *self.class_slots.get(usize::from(class))?;
        self.open_pages.get(usize::from(slot))?.pages.last().copied()
    }

    /// `class` must have had a page.
    #[inline]
    fn get_open_pages(&mut self, class: u8) -> &mut OpenPages {
        &mut self.open_pages[usize::from(self.class_slots[usize::from(class)])]
    }

    /// Finds or adds a page for `class`. A small slab uses a slightly larger class if it can, since
    /// a partly filled page for every class would waste more.
    #[cold]
    fn find_free_page(&mut self, class: u8) -> u32 {
        let most_bytes =
            if self.used_bytes < SMALL_SLAB_BYTES { item_bytes(class) * 9 / 8 } else { 0 };
        let mut larger = (class..CLASS_COUNT as u8).take_while(|&it| item_bytes(it) <= most_bytes);
        larger.find_map(|it| self.find_page_with_space(it)).unwrap_or_else(|| self.add_page(class))
    }

    fn add_page(&mut self, class: u8) -> u32 {
        let heap_page_bytes =
            (self.used_bytes / 2).clamp(*HEAP_PAGE_BYTES.start(), *HEAP_PAGE_BYTES.end());
        let heap_page =
            self.pages.take_heap_page(heap_page_bytes.next_multiple_of(item_bytes(class)));
        let page = heap_page.unwrap_or_else(|| self.pages.take(item_bytes(class)));
        let count = self.pages.count();
        assert!(count <= MAX_PAGES, "a database's entries passed 64 GB on one shard");
        self.item_bytes.resize(count, 0);
        self.page_states.resize(count, PageState::default());
        self.largest_bytes.resize(count, 0);
        self.class_slots.resize(self.class_slots.len().max(usize::from(class) + 1), NO_SLOT);
        if self.class_slots[usize::from(class)] == NO_SLOT {
            self.class_slots[usize::from(class)] = self.open_pages.len() as u8;
            self.open_pages.reserve_exact(1);
            self.open_pages.push(OpenPages { class, pages: Vec::new(), free_item_count: 0 });
        }
        self.item_bytes[page as usize] = item_bytes(class) as u16;
        let capacity = (self.pages.get(page).len() / item_bytes(class)) as u16;
        self.page_states[page as usize] =
            PageState { class, capacity, first_free: NO_ITEM, ..PageState::default() };
        self.get_open_pages(class).free_item_count += usize::from(capacity);
        self.list_page(page);
        page
    }

    fn list_page(&mut self, page: u32) {
        let listed = &mut self.get_open_pages(self.page_states[page as usize].class).pages;
        listed.push(page);
        self.page_states[page as usize].list_index = listed.len() as u32 - 1;
    }

    #[inline]
    pub fn free(&mut self, handle: Handle) {
        let page = handle.page();
        let usage = &mut self.page_states[page as usize];
        let [low, high] = std::mem::replace(&mut usage.first_free, handle.index()).to_le_bytes();
        usage.live -= 1;
        let usage = *usage;
        self.bytes_at_mut(self.span(handle))[..3].copy_from_slice(&[0, low, high]);
        self.get_open_pages(usage.class).free_item_count += 1;
        self.used_bytes -= item_bytes(usage.class);
        allocator::charge(-(item_bytes(usage.class) as isize));
        if usage.live + 1 == usage.capacity {
            self.list_page(page);
        }
        if usage.live == 0 {
            self.remove_page(page);
        }
    }

    fn remove_page(&mut self, page: u32) {
        let usage = std::mem::take(&mut self.page_states[page as usize]);
        let open = self.get_open_pages(usage.class);
        open.free_item_count -= usize::from(usage.capacity);
        open.pages.swap_remove(usage.list_index as usize);
        if let Some(&moved) = open.pages.get(usage.list_index as usize) {
            self.page_states[moved as usize].list_index = usage.list_index;
        }
        self.deadlines.rescan(page, NEVER, |_| NEVER);
        self.largest_bytes[page as usize] = 0;
        self.pages.release_page(page);
    }

    pub fn page_count(&self) -> u32 {
        self.page_states.len() as u32
    }

    /// Iterates over the items of `page` that have ever been allocated, live or free. It borrows
    /// nothing, so the caller may modify items meanwhile.
    pub fn handles(&self, page: u32) -> impl Iterator<Item = Handle> + use<> {
        (0..self.page_states[page as usize].untouched).map(move |index| Handle::new(page, index))
    }

    #[inline]
    pub fn is_live(&self, handle: Handle) -> bool {
        self.bytes_at(self.span(handle))[0] != 0
    }

    #[inline]
    pub fn get_deadline_bound_ms(&self, page: u32) -> i64 {
        self.deadlines.get(page)
    }

    #[inline]
    pub fn record_deadline(&mut self, span: Span, deadline_ms: i64) {
        self.deadlines.lower(span.handle().page(), span.range().start, deadline_ms);
    }

    /// Passes `visit` the live items of `page` that may have a deadline before `time_ms`, and their
    /// neighbours. It returns the deadline to keep for each, or `NEVER`.
    pub fn rescan_deadlines(
        &mut self,
        page: u32,
        time_ms: i64,
        mut visit: impl FnMut(&Item) -> i64,
    ) {
        let item_bytes = usize::from(self.item_bytes[page as usize]);
        let used_count = usize::from(self.page_states[page as usize].untouched);
        self.deadlines.rescan(page, time_ms, |block| {
            let [start, end] = [block.start, block.end]
                .map(|offset| offset.div_ceil(item_bytes).min(used_count) * item_bytes);
            let items = self.pages.get(page)[start..end].chunks_exact(item_bytes);
            // SAFETY: `allocate` has returned each of these items.
            let items =
                items.filter(|bytes| bytes[0] != 0).map(|bytes| unsafe { Item::from_bytes(bytes) });
            items.map(&mut visit).fold(NEVER, i64::min)
        });
    }

    pub fn largest_bytes(&mut self, page: u32) -> &mut usize {
        &mut self.largest_bytes[page as usize]
    }

    /// Returns an upper bound on the size of any entry in `page`.
    pub fn size_bound(&self, page: u32) -> usize {
        let item_bytes = if self.page_states[page as usize].live > 0 {
            self.item_bytes[page as usize]
        } else {
            0
        };
        self.largest_bytes[page as usize].max(item_bytes.into())
    }

    /// Iterates over the number of pages that compaction would free in each class.
    fn spare_pages(&self) -> impl Iterator<Item = usize> {
        self.open_pages
            .iter()
            .map(|open| open.free_item_count / (PAGE_BYTES / item_bytes(open.class)))
    }

    pub fn reclaimable_bytes(&self) -> usize {
        self.spare_pages().sum::<usize>() * PAGE_BYTES
    }

    /// Returns a sparse page whose items fit in the other pages of its class, and makes it the last
    /// choice for allocation.
    pub fn page_to_vacate(&mut self) -> Option<u32> {
        const CANDIDATES: usize = 16;
        let (slot, _) = self
            .spare_pages()
            .enumerate()
            .filter(|(_, pages)| *pages > 0)
            .max_by_key(|(_, pages)| *pages)?;
        let listed = &mut self.open_pages[slot].pages;
        let candidates = (0..listed.len()).step_by(listed.len().div_ceil(CANDIDATES));
        let at = candidates.min_by_key(|&at| self.page_states[listed[at] as usize].live)?;
        listed.swap(0, at);
        for at in [0, at] {
            self.page_states[listed[at] as usize].list_index = at as u32;
        }
        Some(listed[0])
    }

    /// Returns the bytes in live items.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Returns the bytes in pages that have not been returned to the kernel.
    pub fn mapped_bytes(&self) -> usize {
        self.pages.resident_bytes()
    }

    pub fn has_surplus(&self) -> bool {
        self.pages.has_surplus()
    }

    pub fn release_surplus(&mut self) {
        self.pages.release_surplus();
    }
}
