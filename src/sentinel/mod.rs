//! `rutile --sentinel sentinel.conf`: watches masters and replaces one that fails.
//!
//! `machine` is the protocol, free of I/O. `service` answers clients and keeps the machine's state
//! in the config `file`. `driver` owns the sockets, the clock, name lookups and scripts.

mod driver;
mod file;
mod machine;
mod service;

use std::error::Error;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{config, process};
use driver::Driver;
use service::Service;

const DEFAULT_PORT: u16 = 26379;

/// Whether a command line, program first, asks for a Sentinel.
pub fn is_requested(args: &[OsString]) -> bool {
    let Some((program, rest)) = args.split_first() else { return false };
    let name = Path::new(program).file_name().unwrap_or_default();
    name.as_bytes().ends_with(b"-sentinel") || rest.iter().any(|arg| arg == "--sentinel")
}

/// Runs a Sentinel until it is told to stop. `args` does not hold the program's name.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let service = match configure(args) {
        Ok(service) => service,
        Err(error) => {
            eprintln!("{error}");
            // A daemon has no standard error.
            error.to_string().lines().for_each(|line| log::warn!("{line}"));
            return ExitCode::FAILURE;
        }
    };
    let outcome = Driver::new(service).and_then(Driver::run);
    outcome
        .inspect_err(|error| log::warn!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn configure(mut args: Vec<OsString>) -> Result<Service, Box<dyn Error>> {
    if args.first().is_none_or(|first| first != "--sentinel") {
        args.insert(0, "--sentinel".into());
    }
    let mut config = config::from_args(args)?;
    if !config.is_given("port") {
        config.port = DEFAULT_PORT;
    }
    config.protected_mode &= config.is_given("protected-mode");
    process::set_role(process::Role::Sentinel);
    process::start(&config)?;
    config.maxclients = config.maxclients.min(client_descriptors());
    Service::new(config, driver::now_ms())
}

/// Raises the limit on open files and returns the clients' half. The rest is kept for links,
/// scripts and saving the config, without which there is no failover.
fn client_descriptors() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        log::warn!("Can't raise the limit on open files: {error}");
    }
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 2)
}
