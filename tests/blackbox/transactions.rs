//! MULTI, EXEC and WATCH.

use crate::support::*;

#[test]
fn an_error_while_running_rolls_nothing_back() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        server.client().script(&format!(
            "MULTI => +OK
             SET {a} text => +QUEUED
             INCR {a} => +QUEUED
             RENAME {a} {b} => +QUEUED
             INCR {c} => +QUEUED
             MGET {a} {b} {c} => +QUEUED
             DBSIZE => +QUEUED
             EXEC => [+OK, -ERR value is not an integer..., +OK, :1, [nil, text, 1], :2]"
        ));
    });
}

#[test]
fn an_error_while_queueing_discards_everything() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for refused in ["NOSUCHCOMMAND", "GET", "OBJECT NOSUCH k"] {
            let replies =
                client.pipeline(["MULTI", "SET a 1", refused, "SET b 1", "EXEC", "DBSIZE"]);
            let expected = "[+OK, +QUEUED, -ERR ..., +QUEUED, -EXECABORT ..., :0]";
            assert!(Value::Array(replies.clone()).matches(expected), "{replies:?}");
        }
    });
}

#[test]
fn misplaced_transaction_commands_are_refused() {
    run_on_all_configs(|server| {
        server.client().script(
            "EXEC => -ERR EXEC without MULTI
             DISCARD => -ERR DISCARD without MULTI
             MULTI => +OK
             MULTI => -ERR MULTI calls can not be nested
             WATCH k => -ERR WATCH inside MULTI is not allowed
             EXEC => []
             MULTI => +OK
             SET k v => +QUEUED
             RESET => +RESET
             GET k => nil",
        );
    });
}

#[test]
fn select_inside_a_transaction_applies_from_there_on() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let commands = ["MULTI", "SET k zero", "SELECT 1", "SET k one", "EXEC", "GET k"];
        assert_eq!(client.pipeline(commands)[5].text(), "one");
        server.client().check("GET k", "zero");
    });
}

/// Whether a transaction runs after `interference` comes between its WATCH and its EXEC.
fn runs_after(server: &Server, interference: impl FnOnce(&mut Client, &str, &str)) -> bool {
    let [watched, other] = server.keys();
    let (mut watcher, mut meddler) = (server.client(), server.client());
    meddler.pipeline(["FLUSHALL", &format!("MSET {watched} 1 {other} 1")]);
    watcher.check(format!("WATCH missing {watched}"), "+OK");
    interference(&mut meddler, &watched, &other);
    let replies = watcher.pipeline(["MULTI", &format!("SET {other}:done 1"), "EXEC"]);
    let ran = !replies[2].is_nil();
    watcher.check(format!("EXISTS {other}:done"), if ran { ":1" } else { ":0" });
    ran
}

#[test]
fn watch_sees_every_kind_of_write_and_nothing_else() {
    let writes = "SET $w 1; DEL $w; EXPIRE $w 1000; RENAME $o $w; RENAME $w $o; COPY $o $w REPLACE; \
                  MOVE $w 1; MSET $o 2 $w 2; SET missing 1; FLUSHDB; FLUSHALL; SWAPDB 0 1";
    let others =
        "GET $w; SET $o 2; SET $w 2 NX; DEL missing; PERSIST $w; COPY $w $w DB 1; SWAPDB 1 2";
    run_on_all_configs(|server| {
        for (commands, should_run) in [(writes, false), (others, true)] {
            for command in commands.split("; ") {
                let ran = runs_after(server, |meddler, watched, other| {
                    meddler.ok(command.replace("$w", watched).replace("$o", other));
                });
                assert_eq!(ran, should_run, "after {command}");
            }
        }
    });
}

#[test]
fn watch_sees_a_key_that_came_and_went() {
    run_on_all_configs(|server| {
        assert!(!runs_after(server, |meddler, _, _| {
            meddler.pipeline(["SET missing 1", "DEL missing"]);
        }));
    });
}

#[test]
fn watch_sees_an_expiry() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        // On a slow machine the key may be gone before WATCH: EXISTS tells.
        wait_until("a live key is watched", || {
            client.pipeline(["UNWATCH", "SET k v PX 40", "WATCH k", "EXISTS k"])[3].int() == 1
        });
        std::thread::sleep(std::time::Duration::from_millis(45));
        client.script("MULTI => +OK\n PING => +QUEUED\n EXEC => *nil");
    });
}

#[test]
fn exec_discard_and_unwatch_end_the_watch() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for ending in [&["MULTI", "EXEC"][..], &["MULTI", "DISCARD"], &["UNWATCH"], &["RESET"]] {
            let before = ["WATCH k", "INCR k"].iter().chain(ending);
            let replies = client.pipeline(before.chain(&["INCR k", "MULTI", "PING", "EXEC"]));
            assert!(replies.last().unwrap().matches("[+PONG]"), "{ending:?}: {replies:?}");
        }
    });
}

#[test]
fn the_clock_stands_still_inside_a_transaction() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let mut commands = vec!["MULTI".into(), format!("SET {a} v PX 1")];
        commands.extend((0..5000).map(|n| format!("SET filler{n} v")));
        commands.extend([format!("COPY {a} {b}"), format!("MGET {a} {b}"), "EXEC".into()]);
        let replies = server.client().pipeline(commands);
        assert!(replies.last().unwrap().items().last().unwrap().matches("[v, v]"));
    });
}

#[test]
fn a_transaction_left_open_by_a_closed_connection_does_nothing() {
    run_on_all_configs(|server| {
        server.client().pipeline(["WATCH k", "MULTI", "SET k v"]);
        let mut client = server.client();
        wait_until("the connection is gone", || client.info_int("connected_clients") == 1);
        client.check("GET k", "nil");
    });
}

#[test]
fn queued_commands_count_towards_the_query_buffer_limit() {
    run_on_all_configs_with(&["--client-query-buffer-limit", "1mb"], |server| {
        let (mut client, set) = (server.client(), format!("SET a {}", "x".repeat(100_000)));
        client.check("MULTI", "+OK");
        (0..10).for_each(|_| client.check(set.as_str(), "+QUEUED"));
        assert!(client.try_call(set.as_str()).is_err());
        assert_eq!(server.client().info_int("client_query_buffer_limit_disconnections"), 1);
    });
}
