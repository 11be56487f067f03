//! The simulated workload: few keys, so that they collide, and commands whose replies depend only
//! on the order.

use fastrand::Rng;

use crate::config::{self, Config};
use crate::resp::encode_command;

const REQUESTS: usize = 60;

/// `s`, `l`, `h`, `t`, `z`, `x`, `p` and `b` stand for a key that usually holds one type; `k` for any;
/// `n` for a small number. `; ` separates requests that are sent together, and `~` is a
/// space inside an argument.
const TEMPLATES: &[&str] = &[
    "GET s",
    "SET s n",
    "SET s n PX 1n",
    "SET s n NX GET",
    "INCR s",
    "APPEND s n",
    "PTTL k",
    "PEXPIRE k 2n",
    "MGET s s k",
    "MSET s n s n s n",
    "MSETNX s n s n",
    "DEL k k",
    "EXISTS k k k",
    "RENAME k k",
    "COPY k k REPLACE",
    "MOVE k 1",
    "SELECT 1; INCR s; SELECT 0",
    "SWAPDB 0 1",
    "DBSIZE",
    "MULTI; DEL k; DBSIZE; KEYS s:1; SET s n; DBSIZE; EXEC",
    "NOSUCH s",
    "MULTI; INCR s; MGET s s; RPUSH l n; LLEN l; EXEC",
    "MULTI; MSET s n s n; PUBLISH news n; DEL k k; EXEC",
    "MULTI; RENAME s s; BLPOP l l 0; EXEC",
    "MULTI; INCR s; GET; EXEC",
    "WATCH s k; GET s; MULTI; INCR s; EXEC",
    "RPUSH l n n",
    "LPUSH l n; LLEN l; LLEN l",
    "LMOVE l l LEFT RIGHT",
    "LRANGE l 0 -1",
    "HINCRBY h n 1",
    "HGETALL h",
    "HPEXPIRE h 1n FIELDS 1 n",
    "SADD t n n",
    "SMOVE t t n",
    "SINTERSTORE t t t; SCARD t",
    "ZINCRBY z n n",
    "ZUNIONSTORE z 2 z t",
    "ZRANGE z 0 -1 WITHSCORES",
    "SORT l BY s:* GET s:* STORE l",
    "XADD x * f n",
    "XREAD STREAMS x x 0 0",
    "PFADD p n n; PFCOUNT p p",
    "SETBIT s n 1; BITOP XOR s s s",
    "GEOADD z n n n; GEOSEARCHSTORE z z FROMLONLAT 5 5 BYRADIUS 500 km",
    "BF.ADD b n",
    "PUBLISH news n",
    "CLIENT TRACKING ON; GET s; GET s",
    // Scripts that are proved to use only their declared keys, once they are cached.
    "EVAL return~redis.call('incrby',KEYS[1],ARGV[1]) 1 s n",
    "EVAL return~{redis.call('rpush',KEYS[1],1),redis.call('llen',KEYS[2])} 2 l l",
    "EVAL_RO return~redis.call('mget',KEYS[1],KEYS[2]) 2 s k",
    "MULTI; EVAL return~redis.call('incrby',KEYS[1],ARGV[1]) 1 s n; MGET s s; EXEC",
    // Scripts that compute their keys.
    "EVAL return~redis.call('rpush',ARGV[1],redis.call('incr',KEYS[1])) 1 s l",
    "EVAL for~i=0,2~do~redis.call('incr','s:'..i)~end 0",
];

/// Each group changes how some commands are routed or admitted, which makes plans stale, and uses
/// those commands.
const GLOBAL_TEMPLATES: &[&[&str]] = &[
    &["ACL SETUSER default -incr", "ACL SETUSER default +incr", "INCR s", "INCR s"],
    &["SCRIPT FLUSH", "EVAL return~redis.call('incr',KEYS[1]) 1 s"],
    &[
        "FUNCTION LOAD REPLACE #!lua~name=lib\nredis.register_function('f',function(k,a)~return~redis.call('incr',k[1])~end)",
        "FUNCTION LOAD REPLACE #!lua~name=lib\nredis.register_function('f',function(k,a)~return~redis.call('incr',a[1])~end)",
        "FCALL f 1 s s",
        "FCALL f 1 s s",
    ],
];

/// Only some clients block, so that the others can wake them.
const BLOCKING_TEMPLATES: &[&str] = &[
    "BLPOP l 0",
    "BRPOP l l l 0",
    "BLMOVE l l LEFT RIGHT 0",
    "BZPOPMIN z z 0",
    "XREAD BLOCK 0 STREAMS x x $ $",
];

pub fn config(shards: usize) -> Config {
    let flags = format!(
        "--shards {shards} --notify-keyspace-events Eg$lshz --enable-debug-command yes --repl-timeout 1000000"
    );
    config::from_args(flags.split(' ')).unwrap()
}

/// Returns whether the digest changes at most once for `template`, and never later. An expired key is in
/// a digest until it is deleted. A replica applies a blocked pop separately from the push that woke it.
pub fn is_single_step(template: &str) -> bool {
    !template.contains(" PX ") && !template.contains("EXPIRE") && !template.starts_with("BLPOP")
}

/// Returns each client's requests, in RESP. A run uses few templates, so that rare combinations
/// occur often.
pub fn scripts(clients: usize, rng: &mut Rng, is_allowed: fn(&str) -> bool) -> Vec<Vec<Vec<u8>>> {
    let count = [4, 12, TEMPLATES.len()][rng.usize(..3)];
    let mut templates = rng
        .choose_multiple(TEMPLATES.iter().copied().filter(|template| is_allowed(template)), count);
    if rng.bool() {
        templates.extend(GLOBAL_TEMPLATES[rng.usize(..GLOBAL_TEMPLATES.len())]);
    }
    let may_block = is_allowed(BLOCKING_TEMPLATES[0]);
    (0..clients).map(|client| script(client, &templates, may_block, rng)).collect()
}

fn script(client: usize, templates: &[&str], may_block: bool, rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut lines = match client {
        0 => vec!["HELLO 3", "SUBSCRIBE news", "PSUBSCRIBE __key*"],
        _ => Vec::new(),
    };
    while lines.len() < REQUESTS {
        let templates = if may_block && client >= 4 && rng.u8(..4) == 0 {
            BLOCKING_TEMPLATES
        } else {
            templates
        };
        lines.extend(templates[rng.usize(..templates.len())].split("; "));
    }
    let encode = |line: &str| {
        let mut request = Vec::new();
        encode_command(
            &mut request,
            &line.split(' ').map(|word| fill(word, rng)).collect::<Vec<_>>(),
        );
        request
    };
    lines.into_iter().map(encode).collect()
}

fn fill(word: &str, rng: &mut Rng) -> String {
    match word {
        "k" => fill(["s", "s", "l", "h", "t", "z"][rng.usize(..6)], rng),
        "s" | "l" | "h" | "t" | "z" | "x" | "p" | "b" => format!("{word}:{}", rng.u8(..3)),
        "n" | "1n" | "2n" => word.replace('n', &rng.u8(..10).to_string()),
        _ => word.replace('~', " "),
    }
}
