//! HyperLogLog commands. The counts are those that Redis gives for the same elements.

use crate::support::*;

fn add(client: &mut Client, key: &str, elements: std::ops::Range<usize>) {
    let words = ["PFADD", key].map(String::from).into_iter();
    client.ok(words.chain(elements.map(|n| n.to_string())).collect::<Vec<_>>());
}

#[test]
fn counters_grow_merge_and_travel_as_strings() {
    run_on_all_configs(|server| {
        let [a, b, both] = server.keys();
        let mut client = server.client();
        add(&mut client, &a, 0..1_000);
        add(&mut client, &b, 500..5_000);
        client.script(&format!(
            "PFADD {a} 7 => :0
            PFCOUNT {a} => :1001
            PFDEBUG ENCODING {a} => +sparse
            PFDEBUG ENCODING {b} => +dense
            PFCOUNT {a} missing {b} => :4985
            PFMERGE {both} {a} {b} => +OK
            STRLEN {both} => :12304"
        ));
        let Value::Bulk(bytes) = client.ok(format!("GET {both}")) else { panic!("not a string") };
        client.ok([&b"SET"[..], b"copy", &bytes]);
        client.check("PFCOUNT copy", ":4985");
    });
}

#[test]
fn the_count_is_cached_in_the_string() {
    run_on_all_configs(|server| {
        server.client().script(
            r"PFADD h => :1
            PFADD h => :0
            PFADD h a b c => :1
            GETRANGE h 15 15 => '\x80'
            PFCOUNT h => :3
            GETRANGE h 8 15 => '\x03\x00\x00\x00\x00\x00\x00\x00'
            PFDEBUG DECODE h => 'Z:8436 v:1,1 Z:4274 v:2,1 Z:3068 v:1,1 Z:603'
            OBJECT ENCODING h => raw",
        );
    });
}

#[test]
fn other_strings_and_damaged_counters_are_refused() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET s 12 => +OK
            PFADD s a => -WRONGTYPE Key is not a valid HyperLogLog string value.
            PFADD h a b c => :1
            APPEND h hello => :32
            PFCOUNT h => -INVALIDOBJ Corrupted HLL object detected
            PFMERGE out h => -INVALIDOBJ Corrupted HLL object detected
            EXISTS out => :0",
        );
    });
}

#[test]
fn the_self_test_passes() {
    Server::rutile().start().client().check("PFSELFTEST", "+OK");
}
