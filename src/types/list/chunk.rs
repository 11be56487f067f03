//! One run of a large list, with spare room on both sides so that its ends move without copying.

use std::ops::Range;
use std::sync::Arc;

use super::End;
use super::run::{Run, Tally};
use crate::types::buffer::{self, CHUNK_BYTES};

#[derive(Clone)]
pub struct Chunk {
    buffer: Arc<[u8]>,
    used: Range<usize>,
    tally: Tally,
    /// The place of its first element, on a scale that pushes and pops leave alone.
    pub position: i64,
}

impl Chunk {
    pub fn defragment(&mut self) -> usize {
        buffer::defragment(&mut self.buffer)
    }

    /// An empty chunk with about `room` bytes, all at the end where it will grow.
    pub fn empty(room: usize, growing: End, position: i64) -> Chunk {
        let buffer = buffer::zeroed(buffer::good_capacity(room + 1));
        let start = if growing == End::Head { buffer.len() - 1 } else { 0 };
        Chunk { buffer, used: start..start + 1, tally: Tally::default(), position }
    }

    pub fn from_run(run: &[u8], tally: Tally) -> Chunk {
        let mut chunk = Chunk::empty(run.len() - 1, End::Tail, 0);
        chunk.splice(0..1, run.len(), tally).copy_from_slice(run);
        chunk
    }

    pub fn heap_bytes(&self) -> usize {
        buffer::heap_bytes(&self.buffer)
    }

    pub fn end_position(&self) -> i64 {
        self.position + self.tally.count as i64
    }

    /// Whether `len` more bytes belong here. A nearly full chunk is not worth moving for them.
    #[inline]
    pub fn accepts(&self, end: End, len: usize) -> bool {
        let room = match end {
            End::Head => self.used.start,
            End::Tail => self.buffer.len() - self.used.end,
        };
        len <= room || self.used.len() + len <= CHUNK_BYTES / 8 * 7
    }

    pub fn shrink_to_fit(&mut self) {
        if buffer::good_capacity(self.used.len()) < self.buffer.len() {
            *self = Chunk { position: self.position, ..Chunk::from_run(self.bytes(), self.tally) };
        }
    }

    /// Moves the later half of the elements to a new chunk.
    pub fn split(&mut self) -> Chunk {
        let (mut later, count) = (self.clone(), self.tally.count);
        later.remove(End::Head, count / 2);
        later.position += (count / 2) as i64;
        later.shrink_to_fit();
        self.remove(End::Tail, count - count / 2);
        self.shrink_to_fit();
        later
    }

    pub fn append(&mut self, later: &Chunk) {
        let last = self.used.len() - 1;
        let (left_tag, run) = (self.bytes()[last], later.bytes());
        let out = self.splice(last..last + 1, run.len(), self.tally + later.tally);
        out.copy_from_slice(run);
        out[0] ^= left_tag;
    }

    /// Does a splice in a new buffer, with most of the spare room at the end that ran out.
    #[cold]
    fn relocate(&mut self, range: Range<usize>, len: usize, growing: End) {
        let total = self.used.len() - range.len() + len;
        let requested = (total + total / 8).min(CHUNK_BYTES).max(total);
        let mut moved = buffer::zeroed(buffer::good_capacity(requested));
        let spare = moved.len() - total;
        let start = match growing {
            End::Head => spare - (self.buffer.len() - self.used.end).min(spare / 2),
            End::Tail => self.used.start.min(spare / 2),
        };
        let (old, new) = (self.bytes(), &mut Arc::make_mut(&mut moved)[start..start + total]);
        new[..range.start].copy_from_slice(&old[..range.start]);
        new[range.start + len..].copy_from_slice(&old[range.end..]);
        (self.buffer, self.used) = (moved, start..start + total);
    }
}

impl Run for Chunk {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.used.clone()]
    }

    #[inline]
    fn tally(&self) -> Tally {
        self.tally
    }

    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize, tally: Tally) -> &mut [u8] {
        self.tally = tally;
        let Range { start, end } = self.used;
        let (before, after) = (range.start, self.used.len() - range.end);
        let total = before + len + after;
        let (fits_head, fits_tail) = (total <= end, start + total <= self.buffer.len());
        // The shorter side moves. With one gap byte on neither side, whichever has the room.
        let side =
            if before < after || (before == after && fits_head) { End::Head } else { End::Tail };
        let (moving, to) = match side {
            End::Head if fits_head => {
                self.used.start = end - total;
                (start..start + before, end - total)
            }
            End::Tail if fits_tail => {
                self.used.end = start + total;
                (end - after..end, start + before + len)
            }
            _ => {
                self.relocate(range, len, side);
                (0..0, 0)
            }
        };
        let buffer = Arc::make_mut(&mut self.buffer);
        if !moving.is_empty() && moving.start != to {
            buffer.copy_within(moving, to);
        }
        &mut buffer[self.used.start + before..][..len]
    }
}
