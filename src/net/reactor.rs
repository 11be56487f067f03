//! One thread's event loop: poll, publish, run, retire, send.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{EventfdFlags, eventfd};

use super::Driver;
use super::epoll::Epoll;
use super::link::Link;
use super::scheduling::SchedulingPolicy;
use super::uring::Uring;
use crate::client::{ClientState, ConnectCallback, Peer};
use crate::db::ServerHandle;
use crate::engine::{Engine, Frontend, Worker};
use crate::transport::socket::Socket;
use crate::transport::tls::Session;
use crate::util::clock::{self, Instant};
use crate::util::waker::Waker;

/// An iteration runs about this many quick commands before it polls the sockets again.
const MAX_ITERATION_WEIGHT: usize = 1024;
/// The minimum weight of one publish-run-retire round.
const MIN_ROUND_WEIGHT: usize = 16;

/// A connected socket that is being handed to a reactor.
pub struct NewConnection {
    pub socket: OwnedFd,
    pub peer: Peer,
    pub mode: ClientState,
    pub tls: Option<Session>,
    /// For an outgoing connection: the callback that receives the client, and the bytes read so
    /// far.
    pub outgoing: Option<(ConnectCallback, Vec<u8>)>,
}

/// The channels through which reactors receive new connections.
#[derive(Clone, Default)]
pub struct ConnectionQueue(Vec<Sender<NewConnection>>);

impl ConnectionQueue {
    /// Assigns `connection` to the reactor that has the fewest.
    pub fn submit_accepted(&self, shared: &ServerHandle, new_connection: NewConnection) {
        let reactors = shared.reactors.iter().zip(&self.0);
        let (reactor_handle, sender) = reactors
            .min_by_key(|(reactor_handle, _)| reactor_handle.connections.load(Relaxed))
            .expect("a reactor");
        reactor_handle.connections.fetch_add(1, Relaxed);
        sender.send(new_connection).expect("reactors last as long as the process");
        reactor_handle.waker.wake();
    }

    /// Turns an outgoing connection into a client.
    pub fn submit_outgoing(
        &self,
        shared: &ServerHandle,
        socket: Socket,
        client_state: ClientState,
        on_connect: ConnectCallback,
    ) -> io::Result<()> {
        let (socket, tls, input) = socket.into_parts()?;
        let tcp = socket.peer_addr()?.as_socket().zip(socket.local_addr()?.as_socket());
        let (peer, outgoing) = (Peer { tcp, fd: socket.as_raw_fd() }, Some((on_connect, input)));
        self.submit_accepted(
            shared,
            NewConnection { socket: socket.into(), peer, mode: client_state, tls, outgoing },
        );
        Ok(())
    }
}

pub(super) fn event_fd() -> io::Result<Arc<OwnedFd>> {
    Ok(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
}

/// A reactor whose thread has not started.
pub struct Reactor {
    index: usize,
    event: Arc<OwnedFd>,
    new_connections: Receiver<NewConnection>,
}

impl Reactor {
    /// Creates a reactor, and adds its channel to `queues`.
    pub fn new(connection_queue: &mut ConnectionQueue) -> io::Result<(Reactor, Waker)> {
        let (event, (sender, new_connections)) = (event_fd()?, crossbeam_channel::unbounded());
        let reactor =
            Reactor { index: connection_queue.0.len(), event: Arc::clone(&event), new_connections };
        connection_queue.0.push(sender);
        Ok((reactor, Waker::new(move || _ = rustix::io::write(&event, &1u64.to_ne_bytes()))))
    }

    /// Creates the driver, calls `engine`, and runs the event loop. Returns only on a kernel error.
    pub fn run(self, on_io_uring: bool, engine: impl FnOnce() -> Arc<Engine>) -> io::Result<()> {
        let event = Arc::clone(&self.event);
        // Locked memory is counted per user, so another process may have taken it since the probe.
        match on_io_uring.then(|| Uring::new(Arc::clone(&event))) {
            Some(Ok(uring)) => return self.serve(&engine(), uring),
            Some(Err(error)) => {
                log::warn!("Reactor {} uses epoll: io_uring failed: {error}", self.index)
            }
            None => {}
        }
        let epoll = Epoll::new(event)?;
        self.serve(&engine(), epoll)
    }

    fn serve(&self, engine: &Arc<Engine>, mut driver: impl Driver) -> io::Result<()> {
        let reactor_handle = &engine.shared.reactors[self.index];
        let mut scheduling =
            engine.shared.routing().config.sched_batch.then(SchedulingPolicy::default);
        let waker = &reactor_handle.waker;
        let (mut frontend, mut worker) = (
            Frontend::new(Arc::clone(engine), self.index),
            Worker::new(Arc::clone(engine), self.index),
        );
        let mut deadline_ms = None;
        loop {
            driver.poll(&mut frontend, deadline_ms)?;
            let start = Instant::now();
            waker.clear_notification();
            self.register_connections(&mut frontend, &mut driver);
            let mut weight = 0;
            let awaited = loop {
                weight += frontend.publish().max(MIN_ROUND_WEIGHT);
                let awaited = frontend.get_awaited_position();
                worker
                    .work_until(awaited, &mut || self.poll_connections(&mut frontend, &mut driver));
                frontend.retire();
                if weight >= MAX_ITERATION_WEIGHT || !frontend.has_work() {
                    break awaited;
                }
                frontend.set_time(clock::unix_ms());
            };
            driver.apply_actions(&mut frontend);
            frontend.end_iteration(start);
            if let Some(scheduling) = &mut scheduling {
                scheduling.update_policy(reactor_handle, frontend.now_ms());
            }
            let is_idle = !frontend.has_work() && frontend.get_awaited_position() <= awaited;
            deadline_ms = (is_idle && waker.park()).then(|| frontend.next_deadline_ms());
        }
    }

    fn register_connections(&self, frontend: &mut Frontend, driver: &mut impl Driver) {
        for NewConnection { socket, peer, mode: client_state, tls, outgoing } in
            self.new_connections.try_iter()
        {
            let slot = frontend.connections.open(peer, client_state);
            driver.add(frontend, slot, Link::new(socket, tls));
            if let Some((on_connect, input)) = outgoing {
                frontend.connections.adopt(slot, on_connect, &input);
            }
        }
    }

    /// Runs an iteration without the worker, which is executing a busy script.
    fn poll_connections(&self, frontend: &mut Frontend, driver: &mut impl Driver) {
        // A persistent error recurs in the main loop.
        let _ = driver.poll(frontend, None);
        self.register_connections(frontend, driver);
        frontend.publish();
        driver.apply_actions(frontend);
    }
}
