//! Bitmaps and BITFIELD.

use crate::support::*;

#[test]
fn bits_are_set_counted_and_found() {
    run_on_all_configs(|server| {
        server.client().script(
            r#"SETBIT b 9 0 => :0
             STRLEN b => :2
             SETBIT b 1000000 1 => :0
             SETBIT b 5 1 => :0
             GETBIT b 1000000 => :1
             BITCOUNT b => :2
             BITCOUNT b 6 -8 BIT => :1
             BITCOUNT b -9223372036854775808 9223372036854775807 => :2
             BITPOS b 1 1 => :1000000
             BITPOS b 1 6 999999 BIT => :-1
             SET ones "\xff\xff" => +OK
             BITPOS ones 0 => :16
             BITPOS ones 0 0 -1 => :-1
             BITPOS none 0 => :0
             SETBIT b 4294967296 1 => -ERR bit offset is not an integer or out of range
             SETBIT b 0 2 => -ERR bit is not an integer or out of range"#,
        );
    });
}

#[test]
fn bitop_combines_strings_on_different_shards() {
    run_on_all_configs(|server| {
        let ([a, b, c, out], mut client) = (server.keys(), server.client());
        client.ok(format!(r#"MSET {a} "\x8f\x01" {b} "\x93" {c} "\xa5""#));
        for (operator, result) in [
            ("AND", [0x81, 0]),
            ("OR", [0xbf, 1]),
            ("XOR", [0xb9, 1]),
            ("DIFF", [0x08, 1]),
            ("DIFF1", [0x30, 0]),
            ("ANDOR", [0x87, 0]),
            ("ONE", [0x38, 1]),
        ] {
            client.check(format!("BITOP {operator} {out} {a} {b} {c}"), ":2");
            assert_eq!(client.ok(format!("GET {out}")).bytes(), result, "{operator}");
        }
        client.script(&format!(
            "BITOP DIFF {out} {a} => -ERR BITOP DIFF must be called with at least two source keys.
             BITOP NOT {out} none => :0
             EXISTS {out} => :0"
        ));
    });
}

#[test]
fn bitfield_handles_overflow() {
    run_on_all_configs(|server| {
        server.client().script(
            "BITFIELD f GET u8 0 => [:0]
             EXISTS f => :0
             BITFIELD f SET i8 #1 100 INCRBY i8 8 100 GET u4 8 => [:0, :-56, :12]
             BITFIELD f OVERFLOW SAT INCRBY i8 8 -100 SET u8 0 -1 GET u8 0 => [:-128, :0, :255]
             BITFIELD f OVERFLOW FAIL INCRBY u8 0 1 SET i64 3 -1 => [nil, :-288230376151711744]
             BITFIELD_RO f GET i64 3 => [:-1]
             BITFIELD_RO f SET u8 0 1 => -ERR BITFIELD_RO only supports the GET subcommand
             BITFIELD f SET u64 0 1 => -ERR Invalid bitfield type...
             BITFIELD f SET u8 #536870912 1 => -ERR bit offset is not an integer or out of range",
        );
    });
}
