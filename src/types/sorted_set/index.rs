//! Finds the leaf that holds a member, without a second copy of the member.
//!
//! It is a multiset of (32-bit hash, leaf) pairs, so a lookup yields candidates for the caller to
//! check. The low bits of a hash choose a segment, by linear hashing: the table grows and shrinks
//! one segment at a time. The high bits choose where probing starts in the segment.

use std::mem;
use std::sync::LazyLock;

use crate::types::paged_vec::PagedVec;
use crate::util::memory::{prefetch, size_class};

const PAIRS_PER_SEGMENT: usize = 256;
const HASH_SPACE: u64 = 1 << 32;

static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[inline]
pub fn hash_of(member: &[u8]) -> u32 {
    HASHER.hash_one(member) as u32
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pair {
    pub hash: u32,
    pub leaf: u32,
}

const VACANT: Pair = Pair { hash: 0, leaf: u32::MAX };

/// An open-addressed table, at most four fifths full.
#[derive(Clone, Default)]
struct Segment {
    slots: Box<[Pair]>,
    len: usize,
}

impl Segment {
    fn with_room(pairs: usize) -> Self {
        let slots = size_class((pairs + pairs / 3 + 4) * size_of::<Pair>()) / size_of::<Pair>();
        Segment { slots: vec![VACANT; slots].into(), len: 0 }
    }

    fn of(pairs: impl Iterator<Item = Pair> + Clone) -> Self {
        let mut segment = Segment::with_room(pairs.clone().count());
        pairs.for_each(|pair| segment.place(pair));
        segment
    }

    fn pairs(&self) -> impl Iterator<Item = Pair> + Clone {
        self.slots.iter().copied().filter(|&pair| pair != VACANT)
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// The first slot holding `requested`, on the path that `hash` probes.
    #[inline]
    fn probe(&self, hash: u32, requested: Pair) -> usize {
        let mut slot = self.home(hash);
        while self.slots[slot] != requested {
            debug_assert!(self.slots[slot] != VACANT, "the index lost a member");
            slot = self.after(slot);
        }
        slot
    }

    #[inline]
    fn place(&mut self, pair: Pair) {
        self.slots[self.probe(pair.hash, VACANT)] = pair;
        self.len += 1;
    }

    /// Closes the gap with later pairs, so that no probe ends early.
    fn remove(&mut self, pair: Pair) {
        let mut gap = self.probe(pair.hash, pair);
        let mut slot = self.after(gap);
        while self.slots[slot] != VACANT {
            // Wrapping differences keep the circular order of the slots.
            let home = self.home(self.slots[slot].hash);
            if slot.wrapping_sub(home) >= slot.wrapping_sub(gap) {
                self.slots[gap] = self.slots[slot];
                gap = slot;
            }
            slot = self.after(slot);
        }
        self.slots[gap] = VACANT;
        self.len -= 1;
    }
}

#[derive(Clone)]
pub struct MemberIndex {
    segments: PagedVec<Segment, 16>,
    len: usize,
    slots: usize,
}

impl MemberIndex {
    pub fn with_capacity(pairs: usize) -> Self {
        let mut index = MemberIndex { segments: PagedVec::default(), len: 0, slots: 0 };
        let count = pairs.div_ceil(PAIRS_PER_SEGMENT).max(1);
        for number in 0..count {
            index.push(Segment::with_room(pairs >> depth(number, count)));
        }
        index
    }

    pub fn heap_bytes(&self) -> usize {
        self.segments.heap_bytes() + self.slots * size_of::<Pair>()
    }

    pub fn defragment(&mut self, mut part: usize) -> Option<usize> {
        self.segments.defragment(&mut part)
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        let segment = &self.segments[self.segment_of(hash)];
        prefetch(&segment.slots[segment.home(hash)]);
    }

    /// The first answer that `check` gives for a leaf recorded under `hash`.
    #[inline]
    pub fn find<T>(&self, hash: u32, mut check: impl FnMut(u32) -> Option<T>) -> Option<T> {
        let segment = &self.segments[self.segment_of(hash)];
        let mut slot = segment.home(hash);
        while segment.slots[slot] != VACANT {
            if segment.slots[slot].hash == hash
                && let Some(answer) = check(segment.slots[slot].leaf)
            {
                return Some(answer);
            }
            slot = segment.after(slot);
        }
        None
    }

    pub fn insert(&mut self, pair: Pair) {
        let number = self.segment_of(pair.hash);
        let segment = &mut self.segments[number];
        segment.place(pair);
        if segment.len * 5 > segment.slots.len() * 4 {
            self.resize(number);
        }
        self.len += 1;
        if self.len > self.segments.len() * PAIRS_PER_SEGMENT {
            self.split();
        }
    }

    pub fn remove(&mut self, pair: Pair) {
        let number = self.segment_of(pair.hash);
        let segment = &mut self.segments[number];
        segment.remove(pair);
        if segment.len * 3 + 16 < segment.slots.len() {
            self.resize(number);
        }
        self.len -= 1;
        if self.len * 2 < (self.segments.len() - 1) * PAIRS_PER_SEGMENT {
            self.join();
        }
    }

    pub fn relink(&mut self, pair: Pair, leaf: u32) {
        let number = self.segment_of(pair.hash);
        let segment = &mut self.segments[number];
        segment.slots[segment.probe(pair.hash, pair)].leaf = leaf;
    }

    /// The pairs of `count` members from `cursor` on, and the next cursor, zero at the end.
    ///
    /// A cursor is a hash with its bits reversed. In that order each segment is one stretch,
    /// however often the table has split or joined.
    pub fn scan(&self, cursor: u64, count: usize) -> (Vec<Pair>, u64) {
        let point = |pair: &Pair| u64::from(pair.hash.reverse_bits());
        let (mut pairs, mut at, count) = (Vec::new(), cursor, count.max(1));
        // Hashes are spread about evenly, so twice their share is nearly always far enough.
        let stride = (2 * HASH_SPACE).div_ceil(self.len.max(1) as u64).saturating_mul(count as u64);
        while at < HASH_SPACE && pairs.len() < count {
            let number = self.segment_of((at as u32).reverse_bits());
            let last = at | ((HASH_SPACE >> depth(number as usize, self.segments.len())) - 1);
            let stretch = at..at.saturating_add(stride).min(last + 1);
            pairs.extend(self.segments[number].pairs().filter(|it| stretch.contains(&point(it))));
            at = stretch.end;
        }
        if pairs.len() > count {
            at = point(pairs.select_nth_unstable_by_key(count - 1, point).1) + 1;
            pairs.retain(|pair| point(pair) < at);
        }
        (pairs, if at < HASH_SPACE { at } else { 0 })
    }

    #[inline]
    fn segment_of(&self, hash: u32) -> u32 {
        let count = self.segments.len() as u32;
        let mask = count.next_power_of_two() - 1;
        hash & if hash & mask < count { mask } else { mask >> 1 }
    }

    fn resize(&mut self, number: u32) {
        self.replace(number, Segment::of(self.segments[number].pairs()));
    }

    fn split(&mut self) {
        let (source, bit) = sibling(self.segments.len());
        let [stays, moves] = [0, bit].map(|side| {
            Segment::of(self.segments[source].pairs().filter(|pair| pair.hash & bit == side))
        });
        self.replace(source, stays);
        self.push(moves);
    }

    fn join(&mut self) {
        let last = self.segments.pop();
        self.slots -= last.slots.len();
        let (target, _) = sibling(self.segments.len());
        self.replace(target, Segment::of(self.segments[target].pairs().chain(last.pairs())));
    }

    fn push(&mut self, segment: Segment) {
        self.slots += segment.slots.len();
        self.segments.push(segment);
    }

    fn replace(&mut self, number: u32, segment: Segment) {
        self.slots += segment.slots.len();
        self.slots -= mem::replace(&mut self.segments[number], segment).slots.len();
    }
}

/// The segment from which `number` splits off, and the bit of a hash that tells the two apart.
fn sibling(number: usize) -> (u32, u32) {
    let bit = 1 << number.ilog2();
    (number as u32 - bit, bit)
}

/// How many bits of a hash select segment `number` of `count`.
fn depth(number: usize, count: usize) -> u32 {
    let full = count.next_power_of_two();
    let unsplit = (number | (full / 2)) >= count;
    full.ilog2() - u32::from(unsplit)
}
