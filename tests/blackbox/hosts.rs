//! Sandboxes, file systems, locales and container conventions that the server runs under.

use std::fs;

use crate::support::*;

/// systemd's `@resources` and the calls of `@privileged` that an ordinary program might make.
/// Debian's `redis-server.service` kills a process that makes any of them.
const FORBIDDEN_BY_DEBIAN: &[libc::c_long] = &[
    libc::SYS_ioprio_set,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_set_mempolicy,
    libc::SYS_setpriority,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_capset,
    libc::SYS_setuid,
    libc::SYS_setgroups,
];

#[test]
fn the_server_runs_under_debians_system_call_filter() {
    let launch = Server::rutile().shards(1).persistent().config("maxmemory 1gb");
    let mut server = launch.filter_syscalls(FORBIDDEN_BY_DEBIAN, None).start();
    let mut clients: Vec<_> = (0..900).map(|_| server.client()).collect();
    for _ in 0..10 {
        clients.iter_mut().for_each(|client| client.send("GET k"));
        clients.iter_mut().for_each(|client| client.expect("nil"));
    }
    let admin = &mut clients[0];
    admin.script("SET k v => +OK\nCONFIG REWRITE => +OK\nSAVE => +OK\nBGREWRITEAOF => +Back...");
    wait_until("the rewrite ends", || admin.info("aof_rewrite_in_progress") == "0");
    assert!(server.stop().success());
}

#[test]
fn a_directory_that_cannot_be_synced_or_locked_is_usable() {
    // Files are synced with fdatasync, so only directories see this fsync.
    for (syscall, errno) in [(libc::SYS_fsync, libc::EINVAL), (libc::SYS_flock, libc::ENOLCK)] {
        let mut server =
            Server::rutile().persistent().filter_syscalls(&[syscall], Some(errno)).start();
        server.client().script("SET k v => +OK\nSAVE => +OK\nSET k w => +OK");
        server.restart();
        server.client().check("GET k", "w");
    }
}

#[test]
fn an_accept_error_turns_no_client_away() {
    let server = Server::rutile().preload("failing_accept").start();
    for _ in 0..8 {
        server.client().check("PING", "+PONG");
    }
    assert_eq!(server.client().info_int("rejected_connections"), 0);
}

#[test]
fn quotes_that_reach_the_server_stand_for_an_empty_list() {
    let server =
        Server::rutile().persistent().config("save 60 1").args(&["--save", "\"\""]).start();
    server.client().check("CONFIG GET save", "[save, '']");
}

#[test]
fn readiness_is_logged_for_each_transport() {
    let server = Server::rutile().args(&["--unixsocket", "socket"]).start();
    wait_until("both lines are logged", || {
        let log = server.log();
        ["tcp", "unix"]
            .iter()
            .all(|name| log.contains(&format!("Ready to accept connections {name}\n")))
    });
}

#[test]
fn config_rewrite_leaves_included_users_to_their_file() {
    let users = "user same on >a ~* +get\nuser changed on >a ~* +get\nuser deleted on >a ~* +get";
    let mut server =
        Server::rutile().file("users.conf", users).config("include users.conf").start();
    server.client().script("ACL SETUSER changed +set => +OK\nACL DELUSER deleted => :1");
    for _ in 0..2 {
        server.client().ok("CONFIG REWRITE");
        server.restart();
    }
    assert!(!fs::read_to_string(server.dir().join("server.conf")).unwrap().contains("user same"));
    server.client().script(
        "AUTH deleted a => -WRONGPASS...
         AUTH changed a => +OK
         SET k v => +OK
         AUTH same a => +OK
         SET k v => -NOPERM...",
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_config_file_that_is_a_mount_point_is_rewritten_in_place() {
    let mount = "mount --bind host.conf server.conf && exec \"$@\"";
    let server = Server::rutile()
        .file("host.conf", "maxmemory 1000000000\n")
        .config("")
        .wrapped_in(&["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"])
        .start();
    server.client().script("CONFIG SET maxmemory 5 => +OK\nCONFIG REWRITE => +OK");
    let text = fs::read_to_string(server.dir().join("host.conf")).unwrap();
    assert!(text.starts_with("maxmemory 5\n"), "{text}");
}

#[test]
#[ignore = "needs the en_US.UTF-8 locale"]
fn sort_alpha_and_lua_follow_the_locale() {
    let server = Server::rutile().wrapped_in(&["env", "LC_ALL=en_US.UTF-8"]).start();
    server.client().script(
        "RPUSH l b A B a => :4
         SORT l ALPHA => [a, A, b, B]
         EVAL \"return 'a' < 'B'\" 0 => :1
         SORT l ALPHA STORE stored => :4
         LRANGE stored 0 -1 => [A, B, a, b]
         CONFIG SET locale-collate no-such-locale => -ERR ... - Invalid locale name
         CONFIG SET locale-collate C => +OK
         SORT l ALPHA => [A, B, a, b]",
    );
}
