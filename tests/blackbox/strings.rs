//! String commands.

use crate::support::*;

#[test]
fn set_obeys_its_conditions() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET k a XX => nil
             SET k a NX => +OK
             SET k b NX GET => a
             SET k b IFEQ x => nil
             SET k b IFEQ a GET => a
             SET k c IFNE b => nil
             SET k a IFNE x => +OK
             DIGEST k => e6c632b61e964e1f
             SET k b IFDNE e6c632b61e964e1f => nil
             DELEX k IFEQ b => :0
             DELEX k IFDEQ E6C632B61E964E1F => :1
             SET k a IFEQ a => nil
             SET k a IFNE a => +OK
             SET k b IFEQ a XX => +OK
             SET k b XX IFEQ b => -ERR syntax error
             SET k a NX XX => -ERR syntax error",
        );
    });
}

#[test]
fn writes_keep_or_clear_the_lifetime() {
    run_on_all_configs(|server| {
        server.client().script(
            "SET k 1 PXAT 4000000000500 => +OK
             INCR k => :2
             APPEND k 0 => :2
             SETRANGE k 0 3 => :2
             INCRBYFLOAT k 0.5 => 30.5
             SET k v KEEPTTL => +OK
             PEXPIRETIME k => :4000000000500
             GETEX k PERSIST => v
             TTL k => :-1
             GETEX k EXAT 4000000000 => v
             GETSET k w => v
             TTL k => :-1
             GETEX k PXAT 1 => w
             EXISTS k => :0
             SET k v EX 0 => -ERR invalid expire time in 'set' command
             SET k v EX 9223372036854775807 => -ERR invalid expire time in 'set' command",
        );
    });
}

#[test]
fn counters_refuse_what_they_cannot_hold() {
    run_on_all_configs(|server| {
        server.client().script(
            "INCRBY n 9223372036854775807 => :9223372036854775807
             INCR n => -ERR increment or decrement would overflow
             DECRBY n -9223372036854775808 => -ERR decrement would overflow
             SET n 007 => +OK
             INCR n => -ERR value is not an integer or out of range
             INCRBYFLOAT f 0.1 => 0.1
             INCRBYFLOAT f 0.2 => 0.3
             INCRBYFLOAT f inf => -ERR increment would produce NaN or Infinity
             INCREX b BYINT x junk => -ERR Increment is not an integer or out of range
             INCREX b LBOUND 2 UBOUND 1 EX 0 => -ERR LBOUND can't be greater than UBOUND
             INCREX b BYINT 7 UBOUND 10 => [:7, :7]
             INCREX b BYINT 7 UBOUND 10 => [:7, :0]
             INCREX b BYINT 7 UBOUND 10 SATURATE => [:10, :3]",
        );
    });
}

#[test]
fn ranges_are_clamped_and_absurd_offsets_refused() {
    run_on_all_configs(|server| {
        server.client().script(
            r"SETRANGE k 2 ab => :4
             GET k => '\x00\x00ab'
             GETRANGE k -2 9223372036854775807 => ab
             GETRANGE k 3 1 => ''
             SETRANGE other 9 '' => :0
             SETRANGE k -1 x => -ERR offset is out of range
             SETRANGE k 536870912 x => -ERR string exceeds maximum allowed size...
             SETRANGE k 9223372036854775807 x => -ERR string exceeds maximum allowed size...
             DBSIZE => :1",
        );
    });
}

#[test]
fn multi_key_commands_span_shards() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        server.client().script(&format!(
            "MSET {a} first {b} ohmytext {a} mynewtext => +OK
             MSETNX {c} 3 {b} 2 => :0
             MGET {c} {b} {a} {b} => [nil, ohmytext, mynewtext, ohmytext]
             LCS {a} {b} => mytext
             LCS {b} {a} IDX MINMATCHLEN 4 => [matches, [[[:4, :7], [:5, :8]]], len, :6]
             MSETEX 2 {a} 1 {c} 3 XX => :0
             MSETEX 2 {a} 1 {c} 3 EXAT 4000000000 => :1
             EXPIRETIME {c} => :4000000000
             MSET {a} 9 {b} => -ERR wrong number of arguments for 'mset' command
             GET {a} => 1"
        ));
    });
}

#[test]
fn keys_and_values_of_every_size_come_back_intact() {
    run_on_all_configs(|server| {
        let (mut client, mut rng) = (server.client(), fastrand::Rng::with_seed(1));
        let sizes = (0..=18).flat_map(|bits| [(1 << bits) - 1, 1 << bits]).chain([3 << 20]);
        for size in sizes {
            let mut value = vec![0; size];
            rng.fill(&mut value);
            let key = &value[..size.min(70_000)];
            client.check([b"SET", key, &value], "+OK");
            client.check([b"EXPIRE", key, b"1000"], ":1");
            client.check([b"APPEND", key, b"!"], &format!(":{}", size + 1));
            assert!(client.call([b"GET", key]).bytes() == [&value[..], b"!"].concat(), "{size} B");
        }
    });
}

#[test]
fn a_reply_holds_the_value_as_it_was_when_read() {
    run_on_all_configs(|server| {
        let (mut client, value) = (server.client(), "a".repeat(1 << 20));
        client.check(["SET", "k", &value], "+OK");
        let replies = client.pipeline(["GET k", "SETRANGE k 1000000 b", "GET k", "DEL k"]);
        assert!(replies[0].bytes() == value.as_bytes());
        assert_eq!(replies[2].bytes()[999_999..1_000_002], *b"aba");
    });
}

/// Large values are read in place and kept in their request's buffer.
#[test]
fn large_values_survive_any_way_of_arriving() {
    run_on_all_configs(|server| {
        let (mut client, mut rng) = (server.client(), fastrand::Rng::with_seed(1));
        for round in 0..24 {
            let len = [20_000, 65_536, 200_000, 3_000_000][round % 4] + rng.usize(..3);
            let value: String = "0123456789abcdefg".chars().cycle().skip(round).take(len).collect();
            let mut wire = encode(["SET", "k", &value, "EX", "1000"]);
            let appends = round % 3 == 0;
            wire.extend(encode(if appends { "APPEND k !" } else { "COPY k copy REPLACE" }));
            let (early, late) = wire.split_at(rng.usize(..wire.len()));
            client.send_raw(early);
            server.client().ok("PING");
            client.send_raw(late);
            client.expect("+OK");
            client.read();
            let expected = value + if appends { "!" } else { "" };
            assert!(client.call("GET k").text() == expected, "round {round}");
            client.ok("SETRANGE k 0 changed");
            assert!(appends || client.call("GET copy").text() == expected, "round {round}");
        }
        client.send_raw(&encode(["SET", "k", &"x".repeat(1_000_000)])[..500_000]);
        drop(client);
        let mut other = server.client();
        wait_until("it has gone", || other.info_int("connected_clients") == 1);
        other.check("GETRANGE k 0 6", "changed");
    });
}
