//! The hash commands that take a FIELDS block: deadlines of fields, HGETEX, HSETEX and HGETDEL.
//!
//! Their effects are recorded with absolute times, and a time in the past as HDEL.

use super::options::{Access, Condition, Expire, Extended, only_fields};
use super::{EDIT, Fields, GROW, HDEL, Live, READ, announce, find, prefetch, set_pairs};
use crate::command::{Command, Flags};
use crate::commands::common::{TimeForm, is_past};
use crate::config::EventClasses;
use crate::db::expiry::fields;
use crate::db::{Context, Event, KeyHandle, LookupMode};
use crate::resp::{Args, Reply, Result};
use crate::types::hash::{Hash, Record, Ttl};

const HEXPIRE: Event = Event(EventClasses::HASH, "hexpire");
const HPERSIST: Event = Event(EventClasses::HASH, "hpersist");

// The replies for one field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const UNMET: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

pub fn commands() -> Vec<Command> {
    use TimeForm::*;
    const FIELDS: &str = "key FIELDS numfields field [field ...]";
    let setter = |name, handler, syntax, summary| {
        let command =
            Command::new(name, -6, handler, EDIT).with_flags(Flags::USES_CLOCK).key(1, "RW update");
        command.prefetch(prefetch::<5, 1>).doc("7.4.0", syntax, summary)
    };
    let getter = |name, handler, summary| {
        let command =
            Command::new(name, -5, handler, READ).with_flags(Flags::USES_CLOCK).key(1, "RO access");
        command.prefetch(prefetch::<4, 1>).doc("7.4.0", FIELDS, summary)
    };
    vec![
        setter("hexpire", |cx, args, reply| hexpire(cx, args, reply, Seconds),
            "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Has fields expire after some seconds."),
        setter("hpexpire", |cx, args, reply| hexpire(cx, args, reply, Millis),
            "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Has fields expire after some milliseconds."),
        setter("hexpireat", |cx, args, reply| hexpire(cx, args, reply, AtSeconds),
            "key unix-time-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Has fields expire at a Unix time in seconds."),
        setter("hpexpireat", |cx, args, reply| hexpire(cx, args, reply, AtMillis),
            "key unix-time-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]", "Has fields expire at a Unix time in milliseconds."),
        getter("httl", |cx, args, reply| httl(cx, args, reply, Seconds), "Gives the seconds that fields have left.")
            .tips("nondeterministic_output"),
        getter("hpttl", |cx, args, reply| httl(cx, args, reply, Millis), "Gives the milliseconds that fields have left.")
            .tips("nondeterministic_output"),
        getter("hexpiretime", |cx, args, reply| httl(cx, args, reply, AtSeconds), "Gives the Unix times in seconds at which fields expire."),
        getter("hpexpiretime", |cx, args, reply| httl(cx, args, reply, AtMillis), "Gives the Unix times in milliseconds at which fields expire."),
        Command::new("hpersist", -5, hpersist, EDIT).key(1, "RW update").prefetch(prefetch::<4, 1>)
            .doc("7.4.0", FIELDS, "Keeps fields from expiring."),
        Command::new("hgetdel", -5, hgetdel, EDIT).key(1, "RW access delete").prefetch(prefetch::<4, 1>)
            .doc("8.0.0", FIELDS, "Reads fields and removes them."),
        Command::new("hgetex", -5, hgetex, EDIT).with_flags(Flags::OPTIONS_USE_CLOCK).key(1, "RW access update")
            .doc("8.0.0", "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST] FIELDS numfields field [field ...]", "Reads fields and changes when they expire."),
        Command::new("hsetex", -6, hsetex, GROW).with_flags(Flags::OPTIONS_USE_CLOCK).key(1, "RW update")
            .doc("8.0.0", "key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL] FIELDS numfields field value [field value ...]", "Stores fields, and says when they expire."),
    ]
}

/// What a command does to the fields that it picks.
#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Ttl(Ttl),
    /// A deadline, for fields that have met a condition which the effect repeats.
    DeadlineIf(i64, Condition),
    /// They were given a deadline that has passed.
    Expire,
    Delete,
}

impl Edit {
    fn of(cx: &Context, ttl: Ttl) -> Edit {
        match ttl {
            Ttl::At(deadline_ms) if is_past(cx, deadline_ms) => Edit::Expire,
            ttl => Edit::Ttl(ttl),
        }
    }

    /// Edits the fields that `picks` says yes to. It is asked about each in turn, missing or not.
    fn apply(
        self,
        cx: &mut Context,
        key: &[u8],
        key_handle: Option<KeyHandle>,
        fields: Args,
        mut picks: impl FnMut(Option<Record>) -> bool,
    ) -> Result<()> {
        let Some(key_handle) = key_handle else {
            fields.iter().for_each(|_| _ = picks(None));
            return Ok(());
        };
        let (mut hash, mut edited) = (cx.writer::<Hash>(key_handle)?, Fields::new());
        for &field in fields {
            let spot = hash.locate(field);
            if picks(hash.at(&spot)) {
                match self {
                    Edit::Ttl(ttl) => hash.set_ttl(spot, field, ttl),
                    Edit::DeadlineIf(at_ms, _) => hash.set_ttl(spot, field, Ttl::At(at_ms)),
                    Edit::Expire | Edit::Delete => hash.remove_at(spot),
                }
                edited.push(field);
            }
        }
        if !edited.is_empty() {
            cx.edit(key_handle).record_deadline();
            self.record(cx, key, if self == Edit::Delete { fields } else { &edited });
            self.announce(cx, key, &edited);
        }
        Ok(())
    }

    fn announce(self, cx: &mut Context, key: &[u8], fields: Args) {
        match self {
            Edit::Ttl(Ttl::At(_)) | Edit::DeadlineIf(..) => announce(cx, key, HEXPIRE, fields),
            Edit::Ttl(_) => announce(cx, key, HPERSIST, fields),
            Edit::Expire | Edit::Delete => {
                cx.home_shard().stats.expired_fields +=
                    if self == Edit::Expire { fields.len() as u64 } else { 0 };
                announce(cx, key, HDEL, fields);
                cx.delete_if_empty(key);
            }
        }
    }

    fn record(self, cx: &mut Context, key: &[u8], fields: Args) {
        if !cx.records_effects() {
            return;
        }
        let (time, count) = (&mut itoa::Buffer::new(), &mut itoa::Buffer::new());
        let count = count.format(fields.len()).as_bytes();
        let head: Args = match self {
            Edit::Ttl(Ttl::At(at_ms)) => {
                &[b"HPEXPIREAT", key, time.format(at_ms).as_bytes(), b"FIELDS", count]
            }
            Edit::DeadlineIf(at_ms, condition) => {
                let (time, condition) = (time.format(at_ms), condition.keyword());
                &[b"HPEXPIREAT", key, time.as_bytes(), condition.as_bytes(), b"FIELDS", count]
            }
            Edit::Ttl(_) => &[b"HPERSIST", key, b"FIELDS", count],
            Edit::Delete => &[b"HDEL", key],
            Edit::Expire => {
                return fields.iter().for_each(|&field| cx.propagate(&[b"HDEL", key, field]));
            }
        };
        cx.propagate(&[head, fields].concat());
    }
}

/// Finds a hash, so that a wrong type is reported before wrong arguments. No field is expired.
fn find_first(cx: &mut Context, key: &[u8], usage: LookupMode) -> Result<Option<KeyHandle>> {
    find(cx, key, usage, &[])
}

fn expect_deadlines(cx: &mut Context, key_handle: Option<KeyHandle>) -> Result<()> {
    key_handle.map_or(Ok(()), |key_handle| {
        cx.writer::<Hash>(key_handle).map(|mut hash| hash.expect_deadlines())
    })
}

fn hexpire(cx: &mut Context, args: Args, reply: &mut Reply, form: TimeForm) -> Result<()> {
    let key_handle = find_first(cx, args[1], LookupMode::Write)?;
    let Expire { deadline_ms, condition, fields } = Expire::parse(args, form, cx.now_ms)?;
    let edit = match (Edit::of(cx, Ttl::At(deadline_ms)), condition) {
        (Edit::Ttl(_), Some(condition)) => Edit::DeadlineIf(deadline_ms, condition),
        (edit, _) => edit,
    };
    expect_deadlines(cx, key_handle)?;
    reply.array(fields.len());
    edit.apply(cx, args[1], key_handle, fields, |record| {
        let outcome = match record {
            None => NO_FIELD,
            Some(old) if condition.is_some_and(|c| !c.holds(old.deadline_ms, deadline_ms)) => UNMET,
            Some(_) if edit == Edit::Expire => DELETED,
            Some(_) => CHANGED,
        };
        reply.integer(outcome);
        outcome > UNMET
    })
}

fn hpersist(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = find_first(cx, args[1], LookupMode::Write)?;
    let (fields, horizon_ms) = (only_fields(args)?, cx.field_horizon_ms());
    reply.array(fields.len());
    Edit::Ttl(Ttl::Clear).apply(cx, args[1], key_handle, fields, |record| {
        let live = record.filter(|record| !record.is_due(horizon_ms));
        let outcome =
            live.map_or(NO_FIELD, |live| live.deadline_ms.map_or(NO_DEADLINE, |_| CHANGED));
        reply.integer(outcome);
        outcome == CHANGED
    })
}

fn httl(cx: &mut Context, args: Args, reply: &mut Reply, form: TimeForm) -> Result<()> {
    let (origin_ms, unit_ms) = match form {
        TimeForm::Seconds => (cx.now_ms, 1000),
        TimeForm::Millis => (cx.now_ms, 1),
        TimeForm::AtSeconds => (0, 1000),
        TimeForm::AtMillis => (0, 1),
    };
    let (hash, fields) = (Live::read(cx, args[1], &[])?, only_fields(args)?);
    reply.array(fields.len());
    for field in fields {
        reply.integer(match hash.get(field).map(|record| record.deadline_ms) {
            None => NO_FIELD,
            Some(None) => NO_DEADLINE,
            Some(Some(deadline_ms)) => ((deadline_ms - origin_ms).max(0) + unit_ms - 1) / unit_ms,
        });
    }
    Ok(())
}

fn hgetdel(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let fields = only_fields(args);
    let key_handle = find(cx, args[1], LookupMode::Write, fields.as_deref().unwrap_or_default())?;
    let fields = fields?;
    reply.array(fields.len());
    Edit::Delete.apply(cx, args[1], key_handle, fields, |record| {
        reply.bulk_or_null(record.map(|record| record.value));
        record.is_some()
    })
}

fn hgetex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let parsed = Extended::parse(args, Access::Get, cx.now_ms);
    let key_handle =
        find(cx, args[1], LookupMode::Write, parsed.as_ref().map_or(&[], |parsed| parsed.block))?;
    let Extended { ttl, block: fields, .. } = parsed?;
    expect_deadlines(cx, key_handle.filter(|_| ttl.is_some()))?;
    reply.array(fields.len());
    Edit::of(cx, ttl.unwrap_or(Ttl::Keep)).apply(cx, args[1], key_handle, fields, |record| {
        reply.bulk_or_null(record.map(|record| record.value));
        record
            .zip(ttl)
            .is_some_and(|(record, ttl)| ttl != Ttl::Clear || record.deadline_ms.is_some())
    })
}

fn hsetex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, parsed) = (args[1], Extended::parse(args, Access::Set, cx.now_ms)?);
    let (pairs, ttl) = (parsed.block.as_chunks().0, parsed.ttl.unwrap_or(Ttl::Clear));
    let fields: Fields = pairs.iter().map(|&[field, _]| field).collect();
    if let Some(must_exist) = parsed.must_exist
        && !all_agree(cx, key, &fields, must_exist)?
    {
        cx.delete_if_empty(key);
        reply.count(0);
        return Ok(());
    }
    set_pairs(cx, key, pairs, ttl)?;
    reply.count(1);
    let Ttl::At(deadline_ms) = ttl else { return Ok(()) };
    let key_handle = cx.find(key, LookupMode::Peek);
    if is_past(cx, deadline_ms) {
        return Edit::Expire.apply(cx, key, key_handle, &fields, |_| true);
    }
    key_handle.inspect(|&key_handle| cx.edit(key_handle).record_deadline());
    cx.notify_fields(key, HEXPIRE, fields.iter().copied());
    let digits = &mut itoa::Buffer::new();
    let mut effect = Fields::from_slice(args);
    effect[parsed.time_option_at..][..2]
        .copy_from_slice(&[b"PXAT", digits.format(deadline_ms).as_bytes()]);
    cx.propagate(&effect);
    Ok(())
}

/// Whether all of `fields` exist, or all are missing. Expiring them may leave the hash empty.
fn all_agree(cx: &mut Context, key: &[u8], fields: Args, must_exist: bool) -> Result<bool> {
    let key_handle = cx.find(key, LookupMode::Write);
    if let Some(key_handle) = key_handle
        && cx.reader::<Hash>(key_handle)?.may_have_due(cx.horizon_ms)
    {
        fields::expire_fields(cx, key, key_handle, fields.iter().copied());
    }
    let hash = Live::new(cx, key_handle)?;
    Ok(fields.iter().all(|field| hash.get(field).is_some() == must_exist))
}
