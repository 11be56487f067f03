//! The commands that a Sentinel answers, and the clients that send them.
//!
//! Bytes come in through [`Service::serve`], and replies collect in each [`Session`]. The driver
//! calls [`Service::save_if_needed`] before it sends anything.

mod access;
mod clients;
mod control;
mod info;
mod introspection;
mod pubsub;
mod queries;
mod session;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use session::{Endpoints, Session};

use super::file;
use super::machine::{Env, Group, Ms, Sentinel, text};
use crate::acl::{self, Acl};
use crate::config::{Config, Rewrite};
use crate::resp::request::{self, Limits, Parsed};
use crate::resp::{Args, Error, Reply, Result};
use crate::util::{os_error_text, words};
use session::ReplyMode;
use table::Table;

/// A client with this many unsent bytes is not served until it reads.
const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// The least time between attempts to write a config file that cannot be written.
const SAVE_RETRY_MS: Ms = 1000;

#[derive(Default)]
pub struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    commands: u64,
    errors: u64,
}

pub struct Service {
    pub sentinel: Sentinel,
    pub config: Config,
    pub sessions: BTreeMap<u64, Session>,
    /// Sessions that have something new to send, or must be closed.
    pub touched: BTreeSet<u64>,
    pub stats: Stats,
    pub is_stopping: bool,
    path: PathBuf,
    table: Table,
    acl: Acl,
    acl_log: acl::Log,
    run_id: String,
    started_at: Ms,
    paused_until: Ms,
    /// Users or general settings differ from the file.
    has_unsaved_settings: bool,
    save_failed_at: Option<Ms>,
    /// The session whose command is running.
    caller: u64,
    /// Set by a command that cannot finish yet, and has changed nothing.
    must_retry: bool,
}

fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn is_runnable(path: &str) -> bool {
    Path::new(path).is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

impl Service {
    pub fn new(config: Config, now: Ms) -> Result<Self, Box<dyn std::error::Error>> {
        let no_file = "Sentinel needs config file on disk to save state. Exiting...";
        let path = config.file.clone().ok_or(no_file)?;
        let seed = u64::from_ne_bytes(random_bytes()?);
        let uses_tls = config.tls_replication && config.tls_port != 0;
        let port = if uses_tls { config.tls_port } else { config.port };
        let mut sentinel = Sentinel::new(now, seed, port, is_runnable);
        sentinel.env.requirepass = config.requirepass.clone();
        let lines = super::file::select_directives(&config);
        let directives: Vec<_> = lines.iter().map(|line| line.words.clone()).collect();
        sentinel.load(&directives).map_err(|(index, why)| lines[index].error(why))?;
        let table = Table::new(&config.renamed_commands)?;
        Ok(Service {
            acl: access::initial_users(&config)?,
            run_id: hex::encode(random_bytes::<20>()?),
            sentinel,
            config,
            path,
            table,
            sessions: BTreeMap::new(),
            touched: BTreeSet::new(),
            stats: Stats::default(),
            is_stopping: false,
            acl_log: acl::Log::default(),
            started_at: now,
            paused_until: now,
            has_unsaved_settings: false,
            save_failed_at: None,
            caller: 0,
            must_retry: false,
        })
    }

    pub fn save(&mut self) -> io::Result<()> {
        let saved = self.write_file().map_err(|error| {
            let (path, why) = (self.path.display(), os_error_text(&error));
            io::Error::other(format!("Sentinel config file {path} is not writable: {why}"))
        });
        match &saved {
            Ok(()) => log::info!("Sentinel new configuration saved on disk"),
            Err(error) => log::warn!("{error}. No vote is given until it can be saved."),
        }
        self.sentinel.env.unsaved = saved.is_err();
        self.save_failed_at = saved.is_err().then_some(self.sentinel.env.now);
        saved
    }

    fn write_file(&mut self) -> io::Result<()> {
        file::save(&self.path, self.sentinel.directives())?;
        self.sentinel.saved();
        if self.has_unsaved_settings {
            let users = self.acl.users().filter(|_| self.config.aclfile.is_empty());
            let lines = users.map(|user| words::spell_line(&user.declaration()).into_bytes());
            let statements = vec![("user", lines.collect())];
            self.config.rewrite(&Rewrite { statements, ..Rewrite::default() })?;
            self.has_unsaved_settings = false;
        }
        Ok(())
    }

    pub fn save_if_needed(&mut self) {
        let may_try =
            self.save_failed_at.is_none_or(|at| self.sentinel.env.age(at) > SAVE_RETRY_MS);
        if self.sentinel.is_unsaved() && may_try {
            // A failure has been logged, and leaves the machine unsaved.
            let _ = self.save();
        }
    }

    fn save_and_confirm(&mut self, reply: &mut Reply) -> Result<()> {
        self.save().or(Err(Error::new("ERR Failed to save config file. Check server logs.")))?;
        reply.ok();
        Ok(())
    }

    fn group(&mut self, name: &[u8]) -> Result<(&mut Group, &mut Env)> {
        let group = self.sentinel.groups.get_mut(&text(name));
        Ok((group.ok_or(Error::new("ERR No such master with that name"))?, &mut self.sentinel.env))
    }

    fn session(&mut self) -> &mut Session {
        self.sessions.get_mut(&self.caller).expect("only the driver removes a session")
    }

    /// Runs the whole requests at the start of `input` and returns how many bytes they took.
    /// If it stops short of that, the session [`Session::is_waiting`].
    pub fn serve(&mut self, id: u64, input: &[u8]) -> usize {
        self.caller = id;
        let mut used = 0;
        while used < input.len() && !self.session().is_closing && !self.is_stopping {
            let is_paused = self.sentinel.env.now < self.paused_until;
            let session = self.session();
            session.is_waiting = is_paused || session.output.len() > MAX_BACKLOG_BYTES;
            if session.is_waiting {
                break;
            }
            match self.serve_one(&input[used..]) {
                Ok(0) => break,
                Ok(len) => used += len,
                Err(error) => {
                    self.session().output.error(&error);
                    self.session().is_closing = true;
                }
            }
        }
        used
    }

    fn serve_one(&mut self, input: &[u8]) -> Result<usize> {
        let max_bulk_bytes = self.config.proto_max_bulk_len;
        let limits = Limits { max_bulk_bytes, authenticated: !self.needs_auth() };
        if !self.session().progress.resume(input, limits) {
            return Ok(0);
        }
        let mut args = Vec::new();
        let len = match request::parse(input, &mut args, limits)? {
            Parsed::Complete(len) => {
                self.execute(&args);
                len
            }
            Parsed::Inline(len, words) => {
                self.execute(&words.iter().map(Vec::as_slice).collect::<Vec<_>>());
                len
            }
            Parsed::Incomplete(progress) => {
                self.session().progress = progress;
                0
            }
        };
        let must_retry = std::mem::take(&mut self.must_retry);
        self.session().is_waiting = must_retry;
        Ok(if must_retry { 0 } else { len })
    }

    fn execute(&mut self, args: Args) {
        if args.is_empty() {
            return;
        }
        let now = self.sentinel.env.now;
        let session = self.session();
        session.active_at = now;
        let is_skipped = session.reply_mode == ReplyMode::Skip;
        if is_skipped {
            session.reply_mode = ReplyMode::On;
        }
        let mut reply = Reply::new(session.output.protocol);
        if let Err(error) = self.dispatch(args, &mut reply) {
            self.stats.errors += 1;
            reply.error(&error);
        }
        let session = self.session();
        session.output.protocol = reply.protocol;
        if session.reply_mode == ReplyMode::On && !is_skipped {
            session.output.append(&reply);
        }
    }

    fn dispatch(&mut self, args: Args, reply: &mut Reply) -> Result<()> {
        let (index, command) = self.table.resolve(args)?;
        self.session().last_command = command.name;
        self.authorize(index, args)?;
        if self.session().is_subscribed() && !reply.is_resp3() && !command.suits_subscribers() {
            return Err(Error::from(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                 RESET are allowed in this context",
                command.name
            )));
        }
        let outcome = (command.run)(self, args, reply);
        self.stats.commands += u64::from(!self.must_retry);
        outcome
    }
}
