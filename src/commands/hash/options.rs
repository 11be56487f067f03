//! The arguments of the commands that take a `FIELDS numfields ...` block.

use crate::commands::common::{TimeForm, invalid_expire_time};
use crate::resp::{Arg, Args, Error, Options, Result};
use crate::types::hash::Ttl;

/// The latest deadline that Redis accepts for a field.
const MAX_DEADLINE_MS: i64 = (1 << 46) - 1;

const REPEATED_BLOCK: Error = Error::new("ERR FIELDS keyword specified multiple times");
const MISSING_BLOCK: Error = Error::new("ERR missing FIELDS argument");

fn unknown(word: &[u8]) -> Error {
    let printed = word.split(|&byte| byte == 0).next().unwrap_or_default();
    Error::join(&[b"ERR unknown argument: ", printed])
}

fn deadline_ms(args: Args, amount: &[u8], form: TimeForm, now_ms: i64) -> Result<i64> {
    let amount = amount.int()?;
    if amount < 0 {
        return Err(Error::new("ERR invalid expire time, must be >= 0"));
    }
    let deadline_ms = form.to_unix_ms(amount, now_ms).filter(|&ms| ms <= MAX_DEADLINE_MS);
    deadline_ms.ok_or_else(|| invalid_expire_time(args))
}

/// Takes `numfields`, and `width` words for each field.
fn take_block<'a>(options: &mut Options<'a>, width: usize, bad_count: Error) -> Result<Args<'a>> {
    let count = options.value()?.at_least(1, bad_count.clone())?;
    if count > i32::MAX as usize {
        return Err(bad_count);
    }
    options.0.split_off(..count * width).ok_or(Error::new("ERR wrong number of arguments"))
}

/// The fields of a command that is just `key FIELDS numfields field ...`.
pub fn only_fields(args: Args<'_>) -> Result<Args<'_>> {
    if !args[2].is("FIELDS") {
        return Err(Error::new(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    let count =
        args[3].at_least(1, Error::new("ERR Number of fields must be a positive integer"))?;
    if count != args.len() - 4 {
        return Err(Error::new("ERR The `numfields` parameter must match the number of arguments"));
    }
    Ok(&args[4..])
}

/// What a field's old deadline has to be for it to get a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Absent,
    Present,
    Earlier,
    Later,
}

impl Condition {
    pub fn keyword(self) -> &'static str {
        match self {
            Condition::Absent => "NX",
            Condition::Present => "XX",
            Condition::Earlier => "GT",
            Condition::Later => "LT",
        }
    }

    pub fn holds(self, old_ms: Option<i64>, new_ms: i64) -> bool {
        match self {
            Condition::Absent => old_ms.is_none(),
            Condition::Present => old_ms.is_some(),
            Condition::Earlier => old_ms.is_some_and(|old_ms| old_ms < new_ms),
            Condition::Later => old_ms.is_none_or(|old_ms| old_ms > new_ms),
        }
    }
}

/// The arguments of HEXPIRE and its like.
pub struct Expire<'a> {
    pub deadline_ms: i64,
    pub condition: Option<Condition>,
    pub fields: Args<'a>,
}

impl<'a> Expire<'a> {
    pub fn parse(args: Args<'a>, form: TimeForm, now_ms: i64) -> Result<Self> {
        use Condition::*;
        let deadline_ms = deadline_ms(args, args[2], form, now_ms)?;
        let (mut fields, mut condition, mut conflicts) = (None, None, false);
        let mut options = Options(&args[3..]);
        while let Some(word) = options.next() {
            if !word.is("FIELDS") {
                let new =
                    [Absent, Present, Earlier, Later].into_iter().find(|c| word.is(c.keyword()));
                conflicts |= condition
                    .replace(new.ok_or_else(|| unknown(word))?)
                    .is_some_and(|old| Some(old) != new);
            } else if fields.is_some() {
                return Err(REPEATED_BLOCK);
            } else if options.rest().len() < 2 {
                return Err(Error::new(
                    "ERR FIELDS requires at least numfields and one field argument",
                ));
            } else {
                let bad_count = Error::new("ERR Parameter `numFields` should be greater than 0");
                fields = Some(take_block(&mut options, 1, bad_count)?);
            }
        }
        let fields = fields.ok_or(MISSING_BLOCK)?;
        if conflicts {
            return Err(Error::new("ERR Multiple condition flags specified"));
        }
        Ok(Expire { deadline_ms, condition, fields })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Get,
    Set,
}

/// The arguments of HGETEX or HSETEX.
#[derive(Default)]
pub struct Extended<'a> {
    pub ttl: Option<Ttl>,
    /// Where the option that gave a time is among the arguments.
    pub time_option_at: usize,
    /// From FXX or FNX: whether every field has to exist, or none.
    pub must_exist: Option<bool>,
    /// Fields, or fields and values.
    pub block: Args<'a>,
}

impl<'a> Extended<'a> {
    pub fn parse(args: Args<'a>, access: Access, now_ms: i64) -> Result<Self> {
        let (name, width, timeless_word, timeless) = match access {
            Access::Get => ("hgetex", 1, "PERSIST", Ttl::Clear),
            Access::Set => ("hsetex", 2, "KEEPTTL", Ttl::Keep),
        };
        let (mut parsed, mut options) = (Extended::default(), Options(&args[2..]));
        while let Some(word) = options.next() {
            let form = TimeForm::of_option(word);
            if word.is("FIELDS") {
                if !parsed.block.is_empty() {
                    return Err(REPEATED_BLOCK);
                } else if options.rest().is_empty() {
                    return Err(Error::arity(name));
                }
                parsed.block =
                    take_block(&mut options, width, Error::new("ERR invalid number of fields"))?;
            } else if access == Access::Set && (word.is("FXX") || word.is("FNX")) {
                if parsed.must_exist.replace(word.is("FXX")).is_some() {
                    return Err(Error::new(
                        "ERR Only one of FXX or FNX arguments can be specified",
                    ));
                }
            } else if form.is_none() && !word.is(timeless_word) {
                return Err(unknown(word));
            } else if parsed.ttl.replace(timeless).is_some() {
                let choices = format!("EX, PX, EXAT, PXAT or {timeless_word}");
                return Err(format!("ERR Only one of {choices} arguments can be specified").into());
            } else if let Some(form) = form {
                parsed.time_option_at = args.len() - options.rest().len() - 1;
                let amount = options.next().ok_or(Error::new("ERR missing expire time"))?;
                parsed.ttl = Some(Ttl::At(deadline_ms(args, amount, form, now_ms)?));
            }
        }
        if parsed.block.is_empty() { Err(MISSING_BLOCK) } else { Ok(parsed) }
    }
}
