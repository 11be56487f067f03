//! What a master sends, as a replica of the test's own reads it.

use std::io::{BufRead, Read};

use super::{rutile, start};
use crate::support::*;

fn line(client: &mut Client) -> String {
    let mut lines = client.input().lines().map(Result::unwrap);
    lines.find(|line| !line.is_empty()).unwrap()
}

/// Reads an RDB that comes with its length.
fn rdb(client: &mut Client) -> Vec<u8> {
    let mut rdb = vec![0; line(client)[1..].parse().unwrap()];
    client.input().read_exact(&mut rdb).unwrap();
    rdb
}

fn listen(server: &Server) -> Client {
    let mut client = server.client();
    client.ok("CONFIG SET repl-ping-replica-period 3600");
    client.send("SYNC");
    assert!(rdb(&mut client).starts_with(b"REDIS"));
    client
}

#[track_caller]
fn expect(stream: &mut Client, commands: &str) {
    for expected in commands.split(';') {
        assert_eq!(stream.read().texts().join(" ").to_lowercase(), expected.trim().to_lowercase());
    }
}

#[test]
fn effects_come_in_order_as_whole_commands_and_transactions() {
    run_on_all_configs(|server| {
        let ([a, b, c], mut stream, mut client) = (server.keys(), listen(server), server.client());
        client.pipeline([
            format!("SET {c} 1"),
            format!("MSET {a} 1 {b} 2 {c} 3"),
            format!("GET {a}"),
            format!("DEL {b} {a}"),
        ]);
        expect(&mut stream, &format!("select 0; set {c} 1; mset {a} 1 {b} 2 {c} 3; del {b} {a}"));
        client.pipeline(
            format!("MULTI;INCR {b};INCR {a};EXEC;MULTI;INCR {a};GET {b};EXEC").split(';'),
        );
        expect(&mut stream, &format!("multi; incr {b}; incr {a}; exec; incr {a}"));
        client
            .pipeline("MULTI;SADD s x;SELECT 2;INCRBYFLOAT f 1.5;EXEC;PUBLISH news hi".split(';'));
        expect(&mut stream, "multi; sadd s x; select 2; set f 1.5 keepttl; exec; publish news hi");
        client.ok(["EVAL", "redis.set_repl(redis.REPL_AOF) redis.call('incr', 'x') redis.set_repl(redis.REPL_ALL) redis.call('incr', 'y')", "0"]);
        expect(&mut stream, "incr y");
    });
}

#[test]
fn a_woken_move_follows_the_push_that_woke_it() {
    run_on_all_configs(|server| {
        let ([from, to], mut stream) = (server.keys(), listen(server));
        let (mut mover, mut client) = (server.client(), server.client());
        mover.send(format!("BLMOVE {from} {to} LEFT RIGHT 0"));
        wait_until("it blocks", || client.info("blocked_clients") == "1");
        client.pipeline([format!("LPUSH {from} x"), format!("DEL {to}")]);
        expect(
            &mut stream,
            &format!("select 0; lpush {from} x; lmove {from} {to} left right; del {to}"),
        );
    });
}

#[test]
fn a_write_just_before_psync_is_in_the_snapshot_and_not_in_the_stream() {
    let server = rutile();
    let (_first, mut second) = (listen(&server), server.client());
    second.send_all(["SELECT 1", "SET early 1", "PSYNC ? -1"]);
    assert_eq!([line(&mut second), line(&mut second)], ["+OK", "+OK"]);
    let offset = server.client().info("master_repl_offset");
    assert!(line(&mut second).ends_with(&format!(" {offset}")));
    assert!(rdb(&mut second).windows(5).any(|bytes| bytes == b"early"));
    server.client().ok("SET late 1");
    expect(&mut second, "select 0; set late 1");
    second.send("PING");
    second.expect_closed();
}

#[test]
fn writes_during_a_slow_full_sync_count_towards_the_limit() {
    let server = start(Server::rutile().args(&["--rdb-key-save-delay", "100000"]));
    let (mut client, mut replica) = (server.client(), server.client());
    client.script("DEBUG POPULATE 1000 => +OK\nCONFIG SET client-output-buffer-limit 'replica 2mb 0 0' => +OK");
    replica.ok("REPLCONF capa eof");
    replica.send("PSYNC ? -1");
    assert!(line(&mut replica).starts_with("+FULLRESYNC"));
    client.ok(["SET", "k", &"x".repeat(3 << 20)]);
    wait_until("it is dropped", || client.info("connected_slaves") == "0");
    client.script("CONFIG SET rdb-key-save-delay 0 => +OK\nFLUSHALL => +OK");
    listen(&server);
}

#[test]
fn flushall_ends_a_full_sync_of_the_old_data() {
    let server = start(Server::rutile().args(&["--rdb-key-save-delay", "1000000"]));
    let (mut client, mut replica) = (server.client(), server.client());
    client.ok("DEBUG POPULATE 1000");
    replica.ok("REPLCONF capa eof");
    replica.send("PSYNC ? -1");
    assert!(line(&mut replica).starts_with("+FULLRESYNC"));
    client.ok("FLUSHALL");
    assert_eq!(client.info("connected_slaves"), "0");
    wait_until("the snapshot is given up", || client.info("rdb_bgsave_in_progress") == "0");
}

#[test]
fn a_backup_tool_gets_an_rdb_and_nothing_more() {
    let server = rutile();
    server.client().ok("SET some-key v");
    server.client().ok([
        "FUNCTION",
        "LOAD",
        "#!lua name=l\nredis.register_function('f', function() end)",
    ]);
    server.client().ok("CONFIG SET rdbcompression no");
    for (filter, has_keys) in [("", true), ("rdb-filter-only functions", false)] {
        let mut tool = server.client();
        tool.ok(format!("REPLCONF rdb-only 1 {filter}"));
        tool.send("SYNC");
        let text = String::from_utf8_lossy(&rdb(&mut tool)).into_owned();
        assert!(text.contains("register_function") && text.contains("some-key") == has_keys);
        tool.expect_closed();
    }
}

#[test]
fn wrong_requests_are_refused_or_get_a_full_sync() {
    let server = rutile();
    let (_first, mut client) = (listen(&server), server.client());
    client.script(
        "REPLCONF a => -ERR syntax error
        REPLCONF a b => -ERR Unrecognized REPLCONF option: a
        REPLCONF ip-address \"a\\r\\nb\" => -ERR Invalid host name
        PSYNC ? x => -ERR value is not an integer or out of range
        PSYNC ? 1 FAILOVER => -ERR PSYNC FAILOVER can't be sent to a master.",
    );
    for offset in [i64::MIN, -1, 0, 2, i64::MAX] {
        let mut replica = server.client();
        replica.send(format!("PSYNC {} {offset}", client.info("master_replid")));
        assert!(line(&mut replica).starts_with("+FULLRESYNC"), "{offset}");
    }
}
