//! What start-up and `rutile check` make of the files that they find.

use super::*;

/// A killed server whose journal holds `key:0` to `key:199`, written one at a time.
fn killed_with_journal() -> Server {
    let mut server = Server::rutile().shards(2).persistent().start();
    let mut client = server.client();
    (0..200).for_each(|i| client.check(format!("SET key:{i} v"), "+OK"));
    server.kill();
    server
}

/// Asserts that the keys are the first few of those, and returns how many.
fn prefix_len(server: &Server) -> i64 {
    let mut client = server.client();
    let count = client.ok("DBSIZE").int();
    assert!(
        client
            .pipeline((0..count).map(|i| format!("EXISTS key:{i}")))
            .iter()
            .all(|reply| reply.int() == 1)
    );
    count
}

fn snapshot_with(command: &str) -> Vec<u8> {
    let server = Server::rutile().start();
    server.client().ok(command);
    snapshot_of(&server)
}

#[test]
fn a_torn_tail_is_cut_and_logged() {
    let mut server = killed_with_journal();
    for path in journal_files(&server, ".log") {
        edit_file(&path, |bytes| bytes.extend(b"half of a record"));
    }
    server.respawn(&["--aof-load-truncated", "no"]);
    assert_refuses_to_start(&mut server, &["torn tail"]);
    server.respawn(&["--aof-load-truncated", "yes"]);
    server.wait_ready();
    assert!(server.log().contains("Cutting a torn tail of 16 bytes"));
    server.client().ok("SET key:200 v");
    server.restart();
    assert_eq!(prefix_len(&server), 201);
}

#[test]
fn damage_stops_start_up_until_it_is_repaired() {
    let mut server = killed_with_journal();
    let segment = journal_files(&server, ".log").remove(1);
    let name = segment.file_name().unwrap().to_str().unwrap();
    assert!(run_check(&server, &["appendonlydir"]).1.contains("is sound: 200 keys"));
    edit_file(&segment, |bytes| bytes[3000] ^= 1);
    let damaged = std::fs::read(&segment).unwrap();
    server.respawn(&[]);
    assert_refuses_to_start(&mut server, &[name, "rutile check --fix"]);
    let log = server.log();
    assert!((2900..=3000).any(|start| log.contains(&format!("{name}, offset {start}:"))), "{log}");
    let (is_sound, report) = run_check(&server, &["appendonlydir"]);
    assert!(!is_sound && report.contains(name), "{report}");
    assert!(run_check(&server, &["appendonlydir", "--fix"]).0);
    assert_eq!(
        std::fs::read(server.dir().join("appendonlydir.before-fix-1").join(name)).unwrap(),
        damaged
    );
    server.restart();
    assert!((50..120).contains(&prefix_len(&server)));
}

#[test]
fn a_missing_segment_or_manifest_stops_start_up() {
    for suffix in [".1.log", ".manifest"] {
        let mut server = killed_with_journal();
        std::fs::remove_file(&journal_files(&server, suffix)[0]).unwrap();
        server.respawn(&[]);
        assert_refuses_to_start(&mut server, &[suffix, "missing"]);
    }
}

#[test]
fn a_damaged_snapshot_or_base_stops_start_up() {
    let mut snapshot = snapshot_with("SET key value");
    let mut server = Server::rutile().persistent().file("dump.rdb", &snapshot).start();
    server.kill();
    edit_file(&journal_files(&server, ".rdb")[0], |bytes| bytes.truncate(40));
    server.respawn(&[]);
    assert_refuses_to_start(&mut server, &[".rdb, offset 40", "ends too early"]);

    *snapshot.iter_mut().nth_back(11).unwrap() ^= 1;
    let mut server = Server::rutile().persistent().file("dump.rdb", snapshot).spawn();
    assert_refuses_to_start(&mut server, &["dump.rdb", "checksum"]);
    assert!(!run_check(&server, &["dump.rdb"]).0);
}

#[test]
fn a_snapshot_without_a_journal_is_loaded_and_built_on() {
    let mut server =
        Server::rutile().persistent().file("dump.rdb", snapshot_with("SET a 1")).start();
    server.client().check("INCR a", ":2");
    server.restart();
    server.client().check("INCR a", ":3");
    assert!(server.stop().success());
    server.restart();
    server.client().check("GET a", "3");
}

#[test]
fn a_snapshot_that_someone_put_beside_the_journal_needs_a_choice() {
    let mut server = Server::rutile().persistent().start();
    server.client().ok("SET a old");
    let backup = snapshot_of(&server);
    server.client().ok("SET a new");
    assert!(server.stop().success());
    std::fs::write(server.dir().join("dump.rdb"), backup).unwrap();
    server.respawn(&[]);
    assert_refuses_to_start(&mut server, &["dump.rdb", "appendonly no", "appendonly yes"]);
    for (setting, value) in [("no", "old"), ("yes", "new")] {
        server.respawn(&["--appendonly", setting]);
        server.wait_ready();
        server.client().check("GET a", value);
    }
}

#[test]
fn a_second_server_on_the_same_journal_is_refused() {
    let first = Server::rutile().persistent().start();
    let mut second =
        Server::rutile().persistent().args(&["--dir", first.dir().to_str().unwrap()]).spawn();
    assert_refuses_to_start(&mut second, &["in use by another process"]);
}

#[test]
fn a_journal_converts_to_a_snapshot() {
    let mut server = killed_with_journal();
    assert!(run_check(&server, &["appendonlydir", "--to-rdb", "dump.rdb"]).0);
    server.respawn(&["--appendonly", "no"]);
    server.wait_ready();
    assert_eq!(prefix_len(&server), 200);
}

#[test]
fn a_single_file_aof_is_loaded_up_to_an_unfinished_transaction_and_left_alone() {
    let commands =
        ["SELECT 0", "INCR a", "MULTI", "INCR a", "EXEC", "SELECT 9", "SET b 1", "MULTI", "DEL b"];
    let aof = [snapshot_with("SET a 10"), commands.map(encode).concat()].concat();
    let mut server = Server::rutile().persistent().file("appendonly.aof", &aof).start();
    server.client().script("INCR a => :13\n SELECT 9 => +OK\n GET b => 1");
    server.restart();
    server.client().check("GET a", "13");
    assert_eq!(std::fs::read(server.dir().join("appendonly.aof")).unwrap(), aof);

    assert!(
        !run_check(&server, &["appendonly.aof"]).0
            && run_check(&server, &["appendonly.aof", "--fix"]).0
    );
    assert!(run_check(&server, &["appendonly.aof"]).0);
    server.respawn(&[]);
    assert_refuses_to_start(&mut server, &["appendonly.aof", "has changed"]);
}

#[test]
fn an_unknown_command_in_an_aof_stops_start_up() {
    let aof = ["SET a 1", "JSON.SET b $ 1"].map(encode).concat();
    let mut server = Server::rutile().persistent().file("appendonly.aof", aof).spawn();
    assert_refuses_to_start(&mut server, &["appendonly.aof, offset 27", "JSON.SET"]);
}

#[test]
fn commands_in_an_aof_that_build_no_data_are_passed_over() {
    let aof = ["SET a 1", "SAVE", "LASTSAVE", "SHUTDOWN", "INCR a"].map(encode).concat();
    let server = Server::rutile().persistent().file("appendonly.aof", aof).start();
    server.client().check("GET a", "2");
    assert!(run_check(&server, &["appendonly.aof"]).0);
}

#[test]
fn the_zeros_after_the_records_are_no_torn_tail() {
    let args = ["--appendfsync", "always", "--aof-load-truncated", "no"];
    let mut server = Server::rutile().persistent().args(&args).start();
    server.client().ok("SET a 1");
    assert!(server.stop().success());
    assert!(std::fs::read(&journal_files(&server, ".0.log")[0]).unwrap().ends_with(&[0; 16]));
    server.restart();
    server.client().check("GET a", "1");
}

/// The fixture is never regenerated: every later release has to open it.
#[test]
fn a_journal_of_format_1_opens() {
    let mut server = Server::rutile().persistent().start();
    server.kill();
    journal_files(&server, "").iter().for_each(|path| std::fs::remove_file(path).unwrap());
    for entry in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/journal-1")).unwrap()
    {
        let entry = entry.unwrap();
        std::fs::copy(entry.path(), server.dir().join("appendonlydir").join(entry.file_name()))
            .unwrap();
    }
    server.restart();
    server.client().script(&format!(
        "MGET in-base counter renamed original a b => [1, 3, moved, nil, 1, 2]
         LRANGE list 0 -1 => [x, y]
         PEXPIRETIME counter => :{LATER_MS}
         SELECT 9 => +OK
         HGETALL hash => [f, v]"
    ));
}
