//! A two-byte index entry per record, searched many at a time.
//!
//! A slot holds a hash tag and the record's length. A record's offset is the sum of the lengths
//! before it, so a search reads only the slots and the record that it is after.

use crate::util::memory::positions_of;

/// A tag, then a length. No key has the tag zero.
pub type Slot = [u8; 2];

const WINDOW_SLOTS: usize = 32;
pub const WINDOW_BYTES: usize = WINDOW_SLOTS * size_of::<Slot>();
const LANES: u64 = 0x0001_0001_0001_0001;
const LOW_BYTES: u64 = LANES * 0xff;

#[inline]
pub fn tag_of(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(1)
}

/// The total length of the records of `slots`.
#[inline]
pub fn total_len(slots: &[Slot]) -> usize {
    slots.iter().map(|&slot| u32::from(u16::from_le_bytes(slot) >> 8)).sum::<u32>() as usize
}

/// Offers `check` the index and offset of each record tagged `tag`, until it accepts one.
/// Only the first `count` of `slots` are real; the rest let a search read whole windows.
#[inline(always)]
pub fn find<T>(
    slots: &[Slot],
    count: usize,
    tag: u8,
    mut check: impl FnMut(usize, usize) -> Option<T>,
) -> Option<T> {
    let (mut index, mut offset) = (0, 0);
    while index < count
        && let Some(window) = slots[index..].first_chunk()
    {
        let mut matches = tagged(window, (count - index).min(WINDOW_SLOTS), tag);
        while matches != 0 {
            let lane = matches.trailing_zeros() as usize / size_of::<Slot>();
            if let Some(found) = check(index + lane, offset + len_before(window, lane)) {
                return Some(found);
            }
            matches &= matches - 1;
        }
        index += WINDOW_SLOTS;
        offset += len_before(window, WINDOW_SLOTS);
    }
    let requested = LANES * u64::from(tag);
    while index < count {
        let word = first_four(&slots[index..count]);
        // Lane n is the sum of lengths 0 to n.
        let ends = (word >> 8 & LOW_BYTES).wrapping_mul(LANES);
        // Adding 0xff carries out of every byte but zero.
        let mut matches = !(((word ^ requested) & LOW_BYTES) + LOW_BYTES) & LANES << 8;
        while matches != 0 {
            let lane = matches.trailing_zeros() as usize / 16;
            let start = usize::from((ends << 16 >> (16 * lane)) as u16);
            if let Some(found) = check(index + lane, offset + start) {
                return Some(found);
            }
            matches &= matches - 1;
        }
        index += 4;
        offset += (ends >> 48) as usize;
    }
    None
}

/// A bit for the first byte of each of the first `count` slots that has `tag`.
#[inline(always)]
fn tagged(window: &[Slot; WINDOW_SLOTS], count: usize, tag: u8) -> u64 {
    let parts = window.as_flattened().as_chunks().0.iter();
    let bytes = parts.rfold(0, |bits, part| bits << 16 | u64::from(positions_of(part, tag)));
    bytes & (u64::MAX / 3) >> (WINDOW_BYTES - count * size_of::<Slot>())
}

/// [`total_len`] of the first `count` slots, without a branch.
#[inline(always)]
fn len_before(window: &[Slot; WINDOW_SLOTS], count: usize) -> usize {
    /// A window of slots whose lengths count, and one of slots that are left out.
    static MASKS: [[Slot; WINDOW_SLOTS]; 2] = [[[0, 0xff]; _], [[0, 0]; _]];
    let masks = &MASKS.as_flattened()[WINDOW_SLOTS - count..][..WINDOW_SLOTS];
    let word = |slots: &[Slot], at: usize| first_four(&slots[4 * at..][..4]);
    let lanes = (0..WINDOW_SLOTS / 4).map(|at| (word(window, at) & word(masks, at)) >> 8);
    (lanes.sum::<u64>().wrapping_mul(LANES) >> 48) as usize
}

/// Up to four slots as one word, padded with slots that match no tag.
#[inline(always)]
fn first_four(slots: &[Slot]) -> u64 {
    if let Some(bytes) = slots.as_flattened().first_chunk() {
        return u64::from_le_bytes(*bytes);
    }
    let lane = |n: usize| slots.get(n).map_or(0, |&slot| u64::from(u16::from_le_bytes(slot)));
    lane(0) | lane(1) << 16 | lane(2) << 32
}
