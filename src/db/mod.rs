//! The database as a command sees it: the execution context, shards, key events, expiry and eviction.
//!
//! A handler receives a [`Context`], through which it reads and writes the keys of the shards that it
//! holds. Every write passes one hook (`key_changes`), which drives WATCH, blocking, tracking and
//! notifications. State is of three kinds:
//!
//! - A [`Shard`] belongs to the thread that holds it.
//! - [`GlobalState`] is read under any shard, and written only through [`Exclusive`], which proves that
//!   every shard is held. It needs no lock, and all shards see a change at one position in the order.
//! - [`ServerHandle`] is what threads access from outside that order, behind its own locks.

pub mod context;
pub mod defragment;
pub mod events;
pub mod eviction;
pub mod exclusive;
pub mod execution_state;
pub mod expiry;
pub mod hooks;
pub mod key_changes;
pub mod keys;
pub mod maintenance;
pub mod scatter_gather;
pub mod server_handle;
pub mod snapshot_backlog;
pub mod state;
pub mod stats;
pub mod store;
pub mod time;

pub use context::{Context, Nesting};
pub use events::Event;
pub use eviction::budget::MemoryBudget;
pub use exclusive::Exclusive;
pub use execution_state::{
    Delivery, Destinations, Effect, Effects, ExecutionState, MAX_KEPT_PUSHES, Push, SequenceId,
};
pub use hooks::{
    AppliedInput, AuxFields, Configurable, DebugCommand, EffectSink, ExecutedBatch, MemoryOverhead,
    MetricSource,
};
pub use key_changes::{ChangeKind, KeyChange, KeyObserver};
pub use keys::{Expiry, KeyHandle, LookupMode};
pub use scatter_gather::{GatheredResults, MapFunction, ScatterGather};
pub use server_handle::{ReactorHandle, ServerHandle, Task, Traffic};
pub use snapshot_backlog::{BacklogCharge, SnapshotControl};
pub use state::{Extensions, GlobalState, Shard};
pub use stats::counters::{CommandStats, Histogram, SlowCalls, Stats};
pub use stats::key_costs::{Cost, CostSampling, KeyCosts, SlotCosts};
pub use stats::latency::{LatencyMonitor, Spikes};
pub use stats::slow_log::SlowLog;
pub use store::{ShardGuard, ShardStore};
