//! Unions, intersections and differences of sorted sets, in which plain sets may take part.

use std::ops::{ControlFlow, Range};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Slot;
use smallvec::{SmallVec, smallvec};

use super::{Entry, SortedSetReader};
use crate::types::Element;
use crate::types::set::SetReader;
use crate::types::table::Reach;
use crate::util::memory::are_equal;

/// Members are looked up this many at a time, so that their cache misses overlap.
const GROUP_MEMBERS: usize = 16;
/// Looking a member up in a sorted set costs about as much as walking past this many.
const LOOKUP_COST: usize = 3;
/// More members than this make an index that is no quicker to search than the set is.
const MAX_INDEXED_MEMBERS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Sorted(SortedSetReader<'a>),
    /// Every member scores 1.
    Plain(SetReader<'a>),
}

impl Source<'_> {
    fn len(&self) -> usize {
        match self {
            Source::Sorted(set) => set.len(),
            Source::Plain(set) => set.len(),
        }
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Source::Sorted(set) => set.score(member),
            Source::Plain(set) => set.contains(Element::Text(member)).then_some(1.0),
        }
    }

    /// Whether to find `count` members by walking through all of this, and not by lookups.
    fn is_walked_for(&self, count: usize) -> bool {
        (GROUP_MEMBERS + 1..=MAX_INDEXED_MEMBERS).contains(&count)
            && matches!(self, Source::Sorted(set) if set.len() <= count * LOOKUP_COST)
    }

    fn prefetch(&self, member: &[u8], lock_scope: Reach) {
        match self {
            Source::Sorted(set) => set.prefetch(member, lock_scope),
            Source::Plain(set) => set.prefetch(member, lock_scope),
        }
    }

    fn try_for_each(&self, mut visit: impl FnMut(Entry) -> ControlFlow<()>) -> ControlFlow<()> {
        match self {
            Source::Sorted(set) => set.iter().try_for_each(visit),
            Source::Plain(set) => set.iter().try_for_each(|member| {
                visit(Entry { member: member.text(&mut itoa::Buffer::new()), score: 1.0 })
            }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub source: Source<'a>,
    pub weight: f64,
}

/// How the weighted scores of one member make its score in the result.
#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

impl Aggregate {
    /// NaN for an infinite score of weight zero.
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Aggregate::Count { weight } else { score * weight }
    }

    fn merge(self, total: f64, next: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => nan_as_zero(total + next),
            Aggregate::Min if next < total => next,
            Aggregate::Max if next > total => next,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

fn nan_as_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// Distinct members with their scores, in no order.
pub struct Outcome {
    text: Vec<u8>,
    rows: Vec<(Range<usize>, f64)>,
}

type Scores = SmallVec<[Option<f64>; GROUP_MEMBERS]>;

impl Outcome {
    fn with_capacity(members: usize) -> Self {
        const USUAL_MEMBER_BYTES: usize = 16;
        let text = Vec::with_capacity(members * USUAL_MEMBER_BYTES);
        Outcome { text, rows: Vec::with_capacity(members) }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn entries(&self) -> Vec<Entry<'_>> {
        (0..self.len())
            .map(|row| Entry { member: self.member(row), score: self.rows[row].1 })
            .collect()
    }

    fn member(&self, row: usize) -> &[u8] {
        &self.text[self.rows[row].0.clone()]
    }

    fn push(&mut self, member: &[u8], score: f64) {
        self.rows.push((self.text.len()..self.text.len() + member.len(), score));
        self.text.extend_from_slice(member);
    }

    /// The score that each member has in `source`.
    fn look_up(&self, source: Source) -> Scores {
        let mut scores = Scores::with_capacity(self.len());
        for first in (0..self.len()).step_by(GROUP_MEMBERS) {
            let group = (first..self.len().min(first + GROUP_MEMBERS)).map(|row| self.member(row));
            for lock_scope in [Reach::Index, Reach::Record] {
                group.clone().for_each(|member| source.prefetch(member, lock_scope));
            }
            scores.extend(group.map(|member| source.score(member)));
        }
        scores
    }

    /// The same, from one walk through each of `others`: the score in the last that has it.
    fn pick_out(&self, others: &[Operand]) -> Scores {
        let (hasher, mut rows) = (ahash::RandomState::new(), HashTable::with_capacity(self.len()));
        let hash = |&row: &usize| hasher.hash_one(self.member(row));
        (0..self.len()).for_each(|row| _ = rows.insert_unique(hash(&row), row, hash));
        let mut scores: Scores = smallvec![None; self.len()];
        for other in others {
            _ = other.source.try_for_each(|Entry { member, score }| {
                let is_it = |&row: &usize| are_equal(self.member(row), member);
                if let Some(&row) = rows.find(hasher.hash_one(member), is_it) {
                    scores[row] = Some(score);
                }
                ControlFlow::Continue(())
            });
        }
        scores
    }

    /// Empties this group into `kept`. For each of `others` in turn, `judge` sees a member's score
    /// so far and its score there, and gives its new score or drops it.
    fn sift_into(&mut self, kept: &mut Outcome, others: &[Operand], validator: impl Judge) {
        for &other @ Operand { source, weight } in others {
            if self.is_empty() {
                break;
            }
            let walks = source.is_walked_for(self.len());
            let scores = if walks { self.pick_out(&[other]) } else { self.look_up(source) };
            let mut scores = scores.iter();
            self.rows.retain_mut(|(_, score)| {
                let there = scores.next().copied().flatten();
                validator(*score, there, weight).inspect(|new| *score = *new).is_some()
            });
        }
        if kept.is_empty() {
            std::mem::swap(self, kept);
        } else {
            (0..self.len()).for_each(|row| kept.push(self.member(row), self.rows[row].1));
        }
        self.text.clear();
        self.rows.clear();
    }
}

/// Takes a score so far, the score in another operand, and that operand's weight.
trait Judge: Fn(f64, Option<f64>, f64) -> Option<f64> + Copy {}

impl<F: Fn(f64, Option<f64>, f64) -> Option<f64> + Copy> Judge for F {}

/// The members of the first operand that pass `judge` for each other one: all, or at least `enough`.
fn sift(
    operands: &[Operand],
    aggregate: Aggregate,
    enough: usize,
    validator: impl Judge,
) -> Outcome {
    let mut kept = Outcome::with_capacity(0);
    let [first, others @ ..] = operands else { return kept };
    let len = first.source.len();
    let is_one_group =
        enough >= len && others.first().is_some_and(|other| other.source.is_walked_for(len));
    let group_len = if is_one_group { len } else { GROUP_MEMBERS };
    let mut group = Outcome::with_capacity(group_len);
    _ = first.source.try_for_each(|entry| {
        group.push(entry.member, nan_as_zero(aggregate.weigh(entry.score, first.weight)));
        if group.len() == group_len {
            group.sift_into(&mut kept, others, validator);
        }
        if kept.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    group.sift_into(&mut kept, others, validator);
    kept
}

/// May stop once it has `enough` members.
pub fn intersection(operands: &mut [Operand], aggregate: Aggregate, enough: usize) -> Outcome {
    operands.sort_by_key(|operand| operand.source.len());
    sift(operands, aggregate, enough, |total, there: Option<f64>, weight| {
        Some(aggregate.merge(total, aggregate.weigh(there?, weight)))
    })
}

pub fn difference(operands: &[Operand]) -> Outcome {
    let judge = |score, there: Option<f64>, _| there.is_none().then_some(score);
    let total: usize = operands.iter().map(|operand| operand.source.len()).sum();
    let (first, others) = operands.split_at(operands.len().min(1));
    if first.iter().all(|first| first.source.len().saturating_mul(others.len()) <= 2 * total) {
        return sift(operands, Aggregate::Sum, usize::MAX, judge);
    }
    // Many small sets: one walk through each beats a lookup in each.
    let mut all = sift(first, Aggregate::Sum, usize::MAX, judge);
    let mut elsewhere = all.pick_out(others).into_iter();
    all.rows.retain(|_| elsewhere.next().flatten().is_none());
    all
}

pub fn union(operands: &mut [Operand], aggregate: Aggregate) -> Outcome {
    // Redis adds from the smallest operand up, and the order shows in a sum's last digit.
    operands.sort_by_key(|operand| operand.source.len());
    let largest = operands.last().map_or(0, |last| last.source.len());
    let (hasher, mut all) = (ahash::RandomState::new(), Outcome::with_capacity(largest));
    let mut rows = HashTable::with_capacity(largest + largest / 2);
    for operand in operands {
        _ = operand.source.try_for_each(|Entry { member, score }| {
            let score = nan_as_zero(aggregate.weigh(score, operand.weight));
            let rehash = |&row: &usize| hasher.hash_one(all.member(row));
            match rows.entry(
                hasher.hash_one(member),
                |&row| are_equal(all.member(row), member),
                rehash,
            ) {
                Slot::Occupied(slot) => {
                    let total = &mut all.rows[*slot.get()].1;
                    *total = aggregate.merge(*total, score);
                }
                Slot::Vacant(slot) => {
                    slot.insert(all.len());
                    all.push(member, score);
                }
            }
            ControlFlow::Continue(())
        });
    }
    all
}
