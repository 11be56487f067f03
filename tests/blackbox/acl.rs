//! Authentication and ACL.

use std::fs;
use std::io::Write;

use crate::support::*;

/// A client of a new user `u` with these rules.
fn user(server: &Server, rules: &str) -> Client {
    server.client().ok(format!("ACL SETUSER u on >p {rules}"));
    let mut client = server.client();
    client.ok("AUTH u p");
    client
}

#[test]
fn auth_applies_from_its_place_in_a_pipeline() {
    run_on_all_configs_with(&["--requirepass", "secret"], |server| {
        let mut client = server.client();
        let replies = [
            ("GET a", "-NOAUTH Authentication required."),
            ("HELLO 3", "-NOAUTH HELLO must be called with the client already authenticated..."),
            ("AUTH wrong", "-WRONGPASS invalid username-password pair or user is disabled."),
            ("AUTH secret", "+OK"),
            ("GET a", "nil"),
            ("AUTH wrong", "-WRONGPASS..."),
            ("GET a", "nil"),
            ("RESET", "+RESET"),
            ("GET a", "-NOAUTH..."),
        ];
        client.send_all(replies.map(|(command, _)| command));
        replies.iter().for_each(|(_, reply)| client.expect(reply));
        client.ok("HELLO 3 AUTH default secret");
        client.check("ACL WHOAMI", "default");
    });
}

#[test]
fn a_new_password_spares_open_connections() {
    run_on_all_configs(|server| {
        let mut old = server.client();
        old.check("AUTH x", "-ERR AUTH <password> called without any password configured...");
        server.client().ok("CONFIG SET requirepass x");
        old.check("PING", "+PONG");
        let mut new = server.client();
        new.check("PING", "-NOAUTH...");
        old.ok("CONFIG SET requirepass ''");
        new.check("PING", "+PONG");
        old.script("ACL SETUSER default >y => +OK\n CONFIG SET requirepass '' => +OK");
        new.check("PING", "-NOAUTH...");
    });
}

#[test]
fn requests_are_small_until_auth() {
    run_on_all_configs_with(&["--requirepass", "x"], |server| {
        for (request, what) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
            let mut client = server.client();
            client.send_raw(request.as_bytes());
            client.expect(&format!("-ERR Protocol error: unauthenticated {what} length"));
            client.expect_closed();
        }
        let mut client = server.client();
        let replies = client.pipeline([vec!["AUTH", "x"], vec!["SET", "k", &"v".repeat(20_000)]]);
        assert!(replies[1].matches("+OK"));
    });
}

#[test]
fn a_client_that_neither_logs_in_nor_reads_is_dropped() {
    run_on_all_configs_with(&["--requirepass", "x"], |server| {
        let client = server.client();
        // Left alone, the kernel may grow this until it holds every reply.
        socket2::SockRef::from(client.socket()).set_recv_buffer_size(64 << 10).unwrap();
        let requests = encode("GET k").repeat(1000);
        let mut writes = (0..10_000).map(|_| client.socket().write_all(&requests));
        assert!(writes.any(|result| result.is_err()));
        let mut admin = server.client();
        admin.ok("AUTH x");
        let counters =
            ["output", "query"].map(|kind| format!("client_{kind}_buffer_limit_disconnections"));
        assert_eq!(counters.map(|name| admin.info_int(&name)).iter().sum::<i64>(), 1);
    });
}

#[test]
fn an_http_request_is_dropped() {
    run_on_all_configs(|server| {
        for start in ["POST / HTTP/1.1\r\n", "Host: localhost\r\n"] {
            let mut client = server.client();
            client.send_raw(format!("{start}SET k v\r\n").as_bytes());
            client.expect_closed();
        }
        server.client().check("EXISTS k", ":0");
    });
}

#[test]
fn commands_and_keys_are_checked_and_logged() {
    run_on_all_configs(|server| {
        user(server, "+@string -incr ~a* %R~r*").script(
            "MSET a1 1 a2 2 => +OK
             MSET a1 9 b 9 => -NOPERM No permissions to access a key
             MGET a1 r => [1, nil]
             SET r 1 => -NOPERM No permissions to access a key
             INCR a1 => -NOPERM User u has no permissions to run the 'incr' command
             CONFIG GET dir => -NOPERM User u has no permissions to run the 'config|get' command",
        );
        let mut admin = server.client();
        let log = admin.ok("ACL LOG").to_string();
        assert!(log.contains("reason, key, context, toplevel, object, b, username, u"), "{log}");
        admin.script(
            "ACL DRYRUN u GET r => +OK
             ACL DRYRUN u SET r 1 => 'User u has no permissions to access the \\'r\\' key'
             ACL DRYRUN u GET => -ERR wrong number of arguments for 'get' command
             ACL LOG RESET => +OK
             ACL LOG => []",
        );
    });
}

#[test]
fn a_change_reaches_open_connections_and_queued_commands() {
    run_on_all_configs(|server| {
        let (mut client, mut admin) = (user(server, "+@all ~*"), server.client());
        client.script("MULTI => +OK\n SET a 1 => +QUEUED\n SET b 1 => +QUEUED");
        admin.ok("ACL SETUSER u resetkeys ~a");
        let replies = client.call("EXEC").to_string();
        assert!(replies.starts_with("[+OK, -NOPERM ACLs rules changed between"), "{replies}");
        client.script("MULTI => +OK\n SET b 1 => -NOPERM...\n EXEC => -EXECABORT...");
        admin.check("EXISTS b", ":0");

        client.send_all(["ACL SETUSER u -get", "GET a"]);
        client.expect("+OK");
        client.expect("-NOPERM...");

        admin.check("ACL DELUSER u nobody", ":1");
        client.expect_closed();
    });
}

#[test]
fn a_blocked_or_subscribed_client_loses_what_is_taken_away() {
    run_on_all_configs(|server| {
        let (mut blocked, mut admin) = (user(server, "+@all ~list &a &b*"), server.client());
        let [mut keeps, mut loses] = [(); 2].map(|()| user(server, ""));
        keeps.script("PSUBSCRIBE b1* => -NOPERM No permissions to access a channel");
        keeps.ok("SUBSCRIBE a");
        loses.ok("PSUBSCRIBE b*");
        blocked.send("BLPOP list 0");
        wait_until("it blocks", || admin.info_int("blocked_clients") == 1);

        admin.script("ACL SETUSER u resetkeys resetchannels &a => +OK\n LPUSH list x => :1");
        blocked.expect("-NOPERM No permissions to access a key");
        loses.expect_closed();
        admin.script("LLEN list => :1\n PUBLISH a hi => :1");
        keeps.expect("[message, a, hi]");
    });
}

#[test]
fn sort_and_scripts_reach_no_key_that_the_user_cannot() {
    run_on_all_configs(|server| {
        let mut client = user(server, "+@all ~list");
        client.script(
            "RPUSH list 1 => :1
             SORT list GET secret* => -ERR GET option of SORT denied due to insufficient ACL permissions.
             SORT list STORE secret => -NOPERM No permissions to access a key",
        );
        client.check(
            ["EVAL", "return redis.call('GET', 'sec' .. 'ret')", "0"],
            "-ERR ACL failure in script: No permissions to access a key...",
        );
        assert!(client.ok("ACL LOG 1").to_string().contains("context, lua, object, secret"));
    });
}

#[test]
fn the_acl_file_loads_whole_or_not_at_all() {
    let launch = Server::rutile().file("users.acl", "user u on >p +ping\r\n");
    let mut server = launch.args(&["--aclfile", "users.acl"]).start();
    let (mut client, mut admin) = (server.client(), server.client());
    client.ok("AUTH u p");
    admin.script("ACL SETUSER v (+get ~k) => +OK\n ACL SAVE => +OK");
    let (path, users) = (server.dir().join("users.acl"), admin.ok("ACL LIST"));
    let saved = fs::read(&path).unwrap();

    fs::write(&path, "user w on\nuser x +nonsense").unwrap();
    admin.check("ACL LOAD", "-ERR users.acl:2: Error in applying operation '+nonsense'...");
    assert_eq!(admin.ok("ACL LIST"), users);
    fs::write(&path, "user w on").unwrap();
    admin.script("ACL LOAD => +OK\n ACL USERS => [default, w]");
    client.expect_closed();

    fs::write(&path, saved).unwrap();
    server.restart();
    assert_eq!(server.client().ok("ACL LIST"), users);
}

#[test]
fn genpass_gives_fresh_passwords_of_the_right_size() {
    let server = Server::rutile().start();
    let mut client = server.client();
    assert_ne!(client.ok("ACL GENPASS"), client.ok("ACL GENPASS"));
    assert_eq!(client.ok("ACL GENPASS").text().len(), 64);
    assert_eq!(client.ok("ACL GENPASS 5").text().len(), 2);
    client.check("ACL GENPASS 4097", "-ERR ACL GENPASS argument must be the number of bits...");
}

#[test]
fn commands_queued_after_their_users_deletion_are_refused() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.ok("ACL SETUSER app on nopass +@all ~*");
        client.script(
            "AUTH app x => +OK
             MULTI => +OK
             ACL DELUSER app => +QUEUED
             SET k v => +QUEUED
             EXEC => [:1, -NOPERM ...]",
        );
        server.client().check("GET k", "nil");
    });
}
