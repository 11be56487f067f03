//! `cjson.encode`.

use std::io::Write;

use super::json::{ARRAY_MARK, Setting, Settings};
use crate::scripting::lua::{Index, Kind, Lua, MAX_NESTING, Outcome, Raised, short_integer};

pub fn encode(lua: Lua) -> Outcome<i32> {
    lua.require(lua.top() == 1, 1, "expected 1 argument")?;
    let mut encoder =
        Encoder { lua, settings: Settings::current(lua), out: Vec::with_capacity(256) };
    encoder.value(0)?;
    lua.give_bytes(encoder.out)
}

struct Encoder<'a> {
    lua: Lua<'a>,
    settings: Settings,
    out: Vec<u8>,
}

impl Encoder<'_> {
    fn refuse(&self, at: Index, reason: &str) -> Raised {
        self.lua.error(format!("Cannot serialise {}: {reason}", self.lua.kind(at).name()))
    }

    /// Writes and pops the value on top.
    fn value(&mut self, depth: usize) -> Outcome {
        let lua = self.lua;
        match lua.kind(-1) {
            Kind::String => self.string(-1),
            Kind::Number => self.number(-1)?,
            Kind::Boolean if lua.is_true(-1) => self.out.extend_from_slice(b"true"),
            Kind::Boolean => self.out.extend_from_slice(b"false"),
            Kind::Nil | Kind::JsonNull => self.out.extend_from_slice(b"null"),
            Kind::Table => self.table(depth + 1)?,
            _ => return Err(self.refuse(-1, "type not supported")),
        }
        lua.pop(1);
        lua.check_memory(self.out.len())
    }

    fn string(&mut self, at: Index) {
        let pin = self.lua.pin_strings();
        let mut rest = pin.bytes(at).unwrap_or_default();
        self.out.push(b'"');
        let is_special = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        while let Some(plain) = rest.iter().position(is_special) {
            self.out.extend_from_slice(&rest[..plain]);
            let byte = rest[plain];
            match b"\"\\/\x08\t\n\x0c\r".iter().position(|&special| special == byte) {
                Some(which) => self.out.extend_from_slice(&[b'\\', b"\"\\/btnfr"[which]]),
                None => _ = write!(self.out, "\\u{byte:04x}"),
            }
            rest = &rest[plain + 1..];
        }
        self.out.extend_from_slice(rest);
        self.out.push(b'"');
    }

    fn number(&mut self, at: Index) -> Outcome {
        let (number, precision) = (self.lua.number(at), self.settings[Setting::Precision]);
        if let Some(integer) = short_integer(number).filter(|_| precision == 14) {
            self.out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
            return Ok(());
        }
        let text = match self.settings[Setting::EncodeInvalidNumbers] {
            _ if number.is_finite() => general_format(number, precision),
            0 => return Err(self.refuse(at, "must not be NaN or Inf")),
            1 => number.to_string().to_lowercase(),
            _ => "null".into(),
        };
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    fn table(&mut self, depth: usize) -> Outcome {
        let lua = self.lua;
        if depth > MAX_NESTING.min(self.settings[Setting::EncodeDepth] as usize) || !lua.reserve(8)
        {
            return Err(lua.error(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let Some(len) = self.array_len()? else { return self.object(depth) };
        self.out.push(b'[');
        for n in 1..=len {
            if n > 1 {
                self.out.push(b',');
            }
            lua.item(-1, n);
            self.value(depth)?;
        }
        self.out.push(b']');
        Ok(())
    }

    /// The length of the table on top, if it is to be an array.
    fn array_len(&self) -> Outcome<Option<i32>> {
        let (lua, table) = (self.lua, self.lua.top());
        let is_marked =
            lua.metatable(table) && lua.field(-1, ARRAY_MARK) != Kind::Nil && lua.is_true(-1);
        lua.set_top(table);
        if is_marked {
            return Ok(Some(lua.len(table) as i32));
        }
        let (mut len, mut count) = (0, 0i64);
        lua.push_nil();
        while lua.next(table) {
            let key = if lua.kind(-2) == Kind::Number { lua.number(-2) } else { 0.0 };
            if key < 1.0 || key.fract() != 0.0 {
                lua.pop(2);
                return Ok(None);
            }
            (len, count) = (len.max(key as i32), count + 1);
            lua.pop(1);
        }
        let ratio = i64::from(self.settings[Setting::SparseRatio]);
        let is_sparse = ratio > 0
            && i64::from(len) > count * ratio
            && len > self.settings[Setting::SparseSafeLength];
        if is_sparse && self.settings[Setting::SparseAsObject] == 0 {
            return Err(self.refuse(table, "excessively sparse array"));
        }
        Ok((len > 0 && !is_sparse).then_some(len))
    }

    fn object(&mut self, depth: usize) -> Outcome {
        let lua = self.lua;
        self.out.push(b'{');
        let start = self.out.len();
        lua.push_nil();
        while lua.next(-2) {
            if self.out.len() > start {
                self.out.push(b',');
            }
            match lua.kind(-2) {
                Kind::String => self.string(-2),
                Kind::Number => {
                    self.out.push(b'"');
                    self.number(-2)?;
                    self.out.push(b'"');
                }
                _ => return Err(self.refuse(-2, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }
}

/// C's `%.*g`, for a finite number.
fn general_format(number: f64, precision: i32) -> String {
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    let scientific = format!("{number:.*e}", precision as usize - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    if (-4..precision).contains(&exponent) {
        trimmed(&format!("{number:.*}", (precision - 1 - exponent) as usize)).into()
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}
