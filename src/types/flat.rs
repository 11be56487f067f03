//! The small form of hashes and sets: records in order, in one run of bytes.
//!
//! The bytes are the records, their [slots](super::table::slots), the number of slots as a `u16`,
//! and a [`Mark`]. A slot of length 255 says that its record goes on in the next, untagged, slot.
//! No bytes at all is an empty list.

use std::ops::Range;

use fastrand::Rng;

use super::table::slots::{self, Slot};
use crate::util::memory::are_equal;

pub const TRAILER_BYTES: usize = 3;
const CONTINUED: u8 = u8::MAX;

/// What Redis would call a hash table is still kept flat up to this size: a table costs more.
pub const TINY_SLOTS: usize = 32;
const TINY_BYTES: usize = 4096;

/// The encoding that Redis would be using. Integer sets end in their width, so 2, 4 and 8 are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Listpack = 0,
    ListpackEx = 1,
    Hashtable = 3,
}

impl Mark {
    pub fn name(self) -> &'static str {
        match self {
            Mark::Listpack => "listpack",
            Mark::ListpackEx => "listpackex",
            Mark::Hashtable => "hashtable",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Flat<'a> {
    records: &'a [u8],
    slots: &'a [Slot],
    pub mark: Mark,
}

/// Where a record is or, if empty, where one can go.
#[derive(Clone)]
pub struct Place {
    pub slots: Range<usize>,
    pub bytes: Range<usize>,
}

impl Place {
    /// The gap just before this record.
    pub fn before(&self) -> Place {
        Place {
            slots: self.slots.start..self.slots.start,
            bytes: self.bytes.start..self.bytes.start,
        }
    }
}

/// A quick hash with no secret: a flat list is short enough to search whatever the tags are.
#[inline]
pub fn tag_of(key: &[u8]) -> u8 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let seed = key.len() as u64;
    slots::tag_of(match key.last_chunk() {
        Some(&last) => {
            let words = key[..key.len() - 1].as_chunks().0.iter().copied().chain([last]);
            words.map(u64::from_le_bytes).fold(seed, mix)
        }
        None => mix(seed, key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))),
    })
}

/// Slots that a record of `len` bytes takes.
#[inline]
pub fn slots_for(len: usize) -> usize {
    len / usize::from(CONTINUED) + 1
}

/// Fills `out` with the slots of one record.
#[inline]
pub fn write_slots(out: &mut [Slot], tag: u8, len: usize) {
    let (last, others) = out.split_last_mut().expect("a record has a slot");
    others.fill([0, CONTINUED]);
    *last = [0, (len % usize::from(CONTINUED)) as u8];
    out[0][0] = tag;
}

#[inline]
pub fn trailer(slot_count: usize, mark: Mark) -> [u8; TRAILER_BYTES] {
    let [low, high] = (slot_count as u16).to_le_bytes();
    [low, high, mark as u8]
}

impl<'a> Flat<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let Some((body, &[low, high, mark])) = bytes.split_last_chunk() else {
            return Flat { records: &[], slots: &[], mark: Mark::Listpack };
        };
        let slot_bytes = usize::from(u16::from_le_bytes([low, high])) * size_of::<Slot>();
        let (records, slots) = body.split_at(body.len() - slot_bytes);
        let mark = match mark {
            0 => Mark::Listpack,
            1 => Mark::ListpackEx,
            _ => Mark::Hashtable,
        };
        Flat { records, slots: slots.as_chunks().0, mark }
    }

    #[inline]
    pub fn len(&self) -> usize {
        let is_head = |&slot: &Slot| u16::from(u16::from_le_bytes(slot) & 0xff != 0);
        self.slots.iter().map(is_head).sum::<u16>().into()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether there would be more than `count` records with `added` more.
    #[inline]
    pub fn would_exceed(&self, added: usize, count: usize) -> bool {
        self.slots.len() + added > count && self.len() + added > count
    }

    /// Whether a list with `mark` may stay flat after taking a record of `len` bytes.
    #[inline]
    pub fn has_room(&self, mark: Mark, len: usize) -> bool {
        let slot_count = self.slots.len() + slots_for(len);
        match mark {
            Mark::Hashtable => slot_count <= TINY_SLOTS && self.records.len() + len <= TINY_BYTES,
            _ => slot_count <= u16::MAX.into(),
        }
    }

    /// The gap after the last record.
    #[inline]
    pub fn end(&self) -> Place {
        let (slot, byte) = (self.slots.len(), self.records.len());
        Place { slots: slot..slot, bytes: byte..byte }
    }

    #[inline]
    pub fn at(&self, position: &Place) -> &'a [u8] {
        &self.records[position.bytes.clone()]
    }

    #[inline(always)]
    fn place(&self, first: usize, offset: usize) -> Place {
        let (mut last, mut end) = (first, offset + usize::from(self.slots[first][1]));
        while self.slots[last][1] == CONTINUED {
            last += 1;
            end += usize::from(self.slots[last][1]);
        }
        Place { slots: first..last + 1, bytes: offset..end }
    }

    /// Finds the record stored under `key`; `key_of` says which part of a record that is.
    #[inline(always)]
    pub fn find(&self, key: &[u8], key_of: impl Fn(&[u8]) -> &[u8]) -> Option<Place> {
        slots::find(self.slots, self.slots.len(), tag_of(key), |index, offset| {
            Some(self.place(index, offset))
                .filter(|position| are_equal(key_of(self.at(position)), key))
        })
    }

    pub fn random(&self, rng: &mut Rng) -> Option<Place> {
        if self.is_empty() {
            return None;
        }
        let mut draws = std::iter::repeat_with(|| rng.usize(..self.slots.len()));
        let index = draws.find(|&index| self.slots[index][0] != 0)?;
        Some(self.place(index, slots::total_len(&self.slots[..index])))
    }

    #[inline]
    pub fn iter(&self) -> Iter<'a> {
        Iter { flat: *self, slot: 0, offset: 0 }
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    flat: Flat<'a>,
    slot: usize,
    offset: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = (Place, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.flat.slots.get(self.slot)?;
        let position = self.flat.place(self.slot, self.offset);
        (self.slot, self.offset) = (position.slots.end, position.bytes.end);
        let record = self.flat.at(&position);
        Some((position, record))
    }
}
