//! The event loop: one thread that feeds the machine and the service, and does what they ask.
//!
//! Each turn takes input, saves, and only then lets anything out.

mod children;
mod links;
mod resolver;
mod socket;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::{Events, Poll, Token, Waker};
use rustix::time::{ClockId, clock_gettime};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::machine::{Level, LinkId, Ms, Output};
use super::service::Service;
use crate::process::{self, PidFile, Stage};
use crate::resp::Reply;
use crate::transport::listener::{Listener, Transport};
use crate::transport::socket::{Socket, register_source, resolve_host};
use crate::transport::tls::Tls;
use children::Children;
use links::Links;
use resolver::Resolver;

/// Shared by the listeners and the resolver. Every other token is one connection's, for good.
const NEWS: Token = Token(0);
const MAX_ACCEPTS_PER_TURN: usize = 256;
const SIMULATED_CRASH: i32 = 99;

/// Counts time spent suspended, which must bring on TILT, and ignores changes to the date.
pub fn now_ms() -> Ms {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

pub struct Driver {
    service: Service,
    poll: Poll,
    listeners: Vec<Listener>,
    tls: Option<Tls>,
    clients: HashMap<u64, Socket>,
    links: Links,
    resolver: Resolver,
    children: Children,
    last_token: usize,
    next_tick: Ms,
    is_signalled: Arc<AtomicBool>,
}

impl Driver {
    pub fn new(service: Service) -> io::Result<Self> {
        let poll = Poll::new()?;
        let listeners = socket::listen(&service.config)?;
        for listener in &listeners {
            register_source(poll.registry(), &listener.socket, NEWS)?;
        }
        let is_signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        Ok(Driver {
            resolver: Resolver::start(Waker::new(poll.registry(), NEWS)?)?,
            tls: Tls::load(&service.config).map_err(io::Error::other)?,
            service,
            poll,
            listeners,
            clients: HashMap::new(),
            links: Links::default(),
            children: Children::default(),
            last_token: NEWS.0,
            next_tick: 0,
            is_signalled,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        let _pid_file = PidFile::create(&self.service.config);
        self.start()?;
        let mut events = Events::with_capacity(1024);
        while !self.service.is_stopping && !self.is_signalled.load(Ordering::Relaxed) {
            self.wait(&mut events)?;
            self.take_input(&events);
            self.service.save_if_needed();
            for output in self.service.sentinel.take_outputs() {
                self.carry_out(output);
            }
            self.send_replies();
        }
        process::report(&self.service.config, Stage::Stopping);
        if !self.service.config.unixsocket.is_empty() {
            std::fs::remove_file(&self.service.config.unixsocket)?;
        }
        log::warn!("Sentinel is now ready to exit, bye bye...");
        Ok(())
    }

    fn start(&mut self) -> io::Result<()> {
        let sentinel = &mut self.service.sentinel;
        // Resolved before the first client can ask, who would be given a name in place of an IP.
        for host in sentinel.unresolved_hosts() {
            sentinel.resolved(&host, resolve_host(&host));
        }
        sentinel.groups.values().for_each(|group| group.announce_monitoring(&mut sentinel.env));
        self.service.save()?;
        log::info!("Running mode=sentinel, port={}.", self.service.config.port);
        log::info!("Sentinel ID is {}", self.service.sentinel.env.id);
        process::report(&self.service.config, Stage::Ready);
        Ok(())
    }

    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        let has_work = self.links.is_busy() || !self.service.touched.is_empty();
        let timeout_ms = if has_work { 0 } else { (self.next_tick - now_ms()).max(0) };
        match self.poll.poll(events, Some(Duration::from_millis(timeout_ms as u64))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }

    fn take_input(&mut self, events: &Events) {
        let now = now_ms();
        self.service.sentinel.env.now = now;
        // The tick comes first, so that after a stall nothing is acted on before TILT begins.
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.children.reap(&mut self.service.sentinel.env);
            self.next_tick = now + self.service.sentinel.tick();
            self.service.sweep_sessions();
        }
        // Ticks also retry an accept that failed for want of file descriptors.
        if is_tick || events.iter().any(|event| event.token() == NEWS) {
            for listener in 0..self.listeners.len() {
                // Ends at the first error, which is nearly always that nobody else is waiting.
                let _ = (0..MAX_ACCEPTS_PER_TURN).try_for_each(|_| self.accept(listener));
            }
        }
        for (host, ip) in self.resolver.answers.try_iter() {
            self.service.sentinel.resolved(&host, ip);
        }
        for event in events {
            let id = event.token().0 as u64;
            if let Some(client) = self.clients.get_mut(&id) {
                client.is_readable = true;
                self.service.touched.insert(id);
            }
            self.links.wake(event.token());
        }
        self.links.exchange(&mut self.service.sentinel);
        for id in self.service.touched.clone() {
            if self.serve(id).is_err() {
                self.drop_client(id);
            }
        }
    }

    fn watch(&mut self, socket: &Socket) -> io::Result<Token> {
        self.last_token += 1;
        socket.register_source(self.poll.registry(), Token(self.last_token))?;
        Ok(Token(self.last_token))
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let Listener { socket, transport, .. } = &self.listeners[listener];
        let (stream, endpoints) = socket::accept(socket, &self.service.config)?;
        let tls = self.tls.as_ref().filter(|_| *transport == Transport::Tls).map(Tls::accept);
        let mut client = Socket::new(stream, tls.transpose()?);
        let id = self.watch(&client)?.0 as u64;
        if let Err(refusal) = self.service.admit(id, endpoints) {
            self.service.stats.rejected_connections += 1;
            let mut reply = Reply::default();
            reply.error(&refusal);
            return client.write(reply.contiguous()).map(drop);
        }
        self.service.stats.connections += 1;
        self.clients.insert(id, client);
        Ok(())
    }

    fn dial(&mut self, link: LinkId, to: SocketAddr, host: &str) -> io::Result<()> {
        let config = &self.service.config;
        let tls = self.tls.as_ref().filter(|_| config.tls_replication);
        let socket = Socket::connect(to, host, tls, config)?;
        let token = self.watch(&socket)?;
        self.links.insert(link, token, socket);
        Ok(())
    }

    fn serve(&mut self, id: u64) -> io::Result<()> {
        let client = self.clients.get_mut(&id).ok_or(ErrorKind::NotFound)?;
        self.service.stats.input_bytes += client.read()? as u64;
        let used = self.service.serve(id, &client.input);
        client.input.drain(..used);
        let is_flooding = client.input.len() > self.service.config.client_query_buffer_limit;
        if is_flooding { Err(ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    }

    fn send_replies(&mut self) {
        for id in std::mem::take(&mut self.service.touched) {
            let session = self.service.sessions.get_mut(&id);
            let Some((session, client)) = session.zip(self.clients.get_mut(&id)) else { continue };
            let Ok(sent) = client.write(session.output.contiguous()) else {
                self.drop_client(id);
                continue;
            };
            self.service.stats.output_bytes += sent as u64;
            session.discard_sent(sent);
            if session.is_closing && session.output.is_empty() && client.is_flushed() {
                self.drop_client(id);
            } else if client.is_readable || (session.is_waiting && sent > 0) {
                self.service.touched.insert(id);
            }
        }
    }

    fn drop_client(&mut self, id: u64) {
        self.clients.remove(&id);
        self.service.sessions.remove(&id);
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Connect(link, to, host) => {
                if let Err(error) = self.dial(link, to, &host) {
                    log::trace!("Cannot connect to {to}: {error}");
                    self.service.sentinel.env.disconnected(link);
                }
            }
            Output::Send(link, words) => self.links.send(link, &words),
            Output::Close(link) => self.links.close(link),
            Output::Resolve(host) => {
                self.resolver.questions.send(host).expect("the resolver outlives the driver");
            }
            Output::Event { level, kind, detail } => {
                let level = match level {
                    Level::Verbose => log::Level::Debug,
                    Level::Notice => log::Level::Info,
                    Level::Warning => log::Level::Warn,
                };
                log::log!(level, "{kind} {}", detail.replace(char::is_control, " "));
                self.service.publish_event(kind, &detail);
            }
            Output::RunScript(job, argv) => {
                self.children.start(&mut self.service.sentinel.env, job, &argv);
            }
            Output::KillScript(job) => self.children.kill(job),
            Output::Crash => {
                log::warn!("Sentinel CRASH because of SENTINEL simulate-failure");
                std::process::exit(SIMULATED_CRASH);
            }
        }
    }
}
