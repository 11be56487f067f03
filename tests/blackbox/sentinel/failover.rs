//! Failovers of Rutile and stock Redis servers, by Rutile's Sentinels and beside stock ones.

use super::{config_file, sentinel};
use crate::support::*;

const PASSWORD: &str = "secret";

fn login(server: &Server) -> Client {
    let mut client = server.client();
    client.ok(["AUTH", PASSWORD]);
    client
}

fn server(launch: ServerBuilder, master: Option<&Server>, priority: &str) -> Server {
    let upstream = master.map(|master| format!("replicaof 127.0.0.1 {}\n", master.port()));
    let config = format!(
        "requirepass {PASSWORD}\nmasterauth {PASSWORD}\nrepl-diskless-sync-delay 0\n\
         replica-priority {priority}\n{}",
        upstream.unwrap_or_default()
    );
    launch.config(&config).start()
}

fn master_port(sentinel: &Server) -> u16 {
    login(sentinel).ok("SENTINEL GET-MASTER-ADDR-BY-NAME m").items()[1].int() as u16
}

/// Starts the Sentinels, each with its quorum, and waits until they know everything.
fn watch(master: &Server, launches: [(ServerBuilder, usize); 3]) -> [Server; 3] {
    wait_until("the replicas attach", || login(master).info("connected_slaves") == "2");
    let sentinels = launches.map(|(launch, quorum)| {
        let config = format!(
            "requirepass {PASSWORD}\nsentinel monitor m 127.0.0.1 {} {quorum}\n\
             sentinel auth-pass m {PASSWORD}\nsentinel down-after-milliseconds m 60000\n\
             sentinel failover-timeout m 5000\n",
            master.port()
        );
        sentinel(launch, &config).start()
    });
    for sentinel in &sentinels {
        let mut client = login(sentinel);
        client.ok("SENTINEL DEBUG publish-period 200 info-period 500 tilt-trigger 60000");
        wait_until("discovery is complete", || {
            client.ok("SENTINEL MASTER m").matches("[...num-slaves, 2, num-other-sentinels, 2...]")
        });
    }
    sentinels
}

/// Kills the master, sees the preferred replica take over, and brings the old master back.
fn fail_over(kind: fn() -> ServerBuilder, launches: [(ServerBuilder, usize); 3]) -> [Server; 3] {
    let mut master = server(kind(), None, "100");
    let [other, heir] = ["100", "10"].map(|priority| server(kind(), Some(&master), priority));
    let sentinels = watch(&master, launches);
    let mut writer = login(&master);
    writer.ok("SET k v");
    writer.check("WAIT 2 0", ":2");
    // At other times, no server is taken for dead just because the machine is slow.
    let set_patience = |ms: u64| {
        let command = format!("SENTINEL SET m down-after-milliseconds {ms}");
        sentinels.iter().for_each(|sentinel| drop(login(sentinel).ok(&command)));
    };
    master.kill();
    set_patience(1500);
    wait_until("all agree", || sentinels.iter().all(|it| master_port(it) == heir.port()));
    set_patience(60_000);
    login(&heir).script("APPEND k 2 => :2");
    master.restart();
    for replica in [&other, &master] {
        wait_until("it follows the heir", || {
            // A Sentinel kills a server's clients when it reconfigures it.
            let mut client = replica.client();
            let value = client.try_call(["AUTH", PASSWORD]).and_then(|_| client.try_call("GET k"));
            value.is_ok_and(|value| value.matches("v2"))
        });
    }
    sentinels
}

fn was_elected(sentinel: &Server) -> bool {
    sentinel.log().contains("+elected-leader")
}

#[test]
fn rutile_sentinels_replace_a_dead_master() {
    fail_over(Server::rutile, [(); 3].map(|()| (Server::rutile(), 2)));
}

/// A quorum of 4 keeps a Sentinel from standing. One of 3 makes the leader need every vote.
#[test]
#[ignore = "needs stock Redis"]
fn rutile_is_elected_by_stock_sentinels() {
    let sentinels = fail_over(
        Server::redis,
        [(Server::rutile(), 3), (Server::redis(), 4), (Server::redis(), 4)],
    );
    assert!(was_elected(&sentinels[0]));
}

#[test]
#[ignore = "needs stock Redis"]
fn a_stock_sentinel_is_elected_by_rutile() {
    let sentinels = fail_over(
        Server::rutile,
        [(Server::redis(), 3), (Server::rutile(), 4), (Server::rutile(), 4)],
    );
    assert!(was_elected(&sentinels[0]));
}

#[test]
#[ignore = "needs stock Redis"]
fn each_kind_starts_from_the_file_that_the_other_wrote() {
    let written = fail_over(
        Server::redis,
        [(Server::rutile(), 2), (Server::redis(), 2), (Server::rutile(), 2)],
    );
    for (mut writer, reader) in written.into_iter().zip([Server::redis(), Server::rutile()]) {
        let state = |sentinel: &Server| {
            let master = login(sentinel).ok("SENTINEL MASTER m");
            let fields = ["port", "config-epoch", "num-slaves", "num-other-sentinels"];
            (login(sentinel).ok("SENTINEL MYID"), fields.map(|name| master.field(name)))
        };
        wait_until("its failover is over", || writer.log().contains("+switch-master"));
        let before = state(&writer);
        writer.kill();
        assert_eq!(state(&sentinel(reader, &config_file(&writer)).start()), before);
    }
}
