//! The state that the sequencer protects.

use std::any::Any;
use std::sync::Arc;

use super::Stats;
use super::eviction::candidates::EvictionCandidates;
use super::expiry::SweepState;
use super::snapshot_backlog::ReportedSizes;
use super::stats::hot_keys::HotKeySampler;
use crate::client::blocking::Waiters;
use crate::client::watch::Watchers;
use crate::client::{Channels, SubscriberSet, TrackedKeys, Trackers};
use crate::command::RoutingState;
use crate::config::Config;
use crate::keyspace::{Keyspace, Layout};

/// One partition of the keys, with all state that is indexed by key.
pub struct Shard {
    pub keyspace: Keyspace,
    pub stats: Stats,
    pub tracked: TrackedKeys,
    pub rng: fastrand::Rng,
    pub extensions: Extensions<dyn Any + Send>,
    pub hot_keys: HotKeySampler,
    pub eviction_candidates: EvictionCandidates,
    pub watchers: Watchers,
    pub waiters: Waiters,
    pub sweep_state: SweepState,
    pub reported_sizes: ReportedSizes,
    /// The last result of TIME in a script or transaction.
    pub last_time_micros: i64,
}

impl Shard {
    /// Returns whether a client watches or is blocked on some key of this shard.
    #[inline]
    pub fn has_observed_keys(&self) -> bool {
        !self.watchers.is_empty() || !self.waiters.is_empty()
    }

    pub fn new(config: &Config) -> Shard {
        Shard {
            keyspace: Keyspace::new(Layout::of(config)),
            stats: Stats::default(),
            tracked: TrackedKeys::default(),
            rng: fastrand::Rng::new(),
            extensions: Extensions::default(),
            hot_keys: HotKeySampler::default(),
            eviction_candidates: EvictionCandidates::default(),
            watchers: Watchers::default(),
            waiters: Waiters::default(),
            sweep_state: SweepState::default(),
            reported_sizes: ReportedSizes::default(),
            last_time_micros: 0,
        }
    }
}

/// State that all shards share. Reading it needs any shard, and writing it needs all.
pub struct GlobalState {
    pub routing: Arc<RoutingState>,
    /// False in a [`super::ShardStore::detached`].
    pub is_live: bool,
    /// The expiry horizon of the last batch that held every shard. No later batch has an earlier one.
    pub min_horizon_ms: i64,
    pub channels: Channels,
    pub trackers: Trackers,
    pub monitors: SubscriberSet,
    pub extensions: Extensions<dyn Any + Send + Sync>,
}

/// State of higher layers, indexed by its type.
pub struct Extensions<A: ?Sized>(Vec<Box<A>>);

impl<A: ?Sized> Default for Extensions<A> {
    fn default() -> Self {
        Extensions(Vec::new())
    }
}

macro_rules! extensions {
    ($($bound:tt)+) => {
        impl Extensions<dyn $($bound)+> {
            pub fn get<T: $($bound)+>(&self) -> Option<&T> {
                self.0.iter().find_map(|extension| extension.downcast_ref())
            }

            /// Returns the state of type `T`, creating it on first use.
            pub fn get_mut<T: Default + $($bound)+>(&mut self) -> &mut T {
                let at = self.0.iter().position(|extension| extension.is::<T>()).unwrap_or_else(|| {
                    self.0.push(Box::new(T::default()));
                    self.0.len() - 1
                });
                self.0[at].downcast_mut().expect("found by its type")
            }
        }
    };
}

extensions!(Any + Send);
extensions!(Any + Send + Sync);
