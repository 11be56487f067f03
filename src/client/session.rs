//! A client's state, apart from its socket and buffers.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::watch::Watched;
use super::{Subscriptions, Waiter};
use crate::command::Command;
use crate::db::Extensions;
use crate::resp::Protocol;
use crate::util::byte_list::ByteList;

pub struct Client {
    pub address: Address,
    pub peer: Peer,
    pub connected_ms: i64,
    /// Never locked across a nested command.
    pub session: Mutex<Session>,
    pub gauges: Gauges,
    /// The client has been killed, or its connection has closed.
    pub has_ended: AtomicBool,
}

/// Called with a new client before any of its commands runs. Returns false to close the connection.
pub type ConnectCallback = Box<dyn FnOnce(&Arc<Client>) -> bool + Send>;

/// Identifies a client's connection. `id` distinguishes it from a later connection in the same
/// `slot`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub id: u64,
    pub slot: u32,
    pub reactor: u16,
}

/// The socket addresses of a connection.
#[derive(Clone, Default)]
pub struct Peer {
    /// The remote and the local address. `None` on a Unix socket.
    pub tcp: Option<(SocketAddr, SocketAddr)>,
    pub fd: i32,
}

impl Peer {
    pub fn is_local(&self) -> bool {
        self.tcp.is_none_or(|(remote, _)| remote.ip().to_canonical().is_loopback())
    }
}

/// Statistics that the client's reactor writes, for CLIENT LIST and INFO.
#[derive(Default)]
pub struct Gauges {
    pub last_active_ms: AtomicI64,
    /// The [`Command::id`] plus one, or zero before the first command.
    pub last_command: AtomicUsize,
    /// Commands that have run, including those in transactions and scripts.
    pub commands: AtomicU64,
    pub reads: AtomicU64,
    /// Requests, and the batches in which they ran.
    pub requests: AtomicU64,
    pub batches: AtomicU64,
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    pub buffered_input_bytes: AtomicUsize,
    /// For an incomplete request: the bytes before its last argument's data, and its minimum total
    /// length.
    pub parsed_input_bytes: AtomicUsize,
    pub announced_input_bytes: AtomicUsize,
    pub unsent_bytes: AtomicUsize,
    /// The part of `unsent_bytes` that refers to stored values or shared messages.
    pub unsent_shared_bytes: AtomicUsize,
    pub is_paused: AtomicBool,
}

impl Gauges {
    /// Returns the unsent bytes that are shared, and those that this client alone holds.
    pub fn get_output_bytes(&self) -> (usize, usize) {
        let unsent_bytes = self.unsent_bytes.load(Relaxed);
        let shared_bytes = self.unsent_shared_bytes.load(Relaxed).min(unsent_bytes);
        (shared_bytes, unsent_bytes - shared_bytes)
    }
}

#[derive(Default)]
pub struct Session {
    pub client_state: ClientState,
    pub name: Vec<u8>,
    pub library_name: Vec<u8>,
    pub library_version: Vec<u8>,
    pub transaction: Transaction,
    pub subscriptions: Subscriptions,
    pub watched: Option<Watched>,
    pub waiter: Option<Arc<Waiter>>,
    pub extensions: Extensions<dyn Any + Send>,
}

/// The part of a session that every command reads. Batches carry a copy.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ClientState {
    pub db: u32,
    /// An [`crate::acl::User::id`].
    pub user: u32,
    pub flags: ClientFlags,
    pub protocol: Protocol,
}

impl ClientState {
    #[inline]
    pub fn db(self) -> usize {
        self.db as usize
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct ClientFlags: u32 {
        const IN_MULTI = 1;
        const SUBSCRIBED = 1 << 1;
        const MONITOR = 1 << 2;
        const TRACKING = 1 << 3;
        /// The peer is a replica of this server.
        const REPLICA = 1 << 4;
        /// The commands come from a master or a journal: keys do not expire, and admission is
        /// skipped.
        const REPLAY = 1 << 5;
        const NO_REPLIES = 1 << 6;
        const NO_TOUCH = 1 << 7;
        const NO_EVICT = 1 << 8;
        const READ_FROM_REPLICA = 1 << 9;
        /// No further command runs, and the connection closes once its replies are sent.
        const CLOSING = 1 << 10;
        const SKIP_REPLY = 1 << 11;
        const ASKING = 1 << 12;
        const CACHING = 1 << 13;
        /// Becomes `SKIP_REPLY` when the running command ends.
        const SKIP_NEXT_REPLY = 1 << 30;
        /// Set only while a command runs: memory exceeded `maxmemory` when it began.
        const OUT_OF_MEMORY = 1 << 23;
        /// The client connected while the default user needed a password, and has not
        /// authenticated.
        const UNAUTHENTICATED = 1 << 24;
        /// The peer is this server's master. `REPLAY` is set too.
        const MASTER = 1 << 25;
    }
}

impl ClientFlags {
    /// Flags that apply only to the next command or transaction.
    pub const ONE_SHOT: Self = Self::SKIP_REPLY.union(Self::ASKING).union(Self::CACHING);
    /// With any of these flags, every command changes the session.
    pub const STATEFUL: Self = Self::ONE_SHOT.union(Self::IN_MULTI).union(Self::REPLICA);
    /// With any of these flags, `maxmemory-clients` does not apply.
    pub const NEVER_EVICTED: Self = Self::NO_EVICT.union(Self::REPLICA).union(Self::REPLAY);
    /// With any of these flags, the global state refers to the client.
    pub const REGISTERED: Self = Self::SUBSCRIBED
        .union(Self::MONITOR)
        .union(Self::TRACKING)
        .union(Self::REPLICA)
        .union(Self::MASTER);
}

/// The commands queued since MULTI.
#[derive(Default)]
pub struct Transaction {
    /// Each command, with its argument count.
    commands: Vec<(&'static Command, usize)>,
    args: ByteList,
    /// A command was rejected while queueing, so EXEC fails.
    pub is_aborted: bool,
}

impl Transaction {
    pub fn push(&mut self, command: &'static Command, args: &[&[u8]]) {
        self.commands.push((command, args.len()));
        self.args.extend(args);
    }

    pub fn command_count(&self) -> usize {
        self.commands.len()
    }

    pub fn byte_len(&self) -> usize {
        self.args.byte_len()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&'static Command, &[&[u8]])) {
        let all = self.args.slices();
        let mut rest = &all[..];
        for &(command, count) in &self.commands {
            visit(command, rest.split_off(..count).expect("pushed together"));
        }
    }
}

impl Client {
    #[inline]
    pub fn count_commands(&self, count: u64) {
        self.gauges.commands.fetch_add(count, Relaxed);
    }

    pub fn new(
        address: Address,
        peer: Peer,
        client_state: ClientState,
        now_ms: i64,
    ) -> Arc<Client> {
        let session = Mutex::new(Session { client_state, ..Session::default() });
        let gauges = Gauges { last_active_ms: now_ms.into(), ..Gauges::default() };
        Arc::new(Client {
            address,
            peer,
            connected_ms: now_ms,
            session,
            gauges,
            has_ended: false.into(),
        })
    }
}
