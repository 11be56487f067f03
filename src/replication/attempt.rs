//! One attempt to synchronise with a master, on a thread of its own.
//!
//! It changes the server only through [`Attempt::in_order`], so one that has been called off changes
//! nothing more, however long its thread goes on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use parking_lot::Mutex;

use super::history::{History, parse_id};
use super::wire::Wire;
use super::{Replication, download, spawn};
use crate::client::{Client, ClientFlags, ClientState};
use crate::config::Config;
use crate::db::{Context, Exclusive, ServerHandle, Task};
use crate::persistence::Loading;

/// The newest Valkey whose RDB this server reads. Told nothing, Valkey refuses to send what Redis 7.2
/// cannot hold.
const VALKEY_VERSION: &str = "9.0.0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Connecting,
    Handshake,
    /// Receiving an RDB, whose length is known or else zero.
    Transfer {
        total_bytes: u64,
    },
}

pub struct Attempt {
    pub shared: Arc<ServerHandle>,
    pub master: (String, u16),
    /// The id and offset to go on from.
    resume: Option<(String, u64)>,
    /// The master is still a replica of this server, and is to take over.
    is_failover: bool,
    pub activity: Mutex<Activity>,
    pub read_bytes: AtomicU64,
    pub last_read_ms: AtomicI64,
    /// An RDB is being loaded beside the data, which are still served.
    pub is_loading_aside: AtomicBool,
    /// The connection broke in the middle of an RDB.
    pub was_cut_off: AtomicBool,
    /// The master has started to send an RDB, and this server has yet to install it.
    pub has_begun_loading: AtomicBool,
    is_loading: AtomicBool,
    is_called_off: AtomicBool,
}

impl Attempt {
    pub fn start(cx: &Context, history: &History, is_failover: bool) -> Arc<Attempt> {
        let attempt = Arc::new(Attempt {
            shared: Arc::clone(cx.shared),
            master: cx.config().replicaof.clone().expect("a replica has a master"),
            resume: history.backlog.is_some().then(|| (history.id.clone(), history.offset)),
            is_failover,
            activity: Activity::Connecting.into(),
            read_bytes: 0.into(),
            last_read_ms: cx.now_ms.into(),
            is_loading_aside: false.into(),
            was_cut_off: false.into(),
            has_begun_loading: false.into(),
            is_loading: false.into(),
            is_called_off: false.into(),
        });
        let running = Arc::clone(&attempt);
        spawn("sync-master", move || running.run());
        attempt
    }

    pub fn call_off(&self, cx: &mut Exclusive) {
        self.is_called_off.store(true, SeqCst);
        self.end_loading(cx);
    }

    pub fn has_part_of(&self, id: &str) -> bool {
        self.resume.as_ref().is_some_and(|(own, _)| own == id)
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_called_off.load(SeqCst) { Err(io::Error::other("called off")) } else { Ok(()) }
    }

    /// Runs `work` holding every shard, unless the attempt has been called off by then.
    pub fn in_order<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Exclusive, &Attempt) -> T + Send + 'static,
    ) -> io::Result<T> {
        let ((sender, result), attempt) = (crossbeam_channel::bounded(1), Arc::clone(self));
        self.shared.submit(Task::exclusive(move |cx| {
            let _ = sender.send(attempt.check().map(|()| work(cx, &attempt)));
        }));
        result.recv().expect("every task is run")
    }

    pub fn begin_loading(&self, cx: &mut Exclusive, total_bytes: u64) -> Arc<Loading> {
        let loading = Arc::new(Loading::new(total_bytes));
        self.is_loading.store(true, Relaxed);
        cx.shared.services.persistence.begin_loading(cx, Arc::clone(&loading));
        loading
    }

    pub fn end_loading(&self, cx: &mut Exclusive) {
        if self.is_loading.swap(false, Relaxed) {
            cx.shared.services.persistence.end_loading(cx);
        }
    }

    fn run(self: Arc<Self>) {
        let (host, port) = &self.master;
        log::info!("Connecting to MASTER {}:{port}", host.escape_debug());
        let Err(error) = self.synchronize(&self.shared.routing().config) else { return };
        let _ = self.in_order(move |cx, attempt| {
            match error.kind() {
                io::ErrorKind::TimedOut => log::warn!("Timeout connecting to the MASTER..."),
                _ => log::warn!("Cannot synchronize with the MASTER: {error}"),
            }
            let state = &mut *cx.shared.services.replication.lock_current_state(cx);
            state.attempt_failed(cx, attempt, &error);
            state.abort_failover(cx, "Failover target rejected psync request");
            state.update_routing(cx);
        });
    }

    fn synchronize(self: &Arc<Self>, config: &Config) -> io::Result<()> {
        let mut wire = Wire::connect(self, config)?;
        log::info!("MASTER <-> REPLICA sync started");
        *self.activity.lock() = Activity::Handshake;
        introduce(&mut wire, config)?;
        let (id, next) =
            self.resume.as_ref().map_or(("?", -1), |(id, offset)| (id, *offset as i64 + 1));
        let psync = ["PSYNC", id, &next.to_string(), "FAILOVER"];
        let answer = wire.ask(&psync[..3 + usize::from(self.is_failover)])?;
        let unexpected = || io::Error::other(format!("it answers PSYNC with: {answer}"));
        let id = |word: &str| parse_id(word.as_bytes()).ok_or_else(unexpected);
        match answer.split(' ').collect::<Vec<_>>()[..] {
            ["+CONTINUE"] if self.resume.is_some() => self.go_on(None)?,
            ["+CONTINUE", new_id] if self.resume.is_some() => self.go_on(Some(id(new_id)?))?,
            ["+FULLRESYNC", new_id, offset] => {
                let offset = offset
                    .parse()
                    .ok()
                    .filter(|&offset| offset < 1 << 62)
                    .ok_or_else(unexpected)?;
                let new_id = id(new_id)?;
                log::info!("Full resync from master: {new_id}:{offset}");
                self.in_order(|cx, _| {
                    cx.shared.services.replication.state.lock().end_failover(cx)
                })?;
                download::full_sync(self, &mut wire, new_id, offset)?;
            }
            _ => return Err(unexpected()),
        }
        self.hand_over(wire)
    }

    fn go_on(self: &Arc<Self>, new_id: Option<String>) -> io::Result<()> {
        log::info!("Successful partial resynchronization with master.");
        log::info!("MASTER <-> REPLICA sync: Master accepted a Partial Resynchronization.");
        self.in_order(|cx, _| {
            let state = &mut *cx.shared.services.replication.state.lock();
            state.end_failover(cx);
            if let Some(id) = new_id.filter(|id| *id != state.history.id) {
                log::info!("Master replication ID changed to {id}");
                state.history.branch(id);
                state.drop_replicas(cx);
            }
        })
    }

    /// Makes the master a client.
    fn hand_over(self: &Arc<Self>, wire: Wire) -> io::Result<()> {
        let (replication, attempt) = (&self.shared.services.replication, Arc::clone(self));
        let db = replication.state.lock().history.db;
        let client_state = ClientState {
            db,
            flags: ClientFlags::MASTER | ClientFlags::REPLAY | ClientFlags::NO_REPLIES,
            ..ClientState::default()
        };
        let greeter = Box::new(move |master: &Arc<Client>| {
            let shared = &attempt.shared;
            let state = &mut *shared.services.replication.state.lock();
            let Some(link) = state.link.as_mut().filter(|_| attempt.check().is_ok()) else {
                return false;
            };
            state.link_statistics.count_connection(link.down_since_ms, master.connected_ms);
            state.faults.reason = None;
            link.come_up(Arc::clone(master));
            Replication::acknowledge_soon(shared);
            true
        });
        (replication.adopt)(&self.shared, wire.into_socket(), client_state, greeter)
    }
}

fn introduce(wire: &mut Wire, config: &Config) -> io::Result<()> {
    let pong = wire.ask(&["PING"])?;
    if !["+", "-NOAUTH", "-NOPERM", "-ERR operation not permitted"]
        .iter()
        .any(|start| pong.starts_with(start))
    {
        return Err(io::Error::other(format!("it answers PING with: {pong}")));
    }
    if !config.masterauth.is_empty() {
        let mut words = vec![b"AUTH", config.masteruser.as_bytes(), &config.masterauth];
        words.retain(|word| !word.is_empty());
        let answer = wire.ask(&words)?;
        if answer.starts_with('-') {
            return Err(io::Error::other(format!("Unable to AUTH to MASTER: {answer}")));
        }
    }
    let port = match config.replica_announce_port {
        0 if config.tls_replication && config.tls_port != 0 => config.tls_port,
        0 => config.port,
        announced => announced,
    };
    // A master may refuse what it does not know.
    wire.ask(&["REPLCONF", "listening-port", &port.to_string()])?;
    if !config.replica_announce_ip.is_empty() {
        wire.ask(&["REPLCONF", "ip-address", &config.replica_announce_ip])?;
    }
    wire.ask(&["REPLCONF", "capa", "eof", "capa", "psync2", "capa", "rutile"])?;
    wire.ask(&["REPLCONF", "version", VALKEY_VERSION]).map(drop)
}
