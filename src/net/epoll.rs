//! The epoll driver, for hosts without io_uring.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};

use super::Driver;
use super::link::{Link, Read, Slots};
use crate::engine::{Action, Connections, Frontend};
use crate::util::clock;

const WAKER: Token = Token(usize::MAX);
const READ_BYTES: usize = 128 * 1024;

pub struct Epoll {
    poll: Poll,
    events: Events,
    sockets: Slots<Socket>,
    /// Events are edge-triggered, so these slots are read without waiting for another event.
    readable: VecDeque<u32>,
    buffer: Box<[MaybeUninit<u8>]>,
    _waker: Arc<OwnedFd>,
}

struct Socket {
    link: Link,
    is_listed: bool,
    is_read_stopped: bool,
    has_hung_up: bool,
}

impl Epoll {
    pub fn new(waker: Arc<OwnedFd>) -> io::Result<Epoll> {
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&waker.as_raw_fd()), WAKER, Interest::READABLE)?;
        let (events, buffer) = (Events::with_capacity(1024), Box::new_uninit_slice(READ_BYTES));
        Ok(Epoll {
            poll,
            events,
            sockets: Slots::default(),
            readable: VecDeque::new(),
            buffer,
            _waker: waker,
        })
    }

    /// Reads the socket once, so that no client starves the others.
    fn read(&mut self, connections: &mut Connections, slot: u32) {
        let Some(socket) = self.sockets.get(slot) else { return };
        socket.is_listed = false;
        match socket.link.read(connections, slot, &mut self.buffer) {
            Read::Stopped => socket.is_read_stopped = true,
            Read::Full => socket.mark_readable(slot, &mut self.readable),
            Read::Drained if socket.has_hung_up => socket.mark_readable(slot, &mut self.readable),
            _ => {}
        }
    }
}

impl Socket {
    fn mark_readable(&mut self, slot: u32, readable: &mut VecDeque<u32>) {
        if !self.is_read_stopped && !std::mem::replace(&mut self.is_listed, true) {
            readable.push_back(slot);
        }
    }

    fn write(&mut self, connections: &mut Connections, slot: u32) {
        let (link, flags) = (&mut self.link, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        while link.load_output(connections, slot) {
            let result = match link.single_slice() {
                Some(bytes) => send(&link.socket, bytes, flags),
                None => {
                    let slices: Vec<IoSlice> = link.io_slices().collect();
                    sendmsg(&link.socket, &slices, &mut SendAncillaryBuffer::default(), flags)
                }
            };
            match result {
                Ok(bytes) => link.mark_sent(connections, slot, bytes),
                Err(Errno::AGAIN) => return,
                Err(_) => link.handle_send_error(connections, slot),
            }
        }
    }
}

impl Driver for Epoll {
    fn add(&mut self, frontend: &mut Frontend, slot: u32, link: Link) {
        let (source, interest) =
            (&mut SourceFd(&link.socket.as_raw_fd()), Interest::READABLE | Interest::WRITABLE);
        self.sockets.insert(
            slot,
            Socket { link, is_listed: false, is_read_stopped: false, has_hung_up: false },
        );
        if self.poll.registry().register(source, Token(slot as usize), interest).is_err() {
            frontend.connections.handle_eof(slot);
        }
    }

    fn apply_actions(&mut self, frontend: &mut Frontend) {
        while let Some((slot, action)) = frontend.connections.next_action() {
            let Some(socket) = self.sockets.get(slot) else { continue };
            match action {
                Action::Send => socket.write(&mut frontend.connections, slot),
                Action::Read => {
                    socket.is_read_stopped = false;
                    socket.mark_readable(slot, &mut self.readable);
                }
                Action::Close => {
                    self.sockets.remove(slot);
                    frontend.connections.release(slot);
                }
            }
        }
    }

    fn poll(&mut self, frontend: &mut Frontend, deadline_ms: Option<i64>) -> io::Result<()> {
        let deadline_ms = deadline_ms.filter(|_| self.readable.is_empty());
        let wait_ms = deadline_ms.map_or(0, |deadline_ms| (deadline_ms - clock::unix_ms()).max(0));
        match self.poll.poll(&mut self.events, Some(Duration::from_millis(wait_ms as u64))) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => frontend.set_time(clock::unix_ms()),
        }
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let slot = event.token().0 as u32;
            let Some(socket) = self.sockets.get(slot) else { continue };
            socket.has_hung_up |= event.is_read_closed() || event.is_error();
            if event.is_readable() || socket.has_hung_up {
                socket.mark_readable(slot, &mut self.readable);
            }
            socket.write(&mut frontend.connections, slot);
        }
        for _ in 0..self.readable.len() {
            let slot = self.readable.pop_front().expect("counted");
            self.read(&mut frontend.connections, slot);
        }
        Ok(())
    }
}
