//! Blocking commands.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::*;

/// A new client that is waiting in `command`.
#[track_caller]
fn waiting(server: &Server, command: impl Command) -> Client {
    let mut client = server.client();
    // What arrives together is run before any of it is answered.
    client.send_raw(&[encode("PING"), encode(command)].concat());
    client.expect("+PONG");
    client
}

fn shown(replies: Vec<Value>) -> String {
    Value::Array(replies).to_string()
}

#[test]
fn waiters_are_served_in_order_and_once() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        let mut first = waiting(server, format!("BRPOP {a} {b} {b} 0"));
        let mut second = waiting(server, format!("BLPOP {b} 0"));
        let mut third = waiting(server, format!("BLMPOP 0 2 {c} {b} LEFT COUNT 2"));
        let replies = server.client().pipeline([
            format!("RPUSH {b} 1 2 3 4 5"),
            format!("RPUSH {a} x"),
            format!("LRANGE {b} 0 -1"),
            format!("LLEN {a}"),
        ]);
        assert_eq!(shown(replies), "[:5, :1, [4], :1]");
        first.expect(&format!("[{b}, 5]"));
        second.expect(&format!("[{b}, 1]"));
        third.expect(&format!("[{b}, [2, 3]]"));
    });
}

#[test]
fn a_waiter_sees_only_the_end_of_a_transaction_and_keeps_key_order() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        let mut waiter = waiting(server, format!("BLPOP {a} {b} {c} 0"));
        let pushes = [format!("RPUSH {a} gone"), format!("RPUSH {c} x"), format!("RPUSH {b} y")];
        let mut client = server.client();
        client.ok("MULTI");
        client.pipeline(pushes.into_iter().chain([format!("DEL {a}")]));
        client.check("EXEC", "[:1, :1, :1, :1]");
        waiter.expect(&format!("[{b}, y]"));
    });
}

#[test]
fn a_woken_move_is_one_step_and_wakes_the_waiter_on_its_target() {
    run_on_all_configs(|server| {
        let [a, b, c] = server.keys();
        let mut last = waiting(server, format!("BRPOPLPUSH {b} {c} 0"));
        let mut mover = waiting(server, format!("BLMOVE {a} {b} LEFT LEFT 0"));
        let lengths = [&a, &b, &c].map(|key| format!("LLEN {key}"));
        let replies = server.client().pipeline([format!("LPUSH {a} x")].into_iter().chain(lengths));
        assert_eq!(shown(replies), "[:1, :0, :0, :1]");
        mover.expect("x");
        last.expect("x");
    });
}

#[test]
fn a_list_that_arrives_whole_wakes_its_waiter() {
    run_on_all_configs(|server| {
        let [source, queue, other] = server.keys();
        let mut client = server.client();
        for (db, arrival) in [
            (0, format!("RENAME {source} {queue}")),
            (0, format!("COPY {source} {queue}")),
            (1, format!("MOVE {queue} 0")),
            (1, "SWAPDB 0 1".into()),
        ] {
            client.ok("FLUSHALL");
            let mut waiter = waiting(server, format!("BLPOP {other} {queue} 0"));
            client.ok(format!("SELECT {db}"));
            client.ok(["RPUSH", if db == 0 { &source } else { &queue }, "x"]);
            client.ok(arrival);
            waiter.expect(&format!("[{queue}, x]"));
        }
    });
}

#[test]
fn a_push_by_a_script_wakes_its_waiter_when_the_script_ends() {
    run_on_all_configs(|server| {
        let [queue, other] = server.keys();
        let mut waiter = waiting(server, format!("BLPOP {other} {queue} 0"));
        let script = "redis.call('RPUSH', ARGV[1], 'x') return redis.call('LLEN', ARGV[1])";
        server.client().check(["EVAL", script, "0", &queue], ":1");
        waiter.expect(&format!("[{queue}, x]"));
    });
}

#[test]
fn a_wake_up_that_ends_in_an_error_leaves_the_element_for_the_next() {
    run_on_all_configs(|server| {
        let [source, text] = server.keys();
        let mut mover = waiting(server, format!("BLMOVE {source} {text} LEFT LEFT 0"));
        let mut next = waiting(server, format!("BLPOP {source} 0"));
        let mut client = server.client();
        client.ok(format!("SET {text} v"));
        client.ok(format!("RPUSH {source} x"));
        mover.expect("-WRONGTYPE...");
        next.expect(&format!("[{source}, x]"));
        client.ok(format!("RPUSH {source} y"));
        mover.check(format!("LRANGE {source} 0 -1"), "[y]");
        assert_eq!(client.info_int("blocked_clients"), 0);
    });
}

#[test]
fn a_pipeline_is_answered_up_to_its_wait_and_goes_on_after_it() {
    run_on_all_configs(|server| {
        let [a, b, mark] = server.keys();
        let (mut waiter, mut client) = (server.client(), server.client());
        waiter.send_all([
            format!("INCR {mark}"),
            format!("BLPOP {a} {b} 0"),
            format!("INCR {mark}"),
        ]);
        waiter.expect(":1");
        wait_until("the client blocks", || client.info_int("blocked_clients") == 1);
        client.check(format!("GET {mark}"), "1");
        client.ok(format!("RPUSH {b} x"));
        waiter.expect(&format!("[{b}, x]"));
        waiter.expect(":2");
    });
}

#[test]
fn a_wait_that_has_ended_takes_nothing() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let mut client = server.client();
        client.script(&format!(
            "BLPOP {a} {b} 0.001 => *nil
             BLMOVE {a} {b} LEFT LEFT 0.0001 => *nil
             XREAD BLOCK 1 STREAMS {a} {b} $ $ => *nil
             BLPOP {a} -1 => -ERR timeout is negative"
        ));
        drop(waiting(server, format!("BLPOP {a} {b} 0")));
        wait_until("the server sees the hang-up", || client.info_int("blocked_clients") == 0);
        client.script(&format!("RPUSH {a} x => :1\n LLEN {a} => :1"));
    });
}

#[test]
fn unblocking_a_client_as_it_is_served_gives_it_one_reply() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let [mut waiter, mut pusher, mut admin] = [(); 3].map(|()| server.client());
        let id = waiter.call("CLIENT ID").int();
        for _ in 0..20 {
            waiter.send(format!("BLPOP {a} {b} 0"));
            wait_until("the client blocks", || admin.info_int("blocked_clients") == 1);
            pusher.send(format!("RPUSH {b} x"));
            let unblocked = admin.call(format!("CLIENT UNBLOCK {id} ERROR")).int();
            pusher.expect(":1");
            waiter.expect(if unblocked == 1 { "-UNBLOCKED..." } else { "[..., x]" });
            waiter.check(format!("DEL {b}"), &format!(":{unblocked}"));
        }
    });
}

/// Has four workers repeat `take` until it times out after all is pushed, and returns what
/// `jobs` finds in their replies, sorted.
fn work_through(
    server: &Server,
    pushes: Vec<String>,
    take: &str,
    jobs: fn(&Value) -> Vec<String>,
) -> Vec<usize> {
    let is_pushed = AtomicBool::new(false);
    let work = || {
        let (mut client, mut taken) = (server.client(), Vec::new());
        loop {
            let is_last_try = is_pushed.load(Ordering::Acquire);
            match client.call(take) {
                reply if !reply.is_nil() => {
                    taken.extend(jobs(&reply).iter().map(|job| job.parse::<usize>().unwrap()))
                }
                _ if is_last_try => return taken,
                _ => {}
            }
        }
    };
    thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(work));
        let mut client = server.client();
        pushes.chunks(3).for_each(|commands| drop(client.pipeline(commands)));
        is_pushed.store(true, Ordering::Release);
        let mut taken = workers.map(|worker| worker.join().unwrap()).concat();
        taken.sort_unstable();
        taken
    })
}

#[test]
fn racing_workers_take_each_job_once() {
    run_on_all_configs(|server| {
        let keys: [_; 4] = server.keys();
        let pushes = (0..300).map(|job| format!("LPUSH {} {job}", keys[job % 4])).collect();
        let take = format!("BRPOP {} 0.002", keys.join(" "));
        let taken = work_through(server, pushes, &take, |reply| vec![reply.items()[1].text()]);
        assert!(taken.into_iter().eq(0..300));
    });
}

#[test]
fn racing_consumers_get_each_entry_once() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        server.client().pipeline([&a, &b].map(|key| format!("XGROUP CREATE {key} g $ MKSTREAM")));
        let pushes =
            (0..300).map(|job| format!("XADD {} * job {job}", [&a, &b][job % 2])).collect();
        let take = format!("XREADGROUP GROUP g c COUNT 1 BLOCK 2 STREAMS {a} {b} > >");
        let taken = work_through(server, pushes, &take, |reply| {
            let job = |stream: &Value| stream.items()[1].items()[0].items()[1].items()[1].text();
            reply.items().iter().map(job).collect()
        });
        assert!(taken.into_iter().eq(0..300));
    });
}

#[test]
fn an_entry_reaches_every_reader_and_one_consumer_of_each_group() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let mut client = server.client();
        client.pipeline([&a, &b].map(|key| format!("XGROUP CREATE {key} g $ MKSTREAM")));
        let consume = |name| format!("XREADGROUP GROUP g {name} BLOCK 0 STREAMS {a} {b} > >");
        let (mut first, mut second) =
            (waiting(server, consume("c")), waiting(server, consume("d")));
        let mut ahead = waiting(server, format!("XREAD BLOCK 0 STREAMS {b} 1"));
        let mut reader = waiting(server, format!("XREAD BLOCK 0 STREAMS {a} {b} $ $"));
        client.pipeline([format!("XADD {b} 1 f v"), format!("XADD {b} 2 f v")]);
        for (client, id) in [(&mut first, 1), (&mut reader, 1), (&mut second, 2), (&mut ahead, 2)] {
            client.expect(&format!("[[{b}, [[{id}-0, [f, v]]]]]"));
        }
    });
}

#[test]
fn a_consumer_stops_waiting_when_its_group_goes() {
    run_on_all_configs(|server| {
        let [a, b] = server.keys();
        let mut client = server.client();
        for (removal, error) in [
            (format!("XGROUP DESTROY {b} g"), "-NOGROUP..."),
            (format!("DEL {b}"), "-NOGROUP..."),
            (format!("PEXPIRE {b} 1"), "-NOGROUP..."),
            ("FLUSHALL".into(), "-NOGROUP..."),
            (format!("SET {b} v"), "-WRONGTYPE..."),
        ] {
            client.pipeline([&a, &b].map(|key| format!("XGROUP CREATE {key} g $ MKSTREAM")));
            let mut waiter =
                waiting(server, format!("XREADGROUP GROUP g c BLOCK 0 STREAMS {a} {b} > >"));
            client.ok(removal);
            waiter.expect(error);
        }
    });
}

#[test]
fn a_claiming_consumer_wakes_for_an_entry_that_is_released_or_grows_idle() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.pipeline([
            "XADD s 1 f v",
            "XGROUP CREATE s g 0",
            "XREADGROUP GROUP g c STREAMS s >",
        ]);
        let mut waiter = waiting(server, "XREADGROUP GROUP g d BLOCK 0 CLAIM 1000000 STREAMS s >");
        client.ok("XNACK s g FAIL IDS 1 1");
        waiter.expect("[[s, [[1-0, [f, v], :..., :1]]]]");
        client.check(
            "XREADGROUP GROUP g c BLOCK 0 CLAIM 50 STREAMS s >",
            "[[s, [[1-0, [f, v], :..., :2]]]]",
        );
    });
}
