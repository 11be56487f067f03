//! The finite numbers that C's `strtod` reads, decimal and hexadecimal, taken apart.

use rustc_apfloat::Float;

/// Redis refuses a long double this long, and it bounds the work of rounding one exactly.
const MAX_ROUNDED_BYTES: usize = 5 * 1024;

/// Far outside the range of any float, whatever digits go with it.
const MAX_EXPONENT: i64 = 1_000_000;

pub struct Literal<'a> {
    pub negative: bool,
    hexadecimal: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
    text_bytes: usize,
}

impl<'a> Literal<'a> {
    /// `None` unless all of `text` is one literal.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = split_sign(str::from_utf8(text).ok()?);
        let after_prefix = rest.strip_prefix("0x").or_else(|| rest.strip_prefix("0X"));
        let (radix, marks) = after_prefix.map_or((10, ['e', 'E']), |_| (16, ['p', 'P']));
        let (whole, rest) = split_digits(after_prefix.unwrap_or(rest), radix);
        let (fraction, rest) = split_digits(rest.strip_prefix('.').unwrap_or(rest), radix);
        let exponent = if rest.is_empty() { 0 } else { parse_exponent(rest.strip_prefix(marks)?)? };
        let (hexadecimal, text_bytes) = (radix == 16, text.len());
        (whole.len() + fraction.len() > 0).then_some(Literal {
            negative,
            hexadecimal,
            whole,
            fraction,
            exponent,
            text_bytes,
        })
    }

    pub fn is_zero(&self) -> bool {
        self.significant_digits().next().is_none()
    }

    /// The magnitude as an integer and a power of ten, if it has at most `max_digits` decimal
    /// digits. The integer can hold 38.
    pub fn short_decimal(&self, max_digits: usize) -> Option<(u128, i64)> {
        if self.hexadecimal || self.significant_digits().nth(max_digits).is_some() {
            return None;
        }
        let integer = self.significant_digits().fold(0, |sum, d| sum * 10 + u128::from(d - b'0'));
        Some((integer, self.exponent - self.fraction.len() as i64))
    }

    /// The nearest float, by exact and slow arithmetic.
    pub fn round<F: Float>(&self) -> Option<F> {
        if self.is_too_long() {
            return None;
        }
        let Literal { whole, fraction, exponent, .. } = self;
        let sign = if self.negative { "-" } else { "" };
        let (prefix, mark) = if self.hexadecimal { ("0x", 'p') } else { ("", 'e') };
        format!("{sign}{prefix}0{whole}.{fraction}0{mark}{exponent}").parse().ok()
    }

    pub fn is_too_long(&self) -> bool {
        self.text_bytes >= MAX_ROUNDED_BYTES
    }

    fn significant_digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes()).skip_while(|&digit| digit == b'0')
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.bytes().take_while(|&byte| char::from(byte).is_digit(radix)).count())
}

fn parse_exponent(text: &str) -> Option<i64> {
    let (negative, text) = split_sign(text);
    let (digits, rest) = split_digits(text, 10);
    let size = digits.bytes().fold(0, |sum, d| MAX_EXPONENT.min(sum * 10 + i64::from(d - b'0')));
    (!digits.is_empty() && rest.is_empty()).then_some(if negative { -size } else { size })
}
