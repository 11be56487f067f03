//! Generic key commands, databases and expiry.

use std::collections::HashSet;

use crate::support::*;

/// BullMQ's pagination relies on it.
#[test]
fn every_page_of_a_scan_but_the_last_is_full() {
    let server = Server::rutile().start();
    let mut client = server.client();
    let kinds = [
        ("SET # 1", "SCAN", 1),
        ("HSET hash # 1", "HSCAN hash", 2),
        ("SADD set #", "SSCAN set", 1),
        ("ZADD zset 1 #", "ZSCAN zset", 2),
    ];
    for (add, scan, width) in kinds {
        client.pipeline((0..1500).map(|n| add.replace('#', &format!("member:{n}"))));
        for count in [1, 7, 50] {
            let (mut cursor, mut total) = ("0".to_owned(), 0);
            while total == 0 || cursor != "0" {
                let reply = client.ok(format!("{scan} {cursor} COUNT {count}"));
                let listed = reply.items()[1].items().len() / width;
                (cursor, total) = (reply.items()[0].text().to_owned(), total + listed);
                assert!(listed >= count || cursor == "0", "{scan} gave {listed} of {count}");
            }
            assert_eq!(total, 1500);
        }
    }
}

fn fill(client: &mut Client, prefix: &str, count: usize, options: &str) {
    let replies = client.pipeline((0..count).map(|n| format!("SET {prefix}{n} v {options}")));
    assert!(replies.iter().all(|reply| reply.matches("+OK")));
}

#[test]
fn rename_and_copy_carry_the_lifetime_between_shards() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        server.client().script(&format!(
            "SET {a} v PXAT 4000000000001 => +OK
             RENAME {a} {b} => +OK
             COPY {b} {c} => :1
             PEXPIRETIME {c} => :4000000000001
             RENAME {a} {b} => -ERR no such key
             SET {a} w => +OK
             RENAMENX {a} {b} => :0
             COPY {a} {b} => :0
             RENAME {a} {a} => +OK
             RENAME {a} {b} => +OK
             TTL {b} => :-1
             MGET {a} {b} {c} => [nil, w, v]
             EXISTS {a} {b} {c} {c} => :3
             DEL {a} {b} {c} {c} => :2"
        ));
    });
}

#[test]
fn a_refused_move_leaves_its_source() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET k zero EXAT 4000000000 => +OK
             COPY k k DB 1 => :1
             MOVE k 1 => :0
             MOVE k 0 => -ERR source and destination objects are the same
             MOVE k 16 => -ERR DB index is out of range
             MOVE k 2 => :1
             EXISTS k => :0
             SELECT 2 => +OK
             EXPIRETIME k => :4000000000",
        );
    });
}

#[test]
fn swapdb_and_flushes_reach_every_shard_and_client() {
    run_on_all_configs(|server| {
        let (mut zero, mut one) = (server.client(), server.client());
        one.ok("SELECT 1");
        fill(&mut zero, "k", 100, "");
        fill(&mut one, "k", 7, "EX 1000");
        zero.check("SWAPDB 0 1", "+OK");
        one.script("DBSIZE => :100\n FLUSHDB => +OK\n RANDOMKEY => nil");
        zero.script("DBSIZE => :7\n RANDOMKEY => k...");
        assert!(zero.info("db0").starts_with("keys=7,expires=7,"));
        one.check("FLUSHALL ASYNC", "+OK");
        zero.check("KEYS *", "[]");
    });
}

#[test]
fn randomkey_finds_a_lone_key_on_any_shard() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for key in server.keys::<4>() {
            client.script(&format!("SET {key} v => +OK\n RANDOMKEY => {key}\n DEL {key} => :1"));
        }
    });
}

#[test]
fn scan_returns_every_lasting_key_while_the_table_grows_and_shrinks() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, "stay:", 1000, "");
        let (mut seen, mut cursor) = (HashSet::new(), "0".to_owned());
        for step in 0.. {
            let page = client.ok(format!("SCAN {cursor} MATCH stay:* COUNT 40"));
            seen.extend(page.items()[1].texts());
            cursor = page.items()[0].text();
            match step {
                _ if cursor == "0" => break,
                3 => fill(&mut client, "go:", 10_000, ""),
                12 => drop(client.pipeline((0..10_000).map(|n| format!("DEL go:{n}")))),
                _ => assert!(step < 10_000, "the scan does not end"),
            }
        }
        assert_eq!(seen, (0..1000).map(|n| format!("stay:{n}")).collect());
    });
}

#[test]
fn expire_obeys_its_conditions() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET k v => +OK
             EXPIREAT k 4000000000 XX => :0
             EXPIREAT k 4000000000 GT => :0
             EXPIREAT k 4000000000 LT => :1
             EXPIREAT k 4000000001 NX => :0
             EXPIREAT k 4000000000 GT => :0
             PEXPIREAT k 4000000000500 GT XX => :1
             EXPIRETIME k => :4000000001
             EXPIRE k 1 NX GT => -ERR NX and XX, GT or LT options at the same time are not compatible
             EXPIRE k 9223372036854775807 => -ERR invalid expire time in 'expire' command
             PEXPIREAT k 9223372036854775807 => :1
             PEXPIRETIME k => :9223372036854775807
             EXPIRE k -1 => :1
             DBSIZE => :0",
        );
    });
}

#[test]
fn keys_that_no_one_touches_expire_in_every_database() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for db in [0, 9] {
            client.ok(format!("SELECT {db}"));
            fill(&mut client, "brief:", 2000, "PX 50");
            fill(&mut client, "lasting:", 10, "EX 1000");
        }
        wait_until("the keys expire", || client.info_int("expired_keys") == 4000);
        client.script("DBSIZE => :10\n SELECT 0 => +OK\n DBSIZE => :10");
    });
}

#[test]
fn an_expired_key_is_gone_for_every_command() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, "k", 6, "PX 1");
        std::thread::sleep(std::time::Duration::from_millis(5));
        client.script(
            "APPEND k0 x => :1
             TTL k0 => :-1
             SET k1 v XX => nil
             RENAME k2 other => -ERR no such key
             PERSIST k3 => :0
             DEL k4 => :0
             KEYS * => [k0]",
        );
    });
}

#[test]
fn string_encodings_have_redis_s_names() {
    run_on_all_configs(|server| {
        let fits = "v".repeat(40);
        server.client().script(&format!(
            "MSET n 12 k {fits} kk {fits} => +OK
             OBJECT ENCODING n => int
             OBJECT ENCODING k => embstr
             OBJECT ENCODING kk => raw
             APPEND n 3 => :3
             OBJECT ENCODING n => raw"
        ));
    });
}

#[test]
fn scan_reads_its_cursor_as_redis_does() {
    run_on_all_configs(|server| {
        server.client().script(
            "SCAN -0 => [0, []]
             SCAN ' +0' => [0, []]
             SCAN 18446744073709551615 => [0, []]
             SCAN -1 => -ERR invalid cursor
             SCAN 18446744073709551616 => -ERR invalid cursor",
        );
    });
}

#[test]
fn a_synchronous_flush_answers_once_its_keys_are_freed() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.pipeline((0..1000).map(|n| format!("SET {n} v")));
        client.check("FLUSHALL", "+OK");
        assert_eq!(client.info_int("lazyfreed_objects"), 1000);
    });
}

#[test]
fn restore_accepts_a_checksum_of_zero() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.ok("SET k v");
        let mut payload = client.ok("DUMP k").bytes().to_vec();
        payload.last_chunk_mut::<8>().unwrap().fill(0);
        client.check([&b"RESTORE"[..], b"copy", b"0", &payload], "+OK");
        *payload.last_mut().unwrap() = 1;
        client.check([&b"RESTORE"[..], b"other", b"0", &payload], "-ERR DUMP payload version...");
    });
}
