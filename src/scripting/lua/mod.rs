//! The Lua 5.1 C API, as the rest of `script` uses it. `build.rs` compiles Lua, and `mlua-sys`
//! declares its functions.
//!
//! Lua raises errors by `longjmp`, which must never cross a Rust frame that owns anything. So a
//! native function returns [`Raised`] and the jump is made once it has returned, allocations never
//! fail while Rust code is running, and only raw table access is offered.
//!
//! Callers must pass valid indices, use table operations only on tables, and call [`Lua::reserve`]
//! before going more than 20 slots deep. Lua is built with `LUA_USE_APICHECK`, so it aborts on a
//! violation in every build. A string's bytes are borrowed through a [`StringPin`].

mod arguments;
mod heap;
mod stack;
mod state;
mod strings;

pub use arguments::{before_nul, exact_integer, short_integer, truncate};
pub use stack::{CallFrame, Index, Kind, Lua, REGISTRY, upvalue};
pub use state::State;
pub use strings::StringPin;

/// The value on top of the stack is an error to raise.
#[derive(Debug)]
pub struct Raised;

pub type Outcome<T = ()> = Result<T, Raised>;

/// A function that Lua can call. It returns the number of results that it pushed.
pub trait Native: Fn(Lua) -> Outcome<i32> + Copy + 'static {}

impl<F: Fn(Lua) -> Outcome<i32> + Copy + 'static> Native for F {}

/// How deep native code follows nested values, which keeps it within a thread's stack.
pub const MAX_NESTING: usize = 1000;
