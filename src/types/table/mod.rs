//! The hash table behind large hashes, sets and sorted sets.
//!
//! Records are packed into buckets of a few dozen, so one costs three bytes of index and no
//! pointer. The table grows and shrinks one bucket at a time, as [`spiral`] says. Buckets, and the
//! pages that list them, are shared by clones and copied on write.

mod bucket;
mod expiry;
mod frozen;
mod record;
pub(super) mod slots;
mod spiral;
#[cfg(test)]
mod tests;
mod walk;

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use bucket::{ARC_HEADER_BYTES, Bucket, Entry, NEVER, Position};
pub use frozen::Frozen;
use frozen::Tags;
pub use record::{MAX_DEADLINE_MS, Record};
pub use walk::Iter;

use super::buffer::defragment;
use crate::util::byte_list::ByteList;

const PAGE_BUCKETS: usize = 256;
/// Mean records per bucket above which a bucket is added, and below which one is taken away.
const MAX_LOAD: usize = 32;
const MIN_LOAD: usize = 12;
/// More records than chance alone puts in one bucket.
const CROWDED: u32 = 4 * MAX_LOAD as u32;

static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[derive(Clone)]
pub struct Table {
    pages: Vec<Page>,
    bucket_count: usize,
    len: usize,
    /// Differs between tables: one filled in the scan order of another would otherwise crowd.
    salt: u32,
    /// No bucket holds more records.
    widest: u32,
    /// What pages and buckets have allocated.
    heap_bytes: usize,
    /// Records that have a deadline.
    expiring: usize,
    /// No deadline is earlier.
    earliest_ms: i64,
    /// The reader of the last [`Table::freeze`].
    frozen: Option<frozen::Link>,
}

#[derive(Clone)]
struct Page {
    /// The last page has unused buckets at its end.
    buckets: Arc<[Bucket]>,
    /// No deadline in the page is earlier.
    earliest_ms: i64,
}

/// Where a key is, or would go. Valid until the table changes.
#[derive(Clone, Copy)]
pub struct Spot {
    bucket: usize,
    tag: u8,
    position: Option<Position>,
}

/// How far a prefetch goes. `Record` reads what `Index` fetches, so it should come a while later.
#[derive(Clone, Copy)]
pub enum Reach {
    Index,
    Record,
}

impl Default for Table {
    fn default() -> Self {
        static TABLES_MADE: AtomicU32 = AtomicU32::new(0);
        let mut table = Table {
            pages: Vec::with_capacity(1),
            bucket_count: 0,
            len: 0,
            salt: TABLES_MADE.fetch_add(1, Ordering::Relaxed),
            widest: 0,
            heap_bytes: 0,
            expiring: 0,
            earliest_ms: NEVER,
            frozen: None,
        };
        table.set_bucket_count(1);
        table
    }
}

impl Table {
    /// A table of keys with empty values, each bucket built once. The keys are all different.
    pub fn of_keys(keys: &ByteList) -> Self {
        let mut table = Table { len: keys.len(), ..Table::default() };
        (2..=keys.len().div_ceil(MAX_LOAD)).for_each(|count| table.set_bucket_count(count));
        let placed = keys.iter().zip(0u32..).map(|(key, index)| {
            let (bucket, tag) = table.address(key);
            (bucket as u32, tag, index)
        });
        let mut placed: Vec<_> = placed.collect();
        placed.sort_unstable_by_key(|&(bucket, ..)| bucket);
        let record = |&(.., index): &(u32, u8, u32)| Record::new(keys.get(index as usize), &[]);
        for places in placed.chunk_by(|a, b| a.0 == b.0) {
            let mut bucket = Bucket::with_room_for(places.iter().map(record));
            places.iter().for_each(|place| bucket.push(place.1, record(place)));
            table.set_bucket(places[0].0 as usize, bucket);
        }
        table
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn heap_bytes(&self) -> usize {
        let headers = self.bucket_count * ARC_HEADER_BYTES;
        self.heap_bytes + headers + self.pages.capacity() * size_of::<Page>()
    }

    /// [`super::Object::defragment`], whose parts are the buckets.
    pub fn defragment(&mut self, index: usize) -> Option<usize> {
        let buckets = &mut self.pages.get_mut(index / PAGE_BUCKETS)?.buckets;
        let page_bytes = if index.is_multiple_of(PAGE_BUCKETS) { defragment(buckets) } else { 0 };
        let Some(buckets) = Arc::get_mut(buckets) else { return Some(0) };
        Some(page_bytes + buckets.get_mut(index % PAGE_BUCKETS)?.defragment())
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Record<'_>> {
        let (bucket, tag) = self.address(key);
        self.bucket(bucket).find(tag, key).map(|(_, record)| record)
    }

    /// Stores `record`, and says whether its key is new.
    pub fn insert(&mut self, record: Record) -> bool {
        let spot = self.locate(record.key);
        self.put(spot, record);
        spot.position.is_none()
    }

    /// Removes `key`, and says whether it was there.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let spot = self.locate(key);
        self.remove_at(spot);
        spot.position.is_some()
    }

    #[inline]
    pub fn locate(&self, key: &[u8]) -> Spot {
        let (bucket, tag) = self.address(key);
        let position = self.bucket(bucket).find(tag, key).map(|(position, _)| position);
        Spot { bucket, tag, position }
    }

    #[inline]
    pub fn at(&self, spot: Spot) -> Option<Record<'_>> {
        Some(self.bucket(spot.bucket).record(spot.position?))
    }

    /// Stores `record`, whose key is the one that `spot` was located for.
    pub fn put(&mut self, spot: Spot, record: Record) {
        self.forget_deadline(spot);
        self.expiring += usize::from(record.deadline_ms.is_some());
        let tags = Tags::like(spot.tag);
        if let Some(position) = spot.position {
            return self.edit(spot.bucket, tags, |bucket| bucket.replace(position, record));
        }
        self.edit(spot.bucket, tags, |bucket| bucket.push(spot.tag, record));
        self.len += 1;
        if self.len > self.bucket_count * MAX_LOAD {
            self.split();
        }
    }

    /// Removes the record at `spot`, if there is one.
    pub fn remove_at(&mut self, spot: Spot) {
        let Some(position) = spot.position else { return };
        self.forget_deadline(spot);
        self.edit(spot.bucket, Tags::like(spot.tag), |bucket| bucket.remove(position));
        self.len -= 1;
        self.shrink();
    }

    #[inline]
    pub fn prefetch(&self, key: &[u8], lock_scope: Reach) {
        let (bucket, tag) = self.address(key);
        match lock_scope {
            Reach::Index => self.bucket(bucket).prefetch_slots(),
            Reach::Record => self.bucket(bucket).prefetch_record(tag),
        }
    }

    /// A bit for each of up to 32 `keys` that is here. They are sought together, a step at a time,
    /// so that none waits for another's hash or cache miss.
    #[inline]
    pub fn which_of(&self, keys: &[&[u8]]) -> u32 {
        let mut homes = [(self.bucket(0), 0); u32::BITS as usize];
        let homes = &mut homes[..keys.len()];
        for (home, key) in homes.iter_mut().zip(keys) {
            let (bucket, tag) = self.address(key);
            *home = (self.bucket(bucket), tag);
        }
        homes.iter().for_each(|(bucket, _)| bucket.prefetch_slots());
        if self.bucket_count > PAGE_BUCKETS {
            homes.iter().for_each(|&(bucket, tag)| bucket.prefetch_record(tag));
        }
        let found = homes.iter().zip(keys).map(|(&(bucket, tag), key)| bucket.find(tag, key));
        found.enumerate().fold(0, |bits, (at, found)| bits | u32::from(found.is_some()) << at)
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = HASHER.build_hasher();
        hasher.write_u32(self.salt);
        hasher.write(key);
        hasher.finish()
    }

    #[inline]
    fn address(&self, key: &[u8]) -> (usize, u8) {
        let hash = self.hash(key);
        let node = spiral::node_at(spiral::point_of(hash), self.bucket_count);
        (spiral::bucket_of(node), slots::tag_of(hash))
    }

    #[inline]
    fn bucket(&self, index: usize) -> &Bucket {
        &self.pages[index / PAGE_BUCKETS].buckets[index % PAGE_BUCKETS]
    }

    /// Changes the records of a bucket that have `tags`, keeping the totals and bounds above it true.
    #[inline]
    fn edit(&mut self, index: usize, tags: Tags, change: impl FnOnce(&mut Bucket)) {
        let page = &mut self.pages[index / PAGE_BUCKETS];
        let reader = self.frozen.as_ref().filter(|_| Arc::strong_count(&page.buckets) > 1);
        let place = reader.and_then(|link| frozen::take_back(link, &page.buckets, index, tags));
        let bucket = &mut Arc::make_mut(&mut page.buckets)[index % PAGE_BUCKETS];
        self.heap_bytes -= bucket.heap_bytes();
        change(bucket);
        self.heap_bytes += bucket.heap_bytes();
        self.widest = self.widest.max(bucket.len() as u32);
        page.earliest_ms = page.earliest_ms.min(bucket.earliest_ms);
        self.earliest_ms = self.earliest_ms.min(bucket.earliest_ms);
        if let Some(mut place) = place {
            *place = Some(page.buckets.clone());
        }
    }

    fn set_bucket(&mut self, index: usize, bucket: Bucket) {
        self.edit(index, Tags::ALL, |old| *old = bucket);
    }

    #[inline]
    fn forget_deadline(&mut self, spot: Spot) {
        if self.expiring > 0 && self.at(spot).is_some_and(|old| old.deadline_ms.is_some()) {
            self.expiring -= 1;
        }
    }

    fn split(&mut self) {
        let new = self.bucket_count;
        let parent = spiral::bucket_of(new);
        self.bucket(parent).prefetch_all();
        self.set_bucket_count(new + 1);
        let mut entries: Vec<Entry> = self.bucket(parent).entries().collect();
        let mut staying = 0;
        for at in 0..entries.len() {
            let stays = self.address(entries[at].record().key).0 == parent;
            entries.swap(staying, at);
            staying += usize::from(stays);
        }
        let (stayed, moved) = (Bucket::of(&entries[..staying]), Bucket::of(&entries[staying..]));
        self.set_bucket(parent, stayed);
        self.set_bucket(new, moved);
    }

    fn shrink(&mut self) {
        while self.bucket_count > 1 && self.len < self.bucket_count * MIN_LOAD {
            let last = self.bucket_count - 1;
            let parent = spiral::bucket_of(last);
            let entries: Vec<Entry> =
                self.bucket(parent).entries().chain(self.bucket(last).entries()).collect();
            self.set_bucket(parent, Bucket::of(&entries));
            self.set_bucket(last, Bucket::default());
            self.set_bucket_count(last);
        }
    }

    /// Makes room for one bucket more or one fewer.
    fn set_bucket_count(&mut self, count: usize) {
        self.bucket_count = count;
        let page_count = count.div_ceil(PAGE_BUCKETS);
        if let Some(page) = self.pages.get(page_count) {
            self.heap_bytes -= size_of_val(&*page.buckets);
        }
        self.pages.resize_with(page_count, || Page { buckets: Arc::default(), earliest_ms: NEVER });
        let used = (count - 1) % PAGE_BUCKETS + 1;
        let buckets = &mut self.pages[page_count - 1].buckets;
        if used > buckets.len() || used * 4 <= buckets.len() {
            self.heap_bytes -= size_of_val(&**buckets);
            let kept = |index| buckets.get(index).cloned().unwrap_or_default();
            *buckets = (0..used.next_power_of_two()).map(kept).collect();
            self.heap_bytes += size_of_val(&**buckets);
        }
        // Removing keys in scan order crowds the rest, which would slow sampling for ever.
        if self.widest > CROWDED && count.is_power_of_two() {
            self.widest = (0..count).map(|index| self.bucket(index).len() as u32).fold(0, u32::max);
        }
    }
}
