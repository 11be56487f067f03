//! Hash commands. Those about the deadlines of fields are in [`deadlines`].

mod deadlines;
mod options;

use smallvec::SmallVec;

use super::common::{ScanOptions, is_past, parse_cursor, reply_scan};
use super::sampling::{Sample, drop_limited_client};
use crate::command::Command;
use crate::config::EventClasses;
use crate::db::expiry::fields;
use crate::db::{Context, Event, KeyHandle, LookupMode};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::hash::{Hash, HashReader, Limits, Record, Ttl};
use crate::types::table::Reach as PrefetchPass;
use crate::types::{Kind, Object, Type, ValueRef};
use crate::util::long_double::LongDouble;
use crate::util::number::parse_i64;

const HSET: Event = Event(EventClasses::HASH, "hset");
const HDEL: Event = Event(EventClasses::HASH, "hdel");
const HINCRBY: Event = Event(EventClasses::HASH, "hincrby");
const HINCRBYFLOAT: Event = Event(EventClasses::HASH, "hincrbyfloat");

const READ: &str = "readonly fast @hash";
const GROW: &str = "write denyoom fast @hash";
const EDIT: &str = "write fast @hash";
const ANY_ORDER: &str = "nondeterministic_output_order";

/// The fields that a command has acted on.
type Fields<'a> = SmallVec<[&'a [u8]; 8]>;

pub fn commands() -> Vec<Command> {
    let mut commands =
        vec![
            Command::new("hset", -4, hset, GROW)
                .key(1, "RW update")
                .prefetch(prefetch::<2, 2>)
                .doc("2.0.0", "key field value [field value ...]", "Stores fields in a hash."),
            Command::new("hmset", -4, hmset, GROW)
                .key(1, "RW update")
                .prefetch(prefetch::<2, 2>)
                .doc(
                    "2.0.0",
                    "key field value [field value ...]",
                    "The old form of HSET, which answers OK.",
                ),
            Command::new("hsetnx", 4, hsetnx, GROW)
                .key(1, "RW insert")
                .prefetch(prefetch::<2, 2>)
                .doc("2.0.0", "key field value", "Stores a field unless the hash has it."),
            Command::new("hincrby", 4, hincrby, GROW)
                .key(1, "RW access update")
                .prefetch(prefetch::<2, 2>)
                .doc("2.0.0", "key field increment", "Adds an integer to a field."),
            Command::new("hincrbyfloat", 4, hincrbyfloat, GROW)
                .key(1, "RW access update")
                .prefetch(prefetch::<2, 2>)
                .doc("2.6.0", "key field increment", "Adds a decimal number to a field."),
            Command::new("hdel", -3, hdel, EDIT)
                .key(1, "RW delete")
                .prefetch(prefetch::<2, 1>)
                .doc("2.0.0", "key field [field ...]", "Removes fields from a hash."),
            Command::new("hget", 3, hget, READ).key(1, "RO access").prefetch(prefetch::<2, 1>).doc(
                "2.0.0",
                "key field",
                "Reads a field.",
            ),
            Command::new("hmget", -3, hmget, READ)
                .key(1, "RO access")
                .prefetch(prefetch::<2, 1>)
                .doc("2.0.0", "key field [field ...]", "Reads several fields."),
            Command::new("hexists", 3, hexists, READ).key(1, "RO").prefetch(prefetch::<2, 1>).doc(
                "2.0.0",
                "key field",
                "Says whether a hash has a field.",
            ),
            Command::new("hstrlen", 3, hstrlen, READ).key(1, "RO").prefetch(prefetch::<2, 1>).doc(
                "3.2.0",
                "key field",
                "Gives the length of a field's value in bytes.",
            ),
            Command::new("hlen", 2, hlen, READ).key(1, "RO").doc(
                "2.0.0",
                "key",
                "Counts a hash's fields.",
            ),
            Command::new("hgetall", 2, hgetall, "readonly @hash")
                .key(1, "RO access")
                .tips(ANY_ORDER)
                .doc("2.0.0", "key", "Reads a whole hash."),
            Command::new("hkeys", 2, hkeys, "readonly @hash")
                .key(1, "RO access")
                .tips(ANY_ORDER)
                .doc("2.0.0", "key", "Lists a hash's field names."),
            Command::new("hvals", 2, hvals, "readonly @hash")
                .key(1, "RO access")
                .tips(ANY_ORDER)
                .doc("2.0.0", "key", "Lists a hash's values."),
            Command::new("hscan", -3, hscan, "readonly @hash")
                .key(1, "RO access")
                .tips("nondeterministic_output")
                .doc(
                    "2.8.0",
                    "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
                    "Reads a hash, a few fields at a time.",
                ),
            Command::new("hrandfield", -2, hrandfield, "readonly @hash")
                .key(1, "RO access")
                .tips("nondeterministic_output")
                .doc("6.2.0", "key [count [WITHVALUES]]", "Picks fields at random."),
        ];
    commands.extend(deadlines::commands());
    commands
}

/// Prefetches the first few fields, which are every `STEP`th argument from `FIRST`.
fn prefetch<const FIRST: usize, const STEP: usize>(
    object: &Object,
    args: Args,
    pass: PrefetchPass,
) {
    const MAX_FIELDS: usize = 16;
    if let Object::Hash(_) = object {
        let hash = Hash::reader(ValueRef::Object(object));
        if let PrefetchPass::Index = pass {
            hash.prefetch_flat();
        }
        args.iter()
            .skip(FIRST)
            .step_by(STEP)
            .take(MAX_FIELDS)
            .for_each(|field| hash.prefetch(field, pass));
    }
}

#[inline]
fn limits(cx: &Context) -> Limits {
    let config = cx.config();
    Limits {
        max_entries: config.hash_max_listpack_entries,
        max_value_bytes: config.hash_max_listpack_value,
    }
}

/// Finds a hash, after expiring those of `fields` that are due.
#[inline]
pub(super) fn find(
    cx: &mut Context,
    key: &[u8],
    usage: LookupMode,
    fields: Args,
) -> Result<Option<KeyHandle>> {
    let Some(key_handle) = cx.find(key, usage) else { return Ok(None) };
    if !cx.reader::<Hash>(key_handle)?.may_have_due(cx.horizon_ms) {
        return Ok(Some(key_handle));
    }
    fields::expire_fields(cx, key, key_handle, fields.iter().copied());
    cx.delete_if_empty(key);
    Ok(cx.find(key, LookupMode::Peek))
}

/// A hash as a client sees it: without the fields that are due but not yet removed.
#[derive(Clone, Copy)]
struct Live<'a> {
    hash: HashReader<'a>,
    horizon_ms: i64,
}

impl<'a> Live<'a> {
    #[inline]
    fn new(cx: &'a Context, key_handle: Option<KeyHandle>) -> Result<Self> {
        let hash = key_handle
            .map_or(Ok(HashReader::default()), |key_handle| cx.reader::<Hash>(key_handle))?;
        Ok(Live { hash, horizon_ms: cx.field_horizon_ms() })
    }

    /// The hash at `key`, for reading `fields`.
    #[inline]
    fn read(cx: &'a mut Context, key: &[u8], fields: Args) -> Result<Self> {
        let key_handle = find(cx, key, LookupMode::Read, fields)?;
        Live::new(cx, key_handle)
    }

    #[inline]
    fn get(self, field: &[u8]) -> Option<Record<'a>> {
        self.hash.get(field).filter(|record| !record.is_due(self.horizon_ms))
    }

    #[inline]
    fn value(self, field: &[u8]) -> Option<&'a [u8]> {
        self.get(field).map(|record| record.value)
    }

    #[inline]
    fn iter(self) -> impl Iterator<Item = Record<'a>> {
        self.hash.iter().filter(move |record| !record.is_due(self.horizon_ms))
    }

    #[inline]
    fn len(self) -> usize {
        if self.hash.may_have_due(self.horizon_ms) { self.iter().count() } else { self.hash.len() }
    }
}

/// Announces a change to `fields`, if there are any.
#[inline]
fn announce(cx: &mut Context, key: &[u8], event: Event, fields: &[&[u8]]) {
    if !fields.is_empty() {
        cx.mark_fields_modified(key, event, fields.iter().copied());
        cx.count_changes(fields.len() - 1);
    }
}

/// Stores `field value` pairs, and counts the new fields.
#[inline]
fn set_pairs(cx: &mut Context, key: &[u8], pairs: &[[&[u8]; 2]], ttl: Ttl) -> Result<usize> {
    let mut limits = limits(cx);
    let is_fleeting = matches!(ttl, Ttl::At(deadline_ms) if is_past(cx, deadline_ms));
    let mut hash = cx.write::<Hash>(key)?;
    hash.expect_fields(pairs.len(), limits);
    // Redis drops each such field before it sets the next, so they need room for only one.
    if is_fleeting && hash.read().len() < limits.max_entries {
        limits.max_entries += pairs.len();
    }
    let added = pairs.iter().filter(|[field, value]| hash.set(field, value, ttl, limits)).count();
    cx.mark_fields_modified(key, HSET, pairs.iter().map(|&[field, _]| field));
    cx.count_changes(pairs.len() - 1);
    Ok(added)
}

fn hset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::arity("hset")) };
    reply.count(set_pairs(cx, args[1], pairs, Ttl::Clear)?);
    Ok(())
}

fn hmset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::arity("hmset")) };
    set_pairs(cx, args[1], pairs, Ttl::Clear)?;
    reply.ok();
    Ok(())
}

/// Gives the field `args[2]` the value that `compute` makes of its old one, unless that is `None`.
#[inline]
fn update<V: AsRef<[u8]>>(
    cx: &mut Context,
    args: Args,
    event: Event,
    compute: impl FnOnce(Option<&[u8]>) -> Result<Option<V>>,
) -> Result<Option<V>> {
    let (key, field, limits) = (args[1], args[2], limits(cx));
    let mut hash = match find(cx, key, LookupMode::Write, &[field])? {
        Some(key_handle) => cx.writer::<Hash>(key_handle)?,
        None => cx.create::<Hash>(key),
    };
    let spot = hash.locate(field);
    let new = compute(hash.at(&spot).map(|old| old.value))?;
    if let Some(value) = &new {
        hash.put(spot, field, value.as_ref(), Ttl::Keep, limits);
        announce(cx, key, event, &[field]);
    }
    Ok(new)
}

fn hsetnx(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let stored = update(cx, args, HSET, |old| Ok(old.is_none().then_some(args[3])))?;
    reply.count(stored.is_some().into());
    Ok(())
}

fn hincrby(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (by, digits) = (args[3].int()?, &mut itoa::Buffer::new());
    update(cx, args, HINCRBY, move |old| {
        let old =
            old.map_or(Some(0), parse_i64).ok_or(Error::new("ERR hash value is not an integer"))?;
        let total = old.checked_add(by).ok_or(Error::OVERFLOW)?;
        reply.integer(total);
        Ok(Some(itoa::Buffer::format(digits, total)))
    })?;
    Ok(())
}

fn hincrbyfloat(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let by = LongDouble::parse(args[3]).ok_or(Error::NOT_FLOAT)?;
    if !by.is_finite() {
        return Err(Error::new("ERR value is NaN or Infinity"));
    }
    let total = update(cx, args, HINCRBYFLOAT, |old| {
        let old = old.map_or(Some(LongDouble::ZERO), LongDouble::parse);
        let total = old.ok_or(Error::new("ERR hash value is not a float"))? + by;
        if total.is_finite() { Ok(Some(total.to_text())) } else { Err(Error::NOT_FINITE) }
    })?
    .unwrap_or_default();
    cx.propagate(&[&b"HSETEX"[..], args[1], b"KEEPTTL", b"FIELDS", b"1", args[2], &total]);
    reply.bulk(total);
    Ok(())
}

/// Removes `fields` from the hash at `found`, and returns those that it had.
#[inline]
fn remove<'a>(
    cx: &mut Context,
    key: &[u8],
    key_handle: KeyHandle,
    fields: Args<'a>,
) -> Result<Fields<'a>> {
    let mut hash = cx.writer::<Hash>(key_handle)?;
    let removed: Fields = fields.iter().copied().filter(|field| hash.remove(field)).collect();
    let is_empty = hash.read().is_empty();
    announce(cx, key, HDEL, &removed);
    if is_empty {
        cx.delete_if_empty(key);
    }
    Ok(removed)
}

fn hdel(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(match cx.find(args[1], LookupMode::Write) {
        Some(key_handle) => remove(cx, args[1], key_handle, &args[2..])?.len(),
        None => 0,
    });
    Ok(())
}

fn hget(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(Live::read(cx, args[1], &args[2..])?.value(args[2]));
    Ok(())
}

fn hmget(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (hash, fields) = (Live::read(cx, args[1], &args[2..])?, &args[2..]);
    reply.array(fields.len());
    fields.iter().for_each(|field| reply.bulk_or_null(hash.value(field)));
    Ok(())
}

fn hexists(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(Live::read(cx, args[1], &args[2..])?.get(args[2]).is_some().into());
    Ok(())
}

fn hstrlen(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(Live::read(cx, args[1], &args[2..])?.value(args[2]).map_or(0, <[u8]>::len));
    Ok(())
}

/// As in Redis, this counts fields that are due but not yet removed.
fn hlen(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.read::<Hash>(args[1])?.map_or(0, |hash| hash.len()));
    Ok(())
}

fn hgetall(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let hash = Live::read(cx, args[1], &[])?;
    reply.map(hash.len());
    for record in hash.iter() {
        reply.bulk(record.key);
        reply.bulk(record.value);
    }
    Ok(())
}

fn hkeys(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let hash = Live::read(cx, args[1], &[])?;
    reply.array(hash.len());
    hash.iter().for_each(|record| reply.bulk(record.key));
    Ok(())
}

fn hvals(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let hash = Live::read(cx, args[1], &[])?;
    reply.array(hash.len());
    hash.iter().for_each(|record| reply.bulk(record.value));
    Ok(())
}

fn hscan(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let cursor = parse_cursor(args[2])?;
    let Live { hash, horizon_ms } = Live::read(cx, args[1], &[])?;
    // Redis does not look at the options when there is no key.
    let options =
        ScanOptions::parse(if hash.is_empty() { &[] } else { &args[3..] }, Some(Kind::Hash))?;
    reply_scan(reply, |reply| {
        let mut listed = 0;
        let cursor = hash.scan(cursor, options.count, |record| {
            if !record.is_due(horizon_ms) && options.matches(record.key) {
                reply.bulk(record.key);
                if options.with_values {
                    reply.bulk(record.value);
                }
                listed += 1 + usize::from(options.with_values);
            }
        });
        (cursor, listed)
    });
    Ok(())
}

fn hrandfield(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, sample) = (args[1], Sample::parse(&args[2..], "WITHVALUES")?);
    let mut key_handle = cx.find(key, LookupMode::Read);
    if let Some(hash) = key_handle
        && cx.reader::<Hash>(hash)?.may_have_due(cx.horizon_ms)
    {
        fields::expire_due_fields(cx, key, hash, usize::MAX);
        key_handle = cx.find(key, LookupMode::Peek);
    }
    let (rng, max_bytes) = (&mut cx.home_shard().rng.fork(), cx.config().proto_max_bulk_len);
    let hash = Live::new(cx, key_handle)?.hash;
    let Some(sample) = sample else {
        reply.bulk_or_null(hash.random(rng).map(|record| record.key));
        return Ok(());
    };
    sample
        .reply(max_bytes, hash.len(), reply, |count, reply| {
            hash.sample(count, rng, |record| {
                sample.open_element(reply);
                reply.bulk(record.key);
                if sample.paired {
                    reply.bulk(record.value);
                }
            })
        })
        .inspect_err(|_| drop_limited_client(cx))
}
