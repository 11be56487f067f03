//! The cluster protocol, free of I/O: packets, commands and time go in, [`ExecutionState`]s come out.
//!
//! Its driver sets [`Machine::now`], gives it input, calls [`Machine::settle`], saves the node's
//! state as [`Machine::unsaved`] asks, and only then carries out the outputs. So a vote or a new
//! epoch is on disk before anyone hears of it.

mod admin;
mod failover;
mod gossip;
mod health;
mod links;
mod node;
mod ownership;
mod receive;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::identity::{Address, NodeFlags, NodeId, plain_word};
use super::packet::{Message, Packet, TYPE_NAMES};
use crate::command::{NodeKey as Key, Transfer};
use crate::config::Config;
use crate::util::slot::{SLOT_COUNT, SlotSet};
use failover::{Election, Handover};
use node::Nodes;

pub use failover::Takeover;
pub use links::Link;
pub use node::{ME, Node};

/// Unix time, on a clock that never jumps.
pub type Ms = i64;
pub type LinkId = usize;

pub const TICK_MS: Ms = 100;
pub const BUS_PORT_OFFSET: u16 = 10_000;

pub enum Output {
    /// What is sent on the link before it is up waits for that.
    Connect(LinkId, Arc<str>, u16),
    Send(Vec<LinkId>, Box<Packet>),
    Close(LinkId),
    /// For this node's subscribers.
    Deliver(Message),
}

/// How much has changed since `nodes.conf` was written.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsaved {
    #[default]
    Nothing,
    /// What other nodes could tell this one again.
    News,
    /// What it must not go back on, even after a power cut.
    Promise,
}

/// What the data side last said of itself.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub offset: u64,
    /// How long a replica has not heard from its master; `None` if it has never had its data.
    pub silence_ms: Option<Ms>,
    /// Writes have stopped as [`Machine::is_yielding`] asks.
    pub is_paused: bool,
    /// This replica could not apply something from its master.
    pub has_fault: bool,
}

#[derive(Default)]
pub struct Stats {
    pub sent: [u64; TYPE_NAMES.len()],
    pub received: [u64; TYPE_NAMES.len()],
    pub overflowed_links: u64,
}

impl Stats {
    pub fn count_received(&mut self, type_number: u16) {
        self.received.get_mut(usize::from(type_number)).into_iter().for_each(|count| *count += 1);
    }
}

pub struct Machine {
    pub now: Ms,
    pub config: Arc<Config>,
    pub nodes: Nodes,
    /// By slot.
    pub owners: Vec<Option<Key>>,
    pub transfers: BTreeMap<u16, Transfer>,
    pub current_epoch: u64,
    pub is_up: bool,
    pub links: BTreeMap<LinkId, Link>,
    pub stats: Stats,
    pub outputs: Vec<Output>,
    pub unsaved: Unsaved,
    /// The data side has something to catch up with.
    pub has_news: bool,
    /// Slots that another master has taken, whose keys are to go.
    pub lost_slots: Vec<u16>,
    /// A packet type to ignore, for tests of failure.
    pub dropped_type: Option<u16>,
    last_vote_epoch: u64,
    /// Slots that their owners have stopped claiming, and so anyone may claim.
    disowned: SlotSet,
    /// Forgotten nodes, and until when gossip may not bring them back.
    banned: BTreeMap<NodeId, Ms>,
    /// The suspected nodes, as of the last tick.
    suspects: Vec<Key>,
    election: Option<Election>,
    handover: Option<Handover>,
    progress: Progress,
    /// A master that has been away serves nothing before this, in case it has been replaced.
    serves_from_ms: Ms,
    is_health_stale: bool,
    last_link: LinkId,
    ticks: u64,
    rng: fastrand::Rng,
}

impl Machine {
    /// A master that has no slots and knows no one.
    pub fn new(config: Arc<Config>, now: Ms, mut rng: fastrand::Rng) -> Machine {
        let (flags, mut nodes) = (NodeFlags::MYSELF | NodeFlags::MASTER, Nodes::default());
        let me = Node::new(NodeId::random(&mut rng), flags, Address::default(), now);
        nodes.add(Node { shard_id: NodeId::random(&mut rng), ..me });
        let mut machine = Machine {
            now,
            config: Arc::clone(&config),
            nodes,
            owners: vec![None; SLOT_COUNT],
            transfers: BTreeMap::new(),
            current_epoch: 0,
            is_up: false,
            links: BTreeMap::new(),
            stats: Stats::default(),
            outputs: Vec::new(),
            unsaved: Unsaved::Promise,
            has_news: true,
            lost_slots: Vec::new(),
            dropped_type: None,
            last_vote_epoch: 0,
            disowned: SlotSet::default(),
            banned: BTreeMap::new(),
            suspects: Vec::new(),
            election: None,
            handover: None,
            progress: Progress::default(),
            serves_from_ms: now,
            is_health_stale: true,
            last_link: 0,
            ticks: 0,
            rng,
        };
        machine.configure(config);
        machine
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        let word = |text: &str| Arc::<str>::from(plain_word(text.as_bytes()).unwrap_or_default());
        let first_set = |ports: &[u16]| ports.iter().copied().find(|&port| port != 0).unwrap_or(0);
        let me = &mut self.nodes[ME];
        if config.cluster_announce_ip != self.config.cluster_announce_ip
            || !config.cluster_announce_ip.is_empty()
        {
            me.address.host = word(&config.cluster_announce_ip);
        }
        me.address.tcp_port = first_set(&[config.cluster_announce_port, config.port]);
        me.address.tls_port = first_set(&[config.cluster_announce_tls_port, config.tls_port]);
        me.address.bus_port =
            first_set(&[config.cluster_announce_bus_port, bus_port(&config).unwrap_or(0)]);
        me.hostname = word(&config.cluster_announce_hostname);
        me.nickname = word(&config.cluster_announce_human_nodename);
        me.flags.set(NodeFlags::NO_FAILOVER, config.cluster_replica_no_failover);
        self.config = config;
        self.changed(Unsaved::News);
    }

    /// Every [`TICK_MS`].
    pub fn tick(&mut self) {
        self.ticks += 1;
        let now = self.now;
        self.banned.retain(|_, until_ms| *until_ms > now);
        self.tend_links();
        self.suspect_the_silent();
        self.tend_handover();
        self.adopt_orphan();
        self.is_health_stale = true;
    }

    /// Draws the conclusions from all input so far.
    pub fn settle(&mut self) {
        self.follow_masters_master();
        self.stand_for_election();
        if std::mem::take(&mut self.is_health_stale) {
            self.judge_cluster();
        }
    }

    pub fn me(&self) -> &Node {
        &self.nodes[ME]
    }

    /// The node's master, or else itself.
    pub fn head_of(&self, key: Key) -> Key {
        self.nodes[key].master.unwrap_or(key)
    }

    pub fn offset_of(&self, key: Key) -> u64 {
        if key == ME { self.progress.offset } else { self.nodes[key].offset }
    }

    /// Bounded so that sums and multiples of it cannot overflow.
    fn timeout_ms(&self) -> Ms {
        self.config.cluster_node_timeout.min(1 << 40) as Ms
    }

    fn changed(&mut self, what: Unsaved) {
        (self.has_news, self.is_health_stale) = (true, true);
        self.unsaved = self.unsaved.max(what);
    }

    fn remove_node(&mut self, key: Key) {
        self.disconnect(key, true, true);
        self.clear_slots(key);
        self.transfers.retain(|_, (Transfer::To(other) | Transfer::From(other))| *other != key);
        self.forget_in_failover(key);
        self.nodes.remove(key);
        self.changed(Unsaved::News);
    }
}

/// The port that the bus listens on; `None` if it would be past the last.
pub fn bus_port(config: &Config) -> Option<u16> {
    let port = if config.tls_cluster { config.tls_port } else { config.port };
    if config.cluster_port == 0 {
        port.checked_add(BUS_PORT_OFFSET)
    } else {
        Some(config.cluster_port)
    }
}
