//! The command line, and the contenders that follow from it.

use std::error::Error;
use std::path::{self, PathBuf};

use crate::scenario::{Pace, Row};
use crate::server::{Contender, peer_program};

pub const USAGE: &str = "\
Measures Rutile beside Redis and Valkey (see scripts/install-peers), and prints Markdown tables.

usage: cargo bench --bench compare -- [options] [SUITE...]     (default suite: core)

  --list              list the suites and their rows
  --filter TEXT       only rows whose name contains TEXT; may be repeated
  --rounds N          rounds per row, of which the median is shown (default: 5, or the suite's)
  --duration MS       length of a round (default: 200, or the suite's)
  --quick             one round of 150 ms
  --shards LIST       Rutile's shard counts, such as 1,2,8 (default: those a row has targets for)
  --peers LIST        redis,valkey (the default), one of them, or none
  --binary PATH       the Rutile to measure; may be repeated, to compare builds
  --rutile-args TEXT  more arguments for Rutile, such as '--io-driver epoll'
  --peer-args TEXT    more arguments for the peers, such as '--appendonly yes'
  --peer-cores N      how many cores the peers may use at least (default: 1)
  --io-threads LIST   the peers' thread counts, such as 1,4, with a core for each (default: 1)
  --load-cores N      cores and threads for the programs of suite `tools` (default: 1)
  --default-settings  leave persistence as it comes: Rutile then keeps a journal, and peers do not
  --perf-control FIFO turns `perf record --control` on for timed rounds only (see perf/profile)

Servers are pinned to the first cores, one per shard, and the load to the last. To sweep 64 cores:

  cargo bench --bench compare -- tools --shards 1,4,16,32 --io-threads 1,8 --load-cores 32";

pub struct Options {
    pub help: bool,
    pub list: bool,
    pub suites: Vec<String>,
    pub contenders: Vec<Contender>,
    pub load_cpus: Vec<usize>,
    pub perf_control: Option<PathBuf>,
    rounds: Option<usize>,
    round_ms: Option<usize>,
    filters: Vec<String>,
    shard_counts: Option<Vec<usize>>,
}

/// The part of the command line that says who is measured.
struct Field {
    binaries: Vec<PathBuf>,
    peers: String,
    rutile_args: String,
    peer_args: String,
    peer_cores: usize,
    io_threads: Vec<usize>,
    default_settings: bool,
}

impl Options {
    pub fn parse(
        mut args: impl Iterator<Item = String>,
        cpus: &[usize],
    ) -> Result<Options, Box<dyn Error>> {
        let (binaries, rutile_args, peer_args, default_settings) = Default::default();
        let (peers, io_threads) = ("redis,valkey".into(), vec![1]);
        let last_cpus = |count| cpus[cpus.len().saturating_sub(count)..].to_vec();
        let mut field = Field {
            binaries,
            peers,
            rutile_args,
            peer_args,
            peer_cores: 1,
            io_threads,
            default_settings,
        };
        let mut options = Options {
            help: false,
            list: false,
            suites: Vec::new(),
            rounds: None,
            round_ms: None,
            contenders: Vec::new(),
            load_cpus: last_cpus(1),
            perf_control: None,
            filters: Vec::new(),
            shard_counts: None,
        };
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or(format!("{arg} needs a value"));
            match arg.as_str() {
                // Cargo adds this one.
                "--bench" => {}
                "--help" => options.help = true,
                "--list" => options.list = true,
                "--filter" => options.filters.push(value()?.to_lowercase()),
                "--rounds" => options.rounds = Some(positive(&value()?)?),
                "--duration" => options.round_ms = Some(positive(&value()?)?),
                "--quick" => (options.rounds, options.round_ms) = (Some(1), Some(150)),
                "--shards" => options.shard_counts = Some(positives(&value()?)?),
                "--peers" => field.peers = value()?,
                "--binary" => field.binaries.push(path::absolute(value()?)?),
                "--rutile-args" => field.rutile_args = value()?,
                "--peer-args" => field.peer_args = value()?,
                "--perf-control" => options.perf_control = Some(value()?.into()),
                "--peer-cores" => field.peer_cores = positive(&value()?)?,
                "--io-threads" => field.io_threads = positives(&value()?)?,
                "--load-cores" => options.load_cpus = last_cpus(positive(&value()?)?),
                "--default-settings" => field.default_settings = true,
                _ if arg.starts_with('-') => return Err(format!("unknown option {arg}").into()),
                _ => options.suites.push(arg),
            }
        }
        if options.suites.is_empty() && !options.list {
            options.suites.push("core".into());
        }
        options.contenders =
            field.contenders(options.shard_counts.as_deref().unwrap_or(&[1, 2]), cpus);
        Ok(options)
    }

    pub fn pace(&self, usual: Pace) -> Pace {
        let rounds = self.rounds.unwrap_or(usual.rounds);
        Pace { rounds, round_ms: self.round_ms.unwrap_or(usual.round_ms) }
    }

    pub fn selects(&self, name: &str) -> bool {
        self.filters.is_empty()
            || self.filters.iter().any(|text| name.to_lowercase().contains(text))
    }

    pub fn runs(&self, row: &Row, contender: &Contender) -> bool {
        let has_target = |shards| row.targets.iter().any(|target| target.0 == shards);
        self.shard_counts.is_some() || contender.shards.is_none_or(has_target)
    }
}

fn positive(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|count| *count > 0).ok_or(format!("not a positive number: {text}"))
}

fn positives(list: &str) -> Result<Vec<usize>, String> {
    list.split(',').map(positive).collect()
}

impl Field {
    fn contenders(mut self, shard_counts: &[usize], cpus: &[usize]) -> Vec<Contender> {
        let first_cpus = |count: usize| cpus[..count.min(cpus.len())].to_vec();
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        let peers = self.peers.split(',').filter(|name| !["none", ""].contains(name));
        let mut contenders = Vec::new();
        for name in peers {
            let title = name[..1].to_uppercase() + &name[1..];
            contenders.extend(self.io_threads.iter().map(|&threads| Contender {
                name: if threads == 1 {
                    title.clone()
                } else {
                    format!("{title}, {threads} threads")
                },
                program: peer_program(&format!("{name}-server")),
                args: words(&format!("--io-threads {threads} {}", self.peer_args)),
                cpus: first_cpus(threads.max(self.peer_cores)),
                default_settings: self.default_settings,
                shards: None,
            }));
        }
        if self.binaries.is_empty() {
            self.binaries.extend(option_env!("CARGO_BIN_EXE_rutile").map(PathBuf::from));
        }
        for (index, program) in self.binaries.iter().enumerate() {
            let build =
                if self.binaries.len() > 1 { format!(" #{}", index + 1) } else { String::new() };
            contenders.extend(shard_counts.iter().map(|&shards| Contender {
                name: format!(
                    "Rutile{build}, {shards} shard{}",
                    if shards == 1 { "" } else { "s" }
                ),
                program: program.clone(),
                args: words(&format!("--shards {shards} {}", self.rutile_args)),
                cpus: first_cpus(shards),
                default_settings: self.default_settings,
                shards: Some(shards),
            }));
        }
        contenders
    }
}
