//! Seeing inside: INFO, CLIENT, COMMAND, DEBUG, SLOWLOG, LATENCY and the metrics endpoint.

mod clients;
mod counters;
mod metrics;
mod peers;
mod slow;

use crate::support::*;

const WITH_DEBUG: &[&str] = &["--enable-debug-command", "yes"];

/// The value of `name` among the `name=value` pairs of a line of INFO or CLIENT LIST.
#[track_caller]
fn part(line: &str, name: &str) -> String {
    let value =
        line.split([',', ' ', '\n']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {line}")).to_owned()
}

#[test]
fn command_finds_keys_and_lists_commands() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.script(
            "COMMAND GETKEYS MSET a 1 b 2 => [a, b]
             COMMAND GETKEYS EVAL x 2 a b c => [a, b]
             COMMAND GETKEYS EVAL x 0 => []
             COMMAND GETKEYS XREAD COUNT 1 STREAMS a b 0 0 => [a, b]
             COMMAND GETKEYS SORT a STORE b STORE c => [a, c]
             COMMAND GETKEYS OBJECT ENCODING a => [a]
             COMMAND GETKEYSANDFLAGS RENAME a b => [[a, [+RW, +access, +delete]], [b, [+OW, +update]]]
             COMMAND GETKEYS ZUNION 9223372036854775807 a => -ERR Invalid arguments specified for command
             COMMAND GETKEYS GET => -ERR Invalid number of arguments specified for command
             COMMAND GETKEYS PING => -ERR The command has no key arguments
             COMMAND GETKEYS NOPE a => -ERR Invalid command specified
             COMMAND LIST FILTERBY PATTERN CLIENT|GETN* => [client|getname]
             COMMAND LIST FILTERBY ACLCAT nope => []
             COMMAND INFO nope get|x => [nil, nil]",
        );
        assert_eq!(client.ok("COMMAND COUNT").int() as usize, client.ok("COMMAND").items().len());
    });
}

#[test]
fn debug_is_refused_unless_enabled() {
    let server = Server::rutile().args(&["--enable-debug-command", "no"]).start();
    server.client().check("DEBUG SLEEP 0", "-ERR DEBUG command not allowed...");
}

#[test]
fn debug_populates_describes_and_digests() {
    run_on_all_configs_with(WITH_DEBUG, |server| {
        server.client().script(
            "DEBUG DIGEST => +0000000000000000000000000000000000000000
             SET p:1 kept => +OK
             DEBUG POPULATE 3 p 9 => +OK
             MGET p:1 p:2 p:3 => [kept, 'value:2\\x00\\x00', nil]
             DEBUG POPULATE 9223372036854775807 => -ERR OOM...
             DEBUG OBJECT p:1 => +Value at:... encoding:embstr serializedlength:5 ...
             DEBUG OBJECT p:3 => -ERR no such key
             DEBUG NOPE => -ERR unknown subcommand or wrong number of arguments for 'NOPE'. Try DEBUG HELP.
             ZADD z inf a -inf b 0 c 1e17 d 3 e 1234567890123456789 f 0.1 g 100000000000 h => :8
             DEBUG DIGEST-VALUE z => [+c9f46889ab23a338b75f192fcdbd20883206059b]",
        );
    });
}

#[test]
fn info_sorts_values_by_size() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.pipeline(["MSET a '' b xx c xxx", "SETRANGE d 3000 x", "RPUSH l 1 2 3 4 5"]);
        let section = client.ok("INFO keysizes").text();
        let lines = ["db0_distrib_strings_sizes:0=1,2=2,2K=1", "db0_distrib_lists_items:4=1"];
        assert_eq!(section.lines().skip(1).collect::<Vec<_>>(), lines);
    });
}

#[test]
fn debug_moves_the_clock_and_shows_what_has_expired() {
    run_on_all_configs_with(WITH_DEBUG, |server| {
        let mut client = server.client();
        client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        let replies = client.pipeline([
            "DEBUG SET-ALLOW-ACCESS-EXPIRED 1",
            "SET k v PX 1",
            "DEBUG SLEEP 0.01",
            "GET k",
            "DEBUG SET-ALLOW-ACCESS-EXPIRED 0",
            "GET k",
        ]);
        assert!(replies[3].matches("v") && replies[5].is_nil(), "{replies:?}");
    });
}

#[test]
fn debug_reload_can_merge_a_snapshot_into_the_live_data() {
    run_on_all_configs_with(WITH_DEBUG, |server| {
        server.client().script(
            "MSET a saved b saved => +OK
             SAVE => +OK
             MSET a live c live => +OK
             DEL b => :1
             DEBUG RELOAD NOSAVE NOFLUSH MERGE => +OK
             MGET a b c => [saved, saved, live]",
        );
    });
}
