//! One shard's tables, indexed by database.
//!
//! A table is allocated by the first write to its database. Periodic maintenance inspects only the
//! tables that were modified since it last ran, so idle databases cost neither memory nor time.

use std::ops::{Index, IndexMut};

use super::deadlines::NEVER;
use super::{Layout, Table};

pub struct Databases {
    /// Indexed by database, up to the highest one that has been written.
    slots: Vec<Slot>,
    /// Stands in for every table that is not allocated.
    empty_table: Table,
    /// The databases whose slots have `is_modified` set.
    modified: Vec<usize>,
    /// A lower bound on the `deadline_ms` of all slots.
    earliest_deadline_ms: i64,
    has_had_heap_values: bool,
}

struct Slot {
    table: Option<Box<Table>>,
    is_modified: bool,
    /// The table's earliest deadline, as of the last [`Databases::inspect_modified`].
    deadline_ms: i64,
}

impl Index<usize> for Databases {
    type Output = Table;

    #[inline(always)]
    fn index(&self, db: usize) -> &Table {
        self.slots.get(db).and_then(|slot| slot.table.as_deref()).unwrap_or(&self.empty_table)
    }
}

impl IndexMut<usize> for Databases {
    #[inline(always)]
    fn index_mut(&mut self, db: usize) -> &mut Table {
        if !self.slots.get(db).is_some_and(|slot| slot.is_modified && slot.table.is_some()) {
            self.allocate_table(db);
        }
        self.slots[db].table.as_deref_mut().expect("allocated above")
    }
}

impl Databases {
    pub fn new(layout: Layout) -> Databases {
        Databases {
            slots: Vec::new(),
            empty_table: Table::new(layout),
            modified: Vec::new(),
            earliest_deadline_ms: NEVER,
            has_had_heap_values: false,
        }
    }

    #[cold]
    fn allocate_table(&mut self, db: usize) {
        let layout = self.empty_table.layout();
        self.mark_modified(db).get_or_insert_with(|| Box::new(Table::new(layout)));
    }

    fn mark_modified(&mut self, db: usize) -> &mut Option<Box<Table>> {
        let create_slot = || Slot { table: None, is_modified: false, deadline_ms: NEVER };
        self.slots.resize_with(self.slots.len().max(db + 1), create_slot);
        if !std::mem::replace(&mut self.slots[db].is_modified, true) {
            self.modified.push(db);
        }
        &mut self.slots[db].table
    }

    /// Removes the table of `db`, which leaves that database empty.
    pub fn take(&mut self, db: usize) -> Option<Box<Table>> {
        self.slots.get_mut(db)?.table.take()
    }

    /// Makes `table` the table of `db`, and returns the previous one.
    pub fn replace(&mut self, db: usize, table: Option<Box<Table>>) -> Option<Box<Table>> {
        let Some(table) = table else { return self.take(db) };
        assert!(table.layout() == self.empty_table.layout(), "a table has the server's layout");
        self.mark_modified(db).replace(table)
    }

    pub fn swap(&mut self, a: usize, b: usize) {
        let table_a = self.take(a);
        let table_b = self.replace(b, table_a);
        if a != b {
            self.replace(a, table_b);
        }
    }

    /// Iterates over the allocated tables.
    pub fn iter(&self) -> impl Iterator<Item = &Table> + Clone {
        self.enumerate().map(|(_, table)| table)
    }

    /// Iterates over the allocated tables, each with its database.
    pub fn enumerate(&self) -> impl Iterator<Item = (usize, &Table)> + Clone {
        self.slots.iter().enumerate().filter_map(|(db, slot)| Some((db, slot.table.as_deref()?)))
    }

    /// Like [`Databases::enumerate`], for changes that add and remove no entry.
    pub fn enumerate_mut(&mut self) -> impl Iterator<Item = (usize, &mut Table)> {
        let slots = self.slots.iter_mut().enumerate();
        slots.filter_map(|(db, slot)| Some((db, slot.table.as_deref_mut()?)))
    }

    /// Returns a database whose table satisfies `predicate`, among those that were modified since
    /// the last inspection or still have memory to release.
    pub fn find_modified(&self, predicate: impl Fn(&Table) -> bool) -> Option<usize> {
        self.modified.iter().copied().find(|&db| predicate(&self[db]))
    }

    /// Records the deadlines of the modified tables, and frees those that are empty.
    pub fn inspect_modified(&mut self) {
        self.modified.retain(|&db| {
            let slot = &mut self.slots[db];
            slot.table.take_if(|table| {
                table.is_empty() && !table.is_being_saved() && !table.has_surplus()
            });
            let table = slot.table.as_deref().unwrap_or(&self.empty_table);
            slot.deadline_ms = table.get_earliest_deadline_ms();
            slot.is_modified = table.has_surplus() || table.is_fragmented();
            self.earliest_deadline_ms = self.earliest_deadline_ms.min(slot.deadline_ms);
            self.has_had_heap_values |= table.heap_value_count() > 0;
            slot.is_modified
        });
    }

    /// Whether any inspection has found a value on the heap.
    pub fn has_had_heap_values(&self) -> bool {
        self.has_had_heap_values
    }

    /// Returns the databases that may hold a deadline before `now_ms`, as of the last inspection.
    pub fn find_due(&mut self, now_ms: i64) -> Vec<usize> {
        if self.earliest_deadline_ms >= now_ms {
            return Vec::new();
        }
        let deadlines_ms = self.slots.iter().map(|slot| slot.deadline_ms);
        self.earliest_deadline_ms = deadlines_ms.min().unwrap_or(NEVER);
        let due: Vec<_> =
            (0..self.slots.len()).filter(|&db| self.slots[db].deadline_ms < now_ms).collect();
        // The next inspection then refreshes the deadline, even if the table has been removed.
        due.iter().for_each(|&db| _ = self.mark_modified(db));
        due
    }
}
