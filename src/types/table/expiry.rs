//! Finds the records whose deadline has passed.
//!
//! The table, each page and each bucket keep a lower bound on their deadlines, so a search enters
//! only the buckets that may hold something due. It makes the bounds that it passes exact again.

use super::bucket::{Bucket, NEVER};
use super::{PAGE_BUCKETS, Table};

/// The work of looking through a bucket, in records removed.
const BUCKET_EFFORT: usize = 4;

impl Table {
    /// A time no later than the earliest deadline, if any record has one.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        (self.expiring > 0).then_some(self.earliest_ms)
    }

    /// Removes records with deadlines before `time_ms`, showing `removed` each key. It stops after
    /// about `effort` of them, and then [`Table::next_deadline_ms`] is still before `time_ms`.
    pub fn remove_due(&mut self, time_ms: i64, mut effort: usize, mut removed: impl FnMut(&[u8])) {
        for page in 0..self.pages.len() {
            if effort == 0 || self.pages[page].earliest_ms >= time_ms {
                continue;
            }
            let first = page * PAGE_BUCKETS;
            let mut earliest_ms = NEVER;
            for index in first..self.bucket_count.min(first + PAGE_BUCKETS) {
                if effort > 0 && self.bucket(index).earliest_ms < time_ms {
                    let count = self.sweep(index, time_ms, &mut removed);
                    effort = effort.saturating_sub(count.max(BUCKET_EFFORT));
                }
                earliest_ms = earliest_ms.min(self.bucket(index).earliest_ms);
            }
            self.pages[page].earliest_ms = earliest_ms;
        }
        self.earliest_ms = self.pages.iter().map(|page| page.earliest_ms).fold(NEVER, i64::min);
        self.shrink();
    }

    fn sweep(&mut self, index: usize, time_ms: i64, removed: &mut impl FnMut(&[u8])) -> usize {
        let bucket = self.bucket(index);
        let mut kept = Vec::with_capacity(bucket.len());
        for entry in bucket.entries() {
            match entry.record() {
                record if record.is_due(time_ms) => removed(record.key),
                _ => kept.push(entry),
            }
        }
        let count = bucket.len() - kept.len();
        self.set_bucket(index, Bucket::of(&kept));
        self.len -= count;
        self.expiring -= count;
        count
    }
}
