//! DUMP payloads: one encoded value, the format version that it needs, and a checksum.

use crc_fast::{CrcAlgorithm, checksum};

use super::decode::{Decoder, Limits};
use super::encode::{self, tag_of};
use super::format::{Version, opcode};
use super::input::Input;
use super::output::Output;
use super::writer::Records;
use crate::formats::error::{Error, Result, ensure};
use crate::types::{Kind, Value, ValueRef};

pub fn dump(kind: Kind, value: ValueRef, compress: bool) -> Vec<u8> {
    let mut out = Output::new(compress, ());
    let tag = tag_of(kind, value);
    out.byte(tag);
    encode::value(&mut out, tag, kind, value);
    seal(out)
}

/// Returns the FUNCTION DUMP payload for libraries with these `sources`.
pub fn dump_functions<'a>(sources: impl IntoIterator<Item = &'a [u8]>, compress: bool) -> Vec<u8> {
    let mut records = Records::new(compress, ());
    records.out.require(Version::REDIS_7_0);
    sources.into_iter().for_each(|source| records.function(source));
    seal(records.out)
}

fn seal(Output { mut bytes, version, .. }: Output) -> Vec<u8> {
    bytes.extend(version.0.to_le_bytes());
    with_checksum(bytes)
}

pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(CrcAlgorithm::Crc64Redis, &bytes).to_le_bytes());
    bytes
}

/// A payload with a valid version and checksum. Its contents are still untrusted.
#[derive(Clone, Copy)]
pub struct Sealed<'a> {
    version: Version,
    body: &'a [u8],
}

impl<'a> Sealed<'a> {
    pub fn open(payload: &'a [u8], verify_checksum: bool) -> Option<Self> {
        let (covered, stored) = payload.split_last_chunk()?;
        let (body, version) = covered.split_last_chunk()?;
        let version = Version(u16::from_le_bytes(*version));
        // A checksum of zero means that the sender computed none.
        let intact = || {
            *stored == [0; 8]
                || checksum(CrcAlgorithm::Crc64Redis, covered) == u64::from_le_bytes(*stored)
        };
        (version.is_readable() && (!verify_checksum || intact()))
            .then_some(Sealed { version, body })
    }

    pub fn value(mut self, limits: Limits) -> Result<Value> {
        let tag = self.body.byte()?;
        let value = Decoder::new(self.version, limits).value(tag, &mut self.body)?;
        value.ok_or(Error::Malformed("the value is empty"))
    }

    /// Returns the library sources in a FUNCTION DUMP payload.
    pub fn functions(mut self) -> Result<Vec<Vec<u8>>> {
        let mut sources = Vec::new();
        while !self.body.is_empty() {
            ensure(self.body.byte()? == opcode::FUNCTION, "given type is not a function")?;
            sources.push(self.body.owned_string()?);
        }
        Ok(sources)
    }
}
