//! Sampling a table's entries, to choose eviction candidates or to find the largest keys.

use std::collections::BinaryHeap;

use fastrand::Rng;
use smallvec::SmallVec;

use super::deadlines::NEVER;
use super::entry::Entry;
use super::slab::Handle;
use super::table::{EntryPosition, Table};
use crate::util::memory::prefetch;

/// If fewer than one key in this many expires, scanning pages finds expiring keys faster than
/// sampling.
const MAX_KEYS_PER_EXPIRING_KEY: usize = 8;
/// The average number of keys in a bucket.
const BUCKET_KEYS: usize = 9;

impl Table {
    /// Visits about `count` random entries, whole buckets at a time. Only their headers are
    /// prefetched, which is all that eviction reads.
    #[inline]
    pub fn sample(&self, rng: &mut Rng, count: usize, mut visit: impl FnMut(Handle, Entry)) {
        let mut items = SmallVec::<[_; 192]>::new();
        let mut fetch = |handle| {
            let item = self.slab.get(handle);
            prefetch(item);
            items.push((handle, item));
            items.len()
        };
        if self.len() <= count {
            let pages = 0..self.slab.page_count();
            pages.flat_map(|page| self.live_handles(page)).for_each(|handle| _ = fetch(handle));
        } else {
            let mut taken = 0;
            while taken < count {
                let buckets = (count - taken).div_ceil(BUCKET_KEYS);
                self.index.sample_buckets(rng, buckets, |handle| taken = fetch(handle));
            }
        }
        items.iter().for_each(|&(handle, item)| visit(handle, item.entry()));
    }

    /// As [`Table::sample`], among the entries that expire. If there are any, it visits at least
    /// one.
    pub fn sample_expiring(
        &mut self,
        rng: &mut Rng,
        count: usize,
        mut visit: impl FnMut(Handle, Entry),
    ) {
        let (requested, mut visited) = (count.min(self.expiring_count()), 0);
        let mut consider = |handle, entry: Entry| {
            let expires = entry.expiry_ms().is_some();
            if expires {
                visit(handle, entry);
            }
            usize::from(expires)
        };
        if self.len() <= self.expiring_count() * MAX_KEYS_PER_EXPIRING_KEY {
            while visited < requested {
                self.sample(rng, count, |handle, entry| visited += consider(handle, entry));
            }
            return;
        }
        let first = rng.u32(..self.slab.page_count().max(1));
        for page in (first..self.slab.page_count()).chain(0..first) {
            if visited >= requested {
                break;
            }
            if self.slab.get_deadline_bound_ms(page) != NEVER {
                let consider = |handle| consider(handle, self.slab.get(handle).entry());
                visited += self.live_handles(page).map(consider).sum::<usize>();
                // The bound may come from keys that have been removed.
                self.slab.rescan_deadlines(page, NEVER, |item| {
                    item.entry().next_deadline_ms().unwrap_or(NEVER)
                });
            }
        }
    }

    /// Returns a sampled entry, and the hash to pass to [`Table::find_sampled`].
    #[inline]
    pub fn mark(&self, handle: Handle) -> (Entry<'_>, u64) {
        let hash = self.hash_of(handle);
        self.prefetch_bucket(hash);
        (self.slab.get(handle).entry(), hash)
    }

    /// Returns the position of a sampled entry, unless it has been moved or removed.
    #[inline]
    pub fn find_sampled(&self, handle: Handle, hash: u64) -> Option<EntryPosition> {
        self.find_position(hash, |other| other == handle)
    }

    fn live_handles(&self, page: u32) -> impl Iterator<Item = Handle> {
        self.slab.handles(page).filter(|&handle| self.slab.is_live(handle))
    }

    /// Returns the `count` largest entries that `is_selected` accepts, largest first. Each page has
    /// a bound on its entries' sizes, so this reads about `count` pages, whatever the table's size.
    pub fn largest(&mut self, count: usize, is_selected: impl Fn(Entry) -> bool) -> Vec<Entry<'_>> {
        self.record_edited_size();
        let bounds = (0..self.slab.page_count()).map(|page| (self.slab.size_bound(page), page));
        let (mut pages, mut found) = (BinaryHeap::from_iter(bounds), Vec::<(usize, Handle)>::new());
        while let Some((bound, page)) = pages.pop()
            && bound > found.get(count - 1).map_or(0, |&(bytes, _)| bytes)
        {
            let mut most_bytes = 0;
            for handle in self.live_handles(page) {
                let entry = self.slab.get(handle).entry();
                most_bytes = most_bytes.max(entry.memory_bytes());
                found.extend(is_selected(entry).then(|| (entry.memory_bytes(), handle)));
            }
            *self.slab.largest_bytes(page) = most_bytes;
            found.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
            found.truncate(count);
        }
        found.into_iter().map(|(_, handle)| self.slab.get(handle).entry()).collect()
    }
}
