//! CLIENT: a connection's labels and switches, and an operator's view and control of all of them.

pub mod selection;

use std::sync::Arc;

use super::common::{deadline_after, help_command, subcommand_syntax_error};
use super::connection::{check_client_name, check_label};
use crate::client::{Client, ClientFlags, blocking, dispatch};
use crate::command::{Command, Flags, LockScope, Pause};
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let flags = "noscript loading stale @connection";
    let own = |name, arity, handler| {
        Command::new(name, arity, handler, flags).lock_scope(LockScope::Session)
    };
    let admin =
        |name, arity, handler| Command::exclusive(name, arity, handler, &format!("admin {flags}"));
    let on_all_nodes = "request_policy:all_nodes response_policy:all_succeeded";
    let kill_syntax = "<ip:port | <[ID client-id] | [TYPE <NORMAL | MASTER | SLAVE | REPLICA | PUBSUB>] \
        | [USER username] | [ADDR ip:port] | [LADDR ip:port] | [SKIPME <YES | NO>] | [MAXAGE maxage]> ...>";
    vec![
        Command::container("client")
            .with_flags(Flags::ALLOW_DEBUG_SCRIPT)
            .keeps(ClientFlags::CACHING)
            .doc("2.4.0", "", "Looks at and controls connections."),
        help_command("client|help", "loading stale @connection", "5.0.0"),
        Command::new("client|id", 2, id, flags).doc("5.0.0", "", "Gives this connection's ID."),
        own("client|getname", 2, getname).doc("2.6.9", "", "Gives this connection's name."),
        own("client|setname", 3, setname).tips(on_all_nodes).doc(
            "2.6.9",
            "connection-name",
            "Names this connection.",
        ),
        own("client|setinfo", 4, setinfo).tips(on_all_nodes).doc(
            "7.2.0",
            "<LIB-NAME libname | LIB-VER libver>",
            "Says which library is connected.",
        ),
        own("client|info", 2, selection::info).tips("nondeterministic_output").doc(
            "6.2.0",
            "",
            "Describes this connection.",
        ),
        own("client|reply", 3, reply_mode).doc(
            "3.2.0",
            "<ON | OFF | SKIP>",
            "Turns replies on or off, or drops the next one.",
        ),
        own("client|no-touch", 3, |cx, args, reply| switch(cx, args, reply, ClientFlags::NO_TOUCH))
            .doc(
                "7.2.0",
                "<ON | OFF>",
                "Keeps this connection's commands from counting as uses of keys.",
            ),
        admin("client|no-evict", 3, |cx, args, reply| {
            switch(cx, args, reply, ClientFlags::NO_EVICT)
        })
        .doc("7.0.0", "<ON | OFF>", "Exempts this connection from maxmemory-clients."),
        admin("client|list", -2, selection::list).tips("nondeterministic_output").doc(
            "2.4.0",
            "[TYPE <NORMAL | MASTER | REPLICA | PUBSUB>] [ID client-id [client-id ...]]",
            "Describes connections, one to a line.",
        ),
        admin("client|kill", -3, selection::kill).doc(
            "2.4.0",
            kill_syntax,
            "Closes the connections that match every filter.",
        ),
        admin("client|unblock", -3, unblock).doc(
            "5.0.0",
            "client-id [TIMEOUT | ERROR]",
            "Ends a connection's blocked command.",
        ),
        admin("client|pause", -3, pause).doc(
            "3.0.0",
            "timeout [WRITE | ALL]",
            "Holds back writes, or all commands, for some milliseconds.",
        ),
        admin("client|unpause", 2, unpause).doc("6.2.0", "", "Ends a pause early."),
    ]
}

fn id(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.client.address.id as usize);
    Ok(())
}

fn getname(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(Some(&cx.client.session.lock().name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    cx.client.session.lock().name = check_client_name(args[2])?.to_vec();
    reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let session = &mut *cx.client.session.lock();
    set_library([&mut session.library_name, &mut session.library_version], args, reply)
}

/// CLIENT SETINFO, given a session's name and version of its library.
pub fn set_library(
    [name, version]: [&mut Vec<u8>; 2],
    args: Args,
    reply: &mut Reply,
) -> Result<()> {
    let label = match args[2] {
        word if word.is("LIB-NAME") => name,
        word if word.is("LIB-VER") => version,
        word => return Err(Error::join(&[b"ERR Unrecognized option '", word, b"'"])),
    };
    *label = check_label(args[2], args[3])?.to_vec();
    reply.ok();
    Ok(())
}

fn reply_mode(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let flag = match args[2] {
        word if word.is("ON") => ClientFlags::empty(),
        word if word.is("OFF") => ClientFlags::NO_REPLIES,
        word if word.is("SKIP") => ClientFlags::SKIP_NEXT_REPLY,
        _ => return Err(Error::SYNTAX),
    };
    if flag.is_empty() {
        cx.update_client_state(|client_state| {
            client_state.flags -= ClientFlags::NO_REPLIES | ClientFlags::SKIP_REPLY
        });
        reply.ok();
    } else if !cx.client_state.flags.contains(ClientFlags::NO_REPLIES) {
        cx.update_client_state(|client_state| client_state.flags |= flag);
    }
    Ok(())
}

fn switch(cx: &mut Context, args: Args, reply: &mut Reply, flag: ClientFlags) -> Result<()> {
    if !args[2].is("ON") && !args[2].is("OFF") {
        return Err(Error::SYNTAX);
    }
    cx.update_client_state(|client_state| client_state.flags.set(flag, args[2].is("ON")));
    reply.ok();
    Ok(())
}

fn find_client(cx: &Context, id: i64) -> Option<Arc<Client>> {
    cx.shared
        .clients
        .lock()
        .get(&u64::try_from(id).ok()?)
        .filter(|client| client.is_open())
        .cloned()
}

fn unblock(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let with_error = match args[3..] {
        [] => false,
        [how] if how.is("TIMEOUT") || how.is("ERROR") => how.is("ERROR"),
        [_] => return Err(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => return Err(subcommand_syntax_error(args)),
    };
    let client = find_client(cx, args[2].int()?);
    let waiter = client.and_then(|client| client.session.lock().waiter.clone());
    let was_blocked = waiter.is_some_and(|waiter| match with_error {
        true => blocking::resume(cx, &waiter, |cx, reply| {
            // The failure of a wait on keys is counted with its call.
            if !waiter.waits_on_keys()
                && let Some(command) = cx.client.last_command(cx.shared.commands)
            {
                cx.home_shard().stats.command(command).failed_calls += 1;
            }
            dispatch::reply_error(
                cx,
                &Error::new("UNBLOCKED client unblocked via CLIENT UNBLOCK"),
                reply,
            );
        }),
        false => blocking::time_out(cx, &waiter),
    });
    reply.count(was_blocked.into());
    Ok(())
}

/// What CLIENT PAUSE asks for.
pub fn parse_pause(args: Args, now_ms: i64) -> Result<Pause> {
    let reads_too = match args[3..] {
        [] => true,
        [what] if what.is("ALL") || what.is("WRITE") => what.is("ALL"),
        [_] => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => return Err(subcommand_syntax_error(args)),
    };
    let until_ms = deadline_after(now_ms, args[2])?.unwrap_or(0).min(Pause::ENDLESS - 1);
    Ok(Pause { until_ms, includes_reads: reads_too })
}

/// A pause on top of another lasts as long as the longer, and holds back as much as the stricter.
fn pause(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let mut pause = parse_pause(args, cx.now_ms)?;
    if let Some(earlier) = cx.routing().pause {
        pause.until_ms = pause.until_ms.max(earlier.until_ms);
        pause.includes_reads |= earlier.includes_reads;
    }
    if pause.until_ms > cx.now_ms {
        cx.update_routing(|routing| routing.pause = Some(pause));
    }
    reply.ok();
    Ok(())
}

fn unpause(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.update_routing(|routing| routing.pause.take_if(|pause| pause.until_ms != Pause::ENDLESS));
    reply.ok();
    Ok(())
}
