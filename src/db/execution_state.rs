//! A thread's execution state, and what commands produce besides replies: pushes for clients, and
//! effects for the journal and replicas. Each carries its [`SequenceId`].

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use super::Context;
use crate::client::tracking::Broadcasts;
use crate::client::{Address, Waiter};
use crate::command::RoutingState;
use crate::config::EventClasses;
use crate::keyspace::{EntryPosition, hash_with_slot};
use crate::resp::{Reply, SharedBytes, encode_command};

/// The capacity that a reused list of pushes keeps. Eviction fills these lists, so a larger one
/// would cause more evictions.
pub const MAX_KEPT_PUSHES: usize = 32;
/// The capacity that a reused list of effects keeps.
const MAX_KEPT_ITEMS: usize = 8192;
const MAX_KEPT_BYTES: usize = 1 << 20;

/// A position in the total order of commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceId {
    /// The batch's position in the sequencer.
    pub position: u64,
    /// The index of the batch's last operation that is atomic with this one.
    pub unit: u32,
    /// Zero for the unit itself. Incremented for each blocked command that the unit wakes.
    pub wakeup_index: u32,
    /// The index in the batch of the operation, or of the operation that woke it.
    pub operation: u32,
    /// This is a fragment of a split command, other than the first.
    pub is_continuation: bool,
}

impl Ord for SequenceId {
    fn cmp(&self, other: &SequenceId) -> Ordering {
        let key = |sequence_id: &SequenceId| {
            (
                sequence_id.position,
                sequence_id.unit,
                sequence_id.wakeup_index > 0,
                sequence_id.operation,
                sequence_id.wakeup_index,
                sequence_id.is_continuation,
            )
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for SequenceId {
    fn partial_cmp(&self, other: &SequenceId) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub struct Push {
    pub sequence_id: SequenceId,
    pub recipient: Address,
    /// All recipients, if there are several on the reactor of `to`.
    pub group: Option<Arc<Vec<Address>>>,
    pub delivery: Delivery,
}

pub enum Delivery {
    /// A RESP array without its first byte, which is `>` or `*` depending on the recipient's
    /// protocol.
    Message(SharedBytes),
    /// Bytes that are sent unchanged.
    Raw(SharedBytes),
    /// An array of keys that the client may have cached. `None` means all keys.
    Invalidate {
        keys: Option<SharedBytes>,
        is_redirected: bool,
    },
    /// The client with this id, to which the recipient's invalidations were redirected, has
    /// disconnected.
    RedirectBroken(u64),
    /// The reply of a blocked command.
    Resume(Box<Reply>),
    /// The blocked command's [`Waiter::next_timer_ms`] has changed.
    ResetTimer,
    /// Closes the connection once its output is sent.
    Disconnect,
    Close,
    /// Closes the connection, because a reply passed its output limit while it was built.
    Overflow,
}

/// Changes to data, as deterministic commands.
#[derive(Default)]
pub struct Effects {
    bytes: Vec<u8>,
    /// For each effect: its sequence id, database, destinations and end offset in `bytes`.
    index: Vec<(SequenceId, u32, Destinations, usize)>,
}

bitflags::bitflags! {
    /// The recipients of an effect: all, unless a script has called `redis.set_repl`.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Destinations: u8 {
        const JOURNAL = 1;
        const REPLICAS = 2;
    }
}

impl Default for Destinations {
    fn default() -> Self {
        Destinations::all()
    }
}

pub struct Effect<'a> {
    pub sequence_id: SequenceId,
    pub db: u32,
    pub destinations: Destinations,
    /// One command, in RESP.
    pub command: &'a [u8],
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn copy_from(&mut self, other: &Effects) {
        self.bytes.clone_from(&other.bytes);
        self.index.clone_from(&other.index);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(MAX_KEPT_BYTES);
        self.index.clear();
        self.index.shrink_to(MAX_KEPT_ITEMS);
    }

    /// Returns the database and the bytes of all effects, if each is a unit of its own, in the same
    /// database, for all destinations.
    pub fn as_run(&self) -> Option<(u32, &[u8])> {
        let db = self.index.first()?.1;
        let is_usual =
            |it: &(SequenceId, u32, Destinations, usize)| (it.1, it.2) == (db, Destinations::all());
        let are_apart = self.index.is_sorted_by(|a, b| a.0.unit < b.0.unit);
        (are_apart && self.index.iter().all(is_usual)).then_some((db, &self.bytes))
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Effect<'_>> {
        let mut start = 0;
        self.index.iter().map(move |&(sequence_id, db, destinations, end)| Effect {
            sequence_id,
            db,
            destinations,
            command: &self.bytes[std::mem::replace(&mut start, end)..end],
        })
    }
}

/// Which consumers of commands and changes exist. Copied from the routing state so that a check is
/// one load.
#[derive(Clone, Copy, Default)]
pub struct ActiveConsumers {
    pub events: EventClasses,
    pub effects: bool,
    pub trackers: bool,
    pub monitors: bool,
    /// This server is a writable replica.
    pub replica_keys: bool,
}

impl ActiveConsumers {
    pub fn of(routing: &RoutingState) -> Self {
        ActiveConsumers {
            events: routing.config.notify_keyspace_events,
            effects: routing.effect_consumers > 0,
            trackers: routing.has_trackers,
            monitors: routing.has_monitors,
            replica_keys: routing.config.replicaof.is_some() && !routing.config.replica_read_only,
        }
    }
}

/// The entry positions that prefetching found for a shard batch's keys. They save each lookup its
/// hashing and search.
#[derive(Default)]
pub struct LookupHints {
    pub positions: Vec<EntryPosition>,
    /// The hash of the declared key for each of `places`.
    pub hashes: Vec<u64>,
    /// The range of `positions` for the running command's remaining lookups.
    next: Cell<usize>,
    end: usize,
}

impl LookupHints {
    /// Resets the hints, and returns `positions` to be refilled.
    pub fn restart(&mut self) -> Vec<EntryPosition> {
        (self.next, self.end) = Default::default();
        self.hashes.clear();
        std::mem::take(&mut self.positions)
    }

    /// Advances to the next command, which has `count` hints.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        (self.next, self.end) = (self.end.into(), self.end + count);
    }

    #[inline(always)]
    pub fn is_declared(&self, hash: u64) -> bool {
        let last_taken = self.hashes.get(self.next.get().wrapping_sub(1));
        last_taken.is_some_and(|&declared| hash_with_slot(declared, 0) == hash_with_slot(hash, 0))
    }

    #[inline]
    pub fn take(&self) -> Option<&EntryPosition> {
        let next = self.next.get();
        if next >= self.end {
            return None;
        }
        self.next.set(next + 1);
        self.positions.get(next)
    }
}

/// One thread's mutable state during a batch. Its buffers are reused for the next batch.
#[derive(Default)]
pub struct ExecutionState {
    pub sequence_id: SequenceId,
    pub pushes: Vec<Push>,
    pub effects: Effects,
    pub hints: LookupHints,
    /// The input buffer of the running request, if it is large enough to be shared.
    pub input: Option<SharedBytes>,
    /// The destinations of the running command's own effects.
    pub destinations: Destinations,
    /// Set when the client's command has blocked.
    pub blocked: Option<Arc<Waiter>>,
    /// The result of TIME, with the position and unit for which it is frozen.
    pub frozen_time: Option<((u64, u32), i64)>,
    /// Bytes that this thread has added to a large snapshot backlog, and has yet to wait for.
    pub throttled_bytes: usize,
    pub consumers: ActiveConsumers,
    /// A [`super::KeyObserver`] has work for the end of the running unit.
    pub has_deferred_work: bool,
    /// The partial results for the scatter-gather command that is about to run.
    pub gathered: Option<super::GatheredResults>,
    pub stopwatch: super::stats::timing::Stopwatch,
    pub compatibility: crate::client::cluster_compatibility::CompatibilityState,
    pub broadcasts: Broadcasts,
    /// The running unit has flushed a database.
    pub has_flushed: bool,
    /// Modified keys that have waiters, each with the index of the modifying operation and its
    /// database.
    pub ready_keys: VecDeque<(u32, u32, Arc<[u8]>)>,
    /// The database of `new_key`, while that key has been created for a write but not marked as
    /// modified.
    pub new_key_db: Option<u32>,
    pub new_key: Vec<u8>,
}

impl ExecutionState {
    /// Prepares for the next batch, which may be on other shards.
    #[inline]
    pub fn reset(&mut self) {
        debug_assert!(
            self.ready_keys.is_empty() && self.broadcasts.is_empty(),
            "a unit was not ended"
        );
        self.input = None;
        self.hints.hashes.clear();
        self.effects.clear();
        self.pushes.shrink_to(MAX_KEPT_PUSHES);
        self.new_key.clear();
        self.new_key.shrink_to(MAX_KEPT_BYTES);
    }
}

impl Context<'_> {
    /// Sends `delivery` to the client at `to`, ordered with that client's replies and other pushes.
    pub fn send(&mut self, to: Address, delivery: Delivery) {
        self.execution.pushes.push(Push {
            sequence_id: self.execution.sequence_id,
            recipient: to,
            group: None,
            delivery,
        });
    }

    /// Returns whether effects have a consumer. Check this before building an expensive one.
    #[inline]
    pub fn records_effects(&self) -> bool {
        self.execution.consumers.effects
    }

    /// Propagates `command` instead of the running command, which is otherwise propagated verbatim
    /// if it changed data. May be called several times.
    #[inline]
    pub fn propagate(&mut self, command: &[impl AsRef<[u8]>]) {
        self.call.has_own_effects = true;
        if self.records_effects() {
            self.record(self.execution.destinations, command);
        }
    }

    /// Records an effect in addition to those of the running command, as lazy expiry does.
    #[inline]
    pub fn record_effect(&mut self, name: &[u8], args: &[impl AsRef<[u8]>]) {
        self.record_for(Destinations::all(), name, args);
    }

    #[inline(always)]
    pub fn record_for(
        &mut self,
        destinations: Destinations,
        name: &[u8],
        args: &[impl AsRef<[u8]>],
    ) {
        if self.records_effects() {
            let mut words = smallvec::SmallVec::<[&[u8]; 8]>::with_capacity(1 + args.len());
            words.push(name);
            args.iter().for_each(|arg| words.push(arg.as_ref()));
            self.record(destinations, &words);
        }
    }

    fn record(&mut self, destinations: Destinations, command: &[impl AsRef<[u8]>]) {
        if !destinations.is_empty() {
            let Effects { bytes, index } = &mut self.execution.effects;
            encode_command(bytes, command);
            index.push((
                self.execution.sequence_id,
                self.client_state.db,
                destinations,
                bytes.len(),
            ));
        }
    }
}
