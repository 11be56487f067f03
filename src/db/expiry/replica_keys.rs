//! Keys to which clients of a writable replica have given a TTL. The master will not delete them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::HashMap;

use super::SLICE_KEYS;
use crate::db::{Context, Shard};

/// A database and a key.
type Key = (u32, Arc<[u8]>);

#[derive(Default)]
struct ReplicaKeys {
    expiries_ms: HashMap<Key, i64>,
    by_expiry: BTreeSet<(i64, Key)>,
}

impl Shard {
    pub fn replica_key_count(&self) -> usize {
        self.extensions.get::<ReplicaKeys>().map_or(0, |own| own.by_expiry.len())
    }

    pub(in crate::db) fn has_replica_keys_due(&self, now_ms: i64) -> bool {
        let first = self.extensions.get::<ReplicaKeys>().and_then(|own| own.by_expiry.first());
        first.is_some_and(|(expiry_ms, _)| *expiry_ms < now_ms)
    }
}
#[cold]
pub fn record_replica_key(cx: &mut Context, key: &[u8]) {
    let expiry_ms = cx.locate(key).and_then(|(_, entry)| entry.expiry_ms());
    let Some(expiry_ms) = expiry_ms.filter(|_| !cx.is_replay()) else { return };
    let (shard, key) = (cx.shard_of(key), (cx.client_state.db, Arc::from(key)));
    let own = cx.shard_mut(shard).extensions.get_mut::<ReplicaKeys>();
    if let Some(old_ms) = own.expiries_ms.insert(key.clone(), expiry_ms) {
        own.by_expiry.remove(&(old_ms, key.clone()));
    }
    own.by_expiry.insert((expiry_ms, key));
}

/// Deletes a slice of the expired keys. Returns whether more are due.
pub fn sweep_replica_keys(cx: &mut Context, shard: usize) -> bool {
    for _ in 0..SLICE_KEYS / 4 {
        if cx.routing().pause.is_some() || !cx.shard(shard).has_replica_keys_due(cx.horizon_ms) {
            return false;
        }
        let own = cx.shard_mut(shard).extensions.get_mut::<ReplicaKeys>();
        let (expiry_ms, key) = own.by_expiry.pop_first().expect("one is due");
        own.expiries_ms.remove(&key);
        cx.execution.sequence_id.wakeup_index += 1;
        cx.in_database(key.0 as usize, |cx| {
            // The master may have replaced it since.
            if let Some((key_handle, _)) =
                cx.locate(&key.1).filter(|(_, it)| it.expiry_ms() == Some(expiry_ms))
            {
                super::remove_expired(cx, &key.1, key_handle);
            }
        });
    }
    true
}
