//! Changes a hash, and moves it between forms when Redis would.

use smallvec::SmallVec;

use super::{HashReader, LargeHash, Limits, Record, key_of};
use crate::types::flat::{Flat, Mark, Place};
use crate::types::table::{self, Table};
use crate::types::unordered::{Store, View};
use crate::types::{Object, ValueSlot};

pub struct HashWriter<C>(Store<C>);

/// Where a field is, or would go. Valid until the hash changes.
pub struct Spot(Location);

enum Location {
    Flat(Option<Place>),
    Table(table::Spot),
}

/// What a write does to its field's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    Keep,
    Clear,
    /// Unix time in ms.
    At(i64),
}

const NO_LIMITS: Limits = Limits { max_entries: usize::MAX, max_value_bytes: usize::MAX };

impl<C: ValueSlot> HashWriter<C> {
    #[inline]
    pub(super) fn new(cell: C) -> Self {
        HashWriter(Store { cell, to_object: |heap| Object::Hash(LargeHash(heap)) })
    }

    #[inline]
    pub fn read(&self) -> HashReader<'_> {
        HashReader(self.0.view())
    }

    /// Announces a write of `count` fields. Redis converts on that number, even if some repeat.
    #[inline]
    pub fn expect_fields(&mut self, count: usize, limits: Limits) {
        if count > limits.max_entries && matches!(self.0.view(), View::Flat(_)) {
            self.0.set_mark(Mark::Hashtable);
        }
    }

    /// Announces a command about deadlines. Redis converts even if it sets none.
    pub fn expect_deadlines(&mut self) {
        if matches!(self.0.view(), View::Flat(bytes) if Flat::new(bytes).mark == Mark::Listpack) {
            self.0.set_mark(Mark::ListpackEx);
        }
    }

    #[inline]
    pub fn locate(&self, field: &[u8]) -> Spot {
        Spot(match self.0.view() {
            View::Flat(bytes) => Location::Flat(Flat::new(bytes).find(field, key_of)),
            View::Table(table) => Location::Table(table.locate(field)),
        })
    }

    #[inline]
    pub fn at(&self, spot: &Spot) -> Option<Record<'_>> {
        match (&spot.0, self.0.view()) {
            (Location::Flat(Some(position)), View::Flat(bytes)) => {
                Some(Record::decode(&bytes[position.bytes.clone()]))
            }
            (Location::Table(spot), View::Table(table)) => table.at(*spot),
            _ => None,
        }
    }

    /// Sets a field, and says whether it is new.
    #[inline]
    pub fn set(&mut self, field: &[u8], value: &[u8], ttl: Ttl, limits: Limits) -> bool {
        self.put(self.locate(field), field, value, ttl, limits)
    }

    /// Like [`HashWriter::set`], for the field that `spot` was located for.
    #[inline]
    pub fn put(
        &mut self,
        spot: Spot,
        field: &[u8],
        value: &[u8],
        ttl: Ttl,
        limits: Limits,
    ) -> bool {
        let old = self.at(&spot).map(|old| old.deadline_ms);
        // Redis puts a field ahead of others with the same deadline.
        let (deadline_ms, ahead_of_ms) = match (ttl, old) {
            (Ttl::At(time_ms), _) => (Some(time_ms), Some(time_ms)),
            (Ttl::Keep, _) | (Ttl::Clear, Some(None)) => (old.flatten(), None),
            (Ttl::Clear, _) => (None, None),
        };
        let stays = ahead_of_ms.is_none() && old == Some(deadline_ms);
        let record = Record { key: field, value, deadline_ms };
        match spot.0 {
            Location::Table(spot) => self.0.table_mut().put(spot, record),
            Location::Flat(position) => self.put_flat(position, stays, ahead_of_ms, record, limits),
        }
        old.is_none()
    }

    /// Adds a field read from a file, in the file's order. False if the field is there already.
    pub fn load(&mut self, record: Record, limits: Limits) -> bool {
        let spot = self.locate(record.key);
        if self.at(&spot).is_some() {
            return false;
        }
        let ahead_of_ms = record.deadline_ms.map(|time_ms| time_ms.saturating_add(1));
        match spot.0 {
            Location::Table(spot) => self.0.table_mut().put(spot, record),
            Location::Flat(_) => self.put_flat(None, false, ahead_of_ms, record, limits),
        }
        true
    }

    /// Changes only the deadline of the field at `spot`, if there is one.
    pub fn set_ttl(&mut self, spot: Spot, field: &[u8], ttl: Ttl) {
        if let Some(old) = self.at(&spot) {
            let value = SmallVec::<[u8; 256]>::from_slice(old.value);
            self.put(spot, field, &value, ttl, NO_LIMITS);
        }
    }

    /// Removes a field, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, field: &[u8]) -> bool {
        let spot = self.locate(field);
        let found = self.at(&spot).is_some();
        self.remove_at(spot);
        found
    }

    #[inline]
    pub fn remove_at(&mut self, spot: Spot) {
        match spot.0 {
            Location::Flat(None) => {}
            Location::Flat(Some(position)) => self.0.remove(position),
            Location::Table(spot) => self.0.table_mut().remove_at(spot),
        }
    }

    /// Removes fields with deadlines before `time_ms`, showing `removed` each name. It stops after
    /// about `effort` of them, and then the next deadline is still before `time_ms`.
    pub fn remove_due(&mut self, time_ms: i64, effort: usize, mut removed: impl FnMut(&[u8])) {
        let View::Flat(bytes) = self.0.view() else {
            return self.0.table_mut().remove_due(time_ms, effort, removed);
        };
        let records =
            Flat::new(bytes).iter().map(|(position, bytes)| (position, Record::decode(bytes)));
        let mut due = Place { slots: 0..0, bytes: 0..0 };
        for (position, record) in
            records.take_while(|(_, record)| record.is_due(time_ms)).take(effort)
        {
            removed(record.key);
            (due.slots.end, due.bytes.end) = (position.slots.end, position.bytes.end);
        }
        self.0.remove(due);
    }

    /// Writes `record` over `old` if it `stays`, and otherwise ahead of the first field whose
    /// deadline is not before `ahead_of_ms`, or at the end.
    #[inline]
    fn put_flat(
        &mut self,
        old: Option<Place>,
        stays: bool,
        ahead_of_ms: Option<i64>,
        record: Record,
        limits: Limits,
    ) {
        let flat = self.0.flat();
        let too_long = record.key.len().max(record.value.len()) > limits.max_value_bytes;
        let mark = match flat.mark {
            _ if too_long || flat.would_exceed(old.is_none().into(), limits.max_entries) => {
                Mark::Hashtable
            }
            Mark::Listpack if record.deadline_ms.is_some() => Mark::ListpackEx,
            mark => mark,
        };
        if !flat.has_room(mark, record.size()) {
            return self.convert_with(record);
        }
        self.0.set_mark(mark);
        if record.deadline_ms.is_some() {
            // The keyspace looks for deadlines only in objects.
            self.0.move_to_heap();
        }
        let position = match old {
            Some(position) if stays => position,
            _ => {
                old.into_iter().for_each(|position| self.0.remove(position));
                gap_for(self.0.flat(), ahead_of_ms)
            }
        };
        record.encode(self.0.put(position, record.key, record.size()));
    }

    #[cold]
    fn convert_with(&mut self, record: Record) {
        let mut table = Table::default();
        for record in self.read().iter().chain([record]) {
            table.insert(record);
        }
        self.0.set_table(table);
    }
}

#[inline]
fn gap_for(flat: Flat, ahead_of_ms: Option<i64>) -> Place {
    let later = |time_ms| flat.iter().find(|(_, bytes)| !Record::decode(bytes).is_due(time_ms));
    ahead_of_ms.and_then(later).map_or(flat.end(), |(position, _)| position.before())
}
