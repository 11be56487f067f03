//! A few kilobytes of consecutive entries.
//!
//! The buffer opens with the field names of the first entry, which later ones share when they
//! can. Entries follow: an ID relative to the chunk's, names unless shared, then values. Two-byte
//! slots grow down from the buffer's end, each an entry's offset and flags, so an ID is found by
//! bisection and entries can be walked both ways.

use std::sync::Arc;

use super::StreamId;
use crate::types::Element;
use crate::types::buffer::{self, CHUNK_BYTES};
use crate::types::varint;
use crate::util::memory::prefetch;

const SLOT_BYTES: usize = 2;
const DELETED: u16 = 1 << 15;
const OWN_NAMES: u16 = 1 << 14;
const OFFSET_MASK: u16 = OWN_NAMES - 1;

/// One entry, borrowed.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: StreamId,
    names: Names<'a>,
    values: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Field names with their values.
    #[inline]
    pub fn pairs(&self) -> impl ExactSizeIterator<Item = (Element<'a>, Element<'a>)> + use<'a> {
        let (mut names, mut values) = (self.names.bytes, self.values);
        (0..self.names.count).map(move |_| (take_element(&mut names), take_element(&mut values)))
    }
}

/// An encoded list of field names.
#[derive(Clone, Copy)]
struct Names<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Names<'a> {
    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Self {
        Names { count: varint::read(bytes) as usize, bytes: varint::read_item(bytes) }
    }

    /// Whether these are the names in `fields`, which alternates names and values.
    #[inline]
    fn are_those_of(mut self, fields: &[Element]) -> bool {
        self.count == fields.len() / 2
            && fields.iter().step_by(2).all(|&name| take_element(&mut self.bytes) == name)
    }

    fn size(fields: &[Element]) -> usize {
        let len = alternate_size(fields);
        varint::size(fields.len() as u64 / 2) + varint::size(len as u64) + len
    }

    fn write<'o>(out: &'o mut [u8], fields: &[Element]) -> &'o mut [u8] {
        let out = varint::write(out, fields.len() as u64 / 2);
        write_alternate(varint::write(out, alternate_size(fields) as u64), fields)
    }
}

#[inline]
fn take_element<'a>(bytes: &mut &'a [u8]) -> Element<'a> {
    let (element, len) = Element::decode(bytes[0], &bytes[1..]);
    *bytes = &bytes[1 + len..];
    element
}

/// The size of every other element, from the first.
#[inline]
fn alternate_size(elements: &[Element]) -> usize {
    elements.iter().step_by(2).map(|element| 1 + element.body_len()).sum()
}

#[inline]
fn write_alternate<'o>(out: &'o mut [u8], elements: &[Element]) -> &'o mut [u8] {
    elements.iter().step_by(2).fold(out, |out, element| {
        let (item, rest) = out.split_at_mut(1 + element.body_len());
        item[0] = element.encode(&mut item[1..]);
        rest
    })
}

#[derive(Clone)]
pub(super) struct Chunk {
    /// No entry here is lower, and none in an earlier chunk is as high.
    pub base: StreamId,
    buffer: Arc<[u8]>,
    entries_start: u32,
    entries_end: u32,
    slot_count: u16,
    live_count: u16,
    /// The slots before this one are deleted, whatever their flags say.
    first_live: u16,
}

impl Chunk {
    pub fn defragment(&mut self) -> usize {
        buffer::defragment(&mut self.buffer)
    }

    /// A chunk of one entry, with at least `room` bytes in all.
    pub fn new(id: StreamId, fields: &[Element], room: usize) -> Chunk {
        let start = Names::size(fields);
        let needed = start + 2 + alternate_size(&fields[1..]) + SLOT_BYTES;
        let mut buffer = buffer::zeroed(buffer::good_capacity(needed.max(room)));
        Names::write(Arc::make_mut(&mut buffer), fields);
        let mut chunk = Chunk::without_entries(id, buffer, start as u32);
        let appended = chunk.append(id, fields);
        debug_assert!(appended);
        chunk
    }

    fn without_entries(base: StreamId, buffer: Arc<[u8]>, entries_start: u32) -> Chunk {
        let entries_end = entries_start;
        Chunk {
            base,
            buffer,
            entries_start,
            entries_end,
            slot_count: 0,
            live_count: 0,
            first_live: 0,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        buffer::heap_bytes(&self.buffer)
    }

    pub fn len(&self) -> usize {
        self.live_count.into()
    }

    pub fn is_empty(&self) -> bool {
        self.live_count == 0
    }

    /// The slots that may hold entries.
    #[inline]
    pub fn slots(&self) -> std::ops::Range<usize> {
        self.first_live.into()..self.slot_count.into()
    }

    /// Starts fetching all of a small chunk, and the edges of a large one.
    pub fn prefetch(&self) {
        const LINE_BYTES: usize = 64;
        let slots_start = self.slot_offset(usize::from(self.slot_count) - 1);
        let head = (0..self.buffer.len().min(8 * LINE_BYTES)).step_by(LINE_BYTES);
        for at in head.chain([self.entries_end as usize, slots_start, self.buffer.len() - 1]) {
            prefetch(&self.buffer[at]);
        }
    }

    /// Adds an entry, unless the chunk is full.
    #[inline]
    pub fn append(&mut self, id: StreamId, fields: &[Element]) -> bool {
        let own_names = !self.shared_names().are_those_of(fields);
        let ms = id.ms - self.base.ms;
        let seq = if ms == 0 { id.seq - self.base.seq } else { id.seq };
        let names_len = if own_names { Names::size(fields) } else { 0 };
        let len = varint::size(ms) + varint::size(seq) + names_len + alternate_size(&fields[1..]);
        let needed = self.used_bytes() + len + SLOT_BYTES;
        if needed > CHUNK_BYTES && self.slot_count > 0 {
            return false;
        }
        if needed > self.buffer.len() {
            self.resize((needed + needed / 4).min(CHUNK_BYTES));
        }
        let out = self.add_slot(len, if own_names { OWN_NAMES } else { 0 });
        let out = varint::write(varint::write(out, ms), seq);
        write_alternate(if own_names { Names::write(out, fields) } else { out }, &fields[1..]);
        true
    }

    /// The entry in `slot`, unless it was deleted.
    #[inline]
    pub fn entry(&self, slot: usize) -> Option<Entry<'_>> {
        let flags = self.slot(slot);
        (flags & DELETED == 0).then(|| {
            let (id, mut values) = self.split_id(slot);
            let names =
                if flags & OWN_NAMES == 0 { self.shared_names() } else { Names::take(&mut values) };
            Entry { id, names, values }
        })
    }

    /// The first slot whose ID does not satisfy `is_before`.
    #[inline]
    pub fn partition_point(&self, is_before: impl Fn(StreamId) -> bool) -> usize {
        let mut slots = self.slots();
        // Most searches end at the oldest or the newest entry.
        let mut probes = [slots.end - 1, slots.end.saturating_sub(2), slots.start].into_iter();
        while !slots.is_empty() {
            let probe = probes.find(|probe| slots.contains(probe));
            let probe = probe.unwrap_or(slots.start.midpoint(slots.end));
            if is_before(self.split_id(probe).0) {
                slots.start = probe + 1;
            } else {
                slots.end = probe;
            }
        }
        slots.start
    }

    /// Deletes the entry in `slot`. Slots may be renumbered.
    pub fn delete(&mut self, slot: usize) {
        let (flags, at) = (self.slot(slot) | DELETED, self.slot_offset(slot));
        Arc::make_mut(&mut self.buffer)[at..at + SLOT_BYTES].copy_from_slice(&flags.to_le_bytes());
        self.live_count -= 1;
        if !self.is_empty() {
            self.settle();
        }
    }

    /// Deletes the first `count` entries, which are not all.
    pub fn delete_oldest(&mut self, count: usize) {
        let mut live = self.slots().filter(|&slot| self.slot(slot) & DELETED == 0);
        self.first_live = live.nth(count).expect("an entry is left") as u16;
        self.live_count -= count as u16;
        self.settle();
    }

    fn settle(&mut self) {
        while self.slot(self.first_live.into()) & DELETED != 0 {
            self.first_live += 1;
        }
        if self.live_count < self.slot_count / 4 {
            self.compact();
        }
    }

    pub fn shrink_to_fit(&mut self) {
        if buffer::good_capacity(self.used_bytes()) < self.buffer.len() {
            self.resize(self.used_bytes());
        }
    }

    #[cold]
    pub fn compact(&mut self) {
        let live = || self.slots().filter(|&slot| self.slot(slot) & DELETED == 0);
        let start = self.entries_start as usize;
        let len: usize = live().map(|slot| self.entry_bytes(slot).len() + SLOT_BYTES).sum();
        let mut buffer = buffer::zeroed(buffer::good_capacity(start + len));
        Arc::make_mut(&mut buffer)[..start].copy_from_slice(&self.buffer[..start]);
        let mut compacted = Chunk::without_entries(self.base, buffer, self.entries_start);
        for slot in live() {
            let bytes = self.entry_bytes(slot);
            compacted.add_slot(bytes.len(), self.slot(slot) & OWN_NAMES).copy_from_slice(bytes);
        }
        *self = compacted;
    }

    #[cold]
    fn resize(&mut self, capacity: usize) {
        let mut resized = buffer::zeroed(buffer::good_capacity(capacity));
        let (old, new) = (&self.buffer, Arc::make_mut(&mut resized));
        let (front, back) = (self.entries_end as usize, usize::from(self.slot_count) * SLOT_BYTES);
        new[..front].copy_from_slice(&old[..front]);
        let slots_start = new.len() - back;
        new[slots_start..].copy_from_slice(&old[old.len() - back..]);
        self.buffer = resized;
    }

    /// Returns the `len` bytes of a new entry for the caller to fill.
    #[inline]
    fn add_slot(&mut self, len: usize, flags: u16) -> &mut [u8] {
        let slot = (self.entries_end - self.entries_start) as u16 | flags;
        let (at, start) = (self.slot_offset(self.slot_count.into()), self.entries_end as usize);
        self.slot_count += 1;
        self.live_count += 1;
        self.entries_end += len as u32;
        let buffer = Arc::make_mut(&mut self.buffer);
        buffer[at..at + SLOT_BYTES].copy_from_slice(&slot.to_le_bytes());
        &mut buffer[start..start + len]
    }

    #[inline]
    fn used_bytes(&self) -> usize {
        self.entries_end as usize + usize::from(self.slot_count) * SLOT_BYTES
    }

    #[inline]
    fn shared_names(&self) -> Names<'_> {
        Names::take(&mut &self.buffer[..])
    }

    #[inline]
    fn slot_offset(&self, slot: usize) -> usize {
        self.buffer.len() - (slot + 1) * SLOT_BYTES
    }

    #[inline]
    fn slot(&self, slot: usize) -> u16 {
        let at = self.slot_offset(slot);
        u16::from_le_bytes([self.buffer[at], self.buffer[at + 1]])
    }

    #[inline]
    fn entry_offset(&self, slot: usize) -> usize {
        self.entries_start as usize + usize::from(self.slot(slot) & OFFSET_MASK)
    }

    fn entry_bytes(&self, slot: usize) -> &[u8] {
        let is_last = slot + 1 == usize::from(self.slot_count);
        let end = if is_last { self.entries_end as usize } else { self.entry_offset(slot + 1) };
        &self.buffer[self.entry_offset(slot)..end]
    }

    /// The ID in `slot`, and the bytes after it.
    #[inline]
    fn split_id(&self, slot: usize) -> (StreamId, &[u8]) {
        let mut bytes = &self.buffer[self.entry_offset(slot)..];
        let (ms, seq) = (varint::read(&mut bytes), varint::read(&mut bytes));
        let seq = if ms == 0 { self.base.seq + seq } else { seq };
        (StreamId { ms: self.base.ms + ms, seq }, bytes)
    }
}
