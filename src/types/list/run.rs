//! A run of elements in contiguous bytes, walkable both ways at a cost of one byte an element.
//!
//! Bodies alternate with *gap* bytes, and a run opens and closes with one. A gap holds the XOR of
//! the tags on its two sides (zero beyond the ends), so whoever knows one tag learns the other.

use std::ops::{Add, Range, Sub};

use super::End;
use crate::types::Element;

/// A place between elements.
#[derive(Clone, Copy)]
pub struct Gap {
    pub at: usize,
    left_tag: u8,
}

impl Gap {
    #[inline]
    pub fn at_end(run: &[u8], end: End) -> Gap {
        match end {
            End::Head => Gap { at: 0, left_tag: 0 },
            End::Tail => Gap { at: run.len() - 1, left_tag: run[run.len() - 1] },
        }
    }

    /// The gap with `index` elements before it, in a run of `count`.
    #[inline]
    pub fn before(run: &[u8], index: usize, count: usize) -> Gap {
        let (from, steps) =
            if index <= count / 2 { (End::Head, index) } else { (End::Tail, count - index) };
        let mut gap = Gap::at_end(run, from);
        for _ in 0..steps {
            gap.step(run, from);
        }
        gap
    }

    /// Moves over one element, away from the end `from`.
    #[inline(always)]
    pub fn step<'a>(&mut self, run: &'a [u8], from: End) -> Option<Element<'a>> {
        match from {
            End::Head if self.at + 1 == run.len() => None,
            End::Head => {
                let tag = self.right_tag(run);
                let (element, len) = Element::decode(tag, &run[self.at + 1..]);
                *self = Gap { at: self.at + 1 + len, left_tag: tag };
                Some(element)
            }
            End::Tail if self.at == 0 => None,
            End::Tail => {
                let tag = self.left_tag;
                let at = self.at - 1 - Element::last_body_len(tag, &run[..self.at]);
                *self = Gap { at, left_tag: run[at] ^ tag };
                Some(Element::decode(tag, &run[at + 1..]).0)
            }
        }
    }

    #[inline]
    fn right_tag(self, run: &[u8]) -> u8 {
        run[self.at] ^ self.left_tag
    }
}

/// How much some elements amount to.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: usize,
    pub listpack_bytes: usize,
}

impl Tally {
    /// What Redis reckons for `text` when it picks an encoding.
    #[inline]
    pub fn of_bare(text: &[u8]) -> Tally {
        Tally { count: 1, listpack_bytes: text.len() }
    }

    #[inline]
    pub fn of(element: Element) -> Tally {
        Tally { count: 1, listpack_bytes: element.listpack_bytes() }
    }
}

impl Add for Tally {
    type Output = Tally;

    fn add(self, other: Tally) -> Tally {
        let listpack_bytes = self.listpack_bytes + other.listpack_bytes;
        Tally { count: self.count + other.count, listpack_bytes }
    }
}

impl Sub for Tally {
    type Output = Tally;

    fn sub(self, other: Tally) -> Tally {
        let listpack_bytes = self.listpack_bytes - other.listpack_bytes;
        Tally { count: self.count - other.count, listpack_bytes }
    }
}

/// The edits of a run, over whatever holds its bytes.
pub trait Run {
    fn bytes(&self) -> &[u8];

    fn tally(&self) -> Tally;

    /// Replaces `range` with `len` bytes for the caller to fill, which brings the run to `tally`.
    fn splice(&mut self, range: Range<usize>, len: usize, tally: Tally) -> &mut [u8];

    #[inline]
    fn push(&mut self, end: End, element: Element) {
        let gap = Gap::at_end(self.bytes(), end);
        self.replace(gap, gap, Tally::default(), Some(element));
    }

    /// Puts `element` at `index`: before the one there, or in its place.
    fn put(&mut self, index: usize, element: Element, overwrite: bool) {
        let start = Gap::before(self.bytes(), index, self.tally().count);
        let (stop, old) = self.measure(start, End::Head, overwrite.into());
        self.replace(start, stop, old, Some(element));
    }

    #[inline]
    fn remove(&mut self, end: End, count: usize) {
        let outer = Gap::at_end(self.bytes(), end);
        let (inner, old) = self.measure(outer, end, count);
        let (start, stop) = if end == End::Head { (outer, inner) } else { (inner, outer) };
        self.replace(start, stop, old, None);
    }

    /// Removes up to `limit` copies of `unwanted`, those nearest to `from`, and counts them.
    fn remove_matches(&mut self, from: End, unwanted: Element, limit: usize) -> usize {
        let mut gap = Gap::at_end(self.bytes(), from);
        let mut removed = 0;
        while removed < limit {
            let behind = gap;
            let Some(element) = gap.step(self.bytes(), from) else { break };
            if element == unwanted {
                let (start, stop) = if from == End::Head { (behind, gap) } else { (gap, behind) };
                self.replace(start, stop, Tally::of(unwanted), None);
                gap = start;
                removed += 1;
            }
        }
        removed
    }

    /// Steps over `count` elements: the gap reached, and what they amount to.
    #[inline]
    fn measure(&self, mut gap: Gap, from: End, count: usize) -> (Gap, Tally) {
        let run = self.bytes();
        let passed = std::iter::from_fn(|| gap.step(run, from)).take(count);
        let tally = passed.map(Tally::of).fold(Tally::default(), Tally::add);
        (gap, tally)
    }

    /// Swaps the elements between two gaps, which amount to `old`, for `new`.
    #[inline]
    fn replace(&mut self, start: Gap, stop: Gap, old: Tally, new: Option<Element>) {
        let (left_tag, right_tag) = (start.left_tag, stop.right_tag(self.bytes()));
        let (range, rest) = (start.at..stop.at + 1, self.tally() - old);
        let Some(element) = new else {
            self.splice(range, 1, rest)[0] = left_tag ^ right_tag;
            return;
        };
        let len = element.body_len();
        let out = self.splice(range, len + 2, rest + Tally::of(element));
        let tag = element.encode(&mut out[1..=len]);
        out[0] = left_tag ^ tag;
        out[len + 1] = tag ^ right_tag;
    }
}
