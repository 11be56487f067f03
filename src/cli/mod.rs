//! The command line: selects the server, Sentinel or a subcommand, and sets the exit code.

mod check;

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use crate::{REDIS_VERSION, config, sentinel, server};

const USAGE: &str = "\
Usage: rutile [file.conf] [--directive value ...] [-]
       rutile --sentinel sentinel.conf
       rutile check PATH [--fix] [--to-rdb FILE]
       rutile --version | --help

Any directive of redis.conf can be a flag, and flags override the file. A lone - reads
more of the configuration from standard input. Rutile adds these:

  --shards N          threads, each with a share of the keys (default: one per core)
  --io-driver NAME    auto, io_uring or epoll

Examples:
  rutile --port 7777
  rutile /etc/rutile/rutile.conf --loglevel verbose
  rutile --save '' --maxmemory 4gb --maxmemory-policy allkeys-lru";

/// Runs the program with the arguments of this process.
pub fn run() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    match args.get(1).and_then(|first| first.to_str()) {
        Some("-h" | "--help") => println!("{USAGE}"),
        Some("-v" | "--version") => {
            println!("Rutile {} (Redis server v={REDIS_VERSION})", env!("CARGO_PKG_VERSION"))
        }
        Some("check") => return check::run_command(&args[2..], server::offline),
        _ if sentinel::is_requested(&args) => return sentinel::main(args[1..].to_vec()),
        _ => {
            if let Err(error) = serve(&args[1..]) {
                eprintln!("{error}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn serve(args: &[OsString]) -> Result<(), Box<dyn Error>> {
    Ok(server::run(config::from_args(args)?).inspect_err(|error| log::warn!("{error}"))?)
}
