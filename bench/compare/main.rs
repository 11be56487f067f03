//! Rutile beside Redis and Valkey: `cargo bench --bench compare -- --help`.
//!
//! It uses nothing but `std`, so it also builds alone, to measure a binary given with `--binary`:
//! `rustc -O --edition 2024 bench/compare/main.rs -o compare`.

mod gauges;
mod load;
mod measure;
mod options;
mod replies;
mod report;
mod scenario;
mod server;
mod suites;
mod sys;
mod template;
mod tools;

use std::error::Error;
use std::io;
use std::process::ExitCode;

use measure::Cell;
use options::{Options, USAGE};
use report::Report;
use scenario::Suite;
use server::Server;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let options = Options::parse(std::env::args().skip(1), &sys::allowed_cpus()?)?;
    if options.help {
        println!("{USAGE}");
        return Ok(());
    }
    let suites = suites::named(&options.suites)?;
    sys::raise_file_limit()?;
    sys::pin(&options.load_cpus)?;
    let mut complete = true;
    for (name, suite) in suites {
        let suite = selection(suite, &options);
        println!("## {name}\n");
        if options.list {
            let rows = suite.groups.iter().flat_map(|group| &group.rows).map(|row| &row.name);
            rows.chain(suite.gauges.iter().map(|gauge| &gauge.name))
                .for_each(|name| println!("{name}"));
            println!();
        } else {
            check(&suite, &options)?;
            complete &= run_suite(&suite, &options);
        }
    }
    if complete { Ok(()) } else { Err("some measurements failed".into()) }
}

fn selection(mut suite: Suite, options: &Options) -> Suite {
    for group in &mut suite.groups {
        group.rows.retain(|row| {
            options.selects(&row.name) && row.tool.is_none_or(|tool| tool.is_installed())
        });
    }
    suite.groups.retain(|group| !group.rows.is_empty());
    suite.gauges.retain(|gauge| options.selects(&gauge.name));
    suite
}

fn check(suite: &Suite, options: &Options) -> io::Result<()> {
    let rutile = options.contenders.iter().find(|contender| contender.shards.is_some());
    suite.check.zip(rutile).map_or(Ok(()), |(check, rutile)| check(&Server::start(rutile, &[])?))
}

/// Returns whether every measurement could be made.
fn run_suite(suite: &Suite, options: &Options) -> bool {
    let report = Report { contenders: &options.contenders };
    let (groups, pace) = (suite.groups.iter(), options.pace(suite.pace));
    let rows: Vec<_> = groups
        .flat_map(|group| group.rows.iter().zip(measure::group(group, pace, options)))
        .collect();
    if !rows.is_empty() {
        report.ratios(&rows, suite);
        if !suite.worst_first {
            report.speeds(&rows);
        }
    }
    let gauges: Vec<_> =
        suite.gauges.iter().map(|gauge| (gauge, measure::gauge(gauge, options))).collect();
    if !gauges.is_empty() {
        report.gauges(&gauges);
    }
    !rows.iter().flat_map(|row| &row.1).any(|cell| matches!(cell, Cell::Failed))
        && !gauges.iter().flat_map(|gauge| &gauge.1).any(|cell| matches!(cell, Cell::Failed))
}
