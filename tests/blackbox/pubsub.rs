//! Pub/sub, keyspace notifications and MONITOR.

use std::thread;

use crate::support::*;

#[test]
fn messages_reach_channels_patterns_and_shard_channels() {
    run_on_all_configs(|server| {
        let (mut publisher, mut old, mut new) =
            (server.client(), server.client(), server.resp3_client());
        old.check("SUBSCRIBE news", "[subscribe, news, :1]");
        old.check("PSUBSCRIBE n*", "[psubscribe, n*, :2]");
        new.check("SSUBSCRIBE news", ">[ssubscribe, news, :1]");
        publisher.script(
            "PUBLISH news hi => :2
             SPUBLISH news ho => :1
             PUBLISH other x => :0
             PUBSUB CHANNELS => [news]
             PUBSUB NUMSUB news other => [news, :1, other, :0]
             PUBSUB NUMPAT => :1
             PUBSUB SHARDCHANNELS x* => []",
        );
        old.expect("[message, news, hi]");
        old.expect("[pmessage, n*, news, hi]");
        new.expect(">[smessage, news, ho]");
        old.script(
            "GET k => -ERR Can't execute 'get'...
             PING => [pong, '']
             UNSUBSCRIBE => [unsubscribe, news, :1]
             UNSUBSCRIBE => [unsubscribe, nil, :1]
             RESET => +RESET
             GET k => nil",
        );
        new.check("GET k", "nil");
        publisher.check("PUBLISH news hi", ":0");
        drop(new);
        wait_until("the subscriber is forgotten", || publisher.ok("SPUBLISH news x").int() == 0);
    });
}

#[test]
fn a_message_to_oneself_follows_the_whole_reply() {
    run_on_all_configs(|server| {
        let (mut client, [a, b]) = (server.resp3_client(), server.keys());
        client.check("SUBSCRIBE me", ">[subscribe, me, :1]");
        client.send_all([
            "MULTI".into(),
            format!("INCR {a}"),
            "PUBLISH me x".into(),
            format!("INCR {b}"),
            "EXEC".into(),
            "PING".into(),
        ]);
        ["+OK", "+QUEUED", "+QUEUED", "+QUEUED", "[:1, :1, :1]", ">[message, me, x]", "+PONG"]
            .iter()
            .for_each(|reply| client.expect(reply));
    });
}

#[test]
fn subscribers_see_one_order_and_never_a_message_before_its_write() {
    const EACH: usize = 300;
    run_on_all_configs(|server| {
        let (server, keys) = (&*server, server.keys::<3>());
        let listeners: Vec<Client> = (0..3).map(|_| server.client()).collect();
        let orders: Vec<Vec<String>> = thread::scope(|scope| {
            let listen = |mut listener: Client| {
                listener.check("SUBSCRIBE done", "[subscribe, done, :1]");
                scope.spawn(move || {
                    let mut reader = server.client();
                    let hear = |_| {
                        let message = listener.read().items()[2].text();
                        let (key, count) = message.split_once('=').unwrap();
                        assert!(
                            reader.ok(format!("GET {key}")).text().parse::<usize>().unwrap()
                                >= count.parse().unwrap()
                        );
                        message
                    };
                    (0..3 * EACH).map(hear).collect()
                })
            };
            let heard: Vec<_> = listeners.into_iter().map(listen).collect();
            for key in &keys {
                let commands = (1..=EACH)
                    .flat_map(move |n| [format!("INCR {key}"), format!("PUBLISH done {key}={n}")]);
                scope.spawn(move || server.client().pipeline(commands));
            }
            heard.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(orders.iter().all(|order| *order == orders[0]));
    });
}

#[test]
fn a_subscriber_that_stops_reading_is_dropped() {
    run_on_all_configs_with(
        &["--client-output-buffer-limit", "pubsub", "1mb", "0", "0"],
        |server| {
            let (mut publisher, mut deaf) = (server.client(), server.client());
            deaf.check("SUBSCRIBE news", "[subscribe, news, :1]");
            let publish = format!("PUBLISH news {}", "x".repeat(100_000));
            assert!((0..1000).any(|_| publisher.ok(&*publish).int() == 0));
        },
    );
}

#[test]
fn notifications_come_in_redis_order_across_shards() {
    run_on_all_configs_with(&["--notify-keyspace-events", "EAnmoc"], |server| {
        let (mut client, mut listener, [a, b]) = (server.client(), server.client(), server.keys());
        listener.check("PSUBSCRIBE __keyevent@0__:*", "[psubscribe, __keyevent@0__:*, :1]");
        let commands = [
            format!("MSET {a} 1 {b} 2"),
            format!("DEL {b}"),
            format!("RPUSH {b} x"),
            format!("RENAME {a} {b}"),
        ];
        let reads = [format!("OBJECT ENCODING {a}"), format!("GET {a}")];
        client.pipeline(commands.into_iter().chain(reads).chain([format!("PEXPIRE {b} 1")]));
        for (event, key) in [
            ("new", &a),
            ("set", &a),
            ("new", &b),
            ("set", &b),
            ("del", &b),
            ("new", &b),
            ("rpush", &b),
            ("new", &b),
            ("rename_from", &a),
            ("rename_to", &b),
            ("overwritten", &b),
            ("type_changed", &b),
            ("keymiss", &a),
            ("expire", &b),
            ("expired", &b),
        ] {
            listener
                .expect(&format!("[pmessage, __keyevent@0__:*, __keyevent@0__:{event}, {key}]"));
        }
    });
}

#[test]
fn notifications_can_name_hash_fields() {
    run_on_all_configs_with(&["--notify-keyspace-events", "STIVh"], |server| {
        let mut listener = server.client();
        listener.ok("PSUBSCRIBE *");
        server.client().ok("HSET k f 1 gg 2");
        for expected in [
            ["__subkeyspace@0__:k", "hset|1:f,2:gg"],
            ["__subkeyevent@0__:hset", "1:k|1:f,2:gg"],
            ["__subkeyspaceitem@0__:k\nf", "hset"],
            ["__subkeyspaceitem@0__:k\ngg", "hset"],
            ["__subkeyspaceevent@0__:hset|k", "1:f,2:gg"],
        ] {
            assert_eq!(listener.read().texts()[2..], expected);
        }
    });
}

#[test]
fn monitor_shows_whole_commands_in_order_without_secrets() {
    run_on_all_configs(|server| {
        let (mut client, mut monitor, [a, b]) = (server.client(), server.client(), server.keys());
        monitor.check("MONITOR", "+OK");
        client.pipeline([
            "MULTI".into(),
            format!("MSET {a} 1 {b} 2"),
            "EXEC".into(),
            "CONFIG GET port".into(),
            "AUTH secret".into(),
        ]);
        client.ok(["ECHO", "a\r\n+b"]);
        let mset = format!(r#""MSET" "{a}" "1" "{b}" "2""#);
        for expected in
            [r#""MULTI""#, &mset, r#""EXEC""#, r#""AUTH" "(redacted)""#, r#""ECHO" "a\r\n+b""#]
        {
            assert_eq!(monitor.read().text().split_once("] ").unwrap().1, expected);
        }
        monitor.check("GET k", "-ERR Replica can't interact with the keyspace");
    });
}

#[test]
fn subscriptions_are_confirmed_with_replies_off() {
    run_on_all_configs(|server| {
        let mut client = server.resp3_client();
        client.send_all(["CLIENT REPLY OFF", "SUBSCRIBE a", "SUBSCRIBE", "PING", "UNSUBSCRIBE"]);
        client.expect(">[subscribe, a, :1]");
        client.expect(">[unsubscribe, a, :0]");
    });
}
