//! Sets of byte strings.
//!
//! A small set is sorted integers or a [flat list](super::flat) in the order added, as in Redis.
//! A large one is a [`Table`] of keys with empty values. A member may come and go in either form of
//! [`Element`]: `Integer(1)` and `Text(b"1")` are the same member.

pub mod algebra;
mod ints;
#[cfg(test)]
mod tests;
mod writer;

use fastrand::Rng;

use super::flat::{self, Flat, Mark};
use super::table::{self, Reach, Table};
use super::unordered::{self, Heap, View};
use super::{Describe, Element, HeapValue, Kind, Type, ValueRef, ValueSlot};
use ints::Ints;
pub use writer::SetWriter;

pub struct Set;

/// `set-max-intset-entries`, `set-max-listpack-entries` and `set-max-listpack-value`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_ints: usize,
    pub max_entries: usize,
    pub max_value_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { max_ints: 512, max_entries: 128, max_value_bytes: 64 }
    }
}

impl Type for Set {
    const KIND: Kind = Kind::Set;
    type Reader<'a> = SetReader<'a>;
    type Writer<C: ValueSlot> = SetWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> SetReader<'_> {
        SetReader::new(View::of(stored))
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> SetWriter<C> {
        SetWriter::new(cell)
    }
}

#[derive(Clone)]
pub struct LargeSet(pub(super) Heap);

impl HeapValue for LargeSet {
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}

#[derive(Clone, Copy)]
pub struct SetReader<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Ints(Ints<'a>),
    Flat(Flat<'a>),
    Table(&'a Table),
}

/// The empty set, which is what a missing key reads as.
impl Default for SetReader<'_> {
    fn default() -> Self {
        SetReader::new(View::Flat(&[]))
    }
}

impl Describe for SetReader<'_> {
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Ints(_) => "intset",
            Form::Flat(flat) => flat.mark.name(),
            Form::Table(_) => Mark::Hashtable.name(),
        }
    }
}

impl<'a> SetReader<'a> {
    #[inline]
    fn new(view: View<'a>) -> Self {
        SetReader(match view {
            View::Flat(bytes) => {
                Ints::new(bytes).map_or_else(|| Form::Flat(Flat::new(bytes)), Form::Ints)
            }
            View::Table(table) => Form::Table(table),
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self.0 {
            Form::Ints(ints) => ints.len(),
            Form::Flat(flat) => flat.len(),
            Form::Table(table) => table.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        match self.0 {
            Form::Flat(flat) => flat.is_empty(),
            _ => self.len() == 0,
        }
    }

    #[inline]
    pub fn contains(&self, member: Element) -> bool {
        let digits = &mut itoa::Buffer::new();
        match self.0 {
            Form::Ints(ints) => member.int().is_some_and(|value| ints.search(value).is_ok()),
            Form::Flat(flat) => flat.find(member.text(digits), |record| record).is_some(),
            Form::Table(table) => table.get(member.text(digits)).is_some(),
        }
    }

    #[inline]
    pub fn prefetch(&self, member: &[u8], lock_scope: Reach) {
        if let Form::Table(table) = self.0 {
            table.prefetch(member, lock_scope);
        }
    }

    #[inline]
    pub fn iter(&self) -> Iter<'a> {
        Iter(match self.0 {
            Form::Ints(ints) => Source::Ints(ints.iter()),
            Form::Flat(flat) => Source::Flat(flat.iter()),
            Form::Table(table) => Source::Table(table.iter()),
        })
    }

    /// One step of SSCAN: returns the next cursor. A small set is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(Element<'a>)) -> u64 {
        if let Form::Table(table) = self.0 {
            return table.scan(cursor, count, |record| visit(Element::Text(record.key)));
        }
        self.iter().for_each(visit);
        0
    }

    pub fn random(&self, rng: &mut Rng) -> Option<Element<'a>> {
        match self.0 {
            Form::Ints(ints) => {
                rng.choice(0..ints.len()).map(|index| Element::Integer(ints.at(index)))
            }
            Form::Flat(flat) => flat.random(rng).map(|position| Element::Text(flat.at(&position))),
            Form::Table(table) => table.random(rng).map(|record| Element::Text(record.key)),
        }
    }

    /// Visits `count` different members, or all if there are fewer.
    pub fn sample(&self, count: usize, rng: &mut Rng, mut visit: impl FnMut(Element<'a>)) {
        match self.0 {
            _ if count == 1 => self.random(rng).into_iter().for_each(visit),
            Form::Table(table) => unordered::sample_table(table, count, rng, |record| {
                visit(Element::Text(record.key))
            }),
            _ => unordered::choose(self.iter(), self.len(), count, rng).for_each(visit),
        }
    }
}

#[derive(Clone)]
pub struct Iter<'a>(Source<'a>);

#[derive(Clone)]
enum Source<'a> {
    Ints(ints::Iter<'a>),
    Flat(flat::Iter<'a>),
    Table(table::Iter<'a>),
}

impl<'a> Iterator for Iter<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        match &mut self.0 {
            Source::Ints(values) => values.next().map(Element::Integer),
            Source::Flat(records) => records.next().map(|(_, text)| Element::Text(text)),
            Source::Table(records) => records.next().map(|record| Element::Text(record.key)),
        }
    }
}
