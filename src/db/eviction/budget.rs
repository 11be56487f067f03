//! `maxmemory`: one budget for all shards.
//!
//! While there is headroom for all that a batch may allocate, its writes run in parallel, and each
//! shard then evicts the excess unless another shard has better candidates. Without headroom, a
//! write holds every shard and is handled as in Redis: evict first, and fail if that is not enough.
//! A command is therefore admitted once, never shard by shard.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::client::{Client, ClientFlags, cleanup, registry};
use crate::command::{Command, ExpiredKeys, Flags, Router, RoutingState, ShardSet};
use crate::config::EventClasses;
use crate::db::server_handle::delivered_bytes;
use crate::db::snapshot_backlog::{self, SnapshotBacklog};
use crate::db::{Context, Event, Exclusive, expiry};
use crate::keyspace::MIN_HEAP_STRING_BYTES;
use crate::resp::Args;
use crate::util::allocator::{self, Exemption};
use crate::util::background;

const EVICTED: Event = Event(EventClasses::EVICTED, "evicted");
/// Between evictions, memory may exceed the limit by the limit divided by this.
const SLACK_DIVISOR: usize = 32;
/// The bytes that a write may allocate besides its arguments.
const OVERHEAD_BYTES: usize = 64;
/// The minimum number of bytes that one eviction frees.
const MIN_KEY_BYTES: usize = 16;
/// A replica's output buffer can grow by this much before its reactor reports it.
const MAX_UNCOUNTED_BYTES: isize = 512 << 10;
/// The stream's working buffers and its first backlog chunk exist before any output is reported.
const MIN_UNCOUNTED_BYTES: isize = 64 << 10;
/// The maximum bytes of eviction notifications that are exempt from the limit.
const MAX_NOTIFICATION_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct MemoryBudget {
    /// The memory of the clients to which `maxmemory-clients` applies, as their reactors last
    /// reported it.
    pub client_bytes: AtomicIsize,
    pub evicted_clients: AtomicU64,
    /// Allocated bytes that do not count against the limit, such as replicas' output buffers.
    pub exempt_bytes: AtomicIsize,
    pub feeds_replicas: AtomicBool,
    /// Resident bytes that no allocation accounts for. They count against the limit.
    pub wasted_bytes: AtomicUsize,
    /// Bytes of recent eviction notifications. They are exempt, or they would cause further
    /// evictions.
    notification_bytes: AtomicUsize,
    /// Heap bytes evicted since resident memory was last measured.
    pub evicted_heap_bytes: AtomicUsize,
    pub snapshot_backlog: SnapshotBacklog,
    pub monitor: super::monitor::EvictionMonitor,
    /// The last eviction attempt found a candidate.
    can_evict: AtomicBool,
    /// Indexed by shard: the eviction score of its next candidate, as it last published it.
    eviction_scores: Box<[CachePadded<AtomicU64>]>,
}

impl MemoryBudget {
    pub fn new(shard_count: usize) -> MemoryBudget {
        let eviction_scores = (0..shard_count).map(|_| CachePadded::default()).collect();
        MemoryBudget { eviction_scores, ..MemoryBudget::default() }
    }

    /// Returns the bytes by which memory exceeds `limit_bytes`; negative if it is below.
    pub fn get_excess_bytes(&self, limit_bytes: usize) -> isize {
        let counted_bytes = self.get_counted_bytes();
        let evictable_bytes = counted_bytes - self.snapshot_backlog.measure(counted_bytes);
        (evictable_bytes + self.wasted_bytes.load(Relaxed) as isize)
            .saturating_sub_unsigned(limit_bytes)
    }

    /// Returns the bytes in use, less those that are exempt for any reason but a snapshot's backlog.
    pub fn get_counted_bytes(&self) -> isize {
        let for_replicas = self.exempt_bytes.load(Relaxed);
        let min_bytes = if self.feeds_replicas.load(Relaxed) { MIN_UNCOUNTED_BYTES } else { 0 };
        let uncounted_bytes = (8 * for_replicas).clamp(min_bytes, MAX_UNCOUNTED_BYTES);
        let passing = background::discards().pending_bytes
            + Exemption::total_bytes()
            + self.notification_bytes.load(Relaxed);
        let exempt = for_replicas + uncounted_bytes + passing as isize;
        allocator::used_bytes() as isize - exempt
    }

    /// Returns the bytes that a reactor's next batches may allocate without a check before each
    /// write.
    pub fn get_headroom_bytes(&self, routing: &RoutingState) -> Option<isize> {
        let limit_bytes = routing.memory_limit_bytes()?;
        let slack_bytes =
            if self.can_evict.load(Relaxed) { limit_bytes / SLACK_DIVISOR } else { 0 };
        Some(-self.get_excess_bytes(limit_bytes.saturating_add(slack_bytes)).max(-isize::MAX))
    }

    /// Returns the highest eviction score that a shard outside `held` has published, and that
    /// shard.
    fn find_best_other_shard(&self, held: ShardSet) -> (u64, usize) {
        let other_shards =
            (0..self.eviction_scores.len()).filter(|&shard| !held.includes(ShardSet::of(shard)));
        other_shards
            .map(|shard| (self.eviction_scores[shard].load(Relaxed), shard))
            .max()
            .unwrap_or_default()
    }

    /// Returns whether the allocator may hold enough freed pages to need a check before the next
    /// tick.
    pub fn is_check_due(&self, limit_bytes: usize) -> bool {
        self.evicted_heap_bytes.load(Relaxed) > limit_bytes / SLACK_DIVISOR / 2
    }

    /// Halves the exemption for eviction notifications at each tick, so that those a slow client
    /// has not read come to count.
    pub fn decay_notification_bytes(&self) {
        self.notification_bytes.store(self.notification_bytes.load(Relaxed) / 2, Relaxed);
    }

    pub fn reset_eviction_state(&self) {
        self.can_evict.store(false, Relaxed);
        self.eviction_scores.iter().for_each(|score| score.store(0, Relaxed));
    }
}

impl RoutingState {
    /// Returns `maxmemory`, or `None` if it is unset, data are loading, or the master does the
    /// evicting.
    #[inline]
    pub fn memory_limit_bytes(&self) -> Option<usize> {
        let is_ignored = || {
            self.is_loading
                || (self.expired_keys == ExpiredKeys::Hide && self.config.replica_ignore_maxmemory)
        };
        Some(self.config.maxmemory).filter(|&bytes| bytes > 0 && !is_ignored())
    }
}

fn estimate_request_bytes(args: Args) -> usize {
    args.iter().map(|arg| arg.len()).sum::<usize>() + OVERHEAD_BYTES
}

impl Router<'_> {
    /// Subtracts what `command` may allocate from the batch's headroom. Returns whether there was
    /// enough.
    #[inline]
    pub fn reserve(&self, command: &Command, args: Args) -> bool {
        let Some(headroom_bytes) = self.headroom_bytes.get() else { return true };
        if !command.flags.intersects(Flags::DENYOOM | Flags::EXEC) && !command.runs_script() {
            return true;
        }
        // SETRANGE, COPY and similar commands can allocate any amount.
        let is_bounded = command.flags.intersects(Flags::FAST | Flags::QUICK)
            || !command.flags.contains(Flags::DENYOOM);
        let headroom_bytes = headroom_bytes.saturating_sub_unsigned(estimate_request_bytes(args));
        self.headroom_bytes.set(Some(headroom_bytes));
        is_bounded && headroom_bytes >= 0
    }
}

/// Before a client command that holds every shard: evicts, and sets `OUT_OF_MEMORY` if that is
/// not enough.
#[inline]
pub fn evict_before_write(cx: &mut Context, args: Args) {
    if cx.routing().memory_limit_bytes().is_some() && cx.guard.holds_all() && cx.global().is_live {
        let is_short = !evict(cx, estimate_request_bytes(args) / MIN_KEY_BYTES);
        cx.client_state.flags.set(ClientFlags::OUT_OF_MEMORY, is_short);
    }
}

/// After `write_count` writes: evicts from the held shards, unless another shard has better
/// candidates.
pub fn evict_excess(cx: &mut Context, write_count: usize) {
    if cx.routing().memory_limit_bytes().is_some() && cx.global().is_live {
        evict(cx, write_count);
        allocator::report();
    }
}

/// Evicts until memory is within the limit, but at most one slice plus `extra_keys`;
/// maintenance does the rest. Returns false if no key can be evicted.
fn evict(cx: &mut Context, extra_keys: usize) -> bool {
    snapshot_backlog::refresh_snapshot_backlog(cx);
    let (budget, first_push) = (&cx.shared.budget, cx.execution.pushes.len());
    let excess_bytes = budget.get_excess_bytes(cx.config().maxmemory);
    if excess_bytes <= 0 || cx.routing().pause.is_some() {
        return true;
    }
    let could_evict = evict_bytes(cx, excess_bytes, extra_keys);
    let notification_bytes: usize =
        cx.execution.pushes[first_push..].iter().map(delivered_bytes).sum();
    if notification_bytes > 0 {
        // Buffers grow by doubling.
        let all_bytes = budget.notification_bytes.load(Relaxed) + 2 * notification_bytes;
        budget.notification_bytes.store(all_bytes.min(MAX_NOTIFICATION_BYTES), Relaxed);
    }
    could_evict
}

fn evict_bytes(cx: &mut Context, mut excess_bytes: isize, extra_keys: usize) -> bool {
    let (budget, limit_bytes) = (&cx.shared.budget, cx.config().maxmemory);
    let most_keys = match cx.config().maxmemory_eviction_tenacity {
        100 => usize::MAX,
        tenacity => extra_keys + 16 + 50 * tenacity as usize,
    };
    let ((best_other_score, best_other), mut key) =
        (budget.find_best_other_shard(cx.held_shards()), Vec::new());
    for evicted in 0..most_keys {
        let (score, shard) = find_best_candidate(cx);
        if cx.guard.holds_all() && budget.can_evict.load(Relaxed) != (score > 0) {
            budget.can_evict.store(score > 0, Relaxed);
        }
        if score == 0 || score < best_other_score - best_other_score / 16 {
            // Discard the candidates, or they would hide better ones that have appeared since.
            cx.shard_mut(shard).clear_candidates(false);
            // If the excess is under 1/64 of `maxmemory`, defer eviction to that shard's next
            // write.
            if best_other_score > 0 && excess_bytes as usize > limit_bytes / SLACK_DIVISOR / 2 {
                cx.shared.request_maintenance(best_other);
            }
            return false;
        }
        // Eviction notifications allocate too, and must not increase the target.
        excess_bytes -= evict_next(cx, shard, &mut key) as isize;
        excess_bytes = excess_bytes.min(budget.get_excess_bytes(limit_bytes));
        if excess_bytes <= 0 {
            return true;
        }
        if evicted % 64 == 63 {
            pause_eviction(cx, shard);
        }
    }
    cx.shared.request_maintenance(find_best_candidate(cx).1);
    true
}

/// Runs periodically during a long series of evictions, the last of which was on `shard`.
fn pause_eviction(cx: &mut Context, shard: usize) {
    for index in cx.held_shards().iter() {
        let held = cx.shard_mut(index);
        // Candidates that keep losing to another shard's may hide better ones.
        if index != shard {
            held.clear_candidates(false);
        }
        // If new entries have other sizes, resident memory grows until pages are released.
        if held.compact() > 0 {
            held.release_surplus();
        }
    }
}

/// Returns the highest eviction score among the held shards' next candidates, and that shard.
#[inline]
pub fn find_best_candidate(cx: &mut Context) -> (u64, usize) {
    let held = cx.held_shards();
    let score_on = |index| {
        let (global, shard) = cx.guard.global_and_shard(index);
        let (score, shown) = (
            shard.get_eviction_score(&global.routing.config, cx.now_ms),
            &cx.shared.budget.eviction_scores[index],
        );
        // Other threads read this cache line, so small changes are not published.
        if shown.load(Relaxed).abs_diff(score) > score / 32 {
            shown.store(score, Relaxed);
        }
        (score, index)
    };
    held.iter().map(score_on).max().expect("a shard is held")
}

/// Evicts the next candidate of `shard`, and returns the freed bytes.
fn evict_next(cx: &mut Context, shard: usize, key: &mut Vec<u8>) -> usize {
    let Some((db, bytes)) = cx.shard_mut(shard).evict_victim(key) else { return 0 };
    // An eviction is propagated as a unit of its own, apart from the adjacent commands.
    cx.execution.sequence_id.wakeup_index += 1;
    cx.in_database(db, |cx| expiry::notify_removal(cx, key, EVICTED));
    cx.execution.sequence_id.wakeup_index += 1;
    if bytes >= MIN_HEAP_STRING_BYTES {
        let budget = &cx.shared.budget;
        budget.evicted_heap_bytes.fetch_add(bytes, Relaxed);
        if budget.is_check_due(cx.config().maxmemory) {
            cx.shared.request_maintenance(shard);
        }
    }
    bytes
}

/// Disconnects the clients with the largest buffers until the total fits `maxmemory-clients`.
pub fn evict_clients(cx: &mut Exclusive) {
    let limit_bytes = cx.config().maxmemory_clients.bytes(cx.config().maxmemory);
    if limit_bytes == 0 {
        return;
    }
    let measure_client = |client: Arc<Client>| {
        let session = client.session.lock();
        let bytes = client.memory_bytes(&session);
        let may_go = !session.client_state.flags.intersects(ClientFlags::NEVER_EVICTED);
        drop(session);
        may_go.then_some((bytes, client))
    };
    let mut clients: Vec<_> =
        cx.shared.list_open_clients().into_iter().filter_map(measure_client).collect();
    let mut total_bytes: usize = clients.iter().map(|(bytes, _)| bytes).sum();
    if total_bytes > limit_bytes {
        clients.sort_unstable_by_key(|(bytes, _)| *bytes);
    }
    while let Some((bytes, client)) = clients.pop_if(|_| total_bytes > limit_bytes) {
        log::info!("Evicting client: {}", registry::describe_client(cx, &client, 0));
        cleanup::kill_client(cx, &client);
        cx.shared.budget.evicted_clients.fetch_add(1, Relaxed);
        total_bytes -= bytes;
    }
}
