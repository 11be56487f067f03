//! FAILOVER, SHUTDOWN, and the live migration that `docs/replication.md` describes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;

use super::{follow, pair, rutile, start, syncs, wait_in_sync};
use crate::support::*;

/// Runs `during` while a client counts, on whichever server takes writes. No count may be lost or repeated.
fn while_counting(servers: [&Server; 2], during: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut clients, mut count, began) =
                (servers.map(Server::client), 0, std::time::Instant::now());
            while !is_over.load(Relaxed) && began.elapsed() < TIMEOUT {
                match clients[0].call("INCR count") {
                    reply if reply.matches("-READONLY...") => clients.swap(0, 1),
                    reply => {
                        count += 1;
                        assert_eq!(reply.int(), count);
                    }
                }
            }
        });
        during();
        is_over.store(true, Relaxed);
    });
}

fn hand_over(from: &Server, to: &Server) {
    let mut old = from.client();
    let count = |client: &mut Client| {
        Some(client.ok("GET count")).filter(|it| !it.is_nil()).map(|it| it.int())
    };
    old.check("WAIT 1 0", ":1");
    old.ok(format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 20000", to.port()));
    wait_until("it is over", || old.info("master_failover_state") == "no-failover");
    assert_eq!([old.info("role"), to.client().info("role")], ["slave", "master"]);
    let before = count(&mut old);
    wait_until("writes go on, and come back", || count(&mut old) > before);
}

fn migrate_and_return(old: Server, new: Server) {
    old.client().ok("DEBUG POPULATE 20000");
    while_counting([&old, &new], || {
        new.client().ok(format!("REPLICAOF 127.0.0.1 {}", old.port()));
        wait_until("it has synced", || new.client().info("master_link_status") == "up");
        hand_over(&old, &new);
        hand_over(&new, &old);
    });
    wait_in_sync(&new, &old);
    assert_eq!([syncs(&old), syncs(&new)], [[1, 1], [0, 1]]);
    assert_eq!(new.client().ok("DEBUG DIGEST"), old.client().ok("DEBUG DIGEST"));
}

#[test]
fn failover_trades_roles_and_loses_no_write() {
    migrate_and_return(rutile(), start(Server::rutile().shards(1)));
}

#[test]
#[ignore = "needs stock Redis and Valkey"]
fn the_live_migration_and_the_way_back_lose_no_write() {
    migrate_and_return(start(Server::redis()), rutile());
    migrate_and_return(start(Server::valkey()), rutile());
}

#[test]
fn a_failover_that_cannot_finish_lets_writes_go_on() {
    let (master, replica) = (rutile(), rutile());
    let (mut admin, mut writer) = (master.client(), master.client());
    admin.check("FAILOVER", "-ERR FAILOVER requires connected replicas.");
    follow(&replica, &master);
    replica.signal(Signal::STOP);
    admin.script(
        "FAILOVER TO 127.0.0.1 1 => -ERR FAILOVER target HOST and PORT is not a replica.
        FAILOVER FORCE => -ERR FAILOVER with force option requires both a timeout and target HOST and IP.
        FAILOVER ABORT => -ERR No failover in progress.
        INCR n => :1
        FAILOVER TIMEOUT 20 => +OK
        INCR n => :2
        FAILOVER => +OK
        REPLICAOF NO ONE => -ERR REPLICAOF not allowed while failing over.",
    );
    writer.send("INCR n");
    writer.expect_silence();
    admin.ok("FAILOVER ABORT");
    writer.expect(":3");

    replica.signal(Signal::CONT);
    replica.client().ok("ACL SETUSER default -psync");
    admin.script("FAILOVER => +OK\nINCR n => :4");
}

#[test]
fn shutdown_waits_for_a_lagging_replica_unless_it_is_aborted() {
    let (mut master, replica) = pair();
    let (mut admin, mut other) = (master.client(), master.client());
    replica.signal(Signal::STOP);
    admin.ok("SET k v");
    let mut shut_down = |other: &mut Client| {
        admin.send("SHUTDOWN");
        wait_until("it waits", || other.info("blocked_clients") == "1");
    };
    shut_down(&mut other);
    other.script("SHUTDOWN ABORT => +OK\nSET k w => +OK");
    shut_down(&mut other);
    admin.expect("-ERR Errors trying to SHUTDOWN. Check logs.");
    replica.signal(Signal::CONT);
    assert!(master.wait_exit().success());
    replica.client().check("GET k", "w");
}
