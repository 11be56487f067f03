//! The CLUSTER subcommands that describe the cluster as this node sees it.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::view;
use crate::cluster::apply::preferred_host;
use crate::cluster::identity::NodeFlags;
use crate::cluster::machine::{ME, Machine, Node};
use crate::cluster::packet::TYPE_NAMES;
use crate::command::{Command, ExclusiveHandler, NodeKey};
use crate::config::EndpointType;
use crate::db::{Context, Exclusive};
use crate::resp::{Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let declare = |name, arity, handler: ExclusiveHandler, flags| {
        Command::exclusive(name, arity, handler, flags).tips("nondeterministic_output")
    };
    let open = |name, handler| declare(name, 2, handler, "loading stale");
    let about = |name, handler| declare(name, 3, handler, "admin loading stale");
    vec![
        open("cluster|info", info).doc("3.0.0", "", "Tells the state of the cluster."),
        open("cluster|myid", |cx, _, reply| {
            view(cx, |_, it| Ok(it.me().id)).map(|id| reply.bulk(id))
        })
        .tips("")
        .doc("3.0.0", "", "Tells this node's id."),
        open("cluster|myshardid", |cx, _, reply| {
            view(cx, |_, it| Ok(it.me().shard_id)).map(|id| reply.bulk(id))
        })
        .doc(
            "7.2.0",
            "",
            "Tells the id that this node shares with its master or replicas.",
        ),
        open("cluster|nodes", nodes).doc("3.0.0", "", "Describes each node in a line."),
        open("cluster|slots", slots).doc(
            "3.0.0",
            "",
            "Lists the ranges of slots, each with its nodes.",
        ),
        open("cluster|shards", shards).doc(
            "7.0.0",
            "",
            "Lists each master with its replicas and slots.",
        ),
        open("cluster|links", links).doc("7.0.0", "", "Lists this node's connections with others."),
        about("cluster|replicas", replicas).doc(
            "5.0.0",
            "node-id",
            "Describes a master's replicas.",
        ),
        about("cluster|slaves", replicas).doc(
            "3.0.0",
            "node-id",
            "The older name of CLUSTER REPLICAS.",
        ),
        about("cluster|count-failure-reports", failure_reports).doc(
            "3.0.0",
            "node-id",
            "Counts the masters that say that a node is down.",
        ),
    ]
}

fn uses_tls(cx: &Context) -> bool {
    cx.client.uses_tls(cx.config())
}

fn info(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |_, machine| {
        let mut text = String::new();
        let mut add = |name: &str, value: &dyn Display| _ = write!(text, "{name}:{value}\r\n");
        let assigned: usize = machine.nodes.iter().map(|(_, node)| node.slot_count).sum();
        add("cluster_state", &if machine.is_up { "ok" } else { "fail" });
        add("cluster_slots_assigned", &assigned);
        add("cluster_slots_ok", &(assigned - machine.slots_flagged(NodeFlags::DOWN)));
        add("cluster_slots_pfail", &machine.slots_flagged(NodeFlags::SUSPECTED));
        add("cluster_slots_fail", &machine.slots_flagged(NodeFlags::FAILED));
        add("cluster_known_nodes", &machine.nodes.count());
        add("cluster_size", &machine.voter_count());
        add("cluster_current_epoch", &machine.current_epoch);
        add("cluster_my_epoch", &machine.nodes[machine.head_of(ME)].config_epoch);
        for (way, counts) in [("sent", &machine.stats.sent), ("received", &machine.stats.received)]
        {
            for (kind, count) in TYPE_NAMES.iter().zip(counts).filter(|&(_, &count)| count > 0) {
                add(&format!("cluster_stats_messages_{kind}_{way}"), count);
            }
            add(&format!("cluster_stats_messages_{way}"), &counts.iter().sum::<u64>());
        }
        add("total_cluster_links_buffer_limit_exceeded", &machine.stats.overflowed_links);
        add("cluster_slot_migration_active_tasks", &0);
        reply.verbatim(b"txt", text);
        Ok(())
    })
}

fn nodes(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |cx, machine| {
        let lines = machine.nodes.iter().map(|(key, _)| machine.describe(key, uses_tls(cx)) + "\n");
        reply.verbatim(b"txt", lines.collect::<String>());
        Ok(())
    })
}

fn replicas(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |cx, machine| {
        let master = machine.known(args[2])?;
        if machine.nodes[master].is(NodeFlags::REPLICA) {
            return Err(Error::new("ERR The specified node is not a master"));
        }
        let lines =
            machine.nodes.replicas_of(master).map(|(key, _)| machine.describe(key, uses_tls(cx)));
        reply.bulks(lines.collect::<Vec<_>>());
        Ok(())
    })
}

fn failure_reports(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |_, machine| machine.known(args[2]).map(|key| reply.count(machine.accuser_count(key))))
}

/// As a client is told: `fail`, `loading` or `online`.
fn health(machine: &Machine, key: NodeKey) -> &'static str {
    match &machine.nodes[key] {
        node if node.is(NodeFlags::FAILED) => "fail",
        node if node.is(NodeFlags::REPLICA) && machine.offset_of(key) == 0 => "loading",
        _ => "online",
    }
}

fn slots(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |cx, machine| {
        let mut ranges = Vec::new();
        for (key, master) in machine.nodes.iter().filter(|(_, node)| node.slot_count > 0) {
            let replicas =
                machine.nodes.replicas_of(key).filter(|&(key, _)| health(machine, key) == "online");
            let servers: Vec<_> =
                std::iter::once(master).chain(replicas.map(|(_, node)| node)).collect();
            ranges.extend(master.slots.ranges().map(|range| (range, servers.clone())));
        }
        ranges.sort_by_key(|&(range, _)| range);
        reply.array(ranges.len());
        for ((first, last), servers) in ranges {
            reply.array(2 + servers.len());
            reply.count(first.into());
            reply.count(last.into());
            servers.into_iter().for_each(|node| write_server(cx, node, reply));
        }
        Ok(())
    })
}

fn write_server(cx: &Context, node: &Node, reply: &mut Reply) {
    let preferred = cx.config().cluster_preferred_endpoint_type;
    reply.array(4);
    reply.bulk_or_null(preferred_host(node, cx.config()).as_deref());
    reply.count(node.address.port(uses_tls(cx)).into());
    reply.bulk(node.id);
    let ip = (preferred != EndpointType::Ip).then_some(["ip", &node.address.host]);
    let has_hostname = preferred != EndpointType::Hostname && !node.hostname.is_empty();
    let others: Vec<_> =
        ip.into_iter().chain(has_hostname.then_some(["hostname", &node.hostname])).collect();
    reply.map(others.len());
    others.into_iter().flatten().for_each(|text| reply.bulk(text));
}

fn shards(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |_, machine| {
        let mut shards: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, node) in machine.nodes.iter().filter(|(_, node)| !node.is(NodeFlags::HANDSHAKE)) {
            shards.entry(node.shard_id).or_default().push(key);
        }
        reply.array(shards.len());
        for mut members in shards.into_values() {
            members.sort_by_key(|&key| !machine.nodes[key].is_voter());
            let ranges = members.iter().flat_map(|&key| machine.nodes[key].slots.ranges());
            let ends: Vec<_> = ranges.flat_map(<[u16; 2]>::from).collect();
            reply.map(2);
            reply.bulk("slots");
            reply.array(ends.len());
            ends.into_iter().for_each(|slot| reply.count(slot.into()));
            reply.bulk("nodes");
            reply.array(members.len());
            members.into_iter().for_each(|key| write_member(machine, key, reply));
        }
        Ok(())
    })
}

enum Fact<'a> {
    Text(&'a [u8]),
    Number(i64),
}

/// Writes a map of the facts that there are.
fn write_facts<const N: usize>(facts: [(&str, Option<Fact>); N], reply: &mut Reply) {
    reply.map(facts.iter().filter(|(_, fact)| fact.is_some()).count());
    for (name, fact) in facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))) {
        reply.bulk(name);
        match fact {
            Fact::Text(text) => reply.bulk(text),
            Fact::Number(number) => reply.integer(number),
        }
    }
}

fn text(text: &str) -> Option<Fact<'_>> {
    Some(Fact::Text(text.as_bytes()))
}

fn write_member(machine: &Machine, key: NodeKey, reply: &mut Reply) {
    let node = &machine.nodes[key];
    let port = |port: u16| (port != 0).then_some(Fact::Number(port.into()));
    let endpoint = preferred_host(node, &machine.config).unwrap_or_default();
    let facts = [
        ("id", Some(Fact::Text(node.id.as_ref()))),
        ("port", port(node.address.tcp_port)),
        ("tls-port", port(node.address.tls_port)),
        ("ip", text(&node.address.host)),
        ("endpoint", text(&endpoint)),
        ("hostname", text(&node.hostname).filter(|_| !node.hostname.is_empty())),
        ("role", text(if node.is(NodeFlags::REPLICA) { "replica" } else { "master" })),
        ("replication-offset", Some(Fact::Number(machine.offset_of(key) as i64))),
        ("health", text(health(machine, key))),
    ];
    write_facts(facts, reply);
}

fn links(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    view(cx, |_, machine| {
        let links =
            machine.links.values().filter_map(|link| Some((link, &machine.nodes[link.node?])));
        reply.array(links.clone().count());
        for (link, node) in links {
            let unsent = || Some(Fact::Number(link.unsent_bytes as i64));
            let facts = [
                ("direction", text(if link.is_inbound { "from" } else { "to" })),
                ("node", Some(Fact::Text(node.id.as_ref()))),
                ("create-time", Some(Fact::Number(link.created_ms))),
                ("events", text(if link.unsent_bytes > 0 { "rw" } else { "r" })),
                ("send-buffer-allocated", unsent()),
                ("send-buffer-used", unsent()),
            ];
            write_facts(facts, reply);
        }
        Ok(())
    })
}
