//! One list element, set member or stream field: text, or the integer that the text spells. Lists
//! and streams store it as a tag byte and a body whose length can be found from either end.

use std::hash::{Hash, Hasher};

use crate::util::memory::are_equal;
use crate::util::number::parse_i64;

/// Tags below this are the length of a short text.
const FIRST_INTEGER_TAG: u8 = 208;
const LAST_INTEGER_TAG: u8 = FIRST_INTEGER_TAG + 7;
/// The body opens and closes with the text's length in eight bytes.
const LONG_TAG: u8 = LAST_INTEGER_TAG + 1;
/// These tags hold the high bits of the length; the body opens and closes with its low byte.
const FIRST_MEDIUM_TAG: u8 = 224;
const SHORT_LIMIT: usize = FIRST_INTEGER_TAG as usize;
const MEDIUM_LIMIT: usize = (256 - FIRST_MEDIUM_TAG as usize) << 8;

/// Equal texts give equal elements only through [`Element::new`].
#[derive(Clone, Copy, Debug, Eq)]
pub enum Element<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

impl PartialEq for Element<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Element::Text(a), Element::Text(b)) => are_equal(a, b),
            (Element::Integer(a), Element::Integer(b)) => a == b,
            _ => false,
        }
    }
}

impl Hash for Element<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match *self {
            Element::Text(text) => hasher.write(text),
            Element::Integer(value) => hasher.write_i64(value),
        }
    }
}

impl<'a> Element<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        parse_i64(text).map_or(Element::Text(text), Element::Integer)
    }

    /// The text that this element was made from.
    #[inline(always)]
    pub fn text<'b>(self, digits: &'b mut itoa::Buffer) -> &'b [u8]
    where
        'a: 'b,
    {
        match self {
            Element::Text(text) => text,
            Element::Integer(value) => digits.format(value).as_bytes(),
        }
    }

    /// The integer that it is or spells.
    #[inline]
    pub fn int(self) -> Option<i64> {
        match self {
            Element::Integer(value) => Some(value),
            Element::Text(text) => parse_i64(text),
        }
    }

    #[cfg(test)]
    pub fn to_vec(self) -> Vec<u8> {
        self.text(&mut itoa::Buffer::new()).to_vec()
    }

    /// What this takes in one of Redis's listpacks, whose sizes decide some replies.
    #[inline]
    pub fn listpack_bytes(self) -> usize {
        match self {
            Element::Integer(0..=127) => 2,
            Element::Integer(-4096..=4095) => 3,
            Element::Integer(value) if integer_width(value) <= 4 => integer_width(value) + 2,
            Element::Integer(_) => 10,
            Element::Text(text) => match text.len() {
                len @ 0..64 => len + 2,
                len @ 64..126 => len + 3,
                len @ 126..4096 => len + 4,
                len @ 4096..16378 => len + 7,
                len @ 16378..2_097_146 => len + 8,
                len => len + 9,
            },
        }
    }

    #[inline]
    pub(super) fn body_len(self) -> usize {
        match self {
            Element::Integer(value) => integer_width(value),
            Element::Text(text) => match text.len() {
                len @ 0..SHORT_LIMIT => len,
                len @ SHORT_LIMIT..MEDIUM_LIMIT => len + 2,
                len => len + 16,
            },
        }
    }

    /// Fills `body`, which is [`Self::body_len`] long, and returns the tag.
    #[inline]
    pub(super) fn encode(self, body: &mut [u8]) -> u8 {
        match self {
            Element::Integer(value) => {
                body.iter_mut().zip(value.to_le_bytes()).for_each(|(out, byte)| *out = byte);
                FIRST_INTEGER_TAG + (body.len() - 1) as u8
            }
            Element::Text(text) if text.len() < SHORT_LIMIT => {
                body.copy_from_slice(text);
                text.len() as u8
            }
            Element::Text(text) => encode_framed(text, body),
        }
    }

    /// Reads the body at the start of `bytes`, and tells its length.
    #[inline]
    pub(super) fn decode(tag: u8, bytes: &'a [u8]) -> (Self, usize) {
        if tag < FIRST_INTEGER_TAG {
            return (Element::Text(&bytes[..tag.into()]), tag.into());
        }
        let len = body_len(tag, |width| &bytes[..width]);
        let element = match tag {
            ..=LAST_INTEGER_TAG => Element::Integer(read_integer(&bytes[..len])),
            LONG_TAG => Element::Text(&bytes[8..len - 8]),
            _ => Element::Text(&bytes[1..len - 1]),
        };
        (element, len)
    }

    /// The length of the body that `bytes` ends with.
    #[inline]
    pub(super) fn last_body_len(tag: u8, bytes: &[u8]) -> usize {
        body_len(tag, |width| &bytes[bytes.len() - width..])
    }
}

/// `edge` gives that many bytes from the end of the body that the caller stands at.
#[inline]
fn body_len<'a>(tag: u8, edge: impl FnOnce(usize) -> &'a [u8]) -> usize {
    match tag {
        ..FIRST_INTEGER_TAG => tag.into(),
        FIRST_INTEGER_TAG..=LAST_INTEGER_TAG => usize::from(tag - FIRST_INTEGER_TAG) + 1,
        LONG_TAG => read_integer(edge(8)) as usize + 16,
        _ => (usize::from(tag - FIRST_MEDIUM_TAG) << 8 | usize::from(edge(1)[0])) + 2,
    }
}

fn encode_framed(text: &[u8], body: &mut [u8]) -> u8 {
    let width = (body.len() - text.len()) / 2;
    let frame = &(text.len() as u64).to_le_bytes()[..width];
    body[..width].copy_from_slice(frame);
    body[width..width + text.len()].copy_from_slice(text);
    body[width + text.len()..].copy_from_slice(frame);
    if width == 1 { FIRST_MEDIUM_TAG + (text.len() >> 8) as u8 } else { LONG_TAG }
}

#[inline]
fn integer_width(value: i64) -> usize {
    (72 - (value ^ (value >> 63)).leading_zeros() as usize) / 8
}

#[inline]
fn read_integer(bytes: &[u8]) -> i64 {
    let sign = i64::from(bytes[bytes.len() - 1] as i8) >> 7;
    bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte))
}
