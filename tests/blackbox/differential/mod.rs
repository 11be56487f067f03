//! The differential tester: the same random commands, valid and not, go to Rutile and to stock
//! Redis, and replies, keyspace notifications and final data must agree.
//!
//! `cargo test --test blackbox differential -- --ignored`, with these in the environment:
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `DIFF_COMMANDS` | how many commands, at each shard count | 20000 |
//! | `DIFF_SEED` | the seed | 1 |
//! | `DIFF_FAMILIES` | the families to concentrate on, with commas between | all |
//! | `RUTILE_BINARY` | the server, since an optimised one gets through more | this build |
//! | `DIFF_SELF` | if set, Redis meets Redis: shows templates that depend on luck or the clock | |
//!
//! A difference is cut down to a few commands, printed so that they can be piped to redis-cli.

mod compare;
mod coverage;
mod episode;
mod families;
mod grammar;
mod session;
mod template;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use crate::support::{Server, ServerBuilder, format_command};
use episode::{Generator, Step};
use session::{Difference, play};

/// Every class but misses, whose order under SORT is Redis's luck; with hash fields and without.
const EVENTS: &str = "AnocET";
/// The run ends once this many different commands have shown a difference.
const MOST_REPORTS: usize = 8;
/// An episode that was held up for longer is played again: its clocks may have been read far apart.
const LONGEST_EPISODE: Duration = Duration::from_secs(8);
const SHRINK_TIME: Duration = Duration::from_secs(10);

#[test]
#[ignore = "needs stock Redis"]
fn one_shard_answers_as_redis_does() {
    run(1);
}

#[test]
#[ignore = "needs stock Redis"]
fn four_shards_answer_as_redis_does() {
    run(4);
}

fn run(shards: usize) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (budget, seed): (u64, u64) = (setting("DIFF_COMMANDS", 20_000), setting("DIFF_SEED", 1));
    let against_itself = env::var_os("DIFF_SELF").is_some();
    let subject = if against_itself { Server::redis() } else { Server::rutile().shards(shards) };
    let start = |launch: ServerBuilder| launch.args(&["--notify-keyspace-events", EVENTS]).start();
    let mut pair = Pair { reference: start(Server::redis()), subject: start(subject) };
    let mut generator = generator(seed);
    let (mut sent, mut known, mut reports) = (0, 0, BTreeMap::new());
    while sent < budget && reports.len() < MOST_REPORTS {
        let steps = generator.episode();
        sent += steps.iter().map(|step| step.calls.len() as u64).sum::<u64>();
        let Some(failure) = pair.failure(steps) else { continue };
        if failure.difference.is_known() {
            known += 1;
        } else {
            reports
                .entry(failure.difference.command_name())
                .or_insert_with(|| pair.report(failure));
        }
    }
    println!("{shards} shard(s): {sent} commands; {known} episodes ended at a known difference");
    // Stopped first, so that their logs do not bury the reports.
    drop(pair);
    let reports: Vec<_> = reports.into_values().collect();
    assert!(
        reports.is_empty(),
        "DIFF_SEED={seed}, {shards} shard(s):\n\n{}\n",
        reports.join("\n\n")
    );
}

fn generator(seed: u64) -> Generator {
    let all: Vec<_> = families::ALL.iter().collect();
    let named = |name| *all.iter().find(|family| family.name == name).expect("a family's name");
    let chosen = env::var("DIFF_FAMILIES").ok();
    let subjects =
        chosen.as_ref().map_or(all.clone(), |names| names.split(',').map(named).collect());
    Generator::new(seed, subjects, all)
}

struct Pair {
    reference: Server,
    subject: Server,
}

struct Failure {
    steps: Vec<Step>,
    difference: Difference,
}

impl Pair {
    fn failure(&mut self, mut steps: Vec<Step>) -> Option<Failure> {
        let start = Instant::now();
        let (played, difference) = play(&steps, &self.reference, &self.subject).err()?;
        if difference.got.is_some() && start.elapsed() > LONGEST_EPISODE {
            return self.failure(steps);
        }
        if difference.got.is_none() {
            self.subject.restart();
        }
        steps.truncate(played);
        Some(Failure { steps, difference })
    }

    fn report(&mut self, failure: Failure) -> String {
        let Failure { steps, difference } = self.shrink(failure);
        let requests = steps.iter().flat_map(Step::requests);
        let trace: String =
            requests.map(|(words, _)| format!("    {}\n", format_command(words))).collect();
        let log = if difference.got.is_none() { self.subject.log() } else { String::new() };
        let panic = log.rfind("panicked").map_or("", |at| &log[at..]);
        let panic: String = panic.lines().take(2).flat_map(|line| ["\n  ", line]).collect();
        format!("{trace}differs at {difference}{panic}")
    }

    /// Drops whatever the difference does not need: runs of steps, then single calls.
    fn shrink(&mut self, mut best: Failure) -> Failure {
        let start = Instant::now();
        let mut attempt = |best: &mut Failure, step: usize, edit: &dyn Fn(&mut Vec<Step>)| {
            if step < best.steps.len() && start.elapsed() < SHRINK_TIME {
                let mut steps = best.steps.clone();
                edit(&mut steps);
                let name = best.difference.command_name();
                match self.failure(steps) {
                    Some(failure) if failure.difference.command_name() == name => *best = failure,
                    _ => {}
                }
            }
        };
        for width in [16, 4, 1] {
            for step in (0..best.steps.len()).step_by(width).rev() {
                attempt(&mut best, step, &|steps| {
                    drop(steps.drain(step..steps.len().min(step + width)))
                });
            }
        }
        for step in (0..best.steps.len()).rev() {
            for call in (0..best.steps.get(step).map_or(0, |step| step.calls.len())).rev() {
                attempt(&mut best, step, &|steps| drop(steps[step].calls.remove(call)));
            }
        }
        best
    }
}

/// At least `count` requests, for a test that needs writes of every kind and minds no reply.
pub fn random_requests(seed: u64, count: usize) -> Vec<grammar::Words> {
    let (mut generator, mut requests) = (generator(seed), Vec::new());
    while requests.len() < count {
        let steps = generator.episode();
        requests.extend(steps.iter().flat_map(Step::requests).map(|(words, _)| words));
    }
    requests.retain(|words| words[0] != b"HELLO" && words[0] != b"CONFIG");
    requests.retain(|words| !damages_a_hyperloglog(words));
    requests
}

/// What later commands do to a damaged one differs between versions of Redis, and one that fails
/// half-way fails on a replica too.
fn damages_a_hyperloglog(words: &[Vec<u8>]) -> bool {
    let has = |start: &[u8]| words.iter().any(|word| word.to_ascii_lowercase().starts_with(start));
    has(b"hyperloglog:") && !has(b"pf")
}
