//! What heartbeats carry besides their header: news of other nodes, and the sender's names.

use std::sync::Arc;

use super::{Key, LinkId, ME, Machine, Ms, Node, Unsaved};
use crate::cluster::identity::{NodeFlags, NodeId};
use crate::cluster::packet::{Beat, Body, Extension, Gossip};

const MIN_GOSSIP: usize = 3;
const MAX_CLOCK_LEAD_MS: Ms = 500;
const MAX_BANNED: usize = 16_384;
pub const BAN_SECONDS: u64 = 60;
const MAX_BAN_SECONDS: u64 = 86_400;

impl Machine {
    pub(super) fn send_heartbeat(&mut self, id: LinkId, beat: Beat) {
        let Some(link) = self.links.get(&id) else { return };
        let (receiver, mut knows_extensions) = (link.node, link.knows_extensions);
        knows_extensions |=
            receiver.is_some_and(|key| self.nodes[key].is(NodeFlags::KNOWS_EXTENSIONS));
        let extensions = if knows_extensions { self.extensions() } else { Vec::new() };
        let body = Body::Heartbeat(beat, self.gossip_for(receiver), extensions);
        self.send(vec![id], body);
    }

    /// A tenth of the nodes, and every suspect: a majority has to hear of those within a timeout.
    fn gossip_for(&mut self, receiver: Option<Key>) -> Vec<Gossip> {
        let (end, requested) = (self.nodes.key_end(), MIN_GOSSIP.max(self.nodes.count() / 10));
        let start = self.rng.u16(..end);
        let describe = |key: Key| {
            let node = self.nodes.get(key).filter(|_| key != ME && Some(key) != receiver)?;
            (!node.is(NodeFlags::HANDSHAKE | NodeFlags::NO_ADDRESS)).then(|| Gossip {
                id: node.id,
                ping_seconds: (node.ping_ms.unwrap_or(0) / 1000) as u32,
                pong_seconds: (node.pong_ms / 1000) as u32,
                address: node.address.clone(),
                flags: node.flags,
            })
        };
        let some = (start..end).chain(0..start).map(Key).filter(|key| !self.suspects.contains(key));
        let suspects = self.suspects.iter().copied().filter_map(describe);
        some.filter_map(describe).take(requested).chain(suspects).collect()
    }

    fn extensions(&self) -> Vec<Extension> {
        let me = self.me();
        let given = |name: &Arc<str>| (!name.is_empty()).then(|| Arc::clone(name));
        let names = [
            given(&me.hostname).map(Extension::Hostname),
            given(&me.nickname).map(Extension::Nickname),
        ];
        let bans = self.banned.iter().filter(|&(_, &until_ms)| until_ms - self.now >= 1000);
        let bans = bans
            .map(|(&id, until_ms)| Extension::Forgotten(id, (until_ms - self.now) as u64 / 1000));
        names.into_iter().flatten().chain(bans).chain([Extension::Shard(me.shard_id)]).collect()
    }

    pub(super) fn hear_gossip(&mut self, sender: Key, gossip: Gossip) {
        let is_reachable = !gossip.flags.intersects(NodeFlags::NO_ADDRESS | NodeFlags::HANDSHAKE)
            && !gossip.address.host.is_empty();
        let Some(key) = self.nodes.find(gossip.id) else {
            if is_reachable && !self.banned.contains_key(&gossip.id) {
                let flags = gossip.flags & (NodeFlags::ROLE | NodeFlags::NO_FAILOVER);
                self.add_node(Node::new(gossip.id, flags, gossip.address, self.now));
            }
            return;
        };
        if key == ME || key == sender {
            return;
        }
        let is_down = gossip.flags.intersects(NodeFlags::DOWN);
        self.hear_verdict(sender, key, is_down);
        if is_down {
            return;
        }
        let (node, pong_ms) = (&mut self.nodes[key], Ms::from(gossip.pong_seconds) * 1000);
        // Another node's pong saves this one a ping.
        if node.ping_ms.is_none()
            && node.accusers.is_empty()
            && pong_ms <= self.now + MAX_CLOCK_LEAD_MS
        {
            node.pong_ms = node.pong_ms.max(pong_ms);
        }
        if is_reachable && node.is(NodeFlags::DOWN | NodeFlags::NO_ADDRESS) {
            self.move_node(key, gossip.address);
        }
    }

    /// Adds a node and dials it.
    pub(super) fn add_node(&mut self, node: Node) {
        if let Some(key) = self.nodes.add(node) {
            self.dial(key);
            self.changed(Unsaved::News);
        }
    }

    pub(super) fn hear_extensions(&mut self, sender: Key, extensions: Vec<Extension>) {
        // A peer sends none until it knows that this node can read them.
        if extensions.is_empty() {
            return;
        }
        let (mut hostname, mut nickname) = Default::default();
        for extension in extensions {
            match extension {
                Extension::Hostname(name) => hostname = name,
                Extension::Nickname(name) => nickname = name,
                Extension::Shard(id) if self.nodes[sender].master.is_none() => {
                    self.set_shard(sender, id)
                }
                Extension::Shard(_) => {}
                Extension::Forgotten(id, seconds) => {
                    let spared = [ME, self.head_of(ME), sender];
                    if let Some(key) = self.nodes.find(id).filter(|key| !spared.contains(key)) {
                        self.ban(key, seconds);
                    }
                }
            }
        }
        let node = &mut self.nodes[sender];
        if node.hostname != hostname || node.nickname != nickname {
            (node.hostname, node.nickname) = (hostname, nickname);
            self.changed(Unsaved::News);
        }
    }

    /// For the node and its replicas.
    pub(super) fn set_shard(&mut self, key: Key, shard_id: NodeId) {
        if self.nodes[key].shard_id != shard_id {
            self.nodes[key].shard_id = shard_id;
            let replicas = self.nodes.values_mut().filter(|node| node.master == Some(key));
            replicas.for_each(|replica| replica.shard_id = shard_id);
            self.changed(Unsaved::News);
        }
    }

    pub(super) fn ban(&mut self, key: Key, seconds: u64) {
        if self.banned.len() < MAX_BANNED {
            self.banned
                .insert(self.nodes[key].id, self.now + seconds.min(MAX_BAN_SECONDS) as Ms * 1000);
        }
        self.remove_node(key);
    }
}
