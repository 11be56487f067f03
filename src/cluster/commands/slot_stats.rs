//! CLUSTER SLOT-STATS: what each slot holds, and what its commands have cost.

use super::{parse_slot, require_cluster};
use crate::cluster::apply::table_of;
use crate::command::{Command, SlotMap};
use crate::commands::common::subcommand_syntax_error;
use crate::config::Config;
use crate::db::{Context, Exclusive, SlotCosts};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::util::slot::SLOT_COUNT;

struct Metric {
    name: &'static str,
    /// The word of `cluster-slot-stats-enabled` that turns it on.
    switch: Option<&'static str>,
    read: fn(&Context, u16) -> u64,
}

const METRICS: [Metric; 5] = [
    Metric {
        name: "key-count",
        switch: None,
        read: |cx, slot| table_of(cx, slot).slot_len(slot) as u64,
    },
    Metric { name: "memory-bytes", switch: Some("mem"), read: memory_bytes },
    Metric { name: "cpu-usec", switch: Some("cpu"), read: |cx, slot| cost(cx, slot, 0) / 1000 },
    Metric { name: "network-bytes-in", switch: Some("net"), read: |cx, slot| cost(cx, slot, 1) },
    Metric { name: "network-bytes-out", switch: Some("net"), read: |cx, slot| cost(cx, slot, 2) },
];

pub fn command() -> Command {
    Command::exclusive("cluster|slot-stats", -4, slot_stats, "loading stale")
        .tips("nondeterministic_output request_policy:all_shards")
        .doc(
            "8.2.0",
            "<SLOTSRANGE start-slot end-slot | ORDERBY metric [LIMIT limit] [ASC | DESC]>",
            "Gives the keys, memory, time and traffic of each of this node's slots.",
        )
}

fn is_on(config: &Config, switch: &str) -> bool {
    config.cluster_slot_stats_enabled.iter().any(|&word| word == switch || word == "yes")
}

pub fn counts_costs(config: &Config) -> bool {
    is_on(config, "cpu") || is_on(config, "net")
}

pub fn forget_costs(cx: &mut Exclusive, is_void: impl Fn(&SlotMap, u16) -> bool) {
    let Some(map) = cx.routing().slots.clone() else { return };
    for shard in cx.held_shards().iter() {
        let SlotCosts(costs) = cx.shard_mut(shard).extensions.get_mut();
        costs.retain(|&slot, _| !is_void(&map, slot));
    }
}

fn cost(cx: &Context, slot: u16, part: usize) -> u64 {
    let by_shard = cx.shards().filter_map(|shard| shard.extensions.get::<SlotCosts>());
    by_shard.filter_map(|costs| Some(costs.0.get(&slot)?[part])).sum()
}

fn memory_bytes(cx: &Context, slot: u16) -> u64 {
    table_of(cx, slot).slot_entries(slot).map(|entry| entry.memory_bytes() as u64).sum()
}

fn slot_stats(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    require_cluster(cx)?;
    let is_shown = |metric: &&Metric| metric.switch.is_none_or(|switch| is_on(cx.config(), switch));
    let metrics: Vec<_> = METRICS.iter().filter(is_shown).collect();
    let slots = choose_slots(cx, args, &metrics)?;
    reply.array(slots.len());
    for slot in slots {
        reply.array(2);
        reply.count(slot.into());
        reply.map(metrics.len());
        for metric in &metrics {
            reply.bulk(metric.name);
            reply.count((metric.read)(cx, slot) as usize);
        }
    }
    Ok(())
}

fn choose_slots(cx: &Context, args: Args, metrics: &[&Metric]) -> Result<Vec<u16>> {
    let map = cx.routing().slots.as_ref().expect("a cluster node has one");
    let covered = |first: u16, last: u16| (first..=last).filter(|&slot| map.covers(slot));
    match args[2..] {
        [filter, first, last] if filter.is("SLOTSRANGE") => {
            let (first, last) = (parse_slot(first)?, parse_slot(last)?);
            if first > last {
                let problem = format!("is greater than end slot number {last}");
                return Err(format!("ERR Start slot number {first} {problem}").into());
            }
            Ok(covered(first, last).collect())
        }
        [filter, name, ref options @ ..] if filter.is("ORDERBY") => {
            let metric = metrics.iter().find(|metric| name.is(metric.name));
            let metric = metric.ok_or(Error::new("ERR Unrecognized sort metric for ORDERBY."))?;
            let (limit, is_ascending) = parse_order(options)?;
            let mut slots: Vec<_> = covered(0, SLOT_COUNT as u16 - 1).collect();
            let flip = if is_ascending { 0 } else { u64::MAX };
            slots.sort_by_cached_key(|&slot| (metric.read)(cx, slot) ^ flip);
            slots.truncate(limit);
            Ok(slots)
        }
        _ => Err(subcommand_syntax_error(args)),
    }
}

/// The limit, and whether the order is ascending.
fn parse_order(words: Args) -> Result<(usize, bool)> {
    let (mut limit, mut is_ascending, mut options) = (None, None, Options(words));
    while let Some(word) = options.next() {
        let is_repeated = if word.is("LIMIT") {
            let wrong = Error::new(
                "ERR Limit has to lie in between 1 and 16384 (maximum number of slots).",
            );
            limit.replace(options.value()?.int_between(1, SLOT_COUNT as i64).or(Err(wrong))? as usize).is_some()
        } else if word.is("ASC") || word.is("DESC") {
            is_ascending.replace(word.is("ASC")).is_some()
        } else {
            return Err(Error::SYNTAX);
        };
        if is_repeated {
            return Err(Error::new("ERR Multiple filters of the same type are disallowed."));
        }
    }
    Ok((limit.unwrap_or(SLOT_COUNT), is_ascending.unwrap_or(false)))
}
