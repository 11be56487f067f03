//! MULTI, EXEC and WATCH. The queueing itself is part of dispatch.

use crate::client::{ClientFlags, authorization, dispatch, watch};
use crate::command::{Command, Flags, LockScope, Router, ShardSet};
use crate::db::{Context, Nesting};
use crate::resp::{Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let control = |name, arity, handler| {
        Command::new(
            name,
            arity,
            handler,
            "noscript loading stale fast allow_busy not_queued @transaction",
        )
        .lock_scope(LockScope::Session)
    };
    vec![
        control("multi", 1, multi).with_flags(Flags::MULTI).doc(
            "1.2.0",
            "",
            "Starts queueing commands.",
        ),
        control("discard", 1, discard)
            .quick(false)
            .lock_scope(LockScope::Dynamic(watched_shards))
            .doc("2.0.0", "", "Drops the queued commands."),
        control("watch", -2, watch).keys(1, -1, 1, "RO").doc(
            "2.2.0",
            "key [key ...]",
            "Has the next EXEC fail if these keys change.",
        ),
        Command::new("unwatch", 1, unwatch, "noscript loading stale fast allow_busy @transaction")
            .quick(false)
            .lock_scope(LockScope::Dynamic(watched_shards))
            .doc("2.2.0", "", "Stops watching all keys."),
        Command::new(
            "exec",
            1,
            exec,
            "noscript loading stale skip_slowlog not_queued exec uses_clock @transaction",
        )
        .lock_scope(LockScope::Dynamic(queued_shards))
        .doc("1.2.0", "", "Runs the queued commands as one step."),
    ]
}

fn watched_shards(router: &Router, _: Args) -> LockScope {
    LockScope::SessionWith(
        router
            .client
            .session
            .lock()
            .watched
            .as_ref()
            .map_or(ShardSet::NONE, |watched| watched.shards),
    )
}

/// Commands that are queued in the same batch bring their own shards to it.
fn queued_shards(router: &Router, _: Args) -> LockScope {
    let mut session = router.client.session.lock();
    let mut shards = session.watched.as_ref().map_or(ShardSet::NONE, |watched| watched.shards);
    // Routing a queued command may look at the session too.
    let transaction = std::mem::take(&mut session.transaction);
    drop(session);
    transaction.for_each(|command, args| shards |= router.route(command, args, |_, _| ()).shards());
    router.client.session.lock().transaction = transaction;
    LockScope::SessionWith(shards)
}

fn in_multi(cx: &Context) -> bool {
    cx.client_state.flags.contains(ClientFlags::IN_MULTI)
}

fn multi(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    if in_multi(cx) {
        return Err(Error::new("ERR MULTI calls can not be nested"));
    }
    cx.update_client_state(|mode| mode.flags |= ClientFlags::IN_MULTI);
    reply.ok();
    Ok(())
}

fn discard(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    if !in_multi(cx) {
        return Err(Error::new("ERR DISCARD without MULTI"));
    }
    dispatch::end_transaction(cx);
    reply.ok();
    Ok(())
}

fn exec(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    if !in_multi(cx) {
        return Err(Error::new("ERR EXEC without MULTI"));
    }
    let is_dirty = cx
        .client
        .session
        .lock()
        .watched
        .as_ref()
        .is_some_and(|watched| watched.is_dirty(cx.horizon_ms));
    let transaction = dispatch::end_transaction(cx);
    if transaction.is_aborted {
        return Err(Error::new("EXECABORT Transaction discarded because of previous errors."));
    }
    if is_dirty {
        reply.null_array();
        return Ok(());
    }
    reply.array(transaction.command_count());
    cx.client.count_commands(transaction.command_count() as u64);
    dispatch::with_nesting(cx, Nesting::TRANSACTION, |cx| {
        transaction.for_each(|command, args| {
            match authorization::authorize_queued(cx, command, args) {
                Ok(()) => dispatch::execute_and_reply(cx, command, args, reply),
                Err(refusal) => dispatch::reply_error(cx, &refusal, reply),
            }
        })
    });
    Ok(())
}

fn watch(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if in_multi(cx) {
        return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
    }
    args[1..].iter().for_each(|key| watch::watch(cx, key));
    reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    watch::unwatch(cx);
    reply.ok();
    Ok(())
}
