//! Redis's RDB format, in both directions: whole files and DUMP payloads.
//!
//! Reading accepts what Redis 2.6 to 8.8 and Valkey 9 write, and trusts none of it. Writing uses
//! the oldest layout that holds each value, so that the most servers can load the result.

mod compact;
mod decode;
mod encode;
mod format;
mod input;
mod lzf;
mod module;
mod output;
pub mod payload;
mod reader;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

pub use decode::{Decoder, Limits};
pub use encode::Detached;
pub use format::Version;
pub use output::Drain;
pub use reader::{Payload, Reader, Record};
pub use writer::{Records, Writer, Written};

/// A key's metadata in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyMeta {
    pub db: usize,
    pub expires_at_ms: Option<i64>,
    pub usage: Option<Usage>,
}

/// A key's access statistic, for the eviction policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}
