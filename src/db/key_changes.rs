//! The one hook that sees every change to the keyspace.
//!
//! Commands, expiry and eviction report each key that they change. FLUSHDB, SWAPDB and loading
//! report each database that they replace. In debug builds, dispatch checks that a command that is
//! propagated has reported a change.

use super::{Context, Event};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    /// The value or its expiry time has changed, or the key has been created or removed.
    Value,
    /// A change that Redis hides from WATCH and client tracking, such as one to a consumer group.
    Metadata,
}

/// A key of the selected database that has just changed.
#[derive(Clone, Copy)]
pub struct KeyChange<'a> {
    pub key: &'a [u8],
    pub shard: usize,
    pub kind: ChangeKind,
    /// The client that made the change, or zero for expiry and eviction.
    pub client_id: u64,
}

/// Receives changes while the shards that they concern are held.
pub trait KeyObserver: Sync {
    /// Called only while `Shard::has_observed_keys` or `ActiveConsumers::trackers` is true.
    fn handle_key_change(&self, _cx: &mut Context, _change: KeyChange) {}

    /// Called before `db` is emptied, or swapped with `incoming_db`. Every shard is held.
    fn handle_database_change(&self, _cx: &mut Context, _db: usize, _incoming_db: Option<usize>) {}

    /// Called for the classes of event that `notify-keyspace-events` enables.
    fn handle_event(
        &self,
        _cx: &mut Context,
        _key: &[u8],
        _event: Event,
        _fields: &mut dyn Iterator<Item = &[u8]>,
    ) {
    }

    /// Called when a command, transaction or script ends, if an observer has set `has_deferred_work`.
    fn run_deferred_work(&self, _cx: &mut Context) {}
}

impl Context<'_> {
    /// Reports that the client has changed `key`, without counting the change or raising an event.
    #[inline]
    pub fn notify_observers(&mut self, key: &[u8]) {
        self.report_change(key, ChangeKind::Value, self.client.address.id);
    }

    /// Counts and reports `count` changes of [`ChangeKind::Metadata`] to `key`.
    #[inline]
    pub fn mark_metadata_modified(&mut self, key: &[u8], count: usize) {
        self.count_changes(count);
        self.report_change(key, ChangeKind::Metadata, self.client.address.id);
    }

    #[inline]
    pub fn report_change(&mut self, key: &[u8], kind: ChangeKind, client_id: u64) {
        self.call.has_reported_change = true;
        if self.home_shard().has_observed_keys()
            || self.execution.consumers.trackers
            || self.held_shards().only().is_none()
        {
            self.call_observers(key, kind, client_id);
        }
    }

    #[inline(never)]
    fn call_observers(&mut self, key: &[u8], kind: ChangeKind, client_id: u64) {
        let change = KeyChange { key, shard: self.shard_of(key), kind, client_id };
        for observer in self.shared.services.key_observers() {
            observer.handle_key_change(self, change);
        }
    }

    /// Reports that `db` is about to be emptied, or swapped with `incoming_db`. Needs every shard.
    pub fn notify_database_change(&mut self, db: usize, incoming_db: Option<usize>) {
        for observer in self.shared.services.key_observers() {
            observer.handle_database_change(self, db, incoming_db);
        }
    }
}

/// Ends a command, transaction or script: serves blocked clients and sends invalidations.
#[inline]
pub fn end_unit(cx: &mut Context) {
    if cx.execution.has_deferred_work {
        run_deferred_work(cx);
    }
}

#[inline(never)]
fn run_deferred_work(cx: &mut Context) {
    while std::mem::take(&mut cx.execution.has_deferred_work) {
        for observer in cx.shared.services.key_observers() {
            observer.run_deferred_work(cx);
        }
    }
}
