//! Machines on a simulated network, with a clock, disks, and connections that can stall and break.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::cluster::identity::{NodeFlags, NodeId};
use crate::cluster::machine::{LinkId, Machine, Ms, Output, Progress, TICK_MS, Unsaved};
use crate::cluster::packet::{Message, Packet};
use crate::config::Config;
use crate::util::slot::{SLOT_COUNT, SlotSet};

const STEP_MS: Ms = 20;
const FIRST_PORT: u16 = 7000;

type End = (usize, LinkId);
/// `None` closes the connection.
type Arrival = (End, Option<Box<Packet>>);

pub struct Host {
    pub machine: Option<Machine>,
    pub id: NodeId,
    pub offset: u64,
    pub delivered: Vec<Message>,
    /// Hosts reach each other if this is the same.
    pub side: u8,
    config: Arc<Config>,
    disk: String,
}

pub struct World {
    pub hosts: Vec<Host>,
    pub now: Ms,
    pub rng: fastrand::Rng,
    /// The chance of a packet to be lost, and to break its connection.
    pub loss: f64,
    /// Whether two masters may not claim one slot in one epoch, as holds once epochs differ.
    pub checks_claims: bool,
    far_ends: HashMap<End, End>,
    /// By time of arrival.
    in_flight: BTreeMap<Ms, Vec<Arrival>>,
    last_arrivals: HashMap<End, Ms>,
    claims: HashMap<u64, Vec<(NodeId, SlotSet)>>,
}

impl World {
    pub fn new(seed: u64, count: usize, timeout_ms: u64) -> World {
        let (far_ends, in_flight, last_arrivals, claims) = Default::default();
        let (now, rng) = (1_800_000_000_000, fastrand::Rng::with_seed(seed));
        let mut world = World {
            hosts: Vec::new(),
            now,
            rng,
            loss: 0.0,
            checks_claims: false,
            far_ends,
            in_flight,
            last_arrivals,
            claims,
        };
        for at in 0..count {
            let mut config = Config::default();
            (config.port, config.cluster_node_timeout) = (FIRST_PORT + at as u16, timeout_ms);
            let config = Arc::new(config);
            let machine = Machine::new(Arc::clone(&config), now, world.rng.fork());
            let (id, disk, delivered) = (machine.me().id, machine.to_file(), Vec::new());
            world.hosts.push(Host {
                machine: Some(machine),
                id,
                offset: 1,
                delivered,
                side: 0,
                config,
                disk,
            });
        }
        world
    }

    /// The first hosts are masters with equal shares, and the others their replicas in turn.
    pub fn formed(seed: u64, masters: usize, count: usize, timeout_ms: u64) -> World {
        let mut world = World::new(seed, count, timeout_ms);
        for at in 0..masters {
            let slots =
                (at * SLOT_COUNT / masters) as u16..((at + 1) * SLOT_COUNT / masters) as u16;
            world.node(at).change_slots(slots, true).unwrap();
            world.node(at).set_config_epoch(at as u64 + 1).unwrap();
        }
        (1..count).for_each(|at| world.meet(at, 0));
        world.run_until("all know all", |world| {
            world.machines().all(|machine| {
                machine.nodes.select(|node| !node.is(NodeFlags::HANDSHAKE)).len() == count - 1
            })
        });
        for at in masters..count {
            let master = world.hosts[at % masters].id;
            world.node(at).replicate(master.as_ref(), false).unwrap();
        }
        world.run_until("all agree", World::agrees);
        world.checks_claims = true;
        world
    }

    pub fn meet(&mut self, at: usize, other: usize) {
        let port = FIRST_PORT + other as u16;
        self.node(at).meet([127, 0, 0, 1].into(), port, port + 10_000);
    }

    pub fn node(&mut self, at: usize) -> &mut Machine {
        let machine = self.hosts[at].machine.as_mut().expect("it is running");
        machine.now = self.now;
        machine
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.hosts.iter().filter_map(|host| host.machine.as_ref())
    }

    pub fn is_master(&self, at: usize) -> bool {
        self.hosts[at].machine.as_ref().is_some_and(|machine| machine.me().is_master())
    }

    pub fn master_of(&self, at: usize) -> Option<usize> {
        let machine = self.hosts[at].machine.as_ref()?;
        let id = machine.nodes[machine.me().master?].id;
        self.hosts.iter().position(|host| host.id == id)
    }

    /// Every running node is up, and sees each other running node as that sees itself.
    pub fn agrees(&self) -> bool {
        let master_id = |machine: &Machine, key| {
            machine.nodes[key].master.map(|master| machine.nodes[master].id)
        };
        self.machines().all(|machine| machine.is_up)
            && self.machines().map(|machine| machine.me().slot_count).sum::<usize>() == SLOT_COUNT
            && self.machines().all(|viewer| {
                self.machines().all(|viewed| {
                    viewer.nodes.find(viewed.me().id).is_some_and(|key| {
                        viewer.nodes[key].slots == viewed.me().slots
                            && !viewer.nodes[key].is(NodeFlags::DOWN)
                            && master_id(viewer, key) == master_id(viewed, super::ME)
                    })
                })
            })
    }

    pub fn kill(&mut self, at: usize) {
        let links = self.hosts[at].machine.take().map(|machine| machine.links).unwrap_or_default();
        links.into_keys().for_each(|link| self.hang_up((at, link)));
        self.in_flight.values_mut().for_each(|due| due.retain(|((to, _), _)| *to != at));
    }

    pub fn restart(&mut self, at: usize) {
        self.kill(at);
        let host = &mut self.hosts[at];
        let mut machine = Machine::new(Arc::clone(&host.config), self.now, self.rng.fork());
        machine.load(&host.disk).unwrap();
        // So that nothing meant for an old connection finds a new one.
        machine.last_link = self.now as LinkId * 1000;
        host.machine = Some(machine);
    }

    pub fn cut_off(&mut self, hosts: Range<usize>) {
        self.hosts[hosts].iter_mut().for_each(|host| host.side = 1);
    }

    pub fn heal(&mut self) {
        self.loss = 0.0;
        self.hosts.iter_mut().for_each(|host| host.side = 0);
    }

    pub fn run_for(&mut self, duration_ms: Ms) {
        (0..duration_ms / STEP_MS).for_each(|_| self.step());
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&World) -> bool) {
        let deadline = self.now + 30 * self.hosts[0].config.cluster_node_timeout as Ms + 20_000;
        while !is_done(self) {
            let files =
                || self.machines().take(12).map(Machine::to_file).collect::<Vec<_>>().join("\n");
            assert!(self.now < deadline, "it never came to be that {what}:\n{}", files());
            self.run_for(TICK_MS);
        }
    }

    fn step(&mut self) {
        self.now += STEP_MS;
        let mut has_input = vec![false; self.hosts.len()];
        for ((at, link), packet) in self.in_flight.remove(&self.now).unwrap_or_default() {
            has_input[at] = true;
            match packet {
                _ if self.hosts[at].machine.is_none() => {}
                Some(packet) => self.node(at).receive(link, *packet),
                None => self.node(at).close(link),
            }
        }
        for (at, has_input) in has_input.into_iter().enumerate() {
            let is_tick = (self.now + at as Ms * STEP_MS) % TICK_MS == 0;
            if self.hosts[at].machine.is_some() && (is_tick || has_input) {
                self.turn(at, is_tick);
            }
        }
    }

    fn turn(&mut self, at: usize, is_tick: bool) {
        let offset = self.hosts[at].offset;
        let machine = self.node(at);
        machine.report(Progress {
            offset,
            silence_ms: Some(0),
            is_paused: machine.is_yielding(),
            has_fault: false,
        });
        if is_tick {
            machine.tick();
        }
        machine.settle();
        let (outputs, unsaved) = (std::mem::take(&mut machine.outputs), machine.unsaved);
        // Only promises are sure to survive; news does now and then.
        if unsaved == Unsaved::Promise
            || (unsaved == Unsaved::News && is_tick && self.rng.u8(..4) == 0)
        {
            self.node(at).unsaved = Unsaved::Nothing;
            self.hosts[at].disk = self.node(at).to_file();
            self.check_claim(at);
        }
        outputs.into_iter().for_each(|output| self.carry_out(at, output));
    }

    fn check_claim(&mut self, at: usize) {
        let me = self.hosts[at].machine.as_ref().expect("it is running").me();
        if self.checks_claims && me.is_voter() {
            let claims = self.claims.entry(me.config_epoch).or_default();
            for (other, slots) in claims.iter().filter(|(id, _)| *id != me.id) {
                let shared = me.slots.iter().find(|&slot| slots.contains(slot));
                assert_eq!(shared, None, "{} and {other} in epoch {}", me.id, me.config_epoch);
            }
            let claim = (me.id, (*me.slots).clone());
            if !claims.contains(&claim) {
                claims.push(claim);
            }
        }
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.hosts[from].side == self.hosts[to].side
    }

    fn carry_out(&mut self, at: usize, output: Output) {
        match output {
            Output::Connect(link, host, port) => match usize::from(port - 10_000 - FIRST_PORT) {
                to if !self.reaches(at, to) => {}
                to if self.hosts[to].machine.is_none() => self.post((at, link), None),
                to => {
                    let far = (to, self.node(to).accept(Arc::clone(&host), host));
                    self.far_ends.extend([((at, link), far), (far, (at, link))]);
                }
            },
            Output::Send(links, packet) => {
                for link in links {
                    match self
                        .far_ends
                        .get(&(at, link))
                        .copied()
                        .filter(|far| self.reaches(at, far.0))
                    {
                        Some(far) if self.rng.f64() >= self.loss => {
                            self.post(far, Some(packet.clone()))
                        }
                        Some(_) if self.rng.bool() => self.post((at, link), None),
                        _ => {}
                    }
                }
            }
            Output::Close(link) => self.hang_up((at, link)),
            Output::Deliver(message) => self.hosts[at].delivered.push(message),
        }
    }

    fn hang_up(&mut self, end: End) {
        if let Some(far) = self.far_ends.remove(&end) {
            self.far_ends.remove(&far);
            if self.reaches(end.0, far.0) {
                self.post(far, None);
            }
        }
    }

    /// Each connection keeps its order.
    fn post(&mut self, to: End, packet: Option<Box<Packet>>) {
        let steps = if self.loss > 0.0 { self.rng.i64(1..10) } else { self.rng.i64(1..3) };
        let arrival = self.last_arrivals.entry(to).or_default();
        *arrival = (self.now + steps * STEP_MS).max(*arrival);
        self.in_flight.entry(*arrival).or_default().push((to, packet));
    }
}
