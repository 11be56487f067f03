//! Authentication and ACL checks, which are part of admission.
//!
//! The users are in the [`RoutingState`], so a change takes effect at one position in the order for
//! every client.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{ChannelKind, ClientFlags, ClientState, Session, cleanup, registry};
use crate::acl::commands::{NOAUTH, WRONGPASS, no_permission};
use crate::acl::{Access, Acl, Categories, Denial, Reason, Request, Scope, Target, User};
use crate::command::{Command, Flags, KeyFlags, RoutingState};
use crate::db::{Context, Exclusive, Nesting};
use crate::resp::{Arg, Args, Error, Result};

type DeclaredTargets<'a> = SmallVec<[(usize, &'a [u8], Target); 4]>;

const HTTP_WARNING_INTERVAL_MS: i64 = 60_000;

impl RoutingState {
    /// Returns the state of a client that has just connected.
    pub fn get_initial_state(&self) -> ClientState {
        let mut client_state = ClientState::default();
        client_state.flags.set(ClientFlags::UNAUTHENTICATED, self.acl.needs_password());
        client_state
    }

    #[inline]
    pub fn needs_auth(&self, client_state: ClientState) -> bool {
        client_state.flags.contains(ClientFlags::UNAUTHENTICATED) && self.acl.needs_password()
    }

    #[inline]
    pub fn authorize(
        &self,
        client_state: ClientState,
        command: &Command,
        args: Args,
    ) -> Result<()> {
        if !client_state.flags.contains(ClientFlags::UNAUTHENTICATED)
            && self.acl.allows_default_user(client_state.user)
        {
            return Ok(());
        }
        self.check_user(client_state, command, args)
    }

    pub fn authorizes_all(&self, client_state: ClientState) -> bool {
        !self.needs_auth(client_state)
            && self.acl.user_by_id(client_state.user).is_some_and(|user| user.is_unrestricted())
    }

    fn check_user(&self, client_state: ClientState, command: &Command, args: Args) -> Result<()> {
        if self.needs_auth(client_state) && !command.flags.contains(Flags::NO_AUTH) {
            return Err(NOAUTH);
        }
        // A deleted user's connection is about to be closed.
        let user = self.acl.user_by_id(client_state.user).ok_or(NOAUTH)?;
        match command.format_denial(user, args) {
            Some((reason, object)) => Err(no_permission(user, reason, object)),
            None => Ok(()),
        }
    }
}

impl Command {
    /// If `user` may not run this call, returns the reason and the offending command name, key or
    /// channel.
    pub fn format_denial<'a>(&self, user: &User, args: Args<'a>) -> Option<(Reason, &'a [u8])> {
        if user.is_unrestricted() {
            return None;
        }
        let targets = if user.restricts_targets() {
            self.collect_targets(args)
        } else {
            DeclaredTargets::new()
        };
        Some(match user.check(&self.build_request(args, &targets)).err()? {
            Denial::Command => (Reason::Command, self.name.as_bytes()),
            Denial::Key(at) => (Reason::Key, args[at]),
            Denial::Channel(at) => (Reason::Channel, args[at]),
        })
    }

    fn build_request<'a>(
        &self,
        args: Args<'a>,
        targets: &'a [(usize, &'a [u8], Target)],
    ) -> Request<'a> {
        Request { command: self.id, first_argument: args.get(1).copied(), targets }
    }

    fn collect_targets<'a>(&self, args: Args<'a>) -> DeclaredTargets<'a> {
        if self.categories.contains(Categories::PUBSUB) {
            let Some((indexes, target)) = self.channels.clone() else {
                return DeclaredTargets::new();
            };
            return (indexes.start..indexes.end.min(args.len()))
                .map(|at| (at, args[at], target))
                .collect();
        }
        let mut targets = DeclaredTargets::new();
        self.for_each_key(args, |at, flags| {
            let mut access = Access::empty();
            access.set(Access::READ, flags.contains(KeyFlags::ACCESS));
            let changes = KeyFlags::INSERT | KeyFlags::UPDATE | KeyFlags::DELETE;
            access.set(Access::WRITE, flags.intersects(changes));
            targets.push((at, args[at], Target::Key(access)));
        });
        targets
    }
}

impl Context<'_> {
    /// Returns the client's user: `None` for a master or a journal, or if the user has just been
    /// deleted.
    pub fn user(&self) -> Option<&Arc<User>> {
        self.routing().acl.user_by_id(self.client_state.user).filter(|_| !self.is_replay())
    }
}

/// Returns whether this call may read keys that it does not declare, as SORT's patterns do.
pub fn may_read_any_key(cx: &Context, args: Args) -> bool {
    let command = cx.shared.commands.get_running(args);
    let may = |user: &Arc<User>| {
        user.is_unrestricted()
            || user
                .may_read_any_key_in(&command.build_request(args, &command.collect_targets(args)))
    };
    cx.user().map_or(cx.is_replay(), may)
}

/// Authenticates the client as user `name`. A failure is logged under `command_name`.
pub fn log_in(cx: &mut Context, by: &[u8], name: &[u8], password: &[u8]) -> Result<()> {
    let Some(id) = cx.routing().acl.authenticate(name, password).map(|user| user.id()) else {
        log_auth_failure(cx, Reason::Auth, name, by);
        return Err(WRONGPASS);
    };
    cx.update_client_state(|client_state| client_state.log_in(id));
    Ok(())
}

/// Applies `change` to the users, and closes each connection that has lost its user or a
/// subscribed channel.
pub fn change_users(cx: &mut Exclusive, change: impl FnOnce(&mut Acl) -> Result<()>) -> Result<()> {
    cx.update_routing(|routing| change(Arc::make_mut(&mut routing.acl)))?;
    let clients: Vec<_> = cx.shared.clients.lock().values().cloned().collect();
    for client in clients {
        if !keeps_its_rights(&cx.routing().acl, &client.session.lock()) {
            cleanup::kill_client(cx, &client);
        }
    }
    Ok(())
}

/// Checks a queued command against its user's permissions at the time of EXEC.
#[inline]
pub fn authorize_queued(cx: &Context, command: &Command, args: Args) -> Result<()> {
    let Some((reason, _)) = log_denial(cx, command, args) else { return Ok(()) };
    let lacks = match reason {
        Reason::Command => "execute the command or subcommand",
        Reason::Key => "touch the specified keys",
        _ => "access one of the channels used as arguments",
    };
    Err(Error::from(format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
         execution of the transaction. This command is no longer allowed for the following \
         reason: no permission to {lacks}"
    )))
}

/// Counts a command that admission has rejected.
#[cold]
pub fn count_rejection(cx: &mut Context, command: &Command, args: Args, rejection: &Error) {
    cx.home_shard().stats.command(command).rejected_calls += 1;
    if rejection.code() == b"NOPERM" {
        log_denial(cx, command, args);
    }
}

/// If the client's user may not run `command`, adds an entry to ACL LOG and returns the reason.
fn log_denial<'a>(cx: &Context, command: &Command, args: Args<'a>) -> Option<(Reason, &'a [u8])> {
    let Some(user) = cx.user() else {
        // An earlier command of this transaction deleted the user.
        return (!cx.is_replay()).then_some((Reason::Command, command.name.as_bytes()));
    };
    let (reason, object) = command.format_denial(user, args)?;
    log_auth_failure(cx, reason, user.name(), object);
    Some((reason, object))
}

pub fn log_auth_failure(cx: &Context, reason: Reason, user: &[u8], object: &[u8]) {
    let scope = match cx.nesting {
        nesting if nesting.contains(Nesting::SCRIPT) => Scope::Script,
        nesting if nesting.contains(Nesting::TRANSACTION) => Scope::Multi,
        _ if cx.client_state.flags.contains(ClientFlags::IN_MULTI) => Scope::Multi,
        _ => Scope::TopLevel,
    };
    let (client, max_len) =
        (registry::describe_client(cx, cx.client, 0), cx.config().acllog_max_len);
    let mut log = cx.shared.acl_log.lock();
    log.record((reason, scope), (user, object), client.into(), cx.now_ms, max_len);
}

/// Closes the connection if `first_word` belongs to an HTTP request, which a web page could use
/// to inject commands.
#[cold]
pub fn is_http_request(cx: &mut Context, first_word: &[u8]) -> bool {
    static WARNED_MS: AtomicI64 = AtomicI64::new(0);
    if !first_word.is("POST") && !first_word.is("Host:") {
        return false;
    }
    if (cx.now_ms - WARNED_MS.load(Relaxed)).abs() > HTTP_WARNING_INTERVAL_MS {
        WARNED_MS.store(cx.now_ms, Relaxed);
        log::warn!(
            "Possible SECURITY ATTACK detected: an HTTP request came to this port, perhaps \
             from a web page that is trying to send commands. Connection aborted: {}",
            registry::describe_client(cx, cx.client, 0)
        );
    }
    cx.update_client_state(|client_state| client_state.flags |= ClientFlags::CLOSING);
    true
}

fn keeps_its_rights(acl: &Acl, session: &Session) -> bool {
    let kinds = [
        (ChannelKind::Plain, Target::Channel),
        (ChannelKind::Sharded, Target::Channel),
        (ChannelKind::Pattern, Target::ChannelPattern),
    ];
    acl.user_by_id(session.client_state.user).is_some_and(|user| {
        kinds.into_iter().all(|(kind, target)| {
            session.subscriptions.of(kind).iter().all(|name| user.allows(name, target))
        })
    })
}

impl ClientState {
    pub fn log_in(&mut self, user: u32) {
        self.user = user;
        self.flags -= ClientFlags::UNAUTHENTICATED;
    }
}
