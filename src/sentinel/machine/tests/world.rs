//! A simulated deployment: model servers and real state machines on an unreliable network.
//!
//! Hosts are numbered, servers first. Every step checks that no Sentinel votes twice in an epoch
//! and that no epoch has two leaders.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use crate::sentinel::machine::{LinkId, Ms, Output, Response, Sentinel, Words, text};
use crate::util::words;

pub const GROUP: &str = "main";
const PORT: u16 = 6379;

pub fn ip(host: usize) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, host as u8).into()
}

fn host_at(ip: IpAddr) -> usize {
    (0..=255).find(|&host| self::ip(host) == ip).unwrap()
}

#[derive(Default)]
pub struct Host {
    pub is_dead: bool,
    /// Hosts reach each other only on the same side.
    pub side: u8,
    pub is_disk_full: bool,
    pub frozen_until: Ms,
    boots: u32,
    pub upstream: Option<usize>,
    pub priority: i64,
    pub offset: u64,
    /// Its link to its master is up from this time on.
    synced_at: Ms,
    pub sentinel: Option<Sentinel>,
    pub disk: Vec<Words>,
}

struct Connection {
    /// The Sentinel that dialled, and the host that it reached, each with its boot count.
    ends: [(usize, u32); 2],
    link: LinkId,
    is_subscribed: bool,
    is_broken: bool,
    /// Keeps deliveries in order.
    busy_until: Ms,
}

enum Step {
    Tick(usize, u32),
    Deliver(usize, Packet),
}

enum Packet {
    Open,
    Command(Words),
    Opened,
    Reply(Response),
    Reset,
}

pub struct World {
    pub now: Ms,
    pub rng: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub servers: usize,
    pub max_delay_ms: Ms,
    pub loss_rate: f64,
    /// The host, kind and detail of every event so far.
    pub events: Vec<(usize, &'static str, String)>,
    pub leaders: BTreeMap<u64, usize>,
    votes: BTreeMap<(usize, u64), String>,
    connections: Vec<Connection>,
    open: BTreeMap<(usize, u32, LinkId), usize>,
    agenda: BTreeMap<(Ms, u64), Step>,
    scheduled: u64,
}

impl World {
    /// Server 0 is the master. The Sentinels know only that, and `extra` directives.
    pub fn new(seed: u64, servers: usize, sentinels: usize, extra: &[&str]) -> World {
        let mut world = World {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            hosts: (0..servers + sentinels).map(|_| Host::default()).collect(),
            servers,
            max_delay_ms: 3,
            loss_rate: 0.0,
            events: Vec::new(),
            leaders: BTreeMap::new(),
            votes: BTreeMap::new(),
            connections: Vec::new(),
            open: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
        };
        let monitor = format!("monitor main {} {PORT} {}", ip(0), sentinels / 2 + 1);
        let basics = [&monitor, "down-after-milliseconds main 2000", "failover-timeout main 8000"];
        let lines = basics.iter().chain(extra).map(|line| words::split(line.as_bytes()).unwrap());
        for host in 0..world.hosts.len() {
            world.hosts[host].priority = 100;
            world.hosts[host].upstream = (host > 0).then_some(0);
            world.hosts[host].disk = lines.clone().collect();
            world.boot(host);
        }
        world.run(6000);
        world
    }

    pub fn boot(&mut self, host: usize) {
        let state = &mut self.hosts[host];
        (state.is_dead, state.boots) = (false, state.boots + 1);
        if host >= self.servers {
            let mut sentinel = Sentinel::new(self.now, self.rng.u64(..), PORT, |_| true);
            sentinel.load(&state.disk).unwrap();
            state.sentinel = Some(sentinel);
            let tick = Step::Tick(host, state.boots);
            self.schedule(self.now, tick);
        }
    }

    pub fn sentinel(&mut self, host: usize) -> &mut Sentinel {
        let sentinel = self.hosts[host].sentinel.as_mut().unwrap();
        sentinel.env.now = self.now;
        sentinel
    }

    /// The master according to each live Sentinel.
    pub fn views(&self) -> Vec<usize> {
        let live = self.hosts.iter().filter(|host| !host.is_dead);
        let groups = live.filter_map(|host| Some(&host.sentinel.as_ref()?.groups[GROUP]));
        groups.map(|group| host_at(group.current_master().ip.unwrap())).collect()
    }

    pub fn count(&self, kind: &str) -> usize {
        self.events.iter().filter(|event| event.1 == kind).count()
    }

    pub fn run(&mut self, span: Ms) {
        let end = self.now + span;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            self.now = entry.key().0;
            match entry.remove() {
                Step::Tick(host, boots) if self.is_alive((host, boots)) => self.tick(host, boots),
                Step::Tick(..) => {}
                Step::Deliver(connection, packet) => self.deliver(connection, packet),
            }
        }
        self.now = end;
    }

    fn schedule(&mut self, at: Ms, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), step);
    }

    fn is_alive(&self, (host, boots): (usize, u32)) -> bool {
        !self.hosts[host].is_dead && self.hosts[host].boots == boots
    }

    fn tick(&mut self, host: usize, boots: u32) {
        let mut next = self.hosts[host].frozen_until;
        if next <= self.now {
            next = self.now + self.sentinel(host).tick();
            self.flush(host);
        }
        self.schedule(next, Step::Tick(host, boots));
    }

    /// What a driver does after each input.
    fn flush(&mut self, host: usize) {
        self.save(host);
        let boots = self.hosts[host].boots;
        for output in self.sentinel(host).take_outputs() {
            match output {
                Output::Connect(link, to, _) => {
                    let to = host_at(to.ip());
                    let ends = [(host, boots), (to, self.hosts[to].boots)];
                    self.open.insert((host, boots, link), self.connections.len());
                    let (is_subscribed, is_broken, busy_until) = Default::default();
                    let connection =
                        Connection { ends, link, is_subscribed, is_broken, busy_until };
                    self.connections.push(connection);
                    self.transmit(self.connections.len() - 1, Packet::Open);
                }
                Output::Send(link, words) => {
                    self.transmit(self.open[&(host, boots, link)], Packet::Command(words));
                }
                Output::Close(link) => {
                    self.connections[self.open[&(host, boots, link)]].is_subscribed = false;
                }
                Output::Event { kind, detail, .. } => self.note(host, kind, detail),
                Output::Crash => return self.hosts[host].is_dead = true,
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    fn save(&mut self, host: usize) {
        let Host { sentinel: Some(sentinel), disk, is_disk_full: false, .. } =
            &mut self.hosts[host]
        else {
            return;
        };
        if sentinel.is_unsaved() {
            *disk = sentinel.directives().into_iter().map(|line| line.words).collect();
            sentinel.saved();
        }
    }

    fn note(&mut self, host: usize, kind: &'static str, detail: String) {
        if kind == "+elected-leader" {
            let epoch = self.sentinel(host).groups[GROUP].failover.as_ref().unwrap().epoch;
            assert_eq!(self.leaders.insert(epoch, host), None, "two leaders in epoch {epoch}");
        }
        self.events.push((host, kind, detail));
    }

    fn transmit(&mut self, id: usize, packet: Packet) {
        let connection = &mut self.connections[id];
        let delay = self.rng.i64(1..=self.max_delay_ms);
        connection.busy_until = connection.busy_until.max(self.now + delay);
        let at = connection.busy_until;
        self.schedule(at, Step::Deliver(id, packet));
    }

    /// A lost packet takes the rest of its connection with it, and nobody is told.
    fn deliver(&mut self, id: usize, packet: Packet) {
        let Connection { ends: [near, far], link, is_broken, .. } = self.connections[id];
        let is_cut = self.hosts[near.0].side != self.hosts[far.0].side;
        if is_broken || is_cut || self.rng.f64() < self.loss_rate || !self.is_alive(near) {
            self.connections[id].is_broken = true;
            return;
        }
        let is_outbound = matches!(packet, Packet::Open | Packet::Command(_));
        let thaw = self.hosts[if is_outbound { far.0 } else { near.0 }].frozen_until;
        if thaw >= self.now {
            self.connections[id].busy_until = self.connections[id].busy_until.max(thaw + 1);
            return self.transmit(id, packet);
        }
        match packet {
            _ if is_outbound && !self.is_alive(far) => return self.transmit(id, Packet::Reset),
            Packet::Open => return self.transmit(id, Packet::Opened),
            Packet::Command(words) => {
                let reply = self.answer(id, far.0, &words);
                return self.transmit(id, Packet::Reply(reply));
            }
            Packet::Opened => self.sentinel(near.0).env.connected(link, ip(near.0)),
            Packet::Reply(reply) => self.sentinel(near.0).received(link, reply),
            Packet::Reset => self.sentinel(near.0).env.disconnected(link),
        }
        self.flush(near.0);
    }

    fn answer(&mut self, connection: usize, host: usize, words: &Words) -> Response {
        let words: Vec<String> = words.iter().map(|word| text(word)).collect();
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["PING"] => return Response::Text("PONG".into()),
            ["INFO"] => return Response::Text(self.info(host)),
            ["SENTINEL", _, master, _, epoch, candidate] => {
                return self.opinion(host, master, epoch.parse().unwrap(), candidate);
            }
            ["SUBSCRIBE", _] => self.connections[connection].is_subscribed = true,
            ["PUBLISH", _, hello] if host >= self.servers => {
                self.sentinel(host).hello(hello);
                self.flush(host);
            }
            ["PUBLISH", channel, hello] => self.publish(host, ["message", channel, hello]),
            ["SLAVEOF", master, _] => {
                self.hosts[host].upstream = master.parse().ok().map(host_at);
                self.hosts[host].synced_at = self.now + 1500;
            }
            _ => {}
        }
        Response::Text("OK".into())
    }

    fn publish(&mut self, host: usize, message: [&str; 3]) {
        let message = Response::List(message.map(|part| Response::Text(part.into())).into());
        for id in 0..self.connections.len() {
            let Connection { ends: [_, far], is_subscribed, is_broken, .. } = self.connections[id];
            if is_subscribed && !is_broken && far == (host, self.hosts[host].boots) {
                self.transmit(id, Packet::Reply(message.clone()));
            }
        }
    }

    fn opinion(&mut self, host: usize, master: &str, epoch: u64, candidate: &str) -> Response {
        let sentinel = self.sentinel(host);
        let is_known = sentinel.group_at(master, PORT).is_some();
        let is_election = is_known && candidate != "*";
        if is_election {
            sentinel.groups.get_mut(GROUP).unwrap().vote(&mut sentinel.env, epoch, candidate);
            self.flush(host);
        }
        let Sentinel { groups, env, .. } = self.sentinel(host);
        let is_down = is_known && groups[GROUP].reports_down(env);
        let (choice, epoch) = if is_election { groups[GROUP].saved_vote() } else { (None, 0) };
        let choice = choice.unwrap_or("*").to_owned();
        if choice != "*" {
            let first = self.votes.entry((host, epoch)).or_insert(choice.clone());
            assert_eq!(*first, choice, "host {host} voted twice in epoch {epoch}");
        }
        let (is_down, epoch) = (Response::Integer(is_down.into()), Response::Integer(epoch as i64));
        Response::List(vec![is_down, Response::Text(choice), epoch])
    }

    pub fn is_in_sync(&self, host: usize) -> bool {
        let replica = &self.hosts[host];
        replica.upstream.map(|master| &self.hosts[master]).is_some_and(|master| {
            !master.is_dead
                && !replica.is_dead
                && master.side == replica.side
                && self.now >= replica.synced_at
        })
    }

    fn info(&self, host: usize) -> String {
        let Host { boots, upstream, priority, offset, .. } = self.hosts[host];
        let mut info = format!("run_id:{host:020}{boots:020}\r\n");
        info += &match upstream {
            None => "role:master\r\n".into(),
            Some(master) => format!(
                "role:slave\r\nmaster_host:{}\r\nmaster_port:{PORT}\r\nmaster_link_status:{}\r\n\
                 slave_priority:{priority}\r\nslave_repl_offset:{offset}\r\n",
                ip(master),
                if self.is_in_sync(host) {
                    "up"
                } else {
                    "down\r\nmaster_link_down_since_seconds:1"
                },
            ),
        };
        for replica in 0..self.servers {
            if self.hosts[replica].upstream == Some(host) && self.is_in_sync(replica) {
                info += &format!("slave{replica}:ip={},port={PORT},state=online\r\n", ip(replica));
            }
        }
        info
    }
}
