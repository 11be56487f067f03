//! Taking members off either end of a sorted set, with or without waiting for them.

use super::{Listing, announce_removal, event};
use crate::client::{Wait, blocking};
use crate::command::{Command, Handler};
use crate::commands::common::deadline_from_seconds;
use crate::commands::list::pop::parse_multi_pop;
use crate::db::{Context, KeyHandle, LookupMode};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::Kind;
use crate::types::sorted_set::SortedSet;

pub fn commands() -> Vec<Command> {
    const TAKES: &str = "RW access delete";
    let plain = |name, handler: Handler| {
        Command::new(name, -2, handler, "write fast @sortedset").key(1, TAKES)
    };
    let blocking = |name, handler: Handler| {
        Command::new(name, -3, handler, "write blocking fast @sortedset").keys(1, -2, 1, TAKES)
    };
    vec![
        plain("zpopmin", |cx, args, reply| zpop(cx, args, End::Min, reply)).doc(
            "5.0.0",
            "key [count]",
            "Takes out the lowest-scoring members.",
        ),
        plain("zpopmax", |cx, args, reply| zpop(cx, args, End::Max, reply)).doc(
            "5.0.0",
            "key [count]",
            "Takes out the highest-scoring members.",
        ),
        blocking("bzpopmin", |cx, args, reply| bzpop(cx, args, End::Min, reply)).doc(
            "5.0.0",
            "key [key ...] timeout",
            "ZPOPMIN on the first key with members, waiting if none has any.",
        ),
        blocking("bzpopmax", |cx, args, reply| bzpop(cx, args, End::Max, reply)).doc(
            "5.0.0",
            "key [key ...] timeout",
            "ZPOPMAX on the first key with members, waiting if none has any.",
        ),
        Command::new("zmpop", -4, zmpop, "write @sortedset").counted_keys(1, 1, TAKES).doc(
            "7.0.0",
            "numkeys key [key ...] <MIN | MAX> [COUNT count]",
            "Takes members off one end of the first key that has any.",
        ),
        Command::new("bzmpop", -5, bzmpop, "write blocking @sortedset")
            .counted_keys(2, 1, TAKES)
            .doc(
                "7.0.0",
                "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]",
                "ZMPOP, waiting if no key has members.",
            ),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Min,
    Max,
}

impl End {
    fn parse(word: &[u8]) -> Result<End> {
        match word {
            _ if word.is("MIN") => Ok(End::Min),
            _ if word.is("MAX") => Ok(End::Max),
            _ => Err(Error::SYNTAX),
        }
    }

    /// The name of its event and of its plain command.
    fn pop_name(self) -> &'static str {
        if self == End::Min { "zpopmin" } else { "zpopmax" }
    }
}

/// A sorted set that is about to be popped.
struct Source<'a> {
    key: &'a [u8],
    found: KeyHandle,
    len: usize,
}

impl<'a> Source<'a> {
    /// The first of `keys` that exists.
    #[inline]
    fn first_of(cx: &mut Context, keys: Args<'a>) -> Result<Option<Self>> {
        let first = keys.iter().find_map(|&key| Some((key, cx.find(key, LookupMode::Write)?)));
        first
            .map(|(key, key_handle)| {
                Ok(Source {
                    key,
                    found: key_handle,
                    len: cx.reader::<SortedSet>(key_handle)?.len(),
                })
            })
            .transpose()
    }

    /// Moves `count` members, no more than there are, to the reply.
    #[inline]
    fn pop(
        &self,
        cx: &mut Context,
        end: End,
        count: usize,
        listing: Listing,
        reply: &mut Reply,
    ) -> Result<()> {
        let mut set = cx.writer::<SortedSet>(self.found)?;
        let ranks = if end == End::Min { 0..count } else { self.len - count..self.len };
        set.read().for_each(ranks.clone(), end == End::Max, |entry| listing.write(entry, reply));
        set.remove_ranks(ranks);
        announce_removal(cx, self.key, event(end.pop_name()), count, self.len - count);
        Ok(())
    }

    fn pop_for_multi(
        &self,
        cx: &mut Context,
        end: End,
        count: usize,
        reply: &mut Reply,
    ) -> Result<()> {
        let count = count.min(self.len);
        reply.array(2);
        reply.bulk(self.key);
        reply.array(count);
        self.pop(cx, end, count, Listing::Pairs, reply)?;
        cx.propagate(&[
            end.pop_name().as_bytes(),
            self.key,
            itoa::Buffer::new().format(count).as_bytes(),
        ]);
        Ok(())
    }
}

fn zpop(cx: &mut Context, args: Args, end: End, reply: &mut Reply) -> Result<()> {
    let (count, listing) = match args[2..] {
        [] => (1, Listing::Flat),
        [count] => (count.at_least(0, Error::NOT_POSITIVE)?, Listing::new(true, reply)),
        _ => return Err(Error::SYNTAX),
    };
    let source = Source::first_of(cx, &args[1..2])?;
    let count = source.as_ref().map_or(0, |source| source.len.min(count));
    listing.begin(count, reply);
    source.map_or(Ok(()), |source| source.pop(cx, end, count, listing, reply))
}

fn bzpop(cx: &mut Context, args: Args, end: End, reply: &mut Reply) -> Result<()> {
    let (keys, timeout) = (&args[1..args.len() - 1], args[args.len() - 1]);
    let deadline_ms = deadline_from_seconds(cx, timeout)?;
    let Some(source) = Source::first_of(cx, keys)? else {
        return wait(cx, args, keys, deadline_ms, reply);
    };
    reply.array(3);
    reply.bulk(source.key);
    source.pop(cx, end, 1, Listing::Flat, reply)?;
    cx.propagate(&[end.pop_name().as_bytes(), source.key]);
    Ok(())
}

fn zmpop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (keys, end, count) = parse_multi_pop(&args[1..], End::parse)?;
    match Source::first_of(cx, keys)? {
        Some(source) => source.pop_for_multi(cx, end, count, reply)?,
        None => reply.null_array(),
    }
    Ok(())
}

fn bzmpop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (keys, end, count) = parse_multi_pop(&args[2..], End::parse)?;
    let deadline_ms = deadline_from_seconds(cx, args[1])?;
    match Source::first_of(cx, keys)? {
        Some(source) => source.pop_for_multi(cx, end, count, reply),
        None => wait(cx, args, keys, deadline_ms, reply),
    }
}

fn wait(
    cx: &mut Context,
    args: Args,
    keys: Args,
    deadline_ms: Option<i64>,
    reply: &mut Reply,
) -> Result<()> {
    if blocking::may_block(cx) {
        blocking::block(cx, Wait::new(args, keys, Kind::SortedSet, deadline_ms));
    } else {
        reply.null_array();
    }
    Ok(())
}
