//! LZF, the compression that RDB applies to strings.
//!
//! A stream is a series of runs. A control byte below 32 is followed by that many literal bytes
//! plus one. Any other holds a length in its top three bits (7: add the next byte) and the high
//! bits of a distance, whose low byte follows: copy length + 2 bytes from distance + 1 back.

use super::input::Input;
use crate::formats::error::{Result, ensure};

const MAX_LITERALS: usize = 32;
const MAX_DISTANCE: usize = 1 << 13;
const MIN_MATCH: usize = 3;
const MAX_MATCH: usize = 2 + 7 + 255;
const TABLE_BITS: u32 = 12;

/// Replaces `out` with the expansion of `packed`, which must be `len` bytes long.
pub fn decompress(mut packed: &[u8], len: usize, out: &mut Vec<u8>) -> Result<()> {
    const WRONG_LENGTH: &str = "a compressed string does not have its stated length";
    out.clear();
    // `len` is untrusted, so beyond this the buffer grows only with the real output.
    out.reserve(len.min(1 << 16));
    while !packed.is_empty() {
        let control = usize::from(packed.byte()?);
        if control < MAX_LITERALS {
            out.extend_from_slice(packed.bytes(control + 1)?);
        } else {
            let extra = if control >> 5 == 7 { packed.byte()? } else { 0 };
            let mut left = (control >> 5) + usize::from(extra) + 2;
            let distance = ((control & 0x1f) << 8 | usize::from(packed.byte()?)) + 1;
            ensure(distance <= out.len(), "a compressed string refers to before its start")?;
            let from = out.len() - distance;
            while left > 0 {
                let step = left.min(out.len() - from);
                out.extend_from_within(from..from + step);
                left -= step;
            }
        }
        ensure(out.len() <= len, WRONG_LENGTH)?;
    }
    ensure(out.len() == len, WRONG_LENGTH)
}

/// Finds matches through a table of the last position of each four-byte sequence.
///
/// The table is never cleared, which would cost more than compressing a short string. Positions
/// keep increasing from one string to the next, so those of earlier strings are out of range.
pub struct Compressor {
    last_seen: Box<[u32; 1 << TABLE_BITS]>,
    origin: u32,
}

impl Default for Compressor {
    fn default() -> Self {
        Compressor { last_seen: Box::new([0; 1 << TABLE_BITS]), origin: 1 }
    }
}

impl Compressor {
    /// Replaces `out` with the compressed form of `text`. Returns false if that exceeds `max_len`
    /// bytes.
    pub fn compress(&mut self, text: &[u8], max_len: usize, out: &mut Vec<u8>) -> bool {
        out.clear();
        let origin = self.origin;
        self.origin = origin.wrapping_add(text.len() as u32);
        let (mut at, mut literals_from) = (0, 0);
        while let Some(word) = text.get(at..).and_then(<[u8]>::first_chunk::<4>) {
            let hash = u32::from_le_bytes(*word).wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS);
            let position = origin.wrapping_add(at as u32);
            let seen = std::mem::replace(&mut self.last_seen[hash as usize], position);
            let distance = position.wrapping_sub(seen) as usize;
            let reachable = (1..=at.min(MAX_DISTANCE)).contains(&distance);
            let len =
                if reachable { common_prefix(&text[at - distance..], &text[at..]) } else { 0 };
            if len < MIN_MATCH {
                // Skips ahead faster in data that do not compress.
                at += 1 + ((at - literals_from) >> 4).min(32);
                continue;
            }
            push_literals(&text[literals_from..at], out);
            push_match(len, distance, out);
            at += len;
            literals_from = at;
        }
        if out.len() + text.len() - literals_from > max_len {
            return false;
        }
        push_literals(&text[literals_from..], out);
        out.len() <= max_len
    }
}

fn common_prefix(earlier: &[u8], later: &[u8]) -> usize {
    let later = &later[..later.len().min(MAX_MATCH)];
    let words = earlier.as_chunks::<8>().0.iter().zip(later.as_chunks::<8>().0);
    let len = 8 * words.take_while(|(a, b)| a == b).count();
    len + earlier[len..].iter().zip(&later[len..]).take_while(|(a, b)| a == b).count()
}

fn push_literals(literals: &[u8], out: &mut Vec<u8>) {
    for run in literals.chunks(MAX_LITERALS) {
        out.push(run.len() as u8 - 1);
        out.extend_from_slice(run);
    }
}

fn push_match(len: usize, distance: usize, out: &mut Vec<u8>) {
    let (len, distance) = (len - 2, distance - 1);
    out.push((len.min(7) << 5 | distance >> 8) as u8);
    if len >= 7 {
        out.push((len - 7) as u8);
    }
    out.push(distance as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_with_one_table() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut compressor, mut packed, mut text) = (Compressor::default(), vec![], vec![]);
        for round in 0..300 {
            let (len, letters) =
                (rng.usize(..if round % 30 == 0 { 30_000 } else { 600 }), rng.u8(..9));
            let original: Vec<u8> = (0..len).map(|_| rng.u8(..=letters)).collect();
            assert!(compressor.compress(&original, usize::MAX, &mut packed));
            assert!(letters > 0 || packed.len() < 10 + len / 40);
            decompress(&packed, len, &mut text).unwrap();
            assert_eq!(text, original);
        }
    }

    #[test]
    fn refuses_false_claims_without_allocating_for_them() {
        let mut out = Vec::new();
        assert!(decompress(b"\x00a\xe0\x00\x00", usize::MAX, &mut out).is_err());
        assert!(out.capacity() <= 1 << 16);
        assert!(decompress(b"\x00a\xe0\x00\x00", 9, &mut out).is_err());
        assert!(decompress(b"\x00a\x20\x01", 4, &mut out).is_err());
        decompress(b"\x00a\xe0\x00\x00", 10, &mut out).unwrap();
        assert_eq!(out, b"aaaaaaaaaa");
    }
}
