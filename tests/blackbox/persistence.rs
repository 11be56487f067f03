//! Snapshots, the journal and recovery, through restarts, kills, damaged files and full disks.

mod crashes;
mod files;
mod journal;
mod peers;
mod snapshots;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command as Process, Stdio};

use crate::support::*;

/// Far enough ahead never to pass.
const LATER_MS: &str = "4102444800000";

/// Values of every type that both peers have, small and large, over two databases.
fn fill(client: &mut Client) {
    let long = "abcdefgh".repeat(3000);
    let mut commands: Vec<String> = [
        "SET text hello",
        "SET number -70000",
        "SET empty ''",
        "SET binary \"\\x00\\xff\\r\\n\"",
        "RPUSH list a 1 -5000 b",
        "SADD integers 3 1 70000",
        "SADD members b 3 1 a",
        "SREM members b",
        "ZADD scores 1.5 a -inf b 3 c",
        "HSET hash f v n 12",
        "PFADD counter a b c",
        "XADD blank 5-5 f v",
        "XDEL blank 5-5",
    ]
    .map(str::to_owned)
    .into();
    commands.extend([
        format!("SET long {long}"),
        format!("SET expiring v PXAT {LATER_MS}"),
        format!("RPUSH big-list {long}"),
    ]);
    for i in 1..700 {
        commands.extend([
            format!("RPUSH big-list item-{i} {i}"),
            format!("SADD big-set member-{i}"),
            format!("ZADD big-scores {i}.25 member-{i}"),
            format!("HSET big-hash field-{i} {}", &long[..i % 100 + 1]),
            format!(
                "XADD stream {i}-{} {} {i}",
                i % 3,
                if i % 50 == 0 { "other" } else { "field" }
            ),
        ]);
    }
    let rest = [
        "XDEL stream 7-1 101-2",
        "XGROUP CREATE stream readers 0",
        "XREADGROUP GROUP readers alice COUNT 5 STREAMS stream >",
        "XGROUP CREATECONSUMER stream readers bob",
        "XACK stream readers 2-2",
        "SELECT 9",
        "SET elsewhere v",
        "SELECT 0",
    ];
    commands.extend(rest.map(str::to_owned));
    assert!(!client.pipeline(&commands).iter().any(Value::is_error));
}

/// All that a client can read of databases 0 and 9, in a form that every server agrees on.
fn contents(server: &Server) -> BTreeMap<String, String> {
    let (mut client, mut all) = (server.client(), BTreeMap::new());
    for db in ["0", "9"] {
        client.ok(["SELECT", db]);
        for key in client.ok("KEYS *").texts() {
            let kind = client.ok(["TYPE", &key]).text();
            let mut read = |command: &str| client.ok(command.replace("KEY", &key));
            let value = match kind.as_str() {
                "string" => read("GET KEY").to_string(),
                "list" => read("LRANGE KEY 0 -1").to_string(),
                "set" => read("SMEMBERS KEY").sorted().to_string(),
                "zset" => read("ZRANGE KEY 0 -1 WITHSCORES").to_string(),
                "hash" => {
                    let pairs = read("HGETALL KEY").pairs().into_iter();
                    format!(
                        "{:?}",
                        pairs.map(|(f, v)| (f.text(), v.text())).collect::<BTreeMap<_, _>>()
                    )
                }
                "stream" => {
                    let info = read("XINFO STREAM KEY");
                    let counters = ["last-generated-id", "max-deleted-entry-id", "entries-added"]
                        .map(|f| info.field(f).to_string());
                    format!("{} {counters:?} {}", read("XRANGE KEY - +"), read("XINFO GROUPS KEY"))
                }
                _ => read("BF.INFO KEY").to_string(),
            };
            all.insert(format!("{db} {key}"), format!("{} {value}", read("PEXPIRETIME KEY")));
        }
    }
    all
}

#[track_caller]
fn assert_contents(server: &Server, expected: &BTreeMap<String, String>) {
    let found = contents(server);
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    for (key, value) in expected {
        assert!(found[key] == *value, "{key}: {:.300} is not {value:.300}", found[key]);
    }
}

fn wait_for_jobs(client: &mut Client) {
    let fields = ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"];
    wait_until("background jobs have ended", || {
        let info = client.ok("INFO persistence").text();
        fields.iter().all(|field| info.contains(&format!("{field}:0")))
    });
}

/// The files in the journal's directory whose names end with `suffix`, in order of name.
fn journal_files(server: &Server, suffix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(server.dir().join("appendonlydir")).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_str().unwrap().ends_with(suffix));
    paths.sort();
    paths
}

fn edit_file(path: &std::path::Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    edit(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}

fn snapshot_of(server: &Server) -> Vec<u8> {
    server.client().check("SAVE", "+OK");
    std::fs::read(server.dir().join("dump.rdb")).unwrap()
}

/// Asserts that the process ends in failure, having logged all of `words`.
#[track_caller]
fn assert_refuses_to_start(server: &mut Server, words: &[&str]) {
    assert_eq!(server.wait_exit().code(), Some(1));
    let log = server.log();
    let refusal = log.lines().rfind(|line| line.contains("Cannot start")).unwrap();
    words.iter().for_each(|word| assert!(refusal.contains(word), "{word:?} is not in {refusal:?}"));
}

/// Runs `rutile check` in the server's directory: whether it succeeded, and all that it printed.
fn run_check(server: &Server, args: &[&str]) -> (bool, String) {
    let mut process = Process::new(env!("CARGO_BIN_EXE_rutile"));
    let output = process
        .arg("check")
        .args(args)
        .current_dir(server.dir())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Copies every key with DUMP and RESTORE, and asserts that the two then hold the same.
fn copy_by_payloads(source: &Server, target: &Server) {
    let (mut from, mut to) = (source.client(), target.client());
    for db in ["0", "9"] {
        from.ok(["SELECT", db]);
        to.ok(["SELECT", db]);
        for key in from.ok("KEYS *").texts() {
            let (payload, time) =
                (from.ok(["DUMP", &key]), from.ok(["PEXPIRETIME", &key]).int().max(0).to_string());
            to.check(
                [
                    b"RESTORE",
                    key.as_bytes(),
                    time.as_bytes(),
                    payload.bytes(),
                    b"ABSTTL",
                    b"REPLACE",
                ],
                "+OK",
            );
        }
    }
    assert_contents(target, &contents(source));
}
