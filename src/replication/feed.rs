//! Making the stream, and sending it to the replicas that are ready for it.
//!
//! A batch's parts run on several threads, so their effects wait here until all have. Whoever holds
//! every shard knows that of all earlier batches, and catches up before reading an offset.

use std::sync::Arc;

use super::merge::{self, Encoder};
use super::replicas::Phase;
use super::{Replication, State};
use crate::client::Address;
use crate::db::{Context, Delivery, Effects, ExecutedBatch, Push, SequenceId, ServerHandle};
use crate::resp::{SharedBytes, encode_command};

/// Room for a SELECT, and for a few MULTIs.
const SLACK_BYTES: usize = 128;
const MAX_SPARE_PARTS: usize = 16;

/// Effects that wait for the rest of their batch, each with its position.
#[derive(Default)]
pub struct Parts {
    waiting: Vec<(u64, Effects)>,
    spare: Vec<Effects>,
}

impl Parts {
    pub fn has_any(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn release_spares(&mut self) {
        self.spare.clear();
    }
}

impl Replication {
    #[inline]
    pub(super) fn stash(&self, cx: &Context, executed: &ExecutedBatch, effects: &Effects) {
        if cx.held_shards() == cx.shared.all_shards() {
            return self.merge_through(&mut self.state.lock(), cx, effects, u32::MAX);
        }
        let mut copy = self.parts.lock().spare.pop().unwrap_or_default();
        copy.copy_from(effects);
        self.parts.lock().waiting.push((executed.position, copy));
    }

    /// Adds the batches up to `position` to the stream.
    pub(super) fn merge_finished(&self, state: &mut State, shared: &ServerHandle, position: u64) {
        let mut ready: Vec<_> =
            self.parts.lock().waiting.extract_if(.., |(at, _)| *at <= position).collect();
        ready.sort_unstable_by_key(|(at, _)| *at);
        let Some(&(last, _)) = ready.last() else { return };
        let mut encoder = state.encoder(ready.iter().map(|(_, effects)| effects.byte_len()).sum());
        for batch in ready.chunk_by(|a, b| a.0 == b.0) {
            match batch {
                [(_, only)] => encoder.add_all(only),
                _ => encoder.add(merge::in_order(batch)),
            }
        }
        state.advance_to(last);
        state.add_writes(shared, encoder);
        let spare = &mut self.parts.lock().spare;
        for (_, mut effects) in ready.into_iter().take(MAX_SPARE_PARTS - spare.len()) {
            effects.clear();
            spare.push(effects);
        }
    }

    /// Adds all earlier batches, and this one's `effects` before `unit`. Needs every shard.
    pub(super) fn merge_through(
        &self,
        state: &mut State,
        cx: &Context,
        effects: &Effects,
        unit: u32,
    ) {
        let position = cx.execution.sequence_id.position;
        self.merge_finished(state, cx.shared, position);
        state.advance_to(position);
        let first = state.merged_effects;
        let end = match unit {
            u32::MAX => effects.len(),
            _ => effects.iter().take_while(|effect| effect.sequence_id.unit < unit).count(),
        };
        if state.is_feeding() && first < end {
            let mut encoder = state.encoder(if first == 0 { effects.byte_len() } else { 0 });
            match end - first == effects.len() {
                true => encoder.add_all(effects),
                false => encoder.add(effects.iter().take(end).skip(first)),
            }
            state.add_writes(cx.shared, encoder);
        }
        state.merged_effects = first.max(end);
    }
}

impl State {
    /// Whether this server's own writes make the stream.
    pub(super) fn is_feeding(&self) -> bool {
        self.link.is_none() && self.history.backlog.is_some()
    }

    pub(super) fn advance_to(&mut self, position: u64) {
        if position > self.position {
            (self.position, self.merged_effects) = (position, 0);
        }
    }

    fn encoder(&self, expected_bytes: usize) -> Encoder {
        let bytes =
            Vec::with_capacity(if expected_bytes > 0 { expected_bytes + SLACK_BYTES } else { 0 });
        Encoder { bytes, db: Some(self.history.db).filter(|_| self.has_selected) }
    }

    fn add_writes(&mut self, shared: &ServerHandle, Encoder { mut bytes, db }: Encoder) {
        let Some(db) = db.filter(|_| !bytes.is_empty()) else { return };
        if bytes.capacity() > bytes.len() + bytes.len() / 4 + SLACK_BYTES {
            bytes.shrink_to_fit();
        }
        (self.history.db, self.has_selected) = (db, true);
        self.broadcast(shared, Arc::new(bytes));
        self.last_write_offset = self.history.offset;
    }

    /// Adds a command that is no write.
    pub(super) fn announce(&mut self, shared: &ServerHandle, command: &[&str]) {
        self.broadcast(shared, encoded(command));
    }

    pub(super) fn broadcast(&mut self, shared: &ServerHandle, bytes: SharedBytes) {
        self.history.append(&bytes);
        for replica in self.replicas.iter().filter(|replica| replica.phase == Phase::Online) {
            self.send(shared, replica.client.address, Arc::clone(&bytes));
        }
        self.traffic.sent_bytes += (bytes.len()
            * self.replicas.iter().filter(|it| it.phase == Phase::Online).count())
            as u64;
        self.trim(shared);
    }

    /// Sends bytes after all that were sent before, once the journal has all that they tell of.
    pub(super) fn send(&self, shared: &ServerHandle, to: Address, bytes: SharedBytes) {
        self.deliver(shared, to, Delivery::Raw(bytes));
    }

    pub(super) fn deliver(&self, shared: &ServerHandle, to: Address, delivery: Delivery) {
        let sequence_id =
            SequenceId { position: self.position, unit: u32::MAX, ..SequenceId::default() };
        shared.post_pushes(
            to.reactor.into(),
            [Push { sequence_id, recipient: to, group: None, delivery }],
        );
    }

    /// The backlog also holds what is written during a full sync. That is exempt from `maxmemory`,
    /// as replicas' output is: evicting keys would only add to it.
    pub(super) fn trim(&mut self, shared: &ServerHandle) {
        let offset = self.history.offset;
        let held = self.replicas.iter().map(|it| it.held_bytes(offset)).max().unwrap_or(0);
        let bytes = self.history.backlog.as_mut().map_or(0, |backlog| {
            backlog.trim(self.backlog_size.max(held));
            backlog.heap_bytes()
        });
        // In whole pages, so that not every write changes what all shards read.
        let exempt = bytes.saturating_sub(self.backlog_size).next_multiple_of(4096) as isize;
        let change = exempt - std::mem::replace(&mut self.exempt_bytes, exempt);
        if change != 0 {
            shared.budget.exempt_bytes.fetch_add(change, std::sync::atomic::Ordering::Relaxed);
        }
    }
}

pub fn encoded(command: &[impl AsRef<[u8]>]) -> SharedBytes {
    let mut bytes = Vec::new();
    encode_command(&mut bytes, command);
    Arc::new(bytes)
}
