//! XTRIM, and the options that XADD shares with it.

use smallvec::SmallVec;

use super::{event, parse};
use crate::command::Command;
use crate::db::{Context, Event};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::stream::{LargeStream, References, Stream, Threshold, Trim};

pub const XTRIM: Event = event("xtrim");

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("xtrim", -4, xtrim, "write @stream")
            .key(1, "RW delete")
            .tips("nondeterministic_output")
            .doc(
                "5.0.0",
                "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
                "Removes a stream's oldest entries.",
            ),
    ]
}

#[derive(Default)]
pub struct TrimOptions {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<u64>,
    references: Option<References>,
}

impl TrimOptions {
    /// Reads `option` and what it needs of `rest`. Tells whether it is about trimming.
    pub fn take(&mut self, option: &[u8], rest: &mut Options) -> Result<bool> {
        let has_value = !rest.rest().is_empty();
        if has_value && (option.is("MAXLEN") || option.is("MINID")) {
            self.take_threshold(option.is("MAXLEN"), rest)?;
        } else if has_value && option.is("LIMIT") {
            self.limit =
                Some(parse::natural(rest.value()?, "ERR The LIMIT argument must be >= 0.")?);
        } else if let (None, Some(references)) = (self.references, parse::references(option)) {
            self.references = Some(references);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn take_threshold(&mut self, is_max_len: bool, rest: &mut Options) -> Result<()> {
        if self.threshold.is_some() {
            return Err(Error::new(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        if let [b"~" | b"=", _, ..] = rest.rest() {
            self.is_approximate = rest.value()? == b"~";
        }
        self.threshold = Some(if is_max_len {
            Threshold::MaxLen(parse::natural(
                rest.value()?,
                "ERR The MAXLEN argument must be >= 0.",
            )?)
        } else {
            Threshold::MinId(parse::id(rest.value()?)?)
        });
        Ok(())
    }

    /// The trimming asked for, which `is_required` by XTRIM.
    #[inline]
    pub fn finish(self, cx: &Context, is_required: bool) -> Result<Option<Trim>> {
        let refusal = match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"
            }
            (None, _) if is_required => {
                "ERR syntax error, XTRIM must be called with a trimming strategy"
            }
            (_, Some(_)) if !self.is_approximate && !cx.is_replay() => {
                "ERR syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(self.threshold.map(|threshold| self.to_trim(cx, threshold))),
        };
        Err(Error::new(refusal))
    }

    fn to_trim(&self, cx: &Context, threshold: Threshold) -> Trim {
        let default_limit = match cx.config().stream_node_max_entries {
            0 => 10_000,
            entries => entries.min(10_000) as u64 * 100,
        };
        let is_limited = self.is_approximate && !cx.is_replay();
        Trim {
            threshold,
            is_approximate: self.is_approximate,
            limit: if is_limited { self.limit.unwrap_or(default_limit) } else { 0 },
            references: self.references.unwrap_or_default(),
        }
    }
}

/// A trimming that has removed something, in terms that do not depend on where nodes are cut.
pub struct Removal {
    pub count: u64,
    threshold: Threshold,
    references: References,
}

impl Removal {
    #[inline]
    pub fn apply(stream: &mut LargeStream, trim: Trim) -> Option<Removal> {
        let trimmed = stream.trim(trim);
        let threshold = match trim.references {
            References::Respect => {
                trimmed.through_id.successor().map_or(Threshold::MaxLen(0), Threshold::MinId)
            }
            _ => Threshold::MaxLen(stream.log.len()),
        };
        (trimmed.count > 0).then_some(Removal {
            count: trimmed.count,
            threshold,
            references: trim.references,
        })
    }

    /// Records `command`, then the options that repeat `removal`, then `rest`.
    pub fn propagate(removal: Option<&Removal>, cx: &mut Context, command: Args, rest: &[Args]) {
        let (mut digits, id_text);
        let mut words = SmallVec::<[&[u8]; 16]>::from_slice(command);
        if let Some(removal) = removal {
            match removal.threshold {
                Threshold::MaxLen(len) => {
                    digits = itoa::Buffer::new();
                    words.extend([&b"MAXLEN"[..], b"=", digits.format(len).as_bytes()]);
                }
                Threshold::MinId(id) => {
                    id_text = id.text();
                    words.extend([&b"MINID"[..], b"=", &id_text]);
                }
            }
            match removal.references {
                References::Keep => {}
                References::Delete => words.push(b"DELREF"),
                References::Respect => words.push(b"ACKED"),
            }
        }
        words.extend(rest.iter().copied().flatten().copied());
        cx.propagate(&words);
    }
}

/// XTRIM key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]
fn xtrim(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (key, mut options, mut rest) = (args[1], TrimOptions::default(), Options(&args[2..]));
    while let Some(option) = rest.next() {
        if !options.take(option, &mut rest)? {
            return Err(Error::SYNTAX);
        }
    }
    let trim = options.finish(cx, true)?;
    let removal =
        cx.modify::<Stream>(key)?.and_then(|mut stream| Removal::apply(&mut stream, trim?));
    if let Some(removal) = &removal {
        cx.mark_modified(key, XTRIM);
        cx.count_changes(removal.count as usize - 1);
        Removal::propagate(Some(removal), cx, &args[..2], &[]);
    }
    reply.integer(removal.map_or(0, |removal| removal.count as i64));
    Ok(())
}
