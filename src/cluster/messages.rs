//! Published messages on their way between this node's clients and the bus.

use std::collections::VecDeque;

use super::Cluster;
use super::packet::Message;
use crate::client::{ChannelKind, pubsub};
use crate::command::ShardSet;
use crate::db::{ServerHandle, Task};

/// Pub/sub delivers at most once, so past this a message is dropped rather than kept.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
const MAX_MESSAGES_AT_ONCE: usize = 512;

#[derive(Default)]
pub struct Backlog {
    messages: VecDeque<Message>,
    bytes: usize,
    is_dropping: bool,
}

fn bytes_of(message: &Message) -> usize {
    size_of::<Message>() + message.channel.len() + message.payload.len()
}

impl Backlog {
    /// Says whether it was empty, so that no one is coming for it yet.
    fn push(&mut self, message: Message) -> bool {
        let was_empty = self.is_empty();
        if self.bytes < MAX_BACKLOG_BYTES {
            self.bytes += bytes_of(&message);
            self.messages.push_back(message);
        } else if !std::mem::replace(&mut self.is_dropping, true) {
            log::warn!(
                "Messages are published faster than the cluster bus carries them: dropping some"
            );
        }
        was_empty
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn take_some(&mut self) -> Vec<Message> {
        let taken: Vec<_> =
            self.messages.drain(..self.messages.len().min(MAX_MESSAGES_AT_ONCE)).collect();
        self.bytes -= taken.iter().map(bytes_of).sum::<usize>();
        if self.is_empty() {
            self.is_dropping = false;
            self.messages.shrink_to(MAX_MESSAGES_AT_ONCE);
        }
        taken
    }
}

/// For a message from one of this node's clients.
pub fn relay(shared: &ServerHandle, kind: ChannelKind, channel: &[u8], payload: &[u8]) {
    let is_sharded = kind == ChannelKind::Sharded;
    let message = Message { is_sharded, channel: channel.into(), payload: payload.into() };
    let cluster = Cluster::of(shared);
    if cluster.outgoing.lock().push(message) {
        cluster.wake_bus();
    }
}

/// For a message from another node.
pub fn deliver(shared: &ServerHandle, message: Message) {
    if Cluster::of(shared).incoming.lock().push(message) {
        schedule_delivery(shared);
    }
}

fn schedule_delivery(shared: &ServerHandle) {
    shared.submit(Task::new(ShardSet::of(0), |cx| {
        let mut incoming = Cluster::of(cx.shared).incoming.lock();
        let messages = incoming.take_some();
        if !incoming.is_empty() {
            schedule_delivery(cx.shared);
        }
        drop(incoming);
        for Message { is_sharded, channel, payload } in messages {
            pubsub::publish(
                cx,
                if is_sharded { ChannelKind::Sharded } else { ChannelKind::Plain },
                &channel,
                &payload,
            );
        }
    }));
}
