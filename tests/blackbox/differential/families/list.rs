use super::*;

pub const FAMILY: Family = Family {
    name: "list",
    commands: &[
        exact("(LPUSH|RPUSH) <key> {<element>}").weight(40),
        exact("(LPUSH|RPUSH) <key> {<element>|<long>}*400").weight(3),
        exact("(LPUSHX|RPUSHX) <key> {<element>}").weight(4),
        exact("(LPOP|RPOP) <key> [<count>|<int>]").weight(20),
        exact("OBJECT ENCODING <key>").weight(4),
        exact("LLEN <key>").weight(4),
        exact("LINDEX <key> <place>"),
        exact("LRANGE <key> <place> <place>"),
        exact("LTRIM <key> (<place>|0|1) (<place>|-1|-2)"),
        exact("LSET <key> <place> <element>"),
        exact("LINSERT <key> (BEFORE|AFTER) <element> <element>"),
        exact("LREM <key> (<-2..2>|<int>) <element>"),
        exact("LPOS <key> <element> [RANK (<-3..3>|<int>)] [COUNT <count>] [MAXLEN <count>]"),
        exact("LMOVE <key> <key> <end> <end>"),
        exact("RPOPLPUSH <key> <key>").weight(4),
        exact("LMPOP <n> {<key>} <end> [COUNT <count>]"),
        exact("(BLPOP|BRPOP) {<key>} <timeout>").wrapped(),
        exact("BLMPOP <timeout> <n> {<key>} <end> [COUNT <count>]").wrapped(),
        exact("BLMOVE <key> <key> <end> <end> <timeout>").wrapped(),
        exact("BRPOPLPUSH <key> <key> <timeout>").wrapped().weight(4),
    ],
    classes: &[
        ("element", "a|b|c|<0..2>|<value>"),
        ("place", "<index>|<index>|<int>"),
        ("end", "LEFT|RIGHT"),
        ("timeout", "0|1|0.01|<float>|<int>"),
    ],
    inspect: ("list", &[exact("LRANGE <key> 0 -1")]),
    avoid: index_wraps,
    ..Family::EMPTY
};

/// Redis's LSET keeps only the low 32 bits of its index, and so overwrites the wrong element.
fn index_wraps(words: &[Vec<u8>]) -> bool {
    let index = words.get(2).and_then(|word| str::from_utf8(word).ok()?.parse::<i64>().ok());
    words[0].eq_ignore_ascii_case(b"LSET")
        && index.is_some_and(|index| i32::try_from(index).is_err())
}
