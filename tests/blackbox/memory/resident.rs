//! Resident memory: under a limit, and after most of the data has gone.

use super::{MB, each, survivors};
use crate::support::*;

const LIMIT_BYTES: i64 = 32 * MB;

/// Runs `case` at one and at four shards. It gets the resident bytes that the server has gained.
fn measuring(case: impl Fn(&mut Client, &dyn Fn() -> i64)) {
    for shards in [1, 4] {
        let server =
            Server::rutile().shards(shards).args(&["--enable-debug-command", "yes"]).start();
        // Pages of the program itself come and go as the kernel likes.
        let anonymous_bytes = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
            let mut words = status.split_whitespace().skip_while(|word| *word != "RssAnon:");
            1024 * words.nth(1).unwrap().parse::<i64>().unwrap()
        };
        let (mut client, empty_bytes) = (server.client(), anonymous_bytes());
        case(&mut client, &|| anonymous_bytes() - empty_bytes);
    }
}

/// Makes `count` strings, with hardly any traffic.
fn make(client: &mut Client, prefix: &str, count: i64, bytes: i64) {
    let replies = each(client, 0..count as usize, &format!("SETRANGE {prefix}# {bytes} x"));
    assert_eq!(replies.iter().find(|reply| reply.is_error()), None);
}

#[test]
fn it_keeps_to_a_limit_that_is_lowered_and_while_sizes_shift() {
    measuring(|client, gained_bytes| {
        let expect_full = |client: &mut Client| {
            wait_until("the limit is kept", || gained_bytes() < LIMIT_BYTES * 11 / 10);
            assert!(client.info_int("used_memory") > LIMIT_BYTES * 2 / 3);
        };
        client.ok("DEBUG POPULATE 50000 small 1200");
        client.ok(format!("CONFIG SET maxmemory {LIMIT_BYTES} maxmemory-policy allkeys-lru"));
        expect_full(client);
        for bytes in [100_000, 4000] {
            make(client, &format!("{bytes}:"), 3 * LIMIT_BYTES / 2 / bytes, bytes);
            expect_full(client);
        }
    });
}

#[test]
fn buffers_that_a_burst_needed_are_given_back() {
    let server = Server::rutile().shards(8).start();
    let mut clients: Vec<_> = (0..8).map(|_| server.client()).collect();
    make(&mut clients[0], "k", 128, 3000);
    let before = clients[0].info_int("used_memory");
    clients.iter_mut().for_each(|client| _ = each(client, 0..128, "GET k#"));
    wait_until("they have gone", || clients[0].info_int("used_memory") < before + MB / 2);
}

#[test]
fn it_returns_after_most_strings_are_deleted_or_shrink() {
    measuring(|client, gained_bytes| {
        for (change, left) in [("DEL k{}", 2000), ("SET k{} 1", 10_000)] {
            make(client, "k", 10_000, 8000);
            let numbers = (0..10_000).filter(|number| number % 5 != 0);
            client.pipeline(numbers.map(|number| change.replace("{}", &number.to_string())));
            wait_until("it has shrunk", || gained_bytes() < 2000 * 8000 * 13 / 10 + 2 * MB);
            assert_eq!(survivors(client, 0..10_000, "k"), left);
            client.check("STRLEN k9995", ":8001");
        }
    });
}

#[test]
fn a_new_key_keeps_no_spare_room() {
    let server = Server::rutile().start();
    let mut client = server.client();
    for command in [
        "HSET k a 1 b 2",
        "HSETEX k EX 100 FIELDS 1 a 1",
        "SADD k a b",
        "ZADD k 1 a 2 b",
        "RPUSH k a b",
        "XADD k * a 1",
        "XGROUP CREATE k g 0 MKSTREAM",
        "PFADD k a",
        "SETBIT k 9 1",
        "APPEND k a",
    ] {
        client.pipeline(["DEL k", command]);
        assert!(client.ok("MEMORY USAGE k").int() < 1000, "{command}");
    }
}

#[test]
fn strings_of_some_kilobytes_take_little_more_than_their_length() {
    measuring(|client, gained_bytes| {
        for bytes in [6000, 8192, 10_000, 14_000, 20_000] {
            let count = LIMIT_BYTES / bytes;
            client.ok(format!("DEBUG POPULATE {count} k {bytes}"));
            wait_until("they fit", || gained_bytes() < LIMIT_BYTES * 21 / 20 + 2 * MB);
            client.pipeline((0..count).filter(|n| n % 5 != 0).map(|n| format!("DEL k:{n}")));
            wait_until("it has shrunk", || gained_bytes() < LIMIT_BYTES / 5 * 13 / 10 + 3 * MB);
            client.check("GETRANGE k:5 0 6", "value:5");
            client.ok("FLUSHALL");
        }
    });
}

#[test]
fn it_returns_after_most_collections_are_deleted() {
    measuring(|client, gained_bytes| {
        let empty_bytes = client.info_int("used_memory");
        let add = "local n, text = ARGV[1], string.rep('x', 1000)
            for i = 1, 20 do
                redis.call('HSET', 'h' .. n, i, text)
                redis.call('ZADD', 'z' .. n, i, i .. text)
                redis.call('SADD', 's' .. n, i .. text)
            end";
        (0..600).for_each(|number| _ = client.ok(["EVAL", add, "0", &number.to_string()]));
        let digests = |client: &mut Client| each(client, 0..10, "DEBUG DIGEST-VALUE h#5 z#5 s#5");
        let before = digests(client);
        client.pipeline((0..600).filter(|n| n % 5 != 0).map(|n| format!("DEL h{n} z{n} s{n}")));
        wait_until("it has shrunk", || {
            gained_bytes() < (client.info_int("used_memory") - empty_bytes) * 13 / 10 + 4 * MB
        });
        assert_eq!(digests(client), before);
    });
}
