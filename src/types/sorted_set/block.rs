//! A run of entries in order: the body of a packed sorted set, and a leaf of a large one.
//!
//! An entry is its score's length, its member's length, the score and the member. A score is
//! stored big-endian without its trailing zero bytes, so small whole numbers take two or three.

use std::cmp::Ordering;
use std::ops::Range;

use crate::types::varint;
use crate::util::memory::are_equal;

/// A member and its score, which is never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub member: &'a [u8],
    pub score: f64,
}

impl Entry<'_> {
    /// The order of a sorted set: by score, then by member.
    #[inline]
    pub fn order(&self, other: &Entry) -> Ordering {
        let by_score = self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal);
        by_score.then_with(|| self.member.cmp(other.member))
    }

    #[inline]
    pub(super) fn precedes(&self, other: &Entry) -> bool {
        self.score < other.score || (self.score == other.score && self.member < other.member)
    }

    #[inline]
    pub(super) fn stored_bytes(&self) -> usize {
        1 + self.score_bytes() + varint::item_size(self.member)
    }

    /// Fills `out`, which is [`Self::stored_bytes`] long.
    #[inline]
    pub(super) fn write(&self, out: &mut [u8]) {
        let score_bytes = self.score_bytes();
        out[0] = score_bytes as u8;
        let body = varint::write(&mut out[1..], self.member.len() as u64);
        match body.first_chunk_mut() {
            Some(word) => *word = self.score.to_be_bytes(),
            None => body[..score_bytes].copy_from_slice(&self.score.to_be_bytes()[..score_bytes]),
        }
        body[score_bytes..].copy_from_slice(self.member);
    }

    #[inline]
    fn score_bytes(&self) -> usize {
        8 - self.score.to_bits().trailing_zeros() as usize / 8
    }
}

/// Where an entry lies in its block.
pub struct Found {
    pub index: usize,
    pub bytes: Range<usize>,
    pub score: f64,
}

/// Whole entries, which it yields in order.
#[derive(Clone, Default)]
pub struct Block<'a>(pub &'a [u8]);

impl<'a> Iterator for Block<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let (&score_bytes, mut body) = self.0.split_first()?;
        let member_bytes = varint::read(&mut body) as usize;
        let word = match body.first_chunk() {
            Some(word) => u64::from_be_bytes(*word),
            None => body.iter().rfold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
        };
        let score = f64::from_bits(word & !u64::MAX.unbounded_shr(8 * u32::from(score_bytes)));
        let (entry, rest) = body.split_at(usize::from(score_bytes) + member_bytes);
        self.0 = rest;
        Some(Entry { member: &entry[score_bytes.into()..], score })
    }
}

impl<'a> Block<'a> {
    /// Members often share their length and a prefix, so their last bytes are compared first.
    #[inline]
    pub fn locate(mut self, member: &[u8]) -> Option<Found> {
        let (all, requested) = (self.0, last_word(member));
        let mask = !u64::MAX.unbounded_shr(8 * member.len().min(8) as u32);
        let (mut index, mut start) = (0, 0);
        loop {
            let entry = self.next()?;
            let end = all.len() - self.0.len();
            if last_word(&all[..end]) & mask == requested && are_equal(entry.member, member) {
                return Some(Found { index, bytes: start..end, score: entry.score });
            }
            (index, start) = (index + 1, end);
        }
    }

    /// How many leading entries satisfy `before`, and how many bytes they take.
    #[inline]
    pub fn seek(mut self, before: impl Fn(&Entry) -> bool) -> (usize, usize) {
        let (total_bytes, mut count) = (self.0.len(), 0);
        loop {
            let offset = total_bytes - self.0.len();
            match self.next() {
                Some(entry) if before(&entry) => count += 1,
                _ => return (count, offset),
            }
        }
    }

    /// What follows the first `count` entries.
    #[inline]
    pub fn after(mut self, count: usize) -> Block<'a> {
        for _ in 0..count {
            self.next();
        }
        self
    }

    /// The bytes that the entries at `indexes` take.
    #[inline]
    pub fn span(self, indexes: Range<usize>) -> Range<usize> {
        let total_bytes = self.0.len();
        let from = self.after(indexes.start);
        total_bytes - from.0.len()..total_bytes - from.after(indexes.len()).0.len()
    }
}

/// Up to eight bytes from the end, the last one highest.
#[inline(always)]
fn last_word(bytes: &[u8]) -> u64 {
    match bytes.last_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
    }
}
