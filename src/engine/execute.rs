//! Runs one shard batch, or a whole exclusive batch, on the shards that were claimed for it.

use std::sync::atomic::Ordering::Relaxed;

use super::batch::{Batch, BatchKind, ClientSegment, Outcome, ShardBatch, SuspendReason};
use super::overflow;
use super::prefetch::Prefetcher;
use super::sequencer::BatchSequence;
use crate::client::{ClientFlags, dispatch};
use crate::command::{Command, Flags};
use crate::db::eviction::budget;
use crate::db::stats::timing;
use crate::db::{
    AppliedInput, Context, ExecutedBatch, Nesting, SequenceId, key_changes, snapshot_backlog,
};
use crate::keyspace::Table;
use crate::resp::{Args, Reply};

/// A client segment of an exclusive batch stops after this much output, so that its connection's
/// limits are checked.
const MAX_SEGMENT_REPLY_BYTES: usize = 1 << 20;

pub fn execute_batch<'a>(cx: &mut Context<'a>, batch: &'a Batch, sequence: BatchSequence) {
    cx.execution.sequence_id = SequenceId { position: sequence.position, ..SequenceId::default() };
    // An exclusive batch that holds every shard does not depend on its plan: it admits each command
    // itself.
    let needs_plan = match batch.kind {
        BatchKind::Partitioned => true,
        BatchKind::Exclusive => batch.shards != cx.shared.all_shards(),
        BatchKind::Tasks => false,
    };
    cx.read_clock(sequence.now_ms);
    let earlier_overshoot =
        batch.may_write.then(|| snapshot_backlog::get_snapshot_overshoot(cx)).flatten();
    let had_consumers = cx.records_effects();
    if batch.start(needs_plan && batch.epoch != cx.routing().epoch) {
        let shard_batch = &mut *batch.shard_batches[cx.held_shards().first()].lock();
        let start = timing::start_stopwatch(cx, batch.kind != BatchKind::Tasks);
        match batch.kind {
            BatchKind::Partitioned => execute_partitioned(cx, batch, shard_batch, sequence.now_ms),
            BatchKind::Exclusive => execute_exclusive(cx, batch, shard_batch, sequence.now_ms),
            BatchKind::Tasks => run_tasks(cx, batch),
        }
        for (operation, nanos) in timing::stop_stopwatch(cx, start) {
            record_stall(cx, batch, operation as usize, nanos);
        }
        cx.refresh_clock(sequence.now_ms);
        if batch.may_write {
            budget::evict_excess(cx, shard_batch.operation_indexes.len());
            // Waiters on an evicted key are served while its shard is still held.
            key_changes::end_unit(cx);
            if cx.routing().verifies_counters {
                cx.shards()
                    .flat_map(|shard| shard.keyspace.tables.iter())
                    .for_each(Table::verify_counters);
            }
        }
        if let Some((overshoot_bytes, _)) = earlier_overshoot {
            snapshot_backlog::limit_snapshot_backlog(cx, overshoot_bytes);
        }
    }
    if (had_consumers || cx.records_effects())
        && (batch.may_write || !cx.execution.effects.is_empty())
    {
        record_effects(cx, batch, sequence);
    }
    post_pushes(cx);
    cx.execution.reset();
}

fn execute_partitioned<'a>(
    cx: &mut Context<'a>,
    batch: &'a Batch,
    shard_batch: &mut ShardBatch,
    published_ms: i64,
) {
    let (mut has_reply_limit, mut has_transaction_time) = (false, false);
    let mut prefetcher = Prefetcher::new(batch, &shard_batch.operation_indexes);
    let mut segment = u32::MAX;
    for (at, &index) in shard_batch.operation_indexes.iter().enumerate() {
        let operation = &batch.operations[index as usize];
        prefetcher.prepare(cx, at, operation);
        if operation.unit != cx.execution.sequence_id.unit {
            key_changes::end_unit(cx);
            if std::mem::take(&mut has_transaction_time) {
                cx.read_clock(published_ms);
            }
            cx.refresh_clock(published_ms);
        }
        if let Some(index) = operation.clock_index {
            let time_ms = &batch.transaction_times_ms[usize::from(index)];
            if let Err(first_ms) = time_ms.compare_exchange(0, cx.now_ms, Relaxed, Relaxed) {
                has_transaction_time |= std::mem::replace(&mut cx.now_ms, first_ms) != first_ms;
            }
        }
        if std::mem::replace(&mut segment, operation.segment) != operation.segment {
            cx.execution.input = batch.requests.shared_input(segment as usize);
            let segment = &batch.segments[segment as usize];
            (cx.client, cx.client_state, shard_batch.reply.protocol) =
                (&segment.client, segment.client_state, segment.client_state.protocol);
            has_reply_limit = overflow::apply_limit(cx, batch, segment, &mut shard_batch.reply);
        }
        cx.client_state.db = operation.db;
        let sequence_id = &mut cx.execution.sequence_id;
        (sequence_id.unit, sequence_id.wakeup_index, sequence_id.operation) =
            (operation.unit, 0, index);
        sequence_id.is_continuation = operation.fragment.is_some_and(|fragment| fragment.index > 0);
        cx.nesting = if operation.in_transaction { Nesting::TRANSACTION } else { Nesting::empty() };
        let command = operation.command.expect("a partitioned batch holds only admitted commands");
        let args = batch.requests.args(&operation.args);
        match operation.gather_index {
            Some(index) if !super::gather::run_fragment(cx, batch, operation, index) => {}
            _ if has_reply_limit => execute_within_limit(
                cx,
                batch,
                &batch.segments[segment as usize],
                command,
                args,
                &mut shard_batch.reply,
            ),
            _ => dispatch::execute_and_reply(cx, command, args, &mut shard_batch.reply),
        }
        shard_batch.ends.push(shard_batch.reply.mark());
    }
    key_changes::end_unit(cx);
    if let Some(segment) =
        batch.master_segment.filter(|_| cx.held_shards().first() == batch.shards.first())
    {
        let last = &batch.operations[batch.segments[segment].operations.end - 1];
        report_applied(cx, batch, segment, [last.input_end; 2], last.db);
    }
    if batch.split_transactions > 0 && cx.held_shards().first() == batch.shards.first() {
        let commands = cx.shared.commands;
        for command in [&b"multi"[..], b"exec"].into_iter().filter_map(|name| commands.find(name)) {
            cx.home_shard().stats.count_calls(command, batch.split_transactions);
        }
    }
}

#[inline(never)]
fn execute_within_limit(
    cx: &mut Context,
    batch: &Batch,
    segment: &ClientSegment,
    command: &'static Command,
    args: Args,
    reply: &mut Reply,
) {
    // Other shards may have run the segment's later writes, so only reads can be skipped.
    if segment.reply_usage.has_overflowed() && !command.flags.intersects(Flags::HAS_EFFECTS) {
        cx.execution.gathered = None;
        timing::charge_next_command(cx, 0);
        return;
    }
    overflow::apply_limit(cx, batch, segment, reply);
    let start = (reply.mark(), reply.len());
    dispatch::execute_and_reply(cx, command, args, reply);
    overflow::record_reply(batch, segment, reply, start);
}

fn execute_exclusive<'a>(
    cx: &mut Context<'a>,
    batch: &'a Batch,
    shard_batch: &mut ShardBatch,
    published_ms: i64,
) {
    let mut prefetcher = Prefetcher::new(batch, &shard_batch.operation_indexes);
    for (segment_index, segment) in
        batch.segments.iter().enumerate().take_while(|_| batch.start_segment())
    {
        cx.execution.input = batch.requests.shared_input(segment_index);
        let mut input_ends = [segment.input_start; 2];
        (cx.client, cx.client_state, shard_batch.reply.protocol) =
            (&segment.client, segment.client_state, segment.client_state.protocol);
        let (reply_limit, mut executed, mut wait) =
            (shard_batch.reply.len() + MAX_SEGMENT_REPLY_BYTES, 0, None);
        for index in segment.operations.clone() {
            if segment.client.has_ended.load(Relaxed) {
                break;
            }
            prefetcher.prepare(cx, index, &batch.operations[index]);
            let (operation, sequence_id) =
                (&batch.operations[index], &mut cx.execution.sequence_id);
            (sequence_id.unit, sequence_id.wakeup_index, sequence_id.operation) =
                (index as u32, 0, index as u32);
            let has_reply_limit = overflow::apply_limit(cx, batch, segment, &mut shard_batch.reply);
            let reply_start = (shard_batch.reply.mark(), shard_batch.reply.len());
            if !dispatch::process_request(
                cx,
                operation.command,
                batch.requests.args(&operation.args),
                &mut shard_batch.reply,
            ) {
                cx.shared.add_postponed_client();
                wait = Some(SuspendReason::Paused(cx.routing().epoch));
                break;
            }
            wait = cx.execution.blocked.take().map(SuspendReason::Blocked);
            if has_reply_limit {
                overflow::record_reply(batch, segment, &mut shard_batch.reply, reply_start);
            }
            cx.refresh_clock(published_ms);
            key_changes::end_unit(cx);
            shard_batch.ends.push(shard_batch.reply.mark());
            executed += 1;
            let is_queued = cx.client_state.flags.contains(ClientFlags::IN_MULTI);
            input_ends =
                [if is_queued { input_ends[0] } else { operation.input_end }, operation.input_end];
            // The reactor must learn of a protocol change before it delivers the next message.
            if wait.is_some()
                || segment.reply_usage.has_overflowed()
                || cx.client_state.flags.contains(ClientFlags::CLOSING)
                || cx.client_state.protocol != segment.client_state.protocol
                || shard_batch.reply.len() > reply_limit
            {
                break;
            }
        }
        if batch.master_segment == Some(segment_index) && executed > 0 {
            report_applied(cx, batch, segment_index, input_ends, cx.client_state.db);
        }
        shard_batch.outcomes.push(Outcome { executed, client_state: cx.client_state, wait });
    }
}

/// `ends` are the offsets in the segment's input up to which commands have taken effect, and have
/// been executed.
fn report_applied(cx: &Context, batch: &Batch, segment: usize, ends: [usize; 2], db: u32) {
    let input = batch.requests.input(segment);
    let (finished, unfinished) =
        (&input[batch.segments[segment].input_start..ends[0]], &input[ends[0]..ends[1]]);
    cx.shared.services.replication.applied(cx, AppliedInput { finished, unfinished, db });
}

fn run_tasks(cx: &mut Context, batch: &Batch) {
    let tasks = std::mem::take(&mut *batch.tasks.lock());
    for (index, task) in (0..).zip(tasks) {
        let sequence_id = &mut cx.execution.sequence_id;
        (sequence_id.unit, sequence_id.wakeup_index, sequence_id.operation) = (index, 0, index);
        (task.work)(cx);
        key_changes::end_unit(cx);
    }
}

/// Logs a slow operation. If it is a fragment, the whole command is reassembled first.
#[cold]
fn record_stall(cx: &mut Context, batch: &Batch, index: usize, nanos: u64) {
    let operation = &batch.operations[index];
    let (Some(command), segment) = (operation.command, &batch.segments[operation.segment as usize])
    else {
        return;
    };
    let (before, count) = operation
        .fragment
        .map_or((0, 1), |fragment| (fragment.index as usize, fragment.count as usize));
    let mut args = vec![batch.requests.args(&operation.args)[0]];
    for fragment_operation in &batch.operations[index - before..][..count] {
        args.extend(&batch.requests.args(&fragment_operation.args)[1..]);
    }
    timing::record_duration(
        &mut cx.for_client(&segment.client, segment.client_state),
        command,
        &args,
        nanos,
    );
}

fn record_effects(cx: &mut Context, batch: &Batch, sequence: BatchSequence) {
    let write_number = batch.may_write.then_some(sequence.write_number);
    let executed =
        ExecutedBatch { position: sequence.position, write_number, shards: batch.shards };
    let effects = std::mem::take(&mut cx.execution.effects);
    for sink in cx.shared.services.effect_sinks() {
        sink.record_effects(cx, &executed, &effects);
    }
    cx.execution.effects = effects;
    batch.was_recorded.store(true, Relaxed);
}

/// Posts the pushes before the claim finishes, so that a reactor has every push of a finished
/// batch.
fn post_pushes(cx: &mut Context) {
    let pushes = &mut cx.execution.pushes;
    // A stable sort, which keeps each client's pushes in order.
    pushes.sort_by_key(|push| push.recipient.reactor);
    while let Some(last) = pushes.last() {
        let reactor = last.recipient.reactor;
        let first = pushes.partition_point(|push| push.recipient.reactor < reactor);
        cx.shared.post_pushes(reactor.into(), pushes.drain(first..));
    }
}
