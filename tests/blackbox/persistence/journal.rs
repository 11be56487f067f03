//! The journal while the server runs: what it records, rewrites, switching, WAITAOF, a full disk.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

#[test]
fn every_type_survives_a_kill_by_default_with_or_without_a_rewrite() {
    let mut server = Server::rutile().persistent().start();
    let mut client = server.client();
    client.script("SET gone 1 => +OK\n FLUSHDB => +OK");
    fill(&mut client);
    for command in [
        "SPOP big-set 9",
        "INCRBYFLOAT number 0.1",
        "EXPIRE list 9999",
        "XADD blank * f v",
        "MOVE text 9",
        "SWAPDB 0 9",
    ] {
        client.ok(command);
    }
    let expected = contents(&server);
    for (shards, rewrites) in [(4, false), (3, true), (1, false)] {
        server.set_shards(shards);
        server.restart();
        assert_contents(&server, &expected);
        if rewrites {
            server.client().check("BGREWRITEAOF", "+Background append only file rewriting started");
            wait_for_jobs(&mut server.client());
            assert_eq!(
                (journal_files(&server, ".rdb").len(), journal_files(&server, ".log").len()),
                (1, 3)
            );
        }
    }
}

#[test]
fn a_long_journal_is_replayed_in_order_at_any_shard_count() {
    for policy in ["always", "everysec"] {
        let mut server = Server::rutile().persistent().args(&["--appendfsync", policy]).start();
        let (mut rng, mut commands) = (fastrand::Rng::with_seed(3), Vec::new());
        // Long runs of commands on one key, which replay side by side, and short ones, which do not.
        for (round, run) in [300, 2, 0, 600, 5, 300].into_iter().enumerate() {
            let mut key = || format!("key:{}", rng.u8(..9));
            commands.extend((0..run).map(|i| format!("APPEND {} {i:0600}", key())));
            commands.push(format!("COPY {} {} REPLACE", key(), key()));
            commands.push(format!("SELECT {}", round % 2 * 9));
        }
        server.client().pipeline(&commands);
        let expected = contents(&server);
        for shards in [server.shards(), 3, 1] {
            server.set_shards(shards);
            server.restart();
            assert_contents(&server, &expected);
        }
    }
}

#[test]
fn a_key_that_expired_does_not_feed_a_later_write() {
    let mut server = Server::rutile().persistent().start();
    let mut client = server.client();
    let [read, written, kept] = server.keys();
    client.pipeline([&read, &written, &kept].map(|key| format!("SET {key} 5 PX 20")));
    client.ok(format!("SET {kept} 5 PX 500"));
    let is_kept = client.ok(["PERSIST", &kept]).int() == 1;
    wait_until("a read finds the key expired", || {
        client.ok(["MGET", &read, "other"]).items()[0].is_nil()
    });
    wait_until("the other has expired too", || client.ok(["TTL", &written]).int() == -2);
    client.script(&format!("INCR {read} => :1\n INCR {written} => :1"));
    server.restart();
    server
        .client()
        .check(["MGET", &read, &written, &kept], if is_kept { "[1, 1, 5]" } else { "[1, 1, nil]" });
}

#[test]
fn a_journal_that_has_grown_is_rewritten() {
    let mut server = Server::rutile().persistent().start();
    let mut client = server.client();
    client.pipeline((0..200).map(|i| format!("SET key {i:01000}")));
    client.ok("CONFIG SET auto-aof-rewrite-min-size 100kb");
    wait_until("it has been rewritten", || client.info_int("aof_rewrites") > 0);
    wait_until("it has shrunk", || client.info_int("aof_current_size") <= 102_400);
    server.restart();
    server.client().check("GETRANGE key -4 -1", "0199");
}

#[test]
fn it_can_be_switched_on_and_off() {
    let mut server = Server::rutile().persistent().args(&["--save", ""]).start();
    let mut client = server.client();
    assert_eq!(client.info("aof_enabled"), "0");
    client.pipeline(["SET before 1", "CONFIG SET appendonly yes", "SET during 2"]);
    client.script("WAITAOF 1 0 0 => [:1, :0]\n SET after 3 => +OK\n CONFIG SET appendonly no => +OK\n SET off 4 => +OK");
    server.respawn(&["--appendonly", "yes"]);
    server.wait_ready();
    server.client().check("MGET before during after off", "[1, 2, 3, nil]");
}

#[test]
fn it_can_be_switched_during_the_first_load() {
    for (from, to, value) in [("no", "yes", "2"), ("yes", "no", "1")] {
        let mut server = Server::rutile().persistent().args(&["--appendonly", from]).start();
        server.client().script("SET a 1 => +OK\n SAVE => +OK");
        server.respawn(&["--key-load-delay", "100000000"]);
        wait_until("it listens", || Client::connect(server.port()).is_ok());
        server.client().script(&format!(
            "CONFIG SET appendonly {to} => +OK
             GET a => -LOADING...
             CONFIG SET key-load-delay 0 => +OK"
        ));
        server.wait_ready();
        let mut client = server.client();
        client.check("INCR a", ":2");
        if to == "yes" {
            client.check("WAITAOF 1 0 0", "[:1, :0]");
        }
        server.respawn(&["--key-load-delay", "0", "--appendonly", "yes"]);
        server.wait_ready();
        server.client().check("GET a", value);
    }
}

#[test]
fn a_snapshot_saved_after_it_was_switched_off_wins_by_default() {
    let mut server = Server::rutile().persistent().start();
    server.client().script("SET a 1 => +OK\n CONFIG SET appendonly no => +OK\n SET a 2 => +OK");
    assert!(server.stop().success());
    server.restart();
    server.client().check("INCR a", ":3");
    server.restart();
    server.client().check("GET a", "3");
}

#[test]
fn a_shutdown_completes_a_journal_that_was_being_switched_on() {
    let mut server = Server::rutile().args(&["--rdb-key-save-delay", "100000000"]).start();
    server.client().script("SET a 1 => +OK\n CONFIG SET appendonly yes => +OK\n SET b 2 => +OK");
    assert!(server.stop().success());
    server.respawn(&["--appendonly", "yes"]);
    server.wait_ready();
    server.client().check("MGET a b", "[1, 2]");
}

#[test]
fn debug_reloads_either_file_and_the_journal_goes_on() {
    let mut server = Server::rutile().persistent().args(&["--enable-debug-command", "yes"]).start();
    let mut client = server.client();
    fill(&mut client);
    client.ok("DEBUG POPULATE 50");
    let expected = contents(&server);
    for command in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        let replies = client.pipeline(["RENAME text moved", command, "RENAME moved text"]);
        assert!(replies.iter().all(|reply| reply.matches("+OK")));
        assert_contents(&server, &expected);
    }
    server.restart();
    assert_contents(&server, &expected);
    server.client().script(
        "SAVE => +OK
         SET later v => +OK
         DEBUG RELOAD NOSAVE => +OK
         WAITAOF 1 0 0 => [:1, :0]",
    );
    server.restart();
    assert_contents(&server, &expected);
}

#[test]
fn functions_survive_in_the_journal_and_in_its_base() {
    let library = |name: &str| {
        format!("#!lua name={name}\nredis.register_function('{name}', function() return 7 end)")
    };
    let mut server = Server::rutile().persistent().start();
    let mut client = server.client();
    for name in ["kept", "deleted"] {
        client.ok(["FUNCTION", "LOAD", &library(name)]);
    }
    client.ok("BGREWRITEAOF");
    wait_for_jobs(&mut client);
    client.ok(["FUNCTION", "LOAD", &library("added")]);
    client.ok("FUNCTION DELETE deleted");
    client.ok([
        "EVAL",
        "redis.call('set', 'x', redis.call('time')[2]); redis.call('rename', 'x', 'y')",
        "0",
    ]);
    let expected = contents(&server);
    server.restart();
    assert_contents(&server, &expected);
    assert!(run_check(&server, &["appendonlydir", "--to-rdb", "out.rdb"]).0);
    let converted = Server::rutile()
        .file("dump.rdb", std::fs::read(server.dir().join("out.rdb")).unwrap())
        .start();
    for server in [server, converted] {
        server.client().script(
            "FCALL kept 0 => :7\n FCALL added 0 => :7\n FCALL deleted 0 => -ERR Function not found",
        );
    }
}

#[test]
fn waitaof_waits_for_a_sync() {
    let server = Server::rutile().persistent().start();
    let mut client = server.client();
    client.script(
        "SET a 1 => +OK
         WAITAOF 1 0 0 => [:1, :0]
         WAITAOF 1 1 10 => [:1, :0]
         WAITAOF 2 0 0 => -ERR value is out of range, value must between 0 and 1
         CONFIG SET appendfsync always => +OK
         SET a 2 => +OK
         WAITAOF 0 0 0 => [:1, :0]
         CONFIG SET appendfsync no => +OK
         SET a 3 => +OK
         WAITAOF 1 0 10 => [:0, :0]",
    );
    client.send("WAITAOF 1 0 0");
    client.expect_silence();
    server.client().ok("CONFIG SET appendonly no");
    client.expect("-ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");
}

fn limit_file_size(server: &Server, bytes: Option<u64>) {
    prlimit(
        Pid::from_raw(server.pid() as i32),
        Resource::Fsize,
        Rlimit { current: bytes, maximum: None },
    )
    .unwrap();
}

/// Several clients write until they are refused. Returns the keys that were confirmed.
fn write_until_refused(server: &Server, prefix: &str) -> Vec<String> {
    let write = |writer: usize| {
        let mut client = server.client();
        let keys = (0..10_000).map(|i| format!("{prefix}:{writer}:{i}"));
        Vec::from_iter(keys.take_while(|key| {
            let reply = client.call(["SET", key, &"v".repeat(200)]);
            assert!(
                !reply.is_error()
                    || reply.matches("-MISCONF Errors writing to the AOF file: File too large")
            );
            !reply.is_error()
        }))
    };
    std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|w| scope.spawn(move || write(w))).map(|t| t.join().unwrap()).concat()
    })
}

#[test]
fn a_shutdown_replaces_a_journal_that_cannot_be_written() {
    let mut server = Server::rutile().persistent().start();
    limit_file_size(&server, Some(20_000));
    let keys = write_until_refused(&server, "key");
    // The snapshot and the new base are compressed, so they fit where the segments do not.
    assert!(server.stop().success());
    server.restart();
    let count = keys.len();
    server.client().check([vec!["EXISTS".to_owned()], keys].concat(), &format!(":{count}"));
}

#[test]
fn a_full_disk_refuses_writes_loses_none_that_were_confirmed_and_recovers() {
    for policy in ["everysec", "always"] {
        let mut server = Server::rutile().persistent().args(&["--appendfsync", policy]).start();
        limit_file_size(&server, Some(20_000));
        let mut keys = write_until_refused(&server, "first");
        let mut client = server.client();
        client.check(["EXISTS", &keys[0]], ":1");
        assert_eq!(client.info("aof_last_write_status"), "err");
        limit_file_size(&server, Some(40_000));
        wait_until("writes are accepted", || !client.call("SET again 1").is_error());
        keys.extend(write_until_refused(&server, "second"));
        server.restart();
        let count = keys.len();
        server.client().check([vec!["EXISTS".to_owned()], keys].concat(), &format!(":{count}"));
    }
}

#[test]
fn a_pop_that_the_journal_lacks_is_not_confirmed_but_a_woken_read_is() {
    for policy in ["everysec", "always"] {
        let server = Server::rutile().persistent().args(&["--appendfsync", policy]).start();
        let [mut popper, mut reader, mut client] = [(); 3].map(|()| server.client());
        popper.send("BLPOP list 0");
        reader.send("XREAD BLOCK 0 STREAMS stream 0");
        wait_until("both wait", || client.info_int("blocked_clients") == 2);
        limit_file_size(&server, Some(20_000));
        let push = format!("RPUSH list {}", "v".repeat(30_000));
        let replies = client.pipeline(["MULTI", &push, "XADD stream 1 f v", "EXEC"]);
        assert!(replies[3].matches("-MISCONF..."));
        popper.expect("-MISCONF...");
        reader.expect("[[stream, [[1-0, [f, v]]]]]");
    }
}

#[test]
fn a_server_that_cannot_write_its_journal_starts_serves_reads_and_recovers() {
    for appendonly in ["yes", "no"] {
        let mut server = Server::rutile().persistent().args(&["--appendonly", appendonly]).start();
        server.client().script("SET a 1 => +OK\n SAVE => +OK");
        server.kill();
        // No manifest can be written while a directory has its draft's name.
        let obstacle = server.dir().join("appendonlydir/appendonly.aof.rutile.manifest.tmp");
        std::fs::create_dir_all(&obstacle).unwrap();
        for is_last in [false, true] {
            server.respawn(&["--appendonly", "yes"]);
            server.wait_ready();
            let mut client = server.client();
            client.script("GET a => 1\n INCR a => -MISCONF Errors writing to the AOF file: ...");
            assert_eq!(client.info("aof_last_write_status"), "err");
            assert!(is_last || server.stop().success());
        }
        std::fs::remove_dir(obstacle).unwrap();
        let mut client = server.client();
        wait_until("writes are accepted", || !client.call("INCR a").is_error());
        server.restart();
        server.client().check("GET a", "2");
    }
}

#[test]
fn writes_in_one_pipeline_with_shutdown_are_kept() {
    let mut server = Server::rutile().persistent().start();
    server.client().send_all(["SELECT 1", "SET a 1", "SHUTDOWN"]);
    assert!(server.wait_exit().success());
    server.restart();
    server.client().script("SELECT 1 => +OK \n GET a => 1");
}
