//! Taking over entries that other consumers have left pending.

use super::effects::Visit;
use super::parse::{self, Ids};
use super::{consume, no_key_or_group, reply_each, reply_entry, reply_id};
use crate::command::Command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::stream::{Entry, Group, LargeStream, Log, StreamId};

/// XAUTOCLAIM looks at this many pending entries for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;
/// Redis sets aside 16 bytes for each claim, and refuses a count that overflows that.
const MAX_COUNT: i64 = i64::MAX / 16;
/// From here on those bytes exceed any address space, and Redis says so.
const MAX_AFFORDABLE_COUNT: i64 = 1 << 43;

pub fn commands() -> Vec<Command> {
    let claim = |name, handler, key_flags| {
        Command::new(name, -6, handler, "write fast @stream")
            .key(1, key_flags)
            .tips("nondeterministic_output")
    };
    vec![
        claim("xclaim", xclaim, "RW update").quick(false).doc(
            "5.0.0",
            "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] \
             [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
            "Gives a consumer the named pending entries, if they are idle.",
        ),
        claim("xautoclaim", xautoclaim, "RW delete").quick(false).doc(
            "6.2.0",
            "key group consumer min-idle-time start [COUNT count] [JUSTID]",
            "Gives a consumer the idle entries in a stretch of the pending list.",
        ),
    ]
}

#[derive(Default)]
struct Claim {
    now_ms: i64,
    min_idle_ms: i64,
    delivered_ms: Option<i64>,
    retry_count: Option<i64>,
    is_forced: bool,
    wants_only_ids: bool,
    last_id: StreamId,
}

fn parse_integer(text: &[u8], name: &str, command: &str) -> Result<i64> {
    text.int().map_err(|_| format!("ERR Invalid {name} argument for {command}").into())
}

impl Claim {
    fn new(now_ms: i64, min_idle: &[u8], command: &str) -> Result<Claim> {
        let min_idle_ms = parse_integer(min_idle, "min-idle-time", command)?.max(0);
        Ok(Claim { now_ms, min_idle_ms, ..Claim::default() })
    }

    fn parse_xclaim_options(&mut self, mut options: Options) -> Result<()> {
        let integer = |text, name| parse_integer(text, name, "XCLAIM");
        while let Some(option) = options.next() {
            if option.is("FORCE") {
                self.is_forced = true;
            } else if option.is("JUSTID") {
                self.wants_only_ids = true;
            } else {
                match options.next() {
                    Some(ms) if option.is("IDLE") => {
                        self.delivered_ms =
                            Some(self.now_ms.wrapping_sub(integer(ms, "IDLE option")?));
                    }
                    Some(ms) if option.is("TIME") => {
                        self.delivered_ms = Some(integer(ms, "TIME option")?)
                    }
                    Some(count) if option.is("RETRYCOUNT") => {
                        self.retry_count =
                            Some(integer(count, "RETRYCOUNT option")?).filter(|&count| count >= 0);
                    }
                    Some(id) if option.is("LASTID") => self.last_id = parse::id(id)?,
                    _ => {
                        return Err(Error::join(&[
                            b"ERR Unrecognized XCLAIM option '",
                            option,
                            b"'",
                        ]));
                    }
                }
            }
        }
        Ok(())
    }

    /// Claims `id` if it can be, or forgets it if its entry has been deleted.
    fn take<'a>(
        &self,
        log: &'a Log,
        group: &mut Group,
        visit: &mut Visit,
        id: StreamId,
    ) -> Option<Entry<'a>> {
        let Some(entry) = log.get(id) else {
            visit.drop_deleted(group, id);
            return None;
        };
        let deliveries = match group.pending(id) {
            Some(pending) => {
                pending.is_idle(self.min_idle_ms, self.now_ms).then_some(pending.deliveries)
            }
            None => self.is_forced.then_some(1),
        }?;
        let deliveries = deliveries.saturating_add((!self.wants_only_ids).into());
        visit.deliver(group, id, self.retry_count.unwrap_or(deliveries));
        visit.changes += 1;
        Some(entry)
    }

    fn reply<'a>(&self, reply: &mut Reply, entries: impl Iterator<Item = Entry<'a>>) {
        reply_each(reply, entries, |reply, entry| {
            if self.wants_only_ids { reply_id(reply, entry.id) } else { reply_entry(reply, entry) }
        });
    }
}

/// Has `work` act for the consumer in the group that `args` name, and announces what it did.
fn visit_group(
    cx: &mut Context,
    args: Args,
    work: impl FnOnce(&Log, &mut Group, &dyn Fn(&mut Group) -> Visit) -> Result<Visit>,
) -> Result<()> {
    let (key, name, consumer, now_ms, is_recorded) =
        (args[1], args[2], args[3], cx.now_ms, cx.records_effects());
    let visit = {
        let mut stream = consume(cx, key)?.ok_or_else(|| no_key_or_group(key, name))?;
        let LargeStream { log, groups, .. } = &mut *stream;
        let mut group = groups.get_mut(name).ok_or_else(|| no_key_or_group(key, name))?;
        // The consumer is made only once `work` has found nothing wrong with its arguments.
        work(log, &mut group, &|group| Visit::begin(group, consumer, now_ms, is_recorded))?
    };
    visit.announce(cx, key, name, consumer);
    Ok(())
}

/// XCLAIM key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds]
/// [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]
fn xclaim(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let now_ms = cx.now_ms;
    visit_group(cx, args, |log, group, begin| {
        let mut claim = Claim::new(now_ms, args[4], "XCLAIM")?;
        let ids: Ids = args[5..].iter().map_while(|text| parse::id(text).ok()).collect();
        claim.parse_xclaim_options(Options(&args[5 + ids.len()..]))?;
        let mut visit = begin(group);
        visit.delivered_ms =
            claim.delivered_ms.filter(|ms| (0..=now_ms).contains(ms)).unwrap_or(now_ms);
        claim.reply(reply, ids.into_iter().filter_map(|id| claim.take(log, group, &mut visit, id)));
        if claim.last_id > group.last_id {
            group.last_id = claim.last_id;
            visit.record_position(group);
            visit.changes = visit.changes.max(1);
        }
        Ok(visit)
    })
}

/// XAUTOCLAIM key group consumer min-idle-time start [COUNT count] [JUSTID]
fn xautoclaim(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut claim, start) =
        (Claim::new(cx.now_ms, args[4], "XAUTOCLAIM")?, parse::start(args[5])?);
    let (mut count, mut options) = (100, Options(&args[6..]));
    while let Some(option) = options.next() {
        if option.is("COUNT") {
            count = options
                .value()?
                .int_between(1, MAX_COUNT)
                .map_err(|_| Error::new("ERR COUNT must be > 0"))?;
        } else if option.is("JUSTID") {
            claim.wants_only_ids = true;
        } else {
            return Err(Error::SYNTAX);
        }
    }
    visit_group(cx, args, |log, group, begin| {
        if count > MAX_AFFORDABLE_COUNT {
            return Err(Error::new(
                "ERR Insufficient memory, failed allocating transient memory, COUNT too high.",
            ));
        }
        let (mut visit, mut claimed) = (begin(group), Vec::new());
        let first_from = |group: &Group, id| group.pending_from(id).next().map(|(id, _)| id);
        let mut next = first_from(group, start);
        for _ in 0..count as usize * ATTEMPTS_PER_CLAIM {
            let Some(id) = next.filter(|_| visit.changes < count as usize) else { break };
            claimed.extend(claim.take(log, group, &mut visit, id));
            next = id.successor().and_then(|id| first_from(group, id));
        }
        reply.array(3);
        reply_id(reply, next.unwrap_or_default());
        claim.reply(reply, claimed.into_iter());
        reply_each(reply, visit.dropped.iter().copied(), reply_id);
        Ok(visit)
    })
}
