//! A script's result, or its error, as a reply.

use super::from_resp::COUNTED;
use super::lua::{Kind, Lua, MAX_NESTING, truncate};
use crate::resp::{Error, Protocol, Reply};

/// The error that a script ended with.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// Whether it is a command's error, which the statistics have counted already.
    pub is_counted: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { error, is_counted: false }
    }
}

/// Reads the value on top as an error.
pub fn failure(lua: Lua) -> Failure {
    let text = match lua.kind(-1) {
        Kind::Table => return table_failure(lua),
        Kind::String | Kind::Number => lua.pin_strings().text(-1).unwrap_or_default().to_vec(),
        Kind::Nil => b"nil".to_vec(),
        Kind::Boolean => lua.is_true(-1).to_string().into_bytes(),
        kind => format!("{}: {:#x}", kind.name(), lua.address(-1)).into_bytes(),
    };
    Error::join(&[b"ERR ", &text]).into()
}

fn table_failure(lua: Lua) -> Failure {
    lua.field(-1, "err");
    let error = Error::join(&[lua.pin_strings().text(-1).unwrap_or(b"ERR unknown error")]);
    let is_counted = lua.field(-2, COUNTED) == Kind::Boolean && lua.is_true(-1);
    lua.pop(2);
    Failure { error, is_counted }
}

/// Writes the value on top, unless it is an error table.
#[inline]
pub fn write(lua: Lua, reply: &mut Reply) -> Result<(), Failure> {
    let max_len = reply.len() + lua.limit_bytes();
    Writer { lua, reply, max_len, is_cut_short: false }.value(0)
}

struct Writer<'a> {
    lua: Lua<'a>,
    reply: &'a mut Reply,
    /// Tables that share their parts can stand for a reply of any size.
    max_len: usize,
    is_cut_short: bool,
}

impl Writer<'_> {
    #[inline]
    fn value(&mut self, depth: usize) -> Result<(), Failure> {
        let lua = self.lua;
        match lua.kind(-1) {
            Kind::String => self.reply.bulk(lua.pin_strings().bytes(-1).unwrap_or_default()),
            Kind::Number => self.reply.integer(truncate(lua.number(-1))),
            Kind::Boolean if lua.session().protocol.get() == Protocol::Resp3 => {
                self.reply.boolean(lua.is_true(-1));
            }
            Kind::Boolean if lua.is_true(-1) => self.reply.count(1),
            Kind::Table => return self.table(depth),
            _ => self.reply.null(),
        }
        Ok(())
    }

    /// Writes and pops a member of an aggregate.
    fn member(&mut self, depth: usize) {
        if depth > MAX_NESTING || self.reply.len() > self.max_len || !self.lua.reserve(8) {
            self.is_cut_short = true;
            self.reply.error(&Error::new("ERR reached lua stack limit"));
        } else if let Err(failure) = self.value(depth) {
            self.reply.error(&failure.error);
        }
        self.lua.pop(1);
    }

    fn table(&mut self, depth: usize) -> Result<(), Failure> {
        let (lua, table) = (self.lua, self.lua.top());
        if self.is_short_list(table) || !self.tagged(table, depth)? {
            let open = self.reply.open();
            let mut len = 0;
            while !self.is_cut_short {
                lua.item(table, len + 1);
                if lua.kind(-1) == Kind::Nil {
                    break;
                }
                self.member(depth + 1);
                len += 1;
            }
            self.reply.close(open, Reply::array, len as usize);
        }
        lua.set_top(table);
        Ok(())
    }

    /// The usual result is a few items, and walking them is quicker than looking up every tag.
    fn is_short_list(&self, table: i32) -> bool {
        let lua = self.lua;
        lua.push_nil();
        for _ in 0..6 {
            if !lua.next(table) {
                return true;
            }
            lua.pop(1);
            if lua.kind(-1) == Kind::String {
                break;
            }
        }
        lua.pop(1);
        false
    }

    /// Writes a table that names its own type, and says whether it did.
    fn tagged(&mut self, table: i32, depth: usize) -> Result<bool, Failure> {
        let lua = self.lua;
        let has = |tag, kind| {
            lua.set_top(table);
            lua.field(table, tag) == kind
        };
        if has("err", Kind::String) {
            lua.pop(1);
            return Err(table_failure(lua));
        } else if has("ok", Kind::String) {
            self.reply.status(lua.pin_strings().text(-1).unwrap_or_default());
        } else if has("double", Kind::Number) {
            self.reply.double(lua.number(-1));
        } else if has("big_number", Kind::String) {
            let pin = lua.pin_strings();
            let digits = pin.bytes(-1).unwrap_or_default().iter();
            let digits =
                digits.map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
            self.reply.big_number(&digits.collect::<Vec<_>>());
        } else if has("verbatim_string", Kind::Table)
            && lua.field(-1, "format") == Kind::String
            && lua.field(-2, "string") == Kind::String
        {
            let pin = lua.pin_strings();
            let name = pin.text(-2).unwrap_or_default();
            let format = std::array::from_fn(|at| name.get(at).copied().unwrap_or(b' '));
            self.reply.verbatim(&format, lua.pin_strings().bytes(-1).unwrap_or_default());
        } else if has("map", Kind::Table) {
            self.entries(Reply::map, true, depth);
        } else if has("set", Kind::Table) {
            self.entries(Reply::set, false, depth);
        } else {
            lua.set_top(table);
            return Ok(false);
        }
        Ok(true)
    }

    fn entries(&mut self, shape: fn(&mut Reply, usize), with_values: bool, depth: usize) {
        let (lua, open) = (self.lua, self.reply.open());
        let mut len = 0;
        lua.push_nil();
        while !self.is_cut_short && lua.next(-2) {
            lua.push_copy(-2);
            self.member(depth + 1);
            if with_values {
                self.member(depth + 1)
            } else {
                lua.pop(1)
            }
            len += 1;
        }
        self.reply.close(open, shape, len);
    }
}
