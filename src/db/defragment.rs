//! Defragmentation: empties the allocator's sparse pages, which deleted collections leave behind.
//!
//! jemalloc allocates from its oldest page with free space. Reallocating every value once,
//! bypassing the thread cache, therefore fills the old pages and empties the new ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use parking_lot::Mutex;

use super::{Exclusive, Shard};
use crate::keyspace::{DefragmentCursor, Table};
use crate::util::episodes::Episodes;
use crate::util::{allocator, background};

const CHECK_PERIOD_MS: i64 = 500;
/// A pass starts when waste exceeds the allocated bytes divided by this, and `MIN_WASTE_BYTES`.
const WASTE_DIVISOR: usize = 16;
const MIN_WASTE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Defragmenter {
    last_check_ms: AtomicI64,
    is_due: AtomicBool,
    /// The time spent on compaction or defragmentation.
    pub compacting: Mutex<Episodes>,
    /// The minimum waste since the last pass, which another pass would not reclaim.
    persistent_waste_bytes: AtomicUsize,
}

/// A shard extension: the database and cursor that its pass has reached.
#[derive(Default)]
struct Pass(Option<(usize, DefragmentCursor)>);

pub fn is_compacting(shard: &Shard) -> bool {
    is_running(shard) || shard.keyspace.tables.find_modified(Table::is_fragmented).is_some()
}

fn is_running(shard: &Shard) -> bool {
    shard.extensions.get::<Pass>().is_some_and(|pass| pass.0.is_some())
}

impl Defragmenter {
    pub fn tick(&self, cx: &mut Exclusive) {
        let mut is_any_compacting = false;
        for index in cx.held_shards().iter().filter(|&index| is_compacting(cx.shard(index))) {
            is_any_compacting = true;
            cx.shared.request_maintenance(index);
        }
        self.compacting.lock().record(is_any_compacting, cx.now_ms);
        let has_objects = cx.shards().any(|shard| shard.keyspace.tables.has_had_heap_values());
        let is_recent =
            (0..CHECK_PERIOD_MS).contains(&(cx.now_ms - self.last_check_ms.load(Relaxed)));
        if cx.shards().any(is_running) {
            self.persistent_waste_bytes.store(usize::MAX, Relaxed);
        } else if self.is_due.swap(false, Relaxed) {
            self.persistent_waste_bytes.store(usize::MAX, Relaxed);
            for shard in cx.held_shards().iter() {
                cx.shard_mut(shard).extensions.get_mut::<Pass>().0 = Some(Default::default());
            }
        } else if has_objects && !is_recent {
            self.last_check_ms.store(cx.now_ms, Relaxed);
            let shared = Arc::clone(cx.shared);
            background::run(move || shared.defragmenter.check_fragmentation());
        }
    }

    fn check_fragmentation(&self) {
        let heap = allocator::heap();
        let waste_bytes = heap.active_bytes.saturating_sub(heap.allocated_bytes);
        let persistent_bytes = self.persistent_waste_bytes.fetch_min(waste_bytes, Relaxed);
        let least_bytes = (allocator::used_bytes() / WASTE_DIVISOR).max(MIN_WASTE_BYTES);
        self.is_due.store(waste_bytes.saturating_sub(persistent_bytes) > least_bytes, Relaxed);
    }
}

/// Runs one slice of the shard's pass. Returns whether work remains.
pub fn continue_pass(shard: &mut Shard) -> bool {
    let Shard { extensions, keyspace, stats, .. } = shard;
    let Pass(pass) = extensions.get_mut();
    while let Some((db, at)) = pass {
        let next = keyspace.tables.enumerate_mut().find(|(index, _)| index >= db);
        let Some((index, table)) = next else { break };
        if index > *db {
            (*db, *at) = (index, DefragmentCursor::default());
        }
        if table.heap_value_count() > 0
            && let Some(moved) = allocator::without_thread_cache(|| table.defragment(at))
        {
            stats.compacted_keys += moved as u64;
            return true;
        }
        *pass = Some((*db + 1, DefragmentCursor::default()));
    }
    *pass = None;
    false
}
