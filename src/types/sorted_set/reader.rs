//! Queries on a sorted set in either form. Every range is first turned into a range of ranks.

use std::ops::Range;

use fastrand::Rng;
use smallvec::SmallVec;

use super::Header;
use super::block::{Block, Entry};
use super::node::Leaf;
use super::tree::Tree;
use crate::types::table::Reach;
use crate::types::unordered::choose;
use crate::types::{Describe, Object, ValueRef};

#[derive(Clone, Copy)]
pub struct ScoreEnd {
    pub score: f64,
    pub inclusive: bool,
}

#[derive(Clone, Copy)]
pub enum LexEnd<'a> {
    Least,
    Greatest,
    Member { member: &'a [u8], inclusive: bool },
}

impl LexEnd<'_> {
    /// Whether `entry` comes before this end, taken as the upper or the lower one of a range.
    #[inline]
    fn follows(self, entry: &Entry, upper: bool) -> bool {
        match self {
            LexEnd::Least => false,
            LexEnd::Greatest => true,
            LexEnd::Member { member, inclusive } if inclusive == upper => entry.member <= member,
            LexEnd::Member { member, .. } => entry.member < member,
        }
    }
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Packed(&'a [u8]),
    HeapValue(&'a Tree),
}

/// The default is the empty set.
#[derive(Clone, Copy)]
pub struct SortedSetReader<'a> {
    form: Form<'a>,
    len: usize,
    listpack: bool,
}

impl Default for SortedSetReader<'_> {
    fn default() -> Self {
        SortedSetReader::new(ValueRef::Packed(&[]))
    }
}

impl<'a> SortedSetReader<'a> {
    #[inline]
    pub(super) fn new(stored: ValueRef<'a>) -> Self {
        match stored {
            ValueRef::Packed(bytes) => {
                let (Header { count, skiplist }, block) = Header::split(bytes);
                Self { form: Form::Packed(block.0), len: count.into(), listpack: !skiplist }
            }
            ValueRef::Object(Object::SortedSet(set)) => Self {
                form: Form::HeapValue(&set.tree),
                len: set.tree.len(),
                listpack: set.listpack,
            },
            ValueRef::Object(_) => unreachable!("the caller checked the type"),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn is_listpack(&self) -> bool {
        self.listpack
    }

    #[inline]
    pub fn prefetch(&self, member: &[u8], lock_scope: Reach) {
        if let Form::HeapValue(tree) = self.form {
            tree.prefetch(member, lock_scope);
        }
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self.form {
            Form::Packed(bytes) => Some(Block(bytes).locate(member)?.score),
            Form::HeapValue(tree) => Some(tree.locate(member)?.found.score),
        }
    }

    #[inline]
    pub fn rank_and_score(&self, member: &[u8]) -> Option<(usize, f64)> {
        match self.form {
            Form::Packed(bytes) => Block(bytes).locate(member).map(|at| (at.index, at.score)),
            Form::HeapValue(tree) => tree.locate(member).map(|at| (tree.rank(&at), at.found.score)),
        }
    }

    /// Panics unless `rank` is below the length.
    #[inline]
    pub fn at(&self, rank: usize) -> Entry<'a> {
        let (block, index) = self.block_at(rank, 0);
        block.after(index).next().expect("a rank in range")
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.range(0..self.len)
    }

    /// The entries at `ranks`, which must not pass the length, in ascending order.
    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let (set, mut block, end) = (*self, Block::default(), ranks.end);
        ranks.map(move |rank| {
            if block.0.is_empty() {
                let (next, index) = set.block_at(rank, (end - rank > Leaf::MAX_ENTRIES / 4).into());
                block = next.after(index);
            }
            block.next().expect("a rank in range")
        })
    }

    /// Visits the entries at `ranks`, the highest first if `reverse`.
    #[inline]
    pub fn for_each(
        &self,
        mut ranks: Range<usize>,
        reverse: bool,
        mut visit: impl FnMut(Entry<'a>),
    ) {
        if !reverse {
            return self.range(ranks).for_each(visit);
        }
        let mut entries = SmallVec::<[Entry; 128]>::new();
        while !ranks.is_empty() {
            let read_on = -isize::from(ranks.len() > Leaf::MAX_ENTRIES / 4);
            let (block, last) = self.block_at(ranks.end - 1, read_on);
            let count = ranks.len().min(last + 1);
            entries.extend(block.after(last + 1 - count).take(count));
            entries.drain(..).rev().for_each(&mut visit);
            ranks.end -= count;
        }
    }

    /// How many entries score below `score`.
    #[inline]
    pub fn count_below(&self, score: f64) -> usize {
        self.count_while(|entry| entry.score < score)
    }

    pub fn ranks_by_score(&self, min: ScoreEnd, max: ScoreEnd) -> Range<usize> {
        let rank = |score: f64, after_equals: bool| match (score, after_equals) {
            (f64::NEG_INFINITY, false) => 0,
            (f64::INFINITY, true) => self.len,
            (_, true) => self.count_below(score.next_up()),
            (_, false) => self.count_below(score),
        };
        let start = rank(min.score, !min.inclusive);
        start..rank(max.score, max.inclusive).max(start)
    }

    /// Meaningful when members ascend with their ranks, as they do when all scores are equal.
    /// Otherwise a small set gives what Redis finds by walking from one end.
    pub fn ranks_by_lex(&self, min: LexEnd, max: LexEnd, reverse: bool) -> Range<usize> {
        if self.is_empty() {
            return 0..0;
        }
        let (first, last) = (self.at(0), self.at(self.len - 1));
        let too_low = |entry: &Entry| min.follows(entry, false);
        let not_too_high = |entry: &Entry| max.follows(entry, true);
        if too_low(&last) || !not_too_high(&first) {
            return 0..0;
        }
        match self.form {
            Form::Packed(bytes) if reverse => {
                let entries: SmallVec<[Entry; 128]> = Block(bytes).collect();
                let end = entries.iter().rposition(not_too_high).map_or(0, |at| at + 1);
                entries[..end].iter().rposition(too_low).map_or(0, |at| at + 1)..end
            }
            Form::Packed(bytes) => {
                let (start, offset) = Block(bytes).seek(too_low);
                start..start + Block(&bytes[offset..]).seek(not_too_high).0
            }
            Form::HeapValue(_) => {
                let score = (first.score == last.score).then_some(first.score);
                let start = self.count_members_while(score, too_low);
                start..self.count_members_while(score, not_too_high).max(start)
            }
        }
    }

    /// Visits `count` different entries, or all if there are fewer.
    pub fn sample(&self, count: usize, rng: &mut Rng, mut visit: impl FnMut(Entry<'a>)) {
        if count >= self.len {
            return self.for_each(0..self.len, true, visit);
        }
        if count == 1 {
            return visit(self.at(rng.usize(..self.len)));
        }
        // A draw reads half a leaf, so past this share one walk is cheaper.
        if count > self.len / Leaf::MAX_ENTRIES {
            return choose(self.iter(), self.len, count, rng).for_each(visit);
        }
        let mut seen = ahash::HashSet::default();
        while seen.len() < count {
            let rank = rng.usize(..self.len);
            if seen.insert(rank) {
                visit(self.at(rank));
            }
        }
    }

    /// Visits about `count` entries with SCAN's guarantees, and returns the next cursor.
    pub fn scan(&self, cursor: u64, count: usize, visit: impl FnMut(Entry<'a>)) -> u64 {
        match self.form {
            Form::HeapValue(tree) if !self.listpack => tree.scan(cursor, count, visit),
            _ => {
                self.iter().for_each(visit);
                0
            }
        }
    }

    /// The tree's bounds order members only within one score; across scores, ranks are bisected.
    fn count_members_while(
        &self,
        only_score: Option<f64>,
        before: impl Fn(&Entry) -> bool,
    ) -> usize {
        if let Some(score) = only_score {
            return self
                .count_while(|key| key.score < score || (key.score == score && before(key)));
        }
        let mut ranks = 0..self.len;
        while !ranks.is_empty() {
            let middle = ranks.start.midpoint(ranks.end);
            ranks =
                if before(&self.at(middle)) { middle + 1..ranks.end } else { ranks.start..middle };
        }
        ranks.start
    }

    #[inline]
    fn count_while(&self, before: impl Fn(&Entry) -> bool) -> usize {
        match self.form {
            Form::Packed(bytes) => Block(bytes).seek(before).0,
            Form::HeapValue(tree) => tree.count_while(before),
        }
    }

    #[inline]
    fn block_at(&self, rank: usize, read_on: isize) -> (Block<'a>, usize) {
        match self.form {
            Form::Packed(bytes) => (Block(bytes), rank),
            Form::HeapValue(tree) => tree.block_at(rank, read_on),
        }
    }
}

impl Describe for SortedSetReader<'_> {
    fn element_count(&self) -> usize {
        self.len
    }

    fn encoding(&self) -> &'static str {
        if self.listpack { "listpack" } else { "skiplist" }
    }
}
