//! Stream commands. Waiting for entries is in `blocking.rs`.

use crate::support::*;

/// Entries 1-0 to `count`-0 in the stream `s`, and a group `g` that has read none.
fn fill(client: &mut Client, count: usize, value: &str) {
    client.ok("XGROUP CREATE s g 0 MKSTREAM");
    client.pipeline((1..=count).map(|ms| format!("XADD s {ms} f {value}")));
}

#[test]
fn ids_only_rise() {
    run_on_all_configs(|server| {
        server.client().script(
            "XADD s NOMKSTREAM * a 1 => nil
             XADD s 0 a 1 => -ERR The ID specified in XADD must be greater than 0-0
             EXISTS s => :0
             XADD s 0-* a 1 => 0-1
             XADD s 9000000000000-18446744073709551615 a 1 b 2 => 9000000000000-18446744073709551615
             XADD s 9000000000000-* a 1 => -ERR The ID specified in XADD is equal or smaller...
             XADD s * c '' => 9000000000001-0
             XREVRANGE s + (0-1 => [[9000000000001-0, [c, '']], [9000000000000-18446744073709551615, [a, 1, b, 2]]]
             XREAD STREAMS s + => [[s, [[9000000000001-0, [c, '']]]]]
             XRANGE s - + COUNT 0 => *nil
             XTRIM s MAXLEN 0 => :3
             EXISTS s => :1
             XSETID s 18446744073709551615-18446744073709551615 => +OK
             XADD s * a 1 => -ERR The stream has exhausted the last possible ID...",
        );
    });
}

#[test]
fn approximate_trimming_removes_whole_nodes() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, 450, "v");
        client.script(
            "XTRIM s MAXLEN ~ 351 => :0
             XTRIM s MAXLEN ~ 0 LIMIT 199 => :100
             XDEL s 150 => :1
             XTRIM s MINID ~ 350 => :199
             XTRIM s MAXLEN 120 => :30
             XTRIM s MAXLEN ~ 1 => :70
             DEL s => :1",
        );
        fill(&mut client, 100, &"v".repeat(100));
        client.script("XTRIM s MAXLEN ~ 50 => :36\n DEL s => :1");
        // With its successor deleted, a node that still has room is filled further.
        fill(&mut client, 1, "v");
        client.ok(["XADD", "s", "2", "f", &"v".repeat(5000)]);
        client.script("XDEL s 2 => :1\n XADD s 3 f v => 3-0\n XTRIM s MAXLEN ~ 1 => :0");
        // A node whose last entry was deleted outlives the others.
        client.script("XDEL s 3 => :1\n XTRIM s MINID 3 => :1\n XINFO STREAM s => [length, :0, radix-tree-keys, :1, ...");
        let dump = client.call("DUMP s");
        client.check([&b"RESTORE"[..], b"copy", b"0", dump.bytes()], "+OK");
    });
}

#[test]
fn groups_deliver_claim_and_release() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, 4, "v");
        client.script(
            "XREADGROUP GROUP g streams COUNT 3 STREAMS s > => [[s, [[1-0, [f, v]], [2-0, [f, v]], [3-0, [f, v]]]]]
             XINFO GROUPS s => [[name, g, consumers, :1, pending, :3, last-delivered-id, 3-0, entries-read, :3, lag, :1]]
             XDEL s 1 => :1
             XREADGROUP GROUP g streams COUNT 2 STREAMS s 0 => [[s, [[1-0, *nil], [2-0, [f, v]]]]]
             XCLAIM s g b 100000 2 => []
             XAUTOCLAIM s g b 0 - COUNT 2 JUSTID => [3-0, [2-0], [1-0]]
             XPENDING s g => [:2, 2-0, 3-0, [[b, 1], [streams, 1]]]
             XNACK s g SILENT IDS 2 2 4 => :1
             XPENDING s g - + 1 => [[2-0, '', :-1, :1]]
             XREADGROUP GROUP g c CLAIM 100000 STREAMS s > => [[s, [[2-0, [f, v], :..., :1], [4-0, [f, v], :0, :0]]]]
             XACK s g 2 2 9 => :1
             XGROUP DELCONSUMER s g c => :1
             XPENDING s g => [:1, 3-0, 3-0, [[streams, 1]]]",
        );
        server.resp3_client().check("XREADGROUP GROUP g c STREAMS s 0", "{s: []}");
    });
}

#[test]
fn deletion_heeds_references() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        fill(&mut client, 5, "v");
        client.ok("XGROUP CREATE s h 2");
        client.ok("XREADGROUP GROUP g c COUNT 4 STREAMS s >");
        client.script(
            "XACKDEL s g ACKED IDS 3 1 3 5 => [:1, :2, :-1]
             XDELEX s ACKED IDS 2 2 1 => [:2, :-1]
             XDELEX s DELREF IDS 1 4 => [:1]
             XGROUP DESTROY s h => :1
             XTRIM s MAXLEN 0 ACKED => :1
             XRANGE s - + => [[2-0, [f, v]], [5-0, [f, v]]]
             XTRIM s MAXLEN 0 DELREF => :2
             XPENDING s g => [:0, nil, nil, *nil]",
        );
    });
}

#[test]
fn a_repeated_message_is_added_once() {
    run_on_all_configs(|server| {
        server.client().script(
            "XADD s 9000000000000 a 1 => 9000000000000-0
             XCFGSET s IDMP-MAXSIZE 2 => +OK
             XIDMPRECORD s p first 9000000000000 => +OK
             XADD s IDMP p first * a 2 => 9000000000000-0
             XADD s IDMP q first * a 2 => 9000000000000-1
             XADD s IDMPAUTO p * a 1 b 2 => 9000000000000-2
             XADD s IDMPAUTO p * b 2 a 1 => 9000000000000-2
             XADD s IDMPAUTO p * a 2 b 1 => 9000000000000-3
             XADD s IDMP p first * a 2 => 9000000000000-4
             XINFO STREAM s => [length, :5, ...pids-tracked, :2, iids-tracked, :3, iids-added, :5, iids-duplicates, :2, ...]",
        );
        // IDMPAUTO names a message as Redis does, so a snapshot from either server works.
        let name = b"0t4>\x00W\x91\xa0\xcch4\xf9\xca-\x02\xd2";
        let mut client = server.client();
        client.ok([&b"XIDMPRECORD"[..], b"s", b"r", name, b"9000000000000"]);
        client.check("XADD s IDMPAUTO r * ab cde x 12", "9000000000000-0");
    });
}

/// A command whose result depends on the clock, on where nodes are cut, or on the groups' state.
fn random_command(rng: &mut fastrand::Rng, ids: &[String]) -> String {
    let mut pick = |words: &[&str]| words[rng.usize(..words.len())].to_owned();
    let recent: Vec<_> = ids.iter().rev().take(20).map(String::as_str).collect();
    let (id, group, consumer) = (pick(&recent), pick(&["g", "h"]), pick(&["a", "b", "c"]));
    let references = pick(&["KEEPREF", "DELREF", "ACKED", "ACKED"]);
    let trim = pick(&["MAXLEN ~ 30", "MAXLEN 40", "MAXLEN ~ 25 LIMIT 8", &format!("MINID ~ {id}")]);
    let (read, count) = (pick(&["", "NOACK", "CLAIM 0"]), pick(&["1", "4"]));
    pick(&[
        "XADD s * f v",
        "XADD s * f w",
        &format!("XADD s IDMP p {id} * f v"),
        &format!("XADD s {references} {trim} * f v"),
        &format!("XTRIM s {trim} {references}"),
        &format!("XDELEX s {references} IDS 1 {id}"),
        &format!("XACKDEL s {group} {references} IDS 1 {id}"),
        &format!("XREADGROUP GROUP {group} {consumer} COUNT {count} {read} STREAMS s >"),
        &format!("XREADGROUP GROUP {group} {consumer} COUNT {count} STREAMS s 0"),
        &format!("XCLAIM s {group} {consumer} 0 {id} IDLE 5000 FORCE"),
        &format!("XAUTOCLAIM s {group} {consumer} 1 - COUNT {count}"),
        &format!("XNACK s {group} SILENT IDS 1 {id}"),
    ])
}

#[test]
fn the_journal_rebuilds_the_same_stream_with_other_nodes() {
    let state = |client: &mut Client| {
        let info = client.call("XINFO STREAM s FULL COUNT 0");
        let fields = ["entries", "entries-added", "max-deleted-entry-id", "iids-tracked"];
        let mut state = fields.map(|name| info.field(name)).to_vec();
        state.extend(info.field("groups").items().iter().map(|group| group.field("pending")));
        state.push(client.call("XINFO GROUPS s"));
        state
    };
    let options = ["--appendonly", "yes", "--stream-node-max-entries", "4"];
    let mut server = Server::rutile().args(&options).start();
    let (mut rng, mut ids) = (fastrand::Rng::with_seed(1), vec!["1-0".to_owned()]);
    server.client().pipeline(["g", "h"].map(|name| format!("XGROUP CREATE s {name} 0 MKSTREAM")));
    for node_entries in ["7", "100", "3"] {
        let mut client = server.client();
        for _ in 0..400 {
            if let added @ Value::Bulk(_) = client.ok(random_command(&mut rng, &ids)) {
                ids.push(added.text());
            }
        }
        let before = state(&mut client);
        server.kill();
        server.respawn(&["--stream-node-max-entries", node_entries]);
        server.wait_ready();
        assert_eq!(state(&mut server.client()), before);
    }
}
