//! The CLUSTER subcommands that change this node's part in the cluster.

use super::{change, parse_ranges, parse_slot, perform, require_cluster};
use crate::client::dispatch;
use crate::cluster::Cluster;
use crate::cluster::apply::table_of;
use crate::cluster::machine::{BUS_PORT_OFFSET, ME, Takeover, Unsaved};
use crate::command::{Command, ExclusiveHandler};
use crate::commands::common::subcommand_syntax_error;
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let admin = |name, arity, handler: ExclusiveHandler| {
        Command::exclusive(name, arity, handler, "admin stale no_async_loading")
    };
    let (slots, ranges) = ("slot [slot ...]", "start-slot end-slot [start-slot end-slot ...]");
    vec![
        admin("cluster|meet", -4, meet).doc(
            "3.0.0",
            "ip port [cluster-bus-port]",
            "Joins this node and another in one cluster.",
        ),
        admin("cluster|forget", 3, |cx, args, reply| {
            perform(cx, reply, |_, machine| machine.forget(args[2]))
        })
        .doc("3.0.0", "node-id", "Removes a node from the cluster."),
        admin("cluster|replicate", 3, replicate).doc(
            "3.0.0",
            "node-id",
            "Makes this node a replica of a master.",
        ),
        admin("cluster|addslots", -3, |cx, args, reply| change_slots(cx, args, 1, true, reply))
            .doc("3.0.0", slots, "Gives this node slots that have no owner."),
        admin("cluster|addslotsrange", -4, |cx, args, reply| {
            change_slots(cx, args, 2, true, reply)
        })
        .doc("7.0.0", ranges, "Gives this node ranges of slots that have no owner."),
        admin("cluster|delslots", -3, |cx, args, reply| change_slots(cx, args, 1, false, reply))
            .doc("3.0.0", slots, "Has this node forget who owns slots."),
        admin("cluster|delslotsrange", -4, |cx, args, reply| {
            change_slots(cx, args, 2, false, reply)
        })
        .doc("7.0.0", ranges, "Has this node forget who owns ranges of slots."),
        admin("cluster|flushslots", 2, flush_slots).doc(
            "3.0.0",
            "",
            "Has an empty node give up its slots.",
        ),
        admin("cluster|setslot", -4, set_slot).doc(
            "3.0.0",
            "slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>",
            "Starts, ends or abandons the move of a slot.",
        ),
        admin("cluster|failover", -2, fail_over).doc(
            "3.0.0",
            "[FORCE | TAKEOVER]",
            "Has this replica replace its master.",
        ),
        admin("cluster|bumpepoch", 2, bump_epoch).tips("nondeterministic_output").doc(
            "3.0.0",
            "",
            "Gives this node the greatest config epoch, without a vote.",
        ),
        admin("cluster|set-config-epoch", 3, set_config_epoch).doc(
            "3.0.0",
            "config-epoch",
            "Gives a new node its first config epoch.",
        ),
        admin("cluster|saveconfig", 2, save_config).doc(
            "3.0.0",
            "",
            "Writes the node's cluster file.",
        ),
        Command::exclusive("cluster|reset", -2, reset, "admin noscript stale may_replicate").doc(
            "3.0.0",
            "[HARD | SOFT]",
            "Has this node forget all others.",
        ),
        admin("cluster|migration", -4, refuse_atomic_migration).doc(
            "8.4.0",
            "action [argument ...]",
            "Not supported: slots move with MIGRATE.",
        ),
        admin("cluster|syncslots", -3, refuse_atomic_migration)
            .tips("nondeterministic_output")
            .doc("8.4.0", "action [argument ...]", "Not supported: slots move with MIGRATE."),
    ]
}

fn has_keys(cx: &Context) -> bool {
    cx.tables().any(|table| !table.is_empty())
}

fn meet(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |_, machine| {
        if args.len() > 5 {
            return Err(subcommand_syntax_error(args));
        }
        let number = |kind: &[u8], text: &[u8]| {
            text.int()
                .map_err(|_| Error::join(&[b"ERR Invalid ", kind, b" port specified: ", text]))
        };
        let port = number(b"base", args[3])?;
        let bus_port = args
            .get(4)
            .map_or(Ok(port.saturating_add(BUS_PORT_OFFSET.into())), |text| number(b"bus", text))?;
        let ip = str::from_utf8(args[2]).ok().and_then(|text| text.parse().ok());
        let (Some(ip), Ok(port @ 1..), Ok(bus_port @ 1..)) =
            (ip, u16::try_from(port), u16::try_from(bus_port))
        else {
            return Err(Error::join(&[
                b"ERR Invalid node address specified: ",
                args[2],
                b":",
                args[3],
            ]));
        };
        machine.meet(ip, port, bus_port);
        Ok(())
    })
}

fn replicate(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |cx, machine| machine.replicate(args[2], has_keys(cx)))
}

/// A range is `width` arguments.
fn change_slots(
    cx: &mut Exclusive,
    args: Args,
    width: usize,
    is_taking: bool,
    reply: &mut Reply,
) -> Result<()> {
    perform(cx, reply, |_, machine| {
        if !args.len().is_multiple_of(width) {
            return Err(Error::arity(if is_taking {
                "cluster|addslotsrange"
            } else {
                "cluster|delslotsrange"
            }));
        }
        machine.change_slots(parse_ranges(&args[2..], width)?.into_iter().flatten(), is_taking)
    })
}

fn flush_slots(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |cx, machine| {
        if has_keys(cx) {
            return Err(Error::new("ERR DB must be empty to perform CLUSTER FLUSHSLOTS."));
        }
        machine.clear_slots(ME);
        Ok(())
    })
}

fn set_slot(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    // A Valkey master passes it on. As with any other, its replicas learn the outcome by the bus.
    if cx.is_replay() {
        return Ok(());
    }
    perform(cx, reply, |cx, machine| {
        if !machine.me().is_master() {
            return Err(Error::new("ERR Please use SETSLOT only with masters."));
        }
        let slot = parse_slot(args[2])?;
        match args[3..] {
            [action, id] if action.is("MIGRATING") => machine.open_transfer(slot, id, false),
            [action, id] if action.is("IMPORTING") => machine.open_transfer(slot, id, true),
            [action, id] if action.is("NODE") => {
                machine.give_slot(slot, id, table_of(cx, slot).slot_len(slot) > 0)
            }
            [action] if action.is("STABLE") => {
                machine.close_transfer(slot);
                Ok(())
            }
            _ => Err(Error::new(
                "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP",
            )),
        }
    })
}

fn fail_over(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if cx.shared.services.replication.status(cx).has_fault {
        return Err(Error::new(
            "ERR This replica lacks writes of its master: see master_link_error in INFO",
        ));
    }
    perform(cx, reply, |_, machine| match args[2..] {
        [] => machine.fail_over(Takeover::WithMaster),
        [how] if how.is("FORCE") => machine.fail_over(Takeover::WithVotes),
        [how] if how.is("TAKEOVER") => machine.fail_over(Takeover::Alone),
        [_] => Err(Error::SYNTAX),
        _ => Err(subcommand_syntax_error(args)),
    })
}

fn bump_epoch(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    change(cx, |_, machine| {
        let outcome = if machine.bump_epoch() { "BUMPED" } else { "STILL" };
        reply.status(format!("{outcome} {}", machine.me().config_epoch));
        Ok(())
    })
}

fn set_config_epoch(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    perform(cx, reply, |_, machine| match args[2].int()? {
        epoch @ 0.. => machine.set_config_epoch(epoch as u64),
        epoch => Err(format!("ERR Invalid config epoch specified: {epoch}").into()),
    })
}

fn save_config(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    let cluster = Cluster::of(cx.shared);
    let mut machine = cluster.lock();
    if machine.unsaved != Unsaved::Nothing {
        // What the node has to save anyway may not fail quietly.
        machine.unsaved = Unsaved::Promise;
        cluster.save_or_exit(machine, Unsaved::News);
    } else {
        machine.unsaved = Unsaved::Promise;
        cluster
            .save(machine, Unsaved::News)
            .map_err(|error| format!("ERR error saving the cluster node config: {error}"))?;
    }
    reply.ok();
    Ok(())
}

fn reset(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    change(cx, |cx, machine| {
        let is_hard = match args[2..] {
            [] => false,
            [how] if how.is("HARD") || how.is("SOFT") => how.is("HARD"),
            [_] => return Err(Error::SYNTAX),
            _ => return Err(subcommand_syntax_error(args)),
        };
        if machine.me().is_master() && has_keys(cx) {
            return Err(Error::new(
                "ERR CLUSTER RESET can't be called with master nodes containing keys",
            ));
        }
        machine.reset(is_hard);
        Ok(())
    })?;
    // A replica's keys were its master's.
    if has_keys(cx) {
        let flush = cx.shared.commands.unrenamed().find(b"flushall").expect("it is a command");
        return dispatch::invoke_handler(cx, flush, &[b"FLUSHALL"], reply);
    }
    reply.ok();
    Ok(())
}

fn refuse_atomic_migration(cx: &mut Exclusive, _: Args, _: &mut Reply) -> Result<()> {
    // A master tells its replicas how its own migrations stand. Their keys come as usual.
    if cx.is_replay() {
        return Ok(());
    }
    require_cluster(cx)?;
    Err(Error::new(
        "ERR Atomic slot migration is not supported. Move slots with CLUSTER SETSLOT and MIGRATE.",
    ))
}
