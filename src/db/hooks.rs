//! The interfaces between the core and the services above it.
//!
//! `server::Services` holds the services as plain fields, and fixes the order in which they are called.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Context, Effects, Exclusive, ServerHandle};
use crate::command::{ExclusiveHandler, ShardSet};
use crate::config::Config;
use crate::resp::Result;
use crate::util::metric::{MetricVisitor, Section};

/// Identifies a shard batch of a partitioned batch, or a whole exclusive batch.
pub struct ExecutedBatch {
    pub position: u64,
    /// Batches that may write are numbered 1, 2, 3, … in sequencer order.
    pub write_number: Option<u64>,
    /// The shards of the whole batch.
    pub shards: ShardSet,
}

/// Bytes of the master's stream that have just been executed.
pub struct AppliedInput<'a> {
    /// Up to the end of the last command or transaction that has taken effect.
    pub finished: &'a [u8],
    /// The bytes of a transaction that has only been queued.
    pub unfinished: &'a [u8],
    /// The database that is selected after these bytes.
    pub db: u32,
}

/// Name-value pairs that are saved with the data, as RDB auxiliary fields.
pub type AuxFields = BTreeMap<String, String>;

/// A subcommand of DEBUG. It runs holding every shard.
pub struct DebugCommand {
    /// The subcommand's name, followed by its syntax.
    pub usage: &'static str,
    /// The accepted argument counts, including the word DEBUG.
    pub argument_counts: RangeInclusive<usize>,
    pub handler: ExclusiveHandler,
    pub summary: &'static str,
}

impl DebugCommand {
    pub fn new(
        usage: &'static str,
        argument_counts: RangeInclusive<usize>,
        handler: ExclusiveHandler,
        summary: &'static str,
    ) -> Self {
        DebugCommand { usage, argument_counts, handler, summary }
    }
}

/// A consumer of the effects of each batch: the journal, or the replication stream.
pub trait EffectSink {
    /// Receives the effects of one shard batch, while its shards are held and before its replies are
    /// sent. While `effect_consumers` is not zero, this is called for every shard batch that has
    /// effects or a write number, even if it was returned unexecuted.
    fn record_effects(&self, cx: &mut Context, executed: &ExecutedBatch, effects: &Effects);

    /// Reports that every batch up to `position` has been recorded. No shard is held, and calls from
    /// different reactors may arrive out of order.
    fn handle_finished(&self, shared: &ServerHandle, position: u64);
}

/// A service that applies settings.
pub trait Configurable {
    /// Applies the change from `old` to `cx.config()`. After an error the old settings are restored,
    /// and this is called again.
    fn configure(&self, cx: &mut Exclusive, old: &Config) -> Result<()>;
}

/// A service that reports metrics.
pub trait MetricSource {
    /// Reports the metrics that belong to `section`. Needs every shard.
    fn visit_metrics(&self, cx: &Context, section: Section, visitor: &mut dyn MetricVisitor);

    /// Fills in this service's fields of `overhead`. Needs every shard.
    fn measure_memory(&self, _cx: &Context, _overhead: &mut MemoryOverhead) {}

    /// Zeroes the counters, for CONFIG RESETSTAT.
    fn reset_stats(&self, _cx: &mut Exclusive) {}
}

/// Memory that services hold outside the keyspace.
#[derive(Default)]
pub struct MemoryOverhead {
    pub replication_backlog_bytes: usize,
    pub cluster_link_bytes: usize,
    pub journal_buffer_bytes: usize,
    pub script_source_bytes: usize,
    pub function_source_bytes: usize,
    pub script_vm_bytes: usize,
    pub function_vm_bytes: usize,
}
