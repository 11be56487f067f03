//! A list as a queue of chunks: constant time at the ends, logarithmic to reach an index.

use std::collections::VecDeque;

use super::End;
use super::chunk::Chunk;
use super::run::{Run, Tally};
use crate::types::buffer::CHUNK_BYTES;
use crate::types::{Element, HeapValue, directory};

#[derive(Clone, Default)]
pub struct LargeList {
    /// None is empty.
    pub(super) chunks: VecDeque<Chunk>,
    pub(super) tally: Tally,
    pub(super) is_quicklist: bool,
    buffer_bytes: usize,
}

impl HeapValue for LargeList {
    fn heap_bytes(&self) -> usize {
        self.buffer_bytes + directory::heap_bytes(&self.chunks)
    }
}

impl LargeList {
    pub fn defragment(&mut self, part: usize) -> Option<usize> {
        self.chunks.get_mut(part).map(Chunk::defragment)
    }

    pub(super) fn from_run(run: &[u8], tally: Tally, is_quicklist: bool) -> Self {
        let mut list = LargeList { is_quicklist, ..LargeList::default() };
        if tally.count > 0 {
            list.attach(0, Chunk::from_run(run, tally));
        }
        list
    }

    /// Hands over the elements from head to tail, releasing each chunk when it is done.
    pub fn consume<E>(self, mut visit: impl FnMut(Element) -> Result<(), E>) -> Result<(), E> {
        self.chunks
            .into_iter()
            .try_for_each(|chunk| super::Walk::over(chunk.bytes()).try_for_each(&mut visit))
    }

    /// The chunk that holds element `index`, and the index within it.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        let first = &self.chunks[0];
        if index < first.tally().count {
            return (0, index);
        }
        let position = first.position + index as i64;
        let mut at = self.chunks.len() - 1;
        if position < self.chunks[at].position {
            at = self.chunks.partition_point(|chunk| chunk.position <= position) - 1;
        }
        (at, (position - self.chunks[at].position) as usize)
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, element: Element) {
        let len = element.body_len() + 1;
        if !self.chunks.get(self.outermost(end)).is_some_and(|chunk| chunk.accepts(end, len)) {
            self.extend(end, len);
        }
        self.edit(self.outermost(end), |chunk| {
            chunk.push(end, element);
            chunk.position -= i64::from(end == End::Head);
        });
    }

    /// `index` is that of an element.
    pub(super) fn put(&mut self, index: usize, element: Element, overwrite: bool) {
        let (at, index) = self.locate(index);
        self.edit(at, |chunk| chunk.put(index, element, overwrite));
        if !overwrite {
            self.chunks.range_mut(..=at).for_each(|chunk| chunk.position -= 1);
        }
        self.split_if_oversized(at);
        self.compact(at);
    }

    /// `count` is at most the length.
    #[inline]
    pub(super) fn remove(&mut self, end: End, mut count: usize) {
        while count > 0 {
            let at = self.outermost(end);
            if count < self.chunks[at].tally().count {
                return self.edit(at, |chunk| {
                    chunk.remove(end, count);
                    chunk.position += if end == End::Head { count as i64 } else { 0 };
                });
            }
            count -= self.detach(at).tally().count;
        }
    }

    pub(super) fn remove_matches(&mut self, from: End, unwanted: Element, limit: usize) -> usize {
        let (mut removed, mut visited, chunk_count) = (0, 0, self.chunks.len());
        while removed < limit && visited < chunk_count {
            let at = if from == End::Head { visited } else { chunk_count - 1 - visited };
            removed += self.edit(at, |chunk| chunk.remove_matches(from, unwanted, limit - removed));
            visited += 1;
        }
        if removed > 0 {
            let first = if from == End::Head { 0 } else { chunk_count - visited };
            self.renumber(from, visited);
            (first..first + visited).rev().for_each(|at| self.compact(at));
        }
        removed
    }

    /// Closes the `count` chunks nearest to `end` up to the others, which keep their positions.
    fn renumber(&mut self, end: End, count: usize) {
        let last = self.chunks.len() - 1;
        for depth in (0..count.min(last)).rev() {
            if end == End::Head {
                let len = self.chunks[depth].tally().count as i64;
                self.chunks[depth].position = self.chunks[depth + 1].position - len;
            } else {
                let at = last - depth;
                self.chunks[at].position = self.chunks[at - 1].end_position();
            }
        }
    }

    fn split_if_oversized(&mut self, at: usize) {
        let chunk = &self.chunks[at];
        if chunk.bytes().len() > CHUNK_BYTES && chunk.tally().count > 1 {
            let later = self.edit(at, Chunk::split);
            self.attach(at + 1, later);
            self.split_if_oversized(at + 1);
            self.split_if_oversized(at);
        }
    }

    /// Gives back the room that an edit in the middle has freed in chunk `at`.
    fn compact(&mut self, at: usize) {
        let len = self.chunks[at].bytes().len();
        if self.chunks[at].tally().count == 0 {
            self.detach(at);
        } else if self
            .chunks
            .get(at + 1)
            .is_some_and(|later| len + later.bytes().len() <= CHUNK_BYTES / 2)
        {
            let later = self.detach(at + 1);
            self.edit(at, |chunk| chunk.append(&later));
        }
        if self.chunks.get(at).is_some_and(|chunk| chunk.bytes().len() < chunk.heap_bytes() / 2) {
            self.edit(at, Chunk::shrink_to_fit);
        }
    }

    /// Adds a chunk at `end`, for an element of `len` bytes.
    #[cold]
    fn extend(&mut self, end: End, len: usize) {
        let mut position = 0;
        if !self.chunks.is_empty() {
            position = self.edit(self.outermost(end), |full| {
                full.shrink_to_fit();
                if end == End::Head { full.position } else { full.end_position() }
            });
        }
        // Only a long list can afford a whole chunk of spare room.
        let room = (self.buffer_bytes / 8).min(CHUNK_BYTES - 1).max(len);
        let at = if end == End::Head { 0 } else { self.chunks.len() };
        self.attach(at, Chunk::empty(room, end, position));
    }

    #[inline]
    fn outermost(&self, end: End) -> usize {
        if end == End::Head { 0 } else { self.chunks.len().saturating_sub(1) }
    }

    /// Every change to a chunk goes through here, to keep the totals.
    #[inline]
    fn edit<R>(&mut self, at: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let chunk = &mut self.chunks[at];
        let (tally, heap_bytes) = (chunk.tally(), chunk.heap_bytes());
        let result = change(chunk);
        self.tally = self.tally - tally + chunk.tally();
        self.buffer_bytes = self.buffer_bytes - heap_bytes + chunk.heap_bytes();
        result
    }

    fn attach(&mut self, at: usize, chunk: Chunk) {
        self.tally = self.tally + chunk.tally();
        self.buffer_bytes += chunk.heap_bytes();
        directory::make_room(&mut self.chunks);
        self.chunks.insert(at, chunk);
    }

    fn detach(&mut self, at: usize) -> Chunk {
        let chunk = self.chunks.remove(at).expect("the chunk exists");
        self.tally = self.tally - chunk.tally();
        self.buffer_bytes -= chunk.heap_bytes();
        directory::release_room(&mut self.chunks);
        chunk
    }
}
