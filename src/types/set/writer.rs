//! Changes a set, and moves it between forms when Redis would.

use fastrand::Rng;

use super::ints::{self, Ints};
use super::{Element, Form, LargeSet, Limits, Set, SetReader};
use crate::types::flat::{self, Mark};
use crate::types::table::{Record, Table};
use crate::types::unordered::Store;
use crate::types::{Kind, Object, Value, ValueSlot};

pub struct SetWriter<C>(Store<C>);

impl<C: ValueSlot> SetWriter<C> {
    #[inline]
    pub(super) fn new(cell: C) -> Self {
        SetWriter(Store { cell, to_object: |heap| Object::Set(LargeSet(heap)) })
    }

    #[inline]
    pub fn read(&self) -> SetReader<'_> {
        SetReader::new(self.0.view())
    }

    /// Announces `count` additions. Redis picks a form by that number and by the `first` of them.
    #[inline]
    pub fn expect_members(&mut self, first: Element, count: usize, limits: Limits) {
        let (fits_ints, fits_list) = (count <= limits.max_ints, count <= limits.max_entries);
        match self.read().0 {
            Form::Ints(ints) if ints.len() == 0 && (!fits_ints || first.int().is_none()) => {
                self.start_list(if fits_list { Mark::Listpack } else { Mark::Hashtable });
            }
            Form::Ints(_) if !fits_ints => self.convert_ints(Mark::Hashtable),
            Form::Flat(_) if !fits_list => self.0.set_mark(Mark::Hashtable),
            _ => {}
        }
    }

    /// Adds a member, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, member: Element, limits: Limits) -> bool {
        let digits = &mut itoa::Buffer::new();
        if let Form::Ints(ints) = self.read().0 {
            if let Some(value) = member.int() {
                return self.insert_int(value, limits);
            }
            let ends = [0, ints.len().wrapping_sub(1)].into_iter().filter(|&at| at < ints.len());
            let longest = ends.map(|at| digits.format(ints.at(at)).len()).max();
            let fits = longest.unwrap_or(0) <= limits.max_value_bytes;
            self.convert_ints(if fits { Mark::Listpack } else { Mark::Hashtable });
        }
        self.insert_text(member.text(digits), limits)
    }

    /// Removes a member, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self.read().0 {
            Form::Ints(ints) => {
                let index = Element::Text(member).int().and_then(|value| ints.search(value).ok());
                index.map(|index| self.remove_int(index)).is_some()
            }
            Form::Flat(flat) => {
                flat.find(member, |record| record).map(|position| self.0.remove(position)).is_some()
            }
            Form::Table(_) => self.0.table_mut().remove(member),
        }
    }

    /// Removes a random member, after showing it to `visit`. Does nothing to an empty set.
    #[inline]
    pub fn pop(&mut self, rng: &mut Rng, visit: impl FnOnce(Element)) {
        match self.read().0 {
            Form::Ints(ints) => {
                let Some(index) = rng.choice(0..ints.len()) else { return };
                visit(Element::Integer(ints.at(index)));
                self.remove_int(index);
            }
            Form::Flat(flat) => {
                let Some(position) = flat.random(rng) else { return };
                visit(Element::Text(flat.at(&position)));
                self.0.remove(position);
            }
            Form::Table(table) => {
                let Some(spot) = table.random_spot(rng) else { return };
                visit(Element::Text(table.at(spot).map_or(&[], |record| record.key)));
                self.0.table_mut().remove_at(spot);
            }
        }
    }

    /// Makes a set that is not of integers a listpack again, if it now fits one.
    pub fn compact(&mut self, limits: Limits) {
        let set = self.read();
        if matches!(set.0, Form::Ints(_)) || set.len() > limits.max_entries {
            return;
        }
        let old = Value::copy_of(Kind::Set, self.0.cell.value_ref());
        self.start_list(Mark::Listpack);
        for member in old.read::<Set>().iter() {
            self.insert(member, limits);
        }
    }

    /// Replaces the contents with an empty flat list.
    pub(super) fn start_list(&mut self, mark: Mark) {
        self.0.cell.set_packed(&flat::trailer(0, mark));
    }

    pub(super) fn set_table(&mut self, table: Table) {
        self.0.set_table(table);
    }

    fn ints(&self) -> Ints<'_> {
        Ints::new(self.0.bytes()).expect("a set of integers")
    }

    #[inline]
    fn insert_int(&mut self, value: i64, limits: Limits) -> bool {
        let ints = self.ints();
        let Err(index) = ints.search(value) else { return false };
        if ints.len() >= limits.max_ints {
            self.convert_ints(Mark::Hashtable);
            return self.insert_text(itoa::Buffer::new().format(value).as_bytes(), limits);
        }
        let width = ints.width.max(ints::width_of(value));
        if width > ints.width || ints.len() == 0 {
            let widened = ints::encode(ints.iter(), width);
            self.0.splice(0..self.0.bytes().len(), widened.len()).copy_from_slice(&widened);
        }
        let at = index * width;
        self.0.splice(at..at, width).copy_from_slice(&value.to_le_bytes()[..width]);
        true
    }

    fn remove_int(&mut self, index: usize) {
        let width = self.ints().width;
        self.0.splice(index * width..(index + 1) * width, 0);
    }

    #[inline]
    fn insert_text(&mut self, text: &[u8], limits: Limits) -> bool {
        let Form::Flat(flat) = self.read().0 else {
            let spot = self.0.table_mut().locate(text);
            let is_new = self.0.table_mut().at(spot).is_none();
            if is_new {
                self.0.table_mut().put(spot, Record::new(text, &[]));
            }
            return is_new;
        };
        if flat.find(text, |record| record).is_some() {
            return false;
        }
        let outgrown =
            text.len() > limits.max_value_bytes || flat.would_exceed(1, limits.max_entries);
        let mark = if outgrown { Mark::Hashtable } else { flat.mark };
        if flat.has_room(mark, text.len()) {
            let end = flat.end();
            self.0.set_mark(mark);
            self.0.put(end, text, text.len()).copy_from_slice(text);
        } else {
            self.convert_with(text);
        }
        true
    }

    #[cold]
    fn convert_ints(&mut self, mark: Mark) {
        const NO_LIMITS: Limits =
            Limits { max_ints: usize::MAX, max_entries: usize::MAX, max_value_bytes: usize::MAX };
        let values: Vec<i64> = self.ints().iter().collect();
        self.start_list(mark);
        for value in values {
            self.insert_text(itoa::Buffer::new().format(value).as_bytes(), NO_LIMITS);
        }
    }

    #[cold]
    fn convert_with(&mut self, text: &[u8]) {
        let mut table = Table::default();
        for key in self.0.flat().iter().map(|(_, key)| key).chain([text]) {
            table.insert(Record::new(key, &[]));
        }
        self.0.set_table(table);
    }
}
