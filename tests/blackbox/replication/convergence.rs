//! Random writes of every type, through link cuts, restarts and promotions, end in equal data.
//!
//! `REPLICATION_SEED` and `REPLICATION_ROUNDS` choose another run or a longer one.

use fastrand::Rng;

use super::{follow, wait_in_sync};
use crate::differential::random_requests;
use crate::support::*;

const REQUESTS_PER_ROUND: usize = 600;

/// What the differential tester leaves out, because luck or the clock decides it.
fn lucky_request(rng: &mut Rng) -> Vec<Vec<u8>> {
    let [a, b, n] = [rng.u8(..6), rng.u8(..6), rng.u8(1..30)];
    match rng.u8(..12) {
        0 | 1 => format!("SADD lucky-set:{a} {n} m{b} m{n}"),
        2 => format!("SPOP lucky-set:{a} {b}"),
        3 => format!("INCRBYFLOAT lucky-float:{a} 0.{n}"),
        4 => format!("HINCRBYFLOAT lucky-hash:{a} f{b} 1.{n}"),
        5 => format!("PEXPIRE lucky-{}:{a} {n}", ["set", "float", "hash", "list"][usize::from(b % 4)]),
        6 => format!("HPEXPIRE lucky-hash:{a} {n} FIELDS 1 f{b}"),
        7 => format!("XADD lucky-stream:{a} MAXLEN ~ {n} * f v"),
        8 => format!("EVAL \"redis.call('rpush', KEYS[1], redis.call('time')[2], redis.call('spop', ARGV[1]) or 0)\" 1 lucky-list:{a} lucky-set:{b}"),
        9 => format!("BLMOVE lucky-list:{a} lucky-list:{b} LEFT RIGHT 0.002"),
        10 => format!("BLMPOP 0.002 2 lucky-list:{a} lucky-list:{b} LEFT COUNT 2"),
        _ => format!("SET lucky-float:{a} {n} PX {n}"),
    }
    .words()
}

fn is_understood(judge: &mut Client, words: &[Vec<u8>]) -> bool {
    if words.len() == 1 {
        return true;
    }
    let replies =
        judge.pipeline(["MULTI".words(), "FLUSHALL".words(), words.to_vec(), "EXEC".words()]);
    let outcome = replies[3].to_string();
    !replies[3].is_error()
        && (!outcome.contains("-ERR")
            || outcome.contains("such key")
            || outcome.contains("MKSTREAM"))
}

fn write_randomly(master: &Server, rng: &mut Rng, judge: Option<&Server>) {
    let lucky = |rng: &mut Rng| (0..REQUESTS_PER_ROUND / 6).map(|_| lucky_request(rng)).collect();
    let mut loads: [Vec<_>; 4] = [
        random_requests(rng.u64(..), REQUESTS_PER_ROUND),
        random_requests(rng.u64(..), REQUESTS_PER_ROUND),
        lucky(rng),
        lucky(rng),
    ];
    let mut admin = master.client();
    // Redis tells no replica when XDELEX only drops a pending entry. One writer keeps the seed, and
    // not a race, in charge of whether a run meets another such omission.
    if !admin.ok("INFO server").text().contains("rutile_version") {
        let [first, second, ..] = &mut loads;
        first.append(second);
        let has = |words: &[Vec<u8>], word| words.iter().any(|it| it.eq_ignore_ascii_case(word));
        first.retain(|words| !(has(words, b"XDELEX") && has(words, b"DELREF")));
    }
    std::thread::scope(|scope| {
        let writers = loads.map(|mut load| {
            // These write nothing, and a huge count crashes Redis 6.2.
            let samples = |words: &[Vec<u8>]| {
                words[0].to_ascii_uppercase().windows(4).any(|it| it == b"RAND")
            };
            load.retain(|words| !samples(words));
            if let Some(mut judge) = judge.map(Server::client) {
                load.retain(|words| is_understood(&mut judge, words));
            }
            let mut client = master.client();
            let id = client.ok("CLIENT ID").int();
            (
                id,
                scope.spawn(move || {
                    load.chunks(40).for_each(|requests| drop(client.pipeline(requests)))
                }),
            )
        });
        // Some requests wait for ever, for what another writer has taken.
        wait_until("all is written", || {
            writers.iter().for_each(|(id, _)| drop(admin.ok(format!("CLIENT UNBLOCK {id}"))));
            writers.iter().all(|(_, writer)| writer.is_finished())
        });
    });
}

/// None if the server is too old for the question, or the key has just expired.
fn items(reply: Value) -> Vec<Value> {
    if let Value::Array(items) = reply { items } else { Vec::new() }
}

/// One key, in terms that every server agrees on.
fn describe(client: &mut Client, key: &[u8], is_redis_6: bool) -> String {
    let mut ask = |before: &str, after: &[Vec<u8>]| {
        client.call([&before.words(), &[key.to_vec()][..], after].concat())
    };
    let value = match &ask("TYPE", &[]).text()[..] {
        "list" => ask("LRANGE", &"0 -1".words()),
        "set" => ask("SMEMBERS", &[]).sorted(),
        "zset" => {
            // Versions print scores differently, and Redis may lose the sign of a zero when it loads.
            let pairs = items(ask("ZRANGE", &"0 -1 WITHSCORES".words()));
            let score = |text: &Value| {
                Value::Double(format!("{:e}", text.text().parse::<f64>().unwrap() + 0.0))
            };
            Value::Array(
                pairs.chunks(2).flat_map(|pair| [pair[0].clone(), score(&pair[1])]).collect(),
            )
        }
        "hash" => {
            let fields = ask("HKEYS", &[]).sorted();
            let names: Vec<_> = fields.items().iter().map(|name| name.bytes().to_vec()).collect();
            let expiries = ask(
                "HPEXPIRETIME",
                &[format!("FIELDS {}", names.len()).words(), names.clone()].concat(),
            );
            let expiries =
                items(expiries).into_iter().enumerate().filter(|(_, expiry)| expiry.int() >= 0);
            let expiries =
                expiries.flat_map(|(index, expiry)| [Value::Integer(index as i64), expiry]);
            Value::Array([fields, ask("HMGET", &names)].into_iter().chain(expiries).collect())
        }
        "stream" => {
            let (entries, groups) = (ask("XRANGE", &"- +".words()), ask("XINFO GROUPS", &[]));
            let ids: Vec<_> =
                items(entries.clone()).iter().map(|it| it.items()[0].clone()).collect();
            let mut facts = vec![entries];
            for group in items(groups) {
                let range = [vec![group.field("name").bytes().to_vec()], "- + 9999".words()];
                let mut pending = items(ask("XPENDING", &range.concat()));
                // A claim of a deleted entry drops it from the list, except in Redis 6.
                pending.retain(|entry| !is_redis_6 || ids.contains(&entry.items()[0]));
                facts.extend(["name", "last-delivered-id"].map(|name| group.field(name)));
                facts.extend(pending.iter().flat_map(|entry| entry.items()[..2].to_vec()));
            }
            Value::Array(facts)
        }
        _ => ask("GET", &[]),
    };
    let expiry = if is_redis_6 {
        Value::Boolean(ask("PTTL", &[]).int() >= 0)
    } else {
        ask("PEXPIRETIME", &[])
    };
    format!("{} {value} {expiry}", key.escape_ascii())
}

fn contents(server: &Server, is_redis_6: bool) -> Vec<String> {
    let mut client = server.client();
    let libraries =
        items(client.call("FUNCTION LIST")).iter().map(|it| it.field("library_name")).collect();
    let mut lines = vec![Value::Array(libraries).sorted().to_string()];
    for db in 0..16 {
        client.ok(format!("SELECT {db}"));
        let keys = client.ok("KEYS *").sorted();
        lines.extend(
            keys.items()
                .iter()
                .map(|key| format!("{db} {}", describe(&mut client, key.bytes(), is_redis_6))),
        );
    }
    lines
}

fn compare(servers: &[Server], context: &str) {
    let is_redis_6 = servers[0].client().info("redis_version").starts_with("6.");
    // Short lifetimes are still running out.
    let began = std::time::Instant::now();
    for replica in &servers[1..] {
        loop {
            wait_in_sync(replica, &servers[0]);
            // Redis 6 sends an EXEC too many at times, which its own replica refuses as well.
            let is_fault = |line: &&str| {
                line.contains("CRITICAL") && !(is_redis_6 && line.contains("EXEC without MULTI"))
            };
            assert_eq!(replica.log().lines().find(is_fault), None, "{context}");
            let (ours, theirs) = (contents(&servers[0], is_redis_6), contents(replica, is_redis_6));
            if ours == theirs {
                break;
            }
            let only = |a: &[String], b: &[String]| {
                a.iter().filter(|it| !b.contains(it)).cloned().collect::<Vec<_>>()
            };
            let difference = (only(&ours, &theirs), only(&theirs, &ours));
            assert!(began.elapsed() < TIMEOUT, "{context}: master, replica: {difference:#?}");
        }
    }
}

struct Run<'a> {
    /// A chain, whose first is the master.
    launches: Vec<ServerBuilder>,
    rounds: u64,
    promotes: bool,
    /// Which server the later ones must equal.
    model: usize,
    /// Only requests that this server has too are sent.
    judge: Option<&'a Server>,
}

impl Run<'_> {
    fn of(launches: impl Into<Vec<ServerBuilder>>) -> Self {
        Run { launches: launches.into(), rounds: 16, promotes: true, model: 0, judge: None }
    }

    fn converge(self) {
        let setting =
            |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
        let (seed, start) = (setting("REPLICATION_SEED", 1), |it: ServerBuilder| {
            it.args(&["--repl-diskless-sync-delay", "0"]).start()
        });
        let (mut rng, mut servers) =
            (Rng::with_seed(seed), self.launches.into_iter().map(start).collect::<Vec<_>>());
        for round in 0..setting("REPLICATION_ROUNDS", self.rounds) {
            let (mut load_rng, last) = (rng.fork(), servers.len() - 1);
            std::thread::scope(|scope| {
                scope.spawn(|| write_randomly(&servers[0], &mut load_rng, self.judge));
                for link in servers.windows(2) {
                    link[1].client().ok(format!("REPLICAOF 127.0.0.1 {}", link[0].port()));
                    link[rng.usize(..2)].client().ok([
                        "CLIENT",
                        "KILL",
                        "TYPE",
                        ["master", "replica"][rng.usize(..2)],
                    ]);
                }
            });
            if self.model > 0 {
                wait_in_sync(&servers[self.model], &servers[0]);
            }
            compare(&servers[self.model..], &format!("seed {seed}, round {round}"));
            if round % 4 == 1 {
                servers[last].restart();
            } else if round % 4 > 1 && self.promotes {
                servers.rotate_left(1);
                servers[0].client().ok("REPLICAOF NO ONE");
                follow(&servers[last], &servers[last - 1]);
            }
        }
    }
}

#[test]
fn between_different_shard_counts() {
    Run { rounds: 5, ..Run::of([4, 1, 3].map(|shards| Server::rutile().shards(shards))) }
        .converge();
}

#[test]
#[ignore = "needs stock Redis"]
fn with_redis_in_both_directions() {
    Run::of([Server::rutile(), Server::redis()]).converge();
}

#[test]
#[ignore = "needs stock Valkey"]
fn with_valkey_in_both_directions() {
    Run { judge: Some(&Server::valkey().start()), ..Run::of([Server::rutile(), Server::valkey()]) }
        .converge();
}

/// `RUTILE_PEERS` may name a folder with an older Redis, from 6.2 on. Those leave a few of their own
/// writes out of the stream, so the model is a stock replica.
#[test]
#[ignore = "needs stock Redis"]
fn under_redis_of_any_version() {
    Run {
        promotes: false,
        model: 1,
        ..Run::of([Server::redis(), Server::redis(), Server::rutile(), Server::rutile().shards(1)])
    }
    .converge();
}
