//! Memory limits during snapshots and while replies are built, and what idle data costs.

use crate::support::*;

const MAXMEMORY_BYTES: usize = 32 << 20;

/// Writes `count` values of `value_bytes` that do not compress, under keys that start with `prefix`.
fn write_values(client: &mut Client, prefix: &str, count: usize, value_bytes: usize) {
    let mut value = vec![0; value_bytes];
    fastrand::Rng::with_seed(1).fill(&mut value);
    for first in (0..count).step_by(20) {
        let set = |index| [b"SET".to_vec(), format!("{prefix}{index}").into(), value.clone()];
        let replies = client.pipeline((first..count.min(first + 20)).map(set));
        assert!(replies.iter().all(|reply| reply.matches("+OK")), "{replies:?}");
    }
}

fn start_full_cache(value_bytes: usize) -> (Server, Client) {
    let config = format!(
        "maxmemory {MAXMEMORY_BYTES}\nmaxmemory-policy allkeys-lru\nrepl-diskless-sync-delay 0"
    );
    let server = Server::rutile().config(&config).args(&["--save", "3600 1"]).start();
    let mut client = server.client();
    write_values(&mut client, "old", MAXMEMORY_BYTES / value_bytes, value_bytes);
    (server, client)
}

/// Connects a replica that asks for a diskless full sync and reads nothing.
fn connect_stalled_replica(server: &Server) -> Client {
    let mut replica = server.client();
    socket2::SockRef::from(replica.socket()).set_recv_buffer_size(64 << 10).unwrap();
    replica.ok("REPLCONF capa eof");
    replica.send("PSYNC ? -1");
    wait_until("the sync starts", || server.log().contains("Starting BGSAVE for SYNC"));
    replica
}

#[test]
fn eviction_during_a_stalled_snapshot_removes_about_what_was_written() {
    for (value_bytes, stalls_disk) in [(2000, false), (2000, true), (20_000, false), (20_000, true)]
    {
        let (server, mut client) = start_full_cache(value_bytes);
        let key_count = client.ok("DBSIZE").int();
        let _replica = (!stalls_disk).then(|| connect_stalled_replica(&server));
        if stalls_disk {
            client.script("CONFIG SET rdb-key-save-delay 100000000 => +OK\nBGSAVE => +Back...");
        }
        write_values(&mut client, "new", (1 << 20) / value_bytes, value_bytes);
        // The writer's buffers are exempt before they are allocated, which hides a small backlog.
        wait_until("the backlog is reported", || client.info_int("mem_snapshot_backlog") > 0);
        // These may take the backlog to its bound, which abandons the snapshot.
        write_values(&mut client, "newer", (2 << 20) / value_bytes, value_bytes);
        let remaining_count = client.ok("DBSIZE").int();
        assert!(remaining_count > key_count * 9 / 10, "{remaining_count} of {key_count} keys");
    }
}

#[test]
fn the_first_writes_for_a_replica_evict_nothing() {
    let config =
        "maxmemory-policy allkeys-random\nrepl-backlog-size 16kb\nrepl-diskless-sync-delay 0";
    let server = Server::rutile()
        .config(config)
        .args(&["--latency-tracking", "no", "--slowlog-log-slower-than", "-1"])
        .start();
    let (mut client, mut replica) = (server.client(), server.client());
    client.pipeline((0..100).map(|index| format!("SETRANGE key:{index} 100000 v")));
    replica.ok("REPLCONF capa eof");
    replica.send("PSYNC ? -1");
    let mut socket = replica.socket().try_clone().unwrap();
    std::thread::spawn(move || std::io::copy(&mut socket, &mut std::io::sink()));
    wait_until("the snapshot is sent", || {
        client.ok("INFO replication").text().contains("state=online")
    });
    let counted_bytes =
        client.info_int("used_memory") - client.info_int("mem_not_counted_for_evict");
    client.ok(format!("CONFIG SET maxmemory {}", counted_bytes + (16 << 10)));
    for _ in 0..1000 {
        client.ok(["SETRANGE", "key:0", "0", &"A".repeat(100)]);
    }
    client.check("DBSIZE", ":100");
}

#[test]
fn a_stalled_save_fails_at_the_backlog_bound_and_writes_go_on() {
    let (_server, mut client) = start_full_cache(2000);
    let key_count = client.ok("DBSIZE").int();
    client.script("CONFIG SET rdb-key-save-delay 100000000 => +OK\nBGSAVE => +Back...");
    let mut round = 0;
    wait_until("the save fails", || {
        round += 1;
        write_values(&mut client, &format!("new{round}:"), 1000, 2000);
        client.info("rdb_last_bgsave_status") == "err"
    });
    write_values(&mut client, "last", 100, 2000);
    assert!(client.ok("DBSIZE").int() > key_count * 9 / 10);
}

#[test]
fn a_stalled_full_sync_is_dropped_at_the_backlog_bound_and_the_next_is_spooled() {
    let (server, mut client) = start_full_cache(2000);
    client.ok("CONFIG SET maxmemory-policy noeviction");
    let _replica = connect_stalled_replica(&server);
    for first in (0..MAXMEMORY_BYTES / 2000).step_by(100) {
        client.pipeline((first..first + 100).map(|index| format!("EXPIRE old{index} 100000")));
    }
    wait_until("the replica is dropped", || client.info_int("connected_slaves") == 0);
    assert!(client.info_int("used_memory_peak") < MAXMEMORY_BYTES as i64 * 8 / 5);
    let _replica = connect_stalled_replica(&server);
    wait_until("the sync is spooled", || server.log().contains("SYNC with target: disk"));
}

#[test]
fn replies_are_limited_as_they_are_built() {
    let lrange = || "LRANGE list 0 -1".to_owned();
    let pipelines = [
        vec![lrange(); 64],
        [vec!["MULTI".into()], vec![lrange(); 64], vec!["EXEC".into()]].concat(),
        [vec!["WATCH k".into(), "MULTI".into()], vec![lrange(); 64], vec!["EXEC".into()]].concat(),
        vec!["SRANDMEMBER set -4000".into()],
    ];
    let limits = [
        (
            ["--client-output-buffer-limit", "normal 16mb 0 0"],
            "client_output_buffer_limit_disconnections",
        ),
        (["--maxmemory-clients", "16mb"], "evicted_clients"),
    ];
    for (args, counter) in limits {
        run_on_all_configs_with(&args, |server| {
            let (mut admin, element) = (server.client(), "x".repeat(1000));
            admin.pipeline((0..5000).map(|_| ["RPUSH", "list", &element]));
            admin.ok(["SADD", "set", &element.repeat(100)]);
            for (index, pipeline) in (1..).zip(&pipelines) {
                let (mut reader, earlier_peak_bytes) =
                    (server.client(), server.get_peak_resident_bytes());
                reader.send_all(pipeline);
                wait_until("the reader is disconnected", || admin.info_int(counter) == index);
                // Without the limit, each pipeline takes over 300 MB.
                let added_bytes =
                    server.get_peak_resident_bytes().saturating_sub(earlier_peak_bytes);
                assert!(added_bytes < 96 << 20, "{added_bytes} bytes for pipeline {index}");
            }
        });
    }
}

#[test]
fn a_reply_to_a_blocked_client_is_limited() {
    run_on_all_configs_with(&["--client-output-buffer-limit", "normal 1mb 0 0"], |server| {
        let (mut admin, mut blocked) = (server.client(), server.client());
        blocked.send("BLMPOP 0 1 list LEFT COUNT 100");
        wait_until("it blocks", || admin.info_int("blocked_clients") == 1);
        let element = "x".repeat(100_000);
        admin.check([&["RPUSH", "list"][..], &[&element[..]; 20]].concat(), ":20");
        blocked.expect_closed();
    });
}

#[test]
fn small_databases_take_little_memory_on_every_shard() {
    let server = Server::rutile().shards(16).args(&["--databases", "100000"]).start();
    let (mut client, empty_bytes) = (server.client(), server.resident_bytes());
    for db in 0..1024 {
        let sets = (0..50).map(|index| format!("SET key:{index} value EX 100000"));
        client.pipeline([format!("SELECT {db}")].into_iter().chain(sets));
    }
    let added_bytes = server.resident_bytes() - empty_bytes;
    assert!(added_bytes < 32 << 20, "{added_bytes} bytes");
    client.script("SELECT 99999 => +OK\nSET k v PX 1 => +OK\nSWAPDB 99999 5000 => +OK");
    wait_until("the key expires in its new database", || client.info_int("expired_keys") == 1);
}

#[test]
fn a_closed_subscribers_memory_is_free_for_the_next_connection() {
    run_on_all_configs(|server| {
        let limit_bytes = server.client().info_int("used_memory") + (2 << 20);
        server.client().ok(format!("CONFIG SET maxmemory {limit_bytes}"));
        for round in 0..20 {
            let mut subscriber = server.client();
            let subscribe = |index| format!("SUBSCRIBE {round}:{index}:{}", "x".repeat(10_000));
            assert!((0..1000).any(|index| subscriber.call(subscribe(index)).is_error()));
            drop(subscriber);
            server.client().check("SET k v", "+OK");
        }
    });
}
