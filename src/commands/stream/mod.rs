//! Stream commands, and what they share.

mod add;
mod claim;
mod delete;
mod effects;
mod group;
mod info;
mod parse;
mod pending;
mod read;
mod trim;

use super::list::reply_element;
use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event, LookupMode};
use crate::keyspace::EntryMut;
use crate::resp::{Args, Error, Reply, Result};
use crate::types::Object;
use crate::types::stream::{Entry, Retention, Stream, StreamId, StreamWriter};
use crate::types::table::Reach as Pass;

type Writer<'a> = StreamWriter<EntryMut<'a>>;

pub fn commands() -> Vec<Command> {
    let on_entries = [add::commands(), trim::commands(), delete::commands(), read::commands()];
    let on_groups = [pending::commands(), claim::commands()];
    let on_entries =
        on_entries.into_iter().flatten().map(|command| command.prefetch(prefetch_ends));
    let on_groups =
        on_groups.into_iter().flatten().map(|command| command.prefetch(prefetch_groups));
    on_entries.chain(on_groups).chain(group::commands()).chain(info::commands()).collect()
}

const fn event(name: &'static str) -> Event {
    Event(EventClasses::STREAM, name)
}

/// Announces a change that leaves the entries as they were, and so spoils no WATCH or cache.
fn changed_state(cx: &mut Context, key: &[u8], event: Event) {
    cx.mark_metadata_modified(key, 1);
    cx.notify(key, event);
}

/// The stream at `key`, for a command that changes its groups but counts as reading it.
fn consume<'a>(cx: &'a mut Context, key: &[u8]) -> Result<Option<Writer<'a>>> {
    cx.find(key, LookupMode::Read).map(|key_handle| cx.writer::<Stream>(key_handle)).transpose()
}

/// A new stream at `key`, which has just been found missing.
fn create<'a>(cx: &'a mut Context, key: &[u8]) -> Writer<'a> {
    let duration_s = cx.config().stream_idmp_duration as u32;
    let max_size = cx.config().stream_idmp_maxsize as u32;
    let mut stream = cx.create::<Stream>(key);
    stream.producers.set_retention(Retention { duration_s, max_size });
    stream
}

fn prefetch_ends(object: &Object, _: Args, pass: Pass) {
    if let Object::Stream(stream) = object {
        stream.prefetch(pass);
    }
}

fn prefetch_groups(object: &Object, args: Args, pass: Pass) {
    prefetch_ends(object, args, pass);
    if let (Object::Stream(stream), Pass::Record) = (object, pass) {
        stream.groups.prefetch();
    }
}

fn no_key_or_group(key: &[u8], group: &[u8]) -> Error {
    Error::join(&[b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'"])
}

fn no_group(key: &[u8], group: &[u8]) -> Error {
    Error::join(&[b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"])
}

#[inline]
fn reply_id(reply: &mut Reply, id: StreamId) {
    reply.bulk(&*id.text());
}

/// The ID and the fields, for the caller to wrap in an array.
#[inline]
fn reply_entry_parts(reply: &mut Reply, entry: Entry) {
    reply_id(reply, entry.id);
    let pairs = entry.pairs();
    reply.array(2 * pairs.len());
    for (name, value) in pairs {
        reply_element(reply, name);
        reply_element(reply, value);
    }
}

#[inline]
fn reply_entry(reply: &mut Reply, entry: Entry) {
    reply.array(2);
    reply_entry_parts(reply, entry);
}

/// An array with what `write` makes of each item. Returns its length.
#[inline]
fn reply_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    let array = reply.open();
    let count = items.map(|item| write(reply, item)).count();
    reply.close(array, Reply::array, count);
    count
}
