//! SAVE, BGSAVE, the save rules, DUMP and RESTORE.

use super::*;

fn without_journal() -> ServerBuilder {
    Server::rutile().persistent().args(&["--appendonly", "no", "--save", "3600 1"])
}

#[test]
fn every_type_survives_a_shutdown_at_any_shard_count() {
    let mut server = without_journal().start();
    let mut client = server.client();
    fill(&mut client);
    client.ok(format!("HPEXPIREAT big-hash {LATER_MS} FIELDS 1 field-3"));
    client.ok("BF.MADD filter a b c");
    let expected = contents(&server);
    for shards in [1, 3] {
        assert!(server.stop().success());
        server.set_shards(shards);
        server.restart();
        assert_contents(&server, &expected);
    }
    server.client().script(&format!(
        "HPEXPIRETIME big-hash FIELDS 2 field-3 field-4 => [:{LATER_MS}, :-1]
         BF.MEXISTS filter a z => [:1, :0]
         SMEMBERS members => [3, 1, a]"
    ));
    assert!(!server.dir().join("appendonlydir").exists());
}

#[test]
fn a_background_save_holds_the_moment_at_which_it_began() {
    let mut server = without_journal().start();
    let mut client = server.client();
    fill(&mut client);
    client.pipeline((0..3000).map(|i| format!("SET key:{i} {}", "v".repeat(300))));
    client.pipeline((0..3000).map(|i| format!("HSET big-hash more-{i} {i}")));
    client.ok(format!("HPEXPIREAT big-hash {LATER_MS} FIELDS 1 more-7"));
    let expected = contents(&server);
    let mut commands = vec![
        "BGSAVE".to_owned(),
        "HDEL big-hash more-7 more-8".into(),
        "HSET big-hash field-1 changed".into(),
        "SWAPDB 0 9".into(),
        "SELECT 9".into(),
    ];
    commands.extend((0..3000).step_by(3).map(|i| format!("APPEND key:{i} more")));
    commands
        .extend(["DEL big-set", "LPOP big-list 100", "SET new v", "FLUSHDB"].map(str::to_owned));
    assert!(client.pipeline(&commands)[0].matches("+Background saving started"));
    wait_for_jobs(&mut client);
    assert_eq!(client.info("rdb_last_bgsave_status"), "ok");
    assert!(client.info_int("rdb_changes_since_last_save") > 1000);
    server.restart();
    assert_contents(&server, &expected);
    let deadlines = format!("[:{LATER_MS}, :-1]");
    server.client().check("HPEXPIRETIME big-hash FIELDS 2 more-7 more-8", &deadlines);
}

#[test]
fn one_save_runs_at_a_time_and_flushall_calls_it_off() {
    let mut server = without_journal().args(&["--rdb-key-save-delay", "100000000"]).start();
    let mut client = server.client();
    client.script(
        "SET a 1 => +OK
         BGSAVE NOW => -ERR syntax error
         BGSAVE => +Background saving started
         BGSAVE => -ERR Background save already in progress
         SAVE => -ERR Background save already in progress
         BGREWRITEAOF => +Background append only file rewriting scheduled
         FLUSHALL => +OK
         CONFIG SET rdb-key-save-delay 0 => +OK",
    );
    wait_for_jobs(&mut client);
    server.restart();
    server.client().check("DBSIZE", ":0");
}

#[test]
fn shutdown_saves_as_it_is_told() {
    for (rules, command, value) in [
        ("3600 1", "SHUTDOWN", "1"),
        ("3600 1", "SHUTDOWN NOSAVE NOW", "nil"),
        ("", "SHUTDOWN", "nil"),
        ("", "shutdown save", "1"),
    ] {
        let mut server = without_journal().args(&["--save", "", "--save", rules]).start();
        let mut client = server.client();
        client.script(
            "SET a 1 => +OK
             SHUTDOWN SAVE NOSAVE => -ERR syntax error
             SHUTDOWN ABORT NOW => -ERR syntax error
             SHUTDOWN ABORT => -ERR No shutdown in progress.",
        );
        client.send(command);
        client.expect_closed();
        assert!(server.wait_exit().success());
        server.restart();
        server.client().check("GET a", value);
    }
}

#[test]
fn a_save_rule_saves() {
    let mut server = without_journal().args(&["--save", "1 2"]).start();
    let mut client = server.client();
    client.ok("MSET a 1 b 2");
    wait_until("the rule has saved", || client.info_int("rdb_changes_since_last_save") == 0);
    assert_eq!(client.ok("LASTSAVE").int(), client.info_int("rdb_last_save_time"));
    server.restart();
    server.client().check("MGET a b", "[1, 2]");
}

#[test]
fn a_failed_save_stops_writes_and_shutdown_until_one_succeeds() {
    let server = without_journal().start();
    let mut client = server.client();
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    client.script("SET a 1 => +OK\n SAVE => -ERR\n BGSAVE => +Background saving started");
    wait_for_jobs(&mut client);
    client.script(
        "SET a 2 => -MISCONF Redis is configured to save RDB snapshots...
         GET a => 1
         SHUTDOWN => -ERR Errors trying to SHUTDOWN. Check logs.
         CONFIG SET stop-writes-on-bgsave-error no => +OK
         SET a 3 => +OK
         CONFIG SET stop-writes-on-bgsave-error yes => +OK
         SET a 4 => -MISCONF...",
    );
    std::fs::remove_dir(server.dir().join("dump.rdb")).unwrap();
    client.script("SAVE => +OK\n SET a 5 => +OK");
}

#[test]
fn clients_are_told_to_wait_while_it_loads() {
    let mut server = without_journal().start();
    server.client().pipeline((0..100).map(|i| format!("SET key:{i} v")));
    server.client().ok("SAVE");
    server.respawn(&["--key-load-delay", "5000000"]);
    wait_until("it listens", || Client::connect(server.port()).is_ok());
    let mut client = server.client();
    client.check("GET key:1", "-LOADING Redis is loading the dataset in memory");
    assert!(client.info_int("loading") == 1 && client.info_int("loading_total_bytes") > 800);
    assert!(server.stop().success());
    server.respawn(&["--key-load-delay", "1"]);
    server.wait_ready();
    server.client().check("DBSIZE", ":100");
}

#[test]
fn dump_and_restore_move_every_type() {
    let (source, target) = (Server::rutile().start(), Server::rutile().shards(1).start());
    fill(&mut source.client());
    copy_by_payloads(&source, &target);
    let mut client = target.client();
    let mut payload = client.ok("DUMP text").bytes().to_vec();
    let mut restore = |words: &str, payload: &[u8], expected: &str| {
        let mut words: Vec<&[u8]> = words.split(' ').map(str::as_bytes).collect();
        words.insert(3, payload);
        client.check(words, expected);
    };
    restore("RESTORE text 0", &payload, "-BUSYKEY Target key name already exists.");
    restore("RESTORE new -1", &payload, "-ERR Invalid TTL value, must be >= 0");
    restore("RESTORE new 0 FREQ 1 IDLETIME 1", &payload, "-ERR syntax error");
    restore("RESTORE new 0 FREQ 256", &payload, "-ERR Invalid FREQ value, must be >= 0 and <= 255");
    restore("RESTORE list 5 REPLACE ABSTTL", &payload, "+OK");
    restore("RESTORE hash 0 REPLACE IDLETIME 1000", &payload, "+OK");
    payload[2] ^= 1;
    restore("RESTORE new 0", &payload, "-ERR DUMP payload version or checksum are wrong");
    assert!(client.ok("OBJECT IDLETIME hash").int() >= 1000);
    client.script("EXISTS list new => :0\n GET hash => hello\n DUMP missing => nil");
}
