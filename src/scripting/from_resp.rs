//! A command's reply as a Lua value. The reply is the server's own, so it is well formed.

use super::api::push_error;
use super::lua::{Kind, Lua, Outcome};
use crate::util::number::parse_f64;

/// Marks an error that the statistics have counted already.
pub const COUNTED: &str = "ignore_error_stats_update";

#[inline]
pub fn push(lua: Lua, mut reply: &[u8]) -> Outcome {
    push_next(lua, &mut reply)
}

/// Pushes a table whose one field is the value that `push_value` pushes.
#[inline]
pub fn push_tagged(lua: Lua, tag: &str, push_value: impl FnOnce()) {
    lua.push_table(0, 1);
    lua.push_bytes(tag);
    push_value();
    lua.set(-3);
}

#[inline]
fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(len.min(input.len()));
    *input = rest.get(2..).unwrap_or_default();
    taken
}

#[inline]
fn integer(line: &[u8]) -> i64 {
    let fold = |digits: &[u8]| {
        digits
            .iter()
            .fold(0i64, |sum, digit| sum.wrapping_mul(10).wrapping_add((digit & 15).into()))
    };
    line.strip_prefix(b"-").map_or_else(|| fold(line), |digits| fold(digits).wrapping_neg())
}

fn push_next(lua: Lua, input: &mut &[u8]) -> Outcome {
    let end = input.iter().position(|&byte| byte == b'\r').unwrap_or(0);
    let (prefix, line) = take(input, end).split_first().unwrap_or((&b'_', b""));
    match prefix {
        b'$' | b'*' if line == b"-1" => lua.push_bool(false),
        b'$' => lua.push_bytes(take(input, integer(line) as usize)),
        b':' => lua.push_number(integer(line) as f64),
        b'+' => push_tagged(lua, "ok", || lua.push_bytes(line)),
        b'-' => {
            push_error(lua, line);
            lua.push_bool(true);
            lua.set_field(COUNTED);
        }
        b'#' => lua.push_bool(line == b"t"),
        b',' => push_tagged(lua, "double", || lua.push_number(parse_f64(line).unwrap_or(f64::NAN))),
        b'(' => push_tagged(lua, "big_number", || lua.push_bytes(line)),
        b'=' => push_tagged(lua, "verbatim_string", || {
            let text = take(input, integer(line) as usize);
            lua.push_table(0, 0);
            lua.define_text("string", text.get(4..).unwrap_or_default());
            lua.define_text("format", text.get(..3).unwrap_or_default());
        }),
        b'*' | b'>' | b'%' | b'~' | b'|' => {
            push_aggregate(lua, *prefix, integer(line) as usize, input)?
        }
        _ => lua.push_nil(),
    }
    Ok(())
}

fn push_aggregate(lua: Lua, prefix: u8, len: usize, input: &mut &[u8]) -> Outcome {
    if !lua.reserve(10) {
        return Err(lua.error("reached lua stack limit"));
    }
    if matches!(prefix, b'*' | b'>') {
        lua.push_table(len, 0);
        for n in 1..=len as i32 {
            push_next(lua, input)?;
            lua.set_item(-2, n);
        }
        return lua.check_memory(0);
    }
    lua.push_table(0, 1);
    lua.push_table(0, 0);
    for _ in 0..len {
        push_next(lua, input)?;
        if prefix == b'~' {
            lua.push_bool(true)
        } else {
            push_next(lua, input)?
        }
        if lua.kind(-2) == Kind::Nil { lua.pop(2) } else { lua.set(-3) }
    }
    lua.set_field(if prefix == b'~' { "set" } else { "map" });
    if prefix == b'|' {
        // Scripts do not see attributes, only the reply that follows.
        lua.pop(1);
        return push_next(lua, input);
    }
    lua.check_memory(0)
}
