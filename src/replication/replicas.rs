//! This server's replicas: taking them on, hearing from them, and dropping those that fall behind.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::State;
use super::history::Backlog;
use crate::client::{Client, ClientFlags, cleanup, registry};
use crate::config::Config;
use crate::db::{Context, Exclusive, ServerHandle};
use crate::process;
use crate::resp::SharedBytes;

/// What a client has said of itself with REPLCONF.
#[derive(Clone, Default)]
pub struct ReplicaHandshake {
    pub port: u16,
    pub host: Option<String>,
    /// It can take an RDB whose length is not known in advance.
    pub takes_end_mark: bool,
    /// It can take a new id with a partial resync.
    pub takes_new_id: bool,
    pub wants_only_rdb: bool,
    pub filter: Filter,
    /// It has given a Valkey version of 9 or more, as Rutile does too.
    pub reads_valkey_format: bool,
    pub is_rutile: bool,
}

/// What an RDB is to hold.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Filter {
    #[default]
    Everything,
    Functions,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// For a snapshot to begin.
    Waiting,
    /// Its RDB is being written to a file.
    Spooling,
    Receiving,
    /// It has been sent its RDB. More would hide the end mark from it, until it has acknowledged.
    Loading,
    Online,
}

pub struct Replica {
    pub client: Arc<Client>,
    pub introduction: ReplicaHandshake,
    /// It came with SYNC, so it knows nothing of offsets.
    pub is_mute: bool,
    pub phase: Phase,
    /// Where its RDB stands in the stream.
    pub start_offset: u64,
    pub acknowledged: u64,
    /// How much it has synced to its disk, if it has a journal.
    pub durable: Option<u64>,
    /// When it last acknowledged; before it is online, when it last made progress.
    pub heard_ms: i64,
    transferred_bytes: u64,
    over_soft_limit_since_ms: Option<i64>,
}

impl Replica {
    pub fn host(&self) -> String {
        let seen =
            || self.client.peer.tcp.map_or("?".into(), |(remote, _)| remote.ip().to_string());
        self.introduction.host.clone().unwrap_or_else(seen)
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.host(), self.introduction.port)
    }

    pub fn has_data(&self) -> bool {
        matches!(self.phase, Phase::Loading | Phase::Online)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.client.gauges.unsent_bytes.load(Relaxed)
    }

    /// How much of the backlog it will need after its RDB.
    pub fn held_bytes(&self, offset: u64) -> usize {
        let needs_none = matches!(self.phase, Phase::Waiting | Phase::Online)
            || self.introduction.wants_only_rdb;
        if needs_none { 0 } else { offset.saturating_sub(self.start_offset) as usize }
    }

    /// Why it has to go, if it has. Once it is online, its reactor minds its output limit.
    fn fault(&mut self, config: &Config, offset: u64, now_ms: i64) -> Option<String> {
        let gauges = &self.client.gauges;
        let transferred = gauges.bytes_in.load(Relaxed) + gauges.bytes_out.load(Relaxed);
        let has_moved = std::mem::replace(&mut self.transferred_bytes, transferred) != transferred;
        let is_in_time = match self.phase {
            Phase::Waiting => return None,
            Phase::Spooling | Phase::Receiving => has_moved || self.unsent_bytes() == 0,
            Phase::Loading => has_moved,
            Phase::Online => false,
        };
        if is_in_time {
            self.heard_ms = now_ms;
        }
        let (limit, held) = (config.replica_output_limit(), self.held_bytes(offset));
        if limit.is_exceeded(held, &mut self.over_soft_limit_since_ms, now_ms) {
            let id = self.client.address.id;
            return Some(format!(
                "Client id={id} closed during a full sync for overcoming of output buffer limits."
            ));
        }
        let is_late = now_ms - self.heard_ms > config.repl_timeout as i64 * 1000;
        let stage = match self.phase {
            Phase::Online | Phase::Loading if is_late && !self.is_mute => "streaming",
            Phase::Receiving if is_late => "full",
            _ => return None,
        };
        Some(format!("Disconnecting timedout replica ({stage} sync): {}", self.name()))
    }
}

impl State {
    /// Makes a replica of the context's client. `resume` is the id and offset that it has.
    pub(super) fn take_on(
        &mut self,
        cx: &mut Context,
        is_mute: bool,
        resume: Option<(&[u8], u64)>,
    ) {
        cx.update_client_state(|client_state| {
            client_state.flags |= ClientFlags::REPLICA | ClientFlags::NO_REPLIES
        });
        if cx.config().repl_disable_tcp_nodelay {
            process::allow_delayed_sends(cx.client.peer.fd);
        }
        let introduction = cx.client.session.lock().extensions.get().cloned().unwrap_or_default();
        let mut replica = Replica {
            client: Arc::clone(cx.client),
            introduction,
            is_mute,
            phase: Phase::Waiting,
            start_offset: 0,
            acknowledged: 0,
            durable: None,
            heard_ms: cx.now_ms,
            transferred_bytes: 0,
            over_soft_limit_since_ms: None,
        };
        let name = replica.name();
        log::info!("Replica {name} asks for synchronization");
        if let Some(missed) = resume.and_then(|(id, offset)| self.history.after(id, offset)) {
            let id = if replica.introduction.takes_new_id {
                format!(" {}", self.history.id)
            } else {
                String::new()
            };
            self.send(cx.shared, cx.client.address, Arc::new(format!("+CONTINUE{id}\r\n").into()));
            let bytes = self.send_all(cx.shared, cx.client, missed);
            log::info!(
                "Partial resynchronization request from {name} accepted. Sending {bytes} bytes of backlog"
            );
            replica.phase = Phase::Online;
            self.traffic.partial_syncs += 1;
        } else {
            if resume.is_some() {
                log::info!(
                    "Partial resynchronization not accepted: the backlog does not go on from what {name} has"
                );
                self.traffic.refused_partial_syncs += 1;
            }
            self.traffic.full_syncs += 1;
        }
        self.replicas.push(replica);
        if self.history.backlog.is_none() {
            self.history.disown();
            self.history.backlog = Some(Backlog::default());
        }
    }

    fn send_all(&mut self, shared: &ServerHandle, to: &Client, pieces: Vec<SharedBytes>) -> usize {
        let bytes = pieces.iter().map(|piece| piece.len()).sum();
        pieces.into_iter().for_each(|piece| self.send(shared, to.address, piece));
        self.traffic.sent_bytes += bytes as u64;
        bytes
    }

    pub(super) fn index_of(&self, client: &Client) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.client.address == client.address)
    }

    /// Sends a replica what was written since its RDB, and from now on everything.
    pub(super) fn bring_online(&mut self, shared: &ServerHandle, index: usize) {
        let replica = &mut self.replicas[index];
        replica.phase = Phase::Online;
        log::info!("Synchronization with replica {} succeeded", replica.name());
        let missed = self.history.since(replica.start_offset).expect("the backlog holds it");
        let client = Arc::clone(&replica.client);
        self.send_all(shared, &client, missed);
    }

    pub(super) fn record_acknowledgement(
        &mut self,
        cx: &Context,
        offset: u64,
        durable: Option<u64>,
    ) {
        let Some(index) = self.index_of(cx.client) else { return };
        let replica = &mut self.replicas[index];
        replica.acknowledged = replica.acknowledged.max(offset);
        replica.durable = replica.durable.max(durable);
        if replica.has_data() {
            replica.heard_ms = cx.now_ms;
        }
        if replica.phase == Phase::Loading {
            self.bring_online(cx.shared, index);
        }
    }

    pub(super) fn online(&self) -> impl Iterator<Item = &Replica> {
        self.replicas
            .iter()
            .filter(|replica| replica.phase == Phase::Online && replica.client.is_open())
    }

    /// Those that count for `min-replicas-to-write`, if that is in force.
    pub(super) fn healthy_count(&self, cx: &Context) -> Option<usize> {
        let (requested, max_lag) =
            (cx.config().min_replicas_to_write, cx.config().min_replicas_max_lag as i64);
        let is_healthy = |replica: &&Replica| {
            replica.has_data() && registry::seconds_since(cx, replica.heard_ms) <= max_lag
        };
        (requested > 0 && max_lag > 0).then(|| self.replicas.iter().filter(is_healthy).count())
    }

    /// Needs every shard, as does all below.
    pub(super) fn drop_replicas(&mut self, cx: &mut Exclusive) {
        self.replicas.drain(..).for_each(|replica| cleanup::kill_client(cx, &replica.client));
    }

    pub(super) fn check_replicas(&mut self, cx: &mut Exclusive) {
        let offset = self.history.offset;
        self.replicas.retain_mut(|replica| {
            let Some(fault) = replica.fault(cx.config(), offset, cx.now_ms) else { return true };
            log::warn!("{fault}");
            cleanup::kill_client(cx, &replica.client);
            false
        });
        let ttl_ms = (cx.config().repl_backlog_ttl as i64).saturating_mul(1000);
        if !self.replicas.is_empty() || !self.is_feeding() {
            self.last_needed_ms = cx.now_ms;
        } else if ttl_ms > 0 && cx.now_ms - self.last_needed_ms > ttl_ms {
            log::info!(
                "Replication backlog freed after {} seconds without connected replicas.",
                ttl_ms / 1000
            );
            self.history.disown();
            self.history.backlog = None;
        }
    }

    /// Tells replicas that this server is alive. Called once a second.
    pub(super) fn keep_replicas(&mut self, cx: &Context) {
        let is_due = self.seconds.is_multiple_of(cx.config().repl_ping_replica_period);
        // A failover waits, during a pause, for offsets to become equal.
        if is_due && self.is_feeding() && !self.replicas.is_empty() && cx.routing().pause.is_none()
        {
            self.announce(cx.shared, &["PING"]);
        }
        for replica in
            self.replicas.iter().filter(|it| matches!(it.phase, Phase::Waiting | Phase::Spooling))
        {
            self.send(cx.shared, replica.client.address, Arc::new(b"\n".into()));
        }
    }
}
