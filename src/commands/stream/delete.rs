//! Deleting entries by ID.

use super::effects::propagate_with_ids;
use super::parse::{self, Ids};
use super::{consume, event};
use crate::command::Command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::stream::{LargeStream, References, Stream, StreamId};

const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_NEEDED: i64 = 2;

pub fn commands() -> Vec<Command> {
    let flags = "write fast @stream";
    vec![
        Command::new("xdel", -3, xdel, flags).key(1, "RW delete").doc(
            "5.0.0",
            "key id [id ...]",
            "Deletes entries from a stream.",
        ),
        Command::new("xdelex", -5, xdelex, flags).key(1, "RW delete").doc(
            "8.2.0",
            "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Deletes entries, with regard to the groups that refer to them.",
        ),
        Command::new("xackdel", -6, xackdel, flags).key(1, "RW update delete").doc(
            "8.2.0",
            "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
            "Acknowledges entries and deletes them.",
        ),
    ]
}

/// [KEEPREF | DELREF | ACKED] IDS numids id [id ...]
fn parse_request(args: Args) -> Result<(References, Args)> {
    let (mut references, mut ids, mut options) = (None, None, Options(args));
    while let Some(option) = options.next() {
        if option.is("IDS") {
            let count = options
                .value()?
                .at_least(1, Error::new("ERR Number of IDs must be a positive integer"))?;
            let mismatch =
                Error::new("ERR The `numids` parameter must match the number of arguments");
            ids = Some(options.0.split_off(..count).ok_or(mismatch)?);
        } else {
            references = Some(
                parse::references(option).filter(|_| references.is_none()).ok_or(Error::SYNTAX)?,
            );
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::new("ERR IDS option is required"))?))
}

/// What a command has done to a stream.
#[derive(Default)]
struct Deletion {
    references: References,
    deleted: Ids,
    has_dropped_references: bool,
}

impl Deletion {
    fn delete(&mut self, stream: &mut LargeStream, id: StreamId) -> i64 {
        match self.references {
            References::Respect if stream.groups.need(id) => return STILL_NEEDED,
            References::Delete => self.has_dropped_references |= stream.groups.acknowledge(id),
            _ => {}
        }
        if !stream.log.delete(id) {
            return NOT_FOUND;
        }
        self.deleted.push(id);
        DELETED
    }

    /// Announces it, in commands that every version has unless other groups' lists were changed.
    fn announce(&self, cx: &mut Context, args: Args, acknowledged: &[StreamId]) {
        let key = args[1];
        if self.has_dropped_references {
            cx.propagate(args);
        } else {
            propagate_with_ids(cx, &[b"XACK", key, args[2]], acknowledged, &[]);
            propagate_with_ids(cx, &[b"XDEL", key], &self.deleted, &[]);
        }
        if !self.deleted.is_empty() {
            cx.notify_observers(key);
            cx.notify(key, event("xdel"));
        }
        let changes =
            acknowledged.len().max(self.deleted.len()).max(self.has_dropped_references.into());
        if changes > 0 {
            cx.mark_metadata_modified(key, changes);
        }
    }
}

fn reply_outcomes(reply: &mut Reply, outcomes: impl ExactSizeIterator<Item = i64>) {
    reply.array(outcomes.len());
    outcomes.for_each(|outcome| reply.integer(outcome));
}

/// XDEL key id [id ...]
fn xdel(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let mut deleted = 0;
    if let Some(mut stream) = cx.modify::<Stream>(args[1])? {
        deleted = parse::ids(&args[2..])?.into_iter().filter(|&id| stream.log.delete(id)).count();
    }
    if deleted > 0 {
        cx.mark_modified(args[1], event("xdel"));
        cx.count_changes(deleted - 1);
    }
    reply.count(deleted);
    Ok(())
}

/// XDELEX key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]
fn xdelex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let stream = cx.modify::<Stream>(args[1])?;
    let (references, ids) = parse_request(&args[2..])?;
    let mut deletion = Deletion { references, ..Deletion::default() };
    match stream {
        Some(mut stream) => {
            reply_outcomes(
                reply,
                parse::ids(ids)?.into_iter().map(|id| deletion.delete(&mut stream, id)),
            );
        }
        None => reply_outcomes(reply, ids.iter().map(|_| NOT_FOUND)),
    }
    deletion.announce(cx, args, &[]);
    Ok(())
}

/// XACKDEL key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]
fn xackdel(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (stream, group) = (consume(cx, args[1])?, args[2]);
    let (references, ids) = parse_request(&args[3..])?;
    let (mut deletion, mut acknowledged) =
        (Deletion { references, ..Deletion::default() }, Ids::new());
    match stream.filter(|stream| stream.groups.get(group).is_some()) {
        Some(mut stream) => {
            let outcomes = parse::ids(ids)?.into_iter().map(|id| {
                if !stream.groups.get_mut(group).is_some_and(|mut group| group.acknowledge(id)) {
                    return NOT_FOUND;
                }
                acknowledged.push(id);
                // An entry that was pending counts as deleted even if it had gone already.
                deletion.delete(&mut stream, id).max(DELETED)
            });
            reply_outcomes(reply, outcomes);
        }
        None => reply_outcomes(reply, ids.iter().map(|_| NOT_FOUND)),
    }
    deletion.announce(cx, args, &acknowledged);
    Ok(())
}
