//! BITFIELD and BITFIELD_RO.

use smallvec::SmallVec;

use super::{SET_BIT, parse_offset};
use crate::command::{Command, KeyFlags};
use crate::commands::common::NO_EVENT;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::types::bitmap::{Field, Overflow};
use crate::types::string::{Str, StrReader};
use crate::util::number::parse_i64;

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("bitfield", -2, bitfield, "write denyoom @bitmap")
            .key(1, "RW access update variable_flags")
            .find_keys(bitfield_key)
            .doc(
                "3.2.0",
                "key [GET encoding offset | [OVERFLOW WRAP | SAT | FAIL] \
                 <SET encoding offset value | INCRBY encoding offset increment> ...]",
                "Reads, writes and adds to integers of any width inside a string.",
            ),
        Command::new("bitfield_ro", -2, bitfield_ro, "readonly fast @bitmap")
            .key(1, "RO access")
            .doc(
                "6.0.0",
                "key [GET encoding offset [GET encoding offset ...]]",
                "BITFIELD with GET alone, so that replicas take it.",
            ),
    ]
}

/// A user who may only read the key may still use GET.
fn bitfield_key(args: Args, report: &mut dyn FnMut(usize, KeyFlags)) {
    let mut words = &args[2..];
    loop {
        words = match words {
            [name, _, _, rest @ ..] if name.is("GET") => rest,
            [name, _, rest @ ..] if name.is("OVERFLOW") => rest,
            [] => return report(1, KeyFlags::RO | KeyFlags::ACCESS),
            _ => return report(1, KeyFlags::RW | KeyFlags::ACCESS | KeyFlags::UPDATE),
        };
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

struct Step {
    action: Action,
    field: Field,
    overflow: Overflow,
}

fn parse_steps(cx: &Context, mut words: Options) -> Result<SmallVec<[Step; 4]>> {
    let (mut steps, mut overflow) = (SmallVec::new(), Overflow::Wrap);
    while let Some(name) = words.next() {
        if name.is("OVERFLOW") {
            overflow = match words.value()? {
                rule if rule.is("WRAP") => Overflow::Wrap,
                rule if rule.is("SAT") => Overflow::Saturate,
                rule if rule.is("FAIL") => Overflow::Fail,
                _ => return Err(Error::new("ERR Invalid OVERFLOW type specified")),
            };
            continue;
        }
        let write: Option<fn(i64) -> Action> = match words.rest().len() {
            2.. if name.is("GET") => None,
            3.. if name.is("SET") => Some(Action::Set),
            3.. if name.is("INCRBY") => Some(Action::Add),
            _ => return Err(Error::SYNTAX),
        };
        let field = parse_field(cx, words.value()?, words.value()?)?;
        let action = write.map_or(Ok(Action::Get), |write| words.value()?.int().map(write))?;
        steps.push(Step { action, field, overflow });
    }
    Ok(steps)
}

fn parse_field(cx: &Context, encoding: &[u8], offset: &[u8]) -> Result<Field> {
    let (signed, width_bits) =
        match encoding.split_first().map(|(sign, width)| (sign, parse_i64(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as u32),
            Some((b'u', Some(width @ 1..=63))) => (false, width as u32),
            _ => {
                return Err(Error::new(
                    "ERR Invalid bitfield type. Use something like i16 u8. \
                 Note that u64 is not supported but i64 is.",
                ));
            }
        };
    let (offset, scale) =
        offset.strip_prefix(b"#").map_or((offset, 1), |index| (index, width_bits));
    Ok(Field { offset_bits: parse_offset(cx, offset, scale)?, width_bits, signed })
}

/// How long the string must be for the steps that write, if any does.
fn written_len(steps: &[Step]) -> Option<usize> {
    steps.iter().filter(|step| step.action != Action::Get).map(|step| step.field.bytes().end).max()
}

fn bitfield(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let steps = parse_steps(cx, Options(&args[2..]))?;
    let Some(len) = written_len(&steps) else { return read_fields(cx, args[1], &steps, reply) };
    let mut string = cx.write::<Str>(args[1])?;
    string.0.set_edited(true);
    let grows = len > string.bytes().len();
    let (bytes, mut changes) = (string.padded_to(len), 0);
    reply.array(steps.len());
    for &Step { action, field, overflow } in &steps {
        let old = field.get(bytes);
        let new = match action {
            Action::Get => Some(old),
            // To an unsigned field, a negative value is a huge one.
            Action::Set(value) if !field.signed => field.fit((value as u64).into(), overflow),
            Action::Set(value) => field.fit(value.into(), overflow),
            Action::Add(amount) => field.fit(i128::from(old) + i128::from(amount), overflow),
        };
        let Some(new) = new else {
            reply.null();
            continue;
        };
        if new != old || (grows && action != Action::Get) {
            field.set(bytes, new);
            changes += 1;
        }
        reply.integer(if let Action::Set(_) = action { old } else { new });
    }
    if changes > 0 || grows {
        cx.count_changes(changes.max(1) - 1);
        // Padding alone is a change too.
        cx.mark_modified(args[1], if changes > 0 { SET_BIT } else { NO_EVENT });
    }
    Ok(())
}

fn bitfield_ro(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let steps = parse_steps(cx, Options(&args[2..]))?;
    match written_len(&steps) {
        Some(_) => Err(Error::new("ERR BITFIELD_RO only supports the GET subcommand")),
        None => read_fields(cx, args[1], &steps, reply),
    }
}

fn read_fields(cx: &mut Context, key: &[u8], steps: &[Step], reply: &mut Reply) -> Result<()> {
    let bytes = cx.read::<Str>(key)?.map(StrReader::bytes).unwrap_or_default();
    reply.array(steps.len());
    steps.iter().for_each(|step| reply.integer(step.field.get(bytes)));
    Ok(())
}
