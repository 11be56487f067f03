//! The global environment: Lua's own libraries, cut down and made safe for hostile input.
//!
//! Nothing here reaches a file, a process or bytecode, or outlasts the script that used it.

use super::lua::{Kind, Lua, Outcome, REGISTRY, Raised, short_integer, upvalue};
use super::read_only::{self, Views};
use super::{interrupt, libraries};
use crate::util::number::parse_i64;

#[rustfmt::skip]
const BASE: [&str; 19] = [
    "_VERSION", "assert", "collectgarbage", "error", "gcinfo", "getmetatable", "ipairs", "next",
    "pairs", "rawequal", "rawget", "rawset", "select", "setmetatable", "tonumber", "tostring",
    "type", "unpack", "xpcall",
];

/// Lua's matcher recurses once for each repetition or capture in a pattern, without a limit.
const MAX_PATTERN_BRANCHES: usize = 5000;
/// Lua's lexer counts in `int`s.
const MAX_SOURCE_BYTES: usize = 512 << 20;
/// The registry's list of what `newproxy` has made.
const USERDATA: &str = "userdata";

/// Pushes the table of globals, all but `redis` and `_G`.
pub fn push_globals(lua: Lua, views: &mut Views, deprecated_api: bool) {
    lua.push_globals();
    let stock = lua.top();
    lua.push_table(0, 64);
    let deprecated = if deprecated_api { &["getfenv", "setfenv"][..] } else { &[] };
    for name in BASE.iter().chain(deprecated) {
        lua.field(stock, name);
        lua.set_field(name);
    }
    if deprecated_api {
        lua.define("newproxy", newproxy);
    }
    amend_base(lua);
    let amendments: [(&str, libraries::Fill); 5] = [
        ("coroutine", amend_coroutine),
        ("math", libraries::random::amend_math),
        ("os", keep_only_clock),
        ("string", amend_string),
        ("table", |lua| lua.guard("insert", read_only::refuse_view)),
    ];
    for (name, amend) in amendments {
        lua.field(stock, name);
        amend(lua);
        views.wrap();
        lua.set_field(name);
    }
    for (name, fill) in libraries::ALL {
        lua.push_table(0, 0);
        fill(lua);
        views.wrap();
        lua.set_field(name);
    }
    hide_string_metatable(lua, views);
    lua.remove(stock);
    // Lua's list of modules would keep the stock globals alive.
    lua.push_bytes("_LOADED");
    lua.push_nil();
    lua.set(REGISTRY);
}

/// Undoes what the last script did to the VM itself.
pub fn tidy(lua: Lua) {
    lua.reset_collector();
    interrupt::install(lua);
    if lua.field(REGISTRY, USERDATA) == Kind::Table {
        for n in 1..=lua.len(-1) as i32 {
            lua.item(-1, n);
            lua.push_nil();
            lua.set_metatable(-2);
            lua.pop(1);
            lua.push_nil();
            lua.set_item(-2, n);
        }
    }
    lua.pop(1);
}

fn amend_base(lua: Lua) {
    read_only::guard_base(lua);
    lua.define("pcall", pcall);
    lua.define("load", load);
    lua.define("loadstring", |lua: Lua| {
        let pin = lua.pin_strings();
        let source = pin.check_bytes(1)?;
        compile(lua, source, source)
    });
    lua.guard("xpcall", guard_xpcall);
    lua.guard("unpack", guard_unpack);
    lua.guard("collectgarbage", |lua: Lua| {
        lua.session().needs_tidying.set(true);
        Ok(0)
    });
    // Scripts convert integers all the time, and the C library is slow at it.
    lua.guard("tonumber", |lua: Lua| {
        let is_plain = lua.top() == 1 && lua.kind(1) == Kind::String;
        let integer = is_plain.then(|| lua.pin_strings().bytes(1).and_then(parse_i64)).flatten();
        integer.map_or(Ok(0), |integer| lua.give(integer as f64))
    });
    lua.guard("tostring", |lua: Lua| {
        let integer = (lua.kind(1) == Kind::Number).then(|| short_integer(lua.number(1))).flatten();
        integer.map_or(Ok(0), |integer| lua.give_bytes(itoa::Buffer::new().format(integer)))
    });
}

/// Each coroutine counts its own instructions, so many short ones would never meet the hook.
fn amend_coroutine(lua: Lua) {
    lua.guard("create", interrupt::check);
    lua.guard("wrap", interrupt::check);
}

fn keep_only_clock(lua: Lua) {
    lua.push_table(0, 1);
    lua.field(-2, "clock");
    lua.set_field("clock");
    lua.replace(-2);
}

fn amend_string(lua: Lua) {
    for name in ["find", "match", "gmatch", "gfind", "gsub"] {
        lua.guard(name, guard_pattern);
    }
    lua.define("rep", |lua: Lua| {
        let pin = lua.pin_strings();
        let (piece, count) = (pin.check_bytes(1)?, lua.check_int(2)?.max(0) as usize);
        lua.check_memory(piece.len() * count)?;
        lua.give_bytes(piece.repeat(count))
    });
}

/// Strings keep the real library as their `__index`; `getmetatable` shows a view.
fn hide_string_metatable(lua: Lua, views: &mut Views) {
    lua.push_bytes("");
    lua.metatable(-1);
    lua.push_table(0, 1);
    lua.field(-4, "string");
    lua.set_field("__index");
    views.wrap();
    lua.set_field("__metatable");
    lua.pop(2);
}

/// As Lua's, except that an error from `redis.call` is caught as its text.
fn pcall(lua: Lua) -> Outcome<i32> {
    lua.require(lua.top() > 0, 1, "value expected")?;
    lua.push_bool(true);
    lua.insert(1);
    if lua.call(lua.top() - 2, None, 0).is_err() {
        if lua.kind(2) == Kind::Table {
            match lua.field(2, "err") {
                Kind::String | Kind::Number => lua.replace(2),
                _ => lua.pop(1),
            }
        }
        lua.push_bool(false);
        lua.replace(1);
    }
    Ok(lua.top())
}

/// A handler called for the hook's error would run with hooks off, and could loop for ever.
fn guard_xpcall(lua: Lua) -> Outcome<i32> {
    fn handle(lua: Lua) -> Outcome<i32> {
        if !lua.session().killed.get() {
            lua.push_copy(upvalue(1));
            lua.insert(1);
            if lua.call(lua.top() - 1, Some(1), 0).is_err() {
                return lua.give_bytes("error in error handling");
            }
        }
        Ok(1)
    }
    if lua.kind(2) == Kind::Function {
        lua.set_top(2);
        lua.push_closure(handle, 1);
    }
    Ok(0)
}

/// Lua's own count of the results overflows.
fn guard_unpack(lua: Lua) -> Outcome<i32> {
    if lua.top() > 1 && lua.kind(1) == Kind::Table {
        let (first, last) = (lua.int_or(2, 1)?, lua.int_or(3, lua.len(1) as i32)?);
        if i64::from(last) - i64::from(first) >= 1 << 20 {
            return Err(lua.error("too many results to unpack"));
        }
    }
    Ok(0)
}

fn guard_pattern(lua: Lua) -> Outcome<i32> {
    let pin = lua.pin_strings();
    let pattern = pin.bytes(2).unwrap_or_default();
    let branches = || pattern.iter().filter(|byte| b"?*+-()".contains(byte)).count();
    if pattern.len() > MAX_PATTERN_BRANCHES && branches() > MAX_PATTERN_BRANCHES {
        return Err(lua.error("pattern too complex"));
    }
    Ok(0)
}

/// Gathers the whole text first, so that no Lua code runs inside the parser.
fn load(lua: Lua) -> Outcome<i32> {
    lua.check_kind(1, Kind::Function)?;
    lua.set_top(2);
    let mut source = Vec::new();
    while source.len() <= MAX_SOURCE_BYTES {
        interrupt::check(lua)?;
        lua.push_copy(1);
        if let Err(Raised) = lua.call(0, Some(1), 0) {
            return give_failure(lua);
        }
        match lua.pin_strings().bytes(-1) {
            Some([]) => break,
            Some(piece) => source.extend_from_slice(piece),
            None if lua.kind(-1) == Kind::Nil => break,
            None => {
                lua.error("reader function must return a string");
                return give_failure(lua);
            }
        }
        lua.pop(1);
    }
    compile(lua, &source, b"=(load)")
}

fn compile(lua: Lua, source: &[u8], default_name: &[u8]) -> Outcome<i32> {
    let pin = lua.pin_strings();
    let name = if lua.is_given(2) { pin.check_bytes(2)? } else { default_name };
    if source.len() > MAX_SOURCE_BYTES {
        lua.push_bytes("chunk is too large");
        return give_failure(lua);
    }
    lua.load(source, name).map(|()| 1).or_else(|Raised| give_failure(lua))
}

/// Gives nil and the message on top.
fn give_failure(lua: Lua) -> Outcome<i32> {
    lua.push_nil();
    lua.insert(-2);
    Ok(2)
}

/// A finalizer would run in the middle of some later script. So each userdata is kept alive until
/// its script ends, and `tidy` then takes its metatable away.
fn newproxy(lua: Lua) -> Outcome<i32> {
    lua.set_top(1);
    lua.push_userdata();
    if lua.is_true(1) {
        if lua.kind(1) == Kind::Boolean {
            lua.push_table(0, 0);
        } else {
            let is_proxy = lua.kind(1) == Kind::Userdata && lua.metatable(1);
            lua.require(is_proxy, 1, "boolean or proxy expected")?;
        }
        lua.set_metatable(2);
    }
    lua.push_copy(REGISTRY);
    if lua.field(-1, USERDATA) != Kind::Table {
        lua.pop(1);
        lua.push_table(0, 0);
        lua.set_field(USERDATA);
        lua.field(-1, USERDATA);
    }
    lua.push_copy(2);
    lua.set_item(-2, lua.len(-2) as i32 + 1);
    lua.session().needs_tidying.set(true);
    lua.set_top(2);
    lua.check_memory(0).map(|()| 1)
}
