use super::*;

/// The tester wraps other families' commands in EVAL by itself. These try Lua and its libraries.
pub const FAMILY: Family = Family {
    name: "scripting",
    commands: &[
        exact("(EVAL|EVAL_RO) <on_keys> <n> {<key>}*2 <value> <int>").weight(30),
        exact("EVAL <on_values> 0 <value> <float>").weight(20),
        exact(r"EVAL 'return cjson.encode(cjson.decode(ARGV[1]))' 0 <json>").weight(20),
        exact(r"EVAL 'return {cmsgpack.unpack(cmsgpack.pack(cjson.decode(ARGV[1])))}' 0 <json>"),
        exact(r"EVAL 'return cjson.encode(cjson.decode(table.concat(ARGV)))' 0 {<json_piece>}*6"),
        exact(r"EVAL 'return struct.pack(table.concat(ARGV, [[ ]], 2), ARGV[1], 2, 3)' 0 <-300..300> {<field>}*3"),
        exact(r"EVAL 'return {struct.unpack(table.concat(ARGV, [[ ]], 2), ARGV[1])}' 0 <long> {<field>}*3"),
        exact(r"EVAL 'return bit[ARGV[1]](ARGV[2], ARGV[3])' 0 <bit_function> <int> <int>"),
        exact("SCRIPT LOAD 'return 1' ; EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db <-1..2> <key>").unwrapped(),
        exact("SCRIPT FLUSH [SYNC|ASYNC] ; SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db x").unwrapped().weight(2),
        exact(r"FUNCTION LOAD [REPLACE] '#!'(lua|LUA|js)' name='(a|b|'a-')'\n'<library>"),
        exact("(FCALL|FCALL_RO) (get|COUNT|put|none) <0..1> <key> <value>").weight(30),
        exact("FUNCTION DELETE (a|b)").weight(3),
        exact("FUNCTION LIST LIBRARYNAME (a|b) [WITHCODE]").verbatim().weight(3),
        exact("FUNCTION STATS").weight(2),
    ],
    classes: &[
        ("on_keys", r"[<shebang>]'return redis.'(call|pcall)'('<call>')'"),
        ("shebang", r"'#!lua'[' flags='[no-writes|allow-oom,allow-stale|odd]]'\n'"),
        (
            "call",
            r#"'"get", KEYS[1]'|'"set", KEYS[1], ARGV[1]'|'"incrby", KEYS[1], ARGV[2] + 0'|'"del", unpack(KEYS)'|'"rpush", KEYS[1] .. "", unpack(ARGV)'|'"rename", KEYS[1], KEYS[2]'|'"get"'"#,
        ),
        (
            "on_values",
            r"'return '(tonumber|tostring|cjson.encode|cmsgpack.pack|redis.error_reply|redis.status_reply|redis.sha1hex)('(ARGV[1])'|'(ARGV[2] * 1)')",
        ),
        ("json", r#"<scalar>|'['<scalar>,<scalar>']'|'{"a":'<scalar>',"b":['<scalar>']}'|'[]'"#),
        ("scalar", r#"<int>|<float>|true|null|'"text"'|'"\\u00e9\\n/"'|'{}'"#),
        ("json_piece", r#"<scalar>|'['|']'|'{'|'}'|,|:|'"'|'\\'|-|+|.|e|' '"#),
        ("field", r"['<'|'>'|!|!2](b|B|h|H|i<1..6>|I<1..6>|x|c<0..3>|s)"),
        ("bit_function", "tobit|tohex|bnot|band|bor|bxor|lshift|rshift|arshift|rol|ror|bswap"),
        (
            "library",
            r#"'redis.register_function("put", function(k, a) return redis.call("set", k[1], a[1]) end)'|'local n = 0 redis.register_function("count", function() n = n + 1 return n end)'|'redis.register_function{function_name = "get", flags = {"no-writes"}, callback = function(k) return redis.call("get", k[1]) end}'|'return 1'|'('"#,
        ),
    ],
    setup: &[exact("FUNCTION FLUSH [SYNC|ASYNC]"), exact("SCRIPT FLUSH")],
    ..Family::EMPTY
};
