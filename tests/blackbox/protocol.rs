//! Framing, pipelines, connections and the process's life.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::support::*;

#[test]
fn inline_commands_and_empty_requests_are_understood() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.send_raw(b"\r\n*0\r\n*-1\r\nSET k \"a\\x41 b\"\n  get   k \r\nECHO 'it\\'s'\r\n");
        ["+OK", "'aA b'", r"'it\'s'"].into_iter().for_each(|reply| client.expect(reply));
    });
}

#[test]
fn a_request_may_be_cut_at_any_byte() {
    run_on_all_configs(|server| {
        let (mut client, mut other) = (server.client(), server.client());
        let wire = [encode("SET key 0123456789ab"), b"GET key\r\n".to_vec()].concat();
        for cut in 1..wire.len() {
            client.send_raw(&wire[..cut]);
            other.check("PING", "+PONG");
            client.send_raw(&wire[cut..]);
            client.expect("+OK");
            client.expect("0123456789ab");
        }
    });
}

#[test]
fn a_malformed_frame_closes_that_connection_only() {
    let long = "1".repeat(70_000);
    let cases = [
        ("*x\r\n", "invalid multibulk length"),
        ("*3000000000\r\n", "invalid multibulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
        ("SET k \"open\r\n", "unbalanced quotes in request"),
        (&long, "too big inline request"),
        (&format!("*{long}"), "too big mbulk count string"),
        (&format!("*1\r\n${long}"), "too big bulk count string"),
    ];
    run_on_all_configs(|server| {
        let mut bystander = server.client();
        for (frame, error) in cases {
            let mut client = server.client();
            client.send_raw(frame.as_bytes());
            client.expect(&format!("-ERR Protocol error: {error}"));
            client.expect_closed();
            bystander.check("PING", "+PONG");
        }
    });
}

#[test]
fn commands_before_a_malformed_frame_run_and_later_ones_do_not() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.send_raw(b"INCR n\r\n*x\r\nINCR n\r\n");
        client.expect(":1");
        client.expect("-ERR Protocol error...");
        client.expect_closed();
        server.client().check("GET n", "1");
    });
}

#[test]
fn text_from_a_client_cannot_forge_a_reply() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.check(["X\r\n+OK", "a\r\n:1"], "-ERR unknown command 'X  +OK', with args...");
        client.check(["OBJECT", "X\r\n+OK"], "-ERR unknown subcommand 'X  +OK'...");
        client.check(["EXPIRE", "k", "1", "a\0b"], "-ERR Unsupported option a");
    });
}

#[test]
fn an_announced_length_takes_no_memory() {
    run_on_all_configs(|server| {
        let before = server.resident_bytes();
        let announce = |frame: &&str| {
            let mut client = server.client();
            client.send_raw(frame.as_bytes());
            client.expect_silence();
            client
        };
        let frames = ["*2\r\n$3\r\nGET\r\n$500000000\r\nx", "*2000000000\r\n$1\r\nx\r\n"];
        let _open: Vec<_> = frames.iter().map(announce).collect();
        assert!(server.resident_bytes() < before + (16 << 20));
        assert!(server.client().info_int("used_memory") < 100 << 20);
    });
}

#[test]
fn hello_and_select_apply_to_what_follows_them_in_a_pipeline() {
    run_on_all_configs(|server| {
        let commands = "SET k zero; SELECT 1; GET k; HELLO 3; GET k; SELECT 16; SET k one; RESET; GET k; GET x";
        let replies = server.client().pipeline(commands.split("; "));
        assert_eq!((&replies[2], &replies[4]), (&Value::NullBulk, &Value::Null));
        assert!(replies[3].matches("{server: redis, version: 8.8.0, proto: :3, ...}"));
        assert_eq!((replies[8].text().as_str(), &replies[9]), ("zero", &Value::NullBulk));
    });
}

#[test]
fn quit_answers_what_came_before_and_runs_nothing_after() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.send_all(["SET a 1", "QUIT", "SET b 1"]);
        client.expect("+OK");
        client.expect("+OK");
        client.expect_closed();
        server.client().check("MGET a b", "[1, nil]");
    });
}

#[test]
fn a_client_that_has_finished_sending_still_gets_its_replies() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.send_all((0..100).map(|n| format!("INCR k{}", n % 10)));
        client.socket().shutdown(Shutdown::Write).unwrap();
        (0..100).for_each(|n| client.expect(&format!(":{}", n / 10 + 1)));
        client.expect_closed();
    });
}

#[test]
fn the_last_replies_of_a_pipeline_always_arrive() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        for length in (1..12).flat_map(|bits| [1 << bits, (1 << bits) + 1]) {
            let replies = client.pipeline((0..length).map(|n| format!("INCR {length}:{}", n % 7)));
            assert!(replies.iter().zip(0..).all(|(reply, n)| reply.int() == n / 7 + 1));
        }
    });
}

#[test]
fn a_million_commands_may_be_written_before_any_reply_is_read() {
    const COMMANDS: usize = 1_000_000;
    let server = Server::rutile().shards(2).start();
    let (mut client, value) = (server.client(), "v".repeat(40));
    client.ok(["SET", "k", &value]);
    client.send_raw(&encode("GET k").repeat(COMMANDS));
    server.client().check("PING", "+PONG");
    let expected = format!("$40\r\n{value}\r\n").repeat(COMMANDS);
    let mut replies = vec![0; expected.len()];
    client.input().read_exact(&mut replies).unwrap();
    assert!(replies == expected.as_bytes());
}

#[test]
fn a_client_that_does_not_read_holds_no_one_up() {
    run_on_all_configs(|server| {
        let (mut stalled, mut other) = (server.client(), server.client());
        let value = "v".repeat(100_000);
        other.ok(["SET", "big", &value]);
        let count = stalled.send_all(["GET big"; 500]);
        (1..=100).for_each(|n| other.check("INCR n", &format!(":{n}")));
        assert!((0..count).all(|_| stalled.read().bytes() == value.as_bytes()));
    });
}

#[test]
fn a_client_that_leaves_with_replies_unsent_is_cleaned_up() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.ok(["SET", "big", &"v".repeat(100_000)]);
        for _ in 0..10 {
            server.client().send_all(["GET big"; 200]);
        }
        wait_until("they are gone", || client.info_int("connected_clients") == 1);
    });
}

#[test]
fn clients_beyond_maxclients_are_turned_away() {
    run_on_all_configs_with(&["--maxclients", "2"], |server| {
        // The connection that tested readiness may still be counted for a moment.
        let admitted = || {
            let mut client = None;
            wait_until("a client is admitted", || {
                client
                    .insert(server.client())
                    .try_call("PING")
                    .is_ok_and(|reply| reply.matches("+PONG"))
            });
            client
        };
        let (first, _second) = (admitted(), admitted());
        let mut third = server.client();
        third.expect("-ERR max number of clients reached");
        third.expect_closed();
        drop(first);
        admitted();
    });
}

#[test]
fn a_unix_socket_serves_the_same_data() {
    run_on_all_configs_with(&["--unixsocket", "server.sock"], |server| {
        server.client().ok("SET k v");
        let mut socket = UnixStream::connect(server.dir().join("server.sock")).unwrap();
        socket.write_all(b"GET k\r\nQUIT\r\n").unwrap();
        assert_eq!(std::io::read_to_string(socket).unwrap(), "$1\r\nv\r\n+OK\r\n");
    });
}

#[test]
fn sigterm_ends_the_server_cleanly_and_frees_its_port() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.script("MULTI => +OK\n SET k v => +QUEUED");
        assert!(server.stop().success());
        client.expect_closed();
        server.restart();
        server.client().check("DBSIZE", ":0");
    });
}

#[test]
fn a_port_in_use_stops_start_up() {
    let first = Server::rutile().start();
    let mut second = Server::rutile().args(&["--port", &first.port().to_string()]).spawn();
    assert!(!second.wait_exit().success());
    assert!(second.log().contains("Address already in use"), "{}", second.log());
}

#[test]
fn epoll_takes_over_where_io_uring_is_refused() {
    // As under Docker's default profile.
    let launch =
        || Server::rutile().filter_syscalls(&[libc::SYS_io_uring_setup], Some(libc::EPERM));
    let server = launch().start();
    server.client().script("SET k v => +OK\n GET k => v");
    let log = server.log();
    let explains = |line: &&str| line.contains("io_uring") && line.contains("epoll");
    assert_eq!(log.lines().filter(explains).count(), 1, "{log}");

    let mut insisting = launch().driver("io_uring").spawn();
    assert!(!insisting.wait_exit().success());
}
