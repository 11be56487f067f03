//! The libraries that Redis adds to Lua, with the same results and error messages.

mod bit;
pub mod json;
mod json_decode;
mod json_encode;
mod msgpack;
pub mod random;
mod structs;

use super::lua::Lua;

/// Fills the table on top of the stack.
pub type Fill = fn(Lua);

pub const ALL: [(&str, Fill); 4] = [
    ("bit", bit::fill),
    ("cjson", json::fill),
    ("cmsgpack", msgpack::fill),
    ("struct", structs::fill),
];
