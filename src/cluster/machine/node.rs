//! The nodes that this one knows, itself included.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::{Key, LinkId, Ms};
use crate::cluster::identity::{Address, NodeFlags, NodeId};
use crate::util::slot::SlotSet;

/// Bounds what gossip can make this node keep and dial.
const MAX_NODES: usize = 16_384;

pub const ME: Key = Key::ME;

pub struct Node {
    pub id: NodeId,
    /// Shared by a master and its replicas.
    pub shard_id: NodeId,
    pub flags: NodeFlags,
    pub address: Address,
    pub hostname: Arc<str>,
    pub nickname: Arc<str>,
    /// `None` for a master, and for a replica of a node that is not known yet.
    pub master: Option<Key>,
    pub config_epoch: u64,
    pub slots: Box<SlotSet>,
    pub slot_count: usize,
    pub offset: u64,
    pub outbound: Option<LinkId>,
    pub inbound: Option<LinkId>,
    pub created_ms: Ms,
    /// This node's half of their handshake is done, and the other's has yet to be seen to be.
    pub may_not_know_me: bool,
    /// Of the oldest ping that it has not answered.
    pub ping_ms: Option<Ms>,
    pub pong_ms: Ms,
    pub heard_ms: Ms,
    pub failed_ms: Ms,
    /// When this node last voted to replace it.
    pub voted_ms: Option<Ms>,
    pub orphaned_ms: Option<Ms>,
    /// The masters that suspect it, and when each last said so.
    pub accusers: Vec<(Key, Ms)>,
}

impl Node {
    pub fn new(id: NodeId, flags: NodeFlags, address: Address, now: Ms) -> Node {
        Node {
            id,
            shard_id: id,
            flags,
            address,
            hostname: Arc::default(),
            nickname: Arc::default(),
            master: None,
            config_epoch: 0,
            slots: Box::default(),
            slot_count: 0,
            offset: 0,
            outbound: None,
            inbound: None,
            created_ms: now,
            may_not_know_me: false,
            ping_ms: None,
            pong_ms: 0,
            heard_ms: 0,
            failed_ms: now,
            voted_ms: None,
            orphaned_ms: None,
            accusers: Vec::new(),
        }
    }

    /// Whether it has any of `flags`.
    pub fn is(&self, flags: NodeFlags) -> bool {
        self.flags.bits() & flags.bits() != 0
    }

    pub fn is_master(&self) -> bool {
        self.is(NodeFlags::MASTER)
    }

    /// Only masters with slots make up a majority.
    pub fn is_voter(&self) -> bool {
        self.slot_count > 0 && self.is_master()
    }
}

#[derive(Default)]
pub struct Nodes {
    by_key: Vec<Option<Node>>,
    by_id: HashMap<NodeId, Key, ahash::RandomState>,
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn find(&self, id: NodeId) -> Option<Key> {
        self.by_id.get(&id).copied()
    }

    pub fn get(&self, key: Key) -> Option<&Node> {
        self.by_key.get(usize::from(key.0))?.as_ref()
    }

    /// Every key is below this.
    pub fn key_end(&self) -> u16 {
        self.by_key.len() as u16
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Node)> + Clone {
        (0..).zip(&self.by_key).filter_map(|(at, node)| Some((Key(at), node.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.by_key.iter_mut().flatten()
    }

    /// The other nodes that `is_selected` accepts.
    pub fn select(&self, is_selected: impl Fn(&Node) -> bool) -> Vec<Key> {
        self.iter().skip(1).filter(|(_, node)| is_selected(node)).map(|(key, _)| key).collect()
    }

    pub fn replicas_of(&self, master: Key) -> impl Iterator<Item = (Key, &Node)> + Clone {
        self.iter().filter(move |(_, node)| node.master == Some(master))
    }

    /// `None` if there are too many.
    pub fn add(&mut self, node: Node) -> Option<Key> {
        let at = self.by_key.iter().position(Option::is_none).unwrap_or(self.by_key.len());
        if at == MAX_NODES {
            return None;
        }
        self.by_id.insert(node.id, Key(at as u16));
        self.by_key.resize_with(self.by_key.len().max(at + 1), || None);
        self.by_key[at] = Some(node);
        Some(Key(at as u16))
    }

    pub fn rename(&mut self, key: Key, id: NodeId) {
        let old = std::mem::replace(&mut self[key].id, id);
        self.by_id.remove(&old);
        self.by_id.insert(id, key);
    }

    pub fn remove(&mut self, key: Key) {
        let id = self[key].id;
        self.by_id.remove(&id);
        self.by_key[usize::from(key.0)] = None;
        for node in self.values_mut() {
            node.master.take_if(|master| *master == key);
            node.accusers.retain(|&(accuser, _)| accuser != key);
        }
    }
}

impl Index<Key> for Nodes {
    type Output = Node;

    fn index(&self, key: Key) -> &Node {
        self.get(key).expect("nothing names a node that has been removed")
    }
}

impl IndexMut<Key> for Nodes {
    fn index_mut(&mut self, key: Key) -> &mut Node {
        self.by_key[usize::from(key.0)]
            .as_mut()
            .expect("nothing names a node that has been removed")
    }
}
