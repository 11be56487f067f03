//! GEOSEARCH, GEOSEARCHSTORE and the older GEORADIUS family.

use std::ops::ControlFlow;

use super::{parse_point, parse_unit, reply_distance, reply_point};
use crate::command::{BeginSearch, Command, FindKeys, Handler, KeyFlags};
use crate::commands::sorted_set::{event, limits};
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::geo::{self, Match, Point, Shape};
use crate::types::sorted_set::{Entry, SortedSet, SortedSetReader};
use crate::util::number::parse_f64;

pub fn commands() -> Vec<Command> {
    let read = |name, arity, handler: Handler| {
        Command::new(name, arity, handler, "readonly @geo").key(1, "RO access")
    };
    let radius = |name, arity: isize, handler: Handler| {
        let command = Command::new(name, arity, handler, "write denyoom @geo").key(1, "RO access");
        ["STORE", "STOREDIST"].into_iter().fold(
            command.find_keys(radius_keys),
            |command, keyword| {
                let one = FindKeys::Range { last: 0, step: 1, limit: 0 };
                command.key_spec(BeginSearch::Keyword { keyword, from: -arity }, one, "OW update")
            },
        )
    };
    vec![
        read("geosearch", -7, |cx, args, reply| search(cx, args, Form::Search, false, reply)).doc(
            "6.2.0",
            "key <FROMMEMBER member | FROMLONLAT longitude latitude> \
             <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> \
             [ASC | DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]",
            "Lists the members inside a circle or a box.",
        ),
        Command::new("geosearchstore", -8, |cx, args, reply| search(cx, args, Form::Search, true, reply), "write denyoom @geo")
            .key(1, "OW update")
            .key(2, "RO access")
            .doc(
                "6.2.0",
                "destination source <FROMMEMBER member | FROMLONLAT longitude latitude> \
                 <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> \
                 [ASC | DESC] [COUNT count [ANY]] [STOREDIST]",
                "Saves what GEOSEARCH would list.",
            ),
        radius("georadius", -6, |cx, args, reply| search(cx, args, Form::AroundPoint, true, reply)).doc(
            "3.2.0",
            "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
             [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]",
            "Older form of a search in a circle around a point.",
        ),
        read("georadius_ro", -6, |cx, args, reply| search(cx, args, Form::AroundPoint, false, reply)).doc(
            "3.2.10",
            "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
             [COUNT count [ANY]] [ASC | DESC]",
            "GEORADIUS without STORE, so that replicas take it.",
        ),
        radius("georadiusbymember", -5, |cx, args, reply| search(cx, args, Form::AroundMember, true, reply)).doc(
            "3.2.0",
            "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
             [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]",
            "Older form of a search in a circle around a member.",
        ),
        read("georadiusbymember_ro", -5, |cx, args, reply| search(cx, args, Form::AroundMember, false, reply)).doc(
            "3.2.10",
            "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
             [COUNT count [ANY]] [ASC | DESC]",
            "GEORADIUSBYMEMBER without STORE, so that replicas take it.",
        ),
    ]
}

/// Of several destinations, the last counts.
fn radius_keys(args: Args, report: &mut dyn FnMut(usize, KeyFlags)) {
    report(1, KeyFlags::RO | KeyFlags::ACCESS);
    let (mut at, mut destination) = (5, None);
    while at + 1 < args.len() {
        if args[at].is("STORE") || args[at].is("STOREDIST") {
            at += 1;
            destination = Some(at);
        }
        at += 1;
    }
    destination.into_iter().for_each(|at| report(at, KeyFlags::OW | KeyFlags::UPDATE));
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Search,
    AroundPoint,
    AroundMember,
}

#[derive(Default)]
struct Query<'a> {
    centre: Option<Point>,
    is_around_member: bool,
    /// With the metres in its unit, which is also that of the distances reported.
    shape: Option<(Shape, f64)>,
    descending: Option<bool>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_coordinates: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

impl<'a> Query<'a> {
    /// `set` is empty if the key is missing, and then any member will do for a centre.
    fn parse(args: Args<'a>, form: Form, may_store: bool, set: SortedSetReader) -> Result<Self> {
        let (mut query, mut words) = (Query::default(), Options(&args[2..]));
        match form {
            Form::Search if may_store => {
                (query.destination, words) = (Some(args[1]), Options(&args[3..]))
            }
            Form::Search => {}
            Form::AroundMember if set.is_empty() => words = Options(&args[5..]),
            Form::AroundMember | Form::AroundPoint => {
                query.read_centre(form == Form::AroundMember, &mut words, set)?;
                query.read_circle(&mut words)?;
            }
        }
        while let Some(word) = words.next() {
            if !query.read_common_option(word, &mut words)? {
                match form {
                    Form::Search => query.read_search_option(word, &mut words, set)?,
                    _ if may_store && (word.is("STORE") || word.is("STOREDIST")) => {
                        (query.destination, query.stores_distance) =
                            (Some(words.value()?), !word.is("STORE"));
                    }
                    _ => return Err(Error::SYNTAX),
                }
            }
        }
        query.check(form, args[0]).map(|()| query)
    }

    /// Says whether `word` is one.
    fn read_common_option(&mut self, word: &[u8], words: &mut Options) -> Result<bool> {
        match word {
            _ if word.is("WITHDIST") => self.with_distance = true,
            _ if word.is("WITHHASH") => self.with_hash = true,
            _ if word.is("WITHCOORD") => self.with_coordinates = true,
            _ if word.is("ANY") => self.takes_any = true,
            _ if word.is("ASC") || word.is("DESC") => self.descending = Some(word.is("DESC")),
            _ if word.is("COUNT") => match words.value()?.int()? {
                count @ 1.. => self.count = Some(count as usize),
                _ => return Err(Error::new("ERR COUNT must be > 0")),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A centre or a shape may be given again, but only in the same way.
    fn read_search_option(
        &mut self,
        word: &[u8],
        words: &mut Options,
        set: SortedSetReader,
    ) -> Result<()> {
        let (left, shape) = (words.rest().len(), self.shape.map(|(shape, _)| shape));
        if word.is("FROMMEMBER") && (self.is_around_member || self.centre.is_none()) {
            self.read_centre(true, words, set)
        } else if word.is("FROMLONLAT") && !self.is_around_member {
            self.read_centre(false, words, set)
        } else if word.is("BYRADIUS") && left >= 2 && !matches!(shape, Some(Shape::Box { .. })) {
            self.read_circle(words)
        } else if word.is("BYBOX") && left >= 3 && !matches!(shape, Some(Shape::Circle { .. })) {
            self.read_box(words)
        } else if word.is("STOREDIST") && self.destination.is_some() {
            self.stores_distance = true;
            Ok(())
        } else {
            Err(Error::SYNTAX)
        }
    }

    fn read_centre(
        &mut self,
        is_member: bool,
        words: &mut Options,
        set: SortedSetReader,
    ) -> Result<()> {
        self.is_around_member = is_member;
        self.centre = Some(if is_member {
            let centre = set.score(words.value()?).map(Point::from_score);
            let centre = centre.or(set.is_empty().then_some(Point::default()));
            centre.ok_or(Error::new("ERR could not decode requested zset member"))?
        } else {
            parse_point(words.value()?, words.value()?)?
        });
        Ok(())
    }

    fn read_circle(&mut self, words: &mut Options) -> Result<()> {
        let radius = parse_f64(words.value()?).ok_or(Error::new("ERR need numeric radius"))?;
        if radius < 0.0 {
            return Err(Error::new("ERR radius cannot be negative"));
        }
        let unit_m = parse_unit(words.value()?)?;
        self.shape = Some((Shape::Circle { radius_m: radius * unit_m }, unit_m));
        Ok(())
    }

    fn read_box(&mut self, words: &mut Options) -> Result<()> {
        let width = parse_f64(words.value()?).ok_or(Error::new("ERR need numeric width"))?;
        let height = parse_f64(words.value()?).ok_or(Error::new("ERR need numeric height"))?;
        if width < 0.0 || height < 0.0 {
            return Err(Error::new("ERR height or width cannot be negative"));
        }
        let unit_m = parse_unit(words.value()?)?;
        self.shape =
            Some((Shape::Box { width_m: width * unit_m, height_m: height * unit_m }, unit_m));
        Ok(())
    }

    fn check(&self, form: Form, name: &[u8]) -> Result<()> {
        let one_of = |choice: &[u8]| {
            Error::join(&[b"ERR exactly one of ", choice, b" can be specified for ", name])
        };
        if self.destination.is_some() && self.details() > 0 {
            let what =
                if form == Form::Search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            Err(format!(
                "ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
            .into())
        } else if form == Form::Search && self.centre.is_none() {
            Err(one_of(b"FROMMEMBER or FROMLONLAT"))
        } else if form == Form::Search && self.shape.is_none() {
            Err(one_of(b"BYRADIUS and BYBOX"))
        } else if self.takes_any && self.count.is_none() {
            Err(Error::new("ERR the ANY argument requires COUNT argument"))
        } else {
            Ok(())
        }
    }

    fn details(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_coordinates]
            .into_iter()
            .map(usize::from)
            .sum()
    }

    fn distance(&self, found: &Match) -> f64 {
        found.distance_m / self.shape.map_or(1.0, |(_, unit_m)| unit_m)
    }

    fn run<'s>(&self, set: SortedSetReader<'s>) -> Vec<Match<'s>> {
        let (Some(centre), Some((shape, _))) = (self.centre, self.shape) else { return Vec::new() };
        let (mut matches, count) =
            (Vec::with_capacity(set.len().min(32)), self.count.unwrap_or(usize::MAX));
        _ = geo::search(set, centre, shape, |found| {
            matches.push(found);
            if self.takes_any && matches.len() == count {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        // COUNT without ANY asks for the nearest.
        let Some(descending) =
            self.descending.or((self.count.is_some() && !self.takes_any).then_some(false))
        else {
            return matches;
        };
        // The bits of a distance order as the distance does.
        let key = |found: &Match| {
            if descending { !found.distance_m.to_bits() } else { found.distance_m.to_bits() }
        };
        if count < matches.len() / 2 {
            let last =
                *matches.iter().map(key).collect::<Vec<_>>().select_nth_unstable(count - 1).1;
            matches.retain(|found| key(found) <= last);
        }
        matches.sort_by_key(key);
        matches.truncate(count);
        matches
    }

    fn reply(&self, found: &Match, reply: &mut Reply) {
        if self.details() > 0 {
            reply.array(1 + self.details());
        }
        reply.bulk(found.entry.member);
        if self.with_distance {
            reply_distance(self.distance(found), reply);
        }
        if self.with_hash {
            reply.integer(found.entry.score as i64);
        }
        if self.with_coordinates {
            reply_point(Point::from_score(found.entry.score), reply);
        }
    }
}

fn search(
    cx: &mut Context,
    args: Args,
    form: Form,
    may_store: bool,
    reply: &mut Reply,
) -> Result<()> {
    let (limits, source) =
        (limits(cx), if form == Form::Search && may_store { args[2] } else { args[1] });
    let set = cx.read::<SortedSet>(source)?.unwrap_or_default();
    let query = Query::parse(args, form, may_store, set)?;
    let matches = query.run(set);
    let Some(destination) = query.destination else {
        reply.array(matches.len());
        matches.iter().for_each(|found| query.reply(found, reply));
        return Ok(());
    };
    let entries = matches.iter().map(|found| match query.stores_distance {
        true => Entry { score: query.distance(found), ..found.entry },
        false => found.entry,
    });
    let (value, count) = (SortedSet::build(entries.collect(), limits), matches.len());
    if count > 0 {
        cx.count_changes(count - 1);
    }
    cx.store(
        destination,
        value,
        event(if form == Form::Search { "geosearchstore" } else { "georadiusstore" }),
    );
    reply.count(count);
    Ok(())
}
