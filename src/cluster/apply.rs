//! Bringing the data side in line with the machine: the slot map, whom to replicate, the pause of
//! a manual failover, and the keys of slots that have been lost. All of it needs every shard.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::commands::slot_stats;
use super::machine::{ME, Machine, Node, Progress};
use super::{Cluster, messages};
use crate::client::cluster_admission;
use crate::command::{Endpoint, Pause, SlotMap};
use crate::config::{Config, EndpointType};
use crate::db::{Context, Exclusive, ServerHandle, Task};
use crate::keyspace::Table;
use crate::replication::Status;
use crate::util::byte_list::ByteList;
use crate::util::slot::{SLOT_COUNT, SlotSet, shard_of_slot};

/// A pause is lifted when the handover ends. This bounds it even if the bus were to hang.
const MAX_PAUSE_MS: i64 = 10_000;

/// What has been done on the machine's behalf.
#[derive(Default)]
struct Applied {
    /// The handover's pause, and the one that it replaced.
    pauses: Option<(Pause, Option<Pause>)>,
}

impl Cluster {
    pub(super) fn request_catch_up(&self, shared: &ServerHandle) {
        if !self.is_catch_up_due.swap(true, SeqCst) {
            shared.submit(Task::exclusive(|cx| {
                let cluster = Cluster::of(cx.shared);
                cluster.is_catch_up_due.store(false, SeqCst);
                cluster.catch_up(cx, &mut cluster.lock());
            }));
        }
    }

    pub(super) fn catch_up(&self, cx: &mut Exclusive, machine: &mut Machine) {
        machine.settle();
        if std::mem::take(&mut machine.has_news) {
            cluster_admission::set_slot_map(cx, slot_map(machine));
            slot_stats::forget_costs(cx, |map, slot| !map.counts_costs || !map.covers(slot));
            drop_keys(cx.shared, std::mem::take(&mut machine.lost_slots));
        }
        follow(cx, machine);
        let is_paused = machine.is_yielding();
        pause(cx, is_paused);
        let Status { offset, last_contact_ms, has_fault } =
            cx.shared.services.replication.status(cx);
        let silence_ms = last_contact_ms.map(|contact_ms| cx.now_ms - contact_ms);
        machine.report(Progress { offset, silence_ms, is_paused, has_fault });
        if machine.has_news || !machine.outputs.is_empty() {
            self.wake_bus();
        }
    }
}

fn applied<'a>(cx: &'a mut Exclusive) -> &'a mut Applied {
    cx.global_mut().extensions.get_mut()
}

pub fn table_of<'a>(cx: &'a Context, slot: u16) -> &'a Table {
    &cx.shard(shard_of_slot(slot, cx.shared.shard_count)).keyspace.tables[0]
}

/// The name by which clients are to reach a node; `None` for the one that they already use.
pub fn preferred_host(node: &Node, config: &Config) -> Option<Arc<str>> {
    match config.cluster_preferred_endpoint_type {
        EndpointType::Ip => Some(Arc::clone(&node.address.host)),
        EndpointType::Hostname if node.hostname.is_empty() => Some("?".into()),
        EndpointType::Hostname => Some(Arc::clone(&node.hostname)),
        EndpointType::Unknown => None,
    }
}

fn slot_map(machine: &Machine) -> SlotMap {
    let endpoint = |node: &Node| Endpoint {
        host: preferred_host(node, &machine.config).unwrap_or_default(),
        tcp_port: node.address.tcp_port,
        tls_port: node.address.tls_port,
    };
    let mut settled = SlotSet::default();
    if machine.is_up {
        settled.clone_from(&machine.nodes[machine.head_of(ME)].slots);
        machine.transfers.keys().for_each(|&slot| settled.remove(slot));
    }
    SlotMap {
        owners: machine.owners.clone(),
        endpoints: machine.nodes.iter().map(|(key, node)| (key, endpoint(node))).collect(),
        transfers: machine.transfers.clone(),
        master: machine.me().master,
        is_up: machine.is_up,
        settled,
        counts_costs: slot_stats::counts_costs(&machine.config),
        relay: messages::relay,
    }
}

pub fn account_for_keys(cx: &Context, machine: &mut Machine) {
    if machine.me().is_master() {
        let slots = (0..SLOT_COUNT as u16).filter(|&slot| table_of(cx, slot).slot_len(slot) > 0);
        slots.for_each(|slot| machine.account_for_keys(slot));
    }
}

/// A slot at a time, with clients in between.
fn drop_keys(shared: &ServerHandle, mut slots: Vec<u16>) {
    let Some(slot) = slots.pop() else { return };
    shared.submit(Task::exclusive_write(move |cx| {
        if cx.routing().slots.as_ref().is_some_and(|map| map.master.is_none() && !map.keeps(slot)) {
            empty_slot(cx, slot);
        }
        drop_keys(cx.shared, slots);
    }));
}

/// Replicas and the journal get a DEL for each key, which all of them understand.
pub fn empty_slot(cx: &mut Context, slot: u16) {
    let keys: ByteList = table_of(cx, slot).slot_entries(slot).map(|entry| entry.key()).collect();
    for key in keys.iter() {
        if let Some((found, _)) = cx.locate(key) {
            cx.remove(found);
            cx.notify_observers(key);
            cx.propagate(&[b"DEL", key]);
            cx.count_changes(1);
        }
    }
}

fn pause(cx: &mut Exclusive, is_selected: bool) {
    let current = cx.routing().pause;
    match (applied(cx).pauses, is_selected) {
        (Some((own, _)), true) if current == Some(own) => {}
        (_, true) => {
            let until_ms =
                (cx.now_ms + MAX_PAUSE_MS).max(current.map_or(0, |pause| pause.until_ms));
            let own = Pause {
                until_ms,
                includes_reads: current.is_some_and(|pause| pause.includes_reads),
            };
            applied(cx).pauses = Some((own, current));
            cx.update_routing(|routing| routing.pause = Some(own));
        }
        (Some((own, replaced)), false) => {
            applied(cx).pauses = None;
            if current == Some(own) {
                cx.update_routing(|routing| routing.pause = replaced);
            }
        }
        (None, false) => {}
    }
}

fn follow(cx: &mut Exclusive, machine: &Machine) {
    let address = machine.me().master.map(|master| &machine.nodes[master].address);
    let master = address
        .map(|address| (address.host.to_string(), address.port(cx.config().tls_replication)));
    // A replica that cannot tell where its master is must not become a master for that.
    let is_lost =
        !machine.me().is_master() && master.as_ref().is_none_or(|(host, _)| host.is_empty());
    if !is_lost {
        cx.shared.services.replication.follow(cx, master);
    }
}
