//! Finds the entries that are due to expire, using each page's deadline bound.

use super::Table;
use crate::keyspace::deadlines::NEVER;
use crate::keyspace::hash_key;
use crate::util::byte_list::ByteList;

/// A pass over the pages in search of due entries.
pub(super) struct Sweep {
    next_page: u32,
    /// A lower bound on all deadlines in the table.
    pub earliest_ms: i64,
    /// A lower bound on the deadlines in the pages before `next_page`.
    pub earliest_behind_ms: i64,
}

impl Default for Sweep {
    fn default() -> Self {
        Sweep { next_page: 0, earliest_ms: NEVER, earliest_behind_ms: NEVER }
    }
}

impl Table {
    pub fn may_have_due(&self, now_ms: i64) -> bool {
        self.sweep.earliest_ms < now_ms
    }

    /// Appends to `keys` the due keys of the next page that has any. They are not reported again:
    /// the caller must remove each, or record its new deadline. Returns the number of entries read.
    pub fn collect_due(&mut self, now_ms: i64, keys: &mut ByteList) -> usize {
        let mut scanned_count = 0;
        while self.sweep.next_page < self.slab.page_count() {
            let page = self.sweep.next_page;
            self.sweep.next_page += 1;
            if self.slab.get_deadline_bound_ms(page) < now_ms {
                scanned_count = self.collect_due_in(page, now_ms, keys);
            }
            self.sweep.earliest_behind_ms =
                self.sweep.earliest_behind_ms.min(self.slab.get_deadline_bound_ms(page));
            if scanned_count > 0 {
                return scanned_count;
            }
        }
        self.sweep = Sweep { earliest_ms: self.sweep.earliest_behind_ms, ..Sweep::default() };
        0
    }

    fn collect_due_in(&mut self, page: u32, now_ms: i64, keys: &mut ByteList) -> usize {
        let (index, mut scanned_count) = (&self.index, 0);
        self.slab.rescan_deadlines(page, now_ms, |item| {
            let entry = item.entry();
            let deadline_ms = entry.next_deadline_ms().unwrap_or(NEVER);
            scanned_count += 1;
            if deadline_ms >= now_ms {
                return deadline_ms;
            }
            index.prefetch_buckets(index.layout.complete_hash(hash_key(entry.key()), entry.key()));
            keys.push(entry.key());
            NEVER
        });
        scanned_count
    }

    /// Returns a lower bound on all deadlines in the table.
    pub fn get_earliest_deadline_ms(&self) -> i64 {
        self.sweep.earliest_ms
    }
}
