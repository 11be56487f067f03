//! Expiring keys: lazily when they are looked up, and actively in short slices.

pub mod fields;
pub mod replica_keys;

use super::{Context, Event, KeyHandle, LookupMode, Shard};
use crate::config::EventClasses;
use crate::types::Kind;
use crate::util::byte_list::ByteList;

/// A slice ends after this much work, measured in expired keys: about 100 µs.
const SLICE_KEYS: usize = 1000;
/// Reading this many entries costs as much as expiring one key.
const SCANNED_ENTRIES_PER_KEY: usize = 16;

#[derive(Default)]
pub struct SweepState {
    /// The running sweep removes the keys that were due by this time, which guarantees that it
    /// ends.
    due_by_ms: i64,
    /// The databases that the sweep has not finished.
    databases: Vec<usize>,
}

/// Returns the command that propagates a deletion. A Redis replica frees in the background only for
/// UNLINK.
fn get_deletion_command(is_lazy: bool) -> &'static [u8] {
    if is_lazy { b"UNLINK" } else { b"DEL" }
}

impl Shard {
    /// Starts a sweep if any key is due at `now_ms`. Returns whether a sweep is running.
    pub fn start_sweep(&mut self, now_ms: i64) -> bool {
        if self.sweep_state.databases.is_empty() {
            self.sweep_state =
                SweepState { due_by_ms: now_ms, databases: self.keyspace.tables.find_due(now_ms) };
        }
        !self.sweep_state.databases.is_empty()
    }
}

impl Context<'_> {
    /// Returns whether expired keys and fields are visible to this client.
    #[inline]
    pub fn sees_expired(&self) -> bool {
        self.is_replay() || self.routing().serves_expired_keys
    }

    /// Looks up a `key` that the command found by scanning, and returns whether it exists. Its
    /// expiry is propagated as a separate unit.
    pub fn contains_unexpired(&mut self, key: &[u8]) -> bool {
        self.execution.sequence_id.wakeup_index += u32::from(self.nesting.is_empty());
        self.find(key, LookupMode::Peek).is_some()
    }
}

/// Handles a lookup of an expired `key`. Returns whether the key is to be treated as missing.
#[cold]
pub fn expire(cx: &mut Context, key: &[u8], key_handle: KeyHandle) -> bool {
    if cx.sees_expired() {
        return false;
    }
    if may_remove_expired(cx) {
        remove_expired(cx, key, key_handle);
    }
    true
}

fn remove_expired(cx: &mut Context, key: &[u8], key_handle: KeyHandle) {
    cx.remove(key_handle);
    cx.home_shard().stats.expired_keys += 1;
    notify_removal(cx, key, Event::EXPIRED);
}

fn may_remove_expired(cx: &Context) -> bool {
    cx.routing().may_delete_keys() || cx.call.is_write
}

/// Notifies observers of an expiry or eviction of `key`, and propagates it, independently of
/// the running command.
pub fn notify_removal(cx: &mut Context, key: &[u8], event: Event) {
    cx.report_change(key, super::ChangeKind::Value, 0);
    cx.notify(key, event);
    let is_lazy = match event.0 {
        EventClasses::EVICTED => cx.config().lazyfree_lazy_eviction,
        _ => cx.config().lazyfree_lazy_expire,
    };
    cx.record_effect(get_deletion_command(is_lazy), &[key]);
}

/// Propagates a deletion of `key` instead of the running command.
pub fn propagate_deletion(cx: &mut Context, key: &[u8], is_lazy: bool) {
    cx.propagate(&[get_deletion_command(is_lazy), key]);
}

/// Runs one slice of the sweep on `shard`. Returns whether work remains.
pub fn sweep(cx: &mut Context, shard: usize) -> bool {
    if !cx.routing().may_delete_keys() || !cx.routing().sweeps_expired_keys {
        return false;
    }
    let (mut due, mut work) = (ByteList::default(), 0);
    let due_by_ms = cx.shard(shard).sweep_state.due_by_ms;
    while let Some(&db) = cx.shard(shard).sweep_state.databases.last() {
        let Shard { keyspace, sweep_state: sweeping, .. } = cx.shard_mut(shard);
        if !keyspace.tables[db].may_have_due(due_by_ms) {
            sweeping.databases.pop();
            continue;
        }
        if work >= SLICE_KEYS {
            cx.shard_mut(shard).stats.interrupted_sweeps += 1;
            return true;
        }
        due.clear();
        let scanned_count = keyspace.tables[db].collect_due(due_by_ms, &mut due);
        let effort = SLICE_KEYS.div_ceil(due.len().max(1));
        let field_count: usize =
            cx.in_database(db, |cx| due.iter().map(|key| expire_due(cx, key, effort)).sum());
        work += 1 + scanned_count / SCANNED_ENTRIES_PER_KEY + due.len() + field_count;
    }
    false
}

/// Expires `key`, or about `effort` of its fields. Returns the number of removed fields.
fn expire_due(cx: &mut Context, key: &[u8], effort: usize) -> usize {
    // Each expiry is a separate unit, so that replicas do not get one huge transaction.
    cx.execution.sequence_id.wakeup_index += 1;
    match cx.locate(key) {
        Some((key_handle, entry)) if entry.is_expired(cx.horizon_ms) => {
            remove_expired(cx, key, key_handle);
            cx.home_shard().stats.actively_expired_keys += 1;
            0
        }
        Some((key_handle, entry)) if entry.kind() == Kind::Hash => {
            let fields = fields::expire_due_fields(cx, key, key_handle, effort);
            cx.home_shard().stats.actively_expired_fields += fields as u64;
            fields
        }
        Some((key_handle, _)) => {
            cx.edit(key_handle).record_deadline();
            0
        }
        None => 0,
    }
}
