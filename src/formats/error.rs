//! Why stored bytes could not be read.

use std::fmt::Display;
use std::io;

pub type Result<T> = std::result::Result<T, Error>;

/// An error in stored bytes, without their location.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the data ends too early")]
    Truncated,
    #[error("{0}")]
    Malformed(&'static str),
    /// The data may be valid, but this server cannot load them.
    #[error("{0}")]
    Unsupported(String),
    #[error("{layout} integrity check failed: {cause}")]
    InValue { layout: &'static str, cause: Box<Error> },
    #[error("key \"{}\": {cause}", crate::util::redaction::format_user_data(key))]
    InKey { key: Box<[u8]>, cause: Box<Error> },
}

impl Error {
    pub fn in_key(self, key: &[u8]) -> Self {
        const SHOWN_BYTES: usize = 200;
        Error::InKey { key: key[..key.len().min(SHOWN_BYTES)].into(), cause: Box::new(self) }
    }
}

/// Fails with `problem` unless `condition` holds.
#[inline]
pub fn ensure(condition: bool, problem: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Malformed(problem)) }
}

/// An error in stored bytes, with its file and offset.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{file}, offset {offset}: {problem}")]
pub struct Corruption {
    pub file: String,
    pub offset: u64,
    pub problem: String,
}

impl Corruption {
    pub fn new(file: impl Display, offset: u64, problem: impl Display) -> Self {
        Corruption { file: file.to_string(), offset, problem: problem.to_string() }
    }
}
