//! The acceptor thread, and the reactors that move bytes between sockets and the engine.
//!
//! A [`Driver`] is io_uring or epoll. It performs the engine's actions, and never parses a request.

mod acceptor;
mod encryption;
mod epoll;
mod link;
mod provided_buffers;
mod reactor;
mod scheduling;
mod uring;

use std::io;

use crate::transport::listener::{Listener, Transport};
pub use acceptor::Acceptor;
pub use reactor::{ConnectionQueue, NewConnection, Reactor};

use crate::engine::Frontend;

/// A reactor's interface to the kernel's I/O.
trait Driver {
    fn add(&mut self, frontend: &mut Frontend, slot: u32, link: link::Link);

    /// Performs the connections' pending actions.
    fn apply_actions(&mut self, frontend: &mut Frontend);

    /// Passes the time and all I/O events to `frontend`. With `deadline_ms`, in Unix time, it first
    /// sleeps until an event, a wakeup or that deadline.
    fn poll(&mut self, frontend: &mut Frontend, deadline_ms: Option<i64>) -> io::Result<()>;
}

/// Checks that this process can create `count` io_uring drivers.
pub fn probe_io_uring(count: usize) -> io::Result<()> {
    let rings: io::Result<Vec<_>> =
        (0..count).map(|_| uring::Uring::new(reactor::event_fd()?)).collect();
    rings.map(drop)
}
