//! Sentinel: its commands and its file alone, then failovers of stock Redis servers.

mod failover;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn sentinel(launch: ServerBuilder, config: &str) -> ServerBuilder {
    launch.config(config).args(&["--sentinel"])
}

/// A Sentinel for `m`, a master that never answers.
fn lonely(more: &str) -> (Server, Port) {
    let master = Port::reserve();
    let config = format!("# ours\nsentinel monitor m 127.0.0.1 {} 2\n{more}", master.number);
    (sentinel(Server::rutile(), &config).start(), master)
}

fn config_file(server: &Server) -> String {
    fs::read_to_string(server.dir().join("server.conf")).unwrap()
}

#[test]
fn answers_its_own_commands_only() {
    let (server, master) = lonely("");
    let mut client = server.client();
    let address = format!("[127.0.0.1, {}]", master.number);
    client.check("SENTINEL GET-MASTER-ADDR-BY-NAME m", &address);
    client.script(
        "ROLE => [sentinel, [m]]
        GET k => -ERR unknown command 'GET'...
        SENTINEL NOPE => -ERR unknown subcommand 'NOPE'. Try SENTINEL HELP.
        SENTINEL MASTER => -ERR wrong number of arguments for 'sentinel|master' command
        SENTINEL MASTER x => -ERR No such master with that name
        SENTINEL GET-MASTER-ADDR-BY-NAME x => *nil
        SENTINEL MONITOR m 127.0.0.1 1 1 => -ERR Duplicate master name.
        SENTINEL MONITOR n localhost 1 1 => -ERR Invalid IP address or hostname specified
        SENTINEL MONITOR n 127.0.0.1 65536 1 => -ERR Invalid port number.
        SENTINEL SET m quorum 0 => -ERR Invalid argument '0' for SENTINEL SET 'quorum'
        SENTINEL SET m notification-script /bin/true => -ERR Reconfiguration of scripts path is...
        SENTINEL CONFIG SET announce-port 7 loglevel loud => -ERR Invalid value 'loud' to...
        SENTINEL CONFIG GET *port => [announce-port, 0]
        SENTINEL FAILOVER m => -NOGOODSLAVE No suitable replica to promote
        SENTINEL CKQUORUM m => -NOQUORUM 1 usable Sentinels. Not enough...
        PUBLISH news hi => -ERR Only HELLO messages are accepted by Sentinel instances.
        HELLO 3 => {server: redis, ... mode: sentinel, modules: []}
        SENTINEL MASTERS => [{name: m, ... parallel-syncs: 1}]
        SENTINEL GET-MASTER-ADDR-BY-NAME x => nil",
    );
    assert_eq!(client.info("sentinel_masters"), "1");
}

#[test]
fn clients_are_named_listed_and_killed_as_on_a_server() {
    let (server, _master) = lonely("");
    let (mut admin, mut listener) = (server.client(), server.client());
    listener.script("CLIENT SETNAME ear => +OK\nCLIENT SETINFO lib-ver 1.2 => +OK");
    listener.ok("SUBSCRIBE +sdown");
    listener.check("PING", "[pong, '']");
    admin.script(
        "CLIENT LIST TYPE pubsub => '... name=ear ... lib-ver=1.2...'
        CLIENT SETNAME 'a b' => -ERR Client names cannot contain spaces...
        CLIENT PAUSE -1 => -ERR timeout is negative
        CLIENT KILL USER nobody => -ERR No such user 'nobody'
        CLIENT KILL USER default TYPE pubsub => :1
        COMMAND LIST FILTERBY PATTERN rol* => [role]
        CLIENT HELP => [+CLIENT <subcommand>..., +GETNAME, ...]",
    );
    listener.expect_closed();
    assert_eq!(admin.info("redis_mode"), "sentinel");
}

#[test]
fn the_largest_periods_and_epochs_do_no_harm() {
    let (server, master) = lonely("");
    let mut client = server.client();
    let (max, port) = (i64::MAX, master.number);
    for (period, _) in client.ok("SENTINEL DEBUG").pairs() {
        client.ok(format!("SENTINEL DEBUG {} {max}", period.text()));
    }
    client.ok(format!("SENTINEL SET m failover-timeout {max} down-after-milliseconds 1 quorum 1"));
    let hello = format!("127.0.0.1,{port},a,{0},m,127.0.0.1,{port},{0}", u64::MAX);
    client.ok(["PUBLISH", "__sentinel__:hello", &hello]);
    wait_until("it stands for election", || server.log().contains("+try-failover"));
    client.check("SENTINEL MASTER m", "[name, m, ...]");
}

#[test]
fn a_vote_is_given_only_once_it_is_on_disk() {
    let (mut server, master) = lonely("");
    let ask = |epoch, candidate| {
        format!("SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {} {epoch} {candidate}", master.number)
    };
    server.client().check(ask(5, "a"), "[:0, a, :5]");
    server.client().check(ask(5, "b"), "[:0, a, :5]");
    server.restart();
    assert_eq!(server.client().ok(ask(5, "b")).items()[1].text(), "*");

    let (path, aside) = (server.dir().join("server.conf"), server.dir().join("aside"));
    fs::rename(&path, &aside).unwrap();
    fs::create_dir(&path).unwrap();
    assert_eq!(server.client().ok(ask(6, "b")).items()[1].text(), "*");
    server.client().check("SENTINEL FLUSHCONFIG", "-ERR Failed to save config file...");
    fs::remove_dir(&path).unwrap();
    fs::rename(&aside, &path).unwrap();
    wait_until("the vote is given", || server.client().ok(ask(6, "c")).matches("[:0, b, :6]"));
    assert!(config_file(&server).contains("\nsentinel leader-epoch m 6\n"));
}

#[test]
fn settings_and_users_survive_a_restart() {
    let (mut server, master) = lonely("requirepass secret\n");
    let mut client = server.client();
    client.script(
        r#"PING => -NOAUTH Authentication required.
        AUTH secret => +OK
        ACL SETUSER reader on >pw +sentinel|masters => +OK
        SENTINEL SET m auth-pass "a b\nport 1" parallel-syncs 4 => +OK
        SENTINEL CONFIG SET resolve-hostnames yes announce-hostnames yes loglevel warning => +OK"#,
    );
    client.check(format!("SENTINEL MONITOR n localhost {} 1", master.number), "+OK");
    let id = client.ok("SENTINEL MYID");
    server.restart();
    let mut client = server.client();
    client.script(
        "AUTH reader pw => +OK
        SENTINEL MASTERS => [[name, m, ... parallel-syncs, 4], [name, n, ip, localhost, ...]]
        SENTINEL REMOVE m => -NOPERM User reader has no permissions to run the 'sentinel|remove'...
        AUTH secret => +OK
        SENTINEL CONFIG GET loglevel => [loglevel, warning]",
    );
    assert_eq!(client.ok("SENTINEL MYID"), id);
    assert!(config_file(&server).starts_with("# ours\nsentinel monitor m "));
}

#[test]
fn events_reach_subscribers_and_the_notification_script() {
    let (server, master) = lonely("sentinel deny-scripts-reconfig no\n");
    let script = server.dir().join("notify");
    fs::write(&script, "#!/bin/sh\necho \"$1|$2\" >> notified\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let (mut old, mut new) = (server.client(), server.resp3_client());
    old.check("PSUBSCRIBE ?sdown", "[psubscribe, ..., :1]");
    old.check("ROLE", "-ERR Can't execute 'role'...");
    new.check("SUBSCRIBE +sdown", ">[subscribe, ..., :1]");
    new.ok("SENTINEL SET m notification-script notify down-after-milliseconds 50");
    let detail = format!("master m 127.0.0.1 {}", master.number);
    old.expect(&format!("[pmessage, ..., '{detail}']"));
    new.expect(&format!(">[message, ..., '{detail}']"));
    wait_until("the script has run", || {
        let notified = fs::read_to_string(server.dir().join("notified")).unwrap_or_default();
        notified.contains(&format!("+sdown|{detail}\n"))
    });
}

#[test]
fn a_wrong_directive_stops_the_start_and_is_named() {
    let mut server = sentinel(Server::rutile(), "\nsentinel parallel-syncs nobody 1\n").spawn();
    assert_eq!(server.wait_exit().code(), Some(1));
    let log = server.log();
    assert!(log.contains("line 2") && log.contains("No such master with specified name."), "{log}");
}
