//! Times commands without reading the clock for each, which would cost a tenth of a GET.
//!
//! A *quick* command's work is proportional to its request and reply, and both are small, so it
//! cannot be slow by itself. Consecutive quick commands are timed as a *group*, whose duration is
//! divided evenly. Every other command is timed individually, as are all commands when
//! `slowlog-log-slower-than` is low enough for a quick one to reach it.
//!
//! A page fault or the scheduler can still stall a group. The stall is then attributed to one of
//! its commands and logged, as it would be in Redis.

use std::time::Duration;

use super::{key_costs, slow_log};
use crate::command::{Command, Flags, RoutingState};
use crate::db::{CommandStats, Context};
use crate::resp::Args;
use crate::util::clock::Instant;

/// If the slow log threshold is below this, no command counts as quick.
const MIN_THRESHOLD_MICROS: i64 = 1000;
const MAX_QUICK_ARGS: usize = 32;
/// The limit on the request and the reply together.
const MAX_QUICK_BYTES: usize = 8192;
const MAX_RUN_LENGTH: u32 = 64;
/// The maximum time attributed to each quick command of a group that stalled.
const MAX_MEAN_NANOS: u64 = 5000;
/// An upper estimate, for the longest value that a reply copies.
const MAX_MICROS_PER_KEY: usize = 4;
const BYTES_PER_MICRO: usize = 1024;

impl RoutingState {
    #[inline]
    pub fn times_each_command(&self) -> bool {
        (0..MIN_THRESHOLD_MICROS).contains(&self.config.slowlog_log_slower_than)
            || self.counts_costs()
    }

    #[inline]
    fn counts_costs(&self) -> bool {
        self.cost_sampling.is_some()
            || self.counts_slot_costs()
            || self.samples_cluster_compatibility()
    }

    #[inline]
    pub fn counts_slot_costs(&self) -> bool {
        self.slots.as_ref().is_some_and(|map| map.counts_costs)
    }

    /// Returns whether a splittable command with `args` could reach the slow log, and so must run
    /// unsplit.
    #[inline]
    pub fn may_be_slow(&self, args: Args) -> bool {
        let most_micros =
            args.iter().map(|arg| MAX_MICROS_PER_KEY + arg.len() / BYTES_PER_MICRO).sum::<usize>();
        (0..=most_micros as i64).contains(&self.config.slowlog_log_slower_than)
    }
}

/// Returns whether `args` and `bytes` exceed `MAX_QUICK_BYTES`. The early exit prevents
/// vectorization, which is slower for two or three arguments.
#[inline(always)]
fn is_large(args: Args, mut bytes: usize) -> bool {
    args.iter().any(|arg| {
        bytes += arg.len();
        bytes > MAX_QUICK_BYTES
    })
}

#[derive(Default)]
pub struct Stopwatch {
    /// Zero unless commands run back to back. Then one command's end is the next one's start, and
    /// groups are allowed.
    max_quick_args: usize,
    /// When the clock was last read.
    lap: Instant,
    /// Time measured since the wall clock was last read.
    pub clock_age_nanos: u64,
    /// Time that other shards have spent on the next command; see [`Context::charge_next_command`].
    carried_nanos: u64,
    group_length: u32,
    /// The distinct commands in the group, starting with its first.
    group_commands: Vec<&'static Command>,
    /// The index in the batch of the group's first operation.
    group_operation: u32,
    /// Operations whose groups stalled, each with the duration in nanoseconds, for the engine to
    /// log.
    stalls: Vec<(u32, u64)>,
}

impl Stopwatch {
    fn read(&mut self) -> u64 {
        let start = std::mem::replace(&mut self.lap, Instant::now());
        self.lap.nanos_since(start)
    }
}

/// How one command is being timed.
#[derive(Clone, Copy)]
pub enum Timing {
    Grouped,
    Individual { start: Instant, allowed_runs: bool },
}

/// Starts timing a shard batch, and returns the time. `allows_groups` is for consecutive client
/// commands.
pub fn start_stopwatch(cx: &mut Context, allows_groups: bool) -> Instant {
    allow_groups(cx, allows_groups);
    cx.execution.stopwatch.read();
    cx.execution.stopwatch.lap
}

/// Stops timing the shard batch that began at `start`. Returns the stalled operations, each
/// with its duration in nanoseconds, for [`record_duration`].
pub fn stop_stopwatch(cx: &mut Context, start: Instant) -> Vec<(u32, u64)> {
    end_group_unmeasured(cx);
    allow_groups(cx, false);
    let nanos = cx.execution.stopwatch.lap.nanos_since(start);
    cx.held_shards().iter().for_each(|shard| cx.shard_mut(shard).stats.busy_nanos += nanos);
    std::mem::take(&mut cx.execution.stopwatch.stalls)
}

/// Runs `work` between two commands, and returns its result and its duration in nanoseconds.
pub fn measure_between_commands<T>(
    cx: &mut Context,
    work: impl FnOnce(&mut Context) -> T,
) -> (T, u64) {
    end_group_unmeasured(cx);
    let (start, result) = (cx.execution.stopwatch.lap, work(cx));
    end_group_unmeasured(cx);
    (result, cx.execution.stopwatch.lap.nanos_since(start))
}

/// Adds `nanos` to the duration of the next command, which must not be quick.
pub fn charge_next_command(cx: &mut Context, nanos: u64) {
    cx.execution.stopwatch.carried_nanos = nanos;
}

fn allow_groups(cx: &mut Context, allows: bool) {
    let allows = allows && !cx.routing().times_each_command();
    cx.execution.stopwatch.max_quick_args = if allows { MAX_QUICK_ARGS } else { 0 };
}

#[inline(always)]
pub fn start_timing(cx: &mut Context, command: &Command, args: Args) -> Timing {
    let fits = args.len() <= cx.execution.stopwatch.max_quick_args;
    if command.flags.contains(Flags::QUICK) && fits {
        Timing::Grouped
    } else {
        start_individual(cx, command)
    }
}

fn start_individual(cx: &mut Context, command: &Command) -> Timing {
    let allowed_runs = cx.execution.stopwatch.max_quick_args > 0;
    if !allowed_runs || cx.execution.stopwatch.group_length > 0 {
        end_group_unmeasured(cx);
    }
    // The time that a script spends between commands must not be attributed to them.
    if !command.flags.contains(Flags::EXEC) {
        cx.execution.stopwatch.max_quick_args = 0;
    }
    Timing::Individual { start: cx.execution.stopwatch.lap, allowed_runs }
}

/// Counts a command that has run. `is_call` is false for an attempt that blocked, and for a
/// later fragment.
#[inline(always)]
pub fn stop_timing(
    cx: &mut Context,
    timing: Timing,
    command: &'static Command,
    args: Args,
    reply_bytes: usize,
    is_call: bool,
) {
    if let Timing::Individual { start, allowed_runs } = timing {
        let nanos = stop_individual(cx, start, allowed_runs, command, args, is_call);
        if cx.routing().counts_costs() {
            key_costs::count_cost(cx, command, args, nanos, reply_bytes);
        }
        return;
    }
    let stats = cx.home_shard().stats.command(command);
    stats.run_calls += u32::from(is_call);
    stats.run_steps += 1;
    if stats.run_steps == 1 {
        join_group(cx, command);
    }
    cx.execution.stopwatch.group_length += 1;
    if is_large(args, reply_bytes) {
        end_group_with(cx, command, args);
    } else if cx.execution.stopwatch.group_length == MAX_RUN_LENGTH {
        end_group_unmeasured(cx);
    }
}

fn join_group(cx: &mut Context, command: &'static Command) {
    let stopwatch = &mut cx.execution.stopwatch;
    if stopwatch.group_commands.is_empty() {
        stopwatch.group_operation = cx.execution.sequence_id.operation;
    }
    stopwatch.group_commands.push(command);
}

#[inline(never)]
fn stop_individual(
    cx: &mut Context,
    start: Instant,
    allowed_runs: bool,
    command: &'static Command,
    args: Args,
    is_call: bool,
) -> u64 {
    end_group_unmeasured(cx);
    // The command may have been CONFIG SET.
    allow_groups(cx, allowed_runs);
    if cx.call.has_blocked {
        // A blocked command is counted when it ends.
        return 0;
    }
    let stopwatch = &mut cx.execution.stopwatch;
    let nanos = stopwatch.lap.nanos_since(start) + std::mem::take(&mut stopwatch.carried_nanos);
    let tracks = cx.config().latency_tracking;
    cx.home_shard().stats.count_timed(command, is_call.into(), nanos, tracks);
    if exceeds_threshold(cx, nanos) {
        record_duration(cx, command, args, nanos);
    }
    nanos
}

/// Ends the group after a command whose request or reply was large.
#[cold]
fn end_group_with(cx: &mut Context, command: &'static Command, args: Args) {
    match end_group(cx, Some(command)) {
        // It may be a fragment, and only the engine has the whole command.
        Some(nanos) if cx.nesting.is_empty() => {
            cx.execution.stopwatch.stalls.push((cx.execution.sequence_id.operation, nanos))
        }
        Some(nanos) => record_duration(cx, command, args, nanos),
        None => {}
    }
}

/// Reads the clock and ends the current group, if any. The engine logs a stall, since it has
/// the arguments.
#[inline(never)]
fn end_group_unmeasured(cx: &mut Context) {
    if let Some(nanos) = end_group(cx, None) {
        let stopwatch = &mut cx.execution.stopwatch;
        stopwatch.stalls.push((stopwatch.group_operation, nanos));
    }
}

/// Divides the group's duration among its commands. Any excess is attributed to `suspect`, or
/// else to the first command. Returns that command's duration if it is slow.
#[inline]
fn end_group(cx: &mut Context, suspect: Option<&'static Command>) -> Option<u64> {
    let stopwatch = &mut cx.execution.stopwatch;
    let nanos = stopwatch.read();
    stopwatch.clock_age_nanos += nanos;
    let suspect = suspect.unwrap_or(stopwatch.group_commands.first()?);
    let length = u64::from(std::mem::take(&mut stopwatch.group_length));
    let mean_nanos = (nanos / length).min(MAX_MEAN_NANOS);
    let delay = if mean_nanos == MAX_MEAN_NANOS { nanos - mean_nanos * length } else { 0 };
    let tracks = cx.config().latency_tracking;
    while let Some(command) = cx.execution.stopwatch.group_commands.pop() {
        let stats = &mut cx.home_shard().stats;
        let CommandStats { run_steps, run_calls, .. } = stats.command(command);
        let (mut steps, mut calls) = (std::mem::take(run_steps), std::mem::take(run_calls));
        if delay > 0 && command.id == suspect.id {
            stats.count_timed(command, calls.min(1), mean_nanos + delay, tracks);
            (steps, calls) = (steps - 1, calls.saturating_sub(1));
        }
        stats.count_timed(command, calls, mean_nanos * u64::from(steps), tracks);
    }
    Some(mean_nanos + delay).filter(|&nanos| exceeds_threshold(cx, nanos))
}

#[inline]
fn exceeds_threshold(cx: &Context, nanos: u64) -> bool {
    nanos >= MIN_THRESHOLD_MICROS as u64 * 1000 || cx.routing().times_each_command()
}

/// Passes a command's duration to the slow log and the latency monitor, each of which applies
/// its threshold.
#[cold]
pub fn record_duration(cx: &mut Context, command: &Command, args: Args, nanos: u64) {
    if !cx.global().is_live || (cx.is_replay() && cx.routing().is_loading) {
        return;
    }
    let (duration, config) = (Duration::from_nanos(nanos), cx.config());
    let event = if command.flags.contains(Flags::FAST) { "fast-command" } else { "command" };
    cx.shared.latency.record_latency(config, event, duration);
    let is_slow = (0..=duration.as_micros() as i64).contains(&config.slowlog_log_slower_than);
    if is_slow && !command.flags.contains(Flags::SKIP_SLOWLOG) {
        slow_log::record_slow_command(cx, command, args, duration);
    }
}
