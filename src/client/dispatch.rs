//! Runs one command: admission, queueing, the handler, monitors, tracking and propagation.

use super::{
    ClientFlags, authorization, cluster_admission, monitor, pubsub, registry, tracking, watch,
};
use crate::command::{Command, Flags, check_routing_admission, is_redirection};
use crate::db::eviction::budget;
use crate::db::stats::timing;
use crate::db::{Context, Nesting};
use crate::resp::{Args, Error, Reply, Result};

/// Flags that a transaction has if any of its commands has them.
const FLAGS_OF_ANY: Flags =
    Flags::WRITE.union(Flags::DENYOOM).union(Flags::MAY_REPLICATE).union(Flags::READONLY);
/// Flags that a transaction has only if all its commands have them.
const FLAGS_OF_ALL: Flags = Flags::LOADING.union(Flags::STALE);

/// The state of the running handler.
#[derive(Clone, Copy, Default)]
pub struct CallState {
    pub is_write: bool,
    pub has_changed: bool,
    /// It has reported a change through [`Context::report_change`].
    pub has_reported_change: bool,
    pub has_own_effects: bool,
    pub has_blocked: bool,
}

/// Handles a request in an exclusive batch, as Redis's `processCommand` does. Returns false,
/// with no effect, if a client pause postpones it.
pub fn process_request(
    cx: &mut Context,
    command: Option<&'static Command>,
    args: Args,
    reply: &mut Reply,
) -> bool {
    let (start, before) = (reply.mark(), cx.client_state.flags);
    cx.client.set_last_command(command);
    budget::evict_before_write(cx, args);
    let admitted = match command {
        Some(command) if command.accepts_count(args.len()) => {
            let flags = get_effective_flags(cx, command, args);
            pubsub::refresh_subscribed_flag(cx);
            let admission = check_admission(cx, command, flags, args);
            if admission.is_ok() && cx.routing().should_postpone(cx.client_state, flags) {
                cx.client_state.flags -= ClientFlags::OUT_OF_MEMORY;
                return false;
            }
            admission.map(|_| command)
        }
        None if authorization::is_http_request(cx, args[0]) => return true,
        _ => cx.shared.commands.check(args),
    };
    let mut may_silence = true;
    match admitted {
        Err(rejection) => reject_request(cx, command, args, rejection, reply),
        Ok(command)
            if before.contains(ClientFlags::IN_MULTI)
                && !command.flags.contains(Flags::NOT_QUEUED) =>
        {
            cx.client.session.lock().transaction.push(command, args);
            reply.raw(b"+QUEUED\r\n");
        }
        Ok(command) => {
            // Subscription changes are confirmed by pushes, which CLIENT REPLY does not
            // suppress.
            may_silence = !command.flags.contains(Flags::PUBSUB | Flags::ALLOW_SUBSCRIBED);
            execute_and_reply(cx, command, args, reply);
            cx.client.count_commands(cx.execution.blocked.is_none().into());
        }
    }
    let is_silenced = (before & cx.client_state.flags).contains(ClientFlags::SKIP_REPLY)
        || cx.client_state.flags.contains(ClientFlags::NO_REPLIES)
        || before.contains(ClientFlags::REPLICA);
    if before.contains(ClientFlags::REPLICA) && reply.mark() != start {
        disconnect_replica(cx, command);
        may_silence = true;
    }
    if is_silenced && may_silence {
        reply.truncate(start);
    }
    cx.client_state.flags -= ClientFlags::OUT_OF_MEMORY;
    let in_multi = cx.client_state.flags.contains(ClientFlags::IN_MULTI);
    let mut spent = before & if in_multi { ClientFlags::SKIP_REPLY } else { ClientFlags::ONE_SHOT };
    if !spent.is_empty() {
        spent -= command.map_or(ClientFlags::empty(), |command| command.kept_flags);
        cx.update_client_state(|client_state| client_state.flags -= spent);
    }
    if cx.client_state.flags.contains(ClientFlags::SKIP_NEXT_REPLY) {
        cx.update_client_state(|client_state| {
            client_state.flags ^= ClientFlags::SKIP_NEXT_REPLY | ClientFlags::SKIP_REPLY
        });
    }
    true
}

/// Runs admission. In cluster mode, returns the hash slot of the command's keys.
#[inline]
fn check_admission(
    cx: &Context,
    command: &Command,
    flags: Flags,
    args: Args,
) -> Result<Option<u16>> {
    let admission = check_routing_admission(cx.routing(), cx.client_state, command, flags, args);
    match &cx.routing().slots {
        Some(map) => {
            cluster_admission::check_cluster_admission(cx, map, command, flags, args, admission)
        }
        None => admission.map(|()| None),
    }
}

fn get_effective_flags(cx: &Context, command: &Command, args: Args) -> Flags {
    let mut flags = command.get_flags(cx.shared, args);
    if flags.contains(Flags::EXEC) {
        cx.client.session.lock().transaction.for_each(|queued, args| {
            let queued = queued.get_flags(cx.shared, args);
            flags = (flags | queued & FLAGS_OF_ANY) - (FLAGS_OF_ALL - queued);
        });
    }
    flags
}

#[cold]
fn reject_request(
    cx: &mut Context,
    command: Option<&Command>,
    args: Args,
    mut rejection: Error,
    reply: &mut Reply,
) {
    if let Some(command) = command {
        authorization::count_rejection(cx, command, args, &rejection);
    }
    if cx.client_state.flags.contains(ClientFlags::REPLICA) {
        let text = String::from_utf8_lossy(rejection.text()).replace(char::is_control, " ");
        log::warn!("== CRITICAL == This master is sending an error to its replica: '{text}'");
    }
    if command.is_some_and(|command| command.flags.contains(Flags::EXEC)) {
        end_transaction(cx);
        if !is_redirection(&rejection) {
            let cause = rejection.text().strip_prefix(b"ERR ").unwrap_or(rejection.text());
            rejection = Error::join(&[b"EXECABORT Transaction discarded because of: ", cause]);
        }
    } else if cx.client_state.flags.contains(ClientFlags::IN_MULTI) {
        cx.client.session.lock().transaction.is_aborted = true;
    }
    reply_error(cx, &rejection, reply);
}

/// Closes a replica's connection, because a reply would corrupt its replication stream.
#[cold]
fn disconnect_replica(cx: &mut Context, command: Option<&Command>) {
    let name = command.map_or("<unknown>", |command| command.name);
    let client = registry::describe_client(cx, cx.client, 0);
    log::warn!("Replica generated a reply to command '{name}', disconnecting it: {client}");
    cx.update_client_state(|client_state| client_state.flags |= ClientFlags::CLOSING);
}

/// Leaves MULTI and unwatches all keys. Returns the queued commands.
pub fn end_transaction(cx: &mut Context) -> super::Transaction {
    watch::unwatch(cx);
    cx.update_client_state(|client_state| client_state.flags -= ClientFlags::IN_MULTI);
    std::mem::take(&mut cx.client.session.lock().transaction)
}

pub fn reply_error(cx: &mut Context, error: &Error, reply: &mut Reply) {
    cx.home_shard().stats.count_error(error);
    if cx.is_replay() {
        cx.shared.services.replication.handle_replay_error(cx, error);
    }
    reply.error(error);
}

/// Runs an admitted command, and writes its error to `reply` if it fails.
#[inline(always)]
pub fn execute_and_reply(
    cx: &mut Context,
    command: &'static Command,
    args: Args,
    reply: &mut Reply,
) {
    if let Err(error) = invoke_handler(cx, command, args, reply) {
        if cx.is_replay() {
            cx.client.set_last_command(Some(command));
        }
        reply_error(cx, &error, reply);
    }
}

/// Admits and runs a command from inside another. The caller must hold the shards that it
/// needs.
pub fn execute_nested(
    cx: &mut Context,
    command: &'static Command,
    args: Args,
    reply: &mut Reply,
) -> Result<()> {
    admit_nested(cx, command, command.flags, args)?;
    invoke_handler(cx, command, args, reply)
}

/// Runs admission, with `flags`, for a command inside another.
#[inline]
pub fn admit_nested(
    cx: &mut Context,
    command: &Command,
    flags: Flags,
    args: Args,
) -> Result<Option<u16>> {
    check_admission(cx, command, flags, args)
        .inspect_err(|rejection| authorization::count_rejection(cx, command, args, rejection))
}

/// Calls the handler of an admitted command, and records its statistics and effects.
#[inline(always)]
pub fn invoke_handler(
    cx: &mut Context,
    command: &'static Command,
    args: Args,
    reply: &mut Reply,
) -> Result<()> {
    let start = reply.mark();
    let call = CallState { is_write: command.flags.contains(Flags::WRITE), ..CallState::default() };
    let outer = std::mem::replace(&mut cx.call, call);
    let is_monitored = cx.execution.consumers.monitors;
    if is_monitored && command.runs_script() {
        monitor::feed_monitors(cx, command, args);
    }
    let (timing, earlier_bytes) = (timing::start_timing(cx, command, args), reply.plain_len());
    let result = command.invoke(cx, args, reply);
    cx.drop_unused_key();
    if is_monitored && !command.flags.contains(Flags::SKIP_MONITOR) {
        monitor::feed_monitors(cx, command, args);
    }
    if cx.client_state.flags.contains(ClientFlags::TRACKING)
        && command.flags.contains(Flags::READONLY)
        && !command.runs_script()
    {
        tracking::track_reads(cx, command, args);
    }
    debug_assert!(
        !cx.call.has_changed || cx.call.has_reported_change || command.key_specs.is_empty(),
        "{} changed a key without reporting it",
        command.name
    );
    if cx.call.has_changed && !cx.call.has_own_effects {
        cx.record_for(cx.execution.destinations, command.container_name().as_bytes(), &args[1..]);
    }
    // A blocked command is counted when it ends, and a split command with its first fragment.
    let counts = !cx.call.has_blocked && !cx.execution.sequence_id.is_continuation;
    timing::stop_timing(
        cx,
        timing,
        command,
        args,
        reply.plain_len().saturating_sub(earlier_bytes),
        counts,
    );
    if result.is_err() {
        cx.home_shard().stats.command(command).failed_calls += 1;
        reply.truncate(start);
    }
    cx.call = outer;
    result
}

/// Runs `work` with `nesting` added to the context's.
pub fn with_nesting<T>(
    cx: &mut Context,
    nesting: Nesting,
    work: impl FnOnce(&mut Context) -> T,
) -> T {
    let outer = cx.nesting;
    cx.nesting |= nesting;
    let result = work(cx);
    cx.nesting = outer;
    result
}
