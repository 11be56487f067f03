use super::*;

pub const FAMILY: Family = Family {
    name: "bitmap",
    commands: &[
        exact("SET <key> (<value>|'\\xff'|'\\xff\\xff\\xff'|'\\x00\\x00')"),
        // A stray large offset would make each server allocate 512 MB.
        exact("SETBIT <key> (<offset>|-1|4294967296|x) (0|1|1|1|2)").weight(20).verbatim(),
        exact("GETBIT <key> <offset>"),
        exact("BITCOUNT <key> [<end> <end> [BYTE|BIT]]").weight(20),
        exact("BITPOS <key> (0|1) [<end> [<end> [BYTE|BIT]]]").weight(30),
        exact("BITOP (AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE) <key> {<key>}").weight(20),
        exact("BITFIELD <key> {[OVERFLOW (WRAP|SAT|FAIL|x)] (GET <field>|(SET|INCRBY) <field> <int>)}").weight(40).verbatim(),
        exact("BITFIELD_RO <key> {GET <field>} [SET <field> 1]"),
    ],
    classes: &[
        ("offset", "<0..40>|<0..40>|<0..900>|<0..130000>"),
        ("end", "<index>|<-90..90>|<int>"),
        ("field", "((i|u)<1..64>|(i|u)<1..9>|i64|u63) (<0..70>|#<0..5>)"),
    ],
    avoid: |words| saturates_upwards(words) || may_only_pad(words),
    ..Family::EMPTY
};

/// Redis does, when a narrow signed field is set to nearly the least `i64`.
fn saturates_upwards(words: &[Vec<u8>]) -> bool {
    let saturates = words.iter().any(|word| word == b"SAT");
    saturates && words.windows(4).any(|set| set[0] == b"SET" && set[3] == b"-9223372036854775808")
}

/// If every write fails, Redis pads the string without telling its watchers.
fn may_only_pad(words: &[Vec<u8>]) -> bool {
    let mut before_writes = words.iter().take_while(|word| *word != b"SET" && *word != b"INCRBY");
    before_writes.any(|word| word == b"FAIL")
}
