//! Writes RDB's lengths, strings and numbers to a buffer.

use super::format::{Version, prefix};
use super::lzf::Compressor;
use crate::util::number::parse_i64;

/// Shorter strings are not worth compressing.
const MIN_COMPRESSED_BYTES: usize = 21;
/// An output passes its bytes to its drain once it holds this many.
const DRAIN_BYTES: usize = 256 << 10;

/// Receives the bytes of a large value while it is being encoded.
pub trait Drain {
    /// Removes bytes from `buffer`, or leaves them to accumulate.
    fn drain(&mut self, buffer: &mut Vec<u8>);
}

/// Keeps everything in the buffer.
impl Drain for () {
    fn drain(&mut self, _: &mut Vec<u8>) {}
}

/// Encoded bytes, and the oldest format version that can represent them.
pub struct Output<D = ()> {
    pub bytes: Vec<u8>,
    pub version: Version,
    /// Hashes with expiring fields use Valkey 9's layout, which Redis cannot read.
    pub is_for_valkey: bool,
    pub drain: D,
    compress: bool,
    compressor: Option<Compressor>,
    compressed: Vec<u8>,
}

impl<D: Drain> Output<D> {
    pub fn new(compress: bool, drain: D) -> Self {
        let (bytes, compressed) = (Vec::new(), Vec::new());
        Output {
            bytes,
            version: Version::REDIS_5,
            is_for_valkey: false,
            drain,
            compress,
            compressor: None,
            compressed,
        }
    }

    pub fn require(&mut self, version: Version) {
        self.version = self.version.max(version);
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        if self.bytes.len() + bytes.len() < DRAIN_BYTES {
            return self.bytes.extend_from_slice(bytes);
        }
        for chunk in bytes.chunks(DRAIN_BYTES) {
            self.bytes.extend_from_slice(chunk);
            self.drain.drain(&mut self.bytes);
        }
    }

    #[inline]
    pub fn time_ms(&mut self, time_ms: i64) {
        self.raw(&time_ms.to_le_bytes());
    }

    #[inline]
    pub fn length(&mut self, len: u64) {
        if len < 1 << 6 {
            self.byte(len as u8);
        } else if len < 1 << 14 {
            self.raw(&[prefix::LENGTH_14 | (len >> 8) as u8, len as u8]);
        } else if let Ok(len) = u32::try_from(len) {
            self.byte(prefix::LENGTH_32);
            self.raw(&len.to_be_bytes());
        } else {
            self.byte(prefix::LENGTH_64);
            self.raw(&len.to_be_bytes());
        }
    }

    #[inline]
    pub fn string(&mut self, text: &[u8]) {
        if text.len() <= "-2147483648".len()
            && let Some(number) = parse_i64(text).and_then(|number| number.try_into().ok())
        {
            return self.integer(number);
        }
        if !(self.compress && text.len() >= MIN_COMPRESSED_BYTES && self.try_compressed(text)) {
            self.length(text.len() as u64);
            self.raw(text);
        }
    }

    fn integer(&mut self, number: i32) {
        let (first, width) = match number {
            -0x80..0x80 => (prefix::INT_8, 1),
            -0x8000..0x8000 => (prefix::INT_16, 2),
            _ => (prefix::INT_32, 4),
        };
        self.byte(first);
        self.raw(&number.to_le_bytes()[..width]);
    }

    fn try_compressed(&mut self, text: &[u8]) -> bool {
        let mut compressed = std::mem::take(&mut self.compressed);
        let compressor = self.compressor.get_or_insert_default();
        let shorter = u32::try_from(text.len()).is_ok()
            && compressor.compress(text, text.len() - 4, &mut compressed);
        if shorter {
            self.byte(prefix::LZF);
            self.length(compressed.len() as u64);
            self.length(text.len() as u64);
            self.raw(&compressed);
        }
        if compressed.capacity() <= DRAIN_BYTES {
            self.compressed = compressed;
        }
        shorter
    }
}
