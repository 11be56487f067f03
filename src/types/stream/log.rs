//! A stream's entries in ID order, and the counters from which a group's lag is worked out.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use super::StreamId;
use super::chunk::{Chunk, Entry};
use super::nodes::{Limits, Node, Nodes};
use crate::types::buffer::CHUNK_BYTES;
use crate::types::{Element, directory};
use crate::util::memory::prefetch;

#[derive(Clone, Default)]
pub struct Log {
    /// None is empty.
    chunks: VecDeque<Chunk>,
    pub(super) nodes: Nodes,
    len: u64,
    buffer_bytes: usize,
    first_id: StreamId,
    /// The ID last appended.
    appended_id: StreamId,
    /// No entry is above it, and the next one must be.
    pub last_id: StreamId,
    /// The highest ID deleted other than by trimming.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

impl Log {
    pub fn defragment(&mut self, part: usize) -> Option<usize> {
        self.chunks.get_mut(part).map(Chunk::defragment)
    }

    pub(super) const EMPTY: Log = Log {
        chunks: VecDeque::new(),
        nodes: Nodes::EMPTY,
        len: 0,
        buffer_bytes: 0,
        first_id: StreamId::MIN,
        appended_id: StreamId::MIN,
        last_id: StreamId::MIN,
        max_deleted_id: StreamId::MIN,
        entries_added: 0,
    };

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The ID of the oldest entry; 0-0 without one.
    pub fn first_id(&self) -> StreamId {
        self.first_id
    }

    /// The runs of entries that Redis would keep in one listpack each, oldest first.
    pub fn nodes(&self) -> &VecDeque<Node> {
        &self.nodes.list
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.buffer_bytes + directory::heap_bytes(&self.chunks) + self.nodes.heap_bytes()
    }

    pub(super) fn prefetch_fields(&self) {
        prefetch(&self.chunks);
        prefetch(&self.nodes);
        prefetch(&self.last_id);
        prefetch(&self.entries_added);
    }

    /// Starts fetching what appending and trimming touch.
    pub(super) fn prefetch_ends(&self) {
        self.nodes.list.back().inspect(|&node| prefetch(node));
        self.chunks.back().inspect(|chunk| chunk.prefetch());
        if self.chunks.len() > 1 {
            self.chunks[0].prefetch();
        }
    }

    /// Adds an entry above all others. `fields` alternates names and values, one pair or more.
    #[inline]
    pub fn append(&mut self, id: StreamId, fields: &[Element], limits: Limits) {
        debug_assert!(self.is_empty() || id > self.last_id);
        // XSETID can take IDs back below trimmed entries, which a chunk must keep in order.
        if id <= self.appended_id {
            self.forget_deleted_tail();
        }
        self.nodes.append(id, fields, limits);
        let last = self.chunks.len().checked_sub(1);
        if !last.is_some_and(|last| self.edit(last, |chunk| chunk.append(id, fields))) {
            self.add_chunk(id, fields);
        }
        if self.is_empty() {
            self.first_id = id;
        }
        self.len += 1;
        self.entries_added = self.entries_added.wrapping_add(1);
        (self.last_id, self.appended_id) = (id, id);
    }

    /// Makes the next entry start a node, as it did in a file being loaded.
    pub fn end_node(&mut self) {
        self.nodes.end_node();
    }

    pub fn get(&self, id: StreamId) -> Option<Entry<'_>> {
        self.find(id).and_then(|(at, slot)| self.chunks[at].entry(slot))
    }

    /// The entries within `ids`, oldest first.
    #[inline]
    pub fn range(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = Entry<'_>> + Clone {
        let (start, end) = ids.into_inner();
        let (at, slots) = self.seek(|id| id < start);
        let slots = slots.end..self.chunks.get(at).map_or(0, |chunk| chunk.slots().end);
        Cursor::<false> { chunks: &self.chunks, at, slots }.take_while(move |entry| entry.id <= end)
    }

    /// The entries within `ids`, newest first.
    #[inline]
    pub fn range_reversed(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = Entry<'_>> {
        let (start, end) = ids.into_inner();
        let (at, slots) = self.seek(|id| id <= end);
        Cursor::<true> { chunks: &self.chunks, at, slots }
            .take_while(move |entry| entry.id >= start)
    }

    /// The entries above `id`, oldest first.
    #[inline]
    pub fn after(&self, id: StreamId) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.range(id.successor().map_or(StreamId::MAX..=StreamId::MIN, |id| id..=StreamId::MAX))
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        self.chunks.front().and_then(|chunk| chunk.entry(chunk.slots().start))
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.chunks.back()?.slots().rev().find_map(|slot| self.chunks.back()?.entry(slot))
    }

    /// Deletes an entry as XDEL does, and tells whether it was there.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let Some(node) = self.discard(id) else { return false };
        self.nodes.remove_if_empty(node);
        self.max_deleted_id = self.max_deleted_id.max(id);
        true
    }

    /// Deletes an entry as trimming does, and tells which node had it.
    pub(super) fn discard(&mut self, id: StreamId) -> Option<usize> {
        let (at, slot) = self.find(id)?;
        self.edit(at, |chunk| chunk.delete(slot));
        if self.chunks[at].is_empty() {
            self.remove_chunk(at);
        }
        self.len -= 1;
        if id == self.first_id {
            self.refresh_first_id();
        }
        Some(self.nodes.delete(id))
    }

    /// Trims away the entries of the oldest node.
    pub(super) fn discard_first_node(&mut self) {
        let Some(&node) = self.nodes.list.front() else { return };
        let mut left = node.len as usize;
        while left > 0 {
            if self.chunks[0].len() <= left {
                left -= self.chunks[0].len();
                self.remove_chunk(0);
            } else {
                self.edit(0, |chunk| chunk.delete_oldest(left));
                left = 0;
            }
        }
        self.nodes.remove(0);
        self.len -= u64::from(node.len);
        self.refresh_first_id();
    }

    /// How many entries had been added when `id` was, where the counters can tell.
    pub fn entries_up_to(&self, id: StreamId) -> Option<u64> {
        if self.entries_added == 0 || (self.is_empty() && id <= self.last_id) {
            return Some(self.entries_added);
        }
        if id != StreamId::MIN && id < self.max_deleted_id {
            return None;
        }
        if id >= self.last_id {
            return (id == self.last_id).then_some(self.entries_added);
        }
        let is_unbroken =
            self.max_deleted_id == StreamId::MIN || self.max_deleted_id < self.first_id;
        let trimmed = self.entries_added.wrapping_sub(self.len);
        (is_unbroken && id <= self.first_id)
            .then_some(trimmed.wrapping_add(u64::from(id == self.first_id)))
    }

    /// Whether an entry at or above `id` may have been deleted.
    pub(super) fn has_holes_from(&self, id: StreamId) -> bool {
        !self.is_empty() && self.max_deleted_id != StreamId::MIN && id <= self.max_deleted_id
    }

    /// The last chunk that starts with an ID that `is_before`, and its slots that have one.
    #[inline]
    fn seek(&self, is_before: impl Fn(StreamId) -> bool) -> (usize, Range<usize>) {
        let Some(last) = self.chunks.back() else { return (0, 0..0) };
        let at = if is_before(last.base) {
            self.chunks.len() - 1
        } else if self.chunks.get(1).is_none_or(|second| !is_before(second.base)) {
            0
        } else {
            self.chunks.partition_point(|chunk| is_before(chunk.base)) - 1
        };
        let chunk = &self.chunks[at];
        (at, chunk.slots().start..chunk.partition_point(is_before))
    }

    fn find(&self, requested: StreamId) -> Option<(usize, usize)> {
        let (at, slot) = if requested == self.first_id {
            (0, self.chunks.front()?.slots().start)
        } else {
            let (at, mut slots) = self.seek(|id| id <= requested);
            (at, slots.next_back()?)
        };
        (self.chunks[at].entry(slot)?.id == requested).then_some((at, slot))
    }

    fn refresh_first_id(&mut self) {
        self.first_id = self.first().map_or(StreamId::MIN, |entry| entry.id);
    }

    #[cold]
    fn forget_deleted_tail(&mut self) {
        while self.nodes.list.pop_back_if(|node| node.len == 0).is_some() {}
        let Some(last_id) = self.last().map(|entry| entry.id) else { return };
        self.edit(self.chunks.len() - 1, Chunk::compact);
        if let Some(node) = self.nodes.list.back_mut() {
            node.last_id = last_id;
        }
    }

    #[cold]
    fn add_chunk(&mut self, id: StreamId, fields: &[Element]) {
        if let Some(last) = self.chunks.len().checked_sub(1) {
            self.edit(last, Chunk::shrink_to_fit);
        }
        // Only a long stream can afford a whole chunk of spare room.
        let chunk = Chunk::new(id, fields, (self.buffer_bytes / 4).min(CHUNK_BYTES));
        self.buffer_bytes += chunk.heap_bytes();
        directory::make_room(&mut self.chunks);
        self.chunks.push_back(chunk);
    }

    fn remove_chunk(&mut self, at: usize) {
        self.buffer_bytes -= self.chunks.remove(at).map_or(0, |chunk| chunk.heap_bytes());
        directory::release_room(&mut self.chunks);
    }

    #[inline]
    fn edit<R>(&mut self, at: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let chunk = &mut self.chunks[at];
        self.buffer_bytes -= chunk.heap_bytes();
        let result = change(chunk);
        self.buffer_bytes += chunk.heap_bytes();
        result
    }
}

/// Yields the entries in `slots` of chunk `at`, then those of the chunks beyond it.
#[derive(Clone)]
struct Cursor<'a, const REVERSED: bool> {
    chunks: &'a VecDeque<Chunk>,
    at: usize,
    slots: Range<usize>,
}

impl<'a, const REVERSED: bool> Iterator for Cursor<'a, REVERSED> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        loop {
            match if REVERSED { self.slots.next_back() } else { self.slots.next() } {
                Some(slot) => {
                    if let Some(entry) = self.chunks[self.at].entry(slot) {
                        return Some(entry);
                    }
                }
                None => {
                    self.at = if REVERSED { self.at.checked_sub(1)? } else { self.at + 1 };
                    self.slots = self.chunks.get(self.at)?.slots();
                }
            }
        }
    }
}
