//! Masters with replicas.

use super::SLOT_B;
use super::group::{Group, Load};
use crate::support::*;

#[test]
fn a_killed_master_is_replaced_and_comes_back_as_a_replica() {
    let mut group = Group::of_rutiles(3, 6);
    let (mut master, mut replica) = (group.client(0), group.client(3));
    master.ok("SET b kept");
    master.check("WAIT 1 0", ":1");
    let moved = group.redirection("MOVED", SLOT_B, 0);
    replica.check("GET b", &moved);
    replica.check("READONLY", "+OK");
    replica.check("GET b", "kept");
    replica.check("SET b lost", &moved);
    replica.check("REPLICAOF NO ONE", "-ERR REPLICAOF not allowed in cluster mode.");

    replica.ok("SSUBSCRIBE b");
    master.pipeline(["SPUBLISH b first", "SPUBLISH b second"]);
    replica.expect("[smessage, b, first]");
    replica.expect("[smessage, b, second]");
    replica.expect_silence();

    group.kill_master(0, 3);
    group.client(3).check("SET b new GET", "kept");
    group.restart(0);
    group.wait_until_follows(0, 3);
    let mut old = group.client(0);
    old.ok("READONLY");
    wait_until("it has the new value", || old.call("GET b").matches("new"));
    old.check("CLUSTER RESET", "+OK");
    old.check("DBSIZE", ":0");
    assert_eq!(old.info("role"), "master");
}

#[test]
fn a_replica_that_is_restarted_cleanly_needs_no_full_sync() {
    let mut group = Group::form(vec![Server::rutile(), Server::rutile().persistent()], 1);
    let mut master = group.client(0);
    master.script("INCR n => :1\nWAIT 1 0 => :1");
    assert!(group.servers[1].stop().success());
    group.restart(1);
    master.script("INCR n => :2\nWAIT 1 0 => :1");
    assert_eq!(["sync_full", "sync_partial_ok"].map(|field| master.info_int(field)), [1, 1]);
    group.client(1).script("READONLY => +OK\nGET n => 2");
}

#[test]
fn a_master_in_debug_sleep_is_replaced() {
    let mut group = Group::of_rutiles(3, 4);
    group.absent.push(0);
    let mut sleeper = group.client(0);
    sleeper.send("DEBUG SLEEP 100");
    group.impatiently(|group| group.wait_until_master(3));
}

#[test]
fn a_manual_failover_under_writes_loses_nothing() {
    let group = Group::of_rutiles(3, 4);
    let (load, mut waiter) = (Load::start(group.ports()), group.client(0));
    waiter.send("BLPOP b 0");
    for (from, to) in [(0, 3), (3, 0), (0, 3)] {
        load.wait_for_writes(200);
        group.hand_over(from, to);
    }
    waiter.expect(&group.redirection("MOVED", SLOT_B, 3));
    load.finish_and_check(&group);
}
