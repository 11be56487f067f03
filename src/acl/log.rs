//! ACL LOG: recent refusals, with repeats counted, and the totals that INFO shows.

use std::collections::VecDeque;

/// A refusal joins an equal one among the latest few, if that is recent.
const GROUPING_DEPTH: usize = 10;
const GROUPING_MS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    TlsCertificate,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "tls-cert"][self as usize]
    }
}

/// Where the refused command came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    TopLevel,
    Multi,
    Script,
}

impl Scope {
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct LogEntry {
    pub reason: Reason,
    pub scope: Scope,
    /// The command, key or channel.
    pub object: Vec<u8>,
    pub username: Vec<u8>,
    /// The latest client to be refused, as CLIENT INFO shows it.
    pub client_info: Vec<u8>,
    pub count: u64,
    pub id: u64,
    pub created_ms: i64,
    pub updated_ms: i64,
}

#[derive(Default)]
pub struct Log {
    entries: VecDeque<LogEntry>,
    next_id: u64,
    totals: [u64; 5],
}

impl Log {
    /// Records a refusal of `object` to `username`.
    pub fn record(
        &mut self,
        (reason, scope): (Reason, Scope),
        (username, object): (&[u8], &[u8]),
        client_info: Vec<u8>,
        now_ms: i64,
        max_len: usize,
    ) {
        self.totals[reason as usize] += 1;
        let repeated = self.entries.iter().take(GROUPING_DEPTH).position(|old| {
            (old.reason, old.scope, &old.username[..], &old.object[..])
                == (reason, scope, username, object)
                && (now_ms - old.updated_ms).abs() <= GROUPING_MS
        });
        let entry = match repeated.and_then(|at| self.entries.remove(at)) {
            Some(old) => LogEntry { count: old.count + 1, updated_ms: now_ms, client_info, ..old },
            None => {
                self.next_id += 1;
                LogEntry {
                    reason,
                    scope,
                    object: object.to_vec(),
                    username: username.to_vec(),
                    client_info,
                    count: 1,
                    id: self.next_id - 1,
                    created_ms: now_ms,
                    updated_ms: now_ms,
                }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
    }

    /// The latest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &LogEntry> {
        self.entries.iter()
    }

    /// ACL LOG RESET, which leaves the totals.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn total(&self, reason: Reason) -> u64 {
        self.totals[reason as usize]
    }
}
