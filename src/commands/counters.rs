//! Strings as numbers.

use super::common::{ExpiryOption, is_past};
use super::expire::apply_expiry;
use crate::command::{Command, Flags};
use crate::config::EventClasses;
use crate::db::{Context, Event, Expiry, KeyHandle, LookupMode};
use crate::keyspace::NewValue;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::string::Str;
use crate::util::long_double::LongDouble;

const INCRBY: Event = Event(EventClasses::STRING, "incrby");
const INCRBYFLOAT: Event = Event(EventClasses::STRING, "incrbyfloat");

pub fn commands() -> Vec<Command> {
    let counter = |name, arity, handler| {
        Command::new(name, arity, handler, "write denyoom fast @string").key(1, "RW access update")
    };
    vec![
        counter("incr", 2, |cx, args, reply| add(cx, args[1], 1, reply))
            .doc("1.0.0", "key", "Adds one to an integer."),
        counter("decr", 2, |cx, args, reply| add(cx, args[1], -1, reply))
            .doc("1.0.0", "key", "Takes one from an integer."),
        counter("incrby", 3, |cx, args, reply| add(cx, args[1], args[2].int()?, reply))
            .doc("1.0.0", "key increment", "Adds to an integer."),
        counter("decrby", 3, decrby).doc("1.0.0", "key decrement", "Takes from an integer."),
        counter("incrbyfloat", 3, incrbyfloat).doc("2.6.0", "key increment", "Adds to a decimal number."),
        counter("increx", -2, increx).with_flags(Flags::OPTIONS_USE_CLOCK)
            .doc("8.8.0", "key [BYFLOAT float | BYINT integer] [SATURATE] [LBOUND lowerbound] [UBOUND upperbound] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | PERSIST] [ENX]", "Adds to a number within bounds, and changes when it expires."),
    ]
}

/// The text at a key, or `0`.
#[inline]
fn text<'a>(cx: &'a Context, key_handle: Option<KeyHandle>) -> Result<&'a [u8]> {
    key_handle.map_or(Ok(b"0"), |key_handle| Ok(cx.reader::<Str>(key_handle)?.bytes()))
}

/// Stores a new total. This is a change to a value, and no overwriting of its key.
#[inline]
fn store(cx: &mut Context, key: &[u8], key_handle: Option<KeyHandle>, total: &[u8], event: Event) {
    match key_handle {
        Some(key_handle) => {
            let mut entry = cx.edit(key_handle);
            entry.overwrite(NewValue::string(total), entry.entry().expiry_ms());
        }
        None => cx.overwrite(key, None, NewValue::string(total), Expiry::Never),
    }
    cx.mark_modified(key, event);
}

#[inline]
fn add(cx: &mut Context, key: &[u8], by: i64, reply: &mut Reply) -> Result<()> {
    let key_handle = cx.find(key, LookupMode::Write);
    let total = text(cx, key_handle)?.int()?.checked_add(by).ok_or(Error::OVERFLOW)?;
    store(cx, key, key_handle, itoa::Buffer::new().format(total).as_bytes(), INCRBY);
    reply.integer(total);
    Ok(())
}

fn decrby(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    add(
        cx,
        args[1],
        args[2].int()?.checked_neg().ok_or(Error::new("ERR decrement would overflow"))?,
        reply,
    )
}

fn incrbyfloat(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let key_handle = cx.find(args[1], LookupMode::Write);
    let [old, by] = [text(cx, key_handle)?, args[2]].map(LongDouble::parse);
    let total = old.ok_or(Error::NOT_FLOAT)? + by.ok_or(Error::NOT_FLOAT)?;
    if !total.is_finite() {
        return Err(Error::NOT_FINITE);
    }
    let total = total.to_text();
    store(cx, args[1], key_handle, &total, INCRBYFLOAT);
    cx.propagate(&[b"SET", args[1], &total, b"KEEPTTL"]);
    reply.bulk(total);
    Ok(())
}

#[derive(Clone, Copy)]
enum Step {
    Integer(i64),
    Float(LongDouble),
}

impl Step {
    fn parse(text: &[u8], is_float: bool) -> Result<Step> {
        if !is_float {
            let invalid = Error::new("ERR Increment is not an integer or out of range");
            return text.int().map(Step::Integer).or(Err(invalid));
        }
        match LongDouble::parse(text) {
            Some(by) if by.is_finite() => Ok(Step::Float(by)),
            Some(_) => Err(Error::new("ERR BYFLOAT increment cannot be Infinity")),
            None => Err(Error::new("ERR Increment is not a valid float")),
        }
    }
}

#[derive(Default)]
struct Increment<'a> {
    by: Option<Step>,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    expiry: ExpiryOption<'a>,
    keeps_an_expiry: bool,
}

/// Adds to the number in a text and writes the reply. Gives the new text, unless it was refused.
type Adder<'a> = Box<dyn FnOnce(&[u8], &mut Reply) -> Result<Option<Vec<u8>>> + 'a>;

const CROSSED_BOUNDS: Error = Error::new("ERR LBOUND can't be greater than UBOUND");

impl<'a> Increment<'a> {
    fn parse(words: Args<'a>) -> Result<Self> {
        let (mut parsed, mut options) = (Increment::default(), Options(words));
        while let Some(word) = options.next() {
            let is_repeated = if parsed.by.is_none() && (word.is("BYINT") || word.is("BYFLOAT")) {
                parsed.by = Some(Step::parse(options.value()?, word.is("BYFLOAT"))?);
                false
            } else if word.is("LBOUND") {
                parsed.lower.replace(options.value()?).is_some()
            } else if word.is("UBOUND") {
                parsed.upper.replace(options.value()?).is_some()
            } else if word.is("SATURATE") {
                std::mem::replace(&mut parsed.saturates, true)
            } else if word.is("ENX") {
                std::mem::replace(&mut parsed.keeps_an_expiry, true)
            } else {
                let was_given = !matches!(parsed.expiry, ExpiryOption::Absent);
                parsed.expiry.take(word, &mut options)?;
                was_given || word.is("KEEPTTL")
            };
            if is_repeated
                || (parsed.keeps_an_expiry && matches!(parsed.expiry, ExpiryOption::Persist))
            {
                return Err(Error::SYNTAX);
            }
        }
        Ok(parsed)
    }

    fn integer_adder(&self, by: i128) -> Result<Adder<'_>> {
        let read = |text: Option<&[u8]>, name: &str, default| {
            let invalid = |_| Error::from(format!("ERR {name} is not an integer or out of range"));
            text.map_or(Ok(default), |text| text.int().map_err(invalid)).map(i128::from)
        };
        let (lower, upper) =
            (read(self.lower, "LBOUND", i64::MIN)?, read(self.upper, "UBOUND", i64::MAX)?);
        if lower > upper {
            return Err(CROSSED_BOUNDS);
        }
        Ok(Box::new(move |old, reply| {
            let old = i128::from(old.int()?);
            let total = Some((old + by).clamp(lower, upper))
                .filter(|&total| total == old + by || self.saturates);
            let applied = i64::try_from(total.unwrap_or(old) - old)
                .or(Err(Error::new("ERR applied increment would overflow")))?;
            reply.array(2);
            reply.integer(total.unwrap_or(old) as i64);
            reply.integer(applied);
            Ok(total.map(|total| total.to_string().into()))
        }))
    }

    fn float_adder(&self, by: LongDouble) -> Result<Adder<'_>> {
        let read = |text: Option<&[u8]>, name: &str, default| {
            text.map_or(Some(default), LongDouble::parse)
                .ok_or_else(|| Error::from(format!("ERR {name} is not a valid float")))
        };
        let lower = read(self.lower, "LBOUND", -LongDouble::largest())?;
        let upper = read(self.upper, "UBOUND", LongDouble::largest())?;
        if lower > upper {
            return Err(CROSSED_BOUNDS);
        }
        Ok(Box::new(move |old, reply| {
            let old = LongDouble::parse(old).ok_or(Error::NOT_FLOAT)?;
            if !old.is_finite() {
                return Err(Error::new("ERR value cannot be Infinity"));
            }
            let total = match old + by {
                sum if sum > upper => Some(upper).filter(|_| self.saturates),
                sum if sum < lower => Some(lower).filter(|_| self.saturates),
                sum => Some(sum),
            };
            let applied = total.unwrap_or(old) + -old;
            if !applied.is_finite() {
                return Err(Error::new("ERR applied increment would be Infinity"));
            }
            reply.array(2);
            reply.double_text(&total.unwrap_or(old).to_text());
            reply.double_text(&applied.to_text());
            Ok(total.map(LongDouble::to_text))
        }))
    }
}

fn increx(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, increment) = (args[1], Increment::parse(&args[2..])?);
    let (adder, event) = match increment.by.unwrap_or(Step::Integer(1)) {
        Step::Integer(by) => (increment.integer_adder(by.into())?, INCRBY),
        Step::Float(by) => (increment.float_adder(by)?, INCRBYFLOAT),
    };
    let mut expiry = increment.expiry.resolve(Expiry::Keep, cx, args)?;
    if increment.keeps_an_expiry && expiry == Expiry::Keep {
        return Err(Error::new("ERR ENX flag requires an expiration"));
    }
    let key_handle = cx.find(key, LookupMode::Write);
    let Some(total) = adder(text(cx, key_handle)?, reply)? else { return Ok(()) };
    if increment.keeps_an_expiry
        && key_handle.is_some_and(|key_handle| cx.entry(key_handle).expiry_ms().is_some())
    {
        expiry = Expiry::Keep;
    }
    if !matches!(expiry, Expiry::AtMs(expiry_ms) if is_past(cx, expiry_ms)) {
        store(cx, key, key_handle, &total, event);
        cx.propagate(&[b"SET", key, &total, b"KEEPTTL"]);
    }
    let key_handle = cx.find(key, LookupMode::Peek);
    apply_expiry(cx, key, key_handle, expiry);
    Ok(())
}
