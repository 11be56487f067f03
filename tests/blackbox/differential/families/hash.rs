use super::*;
use crate::support::Value;

pub const FAMILY: Family = Family {
    name: "hash",
    commands: &[
        exact("(HSET|HMSET) <key> {<field> <value>}").weight(50),
        exact("HSET <key> {f<0..900> <0..9>}*700 ; OBJECT ENCODING <same>").weight(2),
        exact("HSETNX <key> <field> <value>"),
        exact("(HGET|HEXISTS|HSTRLEN) <key> <field>").weight(20),
        exact("(HMGET|HDEL) <key> {<field>}").weight(20),
        exact("HDEL <key> {f<0..900>}*700").weight(1),
        exact("HLEN <key>"),
        exact("OBJECT ENCODING <key>").weight(20),
        pairs("HGETALL <key>"),
        unordered("(HKEYS|HVALS) <key>"),
        exact("HINCRBY <key> <field> <int>"),
        exact("HINCRBYFLOAT <key> <field> (<float>|<value>)"),
        shape("HRANDFIELD <key> [<-12..12> [WITHVALUES]]"),
        shape("HRANDFIELD <key> (4611686018427387904|-4611686018427387904) WITHVALUES")
            .weight(1)
            .verbatim(),
        via("HSCAN <key> 0 [MATCH <pattern>] COUNT 100000 [NOVALUES]", scanned).verbatim(),
        outcome("HSCAN <key> <0..9> [MATCH <pattern>] [COUNT <-1..9>] [NOVALUES|TYPE hash]"),
        exact("HGETDEL <key> <fields>"),
        exact("HEXPIRE <key> <ttl_s> [<when>] <fields> [<when>]"),
        exact("HPEXPIRE <key> <ttl_ms> [<when>] <fields>"),
        exact("HEXPIREAT <key> <at_s> [<when>] <fields>"),
        exact("HPEXPIREAT <key> (<at_ms>|7036874417766<3..4>) [<when>] <fields>"),
        exact("HPERSIST <key> <fields>"),
        near("(HTTL|HEXPIRETIME) <key> <fields>", 10),
        near("(HPTTL|HPEXPIRETIME) <key> <fields>", 10_000),
        exact(
            "HPEXPIREAT <key> (400000000<0..3>(000|499|500)|1) FIELDS 1 a ; \
             (HEXPIRETIME|HPEXPIRETIME) <same> FIELDS 1 a",
        ),
        exact("HGETEX <key> [<expiry>|PERSIST] <fields> [PERSIST]"),
        exact("HSETEX <key> [FNX|FXX] [<expiry>|KEEPTTL] FIELDS <n> {<field> <value>} [FXX]")
            .weight(30),
        // This key stays small, so its order is fixed.
        exact("HSET hash:small {<letter> <0..99>} ; HGETALL hash:small"),
        exact("HDEL hash:small <letter> ; HSCAN hash:small 0").weight(3),
        exact("HEXPIREAT hash:small <at_s> FIELDS <n> {<letter>} ; HKEYS hash:small"),
        exact("HPERSIST hash:small FIELDS 1 <letter> ; HVALS hash:small").weight(3),
        exact("HSETEX hash:small [EXAT <at_s>|KEEPTTL] FIELDS 1 <letter> 1 ; HKEYS hash:small"),
    ],
    classes: &[
        ("field", "<letter>|<letter>|<letter>|<letter>|<letter>|<0..2>|f<0..900>|''|FIELDS"),
        ("letter", "a|b|c|d|e"),
        ("fields", "FIELDS <n> {<field>}"),
        ("when", "NX|XX|GT|LT"),
    ],
    inspect: (
        "hash",
        &[pairs("HGETALL <key>"), near("HPEXPIRETIME <key> FIELDS 5 a b c d e", 10_000)],
    ),
    ..Family::EMPTY
};

/// The reply to HSCAN or SSCAN, with its elements in order.
pub fn scanned(reply: Value) -> Value {
    match reply {
        Value::Array(parts) => Value::Array(parts.into_iter().map(Value::sorted).collect()),
        other => other,
    }
}
