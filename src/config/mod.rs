//! Settings, as redis.conf, the command line and CONFIG spell them.
//!
//! `table.rs` declares each setting once, and from it come the fields of [`Config`], the parser,
//! CONFIG GET, SET and REWRITE, and `docs/configuration.md`. `inert.rs` declares those of Redis
//! and Valkey that have no meaning here. A `Config` is plain data: changing one has no effect on
//! the process until the server applies it.

#[macro_use]
mod setting;

mod arguments;
mod events;
mod inert;
mod keywords;
mod load;
mod rewrite;
mod runtime;
mod structured;
mod syntax;
mod table;

pub use arguments::from_args;
pub use events::EventClasses;
pub use keywords::*;
pub use load::{ConfigError, Directive};
pub use rewrite::Rewrite;
pub use runtime::{Permit, SetError, is_secret};
pub use setting::{SETTINGS, Setting};
pub use structured::{ClientsBudget, OutputLimit, OutputLimits, SaveRule, ShutdownFlags};
pub use table::Config;

#[cfg(test)]
mod tests;
