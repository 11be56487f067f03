//! Configuration, and the server as a process.

use std::fmt::Write;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use rutile::config::{SETTINGS, Setting};

use crate::support::*;

#[test]
fn a_wrong_file_stops_start_up_with_its_line() {
    for (text, cause) in [
        ("timeout 1\nmaxclient 5", "Did you mean 'maxclients'?"),
        ("\nuser u +nonsense", "Unknown command or category name"),
        ("\nrename-command nonsense x", "No such command in rename-command"),
        ("\nrename-command get set", "Target command name already exists"),
    ] {
        let mut server = Server::rutile().config(text).spawn();
        assert_eq!(server.wait_exit().code(), Some(1));
        let log = server.log();
        assert!(log.contains("server.conf, at line 2") && log.contains(cause), "{log}");
    }
}

#[test]
fn rewrite_keeps_settings_users_and_comments() {
    let text = "# mine\ntimeout 50\nrename-command DBSIZE size\nrename-command flushall ''\n";
    let mut server = Server::rutile().config(text).start();
    let mut client = server.client();
    client.ok("CONFIG SET timeout 60 maxmemory 1gb");
    client.ok(["ACL", "SETUSER", "it's", "on", ">p", "~\"", "(+get ~a'b'", ")"]);
    client.ok("CONFIG REWRITE");
    let before = client.pipeline(["CONFIG GET *", "ACL LIST"]);
    server.restart();
    let mut client = server.client();
    assert_eq!(client.pipeline(["CONFIG GET *", "ACL LIST"]), before);
    client.script("SIZE => :0\n DBSIZE => -ERR unknown...\n FLUSHALL => -ERR unknown...");
    let text = fs::read_to_string(server.dir().join("server.conf")).unwrap();
    assert!(text.starts_with("# mine\ntimeout 60\n"), "{text}");
}

#[test]
fn the_port_moves_or_nothing_changes() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        client.check(
            format!("CONFIG SET timeout 77 port {}", taken.local_addr().unwrap().port()),
            "-ERR CONFIG SET failed (possibly related to argument 'port') - Unable to listen...",
        );
        server.client().check("CONFIG GET timeout", "[timeout, 0]");

        let free = Port::reserve();
        client.ok(format!("CONFIG SET port {}", free.number));
        Client::connect(free.number).unwrap().check("PING", "+PONG");
        assert!(Client::connect(server.port()).is_err());
        client.ok("CONFIG SET bind '127.0.0.1 -127.0.0.2'");
        Client::connect(free.number).unwrap().check("PING", "+PONG");
    });
}

#[test]
fn dangerous_settings_and_debug_are_guarded() {
    Server::rutile().start().client().script(
        "CONFIG SET dir . => -ERR CONFIG SET failed (possibly related to argument 'dir') - can't set protected config
         CONFIG SET dbfilename x => -ERR CONFIG SET failed...
         DEBUG HELP => -ERR DEBUG command not allowed...
         CONFIG REWRITE => -ERR The server is running without a config file",
    );
    let launch = Server::rutile().file("inner/x", "");
    let server = launch.args(&["--enable-protected-configs", "local"]).start();
    server.client().ok("CONFIG SET dir inner");
    assert!(fs::read_link(format!("/proc/{}/cwd", server.pid())).unwrap().ends_with("inner"));
}

#[test]
fn a_panic_ends_the_process_with_a_report() {
    let launch = Server::rutile().wrapped_in(&["sh", "-c", "ulimit -c 0 && exec \"$@\"", "sh"]);
    let mut server =
        launch.args(&["--enable-debug-command", "yes", "--loglevel", "nothing"]).start();
    server.client().send("DEBUG PANIC");
    assert!(!server.wait_exit().success());
    assert!(server.log().contains("crashed: thread 'shard-"));
}

#[test]
fn a_renamed_command_still_replays_from_the_journal() {
    let mut server = Server::rutile().persistent().config("rename-command RPUSH add").start();
    server.client().check("ADD list x", ":1");
    server.restart();
    server.client().check("LLEN list", ":1");
}

#[test]
fn a_daemon_keeps_a_pid_file_and_a_log_that_can_be_rotated() {
    let mut server = Server::rutile().config("daemonize yes\npidfile pid\nlogfile log").spawn();
    assert!(server.wait_exit().success());
    let read = |name| fs::read_to_string(server.dir().join(name)).unwrap_or_default();
    wait_until("it is ready", || read("log").contains("* Ready to accept connections"));
    let pid = read("pid").trim().parse().unwrap();
    fs::rename(server.dir().join("log"), server.dir().join("log.1")).unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    wait_until("the pid file is gone", || read("pid").is_empty());
    assert!(read("log").starts_with(&format!("{pid}:M ")));
}

#[test]
fn systemd_hears_of_readiness() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let launch =
        Server::rutile().wrapped_in(&["env", &format!("NOTIFY_SOCKET={}", path.display())]);
    let server = launch.args(&["--supervised", "auto", "--daemonize", "yes"]).spawn();
    let mut message = [0; 256];
    while !String::from_utf8_lossy(&message).contains("READY=1") {
        systemd.recv(&mut message).unwrap();
    }
    server.client().check("PING", "+PONG");
}

#[test]
fn the_packaged_examples_are_valid() {
    let text = include_str!("../../packaging/rutile.conf").replace("/var/lib/rutile", ".");
    let is_example =
        |line: &str| SETTINGS.iter().any(|s| line.starts_with(&format!("{} ", s.name)));
    let lines = text.lines().map(|l| l.strip_prefix("# ").filter(|l| is_example(l)).unwrap_or(l));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert_eq!(rutile::config::from_args([file.path()]).unwrap().tls_port, 6380);
}

/// `UPDATE_DOCS=1` rewrites the tables.
#[test]
fn the_reference_matches_the_table() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/configuration.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut expected = page.split("\n## Settings\n").next().unwrap().to_owned();
    let sections = [
        ("Settings", "Meaning", (false, false)),
        ("Settings with no effect", "Why", (true, false)),
        ("Settings that must keep their default", "Why, or what to do", (true, true)),
    ];
    for (title, column, kind) in sections {
        write!(expected, "\n## {title}\n\n| Name | Default | {column} |\n|---|---|---|\n").unwrap();
        expected
            .extend(SETTINGS.iter().filter(|s| (s.inert, s.traits.only_default) == kind).map(row));
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    assert!(page == expected, "docs/configuration.md is stale: run this test with UPDATE_DOCS=1");
}

fn row(setting: &Setting) -> String {
    let names: Vec<_> = setting.names().map(|name| format!("`{name}`")).collect();
    let mark = if setting.traits.immutable || setting.traits.fixed { " †" } else { "" };
    let default = if setting.default.is_empty() { "\"\"" } else { setting.default };
    format!("| {}{mark} | `{default}` | {} |\n", names.join(", "), setting.about)
}

#[test]
#[ignore = "needs stock Redis and Valkey"]
fn every_setting_of_the_peers_is_known_and_redis_has_the_same_defaults() {
    let server = Server::rutile().start();
    let mut ours = server.client();
    for (peer, is_redis) in [(Server::redis().start(), true), (Server::valkey().start(), false)] {
        let Value::Array(settings) = peer.client().ok("CONFIG GET *") else { panic!() };
        for pair in settings.chunks(2) {
            let name = pair[0].text();
            let Value::Array(own) = ours.ok(["CONFIG", "GET", &name]) else { panic!() };
            assert_eq!(own.len(), 2, "{name} is unknown");
            assert!(own == pair || !is_redis || name == "port" || name == "dir", "{name} differs");
        }
    }
}
