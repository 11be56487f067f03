//! One sandboxed Lua VM: compiles scripts, loads libraries, and runs either.

use std::mem;
use std::sync::Arc;

use super::flags::code_of;
use super::host::Host;
use super::libraries::json::SharedSettings;
use super::lua::{Index, Lua, Outcome, REGISTRY, Raised, State};
use super::proof::{self, CallValidator};
use super::read_only::{self, Views};
use super::register::{Loading, Registration};
use super::session::Session;
use super::to_resp::{self, Failure};
use super::{api, interrupt, sandbox};
use crate::resp::{Args, Error, Protocol, Reply, Result};

/// These stay at the bottom of the stack.
const ERROR_HANDLER: Index = 1;
const GLOBALS: Index = 2;
const KEYS_NAME: Index = 3;
const ARGV_NAME: Index = 4;
const GLOBALS_VIEW: Index = 5;
/// The globals of a library's top level, or nil in a VM for EVAL.
const LOADING_GLOBALS: Index = 6;
const FIXED_SLOTS: Index = 6;

/// The collector only works while scripts allocate, so more growth than this is collected at once.
const MAX_IDLE_GARBAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Options {
    pub memory_limit_bytes: usize,
    /// `lua-enable-deprecated-api`.
    pub deprecated_api: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Scripts, which find their arguments in `KEYS` and `ARGV`.
    Eval,
    /// Functions, which are passed them.
    Functions,
}

/// A function in the VM that compiled it.
#[derive(Clone, Copy)]
pub struct Compiled(pub i32);

pub struct Invocation<'a> {
    /// The SHA1 or function name, for error messages.
    pub name: &'a [u8],
    pub keys: Args<'a>,
    pub args: Args<'a>,
}

pub struct Vm {
    state: State,
    dialect: Dialect,
    /// Whether scripts have `getfenv` and `setfenv`, which defeat the proof.
    has_setfenv: bool,
    /// The size after the last full collection.
    live_bytes: usize,
}

impl Vm {
    pub fn new(dialect: Dialect, options: Options, shared_json: Arc<SharedSettings>) -> Vm {
        let state =
            State::new(options.memory_limit_bytes, Session { shared_json, ..Session::default() });
        build_environment(state.lua(), dialect, options);
        let live_bytes = state.lua().used_bytes();
        Vm { state, dialect, has_setfenv: options.deprecated_api, live_bytes }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn used_bytes(&self) -> usize {
        self.state.lua().used_bytes()
    }

    pub fn compile_script(&mut self, source: &[u8]) -> Result<Compiled> {
        let lua = self.state.lua();
        let compiled = match lua.load(code_of(source), b"@user_script") {
            Ok(()) => Ok(Compiled(lua.keep())),
            Err(Raised) => Err(load_error(lua, "ERR Error compiling script (new function): ")),
        };
        self.finish_loading();
        compiled
    }

    /// Runs a library's top level. Gives what it registered, and whether it has variables that a
    /// function could assign to.
    pub fn load_library(
        &mut self,
        source: &[u8],
        loading: Loading,
    ) -> Result<(Vec<Registration>, bool)> {
        let lua = self.state.lua();
        lua.session().loading.replace(Some(loading));
        show_globals(lua, LOADING_GLOBALS);
        let outcome = run_top_level(lua, source);
        show_globals(lua, GLOBALS);
        let functions = lua.session().loading.take().into_iter().flat_map(|load| load.functions);
        let functions: Vec<_> = functions.map(|(_, function)| function).collect();
        if outcome.is_err() {
            functions.iter().for_each(|function| lua.release(function.callback));
        }
        self.finish_loading();
        outcome.map(|has_variables| (functions, has_variables))
    }

    /// Whether `compiled` is proved to touch only its declared keys and to keep no state.
    pub fn uses_declared_keys_only(
        &mut self,
        compiled: Compiled,
        has_variables: bool,
        validator: CallValidator,
    ) -> bool {
        let lua = self.state.lua();
        lua.item(REGISTRY, compiled.0);
        let uses_declared_keys_only = !self.has_setfenv
            && match self.dialect {
                Dialect::Eval => proof::script_uses_declared_keys_only(lua, validator),
                Dialect::Functions => {
                    proof::function_uses_declared_keys_only(lua, has_variables, validator)
                }
            };
        lua.set_top(FIXED_SLOTS);
        uses_declared_keys_only
    }

    pub fn release(&mut self, compiled: Compiled) {
        self.state.lua().release(compiled.0);
    }

    /// On failure nothing has been written to `reply`.
    pub fn run(
        &mut self,
        compiled: Compiled,
        call: &Invocation,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        let dialect = self.dialect;
        let outcome = self.state.with_host(host, |lua| {
            lua.item(REGISTRY, compiled.0);
            for (name, items) in [(KEYS_NAME, call.keys), (ARGV_NAME, call.args)] {
                if dialect == Dialect::Eval {
                    lua.push_copy(name);
                    push_list(lua, items);
                    lua.set(GLOBALS);
                } else {
                    push_list(lua, items);
                }
            }
            match lua.call(if dialect == Dialect::Eval { 0 } else { 2 }, Some(1), ERROR_HANDLER) {
                Ok(()) => to_resp::write(lua, reply),
                Err(Raised) => Err(run_failure(lua, call.name)),
            }
        });
        if self.has_setfenv {
            restore_environments(self.state.lua(), compiled);
        }
        self.finish();
        outcome
    }

    /// At Lua's own pace, a VM full of code would hold as much garbage again.
    fn finish_loading(&mut self) {
        self.finish();
        self.state.lua().step_collector();
    }

    /// Leaves nothing of one script for the next.
    #[inline]
    fn finish(&mut self) {
        let lua = self.state.lua();
        let session = lua.session();
        lua.set_top(FIXED_SLOTS);
        session.protocol.set(Protocol::Resp2);
        if let Some([original, modified]) = session.json.take() {
            session.shared_json.publish(original, modified);
        }
        session.killed.set(false);
        if session.needs_tidying.take() {
            sandbox::tidy(lua);
        }
        let allowance = self.live_bytes * 2 + MAX_IDLE_GARBAGE_BYTES;
        if lua.used_bytes() > allowance.min(self.live_bytes.midpoint(lua.limit_bytes())) {
            for name in [KEYS_NAME, ARGV_NAME] {
                lua.push_copy(name);
                lua.push_nil();
                lua.set(GLOBALS);
            }
            // Lua halves its buffers at each collection, so go on while that pays.
            self.live_bytes = usize::MAX;
            while mem::replace(&mut self.live_bytes, lua.used_bytes()) / 4 * 3 > lua.used_bytes() {
                lua.collect_garbage();
            }
            self.live_bytes = lua.used_bytes();
        }
    }
}

fn build_environment(lua: Lua, dialect: Dialect, options: Options) {
    let mut views = Views::new(lua);
    lua.push_closure(record_position, 0);
    sandbox::push_globals(lua, &mut views, options.deprecated_api);
    api::push_for_running(lua);
    if dialect == Dialect::Eval {
        api::add_eval_extras(lua);
    }
    views.wrap();
    lua.set_field("redis");
    read_only::forbid_missing(lua);
    lua.push_bytes("KEYS");
    lua.push_bytes("ARGV");

    lua.push_copy(GLOBALS);
    read_only::push_strict_metatable(lua);
    views.wrap();
    views.wrap_showing();
    lua.push_bytes("_G");
    lua.push_copy(GLOBALS_VIEW);
    lua.set(GLOBALS);
    lua.push_copy(GLOBALS_VIEW);
    lua.set_globals();

    if dialect == Dialect::Functions {
        lua.push_table(0, 1);
        api::push_for_loading(lua);
        read_only::forbid_missing(lua);
        views.wrap();
        lua.set_field("redis");
        read_only::forbid_missing(lua);
    }
    lua.set_top(FIXED_SLOTS);
    views.finish();
    interrupt::install(lua);
    lua.collect_garbage();
}

fn restore_environments(lua: Lua, compiled: Compiled) {
    lua.item(REGISTRY, compiled.0);
    lua.push_copy(GLOBALS_VIEW);
    lua.set_environment(-2);
    lua.push_copy(GLOBALS_VIEW);
    lua.set_globals();
}

/// Chooses the table that global names are read from.
fn show_globals(lua: Lua, globals: Index) {
    lua.metatable(GLOBALS_VIEW);
    lua.push_copy(globals);
    lua.set_field("__index");
    lua.pop(1);
}

fn run_top_level(lua: Lua, source: &[u8]) -> Result<bool> {
    let loaded = lua.load(code_of(source), b"@user_function");
    loaded.map_err(|Raised| load_error(lua, "ERR Error compiling function: "))?;
    let has_variables = proof::assigns_upvalues(lua);
    lua.call(0, Some(0), 0).map(|()| has_variables).map_err(|Raised| {
        Error::join(&[b"ERR Error registering functions: ", to_resp::failure(lua).error.text()])
    })
}

fn load_error(lua: Lua, prefix: &str) -> Error {
    Error::join(&[prefix.as_bytes(), lua.pin_strings().text(-1).unwrap_or_default()])
}

#[inline]
fn push_list(lua: Lua, items: Args) {
    lua.push_table(items.len(), 0);
    for (n, item) in (1..).zip(items) {
        lua.push_bytes(item);
        lua.set_item(-2, n);
    }
}

/// The error handler: notes where the error came from, before the stack unwinds.
fn record_position(lua: Lua) -> Outcome<i32> {
    let frame = lua.call_frame(1).filter(|frame| !frame.is_native).or_else(|| lua.call_frame(2));
    lua.session().failed_at.set(frame);
    Ok(1)
}

#[cold]
fn run_failure(lua: Lua, name: &[u8]) -> Failure {
    let Failure { error, is_counted } = to_resp::failure(lua);
    let error = match lua.session().failed_at.take() {
        Some(frame) => {
            let line = format!(":{}.", frame.line);
            Error::join(&[
                error.text(),
                b" script: ",
                name,
                b", on ",
                &frame.source,
                line.as_bytes(),
            ])
        }
        None => Error::join(&[error.text(), b" script: ", name]),
    };
    Failure { error, is_counted }
}
