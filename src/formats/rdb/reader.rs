//! Reads an RDB file record by record, without reading past its end.

use std::io::BufRead;

use super::decode::{Decoder, Limits, encoded_len};
use super::format::{Version, opcode};
use super::input::{Input, Stream};
use super::{KeyMeta, Usage, module};
use crate::formats::error::{Error, Result, ensure};
use crate::types::Value;

pub enum Record<'a> {
    Aux {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    /// The source of a function library.
    Function(Vec<u8>),
    Key {
        meta: KeyMeta,
        key: &'a [u8],
        value: Payload<'a>,
    },
}

pub enum Payload<'a> {
    /// Delimited but not validated, so that another thread can decode it with a [`Decoder`].
    Encoded { tag: u8, bytes: &'a [u8] },
    /// `None` for an empty collection, which old versions of Redis could save.
    Decoded(Option<Value>),
}

pub struct Reader<R> {
    input: Stream<R>,
    decoder: Decoder,
    verify_checksum: bool,
    db: usize,
    key: Vec<u8>,
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R, limits: Limits, verify_checksum: bool) -> Result<Self> {
        let mut input = Stream::new(source);
        let version = Version::from_header(input.bytes(Version::HEADER_BYTES)?)?;
        Ok(Reader {
            input,
            decoder: Decoder::new(version, limits),
            verify_checksum,
            db: 0,
            key: vec![],
        })
    }

    pub fn version(&self) -> Version {
        self.decoder.version
    }

    pub fn offset(&self) -> u64 {
        self.input.offset()
    }

    /// Returns the next record, or `None` at the end of the file, once its checksum has been
    /// verified.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let (mut expires_at_ms, mut usage) = (None, None);
        loop {
            let input = &mut self.input;
            match input.byte()? {
                opcode::EXPIRY_MS => expires_at_ms = Some(input.time_ms()?),
                opcode::EXPIRY_SECONDS => expires_at_ms = Some(input.signed(4)? * 1000),
                opcode::IDLE => usage = Some(Usage::IdleSeconds(input.length()?)),
                opcode::FREQUENCY => usage = Some(Usage::Frequency(input.byte()?)),
                opcode::SELECT_DB => self.db = input.length()? as usize,
                // Size hints, which tables that grow by splitting do not need.
                opcode::RESIZE_DB => (0..2).try_for_each(|_| input.length().map(drop))?,
                opcode::SLOT_INFO => (0..3).try_for_each(|_| input.length().map(drop))?,
                opcode::MODULE_AUX => module::skip_empty_aux(input)?,
                opcode::AUX => {
                    let (name, value) = (input.owned_string()?, input.owned_string()?);
                    return Ok(Some(Record::Aux { name, value }));
                }
                opcode::FUNCTION => return Ok(Some(Record::Function(input.owned_string()?))),
                opcode::FUNCTION_PRERELEASE => {
                    return Err(unsupported("a function from a release candidate of Redis 7.0"));
                }
                opcode::VENDOR_STATE if self.decoder.version == Version::VALKEY_9 => {
                    return Err(unsupported("an unfinished slot import"));
                }
                opcode::VENDOR_STATE => return Err(unsupported("a module's metadata on a key")),
                opcode::END => return self.finish().map(|()| None),
                tag => {
                    return self.key(tag, KeyMeta { db: self.db, expires_at_ms, usage }).map(Some);
                }
            }
        }
    }

    fn key(&mut self, tag: u8, meta: KeyMeta) -> Result<Record<'_>> {
        self.input.string_into(&mut self.key)?;
        let value = match encoded_len(tag, self.input.ready()?) {
            Some(len) => Payload::Encoded { tag, bytes: self.input.bytes(len)? },
            None => {
                let value = self.decoder.value(tag, &mut self.input);
                Payload::Decoded(value.map_err(|error| error.in_key(&self.key))?)
            }
        };
        Ok(Record::Key { meta, key: &self.key, value })
    }

    fn finish(&mut self) -> Result<()> {
        let computed = self.input.finish_checksum()?;
        if self.version() < Version::FIRST_WITH_CHECKSUM {
            return Ok(());
        }
        let stored = u64::from_le_bytes(self.input.array()?);
        self.input.finish_checksum()?;
        // A zero was written with `rdbchecksum no`.
        ensure(
            stored == computed || stored == 0 || !self.verify_checksum,
            "CRC error: the checksum is wrong",
        )
    }
}

fn unsupported(what: &str) -> Error {
    Error::Unsupported(format!("the file holds {what}, which this server cannot load"))
}
