//! `cmsgpack`. Like the original it knows no binary or extension types.

use crate::scripting::lua::{Kind, Lua, MAX_NESTING, Outcome, exact_integer};

/// A table nested deeper is packed as nil, which is how cycles end.
const MAX_PACKED_DEPTH: usize = 16;

pub fn fill(lua: Lua) {
    lua.define("pack", pack);
    lua.define("unpack", |lua: Lua| unpack(lua, 0, 0));
    lua.define("unpack_one", |lua: Lua| unpack(lua, 1, lua.int_or(2, 0)?));
    lua.define("unpack_limit", |lua: Lua| unpack(lua, lua.check_int(2)?, lua.int_or(3, 0)?));
    lua.define_text("_NAME", "cmsgpack");
    lua.define_text("_VERSION", "lua-cmsgpack 0.4.0");
}

fn pack(lua: Lua) -> Outcome<i32> {
    lua.require(lua.top() > 0, 0, "MessagePack pack needs input.")?;
    let has_room = lua.reserve(MAX_PACKED_DEPTH as i32 * 3 + 8);
    lua.require(has_room, 0, "Too many arguments for MessagePack pack.")?;
    let mut packer = Packer { lua, out: Vec::with_capacity(256) };
    for at in 1..=lua.top() {
        lua.push_copy(at);
        packer.value(0)?;
    }
    lua.give_bytes(packer.out)
}

struct Packer<'a> {
    lua: Lua<'a>,
    out: Vec<u8>,
}

impl Packer<'_> {
    /// Writes a type byte and the low `width` bytes of `value`.
    fn put(&mut self, tag: u8, value: u64, width: usize) {
        self.out.push(tag);
        self.out.extend_from_slice(&value.to_be_bytes()[8 - width..]);
    }

    /// Writes and pops the value on top.
    fn value(&mut self, depth: usize) -> Outcome {
        let lua = self.lua;
        match lua.kind(-1) {
            Kind::String => {
                let pin = lua.pin_strings();
                let bytes = pin.bytes(-1).unwrap_or_default();
                match bytes.len() {
                    len @ 0..32 => self.out.push(0xa0 | len as u8),
                    len @ 32..256 => self.put(0xd9, len as u64, 1),
                    len => self.long_header(0xda, len),
                }
                self.out.extend_from_slice(bytes);
            }
            Kind::Number => self.number(lua.number(-1)),
            Kind::Boolean => self.out.push(0xc2 + u8::from(lua.is_true(-1))),
            Kind::Table if depth < MAX_PACKED_DEPTH => self.table(depth + 1)?,
            _ => self.out.push(0xc0),
        }
        lua.pop(1);
        lua.check_memory(self.out.len())
    }

    /// `tag` is for a 16-bit length, and the next for a 32-bit one.
    fn long_header(&mut self, tag: u8, len: usize) {
        if len <= 0xffff { self.put(tag, len as u64, 2) } else { self.put(tag + 1, len as u64, 4) }
    }

    fn number(&mut self, number: f64) {
        match exact_integer(number) {
            Some(integer @ -32..128) => self.out.push(integer as u8),
            Some(integer) => {
                let (tag, bits) = match integer {
                    0.. => (0xcc, 64 - integer.leading_zeros()),
                    _ => (0xd0, 65 - integer.leading_ones()),
                };
                let width = bits.div_ceil(8).next_power_of_two();
                self.put(tag + width.ilog2() as u8, integer as u64, width as usize);
            }
            None if f64::from(number as f32) == number => {
                self.put(0xca, (number as f32).to_bits().into(), 4)
            }
            None => self.put(0xcb, number.to_bits(), 8),
        }
    }

    fn table(&mut self, depth: usize) -> Outcome {
        let lua = self.lua;
        let (mut count, mut highest) = (0, Some(0));
        lua.push_nil();
        while lua.next(-2) {
            let key =
                (lua.kind(-2) == Kind::Number).then(|| exact_integer(lua.number(-2))).flatten();
            highest = highest.zip(key.filter(|&key| key > 0)).map(|(high, key)| key.max(high));
            count += 1;
            lua.pop(1);
        }
        let is_array = highest == Some(count as i64);
        let (short_tag, long_tag) = if is_array { (0x90, 0xdc) } else { (0x80, 0xde) };
        if count < 16 {
            self.out.push(short_tag | count as u8)
        } else {
            self.long_header(long_tag, count)
        }
        if is_array {
            return (1..=count as i32).try_for_each(|n| {
                lua.item(-1, n);
                self.value(depth)
            });
        }
        lua.push_nil();
        while lua.next(-2) {
            lua.push_copy(-2);
            self.value(depth)?;
            self.value(depth)?;
        }
        Ok(())
    }
}

/// With no limit and no offset, gives every value. Otherwise gives the next offset first.
fn unpack(lua: Lua, limit: i32, offset: i32) -> Outcome<i32> {
    let pin = lua.pin_strings();
    let input = pin.check_bytes(1)?;
    let len = input.len();
    if offset < 0 || limit < 0 {
        return Err(lua.error(format!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        )));
    }
    let past_end = || lua.error(format!("Start offset {offset} greater than input length {len}."));
    let mut unpacker = Unpacker { lua, rest: input.get(offset as usize..).ok_or_else(past_end)? };
    let wants_all = limit == 0 && offset == 0;
    lua.set_top(1);
    while !unpacker.rest.is_empty() && (wants_all || lua.top() <= limit) {
        if !lua.reserve(8) {
            return Err(lua.error("stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)"));
        }
        unpacker.value(0)?;
    }
    if !wants_all {
        lua.push_number(if unpacker.rest.is_empty() {
            -1.0
        } else {
            (len - unpacker.rest.len()) as f64
        });
        lua.insert(2);
    }
    Ok(lua.top() - 1)
}

struct Unpacker<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    #[inline]
    fn take(&mut self, len: u64) -> Outcome<&'a [u8]> {
        self.rest.split_off(..len as usize).ok_or_else(|| self.lua.error("Missing bytes in input."))
    }

    #[inline]
    fn unsigned(&mut self, width: u64) -> Outcome<u64> {
        Ok(self.take(width)?.iter().fold(0, |sum, &byte| (sum << 8) | u64::from(byte)))
    }

    fn value(&mut self, depth: usize) -> Outcome {
        let (lua, tag) = (self.lua, self.take(1)?[0]);
        match tag {
            0..0x80 | 0xe0.. => lua.push_number(tag as i8),
            0x80..0xa0 => self.table(tag >= 0x90, u64::from(tag & 15), depth)?,
            0xa0..0xc0 => lua.push_bytes(self.take(u64::from(tag & 31))?),
            0xc0 => lua.push_nil(),
            0xc2 | 0xc3 => lua.push_bool(tag == 0xc3),
            0xca => lua.push_number(f32::from_bits(self.unsigned(4)? as u32)),
            0xcb => lua.push_number(f64::from_bits(self.unsigned(8)?)),
            0xcc..=0xcf => lua.push_number(self.unsigned(1 << (tag - 0xcc))? as i64 as f64),
            0xd0..=0xd3 => {
                let width = 1 << (tag - 0xd0);
                let unused_bits = 64 - 8 * width;
                lua.push_number(
                    ((self.unsigned(width)? << unused_bits) as i64 >> unused_bits) as f64,
                );
            }
            0xd9..=0xdb => {
                let len = self.unsigned(1 << (tag - 0xd9))?;
                lua.push_bytes(self.take(len)?);
            }
            0xdc..=0xdf => {
                let len = self.unsigned(2 << (tag & 1))?;
                self.table(tag < 0xde, len, depth)?;
            }
            _ => return Err(lua.error("Bad data format in input.")),
        }
        lua.check_memory(0)
    }

    fn table(&mut self, is_array: bool, len: u64, depth: usize) -> Outcome {
        let lua = self.lua;
        if depth >= MAX_NESTING || !lua.reserve(8) {
            return Err(lua.error("stack overflow (in function mp_decode_to_lua_array)"));
        }
        lua.push_table(0, 0);
        for n in 1..=len {
            self.value(depth + 1)?;
            if is_array {
                lua.set_item(-2, n as i32);
                continue;
            }
            self.value(depth + 1)?;
            match lua.kind(-2) {
                Kind::Nil => return Err(lua.error("table index is nil")),
                Kind::Number if lua.number(-2).is_nan() => {
                    return Err(lua.error("table index is NaN"));
                }
                _ => lua.set(-3),
            }
        }
        Ok(())
    }
}
