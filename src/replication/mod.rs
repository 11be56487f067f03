//! Redis's replication protocol, as master and as replica. `docs/replication.md` gives the guarantees.
//!
//! There is one stream. A master makes it from its effects; a replica's is the bytes that it has
//! applied. Either keeps the end of it in a backlog, and sends it on to its own replicas.

mod attempt;
mod checkpoint;
mod commands;
mod download;
mod fault;
mod feed;
mod full_sync;
mod handover;
mod history;
mod info;
mod link;
mod merge;
mod replicas;
mod waiting;
mod wire;

use std::io;

use parking_lot::{Mutex, MutexGuard};

use crate::client::{ClientFlags, ClientState, ConnectCallback};
use crate::command::{ExpiredKeys, Pause};
use crate::config::{Config, ShutdownFlags};
use crate::db::{
    AppliedInput, AuxFields, Configurable, Context, DebugCommand, EffectSink, Effects, Exclusive,
    ExecutedBatch, MemoryOverhead, MetricSource, ServerHandle, Task,
};
use crate::resp::{Error, Result};
use crate::transport::socket::Socket;
use crate::util::background;
use crate::util::metric::{MetricVisitor, Section};

pub use commands::commands;

const READ_ONLY: Error = Error::new("READONLY You can't write against a read only replica.");
const TOO_FEW_REPLICAS: Error = Error::new("NOREPLICAS Not enough good replicas to write.");

/// Gives a connection that this server has opened to a reactor, as a client.
pub type Adopt = Box<
    dyn Fn(&ServerHandle, Socket, ClientState, ConnectCallback) -> io::Result<()> + Send + Sync,
>;

pub struct Replication {
    /// Taken before `parts`, and never held while a snapshot begins.
    state: Mutex<State>,
    parts: Mutex<feed::Parts>,
    adopt: Adopt,
}

#[derive(Default)]
struct State {
    history: history::History,
    backlog_size: usize,
    /// The latest batch that the stream has, and how many of its effects, if that is still running.
    position: u64,
    merged_effects: usize,
    /// Every replica knows the stream's database.
    has_selected: bool,
    last_write_offset: u64,
    /// Where the last request for acknowledgements ends.
    asked_at_offset: Option<u64>,
    /// What the memory budget has been told to leave out.
    exempt_bytes: isize,
    replicas: Vec<replicas::Replica>,
    /// When the backlog last had a use.
    last_needed_ms: i64,
    /// On a replica.
    link: Option<link::Link>,
    faults: fault::Faults,
    link_statistics: info::LinkStatistics,
    /// The last full sync was abandoned because its replicas were too slow.
    must_spool_next_sync: bool,
    waiting: Vec<waiting::Waiting>,
    failover: Option<handover::Failover>,
    shutdown: Option<handover::Shutdown>,
    /// What a failover or shutdown has replaced with its own.
    earlier_pause: Option<Pause>,
    traffic: info::Traffic,
    /// How many have been counted, and when the last began.
    seconds: u64,
    second_ms: i64,
}

/// How far replication has come.
pub struct Status {
    /// On a master, this includes every earlier write; on a replica, all that has been applied.
    pub offset: u64,
    /// When the master was last heard. `None` if the link has never been up.
    pub last_contact_ms: Option<i64>,
    /// This replica could not apply something from its master, and must not be promoted.
    pub has_fault: bool,
}

impl Replication {
    pub fn new(adopt: Adopt) -> Replication {
        Replication { state: Mutex::default(), parts: Mutex::default(), adopt }
    }

    /// Needs every shard.
    pub fn status(&self, cx: &Context) -> Status {
        let state = self.lock_current_state(cx);
        let link = state.link.as_ref();
        Status {
            offset: state.history.offset,
            last_contact_ms: link.and_then(|link| link.last_contact_ms),
            has_fault: state.faults.reason.is_some(),
        }
    }

    /// Starts the stream without a full sync, and returns its replication id.
    #[cfg(test)]
    pub fn start_backlog(&self, cx: &mut Exclusive) -> String {
        let mut state = self.lock_current_state(cx);
        state.history.backlog = Some(Default::default());
        state.last_needed_ms = cx.now_ms;
        state.update_routing(cx);
        state.history.id.clone()
    }

    /// The state, with every write before the running unit in the stream. Needs every shard.
    fn lock_current_state(&self, cx: &Context) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if cx.global().is_live {
            self.merge_through(
                &mut state,
                cx,
                &cx.execution.effects,
                cx.execution.sequence_id.unit,
            );
        }
        state
    }

    /// Does all that is due. Needs every shard, outside any transaction.
    fn update_state(&self, cx: &mut Exclusive) {
        let mut state = self.lock_current_state(cx);
        state.answer_waiting(cx);
        state.advance_failover(cx);
        state.check_link(cx);
        state.update_routing(cx);
        let shutdown = state.due_shutdown(cx.now_ms);
        drop(state);
        if shutdown.is_some_and(|flags| cx.shared.services.shut_down(cx, flags).is_err()) {
            log::warn!(
                "Errors trying to shut down the server. Check the logs for more information."
            );
            self.state.lock().abort_shutdown(cx);
        }
        self.start_full_sync(cx);
    }

    fn schedule_update(shared: &ServerHandle) {
        shared.submit(Task::exclusive(|cx| cx.shared.services.replication.update_state(cx)));
    }

    /// By then, all that the master has sent so far has been applied.
    fn acknowledge_soon(shared: &ServerHandle) {
        shared.submit(Task::exclusive(|cx| {
            let mut state = cx.shared.services.replication.lock_current_state(cx);
            state.acknowledge(cx, true);
            state.update_routing(cx);
        }));
    }
}

impl State {
    /// Tells admission and expiry what follows from the role.
    fn update_routing(&self, cx: &mut Exclusive) {
        let (config, is_feeding) = (cx.config(), self.is_feeding());
        let (write_ban, is_stale, expired_keys) = match &self.link {
            Some(link) => (
                // Until a failover has been decided, writes wait.
                (config.replica_read_only && self.failover.is_none()).then_some(READ_ONLY),
                link.master().is_none() && !config.replica_serve_stale_data,
                ExpiredKeys::Hide,
            ),
            None => {
                let are_few = self
                    .healthy_count(cx)
                    .is_some_and(|count| count < config.min_replicas_to_write);
                (are_few.then_some(TOO_FEW_REPLICAS), false, ExpiredKeys::Delete)
            }
        };
        let old = cx.routing();
        if (&old.read_only_error, old.is_stale, old.expired_keys, old.feeds_replicas)
            != (&write_ban, is_stale, expired_keys, is_feeding)
        {
            cx.shared.budget.feeds_replicas.store(is_feeding, std::sync::atomic::Ordering::Relaxed);
            cx.update_routing(|routing| {
                routing.effect_consumers = routing.effect_consumers + u8::from(is_feeding)
                    - u8::from(routing.feeds_replicas);
                (routing.read_only_error, routing.is_stale) = (write_ban, is_stale);
                (routing.expired_keys, routing.feeds_replicas) = (expired_keys, is_feeding);
            });
        }
    }
}

/// Starts a thread that does not inherit a reactor's pinning.
fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) {
    background::run(move || {
        std::thread::Builder::new().name(name.into()).spawn(work).expect("cannot start a thread");
    });
}

impl Replication {
    pub fn start(&self, cx: &mut Exclusive) -> Result<()> {
        self.state.lock().link = cx.config().replicaof.is_some().then(link::Link::default);
        link::show_role(cx);
        self.configure(cx, &cx.routing().config.clone())
    }

    pub fn tick(&self, cx: &mut Exclusive) {
        let mut state = self.lock_current_state(cx);
        let is_new_second = !(0..1000).contains(&(cx.now_ms - state.second_ms));
        if is_new_second {
            (state.second_ms, state.seconds) = (cx.now_ms, state.seconds + 1);
            state.keep_replicas(cx);
            state.traffic.end_second();
            self.parts.lock().release_spares();
        }
        state.acknowledge(cx, is_new_second);
        state.check_replicas(cx);
        state.trim(cx.shared);
        drop(state);
        self.update_state(cx);
    }

    pub fn applied(&self, cx: &Context, applied: AppliedInput) {
        self.state.lock().relay(cx, applied);
    }

    pub fn release_client(&self, cx: &mut Context) {
        let mut state = self.lock_current_state(cx);
        if let Some(index) = state.index_of(cx.client) {
            log::info!("Connection with replica {} lost.", state.replicas.remove(index).name());
            state.trim(cx.shared);
        }
        if cx.client_state.flags.intersects(ClientFlags::REPLICA | ClientFlags::MASTER) {
            Replication::schedule_update(cx.shared);
        }
    }

    pub fn flushed_all(&self, cx: &mut Exclusive) {
        self.state.lock().abandon_full_syncs(cx);
    }

    pub fn write_aux_fields(&self, cx: &Context, notes: &mut AuxFields) {
        if cx.global().is_live {
            self.lock_current_state(cx).write_checkpoint(notes);
        }
    }

    pub fn loaded(&self, cx: &mut Exclusive, notes: &AuxFields) {
        let mut state = self.state.lock();
        state.open_checkpoint(cx, notes);
        state.update_routing(cx);
    }

    pub fn debug_commands(&self) -> Vec<DebugCommand> {
        commands::debug_commands()
    }

    pub fn delays_shutdown(&self, cx: &mut Exclusive, flags: ShutdownFlags) -> bool {
        cx.global().is_live && self.lock_current_state(cx).delay_shutdown(cx, flags)
    }

    pub fn aborts_shutdown(&self, cx: &mut Exclusive) -> bool {
        cx.global().is_live && self.state.lock().abort_shutdown(cx)
    }

    pub fn log_lag(&self, cx: &Context) {
        self.lock_current_state(cx).log_lag();
    }
}

impl Configurable for Replication {
    fn configure(&self, cx: &mut Exclusive, _old: &Config) -> Result<()> {
        let mut state = self.lock_current_state(cx);
        state.backlog_size = cx.config().repl_backlog_size;
        state.trim(cx.shared);
        state.update_routing(cx);
        Ok(())
    }
}

impl EffectSink for Replication {
    #[inline]
    fn record_effects(&self, cx: &mut Context, executed: &ExecutedBatch, effects: &Effects) {
        if cx.routing().feeds_replicas && !effects.is_empty() {
            self.stash(cx, executed, effects);
        }
    }

    fn handle_finished(&self, shared: &ServerHandle, position: u64) {
        if self.parts.lock().has_any() {
            self.merge_finished(&mut self.state.lock(), shared, position);
        }
    }
}

impl MetricSource for Replication {
    fn visit_metrics(&self, cx: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        self.lock_current_state(cx).describe(cx, section, visitor);
    }

    fn measure_memory(&self, cx: &Context, overhead: &mut MemoryOverhead) {
        let state = self.lock_current_state(cx);
        overhead.replication_backlog_bytes = state.history.kept_bytes().min(state.backlog_size);
    }

    fn reset_stats(&self, _cx: &mut Exclusive) {
        self.state.lock().traffic = Default::default();
    }
}
