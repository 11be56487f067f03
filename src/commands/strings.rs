//! Getting and setting strings.

use super::common::{ExpiryOption, TimeForm, is_past};
use super::expire::apply_expiry;
use crate::command::{Command, KeyFlags, LockScope, Merge};
use crate::config::EventClasses;
use crate::db::{Context, Event, Expiry, KeyHandle, LookupMode};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::string::Str;

const SET: Event = Event(EventClasses::STRING, "set");
const APPEND: Event = Event(EventClasses::STRING, "append");
const SETRANGE: Event = Event(EventClasses::STRING, "setrange");

const ALL_SHARDS_SUCCEED: &str = "request_policy:multi_shard response_policy:all_succeeded";

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("get", 2, get, "readonly fast @string").key(1, "RO access")
            .doc("1.0.0", "key", "Reads a string."),
        Command::new("set", -3, set, "write denyoom options_use_clock @string").quick(true).key(1, "RW access update variable_flags").find_keys(set_key)
            .doc("1.0.0", "key value [NX | XX | IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | IFDNE ifdne-digest] [GET] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]", "Stores a string, in place of any value."),
        Command::new("setnx", 3, setnx, "write denyoom fast @string").key(1, "OW insert")
            .doc("1.0.0", "key value", "Stores a string unless the key exists."),
        Command::new("setex", 4, |cx, args, reply| set_for(cx, args, reply, TimeForm::Seconds), "write denyoom uses_clock @string").quick(true).key(1, "OW update")
            .doc("2.0.0", "key seconds value", "Stores a string for some seconds."),
        Command::new("psetex", 4, |cx, args, reply| set_for(cx, args, reply, TimeForm::Millis), "write denyoom uses_clock @string").quick(true).key(1, "OW update")
            .doc("2.6.0", "key milliseconds value", "Stores a string for some milliseconds."),
        Command::new("getset", 3, getset, "write denyoom fast @string").key(1, "RW access update")
            .doc("1.0.0", "key value", "Stores a string and gives back the old one."),
        Command::new("getdel", 2, getdel, "write fast @string").key(1, "RW access delete")
            .doc("6.2.0", "key", "Reads a string and deletes its key."),
        Command::new("getex", -2, getex, "write fast options_use_clock @string").key(1, "RW access update")
            .doc("6.2.0", "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST]", "Reads a string and changes when it expires."),
        Command::new("delex", -2, delex, "write fast @string").quick(false).key(1, "RW delete variable_flags").find_keys(delex_key)
            .doc("8.4.0", "key [IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | IFDNE ifdne-digest]", "Deletes a key if its string meets a condition."),
        Command::new("digest", 2, digest, "readonly fast @string").quick(false).key(1, "RO access")
            .doc("8.4.0", "key", "Gives a string's XXH3 hash."),
        Command::new("mget", -2, mget, "readonly fast @string").keys(1, -1, 1, "RO access")
            .lock_scope(LockScope::EachKey(Merge::Array)).tips("request_policy:multi_shard")
            .doc("1.0.0", "key [key ...]", "Reads several strings at one moment."),
        Command::new("mset", -3, mset, "write denyoom options_use_clock @string").quick(true).keys(1, -1, 2, "OW update")
            .lock_scope(LockScope::EachKey(Merge::Last)).tips(ALL_SHARDS_SUCCEED)
            .doc("1.0.1", "key value [key value ...]", "Stores several strings at one moment."),
        Command::new("msetnx", -3, msetnx, "write denyoom @string").keys(1, -1, 2, "OW insert")
            .doc("1.0.1", "key value [key value ...]", "Stores several strings if none of the keys exists."),
        Command::new("msetex", -4, msetex, "write denyoom options_use_clock @string").counted_keys(1, 2, "OW update").tips(ALL_SHARDS_SUCCEED)
            .doc("8.4.0", "numkeys key value [key value ...] [NX | XX] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]", "Stores several strings with one expiry time."),
        Command::new("append", 3, append, "write denyoom fast @string").quick(false).key(1, "RW insert")
            .doc("2.0.0", "key value", "Adds bytes to the end of a string."),
        Command::new("strlen", 2, strlen, "readonly fast @string").key(1, "RO")
            .doc("2.2.0", "key", "Gives a string's length in bytes."),
        Command::new("getrange", 4, getrange, "readonly @string").key(1, "RO access")
            .doc("2.4.0", "key start end", "Reads part of a string."),
        Command::new("substr", 4, getrange, "readonly @string").key(1, "RO access")
            .doc("1.0.0", "key start end", "The old name of GETRANGE."),
        Command::new("setrange", 4, setrange, "write denyoom @string").key(1, "RW update")
            .doc("2.2.0", "key offset value", "Overwrites part of a string."),
    ]
}

/// What a key has to be for a command to go ahead.
#[derive(Clone, Copy)]
enum Condition<'a> {
    Missing,
    Present,
    Value { requested: &'a [u8], by_digest: bool, if_equal: bool },
}

impl<'a> Condition<'a> {
    /// Reads `word`, and the value that goes with it, if it is a condition.
    fn parse(word: &[u8], options: &mut Options<'a>) -> Result<Option<Self>> {
        let (by_digest, if_equal) = match word {
            _ if word.is("NX") => return Ok(Some(Condition::Missing)),
            _ if word.is("XX") => return Ok(Some(Condition::Present)),
            _ if word.is("IFEQ") => (false, true),
            _ if word.is("IFNE") => (false, false),
            _ if word.is("IFDEQ") => (true, true),
            _ if word.is("IFDNE") => (true, false),
            _ => return Ok(None),
        };
        Ok(Some(Condition::Value { requested: options.value()?, by_digest, if_equal }))
    }

    /// A condition may be repeated, but not mixed with another.
    fn follow(self, earlier: &mut Option<Self>) -> Result<()> {
        let form = |condition| match condition {
            Condition::Value { by_digest, if_equal, .. } => (Some(by_digest), if_equal),
            other => (None, matches!(other, Condition::Present)),
        };
        if earlier.replace(self).is_none_or(|earlier| form(earlier) == form(self)) {
            Ok(())
        } else {
            Err(Error::SYNTAX)
        }
    }

    fn holds(self, cx: &Context, key_handle: Option<KeyHandle>) -> Result<bool> {
        Ok(match (self, key_handle) {
            (Condition::Missing, _) => key_handle.is_none(),
            (Condition::Present, _) => key_handle.is_some(),
            (Condition::Value { if_equal, .. }, None) => !if_equal,
            (Condition::Value { requested, by_digest, if_equal }, Some(key_handle)) => {
                let value = cx.reader::<Str>(key_handle)?.bytes();
                if by_digest && requested.len() != 16 {
                    return Err(Error::new("ERR must be exactly 16 hexadecimal characters"));
                }
                if_equal
                    == if by_digest { requested.is(&digest_of(value)) } else { requested == value }
            }
        })
    }
}

fn digest_of(bytes: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
}

#[derive(Default)]
struct SetOptions<'a> {
    /// NX or XX.
    presence: Option<Condition<'a>>,
    comparison: Option<Condition<'a>>,
    expiry: ExpiryOption<'a>,
    gets: bool,
}

impl<'a> SetOptions<'a> {
    #[inline]
    fn parse(words: Args<'a>) -> Result<Self> {
        let (mut set, mut options) = (SetOptions::default(), Options(words));
        while let Some(word) = options.next() {
            match Condition::parse(word, &mut options)? {
                // Redis takes NX or XX after a comparison, but not before one.
                Some(Condition::Value { .. }) if set.presence.is_some() => {
                    return Err(Error::SYNTAX);
                }
                Some(condition @ Condition::Value { .. }) => {
                    condition.follow(&mut set.comparison)?
                }
                Some(condition) => condition.follow(&mut set.presence)?,
                None if word.is("GET") => set.gets = true,
                None if word.is("PERSIST") => return Err(Error::SYNTAX),
                None => set.expiry.take(word, &mut options)?,
            }
        }
        Ok(set)
    }
}

/// Stores a string and announces it. The caller sees to the journal.
#[inline(always)]
fn store(
    cx: &mut Context,
    key: &[u8],
    key_handle: Option<KeyHandle>,
    value: &[u8],
    expiry: Expiry,
) {
    cx.overwrite(key, key_handle, cx.new_string(value), expiry);
    cx.mark_modified(key, SET);
    if let Expiry::AtMs(_) = expiry {
        cx.notify(key, Event::EXPIRE);
    }
}

/// [`store`], journalled as a SET that does not depend on when it is replayed.
#[inline(always)]
fn store_until(
    cx: &mut Context,
    key: &[u8],
    key_handle: Option<KeyHandle>,
    value: &[u8],
    expiry: Expiry,
) {
    if matches!(expiry, Expiry::AtMs(expiry_ms) if is_past(cx, expiry_ms)) {
        return apply_expiry(cx, key, key_handle, expiry);
    }
    record_set(cx, key, value, expiry);
    store(cx, key, key_handle, value, expiry);
}

#[inline(always)]
fn record_set(cx: &mut Context, key: &[u8], value: &[u8], expiry: Expiry) {
    match expiry {
        _ if !cx.records_effects() => {}
        Expiry::AtMs(ms) => {
            cx.propagate(&[b"SET", key, value, b"PXAT", itoa::Buffer::new().format(ms).as_bytes()])
        }
        Expiry::Keep => cx.propagate(&[b"SET", key, value, b"KEEPTTL"]),
        Expiry::Never => cx.propagate(&[b"SET", key, value]),
    }
}

/// Replies with the string at `key` or a null, and says where it is.
#[inline(always)]
fn reply_value(cx: &mut Context, key: &[u8], reply: &mut Reply) -> Result<Option<KeyHandle>> {
    let key_handle = cx.find(key, LookupMode::Read);
    match key_handle {
        Some(key_handle) => cx.reader::<Str>(key_handle)?.reply(reply),
        None => reply.null(),
    }
    Ok(key_handle)
}

fn get(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_value(cx, args[1], reply).map(drop)
}

fn set(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, mut options, mut expiry) = (args[1], SetOptions::default(), Expiry::Never);
    if args.len() > 3 {
        options = SetOptions::parse(&args[3..])?;
        expiry = options.expiry.resolve(expiry, cx, args)?;
    }
    let key_handle =
        if options.gets { reply_value(cx, key, reply)? } else { cx.find(key, LookupMode::Write) };
    let holds =
        |condition: Option<Condition>| condition.map_or(Ok(true), |it| it.holds(cx, key_handle));
    let goes_ahead = holds(options.presence)? && holds(options.comparison)?;
    match (options.expiry, expiry) {
        _ if !goes_ahead => {}
        // It is already in the words that the journal needs.
        (ExpiryOption::Time(TimeForm::AtMillis, _), Expiry::AtMs(expiry_ms))
            if args.len() == 5 && !is_past(cx, expiry_ms) =>
        {
            store(cx, key, key_handle, args[2], expiry)
        }
        _ => store_until(cx, key, key_handle, args[2], expiry),
    }
    match (options.gets, goes_ahead) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

fn set_key(args: Args, found: &mut dyn FnMut(usize, KeyFlags)) {
    let has_option = |name| args[3..].iter().any(|word| word.is(name));
    let flags = match has_option("GET") {
        true => KeyFlags::RW | KeyFlags::ACCESS,
        false if ["IFEQ", "IFNE", "IFDEQ", "IFDNE"].into_iter().any(has_option) => KeyFlags::RW,
        false => KeyFlags::OW,
    };
    found(1, KeyFlags::UPDATE | flags);
}

fn setnx(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let is_new = cx.find(args[1], LookupMode::Write).is_none();
    if is_new {
        store(cx, args[1], None, args[2], Expiry::Never);
    }
    reply.count(is_new.into());
    Ok(())
}

fn set_for(cx: &mut Context, args: Args, reply: &mut Reply, form: TimeForm) -> Result<()> {
    let expiry = ExpiryOption::Time(form, args[2]).resolve(Expiry::Never, cx, args)?;
    let key_handle = cx.find(args[1], LookupMode::Write);
    store_until(cx, args[1], key_handle, args[3], expiry);
    reply.ok();
    Ok(())
}

fn getset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = reply_value(cx, args[1], reply)?;
    store_until(cx, args[1], key_handle, args[2], Expiry::Never);
    Ok(())
}

fn getdel(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if reply_value(cx, args[1], reply)?.is_some() {
        cx.delete(args[1]);
        cx.propagate(&[b"DEL", args[1]]);
    }
    Ok(())
}

fn getex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut option, mut options) = (ExpiryOption::Absent, Options(&args[2..]));
    while let Some(word) = options.next() {
        if word.is("KEEPTTL") {
            return Err(Error::SYNTAX);
        }
        option.take(word, &mut options)?;
    }
    if let key_handle @ Some(_) = reply_value(cx, args[1], reply)? {
        apply_expiry(cx, args[1], key_handle, option.resolve(Expiry::Keep, cx, args)?);
    }
    Ok(())
}

fn delex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let goes_ahead = match args {
        [_, _] => true,
        [_, key, word, value] => match cx.find(key, LookupMode::Read) {
            None => false,
            Some(key_handle) => {
                cx.reader::<Str>(key_handle).or(Err(Error::new(
                    "ERR Key should be of string type if conditions are specified",
                )))?;
                match Condition::parse(word, &mut Options(std::slice::from_ref(value)))? {
                    Some(condition @ Condition::Value { .. }) => {
                        condition.holds(cx, Some(key_handle))?
                    }
                    _ => {
                        return Err(Error::new(
                            "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE",
                        ));
                    }
                }
            }
        },
        _ => return Err(Error::arity("delex")),
    };
    let is_deleted = goes_ahead && cx.delete(args[1]);
    if is_deleted {
        cx.propagate(&[b"DEL", args[1]]);
    }
    reply.count(is_deleted.into());
    Ok(())
}

fn delex_key(args: Args, found: &mut dyn FnMut(usize, KeyFlags)) {
    found(1, KeyFlags::DELETE | if args.len() > 2 { KeyFlags::RW } else { KeyFlags::RM });
}

fn digest(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(cx.read::<Str>(args[1])?.map(|value| digest_of(value.bytes())));
    Ok(())
}

fn mget(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.len() - 1);
    for key in &args[1..] {
        if reply_value(cx, key, reply).is_err() {
            reply.null();
        }
    }
    Ok(())
}

fn pairs<'a>(args: Args<'a>, command: &str) -> Result<&'a [[&'a [u8]; 2]]> {
    let (pairs, rest) = args[1..].as_chunks();
    if rest.is_empty() { Ok(pairs) } else { Err(Error::arity(command)) }
}

fn mset(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    for [key, value] in pairs(args, "mset")? {
        let key_handle = cx.find(key, LookupMode::Write);
        store(cx, key, key_handle, value, Expiry::Never);
    }
    reply.ok();
    Ok(())
}

fn msetnx(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let pairs = pairs(args, "msetnx")?;
    let are_new = pairs.iter().all(|[key, _]| cx.find(key, LookupMode::Write).is_none());
    for [key, value] in pairs.iter().filter(|_| are_new) {
        let key_handle = cx.find(key, LookupMode::Write);
        store(cx, key, key_handle, value, Expiry::Never);
    }
    reply.count(are_new.into());
    Ok(())
}

fn msetex(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let count =
        args[1].int_between(1, i32::MAX.into()).or(Err(Error::new("ERR invalid numkeys value")))?;
    let (pairs, rest) = args[2..]
        .split_at_checked(2 * count as usize)
        .ok_or(Error::new("ERR wrong number of key-value pairs"))?;
    let (pairs, options) = (pairs.as_chunks::<2>().0, SetOptions::parse(rest)?);
    if options.gets || options.comparison.is_some() {
        return Err(Error::SYNTAX);
    }
    let expiry = options.expiry.resolve(Expiry::Never, cx, args)?;
    let goes_ahead = options.presence.is_none_or(|condition| {
        pairs.iter().all(|[key, _]| {
            cx.find(key, LookupMode::Write).is_some() == matches!(condition, Condition::Present)
        })
    });
    for [key, value] in pairs.iter().filter(|_| goes_ahead) {
        // Unlike SET, it stores a key whose time has passed, and announces the expiry time first.
        cx.set(key, cx.new_string(value), expiry);
        record_set(cx, key, value, expiry);
        if let Expiry::AtMs(_) = expiry {
            cx.notify(key, Event::EXPIRE);
        }
        cx.mark_modified(key, SET);
    }
    reply.count(goes_ahead.into());
    Ok(())
}

/// Checks the length that a string is about to grow to.
pub fn check_length(cx: &Context, len: usize) -> Result<()> {
    if len > cx.config().proto_max_bulk_len && !cx.is_replay() {
        return Err(Error::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    Ok(())
}

/// Writes `bytes` at `offset` of a string that is edited in place, and returns its new length.
fn patch(
    cx: &mut Context,
    key: &[u8],
    key_handle: Option<KeyHandle>,
    offset: usize,
    bytes: &[u8],
) -> Result<usize> {
    let end = offset.saturating_add(bytes.len());
    check_length(cx, end)?;
    let mut string = match key_handle {
        Some(key_handle) => cx.writer::<Str>(key_handle)?,
        None => cx.create::<Str>(key),
    };
    string.0.set_edited(true);
    let all = string.padded_to(end);
    all[offset..end].copy_from_slice(bytes);
    Ok(all.len())
}

fn length(cx: &Context, key_handle: Option<KeyHandle>) -> Result<usize> {
    key_handle.map_or(Ok(0), |key_handle| Ok(cx.reader::<Str>(key_handle)?.bytes().len()))
}

fn append(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, key_handle) = (args[1], cx.find(args[1], LookupMode::Write));
    if key_handle.is_some() {
        reply.count(patch(cx, key, key_handle, length(cx, key_handle)?, args[2])?);
    } else {
        cx.overwrite(key, None, cx.new_string(args[2]), Expiry::Never);
        reply.count(args[2].len());
    }
    cx.mark_modified(key, APPEND);
    Ok(())
}

fn setrange(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let offset =
        usize::try_from(args[2].int()?).or(Err(Error::new("ERR offset is out of range")))?;
    let key_handle = cx.find(args[1], LookupMode::Write);
    let mut len = length(cx, key_handle)?;
    if !args[3].is_empty() {
        len = patch(cx, args[1], key_handle, offset, args[3])?;
        cx.mark_modified(args[1], SETRANGE);
    }
    reply.count(len);
    Ok(())
}

fn strlen(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = cx.find(args[1], LookupMode::Read);
    reply.count(length(cx, key_handle)?);
    Ok(())
}

fn getrange(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (start, end) = (args[2].int()?, args[3].int()?);
    let bytes = cx.read::<Str>(args[1])?.map_or(&[][..], |value| value.bytes());
    let clamp =
        |index: i64| if index < 0 { (index + bytes.len() as i64).max(0) } else { index } as usize;
    let part = bytes
        .get(clamp(start)..(clamp(end) + 1).min(bytes.len()))
        .filter(|_| !(end < start && start < 0));
    reply.bulk(part.unwrap_or_default());
    Ok(())
}
