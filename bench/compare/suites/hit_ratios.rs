//! How often a look-aside cache misses, under each eviction policy, at one `maxmemory`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::scenario::{Gauge, Limit, Suite};
use crate::server::Server;
use crate::template::next_random;

const MAXMEMORY: &str = "12mb";
const KEYS: u64 = 1_000_000;
const VALUE_BYTES: usize = 100;
/// The first third only warms the cache.
const REQUESTS: u64 = 1_500_000;
const DEPTH: u64 = 200;
const ZIPF_EXPONENT: f64 = 0.9;

/// The key of the request with this number, given a popular one.
type Workload = fn(u64, u64) -> u64;

const WORKLOADS: [(&str, Workload); 3] = [
    ("Zipf", |_, popular| popular),
    // A third of the time, keys that never come again.
    ("Zipf with scans", |at, popular| if at / 50_000 % 3 == 2 { KEYS + at } else { popular }),
    // Other keys become the popular ones, five times.
    ("shifting Zipf", |at, popular| (popular + at / (REQUESTS / 6) * 150_000) % KEYS),
];

/// Ours, the peers', and the most misses that we may have for each of theirs.
const POLICIES: [(&str, &str, f64); 3] = [
    ("allkeys-lru", "allkeys-lru", 1.0),
    ("allkeys-lfu", "allkeys-lfu", 1.0),
    ("allkeys-lhd", "allkeys-lru", 0.85),
];

pub fn suite() -> Suite {
    let gauge = |(name, workload): (&str, Workload),
                 (ours, theirs, most): (&'static str, &'static str, f64)| {
        let against = if ours == theirs { String::new() } else { format!(" against {theirs}") };
        Gauge {
            name: format!("misses in 1,000, {name}, {ours}{against}"),
            read: Box::new(move |global| {
                misses(global, if global.is_peer { theirs } else { ours }, workload)
            }),
            payload: 0.0,
            limit: Limit::Ratio(most),
        }
    };
    let gauges =
        WORKLOADS.iter().flat_map(|&workload| POLICIES.map(|policy| gauge(workload, policy)));
    Suite { gauges: gauges.collect(), ..Suite::default() }
}

/// A rank, by inverting the continuous form of the distribution.
fn zipf(state: &mut u64) -> u64 {
    let (share, power) = (next_random(state) as f64 / 2f64.powi(32), 1.0 - ZIPF_EXPONENT);
    (1.0 + share * ((KEYS as f64).powf(power) - 1.0)).powf(1.0 / power) as u64 - 1
}

/// Reads keys, and stores those that are missing.
fn misses(global: &Server, policy: &str, workload: Workload) -> io::Result<f64> {
    global.call(&["CONFIG", "SET", "maxmemory", MAXMEMORY, "maxmemory-policy", policy])?;
    let mut socket = TcpStream::connect(("127.0.0.1", global.port))?;
    socket.set_nodelay(true)?;
    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let mut next_line = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
    let (value, mut random, mut counted_misses) = ("x".repeat(VALUE_BYTES), 1, 0);
    let (mut requests, mut stores) = (Vec::new(), 0);
    for first in (0..REQUESTS).step_by(DEPTH as usize) {
        let keys: Vec<u64> =
            (first..first + DEPTH).map(|at| workload(at, zipf(&mut random))).collect();
        keys.iter()
            .try_for_each(|key| write!(requests, "*2\r\n$3\r\nGET\r\n$16\r\nkey:{key:012}\r\n"))?;
        socket.write_all(&std::mem::take(&mut requests))?;
        for _ in 0..std::mem::take(&mut stores) {
            next_line().and_then(|line| {
                if line == "+OK" { Ok(()) } else { Err(io::Error::other(line)) }
            })?;
        }
        for key in keys {
            if next_line()? == "$-1" {
                write!(
                    requests,
                    "*3\r\n$3\r\nSET\r\n$16\r\nkey:{key:012}\r\n${VALUE_BYTES}\r\n{value}\r\n"
                )?;
                stores += 1;
                counted_misses += u64::from(first >= REQUESTS / 3);
            } else {
                next_line()?;
            }
        }
    }
    Ok(1000.0 * counted_misses as f64 / (REQUESTS - REQUESTS / 3) as f64)
}
