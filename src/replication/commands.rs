//! REPLICAOF, SYNC, PSYNC, REPLCONF, and DEBUG's part in replication.

use super::link::{Link, Stage};
use super::replicas::{Filter, ReplicaHandshake};
use super::{Replication, handover, info, waiting};
use crate::client::{ClientFlags, registry};
use crate::command::{Command, LockScope, Router};
use crate::commands::connection::is_printable_word;
use crate::db::{Context, DebugCommand, Destinations, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};

const MAX_HOST_BYTES: usize = 255;

/// By their groups in COMMAND DOCS.
pub fn commands() -> [(&'static str, Vec<Command>); 2] {
    let command = |name, arity, handler, flags| Command::exclusive(name, arity, handler, flags);
    let follow = |name, since| {
        command(name, 3, replicaof, "admin noscript stale no_async_loading").doc(
            since,
            "<host port | NO ONE>",
            "Makes this server a replica of another, or a master again.",
        )
    };
    let syncing = "admin noscript no_async_loading no_multi";
    let server = vec![
        follow("replicaof", "5.0.0"),
        follow("slaveof", "1.0.0"),
        command("sync", 1, sync, syncing).doc(
            "1.0.0",
            "",
            "Asks for a snapshot, and then for every write.",
        ),
        command("psync", -3, sync, syncing).doc(
            "2.8.0",
            "replicationid offset",
            "Asks for the writes after an offset, or else for a snapshot.",
        ),
        Command::new("replconf", -1, replconf, "admin noscript loading stale allow_busy")
            .lock_scope(LockScope::Dynamic(get_replconf_scope))
            .doc(
                "3.0.0",
                "",
                "Carries settings and acknowledgements between a replica and its master.",
            ),
        command("role", 1, info::role, "noscript loading stale fast @admin @dangerous").doc(
            "2.8.12",
            "",
            "Tells whether this is a master or a replica, and whose.",
        ),
        command("failover", -1, handover::failover, "admin noscript stale").doc(
            "6.2.0",
            "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
            "Trades roles with a replica, losing no write.",
        ),
    ];
    let wait = |name, arity, handler| {
        command(name, arity, handler, "blocking @connection")
            .tips("request_policy:all_shards response_policy:agg_min")
    };
    let generic = vec![
        wait("wait", 3, waiting::wait).doc(
            "3.0.0",
            "numreplicas timeout",
            "Waits until replicas have the earlier writes.",
        ),
        wait("waitaof", 4, waiting::waitaof).doc(
            "7.2.0",
            "numlocal numreplicas timeout",
            "Waits until earlier writes have been synced to disk.",
        ),
    ];
    [("server", server), ("generic", generic)]
}

pub fn debug_commands() -> Vec<DebugCommand> {
    vec![
        DebugCommand::new(
            "CHANGE-REPL-ID",
            2..=2,
            change_id,
            "Makes every replica's next sync a full one.",
        ),
        DebugCommand::new(
            "REPLICATE <word> [word ...]",
            3..=usize::MAX,
            replicate,
            "Sends a command to the replicas only.",
        ),
    ]
}

fn change_id(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.shared.services.replication.lock_current_state(cx).history.disown();
    reply.ok();
    Ok(())
}

fn replicate(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    cx.record_for(Destinations::REPLICAS, args[2], &args[3..]);
    reply.ok();
    Ok(())
}

/// REPLICAOF <host port | NO ONE>
fn replicaof(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let replication = &cx.shared.services.replication;
    if cx.config().cluster_enabled {
        return Err(Error::new("ERR REPLICAOF not allowed in cluster mode."));
    }
    if replication.state.lock().failover.is_some() {
        return Err(Error::new("ERR REPLICAOF not allowed while failing over."));
    }
    if replication.state.lock().is_loading_aside() {
        return Err(Error::new("LOADING Redis is loading the dataset in memory"));
    }
    if cx.client_state.flags.intersects(ClientFlags::REPLICA | ClientFlags::REPLAY) {
        return Err(Error::new("ERR Command is not valid when client is a replica."));
    }
    let requester = registry::describe_client(cx, cx.client, 0);
    if args[1].is("NO") && args[2].is("ONE") {
        if cx.config().replicaof.is_some() {
            replication.follow(cx, None);
            log::info!("MASTER MODE enabled (user request from '{requester}')");
        }
    } else {
        let port = args[2].int().ok().and_then(|port| u16::try_from(port).ok());
        let (host, port) =
            (parse_host(args[1])?, port.ok_or(Error::new("ERR Invalid master port"))?);
        if cx
            .config()
            .replicaof
            .as_ref()
            .is_some_and(|old| old.0.eq_ignore_ascii_case(&host) && old.1 == port)
        {
            // The operator may have removed the cause of a fault, so this ends its backoff.
            let mut state = replication.state.lock();
            if let Some(Link { stage: Stage::Down { retry_ms }, .. }) = &mut state.link {
                *retry_ms = cx.now_ms.min(*retry_ms);
            }
            reply.status("OK Already connected to specified master");
            return Ok(());
        }
        log::info!("REPLICAOF {host}:{port} enabled (user request from '{requester}')");
        replication.follow(cx, Some((host, port)));
    }
    reply.ok();
    Ok(())
}

/// It goes into INFO, the log and the configuration file, where it must stay one word.
fn parse_host(word: &[u8]) -> Result<String> {
    let is_host = !word.is_empty() && is_printable_word(word) && !word.contains(&b',');
    is_host
        .then(|| String::from_utf8_lossy(word).into_owned())
        .ok_or(Error::new("ERR Invalid host name"))
}

/// SYNC, and PSYNC replicationid offset [FAILOVER]
fn sync(cx: &mut Exclusive, args: Args, _: &mut Reply) -> Result<()> {
    let replication = &cx.shared.services.replication;
    if cx
        .client_state
        .flags
        .intersects(ClientFlags::REPLICA | ClientFlags::MONITOR | ClientFlags::REPLAY)
    {
        return Ok(());
    }
    if args.get(3).is_some_and(|word| word.is("FAILOVER")) {
        if cx.config().replicaof.is_none() {
            return Err(Error::new("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        if let Some(reason) = &replication.state.lock().faults.reason {
            return Err(format!(
                "ERR PSYNC FAILOVER refused by a replica that lacks writes: {reason}"
            )
            .into());
        }
        if !args[1].is(&replication.state.lock().history.id) {
            return Err(Error::new("ERR PSYNC FAILOVER replid must match my replid."));
        }
        if cx.config().cluster_enabled {
            return Err(Error::new("ERR PSYNC FAILOVER not allowed in cluster mode."));
        }
        replication.follow(cx, None);
        log::info!(
            "MASTER MODE enabled (failover request from '{}')",
            registry::describe_client(cx, cx.client, 0)
        );
    }
    let mut state = replication.lock_current_state(cx);
    if state.failover.is_some() {
        return Err(Error::new("NOMASTERLINK Can't SYNC while failing over"));
    }
    if state.link.as_ref().is_some_and(|link| link.master().is_none()) {
        return Err(Error::new("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    // A replica names the first byte that it lacks, counting from one.
    let next_byte = args.get(2).map(|offset| offset.int()).transpose().inspect_err(|_| {
        let id = cx.client.address.id;
        log::warn!("Replica id={id} asks for synchronization but with a wrong offset");
    })?;
    let resume =
        next_byte.filter(|_| args[1] != b"?").map(|next| (args[1], (next as u64).wrapping_sub(1)));
    state.take_on(cx, next_byte.is_none(), resume);
    state.update_routing(cx);
    drop(state);
    replication.start_full_sync(cx);
    Ok(())
}

/// A master's request for an acknowledgement holds up nothing.
fn get_replconf_scope(_: &Router, args: Args) -> LockScope {
    if args.get(1).is_some_and(|word| word.is("GETACK")) {
        LockScope::Keys
    } else {
        LockScope::AllShards
    }
}

/// REPLCONF option value [option value ...]
fn replconf(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (pairs, []) = args[1..].as_chunks() else { return Err(Error::SYNTAX) };
    match pairs {
        [[word, offset], more @ ..] if word.is("ACK") => {
            let durable = more.first().filter(|[word, _]| word.is("FACK"));
            handle_ack(cx.expect_exclusive(), offset, durable.map(|[_, offset]| *offset));
        }
        [[word, _], ..] if word.is("GETACK") => {
            if cx.is_replay() {
                Replication::acknowledge_soon(cx.shared);
            }
        }
        _ => {
            let extensions = &mut cx.client.session.lock().extensions;
            pairs.iter().try_for_each(|[option, value]| {
                apply_handshake_option(extensions.get_mut(), option, value)
            })?;
            reply.ok();
        }
    }
    Ok(())
}

fn handle_ack(cx: &mut Exclusive, offset: &[u8], durable: Option<&[u8]>) {
    let parse = |word: &[u8]| u64::try_from(word.int().ok()?).ok();
    let (Some(offset), durable) = (parse(offset), durable.and_then(parse)) else { return };
    let replication = &cx.shared.services.replication;
    replication.state.lock().record_acknowledgement(cx, offset, durable);
    if cx.global().is_live && cx.nesting.is_empty() {
        replication.update_state(cx);
        if durable.is_some() {
            cx.shared.services.persistence.complete_waitaof_requests(cx);
        }
    }
}

fn apply_handshake_option(
    handshake: &mut ReplicaHandshake,
    option: &[u8],
    value: &[u8],
) -> Result<()> {
    match &option.to_ascii_lowercase()[..] {
        b"listening-port" => handshake.port = value.int_between(0, u16::MAX.into())? as u16,
        b"ip-address" if value.len() > MAX_HOST_BYTES => {
            let len = value.len();
            return Err(format!(
                "ERR REPLCONF ip-address provided by replica instance is too long: {len} bytes"
            )
            .into());
        }
        b"ip-address" => handshake.host = Some(parse_host(value)?),
        b"capa" => {
            handshake.takes_end_mark |= value.is("eof");
            handshake.takes_new_id |= value.is("psync2");
            handshake.is_rutile |= value.is("rutile");
        }
        b"version" => {
            let major = value.split(|&byte| byte == b'.').next().and_then(|major| major.int().ok());
            handshake.reads_valkey_format = major >= Some(9);
        }
        b"rdb-only" => handshake.wants_only_rdb = value.int_between(0, 1)? == 1,
        b"rdb-filter-only" if value.is_empty() => handshake.filter = Filter::Nothing,
        b"rdb-filter-only" if value.is("functions") => handshake.filter = Filter::Functions,
        b"rdb-filter-only" => {
            return Err(Error::join(&[b"ERR Unsupported rdb-filter-only option: ", value]));
        }
        // These only allow what this server does not do.
        b"rdb-no-compress" | b"rdb-no-checksum" | b"set-cluster-node-id" => {}
        _ => return Err(Error::join(&[b"ERR Unrecognized REPLCONF option: ", option])),
    }
    Ok(())
}
