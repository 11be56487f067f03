//! A batch: the requests that one reactor has collected in one iteration, in a form that any thread
//! can run.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::overflow::ReplyUsage;
use super::requests::Requests;
use crate::client::{Client, ClientState, Waiter};
use crate::command::{Command, Merge, ShardSet};
use crate::db::Task;
use crate::resp::{Error, Mark, Reply};

/// A reply buffer larger than this is kept only while consecutive batches use much of it.
const LARGE_REPLY_BYTES: usize = 64 << 10;
/// Buffers larger than this are not reused.
const MAX_KEPT_REPLY_BYTES: usize = 2 << 20;
const MAX_KEPT_OPERATIONS: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum BatchKind {
    /// Each shard runs its own shard batch. No session changes, so it can be returned and planned
    /// again.
    #[default]
    Partitioned,
    /// One thread holds all of the batch's shards and runs every operation, as Redis would.
    Exclusive,
    /// As `Exclusive`, with tasks instead of commands.
    Tasks,
}

#[derive(Default)]
pub struct Batch {
    pub kind: BatchKind,
    pub shards: ShardSet,
    pub may_write: bool,
    /// The result of some command depends on when it runs.
    pub uses_clock: bool,
    /// The counted replies to clients that have an output limit.
    pub reply_bytes: AtomicUsize,
    /// Indexed by [`Operation::clock_index`]: when the first shard reached that transaction, or
    /// zero.
    pub transaction_times_ms: Vec<AtomicI64>,
    /// The epoch of the routing state that it was planned with.
    pub epoch: u64,
    /// Indexed by [`Operation::gather_index`].
    pub gathers: Vec<Mutex<super::gather::Gather>>,
    pub segments: Vec<ClientSegment>,
    pub operations: Vec<Operation>,
    pub prefetch_keys: Vec<PrefetchKey>,
    /// Input `n` belongs to client segment `n`.
    pub requests: Requests,
    /// The number of transactions that were split by shard. Their MULTI and EXEC have no
    /// operations.
    pub split_transactions: u64,
    /// The index of the client segment that comes from this server's master.
    pub master_segment: Option<usize>,
    /// Some command can prefetch inside a heap value.
    pub prefetches_values: bool,
    pub tasks: Mutex<Vec<Task>>,
    /// Indexed by shard. An exclusive batch uses that of its first shard.
    pub shard_batches: Box<[Mutex<ShardBatch>]>,
    /// The error that replaces the replies to its writes, if the journal has failed.
    pub failure: OnceLock<Error>,
    pub was_recorded: AtomicBool,
    state: AtomicU8,
    /// The number of trailing client segments that have been neither started nor withdrawn.
    waiting_segments: AtomicUsize,
    withdrawn_segments: AtomicUsize,
}

/// One connection's consecutive commands in a batch.
pub struct ClientSegment {
    pub client: Arc<Client>,
    pub client_state: ClientState,
    pub operations: Range<usize>,
    /// The offset in the connection's input at which the first command starts.
    pub input_start: usize,
    pub reply_usage: ReplyUsage,
}

pub struct Operation {
    pub command: Option<&'static Command>,
    pub args: Range<u32>,
    pub prefetch_keys: Range<u32>,
    /// The offset in the segment's input at which the request ends.
    pub input_end: usize,
    pub segment: u32,
    /// In a partitioned batch, the selected database after the operation has run.
    pub db: u32,
    /// The index of the last operation that is atomic with this one.
    pub unit: u32,
    /// If the operation starts a split transaction, the number of commands in it.
    pub opens_transaction: u32,
    pub in_transaction: bool,
    /// Set in a split transaction that uses the clock, so that all its shards use the same time.
    pub clock_index: Option<u16>,
    /// Set in each fragment of a scatter-gather command.
    pub gather_index: Option<u16>,
    pub shard: u8,
    pub fragment: Option<Fragment>,
}

impl Operation {
    /// Returns the number of client requests that begin with this operation.
    pub fn request_count(&self) -> usize {
        usize::from(self.fragment.is_none_or(|fragment| fragment.index == 0))
            + 2 * usize::from(self.opens_transaction > 0)
    }
}

/// The part of a split command that runs on one key or shard.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub merge: Merge,
    pub index: u32,
    pub count: u32,
}

/// A key that an operation will look up.
#[derive(Clone, Copy)]
pub struct PrefetchKey {
    pub hash: u64,
    pub db: u32,
    pub shard: u8,
}

#[derive(Default)]
#[repr(align(128))]
pub struct ShardBatch {
    /// The indexes of this shard's operations.
    pub operation_indexes: Vec<u32>,
    pub reply: Reply,
    /// The end of each executed operation's reply.
    pub ends: Vec<Mark>,
    /// Indexed by client segment, in an exclusive batch.
    pub outcomes: Vec<Outcome>,
    /// The number of replies that have been taken, and the start of the next.
    taken: (usize, Mark),
    had_large_reply: bool,
}

/// The result of a client segment of an exclusive batch.
pub struct Outcome {
    pub executed: usize,
    pub client_state: ClientState,
    pub wait: Option<SuspendReason>,
}

/// Why a connection's next command cannot run yet.
pub enum SuspendReason {
    Blocked(Arc<Waiter>),
    /// Postponed by the client pause that was active in this epoch.
    Paused(u64),
}

const FRESH: u8 = 0;
const STARTED: u8 = 1;
const WITHDRAWN: u8 = 2;
const STALE: u8 = 3;

impl Batch {
    pub fn new(shard_count: usize) -> Box<Batch> {
        Box::new(Batch {
            shard_batches: (0..shard_count).map(|_| Mutex::default()).collect(),
            ..Batch::default()
        })
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    /// Assigns each operation to its shard batch.
    pub fn partition_by_shard(&mut self) {
        *self.waiting_segments.get_mut() = self.segments.len();
        if self.kind != BatchKind::Partitioned || self.shards.only().is_some() {
            let shard_batch = self.shard_batches[self.shards.first()].get_mut();
            return shard_batch.operation_indexes.extend(0..self.operations.len() as u32);
        }
        for (index, operation) in (0..).zip(&self.operations) {
            self.shard_batches[usize::from(operation.shard)]
                .get_mut()
                .operation_indexes
                .push(index);
        }
    }

    /// Returns whether a shard batch is to run. All get the same result, since all see the same
    /// epoch.
    pub fn start(&self, is_stale: bool) -> bool {
        let next = if is_stale { STALE } else { STARTED };
        match self.state.load(SeqCst) {
            FRESH => {
                self.state
                    .compare_exchange(FRESH, next, SeqCst, SeqCst)
                    .map_or_else(|now| now, |_| next)
                    == STARTED
            }
            state => state == STARTED,
        }
    }

    /// Returns whether the next client segment of an exclusive batch is to run.
    #[inline]
    pub fn start_segment(&self) -> bool {
        self.waiting_segments.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok()
    }

    /// Cancels the client segments that have not started, and returns their indexes. A second call
    /// returns none.
    pub fn withdraw(&self) -> Range<usize> {
        // All segments of a partitioned batch start with its first shard batch.
        let has_started = self.kind == BatchKind::Partitioned
            && self.state.compare_exchange(FRESH, WITHDRAWN, SeqCst, SeqCst) == Err(STARTED);
        let count = if has_started { 0 } else { self.waiting_segments.swap(0, SeqCst) };
        self.withdrawn_segments.fetch_add(count, SeqCst);
        self.segments.len() - count..self.segments.len()
    }

    /// Returns the number of leading client segments that have not been withdrawn.
    pub fn active_segments(&self) -> usize {
        self.segments.len() - self.withdrawn_segments.load(SeqCst)
    }

    pub fn is_stale(&self) -> bool {
        self.state.load(SeqCst) == STALE
    }

    pub fn clear(&mut self) {
        for shard in std::mem::take(&mut self.shards).iter() {
            let shard_batch = self.shard_batches[shard].get_mut();
            let (bytes, room_bytes) = (shard_batch.reply.plain_len(), shard_batch.reply.capacity());
            let is_large = room_bytes > LARGE_REPLY_BYTES;
            let is_well_used = shard_batch.had_large_reply && bytes > room_bytes / 8;
            if (is_large && !is_well_used)
                || room_bytes > MAX_KEPT_REPLY_BYTES
                || shard_batch.operation_indexes.len() > MAX_KEPT_OPERATIONS
            {
                *shard_batch = ShardBatch::default();
            }
            shard_batch.had_large_reply = is_large;
            shard_batch.operation_indexes.clear();
            shard_batch.reply.clear();
            shard_batch.ends.clear();
            shard_batch.outcomes.clear();
            shard_batch.taken = Default::default();
        }
        self.segments.clear();
        self.operations.clear();
        self.operations.shrink_to(MAX_KEPT_OPERATIONS);
        self.prefetch_keys.clear();
        self.prefetch_keys.shrink_to(MAX_KEPT_OPERATIONS);
        self.requests.clear();
        self.failure.take();
        self.master_segment = None;
        self.transaction_times_ms.clear();
        self.gathers.clear();
        (self.uses_clock, *self.reply_bytes.get_mut()) = (false, 0);
        *self.withdrawn_segments.get_mut() = 0;
        (self.may_write, self.split_transactions, self.prefetches_values) = (false, 0, false);
        (*self.state.get_mut(), *self.was_recorded.get_mut()) = (FRESH, false);
    }
}

impl ShardBatch {
    /// Returns the range of the next `count` replies.
    #[inline]
    pub fn take_replies(&mut self, count: usize) -> Range<Mark> {
        let (taken, start) = self.taken;
        self.taken = (taken + count, self.ends[taken + count - 1]);
        start..self.taken.1
    }
}
