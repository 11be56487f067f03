//! What a replica costs its master and itself, and how long a full sync takes.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{four_million_keys, million_keys, set};
use crate::gauges::together;
use crate::load::Load;
use crate::scenario::{Gauge, Group, Limit, Suite, group, row};
use crate::server::{Contender, Server, number, wait_until};
use crate::sys;

const POLL: Duration = Duration::from_millis(20);
/// Ten thousand a second.
const WRITES_PER_POLL: u64 = 200;

pub fn stream() -> Suite {
    let rows = [row("SET with one replica, depth 16", 16, set()).one_shard(2.0).two_shards(None)];
    let server_args = &["--repl-diskless-sync-delay", "0"];
    let applying = Gauge {
        name: "the replica's own CPU per SET, ns".into(),
        read: Box::new(replica_cpu_ns),
        payload: 0.0,
        limit: Limit::Ratio(0.5),
    };
    Suite {
        groups: vec![Group { server_args, with_replica: true, ..group([million_keys()], rows) }],
        gauges: vec![applying],
        ..Suite::default()
    }
}

pub fn full_sync() -> Suite {
    let figures = [
        ("time, ms", Limit::Ratio(0.5)),
        ("more memory on the master, beside the buffered writes, %", Limit::Absolute(10.0)),
    ];
    let gauges = together("full sync of 4M keys", figures, sync_under_writes);
    Suite { gauges: gauges.into(), ..Suite::default() }
}

/// An empty server on the load's cores, which has just been told to follow `master`.
fn replica_of(master: &Server) -> io::Result<Server> {
    master.call(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"])?;
    let beside_load = Contender { cpus: sys::allowed_cpus()?, ..master.contender.clone() };
    let replica = Server::start(&beside_load, &[])?;
    replica.call(&["REPLICAOF", "127.0.0.1", &master.port.to_string()])?;
    Ok(replica)
}

fn is_linked(replica: &Server) -> io::Result<bool> {
    Ok(replica.info("replication", "master_link_status")? == "up")
}

fn replica_cpu_ns(master: &Server) -> io::Result<f64> {
    let replica = replica_of(master)?;
    wait_until("the link", || is_linked(&replica))?;
    let offset = |global: &Server| global.info("replication", "master_repl_offset");
    let catch_up = || wait_until("the replica", || Ok(offset(&replica)? == offset(master)?));
    master.fill(&[million_keys()])?;
    catch_up()?;
    let mut load = Load::connect(master.port, &row("", 16, set()).traffic, 1)?;
    let before_ns = replica.cpu_time_ns()?;
    let requests = load.run(Duration::from_millis(500), u64::MAX)?.requests;
    catch_up()?;
    Ok((replica.cpu_time_ns()? - before_ns) as f64 / requests as f64)
}

fn sync_under_writes(master: &Server) -> io::Result<[f64; 2]> {
    master.fill(&[four_million_keys()])?;
    let traffic = row("", 16, "SET key:00000{4000000} {x100}").connections(1).traffic;
    let mut load = Load::connect(master.port, &traffic, 1)?;
    let before = master.bytes_with_children()?;
    let replica = replica_of(master)?;
    let (start, mut peak) = (Instant::now(), before);
    while !is_linked(&replica)? {
        if start.elapsed() > Duration::from_secs(120) {
            return Ok([f64::INFINITY; 2]);
        }
        load.run(POLL, WRITES_PER_POLL)?;
        let buffered = number(&master.info("memory", "mem_total_replication_buffers")?)?;
        peak = peak.max(master.bytes_with_children()? - buffered);
        sleep(POLL);
    }
    let time_ms = start.elapsed().as_secs_f64() * 1e3;
    if replica.call(&["DBSIZE"])? != master.call(&["DBSIZE"])? {
        return Err(io::Error::other("keys are missing"));
    }
    Ok([time_ms, 100.0 * (peak - before) / before])
}
