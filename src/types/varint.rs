//! LEB128 lengths, and the length-prefixed byte strings that packed values are made of.
//!
//! These read only what they wrote, so malformed input is a bug and panics.

/// Bytes that [`write`] uses for `value`.
#[inline]
pub fn size(value: u64) -> usize {
    (70 - (value | 1).leading_zeros() as usize) / 7
}

/// Writes `value` at the start of `out` and returns the rest of `out`.
#[inline]
pub fn write(out: &mut [u8], mut value: u64) -> &mut [u8] {
    let mut at = 0;
    while value >= 0x80 {
        out[at] = value as u8 | 0x80;
        value >>= 7;
        at += 1;
    }
    out[at] = value as u8;
    &mut out[at + 1..]
}

/// Takes a number off the front of `bytes`.
#[inline]
pub fn read(bytes: &mut &[u8]) -> u64 {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes[0];
        *bytes = &bytes[1..];
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}

/// Bytes that `item` takes with its length before it.
#[inline]
pub fn item_size(item: &[u8]) -> usize {
    size(item.len() as u64) + item.len()
}

/// Takes a length-prefixed item off the front of `bytes`.
#[inline]
pub fn read_item<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = read(bytes) as usize;
    let (item, rest) = bytes.split_at(len);
    *bytes = rest;
    item
}
