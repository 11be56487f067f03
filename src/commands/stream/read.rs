//! Reading entries: by range, after an ID, or as a consumer in a group.

use smallvec::SmallVec;

use super::effects::Visit;
use super::parse::{self, Ids};
use super::{consume, no_key_or_group, reply_each, reply_entry, reply_entry_parts, reply_id};
use crate::client::{Wait, blocking};
use crate::command::{BeginSearch, Command, FindKeys, KeyFlags, LockScope, Router};
use crate::commands::common::deadline_from_millis;
use crate::commands::list::zero_as_unlimited;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::Kind;
use crate::types::stream::{Entry, Group, LargeStream, Log, Stream, StreamId};

/// What `>` stands for: entries that the group has not delivered.
const UNDELIVERED: StreamId = StreamId::MAX;

pub fn commands() -> Vec<Command> {
    let range =
        |name, handler| Command::new(name, -4, handler, "readonly @stream").key(1, "RO access");
    let read = |name, arity, handler, flags, from| {
        let (begin, find) = (
            BeginSearch::Keyword { keyword: "STREAMS", from },
            FindKeys::Range { last: -1, step: 1, limit: 2 },
        );
        Command::new(name, arity, handler, flags)
            .key_spec(begin, find, "RO access")
            .find_keys(find_keys)
            .lock_scope(LockScope::Dynamic(reach))
    };
    vec![
        Command::new("xlen", 2, xlen, "readonly fast @stream").key(1, "RO").doc(
            "5.0.0",
            "key",
            "Counts a stream's entries.",
        ),
        range("xrange", |cx, args, reply| xrange(cx, args, reply, false)).doc(
            "5.0.0",
            "key start end [COUNT count]",
            "Reads the entries between two IDs, oldest first.",
        ),
        range("xrevrange", |cx, args, reply| xrange(cx, args, reply, true)).doc(
            "5.0.0",
            "key end start [COUNT count]",
            "Reads the entries between two IDs, newest first.",
        ),
        read("xread", -4, xread, "readonly blocking @stream", 1).doc(
            "5.0.0",
            "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Reads the entries after an ID in each of several streams, waiting if asked.",
        ),
        read("xreadgroup", -7, xreadgroup, "write blocking @stream", 4).doc(
            "5.0.0",
            "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] \
             STREAMS key [key ...] id [id ...]",
            "Reads a consumer's share of several streams, waiting if asked.",
        ),
    ]
}

/// Steps over the options, since a group or consumer may be called "streams".
fn find_keys(args: Args, visit: &mut dyn FnMut(usize, KeyFlags)) {
    let mut at = 1;
    while let Some(option) = args.get(at) {
        at += match option {
            _ if option.is("STREAMS") => break,
            _ if option.is("GROUP") => 3,
            _ if option.is("NOACK") => 1,
            _ => 2,
        };
    }
    let words = args.len().saturating_sub(at + 1);
    if words.is_multiple_of(2) {
        (at + 1..at + 1 + words / 2).for_each(|at| visit(at, KeyFlags::RO | KeyFlags::ACCESS));
    }
}

fn reach(_: &Router, args: Args) -> LockScope {
    if args.iter().any(|word| word.is("BLOCK")) { LockScope::Session } else { LockScope::Keys }
}

/// XLEN key
fn xlen(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(cx.read::<Stream>(args[1])?.map_or(0, |stream| stream.log.len() as i64));
    Ok(())
}

/// XRANGE key start end [COUNT count], XREVRANGE key end start [COUNT count]
fn xrange(cx: &mut Context, args: Args, reply: &mut Reply, is_reversed: bool) -> Result<()> {
    let ids = if is_reversed {
        parse::interval(args[3], args[2])
    } else {
        parse::interval(args[2], args[3])
    }?;
    let (mut count, mut options) = (usize::MAX, Options(&args[4..]));
    while let Some(option) = options.next() {
        count = if option.is("COUNT") {
            parse::count(options.value()?)?
        } else {
            return Err(Error::SYNTAX);
        };
    }
    match cx.read::<Stream>(args[1])? {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(stream) if is_reversed => {
            _ = reply_each(reply, stream.log.range_reversed(ids).take(count), reply_entry)
        }
        Some(stream) => _ = reply_each(reply, stream.log.range(ids).take(count), reply_entry),
    }
    Ok(())
}

/// The arguments of XREAD or XREADGROUP.
#[derive(Default)]
struct Request<'a> {
    count: usize,
    blocks: bool,
    deadline_ms: Option<i64>,
    /// The group, and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    skips_ack: bool,
    claim_idle_ms: Option<i64>,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Request<'a> {
    #[inline]
    fn parse(cx: &Context, args: Args<'a>, in_group: bool) -> Result<Self> {
        let only_in_group = |option: &str| match in_group {
            true => Ok(()),
            false => Err(format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )),
        };
        let (mut request, mut options) =
            (Request { count: usize::MAX, ..Request::default() }, Options(&args[1..]));
        loop {
            let option = options.value()?;
            if option.is("NOACK") {
                only_in_group("NOACK")?;
                request.skips_ack = true;
                continue;
            }
            let (rest, value) = (options.rest(), options.value()?);
            if option.is("STREAMS") {
                (request.keys, request.ids) = rest.split_at(rest.len() / 2);
                break;
            } else if option.is("COUNT") {
                request.count = zero_as_unlimited(parse::count(value)?);
            } else if option.is("BLOCK") {
                (request.blocks, request.deadline_ms) = (true, deadline_from_millis(cx, value)?);
            } else if option.is("GROUP") {
                request.member = Some((value, options.value()?));
                only_in_group("GROUP")?;
            } else if option.is("CLAIM") {
                only_in_group("CLAIM")?;
                request.claim_idle_ms = Some(parse_min_idle(value)?);
            } else {
                return Err(Error::SYNTAX);
            }
        }
        if request.keys.len() != request.ids.len() {
            let (name, ids) =
                if in_group { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
            return Err(format!("ERR Unbalanced '{name}' list of streams: for each stream key an {ids} must be specified.").into());
        }
        Ok(request)
    }

    /// Replies with what `serve` writes for each stream that it says has something. Tells whether
    /// the command has its answer, or is to block.
    #[inline]
    fn answer(
        &self,
        cx: &mut Context,
        reply: &mut Reply,
        ids: &[StreamId],
        mut serve: impl FnMut(&mut Context, &mut Reply, &[u8], StreamId) -> Result<bool>,
    ) -> Result<bool> {
        let (start, streams, mut served) = (reply.mark(), reply.open(), 0);
        for (key, &id) in self.keys.iter().zip(ids) {
            let before = reply.mark();
            if !reply.is_resp3() {
                reply.array(2);
            }
            reply.bulk(key);
            if serve(cx, reply, key, id)? { served += 1 } else { reply.truncate(before) }
        }
        if served > 0 {
            reply.close(streams, if reply.is_resp3() { Reply::map } else { Reply::array }, served);
            return Ok(true);
        }
        reply.truncate(start);
        let waits = self.blocks && blocking::may_block(cx);
        if !waits {
            reply.null_array();
        }
        Ok(!waits)
    }
}

fn parse_min_idle(text: &[u8]) -> Result<i64> {
    match text.int() {
        Ok(idle_ms @ 0..) => Ok(idle_ms),
        Ok(_) => Err(Error::new("ERR min-idle-time must be a positive integer")),
        Err(_) => Err(Error::new("ERR min-idle-time is not an integer or out of range")),
    }
}

/// The ID after which XREAD is to read `stream`.
fn resolve_id(stream: Option<&LargeStream>, text: &[u8]) -> Result<StreamId> {
    match text {
        b"$" => Ok(stream.map_or(StreamId::MIN, |stream| stream.log.last_id)),
        b"+" => {
            Ok(stream.and_then(|stream| stream.log.last()?.id.predecessor()).unwrap_or_default())
        }
        b">" => Err(Error::new(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        _ => parse::id(text),
    }
}

/// XREAD [COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]
fn xread(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let request = Request::parse(cx, args, false)?;
    let pairs = request.keys.iter().zip(request.ids);
    let ids =
        pairs.map(|(key, id)| resolve_id(cx.read::<Stream>(key)?, id)).collect::<Result<Ids>>()?;
    let is_answered = request.answer(cx, reply, &ids, |cx, reply, key, id| {
        let Some(stream) = cx.read::<Stream>(key)? else { return Ok(false) };
        Ok(reply_each(reply, stream.log.after(id).take(request.count), reply_entry) > 0)
    })?;
    if !is_answered {
        // By the time that it is tried again, `$` would mean a later entry.
        let texts: SmallVec<[_; 4]> = ids.iter().map(|id| id.text()).collect();
        let mut command = SmallVec::<[_; 16]>::from_slice(args);
        for (word, text) in command[args.len() - ids.len()..].iter_mut().zip(&texts) {
            if *word == b"$" {
                *word = text;
            }
        }
        blocking::block(cx, Wait::new(&command, request.keys, Kind::Stream, request.deadline_ms));
    }
    Ok(())
}

/// The ID after which XREADGROUP is to read the consumer's history, or [`UNDELIVERED`].
fn resolve_group_id(cx: &mut Context, key: &[u8], group: &[u8], text: &[u8]) -> Result<StreamId> {
    if cx.read::<Stream>(key)?.and_then(|stream| stream.groups.get(group)).is_none() {
        return Err(Error::join(&[
            no_key_or_group(key, group).text(),
            b" in XREADGROUP with GROUP option",
        ]));
    }
    match text {
        b">" => Ok(UNDELIVERED),
        &[symbol @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the \
             history of this consumer by specifying a proper ID, or use the > ID to get new \
             messages. The {0} ID would just return an empty result set.",
            symbol as char
        )
        .into()),
        _ => parse::id(text),
    }
}

/// XREADGROUP GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK]
/// STREAMS key [key ...] id [id ...]
fn xreadgroup(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (request, now_ms, is_recorded) =
        (Request::parse(cx, args, true)?, cx.now_ms, cx.records_effects());
    let (name, consumer) =
        request.member.ok_or(Error::new("ERR Missing GROUP option for XREADGROUP"))?;
    let pairs = request.keys.iter().zip(request.ids);
    let ids =
        pairs.map(|(key, id)| resolve_group_id(cx, key, name, id)).collect::<Result<Ids>>()?;
    let mut retry_ms = None;
    let is_answered = request.answer(cx, reply, &ids, |cx, reply, key, id| {
        let Some(mut writer) = consume(cx, key)? else { return Ok(false) };
        let LargeStream { log, groups, .. } = &mut *writer;
        let Some(mut group) = groups.get_mut(name) else { return Ok(false) };
        let mut visit = Visit::begin(&mut group, consumer, now_ms, is_recorded);
        let entries = reply.open();
        let mut scrape = Reading {
            request: &request,
            log,
            group: &mut group,
            visit: &mut visit,
            reply,
            count: 0,
        };
        if id == UNDELIVERED {
            retry_ms = retry_ms.into_iter().chain(scrape.claim_idle(now_ms)).min();
            scrape.undelivered();
        } else {
            scrape.history(id);
        }
        let count = scrape.count;
        reply.close(entries, Reply::array, count);
        drop(group);
        visit.announce(cx, key, name, consumer);
        Ok(count > 0 || id != UNDELIVERED)
    })?;
    if !is_answered {
        let wait = Wait::new(args, request.keys, Kind::Stream, request.deadline_ms);
        blocking::block(cx, Wait { ends_with_key: true, retry_ms, ..wait });
    }
    Ok(())
}

/// XREADGROUP at work on one stream.
struct Reading<'a> {
    request: &'a Request<'a>,
    log: &'a Log,
    group: &'a mut Group,
    visit: &'a mut Visit,
    reply: &'a mut Reply,
    /// Entries in the reply so far.
    count: usize,
}

impl Reading<'_> {
    /// Serves what CLAIM asks for. Returns the time at which the next entry will be idle enough.
    #[inline]
    fn claim_idle(&mut self, now_ms: i64) -> Option<i64> {
        let (min_idle_ms, log) = (self.request.claim_idle_ms?, self.log);
        let (mut claimed, mut next_ms) = (Vec::new(), None);
        let present = self
            .group
            .by_idleness()
            .filter_map(|(id, delivered_ms)| Some((log.get(id)?, delivered_ms)));
        for (entry, delivered_ms) in present.take(self.request.count) {
            next_ms =
                delivered_ms.map(|ms| ms.saturating_add(min_idle_ms)).filter(|&ms| ms > now_ms);
            if next_ms.is_some() {
                break;
            }
            claimed.push(entry);
        }
        for entry in claimed {
            let pending = self.group.pending(entry.id)?;
            self.write(entry, now_ms.saturating_sub(pending.delivered_ms), pending.deliveries);
            self.visit.deliver(self.group, entry.id, pending.deliveries.saturating_add(1));
        }
        next_ms
    }

    #[inline]
    fn undelivered(&mut self) {
        let last_id = self.group.last_id;
        for entry in self.log.after(last_id).take(self.request.count - self.count) {
            self.group.advance(entry.id, self.log);
            self.write(entry, 0, 0);
            if !self.request.skips_ack {
                self.visit.deliver(self.group, entry.id, 1);
            }
        }
        if self.group.last_id != last_id {
            self.visit.record_position(self.group);
        }
    }

    /// Serves the consumer's own pending entries above `id`.
    fn history(&mut self, id: StreamId) {
        let owned = self.group.consumer(self.visit.consumer).pending_from(id);
        let ids: Ids = owned.skip_while(|&owned| owned == id).take(self.request.count).collect();
        self.count = ids.len();
        for id in ids {
            if let (Some(entry), Some(pending)) = (self.log.get(id), self.group.pending(id)) {
                reply_entry(self.reply, entry);
                self.visit.redeliver(self.group, id, pending.deliveries.saturating_add(1));
            } else {
                self.reply.array(2);
                reply_id(self.reply, id);
                self.reply.null_array();
            }
        }
    }

    /// Adds to the reply an entry that the consumer did not have.
    #[inline]
    fn write(&mut self, entry: Entry, idle_ms: i64, deliveries: i64) {
        (self.count, self.visit.changes) = (self.count + 1, 1);
        if self.request.claim_idle_ms.is_none() {
            return reply_entry(self.reply, entry);
        }
        self.reply.array(4);
        reply_entry_parts(self.reply, entry);
        self.reply.integer(idle_ms);
        self.reply.integer(deliveries);
    }
}
