//! SLOWLOG and LATENCY.

use super::WITH_DEBUG;
use crate::support::*;

/// Oldest first.
fn logged(client: &mut Client) -> Vec<String> {
    let entries = client.ok("SLOWLOG GET -1");
    entries.items().iter().rev().map(|entry| entry.items()[3].texts().join(" ")).collect()
}

#[test]
fn at_zero_every_command_is_logged_whole_and_in_order() {
    run_on_all_configs_with(&["--slowlog-log-slower-than", "0"], |server| {
        let mut client = server.client();
        let [a, b] = server.keys();
        let mut commands = vec![
            "SLOWLOG RESET".into(),
            format!("SET {b} 1"),
            format!("GET {a}"),
            format!("GET {b}"),
        ];
        commands.extend([format!("MGET {a} {b}"), "MULTI".into(), format!("DEL {a} {b}")]);
        client.pipeline(commands.iter().map(String::as_str).chain(["EXEC"]));
        assert_eq!(logged(&mut client), commands);
    });
}

#[test]
fn entries_are_abridged_and_hold_no_secrets() {
    run_on_all_configs_with(&["--slowlog-log-slower-than", "0"], |server| {
        let (mut client, mut monitor) = (server.client(), server.client());
        monitor.ok("MONITOR");
        client.pipeline([
            "HELLO 2 AUTH default sesame",
            "ACL SETUSER u >sesame",
            "CONFIG SET masterauth sesame",
        ]);
        monitor.expect("+...\"HELLO\" \"2\" \"AUTH\" \"(redacted)\" \"(redacted)\"");
        let entries = logged(&mut client).join("\n");
        assert!(
            !entries.contains("sesame") && entries.contains("masterauth (redacted)"),
            "{entries}"
        );
        client.ok(
            "CONFIG SET slowlog-max-len 1 slowlog-entry-max-argc 3 slowlog-entry-max-string-len 4",
        );
        client.ok("SADD abcdefg x y z");
        assert_eq!(logged(&mut client), ["SADD abcd... (3 more bytes) ... (3 more arguments)"]);
    });
}

#[test]
fn a_slow_command_is_found_among_quick_ones() {
    run_on_all_configs_with(WITH_DEBUG, |server| {
        let mut client = server.client();
        client.script("CONFIG SET latency-monitor-threshold 10 => +OK\n CLIENT SETNAME me => +OK");
        client.pipeline([
            "GET a",
            "MULTI",
            "SET a 1",
            "DEBUG SLEEP 0.011",
            "GET a",
            "EXEC",
            "GET b",
        ]);
        client.check("SLOWLOG GET -1", "[...[DEBUG, SLEEP, 0.011], 127.0.0.1:..., me]...]");
        client.script(
            "LATENCY LATEST => [[command, ...]]
             LATENCY HISTORY command => [[...]]
             LATENCY GRAPH command => 'command - high ...
             LATENCY DOCTOR => ...1. command: ...
             LATENCY RESET nope command => :1
             LATENCY GRAPH command => -ERR No samples available for event 'command'",
        );
    });
}

#[test]
fn a_command_that_is_slow_only_as_a_whole_is_logged() {
    run_on_all_configs_with(&["--slowlog-log-slower-than", "1000"], |server| {
        let mut client = server.client();
        // No machine stores these in a millisecond.
        let pairs = (0..100_000).flat_map(|n| [n.to_string(), "v".into()]);
        client.ok(["MSET".into()].into_iter().chain(pairs).collect::<Vec<String>>());
        assert!(logged(&mut client).iter().any(|entry| entry.ends_with("(199970 more arguments)")));
    });
}
