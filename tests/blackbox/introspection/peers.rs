//! What has to agree with stock Redis.

use super::WITH_DEBUG;
use crate::support::*;

/// An entry of COMMAND INFO, without its subcommands and the notes on its keys.
fn comparable(entry: &Value) -> Vec<String> {
    let Value::Array(entry) = entry else { return Vec::new() };
    let [fields @ .., specs, _] = &entry[..] else { panic!("an entry has ten parts") };
    let parts = ["flags", "begin_search", "find_keys"];
    let specs = specs.items().iter().flat_map(|spec| parts.map(|part| spec.field(part)));
    fields.iter().cloned().chain(specs).map(|field| field.to_string()).collect()
}

#[test]
#[ignore = "needs stock Redis"]
fn every_command_is_declared_as_in_redis() {
    let (ours, theirs) = (Server::rutile().start(), Server::redis().start());
    let (mut ours, mut theirs) = (ours.resp3_client(), theirs.resp3_client());
    let (mut compared, mut differences) = (0, Vec::new());
    for name in ours.ok("COMMAND LIST").texts() {
        let [our, their] = [&mut ours, &mut theirs]
            .map(|client| comparable(&client.ok(["COMMAND", "INFO", &name]).items()[0]));
        // Some are Rutile's own, or in a module of Redis's.
        compared += usize::from(!their.is_empty());
        if !their.is_empty() && our != their {
            differences.push(format!("  ours: {}\ntheirs: {}", our.join(" "), their.join(" ")));
        }
    }
    assert!(compared > 300 && differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs stock Redis"]
fn the_same_data_has_the_same_digest() {
    let digests = [Server::rutile().shards(4), Server::redis()].map(|launch| {
        let server = launch.args(WITH_DEBUG).start();
        let mut client = server.client();
        for (db, size) in [(0, 3), (7, 600)] {
            client.ok(format!("SELECT {db}"));
            client.pipeline((0..size).flat_map(|n| {
                [
                    format!("SET string{n} {n} EX 1000"),
                    format!("RPUSH list {n} x{n}"),
                    format!("SADD numbers {n}"),
                    format!("SADD words x{n}"),
                    format!("ZADD scores {n}e9 a{n} -0.{n} b{n}"),
                    format!("HSET hash f{n} {n}"),
                    format!("XADD stream {n}-1 f {n} g x"),
                ]
            }));
            client.ok("HEXPIRE hash 1000 FIELDS 1 f1");
        }
        let values =
            client.ok("DEBUG DIGEST-VALUE string1 list numbers words scores hash stream nope");
        (values, client.ok("DEBUG DIGEST"))
    });
    assert_eq!(digests[0], digests[1]);
}
