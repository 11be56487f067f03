//! One client's state, from its admission to its dismissal.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Service;
use crate::acl::User;
use crate::resp::request::Progress;
use crate::resp::{Error, Reply, Result};
use crate::sentinel::machine::{Ms, text};

pub struct Endpoints {
    pub remote: String,
    pub local: String,
    pub is_local: bool,
    pub fd: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReplyMode {
    On,
    Off,
    /// Off for the next command.
    Skip,
}

pub struct Session {
    pub output: Reply,
    /// To be closed once its output is sent.
    pub is_closing: bool,
    /// It has a request that must be offered again later.
    pub is_waiting: bool,
    pub(super) id: u64,
    pub(super) endpoints: Endpoints,
    pub(super) progress: Progress,
    pub(super) user: Arc<User>,
    pub(super) is_authenticated: bool,
    pub(super) name: Vec<u8>,
    pub(super) library_name: Vec<u8>,
    pub(super) library_version: Vec<u8>,
    pub(super) reply_mode: ReplyMode,
    pub(super) is_unevictable: bool,
    pub(super) channels: BTreeSet<Vec<u8>>,
    pub(super) patterns: BTreeSet<Vec<u8>>,
    pub(super) opened_at: Ms,
    pub(super) active_at: Ms,
    pub(super) last_command: &'static str,
}

impl Session {
    pub fn discard_sent(&mut self, sent_bytes: usize) {
        if sent_bytes > 0 {
            let mut unsent = Reply::new(self.output.protocol);
            unsent.raw(&self.output.contiguous()[sent_bytes..]);
            self.output = unsent;
        }
    }

    pub(super) fn subscriptions(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscriptions() > 0
    }

    /// Its line in CLIENT LIST, without the newline.
    pub(super) fn describe(&self, now: Ms) -> String {
        let flags = [("P", self.is_subscribed()), ("e", self.is_unevictable)];
        let flags: String = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
        let Endpoints { remote, local, fd, .. } = &self.endpoints;
        format!(
            "id={} addr={remote} laddr={local} fd={fd} name={} age={} idle={} flags={} db=0 sub={} \
             psub={} ssub=0 multi=-1 watch=0 omem={} cmd={} user={} redir=-1 resp={} lib-name={} \
             lib-ver={}",
            self.id,
            text(&self.name),
            (now - self.opened_at) / 1000,
            (now - self.active_at) / 1000,
            if flags.is_empty() { "N" } else { &flags },
            self.channels.len(),
            self.patterns.len(),
            self.output.len(),
            self.last_command,
            text(self.user.name()),
            if self.output.is_resp3() { 3 } else { 2 },
            text(&self.library_name),
            text(&self.library_version),
        )
    }
}

impl Service {
    /// Opens a session, or gives the error with which to turn the client away.
    pub fn admit(&mut self, id: u64, endpoints: Endpoints) -> Result<()> {
        let user = self.acl.default_user().clone();
        if self.sessions.len() >= self.config.maxclients {
            return Err(Error::new("ERR max number of clients reached"));
        }
        if self.config.protected_mode && user.takes_any_password() && !endpoints.is_local {
            return Err(Error::new(
                "DENIED Redis is running in protected mode because protected mode is enabled and \
                 no password is set for the default user. Set a password, or 'protected-mode no'.",
            ));
        }
        let now = self.sentinel.env.now;
        let session = Session {
            output: Reply::default(),
            is_closing: false,
            is_waiting: false,
            id,
            endpoints,
            progress: Progress::default(),
            is_authenticated: user.takes_any_password() && user.is_enabled(),
            user,
            name: Vec::new(),
            library_name: Vec::new(),
            library_version: Vec::new(),
            reply_mode: ReplyMode::On,
            is_unevictable: false,
            channels: BTreeSet::new(),
            patterns: BTreeSet::new(),
            opened_at: now,
            active_at: now,
            last_command: "NULL",
        };
        self.sessions.insert(id, session);
        Ok(())
    }

    /// Closes the sessions that `is_doomed` picks, and returns how many there were.
    pub(super) fn dismiss(&mut self, is_doomed: impl Fn(&Session) -> bool) -> usize {
        let mut count = 0;
        for session in self.sessions.values_mut().filter(|s| !s.is_closing && is_doomed(s)) {
            session.is_closing = true;
            // Only the caller is owed a reply, and the others may never read theirs.
            if session.id != self.caller {
                session.output.clear();
            }
            self.touched.insert(session.id);
            count += 1;
        }
        count
    }

    /// Drops idle clients, and has the waiting ones served again.
    pub fn sweep_sessions(&mut self) {
        let (now, timeout_ms) = (self.sentinel.env.now, self.config.timeout as Ms * 1000);
        self.dismiss(|session| {
            let is_idle = !session.is_subscribed() && !session.is_waiting;
            timeout_ms > 0 && is_idle && now - session.active_at > timeout_ms
        });
        let waiting = self.sessions.values().filter(|session| session.is_waiting);
        self.touched.extend(waiting.map(|session| session.id));
    }
}
