//! HyperLogLog counters, as strings that are byte for byte what Redis would hold.
//!
//! A string is a 16-byte header (`HYLL`, the form, and a cached count) and 16,384 registers, run
//! length coded ([`sparse`]) or six bits each ([`dense`]). Anyone can SET such a string, so
//! nothing here trusts more of it than [`Sketch::new`] has checked.

mod dense;
mod estimate;
mod self_test;
mod simd;
mod sparse;
#[cfg(test)]
mod tests;

use std::ops::Range;

use super::string::StrWriter;
use super::{MAX_PACKED_BYTES, ValueRef, ValueSlot};
pub use self_test::self_test;
pub use simd::use_simd;

const INDEX_BITS: u32 = 14;
const REGISTER_COUNT: usize = 1 << INDEX_BITS;

const HEADER_BYTES: usize = 16;
const FORM_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHE: Range<usize> = 8..16;
/// Set in the last byte of the cached count when that is out of date.
const STALE: u8 = 0x80;

/// A counter that has seen nothing.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7f\xff";

/// The runs of a sparse string do not add up to the number of registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The string that holds a counter. Its bytes have passed [`Sketch::new`].
pub trait Buffer {
    fn bytes(&self) -> &[u8];

    fn replace(&mut self, range: Range<usize>, with: &[u8]);
}

impl Buffer for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn replace(&mut self, range: Range<usize>, with: &[u8]) {
        self.splice(range, with.iter().copied());
    }
}

impl<C: ValueSlot> Buffer for StrWriter<C> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        StrWriter::bytes(self)
    }

    #[inline]
    fn replace(&mut self, range: Range<usize>, with: &[u8]) {
        match self.0.value_ref() {
            ValueRef::Packed(old) if old.len() - range.len() + with.len() <= MAX_PACKED_BYTES => {
                self.0.splice(range, with.len()).copy_from_slice(with);
            }
            _ => {
                let old = StrWriter::bytes(self);
                self.set(&[&old[..range.start], with, &old[range.end..]].concat());
            }
        }
    }
}

/// A string with a valid header.
#[derive(Clone, Copy)]
pub struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let body_bytes = bytes.len().checked_sub(HEADER_BYTES)?;
        let known =
            bytes[FORM_AT] == SPARSE || (bytes[FORM_AT], body_bytes) == (DENSE, dense::BYTES);
        (bytes.starts_with(b"HYLL") && known).then_some(Sketch(bytes))
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[FORM_AT] == DENSE
    }

    #[inline]
    fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    #[inline]
    pub fn cached_count(self) -> Option<u64> {
        let count = u64::from_le_bytes(*self.0[CACHE].first_chunk()?);
        (self.0[CACHE.end - 1] & STALE == 0).then_some(count)
    }

    /// Estimates the count from the registers.
    pub fn count(self) -> Result<u64, Corrupt> {
        if !self.is_dense() {
            return Ok(estimate::from_histogram(&sparse::histogram(self.body())?));
        }
        let mut registers = Registers::default();
        registers.merge(self)?;
        Ok(registers.count())
    }

    /// The runs of a sparse string, as PFDEBUG DECODE shows them.
    pub fn describe_runs(self) -> String {
        sparse::describe(self.body())
    }
}

/// Registers of a byte each: the union of some counters.
#[repr(align(64))]
pub struct Registers([u8; REGISTER_COUNT]);

impl Default for Registers {
    fn default() -> Self {
        Registers([0; REGISTER_COUNT])
    }
}

impl Registers {
    pub fn values(&self) -> &[u8] {
        &self.0
    }

    pub fn merge(&mut self, sketch: Sketch) -> Result<(), Corrupt> {
        if !sketch.is_dense() {
            return sparse::merge(sketch.body(), &mut self.0);
        }
        simd::merge(sketch.body(), &mut self.0);
        Ok(())
    }

    pub fn count(&self) -> u64 {
        estimate::from_histogram(&simd::histogram(&self.0))
    }

    /// The registers that are not zero, which in a sparse counter are few.
    fn raised(&self) -> impl Iterator<Item = (usize, u8)> {
        const STRIDE: usize = 16;
        let strides = self.0.as_chunks::<STRIDE>().0.iter().enumerate();
        let used = strides.filter(|(_, ranks)| **ranks != [0; STRIDE]);
        used.flat_map(|(at, ranks)| (at * STRIDE..).zip(*ranks)).filter(|&(_, rank)| rank > 0)
    }

    /// Makes `buffer` dense, with exactly these registers.
    fn write_dense(&self, buffer: &mut impl Buffer) {
        let mut body = [0; dense::BYTES];
        simd::pack(&self.0, &mut body);
        buffer.replace(HEADER_BYTES..buffer.bytes().len(), &body);
        buffer.replace(FORM_AT..FORM_AT + 1, &[DENSE]);
    }

    /// Stores these registers in `buffer`, whose own have been merged into them. As in Redis, the
    /// result is sparse only if no input was dense and it fits `sparse_max_bytes`.
    pub fn store(
        &self,
        buffer: &mut impl Buffer,
        any_dense: bool,
        sparse_max_bytes: usize,
    ) -> Result<(), Corrupt> {
        let mut wants_dense = any_dense;
        // Which runs get joined depends on the order of updates, so they are made one by one.
        let mut resume = sparse::Resume::default();
        for (index, rank) in self.raised() {
            if wants_dense {
                break;
            }
            wants_dense =
                sparse::raise(buffer, &mut resume, index, rank, sparse_max_bytes)?.is_none();
        }
        if wants_dense {
            self.write_dense(buffer);
        }
        mark_stale(buffer);
        Ok(())
    }
}

/// Counts `element`, and says whether a register changed.
#[inline]
pub fn add(
    buffer: &mut impl Buffer,
    element: &[u8],
    sparse_max_bytes: usize,
) -> Result<bool, Corrupt> {
    let (index, rank) = estimate::observe(element);
    let mut changed = None;
    if !Sketch(buffer.bytes()).is_dense() {
        changed = sparse::raise(buffer, &mut Default::default(), index, rank, sparse_max_bytes)?;
        if changed.is_none() {
            make_dense(buffer)?;
        }
    }
    let changed = changed.unwrap_or_else(|| dense::raise(buffer, index, rank));
    if changed {
        mark_stale(buffer);
    }
    Ok(changed)
}

/// Converts a sparse string, and says whether it was one.
#[cold]
pub fn make_dense(buffer: &mut impl Buffer) -> Result<bool, Corrupt> {
    let sketch = Sketch(buffer.bytes());
    if sketch.is_dense() {
        return Ok(false);
    }
    let mut registers = Registers::default();
    registers.merge(sketch)?;
    registers.write_dense(buffer);
    Ok(true)
}

pub fn cache_count(buffer: &mut impl Buffer, count: u64) {
    buffer.replace(CACHE, &count.to_le_bytes());
}

#[inline]
pub fn mark_stale(buffer: &mut impl Buffer) {
    let last = buffer.bytes()[CACHE.end - 1];
    if last & STALE == 0 {
        buffer.replace(CACHE.end - 1..CACHE.end, &[last | STALE]);
    }
}
