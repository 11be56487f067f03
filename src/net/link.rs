//! The per-connection state that both drivers share: the socket, and the output that is being sent.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::encryption::Encryption;
use crate::engine::Connections;
use crate::resp::Reply;
use crate::transport::tls::Session;

/// The maximum number of slices in one vectored write.
pub const MAX_IO_SLICES: usize = 256;

/// The result of one read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    /// The socket has no more data.
    Drained,
    /// The buffer was filled, so the socket may have more.
    Full,
    /// The connection has asked to stop reading.
    Stopped,
    /// The socket had no data.
    Empty,
    Ended,
}

pub struct Link {
    pub socket: OwnedFd,
    outgoing: Option<Reply>,
    sent_bytes: usize,
    tls: Option<Box<Encryption>>,
}

impl Link {
    pub fn new(socket: OwnedFd, tls: Option<Session>) -> Link {
        Link { socket, outgoing: None, sent_bytes: 0, tls: tls.map(Encryption::new) }
    }

    /// Passes `bytes` from the socket to the connection. Returns whether to keep reading.
    pub fn receive(&mut self, connections: &mut Connections, slot: u32, bytes: &[u8]) -> bool {
        match &mut self.tls {
            None => connections.receive(slot, bytes),
            Some(tls) => tls.decrypt(connections, slot, bytes),
        }
    }

    /// Returns whether [`Link::read`] would read a large argument directly into its buffer.
    #[inline]
    pub fn reads_in_place(&self, connections: &mut Connections, slot: u32) -> bool {
        self.tls.is_none() && connections.awaits_large_argument(slot)
    }

    /// Reads the socket once, without blocking.
    pub fn read(
        &mut self,
        connections: &mut Connections,
        slot: u32,
        scratch: &mut [MaybeUninit<u8>],
    ) -> Read {
        let (flags, scratch_bytes) = (RecvFlags::DONTWAIT, scratch.len());
        let result = if self.reads_in_place(connections, slot) {
            connections.receive_in_place(slot, |input| {
                let (_, len) = recv(&self.socket, spare_capacity(input), flags)?;
                Ok((len, input.len() == input.capacity(), true))
            })
        } else {
            recv(&self.socket, scratch, flags).map(|((bytes, _), len)| {
                (len, len == scratch_bytes, len == 0 || self.receive(connections, slot, bytes))
            })
        };
        match result {
            Err(Errno::AGAIN) => Read::Empty,
            Ok((0, ..)) | Err(_) => {
                connections.handle_eof(slot);
                Read::Ended
            }
            Ok((_, _, false)) => Read::Stopped,
            Ok((_, true, _)) => Read::Full,
            Ok(_) => Read::Drained,
        }
    }

    /// Loads the next output, and returns whether there is any. Its bytes do not move until
    /// [`Link::mark_sent`].
    pub fn load_output(&mut self, connections: &mut Connections, slot: u32) -> bool {
        if self.outgoing.is_none() {
            (self.outgoing, self.sent_bytes) = (connections.take_output(slot), 0);
        }
        match &mut self.tls {
            None => self.outgoing.is_some(),
            Some(tls) => tls.encrypt(self.outgoing.as_ref(), self.sent_bytes),
        }
    }

    /// Returns the output to send, if it is contiguous.
    pub fn single_slice(&self) -> Option<&[u8]> {
        match &self.tls {
            None => Some(&self.outgoing.as_ref()?.as_single_slice()?[self.sent_bytes..]),
            Some(tls) => Some(tls.unsent_bytes()),
        }
    }

    pub fn io_slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        self.outgoing
            .iter()
            .flat_map(|outgoing| outgoing.pieces(self.sent_bytes))
            .take(MAX_IO_SLICES)
    }

    pub fn mark_sent(&mut self, connections: &mut Connections, slot: u32, bytes: usize) {
        let bytes = self.tls.as_mut().map_or(bytes, |tls| tls.mark_sent(bytes));
        self.sent_bytes += bytes;
        self.outgoing.take_if(|outgoing| outgoing.len() == self.sent_bytes);
        connections.mark_sent(slot, bytes);
    }

    pub fn handle_send_error(&mut self, connections: &mut Connections, slot: u32) {
        self.outgoing = None;
        if let Some(tls) = &mut self.tls {
            tls.mark_sent(tls.unsent_bytes().len());
        }
        connections.handle_send_error(slot);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            let _ = send(
                &self.socket,
                tls.encode_close_notify(),
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            );
        }
    }
}

/// A driver's state for each connection, indexed by slot.
pub struct Slots<T>(Vec<Option<T>>);

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Slots(Vec::new())
    }
}

impl<T> Slots<T> {
    pub fn insert(&mut self, slot: u32, state: T) -> &mut T {
        self.0.resize_with(self.0.len().max(slot as usize + 1), || None);
        self.0[slot as usize].insert(state)
    }

    pub fn get(&mut self, slot: u32) -> Option<&mut T> {
        self.0.get_mut(slot as usize)?.as_mut()
    }

    pub fn remove(&mut self, slot: u32) {
        self.0[slot as usize] = None;
    }
}
