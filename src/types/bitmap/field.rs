//! Integers of 1 to 64 bits at any bit offset, as BITFIELD reads and writes them.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

/// At most 64 bits wide if signed and 63 if not, so that its values fit an `i64`.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset_bits: u64,
    pub width_bits: u32,
    pub signed: bool,
}

impl Field {
    /// The bytes that the field touches.
    pub fn bytes(&self) -> Range<usize> {
        let end_bits = self.offset_bits + u64::from(self.width_bits);
        (self.offset_bits / 8) as usize..end_bits.div_ceil(8) as usize
    }

    /// Bits past the end read as zero.
    pub fn get(&self, bytes: &[u8]) -> i64 {
        self.wrap((self.window(bytes) >> self.shift()) as i64)
    }

    /// `bytes` must reach the end of the field.
    pub fn set(&self, bytes: &mut [u8], value: i64) {
        let mask = ((1 << self.width_bits) - 1) << self.shift();
        let window = self.window(bytes) & !mask | (value as u128) << self.shift() & mask;
        bytes[self.bytes()].copy_from_slice(&window.to_be_bytes()[..self.bytes().len()]);
    }

    /// What to store for `value`; `None` if it does not fit and that is to fail.
    pub fn fit(&self, value: i128, overflow: Overflow) -> Option<i64> {
        let max = (1i128 << (self.width_bits - u32::from(self.signed))) - 1;
        let nearest = value.clamp(if self.signed { -max - 1 } else { 0 }, max);
        match overflow {
            Overflow::Wrap => Some(self.wrap(value as i64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(value as i64),
        }
    }

    fn wrap(&self, value: i64) -> i64 {
        let spare = 64 - self.width_bits;
        if self.signed {
            value << spare >> spare
        } else {
            ((value as u64) << spare >> spare) as i64
        }
    }

    /// The sixteen bytes from the field's first.
    fn window(&self, bytes: &[u8]) -> u128 {
        let bytes = bytes.get(self.bytes().start..).unwrap_or_default();
        match bytes.first_chunk() {
            Some(window) => u128::from_be_bytes(*window),
            None => bytes.iter().rfold(0, |window, &byte| window >> 8 | u128::from(byte) << 120),
        }
    }

    fn shift(&self) -> u32 {
        128 - self.width_bits - (self.offset_bits % 8) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::bitmap::get;

    #[test]
    fn a_field_changes_its_own_bits_and_no_others() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let signed = rng.bool();
            let width_bits = rng.u32(1..64 + u32::from(signed));
            let field = Field { offset_bits: rng.u64(..96), width_bits, signed };
            let before: [u8; 20] = std::array::from_fn(|_| rng.u8(..));
            let (mut after, value) = (before, field.fit(rng.i128(..), Overflow::Wrap).unwrap());
            field.set(&mut after, value);
            assert_eq!(field.get(&after), value);
            let end = field.offset_bits + u64::from(width_bits);
            for bit in 0..160 {
                let inside = (field.offset_bits..end).contains(&bit);
                let expected =
                    if inside { value >> (end - 1 - bit) & 1 == 1 } else { get(&before, bit) };
                assert_eq!(get(&after, bit), expected);
            }
        }
    }

    #[test]
    fn overflow_wraps_saturates_or_fails() {
        let results = |signed, value| {
            let field = Field { offset_bits: 0, width_bits: 8, signed };
            [Overflow::Wrap, Overflow::Saturate, Overflow::Fail].map(|rule| field.fit(value, rule))
        };
        assert_eq!(results(true, 128), [Some(-128), Some(127), None]);
        assert_eq!(results(true, -128), [Some(-128); 3]);
        assert_eq!(results(false, -1), [Some(255), Some(0), None]);
    }
}
