//! Hashes, whose fields may have deadlines.
//!
//! A field is a [`Record`]. A small hash is a [flat list](super::flat) in Redis's order: fields
//! with deadlines first, soonest first, then the rest as they were added. A large one is a
//! [`Table`]. Nothing here knows the time: a field stays until someone removes it.

#[cfg(test)]
mod tests;
mod writer;

use fastrand::Rng;

use super::flat::{self, Flat, Mark};
use super::table::{self, Reach};
use super::unordered::{self, Heap, View};
use super::{Describe, HeapValue, Kind, Type, ValueRef, ValueSlot};
use crate::util::memory::prefetch;

pub use super::table::Record;
pub use writer::{HashWriter, Ttl};

pub struct Hash;

/// `hash-max-listpack-entries` and `hash-max-listpack-value`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_entries: usize,
    pub max_value_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { max_entries: 512, max_value_bytes: 64 }
    }
}

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type Reader<'a> = HashReader<'a>;
    type Writer<C: ValueSlot> = HashWriter<C>;

    #[inline]
    fn reader(stored: ValueRef<'_>) -> HashReader<'_> {
        HashReader(View::of(stored))
    }

    #[inline]
    fn writer<C: ValueSlot>(cell: C) -> HashWriter<C> {
        HashWriter::new(cell)
    }
}

#[derive(Clone)]
pub struct LargeHash(pub(super) Heap);

impl HeapValue for LargeHash {
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    fn next_deadline_ms(&self) -> Option<i64> {
        HashReader(self.0.view()).next_deadline_ms()
    }
}

#[derive(Clone, Copy)]
pub struct HashReader<'a>(View<'a>);

/// The empty hash, which is what a missing key reads as.
impl Default for HashReader<'_> {
    fn default() -> Self {
        HashReader(View::Flat(&[]))
    }
}

impl Describe for HashReader<'_> {
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        match self.0 {
            View::Flat(bytes) => Flat::new(bytes).mark.name(),
            View::Table(_) => Mark::Hashtable.name(),
        }
    }
}

#[inline(always)]
fn key_of(record: &[u8]) -> &[u8] {
    Record::decode(record).key
}

impl<'a> HashReader<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        match self.0 {
            View::Flat(bytes) => Flat::new(bytes).len(),
            View::Table(table) => table.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        match self.0 {
            View::Flat(bytes) => Flat::new(bytes).is_empty(),
            View::Table(table) => table.is_empty(),
        }
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<Record<'a>> {
        match self.0 {
            View::Flat(bytes) => {
                let flat = Flat::new(bytes);
                flat.find(field, key_of).map(|position| Record::decode(flat.at(&position)))
            }
            View::Table(table) => table.get(field),
        }
    }

    #[inline]
    pub fn prefetch(&self, field: &[u8], lock_scope: Reach) {
        if let View::Table(table) = self.0 {
            table.prefetch(field, lock_scope);
        }
    }

    /// Starts fetching a flat hash that is on the heap, as one with deadlines is.
    #[inline]
    pub fn prefetch_flat(&self) {
        if let View::Flat(bytes) = self.0 {
            bytes.iter().step_by(64).take(8).chain(bytes.last()).for_each(prefetch);
        }
    }

    #[inline]
    pub fn iter(&self) -> Iter<'a> {
        Iter(match self.0 {
            View::Flat(bytes) => Source::Flat(Flat::new(bytes).iter()),
            View::Table(table) => Source::Table(table.iter()),
        })
    }

    /// A time no later than the earliest deadline, if any field has one.
    #[inline]
    pub fn next_deadline_ms(&self) -> Option<i64> {
        match self.0 {
            View::Flat(bytes) if Flat::new(bytes).mark == Mark::Listpack => None,
            View::Flat(_) => self.iter().next()?.deadline_ms,
            View::Table(table) => table.next_deadline_ms(),
        }
    }

    /// False if no field has a deadline before `time_ms`.
    #[inline]
    pub fn may_have_due(&self, time_ms: i64) -> bool {
        self.next_deadline_ms().is_some_and(|deadline_ms| deadline_ms < time_ms)
    }

    /// One step of HSCAN: returns the next cursor. A small hash is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, visit: impl FnMut(Record<'a>)) -> u64 {
        if let View::Table(table) = self.0 {
            return table.scan(cursor, count, visit);
        }
        self.iter().for_each(visit);
        0
    }

    pub fn random(&self, rng: &mut Rng) -> Option<Record<'a>> {
        match self.0 {
            View::Flat(bytes) => {
                let flat = Flat::new(bytes);
                flat.random(rng).map(|position| Record::decode(flat.at(&position)))
            }
            View::Table(table) => table.random(rng),
        }
    }

    /// Visits `count` different fields, or all if there are fewer.
    pub fn sample(&self, count: usize, rng: &mut Rng, visit: impl FnMut(Record<'a>)) {
        match self.0 {
            _ if count == 1 => self.random(rng).into_iter().for_each(visit),
            View::Flat(_) => unordered::choose(self.iter(), self.len(), count, rng).for_each(visit),
            View::Table(table) => unordered::sample_table(table, count, rng, visit),
        }
    }
}

#[derive(Clone)]
pub struct Iter<'a>(Source<'a>);

#[derive(Clone)]
enum Source<'a> {
    Flat(flat::Iter<'a>),
    Table(table::Iter<'a>),
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        match &mut self.0 {
            Source::Flat(records) => records.next().map(|(_, bytes)| Record::decode(bytes)),
            Source::Table(records) => records.next(),
        }
    }
}
