//! A replica's link to its master, and the changes of role that make and break it.
//!
//! A thread makes each [`Attempt`] to synchronise. After that the master is one of the reactors'
//! clients, and the bytes that they have applied are this server's stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::attempt::Attempt;
use super::feed::encoded;
use super::history::{History, random_id};
use super::{Replication, State};
use crate::client::{Client, blocking, cleanup, dispatch};
use crate::db::{AppliedInput, Context, Delivery, Exclusive};
use crate::persistence::{Dataset, JournalPosition};
use crate::process::{self, Role};
use crate::resp::{Error, Result};

const RETRY_MS: i64 = 1000;
const MAX_JOURNAL_MARKS: usize = 64;
const DEMOTED: Error = Error::new(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

#[derive(Default)]
pub struct Link {
    pub stage: Stage,
    /// When the master was last heard; `None` until the link has been up.
    pub last_contact_ms: Option<i64>,
    pub down_since_ms: Option<i64>,
    /// The start of a transaction, which counts only once it has ended.
    pub unfinished: Vec<u8>,
    /// Offsets that will be on disk when these marks are.
    marks: VecDeque<(JournalPosition, u64)>,
    durable: Option<u64>,
    received_bytes: u64,
}

pub enum Stage {
    Down { retry_ms: i64 },
    Syncing(Arc<Attempt>),
    Up(Arc<Client>),
}

impl Default for Stage {
    fn default() -> Self {
        Stage::Down { retry_ms: 0 }
    }
}

impl Link {
    pub fn master(&self) -> Option<&Arc<Client>> {
        match &self.stage {
            Stage::Up(client) if client.is_open() => Some(client),
            _ => None,
        }
    }

    pub fn come_up(&mut self, master: Arc<Client>) {
        *self = Link {
            last_contact_ms: Some(master.connected_ms),
            stage: Stage::Up(master),
            ..Link::default()
        };
    }

    /// Nothing more that came this way is applied.
    pub fn go_down(&mut self, cx: &mut Exclusive, pause_ms: i64) {
        match std::mem::replace(&mut self.stage, Stage::Down { retry_ms: cx.now_ms + pause_ms }) {
            Stage::Down { .. } => {}
            Stage::Syncing(attempt) => attempt.call_off(cx),
            Stage::Up(master) => {
                log::info!("Connection with master lost.");
                cleanup::kill_client(cx, &master);
                self.down_since_ms = Some(cx.now_ms);
                self.unfinished = Vec::new();
            }
        }
    }

    /// Says whether more is now known to be on disk.
    fn record_durability(&mut self, cx: &Context, offset: u64) -> bool {
        let before = self.durable;
        if !cx.config().appendonly {
            (self.marks, self.durable) = Default::default();
        } else if self.marks.back().map(|(_, marked)| *marked).or(before) != Some(offset) {
            self.marks.truncate(MAX_JOURNAL_MARKS - 1);
            self.marks.push_back((JournalPosition::now(cx), offset));
        }
        while let Some((_, offset)) =
            self.marks.pop_front_if(|(mark, _)| mark.is_durable_for_replies(cx))
        {
            self.durable = Some(offset);
        }
        self.durable > before
    }
}

impl State {
    pub(super) fn is_loading_aside(&self) -> bool {
        let stage = self.link.as_ref().map(|link| &link.stage);
        matches!(stage, Some(Stage::Syncing(attempt)) if attempt.is_loading_aside.load(Relaxed))
    }

    /// Adds what the master's client has applied to the stream.
    pub(super) fn relay(
        &mut self,
        cx: &Context,
        AppliedInput { finished, unfinished, db }: AppliedInput,
    ) {
        self.advance_to(cx.execution.sequence_id.position);
        self.traffic.received_bytes += (finished.len() + unfinished.len()) as u64;
        let Some(link) = self.link.as_mut().filter(|_| self.faults.reason.is_none()) else {
            return;
        };
        let whole = (!finished.is_empty())
            .then(|| [&std::mem::take(&mut link.unfinished), finished].concat());
        link.unfinished.extend_from_slice(unfinished);
        if let Some(bytes) = whole {
            self.history.db = db;
            self.broadcast(cx.shared, Arc::new(bytes));
        }
    }

    /// Tells the master how far this server is, if `always` or more is on disk. Needs every shard.
    pub(super) fn acknowledge(&mut self, cx: &Context, always: bool) {
        let offset = self.history.offset;
        let Some(link) = &mut self.link else { return };
        let Some(master) = link.master().map(|client| client.address) else { return };
        if link.record_durability(cx, offset) || always {
            let mut words = vec!["REPLCONF".into(), "ACK".into(), offset.to_string()];
            words.extend(
                link.durable.into_iter().flat_map(|durable| ["FACK".into(), durable.to_string()]),
            );
            self.send(cx.shared, master, encoded(&words));
        }
    }

    /// Drops a link that has failed, and tries again when that is due.
    pub(super) fn check_link(&mut self, cx: &mut Exclusive) {
        self.stop_after_failed_command(cx);
        let Some(link) = &mut self.link else { return };
        let is_refusing =
            cx.routing().write_error.is_some() && !cx.config().replica_ignore_disk_write_errors;
        if let Stage::Up(master) = &link.stage {
            let received_bytes = master.gauges.bytes_in.load(Relaxed);
            if std::mem::replace(&mut link.received_bytes, received_bytes) != received_bytes
                && master.is_open()
            {
                link.last_contact_ms = Some(cx.now_ms);
            }
            let silence_ms = link.last_contact_ms.map_or(0, |then_ms| cx.now_ms - then_ms);
            if !master.is_open() {
                // A master that drops each link at once is not dialled in a tight loop.
                let pause_ms = (master.connected_ms + RETRY_MS / 10 - cx.now_ms).max(0);
                link.go_down(cx, pause_ms);
            } else if silence_ms > cx.config().repl_timeout as i64 * 1000 {
                log::warn!("MASTER timeout: no data nor PING received...");
                link.go_down(cx, 0);
            } else if is_refusing {
                log::warn!("Not following the master until the disk can be written again");
                link.go_down(cx, 0);
            }
        }
        if matches!(link.stage, Stage::Down { retry_ms } if retry_ms <= cx.now_ms)
            && !cx.routing().is_loading
            && !is_refusing
        {
            self.link_statistics.count_attempt();
            link.stage = Stage::Syncing(Attempt::start(cx, &self.history, self.failover.is_some()));
        }
    }

    pub(super) fn attempt_failed(
        &mut self,
        cx: &mut Exclusive,
        attempt: &Attempt,
        error: &std::io::Error,
    ) {
        let Some(link) = &mut self.link else { return };
        let retry_after_ms = if attempt.was_cut_off.load(Relaxed) {
            0
        } else if attempt.has_begun_loading.load(Relaxed) {
            self.faults.reason = Some(error.to_string());
            self.faults.start_backoff(cx.now_ms)
        } else {
            RETRY_MS
        };
        link.go_down(cx, retry_after_ms);
    }

    /// Needs every shard, and the stream to have every effect so far.
    pub(super) fn change_master(&mut self, cx: &mut Exclusive, master: Option<(String, u16)>) {
        self.stop_after_failed_command(cx);
        self.faults.reason.take_if(|_| master.is_none());
        let old = self.link.take().map(|mut link| link.go_down(cx, 0));
        self.link = master.is_some().then(Link::default);
        cx.update_routing(|routing| Arc::make_mut(&mut routing.config).replicaof = master);
        if self.link.is_none() {
            // They come back at once, and learn the new id.
            self.drop_replicas(cx);
            self.history.branch(random_id());
            (self.has_selected, self.last_needed_ms) = (false, cx.now_ms);
            self.last_write_offset = self.history.offset;
        } else if old.is_none() {
            release_blocked_clients(cx);
        }
        show_role(cx);
    }
}

pub fn show_role(cx: &Context) {
    process::set_role(if cx.config().replicaof.is_some() { Role::Replica } else { Role::Master });
    if let Err(error) = process::set_oom_score(cx.config()) {
        log::warn!("Unable to write oom_score_adj: {error}");
    }
}

/// They must not take what the new master sends.
fn release_blocked_clients(cx: &mut Context) {
    for client in cx.shared.list_open_clients() {
        let Some(waiter) = client.session.lock().waiter.clone() else { continue };
        blocking::resume(cx, &waiter, |cx, reply| dispatch::reply_error(cx, &DEMOTED, reply));
        cx.send(client.address, Delivery::Disconnect);
    }
}

impl Replication {
    /// Makes this server a replica of `master`, or a master.
    pub fn follow(&self, cx: &mut Exclusive, master: Option<(String, u16)>) {
        if cx.config().replicaof == master {
            return;
        }
        let state = &mut *self.state.lock();
        self.merge_through(state, cx, &cx.execution.effects, u32::MAX);
        state.change_master(cx, master);
        state.update_routing(cx);
        // After the transaction, if this is in one.
        Replication::schedule_update(cx.shared);
    }

    /// Takes other data, which stand at the end of `history`.
    pub(super) fn replace_data(
        &self,
        cx: &mut Exclusive,
        dataset: Dataset,
        history: History,
    ) -> Result<()> {
        cx.shared.services.persistence.install(cx, dataset)?;
        let state = &mut *self.state.lock();
        state.drop_replicas(cx);
        state.history = history;
        Ok(())
    }
}
