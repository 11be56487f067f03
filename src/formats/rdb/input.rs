//! Reads RDB's lengths, strings and numbers from a slice or a stream.
//!
//! No length is trusted: memory is allocated only for bytes that have arrived.

use std::io::{BufRead, ErrorKind};

use crc_fast::{CrcAlgorithm, Digest};

use super::format::prefix;
use super::lzf;
use crate::formats::error::{Error, Result, ensure};

/// A compressed string may not expand beyond this.
const MAX_EXPANDED_BYTES: usize = u32::MAX as usize;

/// The meaning of a length prefix.
pub enum LengthPrefix {
    Length(u64),
    /// A signed little-endian integer of this many bytes, which represents its decimal text.
    Integer(usize),
    Compressed,
}

pub trait Input {
    /// Takes the next `len` bytes.
    fn bytes(&mut self, len: usize) -> Result<&[u8]>;

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.first_chunk().copied().ok_or(Error::Truncated)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    /// Reads a signed little-endian integer of `width` bytes, from one to eight.
    #[inline]
    fn signed(&mut self, width: usize) -> Result<i64> {
        let mut word = [0; 8];
        word[8 - width..].copy_from_slice(self.bytes(width)?);
        Ok(i64::from_le_bytes(word) >> (64 - 8 * width))
    }

    #[inline]
    fn time_ms(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    fn read_length_prefix(&mut self) -> Result<LengthPrefix> {
        let first = self.byte()?;
        let low_bits = u64::from(first & 0x3f);
        Ok(match first {
            0..prefix::LENGTH_14 => LengthPrefix::Length(low_bits),
            prefix::LENGTH_14..prefix::LENGTH_32 => {
                LengthPrefix::Length(low_bits << 8 | u64::from(self.byte()?))
            }
            prefix::LENGTH_32 => LengthPrefix::Length(u32::from_be_bytes(self.array()?).into()),
            prefix::LENGTH_64 => LengthPrefix::Length(u64::from_be_bytes(self.array()?)),
            prefix::INT_8..=prefix::INT_32 => LengthPrefix::Integer(1 << low_bits),
            prefix::LZF => LengthPrefix::Compressed,
            _ => return Err(Error::Malformed("unknown length encoding")),
        })
    }

    #[inline]
    fn length(&mut self) -> Result<u64> {
        match self.read_length_prefix()? {
            LengthPrefix::Length(len) => Ok(len),
            _ => Err(Error::Malformed("a string stands where a length belongs")),
        }
    }

    /// Reads a string: borrowed from the input if it is stored verbatim, or else decoded into
    /// `scratch`.
    #[inline]
    fn string<'a>(&'a mut self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match self.read_length_prefix()? {
            LengthPrefix::Length(len) => self.bytes(len as usize),
            encoded => expand(self, encoded, scratch).map(|()| &scratch[..]),
        }
    }

    /// Reads a string into `out`, so that it stays available while more is read.
    #[inline]
    fn string_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let announced = self.read_length_prefix()?;
        expand(self, announced, out)
    }

    fn owned_string(&mut self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.string_into(&mut out).map(|()| out)
    }

    #[inline]
    fn skip_string(&mut self) -> Result<()> {
        let len = match self.read_length_prefix()? {
            LengthPrefix::Length(len) => len as usize,
            LengthPrefix::Integer(width) => width,
            LengthPrefix::Compressed => (self.length()?, self.length()?).0 as usize,
        };
        self.bytes(len).map(drop)
    }
}

#[inline]
fn expand<I: Input + ?Sized>(
    input: &mut I,
    announced: LengthPrefix,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.clear();
    match announced {
        LengthPrefix::Length(len) => out.extend_from_slice(input.bytes(len as usize)?),
        LengthPrefix::Integer(width) => {
            out.extend_from_slice(itoa::Buffer::new().format(input.signed(width)?).as_bytes());
        }
        LengthPrefix::Compressed => {
            let (packed_len, len) = (input.length()? as usize, input.length()? as usize);
            ensure(len <= MAX_EXPANDED_BYTES, "a compressed string is too long")?;
            lzf::decompress(input.bytes(packed_len)?, len, out)?;
        }
    }
    Ok(())
}

impl Input for &[u8] {
    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        take(self, len)
    }
}

/// Removes and returns the first `len` of `bytes`.
#[inline]
pub fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    match bytes.split_off(..len) {
        Some(front) => Ok(front),
        None => Err(Error::Truncated),
    }
}

/// Reads in place from the buffer of `source`, and checksums what it reads.
///
/// It consumes no more than is requested, so any following bytes stay in the source.
pub struct Stream<R> {
    source: R,
    /// Bytes in the source's buffer, and how many of those have been taken.
    buffered: usize,
    taken: usize,
    consumed: u64,
    digest: Digest,
    /// Holds a read that spans more than one buffer.
    joined: Vec<u8>,
}

impl<R: BufRead> Stream<R> {
    pub fn new(source: R) -> Self {
        let digest = Digest::new(CrcAlgorithm::Crc64Redis);
        Stream { source, buffered: 0, taken: 0, consumed: 0, digest, joined: Vec::new() }
    }

    pub fn offset(&self) -> u64 {
        self.consumed + self.taken as u64
    }

    /// Returns the bytes that are available without I/O.
    #[inline]
    pub fn ready(&mut self) -> Result<&[u8]> {
        if self.taken == self.buffered {
            return Ok(&[]);
        }
        Ok(&self.source.fill_buf()?[self.taken..])
    }

    /// Consumes the bytes that have been read, and returns the checksum of all input so far.
    pub fn finish_checksum(&mut self) -> Result<u64> {
        if self.taken > 0 {
            self.digest.update(&self.source.fill_buf()?[..self.taken]);
            self.source.consume(self.taken);
        }
        self.consumed += self.taken as u64;
        self.buffered -= self.taken;
        self.taken = 0;
        Ok(self.digest.finalize())
    }

    #[cold]
    fn join(&mut self, len: usize) -> Result<&[u8]> {
        self.joined = Vec::new();
        while self.joined.len() < len {
            self.finish_checksum()?;
            let buffer = match self.source.fill_buf() {
                Ok([]) => return Err(Error::Truncated),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            };
            self.buffered = buffer.len();
            self.taken = buffer.len().min(len - self.joined.len());
            self.joined.extend_from_slice(&buffer[..self.taken]);
        }
        Ok(&self.joined)
    }
}

impl<R: BufRead> Input for Stream<R> {
    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        if len == 0 || len > self.buffered - self.taken {
            return if len == 0 { Ok(&[]) } else { self.join(len) };
        }
        self.taken += len;
        Ok(&self.source.fill_buf()?[self.taken - len..self.taken])
    }
}
