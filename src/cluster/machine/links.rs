//! Connections. Each node dials every other and pings it there; it answers on the links that it
//! has accepted.

use std::sync::Arc;

use super::{Key, LinkId, ME, Machine, Ms, Output};
use crate::cluster::identity::NodeFlags;
use crate::cluster::packet::{Beat, Body, Marks, Message, Packet};

const TICKS_PER_EXTRA_PING: u64 = 10;
const EXTRA_PING_CANDIDATES: usize = 5;

#[derive(Default)]
pub struct Link {
    /// An accepted link has none until a known node has spoken on it.
    pub node: Option<Key>,
    pub is_inbound: bool,
    pub created_ms: Ms,
    /// Kept by the driver.
    pub unsent_bytes: usize,
    pub(super) heard_ms: Ms,
    pub(super) remote_host: Arc<str>,
    pub(super) local_host: Arc<str>,
    pub(super) knows_extensions: bool,
}

impl Machine {
    pub fn accept(&mut self, remote_host: Arc<str>, local_host: Arc<str>) -> LinkId {
        self.add_link(Link { is_inbound: true, remote_host, local_host, ..Link::default() })
    }

    fn add_link(&mut self, link: Link) -> LinkId {
        self.last_link += 1;
        self.links
            .insert(self.last_link, Link { created_ms: self.now, heard_ms: self.now, ..link });
        self.last_link
    }

    /// Ends a link, or takes note that it has ended.
    pub fn close(&mut self, id: LinkId) {
        let Some(link) = self.links.remove(&id) else { return };
        if let Some(key) = link.node {
            let node = &mut self.nodes[key];
            *if link.is_inbound { &mut node.inbound } else { &mut node.outbound } = None;
        }
        self.outputs.push(Output::Close(id));
    }

    pub fn disconnect(&mut self, key: Key, inbound: bool, outbound: bool) {
        let node = &self.nodes[key];
        let links = [node.inbound.filter(|_| inbound), node.outbound.filter(|_| outbound)];
        links.into_iter().flatten().for_each(|link| self.close(link));
    }

    pub(super) fn dial(&mut self, key: Key) {
        let address = self.nodes[key].address.clone();
        let remote_host = Arc::clone(&address.host);
        let link = self.add_link(Link { node: Some(key), remote_host, ..Link::default() });
        self.nodes[key].outbound = Some(link);
        self.outputs.push(Output::Connect(link, address.host, address.bus_port));
        self.ping(key);
    }

    /// How long a handshake may take.
    fn patience_ms(&self) -> Ms {
        self.timeout_ms().max(1000)
    }

    pub(super) fn ping(&mut self, key: Key) {
        let patience_ms = self.patience_ms();
        let node = &mut self.nodes[key];
        if let Some(link) = node.outbound {
            node.ping_ms.get_or_insert(self.now);
            // If its half of the handshake has run out of time, it would ignore pings for ever.
            let has_given_up = node.may_not_know_me && self.now - node.created_ms > patience_ms;
            let beat =
                if node.is(NodeFlags::MEET) || has_given_up { Beat::Meet } else { Beat::Ping };
            self.send_heartbeat(link, beat);
        }
    }

    pub(super) fn tend_links(&mut self) {
        let (now, timeout_ms) = (self.now, self.timeout_ms());
        let (patience_ms, half_ms) = (self.patience_ms(), timeout_ms / 2);
        let interval_ms = match self.config.cluster_ping_interval {
            0 => half_ms,
            interval_ms => interval_ms as Ms,
        };
        for key in self.nodes.select(|node| !node.is(NodeFlags::NO_ADDRESS)) {
            let node = &self.nodes[key];
            match (node.outbound, node.ping_ms) {
                _ if node.is(NodeFlags::HANDSHAKE) && now - node.created_ms > patience_ms => {
                    self.remove_node(key);
                }
                (None, _) => self.dial(key),
                (Some(_), None) if now - node.pong_ms > interval_ms => self.ping(key),
                // The fault may be this connection's alone.
                (Some(link), Some(ping_ms))
                    if now - ping_ms > half_ms
                        && now - self.links[&link].heard_ms > half_ms
                        && now - self.links[&link].created_ms > timeout_ms =>
                {
                    self.close(link);
                }
                _ => {}
            }
        }
        if self.ticks.is_multiple_of(TICKS_PER_EXTRA_PING) {
            self.ping_someone();
            let is_idle =
                |link: &Link| link.node.is_none() && now - link.heard_ms > 2 * patience_ms;
            let idle: Vec<_> =
                self.links.iter().filter(|(_, link)| is_idle(link)).map(|(&id, _)| id).collect();
            idle.into_iter().for_each(|link| self.close(link));
        }
    }

    /// Keeps gossip moving when the timeout is long.
    fn ping_someone(&mut self) {
        let idle = self.nodes.select(|node| node.outbound.is_some() && node.ping_ms.is_none());
        let candidates = self.rng.choose_multiple(idle, EXTRA_PING_CANDIDATES);
        if let Some(key) = candidates.into_iter().min_by_key(|&key| self.nodes[key].pong_ms) {
            self.ping(key);
        }
    }

    /// The links to those of `keys` that have finished their handshake.
    pub(super) fn links_to(&self, keys: impl IntoIterator<Item = Key>) -> Vec<LinkId> {
        let nodes = keys.into_iter().map(|key| &self.nodes[key]);
        nodes
            .filter(|node| !node.is(NodeFlags::HANDSHAKE))
            .filter_map(|node| node.outbound)
            .collect()
    }

    pub(super) fn links_to_all(&self) -> Vec<LinkId> {
        self.links_to(self.nodes.iter().map(|(key, _)| key))
    }

    /// Tells these nodes of a change at once.
    pub(super) fn announce(&mut self, links: Vec<LinkId>) {
        links.into_iter().for_each(|link| self.send_heartbeat(link, Beat::Pong));
    }

    /// Passes on what a client of this node has published.
    pub fn publish(&mut self, message: Message) {
        let head = self.head_of(ME);
        let keys = self.nodes.iter().map(|(key, _)| key);
        let links =
            self.links_to(keys.filter(|&key| !message.is_sharded || self.head_of(key) == head));
        self.send(links, Body::Publish(message));
    }

    pub(super) fn send(&mut self, links: Vec<LinkId>, body: Body) {
        if links.is_empty() {
            return;
        }
        self.stats.sent[usize::from(body.type_number())] += links.len() as u64;
        let (me, head) = (self.me(), &self.nodes[self.head_of(ME)]);
        let mut address = me.address.clone();
        if self.config.cluster_announce_ip.is_empty() {
            address.host = Arc::default();
        }
        let packet = Packet {
            sender: me.id,
            flags: me.flags | NodeFlags::KNOWS_EXTENSIONS,
            address,
            master: me.master.map(|_| head.id),
            current_epoch: self.current_epoch,
            config_epoch: head.config_epoch,
            offset: self.progress.offset,
            slots: (*head.slots).clone(),
            is_cluster_up: self.is_up,
            marks: Marks::EXTENSIONS | self.failover_marks(&body),
            body,
        };
        self.outputs.push(Output::Send(links, Box::new(packet)));
    }
}
