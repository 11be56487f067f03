//! Error replies.

use std::borrow::Cow;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of an error reply, starting with its code: `ERR syntax error`.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Cow<'static, [u8]>);

impl Error {
    pub const SYNTAX: Error = Error::new("ERR syntax error");
    pub const WRONG_TYPE: Error =
        Error::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_INTEGER: Error = Error::new("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Error = Error::new("ERR value is not a valid float");
    pub const NOT_POSITIVE: Error = Error::new("ERR value is out of range, must be positive");
    pub const NO_SUCH_KEY: Error = Error::new("ERR no such key");
    pub const OVERFLOW: Error = Error::new("ERR increment or decrement would overflow");
    pub const NOT_FINITE: Error = Error::new("ERR increment would produce NaN or Infinity");
    pub const SHUTDOWN_FAILED: Error = Error::new("ERR Errors trying to SHUTDOWN. Check logs.");

    pub const fn new(text: &'static str) -> Self {
        Error(Cow::Borrowed(text.as_bytes()))
    }

    /// Joins pieces that may hold a user's bytes, which need not be UTF-8. As in Redis's
    /// messages, a piece ends at a zero byte.
    #[cold]
    pub fn join(pieces: &[&[u8]]) -> Self {
        let bytes = pieces.iter().flat_map(|piece| piece.iter().take_while(|&&byte| byte != 0));
        Error(Cow::Owned(bytes.copied().collect()))
    }

    pub fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }

    /// The first word, by which INFO errorstats counts it.
    pub fn code(&self) -> &[u8] {
        self.0.split(|&byte| byte == b' ').next().unwrap_or_default()
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Error(Cow::Owned(text.into_bytes()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
