//! The server as a Unix process: its log, directory, pid file, supervisor and last words.
//!
//! Shared by the server and Sentinel. In order: [`start`], bind the ports, [`PidFile::create`],
//! then [`report`] each [`Stage`].

mod host;
mod logger;
mod sys;

use std::backtrace::Backtrace;
use std::path::PathBuf;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, io, panic, process, thread};

use parking_lot::Mutex;
use rustix::process::Signal;
use rustix::thread::CpuSet;
use sd_notify::NotifyState;

pub use host::warn_of_host_settings;
pub use logger::{Role, set_role};
pub use sys::{
    allow_delayed_sends, collate, cpu_seconds, get_thread_cpu_seconds, group_id,
    sample_thread_cpu_seconds, set_batch_mode, set_collation_locale,
};

use crate::config::{Config, OomScoreAdj, Supervised};

static LOGS_BACKTRACE: AtomicBool = AtomicBool::new(true);

/// Enters `dir`, opens the log and detaches if asked to. No other thread may exist yet.
pub fn start(config: &Config) -> io::Result<()> {
    env::set_current_dir(&config.dir).map_err(failed("Can't enter the directory"))?;
    logger::install(config).map_err(failed("Can't open the log file"))?;
    panic::set_hook(Box::new(report_panic));
    if !config.server_cpulist.is_empty() {
        let mut cpus = CpuSet::new();
        config.server_cpus().into_iter().for_each(|cpu| cpus.set(cpu));
        let pinned = rustix::thread::sched_setaffinity(None, &cpus);
        pinned.map_err(|errno| failed("Can't run on server-cpulist")(errno.into()))?;
    }
    if is_daemon(config) {
        sys::daemonize().map_err(failed("Can't run in the background"))?;
    }
    apply(config);
    if !set_collation_locale(&config.locale_collate) {
        // An environment that names a missing locale leaves the C locale in force.
        let message = "Failed to configure LOCALE for invalid locale name.";
        if !config.locale_collate.is_empty() {
            return Err(io::Error::other(message));
        }
        log::warn!("{message} Strings are compared byte by byte.");
    }
    if let Err(error) = set_oom_score(config) {
        log::warn!("Unable to write oom_score_adj: {error}");
    }
    Ok(())
}

fn failed(what: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what}: {error}"))
}

/// Puts the logging settings into effect.
pub fn apply(config: &Config) {
    logger::set_level(config.loglevel);
    crate::util::redaction::set_enabled(config.hide_user_data_from_log);
    LOGS_BACKTRACE.store(config.crash_log_enabled, Relaxed);
}

/// Tells the kernel how readily to kill this process, as a master or as a replica.
pub fn set_oom_score(config: &Config) -> io::Result<()> {
    const PATH: &str = "/proc/self/oom_score_adj";
    /// The score from before the setting was turned on, for as long as it is on.
    static INHERITED: Mutex<Option<i32>> = Mutex::new(None);

    let current = || fs::read_to_string(PATH).ok()?.trim().parse().ok();
    let own = config.oom_score_adj_values[usize::from(config.replicaof.is_some())];
    let mut inherited = INHERITED.lock();
    let mut base = || *inherited.get_or_insert_with(|| current().unwrap_or(0));
    let score = match config.oom_score_adj {
        OomScoreAdj::Yes | OomScoreAdj::Relative => base() + own,
        OomScoreAdj::Absolute => {
            base();
            own
        }
        OomScoreAdj::No => match inherited.take() {
            Some(score) => score,
            None => return Ok(()),
        },
    };
    fs::write(PATH, score.clamp(-1000, 1000).to_string())
}

/// A panic on any thread ends the process: a server without one of its shards must not answer.
fn report_panic(info: &panic::PanicHookInfo) {
    let thread = thread::current();
    let mut report = format!(
        "=== RUTILE BUG REPORT START ===\nRutile {} crashed: thread '{}' {info}\n",
        env!("CARGO_PKG_VERSION"),
        thread.name().unwrap_or("unnamed"),
    );
    if LOGS_BACKTRACE.load(Relaxed) {
        report += &Backtrace::force_capture().to_string();
    }
    report += "=== RUTILE BUG REPORT END ===";
    log::set_max_level(log::LevelFilter::Error);
    report.lines().for_each(|line| log::error!("{line}"));
    process::abort();
}

/// The supervisor that is really there.
pub fn supervisor(config: &Config) -> Supervised {
    let has = |variable| env::var_os(variable).is_some();
    match config.supervised {
        Supervised::Auto | Supervised::Upstart if has("UPSTART_JOB") => Supervised::Upstart,
        Supervised::Auto | Supervised::Systemd if has("NOTIFY_SOCKET") => Supervised::Systemd,
        _ => Supervised::No,
    }
}

fn is_daemon(config: &Config) -> bool {
    config.daemonize && supervisor(config) == Supervised::No
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Ready,
    Stopping,
}

/// Reports `stage` to the supervisor, if there is one, and logs Redis's lines for readiness.
pub fn report(config: &Config, stage: Stage) {
    let transports = [
        ("tcp", config.port != 0),
        ("unix", !config.unixsocket.is_empty()),
        ("tls", config.tls_port != 0),
    ];
    for (name, is_enabled) in transports {
        if is_enabled && stage == Stage::Ready && !config.sentinel_mode {
            log::info!("Ready to accept connections {name}");
        }
    }
    let outcome = match (supervisor(config), stage) {
        (Supervised::Systemd, Stage::Ready) => {
            let status = NotifyState::Status("Ready to accept connections");
            sd_notify::notify(&[status, NotifyState::Ready])
        }
        (Supervised::Systemd, Stage::Stopping) => sd_notify::notify(&[NotifyState::Stopping]),
        (Supervised::Upstart, Stage::Ready) => {
            rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)
                .map_err(Into::into)
        }
        _ => Ok(()),
    };
    if let Err(error) = outcome {
        log::warn!("Can't notify the supervisor: {error}");
    }
}

/// The pid file, removed when this is dropped.
pub struct PidFile(PathBuf);

impl PidFile {
    /// Call it once the ports are bound, so that a second server leaves the first one's file alone.
    pub fn create(config: &Config) -> Option<PidFile> {
        let path = match config.pidfile.as_str() {
            "" if is_daemon(config) => PathBuf::from("/var/run/redis.pid"),
            "" => return None,
            path => config.dir.join(path),
        };
        let written = fs::write(&path, format!("{}\n", process::id()));
        written.inspect_err(|error| log::warn!("Failed to write PID file: {error}")).ok()?;
        Some(PidFile(path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
