//! `bit`: operations on 32-bit integers.

use crate::scripting::lua::{Index, Lua, Outcome};

pub fn fill(lua: Lua) {
    lua.define("tobit", |lua: Lua| lua.give(bits(lua, 1)?));
    lua.define("bnot", |lua: Lua| lua.give(!bits(lua, 1)?));
    lua.define("bswap", |lua: Lua| lua.give(bits(lua, 1)?.swap_bytes()));
    lua.define("band", |lua: Lua| fold(lua, |a, b| a & b));
    lua.define("bor", |lua: Lua| fold(lua, |a, b| a | b));
    lua.define("bxor", |lua: Lua| fold(lua, |a, b| a ^ b));
    lua.define("lshift", |lua: Lua| shift(lua, |value, by| value << by));
    lua.define("rshift", |lua: Lua| shift(lua, |value, by| (value as u32 >> by) as i32));
    lua.define("arshift", |lua: Lua| shift(lua, |value, by| value >> by));
    lua.define("rol", |lua: Lua| shift(lua, i32::rotate_left));
    lua.define("ror", |lua: Lua| shift(lua, i32::rotate_right));
    lua.define("tohex", tohex);
}

/// Adding 2^52 + 2^51 rounds to the nearest integer and leaves it in the low bits.
fn bits(lua: Lua, at: Index) -> Outcome<i32> {
    Ok((lua.check_number(at)? + (3u64 << 51) as f64).to_bits() as i32)
}

fn fold(lua: Lua, combine: impl Fn(i32, i32) -> i32) -> Outcome<i32> {
    let mut rest = (2..=lua.top()).rev();
    lua.give(rest.try_fold(bits(lua, 1)?, |sum, at| Ok(combine(sum, bits(lua, at)?)))?)
}

fn shift(lua: Lua, apply: impl Fn(i32, u32) -> i32) -> Outcome<i32> {
    lua.give(apply(bits(lua, 1)?, bits(lua, 2)? as u32 % 32))
}

/// A negative width asks for capitals.
fn tohex(lua: Lua) -> Outcome<i32> {
    let (value, width) = (bits(lua, 1)?, if lua.top() < 2 { 8 } else { bits(lua, 2)? });
    let digits = if width < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    lua.give_bytes(&digits[8 - width.unsigned_abs().min(8) as usize..])
}
