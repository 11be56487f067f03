//! The time and bytes that commands spend on each key, for HOTKEYS, and on each slot, for CLUSTER
//! SLOT-STATS. Measured only on request.

use std::sync::Arc;

use ahash::HashMap;
use smallvec::SmallVec;

use crate::client::cluster_compatibility;
use crate::command::Command;
use crate::db::{Context, Nesting};
use crate::resp::Args;
use crate::util::slot::slot_of;

/// A shard keeps this many keys for each measure. At twice as many, the cheaper half is dropped.
const KEPT_KEYS: usize = 512;

/// The parameters of HOTKEYS START.
#[derive(Clone)]
pub struct CostSampling {
    /// One command in this many is attributed to its keys.
    pub sample_ratio: u64,
    /// The hash slots to measure. Empty means all.
    pub slots: Arc<[u16]>,
}

/// Nanoseconds, then bytes.
pub type Cost = [u64; 2];

/// One shard's measurements.
#[derive(Default)]
pub struct KeyCosts {
    pub all: Cost,
    pub in_slots: Cost,
    pub sampled_in_slots: Cost,
    /// Indexed like [`Cost`].
    pub by_key: [HashMap<Box<[u8]>, u64>; 2],
}

/// For each hash slot: the nanoseconds, input bytes and output bytes of the commands that one shard
/// has run.
#[derive(Default)]
pub struct SlotCosts(pub HashMap<u16, [u64; 3]>);

fn add(total: &mut Cost, cost: Cost) {
    *total = [total[0] + cost[0], total[1] + cost[1]];
}

#[cold]
pub fn count_cost(cx: &mut Context, command: &Command, args: Args, nanos: u64, reply_bytes: usize) {
    let mut keys = SmallVec::<[_; 4]>::new();
    command.for_each_key(args, |at, _| keys.push(args[at]));
    if cx.routing().samples_cluster_compatibility() {
        cluster_compatibility::sample_cluster_compatibility(cx, &keys);
    }
    let header_bytes = |count: usize| count.max(1).ilog10() as usize + 4;
    let request_bytes = args
        .iter()
        .fold(header_bytes(args.len()), |sum, arg| sum + header_bytes(arg.len()) + arg.len() + 2);
    // A script's cost includes that of its commands, and a blocked command is counted when it
    // ends.
    if let Some(key) = keys.first().filter(|_| cx.routing().counts_slot_costs())
        && !cx.nesting.contains(Nesting::SCRIPT)
        && !cx.call.has_blocked
    {
        let totals = cx.home_shard().extensions.get_mut::<SlotCosts>().0.entry(slot_of(key));
        let amounts = [nanos, request_bytes as u64, reply_bytes as u64];
        totals.or_default().iter_mut().zip(amounts).for_each(|(total, more)| *total += more);
    }
    count_for_keys(cx, &keys, [nanos, (request_bytes + reply_bytes) as u64]);
}

fn count_for_keys(cx: &mut Context, keys: &[&[u8]], cost: Cost) {
    let Some(sampling) = cx.routing().cost_sampling.clone() else { return };
    let is_in_slots = sampling.slots.is_empty()
        || keys.first().is_some_and(|key| sampling.slots.contains(&slot_of(key)));
    // The cost of a transaction or script includes that of its commands.
    let is_outermost = !cx.nesting.intersects(Nesting::TRANSACTION | Nesting::SCRIPT);
    let shard = cx.home_shard();
    let is_sampled = is_in_slots && shard.rng.u64(..sampling.sample_ratio) == 0;
    let costs = shard.extensions.get_mut::<KeyCosts>();
    for (total, counts) in [
        (&mut costs.all, true),
        (&mut costs.in_slots, is_in_slots),
        (&mut costs.sampled_in_slots, is_sampled),
    ] {
        if counts && is_outermost {
            add(total, cost);
        }
    }
    for &key in keys.iter().filter(|_| is_sampled) {
        for (by_key, amount) in costs.by_key.iter_mut().zip(cost) {
            *by_key.entry(key.into()).or_default() += amount / keys.len() as u64;
            if by_key.len() == 2 * KEPT_KEYS {
                let mut all: Vec<_> = by_key.drain().collect();
                all.select_nth_unstable_by_key(KEPT_KEYS, |(_, amount)| *amount);
                by_key.extend(all.drain(KEPT_KEYS..));
            }
        }
    }
}
