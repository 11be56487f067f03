//! Owning a Lua state, and the crossings between Lua and Rust.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::{self, NonNull};

use mlua_sys as ffi;

use super::heap::Heap;
use super::{Lua, Native, Outcome, Raised, upvalue};
use crate::scripting::host::Host;
use crate::scripting::session::Session;

/// What every thread of a state reaches through its allocator's argument.
pub(super) struct Shared {
    pub heap: Heap,
    host: Cell<Option<NonNull<dyn Host>>>,
    session: Session,
}

pub struct State {
    raw: *mut ffi::lua_State,
    shared: *mut Shared,
}

// SAFETY: a Lua state has no tie to a thread, and `host` is set only while the state is borrowed.
unsafe impl Send for State {}

impl State {
    /// A state with the base, table, string, math and os libraries, not yet sandboxed.
    pub fn new(limit_bytes: usize, session: Session) -> State {
        let heap = Heap::new(limit_bytes);
        let shared = Box::into_raw(Box::new(Shared { heap, host: Cell::new(None), session }));
        let libraries: [ffi::lua_CFunction; 5] = [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
            ffi::luaopen_os,
        ];
        // SAFETY: `shared` outlives the state, and nothing here fails, as no allocation is refused.
        unsafe {
            let raw = ffi::lua_newstate(allocate, shared.cast());
            for open in libraries {
                ffi::lua_pushcfunction(raw, open);
                ffi::lua_call(raw, 0, 0);
            }
            State { raw, shared }
        }
    }

    pub fn lua(&self) -> Lua<'_> {
        // SAFETY: the state and `shared` live as long as `self`.
        unsafe { Lua::new(self.raw, &*self.shared) }
    }

    /// Runs `work`, during which native functions can reach `host`.
    #[inline]
    pub fn with_host<T>(&mut self, host: &mut dyn Host, work: impl FnOnce(Lua) -> T) -> T {
        let lua = self.lua();
        // SAFETY: only the lifetime changes, and the pointer is withdrawn before the borrow ends.
        let host: NonNull<dyn Host> = unsafe { mem::transmute(NonNull::from(host)) };
        lua.shared.host.set(Some(host));
        let result = work(lua);
        lua.shared.host.set(None);
        result
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: both are owned, and the state is closed before its allocator goes.
        unsafe {
            ffi::lua_close(self.raw);
            drop(Box::from_raw(self.shared));
        }
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: Lua passes back the pointer given to `lua_newstate`, and each block's true size.
    unsafe { (*shared.cast::<Shared>()).heap.resize(block.cast(), old, new).cast() }
}

/// Hashes a long string for Lua's string table; see `string_hash.h`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rutile_hash_lua_string(bytes: *const u8, length: usize) -> u32 {
    // SAFETY: Lua passes `length` readable bytes.
    xxhash_rust::xxh3::xxh3_64(unsafe { std::slice::from_raw_parts(bytes, length) }) as u32
}

/// Runs `F` for Lua, and raises its error from a frame that owns nothing.
#[inline]
unsafe fn enter<F: Native>(raw: *mut ffi::lua_State) -> c_int {
    const { assert!(size_of::<F>() == 0, "a native function captures nothing") };
    // SAFETY: `raw` is a thread of a `State`, and `F` is a `Copy` type with one value.
    unsafe {
        let mut shared = ptr::null_mut();
        ffi::lua_getallocf(raw, &mut shared);
        let lua = Lua::new(raw, &*shared.cast::<Shared>());
        lua.shared.heap.may_refuse.set(false);
        let outcome = mem::zeroed::<F>()(lua);
        lua.shared.heap.may_refuse.set(true);
        match outcome {
            Ok(results) => results,
            Err(Raised) => ffi::lua_error(raw),
        }
    }
}

unsafe extern "C-unwind" fn native<F: Native>(raw: *mut ffi::lua_State) -> c_int {
    // SAFETY: only Lua calls this.
    unsafe { enter::<F>(raw) }
}

unsafe extern "C-unwind" fn guarded<F: Native>(raw: *mut ffi::lua_State) -> c_int {
    // SAFETY: only Lua calls this, and the guarded function runs in a frame that owns nothing.
    unsafe {
        match enter::<F>(raw) {
            0 => ffi::lua_tocfunction(raw, upvalue(1)).map_or(0, |original| original(raw)),
            results => results,
        }
    }
}

unsafe extern "C-unwind" fn hook<F: Native>(raw: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: only Lua calls this, and a hook may raise errors.
    unsafe { enter::<F>(raw) };
}

impl<'a> Lua<'a> {
    #[inline]
    pub fn session(self) -> &'a Session {
        &self.shared.session
    }

    /// Lends the host to `work`, if a script is running.
    #[inline]
    pub fn host<T>(self, work: impl FnOnce(&mut dyn Host) -> T) -> Option<T> {
        let mut host = self.shared.host.take()?;
        // SAFETY: `with_host` holds the borrow, and taking the pointer makes this its only user.
        let result = work(unsafe { host.as_mut() });
        self.shared.host.set(Some(host));
        Some(result)
    }

    /// Replaces the top `upvalues` values with a function that holds them.
    pub fn push_closure<F: Native>(self, _: F, upvalues: i32) {
        // SAFETY: see the module's contract.
        unsafe { ffi::lua_pushcclosure(self.raw, native::<F>, upvalues) }
    }

    /// Puts a guard in front of the function in field `name` of the table on top: one of Lua's own
    /// that has no upvalues. Unless the guard gives results, that function then runs in its frame.
    pub fn guard<F: Native>(self, name: &str, _: F) {
        self.field(-1, name);
        // SAFETY: see the module's contract.
        unsafe { ffi::lua_pushcclosure(self.raw, guarded::<F>, 1) };
        self.set_field(name);
    }

    /// Calls `F` every so many instructions of this thread and the coroutines it goes on to make.
    pub fn set_hook<F: Native>(self, _: F, instructions: i32) {
        // SAFETY: a hook may be set at any time.
        unsafe { ffi::lua_sethook(self.raw, Some(hook::<F>), ffi::LUA_MASKCOUNT, instructions) };
    }

    /// Calls the function under the top `arguments` values. `handler` is a stack index, or zero.
    #[inline]
    pub fn call(self, arguments: i32, results: Option<i32>, handler: i32) -> Outcome {
        let results = results.unwrap_or(ffi::LUA_MULTRET);
        // SAFETY: the call is protected.
        self.protected(|| unsafe { ffi::lua_pcall(self.raw, arguments, results, handler) })
    }

    /// Compiles source text and pushes it as a function. Bytecode is a syntax error.
    pub fn load(self, source: &[u8], name: &[u8]) -> Outcome {
        let source = if source.starts_with(b"\x1b") { b" \x1b" } else { source };
        // Lua 5.1's parser does not protect the name from the collector, so the stack does.
        self.push_bytes(super::arguments::before_nul(name));
        let pin = self.pin_strings();
        let (text, name) = (source.as_ptr().cast(), pin.bytes(-1).unwrap_or_default().as_ptr());
        // SAFETY: loading is protected, and Lua's strings end with a NUL.
        let load = || unsafe { ffi::luaL_loadbuffer(self.raw, text, source.len(), name.cast()) };
        let outcome = self.protected(load);
        self.remove(-2);
        outcome
    }

    #[inline]
    fn protected(self, run: impl FnOnce() -> c_int) -> Outcome {
        self.shared.heap.may_refuse.set(true);
        let status = run();
        self.shared.heap.may_refuse.set(false);
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised) }
    }

    /// The bytecode of the function on top, unless it is native.
    pub fn dump(self) -> Option<Vec<u8>> {
        unsafe extern "C-unwind" fn write(
            _: *mut ffi::lua_State,
            piece: *const c_void,
            len: usize,
            out: *mut c_void,
        ) -> c_int {
            if len > 0 {
                // SAFETY: `out` is the vector below, and Lua passes `len` readable bytes.
                unsafe {
                    (*out.cast::<Vec<u8>>())
                        .extend(std::slice::from_raw_parts(piece.cast::<u8>(), len))
                };
            }
            0
        }
        let mut out = Vec::<u8>::new();
        // SAFETY: dumping raises no errors.
        let status = unsafe { ffi::lua_dump(self.raw, write, (&raw mut out).cast(), 0) };
        (status == 0).then_some(out)
    }

    #[inline]
    pub fn used_bytes(self) -> usize {
        self.shared.heap.used_bytes.get()
    }

    pub fn limit_bytes(self) -> usize {
        self.shared.heap.limit_bytes
    }

    /// Native code's allocations are never refused, so it asks before making large or many ones.
    #[inline]
    pub fn check_memory(self, extra_bytes: usize) -> Outcome {
        if self.used_bytes().saturating_add(extra_bytes) <= self.limit_bytes() {
            return Ok(());
        }
        self.push_bytes("not enough memory");
        Err(Raised)
    }
}
