//! MIGRATE between servers that are not in a cluster.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn keys_move_with_their_expiry_and_only_if_they_are_accepted() {
    let (mut source, mut target) =
        (Server::rutile().shards(3).persistent().start(), Server::rutile().start());
    let port = target.port();
    let (mut here, mut there) = (source.client(), target.client());
    let migrate = |rest: &str| format!("MIGRATE 127.0.0.1 {port} {rest}");
    here.pipeline(["SET a 1 EX 1000", "RPUSH b x y", "SET c 3", "SET d 4"]);
    there.pipeline(["SELECT 2", "SET c old"]);
    here.check(migrate("missing 2 5000"), "+NOKEY");
    here.check(
        migrate("'' 2 5000 KEYS a missing c b"),
        "-ERR Target instance replied with error: BUSYKEY ...",
    );
    here.check("EXISTS a b c", ":1");
    there.check("LRANGE b 0 -1", "[x, y]");
    assert!((900..=1000).contains(&there.ok("TTL a").int()));
    here.check(migrate("c 2 5000 COPY REPLACE"), "+OK");
    there.check("GET c", "3");
    here.check(
        migrate("c 99 5000"),
        "-ERR Target instance replied with error: ERR DB index is out of range",
    );
    here.check(migrate("c 2 5000 KEYS d"), "-ERR When using MIGRATE KEYS option...");
    assert_eq!(here.info_int("migrate_cached_sockets"), 1);

    target.kill();
    target.restart();
    target.client().ok("CONFIG SET requirepass secret");
    here.check(
        migrate("d 0 5000 AUTH wrong"),
        "-ERR Target instance replied with error: WRONGPASS ...",
    );
    here.check(migrate("d 0 5000 AUTH2 default secret"), "+OK");
    source.kill();
    source.restart();
    source.client().check("KEYS *", "[c]");
}

#[test]
fn a_target_that_is_silent_or_absent_leaves_the_key_here() {
    let (server, absent) = (Server::rutile().start(), Port::reserve());
    let (mut client, silent) = (server.client(), TcpListener::bind("127.0.0.1:0").unwrap());
    client.ok("SET a 1");
    let port = silent.local_addr().unwrap().port();
    client.check(
        format!("MIGRATE 127.0.0.1 {port} a 0 50"),
        "-IOERR error or timeout reading to target instance",
    );
    client.check(
        format!("MIGRATE 127.0.0.1 {} a 0 50", absent.number),
        "-IOERR error or timeout connecting...",
    );
    client.check("GET a", "1");
}
