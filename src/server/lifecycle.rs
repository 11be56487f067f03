//! The process's external resources: ports, the socket file and the pid file.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::listening;
use crate::config::{Config, SetError};
use crate::db::{Configurable, Context, Exclusive, MetricSource};
use crate::net::Acceptor;
use crate::process::{self, PidFile, Stage};
use crate::resp::Result;
use crate::transport::listener::Listener;
use crate::util::metric::{MetricVisitor, Section};
use crate::util::os_error_text;

pub struct Lifecycle {
    acceptor: Arc<Acceptor>,
    on_io_uring: bool,
    pid_file: Mutex<Option<PidFile>>,
}

impl Lifecycle {
    pub fn new(
        config: &Config,
        acceptor: Arc<Acceptor>,
        on_io_uring: bool,
    ) -> io::Result<Lifecycle> {
        listening::update(&acceptor, config, None)
            .map_err(|failure| io::Error::other(failure.cause))?;
        let unix = Listener::bind_unix(config)?;
        acceptor.change_listeners(|open| open.extend(unix));
        if acceptor.change_listeners(|open| open.is_empty()) {
            return Err(io::Error::other("Configured to not listen anywhere, exiting."));
        }

        let lifecycle =
            Lifecycle { acceptor, on_io_uring, pid_file: Mutex::new(PidFile::create(config)) };
        lifecycle.log_ready(config);
        Ok(lifecycle)
    }

    /// Logs the version and listeners before the data load, so that the log of a failed start has
    /// them.
    fn log_ready(&self, config: &Config) {
        let names = self
            .acceptor
            .change_listeners(|open| open.iter().map(|one| one.name.clone()).collect::<Vec<_>>());
        let (version, pid) = (env!("CARGO_PKG_VERSION"), std::process::id());
        log::info!(
            "Rutile {version}, PID: {pid}, {} shards on {}",
            config.shards,
            self.driver_name()
        );
        log::info!("Listening on {}", names.join(", "));
        log::info!("Server initialized");
        process::warn_of_host_settings(config);
    }

    fn driver_name(&self) -> &'static str {
        if self.on_io_uring { "io_uring" } else { "epoll" }
    }
}

impl Lifecycle {
    pub fn start(&self, cx: &mut Context) -> Result<()> {
        if !cx.routing().is_loading {
            process::report(cx.config(), Stage::Ready);
        }
        Ok(())
    }

    pub fn exit(&self, config: &Config) -> ! {
        process::report(config, Stage::Stopping);
        self.pid_file.lock().take();
        if !config.unixsocket.is_empty() {
            let _ = std::fs::remove_file(&config.unixsocket);
        }
        log::warn!("Rutile is now ready to exit, bye bye...");
        std::process::exit(0)
    }
}

impl Configurable for Lifecycle {
    fn configure(&self, cx: &mut Exclusive, old: &Config) -> Result<()> {
        let config = cx.config();
        process::apply(config);
        if config.dir != old.dir {
            let entered = std::env::set_current_dir(&config.dir);
            entered.map_err(|error| SetError::refused("dir", os_error_text(&error)))?;
        }
        if config.locale_collate != old.locale_collate
            && !process::set_collation_locale(&config.locale_collate)
        {
            return Err(SetError::refused("locale-collate", "Invalid locale name").into());
        }
        let descriptor_limit = get_descriptor_limit(config);
        if config.maxclients > descriptor_limit {
            let cause =
                "The operating system is not able to handle the specified number of clients";
            return Err(SetError::refused(
                "maxclients",
                format!("{cause}, try with {descriptor_limit}"),
            )
            .into());
        }
        if (config.oom_score_adj, config.oom_score_adj_values)
            != (old.oom_score_adj, old.oom_score_adj_values)
        {
            process::set_oom_score(config).map_err(|error| {
                log::warn!("Unable to write oom_score_adj: {error}");
                SetError::refused(
                    "oom-score-adj",
                    "Failed to set current oom_score_adj. Check server logs.",
                )
            })?;
        }
        listening::update(&self.acceptor, config, Some(old)).map_err(|failure| {
            log::warn!("{}", failure.cause);
            SetError::from(failure).into()
        })
    }
}

impl MetricSource for Lifecycle {
    fn visit_metrics(&self, _: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        match section {
            Section::Server => visitor.add("multiplexing_api", self.driver_name()),
            Section::Stats => visitor.add_counter(
                "rejected_connections",
                self.acceptor.rejected_connections.load(Relaxed),
            ),
            _ => {}
        }
    }

    fn reset_stats(&self, _: &mut Exclusive) {
        self.acceptor.rejected_connections.store(0, Relaxed);
    }
}

/// Returns the number of clients that the open-file limit allows.
fn get_descriptor_limit(config: &Config) -> usize {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) as usize;
    limit.saturating_sub(32 + 4 * config.shards)
}

/// Raises the limit on open files to fit `maxclients`, or lowers that to fit the limit.
pub fn adjust_descriptor_limit(config: &mut Config) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let descriptor_limit = get_descriptor_limit(config);
    if descriptor_limit == 0 {
        return Err(io::Error::other("The limit on open files is too low: raise 'ulimit -n'."));
    }
    if descriptor_limit < config.maxclients {
        log::warn!(
            "maxclients has been reduced to {descriptor_limit} to fit the limit on open files: raise 'ulimit -n' for more."
        );
        config.maxclients = descriptor_limit;
    }
    Ok(())
}
