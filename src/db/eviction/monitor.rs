//! The periodic part of eviction: idle shards, and resident memory that no allocation accounts for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::budget;
use crate::config::{Config, MaxmemoryPolicy};
use crate::db::{Context, Exclusive, ServerHandle};
use crate::util::episodes::Episodes;
use crate::util::{allocator, background};

/// Resident memory may exceed `maxmemory` by the limit divided by this before the excess counts as
/// used.
const WASTE_ALLOWANCE_DIVISOR: usize = 20;

/// Under a smaller limit, waste is mostly fixed-size pages and buffers, which eviction cannot
/// reduce.
const MIN_LIMIT_FOR_WASTE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct EvictionMonitor {
    startup_resident_bytes: AtomicUsize,
    /// The number of evicted keys at the last tick.
    seen_evictions: AtomicU64,
    /// A measurement of resident memory is queued on the background thread.
    is_measuring: AtomicBool,
    /// The time spent over `maxmemory`.
    pub over_limit: Mutex<Episodes>,
}

impl EvictionMonitor {
    pub fn start(&self) {
        self.startup_resident_bytes.store(allocator::resident_bytes().1, Relaxed);
    }

    pub fn tick(&self, cx: &mut Exclusive) {
        cx.shared.budget.decay_notification_bytes();
        let limit_bytes = cx.routing().memory_limit_bytes();
        let is_over = limit_bytes.is_some_and(|bytes| cx.shared.budget.get_excess_bytes(bytes) > 0);
        self.over_limit.lock().record(is_over, cx.now_ms);
        if let Some(limit_bytes) = limit_bytes {
            self.keep_to_limit(cx, limit_bytes, is_over);
        }
    }

    /// Measures resident memory before the next tick, if many heap values have been evicted.
    pub fn check_waste_if_due(&self, cx: &Context) {
        let is_due = |&limit_bytes: &usize| cx.shared.budget.is_check_due(limit_bytes);
        if let Some(limit_bytes) = cx.routing().memory_limit_bytes().filter(is_due) {
            self.check_waste(cx, limit_bytes);
        }
    }

    /// Discards the state that depends on settings that differ from `old`.
    pub fn apply_config(&self, cx: &mut Exclusive, old: &Config) {
        let has_policy_changed = cx.config().maxmemory_policy != old.maxmemory_policy;
        if has_policy_changed || cx.config().maxmemory != old.maxmemory {
            cx.shared.budget.reset_eviction_state();
            cx.shared.budget.wasted_bytes.store(0, Relaxed);
            for shard in cx.held_shards().iter() {
                cx.shard_mut(shard).clear_candidates(has_policy_changed);
            }
        }
    }

    fn keep_to_limit(&self, cx: &mut Context, limit_bytes: usize, is_over: bool) {
        let evictions = cx.shards().map(|shard| shard.stats.evicted_keys).sum();
        let is_evicting = self.seen_evictions.swap(evictions, Relaxed) != evictions;
        if cx.config().maxmemory_policy == MaxmemoryPolicy::NoEviction {
            return;
        }
        if is_evicting || is_over {
            // A shard without writes does not refresh its candidates by itself.
            cx.held_shards().iter().for_each(|shard| cx.shard_mut(shard).clear_candidates(false));
            let (score, shard) = budget::find_best_candidate(cx);
            if is_over && score > 0 {
                cx.shared.request_maintenance(shard);
            }
        }
        if is_evicting || cx.shared.budget.wasted_bytes.load(Relaxed) > 0 {
            self.check_waste(cx, limit_bytes);
        }
    }

    fn check_waste(&self, cx: &Context, limit_bytes: usize) {
        cx.shared.budget.evicted_heap_bytes.store(0, Relaxed);
        if limit_bytes >= MIN_LIMIT_FOR_WASTE_BYTES && !self.is_measuring.swap(true, Relaxed) {
            let shared = Arc::clone(cx.shared);
            background::run(move || shared.budget.monitor.measure_waste(&shared, limit_bytes));
        }
    }

    /// Updates `wasted_bytes`, which keeps resident memory, and not only allocated memory, near the
    /// limit.
    fn measure_waste(&self, shared: &ServerHandle, limit_bytes: usize) {
        self.is_measuring.store(false, Relaxed);
        let budget = &shared.budget;
        let allowed_bytes = self.startup_resident_bytes.load(Relaxed)
            + limit_bytes
            + limit_bytes / WASTE_ALLOWANCE_DIVISOR;
        let over = || {
            allocator::resident_bytes().1 as isize
                - budget.exempt_bytes.load(Relaxed)
                - (allocator::Exemption::total_bytes()
                    + budget.get_snapshot_backlog_bytes()
                    + allowed_bytes) as isize
        };
        let mut over_bytes = over();
        if over_bytes > 0 {
            allocator::purge();
            // Bytes that eviction has yet to free are not waste.
            over_bytes = over() - budget.get_excess_bytes(limit_bytes).max(0);
        }
        // Adjusted in small steps, because eviction frees pages only after compaction.
        let most_step = (limit_bytes / 100) as isize;
        let wasted = budget
            .wasted_bytes
            .load(Relaxed)
            .saturating_add_signed((over_bytes / 2).clamp(-most_step, most_step));
        budget.wasted_bytes.store(wasted.min(limit_bytes / 4), Relaxed);
    }
}
