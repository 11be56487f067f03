//! kill -9 at random moments, under transfers that cross shards.

use std::thread;
use std::time::Duration;

use super::*;

const WRITERS: usize = 3;
const ACCOUNTS: usize = 8;

/// The accounts that a writer's transfer number `step` moves one unit from and to.
fn accounts(writer: usize, step: usize) -> (usize, usize) {
    let mut rng = fastrand::Rng::with_seed((step * WRITERS + writer) as u64);
    (rng.usize(..ACCOUNTS), rng.usize(..ACCOUNTS))
}

/// Makes transfers until the server dies, and returns the number of the last that was confirmed.
/// Each also moves a token between two keys, so that some are split by shard and some are lent.
fn transfer(mut client: Client, writer: usize, mut step: usize) -> usize {
    loop {
        let (from, to) = accounts(writer, step + 1);
        let mut commands =
            vec!["MULTI".to_owned(), format!("DECR account:{from}"), format!("INCR account:{to}")];
        if step % 4 == 3 {
            commands.push(format!(
                "RENAME token:{writer}:{} token:{writer}:{}",
                step / 4,
                step / 4 + 1
            ));
        }
        commands.extend([format!("INCR steps:{writer}"), "EXEC".to_owned()]);
        let bytes: Vec<u8> = commands.iter().flat_map(encode).collect();
        let sent = std::io::Write::write_all(&mut client.socket(), &bytes);
        match sent.and_then(|()| {
            commands.iter().map(|_| client.try_read()).collect::<Result<Vec<_>, _>>()
        }) {
            Ok(replies) => {
                assert_eq!(replies.last().unwrap().items().last().unwrap().int(), step as i64 + 1)
            }
            Err(_) => return step,
        }
        step += 1;
    }
}

/// Asserts that the data is exactly what each writer's first transfers make, and returns how many.
fn assert_is_a_prefix(server: &Server) -> [usize; WRITERS] {
    let mut client = server.client();
    let mut number =
        |key: String| Some(client.ok(["GET", &key])).filter(|v| !v.is_nil()).map_or(0, |v| v.int());
    let steps = std::array::from_fn(|writer| number(format!("steps:{writer}")) as usize);
    let mut balances = [0; ACCOUNTS];
    for (writer, &count) in steps.iter().enumerate() {
        assert_eq!(number(format!("token:{writer}:{}", count / 4)), 1);
        for (from, to) in (1..=count).map(|step| accounts(writer, step)) {
            balances[from] -= 1;
            balances[to] += 1;
        }
    }
    assert_eq!(std::array::from_fn(|account| number(format!("account:{account}"))), balances);
    assert_eq!(client.ok("KEYS token:*").items().len(), WRITERS);
    steps
}

/// Kills the server again and again while `jobs` run over and over beside the transfers.
fn crash_repeatedly(args: &[&str], jobs: &[&str], keeps_all: bool) {
    let mut server = Server::rutile().persistent().args(args).start();
    let (mut rng, mut steps) = (fastrand::Rng::with_seed(11), [0; WRITERS]);
    server.client().pipeline((0..WRITERS).map(|writer| format!("SET token:{writer}:0 1")));
    server.client().ok("SAVE");
    for _ in 0..6 {
        let confirmed: Vec<usize> = thread::scope(|scope| {
            let clients: Vec<_> = (0..WRITERS).map(|writer| (server.client(), writer)).collect();
            let writers = clients
                .into_iter()
                .map(|(client, w)| scope.spawn(move || transfer(client, w, steps[w])));
            let (writers, mut admin): (Vec<_>, _) = (writers.collect(), server.client());
            wait_until("a transfer is made", || {
                admin.ok("GET steps:0").to_string().parse().unwrap_or(0) > steps[0] + 1
            });
            for _ in 0..rng.u32(5..40) {
                admin.call(jobs[rng.usize(..jobs.len())]);
                thread::sleep(Duration::from_micros(rng.u64(..4000)));
            }
            server.kill();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        server.set_shards(rng.usize(1..6));
        server.restart();
        steps = assert_is_a_prefix(&server);
        for (found, confirmed) in steps.iter().zip(confirmed) {
            assert!(
                *found <= confirmed + 1 && (*found >= confirmed || !keeps_all),
                "{found} of {confirmed}"
            );
        }
    }
}

#[test]
fn no_confirmed_write_is_lost_under_any_policy() {
    for policy in ["always", "everysec", "no"] {
        crash_repeatedly(&["--appendfsync", policy], &["PING"], true);
    }
}

#[test]
fn no_confirmed_write_is_lost_while_the_policy_changes() {
    crash_repeatedly(&[], &["CONFIG SET appendfsync always", "CONFIG SET appendfsync no"], true);
}

#[test]
fn no_confirmed_write_is_lost_during_a_rewrite() {
    crash_repeatedly(&[], &["BGREWRITEAOF"], true);
    crash_repeatedly(&["--appendfsync", "always"], &["BGREWRITEAOF"], true);
}

#[test]
fn no_confirmed_write_is_lost_during_a_save() {
    crash_repeatedly(&[], &["BGSAVE"], true);
}

#[test]
fn a_snapshot_alone_is_a_prefix() {
    crash_repeatedly(&["--appendonly", "no"], &["BGSAVE"], false);
}
