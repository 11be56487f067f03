//! The terms in which suites are written. `template.rs` explains the notation of requests.

use std::io;

use crate::load::{Role, Traffic};
use crate::server::Server;
use crate::tools::Tool;

#[derive(Default)]
pub struct Suite {
    pub groups: Vec<Group>,
    pub gauges: Vec<Gauge>,
    /// The least geometric mean of the rows' ratios on one shard.
    pub mean_target: Option<f64>,
    pub pace: Pace,
    pub figure: Figure,
    /// For a long suite: one table, sorted by ratio.
    pub worst_first: bool,
    /// Asks an empty Rutile whether the suite is complete.
    pub check: Option<fn(&Server) -> io::Result<()>>,
}

/// How long a row is measured, unless the command line says otherwise.
#[derive(Clone, Copy)]
pub struct Pace {
    pub rounds: usize,
    pub round_ms: usize,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { rounds: 5, round_ms: 200 }
    }
}

/// What the ratios compare.
#[derive(Clone, Copy, Default)]
pub enum Figure {
    #[default]
    Cpu,
    TailLatency,
}

/// Rows that share running servers and their data.
#[derive(Default)]
pub struct Group {
    pub server_args: &'static [&'static str],
    pub with_replica: bool,
    pub data: Vec<Fill>,
    pub rows: Vec<Row>,
}

pub fn group(data: impl Into<Vec<Fill>>, rows: impl Into<Vec<Row>>) -> Group {
    Group { data: data.into(), rows: rows.into(), ..Group::default() }
}

#[derive(Clone)]
pub struct Fill {
    pub template: String,
    pub requests: u64,
}

pub fn fill(requests: u64, template: impl Into<String>) -> Fill {
    Fill { template: template.into(), requests }
}

/// A load whose cost is measured.
pub struct Row {
    pub name: String,
    pub traffic: Vec<Traffic>,
    /// A program that makes the load in place of the built-in generator.
    pub tool: Option<Tool>,
    /// Loaded before each round; `SHA` in a template stands for its digest.
    pub script: Option<String>,
    /// Sent before each round.
    pub reset: Vec<Fill>,
    /// Ends a round early, for a load that uses its data up.
    pub most_requests: u64,
    /// The shard counts that the row runs at, each with the least ratio wanted, if there is one.
    pub targets: Vec<(usize, Option<f64>)>,
    /// A peer that does not know a command or option is left out, where it would otherwise fail.
    pub peers_may_lack: bool,
}

/// A row with 50 connections, each sending `depth` requests at a time.
pub fn row(name: impl Into<String>, depth: usize, template: impl Into<String>) -> Row {
    let (template, role) = (template.into(), Role::Measured);
    Row {
        name: name.into(),
        traffic: vec![Traffic { template, connections: 50, depth, allow_nil: false, role }],
        tool: None,
        script: None,
        reset: Vec::new(),
        most_requests: u64::MAX,
        targets: Vec::new(),
        peers_may_lack: false,
    }
}

impl Row {
    pub fn one_shard(mut self, least_ratio: impl Into<Option<f64>>) -> Row {
        self.targets.push((1, least_ratio.into()));
        self
    }

    pub fn two_shards(mut self, least_ratio: impl Into<Option<f64>>) -> Row {
        self.targets.push((2, least_ratio.into()));
        self
    }

    pub fn no_slower(self) -> Row {
        self.one_shard(1.0).two_shards(1.0)
    }

    pub fn connections(mut self, count: usize) -> Row {
        self.traffic[0].connections = count;
        self
    }

    pub fn offered(mut self, per_second: u64) -> Row {
        self.traffic[0].role = Role::Offered(per_second);
        self
    }

    pub fn with_misses(mut self) -> Row {
        self.traffic[0].allow_nil = true;
        self
    }

    /// Adds connections whose requests are paid for but not counted.
    pub fn beside(mut self, role: Role, connections: usize, template: &str) -> Row {
        let template = template.into();
        self.traffic.push(Traffic { template, connections, depth: 1, allow_nil: false, role });
        self
    }

    pub fn script(self, source: &str) -> Row {
        Row { script: Some(source.into()), ..self }
    }

    pub fn using_up(self, most_requests: u64, reset: Fill) -> Row {
        Row { most_requests, reset: vec![reset], ..self }
    }

    pub fn through(self, tool: Tool) -> Row {
        Row { tool: Some(tool), ..self }
    }
}

/// One figure, read from a fresh server. Less is better.
pub struct Gauge {
    pub name: String,
    pub read: Reading,
    /// The part of the figure that no server can avoid, left out of ratios.
    pub payload: f64,
    pub limit: Limit,
}

pub type Reading = Box<dyn Fn(&Server) -> io::Result<f64>>;

#[derive(Clone, Copy)]
pub enum Limit {
    /// At most this share of the better peer's figure.
    Ratio(f64),
    Absolute(f64),
}
