//! State that any thread may access without holding a shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::{Context, Delivery, Exclusive, Push, maintenance};
use crate::client::{Address, Client, ClientState, Peer};
use crate::command::{CommandTable, RoutingState, ShardSet};
use crate::resp::Error;
use crate::util::waker::Waker;

/// While a reactor's inbox holds more than this, no reactor publishes client commands.
const MAX_INBOX_BYTES: usize = 2 << 20;

pub struct ServerHandle {
    pub shard_count: usize,
    pub commands: &'static CommandTable,
    pub services: crate::server::Services,
    pub started_ms: i64,
    /// Returns Unix time. The simulator, which passes time in with each batch, replaces it.
    pub read_clock_ms: fn() -> i64,
    pub budget: super::MemoryBudget,
    pub defragmenter: super::defragment::Defragmenter,
    /// The client for work that the server starts itself. It has no connection.
    pub system_client: Arc<Client>,
    pub clients: Mutex<BTreeMap<u64, Arc<Client>>>,
    pub next_client_id: AtomicU64,
    pub slow_log: Mutex<super::SlowLog>,
    pub latency: super::LatencyMonitor,
    pub acl_log: Mutex<crate::acl::Log>,
    /// Indexed by reactor.
    pub reactors: Box<[CachePadded<ReactorHandle>]>,
    policy: Mutex<Arc<RoutingState>>,
    epoch: AtomicU64,
    busy: Mutex<Vec<Error>>,
    is_busy: AtomicBool,
    /// The number of reactors whose inbox exceeds `MAX_INBOX_BYTES`.
    backpressured_count: AtomicUsize,
    /// Clients whose command was postponed by a pause, and has yet to be published again.
    postponed_count: AtomicUsize,
    held_from: AtomicU64,
    failed_from: AtomicU64,
    write_failure: Mutex<Option<Error>>,
}

/// The part of a reactor that other threads access.
pub struct ReactorHandle {
    pub waker: Waker,
    pub inbox: Mutex<Inbox>,
    pub has_messages: AtomicBool,
    pub connections: AtomicUsize,
    pub traffic: Traffic,
    is_maintenance_due: AtomicBool,
}

/// Counters that only the owning reactor writes.
#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub reads: AtomicU64,
    pub writes: AtomicU64,
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    pub partitioned_batches: AtomicU64,
    pub exclusive_batches: AtomicU64,
    pub returned_batches: AtomicU64,
    pub batched_operations: AtomicU64,
    pub input_limit_disconnections: AtomicU64,
    pub output_limit_disconnections: AtomicU64,
    pub iteration_count: AtomicU64,
    pub iteration_nanos: AtomicU64,
    /// Event loop iterations that published a batch of commands.
    pub iterations_with_commands: AtomicU64,
    /// The number of client segments, and of requests in them.
    pub segments: AtomicU64,
    pub requests: AtomicU64,
    /// The largest input and output buffers in each of the last seconds, indexed modulo their count.
    pub recent_peak_bytes: [[AtomicUsize; 2]; 8],
    /// Counts of batches with up to 1, 2, 4, … operations. The last bucket is unbounded.
    pub batch_sizes: [AtomicU64; 12],
}

impl Traffic {
    pub fn counters(&self) -> impl Iterator<Item = &AtomicU64> {
        let io = [
            &self.connections,
            &self.reads,
            &self.writes,
            &self.bytes_in,
            &self.bytes_out,
            &self.iteration_count,
            &self.iteration_nanos,
            &self.iterations_with_commands,
            &self.segments,
            &self.requests,
        ];
        let batches = [
            &self.partitioned_batches,
            &self.exclusive_batches,
            &self.returned_batches,
            &self.batched_operations,
        ];
        let limits = [&self.input_limit_disconnections, &self.output_limit_disconnections];
        io.into_iter().chain(batches).chain(limits).chain(&self.batch_sizes)
    }
}

#[derive(Default)]
pub struct Inbox {
    pushes: Vec<Push>,
    /// An estimate of the output bytes that `pushes` will produce.
    pushed_bytes: usize,
    pub tasks: Vec<Task>,
}

pub fn delivered_bytes(push: &Push) -> usize {
    let bytes = match &push.delivery {
        Delivery::Message(bytes)
        | Delivery::Raw(bytes)
        | Delivery::Invalidate { keys: Some(bytes), .. } => bytes.len(),
        _ => 0,
    };
    size_of::<Push>() + bytes * push.group.as_ref().map_or(1, |group| group.len())
}

/// A function that runs at a position in the order, holding `shards`.
pub struct Task {
    /// `None` stands for every shard.
    pub shards: Option<ShardSet>,
    pub may_write: bool,
    pub work: Box<dyn FnOnce(&mut Context) + Send>,
}

impl Task {
    pub fn new(shards: ShardSet, work: impl FnOnce(&mut Context) + Send + 'static) -> Task {
        Task { shards: Some(shards), may_write: false, work: Box::new(work) }
    }

    /// Returns a task that may modify data, and so needs a write number.
    pub fn writing(shards: ShardSet, work: impl FnOnce(&mut Context) + Send + 'static) -> Task {
        Task { may_write: true, ..Task::new(shards, work) }
    }

    /// Returns a task that holds every shard.
    pub fn exclusive(work: impl FnOnce(&mut Exclusive) + Send + 'static) -> Task {
        Task { shards: None, may_write: false, work: Box::new(|cx| work(cx.expect_exclusive())) }
    }

    /// As [`Task::exclusive`], for a task that may modify data.
    pub fn exclusive_write(work: impl FnOnce(&mut Exclusive) + Send + 'static) -> Task {
        Task { may_write: true, ..Task::exclusive(work) }
    }
}

impl ServerHandle {
    /// `wakers` has one element for each reactor.
    pub fn new(
        routing: Arc<RoutingState>,
        commands: &'static CommandTable,
        services: crate::server::Services,
        wakers: Vec<Waker>,
        now_ms: i64,
    ) -> ServerHandle {
        let reactor_handle = |waker| {
            let (inbox, has_messages, connections, traffic, is_maintenance_due) =
                Default::default();
            CachePadded::new(ReactorHandle {
                waker,
                inbox,
                has_messages,
                connections,
                traffic,
                is_maintenance_due,
            })
        };
        ServerHandle {
            shard_count: wakers.len(),
            commands,
            services,
            started_ms: now_ms,
            read_clock_ms: crate::util::clock::unix_ms,
            budget: super::MemoryBudget::new(wakers.len()),
            defragmenter: Default::default(),
            system_client: Client::new(
                Address::default(),
                Peer::default(),
                ClientState::default(),
                now_ms,
            ),
            clients: Mutex::default(),
            slow_log: Mutex::default(),
            latency: Default::default(),
            acl_log: Mutex::default(),
            next_client_id: AtomicU64::new(1),
            reactors: wakers.into_iter().map(reactor_handle).collect(),
            epoch: routing.epoch.into(),
            policy: Mutex::new(routing),
            busy: Mutex::default(),
            is_busy: false.into(),
            backpressured_count: 0.into(),
            postponed_count: 0.into(),
            held_from: u64::MAX.into(),
            failed_from: u64::MAX.into(),
            write_failure: Mutex::default(),
        }
    }

    pub fn all_shards(&self) -> ShardSet {
        ShardSet::all(self.shard_count)
    }

    /// Returns the latest routing state. Code that holds a shard uses [`Context::routing`] instead.
    pub fn routing(&self) -> Arc<RoutingState> {
        Arc::clone(&self.policy.lock())
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub fn publish_routing(&self, routing: &Arc<RoutingState>) {
        let old = std::mem::replace(&mut *self.policy.lock(), Arc::clone(routing));
        self.epoch.store(routing.epoch, SeqCst);
        if old.pause.is_some() {
            self.wake_all();
        }
    }

    /// Queues `task`. Tasks with the same first shard run in submission order.
    pub fn submit(&self, task: Task) {
        self.post(task.shards.map_or(0, ShardSet::first), |inbox| inbox.tasks.push(task));
    }

    pub fn post_pushes(&self, reactor: usize, pushes: impl IntoIterator<Item = Push>) {
        self.post(reactor, |inbox| {
            let (first, had_capacity) = (inbox.pushes.len(), inbox.pushed_bytes <= MAX_INBOX_BYTES);
            inbox.pushes.extend(pushes);
            inbox.pushed_bytes += inbox.pushes[first..].iter().map(delivered_bytes).sum::<usize>();
            if had_capacity && inbox.pushed_bytes > MAX_INBOX_BYTES {
                self.backpressured_count.fetch_add(1, SeqCst);
            }
        });
    }

    /// Moves the pushes in `inbox` to `pushes`. Returns whether there were any.
    pub fn collect_pushes(&self, inbox: &mut Inbox, pushes: &mut impl Extend<Push>) -> bool {
        let bytes = std::mem::take(&mut inbox.pushed_bytes);
        pushes.extend(inbox.pushes.drain(..));
        inbox.pushes.shrink_to(super::MAX_KEPT_PUSHES);
        if bytes > MAX_INBOX_BYTES && self.backpressured_count.fetch_sub(1, SeqCst) == 1 {
            self.wake_all();
        }
        bytes > 0
    }

    /// Returns whether some reactor's inbox is over its limit. All reactors are woken when that
    /// ends.
    #[inline]
    pub fn is_backpressured(&self) -> bool {
        self.backpressured_count.load(SeqCst) > 0
    }

    pub fn add_postponed_client(&self) {
        self.postponed_count.fetch_add(1, SeqCst);
    }

    /// Wakes every reactor if these `count` clients were the last.
    pub fn remove_postponed_clients(&self, count: usize) {
        if count > 0 && self.postponed_count.fetch_sub(count, SeqCst) == count {
            self.wake_all();
        }
    }

    #[inline]
    pub fn has_postponed_clients(&self) -> bool {
        self.postponed_count.load(SeqCst) > 0
    }

    fn post(&self, reactor: usize, add: impl FnOnce(&mut Inbox)) {
        let reactor_handle = &self.reactors[reactor];
        add(&mut reactor_handle.inbox.lock());
        reactor_handle.has_messages.store(true, SeqCst);
        reactor_handle.waker.wake();
    }

    /// Schedules maintenance slices on `shard`, between client batches, until no work remains.
    pub fn request_maintenance(&self, shard: usize) {
        if !self.reactors[shard].is_maintenance_due.swap(true, SeqCst) {
            self.submit(Task::writing(ShardSet::of(shard), move |cx| {
                cx.shared.reactors[shard].is_maintenance_due.store(false, SeqCst);
                if maintenance::run_maintenance(cx, shard) {
                    cx.shared.request_maintenance(shard);
                }
            }));
        }
    }

    pub fn wake_all(&self) {
        self.reactors.iter().for_each(|reactor_handle| reactor_handle.waker.wake());
    }

    /// Makes all reactors reply with `error` without the sequencer, until a matching
    /// [`ServerHandle::end_busy`].
    pub fn begin_busy(&self, rejection: Error) {
        let mut busy = self.busy.lock();
        busy.push(rejection);
        self.is_busy.store(true, SeqCst);
        self.wake_all();
    }

    pub fn end_busy(&self, rejection: &Error) {
        let mut busy = self.busy.lock();
        if let Some(at) = busy.iter().position(|other| other == rejection) {
            busy.remove(at);
        }
        self.is_busy.store(!busy.is_empty(), SeqCst);
        // A master's commands may have been deferred.
        self.wake_all();
        self.wake_all();
    }

    #[inline]
    pub fn get_busy_error(&self) -> Option<Error> {
        self.is_busy.load(Relaxed).then(|| self.busy.lock().last().cloned()).flatten()
    }

    /// Makes `failure` replace every unsent reply to a write at or after `position`.
    pub fn fail_writes_from(&self, position: u64, failure: &Error) {
        *self.write_failure.lock() = Some(failure.clone());
        self.failed_from.fetch_min(position, SeqCst);
    }

    pub fn accept_writes(&self) {
        self.failed_from.store(u64::MAX, SeqCst);
    }

    /// Returns the error that replaces the write replies of the batch at `position`, if the journal
    /// has failed.
    #[inline]
    pub fn write_failure(&self, position: u64) -> Option<Error> {
        (position >= self.failed_from.load(SeqCst))
            .then(|| self.write_failure.lock().clone())
            .flatten()
    }

    /// Returns the sequencer position from which no output may be sent.
    #[inline]
    pub fn held_from(&self) -> u64 {
        self.held_from.load(SeqCst)
    }

    /// Sets that position; `u64::MAX` removes the limit. Callers serialize calls with their own
    /// lock.
    pub fn hold_replies_from(&self, position: u64) {
        if self.held_from.swap(position, SeqCst) < position {
            self.wake_all();
        }
    }
}
