//! Everything at once: all types, scripts, blocking, pub/sub, tracking, eviction, journal rewrites,
//! snapshots, a replica and reconnecting clients. Nothing may hang, memory may not grow, and the
//! replica and the journal must hold what the master holds.
//!
//! It runs for `SOAK_SECONDS` (3) from `SOAK_SEED` (1), with pauses, so that it needs only part of
//! a core. `RUTILE_BINARY` names an optimised server, and `--nocapture` shows each lap's figures.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::differential::random_requests;
use crate::replication::{follow, start};
use crate::support::*;

const MB: i64 = 1 << 20;
const LIMIT_BYTES: i64 = 32 * MB;
/// Buffers and per-command statistics that are still warming up may add this much.
const MAX_GROWTH_BYTES: i64 = 6 * MB;
const LONGEST_LAP: Duration = Duration::from_secs(60);
const POLICIES: [&str; 4] = ["allkeys-lhd", "allkeys-lru", "volatile-ttl", "allkeys-lfu"];
/// Random requests flush and swap only the databases below it.
const CACHE_DB: &str = "SELECT 9";

const ENQUEUE: &str = "local id = redis.call('INCR', 'job:next') % 2000
    redis.call('HSET', 'job:' .. id, 'state', 'waiting', 'at', redis.call('TIME')[2])
    redis.call('ZADD', 'job:index', id, id)
    redis.call('XADD', 'job:events', 'MAXLEN', '~', 500, '*', 'id', id)
    return redis.call('LPUSH', 'queue:' .. id % 3, id)";

struct Soak {
    master: Server,
    replica: Server,
    requests: AtomicU64,
}

/// One round of one kind of client's work, on new connections, and the pause after it.
type Actor = (fn(&Soak, &mut Rng), Duration);

const ACTORS: [Actor; 7] = [
    (Soak::send_random_requests, Duration::from_millis(150)),
    (Soak::send_random_requests, Duration::from_millis(170)),
    (Soak::use_cache, Duration::from_millis(60)),
    (Soak::run_jobs, Duration::from_millis(100)),
    (Soak::listen, Duration::from_millis(200)),
    (Soak::walk_away, Duration::from_millis(50)),
    (Soak::disturb, Duration::from_secs(4)),
];

/// Mostly a small string; at times a large one, a short-lived one or part of a collection.
fn cache_request(rng: &mut Rng) -> String {
    let (key, field) = (rng.u32(..200_000) >> rng.u8(..8), rng.u32(..2000));
    let length = if rng.u8(..100) == 0 { rng.usize(1..60_000) } else { rng.usize(1..700) };
    let (value, few) = ("x".repeat(length), key % 8);
    match rng.u8(..20) {
        0 => format!("SET brief:{key} {value} PX {}", 1 + field / 4),
        1 => format!("HSETEX hash:{few} PX {} FIELDS 1 {field} {key}", 1 + field / 4),
        2 => format!("ZADD ranking:{few} {key} {field}"),
        3 => format!("SADD set:{few} m{field}"),
        4 => format!("SPOP set:{few}"),
        5..12 => format!("GET cache:{key}"),
        _ => format!("SET cache:{key} {value} EX {}", 100_000 + field),
    }
}

impl Soak {
    fn cache_client(&self) -> Client {
        let mut client = self.master.resp3_client();
        client.ok(CACHE_DB);
        client
    }

    #[track_caller]
    fn pipeline(&self, client: &mut Client, requests: impl IntoIterator<Item: Command>) {
        let replies = client.pipeline(requests);
        assert_eq!(replies.iter().find(|reply| reply.is_error()), None);
        self.requests.fetch_add(replies.len() as u64, Relaxed);
    }

    fn send_random_requests(&self, rng: &mut Rng) {
        let mut requests = random_requests(rng.u64(..), 300);
        // The cache has to stay full.
        requests.retain(|words| !words.iter().any(|word| word.eq_ignore_ascii_case(b"flushall")));
        let (mut client, mut admin) = (self.master.client(), self.master.client());
        let unblock = format!("CLIENT UNBLOCK {}", client.ok("CLIENT ID").int());
        scope(|scope| {
            let writer = scope.spawn(|| requests.chunks(40).for_each(|it| _ = client.pipeline(it)));
            // Some requests wait for ever, for what another writer has taken.
            wait_until("all is written", || admin.ok(&unblock).int() == 0 && writer.is_finished());
        });
        self.requests.fetch_add(requests.len() as u64, Relaxed);
        if rng.u8(..20) == 0 {
            admin.pipeline(["FLUSHDB", "SELECT 1", "FLUSHDB", "SELECT 2", "FLUSHDB"]);
        }
    }

    fn use_cache(&self, rng: &mut Rng) {
        let mut client = self.cache_client();
        (0..3).for_each(|_| self.pipeline(&mut client, (0..100).map(|_| cache_request(rng))));
    }

    fn run_jobs(&self, _: &mut Rng) {
        let waits = [
            "BRPOP queue:0 queue:1 queue:2 0.05",
            "BLMOVE queue:1 queue:0 RIGHT LEFT 0.05",
            "BZPOPMIN job:index 0.05",
            "XREAD BLOCK 50 STREAMS job:events $",
        ];
        let mut workers = waits.map(|wait| {
            let mut worker = self.cache_client();
            worker.send_all([wait; 4]);
            worker
        });
        self.pipeline(&mut self.cache_client(), [["EVAL", ENQUEUE, "0"]; 4]);
        for worker in &mut workers {
            assert_eq!((0..4).map(|_| worker.read()).find(Value::is_error), None);
        }
    }

    /// Each message has to arrive, in order, among notifications and invalidations.
    fn listen(&self, rng: &mut Rng) {
        let (mut listener, mut publisher) = (self.cache_client(), self.cache_client());
        listener.ok(["CLIENT TRACKING ON", "CLIENT TRACKING ON BCAST"][rng.usize(..2)]);
        listener.send_all((0..20).map(|_| format!("GET cache:{}", rng.u32(..200))));
        listener.send_all(["PSUBSCRIBE __keyevent@9__:e*", "SUBSCRIBE news"]);
        let mut next = |kind: &str| loop {
            let reply = listener.read();
            if matches!(&reply, Value::Push(items) if items[0].matches(kind)) {
                break reply;
            }
        };
        next("subscribe");
        let burst = (0..50).flat_map(|n| [format!("PUBLISH news {n}"), cache_request(rng)]);
        self.pipeline(&mut publisher, burst);
        (0..50).for_each(|n| assert_eq!(next("message").items()[2].text(), n.to_string()));
    }

    /// Leaves in the middle of something.
    fn walk_away(&self, rng: &mut Rng) {
        let (mut client, n) = (self.master.client(), rng.u64(..));
        let unfinished = [
            format!("BLPOP never:{n} nor:{n} 0\r\n"),
            format!("WATCH watched:{n}\r\nMULTI\r\nSET watched:{n} 1\r\n"),
            format!("SUBSCRIBE channel:{n}\r\nPSUBSCRIBE pattern:{n}*\r\n"),
            format!("CLIENT TRACKING ON BCAST PREFIX {n}\r\nWAIT 2 0\r\n"),
            format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\n{n}"),
            "MONITOR\r\n".into(),
            "INFO everything\r\nCLIENT LIST\r\nMEMORY BIGKEYS\r\n".into(),
        ];
        client.send_raw(unfinished[rng.usize(..unfinished.len())].as_bytes());
        sleep(Duration::from_millis(rng.u64(..3)));
    }

    /// A save or a rewrite is refused while another runs.
    fn disturb(&self, rng: &mut Rng) {
        let mut client = self.master.client();
        match rng.u8(..8) {
            0..3 => _ = client.call("BGSAVE"),
            3..5 => _ = client.call("BGREWRITEAOF"),
            5..7 => _ = client.ok("CLIENT KILL TYPE replica"),
            // A full sync follows.
            _ => _ = client.pipeline(["DEBUG CHANGE-REPL-ID", "CLIENT KILL TYPE replica"]),
        }
    }

    fn overflow_cache(&self, rng: &mut Rng, bytes: i64) {
        let (mut client, value) = (self.cache_client(), "x".repeat(4000));
        for _ in 0..bytes / 200_000 {
            let key = |_| format!("bulk:{}", rng.u32(..));
            let keys: Vec<_> = (0..50).map(key).collect();
            self.pipeline(&mut client, keys.iter().map(|key| ["SETEX", key, "100000", &value]));
        }
    }

    fn run_lap(&self, rng: &mut Rng, length: Duration, policy: &str) {
        let mut admin = self.master.client();
        admin.ok(format!("CONFIG SET maxmemory-policy {policy}"));
        admin.pipeline(["BGREWRITEAOF", "BGSAVE SCHEDULE"]);
        let end = Instant::now() + length;
        scope(|scope| {
            for (act, pause) in ACTORS {
                let mut rng = rng.fork();
                scope.spawn(move || {
                    act(self, &mut rng);
                    while Instant::now() + pause < end {
                        sleep(pause);
                        act(self, &mut rng);
                    }
                });
            }
        });
        wait_until("all that was begun has ended", || {
            let busy =
                ["blocked_clients", "pubsub_channels", "pubsub_patterns", "watching_clients"];
            let saving = ["rdb_bgsave_in_progress", "aof_rewrite_in_progress"];
            busy.iter().chain(&saving).all(|field| admin.info_int(field) == 0)
                && admin.info_int("connected_clients") == 1
        });
        for status in ["rdb_last_bgsave_status", "aof_last_bgrewrite_status"] {
            assert_eq!(admin.info(status), "ok");
        }
        follow(&self.replica, &self.master);
        self.expect_equal_data();
    }

    /// Short lifetimes may still be running out.
    fn expect_equal_data(&self) {
        let digest = |server: &Server| server.client().ok("DEBUG DIGEST");
        wait_until("both hold the same data", || digest(&self.master) == digest(&self.replica));
    }

    /// Eviction would hide a leak, so each server is emptied first.
    fn bytes_when_empty(&self) -> [i64; 2] {
        self.master.client().pipeline(["FLUSHALL", "FUNCTION FLUSH", "SCRIPT FLUSH"]);
        follow(&self.replica, &self.master);
        [&self.master, &self.replica].map(|server| {
            let mut client = server.client();
            wait_until("all is freed", || client.info_int("lazyfree_pending_objects") == 0);
            client.info_int("used_memory")
        })
    }

    fn report(&self, lap: u32) {
        let mut client = self.cache_client();
        let fields = ["used_memory", "evicted_keys", "expired_keys", "rdb_saves", "aof_rewrites"];
        let fields = fields.iter().chain(&["sync_full", "sync_partial_ok"]);
        let figures: String = fields.map(|it| format!(" {it} {}", client.info(it))).collect();
        let resident = [&self.master, &self.replica].map(Server::resident_bytes);
        let (requests, keys) = (self.requests.load(Relaxed), client.ok("DBSIZE").int());
        println!("lap {lap}: {requests} requests, {keys} keys, resident {resident:?},{figures}");
    }
}

#[test]
fn everything_at_once() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let length = Duration::from_secs(setting("SOAK_SECONDS", 3));
    let laps = (length.div_duration_f64(LONGEST_LAP) as u32).max(2);
    let mut rng = Rng::with_seed(setting("SOAK_SEED", 1));
    let settings = format!("maxmemory {LIMIT_BYTES}\nmaxmemory-policy allkeys-lru");
    let master = Server::rutile().persistent().config(&settings);
    let mut soak = Soak {
        master: start(master.args(&["--appendonly", "yes", "--notify-keyspace-events", "KEA"])),
        replica: start(Server::rutile().shards(3).driver("epoll")),
        requests: AtomicU64::new(0),
    };
    follow(&soak.replica, &soak.master);

    soak.run_lap(&mut rng, length / laps, POLICIES[0]);
    let at_first = soak.bytes_when_empty();
    soak.overflow_cache(&mut rng, LIMIT_BYTES);
    for lap in 1..laps {
        soak.run_lap(&mut rng, length / laps, POLICIES[(lap as usize - 1) % POLICIES.len()]);
        soak.report(lap);
    }
    assert!(soak.master.client().info_int("evicted_keys") > 0);
    let at_last = soak.bytes_when_empty();
    println!("used_memory of master and replica when empty: {at_first:?}, then {at_last:?}");
    assert!((0..2).all(|server| at_last[server] < at_first[server] + MAX_GROWTH_BYTES));

    // The journal has to hold what the replica does.
    soak.master.client().ok("CONFIG SET maxmemory 0");
    soak.run_lap(&mut rng, Duration::ZERO, POLICIES[0]);
    soak.replica.client().ok("REPLICAOF NO ONE");
    soak.master.restart();
    soak.expect_equal_data();
    assert!(!soak.replica.log().contains("CRITICAL"), "a replicated command failed");
}
