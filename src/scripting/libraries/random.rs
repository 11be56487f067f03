//! `math.random` as in Redis: the sequence of POSIX's `lrand48`, shared by every script.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::scripting::lua::{Lua, Outcome};

const SEED_LOW_BITS: u64 = 0x330E;

static STATE: AtomicU64 = AtomicU64::new((0x1234_ABCD << 16) | SEED_LOW_BITS);

pub fn amend_math(lua: Lua) {
    lua.define("random", random);
    lua.define("randomseed", |lua: Lua| {
        STATE.store((u64::from(lua.check_int(1)? as u32) << 16) | SEED_LOW_BITS, Relaxed);
        Ok(0)
    });
}

fn next_fraction() -> f64 {
    let step = |state: u64| state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(11) % (1 << 48);
    let state = step(STATE.update(Relaxed, Relaxed, step));
    f64::from((state >> 17) as i32 % i32::MAX) / f64::from(i32::MAX)
}

fn random(lua: Lua) -> Outcome<i32> {
    let fraction = next_fraction();
    let (low, high) = match lua.top() {
        0 => return lua.give(fraction),
        1 => (1, lua.check_int(1)?),
        2 => (lua.check_int(1)?, lua.check_int(2)?),
        _ => return Err(lua.error("wrong number of arguments")),
    };
    lua.require(low <= high, lua.top(), "interval is empty")?;
    let width = high.wrapping_sub(low).wrapping_add(1);
    lua.give((fraction * f64::from(width)).floor() + f64::from(low))
}
