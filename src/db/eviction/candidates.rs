//! Chooses a shard's eviction candidates: the highest-scoring keys of a random sample.

use std::cmp::Reverse;

use super::hit_density::HitDensity;
use crate::config::{Config, MaxmemoryPolicy};
use crate::db::Shard;
use crate::keyspace::{AccessClock, Entry, Handle, Table, hash_key};

/// Candidates are chosen this many at a time, so that their cache misses overlap.
const BATCH: usize = 16;

#[derive(Default)]
pub struct EvictionCandidates {
    /// In ascending order of score, so the next candidate is last.
    selected: Vec<Victim>,
    /// A reused buffer for the sample.
    sample: Vec<Candidate>,
    /// Created by the first eviction under `allkeys-lhd`.
    density: Option<Box<HitDensity>>,
}

#[derive(Clone, Copy)]
struct Candidate {
    /// Keys with a higher score are evicted first.
    eviction_score: u64,
    db: u32,
    handle: Handle,
}

struct Victim {
    /// Its score is normalized, so that shards can compare scores as ratios.
    candidate: Candidate,
    hash: u64,
    /// The access stamp and expiry time when it was chosen. If either has changed, it is not
    /// evicted.
    state: (u32, Option<i64>),
}

impl MaxmemoryPolicy {
    fn takes_only_expiring(self) -> bool {
        use MaxmemoryPolicy::*;
        matches!(self, VolatileLru | VolatileLfu | VolatileRandom | VolatileTtl | VolatileLrm)
    }

    fn get_candidate_count(self, table: &Table) -> usize {
        if self.takes_only_expiring() { table.expiring_count() } else { table.len() }
    }
}

impl EvictionCandidates {
    /// Under `allkeys-lhd`, counts an access that changes a key's stamp from `old_stamp`.
    #[cold]
    pub fn count_hit(&mut self, clock: AccessClock, old_stamp: u32) {
        self.density.iter_mut().for_each(|density| density.count_hit(clock, old_stamp));
    }

    /// Under `allkeys-lhd`, returns a new key's stamp, with its earlier hits if it was evicted
    /// recently.
    #[cold]
    pub fn recall(&mut self, key: &[u8], fresh_stamp: u32) -> u32 {
        let hits = self.density.as_mut().map_or(0, |density| density.recall_evicted(hash_key(key)));
        AccessClock::with_hits(fresh_stamp, hits)
    }
}

impl Shard {
    /// Returns the score of this shard's next candidate, or zero if it has none.
    #[inline]
    pub fn get_eviction_score(&mut self, config: &Config, now_ms: i64) -> u64 {
        if self.eviction_candidates.selected.is_empty()
            && config.maxmemory_policy != MaxmemoryPolicy::NoEviction
        {
            self.select_candidates(config, now_ms);
        }
        self.eviction_candidates.selected.last().map_or(0, |victim| victim.candidate.eviction_score)
    }

    /// Removes the next candidate, unless it has been accessed or moved, and copies its name to
    /// `key`. Returns its database and size in bytes.
    #[inline]
    pub fn evict_victim(&mut self, key: &mut Vec<u8>) -> Option<(usize, usize)> {
        let Victim { candidate: Candidate { db, handle, .. }, hash, state } =
            self.eviction_candidates.selected.pop()?;
        let table = &mut self.keyspace.tables[db as usize];
        let position = table.find_sampled(handle, hash)?;
        let entry =
            Some(table.entry(position)).filter(|it| (it.access(), it.expiry_ms()) == state)?;
        entry.key().clone_into(key);
        let bytes = entry.memory_bytes();
        table.remove(position);
        self.eviction_candidates
            .density
            .iter_mut()
            .for_each(|it| it.record_eviction(hash_key(key), state.0));
        self.stats.evicted_keys += 1;
        Some((db as usize, bytes))
    }

    /// Discards the chosen candidates, and all learned state if `has_policy_changed`.
    pub fn clear_candidates(&mut self, has_policy_changed: bool) {
        if has_policy_changed {
            self.eviction_candidates = EvictionCandidates::default();
        }
        self.eviction_candidates.selected.clear();
    }

    fn select_candidates(&mut self, config: &Config, now_ms: i64) {
        use MaxmemoryPolicy::*;
        let (policy, tables) = (config.maxmemory_policy, &self.keyspace.tables);
        let total: usize = tables.iter().map(|table| policy.get_candidate_count(table)).sum();
        // Among equal scores, the shard with the most keys evicts.
        let weight = ((tables.iter().map(Table::len).sum::<usize>() as u64) << 16).isqrt().isqrt();
        let per_victim = match policy {
            AllkeysRandom | VolatileRandom => 1,
            AllkeysLhd => 2 * config.maxmemory_samples,
            _ => config.maxmemory_samples,
        };
        self.eviction_candidates.sample.clear();
        // Rounding may give every database a sample size of zero.
        while total > 0 && self.eviction_candidates.sample.is_empty() {
            self.sample_keys(config, now_ms, BATCH * per_victim, total);
        }
        let EvictionCandidates { selected: chosen, sample, .. } = &mut self.eviction_candidates;
        let count = sample.len().div_ceil(per_victim).min(BATCH);
        if count < sample.len() {
            sample.select_nth_unstable_by_key(count, |it| Reverse(it.eviction_score));
        }
        sample[..count].sort_unstable_by_key(|it| it.eviction_score);
        // Under these policies scores are not comparable between shards, so only the key count is
        // used.
        let is_by_size = matches!(policy, AllkeysRandom | VolatileRandom | AllkeysLhd);
        chosen.extend(sample[..count].iter().map(|&candidate| {
            let (entry, hash) = self.keyspace.tables[candidate.db as usize].mark(candidate.handle);
            let score = weight * if is_by_size { total as u64 } else { candidate.eviction_score };
            let state = (entry.access(), entry.expiry_ms());
            Victim { candidate: Candidate { eviction_score: score, ..candidate }, hash, state }
        }));
    }

    /// Scores about `sample_size` of the `total` evictable keys.
    fn sample_keys(&mut self, config: &Config, now_ms: i64, sample_size: usize, total: usize) {
        use MaxmemoryPolicy::*;
        let (policy, clock) = (config.maxmemory_policy, AccessClock::new(config, now_ms));
        let Shard {
            keyspace,
            eviction_candidates: EvictionCandidates { sample, density, .. },
            rng,
            ..
        } = self;
        if policy == AllkeysLhd {
            density.get_or_insert_default().prepare(clock, total, BATCH);
        }
        let mut score = |entry: Entry| match (policy, &mut *density) {
            (_, Some(density)) => density.estimate_density(clock, entry.access()).into(),
            (AllkeysLfu | VolatileLfu, _) => {
                (1 << 48) / (u64::from(clock.frequency(entry.access())) + 1).pow(3)
            }
            (VolatileTtl, _) => {
                (1 << 50) / (entry.expiry_ms().unwrap_or(now_ms) - now_ms).max(1) as u64 + 1
            }
            (AllkeysRandom | VolatileRandom, _) => 1,
            _ => u64::from(clock.staleness(entry.access())) + 1,
        };
        for (db, table) in keyspace.tables.enumerate_mut() {
            let db = db as u32;
            let candidates @ 1.. = policy.get_candidate_count(table) else { continue };
            // Rounded randomly, so that a small database is sampled in proportion to its size.
            let count = (sample_size * candidates + rng.usize(..total)) / total;
            let visit = |handle, entry: Entry| {
                sample.push(Candidate { eviction_score: score(entry), db, handle })
            };
            if policy.takes_only_expiring() {
                table.sample_expiring(rng, count, visit)
            } else {
                table.sample(rng, count, visit)
            }
        }
    }
}
