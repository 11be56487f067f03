use super::*;

pub const FAMILY: Family = Family {
    name: "strings",
    commands: &[
        exact("SET <key> <value>").weight(20),
        exact("SET <key> <value> [NX|XX|<if>] [GET] [<expiry>|KEEPTTL]").weight(30),
        exact("SET <key> <value> {NX|XX|<if>|GET|<expiry>|KEEPTTL}"),
        exact("SET <key> <text>"),
        exact("(SETNX|GETSET|APPEND) <key> <value>").weight(20),
        exact("SETEX <key> <ttl_s> <value>").weight(4),
        exact("PSETEX <key> <ttl_ms> <value>").weight(4),
        exact("(GET|STRLEN|DIGEST) <key>").weight(30),
        exact("GETDEL <key>").weight(4),
        exact("GETEX <key> [<expiry>|PERSIST]"),
        exact("DELEX <key> [<if>]"),
        exact("(GETRANGE|SUBSTR) <key> (<index>|<int>) (<index>|<int>)"),
        exact("SETRANGE <key> (<-1..20>|<0..300>|536870912) <value>"),
        exact("MGET {<key>}"),
        exact("(MSET|MSETNX) {<key> <value>}"),
        exact("MSETEX <n> {<key> <value>} [NX|XX] [EX <ttl_s>|PX <ttl_ms>|<later>|KEEPTTL]"),
        // A key that MSETEX set in the past is there until something looks at it.
        exact("MSETEX 1 <key> <value> (EXAT|PXAT) <-1..1> ; EXISTS <same>").weight(1),
        exact("(INCR|DECR) <key>"),
        exact("(INCRBY|DECRBY) <key> <int>"),
        exact("INCRBYFLOAT <key> (<float>|<value>)"),
        exact(
            "INCREX <key> [BYINT <int>] [SATURATE] [LBOUND <int>] [UBOUND <int>] [<expiry>|PERSIST] [ENX]",
        ),
        exact(
            "INCREX <key> BYFLOAT <float> [SATURATE] [LBOUND <float>] [UBOUND <float>] [<expiry>] [ENX]",
        ),
        exact("LCS <key> <key> [LEN|IDX] [IDX] [MINMATCHLEN <-1..4>] [WITHMATCHLEN]"),
    ],
    classes: &[
        ("if", "(IFEQ|IFNE) (a|b|<value>)|(IFDEQ|IFDNE) <digest>"),
        // The first two are the digest of "a".
        ("digest", "e6c632b61e964e1f|E6C632B61E964E1F|0123456789abcdef|e6c632|zzzzzzzzzzzzzzzz"),
        ("later", "EXAT 400000000<0..3>|PXAT 400000000<0..3>500"),
        ("text", "<six>|<six>|<six><six><six><six><six><six><six><six><six><six>"),
        ("six", "<bit><bit><bit><bit><bit><bit>"),
        ("bit", "a|b|ab|abc|ca|my|text"),
    ],
    inspect: ("string", &[exact("GET <key>")]),
    avoid: answered_twice,
    ..Family::EMPTY
};

/// Redis 8.8 answers SET with GET and a digest of the wrong length twice: a value, then an error.
fn answered_twice(words: &[Vec<u8>]) -> bool {
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let bad_digest =
        |pair: &[Vec<u8>]| (is(&pair[0], "IFDEQ") || is(&pair[0], "IFDNE")) && pair[1].len() != 16;
    words[1..].iter().any(|word| is(word, "GET")) && words.windows(2).any(bad_digest)
}
