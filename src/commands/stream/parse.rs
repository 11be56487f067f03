//! Reading IDs, and other arguments that several stream commands take.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::resp::{Arg, Args, Error, Result};
use crate::types::stream::{References, StreamId};
use crate::util::number::parse_i64;

pub const INVALID_ID: Error =
    Error::new("ERR Invalid stream ID specified as stream command argument");
const MAX_ID_BYTES: usize = 127;

pub type Ids = SmallVec<[StreamId; 8]>;

/// Half of an ID, in any form that C's `strtoull` takes, bar a plain negative number.
#[inline]
fn number(text: &[u8]) -> Option<u64> {
    if let Some(value) = parse_i64(text) {
        return u64::try_from(value).ok();
    }
    let start = text.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))?;
    match str::from_utf8(&text[start..]).ok()? {
        signed if signed.starts_with("-+") => None,
        signed => match signed.strip_prefix('-') {
            Some(digits) => digits.parse().ok().map(u64::wrapping_neg),
            None => signed.parse().ok(),
        },
    }
}

/// The time, and the text of the sequence number if there is one.
#[inline]
pub fn split_id(text: &[u8]) -> Result<(u64, Option<&[u8]>)> {
    // Redis reads a C string.
    let visible = text.split(|&byte| byte == 0).next().unwrap_or_default();
    let mut halves = visible.splitn(2, |&byte| byte == b'-');
    let ms = halves.next().and_then(number).filter(|_| text.len() <= MAX_ID_BYTES);
    Ok((ms.ok_or(INVALID_ID)?, halves.next()))
}

#[inline]
fn id_or_time(text: &[u8], missing_seq: u64) -> Result<StreamId> {
    let (ms, seq) = split_id(text)?;
    Ok(StreamId { ms, seq: seq.map_or(Some(missing_seq), number).ok_or(INVALID_ID)? })
}

/// `ms-seq`, or `ms` for `ms-0`.
#[inline]
pub fn id(text: &[u8]) -> Result<StreamId> {
    id_or_time(text, 0)
}

pub fn ids(texts: Args) -> Result<Ids> {
    texts.iter().map(|text| id(text)).collect()
}

/// An ID, or `-` or `+` for the lowest or the highest.
pub fn bound(text: &[u8], missing_seq: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => id_or_time(text, missing_seq),
    }
}

/// The first ID of an interval, which `(` makes exclusive.
pub fn start(text: &[u8]) -> Result<StreamId> {
    match text.strip_prefix(b"(") {
        Some(text) => {
            id(text)?.successor().ok_or(Error::new("ERR invalid start ID for the interval"))
        }
        None => bound(text, 0),
    }
}

pub fn interval(first: &[u8], last: &[u8]) -> Result<RangeInclusive<StreamId>> {
    let first = start(first)?;
    let last = match last.strip_prefix(b"(") {
        Some(text) => id_or_time(text, u64::MAX)?.predecessor(),
        None => Some(bound(last, u64::MAX)?),
    };
    Ok(first..=last.ok_or(Error::new("ERR invalid end ID for the interval"))?)
}

pub fn references(word: &[u8]) -> Option<References> {
    match word {
        _ if word.is("KEEPREF") => Some(References::Keep),
        _ if word.is("DELREF") => Some(References::Delete),
        _ if word.is("ACKED") => Some(References::Respect),
        _ => None,
    }
}

/// A count, where a negative one is zero.
pub fn count(text: &[u8]) -> Result<usize> {
    Ok(text.int()?.max(0) as usize)
}

/// An integer that is not negative, with `error` if it is.
pub fn natural(text: &[u8], error: &'static str) -> Result<u64> {
    u64::try_from(text.int()?).map_err(|_| Error::new(error))
}
