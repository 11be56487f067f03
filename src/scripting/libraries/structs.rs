//! `struct`: packing values into binary records, with the sizes of a 64-bit C compiler.

use crate::scripting::lua::{Lua, Outcome, before_nul};

const MAX_INTEGER_BYTES: usize = 32;

pub fn fill(lua: Lua) {
    lua.define("pack", pack);
    lua.define("unpack", unpack);
    lua.define("size", size);
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A string of the field's size; with size zero, of any size.
    Characters,
    /// A string that ends with a NUL.
    Terminated,
}

struct Field {
    shape: Shape,
    size: usize,
}

/// Walks the format, which is the first argument.
struct Format<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(lua: Lua<'a>, pin: &'a crate::scripting::lua::StringPin) -> Outcome<Self> {
        let rest = before_nul(pin.check_bytes(1)?);
        Ok(Format { lua, rest, is_big_endian: cfg!(target_endian = "big"), alignment: 1 })
    }

    fn number_or(&mut self, default: usize) -> Outcome<usize> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = String::from_utf8_lossy(self.rest.split_off(..len).unwrap_or_default());
        match digits.parse::<i32>() {
            Ok(number) => Ok(number as usize),
            Err(_) if len == 0 => Ok(default),
            Err(_) => Err(self.lua.error("integral size overflow")),
        }
    }

    fn next(&mut self) -> Outcome<Option<Field>> {
        while let Some(&letter) = self.rest.split_off_first() {
            let integer = if letter.is_ascii_lowercase() { Shape::Signed } else { Shape::Unsigned };
            let (shape, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number_or(4)? {
                    size @ ..=MAX_INTEGER_BYTES => (integer, size),
                    size => {
                        return Err(self.lua.error(format!(
                            "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                        )));
                    }
                },
                b'f' => (Shape::Float, 4),
                b'd' => (Shape::Float, 8),
                b'x' => (Shape::Padding, 1),
                b'c' => (Shape::Characters, self.number_or(1)?),
                b's' => (Shape::Terminated, 0),
                _ => {
                    self.control(letter)?;
                    continue;
                }
            };
            return Ok(Some(Field { shape, size }));
        }
        Ok(None)
    }

    fn control(&mut self, letter: u8) -> Outcome {
        match letter {
            b' ' => {}
            b'>' | b'<' => self.is_big_endian = letter == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => {
                    return Err(self.lua.error(format!("alignment {other} is not a power of 2")));
                }
            },
            _ => {
                return Err(self.lua.argument_error(
                    1,
                    &format!("invalid format option '{}'", char::from(letter)),
                ));
            }
        }
        Ok(())
    }

    /// Where `field` starts if the record so far ends at `offset`. Odd sizes are masked as if they
    /// were powers of two, which is what the original does.
    fn aligned(&self, field: &Field, offset: usize) -> usize {
        if field.size == 0 || field.shape == Shape::Characters {
            return offset;
        }
        let unit = field.size.min(self.alignment);
        offset + ((unit - (offset & (unit - 1))) & (unit - 1))
    }
}

fn pack(lua: Lua) -> Outcome<i32> {
    let pin = lua.pin_strings();
    let (mut format, mut out) = (Format::new(lua, &pin)?, Vec::new());
    let mut at = 1;
    // The original reports the first missing argument as nil.
    lua.push_nil();
    while let Some(field) = format.next()? {
        let start = format.aligned(&field, out.len());
        out.resize(start, 0);
        at += i32::from(field.shape != Shape::Padding);
        match field.shape {
            Shape::Padding => out.push(0),
            Shape::Characters | Shape::Terminated => {
                let bytes = pin.check_bytes(at)?;
                lua.require(bytes.len() >= field.size, at + 1, "string too short")?;
                out.extend_from_slice(if field.size == 0 { bytes } else { &bytes[..field.size] });
                out.extend((field.shape == Shape::Terminated).then_some(0));
            }
            shape => {
                let number = lua.check_number(at)?;
                let bits = match shape {
                    Shape::Float if field.size == 4 => (number as f32).to_bits().into(),
                    Shape::Float => number.to_bits(),
                    _ if number < 0.0 => number as i64 as u64,
                    // What C's conversion gives on x86-64, where Rust's would saturate.
                    _ if number >= u64::MAX as f64 => 0,
                    _ => number as u64,
                };
                out.extend_from_slice(&bits.to_le_bytes());
                out.resize(start + field.size, 0);
                if format.is_big_endian {
                    out[start..].reverse();
                }
            }
        }
        lua.check_memory(out.len())?;
    }
    lua.give_bytes(out)
}

fn read_number(bytes: &[u8], shape: Shape, is_big_endian: bool) -> f64 {
    let append = |sum: u64, &byte: &u8| (sum << 8) | u64::from(byte);
    let bits =
        if is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
    let unused_bits = 64 - 8 * bytes.len().clamp(1, 8);
    match shape {
        Shape::Float if bytes.len() == 4 => f32::from_bits(bits as u32).into(),
        Shape::Float => f64::from_bits(bits),
        Shape::Signed => ((bits << unused_bits) as i64 >> unused_bits) as f64,
        _ => bits as f64,
    }
}

/// Gives the values, and then the position after them.
fn unpack(lua: Lua) -> Outcome<i32> {
    const TOO_SHORT: &str = "data string too short";
    let pin = lua.pin_strings();
    let (mut format, data, start) =
        (Format::new(lua, &pin)?, pin.check_bytes(2)?, lua.int_or(3, 1)?);
    lua.require(start != 0, 3, "offset must be 1 or greater")?;
    lua.require(start > 0, 2, TOO_SHORT)?;
    let mut offset = start as usize - 1;
    lua.set_top(2);
    while let Some(field) = format.next()? {
        offset = format.aligned(&field, offset);
        let rest = data.get(offset..).ok_or_else(|| lua.argument_error(2, TOO_SHORT))?;
        if !lua.reserve(8) {
            return Err(lua.error("stack overflow (too many results)"));
        }
        let size = match field.shape {
            Shape::Terminated => {
                1 + memchr::memchr(0, rest).ok_or_else(|| lua.error("unfinished string in data"))?
            }
            Shape::Characters if field.size == 0 => pop_size(lua)?,
            _ => field.size,
        };
        let bytes = rest.get(..size).ok_or_else(|| lua.argument_error(2, TOO_SHORT))?;
        match field.shape {
            Shape::Padding => {}
            Shape::Characters => lua.push_bytes(bytes),
            Shape::Terminated => lua.push_bytes(&bytes[..size - 1]),
            shape => lua.push_number(read_number(bytes, shape, format.is_big_endian)),
        }
        offset += size;
    }
    lua.push_number(offset as f64 + 1.0);
    lua.check_memory(0).map(|()| lua.top() - 2)
}

/// `c0` takes its size from the value before it.
fn pop_size(lua: Lua) -> Outcome<usize> {
    if lua.top() == 2 || !lua.is_numeric(-1) {
        return Err(lua.error("format 'c0' needs a previous size"));
    }
    let size = lua.number(-1) as i64 as usize;
    lua.pop(1);
    Ok(size)
}

fn size(lua: Lua) -> Outcome<i32> {
    let pin = lua.pin_strings();
    let (mut format, mut total) = (Format::new(lua, &pin)?, 0);
    while let Some(field) = format.next()? {
        lua.require(field.shape != Shape::Terminated, 1, "option 's' has no fixed size")?;
        lua.require(
            (field.shape, field.size) != (Shape::Characters, 0),
            1,
            "option 'c0' has no fixed size",
        )?;
        total = format.aligned(&field, total) + field.size;
    }
    lua.give(total as f64)
}
