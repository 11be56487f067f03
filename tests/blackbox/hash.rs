//! Hash commands.

use std::collections::BTreeSet;

use crate::support::*;

/// Runs `case` with hashes in each of their forms: the replies must not tell them apart.
fn in_every_form(case: impl Fn(&mut Client)) {
    for max_entries in ["512", "0"] {
        let args = ["--enable-debug-command", "yes", "--hash-max-listpack-entries", max_entries];
        run_on_all_configs_with(&args, |server| case(&mut server.client()));
    }
}

fn fill(client: &mut Client, key: &str, fields: std::ops::Range<usize>) {
    client.pipeline(fields.map(|n| format!("HSET {key} f{n} v{n}")));
}

#[test]
fn fields_are_set_read_and_removed() {
    in_every_form(|client| {
        client.script(
            "HSET h a 1 b 2 a 3 => :2
            HMSET h c '' => +OK
            HSET h a 1 b => -ERR wrong number of arguments for 'hset' command
            HSETNX h a 9 => :0
            HSETNX h d 44 => :1
            HMGET h a x c => [3, nil, '']
            HSTRLEN h d => :2
            HEXISTS h c => :1
            HLEN h => :4
            HGETDEL h FIELDS 3 a a x => [3, nil, nil]
            HDEL h b c x => :2
            HGETALL h => [d, 44]
            HKEYS h => [d]
            HVALS h => [44]
            HDEL h d => :1
            EXISTS h => :0
            HGETALL h => []
            SET s 1 => +OK
            HGET s a => -WRONGTYPE Operation against a key holding the wrong kind of value",
        );
    });
}

#[test]
fn increments_check_their_operands_and_leave_no_empty_key() {
    in_every_form(|client| {
        client.script(
            "HINCRBYFLOAT h f inf => -ERR value is NaN or Infinity
            HINCRBY h n x => -ERR value is not an integer or out of range
            EXISTS h => :0
            HINCRBY h n 9223372036854775807 => :9223372036854775807
            HINCRBY h n 1 => -ERR increment or decrement would overflow
            HINCRBYFLOAT h f 10.5 => 10.5
            HINCRBYFLOAT h f 0.1 => 10.6
            HINCRBY h f 1 => -ERR hash value is not an integer
            HSET h t ' 1' => :1
            HINCRBYFLOAT h t 1 => -ERR hash value is not a float",
        );
    });
}

#[test]
fn the_encoding_follows_the_history() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, "h", 0..512);
        client.script(
            "OBJECT ENCODING h => listpack
            HEXPIRE h 1000 FIELDS 1 missing => [:-2]
            OBJECT ENCODING h => listpackex
            HSET h one more => :1
            HDEL h one f1 => :2
            OBJECT ENCODING h => hashtable
            HGET h f511 => v511",
        );
        client.check(format!("HSET long f {}", "x".repeat(65)), ":1");
        client.check("OBJECT ENCODING long", "hashtable");
        fill(&mut client, "full", 0..511);
        client.check("HSETEX full PX 0 FIELDS 2 a 1 b 2", ":1");
        client.check("OBJECT ENCODING full", "listpackex");
    });
}

#[test]
fn resp3_has_maps_and_nested_pairs() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.ok("HELLO 3");
        client.script(
            "HSET h b 1 a 2 => :2
            HGETALL h => {b: 1, a: 2}
            HRANDFIELD h 5 WITHVALUES => [[b, 1], [a, 2]]
            HGETALL missing => {}",
        );
    });
}

#[test]
fn deadlines_obey_their_conditions() {
    in_every_form(|client| {
        client.script(
            "HSET h a 1 b 2 c 3 => :3
            HPEXPIREAT h 4000000000001 FIELDS 2 a x => [:1, :-2]
            HEXPIRETIME h FIELDS 3 a b x => [:4000000001, :-1, :-2]
            HEXPIREAT h 4100000000 NX FIELDS 1 a => [:0]
            HEXPIREAT h 4100000000 FIELDS 2 a b GT => [:1, :0]
            HEXPIREAT h 4200000000 LT FIELDS 2 a b => [:0, :1]
            HEXPIREAT h 4300000000 XX FIELDS 2 b c => [:1, :0]
            HINCRBY h a 1 => :2
            HSET h b 5 => :0
            HPEXPIRETIME h FIELDS 2 a b => [:4100000000000, :-1]
            HPERSIST h FIELDS 3 a b x => [:1, :-1, :-2]
            HEXPIRE h 1 NX XX FIELDS 1 a => -ERR Multiple condition flags specified
            HEXPIRE h -1 FIELDS 1 a => -ERR invalid expire time, must be >= 0
            HPEXPIREAT h 70368744177664 FIELDS 1 a => -ERR invalid expire time in 'hpexpireat' command
            HEXPIRE h 1 FIELDS 2147483647 a => -ERR wrong number of arguments
            HEXPIRE h 0 FIELDS 3 a b c => [:2, :2, :2]
            EXISTS h => :0",
        );
    });
}

#[test]
fn hsetex_and_hgetex_set_deadlines_with_values() {
    in_every_form(|client| {
        client.script(
            "HSETEX h FXX FIELDS 1 a 1 => :0
            EXISTS h => :0
            HSETEX h FNX EXAT 4000000000 FIELDS 2 a 1 b 2 => :1
            HSETEX h FNX FIELDS 2 c 3 a 9 => :0
            HSETEX h KEEPTTL FIELDS 1 a 3 => :1
            HSETEX h FIELDS 1 b 4 => :1
            HEXPIRETIME h FIELDS 3 a b c => [:4000000000, :-1, :-2]
            HGETEX h PERSIST FIELDS 2 a x => [3, nil]
            HGETEX h FIELDS 1 b PXAT 4100000000000 => [4]
            HEXPIRETIME h FIELDS 2 a b => [:-1, :4100000000]
            HGETEX h EXAT 1 FIELDS 2 a a => [3, nil]
            HSETEX h PXAT 1 FIELDS 1 b 5 => :1
            EXISTS h => :0",
        );
    });
}

#[test]
fn a_due_field_is_hidden_at_once_and_removed_when_named() {
    in_every_form(|client| {
        client.script(
            "DEBUG SET-ACTIVE-EXPIRE 0 => +OK
            HSETEX h PX 1 FIELDS 5 a 1 b 2 c 3 d 4 e 5 => :1
            HSETEX alone PX 1 FIELDS 1 a 1 => :1
            HSET h kept 6 => :1",
        );
        wait_until("the fields are due", || client.ok("HTTL alone FIELDS 1 a").matches("[:-2]"));
        client.script(
            "HGETALL h => [kept, 6]
            HSCAN h 0 => [0, [kept, 6]]
            HLEN h => :6
            HGET h a => nil
            HLEN h => :5
            HINCRBY h b 10 => :10
            HSETNX h c new => :1
            HTTL h FIELDS 2 b c => [:-1, :-1]
            HDEL h b c => :2
            HRANDFIELD h -3 => [kept, kept, kept]
            HLEN h => :1
            HEXISTS alone a => :0
            EXISTS alone => :0",
        );
    });
}

#[test]
fn due_fields_go_by_themselves_even_after_a_rename() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let [small, renamed] = server.keys();
        fill(&mut client, "large", 0..3_000);
        client.pipeline((0..2_000).map(|n| format!("HPEXPIRE large {} FIELDS 1 f{n}", 1 + n % 50)));
        client.ok("MULTI");
        client.ok(format!("HSETEX {small} PX 20 FIELDS 1 a 1"));
        client.ok(format!("RENAME {small} {renamed}"));
        client.check("EXEC", "[:1, +OK]");
        wait_until("the fields are gone", || client.ok("HLEN large").matches(":1000"));
        wait_until("the emptied key is gone", || client.ok("DBSIZE").matches(":1"));
        client.check("HMGET large f1999 f2000", "[nil, v2000]");
    });
}

#[test]
fn a_scan_returns_every_lasting_field_while_the_hash_grows() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, "h", 0..1_000);
        let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
        for round in 1.. {
            let page = client.ok(format!("HSCAN h {cursor} COUNT 300 MATCH f??? NOVALUES"));
            let page = page.items();
            seen.extend(page[1].texts());
            cursor = page[0].text();
            if cursor == "0" {
                break;
            }
            fill(&mut client, "h", 1_000 + round * 200..1_200 + round * 200);
        }
        assert_eq!(seen, (100..1_000).map(|n| format!("f{n}")).collect());
    });
}

#[test]
fn an_absurd_random_count_is_refused() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.ok("HSET h a 1");
        client.check("HRANDFIELD h 9223372036854775807", "[a]");
        client.check("HRANDFIELD h -9223372036854775807", "-ERR value is out of range");
        client.check("HRANDFIELD h -4000000000000 WITHVALUES", "-ERR value is out of range");
    });
}

#[test]
fn info_counts_the_hashes_that_have_field_deadlines() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client
            .ok(format!("HSET large {}", (0..600).map(|n| format!("{n} v ")).collect::<String>()));
        for (command, count) in [
            ("HSETEX small EX 1000 FIELDS 2 a 1 b 2", 1),
            ("HEXPIRE large 1000 FIELDS 1 7", 2),
            ("EXPIRE large 1000", 2),
            ("COPY large copy", 3),
            ("RENAME copy renamed", 3),
            ("HDEL large 7", 2),
            ("SET renamed text", 1),
            ("HPERSIST small FIELDS 1 a", 1),
            ("DEL small", 0),
        ] {
            client.ok(command);
            let line = client.info("db0");
            assert!(line.ends_with(&format!(",subexpiry={count}")), "after {command}: {line}");
        }
    });
}
