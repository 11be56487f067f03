//! Eviction, giving memory back, clients' buffers, and finding big and hot keys.

mod limits;
mod resident;

use std::io::Write;
use std::ops::Range;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::replication::{follow, start};
use crate::support::*;

const MB: i64 = 1 << 20;
const OOM: &str = "-OOM command not allowed when used memory > 'maxmemory'.";

/// Runs `template` with `#` standing for each number, and returns the replies.
fn each(client: &mut Client, numbers: Range<usize>, template: &str) -> Vec<Value> {
    let commands: Vec<String> =
        numbers.map(|number| template.replace('#', &number.to_string())).collect();
    commands
        .chunks(200)
        .flat_map(|chunk| client.pipeline(chunk.iter().map(String::as_str)))
        .collect()
}

fn fill(client: &mut Client, numbers: Range<usize>, prefix: &str, bytes: usize, options: &str) {
    let replies = each(client, numbers, &format!("SET {prefix}# {} {options}", "x".repeat(bytes)));
    assert_eq!(replies.iter().find(|reply| reply.is_error()), None);
}

fn survivors(client: &mut Client, numbers: Range<usize>, prefix: &str) -> i64 {
    each(client, numbers, &format!("EXISTS {prefix}#")).iter().map(Value::int).sum()
}

/// Allows `room_bytes` more than is in use, and returns the limit.
fn limit(client: &mut Client, policy: &str, room_bytes: i64) -> i64 {
    let limit_bytes = client.info_int("used_memory") + room_bytes;
    client.ok(format!("CONFIG SET maxmemory {limit_bytes} maxmemory-policy {policy}"));
    limit_bytes
}

#[test]
fn a_full_server_refuses_what_redis_refuses() {
    run_on_all_configs(|server| {
        let (mut client, [a, b]) = (server.client(), server.keys());
        client.script(&format!(
            "SET {a} 1 => +OK
             MULTI => +OK
             SET {b} 1 => +QUEUED"
        ));
        server.client().ok("CONFIG SET maxmemory 1");
        client.script(&format!(
            "EXEC => -EXECABORT Transaction discarded because of: OOM...
             MSET {a} 2 {b} 2 => {OOM}
             MGET {a} {b} => [1, nil]
             EXPIRE {a} 100 => :1
             MULTI => +OK
             INCR {a} => {OOM}
             EXEC => -EXECABORT..."
        ));
        client.check(["EVAL", "return redis.call('SET', KEYS[1], 2)", "1", &a], "-OOM...");
        // A script that has written must be let finish.
        client.check(
            ["EVAL", "redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], 2)", "1", &a],
            "+OK",
        );
    });
}

#[test]
fn a_pipeline_stops_at_the_limit_without_eviction() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let limit_bytes = limit(&mut client, "noeviction", 2 * MB);
        let replies = each(&mut client, 0..100, "SETRANGE k# 500000 x");
        assert!((3..=5).contains(&replies.iter().filter(|reply| !reply.is_error()).count()));
        assert!(client.info_int("used_memory") < limit_bytes + MB);
    });
}

#[test]
fn every_policy_holds_the_limit_and_volatile_ones_spare_lasting_keys() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let policies = "allkeys-lru allkeys-lfu allkeys-lrm allkeys-random allkeys-lhd \
                        volatile-lru volatile-lfu volatile-lrm volatile-random volatile-ttl";
        for policy in policies.split(' ') {
            client.pipeline(["CONFIG SET maxmemory 0", "FLUSHALL", "CONFIG RESETSTAT"]);
            wait_until("the old keys are freed", || {
                client.info_int("lazyfree_pending_objects") == 0
            });
            let limit_bytes = limit(&mut client, policy, 2 * MB);
            fill(&mut client, 0..200, "lasting", 1000, "");
            fill(&mut client, 0..4000, "cached", 1000, "EX 1000");
            wait_until("memory is within the limit", || {
                client.info_int("used_memory") < limit_bytes + 64 * 1024
            });
            let kept = client.ok("DBSIZE").int();
            assert!(
                kept > 500 && client.info_int("evicted_keys") >= 4200 - kept,
                "{policy} kept {kept}"
            );
            assert!(
                policy.starts_with("all") || survivors(&mut client, 0..200, "lasting") == 200,
                "{policy}"
            );
        }
    });
}

#[test]
fn the_budget_is_one_for_all_shards() {
    let server = Server::rutile().shards(4).start();
    let mut client = server.client();
    limit(&mut client, "allkeys-random", 8 * MB);
    fill(&mut client, 0..10_000, "{a}", 1000, "");
    assert!(client.ok("DBSIZE").int() > 6000);
    // And a shard that has it all gives it up when the writes move on.
    fill(&mut client, 0..20_000, "{b}", 1000, "");
    assert!(survivors(&mut client, 0..20_000, "{b}") > 3000);
}

#[test]
fn frequency_policies_keep_a_working_set_through_a_scan() {
    // Counts would otherwise fade if a minute happened to end.
    run_on_all_configs_with(&["--lfu-decay-time", "0"], |server| {
        let mut client = server.client();
        for policy in ["allkeys-lfu", "allkeys-lhd"] {
            client.pipeline(["CONFIG SET maxmemory 0", "FLUSHALL"]);
            wait_until("the old keys are freed", || {
                client.info_int("lazyfree_pending_objects") == 0
            });
            limit(&mut client, policy, 3 * MB);
            fill(&mut client, 0..500, "hot", 1000, "");
            for round in 0..4 {
                (0..2).for_each(|_| _ = each(&mut client, 0..500, "TOUCH hot#"));
                fill(&mut client, round * 2500..(round + 1) * 2500, "scan", 1000, "");
            }
            assert!(survivors(&mut client, 0..500, "hot") > 450, "{policy}");
        }
    });
}

#[test]
fn hit_density_lets_go_of_keys_that_are_no_longer_popular() {
    let server = Server::rutile().shards(1).start();
    let mut client = server.client();
    limit(&mut client, "allkeys-lhd", 3 * MB);
    let mut misses = 0;
    for prefix in ["old", "new"] {
        // Each set fits, but not both.
        for _ in 0..8 {
            let set = format!("SET {prefix}# {} NX", "x".repeat(1000));
            misses = each(&mut client, 0..2000, &set).iter().filter(|it| !it.is_nil()).count();
        }
    }
    assert!(misses < 400, "{misses}");
}

#[test]
fn evictions_reach_notifications_tracking_and_the_journal() {
    let mut server =
        Server::rutile().shards(4).persistent().args(&["--notify-keyspace-events", "Ee"]).start();
    let (mut client, mut listener) = (server.client(), server.resp3_client());
    client.pipeline(["SET kept 1", "SET going 1 EX 1000"]);
    listener.pipeline(["CLIENT TRACKING ON", "GET going", "SUBSCRIBE __keyevent@0__:evicted"]);
    client.pipeline([
        "CONFIG SET maxmemory 1 maxmemory-policy volatile-lru",
        "PING",
        "CONFIG SET maxmemory 0",
        "SET last 1",
    ]);
    listener.expect(">[invalidate, [going]]");
    listener.expect(">[message, __keyevent@0__:evicted, going]");
    server.kill();
    server.restart();
    server.client().check("MGET kept going last", "[1, nil, 1]");
}

#[test]
fn stamps_follow_the_policy() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET k v => +OK
             OBJECT FREQ k => -ERR An LFU maxmemory policy is not selected...
             CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0 => +OK
             SET new v => +OK
             MGET new new => [v, v]
             OBJECT FREQ new => :7
             OBJECT FREQ none => nil
             OBJECT IDLETIME new => -ERR An LFU maxmemory policy is selected...",
        );
    });
}

#[test]
fn a_client_that_never_reads_holds_little() {
    run_on_all_configs(|server| {
        let (mut client, mut deaf) = (server.client(), server.client());
        client.ok("SETRANGE shared 1000000 x");
        client.ok("SETRANGE copied 14000 x");
        let before = client.info_int("used_memory");
        deaf.send_all((0..20_000).flat_map(|_| ["GET shared", "GET copied"]));
        wait_until("it is held back", || {
            client
                .ok("CLIENT LIST")
                .text()
                .split(' ')
                .any(|field| field.starts_with("omem=") && field.len() > 12)
        });
        assert!(client.info_int("used_memory") < before + 64 * MB);
        assert_eq!(deaf.read().bytes().len(), 1_000_001);
    });
}

#[test]
fn the_largest_client_goes_at_maxmemory_clients() {
    run_on_all_configs_with(&["--maxmemory-clients", "1mb"], |server| {
        let (mut client, mut spared, mut large) =
            (server.client(), server.client(), server.client());
        spared.ok("CLIENT NO-EVICT ON");
        let start = [b"*2\r\n$4\r\nECHO\r\n$3000000\r\n", &[b'x'; 2_000_000][..]].concat();
        spared.send_raw(&start);
        // It may be dropped before it has sent everything.
        let _ = large.socket().write_all(&start);
        large.expect_closed();
        assert_eq!(
            (client.info_int("evicted_clients"), client.info_int("connected_clients")),
            (1, 2)
        );
    });
}

#[test]
fn clients_that_are_too_large_together_go_before_any_key_does() {
    run_on_all_configs_with(&["--maxmemory-clients", "2mb"], |server| {
        let mut client = server.client();
        fill(&mut client, 0..1000, "k", 1000, "");
        limit(&mut client, "allkeys-lru", 12 * MB);
        let start = [b"*2\r\n$4\r\nECHO\r\n$900000\r\n", &[b'x'; 1000][..]].concat();
        let holders = [(); 8].map(|()| server.client());
        // An argument counts from when its length has come.
        let _open = holders.map(|mut holder| (holder.send_raw(&start), holder));
        wait_until("two are left", || client.info_int("evicted_clients") == 6);
        assert!(client.ok("CLIENT LIST").text().contains(" qbuf=1000 qbuf-free=0 argv-mem=23 "));
        client.check("DBSIZE", ":1000");
    });
}

#[test]
fn a_reply_too_large_to_build_meets_the_output_limit() {
    let server = Server::rutile().args(&["--client-output-buffer-limit", "normal 1mb 0 0"]).start();
    let mut client = server.client();
    client.ok("SADD set member");
    client.send("SRANDMEMBER set -999999999");
    client.expect_closed();
}

#[test]
fn listeners_that_never_read_are_dropped_by_default() {
    let server = Server::rutile().start();
    let (mut client, key) = (server.client(), "k".repeat(100_000));
    let _deaf = ["SUBSCRIBE news", "MONITOR", "CLIENT TRACKING ON BCAST"].map(|request| {
        let mut listener = server.resp3_client();
        listener.ok(request);
        listener
    });
    let rounds = (0..2000).take_while(|_| {
        client.pipeline([["PUBLISH", "news", &key], ["SET", &key, "1"]]);
        !client.ok("INFO stats").text().contains("client_output_buffer_limit_disconnections:3")
    });
    assert!(rounds.count() < 2000);
}

#[test]
fn what_a_frozen_replica_has_yet_to_read_evicts_nothing() {
    let (master, replica) = (start(Server::rutile()), start(Server::rutile()));
    follow(&replica, &master);
    let mut client = master.client();
    fill(&mut client, 0..1000, "k", 1000, "");
    limit(&mut client, "allkeys-random", 4 * MB);
    replica.signal(Signal::STOP);
    let write = format!("SET k0 {}", "y".repeat(3000));
    (0..10_000).for_each(|_| _ = client.ok(&write));
    assert_eq!(client.info_int("evicted_keys"), 0);
    assert!(client.info_int("mem_not_counted_for_evict") > 10 * MB);
}

#[test]
fn a_snapshots_buffers_evict_nothing() {
    let server = start(Server::rutile().args(&[
        "--rdb-key-save-delay",
        "1000000",
        "--rdbcompression",
        "no",
    ]));
    let mut client = server.client();
    for db in 0..8 {
        client.pipeline([format!("SELECT {db}"), "DEBUG POPULATE 20000 key 100".into()]);
    }
    limit(&mut client, "allkeys-random", MB / 2);
    client.ok("BGSAVE");
    wait_until("the slices wait", || client.info_int("mem_not_counted_for_evict") > MB / 2);
    client.check("SET k v", "+OK");
    assert_eq!(client.info_int("evicted_keys"), 0);
}

#[test]
fn without_file_descriptors_old_clients_are_served_and_new_ones_come_back() {
    run_on_all_configs(|server| {
        let (mut client, pid) = (server.client(), Pid::from_raw(server.pid() as i32));
        client.ok("SET k v");
        let few = Rlimit { current: Some(64), maximum: Some(64) };
        prlimit(pid, Resource::Nofile, few).unwrap();
        let crowd: Vec<_> = (0..100).map(|_| server.client()).collect();
        client.check("GET k", "v");
        assert!(client.info_int("connected_clients") < 64);
        drop(crowd);
        wait_until("a new client is served", || {
            server.client().try_call("GET k").is_ok_and(|reply| reply.matches("v"))
        });
    });
}

#[test]
fn telling_of_evictions_causes_no_more_of_them() {
    run_on_all_configs_with(
        &["--maxmemory-eviction-tenacity", "100", "--maxmemory-policy", "allkeys-lru"],
        |server| {
            let (mut client, prefix) = (server.client(), "k".repeat(1000));
            fill(&mut client, 0..1000, &prefix, 1, "");
            let _trackers = [(); 10].map(|()| {
                let mut tracker = server.resp3_client();
                tracker.ok("CLIENT TRACKING ON");
                assert_eq!(survivors(&mut tracker, 0..1000, &prefix), 1000);
                tracker
            });
            let lower =
                format!("CONFIG SET maxmemory {}", client.info_int("used_memory") - 400_000);
            // Lifted at once, since the messages do count when they wait in their clients' buffers.
            client.pipeline([&lower, "CONFIG SET maxmemory 0"]);
            assert!((300..1000).contains(&client.ok("DBSIZE").int()));
        },
    );
}

#[test]
fn large_values_count_for_their_shard_and_stop_counting_with_a_flush() {
    run_on_all_configs(|server| {
        let (mut client, key) = (server.client(), server.key_on_shard(0, "large"));
        let shard_bytes = |client: &mut Client| -> i64 {
            client.info("shard_0").split(['=', ',']).nth(3).unwrap().parse().unwrap()
        };
        limit(&mut client, "noeviction", 8 * MB);
        let grow = format!("SETRANGE {key} {} x", 10 * MB);
        for _ in 0..3 {
            assert!(client.pipeline(["FLUSHALL", &grow]).iter().all(|reply| !reply.is_error()));
            assert!((10 * MB..21 * MB).contains(&shard_bytes(&mut client)));
        }
        client.ok(format!("DEL {key}"));
        assert!(shard_bytes(&mut client) < 1000);
    });
}

fn listed_keys(client: &mut Client, command: &str) -> Vec<String> {
    client.ok(command).items().iter().map(|item| item.field("key").text()).collect()
}

#[test]
fn the_biggest_keys_are_listed_as_they_change() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, 0..2000, "small", 10, "");
        client.pipeline([
            "SETRANGE packed 5000 x",
            "SETRANGE secret 100000 x",
            "SETRANGE first 900000 x",
        ]);
        each(&mut client, 0..3000, "HSET grown field# some-value-#");
        assert_eq!(
            listed_keys(&mut client, "MEMORY BIGKEYS COUNT 3")
                .into_iter()
                .filter(|key| key != "secret")
                .collect::<Vec<_>>(),
            ["first", "grown"]
        );
        client.pipeline([
            "DEL first",
            "RENAME grown moved",
            "ACL SETUSER default resetkeys ~[mp]*",
        ]);
        assert_eq!(listed_keys(&mut client, "MEMORY BIGKEYS"), ["moved", "packed"]);
        assert!((5000..5500).contains(&client.ok("MEMORY USAGE packed").int()));
    });
}

#[test]
fn the_hottest_keys_are_known_without_switching_anything_on() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.pipeline(["SET hot 1", "SET warm 1"]);
        client.pipeline(
            (0..4000).flat_map(|n| [format!("INCR cold{n}"), "MGET hot hot hot hot warm".into()]),
        );
        assert_eq!(listed_keys(&mut client, "MEMORY HOTKEYS COUNT 2"), ["hot", "warm"]);
        client.ok("ACL SETUSER default resetkeys ~w*");
        assert_eq!(listed_keys(&mut client, "MEMORY HOTKEYS"), ["warm"]);
    });
}

#[test]
fn a_hotkeys_survey_counts_each_keys_traffic() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.script(
            "HOTKEYS GET => nil\n SET a hello => +OK\n HOTKEYS START METRICS 1 NET COUNT 1 => +OK",
        );
        client.pipeline(["GET a", "GET a", "GET b"]);
        client.script(
            "HOTKEYS RESET => -ERR hotkey tracking session in progress...\n HOTKEYS STOP => +OK",
        );
        assert!(client.ok("HOTKEYS GET").items()[0].field("by-net-bytes").matches("[a, :62]"));
    });
}

#[test]
fn evicting_a_stream_ends_the_wait_of_its_group() {
    run_on_all_configs(|server| {
        let (mut client, keys) = (server.client(), server.keys::<4>());
        let readers = keys.each_ref().map(|key| {
            client.ok(format!("XGROUP CREATE {key} g $ MKSTREAM"));
            client.ok(format!("EXPIRE {key} 1000"));
            let mut reader = server.client();
            reader.send(format!("XREADGROUP GROUP g c BLOCK 0 STREAMS {key} >"));
            reader
        });
        wait_until("all wait", || client.info_int("blocked_clients") == 4);
        // The streams expire soonest, so they are the first to go.
        limit(&mut client, "volatile-ttl", MB);
        let set = format!("SET key# {} EX 100000", "x".repeat(2000));
        let mut numbers = 0..;
        wait_until("the streams are evicted", || {
            for number in numbers.by_ref().take(200) {
                client.ok(set.replace('#', &number.to_string()));
            }
            client.call(format!("EXISTS {}", keys.join(" "))).int() == 0
        });
        readers.into_iter().for_each(|mut reader| reader.expect("-NOGROUP..."));
    });
}

#[test]
fn a_burst_of_messages_or_watched_keys_leaves_no_memory_behind() {
    let server = Server::rutile().shards(2).start();
    let (mut client, mut subscriber) = (server.client(), server.client());
    let before = client.info_int("used_memory");
    subscriber.ok("SUBSCRIBE news");
    client.ok(["EVAL", "for i = 1, 100000 do redis.call('publish', 'news', '') end", "0"]);
    drop(subscriber);
    let keys: Vec<_> = (0..150_000).map(|number| number.to_string()).collect();
    client.ok(format!("WATCH {}", keys.join(" ")));
    client.ok("UNWATCH");
    wait_until("memory is given back", || client.info_int("used_memory") < before + 6 * MB);
}
