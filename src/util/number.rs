//! Numbers as Redis reads and prints them.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::float_literal::Literal;
use super::grisu;

/// Parses a canonical decimal: no sign but `-`, no leading zero, no spaces.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        _ => (false, text),
    };
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for &digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit - b'0');
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Parses a score or coordinate: decimal, hexadecimal or infinite, with nothing around it.
///
/// NaN is refused, and so is nearly everything that overflows or underflows to zero.
#[inline]
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    match parse_i64(text) {
        Some(integer) => Some(integer as f64),
        None => parse_fraction(text),
    }
}

fn parse_fraction(text: &[u8]) -> Option<f64> {
    let value = nearest_f64(text)?;
    if value != 0.0 && value.is_finite() {
        return Some(value);
    }
    // Not a literal, so a spelling of infinity.
    let Some(literal) = Literal::parse(text) else { return Some(value) };
    // Redis checks the range only outside its table of powers of ten: 2e308 is taken, 1e309 not.
    let unchecked =
        literal.short_decimal(19).is_some_and(|(_, power)| (-342..=308).contains(&power));
    (unchecked || literal.is_zero()).then_some(value)
}

/// Parses the end of a score range, which Redis reads as a C string: it stops at a NUL, may be
/// empty or start with spaces, and saturates where [`parse_f64`] refuses.
pub fn parse_f64_lenient(text: &[u8]) -> Option<f64> {
    parse_f64(text).or_else(|| {
        let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
        let spaces = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
        if text.is_empty() { Some(0.0) } else { nearest_f64(&text[spaces..]) }
    })
}

fn nearest_f64(text: &[u8]) -> Option<f64> {
    match str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) => (!value.is_nan()).then_some(value),
        Err(_) => Some(f64::from_bits(Literal::parse(text)?.round::<Double>()?.to_bits() as u64)),
    }
}

/// A double as Redis prints it in replies.
pub struct DoubleText {
    bytes: [u8; 32],
    len: usize,
}

impl DoubleText {
    /// Whole numbers up to this size are printed in full rather than by their shortest digits.
    const MAX_EXACT: f64 = (1u64 << 62) as f64;

    #[inline]
    pub fn new(value: f64) -> Self {
        let mut text = DoubleText { bytes: [b'0'; 32], len: 0 };
        if value.is_sign_negative() && !value.is_nan() {
            text.push(b"-");
        }
        let magnitude = value.abs();
        if magnitude <= Self::MAX_EXACT && magnitude as i64 as f64 == magnitude {
            text.push(itoa::Buffer::new().format(magnitude as i64 as u64).as_bytes());
        } else if magnitude.is_finite() {
            text.push_shortest(magnitude);
        } else {
            text.push(if value.is_nan() { b"nan" } else { b"inf" });
        }
        text
    }

    /// Large whole numbers too have an exponent, as in Redis's digests.
    pub fn shortest(value: f64) -> Self {
        if value == 0.0 || !value.is_finite() {
            return DoubleText::new(value);
        }
        let mut text = DoubleText { bytes: [b'0'; 32], len: 0 };
        text.push(if value < 0.0 { b"-" } else { b"" });
        text.push_shortest(value.abs());
        text
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// The buffer starts out full of zeros, so padding only advances the length.
    fn push_shortest(&mut self, magnitude: f64) {
        let (significand, power) = grisu::digits(magnitude);
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(significand).as_bytes();
        let whole_digits = digits.len() as i32 + power;
        let exponent = whole_digits - 1;
        if (0..8).contains(&power) {
            self.push(digits);
            self.len += power as usize;
        } else if power >= 0 || (power <= -7 && exponent.abs() >= 4) {
            self.push_with_point(digits, 1);
            self.push(if exponent < 0 { b"e" } else { b"e+" });
            self.push(itoa::Buffer::new().format(exponent).as_bytes());
        } else if whole_digits > 0 {
            self.push_with_point(digits, whole_digits as usize);
        } else {
            self.push(b"0.");
            self.len += -whole_digits as usize;
            self.push(digits);
        }
    }

    fn push_with_point(&mut self, digits: &[u8], whole_digits: usize) {
        let (whole, fraction) = digits.split_at(whole_digits);
        self.push(whole);
        if !fraction.is_empty() {
            self.push(b".");
            self.push(fraction);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(value: f64) -> String {
        String::from_utf8(DoubleText::new(value).as_bytes().to_vec()).unwrap()
    }

    #[test]
    fn integers_must_be_canonical() {
        assert_eq!(parse_i64(b"-9223372036854775808"), Some(i64::MIN));
        for text in ["", "-", "-0", "+1", "01", "1 ", "9223372036854775808"] {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn scores_are_read_and_printed_as_by_redis() {
        for (text, reply) in [
            ("+1", "1"),
            ("1.", "1"),
            (".5", "0.5"),
            ("-0", "-0"),
            ("0e-400", "0"),
            ("0x10", "16"),
            ("-0x1.8p1", "-3"),
            ("0x1p-1074", "5e-324"),
            ("-INFINITY", "-inf"),
            ("2e308", "inf"),
            ("1e-342", "0"),
            ("1e-320", "1e-320"),
            ("1e18", "1000000000000000000"),
            ("4611686018427387904", "4611686018427387904"),
            ("4611686018427388904", "4611686018427389000"),
            ("9.3e18", "9.3e+18"),
            ("1e23", "99999999999999990000000"),
            ("0.000001", "0.000001"),
            ("1e-7", "1e-7"),
            ("0.00123456789", "0.00123456789"),
            ("0.000123456789012", "1.23456789012e-4"),
            ("1234567.123456789", "1.234567123456789e+6"),
            ("4.509596020808742", "4.5095960208087416"),
            ("88.6764444228616", "88.67644442286159"),
        ] {
            assert_eq!(parse_f64(text.as_bytes()).map(printed).as_deref(), Some(reply), "{text}");
        }
    }

    #[test]
    fn bad_scores_are_refused() {
        let malformed = ["", " 1", "1 ", "1\0", "+-1", ".", "1e", "0x", "0x1p", "nan", "infin"];
        let out_of_range = ["1e309", "1e-343", "0x1p1024", "0x1p-1075", "0x1p99999999999999999999"];
        for text in malformed.iter().chain(&out_of_range) {
            assert_eq!(parse_f64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn range_ends_are_read_leniently() {
        for (text, value) in [("", 0.0), (" 1", 1.0), ("2\0x", 2.0), ("1e400", f64::INFINITY)] {
            assert_eq!(parse_f64_lenient(text.as_bytes()), Some(value), "{text:?}");
        }
        for text in [" ", "1 ", "nan"] {
            assert_eq!(parse_f64_lenient(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn printed_doubles_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let value = f64::from_bits(rng.u64(..) >> (rng.u32(0..8) * rng.u32(0..9)));
            if !value.is_nan() {
                assert_eq!(parse_f64(DoubleText::new(value).as_bytes()), Some(value));
            }
        }
    }
}
