//! Memory accounting for a connection's buffers: for CLIENT LIST, `maxmemory` and
//! `maxmemory-clients`.

use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Connection, Ending, State};
use crate::client::ClientFlags;
use crate::command::RoutingState;
use crate::db::MemoryBudget;

/// Shared totals change in multiples of this, so that ordinary traffic does not write to them.
const STEP_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct OutputUsage {
    /// The capacity of `queued_output`, and of the chunk that is being sent to a replica.
    pub queued_bytes: usize,
    pub sending_bytes: usize,
    /// The shared bytes in `queued_output`, and in the chunk that is being sent.
    pub queued_shared_bytes: usize,
    pub sending_shared_bytes: usize,
    /// The connection's contributions to [`MemoryBudget::client_bytes`] and
    /// [`MemoryBudget::exempt_bytes`].
    counted_bytes: usize,
    exempt_bytes: usize,
    /// The minimum of the unsent bytes since the connection's commands were suspended for unread
    /// output.
    throttled_at_bytes: Option<usize>,
}

/// Whether this client alone, or the total of all clients, exceeds `maxmemory-clients`.
pub(super) enum Excess {
    None,
    Own,
    Global,
}

/// Sets the connection's `part` of `total` to `bytes`. Returns the new total if it has increased.
#[inline]
fn update_counter(total: &AtomicIsize, part: &mut usize, bytes: usize) -> Option<usize> {
    let bytes = bytes - bytes % STEP_BYTES;
    let change = bytes as isize - std::mem::replace(part, bytes) as isize;
    let total = (change != 0).then(|| total.fetch_add(change, Relaxed) + change)?;
    (change > 0).then_some(total.max(0) as usize)
}

impl Connection {
    /// Publishes the sizes of the buffers. A connection that is being closed counts as zero.
    #[inline]
    pub(super) fn update_output_usage(
        &mut self,
        budget: &MemoryBudget,
        routing: &RoutingState,
    ) -> Excess {
        let (gauges, waiting) = (&self.client.gauges, &self.input[self.consumed..]);
        gauges.buffered_input_bytes.store(waiting.len(), Relaxed);
        gauges.parsed_input_bytes.store(self.progress.parsed_bytes(waiting), Relaxed);
        gauges.announced_input_bytes.store(self.progress.needed_bytes, Relaxed);
        gauges.unsent_bytes.store(self.unsent_bytes(), Relaxed);
        let queued_shared_bytes =
            self.output_usage.queued_shared_bytes + self.output_usage.sending_shared_bytes;
        gauges.unsent_shared_bytes.store(queued_shared_bytes + self.output.shared_len(), Relaxed);

        let (flags, stays_open) = (self.client_state.flags, self.ending != Ending::Now);
        let exempt_bytes =
            match stays_open && flags.contains(ClientFlags::REPLICA) && self.unsent_bytes() > 0 {
                true => {
                    self.output_usage.queued_bytes
                        + self.output_usage.sending_bytes
                        + self.output.heap_bytes()
                }
                false => 0,
            };
        update_counter(&budget.exempt_bytes, &mut self.output_usage.exempt_bytes, exempt_bytes);

        let limit_bytes = routing.config.maxmemory_clients.bytes(routing.config.maxmemory);
        let bytes =
            match stays_open && limit_bytes > 0 && !flags.intersects(ClientFlags::NEVER_EVICTED) {
                true => self.client.memory_bytes(&self.client.session.lock()),
                false => 0,
            };
        match update_counter(&budget.client_bytes, &mut self.output_usage.counted_bytes, bytes) {
            _ if bytes > limit_bytes => Excess::Own,
            Some(total_bytes) if total_bytes > limit_bytes => Excess::Global,
            _ => Excess::None,
        }
    }

    /// Returns whether pushes have overrun a client whose commands are suspended. MONITOR and
    /// tracking keep sending to it, so the `pubsub` output limit applies to that growth.
    #[inline]
    pub(super) fn is_backpressured(&mut self, is_backed_up: bool, routing: &RoutingState) -> bool {
        let is_held_back = is_backed_up
            && self.client_state.flags.intersects(ClientFlags::MONITOR | ClientFlags::TRACKING)
            && !matches!(self.state, State::Queued | State::Running);
        let (unsent_bytes, least) =
            (self.unsent_bytes(), &mut self.output_usage.throttled_at_bytes);
        *least = is_held_back.then(|| least.unwrap_or(usize::MAX).min(unsent_bytes));
        let most_bytes = routing.config.client_output_buffer_limit.pubsub.hard_bytes;
        least.is_some_and(|least_bytes| most_bytes > 0 && unsent_bytes - least_bytes >= most_bytes)
    }
}
