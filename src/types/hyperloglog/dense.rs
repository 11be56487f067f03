//! The dense form: four six-bit registers in every three bytes, lowest bits first.

use super::estimate::Histogram;
use super::{Buffer, HEADER_BYTES, REGISTER_COUNT};

pub const BYTES: usize = REGISTER_COUNT / 4 * 3;

#[inline]
fn unpack_group([a, b, c]: [u8; 3]) -> [u8; 4] {
    let bits = u32::from_le_bytes([a, b, c, 0]);
    [0, 6, 12, 18].map(|shift| (bits >> shift) as u8 & 63)
}

#[inline]
fn pack_group(ranks: [u8; 4]) -> [u8; 3] {
    let [a, b, c, _] =
        ranks.iter().rfold(0, |bits, &rank| bits << 6 | u32::from(rank)).to_le_bytes();
    [a, b, c]
}

/// Raises a register to at least `rank`, and says whether it changed.
#[inline]
pub fn raise(buffer: &mut impl Buffer, index: usize, rank: u8) -> bool {
    let mut ranks = unpack_group(buffer.bytes()[HEADER_BYTES..].as_chunks().0[index / 4]);
    let changed = ranks[index % 4] < rank;
    if changed {
        ranks[index % 4] = rank;
        let at = HEADER_BYTES + index / 4 * 3;
        buffer.replace(at..at + 3, &pack_group(ranks));
    }
    changed
}

/// Raises each of `registers` to its counterpart in `packed`.
pub fn merge(packed: &[u8], registers: &mut [u8]) {
    for (&group, ranks) in packed.as_chunks().0.iter().zip(registers.as_chunks_mut::<4>().0) {
        for (rank, other) in ranks.iter_mut().zip(unpack_group(group)) {
            *rank = other.max(*rank);
        }
    }
}

pub fn pack(registers: &[u8], packed: &mut [u8]) {
    for (&ranks, group) in registers.as_chunks().0.iter().zip(packed.as_chunks_mut().0) {
        *group = pack_group(ranks);
    }
}

pub fn histogram(registers: &[u8]) -> Histogram {
    // Neighbours often have one value, and would wait for each other on a single counter.
    let mut partial = [[0; 64]; 4];
    for ranks in registers.as_chunks::<4>().0 {
        for (counts, &rank) in partial.iter_mut().zip(ranks) {
            counts[usize::from(rank & 63)] += 1;
        }
    }
    std::array::from_fn(|rank| partial.iter().map(|counts| counts[rank]).sum())
}
