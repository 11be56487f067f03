//! Per-client state, and the features that use it: transactions, blocking, WATCH, pub/sub and tracking.
//!
//! `dispatch` takes one request through admission, its handler and the statistics. Nothing here does
//! I/O: a message for another client is queued in the execution state, and the engine delivers it.

pub mod authorization;
pub mod blocking;
pub mod cleanup;
pub mod cluster_admission;
pub mod cluster_compatibility;
pub mod dispatch;
pub mod monitor;
pub mod notifications;
pub mod pubsub;
pub mod registry;
pub mod reply_limit;
pub mod session;
pub mod tracking;
pub mod watch;

pub use blocking::{Wait, Waiter};
pub use pubsub::{ChannelKind, Channels, SubscriberSet, Subscriptions};
pub use session::{
    Address, Client, ClientFlags, ClientState, ConnectCallback, Peer, Session, Transaction,
};
pub use tracking::{TrackedKeys, Tracker, Trackers, TrackingMode};

use crate::db::KeyObserver;

/// Blocked clients are served before tracking sends its broadcasts, which then include their writes.
pub const KEY_OBSERVERS: &[&dyn KeyObserver] = &[
    &watch::WatchObserver,
    &blocking::BlockingObserver,
    &tracking::TrackingObserver,
    &notifications::NotificationObserver,
];
