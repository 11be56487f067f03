//! The 80-bit arithmetic of INCRBYFLOAT and HINCRBYFLOAT: Redis's results on x86-64, on any CPU.

use std::io::Write;
use std::ops::Add;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as Extended;

use super::float_literal::Literal;

/// Replies are rounded to 17 decimal places.
const PLACES_SCALE: u64 = 10u64.pow(17);

/// Dividing by up to this power of ten leaves two bits beyond the significand, for rounding.
const MAX_PLACES: u64 = 26;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LongDouble(Extended);

impl LongDouble {
    pub const ZERO: Self = LongDouble(Extended::ZERO);

    /// Refuses NaN, spaces, texts of 5 KB, and what overflows or underflows to zero.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let Some(literal) = Literal::parse(text) else { return parse_infinity(text) };
        let short = literal.short_decimal(38).filter(|_| !literal.is_too_long());
        if let Some(magnitude) = short.and_then(|(integer, power)| nearest(integer, power)) {
            return Some(LongDouble(if literal.negative { -magnitude } else { magnitude }));
        }
        let value: Extended = literal.round()?;
        (value.is_finite_non_zero() || literal.is_zero()).then_some(LongDouble(value))
    }

    pub fn largest() -> Self {
        LongDouble(Float::largest())
    }

    pub fn to_f64(self) -> f64 {
        let double: rustc_apfloat::ieee::Double =
            rustc_apfloat::FloatConvert::convert(self.0, &mut false).value;
        f64::from_bits(double.to_bits() as u64)
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Plain decimal notation, rounded to 17 places, without trailing zeros.
    pub fn to_text(self) -> Vec<u8> {
        if self.0.is_nan() {
            return b"nan".to_vec();
        }
        let mut text = Vec::with_capacity(40);
        if self.0.is_negative() {
            text.push(b'-');
        }
        let bits = self.0.to_bits();
        let (significand, exponent) = (bits as u64, (bits >> 64 & 0x7fff) as i32 - 16383 - 63);
        match exponent {
            _ if self.0.is_infinite() => text.extend_from_slice(b"inf"),
            0.. => push_shifted_left(&mut text, significand, exponent as u32),
            _ => push_shifted_right(&mut text, significand, exponent.unsigned_abs()),
        }
        if text == b"-0" {
            text.remove(0);
        }
        text
    }
}

impl std::ops::Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        LongDouble(-self.0)
    }
}

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        LongDouble((self.0 + other.0).value)
    }
}

/// `integer * 10^power`, rounded once, where 128 bits are enough to work it out.
fn nearest(integer: u128, power: i64) -> Option<Extended> {
    if power >= 0 || integer == 0 {
        let scale = 10u128.checked_pow(power.max(0).try_into().ok()?)?;
        return Some(Extended::from_u128(integer.checked_mul(scale)?).value);
    }
    let places = Some(power.unsigned_abs()).filter(|&places| places <= MAX_PLACES)? as u32;
    let shift = integer.leading_zeros();
    let (dividend, divisor) = (integer << shift, u128::from(5u64.pow(places)));
    let quotient = dividend / divisor;
    // The last bit stands for the remainder, so that no tie is seen where there is none.
    let rounded = Extended::from_u128(quotient | u128::from(quotient * divisor != dividend)).value;
    Some(rounded.scalbn(-((shift + places) as i32)))
}

fn parse_infinity(text: &[u8]) -> Option<LongDouble> {
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let infinity = if value < 0.0 { -Extended::INFINITY } else { Extended::INFINITY };
    value.is_infinite().then_some(LongDouble(infinity))
}

/// Appends `significand / 2^shift`, with a tie going to the even last place.
fn push_shifted_right(text: &mut Vec<u8>, significand: u64, shift: u32) {
    let shift = shift.min(127);
    let scaled = u128::from(significand) * u128::from(PLACES_SCALE);
    let rounded = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    let whole = rounded / u128::from(PLACES_SCALE);
    let fraction = (rounded - whole * u128::from(PLACES_SCALE)) as u64;
    let mut buffer = itoa::Buffer::new();
    text.extend_from_slice(buffer.format(whole as u64).as_bytes());
    if fraction != 0 {
        text.push(b'.');
        // The added leading one keeps the fraction's leading zeros.
        let places = &buffer.format(PLACES_SCALE + fraction)[1..];
        text.extend_from_slice(places.trim_end_matches('0').as_bytes());
    }
}

/// Appends `significand * 2^shift`, which may have 4,933 digits.
fn push_shifted_left(text: &mut Vec<u8>, significand: u64, mut shift: u32) {
    const BASE: u64 = 1_000_000_000;
    let mut limbs = vec![significand % BASE, significand / BASE % BASE, significand / BASE / BASE];
    while shift > 0 {
        let (step, mut carry) = (shift.min(29), 0);
        for limb in &mut limbs {
            let sum = (*limb << step) + carry;
            (*limb, carry) = (sum % BASE, sum / BASE);
        }
        if carry > 0 {
            limbs.push(carry);
        }
        shift -= step;
    }
    for (index, limb) in limbs.iter().rev().enumerate() {
        let width = if index == 0 { 1 } else { 9 };
        write!(text, "{limb:0width$}").expect("a Vec takes every write");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(left: &str, right: &str) -> String {
        let [left, right] = [left, right].map(|text| LongDouble::parse(text.as_bytes()).unwrap());
        String::from_utf8((left + right).to_text()).unwrap()
    }

    #[test]
    fn sums_match_redis() {
        for (left, right, total) in [
            ("10.5", "0.1", "10.6"),
            ("5.0e3", "2.0e2", "5200"),
            ("0", "1234567.123456789", "1234567.12345678899998802"),
            ("0", "123456789012345678901234", "123456789012345678897152"),
            ("0x10", "-0x1.8p1", "13"),
            ("-0", "-1e-400", "0"),
            ("-.00000015", "0", "-0.00000015"),
            ("-INF", "1", "-inf"),
            ("inf", "-infinity", "nan"),
        ] {
            assert_eq!(sum(left, right), total, "{left} + {right}");
        }
        assert!(sum("1e400", "0").starts_with("100000000000000000002818806839475865145864534"));
        assert_eq!(sum("1.1e4932", "0").len(), 4933);
        assert_eq!(
            LongDouble::parse(b"-9223372036854775808").unwrap().to_text(),
            b"-9223372036854775808"
        );
    }

    #[test]
    fn bad_numbers_are_refused() {
        let long = "0".repeat(5120);
        for text in ["", " 1", "1 ", "1\0", "nan", "1e5000", "1e-5000", "1e99999999999999", &long] {
            assert_eq!(LongDouble::parse(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn short_decimals_round_like_long_ones() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let text = format!("{}e{}", rng.u128(..) >> rng.u32(0..128), rng.i32(-29..9));
            assert_eq!(LongDouble::parse(text.as_bytes()), text.parse().ok().map(LongDouble));
        }
    }
}
