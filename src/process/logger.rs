//! The `log` crate's records as Redis's lines: `pid:role date mark message`.
//!
//! `warn!` is Redis's warning, `info!` its notice, `debug!` its verbose and `trace!` its debug.
//! A record is always one line, whatever text a client put in it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::Mutex;

use super::sys;
use crate::config::{Config, LogLevel};

/// The letter after the process ID.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Role {
    Master = b'M',
    Replica = b'S',
    Sentinel = b'X',
}

static ROLE: AtomicU8 = AtomicU8::new(Role::Master as u8);

pub fn set_role(role: Role) {
    ROLE.store(role as u8, Relaxed);
}

pub(super) fn set_level(level: LogLevel) {
    log::set_max_level(match level {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}

struct Logger {
    /// `None` is standard output.
    file: Option<(PathBuf, Mutex<File>)>,
    uses_syslog: bool,
}

pub(super) fn install(config: &Config) -> io::Result<()> {
    let path = (!config.logfile.is_empty()).then(|| config.dir.join(&config.logfile));
    let file = path.map(|path| open(&path).map(|file| (path, Mutex::new(file)))).transpose()?;
    if config.syslog_enabled {
        sys::open_syslog(&config.syslog_ident, config.syslog_facility)?;
    }
    let logger = Logger { file, uses_syslog: config.syslog_enabled };
    log::set_boxed_logger(Box::new(logger)).map_err(io::Error::other)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

impl Logger {
    fn write(&self, line: &[u8]) -> io::Result<()> {
        let Some((path, file)) = &self.file else { return io::stdout().write_all(line) };
        let mut file = file.lock();
        // Reopening follows a rotation. The old file serves when descriptors have run out.
        if let Ok(fresh) = open(path) {
            *file = fresh;
        }
        file.write_all(line)
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_PKG_NAME")) || metadata.level() == Level::Error
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (mark, priority) = match record.level() {
            Level::Error | Level::Warn => ('#', libc::LOG_WARNING),
            Level::Info => ('*', libc::LOG_NOTICE),
            Level::Debug => ('-', libc::LOG_INFO),
            Level::Trace => ('.', libc::LOG_DEBUG),
        };
        let message = record.args().to_string().replace(char::is_control, " ");
        let (pid, role) = (std::process::id(), ROLE.load(Relaxed) as char);
        // There is nowhere to report a log that cannot be written.
        let _ =
            self.write(format!("{pid}:{role} {} {mark} {message}\n", sys::local_time()).as_bytes());
        if self.uses_syslog {
            sys::syslog(priority, &message);
        }
    }

    fn flush(&self) {}
}
