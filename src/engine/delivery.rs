//! Delivers pushes to connections: messages, invalidations and the replies of blocked commands.

use super::batch::SuspendReason;
use super::connection::{Ending, State};
use super::frontend::Frontend;
use crate::client::{Address, ClientFlags};
use crate::db::{Delivery, SequenceId};
use crate::resp::{Reply, SharedBytes};

/// A message to at least this many clients of one reactor is a broadcast.
const MIN_RECIPIENTS: usize = 8;
/// With fewer broadcasts between two flushes, publishers are not outrunning the sends.
const MIN_BACKLOG: usize = 4;
/// Sending to this many clients takes about 0.2 ms.
const CLIENTS_PER_HELD_MS: usize = 32;
const MAX_HELD_MS: usize = 10;
const MAX_HELD_BYTES: usize = 60 << 10;

/// Coalesces broadcasts that arrive faster than they can be sent, since one send costs as much as
/// hundreds of small messages in it.
#[derive(Default)]
pub(super) struct Broadcasts {
    /// The recipients since the last flush, and the number of broadcasts.
    recipients: Vec<Address>,
    count: usize,
    held_until_ms: i64,
}

impl Broadcasts {
    pub fn due_ms(&self) -> Option<i64> {
        (!self.recipients.is_empty()).then_some(self.held_until_ms)
    }
}

#[inline]
fn write_message(out: &mut Reply, bytes: &SharedBytes) {
    if out.is_resp3() {
        out.raw(b">")
    } else {
        out.raw(b"*")
    }
    out.raw_shared(bytes);
}

impl Frontend {
    /// Delivers the pushes that precede `limit`, which is a position and a unit in it.
    #[inline]
    pub(super) fn deliver_before(&mut self, limit: (u64, u32)) {
        while let Some(push) = self
            .pushes
            .pop_front_if(|push| (push.sequence_id.position, push.sequence_id.unit) < limit)
        {
            let group =
                push.group.as_deref().map_or(std::slice::from_ref(&push.recipient), Vec::as_slice);
            match &push.delivery {
                Delivery::Message(bytes) if group.len() >= MIN_RECIPIENTS => {
                    self.broadcast(group, bytes)
                }
                delivery => {
                    group.iter().for_each(|&to| self.deliver(to, delivery, push.sequence_id))
                }
            }
        }
    }

    fn broadcast(&mut self, group: &[Address], bytes: &SharedBytes) {
        self.broadcasts.count += 1;
        for &to in group {
            let Some(connection) =
                self.connections.find(to).filter(|it| it.ending < Ending::AfterOutput)
            else {
                continue;
            };
            connection.output.protocol = connection.client_state.protocol;
            write_message(&mut connection.output, bytes);
            if !std::mem::replace(&mut connection.is_in_broadcast, true) {
                self.broadcasts.recipients.push(to);
            }
            if connection.output.len() > MAX_HELD_BYTES {
                self.connections.find_for_change(to);
            }
        }
    }

    /// Marks the recipients of broadcasts for sending, unless the coalescing delay is still
    /// running.
    #[inline]
    pub(super) fn release_broadcasts(&mut self) {
        let (Broadcasts { recipients, count, held_until_ms }, now_ms) =
            (&mut self.broadcasts, self.connections.now_ms);
        // A longer delay means that the clock has been set back.
        if recipients.is_empty() || (1..=MAX_HELD_MS as i64).contains(&(*held_until_ms - now_ms)) {
            return;
        }
        if std::mem::take(count) >= MIN_BACKLOG {
            *held_until_ms =
                now_ms + recipients.len().div_ceil(CLIENTS_PER_HELD_MS).min(MAX_HELD_MS) as i64;
        }
        for to in recipients.drain(..) {
            if let Some(connection) = self.connections.find_for_change(to) {
                connection.is_in_broadcast = false;
            }
        }
    }

    fn deliver(&mut self, to: Address, delivery: &Delivery, sequence_id: SequenceId) {
        let Some(connection) = self.connections.find_for_change(to) else { return };
        let (out, client_state) = (&mut connection.output, connection.client_state);
        out.protocol = client_state.protocol;
        match delivery {
            Delivery::Resume(reply) => {
                // Only a wakeup reruns the command. Any other reply is a timeout or an error.
                let has_written = sequence_id.wakeup_index > 0
                    && matches!(&connection.state, State::Suspended(SuspendReason::Blocked(it)) if it.writes())
                    && reply.plain_len() > 0;
                match self.engine.shared.write_failure(sequence_id.position).filter(|_| has_written)
                {
                    Some(failure) => out.error(&failure),
                    None => out.append(reply),
                }
                connection.state = State::Idle;
                self.connections.reset_timer(to.slot);
            }
            Delivery::ResetTimer => self.connections.reset_timer(to.slot),
            Delivery::Disconnect => connection.end(Ending::AfterOutput),
            Delivery::Close => connection.end(Ending::Now),
            Delivery::Overflow => self.connections.disconnect_overflowed(to.slot),
            _ if connection.ending >= Ending::AfterOutput => {}
            Delivery::Message(bytes) => write_message(out, bytes),
            Delivery::Raw(bytes) => out.raw_shared(bytes),
            Delivery::Invalidate { keys, is_redirected } => {
                if out.is_resp3() {
                    out.push(2);
                    out.bulk("invalidate");
                } else if *is_redirected && client_state.flags.contains(ClientFlags::SUBSCRIBED) {
                    out.push(3);
                    out.bulk("message");
                    out.bulk("__redis__:invalidate");
                } else {
                    return;
                }
                match keys {
                    Some(keys) => out.raw_shared(keys),
                    None => out.null(),
                }
            }
            Delivery::RedirectBroken(id) if out.is_resp3() => {
                out.push(2);
                out.bulk("tracking-redir-broken");
                out.count(*id as usize);
            }
            Delivery::RedirectBroken(_) => {}
        }
    }
}
