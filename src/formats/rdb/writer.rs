//! Writes an RDB file from sequences of records, which any number of threads may have encoded.
//!
//! The header holds the format version, which depends on the data. In a file the header is
//! corrected at the end. A stream keeps [`STREAMED_VERSION`], which works because loaders rely on
//! each value's tag.

use std::io::{self, Write};

use crc_fast::{CrcAlgorithm, Digest, checksum, checksum_combine};

use super::encode::{self, Detached, tag_of};
use super::format::{Version, opcode, tag};
use super::output::{Drain, Output};
use super::{KeyMeta, Usage};
use crate::formats::disk::File;
use crate::types::{Kind, ValueRef};

/// Both Redis and Valkey accept this version, and both reject a value with an unknown tag.
pub const STREAMED_VERSION: Version = Version::REDIS_7_2;
const CRC: CrcAlgorithm = CrcAlgorithm::Crc64Redis;

/// A sequence of records that is valid anywhere between a file's header and its end.
pub struct Records<D = ()> {
    pub out: Output<D>,
    db: Option<usize>,
}

impl<D: Drain> Records<D> {
    pub fn new(compress: bool, drain: D) -> Self {
        Records { out: Output::new(compress, drain), db: None }
    }

    /// Returns the records so far, and starts a new sequence.
    pub fn take(&mut self) -> Vec<u8> {
        self.db = None;
        std::mem::take(&mut self.out.bytes)
    }

    pub fn aux(&mut self, name: &str, value: &[u8]) {
        self.out.byte(opcode::AUX);
        self.out.string(name.as_bytes());
        self.out.string(value);
    }

    pub fn function(&mut self, source: &[u8]) {
        self.out.require(Version::REDIS_7_0);
        self.out.byte(opcode::FUNCTION);
        self.out.string(source);
    }

    /// Lets Redis size a database's tables before it loads them.
    pub fn size_hint(&mut self, db: usize, keys: u64, expiring_keys: u64) {
        self.select(db);
        self.out.byte(opcode::RESIZE_DB);
        self.out.length(keys);
        self.out.length(expiring_keys);
    }

    #[inline]
    fn select(&mut self, db: usize) {
        if self.db.replace(db) != Some(db) {
            self.out.byte(opcode::SELECT_DB);
            self.out.length(db as u64);
        }
    }

    /// Writes everything of a key's record that precedes its value. Returns the tag that it wrote.
    #[inline]
    fn key_head(&mut self, meta: KeyMeta, key: &[u8], tag: u8) -> u8 {
        let tag = match tag {
            tag::HASH_EXPIRY if self.out.is_for_valkey => tag::HASH_ABSOLUTE_EXPIRY,
            tag => tag,
        };
        self.select(meta.db);
        if let Some(time_ms) = meta.expires_at_ms {
            self.out.byte(opcode::EXPIRY_MS);
            self.out.time_ms(time_ms);
        }
        match meta.usage {
            Some(Usage::IdleSeconds(seconds)) => {
                self.out.byte(opcode::IDLE);
                self.out.length(seconds);
            }
            Some(Usage::Frequency(frequency)) => self.out.raw(&[opcode::FREQUENCY, frequency]),
            None => {}
        }
        self.out.byte(tag);
        self.out.string(key);
        tag
    }

    #[inline]
    pub fn key(&mut self, meta: KeyMeta, key: &[u8], kind: Kind, value: ValueRef) {
        let tag = self.key_head(meta, key, tag_of(kind, value));
        encode::value(&mut self.out, tag, kind, value);
    }

    pub fn detached_key(&mut self, meta: KeyMeta, key: &[u8], value: Detached) {
        let tag = self.key_head(meta, key, value.tag());
        value.encode(&mut self.out, tag);
    }
}

pub struct Writer<W> {
    sink: W,
    version: Version,
    /// The checksum of everything after the header. `None` with `rdbchecksum no`.
    digest: Option<Digest>,
    body_bytes: u64,
}

/// A complete file that still has the streamed version in its header.
pub struct Written {
    body_checksum: Option<u64>,
    body_bytes: u64,
}

impl<W: Write> Writer<W> {
    pub fn begin(mut sink: W, with_checksum: bool, is_for_valkey: bool) -> io::Result<Self> {
        let version = if is_for_valkey { Version::VALKEY_9 } else { STREAMED_VERSION };
        sink.write_all(&version.header())?;
        Ok(Writer { sink, version, digest: with_checksum.then(|| Digest::new(CRC)), body_bytes: 0 })
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if let Some(digest) = &mut self.digest {
            digest.update(records);
        }
        self.body_bytes += records.len() as u64;
        self.sink.write_all(records)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }

    pub fn finish(mut self) -> io::Result<Written> {
        self.append(&[opcode::END])?;
        let body_checksum = self.digest.map(|digest| digest.finalize());
        let written = Written { body_checksum, body_bytes: self.body_bytes };
        self.sink.write_all(&written.trailer(self.version))?;
        self.flush().map(|()| written)
    }
}

impl Written {
    fn trailer(&self, version: Version) -> [u8; 8] {
        let whole =
            |body| checksum_combine(CRC, checksum(CRC, &version.header()), body, self.body_bytes);
        self.body_checksum.map_or(0, whole).to_le_bytes()
    }

    /// Sets the `version` in the header of `file`, and updates its checksum.
    pub fn set_version(&self, file: &dyn File, version: Version) -> io::Result<()> {
        file.write_at(&version.header(), 0)?;
        file.write_at(&self.trailer(version), Version::HEADER_BYTES as u64 + self.body_bytes)
    }
}
