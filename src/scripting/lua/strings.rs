//! Borrowing the bytes of Lua strings.
#![allow(unsafe_code)]

use mlua_sys as ffi;

use super::{Index, Kind, Lua, Outcome, before_nul};

/// While this lives, the VM's allocator defers every free. A string's bytes therefore stay valid even
/// if the string is popped and collected.
pub struct StringPin<'a>(Lua<'a>);

impl<'a> Lua<'a> {
    #[inline]
    pub fn pin_strings(self) -> StringPin<'a> {
        self.shared.heap.pin();
        StringPin(self)
    }
}

impl Drop for StringPin<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.shared.heap.unpin();
    }
}

impl StringPin<'_> {
    /// Returns the string at `index`. A number is converted to a string in place.
    #[inline]
    pub fn bytes(&self, index: Index) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: the thread is live, and Lua checks `index`. Lua never moves or changes a string, and
        // its memory is not freed while `self` lives.
        unsafe {
            let start = ffi::lua_tolstring(self.0.raw, index, &mut len);
            (!start.is_null()).then(|| std::slice::from_raw_parts(start.cast(), len))
        }
    }

    /// [`StringPin::bytes`], with the error that Lua's libraries raise for another type.
    #[inline]
    pub fn check_bytes(&self, index: Index) -> Outcome<&[u8]> {
        self.bytes(index).ok_or_else(|| self.0.kind_error(index, Kind::String))
    }

    /// [`StringPin::bytes`], up to the first NUL.
    pub fn text(&self, index: Index) -> Option<&[u8]> {
        self.bytes(index).map(before_nul)
    }
}

#[cfg(test)]
mod tests {
    use super::super::State;

    #[test]
    fn a_pinned_string_survives_its_collection() {
        let state = State::new(usize::MAX, Default::default());
        let (lua, text) = (state.lua(), [b'a'; 60]);
        lua.push_bytes(text);
        let pin = lua.pin_strings();
        let bytes = pin.bytes(-1).unwrap();
        lua.pop(1);
        lua.collect_garbage();
        for byte in b'b'..=b'z' {
            lua.push_bytes([byte; 60]);
            lua.pop(1);
        }
        assert_eq!(bytes, text);
    }
}
