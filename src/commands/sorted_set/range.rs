//! Reading, counting, copying and removing ranges by rank, by score and by name.

use std::ops::Range;

use super::{Listing, announce_removal, event, limits};
use crate::command::{Command, Handler};
use crate::commands::list::resolve_range;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::sorted_set::{LexEnd, ScoreEnd, SortedSet, SortedSetReader};
use crate::util::number::parse_f64_lenient;

pub fn commands() -> Vec<Command> {
    let read = |name, handler: Handler| {
        Command::new(name, -4, handler, "readonly @sortedset").key(1, "RO access")
    };
    let count = |name, handler: Handler| {
        Command::new(name, 4, handler, "readonly fast @sortedset").key(1, "RO access")
    };
    let remove = |name, handler: Handler| {
        Command::new(name, 4, handler, "write @sortedset").key(1, "RW delete")
    };
    vec![
        read("zrange", |cx, args, reply| list(cx, args, None, reply)).doc(
            "1.2.0",
            "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
            "Lists the members between two ranks, scores or names.",
        ),
        read("zrevrange", |cx, args, reply| list(cx, args, Some((By::Rank, true)), reply)).doc(
            "1.2.0",
            "key start stop [WITHSCORES]",
            "Older form of ZRANGE with REV.",
        ),
        read("zrangebyscore", |cx, args, reply| list(cx, args, Some((By::Score, false)), reply))
            .doc(
                "1.0.5",
                "key min max [WITHSCORES] [LIMIT offset count]",
                "Older form of ZRANGE with BYSCORE.",
            ),
        read("zrevrangebyscore", |cx, args, reply| list(cx, args, Some((By::Score, true)), reply))
            .doc(
                "2.2.0",
                "key max min [WITHSCORES] [LIMIT offset count]",
                "Older form of ZRANGE with BYSCORE and REV.",
            ),
        read("zrangebylex", |cx, args, reply| list(cx, args, Some((By::Lex, false)), reply)).doc(
            "2.8.9",
            "key min max [LIMIT offset count]",
            "Older form of ZRANGE with BYLEX.",
        ),
        read("zrevrangebylex", |cx, args, reply| list(cx, args, Some((By::Lex, true)), reply)).doc(
            "2.8.9",
            "key max min [LIMIT offset count]",
            "Older form of ZRANGE with BYLEX and REV.",
        ),
        Command::new("zrangestore", -5, zrangestore, "write denyoom @sortedset")
            .key(1, "OW update")
            .key(2, "RO access")
            .doc(
                "6.2.0",
                "dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]",
                "Copies a range of a sorted set to another key.",
            ),
        count("zcount", |cx, args, reply| count_range(cx, args, By::Score, reply)).doc(
            "2.0.0",
            "key min max",
            "Counts the members between two scores.",
        ),
        count("zlexcount", |cx, args, reply| count_range(cx, args, By::Lex, reply)).doc(
            "2.8.9",
            "key min max",
            "Counts the members between two names.",
        ),
        remove("zremrangebyrank", |cx, args, reply| remove_range(cx, args, By::Rank, reply)).doc(
            "2.0.0",
            "key start stop",
            "Takes out the members between two ranks.",
        ),
        remove("zremrangebyscore", |cx, args, reply| remove_range(cx, args, By::Score, reply)).doc(
            "1.2.0",
            "key min max",
            "Takes out the members between two scores.",
        ),
        remove("zremrangebylex", |cx, args, reply| remove_range(cx, args, By::Lex, reply)).doc(
            "2.8.9",
            "key min max",
            "Takes out the members between two names.",
        ),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum By {
    Rank,
    Score,
    Lex,
}

enum Ends<'a> {
    Rank(i64, i64),
    Score(ScoreEnd, ScoreEnd),
    Lex(LexEnd<'a>, LexEnd<'a>),
}

impl<'a> Ends<'a> {
    #[inline]
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self> {
        Ok(match by {
            By::Rank => Ends::Rank(min.int()?, max.int()?),
            By::Score => Ends::Score(score_end(min)?, score_end(max)?),
            By::Lex => Ends::Lex(lex_end(min)?, lex_end(max)?),
        })
    }

    /// If `reverse`, given ranks count from the top. The result never does.
    #[inline]
    fn ranks(&self, set: SortedSetReader, reverse: bool) -> Range<usize> {
        match *self {
            Ends::Rank(start, stop) => {
                let ranks = resolve_range(start, stop, set.len());
                if reverse { set.len() - ranks.end..set.len() - ranks.start } else { ranks }
            }
            Ends::Score(min, max) => set.ranks_by_score(min, max),
            Ends::Lex(min, max) => set.ranks_by_lex(min, max, reverse),
        }
    }
}

fn score_end(text: &[u8]) -> Result<ScoreEnd> {
    let exclusive = text.strip_prefix(b"(");
    let score = parse_f64_lenient(exclusive.unwrap_or(text));
    let score = score.ok_or(Error::new("ERR min or max is not a float"))?;
    Ok(ScoreEnd { score, inclusive: exclusive.is_none() })
}

fn lex_end(text: &[u8]) -> Result<LexEnd<'_>> {
    match text {
        [b'-'] | [b'-', 0, ..] => Ok(LexEnd::Least),
        [b'+'] | [b'+', 0, ..] => Ok(LexEnd::Greatest),
        [mark @ (b'[' | b'('), member @ ..] => {
            Ok(LexEnd::Member { member, inclusive: *mark == b'[' })
        }
        _ => Err(Error::new("ERR min or max not valid string range item")),
    }
}

/// What follows the key in ZRANGE and its relatives.
struct Query<'a> {
    ends: Ends<'a>,
    reverse: bool,
    with_scores: bool,
    offset: i64,
    /// Negative for all.
    count: i64,
}

impl<'a> Query<'a> {
    /// `form` is the kind of range and the direction, where the command's name fixes them.
    #[inline]
    fn parse(words: Args<'a>, form: Option<(By, bool)>, stores: bool) -> Result<Self> {
        let (mut by, mut reverse) = form.unzip();
        let (mut with_scores, mut offset, mut count) = (false, 0, -1);
        let mut options = Options(&words[2..]);
        while let Some(word) = options.next() {
            if word.is("WITHSCORES") && !stores {
                with_scores = true;
            } else if word.is("LIMIT") && options.rest().len() >= 2 {
                (offset, count) = (options.value()?.int()?, options.value()?.int()?);
            } else if word.is("REV") && reverse.is_none() {
                reverse = Some(true);
            } else if word.is("BYSCORE") && by.is_none() {
                by = Some(By::Score);
            } else if word.is("BYLEX") && by.is_none() {
                by = Some(By::Lex);
            } else {
                return Err(Error::SYNTAX);
            }
        }
        let (by, reverse) = (by.unwrap_or(By::Rank), reverse.unwrap_or(false));
        match by {
            By::Rank if count != -1 => return Err(Error::new(LIMIT_BY_RANK)),
            By::Rank => offset = 0,
            By::Lex if with_scores => return Err(Error::new(SCORES_BY_LEX)),
            _ => {}
        }
        let (min, max) = if reverse && by != By::Rank { (1, 0) } else { (0, 1) };
        Ok(Query {
            ends: Ends::parse(by, words[min], words[max])?,
            reverse,
            with_scores,
            offset,
            count,
        })
    }

    #[inline]
    fn ranks(&self, set: SortedSetReader) -> Range<usize> {
        let all = self.ends.ranks(set, self.reverse);
        // As unsigned, a negative offset skips everything and a negative count takes everything.
        let skipped = all.len().min(self.offset as usize);
        let count = (all.len() - skipped).min(self.count as usize);
        let start = if self.reverse { all.end - skipped - count } else { all.start + skipped };
        start..start + count
    }
}

const LIMIT_BY_RANK: &str =
    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX";
const SCORES_BY_LEX: &str = "ERR syntax error, WITHSCORES not supported in combination with BYLEX";

fn list(cx: &mut Context, args: Args, form: Option<(By, bool)>, reply: &mut Reply) -> Result<()> {
    let query = Query::parse(&args[2..], form, false)?;
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    let (ranks, listing) = (query.ranks(set), Listing::new(query.with_scores, reply));
    listing.begin(ranks.len(), reply);
    set.for_each(ranks, query.reverse, |entry| listing.write(entry, reply));
    Ok(())
}

fn zrangestore(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (query, limits) = (Query::parse(&args[3..], None, true)?, limits(cx));
    let set = cx.read::<SortedSet>(args[2])?.unwrap_or_default();
    let mut entries = Vec::new();
    set.for_each(query.ranks(set), query.reverse, |entry| entries.push(entry));
    reply.count(entries.len());
    // Unless it knows the length beforehand, Redis starts with a listpack, where -0 becomes 0.
    if !matches!(query.ends, Ends::Rank(..)) || entries.len() <= limits.max_entries {
        let first = entries.iter_mut().take(limits.max_entries);
        first
            .take_while(|entry| entry.member.len() <= limits.max_member_bytes)
            .for_each(|entry| entry.score += 0.0);
    }
    let copy = SortedSet::build(entries, limits);
    cx.store(args[1], copy, event("zrangestore"));
    Ok(())
}

fn count_range(cx: &mut Context, args: Args, by: By, reply: &mut Reply) -> Result<()> {
    let ends = Ends::parse(by, args[2], args[3])?;
    reply.count(cx.read::<SortedSet>(args[1])?.map_or(0, |set| ends.ranks(set, false).len()));
    Ok(())
}

fn remove_range(cx: &mut Context, args: Args, by: By, reply: &mut Reply) -> Result<()> {
    let ends = Ends::parse(by, args[2], args[3])?;
    let (removed, left) = cx.modify::<SortedSet>(args[1])?.map_or((0, 0), |mut set| {
        let ranks = ends.ranks(set.read(), false);
        set.remove_ranks(ranks.clone());
        (ranks.len(), set.read().len())
    });
    let name = match by {
        By::Rank => "zremrangebyrank",
        By::Score => "zremrangebyscore",
        By::Lex => "zremrangebylex",
    };
    announce_removal(cx, args[1], event(name), removed, left);
    reply.count(removed);
    Ok(())
}
