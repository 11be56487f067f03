//! The memory that running snapshots hold: old values that have yet to be written.
//!
//! It does not count against `maxmemory`, since evicting a key would only move that key into it. It
//! is bounded instead. Over half of the bound, writes are slowed so that the disk can catch up. Over
//! the bound, a snapshot that waits for a replica or for a stalled disk is abandoned.
//!
//! A snapshot shares large values with the keyspace until they change, so what it refers to is only
//! an upper bound. Within that bound, the backlog is the growth of the memory that no table owns.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicIsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Context, Exclusive, ExecutionState, MemoryBudget};
use crate::keyspace::Table;
use crate::util::{background, clock};

/// With `maxmemory`, memory may pass it by a quarter, or by this much.
const MIN_LIMITED_OVERSHOOT_BYTES: usize = 8 << 20;
/// Without `maxmemory`, memory may grow by half, or by this much.
const MIN_UNLIMITED_OVERSHOOT_BYTES: usize = 256 << 20;
/// A snapshot that has written nothing for this long is stalled.
const STALL_MS: i64 = 250;
/// The rate at which a throttled thread may add to the backlog.
const THROTTLED_BYTES_PER_MICROSECOND: usize = 64;
const MIN_THROTTLE_MICROS: usize = 200;
const MAX_THROTTLE_MICROS: usize = 20_000;

/// The upper bound on the backlog. It is zero unless a snapshot is running.
static REFERENCED_BYTES: AtomicIsize = AtomicIsize::new(0);

/// Adds to the bytes that snapshots refer to, until it is dropped.
#[derive(Default)]
pub struct BacklogCharge(usize);

impl BacklogCharge {
    pub fn new(bytes: usize) -> BacklogCharge {
        REFERENCED_BYTES.fetch_add(bytes as isize, Relaxed);
        BacklogCharge(bytes)
    }
}

impl Drop for BacklogCharge {
    fn drop(&mut self) {
        REFERENCED_BYTES.fetch_sub(self.0 as isize, Relaxed);
    }
}

/// Shared between one snapshot's writer and the shards.
pub struct SnapshotControl {
    /// The writer waits for a replica, whose speed must not slow clients down.
    pub is_remote: AtomicBool,
    last_write_ms: AtomicI64,
    is_abandoned: AtomicBool,
    /// Frees the queued data, which a blocked writer cannot do.
    discard_queue: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl SnapshotControl {
    pub fn new(discard_queue: impl FnOnce() + Send + 'static) -> SnapshotControl {
        SnapshotControl {
            is_remote: false.into(),
            last_write_ms: clock::unix_ms().into(),
            is_abandoned: false.into(),
            discard_queue: Mutex::new(Some(Box::new(discard_queue))),
        }
    }

    pub fn record_progress(&self) {
        self.last_write_ms.store(clock::unix_ms(), Relaxed);
    }

    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Fails with `OutOfMemory` once the snapshot has been abandoned.
    pub fn check(&self) -> std::io::Result<()> {
        let message = "writes outran the snapshot, and its backlog reached the memory bound";
        match self.is_abandoned() {
            true => Err(std::io::Error::new(std::io::ErrorKind::OutOfMemory, message)),
            false => Ok(()),
        }
    }

    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.discard_queue.lock().take().into_iter().for_each(background::run);
    }
}

#[derive(Default)]
pub struct SnapshotBacklog {
    /// The sum of every shard's `ReportedSizes::dataset_bytes`.
    dataset_bytes: AtomicIsize,
    /// Counted memory when the latest snapshot began, and the part of it that no table owned.
    initial_bytes: AtomicIsize,
    initial_overhead_bytes: AtomicIsize,
    controls: Mutex<Vec<Weak<SnapshotControl>>>,
}

/// What a shard has last reported of its tables.
#[derive(Default)]
pub struct ReportedSizes {
    dataset_bytes: usize,
    /// For the flushed tables that a snapshot has yet to finish.
    flushed_charge: BacklogCharge,
}

impl SnapshotBacklog {
    /// Returns how much of `counted_bytes` is the backlog.
    #[inline]
    pub fn measure(&self, counted_bytes: isize) -> isize {
        let referenced_bytes @ 1.. = REFERENCED_BYTES.load(Relaxed) else { return 0 };
        let overhead_bytes = counted_bytes - self.dataset_bytes.load(Relaxed);
        (overhead_bytes - self.initial_overhead_bytes.load(Relaxed)).clamp(0, referenced_bytes)
    }
}

impl MemoryBudget {
    pub fn get_snapshot_backlog_bytes(&self) -> usize {
        self.snapshot_backlog.measure(self.get_counted_bytes()) as usize
    }
}

/// Starts accounting for a snapshot, before it makes any [`BacklogCharge`].
pub fn register_snapshot(cx: &mut Exclusive, control: &Arc<SnapshotControl>) {
    report_table_sizes(cx);
    let (budget, backlog) = (&cx.shared.budget, &cx.shared.budget.snapshot_backlog);
    let counted_bytes = budget.get_counted_bytes();
    let initial_bytes = counted_bytes - backlog.measure(counted_bytes);
    backlog.initial_bytes.store(initial_bytes, Relaxed);
    let overhead_bytes = initial_bytes - backlog.dataset_bytes.load(Relaxed);
    backlog.initial_overhead_bytes.store(overhead_bytes, Relaxed);
    let mut controls = backlog.controls.lock();
    controls.retain(|control| control.strong_count() > 0);
    controls.push(Arc::downgrade(control));
}

/// Publishes the held shards' sizes, if a snapshot is running.
#[inline]
pub fn refresh_snapshot_backlog(cx: &mut Context) {
    if REFERENCED_BYTES.load(Relaxed) > 0 && cx.global().is_live {
        report_table_sizes(cx);
    }
}

#[cold]
fn report_table_sizes(cx: &mut Context) {
    let total_bytes = &cx.shared.budget.snapshot_backlog.dataset_bytes;
    for index in cx.held_shards().iter() {
        let shard = cx.shard_mut(index);
        let dataset_bytes: usize = shard.keyspace.tables.iter().map(Table::memory_bytes).sum();
        let flushed_bytes = shard.keyspace.flushed.iter().map(Table::memory_bytes).sum();
        let reported = &mut shard.reported_sizes;
        total_bytes.fetch_add(dataset_bytes as isize - reported.dataset_bytes as isize, Relaxed);
        reported.dataset_bytes = dataset_bytes;
        if flushed_bytes != reported.flushed_charge.0 {
            reported.flushed_charge = BacklogCharge::new(flushed_bytes);
        }
    }
}

/// While a snapshot runs, returns by how much its backlog takes memory past the limit, and by
/// how much it may.
#[inline]
pub fn get_snapshot_overshoot(cx: &Context) -> Option<(usize, usize)> {
    if REFERENCED_BYTES.load(Relaxed) <= 0 || !cx.global().is_live {
        return None;
    }
    let (budget, backlog) = (&cx.shared.budget, &cx.shared.budget.snapshot_backlog);
    let initial_bytes = backlog.initial_bytes.load(Relaxed).max(0) as usize;
    let (limit_bytes, allowed_bytes) = match cx.config().maxmemory {
        0 => (initial_bytes, (initial_bytes / 2).max(MIN_UNLIMITED_OVERSHOOT_BYTES)),
        maxmemory => (maxmemory, (maxmemory / 4).max(MIN_LIMITED_OVERSHOOT_BYTES)),
    };
    let counted_bytes = budget.get_counted_bytes();
    let excess_bytes = counted_bytes.saturating_sub_unsigned(limit_bytes);
    Some((excess_bytes.clamp(0, backlog.measure(counted_bytes)) as usize, allowed_bytes))
}

/// Enforces the bound after a batch of writes, before which the overshoot was `earlier_bytes`.
#[cold]
pub fn limit_snapshot_backlog(cx: &mut Context, earlier_bytes: usize) {
    refresh_snapshot_backlog(cx);
    let Some((overshoot_bytes, allowed_bytes)) = get_snapshot_overshoot(cx) else { return };
    if overshoot_bytes <= allowed_bytes / 2 {
        return;
    }
    let mut is_disk_catching_up = false;
    let controls = cx.shared.budget.snapshot_backlog.controls.lock();
    for control in controls.iter().filter_map(Weak::upgrade).filter(|it| !it.is_abandoned()) {
        let is_stalled = cx.now_ms - control.last_write_ms.load(Relaxed) > STALL_MS;
        if !is_stalled && !control.is_remote.load(Relaxed) {
            is_disk_catching_up = true;
        } else if overshoot_bytes > allowed_bytes {
            log::warn!("Abandoning a snapshot whose backlog has reached {overshoot_bytes} bytes");
            control.abandon();
        }
    }
    if is_disk_catching_up {
        let throttled_bytes = &mut cx.execution.throttled_bytes;
        *throttled_bytes = (*throttled_bytes + overshoot_bytes).saturating_sub(earlier_bytes);
    }
}

impl ExecutionState {
    /// Sleeps in proportion to what this thread has added to a large backlog. Hold no shard.
    #[inline]
    pub fn throttle_writes(&mut self) {
        let micros = self.throttled_bytes / THROTTLED_BYTES_PER_MICROSECOND;
        if micros >= MIN_THROTTLE_MICROS {
            self.throttled_bytes = 0;
            std::thread::sleep(Duration::from_micros(micros.min(MAX_THROTTLE_MICROS) as u64));
        }
    }
}
