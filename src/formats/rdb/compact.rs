//! The compact containers that Redis stores inside RDB strings: listpack, ziplist, intset, zipmap.
//!
//! Each reader checks its container in full as it goes. Only listpacks are ever written.

use super::input::{Input, take};
use crate::formats::error::{Error, Result, ensure};
use crate::types::Element;
use crate::util::number::{parse_f64, parse_i64};

const END: u8 = 0xff;
/// In a listpack or ziplist header, this count means that the real count does not fit.
const UNCOUNTED: u16 = u16::MAX;

pub fn integer(element: Element) -> Result<i64> {
    match element {
        Element::Text(text) => parse_i64(text).ok_or(Error::Malformed("expected an integer")),
        Element::Integer(number) => Ok(number),
    }
}

pub fn score(element: Element) -> Result<f64> {
    match element {
        Element::Text(text) => parse_f64(text).ok_or(Error::Malformed("expected a score")),
        Element::Integer(number) => Ok(number as f64),
    }
}

#[derive(Clone, Copy)]
pub enum Container {
    Listpack,
    Ziplist,
    Intset,
    Zipmap,
}

impl Container {
    /// Validates `bytes` and returns its elements.
    pub fn parse(self, bytes: &[u8]) -> Result<Vec<Element<'_>>> {
        match self {
            Container::Listpack => listpack(bytes),
            Container::Ziplist => ziplist(bytes),
            Container::Intset => intset(bytes),
            Container::Zipmap => zipmap(bytes),
        }
    }
}

fn size(bytes: &mut &[u8]) -> Result<usize> {
    Ok(u32::from_le_bytes(bytes.array()?) as usize)
}

/// Reads a count and then elements, up to the end marker.
fn counted<'a>(
    mut rest: &'a [u8],
    mut element: impl FnMut(&mut &'a [u8]) -> Result<Element<'a>>,
) -> Result<Vec<Element<'a>>> {
    let count = u16::from_le_bytes(rest.array()?);
    let mut elements = Vec::with_capacity(usize::from(count).min(rest.len() / 2));
    while rest != [END] {
        elements.push(element(&mut rest)?);
    }
    ensure(count == UNCOUNTED || elements.len() == count.into(), "a container is miscounted")?;
    Ok(elements)
}

fn listpack(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut rest = bytes;
    ensure(size(&mut rest)? == bytes.len(), "a listpack does not have its stated size")?;
    counted(rest, |rest| {
        let before = rest.len();
        let element = listpack_element(rest)?;
        let (mut expected, width) = back_length(before - rest.len());
        // Redis 8.8.0 to 8.8.4 and 8.10.0 omit the leading zero byte of the three lengths that have one.
        let start = usize::from(expected[0] == 0 && rest.first() != Some(&0));
        expected[start] &= 0x7f;
        ensure(
            take(rest, width - start)? == &expected[start..width],
            "a listpack has a wrong back link",
        )?;
        Ok(element)
    })
}

fn listpack_element<'a>(rest: &mut &'a [u8]) -> Result<Element<'a>> {
    let first = rest.byte()?;
    let len = match first {
        0..0x80 => return Ok(Element::Integer(first.into())),
        0x80..0xc0 => usize::from(first & 0x3f),
        0xc0..0xe0 => {
            let thirteen_bits = i16::from_be_bytes([first, rest.byte()?]) << 3 >> 3;
            return Ok(Element::Integer(thirteen_bits.into()));
        }
        0xe0..0xf0 => usize::from(first & 0x0f) << 8 | usize::from(rest.byte()?),
        0xf0 => size(rest)?,
        0xf1..=0xf3 => return rest.signed(usize::from(first - 0xf1) + 2).map(Element::Integer),
        0xf4 => return rest.signed(8).map(Element::Integer),
        _ => return Err(Error::Malformed("unknown listpack encoding")),
    };
    take(rest, len).map(Element::new)
}

/// Returns the back-length that follows a listpack element of `len` bytes, and its width.
fn back_length(len: usize) -> ([u8; 5], usize) {
    // Every limit but the first is one less than would fit, as the format specifies.
    let width = 1 + [128, 16_383, 2_097_151, 268_435_455].iter().filter(|&&at| len >= at).count();
    let mut bytes = [0; 5];
    for (index, byte) in bytes[..width].iter_mut().enumerate() {
        *byte = (len >> (7 * (width - 1 - index))) as u8 & 0x7f | if index > 0 { 0x80 } else { 0 };
    }
    (bytes, width)
}

fn ziplist(bytes: &[u8]) -> Result<Vec<Element<'_>>> {
    let mut rest = bytes;
    ensure(size(&mut rest)? == bytes.len(), "a ziplist does not have its stated size")?;
    let last_offset = size(&mut rest)?;
    let mut previous_len = 0;
    let elements = counted(rest, |rest| {
        let before = rest.len();
        ensure(short_or_long(rest)? == previous_len, "a ziplist has a wrong back link")?;
        let element = ziplist_element(rest)?;
        previous_len = before - rest.len();
        Ok(element)
    })?;
    ensure(last_offset + previous_len + 1 == bytes.len(), "a ziplist has a wrong tail offset")?;
    Ok(elements)
}

/// Reads a length of one byte, or of four after a marker.
fn short_or_long(rest: &mut &[u8]) -> Result<usize> {
    match rest.byte()? {
        END => Err(Error::Malformed("a container ends before its last byte")),
        0xfe => size(rest),
        len => Ok(len.into()),
    }
}

fn ziplist_element<'a>(rest: &mut &'a [u8]) -> Result<Element<'a>> {
    let first = rest.byte()?;
    let len = match first {
        0..0x40 => usize::from(first),
        0x40..0x80 => usize::from(first & 0x3f) << 8 | usize::from(rest.byte()?),
        0x80..0xc0 => u32::from_be_bytes(rest.array()?) as usize,
        0xc0 => return rest.signed(2).map(Element::Integer),
        0xd0 => return rest.signed(4).map(Element::Integer),
        0xe0 => return rest.signed(8).map(Element::Integer),
        0xf0 => return rest.signed(3).map(Element::Integer),
        0xfe => return rest.signed(1).map(Element::Integer),
        0xf1..=0xfd => return Ok(Element::Integer((first - 0xf1).into())),
        _ => return Err(Error::Malformed("unknown ziplist encoding")),
    };
    take(rest, len).map(Element::new)
}

fn intset(mut rest: &[u8]) -> Result<Vec<Element<'_>>> {
    let (width, count) = (size(&mut rest)?, size(&mut rest)?);
    ensure(matches!(width, 2 | 4 | 8), "unknown intset encoding")?;
    ensure(width * count == rest.len(), "an intset does not have its stated size")?;
    let mut previous = None;
    let next = |_| {
        let number = rest.signed(width)?;
        ensure(previous.replace(number) < Some(number), "an intset is out of order")?;
        Ok(Element::Integer(number))
    };
    (0..count).map(next).collect()
}

fn zipmap(mut rest: &[u8]) -> Result<Vec<Element<'_>>> {
    let count = usize::from(rest.byte()?);
    let mut elements = Vec::new();
    while rest != [END] {
        let field_len = zipmap_length(&mut rest)?;
        elements.push(Element::new(take(&mut rest, field_len)?));
        let (value_len, padding) = (zipmap_length(&mut rest)?, rest.byte()?);
        elements.push(Element::new(take(&mut rest, value_len)?));
        take(&mut rest, padding.into())?;
    }
    ensure(!elements.is_empty(), "a zipmap is empty")?;
    ensure(count >= 0xfe || elements.len() == 2 * count, "a container is miscounted")?;
    Ok(elements)
}

fn zipmap_length(rest: &mut &[u8]) -> Result<usize> {
    let (is_long, len) = (rest.first() == Some(&0xfe), short_or_long(rest)?);
    ensure(!is_long || len >= 0xfe, "a zipmap has a short length in the long form").map(|()| len)
}

/// Builds a listpack.
#[derive(Default)]
pub struct Listpack {
    body: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub fn push_integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..0x80 => self.push(&bytes[..1], &[]),
            -0x1000..0x1000 => self.push(&[0xc0 | bytes[1] & 0x1f, bytes[0]], &[]),
            -0x8000..0x8000 => self.push(&[0xf1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.push(&[0xf2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.push(&[0xf3], &bytes[..4]),
            _ => self.push(&[0xf4], &bytes),
        }
    }

    pub fn push_element(&mut self, element: Element) {
        let text = match element {
            Element::Integer(number) => return self.push_integer(number),
            Element::Text(text) => text,
        };
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match text.len() {
            0..0x40 => self.push(&[0x80 | a], text),
            0x40..0x1000 => self.push(&[0xe0 | b, a], text),
            _ => self.push(&[0xf0, a, b, c, d], text),
        }
    }

    fn push(&mut self, head: &[u8], data: &[u8]) {
        let (back, width) = back_length(head.len() + data.len());
        for part in [head, data, &back[..width]] {
            self.body.extend_from_slice(part);
        }
        self.count += 1;
    }

    pub fn finish(self) -> Vec<u8> {
        let total_bytes = (7 + self.body.len()) as u32;
        let count = u16::try_from(self.count).unwrap_or(UNCOUNTED);
        [&total_bytes.to_le_bytes()[..], &count.to_le_bytes(), &self.body, &[END]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::Element::{Integer, Text};
    use super::*;

    #[test]
    fn listpacks_round_trip_at_every_boundary() {
        let long = vec![b'x'; 20_000];
        let numbers = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), !(1 << bit)]);
        let lengths = [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379];
        let elements: Vec<_> =
            numbers.map(Integer).chain(lengths.map(|len| Text(&long[..len]))).collect();
        let mut builder = Listpack::default();
        for element in &elements {
            builder.push_element(*element);
        }
        assert_eq!(listpack(&builder.finish()).unwrap(), elements);
    }

    #[test]
    fn a_back_length_may_omit_its_leading_zero() {
        let build_listpack = |back_length: &[u8]| {
            let element = [&[0xf0], &16_378u32.to_le_bytes()[..], &[b'x'; 16_378]].concat();
            let total_bytes = (7 + element.len() + back_length.len()) as u32;
            [&total_bytes.to_le_bytes()[..], &[1, 0], &element, back_length, &[0xff]].concat()
        };
        assert_eq!(listpack(&build_listpack(&[0, 0xff, 0xff])).unwrap().len(), 1);
        assert_eq!(listpack(&build_listpack(&[0x7f, 0xff])).unwrap().len(), 1);
        assert!(listpack(&build_listpack(&[0xff, 0xff])).is_err());
    }

    #[test]
    fn reads_the_older_containers() {
        let bytes =
            b"\x18\0\0\0\x12\0\0\0\x04\0\0\x01a\x03\xf3\x02\xfe\x80\x03\xf0\xff\xff\xff\xff";
        assert_eq!(ziplist(bytes).unwrap(), [Text(b"a"), Integer(2), Integer(-128), Integer(-1)]);
        assert_eq!(zipmap(b"\x01\x01f\x02\x01vv?\xff").unwrap(), [Text(b"f"), Text(b"vv")]);
        assert_eq!(
            intset(b"\x02\0\0\0\x02\0\0\0\xff\xff\x07\0").unwrap(),
            [Integer(-1), Integer(7)]
        );
        assert!(zipmap(b"\x01\xfe\x01\0\0\0f\x01\0v\xff").is_err());
        assert!(intset(b"\x02\0\0\0\x02\0\0\0\x07\0\x07\0").is_err());
    }
}
