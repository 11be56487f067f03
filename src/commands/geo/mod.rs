//! GEO commands, which keep points in sorted sets.

mod search;

use smallvec::SmallVec;

use super::sorted_set::{AddOptions, add, prefetch_members};
use crate::command::{Command, Handler};
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::geo::Point;
use crate::types::sorted_set::{Entry, SortedSet};

pub fn commands() -> Vec<Command> {
    let read = |name, arity, handler: Handler| {
        Command::new(name, arity, handler, "readonly @geo")
            .key(1, "RO access")
            .prefetch(prefetch_members::<1>)
    };
    let mut commands = vec![
        Command::new("geoadd", -5, geoadd, "write denyoom @geo")
            .key(1, "RW update")
            .prefetch(prefetch_members::<3>)
            .doc(
                "3.2.0",
                "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]",
                "Places members at points, adding those that are new.",
            ),
        read("geodist", -4, geodist).doc(
            "3.2.0",
            "key member1 member2 [M | KM | FT | MI]",
            "Measures from one member to another.",
        ),
        read("geohash", -2, geohash).doc(
            "3.2.0",
            "key [member [member ...]]",
            "Gives members' places as standard geohashes.",
        ),
        read("geopos", -2, geopos).doc(
            "3.2.0",
            "key [member [member ...]]",
            "Gives members' longitudes and latitudes.",
        ),
    ];
    commands.extend(search::commands());
    commands
}

fn parse_point(longitude: &[u8], latitude: &[u8]) -> Result<Point> {
    let (longitude, latitude) = (longitude.float()?, latitude.float()?);
    Some(Point { longitude, latitude }).filter(|point| point.is_on_map()).ok_or_else(|| {
        format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into()
    })
}

/// Metres in the unit.
fn parse_unit(name: &[u8]) -> Result<f64> {
    let units = [("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)];
    let unit = units.iter().find(|unit| name.is(unit.0));
    unit.map(|unit| unit.1)
        .ok_or(Error::new("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

/// With four decimals, and as a string in either protocol.
fn reply_distance(distance: f64, reply: &mut Reply) {
    let mut rest = (distance * 10_000.0).round_ties_even() as u64;
    let (mut text, mut start) = ([b'.'; 24], 24);
    while rest > 0 || text.len() - start < "0.0000".len() {
        start -= if text.len() - start == 4 { 2 } else { 1 };
        (text[start], rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    reply.bulk(&text[start..]);
}

fn reply_point(point: Point, reply: &mut Reply) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

fn geoadd(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let is_option = |word: &[u8]| word.is("NX") || word.is("XX") || word.is("CH");
    let (words, rest) =
        args[2..].split_at(args[2..].iter().take_while(|word| is_option(word)).count());
    let given = |option| words.iter().any(|word| word.is(option));
    let (only_new, only_existing, counts_updates) = (given("NX"), given("XX"), given("CH"));
    let ((triples @ [_, ..], []), false) = (rest.as_chunks(), only_new && only_existing) else {
        return Err(Error::SYNTAX);
    };
    let mut entries = SmallVec::<[Entry; 8]>::new();
    for &[longitude, latitude, member] in triples {
        entries.push(Entry { member, score: parse_point(longitude, latitude)?.to_score() });
    }
    let options = AddOptions { only_new, only_existing, counts_updates, ..AddOptions::default() };
    if add(cx, args[1], &entries, options, reply)? && cx.records_effects() {
        let scores: Vec<_> = entries.iter().map(|entry| (entry.score as u64).to_string()).collect();
        let pairs =
            scores.iter().zip(&entries).flat_map(|(score, entry)| [score.as_bytes(), entry.member]);
        let head = [b"zadd", args[1]].into_iter().chain(words.iter().copied());
        cx.propagate(&head.chain(pairs).collect::<Vec<_>>());
    }
    Ok(())
}

fn geodist(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let unit_m = match args[4..] {
        [] => 1.0,
        [unit] => parse_unit(unit)?,
        _ => return Err(Error::SYNTAX),
    };
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    match [args[2], args[3]].map(|member| set.score(member).map(Point::from_score)) {
        [Some(from), Some(to)] => reply_distance(from.distance_m(to) / unit_m, reply),
        _ => reply.null(),
    }
    Ok(())
}

fn geohash(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_each(cx, args, reply, |point, reply| reply.bulk_or_null(point.map(Point::geohash)))
}

fn geopos(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_each(cx, args, reply, |point, reply| match point {
        Some(point) => reply_point(point, reply),
        None => reply.null_array(),
    })
}

fn reply_each(
    cx: &mut Context,
    args: Args,
    reply: &mut Reply,
    write: impl Fn(Option<Point>, &mut Reply),
) -> Result<()> {
    let set = cx.read::<SortedSet>(args[1])?.unwrap_or_default();
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| write(set.score(member).map(Point::from_score), reply));
    Ok(())
}
