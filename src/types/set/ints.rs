//! A small set of integers: the values in order, all of one width, and then that width as a byte.
//!
//! No bytes at all is an empty set.

use std::slice::ChunksExact;

#[derive(Clone, Copy)]
pub struct Ints<'a> {
    values: &'a [u8],
    pub width: usize,
}

/// The narrowest of 2, 4 and 8 bytes that holds `value`.
#[inline]
pub fn width_of(value: i64) -> usize {
    match value {
        -0x8000..0x8000 => 2,
        -0x8000_0000..0x8000_0000 => 4,
        _ => 8,
    }
}

pub fn encode(sorted: impl Iterator<Item = i64>, width: usize) -> Vec<u8> {
    let values = sorted.flat_map(|value| value.to_le_bytes().into_iter().take(width));
    values.chain([width as u8]).collect()
}

#[inline(always)]
fn decode(bytes: &[u8]) -> i64 {
    match *bytes {
        [a, b] => i16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
        _ => i64::from_le_bytes(bytes.try_into().expect("a width is 2, 4 or 8")),
    }
}

impl<'a> Ints<'a> {
    /// `None` if the bytes are a flat list.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_last() {
            None => Some(Ints { values: bytes, width: 2 }),
            Some((&width @ (2 | 4 | 8), values)) => Some(Ints { values, width: width.into() }),
            Some(_) => None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.values.len() >> self.width.trailing_zeros()
    }

    #[inline]
    pub fn at(&self, index: usize) -> i64 {
        decode(&self.values[index * self.width..][..self.width])
    }

    /// The index of `value`, or the index at which it would go.
    #[inline]
    pub fn search(&self, value: i64) -> Result<usize, usize> {
        match self.width {
            2 => self.search_as::<2>(value),
            4 => self.search_as::<4>(value),
            _ => self.search_as::<8>(value),
        }
    }

    #[inline]
    fn search_as<const WIDTH: usize>(&self, value: i64) -> Result<usize, usize> {
        self.values.as_chunks::<WIDTH>().0.binary_search_by_key(&value, |bytes| decode(bytes))
    }

    #[inline]
    pub fn iter(&self) -> Iter<'a> {
        Iter(self.values.chunks_exact(self.width))
    }
}

#[derive(Clone)]
pub struct Iter<'a>(ChunksExact<'a, u8>);

impl Iterator for Iter<'_> {
    type Item = i64;

    #[inline(always)]
    fn next(&mut self) -> Option<i64> {
        self.0.next().map(decode)
    }
}
