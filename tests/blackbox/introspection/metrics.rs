//! The Prometheus endpoint.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::support::*;

fn with_metrics() -> (Server, Port) {
    let port = Port::reserve();
    let launch = Server::rutile().persistent().shards(2);
    (launch.args(&["--metrics-port", &port.number.to_string()]).start(), port)
}

fn connect(port: &Port) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).unwrap()
}

fn request(port: &Port, line: &str) -> String {
    let (mut socket, mut response) = (connect(port), String::new());
    socket.write_all(format!("{line} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_scrape_has_the_counters_and_all_that_the_dashboard_asks_for() {
    let (server, port) = with_metrics();
    let (mut client, key) = (server.client(), server.key_on_shard(1, "k"));
    client.pipeline((0..10).map(|_| format!("SET {key} v")));
    client.call(["EVAL", "return redis.error_reply('A\"B x')", "0"]);
    let page = request(&port, "GET /metrics");
    for line in [
        "HTTP/1.1 200 OK",
        "rutile_command_calls_total{command=\"set\"} 10",
        "rutile_command_duration_seconds_bucket{command=\"set\",le=\"+Inf\"} 10",
        "rutile_errors_total{code=\"A\\\"B\"} 1",
        "rutile_shard_keys{shard=\"1\"} 1",
        "rutile_db_keys{db=\"0\"} 1",
        "# TYPE rutile_commands_processed_total counter",
        "# TYPE rutile_connected_clients gauge",
    ] {
        assert!(page.lines().any(|other| other == line), "no {line} in\n{page}");
    }
    let dashboard = include_str!("../../../packaging/grafana.json");
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_served = |name: &&str| page.contains(&format!("# TYPE {name} "));
    let missing: Vec<_> =
        words.filter(|word| word.starts_with("rutile_") && !is_served(word)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn bad_requests_do_not_stop_the_endpoint() {
    let (_server, port) = with_metrics();
    let _silent = connect(&port);
    let _ = connect(&port).write_all(&[b'x'; 20_000]);
    assert!(request(&port, "POST /metrics").starts_with("HTTP/1.1 405"));
    assert!(request(&port, "GET /other").starts_with("HTTP/1.1 404"));
    assert!(request(&port, "HEAD /metrics?x=1").ends_with("\r\n\r\n"));
    assert!(request(&port, "GET /metrics").contains("rutile_shards 2"));
}
