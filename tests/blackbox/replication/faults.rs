//! A replica that cannot apply what its master sends.

use super::{follow, rutile, start, syncs, wait_in_sync};
use crate::support::*;

#[test]
fn a_failed_command_stops_the_replica_until_a_full_sync() {
    for command in ["NO.SUCH.COMMAND secret", "SET k v NO-SUCH-OPTION", "LPUSH kept secret"] {
        let (master, replica) =
            (rutile(), start(Server::rutile().args(&["--hide-user-data-from-log", "yes"])));
        follow(&replica, &master);
        let (mut writer, mut reader) = (master.client(), replica.client());
        writer.script("SET kept v => +OK\nWAIT 1 0 => :1");
        writer.ok(format!("DEBUG REPLICATE {command}"));
        wait_until("the link is dropped", || writer.info_int("connected_slaves") == 0);
        writer.script("SET later v => +OK\nWAIT 1 1 => :0\nFAILOVER => -ERR FAILOVER requires...");
        reader.script("GET kept => v\nPSYNC ? -1 FAILOVER => -ERR PSYNC FAILOVER refused...");
        assert_eq!(reader.info("slave_priority"), "0");
        assert!(!reader.info("master_link_error").is_empty());
        assert!(!replica.log().contains("secret"));

        reader.ok(format!("REPLICAOF 127.0.0.1 {}", master.port()));
        wait_in_sync(&replica, &master);
        assert_eq!(syncs(&master), [2, 0]);
        assert_eq!(reader.info("slave_priority"), "100");
        reader.check("GET later", "v");
    }
}

#[test]
fn errors_are_ignored_when_the_setting_says_so() {
    let (master, replica) =
        (rutile(), start(Server::rutile().args(&["--propagation-error-behavior", "ignore"])));
    follow(&replica, &master);
    master
        .client()
        .script("DEBUG REPLICATE NO.SUCH.COMMAND => +OK\nSET k v => +OK\nWAIT 1 0 => :1");
    replica.client().check("GET k", "v");
}

#[test]
fn an_rdb_that_cannot_be_loaded_leaves_the_data_and_backs_off() {
    let (master, replica) = (rutile(), start(Server::rutile().args(&["--databases", "1"])));
    master.client().script("SELECT 5 => +OK\nSET k v => +OK");
    let mut reader = replica.client();
    reader.ok("SET own v");
    reader.ok(format!("REPLICAOF 127.0.0.1 {}", master.port()));
    wait_until("the fault is reported", || reader.info("slave_priority") == "0");
    assert!(reader.info("master_link_error").contains("database 5"));
    assert!(replica.log().contains("Retrying in 10 s"));
    reader.check("GET own", "v");
}

#[test]
#[ignore = "needs stock Redis"]
fn a_type_that_only_the_master_has_never_counts_as_replicated() {
    let (master, replica) = (start(Server::redis()), rutile());
    follow(&replica, &master);
    let (mut writer, mut reader) = (master.client(), replica.client());
    writer.script("SET kept v => +OK\nWAIT 1 0 => :1\nARSET array 0 v => :1\nWAIT 1 200 => :0");
    wait_until("the fault is reported", || reader.info("slave_priority") == "0");
    reader.ok(format!("REPLICAOF 127.0.0.1 {}", master.port()));
    wait_until("the RDB is refused", || reader.info("master_link_error").contains("array"));
    reader.check("GET kept", "v");
}

#[test]
#[ignore = "needs stock Redis"]
fn listpacks_with_either_back_length_width_load() {
    let (master, replica) = (start(Server::redis()), rutile());
    for (id, value_bytes) in (1..).zip((16_370..16_390).chain(2_097_140..2_097_150)) {
        master.client().ok(["XADD", "k", &format!("{id}-1"), "f", &"x".repeat(value_bytes)]);
    }
    follow(&replica, &master);
    assert_eq!(replica.client().ok("DEBUG DIGEST"), master.client().ok("DEBUG DIGEST"));
}
