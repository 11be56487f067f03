//! Replies to clients while a busy script blocks the sequencer.
//!
//! Client segments that have not started are withdrawn. Their commands, and later ones, run
//! immediately on an empty detached store, where admission rejects all but the few that need no
//! data: SCRIPT KILL, SHUTDOWN NOSAVE, AUTH, MULTI.

use std::sync::Arc;

use super::batch::BatchKind;
use super::connection::{RequiredScope, State};
use super::execute;
use super::frontend::Frontend;
use super::sequencer::BatchSequence;
use crate::client::ClientFlags;
use crate::command::RoutingState;
use crate::db::{Context, ExecutionState, ShardStore};
use crate::resp::Error;

impl Frontend {
    pub(super) fn serve_while_busy(&mut self, rejection: Error) {
        self.retire();
        self.withdraw_segments();
        let mut queue = std::mem::take(&mut self.connections.queue);
        self.engine.shared.remove_postponed_clients(self.postponed.resumed.len());
        queue.append(&mut self.postponed.resumed);
        queue.retain(|&slot| {
            let is_master =
                self.connections.get(slot).client_state.flags.contains(ClientFlags::MASTER);
            self.deferred.extend(is_master.then_some(slot));
            !is_master
        });
        if queue.is_empty() {
            return;
        }
        let shared = Arc::clone(&self.engine.shared);
        let mut routing = RoutingState::clone(&self.connections.routing);
        (routing.busy, routing.effect_consumers) = (Some(rejection), 0);
        let mut store = ShardStore::detached(shared.shard_count, Arc::new(routing));
        let mut batch = self.new_batch(BatchKind::Exclusive);
        for slot in queue {
            self.plan_batch(&mut batch, slot);
        }
        batch.shards = shared.all_shards();
        batch.partition_by_shard();
        let sequence =
            BatchSequence { now_ms: self.connections.now_ms, ..BatchSequence::default() };
        let (mut execution, mut nothing) = (ExecutionState::default(), || ());
        execute::execute_batch(
            &mut Context::new(
                store.lock_all(),
                &shared,
                sequence.now_ms,
                &mut execution,
                &mut nothing,
            ),
            &batch,
            sequence,
        );
        self.retire_batch(&mut batch, sequence.position);
        self.recycle(batch);
    }

    fn withdraw_segments(&mut self) {
        for batch in self.in_flight.iter().map(|(handle, _)| handle.batch()) {
            for index in batch.withdraw() {
                let segment = &batch.segments[index];
                let slot = segment.client.address.slot;
                let connection = self.connections.get(slot);
                connection
                    .return_input(batch.requests.input(index)[segment.input_start..].to_vec(), 0);
                (connection.state, connection.required_scope) =
                    (State::Idle, RequiredScope::Unknown);
                self.connections.update_state(slot);
            }
        }
    }
}
