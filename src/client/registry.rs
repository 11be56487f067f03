//! The client registry, and the fields of CLIENT LIST.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::tracking::PrefixBytes;
use super::{ChannelKind, Client, ClientFlags, Peer, Session, Tracker, TrackingMode};
use crate::command::{Command, CommandTable};
use crate::config::Config;
use crate::db::{Context, ServerHandle};

impl ServerHandle {
    /// Returns the open clients, oldest first.
    pub fn list_open_clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().values().filter(|client| client.is_open()).cloned().collect()
    }
}

impl Client {
    /// Returns the bytes in the client's buffers, queued commands and subscriptions. An argument
    /// counts in full once its length is known.
    pub fn memory_bytes(&self, session: &Session) -> usize {
        let gauges = &self.gauges;
        size_of::<Client>()
            + gauges
                .buffered_input_bytes
                .load(Relaxed)
                .max(gauges.announced_input_bytes.load(Relaxed))
            + gauges.unsent_bytes.load(Relaxed)
            + session.transaction.byte_len()
            + session.subscriptions.byte_len
            + session.watched.as_ref().map_or(0, |watched| watched.byte_len)
            + session.extensions.get::<PrefixBytes>().map_or(0, |bytes| bytes.0)
    }

    /// Returns false once the client is killed, which is before its reactor closes the socket.
    pub fn is_open(&self) -> bool {
        !self.has_ended.load(Relaxed)
    }

    /// Returns whether the client is in a blocking command, or postponed by a pause.
    pub fn is_blocked(&self, session: &Session) -> bool {
        session.waiter.is_some() || self.gauges.is_paused.load(Relaxed)
    }

    #[inline]
    pub fn set_last_command(&self, command: Option<&Command>) {
        self.gauges.last_command.store(command.map_or(0, |command| command.id + 1), Relaxed);
    }

    pub fn last_command(&self, commands: &CommandTable) -> Option<&'static Command> {
        Some(commands.all()[self.gauges.last_command.load(Relaxed).checked_sub(1)?])
    }
}

impl Peer {
    pub fn format_remote_address(&self, config: &Config) -> String {
        format_endpoint(self.tcp.map(|(remote, _)| remote), config)
    }

    pub fn format_local_address(&self, config: &Config) -> String {
        format_endpoint(self.tcp.map(|(_, local)| local), config)
    }
}

fn format_endpoint(address: Option<SocketAddr>, config: &Config) -> String {
    address.map_or_else(|| format!("{}:0", config.unixsocket), |address| address.to_string())
}

impl Tracker {
    /// Returns the id of the client that receives the invalidations: 0 without a redirect, -1
    /// without tracking.
    pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
        tracker.map_or(-1, |tracker| {
            tracker.redirect.as_ref().map_or(0, |target| target.address.id as i64)
        })
    }
}

fn get_tracker<'a>(cx: &'a Context, client: &Client) -> Option<&'a Tracker> {
    cx.global().trackers.by_client.get(&client.address.id)
}

/// Returns the whole clock seconds since `then_ms`, as Redis counts them.
pub fn seconds_since(cx: &Context, then_ms: i64) -> i64 {
    (cx.now_ms / 1000 - then_ms / 1000).max(0)
}

fn format_flags(cx: &Context, client: &Client, session: &Session) -> String {
    let has = |flag| session.client_state.flags.contains(flag);
    let tracker = get_tracker(cx, client);
    let letters = [
        ('O', has(ClientFlags::MONITOR)),
        ('S', has(ClientFlags::REPLICA)),
        ('M', has(ClientFlags::REPLAY)),
        ('P', has(ClientFlags::SUBSCRIBED)),
        ('x', has(ClientFlags::IN_MULTI)),
        ('b', client.is_blocked(session)),
        ('t', has(ClientFlags::TRACKING)),
        ('R', tracker.is_some_and(|tracker| tracker.is_redirect_broken.load(Relaxed))),
        ('B', tracker.is_some_and(|tracker| tracker.mode == TrackingMode::Broadcast)),
        ('d', session.watched.as_ref().is_some_and(|watched| watched.is_dirty(cx.horizon_ms))),
        ('c', has(ClientFlags::CLOSING)),
        ('U', client.peer.tcp.is_none()),
        ('r', has(ClientFlags::READ_FROM_REPLICA)),
        ('e', has(ClientFlags::NO_EVICT)),
        ('T', has(ClientFlags::NO_TOUCH)),
    ];
    let letters: String =
        letters.iter().filter(|(_, is_set)| *is_set).map(|(letter, _)| letter).collect();
    if letters.is_empty() { "N".into() } else { letters }
}

/// Returns the client's line in CLIENT LIST. Redis's fields for fixed buffers are 0.
pub fn describe_client(cx: &Context, client: &Client, argument_bytes: usize) -> String {
    let command = client.last_command(cx.shared.commands);
    let (session, gauges) = (&*client.session.lock(), &client.gauges);
    let (client_state, text) = (session.client_state, String::from_utf8_lossy);
    let [channels, patterns, shard_channels] =
        ChannelKind::ALL.map(|kind| session.subscriptions.of(kind).len());
    let queued = client_state
        .flags
        .contains(ClientFlags::IN_MULTI)
        .then(|| session.transaction.command_count() as i64);
    let (input_bytes, output_bytes) =
        (gauges.buffered_input_bytes.load(Relaxed), gauges.unsent_bytes.load(Relaxed));
    let parsed_bytes = gauges.parsed_input_bytes.load(Relaxed).min(input_bytes);
    let queued_bytes = session.transaction.byte_len();
    let user = cx.routing().acl.user_by_id(client_state.user);
    let fields: &[(&str, &dyn std::fmt::Display)] = &[
        ("id", &client.address.id),
        ("addr", &client.peer.format_remote_address(cx.config())),
        ("laddr", &client.peer.format_local_address(cx.config())),
        ("fd", &client.peer.fd),
        ("name", &text(&session.name)),
        ("age", &seconds_since(cx, client.connected_ms)),
        ("idle", &seconds_since(cx, gauges.last_active_ms.load(Relaxed))),
        ("flags", &format_flags(cx, client, session)),
        ("db", &client_state.db),
        ("sub", &channels),
        ("psub", &patterns),
        ("ssub", &shard_channels),
        ("multi", &queued.unwrap_or(-1)),
        ("watch", &session.watched.as_ref().map_or(0, |watched| watched.key_count())),
        ("qbuf", &(input_bytes - parsed_bytes)),
        ("qbuf-free", &0),
        ("argv-mem", &(argument_bytes + parsed_bytes)),
        ("multi-mem", &queued_bytes),
        ("rbs", &0),
        ("rbp", &0),
        ("obl", &0),
        ("oll", &usize::from(output_bytes > 0)),
        ("omem", &output_bytes),
        ("omem-shared", &gauges.get_output_bytes().0),
        ("omem-unshared", &gauges.get_output_bytes().1),
        ("tot-mem", &client.memory_bytes(session)),
        ("events", &if output_bytes > 0 { "rw" } else { "r" }),
        ("cmd", &command.map_or("NULL", |command| command.name)),
        ("user", &text(user.map_or(&[], |user| user.name()))),
        ("redir", &Tracker::redirect_id(get_tracker(cx, client))),
        ("resp", &(client_state.protocol as u8)),
        ("lib-name", &text(&session.library_name)),
        ("lib-ver", &text(&session.library_version)),
        ("io-thread", &client.address.reactor),
        ("tot-net-in", &gauges.bytes_in.load(Relaxed)),
        ("tot-net-out", &gauges.bytes_out.load(Relaxed)),
        ("tot-cmds", &gauges.commands.load(Relaxed)),
        ("read-events", &gauges.reads.load(Relaxed)),
        ("avg-pipeline-len-sum", &gauges.requests.load(Relaxed)),
        ("avg-pipeline-len-cnt", &gauges.batches.load(Relaxed)),
    ];
    fields.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}
