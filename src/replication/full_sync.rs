//! Sending a snapshot to the replicas that wait for one, from a thread of its own.

use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::history::random_id;
use super::replicas::{Filter, Phase, Replica, ReplicaHandshake};
use super::{Replication, State, spawn};
use crate::client::{Client, cleanup};
use crate::config::Config;
use crate::db::{Delivery, Exclusive, ServerHandle, SnapshotControl, Task};
use crate::persistence::Snapshot;

/// How far the writer may be ahead of the slowest socket.
const WINDOW_BYTES: usize = 4 << 20;
const PIECES_PER_WINDOW: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// Replicas that agree on this can share a snapshot.
#[derive(Clone, Copy, PartialEq)]
struct Order {
    is_diskless: bool,
    filter: Filter,
    is_for_valkey: bool,
}

impl Replica {
    pub fn is_diskless(&self, config: &Config) -> bool {
        config.repl_diskless_sync && self.introduction.takes_end_mark
    }

    fn order(&self, config: &Config, must_spool: bool) -> Order {
        let ReplicaHandshake { filter, reads_valkey_format, is_rutile, .. } = self.introduction;
        Order {
            is_diskless: self.is_diskless(config) && !must_spool,
            filter,
            is_for_valkey: reads_valkey_format && !is_rutile,
        }
    }
}

impl Replication {
    /// Starts a full sync if one is due. Needs every shard, outside any transaction.
    pub(super) fn start_full_sync(&self, cx: &mut Exclusive) {
        let config = Arc::clone(&cx.routing().config);
        let Some(order @ Order { is_diskless, filter, is_for_valkey }) =
            self.state.lock().due_order(&config, cx.now_ms)
        else {
            return;
        };
        let snapshot = match filter {
            Filter::Everything => Snapshot::begin_for(cx, is_for_valkey),
            _ => Some(Snapshot::without_keys(cx, filter == Filter::Functions)),
        };
        let Some(snapshot) = snapshot else { return };
        log::info!(
            "Starting BGSAVE for SYNC with target: {}",
            if is_diskless { "replicas sockets" } else { "disk" }
        );
        let state = &mut *self.lock_current_state(cx);
        let (offset, mut recipients) = (state.history.offset, Vec::new());
        let greeting =
            Arc::new(format!("+FULLRESYNC {} {offset}\r\n", state.history.id).into_bytes());
        for index in 0..state.replicas.len() {
            let replica = &mut state.replicas[index];
            if replica.phase == Phase::Waiting
                && replica.order(&config, state.must_spool_next_sync) == order
            {
                replica.phase = if is_diskless { Phase::Receiving } else { Phase::Spooling };
                (replica.start_offset, replica.heard_ms) = (offset, cx.now_ms);
                let client = Arc::clone(&replica.client);
                if !replica.is_mute {
                    state.send(cx.shared, client.address, Arc::clone(&greeting));
                }
                recipients.push(client);
            }
        }
        (state.has_selected, state.must_spool_next_sync) = (false, false);
        snapshot.control.is_remote.store(is_diskless, Relaxed);
        cx.shared.services.persistence.transfers.fetch_add(1, Relaxed);
        let transfer = Transfer::new(Arc::clone(cx.shared), &config, recipients);
        spawn("full-sync", move || transfer.run(snapshot, is_diskless, &config));
    }
}

impl State {
    /// Their snapshot would keep the old data alive, only for them to be flushed there too.
    pub(super) fn abandon_full_syncs(&mut self, cx: &mut Exclusive) {
        let is_syncing = |it: &mut Replica| matches!(it.phase, Phase::Spooling | Phase::Receiving);
        for replica in self.replicas.extract_if(.., is_syncing) {
            log::info!("Abandoning the full sync of replica {}, after FLUSHALL", replica.name());
            cleanup::kill_client(cx, &replica.client);
        }
    }

    fn due_order(&self, config: &Config, now_ms: i64) -> Option<Order> {
        let waiting =
            || self.replicas.iter().filter(|it| it.phase == Phase::Waiting && it.client.is_open());
        let is_enough = (1..=waiting().count()).contains(&config.repl_diskless_sync_max_replicas);
        waiting().find_map(|replica| {
            let order = replica.order(config, self.must_spool_next_sync);
            let has_waited =
                now_ms - replica.heard_ms >= config.repl_diskless_sync_delay as i64 * 1000;
            (!order.is_diskless || has_waited || is_enough).then_some(order)
        })
    }
}

/// Writes to several replicas at the pace of the slowest. It fails once all have gone.
struct Transfer {
    shared: Arc<ServerHandle>,
    /// Each with the count of bytes sent at which it will have all that was posted.
    recipients: Vec<(Arc<Client>, u64)>,
    window_bytes: usize,
    piece: Vec<u8>,
    /// Set while a snapshot waits for the sockets.
    snapshot_control: Option<Arc<SnapshotControl>>,
}

impl Transfer {
    fn new(shared: Arc<ServerHandle>, config: &Config, clients: Vec<Arc<Client>>) -> Transfer {
        let limit = config.replica_output_limit();
        let limits = [limit.hard_bytes, limit.soft_bytes].into_iter().filter(|&bytes| bytes > 0);
        let window_bytes = limits.fold(WINDOW_BYTES, |least, bytes| least.min(bytes / 2)).max(4096);
        let start = |client: Arc<Client>| {
            let sent_bytes = client.gauges.bytes_out.load(Relaxed);
            (client, sent_bytes)
        };
        Transfer {
            shared,
            recipients: clients.into_iter().map(start).collect(),
            window_bytes,
            piece: Vec::new(),
            snapshot_control: None,
        }
    }

    fn run(mut self, snapshot: Snapshot, is_diskless: bool, config: &Config) {
        let sent = if is_diskless { self.stream(snapshot) } else { self.spool(snapshot, config) };
        if let Err(error) = &sent {
            // A file takes the snapshot at the disk's speed, however slow the replica is.
            self.shared.services.replication.state.lock().must_spool_next_sync =
                error.kind() == io::ErrorKind::OutOfMemory;
            log::warn!("Background transfer error: {error}");
        }
        let Transfer { shared, recipients, .. } = self;
        shared.services.persistence.transfers.fetch_sub(1, Relaxed);
        shared.submit(Task::exclusive(move |cx| {
            recipients
                .iter()
                .filter(|_| sent.is_err())
                .for_each(|(client, _)| cleanup::kill_client(cx, client));
            cx.shared.services.replication.update_state(cx);
        }));
    }

    fn stream(&mut self, mut snapshot: Snapshot) -> io::Result<()> {
        log::info!("Background RDB transfer started by pid {}", std::process::id());
        let mark = random_id();
        write!(self, "$EOF:{mark}\r\n")?;
        self.snapshot_control = Some(Arc::clone(&snapshot.control));
        snapshot.write_to(self)?;
        self.snapshot_control = None;
        self.flush()?;
        let count = self.recipients.iter().filter(|(client, _)| client.is_open()).count();
        log::info!("Diskless rdb transfer, done reading from pipe, {count} replicas still up.");
        self.finish(mark.as_bytes(), Phase::Loading)
    }

    /// For those who must be told the length first. The file has no name, so none is left behind.
    fn spool(&mut self, mut snapshot: Snapshot, config: &Config) -> io::Result<()> {
        let mut file = tempfile::tempfile_in(&config.dir)?;
        let mut sink = Spool { file: BufWriter::new(&file), recipients: &self.recipients };
        snapshot.write_to(&mut sink)?;
        sink.flush()?;
        drop((sink, snapshot));
        self.for_each_replica(|state, index| state.replicas[index].phase = Phase::Receiving);
        write!(self, "${}\r\n", file.stream_position()?)?;
        file.rewind()?;
        io::copy(&mut io::BufReader::with_capacity(self.chunk_bytes(), file), self)?;
        self.finish(b"", Phase::Online)
    }

    fn finish(&mut self, ending: &[u8], next: Phase) -> io::Result<()> {
        self.flush()?;
        let (shared, ending) = (Arc::clone(&self.shared), Arc::new(ending.to_vec()));
        self.for_each_replica(|state, index| {
            let address = state.replicas[index].client.address;
            state.send(&shared, address, Arc::clone(&ending));
            match next {
                _ if state.replicas[index].introduction.wants_only_rdb => {
                    state.deliver(&shared, address, Delivery::Disconnect)
                }
                Phase::Online => state.bring_online(&shared, index),
                _ => state.replicas[index].phase = next,
            }
        });
        log::info!("Background RDB transfer terminated with success");
        Ok(())
    }

    fn for_each_replica(&self, mut visit: impl FnMut(&mut State, usize)) {
        let state = &mut *self.shared.services.replication.state.lock();
        for (client, _) in &self.recipients {
            state.index_of(client).into_iter().for_each(|index| visit(state, index));
        }
    }

    fn chunk_bytes(&self) -> usize {
        self.window_bytes / PIECES_PER_WINDOW
    }
}

fn check_anyone_waits(recipients: &[(Arc<Client>, u64)]) -> io::Result<()> {
    match recipients.iter().any(|(client, _)| client.is_open()) {
        true => Ok(()),
        false => Err(io::Error::other("the last replica has gone")),
    }
}

impl Write for Transfer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.chunk_bytes() - self.piece.len();
        let taken = room.min(bytes.len());
        self.piece.reserve_exact(room);
        self.piece.extend_from_slice(&bytes[..taken]);
        if taken == room {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let window_bytes = self.window_bytes as u64;
        let is_behind = |(client, posted): &(Arc<Client>, u64)| {
            client.is_open() && client.gauges.bytes_out.load(Relaxed) + window_bytes < *posted
        };
        while self.recipients.iter().any(is_behind) {
            self.snapshot_control.iter().try_for_each(|control| control.check())?;
            std::thread::sleep(POLL_INTERVAL);
        }
        let piece = Arc::new(std::mem::take(&mut self.piece));
        self.recipients.iter_mut().for_each(|(_, posted)| *posted += piece.len() as u64);
        self.for_each_replica(|state, index| {
            state.send(&self.shared, state.replicas[index].client.address, Arc::clone(&piece));
            state.traffic.sent_bytes += piece.len() as u64;
        });
        check_anyone_waits(&self.recipients)
    }
}

/// A file that is given up once no one waits for it.
struct Spool<'a> {
    file: BufWriter<&'a std::fs::File>,
    recipients: &'a [(Arc<Client>, u64)],
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_anyone_waits(self.recipients).and_then(|()| self.file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        check_anyone_waits(self.recipients).and_then(|()| self.file.flush())
    }
}
