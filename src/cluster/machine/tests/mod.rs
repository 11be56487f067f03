//! The protocol in simulation. Throughout, no two masters may claim a slot in one epoch.

mod formats;
mod world;

use world::World;

use super::{ME, Ms, Output, Takeover};
use crate::cluster::identity::NodeFlags;
use crate::cluster::packet::{Body, Message};

#[test]
fn masters_that_start_in_one_epoch_end_in_different_ones() {
    let mut world = World::new(1, 5, 2000);
    // Their claims overlap, too.
    (0..5).for_each(|at| {
        world.node(at).change_slots(at as u16 * 3000..(at as u16 * 3000 + 4384), true).unwrap()
    });
    (1..5).for_each(|at| world.meet(at, at - 1));
    world.run_until("epochs differ", |world| {
        let epochs: std::collections::BTreeSet<_> =
            world.machines().map(|it| it.me().config_epoch).collect();
        epochs.len() == 5 && world.agrees()
    });
}

#[test]
fn a_handshake_that_only_one_side_finished_is_made_again() {
    let mut world = World::new(12, 2, 2000);
    world.meet(0, 1);
    while world.node(1).nodes.count() == 1 {
        world.run_for(20);
    }
    world.cut_off(1..2);
    world.run_for(5000);
    assert_eq!([0, 1].map(|at| world.node(at).nodes.count()), [2, 1]);
    world.heal();
    world.run_for(10_000);
    let first = world.hosts[0].id;
    assert!(world.node(1).nodes.find(first).is_some());
}

#[test]
fn the_replica_with_most_data_takes_over_and_the_old_master_follows_it() {
    let mut world = World::formed(2, 3, 9, 2000);
    world.hosts[6].offset = 50;
    world.kill(0);
    world.run_until("it is replaced", World::agrees);
    assert!(world.is_master(6));
    world.restart(0);
    world.run_for(100);
    assert!(
        !world.node(0).is_up || !world.is_master(0),
        "it must not serve the slots that it has lost"
    );
    world.run_until("it is back", World::agrees);
    assert_eq!([0, 3].map(|at| world.master_of(at)), [Some(6); 2]);
}

#[test]
fn a_minority_stops_serving_and_elects_no_one() {
    let mut world = World::formed(3, 3, 6, 2000);
    // The master 2, and the replica of the master 0.
    world.cut_off(2..4);
    world.run_for(15_000);
    assert_eq!([0, 2, 3].map(|at| world.node(at).is_up), [true, false, false]);
    assert_eq!([3, 5].map(|at| world.is_master(at)), [false, true]);
    world.heal();
    world.run_until("all agree", World::agrees);
    assert_eq!(world.master_of(2), Some(5));
}

#[test]
fn a_handover_waits_for_the_replica_to_catch_up() {
    let mut world = World::formed(4, 3, 6, 2000);
    world.hosts[0].offset = 90;
    world.node(3).fail_over(Takeover::WithMaster).unwrap();
    world.run_for(2000);
    assert!(world.node(0).is_yielding() && !world.is_master(3));
    world.run_for(4000);
    assert!(!world.node(0).is_yielding(), "it has timed out");
    world.node(3).fail_over(Takeover::WithMaster).unwrap();
    world.run_for(500);
    world.hosts[3].offset = 90;
    world.run_until("they have swapped", |world| world.master_of(0) == Some(3) && world.agrees());
    assert!(!world.node(0).is_yielding());
}

#[test]
fn an_election_waits_for_the_links_that_votes_come_by() {
    let mut world = World::formed(11, 3, 6, 2000);
    let candidate = world.hosts[3].id;
    for at in 0..3 {
        let key = world.node(at).nodes.find(candidate).unwrap();
        world.node(at).disconnect(key, false, true);
        let id = world.hosts[at].id;
        let key = world.node(3).nodes.find(id).unwrap();
        world.node(3).disconnect(key, true, false);
    }
    world.node(3).fail_over(Takeover::WithVotes).unwrap();
    world.node(3).settle();
    let is_request = |output: &Output| matches!(output, Output::Send(_, it) if matches!(it.body, Body::VoteRequest));
    assert!(!world.node(3).outputs.iter().any(is_request));
    world.run_for(500);
    assert!(world.is_master(3));
}

#[test]
fn a_takeover_needs_no_majority() {
    let mut world = World::formed(5, 3, 6, 2000);
    world.checks_claims = false;
    (0..3).for_each(|at| world.kill(at));
    world.run_for(10_000);
    assert!((3..6).all(|at| !world.is_master(at)));
    (3..6).for_each(|at| world.node(at).fail_over(Takeover::Alone).unwrap());
    world.run_until("all agree", World::agrees);
}

#[test]
fn a_vote_is_not_given_twice_across_a_restart() {
    let mut world = World::formed(6, 3, 6, 2000);
    world.node(3).fail_over(Takeover::WithVotes).unwrap();
    world.run_until("it has won", |world| world.is_master(3));
    let epoch = world.node(3).me().config_epoch;
    world.restart(1);
    assert_eq!(world.node(1).last_vote_epoch, epoch);
}

#[test]
fn a_heartbeat_from_before_a_promotion_does_not_undo_it() {
    let mut world = World::formed(10, 3, 6, 2000);
    let candidate = world.node(3);
    candidate.fail_over(Takeover::WithVotes).unwrap();
    candidate.settle();
    candidate.announce(candidate.links_to_all());
    let Some(Output::Send(_, late)) = candidate.outputs.pop() else { panic!("it has sent a pong") };
    world.run_until("it has won", |world| world.is_master(3) && world.agrees());
    let link = world.node(1).accept("127.0.0.1".into(), "127.0.0.1".into());
    world.node(1).receive(link, *late);
    world.node(1).settle();
    assert!(world.agrees());
}

#[test]
fn a_spare_replica_moves_to_a_master_that_has_none() {
    let mut world = World::formed(7, 3, 7, 2000);
    world.kill(4);
    world.run_until("one has moved", |world| {
        [3, 6].iter().any(|&at| world.master_of(at) == Some(1))
    });
    world.run_for(10_000);
    assert_eq!([3, 6].iter().filter(|&&at| world.master_of(at) == Some(0)).count(), 1);
}

#[test]
fn a_moved_slot_and_a_forgotten_node_become_known_to_all() {
    let mut world = World::formed(8, 3, 6, 2000);
    let [source, target, gone] = [0, 1, 5].map(|at| world.hosts[at].id);
    world.node(1).open_transfer(7, source.as_ref(), true).unwrap();
    world.node(1).give_slot(7, target.as_ref(), false).unwrap();
    world.run_until("all agree", World::agrees);
    assert!(world.node(1).me().slots.contains(7));
    assert_eq!(world.node(0).lost_slots, [7]);
    world.node(0).forget(gone.as_ref()).unwrap();
    world.node(5).reset(false);
    world.run_for(5000);
    assert!((0..5).all(|at| world.node(at).nodes.find(gone).is_none()));
    assert_eq!(world.node(5).nodes.count(), 1);
}

#[test]
fn a_sharded_message_stays_in_its_shard() {
    let mut world = World::formed(9, 3, 6, 2000);
    for is_sharded in [true, false] {
        world.node(3).publish(Message { is_sharded, channel: b"c".into(), payload: b"p".into() });
    }
    world.run_for(300);
    assert_eq!(
        world.hosts.iter().map(|host| host.delivered.len()).collect::<Vec<_>>(),
        [2, 1, 1, 0, 1, 1]
    );
}

fn survives_chaos(seed: u64, masters: usize, count: usize, timeout_ms: u64, rounds: usize) {
    let mut world = World::formed(seed, masters, count, timeout_ms);
    for _ in 0..rounds {
        world.loss = [0.0, 0.02, 0.2][world.rng.usize(..3)];
        for _ in 0..count.div_ceil(10) {
            let at = world.rng.usize(..count);
            match world.rng.u8(..6) {
                0 => world.cut_off(at..count.min(at + count / 3)),
                1 => world.heal(),
                2 => world.kill(at),
                3 if world.hosts[at].machine.is_some() => {
                    _ = world.node(at).fail_over(Takeover::WithVotes)
                }
                _ => world.restart(at),
            }
        }
        let duration_ms = world.rng.i64(0..3 * timeout_ms as Ms);
        world.run_for(duration_ms);
    }
    world.heal();
    for at in 0..count {
        if world.hosts[at].machine.is_none() {
            world.restart(at);
        }
    }
    world.run_until(&format!("all agree, with seed {seed}"), World::agrees);
    assert!(world.machines().all(|machine| machine.slots_flagged(NodeFlags::DOWN) == 0));
}

#[test]
fn a_small_cluster_converges_after_loss_partitions_and_restarts() {
    (0..6).for_each(|seed| survives_chaos(seed, 3, 9, 1000, 20));
}

#[test]
#[ignore = "takes half a minute without optimisation"]
fn a_hundred_nodes_converge_after_loss_partitions_and_restarts() {
    survives_chaos(100, 40, 100, 4000, 6);
}

#[test]
#[ignore = "takes half a minute without optimisation"]
fn many_small_clusters_converge() {
    (6..100).for_each(|seed| survives_chaos(seed, 3 + seed as usize % 3, 10, 1000, 20));
}
