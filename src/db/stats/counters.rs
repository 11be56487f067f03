//! Non-atomic counters, kept for each shard and summed on request.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::command::Command;
use crate::resp::Error;

/// Scripts can produce any number of distinct error codes.
const MAX_ERROR_CODES: usize = 128;

/// Nanoseconds, with a precision of 1/16. Each shard has one of about 2 KB for each command that it
/// has run.
pub type Histogram = hdrhistogram::Histogram<u64>;

#[derive(Default)]
pub struct Stats {
    /// Indexed by [`Command::id`], up to the highest one used.
    pub commands: Vec<CommandStats>,
    pub calls: u64,
    pub command_nanos: u64,
    /// The time for which the shard has been held, for any purpose.
    pub busy_nanos: u64,
    pub sweep_nanos: u64,
    /// Slices of active expiry that ended with due keys left.
    pub interrupted_sweeps: u64,
    /// Payloads that RESTORE has checked.
    pub validated_payloads: u64,
    pub errors: BTreeMap<Vec<u8>, u64>,
    pub error_replies: u64,
    pub hits: u64,
    pub misses: u64,
    /// Sampled commands that cluster mode would have rejected.
    pub cluster_incompatibilities: u64,
    pub evicted_keys: u64,
    pub compacted_keys: u64,
    pub expired_keys: u64,
    pub actively_expired_keys: u64,
    pub expired_fields: u64,
    pub actively_expired_fields: u64,
    /// The dirty counter: changes since start-up. CONFIG RESETSTAT does not reset it.
    pub changes: u64,
}

#[derive(Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub rejected_calls: u64,
    pub failed_calls: u64,
    pub nanos: u64,
    pub slow: SlowCalls,
    pub histogram: Option<Box<Histogram>>,
    /// Within the current timing group: the number of calls, and of calls plus later fragments.
    pub run_calls: u32,
    pub run_steps: u32,
}

/// Statistics of the calls that entered the slow log.
#[derive(Clone, Copy, Default)]
pub struct SlowCalls {
    pub count: u64,
    pub total: Duration,
    pub longest: Duration,
}

impl SlowCalls {
    pub fn merge(&mut self, other: SlowCalls) {
        self.count += other.count;
        self.total += other.total;
        self.longest = self.longest.max(other.longest);
    }
}

impl Stats {
    #[inline]
    pub fn command(&mut self, command: &Command) -> &mut CommandStats {
        if command.id >= self.commands.len() {
            self.commands.resize(command.id + 1, CommandStats::default());
        }
        &mut self.commands[command.id]
    }

    pub fn count_calls(&mut self, command: &Command, calls: u64) {
        self.calls += calls;
        self.command(command).calls += calls;
    }

    /// Counts `calls` that took `nanos` in total.
    pub fn count_timed(&mut self, command: &Command, calls: u32, nanos: u64, in_histogram: bool) {
        self.count_calls(command, calls.into());
        self.command_nanos += nanos;
        let stats = self.command(command);
        stats.nanos += nanos;
        if in_histogram && calls > 0 {
            let new = || Box::new(Histogram::new(1).expect("a valid precision"));
            let each = if calls == 1 { nanos } else { nanos / u64::from(calls) };
            let histogram = stats.histogram.get_or_insert_with(new);
            histogram.record_n(each, calls.into()).expect("it grows to fit any value");
        }
    }

    pub fn count_error(&mut self, error: &Error) {
        self.error_replies += 1;
        if let Some(count) = self.errors.get_mut(error.code()) {
            *count += 1;
        } else if self.errors.len() < MAX_ERROR_CODES {
            self.errors.insert(error.code().to_vec(), 1);
        }
    }

    pub fn reset(&mut self) {
        let commands = vec![CommandStats::default(); self.commands.len()];
        *self = Stats { commands, changes: self.changes, ..Stats::default() };
    }
}
