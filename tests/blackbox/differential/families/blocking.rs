use super::*;

/// Blocking commands outside MULTI, each just after a write that spares it the wait.
pub const FAMILY: Family = Family {
    name: "blocking",
    commands: &[
        exact("RPUSH <key> {<value>} ; (BLPOP|BRPOP) [<key>] <same> [<key>] <timeout>"),
        exact("RPUSH <key> {<value>} ; BLMPOP <timeout> 2 <key> <same> <end> [COUNT <1..5>]"),
        exact("RPUSH <key> {<value>} ; BLMOVE <same> <key> <end> <end> <timeout>"),
        exact("RPUSH <key> {<value>} ; BRPOPLPUSH <same> <key> <timeout>"),
        exact("ZADD <key> {<0..9> <value>} ; (BZPOPMIN|BZPOPMAX) [<key>] <same> [<key>] <timeout>"),
        exact(
            "ZADD <key> {<0..9> <value>} ; BZMPOP <timeout> 2 <key> <same> (MIN|MAX) [COUNT <1..5>]",
        ),
        exact("DEL <key>").weight(5),
    ],
    classes: &[("end", "LEFT|RIGHT"), ("timeout", "0|1|0.01|1e3|-1|x")],
    ..Family::EMPTY
};
