use super::*;

pub const FAMILY: Family = Family {
    name: "sorted_set",
    commands: &[
        exact("ZADD <key> {<score> <member>}").weight(40),
        exact("ZADD <key> [NX|XX] [GT|LT] [CH] [INCR] {<score> <member>}*2").weight(30),
        exact("ZADD <key> {<score> m<0..400>}*200").weight(4),
        exact("ZINCRBY <key> <score> <member>"),
        exact("ZREM <key> {<member>}"),
        exact("ZCARD <key>"),
        exact("OBJECT ENCODING sorted_set:<0..4>").verbatim(),
        exact("(ZSCORE <key> <member>|ZMSCORE <key> {<member>})"),
        exact("(ZRANK|ZREVRANK) <key> <member> [WITHSCORE]"),
        exact("ZCOUNT <key> <bound> <bound>"),
        exact("(ZRANGE <key>|ZRANGESTORE <key> <key>) <index> <index> [REV] [WITHSCORES]"),
        exact("ZREVRANGE <key> <index> <index> [WITHSCORES]"),
        exact("ZRANGE <key> <bound> <bound> BYSCORE [REV] [<limit>] [WITHSCORES]"),
        exact("ZRANGESTORE <key> <key> <bound> <bound> BYSCORE [REV] [<limit>]"),
        exact("(ZRANGEBYSCORE|ZREVRANGEBYSCORE) <key> <bound> <bound> [WITHSCORES] [<limit>]"),
        exact("ZREMRANGEBYRANK <key> <index> <index>").weight(4),
        exact("ZREMRANGEBYSCORE <key> <bound> <bound>").weight(4),
        // Ranges of names are defined only where all scores are equal.
        exact("ZADD names {0 <member>}*12").verbatim(),
        exact("ZADD names {0 m<0..400>}*200").weight(1).verbatim(),
        exact("ZLEXCOUNT names <name> <name>"),
        exact("ZRANGE names <name> <name> BYLEX [REV] [<limit>]"),
        exact("ZRANGESTORE <key> names <name> <name> BYLEX [REV] [<limit>]").weight(3),
        exact("(ZRANGEBYLEX|ZREVRANGEBYLEX) names <name> <name> [<limit>]"),
        exact("ZREMRANGEBYLEX names <name> <name>").weight(3),
        exact("(ZPOPMIN|ZPOPMAX) <key> [<count>]"),
        exact("ZMPOP <n> {<key>} (MIN|MAX) [COUNT <count>]"),
        exact("(BZPOPMIN|BZPOPMAX) {<key>} 0.5").wrapped(),
        exact("BZMPOP 0 <n> {<key>} (MIN|MAX) [COUNT <count>]").wrapped(),
        exact("(ZUNION|ZINTER) <operands> [WITHSCORES]").weight(20),
        exact("(ZUNIONSTORE|ZINTERSTORE) <key> <operands>"),
        exact("(ZDIFF|ZDIFFSTORE <key>) <n> {<source>} [WITHSCORES]"),
        exact("ZINTERCARD <n> {<source>} [LIMIT <count>]"),
        shape("ZRANDMEMBER <key> [<-9..9> [WITHSCORES]]").verbatim(),
        via("ZSCAN <key> 0 COUNT 100000 [MATCH <pattern>]", scanned).verbatim(),
    ],
    classes: &[
        ("member", "(a|b|c|d|e|f)|(a|b|c|d|e|f)|<0..5>|m<0..400>|<odd>|[<long>]z"),
        ("score", "<-3..3>|<-3..3>|<float>|<float>|<int>|-0"),
        ("bound", "['('](<score>|<score>|-inf|+inf|<odd>)"),
        ("name", "-|+|'['<member>|'('<member>"),
        ("limit", "LIMIT <0..4> <-1..5>"),
        ("source", "<key>|<key>|<key>|set:<0..4>"),
        (
            "operands",
            "(<n> {<source>}|2 <source> <source> WEIGHTS <score> <score>) [AGGREGATE (SUM|MIN|MAX|COUNT)]",
        ),
    ],
    inspect: ("zset", &[exact("ZRANGE <key> 0 -1 WITHSCORES")]),
    ..Family::EMPTY
};

fn scanned(reply: crate::support::Value) -> crate::support::Value {
    super::super::compare::sorted_pairs(reply.items()[1].clone())
}
