//! Commands for keys of any type, and for whole databases.

use std::sync::Arc;

use super::common::{database_index, help_command, parse_database};
use crate::client::{blocking, cluster_compatibility};
use crate::command::{Command, LockScope, Merge};
use crate::db::{Context, Event, Exclusive, KeyHandle, LookupMode, Task};
use crate::keyspace::{AccessMetric, Entry, NewValue};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::{Value, describe};
use crate::util::background;
use crate::util::byte_list::ByteList;

const SAME_OBJECT: Error = Error::new("ERR source and destination objects are the same");

/// A table with no more keys and pages than this outlives a flush.
const MAX_FLUSHED_IN_PLACE: usize = 64;
const MAX_KEPT_BYTES: usize = 256 << 10;

pub fn commands() -> Vec<Command> {
    let counting = |name, handler, flags, key_flags| {
        Command::new(name, -2, handler, flags)
            .keys(1, -1, 1, key_flags)
            .lock_scope(LockScope::EachKey(Merge::Sum))
            .tips("request_policy:multi_shard response_policy:agg_sum")
    };
    let object = |name, handler| {
        Command::new(name, 3, handler, "readonly @keyspace")
            .key(2, "RO")
            .tips("nondeterministic_output")
    };
    vec![
        counting("del", del, "write @keyspace", "RM delete").quick(true).doc(
            "1.0.0",
            "key [key ...]",
            "Deletes keys.",
        ),
        counting("unlink", del, "write fast @keyspace", "RM delete").doc(
            "4.0.0",
            "key [key ...]",
            "The same as DEL, which also frees large values in the background.",
        ),
        counting(
            "exists",
            |cx, args, reply| count(cx, args, reply, LookupMode::Inspect),
            "readonly fast @keyspace",
            "RO",
        )
        .doc("1.0.0", "key [key ...]", "Counts the keys that exist."),
        counting(
            "touch",
            |cx, args, reply| count(cx, args, reply, LookupMode::Touch),
            "readonly fast @keyspace",
            "RO",
        )
        .doc("3.2.1", "key [key ...]", "Marks keys as used, and counts them."),
        Command::new("type", 2, type_of, "readonly fast @keyspace").key(1, "RO").doc(
            "1.0.0",
            "key",
            "Names the type of a key's value.",
        ),
        Command::new("rename", 3, rename, "write @keyspace")
            .key(1, "RW access delete")
            .key(2, "OW update")
            .doc("1.0.0", "key newkey", "Gives a key another name."),
        Command::new("renamenx", 3, renamenx, "write fast @keyspace")
            .key(1, "RW access delete")
            .key(2, "OW insert")
            .doc("1.0.0", "key newkey", "Gives a key another name, unless that is taken."),
        Command::new("move", 3, move_key, "write fast @keyspace").key(1, "RW access update").doc(
            "1.0.0",
            "key db",
            "Moves a key to another database.",
        ),
        Command::new("copy", -3, copy, "write denyoom @keyspace")
            .key(1, "RO access")
            .key(2, "OW update")
            .doc(
                "6.2.0",
                "source destination [DB destination-db] [REPLACE]",
                "Copies a value to another key.",
            ),
        Command::container("object").doc("2.2.3", "", "Tells how a value is kept."),
        object("object|encoding", object_encoding).doc(
            "2.2.3",
            "key",
            "Names the encoding that Redis would use.",
        ),
        object("object|freq", object_freq).doc(
            "4.0.0",
            "key",
            "Gives a key's logarithmic count of uses, under an LFU policy.",
        ),
        object("object|idletime", object_idletime).doc(
            "2.2.3",
            "key",
            "Gives the seconds since a key was used.",
        ),
        object("object|refcount", object_refcount).doc(
            "2.2.3",
            "key",
            "Counts the keys that share a value: always one.",
        ),
        help_command("object|help", "loading stale @keyspace", "6.2.0"),
    ]
}

pub fn database_commands() -> Vec<Command> {
    let flush = |name, handler| {
        Command::exclusive(name, -1, handler, "write @keyspace @dangerous")
            .tips("request_policy:all_shards response_policy:all_succeeded")
    };
    vec![
        Command::scatter_gather::<DbSize>("dbsize", 1, "readonly fast @keyspace")
            .tips("request_policy:all_shards response_policy:agg_sum")
            .doc("1.0.0", "", "Counts the keys in the database."),
        flush("flushdb", flushdb).doc("1.0.0", "[ASYNC | SYNC]", "Empties the database."),
        flush("flushall", flushall).doc("1.0.0", "[ASYNC | SYNC]", "Empties every database."),
        Command::exclusive("swapdb", 3, swapdb, "write fast @keyspace @dangerous")
            .quick(false)
            .doc("4.0.0", "index1 index2", "Has two databases trade places."),
    ]
}

fn del(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(args[1..].iter().filter(|key| cx.delete(key)).count());
    Ok(())
}

fn count(cx: &mut Context, args: Args, reply: &mut Reply, usage: LookupMode) -> Result<()> {
    reply.count(args[1..].iter().filter(|key| cx.find(key, usage).is_some()).count());
    Ok(())
}

fn type_of(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.status(
        cx.find(args[1], LookupMode::Inspect)
            .map_or("none", |key_handle| cx.entry(key_handle).kind().name()),
    );
    Ok(())
}

/// A value with all that goes with it to another key.
struct Moving {
    value: Value,
    expiry_ms: Option<i64>,
    was_edited: bool,
    access: u32,
}

impl Moving {
    fn take(cx: &mut Context, key_handle: KeyHandle) -> Moving {
        let entry = cx.entry(key_handle);
        let (expiry_ms, was_edited, access) =
            (entry.expiry_ms(), entry.was_edited(), entry.access());
        Moving { value: cx.take(key_handle), expiry_ms, was_edited, access }
    }

    fn copy(cx: &Context, key_handle: KeyHandle) -> Moving {
        let entry = cx.entry(key_handle);
        let value = Value::copy_of(entry.kind(), entry.value_ref());
        Moving {
            value,
            expiry_ms: entry.expiry_ms(),
            was_edited: entry.was_edited(),
            access: cx.access_clock().initial_stamp(),
        }
    }

    /// Stores it as a new key, and announces that after `first` has had its say.
    fn put(mut self, cx: &mut Context, key: &[u8], event: Event, first: impl FnOnce(&mut Context)) {
        let (kind, old) = (self.value.kind, cx.find(key, LookupMode::Peek));
        let old_kind = old.map(|old| cx.entry(old).kind());
        let mut entry = cx.put(key, old, NewValue::take(&mut self.value), self.expiry_ms);
        entry.set_edited(self.was_edited);
        entry.set_access(self.access);
        cx.notify(key, Event::NEW);
        first(cx);
        cx.mark_modified(key, event);
        if let Some(old_kind) = old_kind {
            cx.notify_overwritten(key, old_kind != kind);
        }
    }
}

/// Says whether the key was renamed.
fn rename_key(cx: &mut Context, from: &[u8], to: &[u8], replaces: bool) -> Result<bool> {
    let mut source = cx.find(from, LookupMode::Write).ok_or(Error::NO_SUCH_KEY)?;
    if from == to {
        return Ok(false);
    }
    if !replaces {
        if cx.find(to, LookupMode::Write).is_some() {
            return Ok(false);
        }
        source = cx.find(from, LookupMode::Peek).ok_or(Error::NO_SUCH_KEY)?;
    }
    Moving::take(cx, source).put(cx, to, Event::generic("rename_to"), |cx| {
        cx.mark_modified(from, Event::generic("rename_from"))
    });
    Ok(true)
}

fn rename(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    rename_key(cx, args[1], args[2], true)?;
    reply.ok();
    Ok(())
}

fn renamenx(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(rename_key(cx, args[1], args[2], false)?.into());
    Ok(())
}

fn refuse_in_cluster(cx: &Context, name: &str) -> Result<()> {
    cluster_compatibility::reject_in_cluster_mode(cx, || {
        format!("ERR {name} is not allowed in cluster mode").into()
    })
}

fn move_key(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    refuse_in_cluster(cx, "MOVE")?;
    let (key, from, to) = (args[1], cx.client_state.db(), parse_database(cx, args[2])?);
    if from == to {
        return Err(SAME_OBJECT);
    }
    // The second lookup is in another table, so it leaves the first one's result standing.
    let source = cx
        .find(key, LookupMode::Write)
        .filter(|_| cx.in_database(to, |cx| cx.find(key, LookupMode::Write).is_none()));
    if let Some(source) = source {
        let announce_source = |cx: &mut Context| {
            cx.in_database(from, |cx| cx.mark_modified(key, Event::generic("move_from")))
        };
        cx.in_database(to, |cx| {
            Moving::take(cx, source).put(cx, key, Event::generic("move_to"), announce_source)
        });
    }
    reply.count(source.is_some().into());
    Ok(())
}

fn copy(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut db, mut replaces, mut options) = (cx.client_state.db(), false, Options(&args[3..]));
    while let Some(word) = options.next() {
        match word {
            _ if word.is("REPLACE") => replaces = true,
            _ if word.is("DB") => {
                let index = options.value()?;
                if index.int()? != cx.client_state.db() as i64 {
                    refuse_in_cluster(cx, "Copying to another database")?;
                }
                db = parse_database(cx, index)?;
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    if db == cx.client_state.db() && args[1] == args[2] {
        return Err(SAME_OBJECT);
    }
    let copy = cx.find(args[1], LookupMode::Read).map(|source| Moving::copy(cx, source));
    cx.in_database(db, |cx| {
        let copy = copy.filter(|_| replaces || cx.find(args[2], LookupMode::Write).is_none());
        reply.count(copy.is_some().into());
        copy.into_iter().for_each(|copy| copy.put(cx, args[2], Event::generic("copy_to"), |_| ()));
    });
    Ok(())
}

/// Answers an OBJECT subcommand, with a null if there is no such key.
fn describe_key(
    cx: &mut Context,
    args: Args,
    reply: &mut Reply,
    answer: fn(&Context, Entry, &mut Reply) -> Result<()>,
) -> Result<()> {
    // A miss is counted, but unlike other reads it is not announced.
    let key_handle = cx.find(args[2], LookupMode::Peek);
    let stats = &mut cx.home_shard().stats;
    *(if key_handle.is_some() { &mut stats.hits } else { &mut stats.misses }) += 1;
    match key_handle {
        Some(key_handle) => return answer(cx, cx.entry(key_handle), reply),
        None => reply.null(),
    }
    Ok(())
}

pub fn encoding_of(entry: Entry) -> &'static str {
    /// Redis embeds a string only if it fits one cache line together with its key.
    const MAX_EMBEDDED_BYTES: usize = 41;
    let length = || entry.key().len() + describe::element_count(entry.kind(), entry.value_ref());
    match describe::encoding(entry.kind(), entry.value_ref()) {
        _ if entry.was_edited() => "raw",
        "embstr" if length() > MAX_EMBEDDED_BYTES => "raw",
        name => name,
    }
}

fn object_encoding(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    describe_key(cx, args, reply, |_, entry, reply| {
        reply.bulk(encoding_of(entry));
        Ok(())
    })
}

fn untracked(problem: &str) -> Error {
    let note = "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";
    format!("ERR An LFU maxmemory policy is {problem} not tracked. {note}").into()
}

fn object_freq(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    describe_key(cx, args, reply, |cx, entry, reply| {
        if cx.access_clock().metric != AccessMetric::Frequency {
            return Err(untracked("not selected, access frequency"));
        }
        reply.integer(cx.access_clock().frequency(entry.access()).into());
        Ok(())
    })
}

fn object_idletime(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    describe_key(cx, args, reply, |cx, entry, reply| {
        if cx.access_clock().metric == AccessMetric::Frequency {
            return Err(untracked("selected, idle time"));
        }
        reply.integer(cx.access_clock().idle_seconds(entry.access()).into());
        Ok(())
    })
}

fn object_refcount(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    describe_key(cx, args, reply, |_, _, reply| {
        reply.count(1);
        Ok(())
    })
}

/// DBSIZE
struct DbSize;

impl crate::db::ScatterGather for DbSize {
    type Partial = usize;

    fn map(cx: &mut Context, shard: usize, _: Args) -> Result<usize> {
        Ok(cx.shard(shard).keyspace.tables[cx.client_state.db()].len())
    }

    fn reduce(_: Args, key_counts: Vec<usize>, reply: &mut Reply) -> Result<()> {
        reply.count(key_counts.iter().sum());
        Ok(())
    }
}

/// SYNC and ASYNC are alike: the keys are gone at once, and many are freed in the background.
fn flush(
    cx: &mut Context,
    args: Args,
    reply: &mut Reply,
    databases: std::ops::Range<usize>,
) -> Result<()> {
    let is_sync = match args {
        [_] => !cx.config().lazyfree_lazy_user_flush,
        [_, how] if how.is("SYNC") || how.is("ASYNC") => how.is("SYNC"),
        _ => return Err(Error::SYNTAX),
    };
    let is_on_the_spot = is_sync && !blocking::may_block(cx);
    for db in databases {
        cx.notify_database_change(db, None);
        for shard in cx.held_shards().iter() {
            empty_table(cx, shard, db, is_on_the_spot);
        }
    }
    if is_sync && blocking::may_block(cx) && background::discards().pending_values > 0 {
        answer_once_freed(cx);
    } else {
        reply.ok();
    }
    Ok(())
}

/// A flush that cannot wait for the background removes a few keys one by one. Any other leaves
/// even those to the background, as Redis does, and as `lazyfreed_objects` shows.
fn empty_table(cx: &mut Context, shard: usize, db: usize, is_on_the_spot: bool) {
    let table = &cx.shard(shard).keyspace.tables[db];
    let len = table.len();
    let most = if is_on_the_spot { MAX_FLUSHED_IN_PLACE } else { 0 };
    if len > most || table.mapped_bytes() > MAX_KEPT_BYTES {
        cx.shard_mut(shard).keyspace.replace(db, None);
    } else if len > 0 {
        let keys: ByteList = table.entries().map(Entry::key).collect();
        cx.in_database(db, |cx| {
            for key in keys.iter() {
                if let Some((key_handle, _)) = cx.locate(key) {
                    cx.remove(key_handle);
                }
            }
        });
    }
    cx.count_changes(len);
}

fn answer_once_freed(cx: &mut Context) {
    let (waiter, shared) =
        (blocking::suspend(cx, None, |_, reply| reply.ok()), Arc::clone(cx.shared));
    background::run(move || {
        shared.submit(Task::new(waiter.shards, move |cx| _ = blocking::time_out(cx, &waiter)))
    });
}

fn flushdb(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let db = cx.client_state.db();
    flush(cx, args, reply, db..db + 1)
}

fn flushall(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let database_count = cx.config().databases;
    flush(cx, args, reply, 0..database_count)?;
    if cx.global().is_live {
        cx.shared.services.finish_flush_all(cx);
    }
    Ok(())
}

fn swapdb(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    refuse_in_cluster(cx, "SWAPDB")?;
    let index = |text: &[u8], error| {
        text.int_between(i32::MIN.into(), i32::MAX.into()).or(Err(Error::new(error)))
    };
    let (a, b) = (
        index(args[1], "ERR invalid first DB index")?,
        index(args[2], "ERR invalid second DB index")?,
    );
    let (a, b) = (database_index(cx, a)?, database_index(cx, b)?);
    if a != b {
        cx.notify_database_change(a, Some(b));
        cx.notify_database_change(b, Some(a));
        cx.held_shards().iter().for_each(|shard| cx.shard_mut(shard).keyspace.tables.swap(a, b));
    }
    cx.count_changes(1);
    reply.ok();
    Ok(())
}
