//! The CLUSTER command, and those by which a client says how it wants to be routed.

mod changes;
mod keys;
pub mod slot_stats;
mod views;

use std::ops::RangeInclusive;

use super::Cluster;
use super::machine::{Machine, Unsaved};
use crate::client::ClientFlags;
use crate::command::{Command, Handler, LockScope};
use crate::commands::common::help_command;
use crate::db::{Context, DebugCommand, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::util::slot::SLOT_COUNT;

pub fn commands() -> Vec<(&'static str, Vec<Command>)> {
    let switch = |name, handler: Handler, flags| {
        Command::new(name, 1, handler, flags).lock_scope(LockScope::Session)
    };
    let flags = "loading stale fast @connection";
    let mut commands = vec![
        switch(
            "asking",
            |cx, _, reply| set_flag(cx, ClientFlags::ASKING, true, reply),
            "fast @connection",
        )
        .keeps(ClientFlags::ASKING)
        .doc("3.0.0", "", "Lets the next command use a slot that is being imported."),
        switch(
            "readonly",
            |cx, _, reply| set_flag(cx, ClientFlags::READ_FROM_REPLICA, true, reply),
            flags,
        )
        .doc("3.0.0", "", "Lets this connection read from a replica."),
        switch(
            "readwrite",
            |cx, _, reply| set_flag(cx, ClientFlags::READ_FROM_REPLICA, false, reply),
            flags,
        )
        .doc(
            "3.0.0",
            "",
            "Has a replica send this connection's reads to its master again.",
        ),
        Command::container("cluster").doc("3.0.0", "", "Shows and changes the cluster."),
        slot_stats::command(),
        help_command("cluster|help", "loading stale", "5.0.0"),
    ];
    commands
        .extend([changes::commands(), keys::commands(), views::commands()].into_iter().flatten());
    vec![("cluster", commands), ("server", keys::server_commands())]
}

pub fn debug_commands() -> Vec<DebugCommand> {
    vec![
        DebugCommand::new(
            "CLUSTERLINK KILL <TO | FROM | ALL> node-id",
            5..=5,
            kill_links,
            "Closes the bus links with a node.",
        ),
        DebugCommand::new(
            "DROP-CLUSTER-PACKET-FILTER type",
            3..=3,
            drop_packets,
            "Ignores bus packets of a type; -1 for none.",
        ),
        DebugCommand::new(
            "INTERNAL_SECRET",
            2..=2,
            no_secret,
            "Gives 0: there are no internal connections, and no secret for them.",
        ),
    ]
}

fn require_cluster(cx: &Context) -> Result<()> {
    match cx.config().cluster_enabled {
        true => Ok(()),
        false => Err(Error::new("ERR This instance has cluster support disabled")),
    }
}

fn set_flag(cx: &mut Context, flag: ClientFlags, is_set: bool, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    cx.update_client_state(|client_state| client_state.flags.set(flag, is_set));
    reply.ok();
    Ok(())
}

fn parse_slot(text: &[u8]) -> Result<u16> {
    let slot = text.int_between(0, SLOT_COUNT as i64 - 1);
    slot.map(|slot| slot as u16).or(Err(Error::new("ERR Invalid or out of range slot")))
}

/// Each range is `width` words: its one slot, or its first and last.
fn parse_ranges(words: Args, width: usize) -> Result<Vec<RangeInclusive<u16>>> {
    let parse = |ends: Args| match (parse_slot(ends[0])?, parse_slot(ends[width - 1])?) {
        (first, last) if first <= last => Ok(first..=last),
        (first, last) => {
            Err(format!("ERR start slot number {first} is greater than end slot number {last}")
                .into())
        }
    };
    words.chunks(width).map(parse).collect()
}

/// Shows the machine, once the slot map says the same as it does.
fn view<T>(cx: &mut Exclusive, show: impl FnOnce(&Context, &Machine) -> Result<T>) -> Result<T> {
    require_cluster(cx)?;
    let cluster = Cluster::of(cx.shared);
    let mut machine = cluster.lock();
    // A transaction or script runs to its end under the map that admitted it.
    if cx.nesting.is_empty() {
        cluster.catch_up(cx, &mut machine);
    }
    show(cx, &machine)
}

/// Changes the machine. The next command, and a restart, find the change made.
fn change<T>(
    cx: &mut Exclusive,
    act: impl FnOnce(&Context, &mut Machine) -> Result<T>,
) -> Result<T> {
    require_cluster(cx)?;
    let cluster = Cluster::of(cx.shared);
    let mut machine = cluster.lock();
    let result = act(cx, &mut machine);
    cluster.catch_up(cx, &mut machine);
    if machine.unsaved != Unsaved::Nothing {
        cluster.save_or_exit(machine, Unsaved::News);
    }
    result
}

/// [`change`], answered with OK.
fn perform(
    cx: &mut Exclusive,
    reply: &mut Reply,
    act: impl FnOnce(&Context, &mut Machine) -> Result<()>,
) -> Result<()> {
    change(cx, act).map(|()| reply.ok())
}

fn kill_links(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |_, machine| {
        let (key, which) = (machine.known(args[4])?, args[3]);
        let (inbound, outbound) =
            (which.is("from") || which.is("all"), which.is("to") || which.is("all"));
        if !args[2].is("kill") || !(inbound || outbound) {
            return Err(Error::join(&[b"ERR Unknown direction ", which]));
        }
        machine.disconnect(key, inbound, outbound);
        Ok(())
    })
}

fn no_secret(_: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(0);
    Ok(())
}

fn drop_packets(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |_, machine| {
        args[2].int().map(|number| machine.dropped_type = number.try_into().ok())
    })
}
