//! Changes to a sorted set, and its moves between the packed and the large form.

use std::ops::Range;

use super::block::{Block, Entry, Found};
use super::tree::Tree;
use super::{Header, LargeSortedSet, SortedSet, SortedSetReader};
use crate::types::{Body, Kind, MAX_PACKED_BYTES, Object, Value, ValueRef, ValueSlot};

/// A packed set is searched from end to end, so it stays this small whatever the limits say.
const MAX_PACKED_ENTRIES: usize = 128;

/// `zset-max-listpack-entries` and `zset-max-listpack-value`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_entries: usize,
    pub max_member_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { max_entries: 128, max_member_bytes: 64 }
    }
}

impl Limits {
    fn allow(self, entries: usize, member_bytes: usize) -> bool {
        entries <= self.max_entries && member_bytes <= self.max_member_bytes
    }
}

fn can_pack(entries: usize, entry_bytes: usize) -> bool {
    entries <= MAX_PACKED_ENTRIES && Header::BYTES + entry_bytes <= MAX_PACKED_BYTES
}

/// A listpack keeps whole scores as integers, which have no negative zero.
#[inline]
fn as_stored(entry: Entry, listpack: bool) -> Entry {
    Entry { score: if listpack { entry.score + 0.0 } else { entry.score }, ..entry }
}

impl SortedSet {
    /// Builds a set from entries with distinct members, in any order.
    pub fn build(mut entries: Vec<Entry>, limits: Limits) -> Value {
        entries.sort_unstable_by(Entry::order);
        let longest = entries.iter().map(|entry| entry.member.len()).max().unwrap_or(0);
        let listpack = limits.allow(entries.len(), longest);
        entries.iter_mut().for_each(|entry| *entry = as_stored(*entry, listpack));
        let entry_bytes = entries.iter().map(Entry::stored_bytes).sum();
        let body = if can_pack(entries.len(), entry_bytes) {
            let header = Header { count: entries.len() as u8, skiplist: !listpack };
            let mut bytes = Vec::with_capacity(Header::BYTES + entry_bytes);
            bytes.extend(header.to_bytes());
            for entry in &entries {
                let start = bytes.len();
                bytes.resize(start + entry.stored_bytes(), 0);
                entry.write(&mut bytes[start..]);
            }
            Body::Packed(bytes)
        } else {
            Body::Object(Box::new(large(&entries, listpack)))
        };
        Value { kind: Kind::SortedSet, body }
    }
}

fn large(entries: &[Entry], listpack: bool) -> Object {
    Object::SortedSet(LargeSortedSet { tree: Box::new(Tree::from_sorted(entries)), listpack })
}

pub struct SortedSetWriter<C>(pub(super) C);

impl<C: ValueSlot> SortedSetWriter<C> {
    #[inline]
    pub fn read(&self) -> SortedSetReader<'_> {
        SortedSetReader::new(self.0.value_ref())
    }

    /// Notes that `count` members are on their way, which by itself may change the encoding.
    #[inline]
    pub fn expect(&mut self, count: usize, limits: Limits) {
        if count > limits.max_entries {
            self.leave_listpack();
        }
    }

    /// From now on the set reports the skiplist encoding.
    pub fn leave_listpack(&mut self) {
        match self.large_mut() {
            Some(set) => set.listpack = false,
            None => self.set_header(Header { skiplist: true, ..self.packed().0 }),
        }
    }

    /// Sets a member's score, and returns whether the member is new.
    pub fn insert(&mut self, member: &[u8], score: f64, limits: Limits) -> bool {
        self.update(member, limits, |_| Some(score)).is_none()
    }

    /// Gives `member` the score, if any, that `decide` chooses on seeing its present one.
    /// Returns the score that it had.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        limits: Limits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let (spot, found) = match self.large_mut() {
            Some(set) => (set.tree.locate(member), None),
            None => (None, self.packed().1.locate(member)),
        };
        let old = spot.as_ref().map(|spot| &spot.found).or(found.as_ref()).map(|found| found.score);
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return old };

        let (mut listpack, len) = (self.read().is_listpack(), self.read().len());
        if listpack && old.is_none() && !limits.allow(len + 1, member.len()) {
            self.leave_listpack();
            listpack = false;
        }
        let entry = as_stored(Entry { member, score }, listpack);
        match self.large_mut() {
            Some(set) => {
                if let Some(spot) = spot {
                    set.tree.remove(spot);
                }
                set.tree.insert(entry);
            }
            None => self.put_packed(entry, found),
        }
        old
    }

    /// Returns whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        if let Some(set) = self.large_mut() {
            let Some(spot) = set.tree.locate(member) else { return false };
            set.tree.remove(spot);
            self.pack_if_small();
        } else {
            let Some(found) = self.packed().1.locate(member) else { return false };
            self.cut_packed(found.bytes, 1);
        }
        true
    }

    /// `ranks` must not pass the length.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.is_empty() {
            return;
        }
        if ranks.len() == self.read().len() {
            let header = Header { count: 0, skiplist: !self.read().is_listpack() };
            self.0.set_packed(&header.to_bytes());
        } else if let Some(set) = self.large_mut() {
            set.tree.remove_ranks(ranks);
            self.pack_if_small();
        } else {
            self.cut_packed(self.packed().1.span(ranks.clone()), ranks.len());
        }
    }

    /// Adds `entry`, in place of `old` if its member is already there.
    fn put_packed(&mut self, entry: Entry, old: Option<Found>) {
        let (header, block) = self.packed();
        let (len, total_bytes) = (entry.stored_bytes(), block.0.len());
        let count = usize::from(header.count) + usize::from(old.is_none());
        let old_bytes = old.as_ref().map_or(0, |old| old.bytes.len());
        if !can_pack(count, total_bytes + len - old_bytes) {
            let mut entries: Vec<Entry> = block.filter(|old| old.member != entry.member).collect();
            entries.insert(entries.partition_point(|other| other.precedes(&entry)), entry);
            return self.0.set_object(large(&entries, !header.skiplist));
        }
        let Some(Found { bytes: old, score: old_score, .. }) = old else {
            let to = block.seek(|other| other.precedes(&entry)).1;
            self.set_header(Header { count: count as u8, ..header });
            return entry.write(self.splice(to..to, len));
        };
        // Resize the entry where it is, so the cell is resized once at most, then rotate it home.
        let from = if entry.score > old_score { old.end } else { 0 };
        let to = from + Block(&block.0[from..]).seek(|other| other.precedes(&entry)).1;
        entry.write(self.splice(old.clone(), len));
        if to > old.end {
            let end = to + len - old.len();
            self.splice(old.start..end, end - old.start).rotate_left(len);
        } else if to < old.start {
            self.splice(to..old.start + len, old.start + len - to).rotate_right(len);
        }
    }

    fn cut_packed(&mut self, bytes: Range<usize>, count: usize) {
        let header = self.packed().0;
        self.set_header(Header { count: header.count - count as u8, ..header });
        self.splice(bytes, 0);
    }

    fn pack_if_small(&mut self) {
        if let Some(set) = self.large_mut()
            && let Some(block) = set.tree.sole_block()
            // Well short of the limit, so that a set does not flip with every change.
            && can_pack(set.tree.len(), block.0.len() * 4)
        {
            let header = Header { count: set.tree.len() as u8, skiplist: !set.listpack };
            let bytes = [&header.to_bytes(), block.0].concat();
            self.0.set_packed(&bytes);
        }
    }

    #[inline]
    fn large_mut(&mut self) -> Option<&mut LargeSortedSet> {
        match self.0.object_mut()? {
            Object::SortedSet(set) => Some(set),
            _ => unreachable!("the caller checked the type"),
        }
    }

    #[inline]
    fn packed_bytes(&self) -> &[u8] {
        let ValueRef::Packed(bytes) = self.0.value_ref() else { unreachable!("the set is packed") };
        bytes
    }

    #[inline]
    fn packed(&self) -> (Header, Block<'_>) {
        Header::split(self.packed_bytes())
    }

    #[inline]
    fn set_header(&mut self, header: Header) {
        let present = self.packed_bytes().len().min(Header::BYTES);
        self.0.splice(0..present, Header::BYTES).copy_from_slice(&header.to_bytes());
    }

    /// As [`ValueSlot::splice`], with `range` counted from the first entry.
    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        self.0.splice(Header::BYTES + range.start..Header::BYTES + range.end, len)
    }
}
