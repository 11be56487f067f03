//! `cjson`: the module table and its settings.
//!
//! The global module's settings outlast a script, and the VMs of all shards share them. A module
//! from `cjson.new()` keeps its own in a table, which is the first upvalue of each of its functions.

use std::ops::{Index, RangeInclusive};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::{json_decode, json_encode};
use crate::scripting::lua::{Kind, Lua, Native, Outcome, upvalue};

/// A true value in this field of its metatable makes a table an array, even when empty.
pub const ARRAY_MARK: &str = "__is_cjson_array";

#[derive(Clone, Copy)]
pub enum Setting {
    SparseAsObject,
    SparseRatio,
    SparseSafeLength,
    EncodeDepth,
    DecodeDepth,
    Precision,
    /// Remembered only: there is no buffer to keep.
    KeepBuffer,
    /// 0 refuses NaN and infinity, 1 prints them, 2 prints `null`.
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    MarkArrays,
}

#[derive(Clone, Copy)]
pub struct Settings([i32; 10]);

impl Default for Settings {
    fn default() -> Self {
        Settings([0, 2, 10, 1000, 1000, 14, 1, 0, 1, 0])
    }
}

/// The global module's settings. A script works on a copy, and publishes its changes when it ends.
pub struct SharedSettings([AtomicI32; 10]);

impl Default for SharedSettings {
    fn default() -> Self {
        SharedSettings(Settings::default().0.map(AtomicI32::new))
    }
}

impl SharedSettings {
    pub fn reset(&self) {
        self.publish(self.load(), Settings::default());
    }

    fn load(&self) -> Settings {
        Settings(self.0.each_ref().map(|value| value.load(Relaxed)))
    }

    /// Stores the settings that differ between `original` and `modified`.
    pub fn publish(&self, original: Settings, modified: Settings) {
        for (index, shared) in self.0.iter().enumerate() {
            if modified.0[index] != original.0[index] {
                shared.store(modified.0[index], Relaxed);
            }
        }
    }
}

/// Returns the global settings as the running script first read them, and with its changes.
fn get_script_settings(lua: Lua) -> [Settings; 2] {
    let session = lua.session();
    let settings = session.json.get().unwrap_or_else(|| [session.shared_json.load(); 2]);
    session.json.set(Some(settings));
    settings
}

impl Index<Setting> for Settings {
    type Output = i32;

    fn index(&self, setting: Setting) -> &i32 {
        &self.0[setting as usize]
    }
}

impl Settings {
    /// Those of the running function's module.
    pub fn current(lua: Lua) -> Settings {
        if lua.kind(upvalue(1)) != Kind::Table {
            return get_script_settings(lua)[1];
        }
        let mut settings = Settings::default();
        for (n, value) in (1..).zip(&mut settings.0) {
            lua.item(upvalue(1), n);
            if lua.kind(-1) == Kind::Number {
                *value = lua.number(-1) as i32;
            }
            lua.pop(1);
        }
        settings
    }
}

pub fn fill(lua: Lua) {
    lua.push_nil();
    fill_with_settings(lua);
}

/// Pops the module's settings, and fills the table under them.
fn fill_with_settings(lua: Lua) {
    fn define(lua: Lua, name: &str, function: impl Native) {
        lua.push_copy(-2);
        lua.push_closure(function, 1);
        lua.set_field(name);
    }
    use Setting::*;
    lua.insert(-2);
    define(lua, "encode", json_encode::encode);
    define(lua, "decode", json_decode::decode);
    define(lua, "encode_sparse_array", |lua: Lua| {
        expect_at_most(lua, 3)?;
        choice(lua, SparseAsObject, &SWITCH[..2])?;
        integer(lua, 2, SparseRatio, 0..=i32::MAX)?;
        integer(lua, 3, SparseSafeLength, 0..=i32::MAX).map(|_| 3)
    });
    define(lua, "encode_max_depth", |lua: Lua| only_integer(lua, EncodeDepth, i32::MAX));
    define(lua, "decode_max_depth", |lua: Lua| only_integer(lua, DecodeDepth, i32::MAX));
    define(lua, "encode_number_precision", |lua: Lua| only_integer(lua, Precision, 14));
    define(lua, "encode_keep_buffer", |lua: Lua| only_choice(lua, KeepBuffer, 2));
    define(lua, "encode_invalid_numbers", |lua: Lua| only_choice(lua, EncodeInvalidNumbers, 3));
    define(lua, "decode_invalid_numbers", |lua: Lua| only_choice(lua, DecodeInvalidNumbers, 2));
    define(lua, "decode_array_with_array_mt", |lua: Lua| only_choice(lua, MarkArrays, 2));
    lua.remove(-2);
    lua.define("new", |lua: Lua| {
        lua.push_table(0, 0);
        lua.push_table(0, 0);
        fill_with_settings(lua);
        lua.check_memory(0).map(|()| 1)
    });
    lua.push_json_null();
    lua.set_field("null");
    lua.define_text("_NAME", "cjson");
    lua.define_text("_VERSION", "2.1.0");
}

const SWITCH: [&str; 3] = ["off", "on", "null"];

fn store(lua: Lua, setting: Setting, value: i32) {
    if lua.kind(upvalue(1)) == Kind::Table {
        lua.push_number(value);
        lua.set_item(upvalue(1), setting as i32 + 1);
    } else {
        let [original, mut modified] = get_script_settings(lua);
        modified.0[setting as usize] = value;
        lua.session().json.set(Some([original, modified]));
    }
}

fn expect_at_most(lua: Lua, count: i32) -> Outcome {
    lua.require(lua.top() <= count, count + 1, "found too many arguments")?;
    lua.set_top(count);
    Ok(())
}

fn only_integer(lua: Lua, setting: Setting, max: i32) -> Outcome<i32> {
    expect_at_most(lua, 1)?;
    integer(lua, 1, setting, 1..=max)
}

fn only_choice(lua: Lua, setting: Setting, choices: usize) -> Outcome<i32> {
    expect_at_most(lua, 1)?;
    choice(lua, setting, &SWITCH[..choices])
}

/// Sets `setting` if the argument is given, and pushes its value.
fn integer(lua: Lua, at: i32, setting: Setting, range: RangeInclusive<i32>) -> Outcome<i32> {
    if lua.is_given(at) {
        let value = lua.check_int(at)?;
        let problem = format!("expected integer between {} and {}", range.start(), range.end());
        lua.require(range.contains(&value), 1, &problem)?;
        store(lua, setting, value);
    }
    lua.give(Settings::current(lua)[setting])
}

/// As `integer`, for a first argument that is a boolean or one of `names`.
fn choice(lua: Lua, setting: Setting, names: &[&str]) -> Outcome<i32> {
    if lua.kind(1) == Kind::Boolean {
        store(lua, setting, lua.is_true(1).into());
    } else if lua.is_given(1) {
        let pin = lua.pin_strings();
        let name = String::from_utf8_lossy(pin.check_bytes(1)?);
        let invalid = || lua.argument_error(1, &format!("invalid option '{name}'"));
        let value = names.iter().position(|known| *known == name).ok_or_else(invalid)?;
        store(lua, setting, value as i32);
    }
    match Settings::current(lua)[setting] {
        2 => lua.push_bytes(SWITCH[2]),
        value => lua.push_bool(value == 1),
    }
    Ok(1)
}
