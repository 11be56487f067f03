//! Maintenance: each shard's expiry, compaction and defragmentation, in slices between client
//! batches.

use std::time::Duration;

use super::{Context, Exclusive, Shard, expiry};
use crate::client::{blocking, tracking};
use crate::db::eviction::budget;
use crate::keyspace::Table;
use crate::util::clock::Instant;

/// Runs ten times a second. It only inspects state, and schedules slow work as maintenance.
pub fn tick(cx: &mut Exclusive) {
    let (shared, now_ms) = (cx.shared, cx.now_ms);
    if cx.routing().pause.is_some_and(|pause| pause.until_ms <= now_ms) {
        cx.update_routing(|routing| routing.pause = None);
    }
    if cx.routing().skips_ticks {
        return;
    }
    blocking::rebuild_multi_key_filter(cx);
    tracking::limit_tracked_keys(cx);
    let may_sweep = cx.routing().may_delete_keys() && cx.routing().sweeps_expired_keys;
    for index in cx.held_shards().iter() {
        let shard = cx.shard_mut(index);
        shard.keyspace.tables.inspect_modified();
        shard.hot_keys.reduce_sampling(now_ms);
        if (may_sweep && shard.start_sweep(now_ms))
            || shard.has_replica_keys_due(now_ms)
            || shard.keyspace.tables.find_modified(Table::has_surplus).is_some()
        {
            shared.request_maintenance(index);
        }
    }
    shared.services.tick(cx);
    shared.defragmenter.tick(cx);
    shared.budget.monitor.tick(cx);
    budget::evict_clients(cx);
}

/// Runs one slice of each maintenance job on `shard`. Returns whether work remains.
pub fn run_maintenance(cx: &mut Context, shard: usize) -> bool {
    let start = Instant::now();
    let mut has_more =
        expiry::sweep(cx, shard) | expiry::replica_keys::sweep_replica_keys(cx, shard);
    let nanos = Instant::now().nanos_since(start);
    cx.shard_mut(shard).stats.sweep_nanos += nanos;
    cx.shared.latency.record_latency(cx.config(), "expire-cycle", Duration::from_nanos(nanos));
    has_more |= cx.shard_mut(shard).release_surplus();
    // The engine evicts after every batch that may write, which includes this one.
    cx.shared.budget.monitor.check_waste_if_due(cx);
    let shard = cx.shard_mut(shard);
    has_more | (shard.compact() > 0 || super::defragment::continue_pass(shard))
}

impl Shard {
    /// Moves the entries out of a few sparse pages, if that is worthwhile. Returns the number of
    /// moved keys.
    pub fn compact(&mut self) -> usize {
        let tables = &mut self.keyspace.tables;
        let moved = tables.find_modified(Table::is_fragmented).map_or(0, |db| tables[db].compact());
        self.stats.compacted_keys += moved as u64;
        moved
    }

    /// Returns some empty pages to the kernel. Returns whether there were any.
    pub fn release_surplus(&mut self) -> bool {
        let tables = &mut self.keyspace.tables;
        tables.find_modified(Table::has_surplus).map(|db| tables[db].release_surplus()).is_some()
    }
}
