//! Runs rows and gauges. Within a round the servers take turns, so that drift in the machine's
//! speed falls on all alike.

use std::io::IsTerminal;
use std::time::Duration;
use std::{fs, io};

use crate::load::{Load, Outcome};
use crate::options::Options;
use crate::scenario::{Gauge, Group, Pace, Row};
use crate::server::{Contender, Server, wait_until};

/// What a load generator saw. Latencies are p50, p99 and p99.9.
pub struct Served {
    pub requests: u64,
    pub per_second: f64,
    pub latency_us: [f64; 3],
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub cpu_ns: f64,
    pub per_second: f64,
    pub latency_us: [f64; 3],
}

/// One server's result for one row.
#[derive(Clone)]
pub enum Cell<T> {
    NotRun,
    Failed,
    Done(T),
}

impl<T> Cell<T> {
    fn of(result: io::Result<T>, contender: &Contender, what: &str) -> Cell<T> {
        let failed = |error| {
            eprintln!("{what}, {}: {error}", contender.name);
            Cell::Failed
        };
        result.map_or_else(failed, Cell::Done)
    }
}

struct Deployment {
    server: Server,
    _replica: Option<Server>,
}

/// Returns, for each row, a cell for each contender.
pub fn group(group: &Group, pace: Pace, options: &Options) -> Vec<Vec<Cell<Sample>>> {
    let deploy = |contender| match group.rows.iter().any(|row| options.runs(row, contender)) {
        true => Cell::of(deploy(group, contender, options), contender, "start-up"),
        false => Cell::NotRun,
    };
    let deployments: Vec<_> = options.contenders.iter().map(deploy).collect();
    group.rows.iter().map(|row| rounds(row, &deployments, pace, options)).collect()
}

fn deploy(group: &Group, contender: &Contender, options: &Options) -> io::Result<Deployment> {
    let global = Server::start(contender, group.server_args)?;
    let replica = group.with_replica.then(|| {
        let beside_load = Contender { cpus: options.load_cpus.clone(), ..contender.clone() };
        let master = ["--replicaof", "127.0.0.1", &global.port.to_string()];
        let replica = Server::start(&beside_load, &master)?;
        let linked = || Ok(replica.info("replication", "master_link_status")? == "up");
        wait_until("the replica", linked).map(|()| replica)
    });
    let _replica = replica.transpose()?;
    global.fill(&group.data)?;
    Ok(Deployment { server: global, _replica })
}

fn rounds(
    row: &Row,
    deployments: &[Cell<Deployment>],
    pace: Pace,
    options: &Options,
) -> Vec<Cell<Sample>> {
    if io::stderr().is_terminal() {
        eprintln!("  {}", row.name);
    }
    let duration = Duration::from_millis(pace.round_ms as u64);
    let mut samples = vec![Vec::new(); deployments.len()];
    for round in 0..pace.rounds {
        for turn in 0..deployments.len() {
            let index = (round + turn) % deployments.len();
            let contender = &options.contenders[index];
            samples[index].push(match &deployments[index] {
                _ if !options.runs(row, contender) => Cell::NotRun,
                Cell::Done(Deployment { server: global, .. }) => {
                    match sample(row, global, round as u64 + 1, duration, options) {
                        Err(error)
                            if global.is_peer && row.peers_may_lack && is_unknown(&error) =>
                        {
                            Cell::NotRun
                        }
                        sample => Cell::of(sample, contender, &row.name),
                    }
                }
                _ => Cell::Failed,
            });
        }
    }
    samples.into_iter().map(medians).collect()
}

fn is_unknown(error: &io::Error) -> bool {
    let text = error.to_string().to_lowercase();
    text.contains("err unknown") || text.contains("err syntax error")
}

fn sample(
    row: &Row,
    global: &Server,
    seed: u64,
    duration: Duration,
    options: &Options,
) -> io::Result<Sample> {
    let tell_perf = |order| options.perf_control.iter().try_for_each(|fifo| fs::write(fifo, order));
    let costed = |serve: &mut dyn FnMut() -> io::Result<Served>| {
        tell_perf("enable\n")?;
        let before_ns = global.cpu_time_ns()?;
        let Served { requests, per_second, latency_us } = serve()?;
        let cpu_ns = (global.cpu_time_ns()? - before_ns) as f64 / requests as f64;
        tell_perf("disable\n")?;
        Ok(Sample { cpu_ns, per_second, latency_us })
    };
    if let Some(tool) = row.tool {
        return costed(&mut || tool.run(row, global.port, options.load_cpus.len()));
    }
    let mut traffic = row.traffic.clone();
    if let Some(script) = &row.script {
        let digest = format!(" {} ", global.call(&["SCRIPT", "LOAD", script])?);
        traffic.iter_mut().for_each(|flow| flow.template = flow.template.replace(" SHA ", &digest));
    }
    global.fill(&row.reset)?;
    let mut load = Load::connect(global.port, &traffic, seed)?;
    let warm_up = load.run(duration / 5, row.most_requests / 5)?;
    costed(&mut || load.run(duration, row.most_requests - warm_up.requests).map(summarise))
}

fn summarise(Outcome { requests, elapsed, mut latencies }: Outcome) -> Served {
    latencies.sort_unstable();
    let at = |share| latencies[(latencies.len() as f64 * share) as usize].as_secs_f64() * 1e6;
    let per_second = requests as f64 / elapsed.as_secs_f64();
    Served { requests, per_second, latency_us: [0.5, 0.99, 0.999].map(at) }
}

/// Each figure's median over the rounds, provided that all rounds were done.
fn medians(rounds: Vec<Cell<Sample>>) -> Cell<Sample> {
    let mut samples = Vec::new();
    for round in rounds {
        let Cell::Done(sample) = round else { return round };
        samples.push(sample);
    }
    let median = |figure: &dyn Fn(&Sample) -> f64| {
        let mut figures: Vec<_> = samples.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
    };
    Cell::Done(Sample {
        cpu_ns: median(&|sample| sample.cpu_ns),
        per_second: median(&|sample| sample.per_second),
        latency_us: [0, 1, 2].map(|index| median(&|sample| sample.latency_us[index])),
    })
}

pub fn gauge(gauge: &Gauge, options: &Options) -> Vec<Cell<f64>> {
    eprintln!("  {}", gauge.name);
    let read = |contender| {
        let figure = Server::start(contender, &[]).and_then(|global| (gauge.read)(&global));
        Cell::of(figure, contender, &gauge.name)
    };
    options.contenders.iter().map(read).collect()
}
