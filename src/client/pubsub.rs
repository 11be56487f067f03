//! Pub/sub. Subscriptions are global state, so any one shard can publish a message at its position
//! in the order.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::HashMap;

use super::{Address, ClientFlags};
use crate::db::{Context, Delivery, Exclusive};
use crate::resp::{Reply, SharedBytes, encode_command};
use crate::util::glob;
use crate::util::memory::shrink_if_sparse;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelKind {
    Plain,
    Pattern,
    Sharded,
}

impl ChannelKind {
    pub const ALL: [ChannelKind; 3] =
        [ChannelKind::Plain, ChannelKind::Pattern, ChannelKind::Sharded];
}

/// One client's subscriptions.
#[derive(Default)]
pub struct Subscriptions {
    names: [BTreeSet<Box<[u8]>>; 3],
    /// The total length of the names.
    pub byte_len: usize,
}

impl Subscriptions {
    pub fn of(&self, kind: ChannelKind) -> &BTreeSet<Box<[u8]>> {
        &self.names[kind as usize]
    }

    /// Returns the subscription count that a reply about a channel of `kind` contains.
    fn reported_count(&self, kind: ChannelKind) -> usize {
        match kind {
            ChannelKind::Sharded => self.of(kind).len(),
            _ => self.of(ChannelKind::Plain).len() + self.of(ChannelKind::Pattern).len(),
        }
    }
}

/// The subscribers of each channel and pattern, indexed by [`ChannelKind`].
#[derive(Default)]
pub struct Channels([HashMap<Box<[u8]>, SubscriberSet>; 3]);

impl Channels {
    pub fn of(&self, kind: ChannelKind) -> &HashMap<Box<[u8]>, SubscriberSet> {
        &self.0[kind as usize]
    }
}

/// Clients grouped by reactor, so that a message is posted to each reactor once. Groups are copied
/// on write, because queued messages refer to them.
#[derive(Default)]
pub struct SubscriberSet(Vec<Arc<Vec<Address>>>);

impl SubscriberSet {
    pub fn count(&self) -> usize {
        self.0.iter().map(|group| group.len()).sum()
    }

    pub fn add(&mut self, client: Address) {
        match self.0.iter_mut().find(|group| group[0].reactor == client.reactor) {
            Some(group) => Arc::make_mut(group).push(client),
            None => self.0.push(Arc::new(vec![client])),
        }
    }

    pub fn remove(&mut self, client: Address) {
        self.0.retain_mut(|group| {
            if group[0].reactor == client.reactor {
                Arc::make_mut(group).retain(|&other| other != client);
            }
            !group.is_empty()
        });
    }

    /// Posts `delivery` to each group's reactor, which delivers it to the group's clients.
    pub fn send(&self, execution: &mut crate::db::ExecutionState, delivery: impl Fn() -> Delivery) {
        for group in &self.0 {
            let others = (group.len() > 1).then(|| Arc::clone(group));
            execution.pushes.push(crate::db::Push {
                sequence_id: execution.sequence_id,
                recipient: group[0],
                group: others,
                delivery: delivery(),
            });
        }
    }
}

fn encode_message(words: &[&[u8]]) -> SharedBytes {
    let mut bytes = Vec::with_capacity(words.iter().map(|word| word.len() + 24).sum());
    encode_command(&mut bytes, words);
    // The first byte depends on the recipient's protocol.
    bytes.remove(0);
    Arc::new(bytes)
}

/// Publishes `payload`, and returns the number of receiving subscriptions. `kind` is `Plain` or
/// `Sharded`.
pub fn publish(cx: &mut Context, kind: ChannelKind, channel: &[u8], payload: &[u8]) -> usize {
    let (channels, mut count) = (&cx.guard.global().channels, 0);
    let mut send = |subscribers: &SubscriberSet, words: &[&[u8]]| {
        let message = encode_message(words);
        subscribers.send(cx.execution, || Delivery::Message(Arc::clone(&message)));
        count += subscribers.count();
    };
    if let Some(subscribers) = channels.of(kind).get(channel) {
        send(
            subscribers,
            &[
                if kind == ChannelKind::Sharded { b"smessage" } else { b"message" },
                channel,
                payload,
            ],
        );
    }
    if kind == ChannelKind::Plain {
        for (pattern, subscribers) in channels.of(ChannelKind::Pattern) {
            if glob::matches(pattern, channel) {
                send(subscribers, &[b"pmessage", pattern, channel, payload]);
            }
        }
    }
    count
}

/// Subscribes the client to `name`, and returns its subscription count.
pub fn subscribe(cx: &mut Exclusive, kind: ChannelKind, name: &[u8]) -> usize {
    let client = cx.client;
    cx.update_client_state(|client_state| client_state.flags |= ClientFlags::SUBSCRIBED);
    let subscriptions = &mut client.session.lock().subscriptions;
    if subscriptions.names[kind as usize].insert(name.into()) {
        subscriptions.byte_len += name.len();
        cx.global_mut().channels.0[kind as usize]
            .entry(name.into())
            .or_default()
            .add(client.address);
    }
    subscriptions.reported_count(kind)
}

/// Ends the client's subscription to `name`, if it has one, and returns its subscription count.
pub fn unsubscribe(cx: &mut Exclusive, kind: ChannelKind, name: Option<&[u8]>) -> usize {
    let client = cx.client;
    let mut session = client.session.lock();
    if let Some(name) = name.filter(|&name| session.subscriptions.names[kind as usize].remove(name))
    {
        session.subscriptions.byte_len -= name.len();
        let subscriber_sets = &mut cx.global_mut().channels.0[kind as usize];
        let subscribers = subscriber_sets.get_mut(name).expect("both sides list a subscription");
        subscribers.remove(client.address);
        if subscribers.0.is_empty() {
            subscriber_sets.remove(name);
            shrink_if_sparse(subscriber_sets);
        }
    }
    let count = session.subscriptions.reported_count(kind);
    let has_any = session.subscriptions.names.iter().any(|names| !names.is_empty());
    drop(session);
    cx.update_client_state(|client_state| client_state.flags.set(ClientFlags::SUBSCRIBED, has_any));
    count
}

pub fn list_subscriptions(cx: &Context, kind: ChannelKind) -> Vec<Box<[u8]>> {
    cx.client.session.lock().subscriptions.of(kind).iter().cloned().collect()
}

/// Unsubscribes and notifies all subscribers of the shard channels that `is_closing` selects.
pub fn close_shard_channels(cx: &mut Exclusive, is_closing: impl Fn(&[u8]) -> bool) {
    let channels =
        cx.global().channels.of(ChannelKind::Sharded).iter().filter(|(name, _)| is_closing(name));
    let closing: Vec<_> =
        channels.map(|(name, subscribers)| (name.clone(), subscribers.0.clone())).collect();
    for (name, groups) in closing {
        for &address in groups.iter().flat_map(|group| group.iter()) {
            let Some(client) = cx.shared.clients.lock().get(&address.id).cloned() else {
                continue;
            };
            let client_state = client.session.lock().client_state;
            let count = unsubscribe(
                cx.for_client(&client, client_state).expect_exclusive(),
                ChannelKind::Sharded,
                Some(&name),
            );
            let mut message = Reply::default();
            message.raw(b"3\r\n");
            [&b"sunsubscribe"[..], &name].iter().for_each(|word| message.bulk(word));
            message.count(count);
            cx.send(address, Delivery::Message(Arc::new(message.contiguous().to_vec())));
        }
    }
}

/// Clears `SUBSCRIBED` if [`close_shard_channels`] has removed the client's last subscription
/// without its reactor's knowledge.
pub fn refresh_subscribed_flag(cx: &mut Context) {
    if cx.client_state.flags.contains(ClientFlags::SUBSCRIBED) {
        cx.client_state.flags &=
            cx.client.session.lock().client_state.flags | !ClientFlags::SUBSCRIBED;
    }
}

pub fn unsubscribe_from_all(cx: &mut Exclusive) {
    for kind in ChannelKind::ALL {
        list_subscriptions(cx, kind).iter().for_each(|name| _ = unsubscribe(cx, kind, Some(name)));
    }
}
