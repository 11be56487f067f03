//! Atomicity and order, as concurrent clients see them.
//!
//! Each race is a function that counts violations. It runs twice: with the atomic commands, where
//! there must be none, and with a careless client, where it must find some. The second run shows
//! that the first could have failed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::*;

const ROUNDS: usize = 200;
const DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Atomic,
    Careless,
}

fn holds_only_when_atomic(race: fn(&Server, Style) -> usize) {
    run_on_all_configs(|server| {
        assert_eq!(race(server, Style::Atomic), 0, "violations");
        wait_until("the careless client is caught", || race(server, Style::Careless) > 0);
    });
}

/// Runs `write(client, writer, round)` on several connections, while two more count the replies to
/// `read` that are not `consistent`.
fn observe(
    server: &Server,
    writers: usize,
    write: impl Fn(&mut Client, usize, usize) + Sync,
    read: &[String],
    consistent: impl Fn(&[Value]) -> bool + Sync,
) -> usize {
    let done = AtomicBool::new(false);
    let reader = || {
        let (mut client, mut violations) = (server.client(), 0);
        while !done.load(Ordering::Relaxed) {
            let replies = client.pipeline(read.iter().cycle().take(DEPTH * read.len()));
            violations += replies.chunks(read.len()).filter(|seen| !consistent(seen)).count();
        }
        violations
    };
    let writer = |writer| {
        let mut client = server.client();
        (0..ROUNDS).for_each(|round| write(&mut client, writer, round));
    };
    thread::scope(|scope| {
        let readers = [scope.spawn(reader), scope.spawn(reader)];
        let writers: Vec<_> = (0..writers).map(|n| scope.spawn(move || writer(n))).collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok), "a writer failed");
        readers.map(|reader| reader.join().unwrap()).iter().sum()
    })
}

fn one_by_one(client: &mut Client, commands: impl IntoIterator<Item = String>) {
    commands.into_iter().for_each(|command| drop(client.ok(command)));
}

fn in_multi(commands: impl IntoIterator<Item = String>) -> Vec<String> {
    ["MULTI".into()].into_iter().chain(commands).chain(["EXEC".into()]).collect()
}

#[test]
fn mget_never_sees_half_an_mset() {
    holds_only_when_atomic(|server, style| {
        let keys: [_; 4] = server.keys();
        let write = |client: &mut Client, writer, round| {
            let pairs = |n| keys.each_ref().map(|key| format!("{key} {writer}-{round}-{n}"));
            match style {
                Style::Atomic => drop(
                    client.pipeline((0..DEPTH).map(|n| format!("MSET {}", pairs(n).join(" ")))),
                ),
                Style::Careless => one_by_one(client, pairs(0).map(|pair| format!("SET {pair}"))),
            }
        };
        let all_equal = |seen: &[Value]| seen[0].items().windows(2).all(|pair| pair[0] == pair[1]);
        observe(server, 2, write, &[format!("MGET {}", keys.join(" "))], all_equal)
    });
}

#[test]
fn transfers_in_transactions_keep_the_total() {
    holds_only_when_atomic(|server, style| {
        let accounts: [_; 5] = server.keys();
        one_by_one(&mut server.client(), accounts.iter().map(|key| format!("SET {key} 100")));
        let write = |client: &mut Client, writer: usize, round: usize| {
            let (from, to) = (&accounts[round % 5], &accounts[(round + writer + 1) % 5]);
            let transfer = [format!("DECRBY {from} {round}"), format!("INCRBY {to} {round}")];
            match style {
                Style::Atomic => drop(client.pipeline(in_multi(transfer))),
                Style::Careless => one_by_one(client, transfer),
            }
        };
        let audit = in_multi(accounts.iter().map(|key| format!("GET {key}")));
        let balanced = |seen: &[Value]| seen[6].items().iter().map(Value::int).sum::<i64>() == 500;
        observe(server, 3, write, &audit, balanced)
    });
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    holds_only_when_atomic(|server, style| {
        let keys: [_; 2] = server.keys();
        one_by_one(&mut server.client(), ["FLUSHALL".into(), format!("SET {} token", keys[0])]);
        let write = |client: &mut Client, _, round: usize| {
            let (from, to) = (&keys[round % 2], &keys[1 - round % 2]);
            match style {
                Style::Atomic => client.check(format!("RENAME {from} {to}"), "+OK"),
                Style::Careless => {
                    one_by_one(client, [format!("COPY {from} {to}"), format!("DEL {from}")])
                }
            }
        };
        let read = [format!("EXISTS {}", keys.join(" ")), "DBSIZE".into()];
        observe(server, 1, write, &read, |seen| seen.iter().all(|count| count.int() == 1))
    });
}

#[test]
fn another_client_sees_a_pipeline_in_the_order_sent() {
    holds_only_when_atomic(|server, style| {
        let [job, queue] = server.keys();
        server.client().ok(format!("MSET {job} 0 {queue} 0"));
        let write = |client: &mut Client, _, _| {
            let steps = [format!("INCR {job}"), format!("INCR {queue}")];
            match style {
                Style::Atomic => drop(client.pipeline(steps.iter().cycle().take(2 * DEPTH))),
                // What a server that reordered them would do.
                Style::Careless => one_by_one(client, steps.into_iter().rev()),
            }
        };
        let read = [format!("GET {queue}"), format!("GET {job}"), format!("MGET {queue} {job}")];
        let job_first = |pair: &[Value]| pair[0].int() <= pair[1].int();
        observe(server, 2, write, &read, |seen| job_first(seen) && job_first(seen[2].items()))
    });
}

#[test]
fn a_flash_sale_under_watch_never_oversells() {
    const STOCK: usize = 60;
    holds_only_when_atomic(|server, style| {
        let [stock, sold] = server.keys();
        server.client().ok(format!("MSET {stock} {STOCK} {sold} 0"));
        let buy_until_sold_out = || {
            let mut client = server.client();
            loop {
                if style == Style::Atomic {
                    client.ok(format!("WATCH {stock}"));
                }
                match client.call(format!("GET {stock}")).int() {
                    0 => break,
                    left => client.pipeline(in_multi([
                        format!("SET {stock} {}", left - 1),
                        format!("INCR {sold}"),
                    ])),
                };
            }
        };
        thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(buy_until_sold_out))));
        STOCK.abs_diff(server.client().call(format!("GET {sold}")).int() as usize)
    });
}

#[test]
fn an_acknowledged_write_is_seen_on_every_connection() {
    run_on_all_configs(|server| {
        let keys: [_; 3] = server.keys();
        let mut clients: Vec<_> = (0..4).map(|_| server.client()).collect();
        for round in 0..ROUNDS {
            let key = &keys[round % 3];
            clients[round % 4].ok(format!("SET {key} {round}"));
            clients[(round + 1) % 4].check(format!("GET {key}"), &round.to_string());
        }
    });
}

/// A flood of broadcasts is sent in bursts, and the last must not be left behind.
#[test]
fn a_large_audience_gets_every_message_in_order() {
    run_on_all_configs(|server| {
        let mut audience: Vec<_> = (0..40).map(|_| server.client()).collect();
        audience.iter_mut().for_each(|client| _ = client.call("SUBSCRIBE news"));
        let mut publisher = server.client();
        for burst in 0..20 {
            publisher.pipeline((0..10).map(|at| format!("PUBLISH news m{}", burst * 10 + at)));
        }
        for client in &mut audience {
            (0..200).for_each(|at| client.expect(&format!("[message, news, m{at}]")));
        }
    });
}
