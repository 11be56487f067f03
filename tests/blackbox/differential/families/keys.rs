use super::*;
use crate::support::Value;

pub const FAMILY: Family = Family {
    name: "keys",
    commands: &[
        exact("SET <key> <value> [EXAT <at_s>]").weight(30),
        exact("(DEL|UNLINK) {<anykey>}"),
        exact("(EXISTS|TOUCH) {<anykey>}"),
        exact("TYPE <anykey>"),
        exact("(RENAME|RENAMENX) <anykey> (<anykey>|<same>)").weight(20),
        exact("COPY <anykey> (<anykey>|<same>) [DB (<db>|16)] [REPLACE]").weight(20),
        exact("MOVE <anykey> (<db>|1|16)"),
        exact("OBJECT ENCODING <anykey>"),
        exact("SET <key> (<value>|<w16><w16><0..999>[x]) ; OBJECT ENCODING <same> ; DEL <same>"),
        shape("OBJECT (REFCOUNT|IDLETIME|FREQ) <anykey>").weight(3),
        shape("MEMORY USAGE <anykey> [SAMPLES <-1..5>]").weight(3),
        unordered("KEYS <pattern>"),
        outcome("SCAN 0 [MATCH <pattern>] [COUNT <count>] [TYPE (string|hash|none|x)]"),
        shape("RANDOMKEY").weight(3),
        exact("DBSIZE").weight(5),
        exact("SELECT (<db>|16)").weight(4),
        exact("SWAPDB <db> (<db>|1|16)").weight(3),
        exact("(FLUSHDB|FLUSHALL) [SYNC|ASYNC]").weight(2),
        exact("(PING [<value>]|ECHO <value>|NOSUCHCOMMAND [<value>]|OBJECT NOSUCH)").weight(3),
    ],
    diverges: is_known_encoding,
    ..Family::EMPTY
};

/// Of a whole number left by INCRBYFLOAT, and of a list that has shrunk but is in several nodes.
fn is_known_encoding(_: &[Vec<u8>], expected: &Value, got: &Value) -> bool {
    [("embstr", "int"), ("quicklist", "listpack")]
        .iter()
        .any(|names| expected.matches(names.0) && got.matches(names.1))
}
