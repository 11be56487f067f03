//! CLIENT.

use super::part;
use crate::support::*;

#[test]
fn a_clients_line_tells_its_state() {
    run_on_all_configs(|server| {
        let (mut operator, mut client) = (server.client(), server.client());
        let id = client.ok("CLIENT ID").int();
        client.script(
            "CLIENT GETNAME => nil
             CLIENT SETNAME 'a b' => -ERR Client names cannot contain...
             CLIENT SETINFO LIB-VER \"1\\n\" => -ERR LIB-VER cannot contain...
             CLIENT SETNAME worker => +OK
             CLIENT SETINFO lib-name py => +OK
             CLIENT NO-EVICT on => +OK
             CLIENT NO-TOUCH on => +OK
             SELECT 3 => +OK
             WATCH a b => +OK
             MULTI => +OK
             GET a => +QUEUED",
        );
        let line = operator.ok(format!("CLIENT LIST ID {id} 99999")).text();
        let names = ["name", "lib-name", "flags", "db", "watch", "multi", "cmd", "user"];
        assert_eq!(
            names.map(|name| part(&line, name)),
            ["worker", "py", "xeT", "3", "2", "1", "get", "default"]
        );
        assert_eq!(part(&line, "addr"), client.socket().local_addr().unwrap().to_string());
        assert_eq!(line.lines().count(), 1);
        assert_eq!(part(&operator.ok("CLIENT INFO").text(), "cmd"), "client|info");
    });
}

#[test]
fn kill_closes_only_those_that_match_every_filter() {
    run_on_all_configs(|server| {
        let [mut operator, mut subscriber, mut guest, mut other] =
            [(); 4].map(|()| server.client());
        operator.ok("ACL SETUSER guest on nopass +@all");
        guest.ok("AUTH guest x");
        subscriber.ok("SUBSCRIBE news");
        other.ok("PING");
        let address = other.socket().local_addr().unwrap();
        operator.script(&format!(
            "CLIENT KILL TYPE pubsub USER guest => :0
             CLIENT KILL MAXAGE 1000 => :0
             CLIENT KILL USER nobody => -ERR No such user 'nobody'
             CLIENT KILL TYPE pubsub => :1
             CLIENT KILL USER guest => :1
             CLIENT KILL {address} => +OK
             CLIENT KILL {address} => -ERR No such client
             CLIENT KILL TYPE normal => :0
             CLIENT KILL TYPE normal SKIPME no => :1"
        ));
        [operator, subscriber, guest, other].iter_mut().for_each(Client::expect_closed);
    });
}

#[test]
fn replies_can_be_skipped_or_turned_off() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.send_all(["CLIENT REPLY SKIP", "INCR n", "INCR n", "CLIENT REPLY OFF", "INCR n"]);
        client.send_all(["CLIENT REPLY SKIP", "NOPE", "CLIENT REPLY ON", "GET n"]);
        client.send_all([
            "CLIENT REPLY SKIP",
            "CLIENT REPLY SKIP",
            "INCR n",
            "CLIENT REPLY SKIP",
            "CLIENT REPLY ON",
        ]);
        [":2", "+OK", "3", "+OK"].into_iter().for_each(|reply| client.expect(reply));
    });
}

#[test]
fn a_pause_holds_writes_back_and_keeps_expired_keys() {
    run_on_all_configs(|server| {
        let (mut operator, mut writer) = (server.client(), server.client());
        operator.pipeline(["MULTI", "SET brief 1 PX 1", "CLIENT PAUSE 600000 WRITE", "EXEC"]);
        operator.check("CLIENT PAUSE 1 WRITE", "+OK");
        writer.send_all(["GET k", "SET k v"]);
        writer.expect("nil");
        wait_until("the writer is held", || operator.info_int("blocked_clients") == 1);
        wait_until("the key's time passes", || operator.call("GET brief").is_nil());
        operator.script("GET k => nil\n DBSIZE => :1\n CLIENT UNPAUSE => +OK");
        writer.expect("+OK");
        operator.script("CLIENT PAUSE 20 ALL => +OK\n GET k => v");
    });
}

#[test]
fn tot_cmds_counts_a_scripts_commands_and_not_a_blocked_one() {
    run_on_all_configs(|server| {
        let (mut client, mut admin) = (server.client(), server.client());
        let list = format!("CLIENT LIST ID {}", client.ok("CLIENT ID").int());
        client.ok(["EVAL", "return redis.call('ping')", "0"]);
        client.send("BLPOP queue 0");
        wait_until("it blocks", || admin.info_int("blocked_clients") == 1);
        admin.check(&list, "'... tot-cmds=3 ...'");
        admin.ok("RPUSH queue x");
        client.read();
        admin.check(&list, "'... tot-cmds=4 read-events=3 avg-pipeline-len-sum=3 ...'");
    });
}

#[test]
fn recent_buffer_maximums_outlast_the_buffers() {
    let server = Server::rutile().start();
    let mut client = server.client();
    client.pipeline([&["SET", "k", &"x".repeat(1 << 20)][..], &["GET", "k"]]);
    assert!(client.info_int("client_recent_max_input_buffer") >= 1 << 19);
    assert!(client.info_int("client_recent_max_output_buffer") >= 1 << 20);
}

#[test]
fn key_flags_and_error_codes_are_reported_as_redis_does() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        client.check("COMMAND GETKEYSANDFLAGS SET k v IFEQ x", "[[k, [+RW, +update]]]");
        client.call(["EVAL", "return redis.error_reply('\\255 x')", "0"]);
        client.check("INFO errorstats", "'...errorstat_\\xff:count=1...'");
    });
}

#[test]
#[ignore = "needs stock Redis"]
fn info_and_client_info_have_every_field_of_redis() {
    let [expected, actual] = [Server::redis(), Server::rutile()].map(|launch| {
        let server = launch.start();
        let (info, client_info) =
            (server.client().ok("INFO").text(), server.client().ok("CLIENT INFO").text());
        let info_names = info.lines().filter_map(|line| line.split_once(':'));
        let client_names = client_info.split(' ').filter_map(|field| field.split_once('='));
        info_names.chain(client_names).map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
    });
    let missing: Vec<_> = expected.iter().filter(|name| !actual.contains(name)).collect();
    assert_eq!(missing, ["module"]);
}
