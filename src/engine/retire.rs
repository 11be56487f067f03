//! Retirement: turns finished batches and pushes into each connection's output.
//!
//! A batch's output is sent only once every earlier batch has finished. All output is therefore in
//! sequencer order, and follows the journal records that it could depend on.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::{Batch, BatchKind, Fragment, Operation, SuspendReason};
use super::connection::{Ending, RequiredScope, State, count};
use super::frontend::Frontend;
use crate::client::ClientFlags;
use crate::command::{Flags, Merge};
use crate::db::MAX_KEPT_PUSHES;
use crate::resp::Reply;
use crate::util::number::parse_i64;

const ARRAY_OF_ONE: &[u8] = b"*1\r\n";

impl Frontend {
    pub fn retire(&mut self) {
        let shared = &self.engine.shared;
        // Read in this order: a batch posts its pushes and gates its replies before it finishes.
        let finished = self.engine.sequencer.finished();
        let end = finished.min(shared.held_from());
        for (handle, is_reported) in &mut self.in_flight {
            if handle.sequence().position < finished
                && handle.batch().was_recorded.load(Relaxed)
                && !std::mem::replace(is_reported, true)
            {
                for sink in shared.services.effect_sinks() {
                    sink.handle_finished(shared, handle.sequence().position);
                }
            }
        }
        self.drain_inbox();
        while let Some((handle, _)) =
            self.in_flight.pop_front_if(|(handle, _)| handle.sequence().position < end)
        {
            let position = handle.sequence().position;
            let mut batch = self.engine.sequencer.reclaim(handle);
            if let Some(failure) = self.engine.shared.write_failure(position) {
                batch.failure.get_or_init(|| failure);
            }
            self.retire_batch(&mut batch, position);
            self.recycle(batch);
        }
        self.deliver_before((end, 0));
        if self.pushes.is_empty() {
            self.pushes.shrink_to(MAX_KEPT_PUSHES);
        }
        self.release_broadcasts();
        self.connections.update_changed();
    }

    pub(super) fn retire_batch(&mut self, batch: &mut Batch, position: u64) {
        let is_stale = batch.is_stale();
        count(&self.connections.reactor().traffic.returned_batches, is_stale.into());
        let mut outcomes =
            std::mem::take(&mut batch.shard_batches[batch.shards.first()].get_mut().outcomes)
                .into_iter();
        let reply_bytes: usize = batch
            .shards
            .iter()
            .map(|shard| batch.shard_batches[shard].get_mut().reply.plain_len())
            .sum();
        let mut total_request_count = 0;
        for index in 0..batch.active_segments() {
            let (segment, outcome) = (&batch.segments[index], outcomes.next());
            let (slot, first, input_start) =
                (segment.client.address.slot, segment.operations.start, segment.input_start);
            let executed =
                outcome.as_ref().map_or(segment.operations.len(), |outcome| outcome.executed);
            let executed = first..first + if is_stale { 0 } else { executed };
            let expected_bytes = reply_bytes * executed.len() / batch.operations.len();
            self.connections
                .get(slot)
                .output
                .reserve((expected_bytes + expected_bytes / 8).min(1 << 16));
            if batch.segments[index].reply_usage.has_overflowed() {
                skip_replies(batch, executed.clone());
                self.connections.disconnect_overflowed(slot);
            } else {
                self.take_replies(batch, position, slot, executed.clone());
            }

            let (connection, executed) = (self.connections.get(slot), &batch.operations[executed]);
            let consumed = executed.last().map_or(input_start, |last| last.input_end);
            let (input, consumed) = batch.requests.take_input(index, consumed);
            connection.return_input(input, consumed);
            if let Some(last) = executed.last() {
                connection.client_state.db = last.db;
                let gauges = &connection.client.gauges;
                let request_count = executed.iter().map(Operation::request_count).sum();
                gauges
                    .last_command
                    .store(last.command.map_or(0, |command| command.id + 1), Relaxed);
                // An exclusive batch counts its commands as it runs them.
                count(
                    &gauges.commands,
                    if batch.kind == BatchKind::Partitioned { request_count } else { 0 },
                );
                count(&gauges.requests, request_count);
                count(&gauges.batches, 1);
                total_request_count += request_count;
            }
            connection.state = State::Idle;
            if is_stale {
                connection.required_scope = RequiredScope::AllShards;
            }
            if let Some(outcome) = outcome {
                connection.client_state = outcome.client_state;
                if outcome.client_state.flags.contains(ClientFlags::CLOSING) {
                    connection.end(Ending::AfterOutput);
                }
                if outcome.client_state.flags.contains(ClientFlags::IN_MULTI) {
                    self.connections.limit_input(slot);
                }
                outcome
                    .wait
                    .into_iter()
                    .for_each(|suspend_reason| self.suspend_connection(slot, suspend_reason));
            }
            self.connections.update_state(slot);
        }
        let traffic = &self.connections.reactor().traffic;
        count(&traffic.requests, total_request_count);
        count(&traffic.segments, if is_stale { 0 } else { batch.active_segments() });
    }

    fn suspend_connection(&mut self, slot: u32, suspend_reason: SuspendReason) {
        let connections = &mut self.connections;
        if let SuspendReason::Paused(epoch) = suspend_reason {
            self.postponed.add(connections.get(slot).client.address, epoch);
        }
        connections.get(slot).state = State::Suspended(suspend_reason);
        connections.reset_timer(slot);
    }

    /// Appends the replies to `operations` to the connection in `slot`, interleaved with its
    /// pushes.
    fn take_replies(
        &mut self,
        batch: &mut Batch,
        position: u64,
        slot: u32,
        mut operations: Range<usize>,
    ) {
        while !operations.is_empty() {
            self.deliver_before((position, batch.operations[operations.start].unit));
            // Up to the end of the unit that produced the next push.
            let next_push =
                self.pushes.front().filter(|push| push.sequence_id.position == position);
            let end = next_push.map_or(operations.end, |push| {
                operations.end.min(push.sequence_id.unit as usize + 1)
            });
            let connection = self.connections.get(slot);
            let start = connection.output.mark();
            match batch.failure.get() {
                None => merge_replies(batch, operations.start..end, &mut connection.output),
                Some(_) => {
                    merge_failed_replies(batch, operations.start..end, &mut connection.output)
                }
            }
            if batch.kind == BatchKind::Partitioned
                && connection.client_state.flags.contains(ClientFlags::NO_REPLIES)
            {
                connection.output.truncate(start);
            }
            operations.start = end;
        }
    }
}

#[cold]
fn skip_replies(batch: &mut Batch, operations: Range<usize>) {
    for operation in &batch.operations[operations] {
        let shard = if batch.kind == BatchKind::Exclusive {
            batch.shards.first()
        } else {
            operation.shard.into()
        };
        batch.shard_batches[shard].get_mut().take_replies(1);
    }
}

/// Merges the shard batches' replies to `operations`, which are whole units, into `out`.
fn merge_replies(batch: &mut Batch, operations: Range<usize>, out: &mut Reply) {
    let (mut rest, mut sum) = (&batch.operations[operations], 0);
    if batch.kind == BatchKind::Exclusive {
        let shard_batch = batch.shard_batches[batch.shards.first()].get_mut();
        let replies = shard_batch.take_replies(rest.len());
        return out.append_range(&shard_batch.reply, replies);
    }
    while let [operation, later @ ..] = rest {
        if operation.opens_transaction > 0 {
            acknowledge_queueing(operation, out);
            out.array(operation.opens_transaction as usize);
        }
        // Consecutive replies from one shard are copied together.
        let follows = |next: &&Operation| {
            next.shard == operation.shard && next.fragment.is_none() && next.opens_transaction == 0
        };
        let count = 1 + if operation.fragment.is_none() {
            later.iter().take_while(follows).count()
        } else {
            0
        };
        let shard_batch = batch.shard_batches[usize::from(operation.shard)].get_mut();
        let replies = shard_batch.take_replies(count);
        rest = &rest[count..];
        let Some(Fragment { merge, index, count }) = operation.fragment else {
            out.append_range(&shard_batch.reply, replies);
            continue;
        };
        match merge {
            Merge::Array => {
                if index == 0 {
                    out.array(count as usize);
                }
                out.append_range(
                    &shard_batch.reply,
                    replies.start.advanced(ARRAY_OF_ONE.len())..replies.end,
                );
            }
            Merge::Sum => {
                sum += parse_i64(shard_batch.reply.plain_bytes(replies)[1..].trim_ascii_end())
                    .expect("an integer reply");
                if index + 1 == count {
                    out.integer(std::mem::take(&mut sum));
                }
            }
            Merge::Last if index + 1 == count => out.append_range(&shard_batch.reply, replies),
            Merge::Last => {}
            Merge::Concatenate => out.append_range(&shard_batch.reply, replies),
        }
    }
}

fn acknowledge_queueing(operation: &Operation, out: &mut Reply) {
    out.ok();
    (0..operation.opens_transaction).for_each(|_| out.raw(b"+QUEUED\r\n"));
}

/// As [`merge_replies`], with the batch's failure instead of the reply to each unit that may have
/// written.
#[cold]
fn merge_failed_replies(batch: &mut Batch, mut operations: Range<usize>, out: &mut Reply) {
    while !operations.is_empty() {
        let unit = operations.start..batch.operations[operations.start].unit as usize + 1;
        let mut replies = Reply::default();
        merge_replies(batch, unit.clone(), &mut replies);
        let mut commands =
            batch.operations[unit.clone()].iter().filter_map(|operation| operation.command);
        let may_have_written = commands.any(|command| command.flags.intersects(Flags::HAS_EFFECTS))
            && !matches!(replies.contiguous(), b"" | b"+QUEUED\r\n" | [b'-', ..]);
        match batch.failure.get().filter(|_| may_have_written) {
            Some(failure) => {
                if batch.operations[unit.start].opens_transaction > 0 {
                    acknowledge_queueing(&batch.operations[unit.start], out);
                }
                out.error(failure);
            }
            None => out.append(&replies),
        }
        operations.start = unit.end;
    }
}
