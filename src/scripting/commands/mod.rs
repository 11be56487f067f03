//! The scripting commands.

mod eval;
mod function;

use super::flags::Flags as ScriptFlags;
use crate::command::{Command, ExclusiveHandler, Handler, LockScope};
use crate::resp::Arg;

const EVERY_NODE: &str = "request_policy:all_nodes response_policy:all_succeeded";
const EVERY_SHARD: &str = "request_policy:all_shards response_policy:all_succeeded";
const ANY_SHARD: &str = "request_policy:all_shards response_policy:one_succeeded";

pub fn commands() -> Vec<Command> {
    eval::commands().into_iter().chain(function::commands()).collect()
}

/// What is known of a script before it runs.
#[derive(Clone, Copy)]
struct Traits {
    flags: Option<ScriptFlags>,
    uses_declared_keys_only: bool,
}

/// Declares a command that runs a script.
fn runner(name: &'static str, handler: Handler) -> Command {
    let (flags, key_flags) = match name.ends_with("_ro") {
        true => ("readonly", "RO access"),
        false => ("may_replicate", "RW access update"),
    };
    let flags =
        format!("{flags} noscript stale skip_monitor no_mandatory_keys uses_clock @scripting");
    Command::new(name, -3, handler, &flags).counted_keys(2, 1, key_flags)
}

/// A script that is not known yet may turn out to need anything.
#[inline]
fn reach_of(traits: Option<Traits>) -> LockScope {
    if traits.is_some_and(|traits| traits.uses_declared_keys_only) {
        LockScope::Keys
    } else {
        LockScope::AllShards
    }
}

/// Declares a subcommand that manages scripts.
fn manager(name: &'static str, arity: isize, handler: ExclusiveHandler, flags: &str) -> Command {
    Command::exclusive(name, arity, handler, &format!("{flags} noscript @scripting"))
}

/// Either way the memory is freed in the background.
fn is_flush_mode(word: &[u8]) -> bool {
    word.is("SYNC") || word.is("ASYNC")
}
