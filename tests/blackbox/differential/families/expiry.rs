use super::*;

pub const FAMILY: Family = Family {
    name: "expiry",
    commands: &[
        exact("SET <key> <value> [<expiry>|KEEPTTL]").weight(40),
        exact("EXPIRE <anykey> <ttl_s> [<when>] [<when>]"),
        exact("PEXPIRE <anykey> <ttl_ms> [<when>] [<when>]"),
        exact("EXPIREAT <anykey> <at_s> [<when>] [<when>]"),
        exact("PEXPIREAT <anykey> <at_ms> [<when>] [<when>]"),
        exact("(EXPIRE|EXPIREAT|PEXPIRE) <anykey> (9223372036854775807|-9223372036854775808)")
            .weight(2)
            .verbatim(),
        exact("PERSIST <anykey>"),
        near("(TTL|EXPIRETIME) <anykey>", 10),
        near("(PTTL|PEXPIRETIME) <anykey>", 10_000),
        // An absolute time reads back exactly, rounding included.
        exact("PEXPIREAT <anykey> <at_ms> ; (EXPIRETIME|PEXPIRETIME) <same>"),
    ],
    classes: &[("when", "NX|XX|GT|LT")],
    ..Family::EMPTY
};
