//! Set commands.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::common::{ScanOptions, parse_cursor, reply_scan};
use super::sampling::{Sample, drop_limited_client};
use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event, KeyHandle, LookupMode, expiry};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::set::algebra::Operation::{self, Difference, Intersection, Union};
use crate::types::set::{Limits, Set, SetReader};
use crate::types::table::Reach as PrefetchPass;
use crate::types::{Element, Kind, Object, Type, ValueRef};
use crate::util::byte_list::ByteList;

const SADD: Event = Event(EventClasses::SET, "sadd");
const SREM: Event = Event(EventClasses::SET, "srem");
const SPOP: Event = Event(EventClasses::SET, "spop");

/// The most members in one SREM that stands for an SPOP.
const MEMBERS_PER_EFFECT: usize = 1024;
/// Redis builds a new set when SPOP takes this many times what it leaves.
const REBUILD_RATIO: usize = 5;

pub fn commands() -> Vec<Command> {
    const READ: &str = "readonly fast @set";
    const ANY_ORDER: &str = "nondeterministic_output_order";
    let combine = |name, handler, summary| {
        let command = Command::new(name, -2, handler, "readonly @set").keys(1, -1, 1, "RO access");
        command.tips(ANY_ORDER).doc("1.0.0", "key [key ...]", summary)
    };
    let storing = |name, handler, summary| {
        let command = Command::new(name, -3, handler, "write denyoom @set").key(1, "OW update");
        command.keys(2, -1, 1, "RO access").doc("1.0.0", "destination key [key ...]", summary)
    };
    vec![
        Command::new("sadd", -3, sadd, "write denyoom fast @set")
            .key(1, "RW insert")
            .prefetch(prefetch)
            .doc("1.0.0", "key member [member ...]", "Adds members to a set."),
        Command::new("srem", -3, srem, "write fast @set")
            .key(1, "RW delete")
            .prefetch(prefetch)
            .doc("1.0.0", "key member [member ...]", "Removes members from a set."),
        Command::new("smove", 4, smove, "write fast @set")
            .key(1, "RW access delete")
            .key(2, "RW insert")
            .prefetch(|object, args, pass| prefetch(object, &args[1..], pass))
            .doc(
                "1.0.0",
                "source destination member",
                "Takes a member from one set and adds it to another.",
            ),
        Command::new("spop", -2, spop, "write fast @set")
            .key(1, "RW access delete")
            .tips("nondeterministic_output")
            .doc("1.0.0", "key [count]", "Takes members out of a set at random."),
        Command::new("sismember", 3, sismember, READ).key(1, "RO").prefetch(prefetch).doc(
            "1.0.0",
            "key member",
            "Says whether a set has a member.",
        ),
        Command::new("smismember", -3, smismember, READ)
            .key(1, "RO access")
            .prefetch(prefetch)
            .doc("6.2.0", "key member [member ...]", "Says which of some members a set has."),
        Command::new("scard", 2, scard, READ).key(1, "RO").doc(
            "1.0.0",
            "key",
            "Counts a set's members.",
        ),
        Command::new("smembers", 2, smembers, "readonly @set")
            .key(1, "RO access")
            .tips(ANY_ORDER)
            .doc("1.0.0", "key", "Reads a whole set."),
        Command::new("sscan", -3, sscan, "readonly @set")
            .key(1, "RO access")
            .tips("nondeterministic_output")
            .doc(
                "2.8.0",
                "key cursor [MATCH pattern] [COUNT count]",
                "Reads a set, a few members at a time.",
            ),
        Command::new("srandmember", -2, srandmember, "readonly @set")
            .key(1, "RO access")
            .tips("nondeterministic_output")
            .doc("1.0.0", "key [count]", "Picks members at random."),
        Command::new("sintercard", -3, sintercard, "readonly @set")
            .counted_keys(1, 1, "RO access")
            .doc(
                "7.0.0",
                "numkeys key [key ...] [LIMIT limit]",
                "Counts the members that are in all of some sets.",
            ),
        combine(
            "sinter",
            |cx, args, reply| list(cx, args, reply, Intersection),
            "Lists the members that are in all of some sets.",
        ),
        combine(
            "sunion",
            |cx, args, reply| list(cx, args, reply, Union),
            "Lists the members that are in any of some sets.",
        ),
        combine(
            "sdiff",
            |cx, args, reply| list(cx, args, reply, Difference),
            "Lists the members that are only in the first of some sets.",
        ),
        storing(
            "sinterstore",
            |cx, args, reply| store(cx, args, reply, Intersection),
            "Stores what SINTER would list.",
        ),
        storing(
            "sunionstore",
            |cx, args, reply| store(cx, args, reply, Union),
            "Stores what SUNION would list.",
        ),
        storing(
            "sdiffstore",
            |cx, args, reply| store(cx, args, reply, Difference),
            "Stores what SDIFF would list.",
        ),
    ]
}

fn prefetch(object: &Object, args: Args, pass: PrefetchPass) {
    const MAX_MEMBERS: usize = 16;
    if let Object::Set(_) = object {
        let set = Set::reader(ValueRef::Object(object));
        args.iter().skip(2).take(MAX_MEMBERS).for_each(|member| set.prefetch(member, pass));
    }
}

#[inline]
fn limits(cx: &Context) -> Limits {
    let config = cx.config();
    Limits {
        max_ints: config.set_max_intset_entries,
        max_entries: config.set_max_listpack_entries,
        max_value_bytes: config.set_max_listpack_value,
    }
}

#[inline]
fn read<'a>(cx: &'a mut Context, key: &[u8]) -> Result<SetReader<'a>> {
    Ok(cx.read::<Set>(key)?.unwrap_or_default())
}

#[inline]
fn reply_member(reply: &mut Reply, member: Element) {
    reply.bulk(member.text(&mut itoa::Buffer::new()));
}

/// Announces that `count` members came or went.
#[inline]
fn announce(cx: &mut Context, key: &[u8], event: Event, count: usize, is_empty: bool) {
    if count > 0 {
        cx.mark_modified(key, event);
        cx.count_changes(count - 1);
    }
    if is_empty {
        cx.delete_if_empty(key);
    }
}

#[inline]
fn add(cx: &mut Context, key: &[u8], members: Args) -> Result<usize> {
    let limits = limits(cx);
    let mut set = cx.write::<Set>(key)?;
    set.expect_members(Element::Text(members[0]), members.len(), limits);
    let added = members.iter().filter(|member| set.insert(Element::Text(member), limits)).count();
    announce(cx, key, SADD, added, false);
    Ok(added)
}

#[inline]
fn remove_from(
    cx: &mut Context,
    key: &[u8],
    key_handle: KeyHandle,
    members: Args,
) -> Result<usize> {
    let mut set = cx.writer::<Set>(key_handle)?;
    let removed = members.iter().filter(|member| set.remove(member)).count();
    let is_empty = set.read().is_empty();
    announce(cx, key, SREM, removed, is_empty);
    Ok(removed)
}

fn sadd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(add(cx, args[1], &args[2..])?);
    Ok(())
}

fn srem(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = cx.find(args[1], LookupMode::Write);
    reply.count(
        key_handle.map_or(Ok(0), |key_handle| remove_from(cx, args[1], key_handle, &args[2..]))?,
    );
    Ok(())
}

fn smove(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (from, to, member) = (args[1], args[2], &args[3..]);
    let target_check =
        cx.find(to, LookupMode::Write).map(|key_handle| cx.reader::<Set>(key_handle).map(drop));
    let Some(source) = cx.find(from, LookupMode::Write) else {
        reply.count(0);
        return Ok(());
    };
    let set = cx.reader::<Set>(source)?;
    target_check.transpose()?;
    let is_member = match from == to {
        true => set.contains(Element::Text(member[0])),
        false => remove_from(cx, from, source, member)? > 0,
    };
    if is_member && from != to {
        add(cx, to, member)?;
    }
    reply.count(is_member.into());
    Ok(())
}

fn spop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let count = match args[2..] {
        [] => None,
        [count] => Some(count.at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(Error::SYNTAX),
    };
    let (key, limits, is_recorded) = (args[1], limits(cx), cx.records_effects());
    let Some(key_handle) = cx.find(key, LookupMode::Write) else {
        if count.is_some() {
            reply.set(0)
        } else {
            reply.null()
        }
        return Ok(());
    };
    let (set, requested) = (cx.reader::<Set>(key_handle)?, count.unwrap_or(1));
    let len = set.len();
    if count.is_some_and(|count| count >= len) {
        reply_members(reply, set);
        cx.remove(key_handle);
        announce(cx, key, SPOP, len, false);
        cx.notify(key, Event::DEL);
        expiry::propagate_deletion(cx, key, cx.config().lazyfree_lazy_server_del);
        return Ok(());
    }
    count.inspect(|&count| reply.set(count));
    let (rng, mut popped) = (&mut cx.home_shard().rng.fork(), ByteList::default());
    let mut set = cx.writer::<Set>(key_handle)?;
    for _ in 0..requested {
        set.pop(rng, |member| {
            reply_member(reply, member);
            if is_recorded {
                popped.push(member.text(&mut itoa::Buffer::new()));
            }
        });
    }
    if count.is_some() && (len - requested) * REBUILD_RATIO <= requested {
        set.compact(limits);
    }
    announce(cx, key, SPOP, requested, requested == len);
    for members in popped.slices().chunks(MEMBERS_PER_EFFECT) {
        let effect = [b"SREM", key].into_iter().chain(members.iter().copied());
        cx.propagate(&effect.collect::<SmallVec<[_; 8]>>());
    }
    Ok(())
}

fn sismember(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(read(cx, args[1])?.contains(Element::Text(args[2])).into());
    Ok(())
}

fn smismember(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (set, members) = (read(cx, args[1])?, &args[2..]);
    reply.array(members.len());
    members.iter().for_each(|member| reply.count(set.contains(Element::Text(member)).into()));
    Ok(())
}

fn scard(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(read(cx, args[1])?.len());
    Ok(())
}

fn reply_members(reply: &mut Reply, set: SetReader) {
    reply.set(set.len());
    set.iter().for_each(|member| reply_member(reply, member));
}

fn smembers(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_members(reply, read(cx, args[1])?);
    Ok(())
}

fn sscan(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (cursor, set) = (parse_cursor(args[2])?, read(cx, args[1])?);
    // Redis does not look at the options when there is no key.
    let options =
        ScanOptions::parse(if set.is_empty() { &[] } else { &args[3..] }, Some(Kind::Set))?;
    reply_scan(reply, |reply| {
        let (mut listed, digits) = (0, &mut itoa::Buffer::new());
        let cursor = set.scan(cursor, options.count, |member| {
            let text = member.text(digits);
            if options.matches(text) {
                reply.bulk(text);
                listed += 1;
            }
        });
        (cursor, listed)
    });
    Ok(())
}

fn srandmember(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if args.len() > 3 {
        return Err(Error::SYNTAX);
    }
    let sample = Sample::parse(&args[2..], "")?;
    let (rng, max_bytes) = (&mut cx.home_shard().rng.fork(), cx.config().proto_max_bulk_len);
    let set = read(cx, args[1])?;
    let Some(sample) = sample else {
        let digits = &mut itoa::Buffer::new();
        reply.bulk_or_null(set.random(rng).map(|member| member.text(digits)));
        return Ok(());
    };
    sample
        .reply(max_bytes, set.len(), reply, |count, reply| {
            set.sample(count, rng, |member| reply_member(reply, member))
        })
        .inspect_err(|_| drop_limited_client(cx))
}

fn read_all<'a>(cx: &'a mut Context, keys: Args) -> Result<Vec<SetReader<'a>>> {
    Ok(cx.read_all::<Set>(keys)?.into_iter().map(Option::unwrap_or_default).collect())
}

/// SINTER, SUNION and SDIFF.
fn list(cx: &mut Context, args: Args, reply: &mut Reply, operation: Operation) -> Result<()> {
    let (mut sets, open, mut count) = (read_all(cx, &args[1..])?, reply.open(), 0);
    operation.run(&mut sets, |member| {
        reply_member(reply, member);
        count += 1;
        ControlFlow::Continue(())
    });
    reply.close(open, Reply::set, count);
    Ok(())
}

/// SINTERSTORE, SUNIONSTORE and SDIFFSTORE.
fn store(cx: &mut Context, args: Args, reply: &mut Reply, operation: Operation) -> Result<()> {
    let limits = limits(cx);
    let result = operation.collect(&mut read_all(cx, &args[2..])?, limits);
    reply.count(result.read::<Set>().len());
    let name = match operation {
        Intersection => "sinterstore",
        Union => "sunionstore",
        Difference => "sdiffstore",
    };
    cx.store(args[1], result, Event(EventClasses::SET, name));
    Ok(())
}

fn sintercard(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_count = args[1].at_least(1, Error::new("ERR numkeys should be greater than 0"))?;
    let (keys, options) = args[2..]
        .split_at_checked(key_count)
        .ok_or(Error::new("ERR Number of keys can't be greater than number of args"))?;
    let (mut options, mut limit, mut count) = (Options(options), 0, 0);
    while let Some(word) = options.next() {
        if !word.is("LIMIT") {
            return Err(Error::SYNTAX);
        }
        limit = options.value()?.at_least(0, Error::new("ERR LIMIT can't be negative"))?;
    }
    Intersection.run(&mut read_all(cx, keys)?, |_| {
        count += 1;
        if count == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    reply.count(count);
    Ok(())
}
