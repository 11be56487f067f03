//! A key, its value and an optional deadline, as one run of bytes whose length is kept elsewhere.
//!
//! The bytes are `varint(key length * 2 + has deadline)`, the key, the deadline, and the value.

use crate::types::varint;

const DEADLINE_BYTES: usize = 6;

/// The latest deadline that a record can hold.
pub const MAX_DEADLINE_MS: i64 = (1 << (8 * DEADLINE_BYTES)) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// Unix time, stored clamped to `0..=MAX_DEADLINE_MS`.
    pub deadline_ms: Option<i64>,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        Record { key, value, deadline_ms: None }
    }

    /// Whether the deadline is earlier than `time_ms`.
    #[inline]
    pub fn is_due(&self, time_ms: i64) -> bool {
        self.deadline_ms.is_some_and(|deadline_ms| deadline_ms < time_ms)
    }

    #[inline(always)]
    pub(in crate::types) fn decode(mut bytes: &'a [u8]) -> Self {
        let head = varint::read(&mut bytes);
        let (key, rest) = bytes.split_at((head / 2) as usize);
        if head & 1 == 0 {
            return Record::new(key, rest);
        }
        let (deadline, value) = rest.split_at(DEADLINE_BYTES);
        let mut word = [0; 8];
        word[..DEADLINE_BYTES].copy_from_slice(deadline);
        Record { key, value, deadline_ms: Some(i64::from_le_bytes(word)) }
    }

    #[inline]
    fn head(&self) -> u64 {
        self.key.len() as u64 * 2 + u64::from(self.deadline_ms.is_some())
    }

    /// Bytes that [`Record::encode`] fills: never zero.
    #[inline]
    pub(in crate::types) fn size(&self) -> usize {
        let deadline = self.deadline_ms.map_or(0, |_| DEADLINE_BYTES);
        varint::size(self.head()) + self.key.len() + deadline + self.value.len()
    }

    #[inline]
    pub(in crate::types) fn encode(&self, out: &mut [u8]) {
        let (key, mut rest) = varint::write(out, self.head()).split_at_mut(self.key.len());
        key.copy_from_slice(self.key);
        if let Some(deadline_ms) = self.deadline_ms {
            let word = deadline_ms.clamp(0, MAX_DEADLINE_MS).to_le_bytes();
            rest[..DEADLINE_BYTES].copy_from_slice(&word[..DEADLINE_BYTES]);
            rest = &mut rest[DEADLINE_BYTES..];
        }
        rest.copy_from_slice(self.value);
    }
}
