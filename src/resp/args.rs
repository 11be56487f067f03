//! Reading a command's arguments.

use super::{Error, Result};
use crate::util::number::{parse_f64, parse_i64};

/// A whole command, name first.
pub type Args<'a> = &'a [&'a [u8]];

/// The readings of one argument, each with Redis's error.
pub trait Arg {
    /// Whether this is `keyword`, in any case.
    fn is(&self, keyword: &str) -> bool;
    fn int(&self) -> Result<i64>;
    fn int_between(&self, min: i64, max: i64) -> Result<i64>;
    /// An integer of at least `min`, with one error for anything else.
    fn at_least(&self, min: usize, error: Error) -> Result<usize>;
    fn float(&self) -> Result<f64>;
}

impl Arg for [u8] {
    #[inline]
    fn is(&self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline]
    fn int(&self) -> Result<i64> {
        parse_i64(self).ok_or(Error::NOT_INTEGER)
    }

    fn int_between(&self, min: i64, max: i64) -> Result<i64> {
        Some(self.int()?).filter(|value| (min..=max).contains(value)).ok_or_else(|| {
            format!("ERR value is out of range, value must between {min} and {max}").into()
        })
    }

    #[inline]
    fn at_least(&self, min: usize, error: Error) -> Result<usize> {
        parse_i64(self).and_then(|n| usize::try_from(n).ok()).filter(|&n| n >= min).ok_or(error)
    }

    #[inline]
    fn float(&self) -> Result<f64> {
        parse_f64(self).ok_or(Error::NOT_FLOAT)
    }
}

/// Walks the optional tail of a command.
pub struct Options<'a>(pub Args<'a>);

impl<'a> Options<'a> {
    /// The argument that the option just read needs; a syntax error if there is none.
    #[inline]
    pub fn value(&mut self) -> Result<&'a [u8]> {
        self.next().ok_or(Error::SYNTAX)
    }

    pub fn rest(&self) -> Args<'a> {
        self.0
    }
}

impl<'a> Iterator for Options<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().copied()
    }
}
