//! Taking elements off the ends of lists, at once or when they come.

use smallvec::SmallVec;

use super::{limits, push_event, reply_element, reply_elements};
use crate::client::{Wait, blocking};
use crate::command::Command;
use crate::commands::common::deadline_from_seconds;
use crate::config::EventClasses;
use crate::db::{Context, Event, LookupMode};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::Kind;
use crate::types::list::{End, List};

const TAKES: &str = "RW access delete";

pub fn commands() -> Vec<Command> {
    let pop = |name, handler| Command::new(name, -2, handler, "write fast @list").key(1, TAKES);
    let blocking_pop = |name, handler| {
        Command::new(name, -3, handler, "write blocking @list").keys(1, -2, 1, TAKES)
    };
    let mover = |name, arity, handler, flags| {
        Command::new(name, arity, handler, flags).key(1, TAKES).key(2, "RW insert")
    };
    let (moves, waits_to_move) = ("write denyoom @list", "write denyoom blocking @list");
    vec![
        pop("lpop", |cx, args, reply| self::pop(cx, args, reply, End::Head)).doc(
            "1.0.0",
            "key [count]",
            "Takes elements off the head of a list.",
        ),
        pop("rpop", |cx, args, reply| self::pop(cx, args, reply, End::Tail)).doc(
            "1.0.0",
            "key [count]",
            "Takes elements off the tail of a list.",
        ),
        blocking_pop("blpop", |cx, args, reply| self::blocking_pop(cx, args, reply, End::Head))
            .doc(
                "2.0.0",
                "key [key ...] timeout",
                "Takes the head of the first list to have one, waiting if need be.",
            ),
        blocking_pop("brpop", |cx, args, reply| self::blocking_pop(cx, args, reply, End::Tail))
            .doc(
                "2.0.0",
                "key [key ...] timeout",
                "Takes the tail of the first list to have one, waiting if need be.",
            ),
        Command::new("lmpop", -4, lmpop, "write @list").counted_keys(1, 1, TAKES).doc(
            "7.0.0",
            "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
            "Takes elements off the first list that has any.",
        ),
        Command::new("blmpop", -5, blmpop, "write blocking @list").counted_keys(2, 1, TAKES).doc(
            "7.0.0",
            "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
            "Takes elements off the first list to have any, waiting if need be.",
        ),
        mover("lmove", 5, lmove, moves).doc(
            "6.2.0",
            "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
            "Moves an element from one list to another.",
        ),
        mover("rpoplpush", 3, rpoplpush, moves).doc(
            "1.2.0",
            "source destination",
            "Moves the tail of one list to the head of another.",
        ),
        mover("blmove", 6, blmove, waits_to_move).doc(
            "6.2.0",
            "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
            "Moves an element from one list to another, waiting if need be.",
        ),
        mover("brpoplpush", 4, brpoplpush, waits_to_move).doc(
            "2.2.0",
            "source destination timeout",
            "Moves the tail of one list to the head of another, waiting if need be.",
        ),
    ]
}

fn parse_end(word: &[u8]) -> Result<End> {
    match word {
        _ if word.is("LEFT") => Ok(End::Head),
        _ if word.is("RIGHT") => Ok(End::Tail),
        _ => Err(Error::SYNTAX),
    }
}

fn pop_event(end: End) -> Event {
    Event(EventClasses::LIST, if end == End::Head { "lpop" } else { "rpop" })
}

fn pop_command(end: End) -> &'static [u8] {
    if end == End::Head { b"LPOP" } else { b"RPOP" }
}

/// A request for elements from one end of a list.
#[derive(Clone, Copy)]
struct Pop {
    end: End,
    /// With a count the elements come in an array; without, there is just one.
    count: Option<usize>,
}

impl Pop {
    /// Pops into the reply, after `preface`. Tells how many there were, if the key exists.
    #[inline]
    fn take(
        self,
        cx: &mut Context,
        key: &[u8],
        reply: &mut Reply,
        preface: impl FnOnce(&mut Reply),
    ) -> Result<Option<usize>> {
        let limits = limits(cx);
        let Some(mut list) = cx.modify::<List>(key)? else { return Ok(None) };
        let reader = list.read();
        let (len, mut elements) = (reader.len(), reader.walk(self.end, 0));
        let taken = self.count.unwrap_or(1).min(len);
        preface(reply);
        if self.count.is_some() {
            reply_elements(reply, elements, taken);
        } else if let Some(element) = elements.next() {
            reply_element(reply, element);
        }
        if taken > 0 {
            list.remove(self.end, taken, limits);
            cx.mark_modified(key, pop_event(self.end));
            cx.count_changes(taken - 1);
            if taken == len {
                cx.delete_if_empty(key);
            }
        }
        Ok(Some(taken))
    }

    /// Pops from the first of `keys` that exists, naming it in the reply. Tells whether one did.
    fn take_first(self, cx: &mut Context, keys: Args, reply: &mut Reply) -> Result<bool> {
        for &key in keys {
            let name_key = |reply: &mut Reply| {
                reply.array(2);
                reply.bulk(key);
            };
            if let Some(taken) = self.take(cx, key, reply, name_key)? {
                let mut digits = itoa::Buffer::new();
                let effect = [pop_command(self.end), key, digits.format(taken).as_bytes()];
                cx.propagate(&effect[..2 + usize::from(self.count.is_some())]);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// [`Pop::take_first`], or else a wait until the timeout.
    fn take_or_wait(
        self,
        cx: &mut Context,
        args: Args,
        keys: Args,
        timeout: &[u8],
        reply: &mut Reply,
    ) -> Result<()> {
        let deadline_ms = deadline_from_seconds(cx, timeout)?;
        match self.take_first(cx, keys, reply)? {
            true => {}
            false if blocking::may_block(cx) => {
                blocking::block(cx, Wait::new(args, keys, Kind::List, deadline_ms))
            }
            false => reply.null_array(),
        }
        Ok(())
    }
}

/// `numkeys key [key ...] end [COUNT count]`: the keys, the end and the count.
pub fn parse_multi_pop<T>(
    args: Args,
    parse_end: fn(&[u8]) -> Result<T>,
) -> Result<(Args, T, usize)> {
    let key_count = args[0].at_least(1, Error::new("ERR numkeys should be greater than 0"))?;
    let Some((keys, [end, options @ ..])) = args[1..].split_at_checked(key_count) else {
        return Err(Error::SYNTAX);
    };
    let end = parse_end(end)?;
    let count = match options {
        [] => 1,
        [option, count, ..] if option.is("COUNT") => {
            count.at_least(1, Error::new("ERR count should be greater than 0"))?
        }
        _ => return Err(Error::SYNTAX),
    };
    if options.len() > 2 { Err(Error::SYNTAX) } else { Ok((keys, end, count)) }
}

/// LPOP, RPOP key [count]
#[inline]
fn pop(cx: &mut Context, args: Args, reply: &mut Reply, end: End) -> Result<()> {
    let count = match args {
        [_, _] => None,
        [_, _, count] => Some(count.at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(Error::arity(pop_event(end).1)),
    };
    match (Pop { end, count }).take(cx, args[1], reply, |_| {})? {
        Some(_) => {}
        None if count.is_some() => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

/// BLPOP, BRPOP key [key ...] timeout
fn blocking_pop(cx: &mut Context, args: Args, reply: &mut Reply, end: End) -> Result<()> {
    let last = args.len() - 1;
    Pop { end, count: None }.take_or_wait(cx, args, &args[1..last], args[last], reply)
}

/// LMPOP numkeys key [key ...] <LEFT | RIGHT> [COUNT count]
fn lmpop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (keys, end, count) = parse_multi_pop(&args[1..], parse_end)?;
    let pop = Pop { end, count: Some(count) };
    if !pop.take_first(cx, keys, reply)? {
        reply.null_array();
    }
    Ok(())
}

/// BLMPOP timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]
fn blmpop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (keys, end, count) = parse_multi_pop(&args[2..], parse_end)?;
    let pop = Pop { end, count: Some(count) };
    pop.take_or_wait(cx, args, keys, args[1], reply)
}

/// Moves an element from the list `args[1]` to the list `args[2]`. Tells whether there was one.
fn move_element(
    cx: &mut Context,
    args: Args,
    reply: &mut Reply,
    from: End,
    to: End,
) -> Result<bool> {
    let (source, destination, limits) = (args[1], args[2], limits(cx));
    let Some(key_handle) = cx.find(source, LookupMode::Write) else { return Ok(false) };
    let Some(element) = cx.reader::<List>(key_handle)?.walk(from, 0).next() else {
        return Ok(false);
    };
    let text = SmallVec::<[u8; 128]>::from_slice(element.text(&mut itoa::Buffer::new()));
    let mut list = cx.write::<List>(destination)?;
    if source == destination {
        list.remove(from, 1, limits);
    }
    list.push(to, [&text[..]].into_iter(), limits);
    cx.mark_modified(destination, push_event(to));
    if source != destination
        && let Some((key_handle, _)) = cx.locate(source)
    {
        cx.writer::<List>(key_handle)?.remove(from, 1, limits);
    }
    cx.notify_observers(source);
    cx.notify(source, pop_event(from));
    cx.delete_if_empty(source);
    reply.bulk(text);
    Ok(true)
}

fn move_or_null(cx: &mut Context, args: Args, reply: &mut Reply, from: End, to: End) -> Result<()> {
    if !move_element(cx, args, reply, from, to)? {
        reply.null();
    }
    Ok(())
}

/// `name` is the command that does the same without waiting, and so without the last argument.
fn move_or_wait(
    cx: &mut Context,
    args: Args,
    reply: &mut Reply,
    (from, to): (End, End),
    name: &[u8],
) -> Result<()> {
    let last = args.len() - 1;
    let deadline_ms = deadline_from_seconds(cx, args[last])?;
    if move_element(cx, args, reply, from, to)? {
        let mut effect = SmallVec::<[_; 5]>::from_slice(&args[..last]);
        effect[0] = name;
        cx.propagate(&effect);
    } else if blocking::may_block(cx) {
        blocking::block(cx, Wait::new(args, &args[1..2], Kind::List, deadline_ms));
    } else {
        reply.null();
    }
    Ok(())
}

/// LMOVE source destination <LEFT | RIGHT> <LEFT | RIGHT>
fn lmove(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    move_or_null(cx, args, reply, parse_end(args[3])?, parse_end(args[4])?)
}

/// RPOPLPUSH source destination
fn rpoplpush(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    move_or_null(cx, args, reply, End::Tail, End::Head)
}

/// BLMOVE source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout
fn blmove(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    move_or_wait(cx, args, reply, (parse_end(args[3])?, parse_end(args[4])?), b"LMOVE")
}

/// BRPOPLPUSH source destination timeout
fn brpoplpush(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    move_or_wait(cx, args, reply, (End::Tail, End::Head), b"RPOPLPUSH")
}
