//! Adding, rescoring and removing members by name.

use smallvec::SmallVec;

use super::{announce_removal, event, limits, prefetch_members, reply_score};
use crate::command::Command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::sorted_set::{Entry, SortedSet};

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("zadd", -4, zadd, "write denyoom fast @sortedset")
            .key(1, "RW update")
            .prefetch(prefetch_members::<2>)
            .doc(
                "1.2.0",
                "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]",
                "Gives members their scores, adding those that are new.",
            ),
        Command::new("zincrby", 4, zincrby, "write denyoom fast @sortedset")
            .key(1, "RW access update")
            .prefetch(prefetch_members::<2>)
            .doc(
                "1.2.0",
                "key increment member",
                "Adds to a member's score, which starts at zero.",
            ),
        Command::new("zrem", -3, zrem, "write fast @sortedset")
            .key(1, "RW delete")
            .prefetch(prefetch_members::<1>)
            .doc("1.2.0", "key member [member ...]", "Takes members out of a sorted set."),
    ]
}

#[derive(Clone, Copy, Default)]
pub struct AddOptions {
    pub only_new: bool,
    pub only_existing: bool,
    pub only_greater: bool,
    pub only_less: bool,
    pub counts_updates: bool,
    pub increments: bool,
}

impl AddOptions {
    /// Takes the options off the front of `words`.
    #[inline]
    fn take(mut self, words: &mut Args) -> Self {
        while let Some(word) = words.first() {
            *match word {
                [b'0'..=b'9', ..] => break,
                _ if word.is("NX") => &mut self.only_new,
                _ if word.is("XX") => &mut self.only_existing,
                _ if word.is("GT") => &mut self.only_greater,
                _ if word.is("LT") => &mut self.only_less,
                _ if word.is("CH") => &mut self.counts_updates,
                _ if word.is("INCR") => &mut self.increments,
                _ => break,
            } = true;
            *words = &words[1..];
        }
        self
    }

    #[inline]
    fn check(self, pairs: usize) -> Result<()> {
        let conditions = [self.only_new, self.only_greater, self.only_less];
        Err(Error::new(if self.only_new && self.only_existing {
            "ERR XX and NX options at the same time are not compatible"
        } else if conditions.iter().filter(|&&given| given).count() > 1 {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.increments && pairs > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        }))
    }

    /// The score to set, if the options allow one. NaN if it adds opposite infinities.
    #[inline]
    fn decide(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let refused =
            self.only_new || (self.only_greater && new <= old) || (self.only_less && new >= old);
        (!refused).then_some(new)
    }
}

fn zadd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    add_pairs(cx, args, AddOptions::default(), reply)
}

fn zincrby(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    add_pairs(cx, args, AddOptions { increments: true, ..AddOptions::default() }, reply)
}

fn add_pairs(cx: &mut Context, args: Args, options: AddOptions, reply: &mut Reply) -> Result<()> {
    let mut words = &args[2..];
    let options = options.take(&mut words);
    let (pairs @ [_, ..], []) = words.as_chunks() else { return Err(Error::SYNTAX) };
    options.check(pairs.len())?;
    let mut entries = SmallVec::<[Entry; 8]>::new();
    for &[score, member] in pairs {
        entries.push(Entry { member, score: score.float()? });
    }
    add(cx, args[1], &entries, options, reply).map(drop)
}

/// ZADD after its parsing. Says whether anything changed.
pub fn add(
    cx: &mut Context,
    key: &[u8],
    entries: &[Entry],
    options: AddOptions,
    reply: &mut Reply,
) -> Result<bool> {
    let limits = limits(cx);
    let mut set = cx.write::<SortedSet>(key)?;
    set.expect(entries.len(), limits);
    let (mut added, mut updated, mut new) = (0, 0, None);
    for entry in entries {
        let old = set.update(entry.member, limits, |old| {
            new = options.decide(old, entry.score);
            new.filter(|score| !score.is_nan())
        });
        match (old, new) {
            (_, Some(new)) if new.is_nan() => {
                return Err(Error::new("ERR resulting score is not a number (NaN)"));
            }
            (None, Some(_)) => added += 1,
            (Some(old), Some(new)) if old != new => updated += 1,
            _ => {}
        }
    }
    if added + updated > 0 {
        cx.count_changes(added + updated - 1);
        cx.mark_modified(key, event(if options.increments { "zincr" } else { "zadd" }));
    }
    if options.increments {
        reply_score(new, reply);
    } else {
        reply.count(if options.counts_updates { added + updated } else { added });
    }
    Ok(added + updated > 0)
}

fn zrem(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (removed, left) = cx.modify::<SortedSet>(args[1])?.map_or((0, 0), |mut set| {
        (args[2..].iter().filter(|member| set.remove(member)).count(), set.read().len())
    });
    announce_removal(cx, args[1], event("zrem"), removed, left);
    reply.count(removed);
    Ok(())
}
