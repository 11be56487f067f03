//! HyperLogLog commands. A counter is a string, so each begins by checking that it looks like one.

use super::common::NO_EVENT;
use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event, KeyHandle, LookupMode};
use crate::keyspace::EntryMut;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::hyperloglog::{self, Corrupt, Registers, Sketch};
use crate::types::string::{Str, StrWriter};

const PFADD: Event = Event(EventClasses::STRING, "pfadd");

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("pfadd", -2, pfadd, "write denyoom fast @hyperloglog")
            .key(1, "RW insert")
            .doc(
                "2.8.9",
                "key [element [element ...]]",
                "Shows elements to a counter of distinct elements.",
            ),
        Command::new("pfcount", -2, pfcount, "readonly may_replicate @hyperloglog")
            .keys(1, -1, 1, "RW access")
            .doc(
                "2.8.9",
                "key [key ...]",
                "Estimates how many distinct elements some counters have seen.",
            ),
        Command::new("pfmerge", -2, pfmerge, "write denyoom @hyperloglog")
            .key(1, "RW access insert")
            .keys(2, -1, 1, "RO access")
            .doc(
                "2.8.9",
                "destkey [sourcekey [sourcekey ...]]",
                "Shows one counter all that others have seen.",
            ),
        Command::new("pfdebug", 3, pfdebug, "write denyoom admin @hyperloglog")
            .key(2, "RW access")
            .doc(
                "2.8.9",
                "subcommand key",
                "Looks inside a counter: GETREG, DECODE, ENCODING or TODENSE.",
            ),
        Command::new("pfselftest", 1, pfselftest, "admin @hyperloglog").doc(
            "2.8.9",
            "",
            "Checks the counting code against known counts.",
        ),
    ]
}

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Error {
        Error::new("INVALIDOBJ Corrupted HLL object detected")
    }
}

#[inline]
fn sketch<'a>(cx: &'a Context, key_handle: KeyHandle) -> Result<Sketch<'a>> {
    Sketch::new(cx.reader::<Str>(key_handle)?.bytes())
        .ok_or(Error::new("WRONGTYPE Key is not a valid HyperLogLog string value."))
}

/// The counter at `found` for editing, or a new one at `key`.
#[inline]
fn counter<'a>(
    cx: &'a mut Context,
    key: &[u8],
    key_handle: Option<KeyHandle>,
) -> Result<StrWriter<EntryMut<'a>>> {
    let mut string = match key_handle {
        Some(key_handle) => {
            sketch(cx, key_handle)?;
            cx.writer::<Str>(key_handle)?
        }
        None => {
            let mut string = cx.create::<Str>(key);
            string.set(hyperloglog::EMPTY);
            hyperloglog::mark_stale(&mut string);
            string
        }
    };
    string.0.set_edited(true);
    Ok(string)
}

fn pfadd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, sparse_max_bytes) = (args[1], cx.config().hll_sparse_max_bytes);
    let key_handle = cx.find(key, LookupMode::Write);
    let (mut counter, mut changes) =
        (counter(cx, key, key_handle)?, usize::from(key_handle.is_none()));
    let outcome = args[2..].iter().try_for_each(|element| {
        hyperloglog::add(&mut counter, element, sparse_max_bytes)
            .map(|raised| changes += usize::from(raised))
    });
    // What was added before damage came to light has still been added.
    if changes > 0 {
        cx.mark_modified(key, if outcome.is_ok() { PFADD } else { NO_EVENT });
        cx.count_changes(changes - 1);
    }
    reply.count(changes.min(1));
    Ok(outcome?)
}

/// Merges the counters at `keys` into `union`, and says whether any is dense.
fn merge(cx: &mut Context, keys: Args, union: &mut Registers) -> Result<bool> {
    let mut any_dense = false;
    for key in keys {
        if let Some(key_handle) = cx.find(key, LookupMode::Read) {
            let sketch = sketch(cx, key_handle)?;
            any_dense |= sketch.is_dense();
            union.merge(sketch)?;
        }
    }
    Ok(any_dense)
}

fn pfcount(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let count = match args[1..] {
        [key] => count_one(cx, key)?,
        _ => count_union(cx, &args[1..])?,
    };
    reply.integer(count as i64);
    Ok(())
}

#[inline]
fn count_one(cx: &mut Context, key: &[u8]) -> Result<u64> {
    let Some(key_handle) = cx.find(key, LookupMode::Read) else { return Ok(0) };
    let sketch = sketch(cx, key_handle)?;
    if let Some(count) = sketch.cached_count() {
        return Ok(count);
    }
    let count = sketch.count()?;
    // The cache is part of the string, so filling it is a change.
    hyperloglog::cache_count(&mut counter(cx, key, Some(key_handle))?, count);
    cx.notify_observers(key);
    cx.count_changes(1);
    Ok(count)
}

/// Apart, so that the common case does not set up 16 KB of stack.
#[inline(never)]
fn count_union(cx: &mut Context, keys: Args) -> Result<u64> {
    let mut union = Registers::default();
    merge(cx, keys, &mut union)?;
    Ok(union.count())
}

fn pfmerge(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, sparse_max_bytes) = (args[1], cx.config().hll_sparse_max_bytes);
    let mut union = Registers::default();
    let any_dense = merge(cx, &args[1..], &mut union)?;
    let key_handle = cx.find(key, LookupMode::Write);
    union.store(&mut counter(cx, key, key_handle)?, any_dense, sparse_max_bytes)?;
    cx.mark_modified(key, PFADD);
    reply.ok();
    Ok(())
}

fn pfdebug(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (action, key) = (args[1], args[2]);
    if action.is("SIMD") {
        return switch_simd(key, reply);
    }
    let key_handle = cx
        .find(key, LookupMode::Write)
        .ok_or(Error::new("ERR The specified key does not exist"))?;
    let is_dense = sketch(cx, key_handle)?.is_dense();
    if (action.is("GETREG") || action.is("TODENSE"))
        && hyperloglog::make_dense(&mut counter(cx, key, Some(key_handle))?)?
    {
        cx.mark_metadata_modified(key, 1);
    }
    let sketch = sketch(cx, key_handle)?;
    match action {
        _ if action.is("TODENSE") => reply.count((!is_dense).into()),
        _ if action.is("ENCODING") => reply.status(if is_dense { "dense" } else { "sparse" }),
        _ if action.is("DECODE") && is_dense => {
            return Err(Error::new("ERR HLL encoding is not sparse"));
        }
        _ if action.is("DECODE") => reply.bulk(sketch.describe_runs()),
        _ if action.is("GETREG") => {
            let mut registers = Registers::default();
            registers.merge(sketch)?;
            reply.array(registers.values().len());
            registers.values().iter().for_each(|&rank| reply.count(rank.into()));
        }
        _ => return Err(Error::join(&[b"ERR Unknown PFDEBUG subcommand '", action, b"'"])),
    }
    Ok(())
}

fn switch_simd(setting: &[u8], reply: &mut Reply) -> Result<()> {
    if !setting.is("ON") && !setting.is("OFF") {
        return Err(Error::new("ERR Argument must be ON or OFF"));
    }
    reply.status(if hyperloglog::use_simd(setting.is("ON")) { "enabled" } else { "disabled" });
    Ok(())
}

fn pfselftest(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    let sparse_max_bytes = cx.config().hll_sparse_max_bytes;
    hyperloglog::self_test(&mut cx.home_shard().rng, sparse_max_bytes)
        .map_err(|fault| format!("ERR TESTFAILED {fault}"))?;
    reply.ok();
    Ok(())
}
