//! Strings read as arrays of bits. Bit 0 is the most significant bit of the first byte.

mod field;
mod population;
mod wide;

use std::ops::Range;

pub use field::{Field, Overflow};
use wide::widest;

use crate::util::memory::prefetch;

/// Bits past the end read as zero.
#[inline]
pub fn get(bytes: &[u8], bit: u64) -> bool {
    bytes.get((bit / 8) as usize).is_some_and(|byte| byte & mask(bit) != 0)
}

/// The bit's place in its byte.
#[inline]
pub fn mask(bit: u64) -> u8 {
    0x80 >> (bit % 8)
}

/// The number of ones among `bits`, which must not pass the end.
pub fn count_ones(bytes: &[u8], bits: Range<u64>) -> u64 {
    if bits.is_empty() {
        return 0;
    }
    let bytes = &bytes[(bits.start / 8) as usize..bits.end.div_ceil(8) as usize];
    let before = bytes[0] & !(0xff >> (bits.start % 8));
    let after = bytes[bytes.len() - 1] & (0x7f >> ((bits.end - 1) % 8));
    let ones = widest(
        #[inline(always)]
        || population::count(bytes),
    );
    ones - u64::from(before.count_ones() + after.count_ones())
}

/// The first of `bits`, which must not pass the end, that equals `requested`.
pub fn position(bytes: &[u8], bits: Range<u64>, requested: bool) -> Option<u64> {
    if bits.is_empty() {
        return None;
    }
    let filler = if requested { 0 } else { 0xff };
    let mut at = (bits.start / 8) as usize;
    let mut hits = (bytes[at] ^ filler) & (0xff >> (bits.start % 8));
    if hits == 0 {
        at += 1 + first_other(&bytes[at + 1..bits.end.div_ceil(8) as usize], filler)?;
        hits = bytes[at] ^ filler;
    }
    Some(at as u64 * 8 + u64::from(hits.leading_zeros())).filter(|&bit| bit < bits.end)
}

fn first_other(bytes: &[u8], filler: u8) -> Option<usize> {
    const STRIDE: usize = 256;
    let skipped = widest(
        #[inline(always)]
        || {
            let mut skipped = 0;
            for stride in bytes.as_chunks::<STRIDE>().0 {
                if stride.iter().fold(0, |hits, byte| hits | (byte ^ filler)) != 0 {
                    break;
                }
                skipped += STRIDE;
            }
            skipped
        },
    );
    Some(skipped + bytes[skipped..].iter().position(|&byte| byte != filler)?)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Xor,
    Not,
    /// In the first source and in no other.
    Diff,
    /// In another source and not in the first.
    Diff1,
    /// In the first source and in another.
    AndOr,
    /// In exactly one source.
    One,
}

/// Sources are combined a stretch at a time, so that the result stays in the nearest cache.
const STRETCH_BYTES: usize = 1024;

/// Combines one or more sources, padding the shorter ones with zeros.
pub fn combine(operator: Operator, sources: &[&[u8]]) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    widest(
        #[inline(always)]
        || {
            while result.len() < len {
                let stretch = result.len()..len.min(result.len() + STRETCH_BYTES);
                prefetch_stretch(sources, stretch.end);
                combine_stretch(operator, sources, stretch, &mut result);
            }
        },
    );
    result
}

/// The CPU's own prefetching loses track of sources that are read by turns.
#[inline(always)]
fn prefetch_stretch(sources: &[&[u8]], start: usize) {
    const MAX_SOURCES: usize = 16;
    for source in sources.iter().take(MAX_SOURCES) {
        if let Some(stretch) = source.get(start..).and_then(<[u8]>::first_chunk::<STRETCH_BYTES>) {
            stretch.as_chunks::<64>().0.iter().for_each(prefetch);
        }
    }
}

#[repr(align(64))]
struct Aligned([u8; STRETCH_BYTES]);

/// Appends the bytes of `stretch` to `result`.
#[inline(always)]
fn combine_stretch(
    operator: Operator,
    sources: &[&[u8]],
    stretch: Range<usize>,
    result: &mut Vec<u8>,
) {
    use Operator::*;
    let Range { start, end } = stretch;
    let mut parts = sources.iter().map(|all| &all[start.min(all.len())..end.min(all.len())]);
    // These compare the first source with the union of the others.
    let first = if matches!(operator, Diff | Diff1 | AndOr) { parts.next() } else { None };
    result.extend_from_slice(parts.next().unwrap_or_default());
    result.resize(end, 0);
    let (out, first) = (&mut result[start..], first.unwrap_or_default());
    if operator == One {
        let Aligned(repeated) = &mut Aligned([0; _]);
        for part in parts {
            for ((odd, repeated), other) in out.iter_mut().zip(&mut *repeated).zip(part) {
                *repeated |= *odd & other;
                *odd ^= other;
            }
        }
        return apply(out, &repeated[..out.len()], |odd, repeated| odd & !repeated);
    }
    for part in parts {
        match operator {
            And => apply(out, part, |all, other| all & other),
            Xor => apply(out, part, |odd, other| odd ^ other),
            _ => apply(out, part, |any, other| any | other),
        }
    }
    match operator {
        Not => apply(out, first, |only, _| !only),
        Diff => apply(out, first, |any, first| first & !any),
        Diff1 => apply(out, first, |any, first| any & !first),
        AndOr => apply(out, first, |any, first| any & first),
        And | Or | Xor | One => {}
    }
}

#[inline(always)]
fn apply(out: &mut [u8], source: &[u8], operation: impl Fn(u8, u8) -> u8) {
    let (covered, padding) = out.split_at_mut(source.len());
    for (out, &byte) in covered.iter_mut().zip(source) {
        *out = operation(*out, byte);
    }
    for out in padding {
        *out = operation(*out, 0);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn counts_and_positions_agree_with_single_bits() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..400 {
            let (filler, rarity) = ([0, 0xff][rng.usize(..2)], 1 << rng.u32(..11));
            let bytes: Vec<u8> = (0..rng.usize(..2500) >> rng.u32(..8))
                .map(|_| if rng.u32(..rarity) == 0 { rng.u8(..) } else { filler })
                .collect();
            let end = rng.u64(..=bytes.len() as u64 * 8);
            let bits = rng.u64(..=end)..end;
            let ones = bits.clone().filter(|&bit| get(&bytes, bit)).count();
            assert_eq!(count_ones(&bytes, bits.clone()), ones as u64);
            for requested in [false, true] {
                let first = bits.clone().find(|&bit| get(&bytes, bit) == requested);
                assert_eq!(position(&bytes, bits.clone(), requested), first);
            }
        }
    }

    #[test]
    fn operators_agree_with_single_bits() {
        use Operator::*;
        let mut rng = Rng::with_seed(2);
        for operator in [And, Or, Xor, Not, Diff, Diff1, AndOr, One].repeat(6) {
            let count = if operator == Not { 1 } else { rng.usize(2..5) };
            let sources: Vec<Vec<u8>> = (0..count)
                .map(|_| (0..rng.usize(..10_000)).map(|_| rng.u8(..)).collect())
                .collect();
            let result = combine(operator, &sources.iter().map(Vec::as_slice).collect::<Vec<_>>());
            assert_eq!(Some(result.len()), sources.iter().map(Vec::len).max());
            for bit in (0..result.len() as u64 * 8).step_by(37) {
                let first = get(&sources[0], bit);
                let others = sources[1..].iter().filter(|source| get(source, bit)).count();
                let ones = others + usize::from(first);
                let expected = match operator {
                    And => ones == count,
                    Or => ones > 0,
                    Xor => ones % 2 == 1,
                    Not => !first,
                    Diff => first && others == 0,
                    Diff1 => !first && others > 0,
                    AndOr => first && others > 0,
                    One => ones == 1,
                };
                assert_eq!(get(&result, bit), expected, "{operator:?} at {bit}");
            }
        }
    }
}
