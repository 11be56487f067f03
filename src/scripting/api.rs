//! The `redis` table.

use smallvec::SmallVec;

use super::host::Host;
use super::lua::{Kind, Lua, Outcome, Raised, exact_integer};
use super::{from_resp, interrupt, register};
use crate::db::Destinations;
use crate::resp::{Args, Protocol};
use crate::util::number::DoubleText;

const LOG_LEVELS: [(&str, log::Level); 4] = [
    ("LOG_DEBUG", log::Level::Trace),
    ("LOG_VERBOSE", log::Level::Debug),
    ("LOG_NOTICE", log::Level::Info),
    ("LOG_WARNING", log::Level::Warn),
];

/// Pushes the table as a library's top level sees it.
pub fn push_for_loading(lua: Lua) {
    push_common(lua);
    lua.define("register_function", register::register_function);
}

/// Pushes the table as a running script or function sees it.
pub fn push_for_running(lua: Lua) {
    push_common(lua);
    lua.define("call", |lua: Lua| call(lua).map(|()| 1));
    lua.define("pcall", |lua: Lua| match call(lua) {
        Err(Raised) if lua.kind(-1) != Kind::Table => Err(Raised),
        _ => Ok(1),
    });
    lua.define("acl_check_cmd", acl_check_cmd);
    lua.define("error_reply", |lua: Lua| {
        give_reply(lua, |text| push_error(lua, text.strip_prefix(b"-").unwrap_or(text)))
    });
    lua.define("status_reply", |lua: Lua| {
        give_reply(lua, |_| from_resp::push_tagged(lua, "ok", || lua.push_copy(1)))
    });
    lua.define("set_repl", set_repl);
    lua.define("setresp", setresp);
    lua.define("sha1hex", sha1hex);
    for (name, destinations) in [
        ("REPL_NONE", Destinations::empty()),
        ("REPL_AOF", Destinations::JOURNAL),
        ("REPL_SLAVE", Destinations::REPLICAS),
        ("REPL_REPLICA", Destinations::REPLICAS),
        ("REPL_ALL", Destinations::all()),
    ] {
        lua.push_number(destinations.bits());
        lua.set_field(name);
    }
}

/// Adds what only EVAL has, each as Redis answers outside its debugger.
pub fn add_eval_extras(lua: Lua) {
    fn give_bool<const VALUE: bool>(lua: Lua) -> Outcome<i32> {
        lua.push_bool(VALUE);
        Ok(1)
    }
    lua.define("replicate_commands", give_bool::<true>);
    lua.define("breakpoint", give_bool::<false>);
    lua.define("debug", |_: Lua| Ok(0));
}

fn push_common(lua: Lua) {
    lua.push_table(0, 0);
    lua.define("log", write_log);
    for (number, (name, _)) in (0..).zip(LOG_LEVELS) {
        lua.push_number(number);
        lua.set_field(name);
    }
    lua.define_text("REDIS_VERSION", crate::REDIS_VERSION);
    let parts = crate::REDIS_VERSION.split('.').flat_map(str::parse::<u32>);
    lua.push_number(parts.fold(0, |number, part| (number << 8) | part));
    lua.set_field("REDIS_VERSION_NUM");
}

/// Pushes `{err = text}`, with `ERR` in front of a text too short to have a code.
pub fn push_error(lua: Lua, text: &[u8]) {
    let (code, mut message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = message {
        message = rest;
    }
    lua.push_table(0, 0);
    lua.define_text("err", [code, b" ", message].concat());
}

/// The API's errors are tables, and carry no position.
#[cold]
pub fn fail(lua: Lua, message: &str) -> Raised {
    push_error(lua, format!("ERR {message}").as_bytes());
    Raised
}

fn with_host<T>(lua: Lua, work: impl FnOnce(&mut dyn Host) -> Outcome<T>) -> Outcome<T> {
    lua.host(work).unwrap_or_else(|| Err(fail(lua, "No script is running")))
}

/// Lends the running function's arguments as a command. `work` may pop them once it has read them.
#[inline]
fn with_command<T>(lua: Lua, work: impl FnOnce(Args) -> Outcome<T>) -> Outcome<T> {
    let pin = lua.pin_strings();
    let mut digits = SmallVec::<[u8; 128]>::new();
    let mut args = SmallVec::<[&[u8]; 16]>::new();
    let mut numbers = SmallVec::<[(usize, usize); 8]>::new();
    for at in 1..=lua.top() {
        if lua.kind(at) == Kind::Number {
            write_number(lua.number(at), &mut digits);
            numbers.push((args.len(), digits.len()));
            args.push(b"");
        } else {
            let wrong = || fail(lua, "Lua redis lib command arguments must be strings or integers");
            args.push(pin.bytes(at).ok_or_else(wrong)?);
        }
    }
    if args.is_empty() {
        return Err(fail(lua, "Please specify at least one argument for this redis lib call"));
    }
    let mut start = 0;
    for &(position, end) in &numbers {
        args[position] = &digits[start..end];
        start = end;
    }
    work(&args)
}

/// With every digit, where Lua's own conversion keeps 14.
#[inline]
fn write_number(number: f64, out: &mut SmallVec<[u8; 128]>) {
    match exact_integer(number).filter(|integer| integer.unsigned_abs() <= 1 << 62) {
        Some(integer) => out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
        None if number.is_nan() && number.is_sign_negative() => out.extend_from_slice(b"-nan"),
        None => out.extend_from_slice(DoubleText::new(number).as_bytes()),
    }
}

#[inline]
fn call(lua: Lua) -> Outcome {
    interrupt::count_command(lua)?;
    with_host(lua, |host| {
        with_command(lua, |args| {
            let reply = host.call(args, lua.session().protocol.get());
            lua.set_top(0);
            lua.check_memory(reply.len())?;
            from_resp::push(lua, reply)?;
            if reply.starts_with(b"-") { Err(Raised) } else { Ok(()) }
        })
    })
}

fn acl_check_cmd(lua: Lua) -> Outcome<i32> {
    let permits = |host: &mut dyn Host| {
        with_command(lua, |args| host.permits(args).map_err(|message| fail(lua, message)))
    };
    lua.push_bool(with_host(lua, permits)?);
    Ok(1)
}

/// A wrong call of `error_reply` or `status_reply` returns its error rather than raising it.
fn give_reply(lua: Lua, push: impl FnOnce(&[u8])) -> Outcome<i32> {
    if lua.top() == 1 && lua.kind(1) == Kind::String {
        push(lua.pin_strings().text(1).unwrap_or_default());
    } else {
        fail(lua, "wrong number or type of arguments");
    }
    Ok(1)
}

fn only_number(lua: Lua, function: &str) -> Outcome<i64> {
    if lua.top() != 1 {
        return Err(fail(lua, &format!("redis.{function}() requires one argument.")));
    }
    Ok(lua.number(1) as i64)
}

fn set_repl(lua: Lua) -> Outcome<i32> {
    let bits = u8::try_from(only_number(lua, "set_repl")?).ok();
    let destinations = bits.and_then(Destinations::from_bits).ok_or_else(|| {
        fail(lua, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
    })?;
    lua.host(|host| host.set_destinations(destinations));
    Ok(0)
}

fn setresp(lua: Lua) -> Outcome<i32> {
    lua.session().protocol.set(match only_number(lua, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(fail(lua, "RESP version must be 2 or 3.")),
    });
    Ok(0)
}

fn sha1hex(lua: Lua) -> Outcome<i32> {
    if lua.top() != 1 {
        return Err(fail(lua, "wrong number of arguments"));
    }
    lua.give_bytes(sha1_hex(lua.pin_strings().bytes(1).unwrap_or_default()))
}

pub fn sha1_hex(bytes: &[u8]) -> [u8; 40] {
    let mut text = [0; 40];
    hex::encode_to_slice(sha1_smol::Sha1::from(bytes).digest().bytes(), &mut text)
        .expect("two digits a byte");
    text
}

fn write_log(lua: Lua) -> Outcome<i32> {
    if lua.top() < 2 {
        return Err(fail(lua, "redis.log() requires two arguments or more."));
    }
    if !lua.is_numeric(1) {
        return Err(fail(lua, "First argument must be a number (log level)."));
    }
    let level = usize::try_from(lua.number(1) as i64).ok().and_then(|level| LOG_LEVELS.get(level));
    let &(_, level) = level.ok_or_else(|| fail(lua, "Invalid log level."))?;
    let is_repeat = lua.session().loading.borrow().as_ref().is_some_and(|load| load.is_repeat);
    if log::log_enabled!(level) && !is_repeat {
        let pin = lua.pin_strings();
        let words: Vec<_> = (2..=lua.top()).filter_map(|at| pin.bytes(at)).collect();
        // A line break would let a script forge a log entry.
        let line = String::from_utf8_lossy(&words.join(&b' ')).replace(char::is_control, " ");
        log::log!(level, "{line}");
    }
    Ok(0)
}
