//! Which time a command sees. Each test compares the server's own clock readings with each other.

use crate::support::*;

/// Uses only its declared key, so other shards run beside it.
const SLOW_SCRIPT: &str = "redis.call('get', KEYS[1]) for i = 1, 20000000 do end";

fn to_ms(time: &Value) -> i64 {
    time.items()[0].int() * 1000 + time.items()[1].int() / 1000
}

/// Returns a lower bound on when the slowest logged command ended, if it began after `start_ms`.
fn get_slow_command_end_ms(client: &mut Client, start_ms: i64) -> i64 {
    let entries = client.ok("SLOWLOG GET 128");
    start_ms + entries.items().iter().map(|entry| entry.items()[2].int() / 1000).max().unwrap() - 2
}

#[test]
fn a_ttl_counts_from_after_the_slow_commands_before_it() {
    run_on_all_configs_with(&["--enable-debug-command", "yes"], |server| {
        let [script_key, lock, other] = server.keys();
        let mut client = server.client();
        let sha = client.ok(["SCRIPT", "LOAD", SLOW_SCRIPT]).text();
        let slow_commands = [
            format!("EVALSHA {sha} 1 {script_key}"),
            "DEBUG SLEEP 0.1".into(),
            format!("LCS {{{script_key}}}a {{{script_key}}}b LEN"),
        ];
        for suffix in ["a", "b"] {
            client.ok(format!("SETRANGE {{{script_key}}}{suffix} 2000 {suffix}"));
        }
        let ttl_commands = [
            vec![format!("SET {lock} 1 PX 900000")],
            vec![format!("PEXPIRE {lock} 900000")],
            vec![
                "MULTI".into(),
                format!("PSETEX {lock} 900000 1"),
                format!("SET {other} 1"),
                "EXEC".into(),
            ],
        ];
        for (slow_command, ttl_commands) in
            slow_commands.iter().flat_map(|slow| ttl_commands.iter().map(move |ttl| (slow, ttl)))
        {
            client.script("SLOWLOG RESET => +OK\nCONFIG SET slowlog-log-slower-than 1000 => +OK");
            let start_ms = to_ms(&client.ok("TIME"));
            client.pipeline([slow_command].into_iter().chain(ttl_commands));
            let ttl_start_ms = client.ok(format!("PEXPIRETIME {lock}")).int() - 900_000;
            assert!(
                ttl_start_ms >= get_slow_command_end_ms(&mut client, start_ms),
                "{slow_command}, {ttl_commands:?}"
            );
        }
    });
}

#[test]
fn a_key_expires_during_a_script_that_is_pipelined_before_its_read() {
    run_on_all_configs(|server| {
        let [script_key, key] = server.keys();
        let mut client = server.client();
        let sha = client.ok(["SCRIPT", "LOAD", SLOW_SCRIPT]).text();
        let commands = [
            format!("SET {key} v PX 1"),
            format!("EVALSHA {sha} 1 {script_key}"),
            format!("GET {key}"),
        ];
        assert!(client.pipeline(commands)[2].is_nil());
    });
}

#[test]
fn keys_of_one_transaction_get_the_same_expiry_time_on_every_shard() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let transaction = [
            "MULTI".to_owned(),
            format!("SET {a} 1 EX 1000"),
            format!("SET {b} 1 EX 1000"),
            format!("PEXPIRETIME {a}"),
            format!("PEXPIRETIME {b}"),
            "EXEC".to_owned(),
        ];
        let replies = server.client().pipeline(transaction.iter().cycle().take(6 * 2000));
        for results in replies.iter().skip(5).step_by(6) {
            assert_eq!(results.items()[2], results.items()[3]);
        }
    });
}

#[test]
fn time_is_frozen_within_a_script_and_distinct_between_scripts() {
    const LIMITER: &str = "local time, again = redis.call('time'), redis.call('time')
        assert(time[2] == again[2])
        if redis.call('zcard', KEYS[1]) >= 100 then return 0 end
        redis.call('zadd', KEYS[1], 0, time[1] .. '.' .. time[2])
        return 1";
    run_on_all_configs(|server| {
        let replies = server.client().pipeline([["EVAL", LIMITER, "1", "window"]; 2000]);
        assert_eq!(replies.iter().map(Value::int).sum::<i64>(), 100);
    });
}

#[test]
fn commands_postponed_by_a_pause_run_before_those_sent_after_it() {
    run_on_all_configs(|server| {
        let (mut admin, mut blocked) = (server.client(), [server.client(), server.client()]);
        let ids = blocked.each_mut().map(|client| client.ok("CLIENT ID").int());
        for _ in 0..100 {
            admin.ok("CLIENT PAUSE 100000 WRITE");
            blocked.iter_mut().for_each(|client| client.send("BLPOP queue 0"));
            wait_until("both are postponed", || admin.info_int("blocked_clients") == 2);
            admin.ok("CLIENT UNPAUSE");
            ids.iter().for_each(|id| admin.check(format!("CLIENT UNBLOCK {id}"), ":1"));
            blocked.iter_mut().for_each(|client| client.expect("*nil"));
        }
    });
}
