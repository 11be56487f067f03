use super::*;

pub const FAMILY: Family = Family {
    name: "sort",
    commands: &[
        exact("RPUSH <key> {<element>}*8").verbatim(),
        exact("SADD <key> {<0..9>}*8").verbatim(),
        exact("ZADD <key> {<0..3> <element>}*8").verbatim(),
        exact("MSET {weight:<0..9> (<-5..5>|<float>)}").verbatim(),
        exact("HSET row:<0..9> (f|g) (<-5..5>|<-5..5>|x)").verbatim(),
        exact("(SORT|SORT_RO) <key> [ALPHA] <options>").weight(30),
        // Not with ALPHA, under which equal weights come in no set order.
        exact("(SORT|SORT_RO) <key> BY (weight:*|row:*->f) <options>").weight(30).verbatim(),
        exact("SORT <key> [BY weight:*|BY nosort|ALPHA] <options> STORE <key>").verbatim(),
        // On keys that no other family fills: a large set has no order to keep.
        exact("(RPUSH unsorted|SADD unsorted|ZADD unsorted 0) <element>").verbatim(),
        exact("SORT unsorted BY nosort <options>").verbatim(),
        exact("OBJECT ENCODING sort:<0..4>").verbatim(),
    ],
    classes: &[
        ("element", "<0..9>|<0..9>|<0..9>|<0..9>|<0..9>.5|<-9..9>|[x]1"),
        ("column", "#|weight:*|row:*->f|row:*->g|row:*->|row:*|constant"),
        ("options", "[ASC|DESC] [LIMIT <-1..6> <-2..6>] [{GET <column>}*3]"),
    ],
    ..Family::EMPTY
};
