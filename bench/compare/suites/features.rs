//! Queues, scripts, pub/sub, the journal and eviction.

use super::{MILLION, get, million_keys, set};
use crate::load::Role;
use crate::scenario::{Group, Suite, fill, group, row};
use crate::tools::Tool;

const RATE_LIMITER: &str = "local key = KEYS[1]
    local count = redis.call('INCR', key)
    if count == 1 then redis.call('PEXPIRE', key, ARGV[1]) end
    return count";

const COMPUTED_KEYS: &str = "local job = ARGV[1] .. ARGV[2]
    redis.call('HSET', job, 'state', 'waiting')
    redis.call('ZADD', ARGV[1] .. 'delayed', 1, ARGV[2])
    return redis.call('HGET', job, 'state')";

fn suite(groups: impl Into<Vec<Group>>) -> Suite {
    Suite { groups: groups.into(), ..Suite::default() }
}

pub fn messaging() -> Suite {
    let (limit, job) = ("EVALSHA SHA 1 limit:{100000} 600000", "EVALSHA SHA 0 jobs: {10000}");
    let publish = |name, depth, subscribers| {
        let row = row(name, depth, "PUBLISH news {x64}").connections(10);
        row.beside(Role::Listener, subscribers, "SUBSCRIBE news").two_shards(1.5)
    };
    let workers = row("BRPOP on four keys, 16 workers, per job", 1, "BRPOP q:0 q:1 q:2 q:3 0");
    let rows = [
        workers.connections(16).beside(Role::OnePer(1), 1, "LPUSH q:{4} {x64}").two_shards(1.0),
        row("script, declared key, unpipelined", 1, limit).script(RATE_LIMITER).two_shards(None),
        row("script, declared key, depth 16", 16, limit).script(RATE_LIMITER).two_shards(1.5),
        row("script, computed keys, unpipelined", 1, job).script(COMPUTED_KEYS).two_shards(1.0),
        row("script, computed keys, depth 16", 16, job).script(COMPUTED_KEYS).two_shards(1.0),
        publish("PUBLISH to 1, depth 16", 16, 1),
        publish("PUBLISH to 100, depth 16", 16, 100),
    ];
    // The second should keep 80% of the first's throughput.
    let mix = [
        row("mix: GET alone, depth 16", 16, get()).two_shards(None),
        row("mix: GET with 1% scripts, depth 16", 16, get())
            .beside(Role::OnePer(100), 20, job)
            .script(COMPUTED_KEYS)
            .two_shards(None),
    ];
    suite([group([], rows), group([million_keys()], mix)])
}

pub fn journal() -> Suite {
    // A rewrite runs in a child process of the peers, whose CPU time would go uncounted.
    let server_args = &["--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"];
    let mixed = format!("{} ; {}", get(), set());
    let benchmark = row("redis-benchmark SET, everysec", 1, "SET").through(Tool::RedisBenchmark);
    let everysec = [
        row("SET, everysec, one client", 1, set()).connections(1).one_shard(0.9).two_shards(0.9),
        row("SET, everysec, unpipelined", 1, set()).no_slower(),
        row("GET and SET, everysec, unpipelined", 1, mixed).no_slower(),
        row("SET, everysec, depth 16", 16, set()).one_shard(1.8).two_shards(1.8),
        row("SET, everysec, depth 64", 64, set()).one_shard(2.5).two_shards(2.5),
        benchmark.one_shard(None).two_shards(None),
    ];
    // These are judged by their throughput, which is to be no lower than Redis's.
    let always = [
        row("SET, always, one client", 1, set()).connections(1),
        row("SET, always, unpipelined", 1, set()),
    ];
    let always = always.map(|row| row.one_shard(None).two_shards(None));
    let syncing = [million_keys(), fill(1, "CONFIG SET appendfsync always")];
    suite([
        Group { server_args, ..group([million_keys()], everysec) },
        Group { server_args, ..group(syncing, always) },
    ])
}

pub fn cache() -> Suite {
    let server_args = &["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"];
    let overflow = fill(2 * MILLION, "SET key:00000{+4000000} {x32}");
    let (get, set) = ("GET key:00000{4000000}", "SET key:00000{4000000} {x32}");
    let full = [
        row("full cache, SET, depth 16", 16, set),
        row("full cache, GET and SET, depth 16", 16, format!("{get} ; {set}")).with_misses(),
    ];
    let larger = |name, sizes: &[u64]| {
        let sets: Vec<_> =
            sizes.iter().map(|bytes| format!("SET key:00000{{4000000}} {{x{bytes}}}")).collect();
        let (template, depth) = (sets.join(" ; "), 4 * sizes.len());
        let overflow =
            fill((768 << 20) / sizes.iter().sum::<u64>() * sizes.len() as u64, &template);
        let row = row(format!("full cache, SET of {name}, depth {depth}"), depth, template);
        let server_args = &["--maxmemory", "512mb", "--maxmemory-policy", "allkeys-lru"];
        Group { server_args, ..group([overflow], [row.no_slower()]) }
    };
    let hot = [
        row("hot key, GET, depth 16", 16, "GET hot"),
        row("hot key, INCR, depth 16", 16, "INCR counter"),
    ];
    suite([
        Group {
            server_args,
            ..group([overflow], full.map(|row| row.one_shard(2.0).two_shards(2.0)))
        },
        larger("1 KB", &[1024]),
        larger("10 KB", &[10_000]),
        larger("100 KB", &[100_000]),
        larger("100 B to 20 KB", &[100, 700, 5000, 20_000]),
        group([fill(1, "SET hot {x32}")], hot.map(|row| row.one_shard(1.5).two_shards(1.5))),
    ])
}
