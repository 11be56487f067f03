//! Promise 3: at any moment of any interleaving, the journal and a replica hold a prefix of the order.
//!
//! The serial run gives the data's digest after each request. Every digest that is recovered from the
//! journal, or read on a replica, must be one of those.

use std::sync::Arc;

use fastrand::Rng;

use super::{CLIENTS, START_MS, SimulatedServer, interleave, run_seeds, run_serially, workload};
use crate::client::{ClientFlags, ClientState, Peer};
use crate::db::Task;
use crate::formats::disk::simulated::SimulatedDisk;
use crate::persistence::simulation::{attach_journal, recover_digest};

/// The socket that runs no script: the master's link to its replica, or the one that reads digests.
const SPARE_SOCKET: usize = CLIENTS;

impl SimulatedServer {
    fn call(&mut self, line: &str) -> Vec<u8> {
        self.sockets[SPARE_SOCKET].unsent.extend(line.bytes().chain(*b"\r\n"));
        self.deliver(SPARE_SOCKET, usize::MAX);
        self.run_until_idle();
        std::mem::take(&mut self.sockets[SPARE_SOCKET].received)
    }
}

fn start_master(disk: &SimulatedDisk, rng: &mut Rng) -> SimulatedServer {
    let mut master = SimulatedServer::new([1, 2, 3, 4, 8][rng.usize(..5)], rng);
    master.set_time(START_MS);
    let (shared, disk) = (Arc::clone(&master.frontends[0].engine.shared), disk.clone());
    let (sender, replication_id) = crossbeam_channel::bounded(1);
    shared.submit(Task::exclusive(move |cx| {
        attach_journal(cx, disk);
        sender.send(cx.shared.services.replication.start_backlog(cx)).unwrap();
    }));
    master.run_until_idle();
    assert!(
        master
            .call(&format!("PSYNC {} 1", replication_id.recv().unwrap()))
            .starts_with(b"+CONTINUE")
    );
    master.executed.clear();
    master
}

/// Applies `stream` on a new server under random interleavings. Returns the digests that a concurrent
/// reader saw, ending with that of the whole stream.
fn replicate(stream: &[u8], rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut replica = SimulatedServer::new([1, 2, 4, 5][rng.usize(..4)], rng);
    let client_state = ClientState {
        flags: ClientFlags::MASTER | ClientFlags::REPLAY | ClientFlags::NO_REPLIES,
        ..ClientState::default()
    };
    replica.sockets[0].slot = replica.frontends[replica.sockets[0].reactor]
        .connections
        .open(Peer::default(), client_state);
    let mut scripts = vec![Vec::new(); CLIENTS];
    (scripts[0], scripts[1]) =
        (vec![stream.to_vec()], vec![b"DEBUG DIGEST\r\n".to_vec(); stream.len() / 14]);
    interleave(&mut replica, &scripts, rng, &mut |_, _| ());
    let replies = replica.sockets[1].received.split_inclusive(|&byte| byte == b'\n');
    let mut digests: Vec<_> = replies.map(<[u8]>::to_vec).collect();
    digests.push(replica.call("DEBUG DIGEST"));
    digests
}

fn simulate(seed: u64) {
    let (rng, disk) = (&mut Rng::with_seed(seed), SimulatedDisk::new(seed));
    let scripts = workload::scripts(CLIENTS, rng, workload::is_single_step);
    let mut master = start_master(&disk, rng);

    // Each recovery simulates a kill, after the replies to the batches before some position were sent.
    let mut recoveries = Vec::new();
    let mut recover = |master: &SimulatedServer, rng: &mut Rng| {
        let replied_before = master.executed.iter().map(|executed| executed.position + 1).max();
        let shard_count = [master.frontends.len(), 2][rng.usize(..2)];
        recoveries.push((
            replied_before.unwrap_or(0),
            recover_digest(&disk, workload::config(shard_count)),
        ));
    };
    interleave(&mut master, &scripts, rng, &mut |master, rng| {
        if rng.usize(..300) == 0 {
            recover(master, rng);
        }
    });
    recover(&master, rng);

    let mut order = std::mem::take(&mut master.executed);
    order.sort();
    let mut digests = vec![SimulatedServer::new(1, rng).call("DEBUG DIGEST")];
    run_serially(&order, &scripts, rng, |serial| digests.push(serial.call("DEBUG DIGEST")));

    for (replied_before, digest) in recoveries {
        let replied_count = order.partition_point(|executed| executed.position < replied_before);
        assert!(
            digests[replied_count..].contains(&digest),
            "seed {seed}: the journal is not a prefix with every acknowledged write"
        );
    }
    let replica_digests = replicate(&master.sockets[SPARE_SOCKET].received, rng);
    assert_eq!(replica_digests.last(), digests.last(), "seed {seed}: the replica has diverged");
    replica_digests.iter().fold(&digests[..], |later, digest| {
        let index = later.iter().position(|expected| expected == digest);
        &later[index.unwrap_or_else(|| panic!("seed {seed}: the replica showed no prefix"))..]
    });
}

#[test]
fn the_journal_and_a_replica_always_hold_a_prefix_of_the_order() {
    run_seeds(30, simulate);
}
