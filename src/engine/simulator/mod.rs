//! Runs the real engine on one thread, through seeded interleavings of all thread and socket
//! events, with 1 to 64 shards.
//!
//! Each request's position in the sequencer is recorded when its batch retires. The same requests
//! then run one at a time, in that order, on one shard; every client must receive the same bytes,
//! including pushes. The order must also agree with real time. A failure prints its seed, which
//! `SIMULATOR_SEED` replays; `SIMULATOR_RUNS` sets the number of seeds.

mod back_pressure;
mod disconnects;
mod prefixes;
mod workload;

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;

use super::sequencer::BatchSequence;
use super::{Action, Engine, Frontend, Worker};
use crate::client::Peer;

const START_MS: i64 = 1_800_000_000_000;
const CLIENTS: usize = 6;

/// A request that has been executed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Executed {
    position: u64,
    operation: usize,
    client_id: u64,
    now_ms: i64,
}

struct Socket {
    reactor: usize,
    slot: u32,
    /// Input that has not been delivered to the server.
    unsent: VecDeque<u8>,
    received: Vec<u8>,
}

struct SimulatedServer {
    frontends: Vec<Frontend>,
    workers: Vec<Worker>,
    /// A client's id is its index plus one.
    sockets: Vec<Socket>,
    executed: Vec<Executed>,
}

impl SimulatedServer {
    fn new(shards: usize, rng: &mut Rng) -> SimulatedServer {
        let mut shared = crate::server::offline(workload::config(shards)).unwrap();
        let client_state = shared.routing().get_initial_state();
        (shared.read_clock_ms, shared.started_ms) = (|| 0, START_MS);
        // Each server chooses when to run active expiry, and tracking clients would see that.
        shared.submit(crate::db::Task::exclusive(|cx| {
            cx.update_routing(|routing| routing.sweeps_expired_keys = false)
        }));
        let engine = Arc::new(Engine::start(Arc::new(shared)).unwrap());
        let mut frontends: Vec<_> =
            (0..shards).map(|home| Frontend::new(Arc::clone(&engine), home)).collect();
        let workers = (0..shards).map(|home| Worker::new(Arc::clone(&engine), home)).collect();
        let mut connect = |_| {
            let reactor = rng.usize(..shards.min(4));
            let slot = frontends[reactor].connections.open(Peer::default(), client_state);
            Socket { reactor, slot, unsent: VecDeque::new(), received: Vec::new() }
        };
        let sockets = (0..=CLIENTS).map(&mut connect).collect();
        let mut machine = SimulatedServer { frontends, workers, sockets, executed: Vec::new() };
        machine.run_until_idle();
        machine
    }

    fn deliver(&mut self, client: usize, max_bytes: usize) {
        let socket = &mut self.sockets[client];
        let bytes: Vec<u8> = socket.unsent.drain(..max_bytes.min(socket.unsent.len())).collect();
        self.frontends[socket.reactor].connections.receive(socket.slot, &bytes);
    }

    fn retire(&mut self, reactor: usize) {
        self.record_executed(reactor);
        self.frontends[reactor].retire();
        let connections = &mut self.frontends[reactor].connections;
        while let Some((slot, action)) = connections.next_action() {
            if action == Action::Close {
                continue;
            }
            let socket = self
                .sockets
                .iter_mut()
                .find(|socket| (socket.reactor, socket.slot) == (reactor, slot))
                .unwrap();
            while let Some(mut output) = connections.take_output(slot) {
                socket.received.extend(output.contiguous());
                connections.mark_sent(slot, output.len());
            }
        }
    }

    /// Runs until no work remains.
    fn run_until_idle(&mut self) {
        loop {
            let mut was_busy = false;
            for reactor in 0..self.frontends.len() {
                self.frontends[reactor].publish();
                was_busy |= self.frontends[reactor].get_awaited_position() > 0;
                self.workers[reactor]
                    .work_until(self.frontends[reactor].get_awaited_position(), &mut || ());
                self.retire(reactor);
            }
            if !was_busy {
                return;
            }
        }
    }

    fn set_time(&mut self, now_ms: i64) {
        self.frontends.iter_mut().for_each(|frontend| frontend.set_time(now_ms));
    }

    /// Records the requests of the batches that are about to retire.
    fn record_executed(&mut self, reactor: usize) {
        let frontend = &self.frontends[reactor];
        for (handle, _) in &frontend.in_flight {
            let (batch, BatchSequence { position, now_ms, .. }) =
                (handle.batch(), handle.sequence());
            if position >= frontend.engine.sequencer.finished() || batch.is_stale() {
                continue;
            }
            let outcomes = &batch.shard_batches[batch.shards.first()].lock().outcomes;
            for (index, segment) in batch.segments.iter().enumerate() {
                let count = outcomes.get(index).map_or(usize::MAX, |outcome| outcome.executed);
                for operation in segment.operations.clone().take(count) {
                    let executed = Executed {
                        position,
                        operation,
                        client_id: segment.client.address.id,
                        now_ms,
                    };
                    self.executed.extend(std::iter::repeat_n(
                        executed,
                        batch.operations[operation].request_count(),
                    ));
                }
            }
        }
    }
}

/// Takes random steps until all input is delivered. Returns, for each request of each client, the
/// position before which every batch had been replied to when the request's last byte arrived.
fn interleave(
    machine: &mut SimulatedServer,
    scripts: &[Vec<Vec<u8>>],
    rng: &mut Rng,
    after_step: &mut dyn FnMut(&SimulatedServer, &mut Rng),
) -> Vec<Vec<u64>> {
    let (mut replied_before, mut now_ms) = (vec![Vec::new(); CLIENTS], START_MS);
    for (socket, script) in machine.sockets.iter_mut().zip(scripts) {
        socket.unsent = script.concat().into();
    }
    machine.set_time(now_ms);
    let (max_bytes, shards) = ([10, 60, 600][rng.usize(..3)], machine.frontends.len());
    while machine.sockets.iter().any(|socket| !socket.unsent.is_empty()) {
        let busy_reactor = machine.sockets[rng.usize(..CLIENTS)].reactor;
        let reactor = if rng.bool() { busy_reactor } else { rng.usize(..shards) };
        match rng.u8(..20) {
            0..3 => {
                let client = rng.usize(..CLIENTS);
                machine.deliver(client, rng.usize(1..max_bytes));
                let replied = machine
                    .executed
                    .iter()
                    .map(|executed| executed.position + 1)
                    .max()
                    .unwrap_or(0);
                let arrived_bytes =
                    scripts[client].concat().len() - machine.sockets[client].unsent.len();
                let arrived = scripts[client].iter().scan(0, |end, request| {
                    *end += request.len();
                    (*end <= arrived_bytes).then_some(())
                });
                replied_before[client].resize(arrived.count(), replied);
            }
            3..6 => _ = machine.frontends[reactor].publish(),
            6..16 => _ = machine.workers[reactor].step(rng.u64(..2) * u64::MAX, &mut || ()),
            16..19 => machine.retire(reactor),
            _ => {
                // Each reactor reads the clock at a different time.
                now_ms += if rng.u8(..200) == 0 { 5000 } else { rng.i64(0..4) };
                machine.frontends[reactor].set_time(now_ms);
            }
        }
        after_step(machine, rng);
    }
    machine.run_until_idle();
    replied_before
}

/// Runs the requests of `scripts` one at a time on one shard, in `order`. Returns that server, and the
/// number of requests of each client.
fn run_serially(
    order: &[Executed],
    scripts: &[Vec<Vec<u8>>],
    rng: &mut Rng,
    mut after_request: impl FnMut(&mut SimulatedServer),
) -> (SimulatedServer, [usize; CLIENTS]) {
    let (mut serial, mut request_counts) = (SimulatedServer::new(1, rng), [0; CLIENTS]);
    for executed in order {
        let client = executed.client_id as usize - 1;
        serial.set_time(executed.now_ms);
        serial.sockets[client].unsent.extend(&scripts[client][request_counts[client]]);
        serial.deliver(client, usize::MAX);
        serial.run_until_idle();
        request_counts[client] += 1;
        after_request(&mut serial);
    }
    (serial, request_counts)
}

fn run_seeds(default_run_count: u64, simulate: fn(u64)) {
    let get_setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    match get_setting("SIMULATOR_SEED") {
        Some(seed) => simulate(seed),
        None => (0..get_setting("SIMULATOR_RUNS").unwrap_or(default_run_count)).for_each(simulate),
    }
}

fn simulate(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let shards = [1, 2, 2, 3, 4, 4, 8, 64][rng.usize(..8)];
    let scripts = workload::scripts(CLIENTS, rng, |_| true);
    let mut sharded = SimulatedServer::new(shards, rng);
    let replied_before = interleave(&mut sharded, &scripts, rng, &mut |_, _| ());

    let mut order = std::mem::take(&mut sharded.executed);
    order.sort();
    assert!(order.len() > CLIENTS, "seed {seed}: nothing ran");
    assert!(order.is_sorted_by_key(|executed| executed.now_ms), "seed {seed}: time went back");
    let mut next = [0; CLIENTS];
    for executed in &order {
        let client = executed.client_id as usize - 1;
        assert!(
            executed.position >= replied_before[client][next[client]],
            "seed {seed}: it ran before it was sent"
        );
        next[client] += 1;
    }
    let (serial, next) = run_serially(&order, &scripts, rng, |_| ());
    for (client, (got, expected)) in
        sharded.sockets[..CLIENTS].iter().zip(&serial.sockets).enumerate()
    {
        let same = got.received.iter().zip(&expected.received).take_while(|(a, b)| a == b).count();
        let [got, expected] = [got, expected].map(|socket| {
            socket.received[same.saturating_sub(40)..].iter().take(120).copied().collect::<Vec<_>>()
        });
        assert!(
            got == expected,
            "seed {seed}, {shards} shards, client {client}:\n{}\n{}",
            got.escape_ascii(),
            expected.escape_ascii()
        );
        let is_waiting = serial.frontends[0].engine.shared.clients.lock()[&(client as u64 + 1)]
            .session
            .lock()
            .waiter
            .is_some();
        assert!(
            next[client] == scripts[client].len() || is_waiting,
            "seed {seed}: client {client} is stuck"
        );
    }
}

#[test]
fn every_history_is_one_that_a_single_thread_could_have_had() {
    run_seeds(150, simulate);
}
