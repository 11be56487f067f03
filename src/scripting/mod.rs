//! Lua scripts and function libraries. `docs/scripting.md` gives the rules that users see.
//!
//! `commands` finds a script in `scripts` or `functions`, `run` ties it to a [`Context`], and `vm`
//! runs it in the `sandbox`. `proof` decides beforehand whether it needs every shard.
//!
//! [`Context`]: crate::db::Context

mod api;
mod busy;
mod commands;
mod flags;
mod from_resp;
mod functions;
mod host;
mod interrupt;
mod libraries;
mod lua;
mod pool;
mod proof;
mod read_only;
mod register;
mod run;
mod sandbox;
mod scripts;
mod service;
mod session;
#[cfg(test)]
mod tests;
mod to_resp;
mod vm;

pub use commands::commands;
pub use functions::Policy as RestorePolicy;
pub use service::Scripting;
