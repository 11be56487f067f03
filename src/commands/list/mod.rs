//! List commands. Those that take elements off the ends are in [`pop`].

pub(super) mod pop;

use std::ops::Range;

use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::Element;
use crate::types::list::{End, Limits, List};

const LINSERT: Event = Event(EventClasses::LIST, "linsert");
const LSET: Event = Event(EventClasses::LIST, "lset");
const LREM: Event = Event(EventClasses::LIST, "lrem");
const LTRIM: Event = Event(EventClasses::LIST, "ltrim");

pub fn commands() -> Vec<Command> {
    let push = |name, handler| {
        Command::new(name, -3, handler, "write denyoom fast @list").key(1, "RW insert")
    };
    let elements = "key element [element ...]";
    let mut commands = vec![
        push("lpush", |cx, args, reply| self::push(cx, args, reply, End::Head, true)).doc(
            "1.0.0",
            elements,
            "Adds elements at the head of a list.",
        ),
        push("rpush", |cx, args, reply| self::push(cx, args, reply, End::Tail, true)).doc(
            "1.0.0",
            elements,
            "Adds elements at the tail of a list.",
        ),
        push("lpushx", |cx, args, reply| self::push(cx, args, reply, End::Head, false)).doc(
            "2.2.0",
            elements,
            "Adds elements at the head of a list that exists.",
        ),
        push("rpushx", |cx, args, reply| self::push(cx, args, reply, End::Tail, false)).doc(
            "2.2.0",
            elements,
            "Adds elements at the tail of a list that exists.",
        ),
        Command::new("llen", 2, llen, "readonly fast @list").key(1, "RO").doc(
            "1.0.0",
            "key",
            "Counts a list's elements.",
        ),
        Command::new("lindex", 3, lindex, "readonly @list").key(1, "RO access").doc(
            "1.0.0",
            "key index",
            "Reads the element at an index.",
        ),
        Command::new("lrange", 4, lrange, "readonly @list").key(1, "RO access").doc(
            "1.0.0",
            "key start stop",
            "Reads the elements between two indexes.",
        ),
        Command::new("lpos", -3, lpos, "readonly @list").key(1, "RO access").doc(
            "6.0.6",
            "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
            "Finds where an element is in a list.",
        ),
        Command::new("linsert", 5, linsert, "write denyoom @list").key(1, "RW insert").doc(
            "2.2.0",
            "key <BEFORE | AFTER> pivot element",
            "Adds an element beside another.",
        ),
        Command::new("lset", 4, lset, "write denyoom @list").key(1, "RW update").doc(
            "1.0.0",
            "key index element",
            "Overwrites the element at an index.",
        ),
        Command::new("lrem", 4, lrem, "write @list").key(1, "RW delete").doc(
            "1.0.0",
            "key count element",
            "Removes copies of an element from a list.",
        ),
        Command::new("ltrim", 4, ltrim, "write @list").key(1, "RW delete").doc(
            "1.0.0",
            "key start stop",
            "Keeps only the elements between two indexes.",
        ),
    ];
    commands.extend(pop::commands());
    commands
}

#[inline]
fn limits(cx: &Context) -> Limits {
    Limits { max_listpack_size: cx.config().list_max_listpack_size.into() }
}

#[inline]
fn push_event(end: End) -> Event {
    Event(EventClasses::LIST, if end == End::Head { "lpush" } else { "rpush" })
}

#[inline(always)]
pub(super) fn reply_element(reply: &mut Reply, element: Element) {
    reply.bulk(element.text(&mut itoa::Buffer::new()));
}

/// The place of an index that may count from the end.
fn resolve_index(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&at| at < len)
}

/// The places from `start` to `stop`, which is included. Either may count from the end.
pub(super) fn resolve_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let absolute = |index: i64| if index < 0 { index + len as i64 } else { index };
    let start = absolute(start).clamp(0, len as i64);
    start as usize..absolute(stop).saturating_add(1).clamp(start, len as i64) as usize
}

/// LPUSH, RPUSH, LPUSHX, RPUSHX key element [element ...]
#[inline]
fn push(cx: &mut Context, args: Args, reply: &mut Reply, end: End, creates: bool) -> Result<()> {
    let (key, texts, limits) = (args[1], &args[2..], limits(cx));
    let list = if creates { Some(cx.write::<List>(key)?) } else { cx.modify::<List>(key)? };
    let len = list.map_or(0, |mut list| list.push(end, texts.iter().copied(), limits));
    if len > 0 {
        cx.mark_modified(key, push_event(end));
        cx.count_changes(texts.len() - 1);
    }
    reply.count(len);
    Ok(())
}

/// LLEN key
fn llen(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.read::<List>(args[1])?.map_or(0, |list| list.len()));
    Ok(())
}

/// LINDEX key index
fn lindex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let element = match cx.read::<List>(args[1])? {
        Some(list) => resolve_index(args[2].int()?, list.len())
            .and_then(|index| list.walk(End::Head, index).next()),
        None => None,
    };
    match element {
        Some(element) => reply_element(reply, element),
        None => reply.null(),
    }
    Ok(())
}

/// LRANGE key start stop
fn lrange(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (start, stop) = (args[2].int()?, args[3].int()?);
    let list = cx.read::<List>(args[1])?.unwrap_or_default();
    let range = resolve_range(start, stop, list.len());
    reply_elements(reply, list.walk(End::Head, range.start), range.len());
    Ok(())
}

#[inline]
fn reply_elements<'a>(
    reply: &mut Reply,
    elements: impl Iterator<Item = Element<'a>>,
    count: usize,
) {
    reply.array(count);
    for element in elements.take(count) {
        reply_element(reply, element);
    }
}

/// LPOS key element [RANK rank] [COUNT num-matches] [MAXLEN len]
fn lpos(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    const ZERO_RANK: Error = Error::new(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use \
         negative to start from the end of the list",
    );
    let (mut rank, mut count, mut max_len) = (1, None, 0);
    let mut options = Options(&args[3..]);
    while let Some(option) = options.next() {
        let value = options.value()?;
        if option.is("RANK") {
            rank = value.int_between(-i64::MAX, i64::MAX)?;
        } else if option.is("COUNT") {
            count = Some(value.at_least(0, Error::new("ERR COUNT can't be negative"))?);
        } else if option.is("MAXLEN") {
            max_len = value.at_least(0, Error::new("ERR MAXLEN can't be negative"))?;
        } else {
            return Err(Error::SYNTAX);
        }
        if rank == 0 {
            return Err(ZERO_RANK);
        }
    }
    let (list, requested) = (cx.read::<List>(args[1])?.unwrap_or_default(), Element::new(args[2]));
    let from = if rank > 0 { End::Head } else { End::Tail };
    let mut places = (list.walk(from, 0).take(zero_as_unlimited(max_len)).enumerate())
        .filter(|&(_, element)| element == requested)
        .map(|(steps, _)| if rank > 0 { steps } else { list.len() - 1 - steps })
        .skip(rank.unsigned_abs() as usize - 1);
    if let Some(count) = count {
        let array = reply.open();
        let found = places.take(zero_as_unlimited(count)).map(|place| reply.count(place)).count();
        reply.close(array, Reply::array, found);
    } else if let Some(place) = places.next() {
        reply.count(place);
    } else {
        reply.null();
    }
    Ok(())
}

pub(super) fn zero_as_unlimited(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

/// LINSERT key <BEFORE | AFTER> pivot element
fn linsert(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, is_after, pivot, limits) =
        (args[1], args[2].is("AFTER"), Element::new(args[3]), limits(cx));
    if !is_after && !args[2].is("BEFORE") {
        return Err(Error::SYNTAX);
    }
    let len = cx.modify::<List>(key)?.map_or(0, |mut list| {
        let Some(index) = list.read().iter().position(|element| element == pivot) else {
            list.allow_for(args[4], limits);
            return -1;
        };
        list.insert(index + usize::from(is_after), args[4], limits);
        list.read().len() as i64
    });
    if len > 0 {
        cx.mark_modified(key, LINSERT);
    }
    reply.integer(len);
    Ok(())
}

/// LSET key index element
fn lset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args[1], limits(cx));
    let mut list = cx.modify::<List>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let Some(index) = resolve_index(args[2].int()?, list.read().len()) else {
        list.allow_for(args[3], limits);
        return Err(Error::new("ERR index out of range"));
    };
    list.set(index, args[3], limits);
    cx.mark_modified(key, LSET);
    reply.ok();
    Ok(())
}

/// LREM key count element
fn lrem(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    // Older masters send the least integer too.
    let least = if cx.is_replay() { i64::MIN } else { -i64::MAX };
    let (key, count, limits) = (args[1], args[2].int_between(least, i64::MAX)?, limits(cx));
    let from = if count < 0 { End::Tail } else { End::Head };
    let limit = zero_as_unlimited(count.unsigned_abs() as usize);
    let list = cx.modify::<List>(key)?;
    let removed = list.map_or(0, |mut list| list.remove_matches(from, args[3], limit, limits));
    if removed > 0 {
        cx.mark_shrunk(key, LREM);
        cx.count_changes(removed - 1);
    }
    reply.count(removed);
    Ok(())
}

/// LTRIM key start stop
fn ltrim(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, start, stop, limits) = (args[1], args[2].int()?, args[3].int()?, limits(cx));
    let removed = cx.modify::<List>(key)?.map(|mut list| {
        let len = list.read().len();
        let kept = resolve_range(start, stop, len);
        list.remove(End::Tail, len - kept.end, limits);
        list.remove(End::Head, kept.start, limits);
        len - kept.len()
    });
    match removed {
        None => {}
        Some(0) => {
            cx.notify_observers(key);
            cx.notify(key, LTRIM);
        }
        Some(removed) => {
            cx.mark_shrunk(key, LTRIM);
            cx.count_changes(removed - 1);
        }
    }
    reply.ok();
    Ok(())
}
