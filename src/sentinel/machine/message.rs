//! What crosses the boundary between the state machine and its driver.

use std::net::SocketAddr;

use super::probe::ProbeId;
use super::scripts::JobId;

/// A command, or a line of the config file.
pub type Words = Vec<Vec<u8>>;

pub fn word(value: impl ToString) -> Vec<u8> {
    value.to_string().into_bytes()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// One outgoing connection. An id is never reused, so news of a closed link is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    pub(super) probe: ProbeId,
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Verbose,
    Notice,
    /// Also passed to the notification script.
    Warning,
}

#[derive(Debug, PartialEq)]
pub enum Output {
    /// Answered by `Env::connected` or `Env::disconnected`.
    /// The last field is the host as it was configured, for SNI.
    Connect(LinkId, SocketAddr, String),
    /// May come before the link is established.
    Send(LinkId, Words),
    Close(LinkId),
    /// Answered by `Sentinel::resolved`.
    Resolve(String),
    /// To be logged, and published on the channel `kind`.
    Event {
        level: Level,
        kind: &'static str,
        detail: String,
    },
    /// Answered by `Env::script_started` and `Env::script_ended`.
    RunScript(JobId, Vec<String>),
    KillScript(JobId),
    /// A simulated failure: exit at once.
    Crash,
}

/// A reply from a server or another Sentinel.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Nil,
    Integer(i64),
    Text(String),
    Error(String),
    List(Vec<Response>),
}
