//! The io_uring driver: one multishot receive for each connection, and one system call for each
//! iteration.
//!
//! A client that sends large values is polled instead, so that they can be read in place.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::Driver;
use super::link::{Link, Read, Slots};
use super::provided_buffers::{GROUP, ProvidedBuffers};
use crate::engine::{Action, Connections, Frontend};
use crate::util::clock;

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 4096;
/// The size of the first read of a polled client's request, before its length is known.
const FIRST_READ_BYTES: usize = 16 << 10;

/// What a connection may read in one poll after other connections have taken every provided buffer.
const FAIR_SHARE_BYTES: usize = 64 << 10;

// An operation's user data is its slot or deadline times eight, plus one of these.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const CANCEL: u64 = 2;
const WAKER: u64 = 3;
const TIMER: u64 = 4;

pub struct Uring {
    // Declared first, so that it is dropped before the memory that its operations point to.
    ring: IoUring,
    buffers: ProvidedBuffers,
    sockets: Slots<Socket>,
    completions: Vec<cqueue::Entry>,
    waker: Arc<OwnedFd>,
    /// The deadline of the armed timer. It stays armed across iterations, which saves each wait
    /// setting one up.
    timer_ms: Option<i64>,
    timer_span: Box<Timespec>,
    /// The last poll completed no socket operation.
    is_idle: bool,
    /// For a direct read, when the provided buffers have run out.
    read_buffer: Box<[MaybeUninit<u8>]>,
}

struct Socket {
    link: Link,
    /// The header and slices that a vectored send in flight points to.
    message: Option<Box<(libc::msghdr, Vec<libc::iovec>)>>,
    /// Whether the next receive, and the one in flight, is a poll.
    sends_large: bool,
    is_polled: bool,
    is_receiving: bool,
    is_sending: bool,
    is_read_stopped: bool,
    is_closing: bool,
}

impl Uring {
    /// Needs Linux 6.1. Only the calling thread may use the result.
    pub fn new(waker: Arc<OwnedFd>) -> io::Result<Uring> {
        let mut builder = IoUring::builder();
        builder
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS);
        let ring = builder.build(SUBMISSIONS)?;
        let buffers = ProvidedBuffers::register(&ring)?;
        let (sockets, completions, timer_ms, timer_span) = Default::default();
        let mut uring = Uring {
            ring,
            buffers,
            sockets,
            completions,
            waker,
            timer_ms,
            timer_span,
            is_idle: false,
            read_buffer: Box::new_uninit_slice(FAIR_SHARE_BYTES),
        };
        uring.watch_waker();
        Ok(uring)
    }

    fn push(&mut self, operation: squeue::Entry, subject: u64, kind: u64) {
        let operation = operation.user_data(subject << 3 | kind);
        // SAFETY: the memory that an operation points to does not move until it completes: a socket
        // is removed only when it has none in flight, and its output only when a send has
        // completed. A timer's duration is read on submission, which precedes its next update.
        while unsafe { self.ring.submission().push(&operation) }.is_err() {
            // A failure is transient: the kernel is short of memory.
            let _ = self.ring.submit();
        }
    }

    /// Polls the waker's eventfd. Its counter is never read, since every write produces an event.
    fn watch_waker(&mut self) {
        let poll =
            opcode::PollAdd::new(Fd(self.waker.as_raw_fd()), libc::POLLIN as u32).multi(true);
        self.push(poll.build(), 0, WAKER);
    }

    fn receive(&mut self, slot: u32) {
        let Some(socket) = self.sockets.get(slot) else { return };
        if !socket.is_read_stopped
            && !socket.is_closing
            && !std::mem::replace(&mut socket.is_receiving, true)
        {
            let fd = Fd(socket.link.socket.as_raw_fd());
            socket.is_polled = socket.sends_large;
            let receive = match socket.is_polled {
                true => opcode::PollAdd::new(fd, libc::POLLIN as u32).build(),
                false => opcode::RecvMulti::new(fd, GROUP).build(),
            };
            self.push(receive, slot.into(), RECEIVE);
        }
    }

    fn send(&mut self, connections: &mut Connections, slot: u32) {
        let Some(socket) = self.sockets.get(slot) else { return };
        if socket.is_sending || socket.is_closing || !socket.link.load_output(connections, slot) {
            return;
        }
        socket.is_sending = true;
        let fd = Fd(socket.link.socket.as_raw_fd());
        let send = if let Some(bytes) = socket.link.single_slice() {
            opcode::Send::new(fd, bytes.as_ptr(), bytes.len().min(1 << 30) as u32)
                .flags(libc::MSG_NOSIGNAL)
                .build()
        } else {
            let describe = |slice: io::IoSlice| libc::iovec {
                iov_base: slice.as_ptr() as *mut _,
                iov_len: slice.len(),
            };
            // SAFETY: all zeros is a valid `msghdr`.
            let message = Box::new((
                unsafe { std::mem::zeroed() },
                socket.link.io_slices().map(describe).collect(),
            ));
            let (header, slices) = &mut **socket.message.insert(message);
            (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), slices.len() as _);
            opcode::SendMsg::new(fd, header).flags(libc::MSG_NOSIGNAL as u32).build()
        };
        self.push(send, slot.into(), SEND);
    }

    fn cancel(&mut self, slot: u32, kind: u64) {
        self.push(opcode::AsyncCancel::new(u64::from(slot) << 3 | kind).build(), 0, CANCEL);
    }

    fn close(&mut self, connections: &mut Connections, slot: u32) {
        let Some(socket) = self.sockets.get(slot) else { return };
        socket.is_closing = true;
        for (is_in_flight, kind) in [(socket.is_receiving, RECEIVE), (socket.is_sending, SEND)] {
            if is_in_flight {
                self.cancel(slot, kind);
            }
        }
        self.release_if_closed(connections, slot);
    }

    fn release_if_closed(&mut self, connections: &mut Connections, slot: u32) {
        if self
            .sockets
            .get(slot)
            .is_some_and(|socket| socket.is_closing && !socket.is_receiving && !socket.is_sending)
        {
            self.sockets.remove(slot);
            connections.release(slot);
        }
    }

    fn handle_receive(
        &mut self,
        connections: &mut Connections,
        slot: u32,
        completion: &cqueue::Entry,
    ) {
        let socket = self.sockets.get(slot).expect("kept while it has a receive in flight");
        if socket.is_polled {
            return self.handle_poll(connections, slot);
        }
        let was_in_large = socket.link.reads_in_place(connections, slot);
        let mut should_continue = true;
        self.buffers.consume(completion, |bytes| {
            should_continue = socket.link.receive(connections, slot, bytes)
        });
        socket.is_receiving = cqueue::more(completion.flags());
        let stops_now = !should_continue && !std::mem::replace(&mut socket.is_read_stopped, true);
        let is_polled_next = (was_in_large || socket.link.reads_in_place(connections, slot))
            && !std::mem::replace(&mut socket.sends_large, true);
        if socket.is_receiving {
            if stops_now || is_polled_next {
                self.cancel(slot, RECEIVE);
            }
            return;
        }
        match -completion.result() {
            libc::ENOBUFS => self.read_fair_share(connections, slot),
            ..0 | libc::ECANCELED => self.receive(slot),
            _ => connections.handle_eof(slot),
        }
        self.release_if_closed(connections, slot);
    }

    /// Reads a connection that got no provided buffer. A new receive alone would lose again to the
    /// connections that stream, since each of their multishot receives drains the whole pool.
    #[inline(never)]
    fn read_fair_share(&mut self, connections: &mut Connections, slot: u32) {
        let socket = self.sockets.get(slot).expect("kept while it has a receive in flight");
        if socket.is_closing || socket.is_read_stopped {
            return;
        }
        let read = socket.link.read(connections, slot, &mut self.read_buffer);
        socket.is_read_stopped = read == Read::Stopped;
        if read != Read::Ended {
            self.receive(slot);
        }
    }

    #[inline(never)]
    fn handle_poll(&mut self, connections: &mut Connections, slot: u32) {
        let socket = self.sockets.get(slot).expect("kept while it has a poll in flight");
        socket.is_receiving = false;
        if socket.is_closing {
            return self.release_if_closed(connections, slot);
        }
        let (link, scratch) = (&mut socket.link, &mut [MaybeUninit::uninit(); FIRST_READ_BYTES]);
        let was_in_large = link.reads_in_place(connections, slot);
        let mut read = link.read(connections, slot, scratch);
        let is_in_large = link.reads_in_place(connections, slot);
        if read == Read::Full && is_in_large {
            read = link.read(connections, slot, scratch);
        }
        socket.sends_large = was_in_large || is_in_large;
        socket.is_read_stopped |= read == Read::Stopped;
        if read != Read::Ended {
            self.receive(slot);
        }
    }

    fn handle_send(&mut self, connections: &mut Connections, slot: u32, result: i32) {
        let socket = self.sockets.get(slot).expect("kept while it has a send in flight");
        (socket.is_sending, socket.message) = (false, None);
        match usize::try_from(result) {
            Ok(bytes) => socket.link.mark_sent(connections, slot, bytes),
            Err(_) => socket.link.handle_send_error(connections, slot),
        }
        self.send(connections, slot);
        self.release_if_closed(connections, slot);
    }

    /// Submits operations and collects completions. With `waits`, sleeps until there is one.
    ///
    /// The kernel counts a sleep in `io_uring_enter` as iowait unless it has `NO_IOWAIT` (Linux 6.15).
    /// Without that flag an idle reactor sleeps in `poll`, at the cost of two more system calls.
    fn submit_and_collect(&mut self, waits: bool) -> io::Result<()> {
        if self.ring.params().is_feature_no_iowait() {
            return self.enter(waits, EnterFlags::NO_IOWAIT);
        }
        if !(waits && self.is_idle) {
            return self.enter(waits, EnterFlags::empty());
        }
        self.enter(false, EnterFlags::empty())?;
        // SAFETY: the ring owns the descriptor and outlives this call.
        let ring_fd = unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) };
        retry_on_intr(|| poll(&mut [PollFd::new(&ring_fd, PollFlags::IN)], None))?;
        self.enter(false, EnterFlags::empty())
    }

    fn enter(&mut self, waits: bool, flags: EnterFlags) -> io::Result<()> {
        let submissions = self.ring.submission().len() as u32;
        // SAFETY: there is no argument. Completions are only posted under GETEVENTS, even without a wait.
        let result = unsafe {
            self.ring.submitter().enter::<()>(
                submissions,
                waits.into(),
                (flags | EnterFlags::GETEVENTS).bits(),
                None,
            )
        };
        match result {
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

impl Driver for Uring {
    fn add(&mut self, _: &mut Frontend, slot: u32, link: Link) {
        let (message, is_receiving, is_sending, is_read_stopped, is_closing) = Default::default();
        self.sockets.insert(
            slot,
            Socket {
                link,
                message,
                sends_large: false,
                is_polled: false,
                is_receiving,
                is_sending,
                is_read_stopped,
                is_closing,
            },
        );
        self.receive(slot);
    }

    fn apply_actions(&mut self, frontend: &mut Frontend) {
        while let Some((slot, action)) = frontend.connections.next_action() {
            match action {
                Action::Send => self.send(&mut frontend.connections, slot),
                Action::Read => {
                    self.sockets
                        .get(slot)
                        .into_iter()
                        .for_each(|socket| socket.is_read_stopped = false);
                    self.receive(slot);
                }
                Action::Close => self.close(&mut frontend.connections, slot),
            }
        }
    }

    fn poll(&mut self, frontend: &mut Frontend, deadline_ms: Option<i64>) -> io::Result<()> {
        if let Some(deadline_ms) =
            deadline_ms.filter(|&ms| self.timer_ms.is_none_or(|timer_ms| ms < timer_ms))
        {
            let span_micros = (deadline_ms * 1000 - clock::unix_micros()).max(0);
            (*self.timer_span, self.timer_ms) =
                (Duration::from_micros(span_micros as u64).into(), Some(deadline_ms));
            self.push(opcode::Timeout::new(&*self.timer_span).build(), deadline_ms as u64, TIMER);
        }
        self.submit_and_collect(deadline_ms.is_some())?;
        frontend.set_time(clock::unix_ms());
        let mut completions = std::mem::take(&mut self.completions);
        completions.extend(self.ring.completion());
        if deadline_ms.is_some() {
            self.is_idle = completions.iter().all(|completion| completion.user_data() % 8 > SEND);
        }
        for completion in completions.drain(..) {
            let subject = completion.user_data() >> 3;
            match completion.user_data() % 8 {
                RECEIVE => {
                    self.handle_receive(&mut frontend.connections, subject as u32, &completion)
                }
                SEND => {
                    self.handle_send(&mut frontend.connections, subject as u32, completion.result())
                }
                WAKER if !cqueue::more(completion.flags()) => self.watch_waker(),
                TIMER if self.timer_ms == Some(subject as i64) => self.timer_ms = None,
                _ => {}
            }
        }
        self.completions = completions;
        Ok(())
    }
}
