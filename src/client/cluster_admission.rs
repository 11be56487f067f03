//! Cluster mode: checks a command's keys against the slot map, and redirects the client if needed.

use std::sync::Arc;

use super::{ClientFlags, blocking, pubsub};
use crate::command::slots::{CROSS_SLOT, DOWN, DOWN_FOR_WRITES, TRY_AGAIN};
use crate::command::{Command, Flags, KeyFlags, NodeKey, SlotMap, Transfer};
use crate::db::{Context, Exclusive};
use crate::resp::{Args, Result};
use crate::util::slot::slot_of;

/// A summary of the keys of a command or transaction.
#[derive(Default)]
struct SlotCheck {
    slot: Option<u16>,
    is_cross_slot: bool,
    has_channel: bool,
    // The remaining fields are set only for a migrating slot.
    first_key: Option<Vec<u8>>,
    has_several: bool,
    has_present: bool,
    has_missing: bool,
}

/// Combines the cluster's check with `admission`: it ranks after authentication and ACL errors,
/// and before all others. Returns the slot of the command's keys.
pub fn check_cluster_admission(
    cx: &Context,
    map: &SlotMap,
    command: &Command,
    flags: Flags,
    args: Args,
    admission: Result<()>,
) -> Result<Option<u16>> {
    let is_denied =
        admission.as_ref().is_err_and(|error| matches!(error.code(), b"NOAUTH" | b"NOPERM"));
    if is_denied || cx.is_replay() || !cx.global().is_live {
        return admission.map(|()| None);
    }
    let mut check = SlotCheck::default();
    if flags.contains(Flags::EXEC) {
        let transaction = &cx.client.session.lock().transaction;
        transaction.for_each(|queued, args| inspect_keys(cx, map, queued, args, &mut check));
    } else {
        inspect_keys(cx, map, command, args, &mut check);
    }
    if let Some(slot) = check.slot {
        check_slots(cx, map, slot, &check, command, flags)?;
    }
    admission.map(|()| check.slot)
}

fn inspect_keys(cx: &Context, map: &SlotMap, command: &Command, args: Args, check: &mut SlotCheck) {
    command.for_each_key(args, |at, flags| {
        let (key, slot) = (args[at], slot_of(args[at]));
        check.has_channel |= flags.contains(KeyFlags::NOT_KEY);
        check.is_cross_slot |= *check.slot.get_or_insert(slot) != slot;
        if !check.is_cross_slot && !check.has_channel && map.transfers.contains_key(&slot) {
            check.has_several |= check.first_key.get_or_insert_with(|| key.to_vec()) != key;
            let is_present = cx.peek(key).is_some();
            check.has_present |= is_present;
            check.has_missing |= !is_present;
        }
    });
}

fn check_slots(
    cx: &Context,
    map: &SlotMap,
    slot: u16,
    check: &SlotCheck,
    command: &Command,
    flags: Flags,
) -> Result<()> {
    let (config, is_write) = (cx.config(), flags.contains(Flags::WRITE));
    let (owner, is_tls) = (map.owner(slot)?, cx.client.uses_tls(config));
    match () {
        _ if check.is_cross_slot => return Err(CROSS_SLOT),
        _ if map.is_up || (check.has_channel && config.cluster_allow_pubsubshard_when_down) => {}
        _ if check.has_channel || !config.cluster_allow_reads_when_down => return Err(DOWN),
        _ if is_write => return Err(DOWN_FOR_WRITES),
        _ => {}
    }
    let is_asking =
        cx.client_state.flags.contains(ClientFlags::ASKING) || flags.contains(Flags::ASKING);
    match map.transfers.get(&slot) {
        Some(_) if command.flags.contains(Flags::TRANSFERS_KEYS) => Ok(()),
        Some(&Transfer::To(target)) if owner == NodeKey::ME && check.has_missing => {
            Err(if check.has_present {
                TRY_AGAIN
            } else {
                map.build_redirection("ASK", slot, target, is_tls)
            })
        }
        Some(Transfer::From(_)) if is_asking && check.has_several && check.has_missing => {
            Err(TRY_AGAIN)
        }
        Some(Transfer::From(_)) if is_asking => Ok(()),
        _ => {
            let is_reader =
                check.has_channel || cx.client_state.flags.contains(ClientFlags::READ_FROM_REPLICA);
            map.redirect_request(slot, is_reader && !is_write, is_tls)
        }
    }
}

/// Installs `map`, and redirects blocked clients and shard-channel subscribers whose slots have
/// moved.
pub fn set_slot_map(cx: &mut Exclusive, map: SlotMap) {
    let map = Arc::new(map);
    cx.update_routing(|routing| routing.slots = Some(Arc::clone(&map)));
    let config = Arc::clone(&cx.routing().config);
    blocking::fail_waiters(cx, |client, client_state, flags, key| {
        let slot = slot_of(key);
        let is_reader = client_state.flags.contains(ClientFlags::READ_FROM_REPLICA)
            && !flags.contains(Flags::WRITE);
        match map.transfers.get(&slot) {
            _ if !map.is_up => Some(DOWN),
            Some(Transfer::From(_)) => None,
            _ => map.redirect_request(slot, is_reader, client.uses_tls(&config)).err(),
        }
    });
    pubsub::close_shard_channels(cx, |name| !map.keeps(slot_of(name)));
}
