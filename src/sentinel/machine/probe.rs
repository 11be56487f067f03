//! The connections to one process, and how lately it has answered on them.
//!
//! A server has a link for commands and one that listens for hellos. Another Sentinel has only the
//! first, and one probe serves all the groups that it shares with us.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

use super::{Address, Env, LinkId, Ms, Output, Response, Words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(u64);

#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    Commands,
    Hellos,
}

/// What an awaited reply answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Ping,
    Info,
    Opinion,
    /// The subscription to hellos, which is answered again and again.
    Listen,
    Ignored,
}

pub struct Link {
    id: LinkId,
    pub opened_at: Ms,
    pub heard_at: Ms,
    /// Our end of the connection, once it is established.
    pub local_ip: Option<IpAddr>,
    /// The group that sent each request.
    pending: VecDeque<(String, Request)>,
}

pub struct Probe {
    links: [Option<Link>; 2],
    is_subscribed: bool,
    /// The id and address of the Sentinel behind a shared probe.
    peer: Option<(String, Address)>,
    pub users: usize,
    pub dialled_at: Option<Ms>,
    pub pinged_at: Option<Ms>,
    /// When the oldest ping without a good answer was sent.
    pub unanswered_since: Option<Ms>,
    pub replied_at: Ms,
    pub replied_well_at: Ms,
}

impl Probe {
    pub fn link(&self, channel: Channel) -> Option<&Link> {
        self.links[channel as usize].as_ref()
    }

    /// Our end of the command link, if commands can be sent.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.link(Channel::Commands)?.local_ip
    }

    pub fn is_ready(&self) -> bool {
        self.local_ip().is_some()
    }

    pub fn is_fully_connected(&self) -> bool {
        self.is_ready() && (self.peer.is_some() || self.is_subscribed)
    }

    pub fn pending(&self) -> usize {
        self.link(Channel::Commands).map_or(0, |link| link.pending.len())
    }

    fn take_link(&mut self, channel: Channel) -> Option<Link> {
        self.is_subscribed &= channel != Channel::Hellos;
        self.links[channel as usize].take()
    }
}

#[derive(Default)]
pub struct Probes {
    table: BTreeMap<ProbeId, Probe>,
    last_serial: u64,
}

impl Probes {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn find(&mut self, id: LinkId) -> Option<(Channel, &mut Link)> {
        let links = self.table.get_mut(&id.probe)?.links.iter_mut();
        [Channel::Commands, Channel::Hellos]
            .into_iter()
            .zip(links)
            .find_map(|(channel, link)| Some((channel, link.as_mut().filter(|l| l.id == id)?)))
    }
}

impl Index<ProbeId> for Probes {
    type Output = Probe;

    fn index(&self, id: ProbeId) -> &Probe {
        &self.table[&id]
    }
}

impl IndexMut<ProbeId> for Probes {
    fn index_mut(&mut self, id: ProbeId) -> &mut Probe {
        self.table.get_mut(&id).expect("a probe lives while a node names it")
    }
}

impl Env {
    pub(super) fn new_probe(&mut self) -> ProbeId {
        let id = ProbeId(self.probes.next_serial());
        let probe = Probe {
            links: [None, None],
            is_subscribed: false,
            peer: None,
            users: 1,
            dialled_at: None,
            pinged_at: None,
            // A process that never accepts a connection must be found down too.
            unanswered_since: Some(self.now),
            replied_at: self.now,
            replied_well_at: self.now,
        };
        self.probes.table.insert(id, probe);
        id
    }

    pub(super) fn peer_probe(&mut self, peer_id: &str, address: &Address) -> ProbeId {
        let shared = self.probes.table.iter().find(|(_, probe)| {
            probe.peer.as_ref().is_some_and(|(id, at)| id == peer_id && at.is_same(address))
        });
        if let Some((&id, _)) = shared {
            return id;
        }
        let id = self.new_probe();
        self.probes[id].peer = Some((peer_id.into(), address.clone()));
        id
    }

    /// Closes every probe that is not among `in_use`.
    pub(super) fn release_probes(&mut self, in_use: impl Iterator<Item = ProbeId>) {
        self.probes.table.values_mut().for_each(|probe| probe.users = 0);
        in_use.for_each(|id| self.probes[id].users += 1);
        for (_, probe) in self.probes.table.extract_if(.., |_, probe| probe.users == 0) {
            self.outputs.extend(probe.links.iter().flatten().map(|link| Output::Close(link.id)));
        }
    }

    pub(super) fn open(&mut self, probe: ProbeId, channel: Channel, to: SocketAddr, host: &str) {
        let id = LinkId { probe, serial: self.probes.next_serial() };
        let (opened_at, heard_at) = (self.now, self.now);
        let link = Link { id, opened_at, heard_at, local_ip: None, pending: VecDeque::new() };
        self.probes[probe].links[channel as usize] = Some(link);
        self.outputs.push(Output::Connect(id, to, host.into()));
    }

    pub(super) fn close(&mut self, probe: ProbeId, channel: Channel) {
        if let Some(link) = self.probes[probe].take_link(channel) {
            self.outputs.push(Output::Close(link.id));
        }
    }

    /// Drops both links, so that the next tick dials and authenticates afresh.
    pub fn redial(&mut self, probe: ProbeId) {
        self.close(probe, Channel::Commands);
        self.close(probe, Channel::Hellos);
        self.probes[probe].dialled_at = None;
    }

    pub(super) fn send(
        &mut self,
        (probe, channel): (ProbeId, Channel),
        group: &str,
        request: Request,
        words: Words,
    ) {
        if let Some(link) = &mut self.probes[probe].links[channel as usize] {
            link.pending.push_back((group.into(), request));
            self.outputs.push(Output::Send(link.id, words));
        }
    }

    pub fn connected(&mut self, id: LinkId, local_ip: IpAddr) {
        if let Some((_, link)) = self.probes.find(id) {
            link.local_ip = Some(local_ip);
        }
    }

    pub fn disconnected(&mut self, id: LinkId) {
        if let Some((channel, _)) = self.probes.find(id) {
            self.probes[id.probe].take_link(channel);
        }
    }

    /// The group and the request that a response belongs to.
    pub(super) fn match_response(
        &mut self,
        id: LinkId,
        response: &Response,
    ) -> Option<(String, Request)> {
        let (channel, link) = self.probes.find(id)?;
        link.heard_at = self.now;
        let (group, request) = match (link.pending.pop_front(), channel) {
            (Some(awaited), _) => awaited,
            (None, Channel::Hellos) => (String::new(), Request::Listen),
            (None, Channel::Commands) => {
                self.close(id.probe, channel);
                return None;
            }
        };
        match (request, response) {
            (Request::Listen, Response::Error(_)) => self.close(id.probe, channel),
            (Request::Listen, _) => self.probes[id.probe].is_subscribed = true,
            _ => {}
        }
        Some((group, request))
    }
}
