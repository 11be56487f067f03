//! A connection's own state: protocol, database, and its end.

use super::common::parse_database;
use crate::REDIS_VERSION;
use crate::client::{ClientFlags, authorization, cleanup, cluster_compatibility};
use crate::command::{Command, Flags, LockScope};
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Options, Protocol, Reply, Result};

pub fn commands() -> Vec<Command> {
    let always = "noscript loading stale fast no_auth allow_busy @connection";
    let immediate = &format!("{always} not_queued allow_subscribed");
    vec![
        Command::new("ping", -1, ping, "fast allow_subscribed @connection")
            .with_flags(Flags::REPORTS_WRITE_ERROR)
            .tips("request_policy:all_shards response_policy:all_succeeded")
            .doc("1.0.0", "[message]", "Checks that the server answers."),
        Command::new("echo", 2, echo, "loading stale fast @connection").doc(
            "1.0.0",
            "message",
            "Sends a message back.",
        ),
        Command::new("select", 2, select, "loading stale fast @connection")
            .with_flags(Flags::SELECT)
            .lock_scope(LockScope::Session)
            .doc("1.0.0", "index", "Switches to another database."),
        Command::new("hello", -1, hello, always)
            .find_secrets(find_credentials)
            .lock_scope(LockScope::Session)
            .doc(
                "6.0.0",
                "[protover [AUTH username password] [SETNAME clientname]]",
                "Chooses the protocol and describes the server.",
            ),
        Command::new("quit", -1, quit, immediate).lock_scope(LockScope::Session).doc(
            "1.0.0",
            "",
            "Closes the connection.",
        ),
        Command::exclusive("reset", 1, reset, immediate).quick(false).doc(
            "6.2.0",
            "",
            "Makes the connection as good as new.",
        ),
    ]
}

fn ping(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    pong(args, cx.client_state.flags.contains(ClientFlags::SUBSCRIBED), reply)
}

#[inline]
pub fn pong(args: Args, is_subscriber: bool, reply: &mut Reply) -> Result<()> {
    match args[1..] {
        [_, _, ..] => return Err(Error::arity("ping")),
        _ if is_subscriber && !reply.is_resp3() => {
            reply.bulks([b"pong", args.get(1).copied().unwrap_or_default()])
        }
        [] => reply.raw(b"+PONG\r\n"),
        [message] => reply.bulk(message),
    }
    Ok(())
}

fn echo(_: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(args[1]);
    Ok(())
}

fn select(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    if args[1].int().is_ok_and(|index| index != 0) {
        cluster_compatibility::reject_in_cluster_mode(cx, || {
            Error::new("ERR SELECT is not allowed in cluster mode")
        })?;
    }
    let db = parse_database(cx, args[1])? as u32;
    cx.update_client_state(|client_state| client_state.db = db);
    reply.ok();
    Ok(())
}

/// Whether it can stand as one word in CLIENT LIST.
pub fn is_printable_word(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_graphic)
}

/// `what` names it in the error.
pub fn check_label<'a>(what: &[u8], label: &'a [u8]) -> Result<&'a [u8]> {
    let rule = b" cannot contain spaces, newlines or special characters.";
    if is_printable_word(label) { Ok(label) } else { Err(Error::join(&[b"ERR ", what, rule])) }
}

pub fn check_client_name(name: &[u8]) -> Result<&[u8]> {
    check_label(b"Client names", name)
}

/// What HELLO asks for.
pub struct Hello<'a> {
    pub protocol: Protocol,
    /// A user and a password.
    pub login: Option<(&'a [u8], &'a [u8])>,
    pub name: Option<&'a [u8]>,
}

impl<'a> Hello<'a> {
    pub const NEEDS_AUTH: Error = Error::new(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO \
         <proto> AUTH <user> <pass> option can be used to authenticate the client and select the \
         RESP protocol version at the same time",
    );

    pub fn parse(args: Args<'a>, current: Protocol) -> Result<Self> {
        let protocol = match args.get(1).map(|version| version.int()) {
            None => current,
            Some(Ok(2)) => Protocol::Resp2,
            Some(Ok(3)) => Protocol::Resp3,
            Some(Ok(_)) => return Err(Error::new("NOPROTO unsupported protocol version")),
            Some(Err(_)) => {
                return Err(Error::new("ERR Protocol version is not an integer or out of range"));
            }
        };
        let mut hello = Hello { protocol, login: None, name: None };
        let mut options = Options(args.get(2..).unwrap_or_default());
        while let Some(word) = options.next() {
            match options.rest().len() {
                2.. if word.is("AUTH") => hello.login = Some((options.value()?, options.value()?)),
                1.. if word.is("SETNAME") => {
                    hello.name = Some(check_client_name(options.value()?)?)
                }
                _ => return Err(Error::join(&[b"ERR Syntax error in HELLO option '", word, b"'"])),
            }
        }
        Ok(hello)
    }

    /// Answers in the new protocol. `facts` are names and values that say what the server is.
    pub fn greet(&self, client_id: u64, facts: &[[&str; 2]], reply: &mut Reply) {
        reply.protocol = self.protocol;
        reply.map(5 + facts.len());
        ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|it| reply.bulk(it));
        reply.count(self.protocol as usize);
        reply.bulk("id");
        reply.count(client_id as usize);
        facts.iter().flatten().for_each(|text| reply.bulk(text));
        reply.bulk("modules");
        reply.array(0);
    }
}

fn hello(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let hello = Hello::parse(args, cx.client_state.protocol)?;
    if let Some((user, password)) = hello.login {
        authorization::log_in(cx, args[0], user, password)?;
    }
    if cx.routing().needs_auth(cx.client_state) {
        return Err(Hello::NEEDS_AUTH);
    }
    if let Some(name) = hello.name {
        cx.client.session.lock().name = name.to_vec();
    }
    cx.update_client_state(|client_state| client_state.protocol = hello.protocol);
    let mode = if cx.config().cluster_enabled { "cluster" } else { "standalone" };
    let role = if cx.config().replicaof.is_some() { "replica" } else { "master" };
    hello.greet(cx.client.address.id, &[["mode", mode], ["role", role]], reply);
    Ok(())
}

fn quit(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    cx.update_client_state(|client_state| client_state.flags |= ClientFlags::CLOSING);
    reply.ok();
    Ok(())
}

fn reset(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    if cx.client_state.flags.intersects(ClientFlags::REPLICA | ClientFlags::REPLAY) {
        return Err(Error::new("ERR can only reset normal client connections"));
    }
    cleanup::release_client(cx);
    let initial = cx.routing().get_initial_state();
    cx.update_client_state(|client_state| *client_state = initial);
    cx.client.session.lock().name.clear();
    reply.protocol = cx.client_state.protocol;
    reply.status("RESET");
    Ok(())
}

fn find_credentials(args: Args, hide: &mut dyn FnMut(std::ops::Range<usize>)) {
    (1..args.len())
        .filter(|&index| args[index].is("AUTH"))
        .for_each(|index| hide(index + 1..index + 3));
}
