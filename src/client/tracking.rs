//! Client-side caching: records which clients have read each key, and sends them invalidations.
//!
//! An invalidation is a push, so it arrives after the reply that it makes stale.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::HashMap;
use smallvec::SmallVec;

use super::{Client, ClientFlags};
use crate::acl::{Access, Target};
use crate::command::Command;
use crate::db::{
    ChangeKind, Context, Delivery, Exclusive, ExecutionState, GlobalState, KeyChange, KeyObserver,
    Push, Shard,
};
use crate::resp::{Args, SharedBytes, encode_command};
use crate::types::table::{Record, Table};

/// The maximum number of keys that one tick invalidates after `tracking-table-max-keys` is lowered.
const MAX_EVICTED_PER_TICK: usize = 2000;

/// Which of a client's reads are tracked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackingMode {
    All,
    OptIn,
    OptOut,
    /// None. The client is notified of every key under its prefixes.
    Broadcast,
}

pub struct Tracker {
    pub client: Arc<Client>,
    pub mode: TrackingMode,
    pub prefixes: BTreeSet<Box<[u8]>>,
    pub redirect: Option<Arc<Client>>,
    pub skips_own_changes: bool,
    pub is_redirect_broken: AtomicBool,
}

/// A session extension: an estimate of the memory that the client's broadcast prefixes take.
#[derive(Default)]
pub struct PrefixBytes(pub usize);

/// All tracking clients, and the prefixes of those in broadcast mode.
#[derive(Default)]
pub struct Trackers {
    pub by_client: HashMap<u64, Tracker>,
    pub by_prefix: BTreeMap<Box<[u8]>, BTreeSet<u64>>,
}

/// For each key of one shard, in any database: the ids of the clients that may have cached it,
/// sorted bytewise.
#[derive(Default)]
pub struct TrackedKeys {
    readers: Table,
    /// The number of (key, client) pairs.
    pub item_count: usize,
}

/// For each prefix: the keys that the running unit has modified, each with the id of the modifying
/// client.
pub type Broadcasts = BTreeMap<Box<[u8]>, BTreeMap<Vec<u8>, u64>>;

fn ids(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|id| u64::from_ne_bytes(*id))
}

fn encode_keys(keys: &[&[u8]]) -> Option<SharedBytes> {
    let mut bytes = Vec::new();
    encode_command(&mut bytes, keys);
    Some(Arc::new(bytes))
}

impl TrackedKeys {
    pub fn key_count(&self) -> usize {
        self.readers.len()
    }
}

impl Tracker {
    /// Sends an invalidation for `keys`. `None` means all keys.
    fn invalidate(&self, execution: &mut ExecutionState, keys: Option<SharedBytes>) {
        let (to, delivery) = match &self.redirect {
            None => (self.client.address, Delivery::Invalidate { keys, is_redirected: false }),
            // After QUIT, the reply can arrive before the target's reactor has closed the connection.
            Some(target)
                if !target.is_open()
                    || target.session.lock().client_state.flags.contains(ClientFlags::CLOSING) =>
            {
                self.is_redirect_broken.store(true, Relaxed);
                (self.client.address, Delivery::RedirectBroken(target.address.id))
            }
            Some(target) => (target.address, Delivery::Invalidate { keys, is_redirected: true }),
        };
        execution.pushes.push(Push {
            sequence_id: execution.sequence_id,
            recipient: to,
            group: None,
            delivery,
        });
    }
}

pub struct TrackingObserver;

impl KeyObserver for TrackingObserver {
    fn handle_key_change(&self, cx: &mut Context, change: KeyChange) {
        if cx.execution.consumers.trackers && change.kind == ChangeKind::Value {
            invalidate(cx, change.shard, change.key, change.client_id);
            cx.execution.has_deferred_work |= !cx.execution.broadcasts.is_empty();
        }
    }

    fn handle_database_change(&self, cx: &mut Context, _: usize, _: Option<usize>) {
        cx.execution.has_flushed |= cx.execution.consumers.trackers;
        cx.execution.has_deferred_work |= cx.execution.has_flushed;
    }

    fn run_deferred_work(&self, cx: &mut Context) {
        send_broadcasts(cx);
        if std::mem::take(&mut cx.execution.has_flushed) {
            invalidate_all(cx);
        }
    }
}

/// Enables tracking for the client, or changes its options.
pub fn start_tracking(cx: &mut Exclusive, mut tracker: Tracker) {
    let (id, trackers) = (tracker.client.address.id, &mut cx.global_mut().trackers);
    let mut prefixes = trackers.by_client.remove(&id).map(|old| old.prefixes).unwrap_or_default();
    let mut added_bytes = 0;
    for prefix in std::mem::take(&mut tracker.prefixes) {
        if trackers.by_prefix.entry(prefix.clone()).or_default().insert(id) {
            added_bytes += 2 * (prefix.len() + size_of::<(Box<[u8]>, BTreeSet<u64>)>());
            prefixes.insert(prefix);
        }
    }
    trackers.by_client.insert(id, Tracker { prefixes, ..tracker });
    cx.client.session.lock().extensions.get_mut::<PrefixBytes>().0 += added_bytes;
    cx.update_client_state(|client_state| client_state.flags |= ClientFlags::TRACKING);
    update_tracking_flags(cx);
}

pub fn stop_tracking(cx: &mut Exclusive) {
    let (id, trackers) = (cx.client.address.id, &mut cx.global_mut().trackers);
    for prefix in trackers.by_client.remove(&id).into_iter().flat_map(|old| old.prefixes) {
        let listeners = trackers.by_prefix.get_mut(&prefix).expect("both sides list a prefix");
        listeners.remove(&id);
        if listeners.is_empty() {
            trackers.by_prefix.remove(&prefix);
        }
    }
    cx.client.session.lock().extensions.get_mut::<PrefixBytes>().0 = 0;
    cx.update_client_state(|client_state| {
        client_state.flags -= ClientFlags::TRACKING | ClientFlags::CACHING
    });
    update_tracking_flags(cx);
}

fn update_tracking_flags(cx: &mut Exclusive) {
    let trackers = &cx.global().trackers;
    let now = (!trackers.by_client.is_empty(), !trackers.by_prefix.is_empty());
    if now != (cx.routing().has_trackers, cx.routing().has_broadcast_trackers) {
        cx.update_routing(|routing| (routing.has_trackers, routing.has_broadcast_trackers) = now);
        if !now.0 {
            clear_tracked_keys(cx);
        }
    }
}

/// Records that the client, which has tracking enabled, has read the keys of `command`.
pub fn track_reads(cx: &mut Context, command: &Command, args: Args) {
    let (id, was_requested) =
        (cx.client.address.id, cx.client_state.flags.contains(ClientFlags::CACHING));
    let is_cached =
        cx.global().trackers.by_client.get(&id).is_some_and(|tracker| match tracker.mode {
            TrackingMode::All => true,
            TrackingMode::OptIn => was_requested,
            TrackingMode::OptOut => !was_requested,
            TrackingMode::Broadcast => false,
        });
    if is_cached {
        command.for_each_key(args, |at, _| track_read(cx, args[at], id));
    }
}

fn track_read(cx: &mut Context, key: &[u8], id: u64) {
    let index = cx.shard_of(key);
    let (global, Shard { tracked, .. }) = cx.guard.global_and_shard(index);
    let location = tracked.readers.locate(key);
    let old = tracked.readers.at(location).map_or(&[][..], |record| record.value);
    let old = old.as_chunks().0;
    let Err(at) = old.binary_search(&id.to_ne_bytes()) else { return };
    let mut new = SmallVec::<[[u8; 8]; 8]>::from_slice(old);
    new.insert(at, id.to_ne_bytes());
    // Disconnected clients are pruned only when the list doubles, because a popular key has
    // thousands.
    if old.len().is_power_of_two() {
        new.retain(|id| global.trackers.by_client.contains_key(&u64::from_ne_bytes(*id)));
    }
    tracked.item_count = tracked.item_count + new.len() - old.len();
    tracked.readers.put(location, Record::new(key, new.as_flattened()));
    // The tick enforces the total limit. This check bounds growth between ticks.
    let (count, limit) = (tracked.key_count(), global.routing.config.tracking_table_max_keys);
    if limit > 0
        && count > limit.div_ceil(cx.shared.shard_count).max(limit.min(MAX_EVICTED_PER_TICK))
    {
        evict_tracked_key(cx, index);
    }
}

/// Invalidates `key` for the clients that cache it. `client_id` is the modifying client, or
/// zero.
pub fn invalidate(cx: &mut Context, shard: usize, key: &[u8], writer_id: u64) {
    for prefix in
        cx.guard.global().trackers.by_prefix.keys().filter(|prefix| key.starts_with(prefix))
    {
        cx.execution.broadcasts.entry(prefix.clone()).or_default().insert(key.to_vec(), writer_id);
    }
    invalidate_readers(cx, shard, key, writer_id);
}

fn invalidate_readers(cx: &mut Context, shard: usize, key: &[u8], writer_id: u64) {
    let (global, Shard { tracked, .. }) = cx.guard.global_and_shard(shard);
    let location = tracked.readers.locate(key);
    let Some(record) = tracked.readers.at(location) else { return };
    let keys = encode_keys(&[key]);
    for tracker in ids(record.value).filter_map(|id| global.trackers.by_client.get(&id)) {
        if tracker.mode != TrackingMode::Broadcast
            && !(tracker.skips_own_changes && tracker.client.address.id == writer_id)
        {
            tracker.invalidate(cx.execution, keys.clone());
        }
    }
    tracked.item_count -= record.value.len() / 8;
    tracked.readers.remove_at(location);
}

/// Sends one invalidation for each prefix under which the finished unit modified keys.
pub fn send_broadcasts(cx: &mut Context) {
    let GlobalState { trackers, routing, .. } = cx.guard.global();
    for (prefix, changed) in std::mem::take(&mut cx.execution.broadcasts) {
        let encode = |is_included: &dyn Fn(&[u8], u64) -> bool| {
            let included = changed.iter().filter(|&(key, &writer_id)| is_included(key, writer_id));
            let keys: Vec<_> = included.map(|(key, _)| &key[..]).collect();
            encode_keys(&keys).filter(|_| !keys.is_empty())
        };
        let all_keys = encode(&|_, _| true);
        for id in trackers.by_prefix.get(&prefix).into_iter().flatten() {
            let tracker = &trackers.by_client[id];
            let user_id = tracker.client.session.lock().client_state.user;
            let Some(user) = routing.acl.user_by_id(user_id) else { continue };
            let keys = match user.is_unrestricted() && !tracker.skips_own_changes {
                true => all_keys.clone(),
                false => encode(&|key, writer_id| {
                    !(tracker.skips_own_changes && writer_id == *id)
                        && user.allows(key, Target::Key(Access::READ))
                }),
            };
            if keys.is_some() {
                tracker.invalidate(cx.execution, keys);
            }
        }
    }
}

/// Invalidates the whole cache of every tracking client. Needs every shard.
pub fn invalidate_all(cx: &mut Context) {
    cx.guard
        .global()
        .trackers
        .by_client
        .values()
        .for_each(|tracker| tracker.invalidate(cx.execution, None));
    clear_tracked_keys(cx);
}

fn clear_tracked_keys(cx: &mut Context) {
    for shard in cx.held_shards().iter() {
        let tracked = std::mem::take(&mut cx.shard_mut(shard).tracked);
        if tracked.key_count() > MAX_EVICTED_PER_TICK {
            crate::util::background::discard(tracked.readers.heap_bytes(), 1, tracked);
        }
    }
}

/// Invalidates keys until no more are tracked than `tracking-table-max-keys`.
pub fn limit_tracked_keys(cx: &mut Exclusive) {
    let (limit, count) =
        (cx.config().tracking_table_max_keys, |shard: &Shard| shard.tracked.key_count());
    let excess =
        if limit == 0 { 0 } else { cx.shards().map(count).sum::<usize>().saturating_sub(limit) };
    for _ in 0..excess.min(MAX_EVICTED_PER_TICK) {
        let fullest = cx.held_shards().iter().max_by_key(|&shard| count(cx.shard(shard)));
        evict_tracked_key(cx, fullest.expect("a shard is held"));
    }
}

fn evict_tracked_key(cx: &mut Context, shard: usize) {
    let Shard { tracked, rng, .. } = cx.shard_mut(shard);
    if let Some(key) = tracked.readers.random(rng).map(|record| record.key.to_vec()) {
        invalidate_readers(cx, shard, &key, 0);
    }
}
