//! Load from redis-benchmark and memtier_benchmark, on the keys of the `core` suite.

use std::io;
use std::process::Command;

use crate::measure::Served;
use crate::scenario::Row;
use crate::server::{number, peer_program};

#[derive(Clone, Copy)]
pub enum Tool {
    RedisBenchmark,
    Memtier,
}

impl Tool {
    fn command(self) -> Command {
        match self {
            Tool::RedisBenchmark => Command::new(peer_program("redis-benchmark")),
            Tool::Memtier => Command::new("memtier_benchmark"),
        }
    }

    pub fn is_installed(self) -> bool {
        self.command().arg("--version").output().is_ok()
    }

    /// Runs the row, whose template is just `GET` or `SET`. Each thread has its connections.
    pub fn run(self, row: &Row, port: u16, threads: usize) -> io::Result<Served> {
        let traffic = &row.traffic[0];
        let (name, clients, depth) = (&traffic.template, traffic.connections, traffic.depth);
        let per_client = depth * (1000 / depth.isqrt());
        let requests = per_client * clients * threads;
        // Its timer is coarse once it has threads.
        let threading = if threads > 1 { format!("--threads {threads}") } else { String::new() };
        let args = match self {
            Tool::RedisBenchmark => format!(
                "-h 127.0.0.1 -p {port} -c {} -P {depth} -n {requests} -d 32 -r 1000000 \
                 -t {name} --csv {threading}",
                clients * threads
            ),
            Tool::Memtier => format!(
                "-s 127.0.0.1 -p {port} -t {threads} -c {clients} --pipeline {depth} -n {per_client} \
                 -d 32 --ratio {} --key-prefix key:000000 --key-minimum 100000 --key-maximum 999999 \
                 --distinct-client-seed --hide-histogram --print-percentiles 50,99,99.9",
                if name == "SET" { "1:0" } else { "0:1" }
            ),
        };
        let output = self.command().args(args.split_whitespace()).output()?;
        let text = String::from_utf8_lossy(&output.stdout).replace(['"', ','], " ");
        let is_result = |line: &&str| line.starts_with("Totals") || line.trim().starts_with(name);
        let Some(line) = text.lines().find(is_result).filter(|_| output.status.success()) else {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        };
        let column = |index| number(line.split_whitespace().nth(index).unwrap_or(""));
        let latency_ms = match self {
            Tool::RedisBenchmark => [column(4)?, column(6)?, f64::NAN],
            Tool::Memtier => [column(5)?, column(6)?, column(7)?],
        };
        let latency_us = latency_ms.map(|ms| ms * 1e3);
        Ok(Served { requests: requests as u64, per_second: column(1)?, latency_us })
    }
}
