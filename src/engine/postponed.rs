//! Connections whose next command waits for the end of a CLIENT PAUSE.
//!
//! When the pause ends, their commands run before any that other clients send afterwards, on any
//! reactor. [`ServerHandle::has_postponed_clients`] holds those others back until then.
//!
//! [`ServerHandle::has_postponed_clients`]: crate::db::Shared::has_postponed_clients

use std::collections::VecDeque;

use super::batch::SuspendReason;
use super::connection::{Connections, State};
use crate::client::Address;

#[derive(Default)]
pub(super) struct PostponedConnections {
    /// Each with the epoch in which it was postponed, in ascending order.
    waiting: VecDeque<(Address, u64)>,
    /// The slots of those that are queued again, ahead of `Connections::queue`.
    pub resumed: VecDeque<u32>,
}

impl PostponedConnections {
    pub fn add(&mut self, address: Address, epoch: u64) {
        self.waiting.push_back((address, epoch));
    }

    /// Returns whether a connection is due to be retried in `epoch`.
    #[inline]
    pub fn has_due(&self, epoch: u64) -> bool {
        self.waiting.front().is_some_and(|&(_, postponed_epoch)| postponed_epoch < epoch)
    }

    /// Moves the connections that were postponed in an older epoch to `resumed`.
    #[inline]
    pub fn resume_due(&mut self, connections: &mut Connections) {
        while self.has_due(connections.routing.epoch) {
            let (address, _) = self.waiting.pop_front().expect("one is due");
            let queued_count = connections.queue.len();
            if let Some(connection) = connections.find(address)
                && matches!(connection.state, State::Suspended(SuspendReason::Paused(_)))
            {
                connection.state = State::Idle;
                connections.update_state(address.slot);
            }
            if connections.queue.len() > queued_count {
                self.resumed.extend(connections.queue.pop_back());
            } else {
                connections.shared.remove_postponed_clients(1);
            }
        }
    }
}
