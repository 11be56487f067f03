//! Replication: what each role promises, seen from clients.

mod convergence;
mod faults;
mod handover;
mod replica;
mod stream;

use rustix::process::Signal;

use crate::support::*;

pub fn start(launch: ServerBuilder) -> Server {
    launch.args(&["--repl-diskless-sync-delay", "0", "--enable-debug-command", "yes"]).start()
}

fn rutile() -> Server {
    start(Server::rutile())
}

#[track_caller]
pub fn follow(replica: &Server, master: &Server) {
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", master.port()));
    wait_in_sync(replica, master);
}

#[track_caller]
fn wait_in_sync(replica: &Server, master: &Server) {
    let (mut replica, mut master) = (replica.client(), master.client());
    wait_until("the replica has caught up", || {
        replica.info("master_link_status") == "up"
            && ["master_replid", "master_repl_offset"]
                .iter()
                .all(|it| replica.info(it) == master.info(it))
    });
}

fn pair() -> (Server, Server) {
    let (master, replica) = (rutile(), start(Server::rutile().shards(3).driver("epoll")));
    follow(&replica, &master);
    (master, replica)
}

/// How many full and partial syncs the server has given.
fn syncs(server: &Server) -> [i64; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| server.client().info_int(field))
}

#[test]
fn a_replica_follows_refuses_writes_and_can_be_promoted() {
    let (master, replica) = pair();
    let (mut writer, mut reader) = (master.client(), replica.client());
    writer.script("SET k v => +OK\nWAIT 1 0 => :1\nWAIT 2 20 => :1");
    writer.check("ROLE", &format!("[master, :..., [[127.0.0.1, {}, ...]]]", replica.port()));
    reader.check("ROLE", &format!("[slave, 127.0.0.1, :{}, connected, :...]", master.port()));
    reader.check(
        format!("REPLICAOF 127.0.0.1 {}", master.port()),
        "+OK Already connected to specified master",
    );
    reader.script(
        "GET k => v
        SET k w => -READONLY You can't write against a read only replica.
        EVAL \"return redis.call('del', 'k')\" 0 => -READONLY ...
        WAIT 0 0 => -ERR WAIT cannot be used with replica instances...
        HELLO => [...role, replica...]
        CLIENT LIST TYPE master => '... flags=M ...'
        REPLICAOF 127.0.0.1 65536 => -ERR Invalid master port
        REPLICAOF \"a\\r\\nrole:master\" 1 => -ERR Invalid host name
        REPLICAOF NO ONE => +OK
        CONFIG GET replicaof => [replicaof, '']
        APPEND k w => :2",
    );
    assert_eq!(reader.info("master_replid2"), writer.info("master_replid"));
}

#[test]
fn a_broken_link_a_promotion_and_a_chain_need_no_full_sync() {
    let ((first, second), third) = (pair(), rutile());
    follow(&third, &second);
    let mut writer = first.client();
    writer.script("SELECT 3 => +OK\nINCR n => :1\nWAIT 1 0 => :1\nCLIENT KILL TYPE replica => :1\nINCR n => :2");
    wait_in_sync(&third, &first);
    assert_eq!(syncs(&first), [1, 1]);
    second.client().ok("REPLICAOF NO ONE");
    follow(&first, &second);
    second.client().script("SELECT 3 => +OK\nINCR n => :3\nWAIT 2 0 => :2");
    assert_eq!(syncs(&second), [1, 2]);
    third.client().script("SELECT 3 => +OK\nGET n => 3");
    writer.check("GET n", "3");
}

#[test]
fn a_clean_restart_of_either_side_needs_no_full_sync() {
    for journal in ["no", "yes"] {
        let launch = || {
            Server::rutile().args(&[
                "--appendonly",
                journal,
                "--save",
                if journal == "no" { "900 1" } else { "" },
            ])
        };
        let mut master = start(launch());
        let mut replica =
            start(launch().args(&["--replicaof", "127.0.0.1", &master.port().to_string()]));
        wait_in_sync(&replica, &master);
        master
            .client()
            .script("SELECT 5 => +OK\nINCR n => :1\nSET brief v PX 200 => +OK\nWAIT 1 0 => :1");
        assert!(replica.stop().success());
        master.client().script("SELECT 5 => +OK\nINCR n => :2");
        replica.restart();
        wait_in_sync(&replica, &master);
        assert_eq!(syncs(&master), [1, 1], "journal: {journal}");

        assert!(master.stop().success());
        let mut reader = replica.client();
        reader.ok("SELECT 5");
        wait_until("the key has expired", || reader.ok("EXISTS brief").int() == 0);
        master.restart();
        master.client().script("SELECT 5 => +OK\nINCR n => :3\nWAIT 1 0 => :1");
        assert_eq!(syncs(&master), [0, 1], "journal: {journal}");
        reader.check("GET n", "3");
        wait_until("the expiry has come", || reader.ok("DBSIZE").int() == 1);
    }
}

#[test]
fn after_a_crash_a_journal_claims_no_place_in_the_stream() {
    let master = rutile();
    let port = master.port().to_string();
    let mut replica =
        start(Server::rutile().args(&["--appendonly", "yes", "--replicaof", "127.0.0.1", &port]));
    for (count, is_clean) in [(1, true), (2, false), (3, false)] {
        wait_in_sync(&replica, &master);
        master.client().script(&format!("INCR n => :{count}\nWAITAOF 0 1 0 => [:0, :1]"));
        assert!(!is_clean || replica.stop().success());
        replica.restart();
        wait_in_sync(&replica, &master);
        replica.client().check("GET n", &count.to_string());
    }
    assert_eq!(syncs(&master), [3, 1]);
}

#[test]
fn a_replica_hides_what_has_expired_and_removes_only_its_own() {
    let (master, replica) = pair();
    let (mut writer, mut reader) = (master.client(), replica.client());
    writer.script("DEBUG SET-ACTIVE-EXPIRE 0 => +OK\nSET k v PX 50 => +OK\nSET stays v => +OK\nWAIT 1 0 => :1");
    reader.ok("CONFIG SET maxmemory 1 maxmemory-policy allkeys-random");
    wait_until("the key is hidden", || reader.ok("GET k").is_nil());
    reader.check("DBSIZE", ":2");
    writer.script("GET k => nil\nWAIT 1 0 => :1");
    reader.check("DBSIZE", ":1");
    reader.script("CONFIG SET replica-read-only no maxmemory 0 => +OK\nSET own v PX 20 => +OK");
    wait_until("its own key has gone", || reader.ok("DBSIZE").int() == 1);
}

#[test]
fn a_client_blocked_before_replicaof_takes_nothing() {
    let (master, replica) = (rutile(), rutile());
    master.client().ok("RPUSH jobs a");
    let mut worker = replica.client();
    worker.send_all(["BLPOP jobs other 0", "PING"]);
    wait_until("it blocks", || replica.client().info("blocked_clients") == "1");
    follow(&replica, &master);
    worker.expect("-UNBLOCKED force unblock from blocking operation, instance state changed...");
    worker.expect_closed();
    replica.client().check("LRANGE jobs 0 -1", "[a]");
}

#[test]
fn readers_of_a_replica_see_neither_half_a_transaction_nor_a_reordering() {
    const ROUNDS: usize = 3000;
    let (master, replica) = pair();
    let ([a, b, c], mut writer, mut reader) = (replica.keys(), master.client(), replica.client());
    writer.script(&format!("MSET {a} 0 {b} 0 {c} 0 => +OK\nWAIT 1 0 => :1"));
    let round = [
        "MULTI".into(),
        format!("INCR {a}"),
        "SELECT 1".into(),
        "INCR n".into(),
        "SELECT 0".into(),
    ];
    let round = [&round[..], &[format!("INCR {b}"), "EXEC".into(), format!("INCR {c}")]].concat();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..ROUNDS / 10)
                .for_each(|_| drop(writer.pipeline(round.iter().cycle().take(10 * round.len()))))
        });
        let (began, mut last) = (std::time::Instant::now(), 0);
        while last < ROUNDS as i64 {
            let seen: Vec<_> =
                reader.ok(["MGET", &a, &b, &c]).items().iter().map(Value::int).collect();
            last = seen[2];
            assert!(
                seen[0] == seen[1]
                    && (0..=1).contains(&(seen[1] - last))
                    && began.elapsed() < TIMEOUT,
                "{seen:?}"
            );
        }
    });
}

#[test]
fn a_frozen_replica_delays_no_write_and_is_dropped_at_its_limit() {
    let (master, replica) = pair();
    let mut writer = master.client();
    writer.ok("CONFIG SET client-output-buffer-limit 'replica 2mb 0 0'");
    replica.signal(Signal::STOP);
    let value = "x".repeat(200_000);
    wait_until("it is dropped", || {
        writer.pipeline([["SET", "k", &value]; 10]);
        writer.info("connected_slaves") == "0"
    });
    writer.ok("SET last 1");
    replica.signal(Signal::CONT);
    wait_in_sync(&replica, &master);
    replica.client().check("GET last", "1");
}

#[test]
fn settings_refuse_writes_without_replicas_and_reads_without_a_master() {
    let (mut master, replica) = (rutile(), rutile());
    let (mut writer, mut reader) = (master.client(), replica.client());
    writer.script(
        "ACL SETUSER copier on >pw +psync +replconf +ping => +OK
        CONFIG SET min-replicas-to-write 1 requirepass secret => +OK
        SET k v => -NOREPLICAS Not enough good replicas to write.",
    );
    reader.ok("CONFIG SET masteruser copier masterauth wrong replica-serve-stale-data no");
    reader.ok("CONFIG SET replica-announce-ip db.example replica-announce-port 7");
    reader.ok(format!("REPLICAOF 127.0.0.1 {}", master.port()));
    wait_until("it is refused", || replica.log().contains("Unable to AUTH"));
    reader.script(
        "GET k => -MASTERDOWN Link with MASTER is down...\nCONFIG SET masterauth pw => +OK",
    );
    wait_until("writes are accepted", || writer.call("SET k v").matches("+OK"));
    wait_until("reads are served", || reader.call("GET k").matches("v"));
    assert!(writer.info("slave0").starts_with("ip=db.example,port=7,state=online"));
    master.kill();
    wait_until("reads are refused", || reader.call("GET k").is_error());
}

#[test]
fn a_busy_script_on_a_replica_loses_none_of_the_stream() {
    let (master, replica) = pair();
    let (mut looper, mut killer, mut writer) =
        (replica.client(), replica.client(), master.client());
    killer.ok("CONFIG SET busy-reply-threshold 10");
    looper.send("EVAL 'while true do end' 0");
    wait_until("it is busy", || killer.call("PING").is_error());
    writer.script("INCR n => :1\nWAIT 1 50 => :0");
    killer.ok("SCRIPT KILL");
    writer.check("WAIT 1 0", ":1");
    killer.check("GET n", "1");
}

#[test]
fn a_failing_command_ends_a_replica_on_request_unless_that_is_writable() {
    let (master, mut replica) = pair();
    let (mut writer, mut admin) = (master.client(), replica.client());
    admin.ok("CONFIG SET propagation-error-behavior panic replica-read-only no");
    writer.script("DEBUG REPLICATE nonsense => +OK\nWAIT 1 0 => :1");
    admin.ok("CONFIG SET replica-read-only yes");
    writer.ok("DEBUG REPLICATE nonsense");
    assert_eq!(replica.wait_exit().code(), Some(1));
}
