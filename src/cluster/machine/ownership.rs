//! Who serves what. Of two claims to a slot, the one with the greater config epoch wins, and no
//! two masters keep the same epoch. A node whose slots have all been taken follows the taker.

use super::{Key, ME, Machine, Ms, Transfer, Unsaved};
use crate::cluster::identity::{NodeFlags, NodeId};
use crate::cluster::packet::{Body, Packet};
use crate::util::slot::SlotSet;

/// Long enough for a new master's own replicas to be heard from.
const ORPHAN_DELAY_MS: Ms = 5000;

impl Machine {
    pub(super) fn assign(&mut self, slot: u16, owner: Option<Key>) {
        self.disowned.remove(slot);
        if self.owners[usize::from(slot)] == owner {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.owners[usize::from(slot)], owner) {
            let node = &mut self.nodes[old];
            node.slots.remove(slot);
            node.slot_count -= 1;
        }
        if let Some(owner) = owner {
            let wants_replicas = self.nodes[owner].slot_count == 0
                && self.nodes.iter().any(|(_, node)| node.master.is_some());
            let node = &mut self.nodes[owner];
            node.slots.insert(slot);
            node.slot_count += 1;
            if wants_replicas {
                node.flags |= NodeFlags::WANTS_REPLICAS;
            }
        }
        self.changed(Unsaved::News);
    }

    pub fn clear_slots(&mut self, key: Key) {
        self.nodes[key].slots.clone().iter().for_each(|slot| self.assign(slot, None));
    }

    /// What a heartbeat says of its sender's role and slots.
    pub(super) fn hear_role(&mut self, sender: Key, packet: &Packet) {
        match packet.master {
            None => {
                self.make_master(sender);
                let is_newer = packet.config_epoch > self.nodes[sender].config_epoch;
                if is_newer {
                    self.nodes[sender].config_epoch = packet.config_epoch;
                    self.changed(Unsaved::News);
                    self.restart_overtaken_election(packet.config_epoch);
                }
                self.hear_claim(sender, packet.config_epoch, &packet.slots);
                self.resolve_collision(sender, packet.config_epoch);
            }
            Some(master) => {
                let master = self.nodes.find(master).filter(|&master| master != sender);
                if let Some(successor) = master.filter(|&master| master != ME) {
                    self.hear_of_succession(sender, successor, packet);
                }
                self.make_replica(sender, master);
            }
        }
        self.correct_stale_claim(sender, packet);
    }

    /// A replaced master may be heard from before the one that replaced it.
    fn hear_of_succession(&mut self, old: Key, new: Key, packet: &Packet) {
        let known_epoch = self.nodes[old].config_epoch.max(self.nodes[new].config_epoch);
        if self.nodes[old].slot_count > 0 && packet.config_epoch > known_epoch {
            self.make_master(new);
            self.nodes[new].config_epoch = packet.config_epoch;
            let slots = self.nodes[old].slots.clone();
            slots
                .iter()
                .filter(|&slot| packet.slots.contains(slot))
                .for_each(|slot| self.assign(slot, Some(new)));
        }
    }

    pub(super) fn hear_update(&mut self, owner: NodeId, epoch: u64, slots: &SlotSet) {
        if let Some(owner) = self.nodes.find(owner).filter(|&owner| owner != ME)
            && epoch > self.nodes[owner].config_epoch
        {
            self.make_master(owner);
            self.nodes[owner].config_epoch = epoch;
            self.changed(Unsaved::News);
            self.hear_claim(owner, epoch, slots);
        }
    }

    fn hear_claim(&mut self, claimant: Key, epoch: u64, claimed: &SlotSet) {
        let known = &self.nodes[claimant].slots;
        if **known == *claimed && self.disowned.is_empty() {
            return;
        }
        // A slot keeps its owner until another claims it, so that a move leaves no gap.
        for slot in known.iter() {
            if claimed.contains(slot) {
                self.disowned.remove(slot)
            } else {
                self.disowned.insert(slot)
            }
        }
        let (head, mut taken) = (self.head_of(ME), Vec::new());
        for slot in claimed.iter() {
            let owner = self.owners[usize::from(slot)];
            let is_won = owner.is_none_or(|owner| {
                owner != claimant
                    && (self.disowned.contains(slot) || self.nodes[owner].config_epoch < epoch)
            });
            // Only an operator ends an import.
            if is_won && !matches!(self.transfers.get(&slot), Some(Transfer::From(_))) {
                taken.extend((owner == Some(head)).then_some(slot));
                self.assign(slot, Some(claimant));
            }
        }
        if taken.is_empty() {
            return;
        }
        let is_successor = taken.len() == self.nodes[claimant].slot_count
            || self.nodes[claimant].shard_id == self.me().shard_id;
        if self.nodes[head].slot_count == 0
            && (is_successor || self.config.cluster_allow_replica_migration)
        {
            self.follow(claimant);
        } else if head == ME {
            self.lost_slots.extend(taken);
        }
    }

    /// Tells a node that has been away who has its slots now.
    fn correct_stale_claim(&mut self, sender: Key, packet: &Packet) {
        if *self.nodes[self.head_of(sender)].slots == packet.slots {
            return;
        }
        let claimed = packet.slots.iter().filter(|&slot| !self.disowned.contains(slot));
        let mut owners = claimed.filter_map(|slot| self.owners[usize::from(slot)]);
        let newer = owners
            .find(|&owner| owner != sender && self.nodes[owner].config_epoch > packet.config_epoch);
        if let Some(owner) = newer.map(|owner| &self.nodes[owner]) {
            let slots = owner.slots.iter().filter(|&slot| !self.disowned.contains(slot)).collect();
            let update = Body::Update(owner.id, owner.config_epoch, Box::new(slots));
            self.send(self.links_to([sender]), update);
        }
    }

    /// Of two masters with one epoch, the one with the lesser id takes a new one.
    fn resolve_collision(&mut self, other: Key, epoch: u64) {
        let me = self.me();
        if me.is_master() && me.config_epoch == epoch && me.id < self.nodes[other].id {
            self.take_new_epoch();
        }
    }

    fn take_new_epoch(&mut self) {
        self.current_epoch += 1;
        self.nodes[ME].config_epoch = self.current_epoch;
        self.changed(Unsaved::Promise);
    }

    /// Makes this node's claims beat all that it knows of, without a vote. False if they did.
    pub fn bump_epoch(&mut self) -> bool {
        let epochs = self.nodes.iter().map(|(_, node)| node.config_epoch);
        self.current_epoch = epochs.fold(self.current_epoch, u64::max);
        let is_behind = self.me().config_epoch == 0 || self.me().config_epoch < self.current_epoch;
        if is_behind {
            self.take_new_epoch();
        }
        is_behind
    }

    pub(super) fn make_master(&mut self, key: Key) {
        let node = &mut self.nodes[key];
        if !node.is_master() {
            node.flags = (node.flags - NodeFlags::REPLICA) | NodeFlags::MASTER;
            node.flags.set(NodeFlags::WANTS_REPLICAS, node.master.take().is_some());
            self.changed(Unsaved::News);
        }
    }

    pub(super) fn make_replica(&mut self, key: Key, master: Option<Key>) {
        let node = &mut self.nodes[key];
        if node.is(NodeFlags::REPLICA) && node.master == master {
            return;
        }
        node.flags =
            (node.flags - NodeFlags::MASTER - NodeFlags::WANTS_REPLICAS) | NodeFlags::REPLICA;
        node.master = master;
        self.clear_slots(key);
        if let Some(master) = master {
            self.nodes[master].flags |= NodeFlags::WANTS_REPLICAS;
            self.set_shard(key, self.nodes[master].shard_id);
        }
        self.changed(Unsaved::News);
    }

    /// Makes this node a replica of `master`.
    pub(super) fn follow(&mut self, master: Key) {
        log::info!("Becoming a replica of {}", self.nodes[master].id);
        self.make_replica(ME, Some(master));
        self.transfers.clear();
        self.lost_slots.clear();
        (self.election, self.handover, self.progress.silence_ms) = (None, None, None);
        self.changed(Unsaved::Promise);
        self.announce(self.links_to_all());
    }

    /// A cluster has no replicas of replicas.
    pub(super) fn follow_masters_master(&mut self) {
        if let Some(master) = self.me().master
            && let Some(head) = self.nodes[master].master
            && self.nodes[head].is_master()
        {
            self.follow(head);
        }
    }

    /// Moves to a master that has no working replica, if this node is the one that all would pick:
    /// the least id among the replicas of the masters that have most.
    pub(super) fn adopt_orphan(&mut self) {
        let Some(own_master) = self.me().master else { return };
        let mut counts = vec![0; self.nodes.key_end().into()];
        let working = self.nodes.iter().filter(|(_, node)| !node.is(NodeFlags::DOWN));
        let replicas: Vec<_> =
            working.filter_map(|(_, node)| Some((usize::from(node.master?.0), node.id))).collect();
        replicas.iter().for_each(|&(master, _)| counts[master] += 1);
        let (now, mut orphan) = (self.now, None);
        for key in self.nodes.select(|node| node.is_voter() || node.orphaned_ms.is_some()) {
            let node = &mut self.nodes[key];
            let is_orphan = counts[usize::from(key.0)] == 0
                && node.is_voter()
                && node.is(NodeFlags::WANTS_REPLICAS)
                && !node.is(NodeFlags::FAILED);
            node.orphaned_ms = is_orphan.then(|| node.orphaned_ms.unwrap_or(now));
            if node.orphaned_ms.is_some_and(|since_ms| now - since_ms > ORPHAN_DELAY_MS) {
                orphan.get_or_insert(key);
            }
        }
        let chosen =
            replicas.iter().min_by_key(|&&(master, id)| (std::cmp::Reverse(counts[master]), id));
        if let Some(orphan) = orphan
            && chosen.is_some_and(|&(_, id)| id == self.me().id)
            && counts[usize::from(own_master.0)] > self.config.cluster_migration_barrier.max(1)
            && self.config.cluster_allow_replica_migration
            && self.is_up
        {
            self.follow(orphan);
        }
    }
}
