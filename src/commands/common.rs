//! Argument readers and replies that several families share.

use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event, Expiry};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::Kind;
use crate::util::glob;
use crate::util::long_double::LongDouble;
use crate::util::number::parse_i64;

/// For a change that watchers and replicas must hear of, though Redis has no event for it.
pub const NO_EVENT: Event = Event(EventClasses::empty(), "");

/// How a time is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    AtSeconds,
    AtMillis,
}

impl TimeForm {
    /// The form that EX, PX, EXAT or PXAT announces.
    #[inline]
    pub fn of_option(word: &[u8]) -> Option<TimeForm> {
        match word {
            _ if word.is("EX") => Some(TimeForm::Seconds),
            _ if word.is("PX") => Some(TimeForm::Millis),
            _ if word.is("EXAT") => Some(TimeForm::AtSeconds),
            _ if word.is("PXAT") => Some(TimeForm::AtMillis),
            _ => None,
        }
    }

    /// The Unix time in ms that `amount` stands for, unless that overflows.
    #[inline]
    pub fn to_unix_ms(self, amount: i64, now_ms: i64) -> Option<i64> {
        match self {
            TimeForm::Seconds => amount.checked_mul(1000)?.checked_add(now_ms),
            TimeForm::Millis => amount.checked_add(now_ms),
            TimeForm::AtSeconds => amount.checked_mul(1000),
            TimeForm::AtMillis => Some(amount),
        }
    }
}

pub fn invalid_expire_time(args: Args) -> Error {
    Error::join(&[b"ERR invalid expire time in '", &args[0].to_ascii_lowercase(), b"' command"])
}

/// EX, PX, EXAT or PXAT with its time; or KEEPTTL or PERSIST.
#[derive(Clone, Copy, Default)]
pub enum ExpiryOption<'a> {
    #[default]
    Absent,
    Time(TimeForm, &'a [u8]),
    KeepTtl,
    Persist,
}

impl<'a> ExpiryOption<'a> {
    /// Takes `word` if it is such an option and fits with those before it; else a syntax error.
    #[inline]
    pub fn take(&mut self, word: &[u8], options: &mut Options<'a>) -> Result<()> {
        let new = match TimeForm::of_option(word) {
            Some(form) => ExpiryOption::Time(form, options.value()?),
            _ if word.is("KEEPTTL") => ExpiryOption::KeepTtl,
            _ if word.is("PERSIST") => ExpiryOption::Persist,
            _ => return Err(Error::SYNTAX),
        };
        use ExpiryOption::*;
        match (std::mem::replace(self, new), new) {
            (Time(old, _), Time(new, _)) if old == new => Ok(()),
            (Absent, _) | (KeepTtl, KeepTtl) | (Persist, Persist) => Ok(()),
            _ => Err(Error::SYNTAX),
        }
    }

    /// What it asks for, or `default` if it is absent.
    #[inline]
    pub fn resolve(self, default: Expiry, cx: &Context, args: Args) -> Result<Expiry> {
        match self {
            ExpiryOption::Absent => Ok(default),
            ExpiryOption::KeepTtl => Ok(Expiry::Keep),
            ExpiryOption::Persist => Ok(Expiry::Never),
            ExpiryOption::Time(form, amount) => Some(amount.int()?)
                .filter(|&amount| amount > 0)
                .and_then(|amount| form.to_unix_ms(amount, cx.now_ms))
                .map(Expiry::AtMs)
                .ok_or_else(|| invalid_expire_time(args)),
        }
    }
}

/// Whether giving a key this expiry time deletes it at once. A replica leaves that to its master.
pub fn is_past(cx: &Context, expiry_ms: i64) -> bool {
    expiry_ms <= cx.now_ms && !cx.is_replay() && cx.routing().may_delete_keys()
}

/// The deadline of a blocking command whose timeout is in seconds. Zero means none.
pub fn deadline_from_seconds(cx: &Context, timeout: &[u8]) -> Result<Option<i64>> {
    let timeout_ms = match parse_i64(timeout) {
        Some(seconds) => seconds.checked_mul(1000).or((seconds < 0).then_some(-1)),
        None => {
            let seconds = LongDouble::parse(timeout)
                .ok_or(Error::new("ERR timeout is not a float or out of range"))?;
            let timeout_ms = (seconds.to_f64() * 1000.0).ceil();
            (timeout_ms < i64::MAX as f64).then_some(timeout_ms as i64)
        }
    };
    deadline(cx.now_ms, timeout_ms)
}

/// The deadline of a blocking command whose timeout is in milliseconds. Zero means none.
pub fn deadline_from_millis(cx: &Context, timeout: &[u8]) -> Result<Option<i64>> {
    deadline_after(cx.now_ms, timeout)
}

pub fn deadline_after(now_ms: i64, timeout_ms: &[u8]) -> Result<Option<i64>> {
    let invalid = Error::new("ERR timeout is not an integer or out of range");
    deadline(now_ms, Some(parse_i64(timeout_ms).ok_or(invalid)?))
}

fn deadline(now_ms: i64, timeout_ms: Option<i64>) -> Result<Option<i64>> {
    match timeout_ms {
        Some(..0) => Err(Error::new("ERR timeout is negative")),
        Some(0) => Ok(None),
        _ => timeout_ms
            .and_then(|ms| ms.checked_add(now_ms))
            .map(Some)
            .ok_or(Error::new("ERR timeout is out of range")),
    }
}

pub fn database_index(cx: &Context, index: i64) -> Result<usize> {
    let index = usize::try_from(index).ok().filter(|&index| index < cx.config().databases);
    index.ok_or(Error::new("ERR DB index is out of range"))
}

pub fn parse_database(cx: &Context, index: &[u8]) -> Result<usize> {
    database_index(cx, index.int_between(i32::MIN.into(), i32::MAX.into())?)
}

/// Reads what C's `strtoull` does, except for a well-formed negative integer.
pub fn parse_cursor(cursor: &[u8]) -> Result<u64> {
    let digits = |digits| str::from_utf8(digits).ok()?.parse::<u64>().ok();
    match cursor.trim_ascii_start() {
        [b'-', rest @ ..] if parse_i64(cursor).is_none() => digits(rest).map(u64::wrapping_neg),
        unsigned => digits(unsigned),
    }
    .ok_or(Error::new("ERR invalid cursor"))
}

/// What follows the cursor in SCAN, HSCAN, SSCAN and ZSCAN.
pub struct ScanOptions<'a> {
    pub count: usize,
    pub type_name: Option<&'a [u8]>,
    pub with_values: bool,
    pattern: Option<&'a [u8]>,
}

impl<'a> ScanOptions<'a> {
    /// `scanned` is the collection's kind, or `None` for the keyspace.
    pub fn parse(words: Args<'a>, scanned: Option<Kind>) -> Result<Self> {
        let mut scan = ScanOptions { count: 10, type_name: None, with_values: true, pattern: None };
        let mut options = Options(words);
        while let Some(word) = options.next() {
            if word.is("COUNT") {
                let count =
                    usize::try_from(options.value()?.int()?).ok().filter(|&count| count > 0);
                scan.count = count.ok_or(Error::SYNTAX)?;
            } else if word.is("MATCH") {
                scan.pattern = Some(options.value()?).filter(|&pattern| pattern != b"*");
            } else if word.is("TYPE") && scanned.is_none() {
                scan.type_name = Some(options.value()?);
            } else if word.is("NOVALUES") && scanned == Some(Kind::Hash) {
                scan.with_values = false;
            } else if word.is("NOVALUES") {
                return Err(Error::new("ERR NOVALUES option can only be used in HSCAN"));
            } else {
                return Err(Error::SYNTAX);
            }
        }
        Ok(scan)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

/// Writes a scan's reply. `scan` writes the items, and returns the next cursor and their number.
pub fn reply_scan(reply: &mut Reply, scan: impl FnOnce(&mut Reply) -> (u64, usize)) {
    const USUAL_BYTES: usize = 1024;
    let mut items = Reply::new(reply.protocol);
    items.reserve(USUAL_BYTES);
    let (cursor, count) = scan(&mut items);
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(cursor));
    reply.array(count);
    reply.append(&items);
}

/// Declares `container|help`, which lists the container's subcommands from their declarations.
pub fn help_command(name: &'static str, flags: &str, since: &'static str) -> Command {
    Command::new(name, 2, help, flags).doc(since, "", "Lists the subcommands.")
}

fn help(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let container = cx.shared.commands.get_running(&args[..1]);
    let entries = container.subcommands.iter().map(|it| [it.name, it.syntax, it.summary]);
    write_help(container.name, &entries.collect::<Vec<_>>(), reply);
    Ok(())
}

/// Each entry is a subcommand's full name, its arguments and its summary.
pub fn write_help(container: &str, entries: &[[&str; 3]], reply: &mut Reply) {
    reply.array(1 + 2 * entries.len());
    let title = container.to_uppercase();
    reply.status(format!("{title} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for [name, syntax, summary] in entries {
        let word = name[container.len() + 1..].to_uppercase();
        reply.status(format!("{word} {syntax}").trim_end());
        reply.status(format!("    {summary}"));
    }
}

/// Redis's error for a subcommand whose arguments make no sense.
pub fn subcommand_syntax_error(args: Args) -> Error {
    let (word, container) = (&args[1][..args[1].len().min(128)], args[0].to_ascii_uppercase());
    Error::join(&[
        b"ERR unknown subcommand or wrong number of arguments for '",
        word,
        b"'. Try ",
        &container,
        b" HELP.",
    ])
}
