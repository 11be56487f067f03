//! Clusters with stock nodes, and stock tools.

use std::process::Command as Program;

use super::SLOT_B;
use super::group::{Group, Load};
use crate::support::*;

fn fails_over_and_reshards_both_ways(stock: fn() -> ServerBuilder) {
    let launches = [stock, Server::rutile, Server::rutile, Server::rutile, stock, stock];
    let mut group = Group::form(launches.map(|launch| launch()).into(), 3);
    let load = Load::start(group.ports());
    for (from, to) in [(0, 1), (1, 0)] {
        load.wait_for_writes(200);
        group.move_slots_with_keys(from, to);
    }
    group.hand_over(0, 3);
    group.hand_over(3, 0);
    load.finish_and_check(&group);
    for replica in 3..6 {
        assert!(!group.servers[replica].log().contains("CRITICAL"), "replica {replica}");
    }
    for (publisher, subscriber) in [(0, 1), (1, 0)] {
        let mut listener = group.client(subscriber);
        listener.ok("SUBSCRIBE news");
        group.client(publisher).ok("PUBLISH news hello");
        listener.expect("[message, news, hello]");
    }
    for (master, replica) in [(0, 3), (1, 4)] {
        group.kill_master(master, replica);
        group.restart(master);
        group.wait_until_follows(master, replica);
        group.wait_until_settled();
    }
}

#[test]
#[ignore = "needs stock Redis"]
fn beside_redis() {
    fails_over_and_reshards_both_ways(Server::redis);
}

#[test]
#[ignore = "needs stock Valkey"]
fn beside_valkey() {
    fails_over_and_reshards_both_ways(Server::valkey);
}

#[test]
#[ignore = "needs stock Redis"]
fn a_replica_follows_its_master_through_atomic_slot_migration() {
    let launches = vec![Server::redis(), Server::redis(), Server::rutile(), Server::rutile()];
    let group = Group::form(launches, 2);
    group.client(0).script("MSET b 1 {b}2 2 => +OK\nSET c 3 => +OK");
    group.client(1).ok(format!("CLUSTER MIGRATION IMPORT {SLOT_B} {SLOT_B}"));
    wait_until("both replicas have their masters' keys", || {
        [2, 3].map(|at| group.client(at).ok("DBSIZE").int()) == [1, 2]
    });
    for replica in [2, 3] {
        assert_eq!(group.client(replica).info("unexpected_error_replies"), "0");
    }
}

/// The procedure of `docs/cluster.md`.
#[test]
#[ignore = "needs stock Redis"]
fn a_redis_cluster_is_replaced_node_by_node_under_writes() {
    let mut group = Group::form((0..3).map(|_| Server::redis()).collect(), 3);
    let load = Load::start(group.ports());
    for old in 0..3 {
        load.wait_for_writes(200);
        let new = group.start(Server::rutile().shards(2));
        group.meet(new, old);
        group.wait_until_settled();
        group.replicate(new, old);
        group.wait_until_settled();
        // A master that has only just heard of the newcomer has no link to send its vote on.
        for voter in group.present().filter(|at| ![old, new].contains(at)) {
            group.client(voter).ok(format!("DEBUG CLUSTERLINK KILL TO {}", group.ids[new]));
        }
        group.hand_over(old, new);
        group.absent.push(old);
        group
            .present()
            .for_each(|at| _ = group.client(at).ok(["CLUSTER", "FORGET", &group.ids[old]]));
        load.wait_for_writes(200);
        group.servers[old].kill();
    }
    load.finish_and_check(&group);
}

#[track_caller]
fn run(program: &str, args: &str) -> String {
    let output = Program::new(peer_program(program)).args(args.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program} {args}:\n{text}");
    text
}

#[test]
#[ignore = "needs stock Redis"]
fn the_stock_tools_manage_a_cluster() {
    let mut group = Group::default();
    (0..7).for_each(|_| _ = group.start(Server::rutile().shards(2)));
    let addresses: Vec<_> = group.ports().iter().map(|port| format!("127.0.0.1:{port}")).collect();
    let cli = |args: String| run("redis-cli", &format!("--cluster {args} --cluster-yes"));
    let (first, last) = (&addresses[0], &addresses[6]);
    cli(format!("create {} --cluster-replicas 1", addresses[..6].join(" ")));
    cli(format!("add-node {last} {first}"));
    group.wait_until_settled();
    let load = Load::start(group.ports()[..1].into());
    cli(format!(
        "reshard {first} --cluster-from all --cluster-to {} --cluster-slots 300",
        group.ids[6]
    ));
    group.wait_until_settled();
    cli(format!("rebalance {first} --cluster-weight {}=0", group.ids[6]));
    group.wait_until_settled();
    load.finish_and_check(&group);
    cli(format!("del-node {first} {}", group.ids[6]));
    assert!(cli(format!("check {first}")).contains("All 16384 slots covered"));
    let report = run(
        "redis-benchmark",
        &format!("--cluster -p {} -n 3000 -r 1000 -t set,get,mset -q", group.port(0)),
    );
    assert!(report.contains("MSET") && !report.contains("rror"), "{report}");
}

#[test]
#[ignore = "needs stock Redis, and user and network namespaces"]
fn a_partition_leaves_one_master_and_every_confirmed_write() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/blackbox/cluster/partition.sh");
    let mut program = Program::new("unshare");
    program.args([
        "--user",
        "--map-root-user",
        "--net",
        "bash",
        script,
        env!("CARGO_BIN_EXE_rutile"),
    ]);
    let output = program.arg(peer_program("redis-cli")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
