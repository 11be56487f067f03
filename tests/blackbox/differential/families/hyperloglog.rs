use super::*;
use crate::support::Value;

pub const FAMILY: Family = Family {
    name: "hyperloglog",
    commands: &[
        exact("PFADD <key> [{<value>}]").weight(30),
        exact("PFADD <key> {<0..99999>}*900").weight(20),
        exact("PFCOUNT <key>").weight(20),
        exact("PFCOUNT {<key>}"),
        exact("PFMERGE {<key>}").weight(15),
        exact("(GET|STRLEN) <key>"),
        exact("OBJECT ENCODING <key>").weight(3),
        exact("PFDEBUG (ENCODING|DECODE|ENCODING|DECODE|TODENSE|GETREG|other) <key>").weight(5),
        // Damage, to the header and to the registers.
        exact("SETRANGE <key> <0..3> <byte>").weight(1).verbatim(),
        // Redis does not announce what PFADD added before it met damage, so that counter goes.
        exact("(SETRANGE <key> <4..40>|APPEND <key>) <byte> ; <use> ; GET <same> ; DEL <same>")
            .weight(5),
    ],
    classes: &[
        ("byte", r"'\x00'|'\x01'|'\x3f'|'\x80'|'\xff'|'\x40\x07'"),
        ("use", "PFADD <same> <value>|PFCOUNT <same> [<key>]|PFMERGE <key> <same>"),
    ],
    diverges: adds_past_the_last_run,
    ..Family::EMPTY
};

/// When the runs of a damaged counter end before the register, Redis writes garbage after them.
fn adds_past_the_last_run(words: &[Vec<u8>], expected: &Value, got: &Value) -> bool {
    let is = |name: &str| words.iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    is("PFADD") && matches!(expected, Value::Integer(_)) && got.matches("-INVALIDOBJ...")
}
