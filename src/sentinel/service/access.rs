//! Who may do what: AUTH, the check before each command, and the ACL commands.

use super::Service;
use super::table::{self, COMMANDS};
use crate::acl::{Acl, Denial, Reason, Request, Scope, Target, User, commands as acl};
use crate::config::{Config, ConfigError};
use crate::resp::{Args, Reply, Result};
use crate::sentinel::machine::text;
use crate::util::clock;

pub fn initial_users(config: &Config) -> Result<Acl, ConfigError> {
    Acl::from_config(table::acl_commands(), config)
}

/// Why the user may not run the command, and the command or channel at fault.
fn refusal(user: &User, command: usize, args: Args) -> Option<(Reason, Vec<u8>)> {
    let name = COMMANDS[command].name;
    let (named, target) = match name {
        "publish" => (1..2, Target::Channel),
        "subscribe" => (1..args.len(), Target::Channel),
        "psubscribe" => (1..args.len(), Target::ChannelPattern),
        _ => (0..0, Target::Channel),
    };
    let targets: Vec<_> = named.map(|at| (at, args[at], target)).collect();
    let request = Request { command, first_argument: args.get(1).copied(), targets: &targets };
    Some(match user.check(&request).err()? {
        Denial::Command => (Reason::Command, name.into()),
        Denial::Key(at) | Denial::Channel(at) => (Reason::Channel, args[at].into()),
    })
}

impl Service {
    pub(super) fn needs_auth(&mut self) -> bool {
        self.acl.needs_password() && !self.session().is_authenticated
    }

    pub(super) fn authorize(&mut self, command: usize, args: Args) -> Result<()> {
        if self.needs_auth() && !COMMANDS[command].needs_no_auth() {
            return Err(acl::NOAUTH);
        }
        let user = self.session().user.clone();
        let Some((reason, object)) = refusal(&user, command, args) else { return Ok(()) };
        self.record_rejection(reason, user.name(), &object);
        Err(acl::no_permission(&user, reason, &object))
    }

    pub(super) fn log_in(&mut self, name: &[u8], password: &[u8]) -> Result<()> {
        let Some(user) = self.acl.authenticate(name, password).cloned() else {
            self.record_rejection(Reason::Auth, name, b"AUTH");
            return Err(acl::WRONGPASS);
        };
        let session = self.session();
        (session.user, session.is_authenticated) = (user, true);
        Ok(())
    }

    fn record_rejection(&mut self, reason: Reason, user: &[u8], object: &[u8]) {
        let client = self.sessions[&self.caller].describe(self.sentinel.env.now).into();
        let (now_ms, max_len) = (clock::unix_ms(), self.config.acllog_max_len);
        self.acl_log.record((reason, Scope::TopLevel), (user, object), client, now_ms, max_len);
    }

    /// Gives each session its user's new rights, and closes those that have lost what they hold.
    fn apply_users(&mut self) {
        self.has_unsaved_settings = true;
        let acl = self.acl.clone();
        for session in self.sessions.values_mut() {
            session.user = acl.successor(&session.user).unwrap_or(&session.user).clone();
        }
        self.dismiss(|session| {
            let user = &session.user;
            acl.successor(user).is_none()
                || session.channels.iter().any(|name| !user.allows(name, Target::Channel))
                || session.patterns.iter().any(|name| !user.allows(name, Target::ChannelPattern))
        });
    }
}

pub fn auth(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let (name, password) = acl::credentials(&cx.acl, args)?;
    cx.log_in(name, password)?;
    reply.ok();
    Ok(())
}

pub fn set_user(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::set_user(&mut cx.acl, args, reply)?;
    cx.apply_users();
    Ok(())
}

pub fn delete_users(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::delete_users(&mut cx.acl, args, reply)?;
    cx.apply_users();
    Ok(())
}

pub fn load(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    acl::load(&mut cx.acl, &cx.config, reply)?;
    cx.apply_users();
    Ok(())
}

pub fn save(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    acl::save(&cx.acl, &cx.config, reply)
}

pub fn who_am_i(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(cx.session().user.name());
    Ok(())
}

pub fn users(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::users(&cx.acl, args, reply)
}

pub fn list(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::list(&cx.acl, args, reply)
}

pub fn get_user(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::get_user(&cx.acl, args, reply)
}

pub fn categories(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::categories(&cx.acl, args, reply)
}

pub fn dry_run(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    let user = cx.acl.user(args[2]).ok_or(format!("ERR User '{}' not found", text(args[2])))?;
    cx.table.find(args[3]).ok_or(format!("ERR Command '{}' not found", text(args[3])))?;
    match refusal(user, cx.table.resolve(&args[3..])?.0, &args[3..]) {
        Some((reason, object)) => reply.bulk(acl::explain(user, reason, &object)),
        None => reply.ok(),
    }
    Ok(())
}

pub fn generate_password(_: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::generate_password(args, reply)
}

pub fn log(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    acl::log(&mut cx.acl_log, clock::unix_ms(), args, reply)
}
