//! INFO.

use super::part;
use crate::support::*;

#[test]
fn a_command_counts_once_however_it_was_split() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let [a, b, c] = server.keys();
        client.ok("CONFIG RESETSTAT");
        let round = [
            format!("MSET {a} 1 {b} x"),
            format!("MGET {a} {b} {c}"),
            format!("INCR {b}"),
            "GET".into(),
        ];
        let transaction = ["MULTI".into(), format!("GET {a}"), format!("GET {c}"), "EXEC".into()];
        client.pipeline(round.iter().chain(&transaction).cycle().take(8 * 100));
        assert_eq!(client.info_int("total_commands_processed"), 701);
        for (command, expected) in [
            ("mset", ["100", "0", "0"]),
            ("mget", ["100", "0", "0"]),
            ("incr", ["100", "0", "100"]),
            ("get", ["200", "100", "0"]),
            ("exec", ["100", "0", "0"]),
        ] {
            let line = client.info(&format!("cmdstat_{command}"));
            assert_eq!(
                ["calls", "rejected_calls", "failed_calls"].map(|name| part(&line, name)),
                expected
            );
        }
        client.check("LATENCY HISTOGRAM mget", "[mget, [calls, :100, histogram_usec, [...:100]]]");
        assert_eq!(
            [client.info_int("keyspace_hits"), client.info_int("keyspace_misses")],
            [300, 200]
        );
        assert_eq!(client.info("errorstat_ERR"), "count=200");
        assert!(client.info("latency_percentiles_usec_mget").starts_with("p50="));

        client.ok("CONFIG RESETSTAT");
        let info = client.ok("INFO all").text();
        assert!(!info.contains("mget") && !info.contains("errorstat_"), "{info}");
        assert!(client.info_int("total_net_input_bytes") < 100);
    });
}

#[test]
fn sections_are_chosen_by_name_and_no_field_comes_twice() {
    let server = Server::rutile().start();
    let mut client = server.client();
    let mut titles = |words: &str| {
        let info = client.ok(format!("INFO {words}")).text();
        info.lines().filter_map(|line| line.strip_prefix("# ")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(titles("cpu SERVER nope cpu"), "Server CPU");
    assert_eq!(titles("nope"), "");
    assert!(
        !titles("").contains("Commandstats")
            && titles("default commandstats").contains("Commandstats")
    );
    let info = client.ok("INFO everything").text();
    let mut names: Vec<_> = info.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[test]
fn each_shard_shows_its_own_keys() {
    let server = Server::rutile().shards(3).start();
    let mut client = server.client();
    client.pipeline((0..5).map(|n| format!("SET {} v", server.key_on_shard(2, &format!("k{n}")))));
    client.ok(format!("SET {} v EX 1000", server.key_on_shard(1, "k")));
    assert_eq!(
        [0, 1, 2].map(|shard| part(&client.info(&format!("shard_{shard}")), "keys")),
        ["0", "1", "5"]
    );
    assert!(client.info("db0").starts_with("keys=6,expires=1,avg_ttl="));
}

#[test]
fn an_error_code_cannot_forge_a_field() {
    let server = Server::rutile().start();
    let mut client = server.client();
    client.check(["EVAL", "return redis.error_reply('A:#B x')", "0"], "-A:#B x");
    assert_eq!(client.info("errorstat_A__B"), "count=1");
}
