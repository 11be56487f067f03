//! A reactor's frontend: publishes its connections' requests to the sequencer, and runs its timers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::batch::{Batch, BatchKind};
use super::connection::{Connections, Ending, RequiredScope, State, count};
use super::delivery::Broadcasts;
use super::plan::{MAX_BATCH_WEIGHT, Planner, StopReason};
use super::postponed::PostponedConnections;
use super::sequencer::{BatchHandle, Entry};
use super::{Engine, MAX_BATCHES_IN_FLIGHT};
use crate::client::ClientFlags;
use crate::command::Router;
use crate::db::{Push, Task, maintenance};
use crate::util::allocator;
use crate::util::clock::Instant;

const TICK_MS: i64 = 100;
const TIMEOUT_CHECK_MS: i64 = 1000;
/// If the wall clock goes back by less than this, batch time stands still until it catches up.
const MAX_CLOCK_STANDSTILL_MS: i64 = 1000;
const MAX_TASKS_PER_BATCH: usize = 256;

pub struct Frontend {
    pub connections: Connections,
    pub(super) engine: Arc<Engine>,
    /// Oldest first, each with whether the effect sinks have been told that it finished.
    pub(super) in_flight: VecDeque<(BatchHandle<Batch>, bool)>,
    #[expect(clippy::vec_box, reason = "the sequencer takes and returns boxes")]
    pub(super) spare_batches: Vec<Box<Batch>>,
    /// Undelivered pushes, in sequence order.
    pub(super) pushes: VecDeque<Push>,
    pub(super) broadcasts: Broadcasts,
    pub(super) postponed: PostponedConnections,
    /// A batch of commands has been published in this iteration.
    has_published_commands: bool,
    exclusive_queue: Vec<u32>,
    /// Queued connections that wait for the end of a busy script, because their commands cannot be
    /// rejected.
    pub(super) deferred: Vec<u32>,
    headroom_bytes: Cell<Option<isize>>,
    next_tick_ms: i64,
    next_timeout_check_ms: i64,
}

impl Frontend {
    pub fn new(engine: Arc<Engine>, home: usize) -> Frontend {
        let (in_flight, spare_batches, pushes, exclusive_queue, headroom_bytes) =
            Default::default();
        Frontend {
            connections: Connections::new(Arc::clone(&engine.shared), home),
            engine,
            in_flight,
            spare_batches,
            pushes,
            broadcasts: Broadcasts::default(),
            postponed: PostponedConnections::default(),
            has_published_commands: false,
            exclusive_queue,
            deferred: Vec::new(),
            headroom_bytes,
            next_tick_ms: if home == 0 { 0 } else { i64::MAX },
            next_timeout_check_ms: 0,
        }
    }

    /// Starts an iteration at Unix time `now_ms`. Call it before passing any input.
    pub fn set_time(&mut self, now_ms: i64) {
        if now_ms < self.connections.now_ms - MAX_CLOCK_STANDSTILL_MS {
            // Otherwise nothing would expire until the clock had caught up.
            self.engine.sequencer.rewind_clock(now_ms);
            self.next_timeout_check_ms = now_ms;
            if self.connections.home == 0 {
                self.next_tick_ms = now_ms;
            }
        }
        self.connections.now_ms = now_ms;
    }

    pub fn now_ms(&self) -> i64 {
        self.connections.now_ms
    }

    /// Counts an event loop iteration that began at `start`.
    pub fn end_iteration(&mut self, start: Instant) {
        let traffic = &self.connections.reactor().traffic;
        count(
            &traffic.iterations_with_commands,
            std::mem::take(&mut self.has_published_commands).into(),
        );
        count(&traffic.iteration_count, 1);
        count(&traffic.iteration_nanos, Instant::now().nanos_since(start) as usize);
        allocator::flush_counter();
    }

    /// Returns when the next iteration is due, even without I/O.
    pub fn next_deadline_ms(&self) -> i64 {
        self.next_tick_ms
            .min(self.next_timeout_check_ms)
            .min(self.broadcasts.due_ms().unwrap_or(i64::MAX))
            .min(self.connections.next_timer_ms().unwrap_or(i64::MAX))
    }

    /// Returns whether [`Frontend::publish`] has anything to publish.
    pub fn has_work(&self) -> bool {
        let is_busy = || self.engine.shared.get_busy_error().is_some();
        (!self.connections.queue.is_empty()
            && ((self.accepts_commands() && !self.waits_for_postponed()) || is_busy()))
            || (!self.postponed.resumed.is_empty() && (self.accepts_commands() || is_busy()))
            || self.postponed.has_due(self.connections.routing.epoch)
            || (!self.connections.tasks.is_empty() && self.in_flight.len() < MAX_BATCHES_IN_FLIGHT)
    }

    fn accepts_commands(&self) -> bool {
        self.in_flight.len() < MAX_BATCHES_IN_FLIGHT && !self.engine.shared.is_backpressured()
    }

    /// Whether a pause has ended, and some reactor has yet to publish the commands that it postponed.
    fn waits_for_postponed(&self) -> bool {
        self.engine.shared.has_postponed_clients() && self.connections.routing.pause.is_none()
    }

    /// Returns the position before which every batch must finish for this frontend to have nothing
    /// pending.
    pub fn get_awaited_position(&self) -> u64 {
        let batch = self.in_flight.back().map(|(handle, _)| handle.sequence().position);
        batch
            .max(self.pushes.back().map(|push| push.sequence_id.position))
            .map_or(0, |last| last + 1)
    }

    /// Publishes the due tasks, a partitioned batch, and an exclusive batch for the connections
    /// that need one. Returns their weight, in quick commands.
    pub fn publish(&mut self) -> usize {
        self.drain_inbox();
        self.refresh_routing();
        self.run_timers();
        if let Some(rejection) = self.engine.shared.get_busy_error() {
            self.serve_while_busy(rejection);
            return 0;
        }
        self.connections.queue.extend(self.deferred.drain(..));
        // Tasks come first, so that a disconnected client is removed before a later command could
        // serve it.
        let weight = self.publish_tasks() + self.publish_resumed_commands();
        weight + if self.waits_for_postponed() { 0 } else { self.publish_commands() }
    }

    fn publish_resumed_commands(&mut self) -> usize {
        let resumed_count @ 1.. = self.postponed.resumed.len() else { return 0 };
        std::mem::swap(&mut self.connections.queue, &mut self.postponed.resumed);
        let weight = self.publish_commands();
        std::mem::swap(&mut self.connections.queue, &mut self.postponed.resumed);
        self.engine.shared.remove_postponed_clients(resumed_count - self.postponed.resumed.len());
        weight
    }

    pub(super) fn drain_inbox(&mut self) {
        let reactor_handle = &self.engine.shared.reactors[self.connections.home];
        if reactor_handle.has_messages.load(SeqCst) {
            reactor_handle.has_messages.store(false, SeqCst);
            let inbox = &mut *reactor_handle.inbox.lock();
            self.connections.tasks.extend(inbox.tasks.drain(..));
            if self.engine.shared.collect_pushes(inbox, &mut self.pushes) {
                self.pushes.make_contiguous().sort_by_key(|push| push.sequence_id);
            }
        }
    }

    fn refresh_routing(&mut self) {
        let connections = &mut self.connections;
        if connections.routing.epoch != connections.shared.epoch() {
            connections.routing = connections.shared.routing();
        }
        self.postponed.resume_due(connections);
    }

    fn run_timers(&mut self) {
        let now_ms = self.connections.now_ms;
        self.connections.fire_timers();
        if now_ms >= self.next_tick_ms {
            self.next_tick_ms = now_ms + TICK_MS;
            crate::process::sample_thread_cpu_seconds();
            // Behind a long script, ticks would only accumulate.
            if self.connections.tasks.len() < MAX_TASKS_PER_BATCH {
                self.connections.tasks.push_back(Task::exclusive(maintenance::tick));
            }
        }
        let pause_end_ms = self.connections.routing.pause.map(|pause| pause.until_ms);
        if let Some(end_ms) =
            pause_end_ms.filter(|&end_ms| self.connections.home == 0 && end_ms > now_ms)
        {
            self.next_tick_ms = self.next_tick_ms.min(end_ms);
        }
        if now_ms >= self.next_timeout_check_ms {
            // Aligned to the second, which is when a soft limit expires.
            self.next_timeout_check_ms = now_ms - now_ms % TIMEOUT_CHECK_MS + TIMEOUT_CHECK_MS;
            self.connections.check_timeouts();
            // Each spare batch has a buffer for every shard, sized for its largest use.
            self.spare_batches.clear();
        }
    }

    fn publish_tasks(&mut self) -> usize {
        let count = self.connections.tasks.len().min(MAX_TASKS_PER_BATCH);
        if count == 0 || self.in_flight.len() == MAX_BATCHES_IN_FLIGHT {
            return 0;
        }
        let mut batch = self.new_batch(BatchKind::Tasks);
        for task in self.connections.tasks.drain(..count) {
            batch.shards |= task.shards.unwrap_or(self.engine.shared.all_shards());
            batch.may_write |= task.may_write;
            batch.tasks.get_mut().push(task);
        }
        self.publish_batch(batch);
        // A task may be a maintenance slice, which takes about as long as a batch.
        MAX_BATCH_WEIGHT
    }

    fn publish_commands(&mut self) -> usize {
        if self.connections.queue.is_empty() || !self.accepts_commands() {
            return 0;
        }
        self.has_published_commands = true;
        self.headroom_bytes
            .set(self.engine.shared.budget.get_headroom_bytes(&self.connections.routing));
        let (mut batch, mut weight) = (self.new_batch(BatchKind::Partitioned), 0);
        while weight < MAX_BATCH_WEIGHT
            && let Some(slot) = self.connections.queue.pop_front()
        {
            weight += self.plan_batch(&mut batch, slot);
        }
        self.publish_batch(batch);
        if self.exclusive_queue.is_empty() {
            return weight;
        }
        let (mut batch, mut exclusive_weight) = (self.new_batch(BatchKind::Exclusive), 0);
        let mut exclusive_queue = std::mem::take(&mut self.exclusive_queue);
        for slot in exclusive_queue.drain(..) {
            if exclusive_weight < MAX_BATCH_WEIGHT && self.in_flight.len() < MAX_BATCHES_IN_FLIGHT {
                exclusive_weight += self.plan_batch(&mut batch, slot);
            } else {
                self.connections.queue.push_back(slot);
            }
        }
        self.exclusive_queue = exclusive_queue;
        self.publish_batch(batch);
        weight + exclusive_weight
    }

    /// Adds the queued connection in `slot` to `batch`, or defers it to the exclusive batch.
    /// Returns the added weight.
    pub(super) fn plan_batch(&mut self, batch: &mut Batch, slot: u32) -> usize {
        let (shared, home) = (&*self.engine.shared, self.connections.home);
        let (connection, routing) = self.connections.with_routing(slot);
        let needs = std::mem::replace(&mut connection.required_scope, RequiredScope::Unknown);
        if batch.kind == BatchKind::Partitioned
            && (needs != RequiredScope::Unknown
                || connection.client_state.flags.intersects(ClientFlags::STATEFUL))
        {
            connection.required_scope = needs;
            self.exclusive_queue.push(slot);
            return 0;
        }
        let client = Arc::clone(&connection.client);
        // The epoch of a CLIENT KILL may arrive before the push that closes the connection.
        if !client.is_open() {
            connection.end(Ending::Now);
        }
        let (weight, stop) = match connection.ending {
            Ending::Now => (0, StopReason::Full),
            _ => Planner::add_segment(
                batch,
                Router {
                    shared,
                    policy: routing,
                    client: &client,
                    home,
                    headroom_bytes: &self.headroom_bytes,
                },
                connection,
            ),
        };
        match stop {
            StopReason::NeedsExclusive if weight == 0 => {
                self.exclusive_queue.push(slot);
                return 0;
            }
            StopReason::NeedsExclusive => connection.required_scope = RequiredScope::Exclusive,
            // After other commands, a protocol error is deferred, because those commands may change
            // the limits.
            StopReason::Malformed(error) if weight == 0 => {
                log::debug!("{error} from client id={}", client.address.id);
                connection.output.error(&error);
                connection.end(Ending::AfterOutput);
            }
            StopReason::OutOfInput(progress) if weight == 0 => connection.wait_for_input(progress),
            _ => {}
        }
        if weight == 0 {
            connection.state = State::Idle;
            self.connections.update_state(slot);
        } else {
            connection.state = State::Running;
            if needs == RequiredScope::AllShards {
                batch.shards = shared.all_shards();
            }
        }
        weight
    }

    pub(super) fn new_batch(&mut self, kind: BatchKind) -> Box<Batch> {
        let mut batch =
            self.spare_batches.pop().unwrap_or_else(|| Batch::new(self.engine.shared.shard_count));
        (batch.kind, batch.epoch) = (kind, self.connections.routing.epoch);
        batch
    }

    fn publish_batch(&mut self, mut batch: Box<Batch>) {
        if batch.is_empty() {
            return self.recycle(batch);
        }
        let traffic = &self.connections.reactor().traffic;
        match batch.kind {
            BatchKind::Partitioned => count(&traffic.partitioned_batches, 1),
            BatchKind::Exclusive => count(&traffic.exclusive_batches, 1),
            BatchKind::Tasks => {}
        }
        count(&traffic.batched_operations, batch.operations.len());
        let class = batch.operations.len().next_power_of_two().ilog2() as usize;
        count(
            &traffic.batch_sizes[class.min(traffic.batch_sizes.len() - 1)],
            (batch.kind != BatchKind::Tasks).into(),
        );
        batch.partition_by_shard();
        let (shards, is_exclusive, may_write) =
            (batch.shards.0, batch.kind != BatchKind::Partitioned, batch.may_write);
        let entry = Entry {
            shards,
            is_exclusive,
            may_write,
            uses_clock: batch.uses_clock,
            now_ms: self.connections.now_ms,
        };
        self.in_flight.push_back((self.engine.sequencer.publish(batch, entry), false));
    }

    pub(super) fn recycle(&mut self, mut batch: Box<Batch>) {
        batch.clear();
        self.spare_batches.push(batch);
    }
}
