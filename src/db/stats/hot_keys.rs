//! Finds the most accessed keys, always on: sampled lookups update a small table of majority
//! counters.
//!
//! A sample of a slot's key increments its count, a sample of another key decrements it, and the
//! key is replaced when the count reaches zero. A key with more than about 0.1% of a shard's
//! traffic therefore keeps its slot. At low load every lookup is sampled; at full load, one in
//! several hundred.

use crate::db::Shard;
use crate::keyspace::hash_key;

const SLOTS: usize = 1024;
/// Counts halve this often.
const HALF_LIFE_MS: i64 = 5000;
/// With more samples than this in one period, the sampling rate is halved.
const MAX_SAMPLES_PER_PERIOD: u32 = 256;
const PERIOD_MS: i64 = 100;
/// Longer keys are not sampled, because they are expensive to copy.
const MAX_KEY_BYTES: usize = 1024;

#[derive(Default)]
pub struct HotKeySampler {
    slots: Vec<Slot>,
    /// The number of lookups until the next sample.
    countdown: u32,
    /// Each sample represents two to the power of this many lookups.
    sampling_shift: u32,
    period: i64,
    sample_count: u32,
}

#[derive(Clone, Default)]
struct Slot {
    key: Vec<u8>,
    db: u32,
    count: u64,
    period_index: i64,
}

impl Slot {
    fn count_at(&self, now_ms: i64) -> u64 {
        self.count >> (now_ms / HALF_LIFE_MS - self.period_index).clamp(0, 63)
    }
}

impl HotKeySampler {
    /// Allocates the table, which otherwise happens at the first sample.
    pub fn prepare(&mut self) {
        self.slots.resize_with(SLOTS, Slot::default);
    }

    /// Iterates over each key's estimated recent access count, database and name.
    pub fn keys(&self, now_ms: i64) -> impl Iterator<Item = (u64, u32, &[u8])> {
        self.slots
            .iter()
            .map(move |slot| (slot.count_at(now_ms), slot.db, &slot.key[..]))
            .filter(|(count, ..)| *count > 0)
    }

    /// Raises the sampling rate again once traffic has decreased.
    pub fn reduce_sampling(&mut self, now_ms: i64) {
        if now_ms / PERIOD_MS > self.period {
            if self.sample_count < MAX_SAMPLES_PER_PERIOD / 4 {
                self.sampling_shift =
                    self.sampling_shift.saturating_sub(if self.sample_count == 0 { 4 } else { 1 });
                self.countdown = self.countdown.min(1 << self.sampling_shift);
            }
            (self.period, self.sample_count) = (now_ms / PERIOD_MS, 0);
        }
    }
}

impl Shard {
    #[inline]
    pub fn record_lookup(&mut self, db: u32, key: &[u8], now_ms: i64) {
        match self.hot_keys.countdown.checked_sub(1) {
            Some(rest) => self.hot_keys.countdown = rest,
            None => self.record_sample(db, key, now_ms),
        }
    }

    #[cold]
    fn record_sample(&mut self, db: u32, key: &[u8], now_ms: i64) {
        let sampler = &mut self.hot_keys;
        let weight = 1u64 << sampler.sampling_shift;
        sampler.sample_count += 1;
        if sampler.sample_count.is_multiple_of(MAX_SAMPLES_PER_PERIOD) {
            sampler.sampling_shift = (sampler.sampling_shift + 1).min(16);
        }
        // Random, so that periodic traffic cannot evade sampling.
        sampler.countdown = self.rng.u32(..(2 << sampler.sampling_shift) - 1);
        if key.len() > MAX_KEY_BYTES {
            return;
        }
        sampler.prepare();
        let slot = &mut sampler.slots[(hash_key(key) as usize).wrapping_add(db as usize) % SLOTS];
        let count = slot.count_at(now_ms);
        slot.period_index = now_ms / HALF_LIFE_MS;
        slot.count = if slot.db == db && slot.key == key {
            count + weight
        } else if count > weight {
            count - weight
        } else {
            key.clone_into(&mut slot.key);
            slot.db = db;
            weight
        };
    }
}
