//! Buffers a connection's input. A large argument is read into a buffer of its own size, which the
//! keyspace can then keep.

use std::sync::atomic::Ordering::Relaxed;

use super::{Connection, Connections, Ending, State, count};
use crate::command::RoutingState;
use crate::resp::request::Progress;

/// A client with this much input waiting for a batch is not read, which applies backpressure.
pub(super) const MAX_WAITING_INPUT_BYTES: usize = 1 << 20;
/// Smaller input is not scanned for a large argument before it is planned.
const MIN_SCANNED_BYTES: usize = 8 << 10;
/// An argument of at least this size is read with its own system call, to avoid a copy.
const MIN_LARGE_BYTES: usize = 32 << 10;
/// The buffer grows to at most this multiple of the received bytes, whatever length was announced.
const MAX_GROWTH: usize = 16;
/// Spare capacity for the arguments after a large one, such as `EX 60`.
const TRAILER_BYTES: usize = 256;

impl Connection {
    /// Puts the unconsumed rest of a batch's `input` in front of the input that has arrived since.
    pub fn return_input(&mut self, mut input: Vec<u8>, mut consumed: usize) {
        if consumed == input.len() {
            return;
        }
        if consumed >= input.len() / 2 {
            input.drain(..std::mem::take(&mut consumed));
        }
        input.extend_from_slice(&self.input);
        (self.input, self.consumed) = (input, consumed);
    }

    /// Discards consumed input, and keeps the start of an incomplete request.
    pub fn wait_for_input(&mut self, progress: Progress) {
        self.input.drain(..std::mem::take(&mut self.consumed));
        self.input.shrink_to(progress.needed_bytes.saturating_add(TRAILER_BYTES));
        self.progress = progress;
    }

    /// Returns the missing bytes of a request that consists mostly of one argument.
    fn missing_bytes(&self) -> usize {
        match self.state {
            State::Idle
                if self.ending == Ending::None && self.progress.is_mostly_one_argument() =>
            {
                self.progress.needed_bytes.saturating_sub(self.waiting_bytes())
            }
            _ => 0,
        }
    }

    /// Reserves capacity for `bytes` more, and for the rest of a large argument.
    fn reserve_input(&mut self, bytes: usize) {
        if self.input.capacity() - self.input.len() >= bytes {
            return;
        }
        let requested = self.missing_bytes().saturating_add(TRAILER_BYTES);
        if requested > bytes.max(TRAILER_BYTES) {
            self.input.reserve_exact(requested.min((self.input.len() + bytes) * MAX_GROWTH));
        }
    }

    #[inline]
    fn append_input(&mut self, bytes: &[u8], routing: &RoutingState) {
        if bytes.len() >= MIN_SCANNED_BYTES
            && self.input.is_empty()
            && matches!(self.state, State::Idle)
        {
            self.progress = Progress::of(bytes, self.limits(routing));
        }
        if self.progress.needed_bytes >= MIN_SCANNED_BYTES {
            self.reserve_input(bytes.len());
        }
        self.input.extend_from_slice(bytes);
    }
}

impl Connections {
    /// Appends `bytes` to the input. Returns whether to keep reading; if not, an
    /// [`super::Action::Read`] follows later.
    pub fn receive(&mut self, slot: u32, bytes: &[u8]) -> bool {
        self.count_input(slot, bytes.len());
        let (connection, routing) = self.with_routing(slot);
        if connection.ending >= Ending::AfterOutput {
            return true;
        }
        // The connection is about to be planned, so more input than one batch takes is not needed.
        let is_due = matches!(connection.state, State::Queued | State::Running);
        connection.is_read_stopped |=
            is_due && connection.waiting_bytes() > MAX_WAITING_INPUT_BYTES;
        connection.append_input(bytes, routing);
        let should_continue = !connection.is_read_stopped;
        if !is_due {
            self.limit_input(slot);
            self.update_state(slot);
        }
        should_continue
    }

    #[inline]
    pub fn awaits_large_argument(&mut self, slot: u32) -> bool {
        let connection = self.get(slot);
        connection.progress.needed_bytes >= MIN_LARGE_BYTES && connection.missing_bytes() > 0
    }

    /// Calls `read` to append to the input buffer, within its capacity, while a large argument is
    /// incomplete.
    pub fn receive_in_place<T>(&mut self, slot: u32, read: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let connection = self.get(slot);
        connection.reserve_input(1);
        let earlier_bytes = connection.input.len();
        let result = read(&mut connection.input);
        let bytes = connection.input.len() - earlier_bytes;
        if bytes > 0 {
            self.count_input(slot, bytes);
            self.limit_input(slot);
            self.update_state(slot);
        }
        result
    }

    #[inline]
    fn count_input(&mut self, slot: u32, bytes: usize) {
        let (traffic, now_ms) = (&self.reactor().traffic, self.now_ms);
        count(&traffic.reads, 1);
        count(&traffic.bytes_in, bytes);
        let gauges = &self.get(slot).client.gauges;
        count(&gauges.reads, 1);
        count(&gauges.bytes_in, bytes);
        gauges.last_active_ms.store(now_ms, Relaxed);
    }
}
