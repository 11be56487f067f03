//! Tables that scripts cannot change.
//!
//! Stock Lua has no such thing, so a script is handed an empty *view* whose metatable reads from the
//! real table and refuses writes. The functions that ignore metatables are taught about views:
//! those that read look through them, and those that write refuse. The real table never gets out.

use super::lua::{Index, Kind, Lua, Outcome, Raised, upvalue};

const REFUSAL: &str = "Attempt to modify a readonly table";

/// Makes the views of one VM.
pub struct Views<'a> {
    lua: Lua<'a>,
    addresses: Vec<usize>,
}

impl<'a> Views<'a> {
    pub fn new(lua: Lua<'a>) -> Self {
        Views { lua, addresses: Vec::new() }
    }

    /// Replaces the table on top with a view of it. The view must live as long as the VM.
    pub fn wrap(&mut self) {
        self.lua.push_bool(false);
        self.wrap_showing();
    }

    /// As `wrap`, after popping the value that `getmetatable` is to give for the view.
    pub fn wrap_showing(&mut self) {
        let lua = self.lua;
        lua.push_table(0, 4);
        lua.insert(-2);
        lua.set_field("__metatable");
        lua.insert(-2);
        lua.set_field("__index");
        lua.define("__newindex", |lua: Lua| Err(lua.error(REFUSAL)));
        lua.push_table(0, 0);
        lua.insert(-2);
        lua.set_metatable(-2);
        self.addresses.push(lua.address(-1));
    }

    pub fn finish(self) {
        self.lua.session().read_only.get_or_init(|| self.addresses);
    }
}

#[inline]
fn is_view(lua: Lua, at: Index) -> bool {
    lua.session().read_only.get().is_some_and(|views| views.contains(&lua.address(at)))
}

/// Makes reading a missing field of the table on top an error.
pub fn forbid_missing(lua: Lua) {
    push_strict_metatable(lua);
    lua.set_metatable(-2);
}

pub fn push_strict_metatable(lua: Lua) {
    lua.push_table(0, 1);
    lua.define("__index", |lua: Lua| {
        Err(lua.error(match lua.pin_strings().text(2) {
            Some(name) => {
                [b"Script attempted to access nonexistent global variable '", name, b"'"].concat()
            }
            None => {
                b"Second argument to luaProtectedTableError must be a string or number".to_vec()
            }
        }))
    });
}

/// Teaches the base library, on top, about views.
pub fn guard_base(lua: Lua) {
    lua.guard("rawset", refuse_view);
    lua.guard("setmetatable", refuse_view);
    lua.guard("rawget", look_through);
    lua.field(-1, "next");
    lua.insert(-2);
    lua.guard("next", look_through);
    lua.insert(-2);
    lua.field(-2, "next");
    lua.push_closure(pairs, 2);
    lua.set_field("pairs");
}

pub fn refuse_view(lua: Lua) -> Outcome<i32> {
    if is_view(lua, 1) {
        lua.push_bytes(REFUSAL);
        return Err(Raised);
    }
    Ok(0)
}

fn look_through(lua: Lua) -> Outcome<i32> {
    if is_view(lua, 1) && lua.metatable(1) {
        lua.field(-1, "__index");
        lua.replace(1);
        lua.pop(1);
    }
    Ok(0)
}

/// Its upvalues are Lua's `next`, which ordinary tables get for speed, and the guarded one.
fn pairs(lua: Lua) -> Outcome<i32> {
    lua.check_kind(1, Kind::Table)?;
    lua.push_copy(upvalue(if is_view(lua, 1) { 2 } else { 1 }));
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}
