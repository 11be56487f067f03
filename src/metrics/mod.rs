//! Typed metrics, rendered as INFO, as MEMORY STATS and for Prometheus, and the introspection commands.
//!
//! Shards and reactors keep unsynchronised counters. They are summed and formatted only on request.

mod endpoint;
mod exposition;
mod hotkeys;
pub mod info;
mod latency;
mod memory_commands;
mod memory_report;
mod slowlog;
mod totals;

use parking_lot::Mutex;

use crate::command::Command;
use crate::db::{Context, Exclusive, MetricSource};
use crate::resp::Result;
use crate::util::clock::Instant;
use crate::util::metric::{MetricVisitor, Section};
use totals::Totals;

pub fn commands() -> Vec<(&'static str, Vec<Command>)> {
    vec![
        ("server", vec![info::command()]),
        ("server", latency::commands()),
        ("server", slowlog::commands()),
        ("server", memory_commands::commands()),
        ("server", hotkeys::commands()),
    ]
}

pub struct Metrics {
    /// A random id that is unique to this run of the server.
    run_id: String,
    totals: Mutex<Totals>,
    memory: memory_report::MemoryHistory,
}

impl Default for Metrics {
    fn default() -> Self {
        let run_id = hex::encode(std::array::from_fn::<_, 20, _>(|_| fastrand::u8(..)));
        Metrics { run_id, totals: Mutex::default(), memory: Default::default() }
    }
}

impl Metrics {
    pub fn start(&self, cx: &mut Context) -> Result<()> {
        // Calibrates the clock now, so that no client waits for that.
        Instant::now();
        self.memory.record_startup(cx.now_ms);
        if cx.config().metrics_port != 0 {
            endpoint::start(cx.config(), cx.shared).map_err(|error| {
                format!("Failed listening on metrics-port {}: {error}", cx.config().metrics_port)
            })?;
        }
        Ok(())
    }

    pub fn tick(&self, cx: &mut Exclusive) {
        self.totals.lock().sample(cx);
        self.memory.record_peak(cx.now_ms);
        hotkeys::stop_if_due(cx);
    }
}

impl MetricSource for Metrics {
    fn visit_metrics(&self, cx: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        use info::{activity, state};
        match section {
            Section::Server => state::server(cx, visitor),
            Section::Clients => state::clients(cx, visitor),
            Section::Memory => memory_report::Report::new(cx).write_info(cx, visitor),
            Section::Threads => activity::threads(cx, visitor),
            Section::Stats => {
                activity::stats(cx, visitor);
                memory_report::write_stats(cx, visitor);
            }
            Section::Cpu => activity::cpu(visitor),
            Section::Hotkeys => hotkeys::write_info(cx, visitor),
            Section::Commandstats => activity::commands(cx, visitor),
            Section::Errorstats => activity::write_errors(cx, visitor),
            Section::Latencystats => activity::percentiles(cx, visitor),
            Section::Cluster => visitor.add("cluster_enabled", cx.config().cluster_enabled),
            Section::Shards => activity::shards(cx, visitor),
            Section::Keyspace => state::keyspace(cx, visitor),
            Section::Keysizes => state::key_sizes(cx, visitor),
            Section::Persistence | Section::Replication | Section::Modules => {}
        }
    }

    fn reset_stats(&self, cx: &mut Exclusive) {
        self.totals.lock().reset(cx);
        cx.shared.budget.evicted_clients.store(0, std::sync::atomic::Ordering::Relaxed);
        *cx.shared.budget.monitor.over_limit.lock() = Default::default();
        *cx.shared.defragmenter.compacting.lock() = Default::default();
        crate::util::background::forget_finished_discards();
    }
}
