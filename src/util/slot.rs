//! Redis Cluster's hash slots, which also decide a key's shard.

use crc::{CRC_16_XMODEM, Crc, Table};

use super::memory::has_byte;

pub const SLOT_COUNT: usize = 16_384;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    let hashed = if has_byte(key, b'{') { hash_tag(key).unwrap_or(key) } else { key };
    // The library takes what is left after its blocks of 16 a byte at a time, each waiting for the
    // last. The sum starts at zero, so at the front those bytes are independent.
    let (head, blocks) = hashed.split_at(hashed.len() % 16);
    let terms = head.iter().rev().zip(CRC16.table()).map(|(&byte, row)| row[usize::from(byte)]);
    let mut digest = CRC16.digest_with_initial(terms.fold(0, |sum, term| sum ^ term));
    digest.update(blocks);
    digest.finalize() % SLOT_COUNT as u16
}

#[inline]
pub fn shard_of(key: &[u8], shard_count: usize) -> usize {
    if shard_count == 1 { 0 } else { shard_of_slot(slot_of(key), shard_count) }
}

#[inline]
pub fn shard_of_slot(slot: u16, shard_count: usize) -> usize {
    if shard_count == 1 { 0 } else { usize::from(slot % shard_count as u16) }
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// A bit for each slot, as the cluster bus sends them.
#[derive(Clone, PartialEq, Eq)]
pub struct SlotSet([u8; SLOT_COUNT / 8]);

const NO_SLOTS: SlotSet = SlotSet([0; SLOT_COUNT / 8]);

impl SlotSet {
    pub fn from_bytes(bytes: [u8; SLOT_COUNT / 8]) -> Self {
        SlotSet(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        *self == NO_SLOTS
    }

    #[inline]
    pub fn contains(&self, slot: u16) -> bool {
        self.0[usize::from(slot / 8)] & 1 << (slot % 8) != 0
    }

    pub fn insert(&mut self, slot: u16) {
        self.0[usize::from(slot / 8)] |= 1 << (slot % 8);
    }

    pub fn remove(&mut self, slot: u16) {
        self.0[usize::from(slot / 8)] &= !(1 << (slot % 8));
    }

    /// Each run of slots as its first and last, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (u16, u16)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let first = self.next_with(true, end)?;
            end = self.next_with(false, first).unwrap_or(SLOT_COUNT);
            Some((first as u16, end as u16 - 1))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.ranges().flat_map(|(first, last)| first..=last)
    }

    fn next_with(&self, bit: bool, mut slot: usize) -> Option<usize> {
        let (words, flip) = (self.0.as_chunks::<16>().0, if bit { 0 } else { u128::MAX });
        loop {
            match (u128::from_le_bytes(*words.get(slot / 128)?) ^ flip) >> (slot % 128) {
                0 => slot = (slot / 128 + 1) * 128,
                rest => return Some(slot + rest.trailing_zeros() as usize),
            }
        }
    }
}

impl Default for SlotSet {
    fn default() -> Self {
        NO_SLOTS
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut set = NO_SLOTS;
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

impl std::fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.ranges()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_lists_its_runs() {
        let runs = [(0, 0), (2, 127), (129, 700), (16_383, 16_383)];
        let set: SlotSet = runs.iter().flat_map(|&(first, last)| first..=last).collect();
        assert_eq!(set.ranges().collect::<Vec<_>>(), runs);
    }

    #[test]
    fn agrees_with_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"{user1000}.following"), slot_of(b"user1000"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        for key in (0..70).map(|len| (0..len).map(|at: u8| at.wrapping_mul(38)).collect::<Vec<_>>())
        {
            assert_eq!(slot_of(&key), CRC16.checksum(&key) % SLOT_COUNT as u16);
            assert_eq!(
                slot_of(&[&key[..], b"{tag}", &key[key.len() % 9..]].concat()),
                slot_of(b"tag")
            );
        }
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }
}
