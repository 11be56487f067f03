//! Set commands.

use std::collections::BTreeSet;

use crate::support::*;

const WRONG_TYPE: &str = "-WRONGTYPE Operation against a key holding the wrong kind of value";

fn fill(client: &mut Client, key: &str, prefix: &str, members: std::ops::Range<usize>) {
    client.pipeline(members.map(|n| format!("SADD {key} {prefix}{n}")));
}

#[test]
fn small_sets_keep_the_order_and_encoding_of_redis() {
    run_on_all_configs(|server| {
        server.client().script(
            "SADD s 3 -70000 3 1 => :3
            SMEMBERS s => [-70000, 1, 3]
            OBJECT ENCODING s => intset
            SMISMEMBER s 1 01 x => [:1, :0, :0]
            SADD s x 2 => :2
            SMEMBERS s => [-70000, 1, 3, x, 2]
            SREM s x y => :1
            OBJECT ENCODING s => listpack
            SISMEMBER s 2 => :1
            SCARD s => :4
            SREM s -70000 1 2 3 => :4
            EXISTS s => :0",
        );
        let mut client = server.client();
        for (prefix, limit, small) in [("", 512, "intset"), ("m", 128, "listpack")] {
            fill(&mut client, small, prefix, 0..limit);
            client.check(format!("OBJECT ENCODING {small}"), small);
            fill(&mut client, small, prefix, 0..limit + 1);
            client.check(format!("OBJECT ENCODING {small}"), "hashtable");
            client.check(format!("SCARD {small}"), &format!(":{}", limit + 1));
        }
    });
}

#[test]
fn algebra_spans_shards() {
    run_on_all_configs(|server| {
        let [a, b, out] = server.keys();
        let mut client = server.client();
        client.ok("HELLO 3");
        client.script(&format!(
            "SADD {a} 1 2 3 4 => :4
            SADD {b} 5 4 3 => :3
            SINTER {a} {b} => ~[3, 4]
            SUNION {a} {b} missing => ~[1, 2, 3, 4, 5]
            SDIFF {a} missing {b} => ~[1, 2]
            SINTERCARD 2 {a} {b} LIMIT 1 => :1
            SINTERCARD 3 {a} {b} => -ERR Number of keys can't be greater than number of args
            SET {out} text EX 1000 => +OK
            SINTER missing {out} => {WRONG_TYPE}
            SUNIONSTORE {out} {a} {b} => :5
            TTL {out} => :-1
            SDIFFSTORE {a} {a} {b} => :2
            SINTERSTORE {out} {a} {b} => :0
            EXISTS {out} => :0"
        ));
        fill(&mut client, &a, "m", 0..5_000);
        fill(&mut client, &b, "m", 4_000..9_000);
        client.check(format!("SINTERSTORE {out} {a} {b}"), ":1000");
        client.check(format!("SMISMEMBER {out} m3999 m4000 m4999 m5000"), "[:0, :1, :1, :0]");
    });
}

#[test]
fn a_refused_move_keeps_its_member() {
    run_on_all_configs(|server| {
        let [from, to] = server.keys();
        server.client().script(&format!(
            "SET {to} text => +OK
            SMOVE {from} {to} a => :0
            SADD {from} a => :1
            SMOVE {from} {to} a => {WRONG_TYPE}
            SMOVE {from} {from} a => :1
            DEL {to} => :1
            SMOVE {from} {to} b => :0
            EXISTS {to} => :0
            SMOVE {from} {to} a => :1
            EXISTS {from} => :0
            SMEMBERS {to} => [a]"
        ));
    });
}

#[test]
fn popping_gives_each_member_once() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for (prefix, len) in [("", 100), ("m", 100), ("m", 1_000)] {
            fill(&mut client, "s", prefix, 0..len);
            assert_eq!(BTreeSet::from_iter(client.ok("SRANDMEMBER s 50").texts()).len(), 50);
            assert_eq!(client.ok("SRANDMEMBER s -2000").texts().len(), 2_000);
            let mut popped = vec![client.ok("SPOP s").text()];
            for count in [0, 10, len - 20, 10] {
                popped.extend(client.ok(format!("SPOP s {count}")).texts());
            }
            assert_eq!(popped.len(), len);
            assert_eq!(
                BTreeSet::from_iter(popped),
                (0..len).map(|n| format!("{prefix}{n}")).collect()
            );
            client.check("EXISTS s", ":0");
        }
    });
}

#[test]
fn a_scan_that_removes_what_it_sees_empties_the_set() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, "s", "m", 0..3_000);
        let mut cursor = "0".to_owned();
        loop {
            let page = client.ok(format!("SSCAN s {cursor} COUNT 100"));
            let page = page.items();
            client.pipeline(page[1].texts().iter().map(|member| format!("SREM s {member}")));
            cursor = page[0].text();
            if cursor == "0" {
                break;
            }
        }
        client.check("EXISTS s", ":0");
    });
}

#[test]
fn an_absurd_count_is_refused_or_bounded() {
    run_on_all_configs(|server| {
        server.client().script(
            "SADD s a => :1
            SRANDMEMBER s 9223372036854775807 => [a]
            SRANDMEMBER s -9223372036854775807 => -ERR value is out of range
            SPOP s -1 => -ERR value is out of range, must be positive
            SPOP s 9223372036854775807 => [a]",
        );
    });
}
