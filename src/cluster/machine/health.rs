//! Failure detection. A node that leaves a ping unanswered for a timeout is *suspected*; once most
//! masters have said so it has *failed*, and its replicas may stand for election.

use super::{Key, Machine, Ms, Node};
use crate::cluster::identity::{NodeFlags, NodeId};
use crate::cluster::packet::Body;
use crate::util::slot::SLOT_COUNT;

const MIN_REJOIN_MS: Ms = 500;
const MAX_REJOIN_MS: Ms = 5000;

impl Machine {
    pub(super) fn suspect_the_silent(&mut self) {
        let (now, timeout_ms) = (self.now, self.timeout_ms());
        let is_late = |node: &Node| match node.ping_ms {
            Some(ping_ms) => now - ping_ms.max(node.heard_ms) > timeout_ms,
            None => {
                node.is(NodeFlags::NO_ADDRESS)
                    && now - node.heard_ms.max(node.created_ms) > timeout_ms
            }
        };
        let late = self
            .nodes
            .select(|node| is_late(node) && !node.is(NodeFlags::DOWN | NodeFlags::HANDSHAKE));
        for &key in &late {
            log::debug!("Node {} is not answering", self.nodes[key].id);
            self.nodes[key].flags |= NodeFlags::SUSPECTED;
            self.fail_if_agreed(key);
        }
        self.suspects = self.nodes.select(|node| node.is(NodeFlags::SUSPECTED));
        // The other masters need not wait for their next ping to hear that one of them is missing.
        if self.me().is_voter() && late.iter().any(|&key| self.nodes[key].is_voter()) {
            self.announce(self.links_to(self.nodes.select(Node::is_voter)));
        }
    }

    pub(super) fn hear_pong(&mut self, key: Key) {
        let (now, timeout_ms) = (self.now, self.timeout_ms());
        let node = &mut self.nodes[key];
        (node.pong_ms, node.ping_ms) = (now, None);
        // A master stays failed for long enough for a replica to finish replacing it.
        let is_held =
            node.is(NodeFlags::FAILED) && node.is_voter() && now - node.failed_ms <= 2 * timeout_ms;
        if node.is(NodeFlags::DOWN) && !is_held {
            log::info!("Node {} is reachable again", node.id);
            node.flags -= NodeFlags::DOWN;
            self.is_health_stale = true;
        }
    }

    pub(super) fn hear_verdict(&mut self, sender: Key, about: Key, is_down: bool) {
        let counts = is_down && self.nodes[sender].is_voter();
        let accusers = &mut self.nodes[about].accusers;
        let was_said = accusers.extract_if(.., |&mut (accuser, _)| accuser == sender).count() > 0;
        if counts {
            accusers.push((sender, self.now));
            if !was_said {
                let [by, of] = [sender, about]
                    .map(|key| format!("{} ({})", self.nodes[key].id, self.nodes[key].nickname));
                log::debug!("Node {by} reported node {of} as not reachable.");
            }
            self.fail_if_agreed(about);
        }
    }

    /// How many other masters have lately said that the node is down.
    pub fn accuser_count(&self, key: Key) -> usize {
        let is_fresh = |&&(_, said_ms): &&(Key, Ms)| self.now - said_ms <= 2 * self.timeout_ms();
        self.nodes[key].accusers.iter().filter(is_fresh).count()
    }

    pub fn voter_count(&self) -> usize {
        self.nodes.iter().filter(|(_, node)| node.is_voter()).count()
    }

    pub(super) fn majority(&self) -> usize {
        self.voter_count() / 2 + 1
    }

    fn fail_if_agreed(&mut self, key: Key) {
        if self.nodes[key].is(NodeFlags::SUSPECTED)
            && self.accuser_count(key) + usize::from(self.me().is_voter()) >= self.majority()
        {
            let id = self.nodes[key].id;
            self.hear_of_failure(id);
            self.send(self.links_to_all(), Body::Fail(id));
        }
    }

    pub(super) fn hear_of_failure(&mut self, id: NodeId) {
        let Some(key) = self.nodes.find(id) else { return };
        let node = &mut self.nodes[key];
        if !node.is(NodeFlags::FAILED | NodeFlags::MYSELF) {
            log::info!("Node {id} ({}) has failed", node.nickname);
            node.flags = (node.flags - NodeFlags::SUSPECTED) | NodeFlags::FAILED;
            node.failed_ms = self.now;
            self.changed(super::Unsaved::News);
        }
    }

    /// Slots whose owners have any of `flags`.
    pub fn slots_flagged(&self, flags: NodeFlags) -> usize {
        self.nodes.iter().filter(|(_, node)| node.is(flags)).map(|(_, node)| node.slot_count).sum()
    }

    /// Decides whether this node serves clients.
    pub(super) fn judge_cluster(&mut self) {
        let (mut voters, mut reachable, mut served_slots) = (0, 0, 0);
        for (_, node) in self.nodes.iter().filter(|(_, node)| node.is_voter()) {
            voters += 1;
            reachable += usize::from(!node.is(NodeFlags::DOWN));
            served_slots += if node.is(NodeFlags::FAILED) { 0 } else { node.slot_count };
        }
        let has_majority = reachable > voters / 2;
        if !has_majority && voters > 0 {
            self.serves_from_ms = self.now + self.timeout_ms().clamp(MIN_REJOIN_MS, MAX_REJOIN_MS);
        }
        let is_up = has_majority
            && (served_slots == SLOT_COUNT || !self.config.cluster_require_full_coverage)
            && (self.is_up || self.now >= self.serves_from_ms || !self.me().is_master());
        if is_up != self.is_up {
            log::info!("Cluster state changed: {}", if is_up { "ok" } else { "fail" });
            (self.is_up, self.has_news) = (is_up, true);
        }
    }
}
