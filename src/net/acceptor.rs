//! Accepts connections on a dedicated thread, so that a burst of them stalls no shard.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use parking_lot::Mutex;
use socket2::{SockAddr, Socket, TcpKeepalive};

use super::{ConnectionQueue, Listener, NewConnection, Transport};
use crate::client::Peer;
use crate::config::Config;
use crate::db::ServerHandle;
use crate::transport::tls::Tls;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(10);
const DISCONNECT_SYNC_TIMEOUT: Duration = Duration::from_millis(100);
const TOO_MANY: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED Redis is running in protected mode because protected mode is enabled and no \
    password is set for the default user. In this mode connections are only accepted from the loopback \
    interface. To accept others, set a password (requirepass, or an ACL for the default user), or turn the \
    mode off with 'CONFIG SET protected-mode no' from this host or '--protected-mode no' at start-up, having \
    made sure that the server cannot be reached from the internet.\r\n";

pub struct Acceptor {
    pub connection_queue: ConnectionQueue,
    pub rejected_connections: AtomicU64,
    /// The TLS configuration for new connections, incoming and outgoing.
    pub tls: Mutex<Option<Arc<Tls>>>,
    listeners: Mutex<Vec<Listener>>,
    poll: Mutex<Poll>,
    registry: Registry,
}

impl Acceptor {
    pub fn new(connection_queue: ConnectionQueue) -> io::Result<Acceptor> {
        let poll = Poll::new()?;
        let (registry, (rejected_connections, tls, listeners)) =
            (poll.registry().try_clone()?, Default::default());
        Ok(Acceptor {
            connection_queue,
            rejected_connections,
            tls,
            listeners,
            poll: Mutex::new(poll),
            registry,
        })
    }

    /// Calls `change` to open and close listeners, and registers the new ones.
    pub fn change_listeners<T>(&self, change: impl FnOnce(&mut Vec<Listener>) -> T) -> T {
        let mut listeners = self.listeners.lock();
        let result = change(&mut listeners);
        for listener in listeners.iter() {
            // This fails harmlessly for a listener that is registered already.
            let _ = self.registry.register(
                &mut SourceFd(&listener.socket.as_raw_fd()),
                Token(0),
                Interest::READABLE,
            );
        }
        result
    }

    /// Runs the accept loop. Returns only on a kernel error.
    pub fn run(&self, shared: &ServerHandle) -> io::Result<()> {
        let (mut poll, mut events) = (self.poll.lock(), Events::with_capacity(16));
        // A reserved descriptor, closed when descriptors run out so that a client can still be sent
        // an error.
        let mut spare = std::fs::File::open("/dev/null").ok();
        let mut retry_after = None;
        loop {
            match poll.poll(&mut events, retry_after.take()) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for listener in self.listeners.lock().iter() {
                loop {
                    match listener.socket.accept() {
                        Ok((socket, remote)) => {
                            self.accept_connection(shared, socket, &remote, listener.transport)
                        }
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                        Err(error) if is_connection_error(&error) => {}
                        Err(error)
                            if !matches!(
                                error.raw_os_error(),
                                Some(libc::EMFILE | libc::ENFILE)
                            ) =>
                        {
                            log::debug!("Accepting client connection: {error}");
                            retry_after = Some(ACCEPT_RETRY_DELAY);
                            break;
                        }
                        Err(_) => {
                            drop(spare.take());
                            let rejected_count = listener
                                .socket
                                .accept()
                                .map(|(socket, _)| self.reject(&socket, TOO_MANY));
                            spare = std::fs::File::open("/dev/null").ok();
                            if rejected_count.is_err() {
                                retry_after = Some(ACCEPT_RETRY_DELAY);
                                break;
                            }
                        }
                    }
                }
            }
        }
    }

    fn accept_connection(
        &self,
        shared: &ServerHandle,
        socket: Socket,
        remote: &SockAddr,
        transport: Transport,
    ) {
        let routing = shared.routing();
        let config = &routing.config;
        let tcp =
            remote.as_socket().zip(socket.local_addr().ok().and_then(|local| local.as_socket()));
        if shared
            .reactors
            .iter()
            .map(|reactor_handle| reactor_handle.connections.load(Relaxed))
            .sum::<usize>()
            >= config.maxclients
        {
            return self.reject(&socket, TOO_MANY);
        }
        let peer = Peer { tcp, fd: socket.as_raw_fd() };
        if config.protected_mode
            && !peer.is_local()
            && routing.acl.default_user().takes_any_password()
        {
            log::debug!("Protected mode refused a connection from {:?}", remote.as_socket());
            return self.reject(&socket, PROTECTED);
        }
        // This fails only if the client has disconnected, which the first read detects.
        let _ = tcp.map(|_| configure_socket(&socket, config));
        let tls = match transport {
            Transport::Tls => match self.tls.lock().as_ref().map(|tls| tls.accept()) {
                Some(Ok(session)) => Some(session),
                _ => return,
            },
            _ => None,
        };
        if shared.budget.get_headroom_bytes(&routing).is_some_and(|bytes| bytes < 0) {
            wait_for_disconnects(shared);
        }
        self.connection_queue.submit_accepted(
            shared,
            NewConnection {
                socket: socket.into(),
                peer,
                mode: routing.get_initial_state(),
                tls,
                outgoing: None,
            },
        );
    }

    fn reject(&self, socket: &Socket, message: &str) {
        self.rejected_connections.fetch_add(1, Relaxed);
        let _ = socket.send_with_flags(message.as_bytes(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    }
}

/// Whether an error from `accept` concerns only the connection that it dequeued; see accept(2).
fn is_connection_error(error: &io::Error) -> bool {
    use libc::{
        ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, EINTR, ENETDOWN, ENETUNREACH, ENONET, EPROTO,
    };
    matches!(
        error.raw_os_error(),
        Some(
            ECONNABORTED
                | EINTR
                | EPROTO
                | ENETDOWN
                | ENETUNREACH
                | ENONET
                | EHOSTDOWN
                | EHOSTUNREACH
        )
    )
}

fn configure_socket(socket: &Socket, config: &Config) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if config.tcp_keepalive == 0 {
        return Ok(());
    }
    // As in Redis, a dead peer is noticed after about twice the setting.
    let (idle, interval) = (config.tcp_keepalive, (config.tcp_keepalive / 3).max(1));
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(idle));
    socket
        .set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(interval)).with_retries(3))
}

/// Waits until every reactor has polled its sockets and published the cleanup of closed clients.
/// Otherwise a new client could get OOM for memory of a client that closed before it connected.
fn wait_for_disconnects(shared: &ServerHandle) {
    let start = std::time::Instant::now();
    // The iteration in progress may have polled already.
    let targets: Vec<_> = shared
        .reactors
        .iter()
        .map(|reactor_handle| reactor_handle.traffic.iteration_count.load(Relaxed) + 2)
        .collect();
    loop {
        let reactors = shared.reactors.iter().zip(&targets);
        let pending = reactors.filter(|(reactor_handle, target)| {
            reactor_handle.traffic.iteration_count.load(Relaxed) < **target
        });
        let pending_count = pending.map(|(reactor_handle, _)| reactor_handle.waker.wake()).count();
        if pending_count == 0 || start.elapsed() > DISCONNECT_SYNC_TIMEOUT {
            return;
        }
        std::thread::sleep(Duration::from_micros(20));
    }
}
