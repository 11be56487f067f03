//! Reading many records of a table: iteration, cursors and random samples.

use fastrand::Rng;
use smallvec::SmallVec;

use super::bucket::Entries;
use super::spiral::{self, POINTS};
use super::{MAX_LOAD, Record, Spot, Table};

impl Table {
    pub fn iter(&self) -> Iter<'_> {
        Iter { table: self, next_bucket: 0, entries: Entries::default() }
    }

    /// Visits `count` records from `cursor` on, and returns the next cursor: zero at the end.
    ///
    /// A cursor is a point, and means the same at any table size: nothing is missed or repeated.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Record<'a>)) -> u64 {
        let mut cursor = cursor % POINTS;
        let mut requested = count.max(1);
        // Each bucket is worth at least one record, to bound a walk over empty ones.
        while requested > 0 && cursor < POINTS {
            let node = spiral::node_at(cursor, self.bucket_count);
            let (bucket, width) = (self.bucket(spiral::bucket_of(node)), spiral::width_of(node));
            let records = bucket.entries().map(|entry| entry.record());
            if cursor.is_multiple_of(width) && bucket.len() <= requested {
                records.for_each(&mut visit);
                requested -= bucket.len().max(1);
                cursor += width;
                continue;
            }
            // Points are spread about evenly, so a share of them holds that share of the records.
            // A few more nearly always spare a second pass.
            let stride =
                width.saturating_mul(requested as u64 + 4).div_ceil(bucket.len().max(1) as u64);
            let stretch = cursor..cursor.saturating_add(stride).min((cursor | (width - 1)) + 1);
            let mut ahead = SmallVec::<[_; MAX_LOAD]>::new();
            for record in records {
                let point = spiral::point_of(self.hash(record.key));
                if stretch.contains(&point) {
                    ahead.push((point, record));
                }
            }
            cursor = match ahead.len() > requested {
                true => {
                    ahead.select_nth_unstable_by_key(requested - 1, |&(point, _)| point).1.0 + 1
                }
                false => stretch.end,
            };
            ahead.iter().filter(|(point, _)| *point < cursor).for_each(|&(_, found)| visit(found));
            requested = requested.saturating_sub(if bucket.len() == 0 { 1 } else { ahead.len() });
        }
        cursor % POINTS
    }

    /// Where a record is, each as likely as any other.
    pub fn random_spot(&self, rng: &mut Rng) -> Option<Spot> {
        if self.is_empty() {
            return None;
        }
        let widest = self.len.min(self.widest as usize);
        loop {
            let (index, slot) = (rng.usize(..self.bucket_count), rng.usize(..widest));
            let bucket = self.bucket(index);
            if slot < bucket.len() {
                let position = Some(bucket.position(slot));
                return Some(Spot { bucket: index, tag: bucket.tag(slot), position });
            }
        }
    }

    pub fn random(&self, rng: &mut Rng) -> Option<Record<'_>> {
        self.at(self.random_spot(rng)?)
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    table: &'a Table,
    next_bucket: usize,
    entries: Entries<'a>,
}

impl Iter<'_> {
    fn enter_next_bucket(&mut self) -> Option<()> {
        let table = self.table;
        let mut buckets = (self.next_bucket..table.bucket_count).map(|index| table.bucket(index));
        self.entries = buckets.next()?.entries();
        self.next_bucket += 1;
        if let Some(following) = buckets.next() {
            following.prefetch_all();
        }
        Some(())
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            match self.entries.next() {
                Some(entry) => return Some(entry.record()),
                None => self.enter_next_bucket()?,
            }
        }
    }
}
