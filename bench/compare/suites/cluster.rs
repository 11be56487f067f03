//! What cluster mode adds to a server's own costs, and how long resharding and failover take.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{MILLION, get, million_keys, set};
use crate::gauges::{settled_resident_bytes, together};
use crate::load::Load;
use crate::scenario::{Limit, Suite, row};
use crate::server::{Contender, Server, peer_program, wait_until};

const NODE_TIMEOUT_MS: u64 = 1000;
const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(40);
/// In slot 3300.
const PROBE_KEY: &str = "b";

pub fn costs() -> Suite {
    let percent = Limit::Absolute(5.0);
    let figures = [
        ("more CPU per new key, %", percent),
        ("more CPU per GET at depth 16, %", percent),
        ("more CPU per SET at depth 16, %", percent),
        ("more bytes per key", Limit::Absolute(4.0)),
    ];
    let gauges = together("cluster mode over standalone", figures, added_costs);
    Suite { gauges: gauges.into(), ..Suite::default() }
}

pub fn changes() -> Suite {
    let ratio = Limit::Ratio(1.0);
    let failovers = [("manual, ms", ratio), ("automatic, with a node timeout of 1 s, ms", ratio)];
    let mut gauges =
        Vec::from(together("resharding", [("1,000 slots of 61 keys, ms", ratio)], reshard));
    gauges.extend(together("failover to the first write", failovers, fail_over));
    Suite { gauges, ..Suite::default() }
}

struct Node {
    server: Server,
    id: String,
    bus_port: String,
}

impl Node {
    fn start(contender: &Contender) -> io::Result<Node> {
        let bus_port =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port().to_string();
        let args = format!(
            "--cluster-enabled yes --cluster-port {bus_port} --cluster-node-timeout {NODE_TIMEOUT_MS} \
             --repl-diskless-sync-delay 0"
        );
        let global = Server::start(contender, &args.split(' ').collect::<Vec<_>>())?;
        Ok(Node { id: global.call(&["CLUSTER", "MYID"])?, server: global, bus_port })
    }

    fn call(&self, line: &str) -> io::Result<String> {
        self.server.call(&line.split(' ').collect::<Vec<_>>())
    }

    /// The time from `start` until it takes a write.
    fn first_write_ms(&self, start: Instant) -> io::Result<f64> {
        while let Err(refusal) = self.server.call(&["INCR", PROBE_KEY]) {
            if start.elapsed() > Duration::from_secs(30) {
                return Err(refusal);
            }
            sleep(Duration::from_micros(200));
        }
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    fn wait_until_linked(&self) -> io::Result<()> {
        wait_until("a replica", || Ok(self.call("INFO replication")?.contains("link_status:up")))
    }
}

/// A node for each range of slots, which may be empty.
fn form<const N: usize>(contender: &Contender, ranges: [&str; N]) -> io::Result<[Node; N]> {
    let nodes = ranges.iter().map(|_| Node::start(contender)).collect::<io::Result<Vec<_>>>()?;
    for (epoch, (node, range)) in (1..).zip(nodes.iter().zip(ranges)) {
        node.call(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"))?;
        if !range.is_empty() {
            node.call(&format!("CLUSTER ADDSLOTSRANGE {range}"))?;
        }
    }
    for node in &nodes[1..] {
        node.call(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            nodes[0].server.port, nodes[0].bus_port
        ))?;
    }
    for node in &nodes {
        wait_until("the cluster", || {
            let view = node.call("CLUSTER NODES")?;
            let knows_all = nodes.iter().all(|other| view.contains(&other.id));
            Ok(knows_all && node.call("CLUSTER INFO")?.contains("cluster_state:ok"))
        })?;
    }
    nodes.try_into().or(Err(io::Error::other("a node is missing")))
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median, over short rounds in turns, of how much more the second server's requests cost.
fn added_percent(servers: [&Server; 2], template: &str, most_requests: u64) -> io::Result<f64> {
    let traffic = row("", 16, template).traffic;
    let connect = |global: &Server| Load::connect(global.port, &traffic, 1);
    let (mut loads, mut ratios) = ([connect(servers[0])?, connect(servers[1])?], Vec::new());
    let duration = if most_requests == u64::MAX { ROUND } else { Duration::from_secs(10) };
    for round in 0..ROUNDS {
        let mut costs = [0.0; 2];
        for at in [round % 2, 1 - round % 2] {
            let before_ns = servers[at].cpu_time_ns()?;
            let requests = loads[at].run(duration, most_requests)?.requests;
            costs[at] = (servers[at].cpu_time_ns()? - before_ns) as f64 / requests as f64;
        }
        ratios.push(costs[1] / costs[0]);
    }
    // Tables grow in spurts, so a median would leave growth out.
    let mean = ratios.iter().sum::<f64>() / ROUNDS as f64;
    Ok(100.0 * (if most_requests == u64::MAX { median(ratios) } else { mean } - 1.0))
}

fn added_costs(standalone: &Server) -> io::Result<[f64; 4]> {
    let [node] = form(&standalone.contender, ["0 16383"])?;
    let servers = [standalone, &node.server];
    let difference = || {
        Ok::<_, io::Error>(
            settled_resident_bytes(servers[1])? - settled_resident_bytes(servers[0])?,
        )
    };
    let before = difference()?;
    let filling =
        added_percent(servers, &million_keys().template, MILLION.div_ceil(ROUNDS as u64))?;
    let bytes = (difference()? - before) / MILLION as f64;
    let [reading, writing] = [get(), set()].map(|it| added_percent(servers, &it, u64::MAX));
    Ok([filling, reading?, writing?, bytes])
}

fn reshard(idle: &Server) -> io::Result<[f64; 1]> {
    let [source, target, _third] = form(&idle.contender, ["0 16383", "", ""])?;
    source.server.fill(&[million_keys()])?;
    let args = format!(
        "--cluster reshard 127.0.0.1:{} --cluster-from {} --cluster-to {} --cluster-slots 1000 --cluster-yes",
        source.server.port, source.id, target.id
    );
    let start = Instant::now();
    let output = Command::new(peer_program("redis-cli")).args(args.split(' ')).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stdout)));
    }
    Ok([start.elapsed().as_secs_f64() * 1e3])
}

fn fail_over(idle: &Server) -> io::Result<[f64; 2]> {
    let ranges = ["0 5460", "", "5461 10922", "10923 16383"];
    let [mut master, mut replica, _second, _third] = form(&idle.contender, ranges)?;
    replica.call(&format!("CLUSTER REPLICATE {}", master.id))?;
    // Redis votes against the same master only once in two timeouts.
    let rest = || sleep(Duration::from_millis(NODE_TIMEOUT_MS + 100));
    let mut manual = Vec::new();
    for _ in 0..3 {
        replica.wait_until_linked()?;
        rest();
        let start = Instant::now();
        replica.call("CLUSTER FAILOVER")?;
        manual.push(replica.first_write_ms(start)?);
        std::mem::swap(&mut master, &mut replica);
    }
    replica.wait_until_linked()?;
    rest();
    let start = Instant::now();
    drop(master);
    Ok([median(manual), replica.first_write_ms(start)?])
}
