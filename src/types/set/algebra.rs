//! Intersection, union and difference, as visits to each member of the result.
//!
//! Nothing is copied, and results come in Redis's order wherever its order is not arbitrary.

use std::ops::ControlFlow;

use hashbrown::HashSet;

use super::{Element, Form, Limits, Set, SetReader};
use crate::types::flat::{self, Mark};
use crate::types::table::Table;
use crate::types::{Kind, Value};
use crate::util::byte_list::ByteList;

/// Lookups whose cache misses overlap.
const BATCH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Intersection,
    Union,
    Difference,
}

impl Operation {
    /// Visits each member of the result once, until `visit` breaks. May reorder `sets`.
    pub fn run<'a>(
        self,
        sets: &mut [SetReader<'a>],
        visit: impl FnMut(Element<'a>) -> ControlFlow<()>,
    ) {
        let _stopped_early = match self {
            Operation::Intersection => {
                sets.sort_by_key(SetReader::len);
                sift(sets, true, visit)
            }
            Operation::Union => union(sets, visit),
            Operation::Difference => difference(sets, visit),
        };
    }

    /// The result as a new set, in the form that Redis would give it.
    pub fn collect(self, sets: &mut [SetReader], limits: Limits) -> Value {
        if self == Operation::Difference && subtracts_from_a_copy(sets) {
            return subtract(&sets[0], &sets[1..], limits);
        }
        let mut members = Vec::with_capacity(BATCH);
        self.run(sets, |member| {
            members.push(member);
            ControlFlow::Continue(())
        });
        let mut result = Value::empty(Kind::Set);
        let mut set = result.write::<Set>();
        if members.len() > limits.max_ints.max(limits.max_entries).max(flat::TINY_SLOTS) {
            let (mut texts, digits) = (ByteList::default(), &mut itoa::Buffer::new());
            members.iter().for_each(|member| texts.push(member.text(digits)));
            set.set_table(Table::of_keys(&texts));
            return result;
        }
        let is_ints = members.len() <= limits.max_ints && members.iter().all(|m| m.int().is_some());
        if self == Operation::Intersection && !is_ints && !matches!(sets[0].0, Form::Ints(_)) {
            set.start_list(Mark::Listpack);
        }
        for member in members {
            set.insert(member, limits);
        }
        result
    }
}

/// Redis's estimate of the cheaper way to a difference, which decides the form of the result.
fn subtracts_from_a_copy(sets: &[SetReader]) -> bool {
    let present = sets.iter().filter(|set| !set.is_empty()).count();
    sets[0].len().saturating_mul(present) / 2 > sets.iter().map(SetReader::len).sum()
}

fn subtract(first: &SetReader, others: &[SetReader], limits: Limits) -> Value {
    let (mut result, digits) = (Value::empty(Kind::Set), &mut itoa::Buffer::new());
    let mut set = result.write::<Set>();
    first.iter().for_each(|member| _ = set.insert(member, limits));
    others.iter().flat_map(SetReader::iter).for_each(|member| _ = set.remove(member.text(digits)));
    result
}

/// Visits the members of the first set that are in all of the others, or else in none of them.
fn sift<'a>(
    sets: &[SetReader<'a>],
    in_others: bool,
    mut visit: impl FnMut(Element<'a>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let Some((first, others)) = sets.split_first() else { return ControlFlow::Continue(()) };
    let mut members = first.iter();
    loop {
        let (mut batch, mut len) = ([Element::Integer(0); BATCH], 0);
        for (place, member) in batch.iter_mut().zip(&mut members) {
            (*place, len) = (member, len + 1);
        }
        if len == 0 {
            return ControlFlow::Continue(());
        }
        for other in others {
            let kept = which_in(other, &batch[..len]) ^ if in_others { 0 } else { u32::MAX };
            for at in 0..std::mem::take(&mut len) {
                batch[len] = batch[at];
                len += (kept >> at & 1) as usize;
            }
            if len == 0 {
                break;
            }
        }
        batch[..len].iter().copied().try_for_each(&mut visit)?;
    }
}

/// A bit for each of `members` that is in `set`.
fn which_in(set: &SetReader, members: &[Element]) -> u32 {
    let Form::Table(table) = set.0 else {
        return members
            .iter()
            .rfold(0, |bits, &member| bits << 1 | u32::from(set.contains(member)));
    };
    let (mut digits, mut texts) = ([itoa::Buffer::new(); BATCH], [&[][..]; BATCH]);
    for ((text, member), digits) in texts.iter_mut().zip(members).zip(&mut digits) {
        *text = member.text(digits);
    }
    table.which_of(&texts[..members.len()])
}

fn union<'a>(
    sets: &[SetReader<'a>],
    visit: impl FnMut(Element<'a>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let members = sets.iter().flat_map(SetReader::iter);
    if sets.iter().all(|set| matches!(set.0, Form::Ints(_))) {
        let mut values: Vec<i64> = members.filter_map(Element::int).collect();
        values.sort();
        values.dedup();
        return values.into_iter().map(Element::Integer).try_for_each(visit);
    }
    let largest = sets.iter().map(SetReader::len).max().unwrap_or(0);
    let mut seen = HashSet::with_capacity(largest + largest / 2);
    members.filter(|&member| seen.insert(canonical(member))).try_for_each(visit)
}

fn difference<'a>(
    sets: &[SetReader<'a>],
    visit: impl FnMut(Element<'a>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let Some((first, others)) = sets.split_first() else { return ControlFlow::Continue(()) };
    let total: usize = sets.iter().map(SetReader::len).sum();
    if first.len().saturating_mul(others.len()) <= 2 * total {
        return sift(sets, false, visit);
    }
    // Many small sets: one lookup in their union beats one in each.
    let excluded: HashSet<_> = others.iter().flat_map(SetReader::iter).map(canonical).collect();
    first.iter().filter(|&member| !excluded.contains(&canonical(member))).try_for_each(visit)
}

/// The spelling under which equal members compare equal.
fn canonical(member: Element) -> Element {
    member.int().map_or(member, Element::Integer)
}
