//! Cluster mode, with real processes.

mod failover;
mod group;
mod migrate;
mod peers;

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use group::{Group, Load};

use crate::support::*;
use crate::tls::certificates::Identity;

// Of two masters, the first has the slot of `b` and `c`, and the second that of `a`.
const SLOT_A: u16 = 15_495;
const SLOT_B: u16 = 3300;

#[test]
fn outside_cluster_mode_its_commands_are_refused() {
    let server = Server::rutile().start();
    for command in ["CLUSTER INFO", "CLUSTER KEYSLOT a", "CLUSTER RESET", "ASKING", "READONLY"] {
        server.client().check(command, "-ERR This instance has cluster support disabled");
    }
}

#[test]
fn outside_cluster_mode_what_it_would_refuse_can_be_counted() {
    run_on_all_configs_with(&["--cluster-compatibility-sample-ratio", "100"], |server| {
        let mut client = server.client();
        for (commands, count) in [
            ("MSET {a}1 x {a}2 y;MULTI;GET a;GET {a}1;EXEC;GET b;SELECT 0;COPY a {a}1", 0),
            (r#"EVAL "redis.call('get', 'a') redis.call('get', 'b')" 0"#, 0),
            (r#"MSET a x b y;MULTI;GET a;GET b;EXEC;EVAL "redis.call('del', 'a', 'b')" 0"#, 3),
            ("SORT l BY w*;SWAPDB 0 1;MOVE a 1;SELECT 1", 7),
        ] {
            client.pipeline(commands.split(';'));
            assert_eq!(client.info_int("cluster_incompatible_ops"), count, "{commands}");
        }
    });
}

#[test]
fn a_node_serves_its_own_slots_and_redirects_for_others() {
    let group = Group::of_rutiles(2, 2);
    let (mut client, moved) = (group.client(0), group.redirection("MOVED", SLOT_A, 1));
    client.check("SET b 1", "+OK");
    client.check("GET a", &moved);
    client.check("MGET b c", "-CROSSSLOT Keys in request don't hash to the same slot");
    client.check("MGET b {b}2", "[1, nil]");
    client.check("SELECT 1", "-ERR SELECT is not allowed in cluster mode");
    client.check("MOVE b 1", "-ERR MOVE is not allowed in cluster mode");
    client.check(
        "COPY b {b}2 DB 1",
        "-ERR Copying to another database is not allowed in cluster mode",
    );
    assert_eq!(client.ok("HELLO 2").field("mode").text(), "cluster");
    assert_eq!(client.info("cluster_enabled"), "1");

    let replies = client.pipeline(["MULTI", "SET b 2", "SET c 2", "EXEC", "GET b"]);
    assert!(replies[3].matches("-CROSSSLOT ...") && replies[4].matches("1"), "{replies:?}");
    let replies = client.pipeline(["MULTI", "GET a", "EXEC"]);
    assert!(replies[1].matches(&moved) && replies[2].matches("-EXECABORT ..."), "{replies:?}");

    client.check(
        ["EVAL", "return redis.call('GET', 'a')", "0"],
        "-ERR Script attempted to access a non local key...",
    );
    let both = "redis.call('GET', 'c') return redis.call('GET', 'b')";
    client.check(["EVAL", both, "0"], "1");
    client.check(
        ["EVAL", &format!("#!lua\n{both}"), "0"],
        "-ERR Script attempted to access keys that do not hash...",
    );
    client.check(
        ["EVAL", "#!lua flags=no-cluster\nreturn 1", "0"],
        "-ERR Can not run script on cluster...",
    );

    client.check("CLUSTER DELSLOTS 15495", "+OK");
    group.client(1).check("CLUSTER DELSLOTS 15495", "+OK");
    group.client(1).check("GET a", "-CLUSTERDOWN Hash slot not served");
    group.client(1).check("GET d", "-CLUSTERDOWN The cluster is down");
}

#[test]
fn a_slot_in_transfer_is_served_by_whoever_has_the_keys() {
    let group = Group::of_rutiles(2, 2);
    let (mut source, mut target) = (group.client(0), group.client(1));
    let (mut waiter, mut listener) = (group.client(0), group.client(0));
    source.ok("MSET {b}1 x {b}2 y");
    waiter.send("BLPOP {b}queue 0");
    listener.ok("SSUBSCRIBE b");
    wait_until("it blocks", || source.info_int("blocked_clients") == 1);
    target.ok(format!("CLUSTER SETSLOT {SLOT_B} IMPORTING {}", group.ids[0]));
    source.ok(format!("CLUSTER SETSLOT {SLOT_B} MIGRATING {}", group.ids[1]));
    source.check(format!("MIGRATE 127.0.0.1 {} {{b}}1 0 5000", group.port(1)), "+OK");
    source.check("CLUSTER GETKEYSINSLOT 3300 9", "[{b}2]");
    source.check("GET {b}2", "y");
    source.check("GET {b}1", &group.redirection("ASK", SLOT_B, 1));
    source.check("MGET {b}1 {b}2", "-TRYAGAIN ...");
    let replies = target.pipeline(["ASKING", "GET {b}1", "GET {b}1", "ASKING", "MGET {b}1 {b}2"]);
    assert!(replies[1].matches("x") && replies[4].matches("-TRYAGAIN ..."), "{replies:?}");
    assert!(replies[2].matches(&group.redirection("MOVED", SLOT_B, 0)));
    let finish = format!("CLUSTER SETSLOT {SLOT_B} NODE {}", group.ids[1]);
    source.check(&finish, "-ERR Can't assign hashslot 3300 ...");

    // The other key is given up: the old owner drops it when it hears of the new one.
    target.ok(&finish);
    waiter.expect(&group.redirection("MOVED", SLOT_B, 1));
    listener.expect("[sunsubscribe, b, :0]");
    listener.check("GET c", "nil");
    wait_until("the key is dropped", || source.ok("DBSIZE").int() == 0);
}

#[test]
fn resharding_under_writes_loses_and_doubles_nothing() {
    let group = Group::of_rutiles(3, 3);
    let load = Load::start(group.ports());
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        load.wait_for_writes(200);
        group.move_slots_with_keys(from, to);
    }
    load.finish_and_check(&group);
}

#[test]
fn messages_reach_subscribers_on_other_nodes_in_order() {
    let group = Group::of_rutiles(2, 2);
    let mut listener = group.client(1);
    listener.ok("SUBSCRIBE news");
    group.client(0).pipeline((0..2000).map(|n| format!("PUBLISH news m{n}")));
    (0..2000).for_each(|n| listener.expect(&format!("[message, news, m{n}]")));
}

#[test]
fn the_bus_and_migrate_use_tls() {
    let (authority, ports) = (Identity::authority("authority"), [Port::reserve(), Port::reserve()]);
    let launch =
        |port| crate::tls::launch(port, &authority).shards(2).args(&["--tls-cluster", "yes"]);
    let group = Group::form(ports.iter().map(launch).collect(), 2);
    let mut client = group.client(0);
    // A client is sent to the kind of port that it came by.
    client.check("GET a", &group.redirection("MOVED", SLOT_A, 1));
    client.check("CLUSTER SHARDS", &format!("...tls-port, :{}...", ports[1].number));
    client.ok(["SET", "b", &(0..100_000).map(|n| n.to_string()).collect::<String>()]);
    group.client(1).ok(format!("CLUSTER SETSLOT {SLOT_B} IMPORTING {}", group.ids[0]));
    client.check(format!("MIGRATE 127.0.0.1 {} b 0 10000", ports[1].number), "+OK");
    group.client(1).check("DBSIZE", ":1");
}

#[test]
fn a_malformed_packet_closes_only_its_link() {
    let group = Group::of_rutiles(2, 2);
    let links = || {
        let links = group.client(0).ok("CLUSTER LINKS");
        links.items().iter().map(|link| link.field("create-time").int()).collect::<Vec<_>>()
    };
    // An accepted link is listed once its node has spoken on it.
    wait_until("there is a link each way", || links().len() == 2);
    let before = links();
    let mut header = b"RCmb\0\0\x08\xd0\0\x01\0\0\0\0\xff\xff".to_vec();
    header.resize(2256, b'a');
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"RCmb\xff\xff\xff\xff\0\x01\0\0\0\0", &header] {
        let mut link = TcpStream::connect(("127.0.0.1", group.bus_port(0))).unwrap();
        link.set_read_timeout(Some(TIMEOUT)).unwrap();
        link.write_all(bytes).unwrap();
        assert_eq!(std::io::copy(&mut link, &mut std::io::sink()).unwrap(), 0);
    }
    assert_eq!(links(), before);
}

#[test]
fn a_busy_data_path_does_not_make_a_node_look_dead() {
    let group = Group::of_rutiles(2, 2);
    let pongs = || {
        let info = group.client(1).ok("CLUSTER INFO").text();
        let count =
            info.lines().find_map(|it| it.strip_prefix("cluster_stats_messages_pong_received:"));
        count.unwrap().parse::<u64>().unwrap()
    };
    // MIGRATE holds the key's shard until its target answers, and the keyless commands with it.
    let (mut client, silent) = (group.client(0), TcpListener::bind("127.0.0.1:0").unwrap());
    client.ok("SET b 1");
    client.send(format!("MIGRATE 127.0.0.1 {} b 0 100000", silent.local_addr().unwrap().port()));
    let (_link, before) = (silent.accept().unwrap(), pongs());
    wait_until("it goes on answering", || pongs() >= before + 5);
    client.expect_silence();
}

#[test]
fn slot_statistics_count_memory_and_traffic_on_request() {
    let group = Group::of_rutiles(1, 1);
    group.client(0).script(
        "CLUSTER SLOT-STATS ORDERBY cpu-usec => -ERR Unrecognized sort metric for ORDERBY.
        CONFIG SET cluster-slot-stats-enabled net => +OK
        SET b 1 => +OK
        GET b => 1
        SET a 1 => +OK
        CLUSTER SLOT-STATS ORDERBY network-bytes-in LIMIT 1 => [[:3300, [key-count, :1, network-bytes-in, :47, network-bytes-out, :12]]]
        CLUSTER DELSLOTS 3300 => +OK
        CLUSTER ADDSLOTS 3300 => +OK
        CLUSTER SLOT-STATS SLOTSRANGE 3300 3300 => [[:3300, [key-count, :1, network-bytes-in, :0, network-bytes-out, :0]]]
        CONFIG RESETSTAT => +OK
        CLUSTER SLOT-STATS ORDERBY network-bytes-out LIMIT 1 => [[:0, ...]]
        CONFIG SET cluster-slot-stats-enabled yes => +OK
        SETRANGE a 1000 x => :1001
        CLUSTER SLOT-STATS ORDERBY memory-bytes LIMIT 2 => [[:15495, [key-count, :1, memory-bytes, ...]], [:3300, ...]]",
    );
}

#[test]
fn slots_that_are_not_served_can_be_trimmed() {
    let group = Group::of_rutiles(1, 2);
    let (mut client, mut watcher) = (group.client(0), group.client(0));
    client.script("MSET b 1 {b}2 2 => +OK\nSET a 1 => +OK\nSET c 1 => +OK");
    watcher.ok("WATCH b");
    client.script(
        "CONFIG SET cluster-require-full-coverage no => +OK
        CLUSTER DELSLOTS 3300 15495 => +OK
        HOTKEYS START METRICS 1 CPU SLOTS 1 3300 => -ERR slot 3300 not handled by this node
        HOTKEYS START METRICS 1 CPU SLOTS 1 0 SLOTS 1 1 => -ERR SLOTS parameter already specified
        TRIMSLOTS x 1 0 0 => -ERR missing ranges argument
        TRIMSLOTS RANGES x 0 0 => -ERR value is not an integer or out of range
        TRIMSLOTS RANGES 2 0 0 => -ERR invalid number of ranges
        TRIMSLOTS RANGES 1 0 16384 => -ERR Invalid or out of range slot
        TRIMSLOTS RANGES 1 5 4 => -ERR start slot number 5 is greater than end slot number 4
        TRIMSLOTS RANGES 2 3300 3300 3300 3300 => -ERR Slot 3300 specified multiple times
        TRIMSLOTS RANGES 1 3300 3301 => -ERR the slot 3301 is served by this node
        DBSIZE => :4
        TRIMSLOTS RANGES 2 15495 15495 3300 3300 => +OK
        KEYS * => [c]
        WAIT 1 0 => :1",
    );
    watcher.script("MULTI => +OK\nEXEC => *nil");
    group.client(1).check("KEYS *", "[c]");
    client.script("CLUSTER FLUSHSLOT 7365 => +OK\nWAIT 1 0 => :1");
    group.client(1).check("DBSIZE", ":0");
}

#[test]
fn a_restarted_node_has_its_identity_slots_and_keys() {
    let mut group =
        Group::form(vec![Server::rutile().shards(3).persistent(), Server::rutile().shards(1)], 2);
    group.client(0).ok("MSET b 1 {b}2 2");
    group.servers[0].set_shards(2);
    group.servers[0].kill();
    group.servers[0].restart();
    group.wait_until_settled();
    let mut client = group.client(0);
    assert_eq!(client.ok("CLUSTER MYID").text(), group.ids[0]);
    client.check("CLUSTER COUNTKEYSINSLOT 3300", ":2");
    client.check("CLUSTER SLOT-STATS ORDERBY KEY-COUNT LIMIT 1", "[[:3300, [key-count, :2]]]");
    client.check("SCAN 0 MATCH b", "[0, [b]]");
}
