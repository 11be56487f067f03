use super::*;
use crate::support::Value;

pub const FAMILY: Family = Family {
    name: "stream",
    commands: &[
        exact("XADD <key> 7-* <fields>").weight(30),
        exact("XADD <key> [NOMKSTREAM] [<references>] [<trim>] (7-*|7-*|<id>|<0..9>-*) <fields>").weight(20),
        // A few of these fill a node.
        exact("XADD <key> 7-* {<name> <long>}*40").weight(20),
        exact("XTRIM <key> <trim> [<references>]"),
        exact("XDEL <key> {<id>}"),
        exact("XDELEX <key> [<references>] IDS <n> {<id>}"),
        exact("XACKDEL <key> <group> [<references>] IDS <n> {<id>}"),
        exact("XLEN <key>").weight(3),
        exact("XRANGE <key> (-|<bound>) (+|<bound>) [COUNT <-1..4>]"),
        exact("XREVRANGE <key> (+|<bound>) (-|<bound>) [COUNT <-1..4>]"),
        exact("XREAD [COUNT <-1..4>] STREAMS (<key> <after>|<key> <key> <after> <after>)"),
        exact("XREAD BLOCK <int> STREAMS <key> <after>").wrapped().weight(3),
        exact("XSETID <key> <id> [ENTRIESADDED <-1..30>] [MAXDELETEDID <id>]").weight(4),
        exact("XGROUP CREATE <key> <group> (0|$|<id>) [MKSTREAM] [ENTRIESREAD <-2..9>]"),
        exact("XGROUP SETID <key> <group> (0|$|<id>) [ENTRIESREAD <-2..9>]").weight(5),
        exact("XGROUP DESTROY <key> <group>").weight(1),
        exact("XGROUP (CREATECONSUMER|DELCONSUMER) <key> <group> <consumer>").weight(4),
        exact("XREADGROUP <member> [COUNT <-1..4>] [NOACK] STREAMS <key> ('>'|'>'|0|<id>)").weight(30),
        exact("XREADGROUP <member> COUNT 2 STREAMS <key> <key> '>' ('>'|0)"),
        exact("XREADGROUP <member> BLOCK 0 STREAMS <key> '>'").wrapped().weight(3),
        via("XREADGROUP <member> [COUNT <1..4>] CLAIM <idle> [NOACK] STREAMS <key> '>'", without_times).verbatim(),
        exact("XACK <key> <group> {<id>}"),
        exact("XNACK <key> <group> (SILENT|FAIL|FATAL) IDS <n> {<id>} [RETRYCOUNT <-1..3>] [FORCE]"),
        exact("XPENDING <key> <group>").weight(5),
        via("XPENDING <key> <group> (-|<bound>) (+|<bound>) <-1..9> [<consumer>]", without_times),
        via("XPENDING <key> <group> IDLE <idle> - + 9 [<consumer>]", without_times).verbatim(),
        exact("XCLAIM <key> <group> <consumer> <idle> {<id>} [TIME <1..3>] [RETRYCOUNT <-1..3>] [FORCE] [JUSTID] [LASTID <id>]").verbatim(),
        exact("XCLAIM <key> <group> <consumer> (x|0) <id> [IDLE|TIME|RETRYCOUNT|LASTID] [x]").verbatim().weight(2),
        exact("XAUTOCLAIM <key> <group> <consumer> <idle> (-|<bound>) [COUNT <0..3>] [JUSTID]").verbatim(),
        exact("XINFO GROUPS <key>"),
        via("XINFO CONSUMERS <key> <group>", without_times).weight(4),
        via("XINFO STREAM <key> [FULL [COUNT <-1..2>]]", without_times),
        // With the last ID in the future, `*` does not depend on the clock.
        exact("XADD <key> 9000000000000-* a 1 ; XADD <same> <idempotent> * a <1..2> ; XADD <same> <idempotent> * a <1..2>").weight(2),
        exact("XIDMPRECORD <key> (p|q|'') (1|2|3|'') (9000000000000-<0..3>|0|x)").verbatim().weight(3),
        exact("XCFGSET <key> [IDMP-DURATION (0|100|86400|86401)] [IDMP-MAXSIZE <0..2>]").weight(3),
    ],
    classes: &[
        ("fields", "a <value>|a <value> b <value>|{<name> <value>}"),
        ("name", "a|b|1|<odd>"),
        ("id", "7-<0..4>|7-<0..4>|7-<0..12>|7-<0..12>|<1..3>-1|<0..8>"),
        ("bound", "<id>|<id>|'('<id>|-|+|'('18446744073709551615-18446744073709551615"),
        ("after", "0|$|+|<id>"),
        ("trim", "(MAXLEN [=] <0..12>|MINID [=] <id>)|(MAXLEN ~ <0..9>|MINID ~ <id>) [LIMIT <0..6>]"),
        ("references", "KEEPREF|DELREF|ACKED"),
        ("group", "g|g|g|h"),
        ("consumer", "alice|bob|streams"),
        ("member", "GROUP <group> <consumer>"),
        ("idle", "0|100000000"),
        ("idempotent", "IDMP (p|q) <1..3>|IDMPAUTO (p|q)"),
    ],
    setup: &[exact(
        "XADD <key> 1-1 a 1 ; XADD <same> 2-1 a 2 ; XADD <same> 7-0 b 3 ; XADD <same> 7-1 a 4 ; \
         XGROUP CREATE <same> g 0 ; XREADGROUP GROUP g alice COUNT 3 STREAMS <same> '>'",
    ); 4],
    inspect: ("stream", &[via("XINFO STREAM <key> FULL COUNT 0", without_times)]),
    avoid: takes_id_from_clock,
    ..Family::EMPTY
};

fn takes_id_from_clock(words: &[Vec<u8>]) -> bool {
    let has = |word: &[u8]| words.iter().any(|other| other == word);
    words[0].eq_ignore_ascii_case(b"XADD") && has(b"*") && !has(b"IDMP") && !has(b"IDMPAUTO")
}

/// Blanks times, and the node count of a tree that only Redis has.
fn without_times(reply: Value) -> Value {
    const LABELS: [&str; 5] = ["idle", "inactive", "seen-time", "active-time", "radix-tree-nodes"];
    let is_label = |item: &Value| matches!(item, Value::Bulk(text) if LABELS.iter().any(|label| label.as_bytes() == text));
    let blank = |item| if let Value::Integer(0..) = item { Value::Null } else { item };
    match reply {
        Value::Map(pairs) => {
            let clean = |(name, item)| {
                if is_label(&name) { (name, blank(item)) } else { (name, without_times(item)) }
            };
            Value::Map(pairs.into_iter().map(clean).collect())
        }
        Value::Array(items) => {
            // A pending entry ends with its time and its count of deliveries.
            let is_pending =
                matches!(items[..], [Value::Bulk(_), .., Value::Integer(_), Value::Integer(_)]);
            let is_time = |at: usize| {
                if is_pending { at + 2 == items.len() } else { at > 0 && is_label(&items[at - 1]) }
            };
            let clean = |(at, item)| if is_time(at) { blank(item) } else { without_times(item) };
            Value::Array(items.iter().cloned().enumerate().map(clean).collect())
        }
        other => other,
    }
}
