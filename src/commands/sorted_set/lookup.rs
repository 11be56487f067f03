//! Questions about single members, random members, and ZSCAN.

use super::{Listing, prefetch_members, reply_score};
use crate::command::{Command, Handler};
use crate::commands::common::{ScanOptions, parse_cursor, reply_scan};
use crate::commands::sampling::{Sample, drop_limited_client};
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::Kind;
use crate::types::sorted_set::SortedSet;
use crate::util::number::DoubleText;

pub fn commands() -> Vec<Command> {
    let by_member = |name, arity, handler: Handler| {
        Command::new(name, arity, handler, "readonly fast @sortedset")
            .key(1, "RO access")
            .prefetch(prefetch_members::<1>)
    };
    let unordered = |name, arity, handler: Handler| {
        Command::new(name, arity, handler, "readonly @sortedset")
            .key(1, "RO access")
            .tips("nondeterministic_output")
    };
    vec![
        Command::new("zcard", 2, zcard, "readonly fast @sortedset").key(1, "RO").doc(
            "1.2.0",
            "key",
            "Counts a sorted set's members.",
        ),
        by_member("zscore", 3, zscore).doc("1.2.0", "key member", "Gives a member's score."),
        by_member("zmscore", -3, zmscore).doc(
            "6.2.0",
            "key member [member ...]",
            "Gives several members' scores.",
        ),
        by_member("zrank", -3, |cx, args, reply| rank(cx, args, false, reply)).doc(
            "2.0.0",
            "key member [WITHSCORE]",
            "Counts the members that come before one.",
        ),
        by_member("zrevrank", -3, |cx, args, reply| rank(cx, args, true, reply)).doc(
            "2.0.0",
            "key member [WITHSCORE]",
            "Counts the members that come after one.",
        ),
        unordered("zrandmember", -2, zrandmember).doc(
            "6.2.0",
            "key [count [WITHSCORES]]",
            "Picks members at random.",
        ),
        unordered("zscan", -3, zscan).doc(
            "2.8.0",
            "key cursor [MATCH pattern] [COUNT count]",
            "Lists members and scores, a few at a time.",
        ),
    ]
}

fn zcard(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.read::<SortedSet>(args[1])?.map_or(0, |set| set.len()));
    Ok(())
}

fn zscore(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_score(cx.read::<SortedSet>(args[1])?.and_then(|set| set.score(args[2])), reply);
    Ok(())
}

fn zmscore(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| reply_score(set.score(member), reply));
    Ok(())
}

fn rank(cx: &mut Context, args: Args, reverse: bool, reply: &mut Reply) -> Result<()> {
    let with_score = match args[3..] {
        [] => false,
        [word] if word.is("WITHSCORE") => true,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::arity(if reverse { "zrevrank" } else { "zrank" })),
    };
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    let found = set.rank_and_score(args[2]);
    match found.map(|(rank, score)| (if reverse { set.len() - 1 - rank } else { rank }, score)) {
        None if with_score => reply.null_array(),
        None => reply.null(),
        Some((rank, score)) if with_score => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
        Some((rank, _)) => reply.count(rank),
    }
    Ok(())
}

fn zrandmember(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let sample = Sample::parse(&args[2..], "WITHSCORES")?;
    let (mut rng, max_bytes) = (cx.home_shard().rng.fork(), cx.config().proto_max_bulk_len);
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    let Some(sample) = sample else {
        reply.bulk_or_null((!set.is_empty()).then(|| set.at(rng.usize(..set.len())).member));
        return Ok(());
    };
    let listing = Listing::new(sample.paired, reply);
    sample
        .reply(max_bytes, set.len(), reply, |count, reply| {
            set.sample(count, &mut rng, |entry| listing.write(entry, reply));
        })
        .inspect_err(|_| drop_limited_client(cx))
}

fn zscan(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let cursor = parse_cursor(args[2])?;
    let Some(set) = cx.read::<SortedSet>(args[1])? else {
        reply_scan(reply, |_| (0, 0));
        return Ok(());
    };
    let options = ScanOptions::parse(&args[3..], Some(Kind::SortedSet))?;
    reply_scan(reply, |reply| {
        let mut items = 0;
        let cursor = set.scan(cursor, options.count, |entry| {
            if options.matches(entry.member) {
                reply.bulk(entry.member);
                reply_scanned_score(entry.score, set.is_listpack(), reply);
                items += 2;
            }
        });
        (cursor, items)
    });
    Ok(())
}

/// A string in either protocol. For a skiplist, Redis prints it as C's `%.17g` does.
fn reply_scanned_score(score: f64, is_listpack: bool, reply: &mut Reply) {
    if is_listpack || score.is_infinite() || (score.fract() == 0.0 && score.abs() < 1e17) {
        return reply.bulk(DoubleText::new(score).as_bytes());
    }
    let scientific = format!("{score:.16e}");
    let (digits, exponent) = scientific.split_once('e').expect("it was formatted so");
    let trimmed = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned();
    reply.bulk(match exponent.parse().expect("it was formatted so") {
        exponent @ -4..17i32 => trimmed(&format!("{score:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    });
}
