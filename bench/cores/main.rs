//! A model of Rutile on many cores: `cargo bench --bench cores`.
//!
//! The real ring is driven by simulated reactors, each with a clock. Every access to shared memory
//! is counted and charged. The counts follow from the code; the throughput also rests on the costs
//! below, which were measured on two cores.

mod caches;
#[allow(dead_code, reason = "the engine uses more of it than the model does")]
#[path = "../../src/engine/sequencer.rs"]
mod sequencer;

mod util {
    pub(crate) use crate::caches as sync;
}

use caches::{Access, CACHES, Caches, touch};
use crossbeam_utils::CachePadded;
use sequencer::{BatchHandle, Claim, Entry, Sequencer};

/// The kernel's receive and send for one pipeline.
const ROUND_TRIP_NANOS: u64 = 4500;
/// Parsing a request, and handing over its reply.
const PLAN_NANOS: u64 = 35;
const WAKE_CALL_NANOS: u64 = 2000;
const WAKE_DELAY_NANOS: u64 = 10_000;
/// As in the worker.
const MAX_LOOKS: usize = 64;
const PAUSE_NANOS: u64 = 150;
/// Written whenever a shard is held: its counters, the command's, a histogram's, the hot-key vote.
const SHARD_LINES: usize = 6;
/// A part's lock, its operations and its reply: there and back, if another core runs it.
const PART_LINES: usize = 4;
/// Connections that each reactor serves in a turn.
const CONNECTIONS: u64 = 24;
const RUN_NANOS: u64 = 20_000_000;

/// What a batch is made of. With no keys, a command holds every shard.
#[derive(Clone, Copy)]
struct Commands {
    keys: u64,
    nanos_per_key: u64,
    is_exclusive: bool,
}

const GET: Commands = Commands { keys: 1, nanos_per_key: 50, is_exclusive: false };
const RENAME: Commands = Commands { keys: 2, nanos_per_key: 100, is_exclusive: true };
const COMPUTED_KEYS: Commands = Commands { keys: 0, nanos_per_key: 1300, is_exclusive: true };

struct Load {
    name: &'static str,
    depth: u64,
    usual: Commands,
    /// One request in a hundred, in a batch of its own.
    rare: Option<Commands>,
}

const fn load(name: &'static str, usual: Commands) -> Load {
    Load { name, depth: 1, usual, rare: None }
}

const LOADS: [Load; 7] = [
    load("GET", GET),
    Load { depth: 16, ..load("GET, depth 16", GET) },
    load("MGET of 10", Commands { keys: 10, ..GET }),
    load("RENAME", RENAME),
    load("Script, declared key", Commands { nanos_per_key: 500, ..GET }),
    load("Script, computed keys", COMPUTED_KEYS),
    Load { rare: Some(COMPUTED_KEYS), ..load("GET with 1% of those", GET) },
];

/// By shard: the time that its keys take, and the lines of its part.
struct Batch(Vec<(u64, [CachePadded<u8>; PART_LINES])>);

struct Reactor<'a> {
    now_nanos: u64,
    tickets: Vec<BatchHandle<Batch>>,
    claim: Option<Claim<'a, Batch>>,
    spin_count: usize,
    is_asleep: bool,
}

struct Model<'a> {
    load: &'a Load,
    sequencer: &'a Sequencer<Batch>,
    shards: Vec<[CachePadded<u8>; SHARD_LINES]>,
    reactors: Vec<Reactor<'a>>,
    rng: fastrand::Rng,
    requests: u64,
    wake_ups: u64,
}

fn spend(nanos: u64) -> u64 {
    CACHES.with_borrow_mut(|caches| {
        caches.now_nanos += nanos;
        caches.now_nanos
    })
}

fn write_all(lines: &[CachePadded<u8>]) {
    lines.iter().for_each(|line| touch(line, Access::Write));
}

fn members(set: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |member| set >> member & 1 == 1)
}

impl Model<'_> {
    /// Takes one step on the core whose clock is furthest behind, and returns that clock.
    fn step(&mut self) -> u64 {
        let awake = (0..self.reactors.len()).filter(|&core| !self.reactors[core].is_asleep);
        let core = awake.min_by_key(|&core| self.reactors[core].now_nanos).expect("no deadlock");
        let reactor = &mut self.reactors[core];
        let start_nanos = reactor.now_nanos;
        CACHES.with_borrow_mut(|caches| (caches.core, caches.now_nanos) = (core, start_nanos));
        match (reactor.claim.take(), reactor.tickets.last().map(|it| it.sequence().position + 1)) {
            (Some(claim), _) => members(claim.finish()).for_each(|sleeper| self.wake(sleeper)),
            (None, None) => self.take_turn(core),
            (None, Some(end)) if self.sequencer.finished() >= end => self.retire(core),
            (None, Some(end)) => self.work(core, end),
        }
        self.reactors[core].now_nanos = spend(0);
        start_nanos
    }

    fn take_turn(&mut self, core: usize) {
        let requests = CONNECTIONS * self.load.depth;
        self.publish(core, self.load.usual, requests);
        if let Some(rare) = self.load.rare.filter(|_| self.rng.u64(..100) < requests) {
            self.publish(core, rare, 1);
        }
    }

    fn publish(&mut self, core: usize, commands: Commands, requests: u64) {
        let count = self.shards.len();
        let mut batch = Batch((0..count).map(|_| Default::default()).collect());
        for _ in 0..requests * commands.keys.max(1) {
            batch.0[self.rng.usize(..count)].0 += commands.nanos_per_key;
        }
        let is_named = |&shard: &usize| batch.0[shard].0 > 0 || commands.keys == 0;
        let shards = (0..count).filter(is_named).fold(0, |set, shard| set | 1 << shard);
        let entry = Entry {
            shards,
            is_exclusive: commands.is_exclusive,
            may_write: false,
            uses_clock: false,
            now_ms: 0,
        };
        self.reactors[core].tickets.push(self.sequencer.publish(Box::new(batch), entry));
    }

    fn work(&mut self, core: usize, end: u64) {
        let reactor = &mut self.reactors[core];
        reactor.claim = self.sequencer.claim(core, end);
        let Some(claim) = &reactor.claim else {
            reactor.spin_count += 1;
            match reactor.spin_count {
                ..MAX_LOOKS => _ = spend(PAUSE_NANOS),
                MAX_LOOKS => self.sequencer.wake_on_progress(core, end),
                _ => reactor.is_asleep = true,
            }
            return;
        };
        reactor.spin_count = 0;
        let (sequence, batch) = claim.batch();
        if !reactor.tickets.iter().any(|own| own.sequence().position == sequence.position) {
            let part = &batch.0[claim.shards().trailing_zeros() as usize].1;
            write_all(part);
        }
        for shard in members(claim.shards()).filter(|&shard| batch.0[shard].0 > 0) {
            write_all(&self.shards[shard]);
            spend(batch.0[shard].0);
        }
    }

    /// Sends the replies, and receives the next turn's requests.
    fn retire(&mut self, core: usize) {
        let reactor = &mut self.reactors[core];
        reactor.spin_count = 0;
        reactor.tickets.drain(..).for_each(|handle| drop(self.sequencer.reclaim(handle)));
        let connections_nanos = CONNECTIONS * (ROUND_TRIP_NANOS + self.load.depth * PLAN_NANOS);
        spend(self.rng.u64(connections_nanos / 2..connections_nanos * 3 / 2));
        self.requests += CONNECTIONS * self.load.depth;
    }

    fn wake(&mut self, core: usize) {
        let reactor = &mut self.reactors[core];
        reactor.spin_count = 0;
        if std::mem::take(&mut reactor.is_asleep) {
            reactor.now_nanos = spend(WAKE_CALL_NANOS) + WAKE_DELAY_NANOS;
            self.wake_ups += 1;
        }
    }
}

fn report(load: &Load, cores: usize) {
    CACHES.set(Caches::default());
    let sequencer = &Sequencer::new(cores, 2 * cores);
    let reactor = |_| {
        let (now_nanos, tickets, claim, spin_count, is_asleep) = Default::default();
        Reactor { now_nanos, tickets, claim, spin_count, is_asleep }
    };
    let mut model = Model {
        load,
        sequencer,
        shards: (0..cores).map(|_| Default::default()).collect(),
        reactors: (0..cores).map(reactor).collect(),
        rng: fastrand::Rng::with_seed(1),
        requests: 0,
        wake_ups: 0,
    };
    while model.step() < RUN_NANOS {}
    let (transfers, atomics) = CACHES.with_borrow(|caches| (caches.transfers, caches.atomics));
    let [transfers, atomics, wake_ups] =
        [transfers, atomics, model.wake_ups].map(|count| count as f64 / model.requests as f64);
    let millions = model.requests as f64 * 1e3 / RUN_NANOS as f64;
    let name = load.name;
    println!(
        "| {name} | {cores} | {transfers:.1} | {atomics:.2} | {wake_ups:.3} | {millions:.1} |"
    );
}

fn main() {
    println!("| Load | Shards | Line transfers | Atomics | Wake-ups | Million requests a second |");
    println!("|---|--:|--:|--:|--:|--:|");
    for load in &LOADS {
        [8, 32, 64].into_iter().for_each(|cores| report(load, cores));
    }
}
