//! Files and payloads, to and from stock Redis and Valkey.

use super::*;

#[test]
#[ignore = "needs stock Redis and Valkey"]
fn snapshots_and_payloads_go_both_ways() {
    for peer in [Server::redis, Server::valkey] {
        let theirs = peer().start();
        fill(&mut theirs.client());
        let expected = contents(&theirs);
        let ours = Server::rutile().file("dump.rdb", snapshot_of(&theirs)).start();
        assert_contents(&ours, &expected);
        let snapshot = snapshot_of(&ours);
        assert!(snapshot.starts_with(b"REDIS0011"));
        assert_contents(&peer().file("dump.rdb", snapshot).start(), &expected);
        let mut checker = Process::new(peer_program("redis-check-rdb"));
        assert!(checker.arg(ours.dir().join("dump.rdb")).output().unwrap().status.success());
        copy_by_payloads(&theirs, &Server::rutile().start());
        copy_by_payloads(&ours, &peer().start());
    }
}

#[test]
#[ignore = "needs stock Redis and Valkey"]
fn field_expiry_comes_from_both_and_goes_back_to_redis() {
    for peer in [Server::redis, Server::valkey] {
        let theirs = peer().start();
        fill(&mut theirs.client());
        let fields = ["hash FIELDS 2 n missing", "big-hash FIELDS 2 field-9 field-8"];
        for fields in fields {
            theirs
                .client()
                .ok(format!("HPEXPIREAT {}", fields.replacen(' ', &format!(" {LATER_MS} "), 1)));
        }
        let deadlines = |server: &Server| {
            fields.map(|f| server.client().ok(format!("HPEXPIRETIME {f}")).to_string())
        };
        let ours = Server::rutile().file("dump.rdb", snapshot_of(&theirs)).start();
        let snapshot = snapshot_of(&ours);
        assert!(snapshot.starts_with(b"REDIS0012"));
        assert_eq!(deadlines(&ours), deadlines(&theirs));
        assert_eq!(
            deadlines(&Server::redis().file("dump.rdb", snapshot).start()),
            deadlines(&theirs)
        );
    }
}

#[test]
#[ignore = "needs stock Redis"]
fn released_entries_and_producers_go_both_ways() {
    let theirs = Server::redis().start();
    fill(&mut theirs.client());
    for command in [
        "XNACK stream readers FAIL IDS 2 4-1 1-1",
        "XCFGSET stream IDMP-DURATION 9000",
        "XADD stream IDMP p i * f v",
    ] {
        theirs.client().ok(command);
    }
    let state = |server: &Server| {
        let info = server.client().ok("XINFO STREAM stream FULL");
        ["groups", "idmp-duration", "iids-tracked", "iids-added", "radix-tree-keys"]
            .map(|field| info.field(field).to_string())
    };
    let ours = Server::rutile().file("dump.rdb", snapshot_of(&theirs)).start();
    assert_eq!(state(&ours), state(&theirs));
    assert_eq!(
        state(&Server::redis().file("dump.rdb", snapshot_of(&ours)).start()),
        state(&theirs)
    );
}

#[test]
#[ignore = "needs stock Redis and Valkey"]
fn their_append_only_files_load_with_or_without_a_preamble() {
    for (peer, preamble) in [
        (Server::redis as fn() -> ServerBuilder, "yes"),
        (Server::redis, "no"),
        (Server::valkey, "yes"),
    ] {
        let mut theirs = peer()
            .args(&[
                "--appendonly",
                "yes",
                "--aof-use-rdb-preamble",
                preamble,
                "--aof-timestamp-enabled",
                "yes",
            ])
            .start();
        let mut client = theirs.client();
        fill(&mut client);
        client.ok("BGREWRITEAOF");
        wait_for_jobs(&mut client);
        client.pipeline([
            "MULTI",
            "SPOP big-set 3",
            "RENAME text moved",
            "EXEC",
            "XREADGROUP GROUP readers bob COUNT 2 STREAMS stream >",
        ]);
        let expected = contents(&theirs);
        assert!(theirs.stop().success());
        let mut ours = Server::rutile()
            .args(&["--appendonly", "yes", "--dir", theirs.dir().to_str().unwrap()])
            .start();
        assert_contents(&ours, &expected);
        ours.restart();
        assert_contents(&ours, &expected);
        ours.kill();
        theirs.restart();
        assert_contents(&theirs, &expected);
    }
}
