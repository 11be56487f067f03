//! One named master with its replicas and the other Sentinels that watch it.

use super::election::{Ballot, Opinion};
use super::failover::{Failover, Resync};
use super::probe::{Channel, ProbeId, Request};
use super::report::{Report, Role};
use super::{Address, Env, Level, Ms, Options, word};

/// The most replicas, and the most other Sentinels, that a group keeps.
const MAX_MEMBERS: usize = 1024;

/// A member of a group. Valid until the group is reset or loses a peer.
#[derive(Clone, Copy, PartialEq)]
pub enum Who {
    Master,
    Replica(usize),
    Peer(usize),
}

/// What every member has.
pub struct Node {
    pub address: Address,
    pub probe: ProbeId,
    /// Down in our own view.
    pub is_down: bool,
    /// When it last went down.
    pub down_at: Option<Ms>,
    pub is_script_kill_sent: bool,
    pub(super) greeted_at: Option<Ms>,
}

impl Node {
    fn new(address: Address, probe: ProbeId) -> Self {
        let (down_at, greeted_at) = (None, None);
        Node { address, probe, is_down: false, down_at, is_script_kill_sent: false, greeted_at }
    }
}

pub struct Server {
    pub node: Node,
    /// The last INFO, and what it said.
    pub info: Option<String>,
    pub report: Report,
    pub reported_at: Option<Ms>,
    pub role: Role,
    pub role_since: Ms,
    pub resync: Resync,
    pub(super) info_asked_at: Option<Ms>,
    /// When it was last seen to change its role or its master.
    pub(super) reconfigured_at: Ms,
}

impl Server {
    fn new(env: &mut Env, address: Address, role: Role) -> Self {
        Server {
            node: Node::new(address, env.new_probe()),
            info: None,
            report: Report::parse(""),
            reported_at: None,
            role,
            role_since: env.now,
            resync: Resync::Waiting,
            info_asked_at: None,
            reconfigured_at: env.now,
        }
    }
}

/// Another Sentinel.
pub struct Peer {
    pub node: Node,
    pub id: String,
    pub hello_at: Ms,
    pub opinion: Opinion,
}

pub struct Group {
    pub name: String,
    pub options: Options,
    /// The epoch of the failover that chose this master. The higher one wins.
    pub config_epoch: u64,
    pub master: Server,
    pub replicas: Vec<Server>,
    pub peers: Vec<Peer>,
    /// Since when a quorum has held the master to be down.
    pub agreed_down_since: Option<Ms>,
    /// Since when the master has been restarting.
    pub rebooting_since: Option<Ms>,
    pub failover: Option<Failover>,
    pub(super) ballot: Ballot,
    /// We start no failover before this.
    pub(super) hold_until: Ms,
}

impl Group {
    pub(super) fn new(env: &mut Env, name: &str, address: Address, quorum: i64) -> Self {
        Group {
            name: name.into(),
            options: Options::new(quorum, &env.timing),
            config_epoch: 0,
            master: Server::new(env, address, Role::Master),
            replicas: Vec::new(),
            peers: Vec::new(),
            agreed_down_since: None,
            rebooting_since: None,
            failover: None,
            ballot: Ballot::default(),
            hold_until: Ms::MIN,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = Who> + use<> {
        let replicas = (0..self.replicas.len()).map(Who::Replica);
        [Who::Master].into_iter().chain(replicas).chain((0..self.peers.len()).map(Who::Peer))
    }

    pub(super) fn probes(&self) -> impl Iterator<Item = ProbeId> {
        self.members().map(|who| self.node(who).probe)
    }

    pub fn node(&self, who: Who) -> &Node {
        match who {
            Who::Master => &self.master.node,
            Who::Replica(index) => &self.replicas[index].node,
            Who::Peer(index) => &self.peers[index].node,
        }
    }

    pub(super) fn node_mut(&mut self, who: Who) -> &mut Node {
        match who {
            Who::Master => &mut self.master.node,
            Who::Replica(index) => &mut self.replicas[index].node,
            Who::Peer(index) => &mut self.peers[index].node,
        }
    }

    pub fn server(&self, who: Who) -> Option<&Server> {
        match who {
            Who::Master => Some(&self.master),
            Who::Replica(index) => Some(&self.replicas[index]),
            Who::Peer(_) => None,
        }
    }

    pub(super) fn server_mut(&mut self, who: Who) -> Option<&mut Server> {
        match who {
            Who::Master => Some(&mut self.master),
            Who::Replica(index) => Some(&mut self.replicas[index]),
            Who::Peer(_) => None,
        }
    }

    /// Adds a replica, unless it is known or there is no room.
    pub(super) fn add_replica(&mut self, env: &mut Env, address: Address) -> Option<Who> {
        let is_known = self.replicas.iter().any(|known| known.node.address.is_same(&address));
        if is_known || self.replicas.len() >= MAX_MEMBERS {
            return None;
        }
        self.replicas.push(Server::new(env, address, Role::Replica));
        env.unsaved = true;
        Some(Who::Replica(self.replicas.len() - 1))
    }

    /// Adds a Sentinel in place of any with its id or address: one process must not vote twice.
    pub(super) fn add_peer(&mut self, env: &mut Env, id: &str, address: Address) -> Option<usize> {
        self.peers.retain(|peer| peer.id != id && !peer.node.address.is_same(&address));
        if self.peers.len() >= MAX_MEMBERS {
            return None;
        }
        let probe = env.peer_probe(id, &address);
        let node = Node::new(address, probe);
        let opinion = Opinion::default();
        self.peers.push(Peer { node, id: id.into(), hello_at: env.now, opinion });
        env.unsaved = true;
        Some(self.peers.len() - 1)
    }

    /// Forgets all that was discovered. Epochs stay, and so does our vote.
    pub fn reset(&mut self, env: &mut Env) {
        self.start_over(env, self.master.node.address.clone());
        self.peers.clear();
        self.event(env, Level::Warning, "+reset-master", Who::Master);
    }

    fn start_over(&mut self, env: &mut Env, master: Address) {
        self.master = Server::new(env, master, Role::Master);
        self.replicas.clear();
        self.peers.iter_mut().for_each(|peer| peer.opinion = Opinion::default());
        (self.agreed_down_since, self.rebooting_since, self.failover) = (None, None, None);
        self.hold_until = Ms::MIN;
        env.unsaved = true;
    }

    /// Makes `to` the master, and every other known server a replica.
    pub(super) fn switch_master(&mut self, env: &mut Env, to: Address) {
        let (from, name) = (&self.master.node.address, &self.name);
        let detail = format!("{name} {} {}", spaced(env, from), spaced(env, &to));
        self.raise(env, Level::Warning, "+switch-master", detail);
        let others = self.servers_other_than(&to);
        self.start_over(env, to);
        for address in others {
            self.discover_replica(env, address);
        }
    }

    pub(super) fn servers_other_than(&self, master: &Address) -> Vec<Address> {
        let servers = self.replicas.iter().chain([&self.master]);
        let addresses = servers.map(|server| &server.node.address);
        addresses.filter(|address| !address.is_same(master)).cloned().collect()
    }

    /// Sends a command, under the name that this group's servers give it.
    pub(super) fn send(
        &self,
        env: &mut Env,
        (who, channel): (Who, Channel),
        request: Request,
        (name, args): (&str, &[&[u8]]),
    ) {
        let renamed = self.options.renamed.get(name.as_bytes());
        let name = renamed.filter(|_| !matches!(who, Who::Peer(_))).cloned().unwrap_or(word(name));
        let words = [name].into_iter().chain(args.iter().map(|arg| arg.to_vec())).collect();
        env.send((self.node(who).probe, channel), &self.name, request, words);
    }

    /// Sends a command whose reply does not matter.
    pub(super) fn tell(&self, env: &mut Env, who: Who, name: &str, args: &[&[u8]]) {
        self.send(env, (who, Channel::Commands), Request::Ignored, (name, args));
    }

    /// A member's kind and name.
    pub fn title(&self, env: &Env, who: Who) -> (&'static str, String) {
        match who {
            Who::Master => ("master", self.name.clone()),
            Who::Peer(index) => ("sentinel", self.peers[index].id.clone()),
            Who::Replica(_) => {
                let address = &self.node(who).address;
                let (host, port) = (env.shown_host(address), address.port);
                let host = if host.contains(':') { format!("[{host}]") } else { host };
                ("slave", format!("{host}:{port}"))
            }
        }
    }

    fn describe(&self, env: &Env, who: Who) -> String {
        let (kind, name) = self.title(env, who);
        let member = format!("{kind} {name} {}", spaced(env, &self.node(who).address));
        match who {
            Who::Master => member,
            _ => format!("{member} @ {} {}", self.name, spaced(env, &self.master.node.address)),
        }
    }

    /// An event about a member.
    pub fn event(&self, env: &mut Env, level: Level, kind: &'static str, who: Who) {
        self.raise(env, level, kind, self.describe(env, who));
    }

    pub fn event_with(
        &self,
        env: &mut Env,
        level: Level,
        kind: &'static str,
        who: Who,
        more: &str,
    ) {
        self.raise(env, level, kind, format!("{} {more}", self.describe(env, who)));
    }

    pub(super) fn raise(&self, env: &mut Env, level: Level, kind: &'static str, detail: String) {
        if level == Level::Warning {
            env.queue_script(&self.options.notification_script, [kind.into(), detail.clone()]);
        }
        env.emit(level, kind, detail);
    }

    pub fn announce_monitoring(&self, env: &mut Env) {
        let quorum = format!("quorum {}", self.options.quorum);
        self.event_with(env, Level::Warning, "+monitor", Who::Master, &quorum);
    }

    /// Runs the client-reconfig script. `part` is `leader` or `observer`.
    pub(super) fn tell_clients(&self, env: &mut Env, part: &str, from: &Address, to: &Address) {
        let args = [
            self.name.clone(),
            part.into(),
            "start".into(),
            env.shown_host(from),
            from.port.to_string(),
            env.shown_host(to),
            to.port.to_string(),
        ];
        env.queue_script(&self.options.reconfig_script, args);
    }
}

fn spaced(env: &Env, address: &Address) -> String {
    format!("{} {}", env.shown_host(address), address.port)
}
