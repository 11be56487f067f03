//! The thread that carries the machine's packets. Each turn reads, lets the machine think, saves,
//! and only then sends. It holds the machine's lock for no I/O, and never waits for a shard.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mio::{Events, Poll, Token, Waker};
use parking_lot::Mutex;

use super::machine::{LinkId, Machine, Ms, Output, TICK_MS, Unsaved};
use super::packet::{Malformed, Packet};
use super::{Cluster, messages};
use crate::config::Config;
use crate::db::ServerHandle;
use crate::transport::socket::{self, Socket};
use crate::transport::tls::Tls;

/// For the listeners and the waker. Any other token is a [`LinkId`].
const NEWS: Token = Token(0);
const MAX_ACCEPTS_PER_TURN: usize = 256;
const MAX_KEPT_BUFFER_BYTES: usize = 64 << 10;
const MAX_LOOKUPS: usize = 8;

struct Connection {
    socket: Socket,
    output: Vec<u8>,
    sent: usize,
}

pub struct Bus {
    poll: Poll,
    listeners: Vec<socket2::Socket>,
    connections: HashMap<LinkId, Connection>,
    /// Links that may have something to read or write.
    active: HashSet<LinkId>,
    /// Links that have ended, of which the machine has yet to hear.
    broken: Vec<LinkId>,
    overflowed_links: u64,
    /// With the configuration that it was loaded from.
    tls: Option<(Arc<Config>, Option<Tls>)>,
    names: Arc<Mutex<Names>>,
}

/// Host names that nodes announce in place of an address.
#[derive(Default)]
struct Names {
    known: HashMap<Arc<str>, IpAddr>,
    asked: HashSet<Arc<str>>,
}

/// What a turn has read.
#[derive(Default)]
struct Input {
    accepted: Vec<(socket2::Socket, [Arc<str>; 2])>,
    packets: Vec<(LinkId, Packet)>,
    malformed_types: Vec<u16>,
}

impl Bus {
    pub fn new(listeners: Vec<socket2::Socket>) -> io::Result<(Bus, Waker)> {
        let poll = Poll::new()?;
        listeners
            .iter()
            .try_for_each(|listener| socket::register_source(poll.registry(), listener, NEWS))?;
        let waker = Waker::new(poll.registry(), NEWS)?;
        let (connections, active, broken, overflowed_links, tls, names) = Default::default();
        Ok((
            Bus { poll, listeners, connections, active, broken, overflowed_links, tls, names },
            waker,
        ))
    }

    pub fn run(mut self, shared: &Arc<ServerHandle>) {
        let (cluster, mut events) = (Cluster::of(shared), Events::with_capacity(1024));
        let (mut next_tick_ms, mut wait_ms): (Ms, Ms) = (0, 0);
        loop {
            // The one failure to expect is a signal, after which there are no events.
            let _ = self.poll.poll(&mut events, Some(Duration::from_millis(wait_ms.max(0) as u64)));
            cluster.sleep_if_asked();
            let config = Arc::clone(&shared.routing().config);
            let is_tick = cluster.now_ms() >= next_tick_ms;
            let input = self.read(&events, is_tick, &config);
            let published = cluster.outgoing.lock().take_some();

            let mut machine = cluster.lock();
            self.feed(&mut machine, input, &config);
            published.into_iter().for_each(|message| machine.publish(message));
            if is_tick {
                for (id, link) in &mut machine.links {
                    link.unsent_bytes =
                        self.connections.get(id).map_or(0, |it| it.output.len() - it.sent);
                }
                machine.tick();
                next_tick_ms = machine.now + TICK_MS;
            }
            machine.settle();
            let (outputs, is_catching_up) =
                (std::mem::take(&mut machine.outputs), machine.is_catching_up());
            let has_news = machine.has_news || is_catching_up;
            // News waits for a tick, so that a burst of it is written once.
            cluster.save_or_exit(machine, if is_tick { Unsaved::News } else { Unsaved::Promise });

            if has_news {
                cluster.request_catch_up(shared);
            }
            outputs.into_iter().for_each(|output| self.carry_out(output, shared, &config));
            self.write(&config);
            let is_busy = !self.active.is_empty()
                || !self.broken.is_empty()
                || !cluster.outgoing.lock().is_empty();
            wait_ms = if is_busy { 0 } else { next_tick_ms - cluster.now_ms() };
            wait_ms = wait_ms.min(if is_catching_up { 1 } else { TICK_MS });
        }
    }

    fn read(&mut self, events: &Events, is_tick: bool, config: &Config) -> Input {
        let mut input = Input::default();
        // Ticks also retry an accept that failed for want of file descriptors.
        if is_tick || events.iter().any(|event| event.token() == NEWS) {
            for listener in &self.listeners {
                let accepted =
                    std::iter::from_fn(|| listener.accept().ok()).take(MAX_ACCEPTS_PER_TURN);
                input.accepted.extend(accepted.filter_map(|(stream, remote)| {
                    let hosts = [host_of(&remote)?, host_of(&stream.local_addr().ok()?)?];
                    Some((stream, hosts))
                }));
            }
        }
        for event in events {
            if let Some(connection) = self.connections.get_mut(&event.token().0) {
                connection.socket.is_readable |= event.is_readable() || event.is_error();
                self.active.insert(event.token().0);
            }
        }
        for &id in &self.active {
            if let Some(connection) = self.connections.get_mut(&id)
                && let Err(error) = connection.read(id, config.tls_cluster, &mut input)
            {
                log::trace!("A cluster link has ended: {error}");
                self.broken.push(id);
            }
        }
        input
    }

    fn feed(&mut self, machine: &mut Machine, input: Input, config: &Arc<Config>) {
        for (stream, [remote, local]) in input.accepted {
            let id = machine.accept(remote, local);
            if socket::configure_stream(&stream, config)
                .and_then(|()| self.add_accepted(id, stream, config))
                .is_err()
            {
                machine.close(id);
            }
        }
        input.packets.into_iter().for_each(|(id, packet)| machine.receive(id, packet));
        input.malformed_types.into_iter().for_each(|number| machine.stats.count_received(number));
        self.broken.drain(..).for_each(|id| machine.close(id));
        machine.stats.overflowed_links += std::mem::take(&mut self.overflowed_links);
    }

    fn require_tls(&mut self, config: &Arc<Config>) -> io::Result<Option<&Tls>> {
        config
            .tls_cluster
            .then(|| self.tls(config).ok_or(ErrorKind::Unsupported.into()))
            .transpose()
    }

    fn add_accepted(
        &mut self,
        id: LinkId,
        stream: socket2::Socket,
        config: &Arc<Config>,
    ) -> io::Result<()> {
        let session = self.require_tls(config)?.map(Tls::accept_peer).transpose()?;
        self.add(id, Socket::new(stream, session))
    }

    fn add(&mut self, id: LinkId, socket: Socket) -> io::Result<()> {
        socket.register_source(self.poll.registry(), Token(id))?;
        self.connections.insert(id, Connection { socket, output: Vec::new(), sent: 0 });
        Ok(())
    }

    fn tls(&mut self, config: &Arc<Config>) -> Option<&Tls> {
        self.tls.take_if(|(old, tls)| old.tls_changes != config.tls_changes || tls.is_none());
        let load = || {
            Tls::load(config)
                .inspect_err(|cause| log::debug!("Cluster bus: {cause}"))
                .ok()
                .flatten()
        };
        self.tls.get_or_insert_with(|| (Arc::clone(config), load())).1.as_ref()
    }

    fn carry_out(&mut self, output: Output, shared: &ServerHandle, config: &Arc<Config>) {
        match output {
            Output::Connect(id, host, port) => {
                let dialled =
                    self.resolve(&host).ok_or(ErrorKind::NotFound.into()).and_then(|ip| {
                        let tls = self.require_tls(config)?;
                        let socket = Socket::connect(
                            SocketAddr::new(ip, port),
                            &ip.to_string(),
                            tls,
                            config,
                        )?;
                        self.add(id, socket)
                    });
                self.broken.extend(dialled.is_err().then_some(id));
            }
            Output::Send(ids, packet) => {
                for id in ids {
                    if let Some(connection) = self.connections.get_mut(&id) {
                        packet.encode(config.tls_cluster, &mut connection.output);
                        self.active.insert(id);
                    }
                }
            }
            Output::Close(id) => drop(self.connections.remove(&id)),
            Output::Deliver(message) => messages::deliver(shared, message),
        }
    }

    /// A name is looked up in the background at every use, and its last answer is used meanwhile.
    fn resolve(&self, host: &Arc<str>) -> Option<IpAddr> {
        if let Ok(ip) = host.parse() {
            return Some(ip);
        }
        let mut names = self.names.lock();
        if names.asked.len() < MAX_LOOKUPS && names.asked.insert(Arc::clone(host)) {
            let (shared, name) = (Arc::clone(&self.names), Arc::clone(host));
            let lookup = std::thread::Builder::new().name("resolver".into()).spawn(move || {
                let ip = socket::resolve_host(&name);
                let mut names = shared.lock();
                names.asked.remove(&name);
                names.known.extend(ip.map(|ip| (name, ip)));
            });
            if lookup.is_err() {
                names.asked.remove(host);
            }
        }
        names.known.get(host).copied()
    }

    fn write(&mut self, config: &Config) {
        let limit = config.cluster_link_sendbuf_limit;
        self.active.retain(|&id| {
            let Some(connection) = self.connections.get_mut(&id) else { return false };
            match connection.write() {
                Ok(unsent) if limit == 0 || unsent <= limit => return connection.socket.is_readable,
                Ok(unsent) => {
                    log::warn!("Freeing a cluster link with {unsent} unsent bytes: over the send buffer limit");
                    self.overflowed_links += 1;
                }
                Err(error) => log::trace!("A cluster link has ended: {error}"),
            }
            self.broken.push(id);
            false
        });
    }
}

impl Connection {
    fn read(&mut self, id: LinkId, is_tls: bool, turn: &mut Input) -> io::Result<()> {
        self.socket.read()?;
        let (input, mut used) = (&mut self.socket.input, 0);
        while let Some((packet, len)) =
            Packet::decode(&input[used..], is_tls).map_err(|Malformed| {
                log::warn!("Closing a cluster link on which a malformed packet came");
                turn.malformed_types.extend(Packet::type_number_in(&input[used..]));
                io::Error::from(ErrorKind::InvalidData)
            })?
        {
            turn.packets.push((id, packet));
            used += len;
        }
        input.drain(..used);
        if input.is_empty() {
            input.shrink_to(MAX_KEPT_BUFFER_BYTES);
        }
        Ok(())
    }

    /// Returns how much is left.
    fn write(&mut self) -> io::Result<usize> {
        self.sent += self.socket.write(&self.output[self.sent..])?;
        if self.sent > self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.sent));
            self.output.shrink_to(MAX_KEPT_BUFFER_BYTES.max(2 * self.output.len()));
        }
        Ok(self.output.len() - self.sent)
    }
}

fn host_of(address: &socket2::SockAddr) -> Option<Arc<str>> {
    Some(address.as_socket()?.ip().to_canonical().to_string().into())
}
