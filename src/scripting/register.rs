//! `redis.register_function`, which a library's top level calls.

use std::collections::BTreeMap;
use std::time::Instant;

use super::api::fail;
use super::flags::{BAD_NAME, Flags, valid_name};
use super::lua::{Index, Kind, Lua, Outcome};

/// A library whose top level is running.
pub struct Loading {
    pub deadline: Option<Instant>,
    /// Whether another VM has run it already, and logged what it had to say.
    pub is_repeat: bool,
    /// By name in lower case.
    pub functions: BTreeMap<String, Registration>,
}

impl Loading {
    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}

pub struct Registration {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    /// The callback's item in the VM's registry.
    pub callback: i32,
}

/// The arguments, in either form. The callback is left at index 2.
#[derive(Default)]
struct Request {
    name: Vec<u8>,
    description: Option<Vec<u8>>,
    flags: Flags,
}

type Checked<T> = Result<T, &'static str>;

pub fn register_function(lua: Lua) -> Outcome<i32> {
    register(lua).map(|()| 0).map_err(|message| fail(lua, message))
}

fn register(lua: Lua) -> Checked<()> {
    let mut loading = lua.session().loading.borrow_mut();
    let loading = loading
        .as_mut()
        .ok_or("redis.register_function can only be called on FUNCTION LOAD command")?;
    let Request { name, description, flags } = match lua.top() {
        1 => named_arguments(lua)?,
        2 => positional_arguments(lua)?,
        _ => return Err("wrong number of arguments to redis.register_function"),
    };
    let name = valid_name(&name).ok_or(BAD_NAME)?;
    let key = name.to_ascii_lowercase();
    if loading.functions.contains_key(&key) {
        return Err("Function already exists in the library");
    }
    lua.push_copy(2);
    loading.functions.insert(key, Registration { name, description, flags, callback: lua.keep() });
    Ok(())
}

fn positional_arguments(lua: Lua) -> Checked<Request> {
    let pin = lua.pin_strings();
    let name = pin.bytes(1).ok_or("first argument to redis.register_function must be a string")?;
    if lua.kind(2) != Kind::Function {
        return Err("second argument to redis.register_function must be a function");
    }
    Ok(Request { name: name.to_vec(), ..Request::default() })
}

fn named_arguments(lua: Lua) -> Checked<Request> {
    if lua.kind(1) != Kind::Table {
        return Err("calling redis.register_function with a single argument is only applicable \
                    to Lua table (representing named arguments).");
    }
    let (mut request, mut name) = (Request::default(), None);
    let value = |wrong| lua.pin_strings().bytes(-1).map(<[u8]>::to_vec).ok_or(wrong);
    lua.set_top(3);
    while lua.next(1) {
        let pin = lua.pin_strings();
        let key = pin
            .text(-2)
            .ok_or("named argument key given to redis.register_function is not a string")?;
        match &key.to_ascii_lowercase()[..] {
            b"function_name" => {
                name = Some(value(
                    "function_name argument given to redis.register_function must be a string",
                )?)
            }
            b"description" => {
                request.description = Some(value(
                    "description argument given to redis.register_function must be a string",
                )?)
            }
            b"callback" if lua.kind(-1) == Kind::Function => {
                lua.push_copy(-1);
                lua.replace(2);
            }
            b"callback" => {
                return Err(
                    "callback argument given to redis.register_function must be a function",
                );
            }
            b"flags" => request.flags = read_flags(lua, lua.top())?,
            _ => return Err("unknown argument given to redis.register_function"),
        }
        lua.set_top(3);
    }
    request.name = name.ok_or("redis.register_function must get a function name argument")?;
    if lua.kind(2) != Kind::Function {
        return Err("redis.register_function must get a callback argument");
    }
    Ok(request)
}

fn read_flags(lua: Lua, list: Index) -> Checked<Flags> {
    if lua.kind(list) != Kind::Table {
        return Err(
            "flags argument to redis.register_function must be a table representing function flags",
        );
    }
    let mut flags = Flags::empty();
    for n in 1.. {
        lua.item(list, n);
        if lua.kind(-1) == Kind::Nil {
            break;
        }
        let flag =
            lua.pin_strings().text(-1).and_then(|name| Flags::named(&name.to_ascii_lowercase()));
        flags |= flag.ok_or("unknown flag given")?;
        lua.pop(1);
    }
    Ok(flags)
}
