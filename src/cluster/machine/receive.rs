//! Taking in a packet. A stranger is answered but not believed, until a MEET has introduced it.

use std::sync::Arc;

use super::{Key, LinkId, ME, Machine, Node, Output, Unsaved};
use crate::cluster::identity::{Address, NodeFlags, NodeId};
use crate::cluster::packet::{Beat, Body, Marks, Packet};

impl Machine {
    pub fn receive(&mut self, id: LinkId, mut packet: Packet) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let number = packet.body.type_number();
        self.stats.count_received(number);
        if self.dropped_type == Some(number) {
            return;
        }
        link.heard_ms = self.now;
        link.knows_extensions |= packet.marks.contains(Marks::EXTENSIONS);
        if packet.address.host.is_empty() {
            packet.address.host = Arc::clone(&link.remote_host);
        }
        if let Some(dialled) = link.node.filter(|_| !link.is_inbound)
            && !self.confirm_identity(dialled, &packet)
        {
            return;
        }
        let sender = self.nodes.find(packet.sender).filter(|&key| key != ME);
        let sender = sender.filter(|&key| !self.nodes[key].is(NodeFlags::HANDSHAKE));
        if let Some(sender) = sender {
            self.hear_from(sender, id, &packet);
        }
        match (std::mem::replace(&mut packet.body, Body::Other(number)), sender) {
            (Body::Heartbeat(beat, gossip, extensions), _) => {
                if let Some(sender) = sender {
                    self.hear_heartbeat(sender, id, beat, &packet);
                    gossip.into_iter().for_each(|gossip| self.hear_gossip(sender, gossip));
                    self.hear_extensions(sender, extensions);
                }
                if beat != Beat::Pong {
                    self.answer(id, beat, sender.is_none().then_some(packet.address));
                }
            }
            (_, None) | (Body::Other(_), _) => {}
            (Body::Fail(failed), Some(_)) => self.hear_of_failure(failed),
            (Body::Publish(message), Some(_)) => self.outputs.push(Output::Deliver(message)),
            (Body::VoteRequest, Some(sender)) => self.consider_vote(sender, &packet),
            (Body::Vote, Some(sender)) => self.count_vote(sender, packet.current_epoch),
            (Body::Update(owner, epoch, slots), Some(_)) => self.hear_update(owner, epoch, &slots),
            (Body::PauseRequest, Some(sender)) => self.begin_yielding(sender),
        }
    }

    /// Whether the node that was dialled is the one that has answered.
    fn confirm_identity(&mut self, dialled: Key, packet: &Packet) -> bool {
        let node = &mut self.nodes[dialled];
        if !node.is(NodeFlags::HANDSHAKE) {
            if node.id == packet.sender {
                return true;
            }
            log::info!(
                "Node {} is gone from its address, where {} answers",
                node.id,
                packet.sender
            );
            node.flags |= NodeFlags::NO_ADDRESS;
            node.address = Address::default();
            self.disconnect(dialled, false, true);
            self.changed(Unsaved::News);
            return false;
        }
        if let Some(known) = self.nodes.find(packet.sender) {
            self.remove_node(dialled);
            if known != ME && self.nodes[known].is(NodeFlags::DOWN | NodeFlags::NO_ADDRESS) {
                self.move_node(known, packet.address.clone());
            }
            return false;
        }
        self.nodes.rename(dialled, packet.sender);
        let node = &mut self.nodes[dialled];
        (node.flags, node.may_not_know_me) = (packet.flags & NodeFlags::ROLE, true);
        // A node that came back knowing no one would believe no one, and go on serving its slots.
        self.changed(Unsaved::Promise);
        // Everyone learns of the newcomer, and it of everyone, without waiting for their turn.
        self.announce(self.links_to_all());
        true
    }

    fn answer(&mut self, id: LinkId, beat: Beat, stranger: Option<Address>) {
        let Some(link) = self.links.get(&id).filter(|link| link.is_inbound) else {
            return self.send_heartbeat(id, Beat::Pong);
        };
        // A node learns its own address from where others reach it.
        let own = &mut self.nodes[ME].address.host;
        if (beat == Beat::Meet || own.is_empty())
            && self.config.cluster_announce_ip.is_empty()
            && *own != link.local_host
        {
            *own = Arc::clone(&link.local_host);
            self.changed(Unsaved::News);
        }
        self.send_heartbeat(id, Beat::Pong);
        if let Some(address) = stranger.filter(|_| beat == Beat::Meet) {
            self.start_handshake(address, NodeFlags::empty());
        }
    }

    pub(super) fn start_handshake(&mut self, address: Address, flags: NodeFlags) {
        let is_under_way = |node: &Node| {
            node.is(NodeFlags::HANDSHAKE)
                && (&node.address.host, node.address.bus_port) == (&address.host, address.bus_port)
        };
        if self.nodes.select(is_under_way).is_empty() {
            let id = NodeId::random(&mut self.rng);
            self.add_node(Node::new(id, NodeFlags::HANDSHAKE | flags, address, self.now));
        }
    }

    /// What any packet from a known node says.
    fn hear_from(&mut self, sender: Key, id: LinkId, packet: &Packet) {
        if self.links[&id].node.is_none() {
            self.disconnect(sender, true, false);
            self.nodes[sender].inbound = Some(id);
            self.links.entry(id).and_modify(|link| link.node = Some(sender));
        } else if self.links[&id].is_inbound {
            // During a handshake, a node sends only one packet.
            self.nodes[sender].may_not_know_me = false;
        }
        let node = &mut self.nodes[sender];
        (node.heard_ms, node.offset) = (self.now, packet.offset);
        if packet.marks.contains(Marks::EXTENSIONS) {
            node.flags |= NodeFlags::KNOWS_EXTENSIONS;
        }
        if packet.current_epoch > self.current_epoch {
            self.current_epoch = packet.current_epoch;
            self.unsaved = self.unsaved.max(Unsaved::News);
        }
        if packet.marks.contains(Marks::PAUSED) && self.me().master == Some(sender) {
            self.hear_final_offset(packet.offset);
        }
    }

    fn hear_heartbeat(&mut self, sender: Key, id: LinkId, beat: Beat, packet: &Packet) {
        let node = &mut self.nodes[sender];
        node.flags.set(NodeFlags::NO_FAILOVER, packet.flags.contains(NodeFlags::NO_FAILOVER));
        if node.outbound == Some(id) {
            if beat == Beat::Pong {
                self.hear_pong(sender);
            }
        } else if beat != Beat::Pong {
            self.move_node(sender, packet.address.clone());
        }
        // There are two links to a node, so a packet from before its promotion may come after.
        let node = &self.nodes[sender];
        let is_from_its_election = packet.master.is_some()
            && node.is_voter()
            && packet.config_epoch < node.config_epoch
            && packet.slots == *node.slots;
        if packet.current_epoch >= node.config_epoch && !is_from_its_election {
            self.hear_role(sender, packet);
        }
    }

    pub(super) fn move_node(&mut self, key: Key, address: Address) {
        let node = &mut self.nodes[key];
        if node.address != address {
            log::info!(
                "Node {} is at {}:{}",
                node.id,
                address.host,
                address.port(self.config.tls_cluster)
            );
            let has_moved =
                (&node.address.host, node.address.bus_port) != (&address.host, address.bus_port);
            node.address = address;
            node.flags -= NodeFlags::NO_ADDRESS;
            self.disconnect(key, false, has_moved);
            self.changed(Unsaved::News);
        }
    }
}
