use super::*;

/// The tester wraps commands in MULTI and EXEC by itself. These add the irregular sequences.
pub const FAMILY: Family = Family {
    name: "transactions",
    commands: &[
        exact("MULTI").unwrapped(),
        exact("EXEC").unwrapped().weight(20),
        exact("DISCARD").unwrapped().weight(4),
        exact("WATCH {<anykey>}").weight(20),
        exact("UNWATCH").weight(4),
        exact("SET <key> <0..2>").weight(20),
        exact("(GET|INCR|DEL) <key>").weight(20),
        exact("SELECT <db>").weight(2),
    ],
    ..Family::EMPTY
};
