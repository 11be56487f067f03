//! A replica under a master of the test's own, which breaks off at the worst moments.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use super::{follow, rutile, start};
use crate::support::*;

const ID: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

struct Link(BufReader<TcpStream>);

impl Link {
    /// Takes a replica through its handshake. Returns its PSYNC too.
    fn accept(listener: &TcpListener) -> (Link, String) {
        let socket = listener.accept().unwrap().0;
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut link = Link(BufReader::new(socket));
        while let Ok(command) = link.try_command() {
            if command.starts_with("PSYNC") {
                return (link, command);
            }
            _ = link.0.get_mut().write_all(b"+OK\r\n");
        }
        // The replica had given that attempt up.
        Link::accept(listener)
    }

    fn try_command(&mut self) -> std::io::Result<String> {
        while self.0.fill_buf()?.first() == Some(&b'\n') {
            self.0.consume(1);
        }
        Ok(Value::read(&mut self.0)?.texts().join(" "))
    }

    fn command(&mut self) -> String {
        self.try_command().unwrap()
    }

    fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn begin_full_sync(&mut self, rdb_bytes: usize) {
        self.send(format!("\n+FULLRESYNC {ID} 1000\r\n\n${rdb_bytes}\r\n").as_bytes());
    }
}

/// Keep it while the replica runs, or that may dial another test's server.
fn listen_for(replica: &Server) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).set_read_timeout(Some(TIMEOUT)).unwrap();
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
    listener
}

fn rdb_of(keys: usize) -> Vec<u8> {
    let server = rutile();
    server.client().script(&format!("DEBUG POPULATE {keys} => +OK\nSAVE => +OK"));
    std::fs::read(server.dir().join("dump.rdb")).unwrap()
}

fn encoded(commands: &str) -> Vec<u8> {
    commands.split(';').flat_map(encode).collect()
}

#[test]
fn an_unfinished_transaction_is_neither_applied_nor_acknowledged() {
    let (replica, rdb) = (rutile(), rdb_of(1));
    let (listener, mut client) = (listen_for(&replica), replica.client());
    let (mut link, _) = Link::accept(&listener);
    let (whole, half) = (encoded("SELECT 2;SET a 1"), encoded("MULTI;SET b 1;SELECT 3"));
    link.begin_full_sync(rdb.len());
    link.send(&[&rdb[..], &whole, &half].concat());
    let offset = 1000 + whole.len();
    wait_until("all has been read", || {
        client.info("master_link_status") == "up"
            && client.info_int("slave_read_repl_offset") == (offset + half.len()) as i64
    });
    while link.command() != format!("REPLCONF ACK {offset}") {}
    client.script("SELECT 2 => +OK\nMGET a b => [1, nil]");
    drop(link);

    let (mut link, psync) = Link::accept(&listener);
    assert_eq!(psync, format!("PSYNC {ID} {}", offset + 1));
    let rest = [half, encoded("SET c 1;EXEC;REPLCONF GETACK *")].concat();
    link.send(&[b"+CONTINUE\r\n", &rest[..]].concat());
    while link.command() != format!("REPLCONF ACK {}", offset + rest.len()) {}
    client.script("MGET a b c => [1, 1, nil]\nSELECT 3 => +OK\nGET c => 1");
}

#[test]
fn selects_pings_and_transactions_do_not_make_the_stream_serial() {
    let (replica, rdb) = (rutile(), rdb_of(1));
    let (listener, mut client) = (listen_for(&replica), replica.client());
    let (mut link, _) = Link::accept(&listener);
    link.begin_full_sync(rdb.len());
    link.send(&rdb);
    link.command();
    let round = encoded("SELECT 1;INCR a;PING;MULTI;SELECT 2;INCR a;MSET b 1 c 2 d 3;EXEC");
    let (before, stream) = (client.info_int("total_lent_batches"), round.repeat(100));
    link.send(&stream);
    while link.command() != format!("REPLCONF ACK {}", 1000 + stream.len()) {}
    // The other is INFO itself.
    assert_eq!(client.info_int("total_lent_batches") - before, 1);
    client.script("SELECT 1 => +OK\nMGET a b => [100, nil]\nSELECT 2 => +OK\nMGET a b => [100, 1]");
}

#[test]
fn what_only_older_masters_or_valkey_send_is_applied() {
    let (replica, rdb) = (rutile(), rdb_of(1));
    let listener = listen_for(&replica);
    let (mut link, _) = Link::accept(&listener);
    let stream = encoded(
        "RPUSH l 2 x '' ' 1';LREM l -9223372036854775808 x;SORT l STORE sorted;CLUSTER SETSLOT 1 STABLE",
    );
    link.begin_full_sync(rdb.len());
    link.send(&[&rdb[..], &stream].concat());
    while link.command() != format!("REPLCONF ACK {}", 1000 + stream.len()) {}
    assert_eq!(replica.client().ok("LRANGE sorted 0 -1").texts(), ["", " 1", "2"]);
    assert_eq!(replica.client().info("unexpected_error_replies"), "0");
}

#[test]
fn a_full_sync_that_breaks_off_leaves_the_old_data_or_says_loading() {
    let rdb = rdb_of(5000);
    for (mode, meanwhile, afterwards) in [
        ("disabled", ":1", ":1"),
        ("swapdb", "-LOADING...", ":1"),
        ("flushdb", "-LOADING...", ":0"),
    ] {
        let replica = start(Server::rutile().args(&["--repl-diskless-load", mode]));
        let mut client = replica.client();
        client.ok("SET old 1");
        let listener = listen_for(&replica);
        let (mut link, _) = Link::accept(&listener);
        link.begin_full_sync(rdb.len());
        link.send(&rdb[..rdb.len() - 20]);
        wait_until("most has been read", || {
            client.info("master_sync_in_progress") == "1"
                && client.info_int("master_sync_read_bytes") > 70_000
        });
        client.check("DBSIZE", meanwhile);
        drop(link);
        wait_until("it gives up", || client.info("master_sync_in_progress") == "0");
        client.check("DBSIZE", afterwards);
    }
}

#[test]
fn an_abandoned_full_sync_changes_nothing_later() {
    let (replica, master, rdb) = (rutile(), rutile(), rdb_of(10));
    master.client().ok("SET k v");
    let listener = listen_for(&replica);
    let (mut link, _) = Link::accept(&listener);
    link.begin_full_sync(rdb.len());
    link.send(&rdb[..rdb.len() - 1]);
    wait_until("it is loading", || replica.log().contains("Loading DB in memory"));
    follow(&replica, &master);
    // It may have hung up already.
    let _ = link.0.get_mut().write_all(&rdb[rdb.len() - 1..]);
    let _ = std::io::copy(&mut link.0, &mut std::io::sink());
    replica.client().check("KEYS *", "[k]");
}

#[test]
fn a_silent_master_is_given_up_and_a_failing_command_is_reported() {
    let (replica, rdb) = (rutile(), rdb_of(1));
    replica.client().ok("CONFIG SET propagation-error-behavior ignore");
    let listener = listen_for(&replica);
    let (mut link, _) = Link::accept(&listener);
    let stream = encoded("NO-SUCH-COMMAND;LPUSH key:0 x;SET after 1");
    link.begin_full_sync(rdb.len());
    link.send(&[&rdb[..], &stream].concat());
    while link.command() != format!("REPLCONF ACK {}", 1000 + stream.len()) {}
    replica.client().ok("CONFIG SET repl-timeout 1");
    wait_until("it gives up", || replica.log().contains("MASTER timeout"));
    replica.client().ok("CONFIG SET repl-timeout 60");
    assert_eq!(Link::accept(&listener).1, format!("PSYNC {ID} {}", 1001 + stream.len()));
    assert_eq!(replica.client().info("unexpected_error_replies"), "2");
    replica.client().check("GET after", "1");
}
