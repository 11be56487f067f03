//! MEMORY and its subcommands.

use std::cmp::Reverse;

use super::memory_report::Report;
use crate::acl::{Access, Target};
use crate::command::Command;
use crate::commands::common::help_command;
use crate::db::{Context, Exclusive};
use crate::keyspace::Entry;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::describe;
use crate::util::{allocator, background};

const DEFAULT_LISTED_KEYS: usize = 10;
const MAX_LISTED_KEYS: i64 = 1000;

pub fn commands() -> Vec<Command> {
    let whole = |name, handler| {
        Command::exclusive(name, 2, handler, "")
            .tips("nondeterministic_output request_policy:all_shards response_policy:special")
    };
    let listing = |name, handler| {
        Command::exclusive(name, -2, handler, "readonly @keyspace")
            .tips("nondeterministic_output request_policy:all_shards")
    };
    vec![
        Command::container("memory").doc("4.0.0", "", "Tells where memory has gone."),
        Command::new("memory|usage", -3, usage, "readonly").key(2, "RO").doc(
            "4.0.0",
            "key [SAMPLES count]",
            "Gives the bytes that a key takes. It is exact, so SAMPLES changes nothing.",
        ),
        whole("memory|stats", stats).doc("4.0.0", "", "Breaks down the memory in use."),
        whole("memory|doctor", doctor).doc("4.0.0", "", "Says what looks wrong with memory."),
        whole("memory|malloc-stats", malloc_stats).doc("4.0.0", "", "Gives jemalloc's own report."),
        whole("memory|purge", purge)
            .tips("request_policy:all_shards response_policy:all_succeeded")
            .doc("4.0.0", "", "Returns freed pages to the kernel now."),
        listing("memory|bigkeys", bigkeys).doc(
            "8.8.0",
            "[COUNT count]",
            "Lists the largest keys of all databases, without a scan.",
        ),
        listing("memory|hotkeys", hotkeys).doc(
            "8.8.0",
            "[COUNT count]",
            "Lists the keys that have been used most in the last seconds.",
        ),
        help_command("memory|help", "loading stale", "4.0.0"),
    ]
}

fn usage(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let mut options = Options(&args[3..]);
    while let Some(word) = options.next() {
        if !word.is("SAMPLES") || options.value()?.int()? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    match cx.peek(args[2]) {
        Some(entry) => {
            let table = &cx.shard(cx.shard_of(args[2])).keyspace.tables[cx.client_state.db()];
            reply.count(entry.memory_bytes() + (table.index_bytes() / table.len()).min(8));
        }
        None => reply.null(),
    }
    Ok(())
}

fn stats(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    Report::new(cx).reply_stats(reply);
    Ok(())
}

fn doctor(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.verbatim(b"txt", Report::new(cx).diagnose());
    Ok(())
}

fn malloc_stats(_: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.verbatim(b"txt", allocator::describe_heap());
    Ok(())
}

fn purge(_: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    background::run(allocator::purge);
    reply.ok();
    Ok(())
}

/// Returns the number of keys to list, and a predicate for the keys that the client's user may
/// read.
fn listing(cx: &Context, args: Args) -> Result<(usize, impl Fn(&[u8]) -> bool + use<>)> {
    let count = match args[2..] {
        [] => DEFAULT_LISTED_KEYS,
        [word, count] if word.is("COUNT") => count.int_between(1, MAX_LISTED_KEYS)? as usize,
        _ => return Err(Error::SYNTAX),
    };
    let user = cx.user().cloned();
    Ok((count, move |key: &[u8]| {
        user.as_ref().is_some_and(|user| user.allows(key, Target::Key(Access::READ)))
    }))
}

/// Writes the start of a key's map, to which the caller adds `extra_field_count` fields.
fn reply_key(reply: &mut Reply, key: &[u8], extra_field_count: usize, numbers: &[(&str, usize)]) {
    reply.map(1 + numbers.len() + extra_field_count);
    reply.bulk("key");
    reply.bulk(key);
    for (name, number) in numbers {
        reply.bulk(name);
        reply.count(*number);
    }
}

fn bigkeys(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let ((count, may_see), now_ms, mut found) = (listing(cx, args)?, cx.horizon_ms, Vec::new());
    for shard in cx.held_shards().iter() {
        for (db, table) in cx.shard_mut(shard).keyspace.tables.enumerate_mut() {
            let describe = |entry: Entry| {
                let elements = describe::element_count(entry.kind(), entry.value_ref());
                (
                    Reverse(entry.memory_bytes()),
                    entry.key().to_vec(),
                    db,
                    shard,
                    elements,
                    entry.kind().name(),
                )
            };
            found.extend(
                table
                    .largest(count, |entry| !entry.is_expired(now_ms) && may_see(entry.key()))
                    .into_iter()
                    .map(describe),
            );
        }
    }
    found.sort();
    found.truncate(count);
    reply.array(found.len());
    for (Reverse(bytes), key, db, shard, elements, type_name) in found {
        reply_key(
            reply,
            &key,
            1,
            &[("db", db), ("shard", shard), ("bytes", bytes), ("elements", elements)],
        );
        reply.bulk("type");
        reply.bulk(type_name);
    }
    Ok(())
}

fn hotkeys(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (count, may_see) = listing(cx, args)?;
    let all = cx.shards().flat_map(|shard| shard.hot_keys.keys(cx.now_ms));
    let mut found: Vec<_> = all
        .filter(|(_, _, key)| may_see(key))
        .map(|(uses, db, key)| (Reverse(uses), key, db))
        .collect();
    found.sort_unstable();
    found.truncate(count);
    reply.array(found.len());
    for (Reverse(uses), key, db) in found {
        reply_key(
            reply,
            key,
            0,
            &[("db", db as usize), ("shard", cx.shard_of(key)), ("uses", uses as usize)],
        );
    }
    Ok(())
}
