//! XINFO: describing a stream, its groups and their consumers.

use super::{no_group, reply_each, reply_entry, reply_id};
use crate::command::Command;
use crate::commands::common::{help_command, subcommand_syntax_error};
use crate::commands::list::zero_as_unlimited;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::stream::{Consumer, Group, LargeStream, Log, Stream, StreamId};

const DEFAULT_FULL_COUNT: usize = 10;
const SUMMARY_FIELDS: usize = 13;

pub fn commands() -> Vec<Command> {
    let info = |name, arity, handler| {
        Command::new(name, arity, handler, "readonly @stream").key(2, "RO access")
    };
    vec![
        Command::container("xinfo").doc("5.0.0", "", "Describes streams."),
        info("xinfo|stream", -3, stream).doc(
            "5.0.0",
            "key [FULL [COUNT count]]",
            "Describes a stream.",
        ),
        info("xinfo|groups", 3, groups).doc("5.0.0", "key", "Describes a stream's groups."),
        info("xinfo|consumers", 4, consumers).tips("nondeterministic_output").doc(
            "5.0.0",
            "key group",
            "Describes a group's consumers.",
        ),
        help_command("xinfo|help", "loading stale @stream", "5.0.0"),
    ]
}

/// Writes the name of a map's field, for its value to follow.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name);
    reply
}

fn read<'a>(cx: &'a mut Context, key: &[u8]) -> Result<&'a LargeStream> {
    cx.read::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)
}

/// XINFO STREAM key [FULL [COUNT count]]
fn stream(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let now_ms = cx.now_ms;
    let stream = read(cx, args[2])?;
    let full_count = match &args[3..] {
        [] => None,
        [full] if full.is("FULL") => Some(DEFAULT_FULL_COUNT),
        [full, option, count] if full.is("FULL") && option.is("COUNT") => {
            Some(usize::try_from(count.int()?).map_or(DEFAULT_FULL_COUNT, zero_as_unlimited))
        }
        _ => return Err(subcommand_syntax_error(args)),
    };
    reply.map(SUMMARY_FIELDS + if full_count.is_some() { 2 } else { 3 });
    reply_summary(reply, stream, now_ms);
    let log = &stream.log;
    if let Some(count) = full_count {
        reply_each(
            field(reply, "entries"),
            log.range(StreamId::MIN..=StreamId::MAX).take(count),
            reply_entry,
        );
        reply_each(field(reply, "groups"), stream.groups.iter(), |reply, (name, group)| {
            reply_full_group(reply, name, group, log, count);
        });
        return Ok(());
    }
    field(reply, "groups").count(stream.groups.iter().len());
    for (name, entry) in [("first-entry", log.first()), ("last-entry", log.last())] {
        match entry {
            Some(entry) => reply_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn reply_summary(reply: &mut Reply, LargeStream { log, producers, .. }: &LargeStream, now_ms: i64) {
    field(reply, "length").integer(log.len() as i64);
    // There is no tree: these count the nodes that Redis would index, and those with a root.
    field(reply, "radix-tree-keys").count(log.nodes().len());
    field(reply, "radix-tree-nodes").count(log.nodes().len() + 1);
    reply_id(field(reply, "last-generated-id"), log.last_id);
    reply_id(field(reply, "max-deleted-entry-id"), log.max_deleted_id);
    field(reply, "entries-added").integer(log.entries_added as i64);
    reply_id(field(reply, "recorded-first-entry-id"), log.first_id());
    field(reply, "idmp-duration").integer(producers.retention().duration_s.into());
    field(reply, "idmp-maxsize").integer(producers.retention().max_size.into());
    let (producer_count, message_count) = producers.tracked(now_ms);
    field(reply, "pids-tracked").count(producer_count);
    field(reply, "iids-tracked").count(message_count);
    field(reply, "iids-added").integer(producers.added as i64);
    field(reply, "iids-duplicates").integer(producers.duplicates as i64);
}

/// Three fields on how far `group` has read.
fn reply_progress(reply: &mut Reply, group: &Group, log: &Log) {
    reply_id(field(reply, "last-delivered-id"), group.last_id);
    for (name, value) in
        [("entries-read", group.entries_read.map(|count| count as i64)), ("lag", group.lag(log))]
    {
        match value {
            Some(value) => field(reply, name).integer(value),
            None => field(reply, name).null(),
        }
    }
}

fn reply_full_group(reply: &mut Reply, name: &[u8], group: &Group, log: &Log, count: usize) {
    reply.map(8);
    field(reply, "name").bulk(name);
    reply_progress(reply, group, log);
    field(reply, "pel-count").count(group.pending_count());
    field(reply, "nacked-count").count(group.released_count());
    reply_each(
        field(reply, "pending"),
        group.pending_from(StreamId::MIN).take(count),
        |reply, (id, pending)| {
            reply.array(4);
            reply_id(reply, id);
            reply.bulk(group.owner_name(pending));
            reply.integer(pending.delivered_ms);
            reply.integer(pending.deliveries);
        },
    );
    reply_each(field(reply, "consumers"), group.consumers(), |reply, consumer| {
        reply_full_consumer(reply, group, consumer, count);
    });
}

fn reply_full_consumer(reply: &mut Reply, group: &Group, consumer: &Consumer, count: usize) {
    reply.map(5);
    field(reply, "name").bulk(consumer.name());
    field(reply, "seen-time").integer(consumer.seen_ms);
    field(reply, "active-time").integer(consumer.active_ms.unwrap_or(-1));
    field(reply, "pel-count").count(consumer.pending_count());
    reply_each(
        field(reply, "pending"),
        group.pending_of(consumer, StreamId::MIN).take(count),
        |reply, (id, pending)| {
            reply.array(3);
            reply_id(reply, id);
            reply.integer(pending.delivered_ms);
            reply.integer(pending.deliveries);
        },
    );
}

/// XINFO GROUPS key
fn groups(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let stream = read(cx, args[2])?;
    reply_each(reply, stream.groups.iter(), |reply, (name, group)| {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending_count());
        reply_progress(reply, group, &stream.log);
    });
    Ok(())
}

/// XINFO CONSUMERS key group
fn consumers(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let now_ms = cx.now_ms;
    let group = read(cx, args[2])?.groups.get(args[3]).ok_or_else(|| no_group(args[2], args[3]))?;
    reply_each(reply, group.consumers(), |reply, consumer| {
        reply.map(4);
        field(reply, "name").bulk(consumer.name());
        field(reply, "pending").count(consumer.pending_count());
        field(reply, "idle").integer(now_ms.saturating_sub(consumer.seen_ms).max(0));
        field(reply, "inactive")
            .integer(consumer.active_ms.map_or(-1, |ms| now_ms.saturating_sub(ms)));
    });
    Ok(())
}
