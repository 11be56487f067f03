//! Client-side caching.

use crate::support::*;

fn tracking(server: &Server, options: &str) -> Client {
    let mut client = server.resp3_client();
    client.check(format!("CLIENT TRACKING ON {options}"), "+OK");
    client
}

#[test]
fn a_read_key_is_invalidated_once_by_a_write_an_expiry_or_a_flush() {
    run_on_all_configs(|server| {
        let (mut cache, mut writer, [a, b]) =
            (tracking(server, ""), server.client(), server.keys());
        writer.ok(format!("SET {b} 1 PX 200"));
        cache.ok(format!("MGET {a} {b}"));
        writer.pipeline([format!("INCR {a}"), format!("INCR {a}")]);
        let mut heard = [cache.read().to_string(), cache.read().to_string()];
        heard.sort();
        let mut expected = [&a, &b].map(|key| format!(">[invalidate, [{key}]]"));
        expected.sort();
        assert_eq!(heard, expected);
        writer.ok("FLUSHALL");
        cache.expect(">[invalidate, nil]");
        cache.check("PING", "+PONG");
    });
}

#[test]
fn each_of_many_readers_is_told_once_and_those_who_left_are_forgotten() {
    run_on_all_configs(|server| {
        let mut writer = server.client();
        let mut caches: Vec<_> = (0..20).map(|_| tracking(server, "")).collect();
        for cache in caches.iter_mut().rev() {
            cache.pipeline(["GET popular", "GET popular"]);
        }
        assert_eq!(writer.info_int("tracking_total_items"), 20);
        for _ in 0..100 {
            tracking(server, "").pipeline(["GET popular", "CLIENT TRACKING OFF"]);
        }
        assert!(writer.info_int("tracking_total_items") <= 40);
        writer.ok("SET popular 1");
        for cache in &mut caches {
            cache.expect(">[invalidate, [popular]]");
            cache.check("PING", "+PONG");
        }
        assert_eq!(writer.info_int("tracking_total_items"), 0);
    });
}

#[test]
fn opting_in_and_out_and_noloop() {
    run_on_all_configs(|server| {
        let (mut writer, [a, b]) = (server.client(), server.keys());
        let (mut opt_in, mut opt_out) =
            (tracking(server, "OPTIN"), tracking(server, "OPTOUT NOLOOP"));
        for (cache, word) in [(&mut opt_in, "YES"), (&mut opt_out, "NO")] {
            cache.ok(format!("CLIENT CACHING {word}"));
            cache.pipeline([
                format!("CLIENT CACHING {word}"),
                format!("GET {a}"),
                format!("GET {b}"),
            ]);
        }
        writer.ok(format!("MSET {a} 1 {b} 1"));
        opt_in.expect(&format!(">[invalidate, [{a}]]"));
        opt_out.expect(&format!(">[invalidate, [{b}]]"));
        opt_out.script(&format!("GET {b} => 1\n INCR {b} => :2\n PING => +PONG"));
        opt_in.check("PING", "+PONG");
    });
}

#[test]
fn a_broadcast_names_a_whole_commands_keys_under_each_prefix() {
    run_on_all_configs(|server| {
        let mut cache = tracking(server, "BCAST PREFIX a: PREFIX b:");
        server.client().ok("MSET a:1 x b:1 x c:1 x a:2 x");
        cache.expect(">[invalidate, [a:1, a:2]]");
        cache.expect(">[invalidate, [b:1]]");
        cache.check(
            "CLIENT TRACKINGINFO",
            "{flags: ~[on, bcast], redirect: :0, prefixes: [a:, b:]}",
        );
    });
}

#[test]
fn a_redirection_reaches_a_resp2_subscriber_until_it_goes() {
    run_on_all_configs(|server| {
        let (mut listener, mut writer) = (server.client(), server.client());
        let id = listener.ok("CLIENT ID").int();
        listener.ok("SUBSCRIBE __redis__:invalidate");
        let mut cache = tracking(server, &format!("REDIRECT {id}"));
        cache.ok("MGET j k");
        writer.ok("SET j 1");
        listener.expect("[message, __redis__:invalidate, [j]]");
        writer.check(format!("CLIENT KILL ID {id}"), ":1");
        writer.ok("SET k 1");
        cache.expect(&format!(">[tracking-redir-broken, :{id}]"));
    });
}

#[test]
fn a_cache_that_obeys_invalidations_is_never_left_stale() {
    run_on_all_configs(|server| {
        let (mut cache, mut writer, mut cached) = (tracking(server, ""), server.client(), None);
        let writing = std::thread::spawn(move || (0..2000).for_each(|_| _ = writer.ok("INCR k")));
        let mut is_last = false;
        while !is_last {
            is_last = writing.is_finished();
            cache.send(if cached.is_some() { "PING" } else { "GET k" });
            let reply = std::iter::repeat_with(|| cache.read()).find(|reply| {
                cached.take_if(|_| matches!(reply, Value::Push(_)));
                !matches!(reply, Value::Push(_))
            });
            cached = reply.filter(|reply| !reply.matches("+PONG")).or(cached);
        }
        assert!(cached.is_none_or(|value: Value| value.matches("2000")));
    });
}

#[test]
fn keys_past_the_limit_are_invalidated() {
    run_on_all_configs_with(&["--tracking-table-max-keys", "2"], |server| {
        let mut cache = tracking(server, "");
        cache.ok("MGET a b c d e");
        (0..3).for_each(|_| assert_eq!(cache.read().items()[0].text(), "invalidate"));
        cache.check("PING", "+PONG");
    });
}

#[test]
fn a_blocked_command_is_answered_before_its_own_invalidation() {
    run_on_all_configs(|server| {
        let (mut cache, mut writer, [from, to]) =
            (tracking(server, ""), server.client(), server.keys());
        cache.ok(format!("LLEN {to}"));
        cache.send(format!("BLMOVE {from} {to} LEFT LEFT 0"));
        wait_until("it blocks", || writer.info_int("blocked_clients") == 1);
        writer.ok(format!("RPUSH {from} x"));
        cache.expect("x");
        cache.expect(&format!(">[invalidate, [{to}]]"));
    });
}

#[test]
fn broadcast_invalidations_name_only_keys_that_the_user_may_read() {
    run_on_all_configs(|server| {
        let (mut admin, mut tracker) = (server.client(), server.resp3_client());
        admin.ok("ACL SETUSER app on nopass +@all ~mine:* %W~written:*");
        tracker.script("AUTH app x => +OK\nCLIENT TRACKING ON BCAST => +OK");
        admin.script("SET other 1 => +OK\nMSET written:1 1 mine:1 1 => +OK");
        tracker.expect(">[invalidate, [mine:1]]");
        tracker.check("PING", "+PONG");
    });
}
