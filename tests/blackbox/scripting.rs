//! Lua scripts and functions.

use std::thread;

use rustix::process::Signal;

use crate::support::{Client, Server, run_on_all_configs, run_on_all_configs_with, wait_until};

fn check_recorded_cases(server: &mut Server) {
    let mut client = server.client();
    let lines = include_str!("scripting/cases.txt").lines();
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    let mut wrong = Vec::new();
    for case in lines.chunks(2) {
        let sha = sha1_smol::Sha1::from(case[0]).digest().to_string();
        let reply = client.call(["EVAL", case[0], "0"]).to_string().replace(&sha, "SHA");
        if reply.trim() != case[1].trim() {
            wrong.push(format!("{}\n{}\n    {reply}", case[0], case[1]));
        }
    }
    assert!(wrong.is_empty(), "script, expected, got:\n{}", wrong.join("\n"));
}

#[test]
fn scripts_give_the_replies_recorded_from_redis() {
    check_recorded_cases(&mut Server::rutile().start());
}

#[test]
#[ignore = "needs Redis"]
fn redis_still_gives_the_recorded_replies() {
    check_recorded_cases(&mut Server::redis().start());
}

fn load_library(client: &mut Client, code: &str) {
    client.ok(["FUNCTION", "LOAD", "REPLACE", &format!("#!lua name=lib\n{code}")]);
}

#[test]
fn resp3_types_pass_both_ways() {
    run_on_all_configs(|server| {
        let script = "redis.setresp(3) redis.call('hset', 'h', 'f', 'v') redis.call('sadd', 's', 'm') \
                      redis.call('zadd', 'z', 1.5, 'm') \
                      return {redis.call('hgetall', 'h'), redis.call('smembers', 's'), \
                      redis.call('zscore', 'z', 'm'), redis.call('get', 'none') == nil, \
                      {big_number = '1'}, {verbatim_string = {format = 'txt', string = 'x'}}}";
        server
            .resp3_client()
            .check(["EVAL", script, "0"], "[{f: v}, ~[m], ,1.5, #t, (1, ='txt:x']");
        server.client().check(["EVAL", script, "0"], "[[f, v], [m], 1.5, :1, 1, x]");
    });
}

#[test]
fn a_script_keeps_its_writes_when_it_fails_and_its_database_to_itself() {
    run_on_all_configs(|server| {
        server.client().script(
            r#"
            EVAL "redis.call('select', 1) redis.call('set', 'k', 1) error('x')" 0 => -ERR user_script:1: x script: ...
            GET k => nil
            SELECT 1 => +OK
            EVAL "return redis.call('get', KEYS[1])" 1 k => 1
            MULTI => +OK
            EVAL "return redis.call('incr', KEYS[1] .. '')" 1 k => +QUEUED
            EVAL "return redis.call('blpop', 'empty', 0)" 0 => +QUEUED
            EXEC => [:2, nil]
            "#,
        );
    });
}

#[test]
fn the_clock_stands_still_in_a_script() {
    let script = "local before = redis.call('time') redis.call('set', 'k', 1, 'px', 1) \
                  local start = os.clock() while os.clock() < start + 0.01 do end \
                  return {redis.call('exists', 'k'), redis.call('time')[2] - before[2]}";
    run_on_all_configs(|server| server.client().check(["EVAL", script, "0"], "[:1, :0]"));
}

#[test]
fn flags_and_read_only_forms_limit_what_a_script_may_do() {
    run_on_all_configs(|server| {
        server.client().script(
            r##"
            EVAL_RO "return redis.call('set', KEYS[1], 1)" 1 k => -ERR Write commands are not allowed from read-only scripts...
            EVAL "#!lua flags=no-writes\nreturn redis.call('del', 'k')" 0 => -ERR Write commands are not allowed...on @user_script:2.
            EVAL_RO "#!lua\nreturn 1" 0 => -ERR Can not execute a script with write flag using *_ro command.
            EVAL "#!lua flags=odd\nreturn 1" 0 => -ERR Unexpected flag in script shebang: odd
            CONFIG SET maxmemory 1 => +OK
            EVAL "#!lua\nreturn 1" 0 => -OOM ...
            EVAL "return redis.call('set', KEYS[1], 1)" 1 k => -OOM ...
            EVAL "redis.call('del', KEYS[1]) return redis.call('set', KEYS[1], 1)" 1 k => +OK
            EVAL "#!lua flags=allow-oom\nreturn redis.call('set', KEYS[1], 1)" 1 k => +OK
            "##,
        );
    });
}

#[test]
fn a_script_has_only_its_callers_rights() {
    run_on_all_configs(|server| {
        server.client().script(
            r#"
            ACL SETUSER ann on nopass +@scripting +get ~mine:* => +OK
            AUTH ann any => +OK
            EVAL "return redis.call('get', 'mine:1')" 0 => nil
            EVAL "return redis.call('get', 'yours')" 0 => -ERR ACL failure in script: No permissions to access a key...
            EVAL "return redis.call('del', KEYS[1])" 1 mine:1 => -ERR ACL failure in script: User ann has no permissions to run the 'del' command...
            EVAL "return {redis.acl_check_cmd('get', 'mine:1'), redis.acl_check_cmd('get', 'x')}" 0 => [:1, nil]
            "#,
        );
    });
}

#[test]
fn scripts_are_atomic_whether_or_not_they_declare_their_keys() {
    const MOVES: [&str; 2] = [
        "redis.call('decr', KEYS[1]) redis.call('incr', KEYS[2])",
        "redis.call('decr', KEYS[1] .. '') redis.call('incr', KEYS[2] .. '')",
    ];
    const TOTAL: &str = "local sum = 0 for _, key in ipairs(KEYS) do sum = sum + redis.call('incrby', key, 0) end return sum";
    run_on_all_configs(|server| {
        let (keys, server) = (&server.keys::<3>(), &*server);
        thread::scope(|scope| {
            for n in 0..4 {
                scope.spawn(move || {
                    let mut client = server.client();
                    for _ in 0..200 {
                        let transfer =
                            vec!["EVAL", MOVES[n % 2], "2", &keys[n % 3], &keys[(n + 1) % 3]];
                        let total = vec!["EVAL", TOTAL, "3", &keys[0], &keys[1], &keys[2]];
                        assert_eq!(client.pipeline([transfer, total])[1].int(), 0);
                    }
                });
            }
        });
        server.client().check(["MGET", &keys[0], &keys[1], &keys[2]], "[-200, 200, 0]");
    });
}

#[test]
fn the_cache_is_one_for_all_shards_even_within_a_pipeline() {
    run_on_all_configs(|server| {
        let (mut client, [a, b]) = (server.client(), &server.keys());
        let script = "return redis.call('exists', KEYS[1])";
        let sha = &client.ok(["SCRIPT", "LOAD", script]).text();
        for _ in 0..50 {
            let replies = client.pipeline([
                vec!["EVALSHA", sha, "1", a],
                vec!["SCRIPT", "FLUSH"],
                vec!["EVALSHA", sha, "1", a],
                vec!["EVAL", script, "1", b],
                vec!["EVALSHA", sha, "1", a],
            ]);
            let failed: Vec<_> = replies.iter().map(|reply| reply.is_error()).collect();
            assert_eq!(failed, [false, false, true, false, false]);
        }
    });
}

#[test]
fn eval_scripts_are_evicted_from_every_shard_and_loaded_ones_stay() {
    run_on_all_configs(|server| {
        let (mut client, [a, b]) = (server.client(), &server.keys());
        let loaded = client.ok("SCRIPT LOAD 'return 0'").text();
        let [used, unused] = ["return 1", "return 2"].map(|script| {
            client.ok(["EVAL", script, "1", a]);
            client.ok(["EVAL", script, "1", b]);
            client.ok(["SCRIPT", "LOAD", script]).text()
        });
        for n in 0..600 {
            client.pipeline([format!("EVAL 'return -{n}' 0"), format!("EVALSHA {used} 1 {b}")]);
        }
        client.check(["SCRIPT", "EXISTS", &loaded, &used, &unused], "[:1, :1, :0]");
        client.check(["EVALSHA", &unused, "1", b], "-NOSCRIPT...");
        assert_eq!(client.info_int("number_of_cached_scripts"), 501);
        assert_eq!(client.info_int("evicted_scripts"), 102);
    });
}

#[test]
fn a_librarys_state_is_the_same_on_every_shard() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        load_library(
            &mut client,
            "local n = 0 redis.register_function('count', function() n = n + 1 return n end)",
        );
        for (n, key) in server.keys::<4>().iter().enumerate() {
            client.check(["FCALL", "count", "1", key], &format!(":{}", n + 1));
        }
    });
}

#[test]
fn a_replaced_function_takes_effect_within_a_pipeline() {
    run_on_all_configs(|server| {
        let (mut client, [a, b]) = (server.client(), &server.keys());
        let library = |key: &str| {
            format!(
                "#!lua name=lib\nredis.register_function('f', function(keys, args) return redis.call('get', {key}) end)"
            )
        };
        client.ok(["MSET", a, "declared", b, "computed"]);
        for (key, expected) in [("keys[1]", "declared"), ("args[1]", "computed")].repeat(20) {
            let library = library(key);
            let calls =
                [vec!["FUNCTION", "LOAD", "REPLACE", &library], vec!["FCALL", "f", "1", a, b]];
            assert_eq!(client.pipeline(calls)[1].text(), expected);
        }
    });
}

#[test]
fn libraries_survive_a_dump_and_a_failed_restore() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        load_library(
            &mut client,
            "redis.register_function{function_name = 'f', callback = function() return 1 end, flags = {'no-writes'}}",
        );
        let dump = client.ok("FUNCTION DUMP");
        let restore =
            |policy: &'static str| [b"FUNCTION", &b"RESTORE"[..], dump.bytes(), policy.as_bytes()];
        client.check(restore("APPEND"), "-ERR Library lib already exists");
        client.check(
            "FUNCTION RESTORE junk FLUSH",
            "-ERR DUMP payload version or checksum are wrong",
        );
        client.script("FCALL_RO F 0 => :1 \n FUNCTION DELETE lib => +OK \n FCALL f 0 => -ERR Function not found");
        client.check(restore("FLUSH"), "+OK");
        client.check("FUNCTION LIST", "[[library_name, lib, engine, LUA, functions, [[name, f, description, nil, flags, [+no-writes]]]]]");
    });
}

#[test]
fn libraries_and_a_scripts_chosen_effects_survive_a_crash() {
    let mut server = Server::rutile().args(&["--appendonly", "yes"]).start();
    let mut client = server.client();
    load_library(
        &mut client,
        "redis.register_function('write', function(keys) \
        for n, to in ipairs{'REPL_NONE', 'REPL_REPLICA', 'REPL_AOF', 'REPL_ALL'} do \
        redis.set_repl(redis[to]) redis.call('set', keys[n], n) end redis.set_repl(0) end)",
    );
    client.script("FCALL write 4 a b c d => nil \n SET e 5 => +OK");
    server.restart();
    server.client().script("MGET a b c d e => [nil, nil, 3, 4, 5] \n FCALL write 4 a b c d => nil");
}

/// Starts `command`, and gives its client and, once the server is busy, another.
fn make_busy(server: &Server, command: &[&str]) -> (Client, Client) {
    let reports = || server.log().matches("Slow script detected").count();
    let (mut runner, before) = (server.client(), reports());
    runner.send(command);
    wait_until("the script is reported", || reports() > before);
    let mut other = server.client();
    other.check("DBSIZE", "-BUSY...");
    (runner, other)
}

#[test]
fn a_command_sent_just_after_an_endless_script_is_answered() {
    run_on_all_configs_with(&["--busy-reply-threshold", "10"], |server| {
        let (mut runner, mut other) = (server.client(), server.client());
        for key in server.keys::<4>().iter().cycle().take(8) {
            runner.send(["EVAL", "while true do redis.call('get', KEYS[1]) end", "1", key]);
            wait_until("the server is busy", || other.call("PING").matches("-BUSY..."));
            other.check("SCRIPT KILL", "+OK");
            runner.expect("-ERR Script killed...");
        }
    });
}

#[test]
fn a_command_in_the_same_batch_as_an_endless_script_is_answered() {
    let server = Server::rutile().shards(1).args(&["--busy-reply-threshold", "10"]).start();
    let mut runners = [server.client(), server.client()];
    runners.iter_mut().for_each(|runner| runner.check("PING", "+PONG"));
    server.signal(Signal::STOP);
    runners.iter_mut().for_each(|runner| runner.send(["EVAL", "while true do end", "0"]));
    server.signal(Signal::CONT);
    wait_until("a script is reported", || server.log().contains("Slow script detected"));
    server.client().check("SCRIPT KILL", "+OK");
    let replies = runners.each_mut().map(Client::read);
    for expected in ["-BUSY...", "-ERR Script killed..."] {
        assert!(replies.iter().any(|reply| reply.matches(expected)), "no {expected}");
    }
}

#[test]
fn a_script_that_waits_for_the_clock_ends_once_it_is_busy() {
    let server = Server::rutile().args(&["--busy-reply-threshold", "10"]).start();
    let script = "local start = redis.call('time')[2] while redis.call('time')[2] == start do end";
    server.client().check(["EVAL", script, "0"], "nil");
}

#[test]
fn a_looping_script_makes_every_shard_busy_until_it_is_killed() {
    run_on_all_configs_with(&["--busy-reply-threshold", "10"], |server| {
        let keys = server.keys::<4>();
        for script in [
            "for i = 1, 1e18 do redis.call('get', KEYS[1]) end",
            "while true do redis.call('get', 'x') end",
        ] {
            server.client().ok(["SCRIPT", "LOAD", script]);
            let (mut runner, mut other) = make_busy(server, &["EVAL", script, "1", &keys[1]]);
            keys.iter()
                .for_each(|key| server.client().check(["SET", key, "1"], "-BUSY...SCRIPT KILL..."));
            other.script("FUNCTION KILL => -BUSY... \n SCRIPT KILL => +OK");
            runner.expect("-ERR Script killed by user with SCRIPT KILL...");
            wait_until("the server is free", || other.call("DBSIZE").matches(":0"));
            other.check("SCRIPT KILL", "-NOTBUSY No scripts in execution right now.");
        }
    });
}

#[test]
fn a_looping_function_is_reported_and_killed() {
    run_on_all_configs_with(&["--busy-reply-threshold", "10"], |server| {
        load_library(
            &mut server.client(),
            "redis.register_function('spin', function() while true do end end)",
        );
        let (mut runner, mut other) = make_busy(server, &["FCALL", "spin", "0"]);
        other.check(
            "FUNCTION STATS",
            "[running_script, [name, spin, command, [FCALL, spin, 0], ...",
        );
        other.script("SCRIPT KILL => -BUSY...FUNCTION KILL... \n FUNCTION KILL => +OK");
        runner.expect("-ERR Script killed by user...");
    });
}

#[test]
fn a_script_that_has_written_ends_only_with_the_server() {
    run_on_all_configs_with(&["--busy-reply-threshold", "10"], |server| {
        let (_runner, mut other) = make_busy(
            server,
            &["EVAL", "redis.call('set', KEYS[1], 1) while true do end", "1", "k"],
        );
        other.check("SCRIPT KILL", "-UNKILLABLE...");
        other.send("SHUTDOWN NOSAVE");
        assert!(server.wait_exit().success());
    });
}

#[test]
fn cjson_settings_outlast_a_script_on_every_shard() {
    const ROUND_TRIP: &str = "return cjson.encode(cjson.decode('[]'))";
    run_on_all_configs(|server| {
        let (keys, mut client): ([String; 4], _) = (server.keys(), server.client());
        client.ok(["EVAL", "cjson.decode_array_with_array_mt(true)", "0"]);
        keys.iter().for_each(|key| client.check(["EVAL", ROUND_TRIP, "1", key], "'[]'"));
        client.ok("SCRIPT FLUSH");
        client.check(["EVAL", ROUND_TRIP, "0"], "{}");
    });
}

#[test]
fn similar_long_strings_do_not_collide_in_lua() {
    // A table iterates in hash order. If all its keys collide, the order is the same for any filler.
    const LIST_ORDER: &str = "local filler, set, order = string.rep(ARGV[1], ARGV[2]), {}, {}
        for id = 10, 41 do set[filler .. id .. filler .. 'x'] = id end
        for _, id in pairs(set) do order[#order + 1] = id end
        return order";
    let server = Server::rutile().start();
    for length in ["40", "4000"] {
        let [a, b] =
            ["a", "b"].map(|filler| server.client().ok(["EVAL", LIST_ORDER, "0", filler, length]));
        assert_ne!(a, b);
    }
}
