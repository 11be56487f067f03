//! Expiring hash fields: lazily when a command names them, and from the sweep.
//!
//! Each removal is recorded as an HDEL, so that replicas and the journal need no clock.

use smallvec::SmallVec;

use crate::config::EventClasses;
use crate::db::{Context, Event, KeyHandle, expiry};
use crate::types::Type;
use crate::types::hash::Hash;
use crate::util::byte_list::ByteList;

const EXPIRED: Event = Event(EventClasses::HASH, "hexpired");

impl Context<'_> {
    /// Returns the time before which a field's deadline counts as expired. A master's commands see
    /// every field.
    #[inline]
    pub fn field_horizon_ms(&self) -> i64 {
        if self.sees_expired() { i64::MIN } else { self.horizon_ms }
    }
}

/// Removes those of `fields` that are due, unless this server may only hide them. Keeps the
/// hash even if it becomes empty.
#[cold]
pub fn expire_fields<'f>(
    cx: &mut Context,
    key: &[u8],
    key_handle: KeyHandle,
    fields: impl Iterator<Item = &'f [u8]>,
) {
    if !expiry::may_remove_expired(cx) {
        return;
    }
    let (horizon_ms, mut removed) = (cx.field_horizon_ms(), SmallVec::<[_; 8]>::new());
    for field in fields {
        let record = Hash::reader(cx.entry(key_handle).value_ref()).get(field);
        if record.is_some_and(|record| record.is_due(horizon_ms)) {
            Hash::writer(cx.edit(key_handle)).remove(field);
            removed.push(field);
        }
    }
    notify_expired_fields(cx, key, &removed);
}

/// Removes about `effort` due fields of the hash at `key`, and the key if none remain. Returns
/// the number of removed fields.
#[cold]
pub fn expire_due_fields(
    cx: &mut Context,
    key: &[u8],
    key_handle: KeyHandle,
    effort: usize,
) -> usize {
    if !expiry::may_remove_expired(cx) {
        return 0;
    }
    let (horizon_ms, mut removed) = (cx.field_horizon_ms(), ByteList::default());
    Hash::writer(cx.edit(key_handle)).remove_due(horizon_ms, effort, |field| removed.push(field));
    cx.edit(key_handle).record_deadline();
    notify_expired_fields(cx, key, &removed.slices());
    cx.delete_if_empty(key);
    removed.len()
}

fn notify_expired_fields(cx: &mut Context, key: &[u8], fields: &[&[u8]]) {
    if fields.is_empty() {
        return;
    }
    cx.home_shard().stats.expired_fields += fields.len() as u64;
    fields.iter().for_each(|&field| cx.record_effect(b"HDEL", &[key, field]));
    cx.notify_observers(key);
    cx.notify_fields(key, EXPIRED, fields.iter().copied());
}
