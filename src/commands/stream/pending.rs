//! Listing, acknowledging and releasing a group's pending entries.

use super::parse::{self, Ids};
use super::{consume, no_key_or_group, reply_each, reply_id};
use crate::client::blocking;
use crate::command::Command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::stream::{Group, LargeStream, Pending, Stream, StreamId};

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("xack", -4, xack, "write fast @stream").key(1, "RW update").doc(
            "5.0.0",
            "key group id [id ...]",
            "Takes entries off a group's pending list.",
        ),
        Command::new("xnack", -7, xnack, "write fast @stream").key(1, "RW update").doc(
            "8.8.0",
            "key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
            "Gives pending entries back, for any consumer to claim at once.",
        ),
        Command::new("xpending", -3, xpending, "readonly @stream")
            .key(1, "RO access")
            .tips("nondeterministic_output")
            .doc(
                "5.0.0",
                "key group [[IDLE min-idle-time] start end count [consumer]]",
                "Sums up or lists a group's pending entries.",
            ),
    ]
}

/// XACK key group id [id ...]
fn xack(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let mut acknowledged = 0;
    if let Some(mut stream) = consume(cx, args[1])?
        && let Some(mut group) = stream.groups.get_mut(args[2])
    {
        acknowledged =
            parse::ids(&args[3..])?.into_iter().filter(|&id| group.acknowledge(id)).count();
    }
    if acknowledged > 0 {
        cx.mark_metadata_modified(args[1], acknowledged);
    }
    reply.count(acknowledged);
    Ok(())
}

/// The arguments of XNACK, after the group.
struct Release {
    /// What becomes of an entry's delivery count.
    recount: fn(i64) -> i64,
    retry_count: Option<i64>,
    is_forced: bool,
    ids: Ids,
}

impl Release {
    fn parse(args: Args) -> Result<Release> {
        let recount: fn(i64) -> i64 = match args[0] {
            mode if mode.is("SILENT") => |count| count.max(1) - 1,
            mode if mode.is("FAIL") => |count| count,
            mode if mode.is("FATAL") => |_| i64::MAX,
            _ => return Err(Error::new("ERR mode must be SILENT, FAIL, or FATAL")),
        };
        let (mut retry_count, mut is_forced, mut ids, mut options) =
            (None, false, None, Options(&args[1..]));
        while let Some(option) = options.next() {
            let has_value = !options.rest().is_empty();
            if has_value && option.is("IDS") {
                let count = options
                    .value()?
                    .int_between(1, i32::MAX.into())
                    .map_err(|_| Error::new("ERR numids must be a positive integer"))?
                    as usize;
                ids = Some(
                    options
                        .0
                        .split_off(..count)
                        .ok_or(Error::new("ERR number of IDs doesn't match numids"))?,
                );
            } else if has_value && option.is("RETRYCOUNT") {
                let count =
                    parse::natural(options.value()?, "ERR Invalid RETRYCOUNT value, must be >= 0")?;
                retry_count = Some(count as i64);
            } else if option.is("FORCE") {
                is_forced = true;
            } else {
                return Err(Error::join(&[b"ERR Unrecognized XNACK option '", option, b"'"]));
            }
        }
        let ids = parse::ids(ids.ok_or(Error::new("ERR syntax error, expected IDS keyword"))?)?;
        Ok(Release { recount, retry_count, is_forced, ids })
    }
}

/// XNACK key group <SILENT | FAIL | FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]
fn xnack(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, missing) = (args[1], || no_key_or_group(args[1], args[2]));
    let mut released = 0;
    {
        let mut stream = cx.modify::<Stream>(key)?.ok_or_else(missing)?;
        let LargeStream { log, groups, .. } = &mut *stream;
        let mut group = groups.get_mut(args[2]).ok_or_else(missing)?;
        let Release { recount, retry_count, is_forced, ids } = Release::parse(&args[3..])?;
        for id in ids {
            let forced = || (is_forced && log.get(id).is_some()).then_some(0);
            if let Some(deliveries) =
                group.pending(id).map(|pending| pending.deliveries).or_else(forced)
            {
                group.release(id, retry_count.unwrap_or(recount(deliveries)));
                released += 1;
            }
        }
    }
    if released > 0 {
        cx.mark_metadata_modified(args[1], released);
        blocking::wake_waiters(cx, key);
    }
    reply.count(released);
    Ok(())
}

fn read_group<'a>(cx: &'a mut Context, key: &[u8], name: &[u8]) -> Result<&'a Group> {
    cx.read::<Stream>(key)?
        .and_then(|stream| stream.groups.get(name))
        .ok_or_else(|| no_key_or_group(key, name))
}

/// XPENDING key group [[IDLE min-idle-time] start end count [consumer]]
fn xpending(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (min_idle_ms, listing) = match &args[3..] {
        [] => return read_group(cx, args[1], args[2]).map(|group| reply_summary(reply, group)),
        options if !(3..=6).contains(&options.len()) => return Err(Error::SYNTAX),
        [option, idle_ms, listing @ ..] if option.is("IDLE") => (idle_ms.int()?, listing),
        listing => (0, listing),
    };
    let [start, end, count, consumer @ ..] = listing else { return Err(Error::SYNTAX) };
    let (count, (start, end), now_ms) =
        (parse::count(count)?, parse::interval(start, end)?.into_inner(), cx.now_ms);
    let group = read_group(cx, args[1], args[2])?;
    let entries: Box<dyn Iterator<Item = (StreamId, Pending)>> = match consumer.first() {
        None => Box::new(group.pending_from(start)),
        Some(name) => {
            let consumer = group.find_consumer(name).into_iter();
            Box::new(
                consumer.flat_map(|consumer| group.pending_of(group.consumer(consumer), start)),
            )
        }
    };
    let entries = entries
        .take_while(|&(id, _)| id <= end)
        .filter(|(_, pending)| pending.is_idle(min_idle_ms, now_ms));
    reply_each(reply, entries.take(count), |reply, (id, pending)| {
        reply.array(4);
        reply_id(reply, id);
        reply.bulk(group.owner_name(pending));
        reply.integer(
            pending.owner.map_or(-1, |_| now_ms.saturating_sub(pending.delivered_ms).max(0)),
        );
        reply.integer(pending.deliveries);
    });
    Ok(())
}

fn reply_summary(reply: &mut Reply, group: &Group) {
    reply.array(4);
    reply.count(group.pending_count());
    let (Some((first_id, _)), Some(last_id)) =
        (group.pending_from(StreamId::MIN).next(), group.last_pending_id())
    else {
        reply.null();
        reply.null();
        return reply.null_array();
    };
    reply_id(reply, first_id);
    reply_id(reply, last_id);
    reply_each(
        reply,
        group.consumers().filter(|consumer| consumer.pending_count() > 0),
        |reply, consumer| {
            reply.array(2);
            reply.bulk(consumer.name());
            reply.bulk_integer(consumer.pending_count() as i64);
        },
    );
}
