//! The state that decides how a request is admitted and routed.
//!
//! Each reactor plans against its own snapshot of it. A change starts a new epoch, and a batch that
//! was planned in an older epoch is returned unexecuted.

use std::sync::Arc;

use crate::acl::Acl;
use crate::config::Config;
use crate::resp::Error;

#[derive(Clone)]
pub struct RoutingState {
    pub epoch: u64,
    pub config: Arc<Config>,
    pub acl: Arc<Acl>,
    /// `None` outside cluster mode.
    pub slots: Option<Arc<super::SlotMap>>,
    pub is_loading: bool,
    /// The error for writes while persistence is failing.
    pub write_error: Option<Error>,
    /// The error for writes on a read-only replica, or on a master with too few replicas.
    pub read_only_error: Option<Error>,
    /// This replica has lost its master, and `replica-serve-stale-data` is off.
    pub is_stale: bool,
    /// Effects go to replicas, or to the replication backlog.
    pub feeds_replicas: bool,
    /// The error for nearly all commands while a script is busy.
    pub busy: Option<Error>,
    pub pause: Option<Pause>,
    pub expired_keys: ExpiredKeys,
    pub sweeps_expired_keys: bool,
    /// DEBUG SET-ALLOW-ACCESS-EXPIRED.
    pub serves_expired_keys: bool,
    /// DEBUG PAUSE-CRON.
    pub skips_ticks: bool,
    /// DEBUG KEYSIZES-HIST-ASSERT.
    pub verifies_counters: bool,
    pub cost_sampling: Option<crate::db::CostSampling>,
    pub has_monitors: bool,
    pub has_trackers: bool,
    pub has_broadcast_trackers: bool,
    /// The number of services that consume each batch's [`crate::db::Effects`].
    pub effect_consumers: u8,
    /// The keys on which a client may be blocked together with other keys.
    pub multi_key_waiters: Option<Arc<KeyFilter>>,
}

/// CLIENT PAUSE.
#[derive(Clone, Copy, PartialEq)]
pub struct Pause {
    pub until_ms: i64,
    pub includes_reads: bool,
}

impl Pause {
    /// The `until_ms` of a pause that only the server itself ends.
    pub const ENDLESS: i64 = i64::MAX;
}

/// What a lookup does with an expired key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExpiredKeys {
    Delete,
    /// A replica waits for its master's DEL.
    Hide,
}

impl RoutingState {
    pub fn new(config: Config, acl: Acl) -> RoutingState {
        RoutingState {
            epoch: 0,
            config: Arc::new(config),
            acl: Arc::new(acl),
            slots: None,
            is_loading: false,
            write_error: None,
            read_only_error: None,
            is_stale: false,
            feeds_replicas: false,
            busy: None,
            pause: None,
            expired_keys: ExpiredKeys::Delete,
            sweeps_expired_keys: true,
            serves_expired_keys: false,
            skips_ticks: false,
            verifies_counters: false,
            cost_sampling: None,
            has_monitors: false,
            has_trackers: false,
            has_broadcast_trackers: false,
            effect_consumers: 0,
            multi_key_waiters: None,
        }
    }

    /// Returns whether commands and transactions may be split by shard. Monitors, broadcast
    /// tracking and exact timing need them whole.
    #[inline]
    pub fn splits_commands(&self) -> bool {
        !self.has_monitors && !self.has_broadcast_trackers && !self.times_each_command()
    }

    /// Returns whether the server may delete keys by expiry or eviction.
    #[inline]
    pub fn may_delete_keys(&self) -> bool {
        self.expired_keys == ExpiredKeys::Delete && self.pause.is_none()
    }
}

/// A Bloom filter of key hashes, with one bit for each key.
#[derive(Clone, PartialEq)]
pub struct KeyFilter([u64; 1024]);

impl Default for KeyFilter {
    fn default() -> Self {
        KeyFilter([0; 1024])
    }
}

impl KeyFilter {
    pub fn insert(&mut self, hash: u64) {
        self.0[(hash >> 54) as usize] |= 1 << (hash % 64);
    }

    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        self.0[(hash >> 54) as usize] & 1 << (hash % 64) != 0
    }
}
