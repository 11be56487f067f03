//! The model of `allkeys-lhd` (least hit density): which classes of key get the most hits for their
//! memory.
//!
//! A key's class is its hit count, up to three, and the time since its last hit. Hits and sampled
//! keys are counted by class. Their ratio is the class's density, and the least dense class is
//! evicted first. The policy therefore acts as LRU where recency predicts hits, and as LFU where
//! frequency does. An evicted key leaves a one-byte ghost entry, which restores its hit count if it
//! returns soon.

use crate::keyspace::{AccessClock, MAX_HITS};

const HIT_COUNTS: usize = MAX_HITS as usize + 1;
/// Two age classes for each power of two in a stamp's range.
const AGES: usize = 44;
/// Scores are recomputed whenever the key count divided by this has been evicted.
const UPDATES_PER_TURNOVER: usize = 64;
/// The factor by which the counts decay at each recomputation.
const RETAINED: f32 = 0.75;
/// The access clock advances at least this often while as many keys are evicted as exist.
const TICKS_PER_TURNOVER: usize = 16;
/// The minimum number of evictions between recomputations, and between early clock ticks.
const MIN_EVICTIONS: usize = 256;
/// The weight of the prior, under which young keys with many hits are dense.
const ASSUMED_SAMPLES: f32 = 20.0;

type ByKind<T> = [[T; AGES]; HIT_COUNTS];

pub struct HitDensity {
    hits: ByKind<f32>,
    samples: ByKind<f32>,
    /// Eviction scores: higher for a lower density.
    eviction_scores: ByKind<u32>,
    /// Indexed by hash: six bits of an evicted key's hash, above its hit count.
    ghosts: Vec<u8>,
    evictions_until_update: usize,
    /// The last observed clock value, and the number of evictions since it changed.
    tick: (u32, usize),
}

impl Default for HitDensity {
    fn default() -> Self {
        let (zeros, eviction_scores) = ([[0.0; AGES]; HIT_COUNTS], [[0; AGES]; HIT_COUNTS]);
        let (ghosts, evictions_until_update, tick) = Default::default();
        HitDensity {
            hits: zeros,
            samples: zeros,
            eviction_scores,
            ghosts,
            evictions_until_update,
            tick,
        }
    }
}

#[inline]
fn kind(clock: AccessClock, stamp: u32) -> (usize, usize) {
    let age = clock.idle_seconds(stamp);
    let shift = (age | 2).ilog2() - 1;
    (AccessClock::hits(stamp) as usize, (2 * shift + (age >> shift)) as usize)
}

impl HitDensity {
    #[inline]
    pub fn count_hit(&mut self, clock: AccessClock, old_stamp: u32) {
        let (hits, age) = kind(clock, old_stamp);
        self.hits[hits][age] += 1.0;
    }

    /// Counts a sampled key with this `stamp`, and returns its eviction score.
    #[inline]
    pub fn estimate_density(&mut self, clock: AccessClock, stamp: u32) -> u32 {
        let (hits, age) = kind(clock, stamp);
        self.samples[hits][age] += 1.0;
        self.eviction_scores[hits][age]
    }

    /// Updates the model before `evictions` candidates are chosen among `key_count` keys.
    pub fn prepare(&mut self, clock: AccessClock, key_count: usize, evictions: usize) {
        if !(key_count..=3 * key_count).contains(&self.ghosts.len()) {
            self.ghosts = vec![0; key_count * 3 / 2];
        }
        self.evictions_until_update = self.evictions_until_update.saturating_sub(evictions);
        if self.evictions_until_update == 0 {
            self.evictions_until_update = (key_count / UPDATES_PER_TURNOVER).max(MIN_EVICTIONS);
            self.update_model();
        }
        let (now, (then, earlier)) = (clock.initial_stamp(), self.tick);
        self.tick = (now, evictions + if now == then { earlier } else { 0 });
        if self.tick.1 > (key_count / TICKS_PER_TURNOVER).max(MIN_EVICTIONS) {
            AccessClock::advance_clock();
        }
    }

    /// Recomputes the scores. A key that is kept gets older, so its class gets the best density up
    /// to any later age.
    fn update_model(&mut self) {
        for (count, (hits, samples)) in self.hits.iter_mut().zip(&mut self.samples).enumerate() {
            for age in 0..AGES {
                let assumed = ((count + 1) as f32 / (age + 1) as f32, ASSUMED_SAMPLES);
                let densities = (age..AGES).scan(assumed, |sums, later| {
                    *sums = (sums.0 + hits[later], sums.1 + samples[later]);
                    Some(sums.0 / sums.1)
                });
                // Positive floats have the same order as their bit patterns.
                self.eviction_scores[count][age] = !densities.fold(0.0, f32::max).to_bits();
                (hits[age], samples[age]) = (hits[age] * RETAINED, samples[age] * RETAINED);
            }
        }
        // Hits in this class do not change the stamp, so they are not counted.
        self.eviction_scores[HIT_COUNTS - 1][0] = 0;
    }

    /// Returns the ghost entry for `hash`, and the value that it has for a hit count of zero.
    fn get_ghost_entry(&mut self, hash: u64) -> Option<(&mut u8, u8)> {
        let at = ((hash >> 32) * self.ghosts.len() as u64) >> 32;
        let print = (hash as u8 >> 2).max(1) << 2;
        self.ghosts.get_mut(at as usize).map(|ghost| (ghost, print))
    }

    pub fn record_eviction(&mut self, hash: u64, stamp: u32) {
        if let Some((ghost, print)) = self.get_ghost_entry(hash) {
            *ghost = print | AccessClock::hits(stamp) as u8;
        }
    }

    /// Returns the initial hit count of a new key. Returning after an eviction counts as a hit.
    pub fn recall_evicted(&mut self, hash: u64) -> u32 {
        let known = self.get_ghost_entry(hash).filter(|(ghost, print)| **ghost & !3 == *print);
        known.map_or(0, |(ghost, _)| (u32::from(std::mem::take(ghost) & 3) + 1).min(MAX_HITS))
    }
}
