//! A few dozen records in one allocation, which is shared by clones and copied on write.
//!
//! Slots fill the allocation from the front and records from the back. A record too long for a
//! slot's length byte is *spilled* to an allocation of its own, and its slot has length zero.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use super::Record;
use super::slots::{self, Slot};
use crate::types::buffer::defragment;
use crate::util::memory::{are_equal, prefetch, size_class};

/// The deadline of what never expires.
pub const NEVER: i64 = i64::MAX;

const SLOT_BYTES: usize = size_of::<Slot>();
pub const ARC_HEADER_BYTES: usize = 2 * size_of::<usize>();
const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone)]
pub struct Bucket {
    bytes: Arc<[u8]>,
    spilled: Option<Arc<Spilled>>,
    count: u32,
    record_bytes: u32,
    /// No deadline here is earlier. Removing a record leaves this alone.
    pub earliest_ms: i64,
}

/// The spilled records, in slot order.
#[derive(Clone, Default)]
struct Spilled {
    records: Vec<Arc<[u8]>>,
    heap_bytes: usize,
}

/// Where a record is: its slot, and how many bytes of records are behind it.
#[derive(Clone, Copy)]
pub struct Position {
    index: usize,
    offset: usize,
}

/// A stored record with its tag, as it moves between buckets.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub tag: u8,
    pub inline: &'a [u8],
    pub spilled: Option<&'a Arc<[u8]>>,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn record(&self) -> Record<'a> {
        Record::decode(self.spilled.map_or(self.inline, |bytes| bytes))
    }
}

impl Default for Bucket {
    fn default() -> Self {
        let bytes = Arc::default();
        Bucket { bytes, spilled: None, count: 0, record_bytes: 0, earliest_ms: NEVER }
    }
}

impl Bucket {
    pub fn of(entries: &[Entry]) -> Self {
        let mut bucket = Bucket::default();
        bucket.reallocate(entries.iter().map(|entry| SLOT_BYTES + entry.inline.len()).sum());
        let bytes = Arc::make_mut(&mut bucket.bytes);
        let mut end = bytes.len();
        for (index, entry) in entries.iter().enumerate() {
            bytes.as_chunks_mut().0[index] = [entry.tag, entry.inline.len() as u8];
            bytes[end - entry.inline.len()..end].copy_from_slice(entry.inline);
            end -= entry.inline.len();
        }
        bucket.count = entries.len() as u32;
        bucket.record_bytes = (bucket.bytes.len() - end) as u32;
        for entry in entries {
            bucket.record_deadline(entry.record());
            if let Some(record) = entry.spilled {
                bucket.push_spilled(record.clone());
            }
        }
        bucket
    }

    /// An empty bucket that takes `records` without growing.
    pub fn with_room_for<'a>(records: impl Iterator<Item = Record<'a>>) -> Self {
        let mut bucket = Bucket::default();
        bucket.reallocate(records.map(|record| SLOT_BYTES + usize::from(inline_len(record))).sum());
        bucket
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.count as usize
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.len() + self.spilled.as_ref().map_or(0, |spilled| spilled.heap_bytes)
    }

    /// Returns the bytes copied.
    pub fn defragment(&mut self) -> usize {
        let mut bytes = defragment(&mut self.bytes);
        if let Some(spilled) = self.spilled.as_mut().filter(|it| Arc::strong_count(it) == 1) {
            *spilled = Arc::new(Spilled::clone(spilled));
            bytes += Arc::make_mut(spilled).records.iter_mut().map(defragment).sum::<usize>();
        }
        bytes
    }

    #[inline]
    fn slots(&self) -> &[Slot] {
        &self.bytes.as_chunks().0[..self.len()]
    }

    fn used_bytes(&self) -> usize {
        self.len() * SLOT_BYTES + self.record_bytes as usize
    }

    #[inline]
    fn range(&self, at: Position) -> Range<usize> {
        let end = self.bytes.len() - at.offset;
        end - usize::from(self.slots()[at.index][1])..end
    }

    fn spilled_index(&self, at: Position) -> usize {
        self.slots()[..at.index].iter().filter(|slot| slot[1] == 0).count()
    }

    fn spilled_records(&self) -> &[Arc<[u8]>] {
        self.spilled.as_ref().map_or(&[], |spilled| &spilled.records)
    }

    #[inline(always)]
    pub fn record(&self, at: Position) -> Record<'_> {
        Record::decode(match &self.bytes[self.range(at)] {
            [] => &self.spilled_records()[self.spilled_index(at)],
            inline => inline,
        })
    }

    #[inline]
    pub fn tag(&self, index: usize) -> u8 {
        self.slots()[index][0]
    }

    #[inline]
    pub fn position(&self, index: usize) -> Position {
        Position { index, offset: slots::total_len(&self.slots()[..index]) }
    }

    #[inline(always)]
    pub fn find(&self, tag: u8, key: &[u8]) -> Option<(Position, Record<'_>)> {
        slots::find(self.bytes.as_chunks().0, self.len(), tag, |index, offset| {
            let at = Position { index, offset };
            let record = self.record(at);
            are_equal(record.key, key).then_some((at, record))
        })
    }

    pub fn entries(&self) -> Entries<'_> {
        let spilled = self.spilled_records().iter();
        Entries { slots: self.slots().iter(), records: &self.bytes, spilled }
    }

    #[inline]
    pub fn prefetch_slots(&self) {
        let searched = (self.len() * SLOT_BYTES).next_multiple_of(slots::WINDOW_BYTES);
        let bytes = &self.bytes[..searched.min(self.bytes.len())];
        for byte in [bytes.first(), bytes.get(bytes.len() / 2), bytes.last()].into_iter().flatten()
        {
            prefetch(byte);
        }
    }

    /// Fetches the first record tagged `tag`, or else the place where a new one would go.
    #[inline]
    pub fn prefetch_record(&self, tag: u8) {
        let first = |index, offset| Some(Position { index, offset });
        let at = slots::find(self.bytes.as_chunks().0, self.len(), tag, first);
        let free_end = self.bytes.len() - self.record_bytes as usize;
        let range = at.map_or(free_end.saturating_sub(1)..free_end, |at| self.range(at));
        let bytes = &self.bytes[range];
        for byte in [bytes.first(), bytes.last()].into_iter().flatten() {
            prefetch(byte);
        }
    }

    /// Of a spilled record, only the start.
    pub fn prefetch_all(&self) {
        self.bytes.iter().step_by(CACHE_LINE_BYTES).for_each(prefetch);
        self.spilled_records().iter().for_each(|record| prefetch(&**record));
    }

    pub fn push(&mut self, tag: u8, record: Record) {
        let len = inline_len(record);
        let needed = self.used_bytes() + SLOT_BYTES + usize::from(len);
        if needed > self.bytes.len() {
            self.reallocate(needed);
        }
        let bytes = Arc::make_mut(&mut self.bytes);
        bytes.as_chunks_mut().0[self.count as usize] = [tag, len];
        if len == 0 {
            let mut own = zeroed(record.size());
            record.encode(Arc::make_mut(&mut own));
            self.push_spilled(own);
        } else {
            let end = bytes.len() - self.record_bytes as usize;
            record.encode(&mut bytes[end - usize::from(len)..end]);
        }
        self.count += 1;
        self.record_bytes += u32::from(len);
        self.record_deadline(record);
    }

    /// Stores `record` in place of the one at `at`, which has the same key.
    pub fn replace(&mut self, at: Position, record: Record) {
        let range = self.range(at);
        if range.len() == record.size() {
            record.encode(&mut Arc::make_mut(&mut self.bytes)[range]);
            self.record_deadline(record);
        } else {
            let [tag, _] = self.slots()[at.index];
            self.close_gap(at);
            self.push(tag, record);
            self.trim();
        }
    }

    pub fn remove(&mut self, at: Position) {
        self.close_gap(at);
        self.trim();
    }

    fn close_gap(&mut self, at: Position) {
        let gap = self.range(at);
        if gap.is_empty() {
            self.remove_spilled(self.spilled_index(at));
        }
        let last = self.len() - 1;
        let first_byte = self.bytes.len() - self.record_bytes as usize;
        let last_len = usize::from(self.slots()[last][1]);
        let bytes = Arc::make_mut(&mut self.bytes);
        if last_len == gap.len() && last_len > 0 {
            // Records are often all of one size, and then only one needs to move.
            bytes.copy_within(first_byte..first_byte + last_len, gap.start);
            bytes.as_chunks_mut::<SLOT_BYTES>().0.swap(at.index, last);
        } else {
            bytes.copy_within(first_byte..gap.start, first_byte + gap.len());
            bytes.as_chunks_mut::<SLOT_BYTES>().0.copy_within(at.index + 1..=last, at.index);
        }
        self.count -= 1;
        self.record_bytes -= gap.len() as u32;
    }

    /// Gives back memory once a third is free, so that adding and removing by turns never copies.
    fn trim(&mut self) {
        if (self.used_bytes() + CACHE_LINE_BYTES) * 3 < self.bytes.len() * 2 {
            self.reallocate(self.used_bytes());
        }
    }

    fn reallocate(&mut self, needed: usize) {
        let mut moved = zeroed(size_class(ARC_HEADER_BYTES + needed) - ARC_HEADER_BYTES);
        let (old, new) = (&*self.bytes, Arc::make_mut(&mut moved));
        let (front, back) = (self.len() * SLOT_BYTES, self.record_bytes as usize);
        let records_start = new.len() - back;
        new[..front].copy_from_slice(&old[..front]);
        new[records_start..].copy_from_slice(&old[old.len() - back..]);
        self.bytes = moved;
    }

    fn record_deadline(&mut self, record: Record) {
        self.earliest_ms = self.earliest_ms.min(record.deadline_ms.unwrap_or(NEVER));
    }

    fn push_spilled(&mut self, record: Arc<[u8]>) {
        let spilled = Arc::make_mut(self.spilled.get_or_insert_default());
        if spilled.records.len() == spilled.records.capacity() {
            // Doubling would waste up to a pointer for each record.
            spilled.records.reserve_exact(4);
        }
        spilled.heap_bytes += spilled_cost(&record);
        spilled.records.push(record);
    }

    fn remove_spilled(&mut self, index: usize) {
        let spilled = Arc::make_mut(self.spilled.get_or_insert_default());
        spilled.heap_bytes -= spilled_cost(&spilled.records.remove(index));
        if spilled.records.is_empty() {
            self.spilled = None;
        }
    }
}

/// Zero for a record that is spilled.
#[inline]
fn inline_len(record: Record) -> u8 {
    u8::try_from(record.size()).unwrap_or(0)
}

fn spilled_cost(record: &Arc<[u8]>) -> usize {
    size_of_val(record) + size_class(ARC_HEADER_BYTES + record.len())
}

fn zeroed(len: usize) -> Arc<[u8]> {
    repeat_n(0, len).collect()
}

#[derive(Clone, Default)]
pub struct Entries<'a> {
    slots: std::slice::Iter<'a, Slot>,
    records: &'a [u8],
    spilled: std::slice::Iter<'a, Arc<[u8]>>,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let &[tag, len] = self.slots.next()?;
        let inline;
        (self.records, inline) = self.records.split_at(self.records.len() - usize::from(len));
        let spilled = if len == 0 { self.spilled.next() } else { None };
        Some(Entry { tag, inline, spilled })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}
