//! Ending a script that has been killed, or a library that takes too long to load.

use super::api::fail;
use super::lua::{Lua, Outcome};

/// Several microseconds' worth.
const INSTRUCTIONS_PER_CHECK: i32 = 10_000;
/// A few instructions can run many slow commands.
const COMMANDS_PER_CHECK: u32 = 64;

#[inline]
pub fn count_command(lua: Lua) -> Outcome {
    let commands = &lua.session().commands;
    commands.set(commands.get().wrapping_add(1));
    if commands.get().is_multiple_of(COMMANDS_PER_CHECK) { check(lua).map(drop) } else { Ok(()) }
}

pub fn install(lua: Lua) {
    lua.set_hook(check, INSTRUCTIONS_PER_CHECK);
}

pub fn check(lua: Lua) -> Outcome<i32> {
    let session = lua.session();
    let overdue = session.loading.borrow().as_ref().is_some_and(|loading| loading.is_overdue());
    if !overdue && !session.killed.get() && lua.host(|host| host.is_killed()) != Some(true) {
        return Ok(0);
    }
    session.killed.set(true);
    session.needs_tidying.set(true);
    // Failing at every instruction from here on defeats a `pcall` in a loop.
    lua.set_hook(check, 1);
    Err(fail(
        lua,
        if overdue { "FUNCTION LOAD timeout" } else { "Script killed by user with SCRIPT KILL..." },
    ))
}
