//! XGROUP: making and removing groups and their consumers.

use super::{changed_state, create, event, no_group, parse};
use crate::client::blocking;
use crate::command::Command;
use crate::commands::common::{help_command, subcommand_syntax_error};
use crate::db::{Context, LookupMode};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::stream::{Group, LargeStream, Log, Stream};

const NO_KEY: Error = Error::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);

pub fn commands() -> Vec<Command> {
    let (adds, changes) = ("write denyoom @stream", "write @stream");
    vec![
        Command::container("xgroup").doc("5.0.0", "", "Manages consumer groups."),
        Command::new("xgroup|create", -5, create_group, adds).key(2, "RW insert").doc(
            "5.0.0",
            "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]",
            "Makes a group that reads on from an ID.",
        ),
        Command::new("xgroup|setid", -5, set_id, changes).key(2, "RW update").doc(
            "5.0.0",
            "key group <id | $> [ENTRIESREAD entries-read]",
            "Makes a group read on from another ID.",
        ),
        Command::new("xgroup|destroy", 4, destroy, changes).key(2, "RW delete").doc(
            "5.0.0",
            "key group",
            "Removes a group, with all that it has pending.",
        ),
        Command::new("xgroup|createconsumer", 5, create_consumer, adds).key(2, "RW insert").doc(
            "6.2.0",
            "key group consumer",
            "Adds a consumer to a group.",
        ),
        Command::new("xgroup|delconsumer", 5, delete_consumer, changes).key(2, "RW delete").doc(
            "5.0.0",
            "key group consumer",
            "Removes a consumer, with all that it has pending.",
        ),
        help_command("xgroup|help", "loading stale @stream", "5.0.0"),
    ]
}

/// Whether MKSTREAM is there, if it is `allowed`; and the count of entries read.
fn parse_options(args: Args, allowed: bool) -> Result<(bool, Option<u64>)> {
    let (mut makes_stream, mut entries_read, mut options) = (false, None, Options(&args[5..]));
    while let Some(option) = options.next() {
        if allowed && option.is("MKSTREAM") {
            makes_stream = true;
        } else if let (true, Some(value)) = (option.is("ENTRIESREAD"), options.next()) {
            let parse =
                || parse::natural(value, "ERR value for ENTRIESREAD must be positive or -1");
            entries_read = (value != b"-1").then(parse).transpose()?;
        } else {
            return Err(subcommand_syntax_error(args));
        }
    }
    Ok((makes_stream, entries_read))
}

/// XGROUP CREATE key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]
fn create_group(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, (makes_stream, entries_read)) = (args[2], parse_options(args, true)?);
    let key_handle = cx.find(key, LookupMode::Write);
    let mut stream = match key_handle {
        Some(key_handle) => cx.writer::<Stream>(key_handle)?,
        None if makes_stream => create(cx, key),
        None => return Err(NO_KEY),
    };
    if args.len() > 8 {
        return Err(subcommand_syntax_error(args));
    }
    let last_id = if args[4] == b"$" { stream.log.last_id } else { parse::id(args[4])? };
    let entries_read = entries_read.map(|count| count.min(stream.log.entries_added));
    if !stream.groups.insert(args[3], Group::new(last_id, entries_read)) {
        return Err(Error::new("BUSYGROUP Consumer Group name already exists"));
    }
    match key_handle {
        Some(_) => changed_state(cx, key, event("xgroup-create")),
        None => cx.mark_modified(key, event("xgroup-create")),
    }
    reply.ok();
    Ok(())
}

/// Applies `change` to the group that `args` name.
fn with_group<T>(
    cx: &mut Context,
    args: Args,
    change: impl FnOnce(&mut Group, &Log) -> T,
) -> Result<T> {
    let mut stream = cx.modify::<Stream>(args[2])?.ok_or(NO_KEY)?;
    let LargeStream { log, groups, .. } = &mut *stream;
    let mut group = groups.get_mut(args[3]).ok_or_else(|| no_group(args[2], args[3]))?;
    Ok(change(&mut group, log))
}

/// XGROUP SETID key group <id | $> [ENTRIESREAD entries-read]
fn set_id(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (_, entries_read) = parse_options(args, false)?;
    with_group(cx, args, |group, log| {
        if args.len() > 7 {
            return Err(subcommand_syntax_error(args));
        }
        group.last_id = if args[4] == b"$" { log.last_id } else { parse::bound(args[4], 0)? };
        group.entries_read = entries_read.map(|count| count.min(log.entries_added));
        Ok(())
    })??;
    changed_state(cx, args[2], event("xgroup-setid"));
    reply.ok();
    Ok(())
}

/// XGROUP DESTROY key group
fn destroy(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let existed = cx.modify::<Stream>(args[2])?.ok_or(NO_KEY)?.groups.remove(args[3]);
    if existed {
        changed_state(cx, args[2], event("xgroup-destroy"));
        blocking::wake_waiters(cx, args[2]);
    }
    reply.count(existed.into());
    Ok(())
}

/// XGROUP CREATECONSUMER key group consumer
fn create_consumer(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let now_ms = cx.now_ms;
    let (_, is_new) = with_group(cx, args, |group, _| group.ensure_consumer(args[4], now_ms))?;
    if is_new {
        changed_state(cx, args[2], event("xgroup-createconsumer"));
    }
    reply.count(is_new.into());
    Ok(())
}

/// XGROUP DELCONSUMER key group consumer
fn delete_consumer(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let pending_count = with_group(cx, args, |group, _| group.remove_consumer(args[4]))?;
    if pending_count.is_some() {
        changed_state(cx, args[2], event("xgroup-delconsumer"));
    }
    reply.count(pending_count.unwrap_or(0));
    Ok(())
}
