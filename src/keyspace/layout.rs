//! How a table's index is divided into *partitions*, each an independent index over the same slab.
//!
//! A cluster node has a partition for each hash slot of the shard, so that it can list a slot's
//! keys. Any other server has one partition.

use crate::config::Config;
use crate::util::slot::{SLOT_COUNT, slot_of};

/// The index does not otherwise use the 14 bits of a hash that start here.
const SLOT_SHIFT: u32 = 10;
const SLOT_MASK: u64 = (SLOT_COUNT as u64 - 1) << SLOT_SHIFT;

/// Returns `hash` with the hash `slot` embedded, as a cluster node's tables need it for
/// prefetching.
#[inline]
pub fn hash_with_slot(hash: u64, slot: u16) -> u64 {
    hash & !SLOT_MASK | u64::from(slot) << SLOT_SHIFT
}

#[inline]
pub fn slot_in_hash(hash: u64) -> u16 {
    ((hash & SLOT_MASK) >> SLOT_SHIFT) as u16
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    /// 2³² divided by the shard count, or zero for one partition.
    partitions_per_slot: u64,
}

impl Layout {
    pub fn of(config: &Config) -> Layout {
        if config.cluster_enabled { Layout::by_slot(config.shards) } else { Layout::default() }
    }

    pub(super) fn by_slot(shard_count: usize) -> Layout {
        Layout { partitions_per_slot: (1u64 << 32).div_ceil(shard_count as u64) }
    }

    /// Returns the number of bits in a table's scan cursor.
    pub fn cursor_bits(self) -> u32 {
        32 + self.partition_count().next_power_of_two().ilog2()
    }

    pub(super) fn partition_count(self) -> usize {
        self.partition(SLOT_COUNT as u16 - 1) + 1
    }

    #[inline]
    pub(super) fn partition(self, slot: u16) -> usize {
        ((u64::from(slot) * self.partitions_per_slot) >> 32) as usize
    }

    /// Embeds the hash slot of `key` in `hash`, if the index is partitioned.
    #[inline]
    pub fn complete_hash(self, hash: u64, key: &[u8]) -> u64 {
        if self.partitions_per_slot == 0 { hash } else { hash_with_slot(hash, slot_of(key)) }
    }
}
