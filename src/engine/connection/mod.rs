//! A reactor's connections: their buffers, their limits, and the I/O that the driver must perform
//! for each.

mod input;
mod weight;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::SuspendReason;
use crate::acl::Reason;
use crate::client::{Address, Client, ClientFlags, ClientState, ConnectCallback, Peer, blocking};
use crate::command::{RoutingState, ShardSet};
use crate::config::{OutputLimit, TlsClientUser};
use crate::db::eviction::budget;
use crate::db::{ReactorHandle, ServerHandle, Task};
use crate::resp::Reply;
use crate::resp::request::{Limits, Progress};
use input::MAX_WAITING_INPUT_BYTES;
use weight::{Excess, OutputUsage};

/// A client with this much unsent output runs no further commands, unless it has an output limit.
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// Output is queued in chunks of about this size, so that a long queue is never copied.
const OUTPUT_CHUNK_BYTES: usize = 256 << 10;

/// An I/O operation that the driver must perform for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// [`Connections::take_output`] has output.
    Send,
    /// Resume reading, after [`Connections::receive`] returned false.
    Read,
    /// Close the socket, and then call [`Connections::release`].
    Close,
}

pub(super) enum State {
    Idle,
    Queued,
    /// Its input is in a batch. New input goes to a new buffer meanwhile.
    Running,
    Suspended(SuspendReason),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    None,
    /// The client has closed its side of the connection.
    AfterInput,
    AfterOutput,
    Now,
}

/// The kind of batch that the next command is known to need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequiredScope {
    Unknown,
    Exclusive,
    /// Its last plan was stale. A batch that holds every shard cannot be.
    AllShards,
}

pub(super) struct Connection {
    pub client: Arc<Client>,
    pub client_state: ClientState,
    pub state: State,
    pub ending: Ending,
    pub required_scope: RequiredScope,
    pub input: Vec<u8>,
    pub consumed: usize,
    pub progress: Progress,
    pub output: Reply,
    /// Full chunks of output, which precede `output`.
    queued_output: VecDeque<Reply>,
    /// The bytes in `queued_output`, plus those that the driver is sending.
    queued_bytes: usize,
    output_usage: OutputUsage,
    over_soft_limit_since_ms: Option<i64>,
    timer_ms: Option<i64>,
    /// The connection has output in [`super::delivery::Broadcasts`] that has not been flushed.
    pub is_in_broadcast: bool,
    is_update_due: bool,
    is_send_due: bool,
    is_read_stopped: bool,
    /// A send has failed. The commands that the client sent before it disconnected still run.
    discards_output: bool,
}

impl Connection {
    pub fn limits(&self, routing: &RoutingState) -> Limits {
        if self.client_state.flags.contains(ClientFlags::REPLAY) {
            return Limits::NONE;
        }
        Limits {
            max_bulk_bytes: routing.config.proto_max_bulk_len,
            authenticated: !routing.needs_auth(self.client_state),
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.queued_bytes + self.output.len()
    }

    fn waiting_bytes(&self) -> usize {
        self.input.len() - self.consumed
    }

    fn close_at_output_limit(&mut self, reactor_handle: &ReactorHandle) {
        log::warn!(
            "Client id={} closed for overcoming of output buffer limits.",
            self.client.address.id
        );
        count(&reactor_handle.traffic.output_limit_disconnections, 1);
        self.end(Ending::Now);
    }

    /// Closes the connection for `maxmemory-clients`.
    fn evict(&mut self, shared: &ServerHandle) {
        log::info!("Evicting client: id={}", self.client.address.id);
        shared.budget.evicted_clients.fetch_add(1, Relaxed);
        self.client.has_ended.store(true, Relaxed);
        self.end(Ending::Now);
    }

    pub fn end(&mut self, ending: Ending) {
        self.ending = self.ending.max(ending);
    }
}

pub struct Connections {
    pub(super) shared: Arc<ServerHandle>,
    pub(super) home: usize,
    pub(super) routing: Arc<RoutingState>,
    pub(super) now_ms: i64,
    slots: Vec<Option<Box<Connection>>>,
    free_slots: Vec<u32>,
    /// The slots of the connections in [`State::Queued`].
    pub(super) queue: VecDeque<u32>,
    pub(super) tasks: VecDeque<Task>,
    changed: Vec<u32>,
    /// The current second's index in `Traffic::recent_peak_bytes`.
    peak_index: usize,
    timers: BTreeSet<(i64, u32)>,
    actions: VecDeque<(u32, Action)>,
}

/// Adds to a counter that no other thread writes.
pub(super) fn count(counter: &AtomicU64, amount: usize) {
    counter.store(counter.load(Relaxed) + amount as u64, Relaxed);
}

/// The interface for the I/O driver.
impl Connections {
    /// Adds a connection and returns its slot. The acceptor has counted it in the reactor handle
    /// already.
    pub fn open(&mut self, peer: Peer, client_state: ClientState) -> u32 {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let address = Address {
            id: self.shared.next_client_id.fetch_add(1, Relaxed),
            slot,
            reactor: self.home as u16,
        };
        let client = Client::new(address, peer, client_state, self.now_ms);
        self.shared.clients.lock().insert(address.id, Arc::clone(&client));
        count(&self.reactor().traffic.connections, 1);
        self.slots[slot as usize] = Some(Box::new(Connection {
            client,
            client_state,
            state: State::Idle,
            ending: Ending::None,
            required_scope: RequiredScope::Unknown,
            input: Vec::new(),
            consumed: 0,
            progress: Progress::default(),
            output: Reply::default(),
            queued_output: VecDeque::new(),
            queued_bytes: 0,
            output_usage: OutputUsage::default(),
            over_soft_limit_since_ms: None,
            timer_ms: None,
            is_in_broadcast: false,
            is_update_due: false,
            is_send_due: false,
            is_read_stopped: false,
            discards_output: false,
        }));
        slot
    }

    /// Authenticates the connection by its verified TLS certificate, whose common name is `name`.
    pub fn authenticate_certificate(&mut self, slot: u32, name: Vec<u8>) {
        let (connection, routing) = self.with_routing(slot);
        if routing.config.tls_auth_clients_user == TlsClientUser::Off {
            return;
        }
        if let Some(user) = routing.acl.user(&name).filter(|user| user.is_enabled()) {
            connection.client_state.log_in(user.id());
            return connection.client.session.lock().client_state.log_in(user.id());
        }
        let client = Arc::clone(&connection.client);
        self.tasks.push_back(Task::new(ShardSet::of(self.home), move |cx| {
            crate::client::authorization::log_auth_failure(
                &cx.for_client(&client, ClientState::default()),
                Reason::TlsCertificate,
                &name,
                &name,
            )
        }));
    }

    /// Starts an outgoing connection, from which `input` has been read already.
    pub fn adopt(&mut self, slot: u32, on_connect: ConnectCallback, input: &[u8]) {
        let connection = self.get(slot);
        if on_connect(&connection.client) {
            self.receive(slot, input);
        } else {
            connection.end(Ending::Now);
            self.update_state(slot);
        }
    }

    /// Returns the client's address, for the log.
    pub fn get_peer_name(&mut self, slot: u32) -> String {
        let (connection, routing) = self.with_routing(slot);
        connection.client.peer.format_remote_address(&routing.config)
    }

    /// Queues [`Action::Send`] for bytes that the driver has generated, such as a TLS handshake.
    pub fn request_send(&mut self, slot: u32) {
        self.actions.push_back((slot, Action::Send));
    }

    pub fn handle_eof(&mut self, slot: u32) {
        self.get(slot).end(Ending::AfterInput);
        self.update_state(slot);
    }

    pub fn next_action(&mut self) -> Option<(u32, Action)> {
        self.actions.pop_front()
    }

    /// Returns the next chunk to send. Call it again once that is sent, until it returns `None`.
    pub fn take_output(&mut self, slot: u32) -> Option<Reply> {
        let connection = self.get(slot);
        let earlier = connection.queued_output.pop_front();
        connection.output_usage.queued_bytes -= earlier.as_ref().map_or(0, Reply::heap_bytes);
        let next = earlier.or_else(|| {
            connection.queued_bytes += connection.output.len();
            Some(std::mem::take(&mut connection.output)).filter(|output| !output.is_empty())
        });
        connection.is_send_due = next.is_some();
        let weight = &mut connection.output_usage;
        weight.sending_shared_bytes = next.as_ref().map_or(0, Reply::shared_len);
        weight.queued_shared_bytes =
            weight.queued_shared_bytes.saturating_sub(weight.sending_shared_bytes);
        if connection.client_state.flags.contains(ClientFlags::REPLICA) {
            connection.output_usage.sending_bytes = next.as_ref().map_or(0, Reply::heap_bytes);
        }
        next
    }

    pub fn mark_sent(&mut self, slot: u32, bytes: usize) {
        let (traffic, now_ms) = (&self.reactor().traffic, self.now_ms);
        count(&traffic.writes, 1);
        count(&traffic.bytes_out, bytes);
        let connection = self.get(slot);
        count(&connection.client.gauges.bytes_out, bytes);
        connection.client.gauges.last_active_ms.store(now_ms, Relaxed);
        connection.queued_bytes = connection.queued_bytes.saturating_sub(bytes);
        self.update_state(slot);
    }

    pub fn handle_send_error(&mut self, slot: u32) {
        let connection = self.get(slot);
        connection.discards_output = true;
        self.update_state(slot);
    }

    /// Frees the slot of a connection whose socket has been closed.
    pub fn release(&mut self, slot: u32) {
        self.slots[slot as usize] = None;
        self.free_slots.push(slot);
    }
}

impl Connections {
    pub(super) fn new(shared: Arc<ServerHandle>, home: usize) -> Self {
        let (slots, free_slots, queue, tasks, changed, timers, actions) = Default::default();
        let (routing, now_ms) = (shared.routing(), shared.started_ms);
        Connections {
            shared,
            home,
            routing,
            now_ms,
            slots,
            free_slots,
            queue,
            tasks,
            changed,
            peak_index: 0,
            timers,
            actions,
        }
    }

    pub(super) fn reactor(&self) -> &ReactorHandle {
        &self.shared.reactors[self.home]
    }

    #[inline]
    pub(super) fn get(&mut self, slot: u32) -> &mut Connection {
        self.slots[slot as usize].as_mut().expect("a slot that is in use")
    }

    pub(super) fn with_routing(&mut self, slot: u32) -> (&mut Connection, &RoutingState) {
        (self.slots[slot as usize].as_mut().expect("a slot that is in use"), &self.routing)
    }

    /// Returns `None` if the client at `address` has disconnected.
    pub(super) fn find(&mut self, address: Address) -> Option<&mut Connection> {
        let connection = self.slots.get_mut(address.slot as usize)?.as_deref_mut()?;
        (connection.client.address == address && !matches!(connection.state, State::Closed))
            .then_some(connection)
    }

    /// As [`Connections::find`], and defers the state update to [`Connections::update_changed`].
    #[inline]
    pub(super) fn find_for_change(&mut self, address: Address) -> Option<&mut Connection> {
        if !std::mem::replace(&mut self.find(address)?.is_update_due, true) {
            self.changed.push(address.slot);
        }
        Some(self.get(address.slot))
    }

    /// Closes the connection if its pending input and queued transaction exceed
    /// `client-query-buffer-limit`.
    #[inline]
    pub(super) fn limit_input(&mut self, slot: u32) {
        let (connection, routing) = self.with_routing(slot);
        let (flags, mut bytes) = (connection.client_state.flags, connection.waiting_bytes());
        if flags.contains(ClientFlags::IN_MULTI) {
            bytes += connection.client.session.lock().transaction.byte_len();
        }
        let is_over = !routing.allows_input(connection.client_state, bytes);
        if is_over && !flags.contains(ClientFlags::REPLAY) && connection.ending != Ending::Now {
            let id = connection.client.address.id;
            log::warn!("Closing client id={id} that reached max query buffer length");
            connection.end(Ending::Now);
            count(&self.reactor().traffic.input_limit_disconnections, 1);
        }
    }

    /// Ends a connection whose reply reached [`RoutingState::get_hard_output_limit`] while it was built.
    pub(super) fn disconnect_overflowed(&mut self, slot: u32) {
        let connection = self.slots[slot as usize].as_deref_mut().expect("a slot that is in use");
        let client_state = connection.client_state;
        if connection.ending == Ending::Now {
            return;
        }
        if self
            .routing
            .get_client_memory_limit(client_state)
            .is_some_and(|bytes| Some(bytes) == self.routing.get_hard_output_limit(client_state))
        {
            connection.evict(&self.shared);
        } else {
            connection.close_at_output_limit(&self.shared.reactors[self.home]);
        }
    }

    pub(super) fn update_changed(&mut self) {
        for at in 0..self.changed.len() {
            self.get(self.changed[at]).is_update_due = false;
            self.update_state(self.changed[at]);
        }
        self.changed.clear();
    }

    /// Updates the connection's state after any change: applies limits, queues I/O and commands,
    /// and closes it if due.
    pub(super) fn update_state(&mut self, slot: u32) {
        let connection = self.slots[slot as usize].as_deref_mut().expect("a slot that is in use");
        if matches!(connection.state, State::Closed) {
            return;
        }
        let limit = self.routing.get_output_limit(connection.client_state);
        let unsent_bytes = connection.unsent_bytes();
        let is_backed_up = unsent_bytes > MAX_UNSENT_BYTES
            && limit == OutputLimit::default()
            && !connection.discards_output
            && !connection.client_state.flags.contains(ClientFlags::NO_REPLIES);
        let peaks = &self.shared.reactors[self.home].traffic.recent_peak_bytes[self.peak_index];
        for (peak, bytes) in peaks.iter().zip([connection.waiting_bytes(), unsent_bytes]) {
            if bytes > peak.load(Relaxed)
                && !connection.client_state.flags.contains(ClientFlags::REPLICA)
            {
                peak.store(bytes, Relaxed);
            }
        }
        let since_ms = &mut connection.over_soft_limit_since_ms;
        if connection.ending != Ending::Now
            && (limit.is_exceeded(unsent_bytes, since_ms, self.now_ms)
                || connection.is_backpressured(is_backed_up, &self.routing))
        {
            connection.close_at_output_limit(&self.shared.reactors[self.home]);
        }
        if connection.discards_output || connection.ending == Ending::Now {
            (connection.output, connection.queued_output, connection.queued_bytes) =
                Default::default();
            connection.output_usage.queued_bytes = 0;
        }
        if !connection.output.is_empty() && !std::mem::replace(&mut connection.is_send_due, true) {
            self.actions.push_back((slot, Action::Send));
        }
        if connection.output.len() > OUTPUT_CHUNK_BYTES {
            connection.queued_bytes += connection.output.len();
            connection.output_usage.queued_bytes += connection.output.heap_bytes();
            connection.output_usage.queued_shared_bytes += connection.output.shared_len();
            connection.queued_output.push_back(std::mem::take(&mut connection.output));
        }
        if matches!(connection.state, State::Idle)
            && connection.ending < Ending::AfterOutput
            && !is_backed_up
        {
            let (waiting, limits) =
                (&connection.input[connection.consumed..], connection.limits(&self.routing));
            if !waiting.is_empty() && connection.progress.resume(waiting, limits) {
                connection.state = State::Queued;
                self.queue.push_back(slot);
            } else if connection.ending == Ending::AfterInput {
                connection.end(Ending::AfterOutput);
            }
        }
        let is_due = matches!(connection.state, State::Queued | State::Running);
        if connection.is_read_stopped
            && (!is_due || connection.waiting_bytes() < MAX_WAITING_INPUT_BYTES / 2)
        {
            connection.is_read_stopped = false;
            self.actions.push_back((slot, Action::Read));
        }
        let is_paused = matches!(connection.state, State::Suspended(SuspendReason::Paused(_)));
        connection.client.gauges.is_paused.store(is_paused, Relaxed);
        match connection.update_output_usage(&self.shared.budget, &self.routing) {
            Excess::Own => connection.evict(&self.shared),
            Excess::Global if self.tasks.is_empty() => {
                self.tasks.push_back(Task::exclusive(budget::evict_clients))
            }
            _ => {}
        }
        let closes = match (&connection.state, connection.ending) {
            (State::Idle, Ending::AfterOutput) => connection.unsent_bytes() == 0,
            (State::Idle, ending) => ending == Ending::Now,
            (State::Suspended(_), ending) => ending != Ending::None,
            _ => false,
        };
        if closes {
            self.close(slot);
        }
    }

    fn close(&mut self, slot: u32) {
        let connection = self.slots[slot as usize].as_deref_mut().expect("a slot that is in use");
        (connection.state, connection.ending) = (State::Closed, Ending::Now);
        connection.update_output_usage(&self.shared.budget, &self.routing);
        self.reset_timer(slot);
        let client = Arc::clone(&self.get(slot).client);
        client.has_ended.store(true, Relaxed);
        self.shared.clients.lock().remove(&client.address.id);
        self.reactor().connections.fetch_sub(1, Relaxed);
        self.tasks.extend(client.build_cleanup_task(self.shared.all_shards()));
        self.actions.push_back((slot, Action::Close));
    }

    /// Sets or clears the connection's timer according to its state.
    pub(super) fn reset_timer(&mut self, slot: u32) {
        let connection = self.get(slot);
        let timer_ms = match &connection.state {
            State::Suspended(SuspendReason::Blocked(waiter)) => waiter.next_timer_ms(),
            _ => None,
        };
        if let Some(old_ms) = std::mem::replace(&mut connection.timer_ms, timer_ms) {
            self.timers.remove(&(old_ms, slot));
        }
        self.timers.extend(timer_ms.map(|timer_ms| (timer_ms, slot)));
    }

    /// Returns when the next timer fires. Time is truncated to milliseconds, so that is one later
    /// than its deadline.
    pub(super) fn next_timer_ms(&self) -> Option<i64> {
        self.timers.first().map(|(timer_ms, _)| timer_ms.saturating_add(1))
    }

    pub(super) fn fire_timers(&mut self) {
        while self.next_timer_ms().is_some_and(|timer_ms| timer_ms <= self.now_ms) {
            let (_, slot) = self.timers.pop_first().expect("there is a next one");
            if let State::Suspended(SuspendReason::Blocked(waiter)) = &self.get(slot).state {
                let waiter = Arc::clone(waiter);
                self.tasks.push_back(Task::writing(waiter.shards, move |cx| {
                    blocking::handle_timer(cx, &waiter)
                }));
            }
        }
    }

    /// Closes connections that have been idle, or over a soft output limit, for too long. Called
    /// once a second.
    pub(super) fn check_timeouts(&mut self) {
        self.peak_index = (self.peak_index + 1) % self.reactor().traffic.recent_peak_bytes.len();
        self.reactor().traffic.recent_peak_bytes[self.peak_index]
            .iter()
            .for_each(|peak| peak.store(0, Relaxed));
        let (now_ms, timeout_ms) = (self.now_ms, self.routing.config.timeout as i64 * 1000);
        for slot in 0..self.slots.len() as u32 {
            let Some(connection) = &mut self.slots[slot as usize] else { continue };
            let listens = ClientFlags::SUBSCRIBED
                | ClientFlags::MONITOR
                | ClientFlags::REPLICA
                | ClientFlags::REPLAY;
            let is_idle = timeout_ms > 0
                && matches!(connection.state, State::Idle)
                && !connection.client_state.flags.intersects(listens)
                && now_ms - connection.client.gauges.last_active_ms.load(Relaxed) > timeout_ms;
            if is_idle {
                connection.end(Ending::Now);
            }
            if is_idle || connection.unsent_bytes() > 0 || connection.waiting_bytes() > 0 {
                self.update_state(slot);
            }
        }
    }
}
