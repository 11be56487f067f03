use super::*;
use crate::support::Value;

/// Payloads differ in their bytes, so a script takes each from DUMP to RESTORE on its own server.
pub const FAMILY: Family = Family {
    name: "persistence",
    commands: &[
        exact("EVAL <restore> 2 <anykey> <anykey> (0|<ttl_ms>) [REPLACE] [IDLETIME <-1..9>]")
            .weight(30)
            .verbatim()
            .unwrapped(),
        exact("EVAL <restore> 2 <anykey> <anykey> <at_ms> ABSTTL [REPLACE] [FREQ <-1..256>]")
            .verbatim()
            .unwrapped(),
        exact("RESTORE[-ASKING] <anykey> (0|-1|x) (<value>|<payload>) [REPLACE] [ABSTTL] [IDLETIME 1] [FREQ 1]").verbatim(),
        shape("DUMP <anykey>"),
    ],
    classes: &[("payload", r"'\x00\x05hello\x09\x00\xb3\x80\x8e\xba\x31\xb2\x43\xbb'"), (
        "restore",
        // A restored stream is looked at and deleted, since it may be cut into nodes elsewhere.
            // A hash is made `listpackex` on both sides, since ours is not if no field expires.
        r#"'local payload, to = redis.call("dump", KEYS[1]), KEYS[2]
            local done = payload and redis.pcall("restore", to, ARGV[1], payload, unpack(ARGV, 2))
            redis.pcall("hexpire", to, 9999, "fields", 1, "absent")
            if redis.call("type", to).ok ~= "stream" then return done end
            local entries = redis.call("xrange", to, "-", "+")
            return {done, entries, redis.call("xinfo", "groups", to), redis.call("del", to)}'"#,
    )],
    diverges: refuses_its_own_payload,
    ..Family::EMPTY
};

/// Trimming can leave Redis a stream node with only deleted entries, which it saves but cannot load.
fn refuses_its_own_payload(command: &[Vec<u8>], expected: &Value, got: &Value) -> bool {
    command[0] == b"EVAL" && expected.matches("-ERR Bad data format") && !got.is_error()
}
