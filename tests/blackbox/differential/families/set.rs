use super::hash::scanned;
use super::*;

pub const FAMILY: Family = Family {
    name: "set",
    commands: &[
        exact("SADD <key> {<member>}").weight(40),
        exact("SADD <key> {<int>}*12").weight(20),
        exact("SADD <key> {<0..900>}*700 ; OBJECT ENCODING <same>").weight(3),
        exact("SADD <key> {m<0..200>}*200 ; OBJECT ENCODING <same>").weight(3),
        exact("(SREM|SMISMEMBER) <key> {<member>}").weight(20),
        exact("SREM <key> {<0..900>|m<0..200>}*700").weight(2),
        exact("SISMEMBER <key> <member>"),
        exact("SCARD <key>"),
        exact("OBJECT ENCODING <key>").weight(20),
        exact("SMOVE <key> <key> <member>"),
        unordered("SMEMBERS <key>"),
        unordered("(SINTER|SUNION|SDIFF) {<key>}").weight(20),
        exact("(SINTERSTORE|SUNIONSTORE|SDIFFSTORE) <key> {<key>}").weight(20),
        exact("SINTERCARD <n> {<key>} [LIMIT <-1..5>]"),
        shape("SRANDMEMBER <key> [<-12..12>]"),
        unordered("SPOP <key> (-1|0|x|1 1|100000)").verbatim().weight(4),
        shape("SADD set:popped {<member>} ; SPOP set:popped [<1..3>] ; DEL set:popped").weight(4),
        via("SSCAN <key> 0 [MATCH <pattern>] COUNT 100000", scanned).verbatim(),
        outcome("SSCAN <key> <0..9> [MATCH <pattern>] [COUNT <-1..9>] [NOVALUES]"),
        // This key stays small, so its order is fixed.
        exact("SADD set:small {<-9..9>|<-9..9>|<edge>|a|b} ; SMEMBERS set:small"),
        exact("SREM set:small {<-9..9>} ; SSCAN set:small 0").weight(3),
    ],
    classes: &[("member", "<0..9>|<0..9>|a|b|c|m<0..200>|<value>")],
    inspect: ("set", &[unordered("SMEMBERS <key>")]),
    ..Family::EMPTY
};
