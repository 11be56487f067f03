//! WATCH: a change to a key fails the next transaction of each client that watches it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::{HashMap, HashSet};

use crate::command::ShardSet;
use crate::db::{ChangeKind, Context, KeyChange, KeyObserver, LookupMode};
use crate::util::memory::shrink_if_sparse;
use crate::util::slot::shard_of;

/// The keys that one client watches.
#[derive(Default)]
pub struct Watched {
    pub shards: ShardSet,
    /// An estimate of the memory that the keys take, here and on their shards.
    pub byte_len: usize,
    keys: HashSet<(u32, Box<[u8]>)>,
    /// The earliest expiry time of a watched key. After it, EXEC fails even if the key has not been
    /// deleted yet.
    first_expiry_ms: Option<i64>,
    is_dirty: Arc<AtomicBool>,
}

impl Watched {
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn is_dirty(&self, now_ms: i64) -> bool {
        self.is_dirty.load(Relaxed)
            || self.first_expiry_ms.is_some_and(|expiry_ms| now_ms > expiry_ms)
    }
}

/// The clients that watch each key of one shard.
#[derive(Default)]
pub struct Watchers(HashMap<Box<[u8]>, Vec<Watcher>>);

struct Watcher {
    db: u32,
    is_dirty: Arc<AtomicBool>,
}

impl Watchers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mark_dirty(&self, db: u32, key: &[u8]) {
        let watchers = self.0.get(key).into_iter().flatten();
        watchers
            .filter(|watcher| watcher.db == db)
            .for_each(|watcher| watcher.is_dirty.store(true, Relaxed));
    }

    pub fn mark_dirty_where(&self, db: u32, is_changed: impl Fn(&[u8]) -> bool) {
        self.0.keys().filter(|key| is_changed(key)).for_each(|key| self.mark_dirty(db, key));
    }
}

impl crate::db::Shard {
    pub fn watched_key_count(&self) -> usize {
        self.watchers.0.len()
    }
}

pub struct WatchObserver;

impl KeyObserver for WatchObserver {
    fn handle_key_change(&self, cx: &mut Context, change: KeyChange) {
        if change.kind == ChangeKind::Value {
            cx.shard(change.shard).watchers.mark_dirty(cx.client_state.db, change.key);
        }
    }

    fn handle_database_change(&self, cx: &mut Context, db: usize, incoming_db: Option<usize>) {
        for shard in cx.shards() {
            let contains = |db: usize, key: &[u8]| {
                shard.keyspace.tables[db]
                    .get(key)
                    .is_some_and(|entry| !entry.is_expired(cx.horizon_ms))
            };
            shard.watchers.mark_dirty_where(db as u32, |key| {
                contains(db, key) || incoming_db.is_some_and(|incoming| contains(incoming, key))
            });
        }
    }
}

pub fn watch(cx: &mut Context, key: &[u8]) {
    let expiry_ms =
        cx.find(key, LookupMode::Peek).and_then(|key_handle| cx.entry(key_handle).expiry_ms());
    let (client, db) = (cx.client, cx.client_state.db);
    let mut session = client.session.lock();
    let watched = session.watched.get_or_insert_default();
    if !cx.global().is_live {
        // The live keys are inaccessible, and a busy script may be modifying them.
        return watched.is_dirty.store(true, Relaxed);
    }
    if watched.keys.insert((db, key.into())) {
        let shard = cx.shard_of(key);
        watched.shards |= ShardSet::of(shard);
        watched.byte_len += 2 * (key.len() + size_of::<(Box<[u8]>, Vec<Watcher>)>());
        watched.first_expiry_ms = watched.first_expiry_ms.into_iter().chain(expiry_ms).min();
        let watcher = Watcher { db, is_dirty: Arc::clone(&watched.is_dirty) };
        cx.shard_mut(shard).watchers.0.entry(key.into()).or_default().push(watcher);
    }
}

pub fn unwatch(cx: &mut Context) {
    let Some(watched) = cx.client.session.lock().watched.take() else { return };
    if watched.keys.is_empty() {
        return;
    }
    cx.run_with_shards(watched.shards, move |cx| {
        for (_, key) in &watched.keys {
            let by_key = &mut cx.shard_mut(shard_of(key, cx.shared.shard_count)).watchers.0;
            if let Some(watchers) = by_key.get_mut(key) {
                watchers.retain(|watcher| !Arc::ptr_eq(&watcher.is_dirty, &watched.is_dirty));
                if watchers.is_empty() {
                    by_key.remove(key);
                    shrink_if_sparse(by_key);
                }
            }
        }
    });
}
