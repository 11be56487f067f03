//! The bytes of a segment: a preamble, then records.

use crc_fast::crc32_iscsi;

const MAGIC: &[u8; 8] = b"RUTILEJ1";
pub const PREAMBLE_BYTES: usize = 16;
pub const HEADER_BYTES: usize = 40;

/// Returns the first bytes of a segment with this `key`. Every segment has its own random key.
pub fn preamble(key: u64) -> Vec<u8> {
    [*MAGIC, key.to_le_bytes()].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One shard's part of a batch. It touches only that shard's keys.
    Part = 1,
    /// A whole batch, which may touch any key.
    Whole,
    /// Not a batch: only records what has been synced.
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    pub number: u64,
    /// The segments that hold a record with this number.
    pub segments: u64,
    /// Every batch up to this one was durable, in all segments, before this record was written.
    pub synced: u64,
    pub body_bytes: u64,
    pub body_checksum: u32,
}

impl Header {
    /// Encodes the header. Its checksum covers the segment's `key` and the record's `offset`, so a
    /// search after corruption cannot mistake stale blocks or client data for a record.
    pub fn encode(&self, key: u64, offset: u64) -> [u8; HEADER_BYTES] {
        let size_and_kind = self.body_bytes | (self.kind as u64) << 56;
        let checksums = u64::from(self.body_checksum) << 32;
        let words = [checksums, self.number, self.segments, self.synced, size_and_kind];
        let mut bytes = [0; HEADER_BYTES];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let checksum = checksum(&bytes, key, offset);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; HEADER_BYTES], key: u64, offset: u64) -> Option<Header> {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let kinds = [Kind::Part, Kind::Whole, Kind::Mark];
        let kind = kinds.into_iter().find(|&kind| kind as u64 == word(4) >> 56)?;
        (word(0) as u32 == checksum(bytes, key, offset)).then(|| Header {
            kind,
            number: word(1),
            segments: word(2),
            synced: word(3),
            body_bytes: word(4) << 8 >> 8,
            body_checksum: (word(0) >> 32) as u32,
        })
    }
}

fn checksum(header: &[u8; HEADER_BYTES], key: u64, offset: u64) -> u32 {
    let mut covered = [0; HEADER_BYTES + 4];
    covered[..8].copy_from_slice(&(key ^ offset).to_le_bytes());
    covered[8..].copy_from_slice(&header[4..]);
    crc32_iscsi(&covered)
}
