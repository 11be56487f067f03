//! ZUNION, ZINTER and ZDIFF, their STORE forms, and ZINTERCARD.

use super::{Listing, event, limits};
use crate::command::{Command, Handler};
use crate::commands::list::zero_as_unlimited;
use crate::db::{Context, LookupMode};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::set::Set;
use crate::types::sorted_set::algebra::{
    Aggregate, Operand, Outcome, Source, difference, intersection, union,
};
use crate::types::sorted_set::{Entry, SortedSet};
use crate::types::{Kind, Type};
use crate::util::number::parse_f64;

pub fn commands() -> Vec<Command> {
    use Operation::{Difference, Intersection, Union};
    let read = |name, handler: Handler| {
        Command::new(name, -3, handler, "readonly @sortedset").counted_keys(1, 1, "RO access")
    };
    let write = |name, handler: Handler| {
        Command::new(name, -4, handler, "write denyoom @sortedset")
            .key(1, "OW update")
            .counted_keys(2, 1, "RO access")
    };
    const LISTED: &str = "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM | MIN | MAX | COUNT] [WITHSCORES]";
    const STORED: &str = "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM | MIN | MAX | COUNT]";
    vec![
        read("zunion", |cx, args, reply| list(cx, args, Union, reply)).doc(
            "6.2.0",
            LISTED,
            "Lists the members found in any of the sets.",
        ),
        read("zinter", |cx, args, reply| list(cx, args, Intersection, reply)).doc(
            "6.2.0",
            LISTED,
            "Lists the members found in all of the sets.",
        ),
        read("zdiff", |cx, args, reply| list(cx, args, Difference, reply)).doc(
            "6.2.0",
            "numkeys key [key ...] [WITHSCORES]",
            "Lists the members found in the first set alone.",
        ),
        read("zintercard", zintercard).doc(
            "7.0.0",
            "numkeys key [key ...] [LIMIT limit]",
            "Counts the members found in all of the sets.",
        ),
        write("zunionstore", |cx, args, reply| store(cx, args, Union, "zunionstore", reply)).doc(
            "2.0.0",
            STORED,
            "Saves what ZUNION would list.",
        ),
        write("zinterstore", |cx, args, reply| store(cx, args, Intersection, "zinterstore", reply))
            .doc("2.0.0", STORED, "Saves what ZINTER would list."),
        write("zdiffstore", |cx, args, reply| store(cx, args, Difference, "zdiffstore", reply))
            .doc("6.2.0", "destination numkeys key [key ...]", "Saves what ZDIFF would list."),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// Reads the keys after their number at `count_at`, and returns them with the options that follow.
fn operands<'c, 'a>(
    cx: &'c mut Context,
    args: Args<'a>,
    count_at: usize,
) -> Result<(Vec<Operand<'c>>, Options<'a>)> {
    let count = args[count_at].int()?;
    if count < 1 {
        let name = args[0].to_ascii_lowercase();
        return Err(Error::join(&[
            b"ERR at least 1 input key is needed for '",
            &name,
            b"' command",
        ]));
    }
    let (keys, options) =
        args[count_at + 1..].split_at_checked(count as usize).ok_or(Error::SYNTAX)?;
    for key in keys {
        let kind = cx.find(key, LookupMode::Read).map(|key_handle| cx.entry(key_handle).kind());
        if !matches!(kind, None | Some(Kind::Set | Kind::SortedSet)) {
            return Err(Error::WRONG_TYPE);
        }
    }
    let sources = keys.iter().map(|key| match cx.peek(key) {
        Some(entry) if entry.kind() == Kind::Set => Source::Plain(Set::reader(entry.value_ref())),
        entry => Source::Sorted(
            entry.map(|entry| SortedSet::reader(entry.value_ref())).unwrap_or_default(),
        ),
    });
    Ok((sources.map(|source| Operand { source, weight: 1.0 }).collect(), Options(options)))
}

/// Also says whether WITHSCORES was given.
fn compute(
    cx: &mut Context,
    args: Args,
    operation: Operation,
    stores: bool,
) -> Result<(Outcome, bool)> {
    let (mut operands, mut options) = operands(cx, args, if stores { 2 } else { 1 })?;
    let (mut aggregate, mut with_scores) = (Aggregate::Sum, false);
    let merges = operation != Operation::Difference;
    while let Some(word) = options.next() {
        if word.is("WEIGHTS") && merges && options.rest().len() >= operands.len() {
            for operand in &mut operands {
                operand.weight = parse_f64(options.value()?)
                    .ok_or(Error::new("ERR weight value is not a float"))?;
            }
        } else if word.is("AGGREGATE") && merges {
            aggregate = match options.value()? {
                name if name.is("SUM") => Aggregate::Sum,
                name if name.is("MIN") => Aggregate::Min,
                name if name.is("MAX") => Aggregate::Max,
                name if name.is("COUNT") => Aggregate::Count,
                _ => return Err(Error::SYNTAX),
            };
        } else if word.is("WITHSCORES") && !stores {
            with_scores = true;
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let outcome = match operation {
        Operation::Union => union(&mut operands, aggregate),
        Operation::Intersection => intersection(&mut operands, aggregate, usize::MAX),
        Operation::Difference => difference(&operands),
    };
    Ok((outcome, with_scores))
}

fn list(cx: &mut Context, args: Args, operation: Operation, reply: &mut Reply) -> Result<()> {
    let (outcome, with_scores) = compute(cx, args, operation, false)?;
    let (mut entries, listing) = (outcome.entries(), Listing::new(with_scores, reply));
    entries.sort_unstable_by(Entry::order);
    listing.begin(entries.len(), reply);
    entries.into_iter().for_each(|entry| listing.write(entry, reply));
    Ok(())
}

fn store(
    cx: &mut Context,
    args: Args,
    operation: Operation,
    name: &'static str,
    reply: &mut Reply,
) -> Result<()> {
    let (outcome, _) = compute(cx, args, operation, true)?;
    cx.store(args[1], SortedSet::build(outcome.entries(), limits(cx)), event(name));
    reply.count(outcome.len());
    Ok(())
}

fn zintercard(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut operands, mut options) = operands(cx, args, 1)?;
    let mut limit = 0;
    while let Some(word) = options.next() {
        if !word.is("LIMIT") {
            return Err(Error::SYNTAX);
        }
        limit = options.value()?.at_least(0, Error::new("ERR LIMIT can't be negative"))?;
    }
    let enough = zero_as_unlimited(limit);
    reply.count(intersection(&mut operands, Aggregate::Sum, enough).len().min(enough));
    Ok(())
}
