//! Keyspace notifications: the channels and payloads that an event is published with.

use super::{ChannelKind, pubsub};
use crate::config::EventClasses;
use crate::db::{Context, Event};

/// Returns `text` with a length prefix, such as `3:foo`, so that it can be parsed unambiguously.
fn append_with_length(text: &[u8]) -> Vec<u8> {
    [itoa::Buffer::new().format(text.len()).as_bytes(), b":", text].concat()
}

pub struct NotificationObserver;

impl crate::db::KeyObserver for NotificationObserver {
    fn handle_event(
        &self,
        cx: &mut Context,
        key: &[u8],
        event: Event,
        fields: &mut dyn Iterator<Item = &[u8]>,
    ) {
        publish_event(cx, key, event, fields);
    }
}

#[cold]
pub fn publish_event(
    cx: &mut Context,
    key: &[u8],
    Event(_, name): Event,
    fields: &mut dyn Iterator<Item = &[u8]>,
) {
    let (requested, name) = (cx.config().notify_keyspace_events, name.as_bytes());
    let mut db = itoa::Buffer::new();
    let db = db.format(cx.client_state.db).as_bytes();
    let mut publish = |class, family: &[u8], subject: &[&[u8]], payload: &[&[u8]]| {
        if requested.contains(class) {
            let channel = [&[b"__", family, b"@", db, b"__:"], subject].concat().concat();
            pubsub::publish(cx, ChannelKind::Plain, &channel, &payload.concat());
        }
    };
    publish(EventClasses::KEYSPACE, b"keyspace", &[key], &[name]);
    publish(EventClasses::KEYEVENT, b"keyevent", &[name], &[key]);

    let by_field = EventClasses::SUBKEYSPACE
        | EventClasses::SUBKEYEVENT
        | EventClasses::SUBKEYSPACE_ITEM
        | EventClasses::SUBKEYSPACE_EVENT;
    let fields: Vec<_> = fields.take_while(|_| requested.intersects(by_field)).collect();
    if fields.is_empty() {
        return;
    }
    let list = fields.iter().map(|field| append_with_length(field)).collect::<Vec<_>>().join(&b',');
    publish(EventClasses::SUBKEYSPACE, b"subkeyspace", &[key], &[name, b"|", &list]);
    publish(
        EventClasses::SUBKEYEVENT,
        b"subkeyevent",
        &[name],
        &[&append_with_length(key), b"|", &list],
    );
    // A line break in the key would make the channel's name ambiguous.
    for field in fields.iter().filter(|_| !key.contains(&b'\n')) {
        publish(EventClasses::SUBKEYSPACE_ITEM, b"subkeyspaceitem", &[key, b"\n", field], &[name]);
    }
    publish(EventClasses::SUBKEYSPACE_EVENT, b"subkeyspaceevent", &[name, b"|", key], &[&list]);
}
