//! The hash index from keys to entry handles, at about 7 bytes for each key.
//!
//! The top 32 bits of a hash are its *position*. A directory maps the position's leading bits to a
//! segment, and the remaining bits select one of that segment's buckets, each a cache line. A
//! segment is rebuilt, split or merged on its own, so no resize touches more than about 1,700 keys.
//!
//! Buckets are in position order at every size. A scan iterates over positions, so it neither
//! misses nor repeats a key, whatever is resized between its steps.
//!
//! All this holds for each partition of the [`Layout`]. A partition's first segment has the
//! partition's number, and while it is the only one, a lookup needs no directory.

use super::layout::{Layout, slot_in_hash};
use super::slab::Handle;
use crate::util::memory::{positions_of, prefetch};

const SLOTS: usize = 12;
const SLOT_BITS: u32 = (1 << SLOTS) - 1;
/// The allowed bucket counts of a segment. Each gives a size that the allocator does not round up.
const SEGMENT_SIZES: [usize; 14] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 40, 64, 96, 128, 160];
const MAX_KEYS: usize = max_key_count(160);
const MAX_DEPTH: u8 = 24;

const fn max_key_count(buckets: usize) -> usize {
    buckets * SLOTS * 7 / 8
}

/// The index's access to the entries that it points to.
pub trait Entries {
    fn hash(&self, handle: Handle) -> u64;
    fn prefetch(&self, handle: Handle);
}

/// The segment, bucket and slot of a handle. Inserting or removing any key invalidates it.
#[derive(Clone, Copy)]
pub struct BucketSlot(u64);

impl BucketSlot {
    /// Refers to no segment.
    pub const NONE: BucketSlot = BucketSlot(u64::MAX);

    #[inline(always)]
    fn new(segment: u32, bucket: usize, slot: usize) -> BucketSlot {
        BucketSlot(u64::from(segment) << 32 | (bucket << 4 | slot) as u64)
    }

    #[inline(always)]
    fn segment(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    fn bucket(self) -> usize {
        (self.0 as u32 >> 4) as usize
    }

    #[inline(always)]
    fn slot(self) -> usize {
        self.0 as usize % 16
    }
}

/// A key's home bucket and the next one, each with its first slot.
pub struct BucketPair<'a> {
    buckets: [&'a Bucket; 2],
    bucket_slots: [BucketSlot; 2],
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket {
    /// A tag for each slot, zero if it is free. Then four overflow counts, selected by two bits of
    /// the hash: the keys that skipped this bucket because it was full. A lookup stops at a count
    /// of zero.
    control: [u8; 16],
    handles: [Handle; SLOTS],
}

const _: () = assert!(size_of::<Bucket>() == 64, "a bucket is one cache line");

#[inline]
fn tag_of(hash: u64) -> u8 {
    (hash as u8).max(1)
}

#[inline]
fn overflow_index(hash: u64) -> usize {
    SLOTS + (hash >> 8) as usize % 4
}

impl Bucket {
    const EMPTY: Bucket = Bucket { control: [0; 16], handles: [Handle::ZERO; SLOTS] };

    #[inline]
    fn match_tag(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        let mut matches = positions_of(&self.control, tag) & SLOT_BITS;
        std::iter::from_fn(move || {
            let slot = (matches != 0).then(|| matches.trailing_zeros() as usize)?;
            matches &= matches - 1;
            Some(slot)
        })
    }

    fn occupied_slots(&self) -> impl Iterator<Item = Handle> {
        (0..SLOTS).filter(|&slot| self.control[slot] != 0).map(|slot| self.handles[slot])
    }
}

#[derive(Default)]
struct Segment {
    buckets: Box<[Bucket]>,
    first_position: u32,
    partition: u16,
    len: u16,
    /// The number of leading bits that its positions share.
    depth: u8,
}

impl Segment {
    /// Returns a segment that holds `keys`, with spare capacity.
    fn build(partition: u16, first_position: u32, depth: u8, keys: &[(u64, Handle)]) -> Segment {
        let has_capacity = |&size: &usize| max_key_count(size) > keys.len() + keys.len() / 16;
        let size = SEGMENT_SIZES.into_iter().find(has_capacity).unwrap_or(keys.len() / 8);
        let buckets = vec![Bucket::EMPTY; size].into();
        let mut segment = Segment { buckets, first_position, partition, len: 0, depth };
        for &(hash, handle) in keys {
            segment.insert(hash, handle);
        }
        segment
    }

    #[inline]
    fn is_empty_partition(&self) -> bool {
        self.len == 0 && self.depth == 0
    }

    #[inline]
    fn home_bucket(&self, hash: u64) -> usize {
        let within = ((hash >> 32) as u32) << self.depth;
        ((u64::from(within) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next_bucket(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// Returns the first position whose home is `bucket`, which may be one past the last bucket.
    fn first_position_of(&self, bucket: usize) -> u64 {
        let within = ((bucket as u64) << 32).div_ceil(self.buckets.len() as u64);
        u64::from(self.first_position) + within.div_ceil(1 << self.depth)
    }

    #[inline]
    fn insert(&mut self, hash: u64, handle: Handle) -> (usize, usize) {
        self.len += 1;
        let mut at = self.home_bucket(hash);
        loop {
            let bucket = &mut self.buckets[at];
            if let Some(slot) = bucket.match_tag(0).next() {
                bucket.control[slot] = tag_of(hash);
                bucket.handles[slot] = handle;
                return (at, slot);
            }
            let passed = &mut bucket.control[overflow_index(hash)];
            *passed = passed.saturating_add(1);
            at = self.next_bucket(at);
        }
    }

    fn append_keys(&self, entries: &impl Entries, keys: &mut Vec<(u64, Handle)>) {
        const PREFETCH_DISTANCE: usize = 24;
        let first = keys.len();
        keys.reserve(self.len.into());
        self.buckets
            .iter()
            .flat_map(Bucket::occupied_slots)
            .for_each(|handle| keys.push((0, handle)));
        // A hash slot's segment is small, so these may be all its keys.
        keys[first..]
            .iter()
            .take(PREFETCH_DISTANCE)
            .for_each(|&(_, handle)| entries.prefetch(handle));
        for at in first..keys.len() {
            if let Some(&(_, ahead)) = keys.get(at + PREFETCH_DISTANCE) {
                entries.prefetch(ahead);
            }
            keys[at].0 = entries.hash(keys[at].1);
        }
    }
}

#[derive(Default)]
pub struct Index {
    pub layout: Layout,
    /// Indexed by partition, up to the last that has been split: segment numbers, by the leading
    /// bits of a position.
    directories: Vec<Vec<u32>>,
    /// Empty until the first insertion.
    segments: Vec<Segment>,
    /// The partitions that have keys, and each partition's index in that list.
    occupied: Vec<u16>,
    occupied_index: Vec<u16>,
    len: usize,
    bucket_count: usize,
    directory_entries: usize,
}

#[inline]
fn directory_index(directory: &[u32], position: u32) -> usize {
    ((u64::from(position) * directory.len() as u64) >> 32) as usize
}

impl Index {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        self.bucket_count * size_of::<Bucket>()
            + self.segments.capacity() * size_of::<Segment>()
            + self.directories.capacity() * size_of::<Vec<u32>>()
            + self.directory_entries * size_of::<u32>()
            + (self.occupied.capacity() + self.occupied_index.capacity()) * size_of::<u16>()
    }

    #[inline(always)]
    fn segment_at(&self, partition: usize, position: u32) -> Option<(u32, &Segment)> {
        let first = self.segments.get(partition)?;
        if first.depth == 0 {
            return Some((partition as u32, first));
        }
        let directory = &self.directories[partition];
        let number = directory[directory_index(directory, position)];
        Some((number, &self.segments[number as usize]))
    }

    #[inline(always)]
    fn segment_of(&self, hash: u64) -> Option<(u32, &Segment)> {
        self.segment_at(self.layout.partition(slot_in_hash(hash)), (hash >> 32) as u32)
    }

    #[inline(always)]
    pub fn prefetch_partition(&self, hash: u64) {
        self.segments.get(self.layout.partition(slot_in_hash(hash))).into_iter().for_each(prefetch);
    }

    /// Prefetches the two buckets that nearly always contain the key with `hash`.
    #[inline(always)]
    pub fn prefetch_buckets(&self, hash: u64) -> Option<BucketPair<'_>> {
        let (number, segment) = self.segment_of(hash)?;
        let home = segment.home_bucket(hash);
        // About one key in ten has overflowed into the next bucket.
        let at = [home, segment.next_bucket(home)];
        let next = if at[1] == home { &Bucket::EMPTY } else { segment.buckets.get(at[1])? };
        let buckets = [segment.buckets.get(home)?, next];
        buckets.into_iter().for_each(prefetch);
        Some(BucketPair {
            buckets,
            bucket_slots: [BucketSlot::new(number, at[0], 0), BucketSlot::new(number, at[1], 0)],
        })
    }

    /// Returns the first slot whose tag matches `hash`. If others match too, their entries are
    /// prefetched.
    #[inline(always)]
    pub fn hint(
        &self,
        hash: u64,
        near: &BucketPair,
        entries: &impl Entries,
    ) -> Option<(BucketSlot, Handle)> {
        let [first, second] = near.buckets;
        let tag = tag_of(hash);
        // Both buckets are matched at once, since a branch between them would be unpredictable.
        let matches = positions_of(&first.control, tag) | positions_of(&second.control, tag) << 16;
        let matches = matches & (SLOT_BITS << 16 | SLOT_BITS);
        if !matches.is_power_of_two() {
            let is_absent = matches == 0 && first.control[overflow_index(hash)] == 0;
            return if is_absent { None } else { self.hint_among_several(hash, entries) };
        }
        let (which, slot) =
            (matches.trailing_zeros() as usize / 16, matches.trailing_zeros() as usize % 16);
        Some((
            BucketSlot(near.bucket_slots[which].0 | slot as u64),
            near.buckets[which].handles[slot],
        ))
    }

    #[inline(never)]
    fn hint_among_several(
        &self,
        hash: u64,
        entries: &impl Entries,
    ) -> Option<(BucketSlot, Handle)> {
        let mut first = None;
        self.find(hash, |bucket_slot, handle| {
            entries.prefetch(handle);
            first.get_or_insert((bucket_slot, handle));
            false
        });
        first
    }

    /// Returns the handle that `bucket_slot` holds now.
    #[inline(always)]
    pub fn get_handle(&self, bucket_slot: BucketSlot) -> Option<Handle> {
        let bucket = self.segments.get(bucket_slot.segment())?.buckets.get(bucket_slot.bucket())?;
        (bucket.control[bucket_slot.slot()] != 0).then(|| bucket.handles[bucket_slot.slot()])
    }

    /// Calls `is_match` for each entry whose tag matches `hash`, until it returns true.
    #[inline]
    pub fn find(
        &self,
        hash: u64,
        mut is_match: impl FnMut(BucketSlot, Handle) -> bool,
    ) -> Option<BucketSlot> {
        let (number, segment) = self.segment_of(hash)?;
        let mut at = segment.home_bucket(hash);
        for _ in 0..segment.buckets.len() {
            let bucket = &segment.buckets[at];
            for slot in bucket.match_tag(tag_of(hash)) {
                let bucket_slot = BucketSlot::new(number, at, slot);
                if is_match(bucket_slot, bucket.handles[slot]) {
                    return Some(bucket_slot);
                }
            }
            if bucket.control[overflow_index(hash)] == 0 {
                break;
            }
            at = segment.next_bucket(at);
        }
        None
    }

    #[inline]
    pub fn set_handle(&mut self, bucket_slot: BucketSlot, handle: Handle) {
        let bucket = &mut self.segments[bucket_slot.segment()].buckets[bucket_slot.bucket()];
        bucket.handles[bucket_slot.slot()] = handle;
    }

    /// Adds a key that is not in the index.
    #[inline]
    pub fn insert(&mut self, hash: u64, handle: Handle, entries: &impl Entries) -> BucketSlot {
        let number = loop {
            match self.segment_of(hash) {
                Some((number, found))
                    if usize::from(found.len) < max_key_count(found.buckets.len()) =>
                {
                    break number;
                }
                Some((number, _)) => self.grow(number, entries),
                None => self.create_partitions(),
            }
        };
        self.len += 1;
        let segment = &mut self.segments[number as usize];
        if segment.is_empty_partition() {
            self.occupied_index[usize::from(segment.partition)] = self.occupied.len() as u16;
            self.occupied.push(segment.partition);
        }
        let (bucket, slot) = segment.insert(hash, handle);
        BucketSlot::new(number, bucket, slot)
    }

    pub fn remove(&mut self, hash: u64, bucket_slot: BucketSlot, entries: &impl Entries) {
        let segment = &mut self.segments[bucket_slot.segment()];
        let mut at = segment.home_bucket(hash);
        while at != bucket_slot.bucket() {
            let passed = &mut segment.buckets[at].control[overflow_index(hash)];
            // A saturated count stays until the next rebuild.
            *passed -= u8::from(*passed != u8::MAX);
            at = segment.next_bucket(at);
        }
        segment.buckets[at].control[bucket_slot.slot()] = 0;
        segment.len -= 1;
        self.len -= 1;
        let partition = usize::from(segment.partition);
        let sparse = usize::from(segment.len) * 5 < segment.buckets.len() * SLOTS * 2;
        if sparse && (segment.buckets.len() > 2 || segment.depth > 0) {
            self.shrink(bucket_slot.segment() as u32, entries);
        }
        if self.segments[partition].is_empty_partition() {
            let at = self.occupied_index[partition];
            self.occupied.swap_remove(at.into());
            if let Some(&moved) = self.occupied.get(usize::from(at)) {
                self.occupied_index[usize::from(moved)] = at;
            }
        }
    }

    #[cold]
    fn create_partitions(&mut self) {
        let partitions = 0..self.layout.partition_count() as u16;
        self.occupied_index = vec![0; partitions.len()];
        self.segments =
            partitions.map(|partition| Segment { partition, ..Segment::default() }).collect();
    }

    #[cold]
    fn grow(&mut self, number: u32, entries: &impl Entries) {
        let mut keys = Vec::new();
        let segment = &self.segments[number as usize];
        segment.append_keys(entries, &mut keys);
        let Segment { partition, first_position: first, depth, .. } = *segment;
        if keys.len() < MAX_KEYS || depth == MAX_DEPTH {
            return self.install(number, Segment::build(partition, first, depth, &keys));
        }
        self.directories.resize(self.directories.len().max(usize::from(partition) + 1), Vec::new());
        let directory = &self.directories[usize::from(partition)];
        if directory.len() < 2 << depth {
            let entry = |at: usize| directory.get(at / 2).copied().unwrap_or(number);
            self.set_directory(partition, (0..2 << depth).map(entry).collect());
        }
        let middle = first | 1 << (31 - depth);
        let (low, high): (Vec<_>, Vec<_>) =
            keys.iter().partition(|(hash, _)| hash >> 32 < middle.into());
        self.install(number, Segment::build(partition, first, depth + 1, &low));
        self.install(
            self.segments.len() as u32,
            Segment::build(partition, middle, depth + 1, &high),
        );
    }

    /// Rebuilds a sparse segment smaller, merging it with its sibling while the two fit in one.
    #[cold]
    fn shrink(&mut self, mut number: u32, entries: &impl Entries) {
        let mut keys = Vec::new();
        let segment = &self.segments[number as usize];
        segment.append_keys(entries, &mut keys);
        let Segment { partition, first_position: mut first, mut depth, .. } = *segment;
        let (old_depth, mut spare) = (depth, Vec::new());
        while depth > 0
            && let sibling_first = first ^ 1 << (32 - depth)
            && let Some((sibling_number, sibling)) =
                self.segment_at(partition.into(), sibling_first)
            && sibling.depth == depth
            && keys.len() + usize::from(sibling.len) <= MAX_KEYS / 2
        {
            sibling.append_keys(entries, &mut keys);
            // The lower number is kept, so that a partition keeps its first segment.
            spare.push(number.max(sibling_number));
            (number, first, depth) =
                (number.min(sibling_number), first.min(sibling_first), depth - 1);
        }
        self.install(number, Segment::build(partition, first, depth, &keys));
        spare.sort_unstable();
        for number in spare.into_iter().rev() {
            self.bucket_count -= self.segments.swap_remove(number as usize).buckets.len();
            if (number as usize) < self.segments.len() {
                self.point_directory_at(number);
            }
        }
        if depth < old_depth {
            self.shrink_directory(partition);
        }
    }

    fn shrink_directory(&mut self, partition: u16) {
        while let directory @ [_, _, _, _, ..] = &self.directories[usize::from(partition)][..]
            && directory.chunks(4).all(|four| four[0] == four[3])
        {
            self.set_directory(partition, directory.iter().step_by(2).copied().collect());
            self.segments.shrink_to_fit();
        }
    }

    fn set_directory(&mut self, partition: u16, directory: Vec<u32>) {
        self.directory_entries += directory.len();
        let old = std::mem::replace(&mut self.directories[usize::from(partition)], directory);
        self.directory_entries -= old.len();
    }

    fn install(&mut self, number: u32, segment: Segment) {
        self.bucket_count += segment.buckets.len();
        match self.segments.get_mut(number as usize) {
            Some(old) => self.bucket_count -= std::mem::replace(old, segment).buckets.len(),
            None => self.segments.push(segment),
        }
        self.point_directory_at(number);
    }

    fn point_directory_at(&mut self, number: u32) {
        let segment = &self.segments[number as usize];
        if let Some(directory) = self.directories.get_mut(usize::from(segment.partition)) {
            let first = directory_index(directory, segment.first_position);
            let count = directory.len() >> segment.depth;
            directory[first..first + count].fill(number);
        }
    }

    fn segments_of(&self, partition: usize) -> impl Iterator<Item = &Segment> {
        std::iter::successors(self.segments.get(partition), move |segment| {
            let end = u64::from(segment.first_position) + (1 << (32 - segment.depth));
            Some(self.segment_at(partition, end.try_into().ok()?)?.1)
        })
    }

    pub fn partition_len(&self, partition: usize) -> usize {
        self.segments_of(partition).map(|segment| usize::from(segment.len)).sum()
    }

    pub fn partition_handles(&self, partition: usize) -> impl Iterator<Item = Handle> {
        self.segments_of(partition)
            .flat_map(|segment| &segment.buckets)
            .flat_map(Bucket::occupied_slots)
    }

    /// Visits the keys from `cursor` up to the returned cursor: about `target_count` of them, or
    /// the rest of one segment. A cursor is a partition above a position.
    pub fn scan(
        &self,
        cursor: u64,
        target_count: usize,
        entries: &impl Entries,
        mut visit: impl FnMut(Handle),
    ) -> Option<u64> {
        let partition = self.next_occupied((cursor >> 32) as usize)?;
        let position = cursor.saturating_sub((partition as u64) << 32);
        let (_, segment) = self.segment_at(partition, position as u32)?;
        let (size, first) = (segment.buckets.len(), segment.home_bucket(position << 32));
        let span = target_count.saturating_mul(size).div_ceil(usize::from(segment.len).max(1));
        let span = span.clamp(1, size - first);
        let range = position..segment.first_position_of(first + span);
        for step in 0..size {
            let bucket = &segment.buckets[(first + step) % size];
            bucket.occupied_slots().for_each(|handle| entries.prefetch(handle));
            let in_range = |&handle: &Handle| range.contains(&(entries.hash(handle) >> 32));
            bucket.occupied_slots().filter(in_range).for_each(&mut visit);
            if step + 1 >= span && bucket.control[SLOTS..] == [0; 4] {
                break;
            }
        }
        match u32::try_from(range.end) {
            Ok(_) => Some((partition as u64) << 32 | range.end),
            Err(_) => self.next_occupied(partition + 1).map(|next| (next as u64) << 32),
        }
    }

    fn next_occupied(&self, partition: usize) -> Option<usize> {
        (partition..self.occupied_index.len())
            .find(|&partition| !self.segments[partition].is_empty_partition())
    }

    fn random_bucket(&self, rng: &mut fastrand::Rng) -> (u32, usize) {
        // The candidates are the first segment of each non-empty partition, and all other segments.
        let (partitions, firsts) = (self.occupied_index.len(), self.occupied.len());
        let pick = rng.usize(..firsts + self.segments.len() - partitions);
        let number =
            self.occupied.get(pick).map_or_else(|| pick - firsts + partitions, |&at| at.into());
        (number as u32, rng.usize(..self.segments[number].buckets.len()))
    }

    /// Visits the keys of `count` random buckets. The index must not be empty.
    pub fn sample_buckets(&self, rng: &mut fastrand::Rng, count: usize, visit: impl FnMut(Handle)) {
        let pick = |_| {
            let (number, bucket) = self.random_bucket(rng);
            let bucket = &self.segments[number as usize].buckets[bucket];
            prefetch(bucket);
            bucket
        };
        let buckets: smallvec::SmallVec<[_; 16]> = (0..count).map(pick).collect();
        buckets.into_iter().flat_map(Bucket::occupied_slots).for_each(visit);
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<BucketSlot> {
        if self.len == 0 {
            return None;
        }
        loop {
            let ((segment, bucket), slot) = (self.random_bucket(rng), rng.usize(..SLOTS));
            if self.segments[segment as usize].buckets[bucket].control[slot] != 0 {
                return Some(BucketSlot::new(segment, bucket, slot));
            }
        }
    }
}
