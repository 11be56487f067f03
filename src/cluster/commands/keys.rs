//! The commands about the keys in slots. Each takes time in proportion to its slots.

use super::{parse_ranges, parse_slot, require_cluster};
use crate::cluster::apply::{empty_slot, table_of};
use crate::command::Command;
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::util::slot::{SLOT_COUNT, SlotSet, slot_of};

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("cluster|keyslot", 3, key_slot, "loading stale").doc(
            "3.0.0",
            "key",
            "Tells which slot a key is in.",
        ),
        Command::exclusive("cluster|countkeysinslot", 3, count_keys, "stale").doc(
            "3.0.0",
            "slot",
            "Counts this node's keys in a slot.",
        ),
        Command::exclusive("cluster|getkeysinslot", 4, get_keys, "stale")
            .tips("nondeterministic_output")
            .doc("3.0.0", "slot count", "Lists some of this node's keys in a slot."),
        Command::exclusive("cluster|flushslot", -3, flush_slot, "write @keyspace @dangerous").doc(
            "8.8.0",
            "slot [ASYNC | SYNC]",
            "Deletes this node's keys in a slot, as in Valkey.",
        ),
    ]
}

pub fn server_commands() -> Vec<Command> {
    vec![Command::exclusive("trimslots", -5, trim_slots, "write @keyspace @dangerous").doc(
        "8.4.0",
        "RANGES numranges startslot endslot [startslot endslot ...]",
        "Deletes the keys in slots that this node does not serve.",
    )]
}

fn trim_slots(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    if !args[1].is("RANGES") {
        return Err(Error::new("ERR missing ranges argument"));
    }
    if args[2].int()?.checked_mul(2) != Some(args.len() as i64 - 3) {
        return Err(Error::new("ERR invalid number of ranges"));
    }
    let mut slots = SlotSet::default();
    for slot in parse_ranges(&args[3..], 2)?.into_iter().flatten() {
        if slots.contains(slot) {
            return Err(format!("ERR Slot {slot} specified multiple times").into());
        }
        slots.insert(slot);
    }
    // A replica may hear of the trim before it hears that its master has lost the slots.
    let map = cx.routing().slots.as_ref().filter(|_| !cx.is_replay());
    if let Some(slot) = map.and_then(|map| slots.iter().find(|&slot| map.keeps(slot))) {
        return Err(format!("ERR the slot {slot} is served by this node").into());
    }
    slots.iter().for_each(|slot| empty_slot(cx, slot));
    reply.ok();
    Ok(())
}

fn flush_slot(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    let slot = parse_slot(args[2])?;
    if args.len() > 4 || args.get(3).is_some_and(|how| !how.is("ASYNC") && !how.is("SYNC")) {
        return Err(Error::SYNTAX);
    }
    empty_slot(cx, slot);
    reply.ok();
    Ok(())
}

fn as_slot(number: i64) -> Option<u16> {
    u16::try_from(number).ok().filter(|&slot| usize::from(slot) < SLOT_COUNT)
}

fn key_slot(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx).map(|()| reply.count(slot_of(args[2]).into()))
}

fn count_keys(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    let slot = as_slot(args[2].int()?).ok_or(Error::new("ERR Invalid slot"))?;
    reply.count(table_of(cx, slot).slot_len(slot));
    Ok(())
}

fn get_keys(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    let (Some(slot), Ok(count)) = (as_slot(args[2].int()?), usize::try_from(args[3].int()?)) else {
        return Err(Error::new("ERR Invalid slot or number of keys"));
    };
    let entries = table_of(cx, slot).slot_entries(slot).take(count);
    reply.bulks(entries.map(|entry| entry.key()).collect::<Vec<_>>());
    Ok(())
}
