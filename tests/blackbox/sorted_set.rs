//! Sorted sets.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn zadd_obeys_its_options() {
    run_on_all_configs(|server| {
        server.client().script(
            "ZADD z XX 1 a => :0
             EXISTS z => :0
             ZADD z 1 a 2 b 0x10 c => :3
             ZADD z NX 5 a 4 d => :1
             ZADD z GT CH 0 a 3 b => :1
             ZADD z LT INCR 1 a => nil
             ZINCRBY z 0.1 b => 3.1
             ZADD z inf a => :0
             ZINCRBY z -inf a => -ERR resulting score is not a number (NaN)
             ZADD z 1 e nan f => -ERR value is not a valid float
             ZADD z NX XX 1 a => -ERR XX and NX options at the same time are not compatible
             ZADD z NX GT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
             ZADD z INCR 1 a 2 b => -ERR INCR option supports a single increment-element pair
             ZRANGE z 0 -1 WITHSCORES => [b, 3.1, d, 4, c, 16, a, inf]
             ZMSCORE z d e => [4, nil]
             ZREM z a b c d e => :4
             EXISTS z => :0",
        );
    });
}

#[test]
fn ranges_are_alike_in_small_and_large_sets() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for (last, encoding) in [(99, "listpack"), (2999, "skiplist")] {
            client.ok("DEL z names");
            client.pipeline((0..=last).rev().map(|n| format!("ZADD z {n} m{n:04}")));
            client.script(&format!(
                "OBJECT ENCODING z => {encoding}
                 ZUNIONSTORE names 1 z WEIGHTS 0 => :{}
                 ZRANK z m0050 WITHSCORE => [:50, 50]
                 ZREVRANK z m0000 => :{last}
                 ZCOUNT z (10 20 => :10
                 ZRANGE z 40 (30 BYSCORE REV LIMIT 8 5 => [m0032, m0031]
                 ZRANGEBYSCORE z -inf +inf LIMIT -1 5 => []
                 ZREVRANGE z -2 9223372036854775807 => [m0001, m0000]
                 ZRANGEBYLEX names (m0030 [m0032 => [m0031, m0032]
                 ZREVRANGEBYLEX names (m0002 - => [m0001, m0000]
                 ZLEXCOUNT names a b => -ERR min or max not valid string range item
                 ZRANGESTORE copy z 5 6 => :2
                 ZREMRANGEBYSCORE z 1 (90 => :89
                 ZREMRANGEBYRANK z 2 -1 => :{}
                 ZRANGE z 0 -1 => [m0000, m0090]
                 ZREMRANGEBYLEX names - + => :{0}
                 EXISTS names copy => :1",
                last + 1,
                last - 90,
            ));
        }
    });
}

#[test]
fn resp3_pairs_members_with_doubles() {
    run_on_all_configs(|server| {
        server.resp3_client().script(
            "ZADD z 1.5 a 2 b 3 c 4 d => :4
             ZSCORE z a => ,1.5
             ZRANGE z 0 1 WITHSCORES => [[a, ,1.5], [b, ,2]]
             ZPOPMIN z => [a, ,1.5]
             ZPOPMAX z 1 => [[d, ,4]]
             ZMPOP 2 none z MIN => [z, [[b, ,2]]]
             ZRANDMEMBER z -2 WITHSCORES => [[c, ,3], [c, ,3]]
             ZSCAN z 0 => [0, [c, 3]]",
        );
    });
}

#[test]
fn sets_on_different_shards_combine() {
    run_on_all_configs(|server| {
        let [a, b, plain, out] = server.keys();
        server.client().script(&format!(
            "ZADD {a} 1 x 2 y inf 7 => :3
             ZADD {b} 10 y -inf 7 5 z => :3
             SADD {plain} 7 8 => :2
             ZUNION 2 {a} {b} WITHSCORES => [7, 0, x, 1, z, 5, y, 12]
             ZINTER 2 {a} {b} WEIGHTS 3 0.5 AGGREGATE MIN WITHSCORES => [7, -inf, y, 5]
             ZUNION 3 {a} {b} {plain} AGGREGATE COUNT WITHSCORES => [8, 1, x, 1, z, 1, y, 2, 7, 3]
             ZDIFF 2 {plain} {a} WITHSCORES => [8, 1]
             ZINTERCARD 2 {a} {b} LIMIT 1 => :1
             SET {out} old EX 1000 => +OK
             ZINTER 2 {a} {out} => -WRONGTYPE...
             ZDIFFSTORE {out} 2 {a} {b} => :1
             TTL {out} => :-1
             ZINTERSTORE {out} 2 {a} none => :0
             EXISTS {out} => :0
             ZUNION 0 {a} => -ERR at least 1 input key is needed for 'zunion' command
             ZUNION 9223372036854775807 {a} => -ERR syntax error"
        ));
    });
}

#[test]
fn waiters_are_served_in_order_across_shards() {
    run_on_all_configs(|server| {
        let ([a, b, source], mut client) = (server.keys(), server.client());
        let (mut first, mut second) = (server.client(), server.client());
        first.send(format!("BZPOPMAX {a} {b} 0"));
        wait_until("the first blocks", || client.info_int("blocked_clients") == 1);
        second.send(format!("BZMPOP 0 1 {b} MIN COUNT 2"));
        wait_until("the second blocks", || client.info_int("blocked_clients") == 2);
        client.ok(format!("ZADD {source} 1 w 2 x 3 y 4 z"));
        let replies =
            client.pipeline([format!("ZRANGESTORE {b} {source} 0 -1"), format!("ZCARD {b}")]);
        assert_eq!([replies[0].int(), replies[1].int()], [4, 1]);
        first.expect(&format!("[{b}, z, 4]"));
        second.expect(&format!("[{b}, [[w, 1], [x, 2]]]"));
        client.check(format!("BZPOPMIN {a} {b} 0"), &format!("[{b}, y, 3]"));
        client.check(format!("BZPOPMIN {a} {b} 0.004"), "*nil");
    });
}

#[test]
fn scans_and_samples_cover_a_large_set() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.pipeline((0..1000).map(|n| format!("ZADD z 0.1 m{n}")));
        let (mut seen, mut cursor) = (BTreeSet::new(), "0".to_owned());
        loop {
            let reply = client.ok(format!("ZSCAN z {cursor} COUNT 50"));
            for (member, score) in reply.items()[1].pairs() {
                assert_eq!(score.text(), "0.10000000000000001");
                seen.insert(member);
            }
            cursor = reply.items()[0].text();
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(seen.len(), 1000);
        for count in [20, 600, i64::MAX] {
            let sample: BTreeSet<_> =
                client.ok(format!("ZRANDMEMBER z {count}")).items().iter().cloned().collect();
            assert!(sample.len() as i64 == count.min(1000) && sample.is_subset(&seen));
        }
    });
}

#[test]
fn pops_and_points_are_replayed_from_the_journal() {
    let mut server = Server::rutile().persistent().start();
    let [empty, z] = server.keys();
    server.client().script(&format!(
        "ZADD {z} 1 a 2 b 3 c 4 d 5 e => :5
         BZPOPMAX {empty} {z} 0 => [{z}, e, 5]
         ZMPOP 2 {empty} {z} MIN COUNT 2 => [{z}, [[a, 1], [b, 2]]]
         GEOADD {z} XX CH 13.361389 38.115556 d 0 0 absent => :1"
    ));
    server.restart();
    server.client().check(format!("ZRANGE {z} 0 -1 WITHSCORES"), "[c, 3, d, 3479099956230698]");
}
