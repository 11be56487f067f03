//! The proof that a script is *confined*: that it touches no key but those declared for it.
//!
//! It reads bytecode, so it need not know Lua's syntax. `redis.call` may be reached only by name,
//! `KEYS` may only be read, and each call must name its command with a literal and pass elements of
//! `KEYS` wherever that command takes a key. Whatever is not understood counts as unproved, which
//! costs speed and never correctness.

mod bytecode;
mod flow;

use bytecode::Prototype;
use flow::{Prover, Value};

use super::lua::{Kind, Lua};

/// Functions that one function may reach through upvalues and still be proved.
const MAX_HELPERS: usize = 64;
/// Lua's limit for one function.
const MAX_UPVALUES: i32 = 60;

/// What is known of one argument of `redis.call`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand<'a> {
    Literal(&'a [u8]),
    /// One of the declared keys.
    Key,
    Unknown,
}

/// A use of `redis.call` or `redis.pcall`.
pub struct CallSite<'a> {
    pub fixed: Vec<Operand<'a>>,
    /// Any number of further arguments, as from `unpack`.
    pub rest: Option<Operand<'a>>,
}

/// Says whether a call can touch only keys that are `Operand::Key`, and needs nothing else.
pub type CallValidator<'a> = &'a dyn Fn(&CallSite) -> bool;

fn with_prototype<T>(lua: Lua, work: impl FnOnce(&Prototype) -> Option<T>) -> Option<T> {
    work(&Prototype::parse(&lua.dump()?)?)
}

/// For the script on top of the stack.
pub fn script_uses_declared_keys_only(lua: Lua, validator: CallValidator) -> bool {
    with_prototype(lua, |script| Prover::new(validator).prove(script, &[], Value::Plain)).is_some()
}

/// Whether any function in the chunk on top of the stack assigns to an outer variable.
pub fn assigns_upvalues(lua: Lua) -> bool {
    with_prototype(lua, |chunk| Some(chunk.assigns_upvalues())).unwrap_or(true)
}

/// For the library function on top of the stack. It must also keep no state, since each VM would
/// have its own: its upvalues must be constants, or functions of which all this is true.
pub fn function_uses_declared_keys_only(
    lua: Lua,
    library_has_variables: bool,
    validator: CallValidator,
) -> bool {
    if library_has_variables && lua.push_upvalue_of(-1, 1) {
        return false;
    }
    prove_closure(lua, &mut Prover::new(validator), Value::Keys, &mut Vec::new()).is_some()
}

fn prove_closure(
    lua: Lua,
    prover: &mut Prover,
    first_parameter: Value<'static>,
    helpers: &mut Vec<usize>,
) -> Option<()> {
    let pin = lua.pin_strings();
    let (function, mut upvalues) = (lua.top(), Vec::new());
    lua.reserve(MAX_UPVALUES + 1).then_some(())?;
    while lua.push_upvalue_of(function, upvalues.len() as i32 + 1) {
        upvalues.push(match lua.kind(-1) {
            Kind::String => Value::Literal(pin.bytes(-1)?),
            Kind::Nil | Kind::Boolean | Kind::Number => Value::Plain,
            Kind::Function if helpers.contains(&lua.address(-1)) => Value::Plain,
            Kind::Function if helpers.len() < MAX_HELPERS => {
                helpers.push(lua.address(-1));
                prove_closure(lua, prover, Value::Plain, helpers).map(|()| Value::Plain)?
            }
            _ => return None,
        });
    }
    lua.push_copy(function);
    let dump = lua.dump()?;
    prover.prove(&Prototype::parse(&dump)?, &upvalues, first_parameter)?;
    lua.set_top(function);
    Some(())
}
