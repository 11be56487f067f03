//! One method for each operation on a Lua stack. None of them raises an error or runs Lua code.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{mem, ptr};

use mlua_sys as ffi;

use super::state::Shared;

/// From 1 at the bottom of the running function's frame, or from -1 at the top.
pub type Index = i32;

pub const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;

/// The running native function's `n`th upvalue, from 1.
pub const fn upvalue(n: i32) -> Index {
    ffi::lua_upvalueindex(n)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Past the last argument.
    Absent,
    Nil,
    Boolean,
    /// The only light userdata is `cjson.null`.
    JsonNull,
    Number,
    String,
    Table,
    Function,
    Userdata,
    Thread,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Absent => "no value",
            Kind::Nil => "nil",
            Kind::Boolean => "boolean",
            Kind::JsonNull | Kind::Userdata => "userdata",
            Kind::Number => "number",
            Kind::String => "string",
            Kind::Table => "table",
            Kind::Function => "function",
            Kind::Thread => "thread",
        }
    }
}

/// A function on the call stack.
pub struct CallFrame {
    pub is_native: bool,
    pub name: Option<String>,
    pub source: Vec<u8>,
    pub line: i32,
}

/// A Lua thread's stack.
#[derive(Clone, Copy)]
pub struct Lua<'a> {
    pub(super) raw: *mut ffi::lua_State,
    pub(super) shared: &'a Shared,
}

macro_rules! api {
    ($lua:ident.$function:ident($($argument:expr),*)) => {{
        // SAFETY: `raw` is live, and callers keep the discipline in the parent module's contract.
        unsafe { ffi::$function($lua.raw $(, $argument)*) }
    }};
}

/// Reading.
impl<'a> Lua<'a> {
    /// # Safety
    /// `raw` is a thread that lives for `'a`, of the state that `shared` belongs to.
    pub(super) unsafe fn new(raw: *mut ffi::lua_State, shared: &'a Shared) -> Self {
        Lua { raw, shared }
    }

    #[inline]
    pub fn top(self) -> Index {
        api!(self.lua_gettop())
    }

    #[inline]
    pub fn kind(self, at: Index) -> Kind {
        match api!(self.lua_type(at)) {
            ffi::LUA_TNIL => Kind::Nil,
            ffi::LUA_TBOOLEAN => Kind::Boolean,
            ffi::LUA_TLIGHTUSERDATA => Kind::JsonNull,
            ffi::LUA_TNUMBER => Kind::Number,
            ffi::LUA_TSTRING => Kind::String,
            ffi::LUA_TTABLE => Kind::Table,
            ffi::LUA_TFUNCTION => Kind::Function,
            ffi::LUA_TUSERDATA => Kind::Userdata,
            ffi::LUA_TTHREAD => Kind::Thread,
            _ => Kind::Absent,
        }
    }

    #[inline]
    pub fn is_true(self, at: Index) -> bool {
        api!(self.lua_toboolean(at)) != 0
    }

    /// Whether this is a number, or a string that reads as one.
    pub fn is_numeric(self, at: Index) -> bool {
        api!(self.lua_isnumber(at)) != 0
    }

    /// Zero for a value that is not numeric.
    #[inline]
    pub fn number(self, at: Index) -> f64 {
        api!(self.lua_tonumber(at))
    }

    /// The `#` operator.
    #[inline]
    pub fn len(self, at: Index) -> usize {
        api!(self.lua_objlen(at))
    }

    /// What tells one table or function from another.
    #[inline]
    pub fn address(self, at: Index) -> usize {
        api!(self.lua_topointer(at)).addr()
    }

    /// Level 0 is the running function, 1 its caller.
    pub fn call_frame(self, level: i32) -> Option<CallFrame> {
        // SAFETY: the record is plain data, and Lua fills the fields asked for with C strings.
        unsafe {
            let mut record: ffi::lua_Debug = mem::zeroed();
            if ffi::lua_getstack(self.raw, level, &mut record) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.raw, c"nSl".as_ptr(), &mut record);
            let name = (!record.name.is_null()).then(|| CStr::from_ptr(record.name));
            Some(CallFrame {
                is_native: CStr::from_ptr(record.what) == c"C",
                name: name.map(|name| name.to_string_lossy().into_owned()),
                source: CStr::from_ptr(record.source).to_bytes().to_vec(),
                line: record.currentline,
            })
        }
    }
}

/// Pushing and moving.
impl Lua<'_> {
    /// Makes room for `slots` more values; false at the stack's limit.
    #[inline]
    #[must_use]
    pub fn reserve(self, slots: i32) -> bool {
        api!(self.lua_checkstack(slots)) != 0
    }

    #[inline]
    pub fn push_nil(self) {
        api!(self.lua_pushnil())
    }

    pub fn push_json_null(self) {
        api!(self.lua_pushlightuserdata(ptr::null_mut()))
    }

    #[inline]
    pub fn push_bool(self, value: bool) {
        api!(self.lua_pushboolean(value.into()))
    }

    #[inline]
    pub fn push_number(self, value: impl Into<f64>) {
        let value = value.into();
        api!(self.lua_pushnumber(value))
    }

    #[inline]
    pub fn push_bytes(self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        api!(self.lua_pushlstring_(bytes.as_ptr().cast(), bytes.len()))
    }

    /// A table with room for so many array items and other fields.
    #[inline]
    pub fn push_table(self, items: usize, fields: i32) {
        api!(self.lua_createtable(items.min(1 << 24) as i32, fields))
    }

    pub fn push_userdata(self) {
        api!(self.lua_newuserdata(0));
    }

    pub fn push_globals(self) {
        self.push_copy(ffi::LUA_GLOBALSINDEX);
    }

    /// Pops a table and makes it the environment of functions loaded from now on.
    pub fn set_globals(self) {
        self.replace(ffi::LUA_GLOBALSINDEX);
    }

    /// Pops a table and makes it a function's environment.
    pub fn set_environment(self, function: Index) {
        api!(self.lua_setfenv(function));
    }

    /// Pushes `source:line: ` for the running native function's caller.
    pub fn push_position(self) {
        api!(self.luaL_where(1))
    }

    /// Pushes a function's `n`th upvalue, from 1, if it has one.
    pub fn push_upvalue_of(self, function: Index, n: i32) -> bool {
        !api!(self.lua_getupvalue(function, n)).is_null()
    }

    #[inline]
    pub fn push_copy(self, of: Index) {
        api!(self.lua_pushvalue(of))
    }

    #[inline]
    pub fn pop(self, count: i32) {
        self.set_top(-count - 1);
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        api!(self.lua_settop(top))
    }

    /// Moves the top value down to `at`.
    #[inline]
    pub fn insert(self, at: Index) {
        api!(self.lua_insert(at))
    }

    /// Pops the top value into `at`.
    #[inline]
    pub fn replace(self, at: Index) {
        api!(self.lua_replace(at))
    }

    pub fn remove(self, at: Index) {
        api!(self.lua_remove(at))
    }

    pub fn collect_garbage(self) {
        api!(self.lua_gc(ffi::LUA_GCCOLLECT, 0));
    }

    /// Does as much collecting as allocating a few kilobytes would.
    pub fn step_collector(self) {
        api!(self.lua_gc(ffi::LUA_GCSTEP, 2));
    }

    /// Undoes whatever `collectgarbage` can do to the collector's pace.
    pub fn reset_collector(self) {
        api!(self.lua_gc(ffi::LUA_GCRESTART, 0));
        api!(self.lua_gc(ffi::LUA_GCSETPAUSE, 200));
        api!(self.lua_gc(ffi::LUA_GCSETSTEPMUL, 200));
    }
}

/// Tables, without their metamethods.
impl Lua<'_> {
    /// Replaces the key on top with its value in `table`.
    #[inline]
    pub fn get(self, table: Index) {
        api!(self.lua_rawget_(table))
    }

    /// Pushes `table[name]`.
    #[inline]
    pub fn field(self, table: Index, name: &str) -> Kind {
        self.push_bytes(name);
        self.get(if (REGISTRY + 1..0).contains(&table) { table - 1 } else { table });
        self.kind(-1)
    }

    /// Pushes `table[n]`.
    #[inline]
    pub fn item(self, table: Index, n: i32) {
        api!(self.lua_rawgeti_(table, n))
    }

    /// Pops a value and then its key, which is neither nil nor NaN, into `table`.
    #[inline]
    pub fn set(self, table: Index) {
        api!(self.lua_rawset(table))
    }

    /// Pops a value into a field of the table under it.
    #[inline]
    pub fn set_field(self, name: &str) {
        self.push_bytes(name);
        self.insert(-2);
        self.set(-3);
    }

    /// Pops a value into `table[n]`.
    #[inline]
    pub fn set_item(self, table: Index, n: i32) {
        api!(self.lua_rawseti_(table, n))
    }

    /// Pops a key of `table`, or nil, and pushes the next key and its value if there is one.
    #[inline]
    pub fn next(self, table: Index) -> bool {
        api!(self.lua_next(table)) != 0
    }

    /// Pushes a value's metatable if it has one.
    #[inline]
    pub fn metatable(self, of: Index) -> bool {
        api!(self.lua_getmetatable(of)) != 0
    }

    /// Pops a table, or nil, into a value's metatable.
    pub fn set_metatable(self, of: Index) {
        api!(self.lua_setmetatable(of));
    }

    /// Pops a value into the registry, and gives its item number there.
    pub fn keep(self) -> i32 {
        api!(self.luaL_ref(REGISTRY))
    }

    pub fn release(self, kept: i32) {
        api!(self.luaL_unref(REGISTRY, kept))
    }
}
