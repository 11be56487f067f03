//! Commands that treat a string as an array of bits.

mod bitfield;

use std::ops::Range;

use crate::command::Command;
use crate::config::EventClasses;
use crate::db::{Context, Event};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::types::bitmap::{self, Operator};
use crate::types::string::{Str, StrReader};
use crate::types::table::Reach;
use crate::types::{Body, Kind, MAX_PACKED_BYTES, Object, Value};
use crate::util::memory::prefetch;
use crate::util::number::parse_i64;

const SET_BIT: Event = Event(EventClasses::STRING, "setbit");

pub fn commands() -> Vec<Command> {
    let mut commands = vec![
        Command::new("setbit", 4, setbit, "write denyoom @bitmap")
            .key(1, "RW access update")
            .prefetch(prefetch_bit)
            .doc("2.2.0", "key offset value", "Writes one bit and gives its old value."),
        Command::new("getbit", 3, getbit, "readonly fast @bitmap")
            .key(1, "RO access")
            .prefetch(prefetch_bit)
            .doc("2.2.0", "key offset", "Reads one bit."),
        Command::new("bitcount", -2, bitcount, "readonly @bitmap").key(1, "RO access").doc(
            "2.6.0",
            "key [start end [BYTE | BIT]]",
            "Counts the ones in a string or a part of it.",
        ),
        Command::new("bitpos", -3, bitpos, "readonly @bitmap").key(1, "RO access").doc(
            "2.8.7",
            "key bit [start [end [BYTE | BIT]]]",
            "Locates the first one or the first zero.",
        ),
        Command::new("bitop", -4, bitop, "write denyoom @bitmap")
            .key(2, "OW update")
            .keys(3, -1, 1, "RO access")
            .doc(
                "2.6.0",
                "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destkey key [key ...]",
                "Combines strings bit by bit and saves the result.",
            ),
    ];
    commands.extend(bitfield::commands());
    commands
}

fn prefetch_bit(object: &Object, args: Args, lock_scope: Reach) {
    if let (Object::String(bytes), Reach::Record) = (object, lock_scope)
        && let Some(byte) = parse_i64(args[2]).and_then(|offset| bytes.get(offset as usize / 8))
    {
        prefetch(byte);
    }
}

/// An offset in bits, from `text` times `scale`, within the longest string allowed.
fn parse_offset(cx: &Context, text: &[u8], scale: u32) -> Result<u64> {
    let offset =
        parse_i64(text).and_then(|offset| u64::try_from(offset.checked_mul(scale.into())?).ok());
    // A master's limit may be higher than ours.
    let is_allowed =
        |offset: &u64| offset / 8 < cx.config().proto_max_bulk_len as u64 || cx.is_replay();
    offset.filter(is_allowed).ok_or(Error::new("ERR bit offset is not an integer or out of range"))
}

fn setbit(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let offset = parse_offset(cx, args[2], 1)?;
    let new = match args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err(Error::new("ERR bit is not an integer or out of range")),
    };
    let mut string = cx.write::<Str>(args[1])?;
    string.0.set_edited(true);
    let (old, at) = (bitmap::get(string.bytes(), offset), (offset / 8) as usize);
    if old != new || at >= string.bytes().len() {
        string.padded_to(at + 1)[at] ^= if old == new { 0 } else { bitmap::mask(offset) };
        cx.mark_modified(args[1], SET_BIT);
    }
    reply.count(old.into());
    Ok(())
}

fn getbit(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let offset = parse_offset(cx, args[2], 1)?;
    reply.count(
        cx.read::<Str>(args[1])?.is_some_and(|string| bitmap::get(string.bytes(), offset)).into(),
    );
    Ok(())
}

/// A part of a string, with both ends included. Negative positions count from the end.
struct Stretch {
    start: i64,
    end: i64,
    unit_bits: u64,
}

impl Stretch {
    const WHOLE: Stretch = Stretch { start: 0, end: -1, unit_bits: 8 };

    fn bits(&self, bytes: &[u8]) -> Range<u64> {
        let len = bytes.len() as u64 * 8 / self.unit_bits;
        let resolve = |at: i64| if at < 0 { len.saturating_add_signed(at) } else { at as u64 };
        resolve(self.start).min(len) * self.unit_bits
            ..(resolve(self.end) + 1).min(len) * self.unit_bits
    }
}

fn parse_unit_bits(words: Args) -> Result<u64> {
    match words {
        [] => Ok(8),
        [unit] if unit.is("BYTE") => Ok(8),
        [unit] if unit.is("BIT") => Ok(1),
        _ => Err(Error::SYNTAX),
    }
}

fn bitcount(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let stretch = match args[2..] {
        [] => Stretch::WHOLE,
        [start, end] | [start, end, _] => Stretch {
            start: start.int()?,
            end: end.int()?,
            unit_bits: parse_unit_bits(&args[4..])?,
        },
        _ => return Err(Error::SYNTAX),
    };
    let bytes = cx.read::<Str>(args[1])?.map(StrReader::bytes).unwrap_or_default();
    // Both ends could lie before the string, and be moved to its first byte.
    let is_backwards = stretch.start < 0 && stretch.end < stretch.start;
    reply.count(if is_backwards {
        0
    } else {
        bitmap::count_ones(bytes, stretch.bits(bytes)) as usize
    });
    Ok(())
}

fn bitpos(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let requested = match args[2].int()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Error::new("ERR The bit argument must be 1 or 0.")),
    };
    let stretch = match args[3..] {
        [] => Stretch::WHOLE,
        [start] => Stretch { start: start.int()?, ..Stretch::WHOLE },
        [start, end] | [start, end, _] => Stretch {
            start: start.int()?,
            unit_bits: parse_unit_bits(&args[5..])?,
            end: end.int()?,
        },
        _ => return Err(Error::SYNTAX),
    };
    let position = match cx.read::<Str>(args[1])?.map(StrReader::bytes) {
        None => (!requested).then_some(0),
        Some(bytes) => {
            let bits = stretch.bits(bytes);
            // Unless an end is given, zeros are taken to follow the string.
            let past_end = (!requested && args.len() < 5 && !bits.is_empty()).then_some(bits.end);
            bitmap::position(bytes, bits, requested).or(past_end)
        }
    };
    reply.integer(position.map_or(-1, |bit| bit as i64));
    Ok(())
}

fn parse_operator(name: &[u8], source_count: usize) -> Result<Operator> {
    use Operator::{And, AndOr, Diff, Diff1, Not, One, Or, Xor};
    let all = [
        ("AND", And),
        ("OR", Or),
        ("XOR", Xor),
        ("NOT", Not),
        ("DIFF", Diff),
        ("DIFF1", Diff1),
        ("ANDOR", AndOr),
        ("ONE", One),
    ];
    match (all.into_iter().find(|known| name.is(known.0)).ok_or(Error::SYNTAX)?, source_count) {
        ((_, Not), 2..) => {
            Err(Error::new("ERR BITOP NOT must be called with a single source key."))
        }
        ((name, Diff | Diff1 | AndOr), 1) => {
            Err(format!("ERR BITOP {name} must be called with at least two source keys.").into())
        }
        ((_, operator), _) => Ok(operator),
    }
}

fn bitop(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let operator = parse_operator(args[1], args.len() - 3)?;
    let strings = cx.read_all::<Str>(&args[3..])?;
    let sources: Vec<_> =
        strings.iter().map(|string| string.map(StrReader::bytes).unwrap_or_default()).collect();
    let result = bitmap::combine(operator, &sources);
    reply.count(result.len());
    let body = match result.len() {
        0 => {
            cx.delete(args[2]);
            return Ok(());
        }
        1..=MAX_PACKED_BYTES => Body::Packed(result),
        _ => Body::Object(Box::new(Object::String(result.into()))),
    };
    cx.store(args[2], Value { kind: Kind::String, body }, Event(EventClasses::STRING, "set"));
    cx.write::<Str>(args[2])?.0.set_edited(true);
    Ok(())
}
