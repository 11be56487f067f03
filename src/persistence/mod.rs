//! Snapshots, the journal and recovery. Each holds a prefix of the order of batches.
//!
//! `formats` has the codecs and files. One thread runs saves, rewrites and the initial load, one at a
//! time, and other threads sync the journal. `docs/persistence.md` gives the guarantees.

mod commands;
pub mod files;
mod functions;
mod info;
mod job;
mod journaling;
mod load;
mod reload;
pub mod replay;
mod replay_dispatcher;
mod replay_worker;
mod rewrite;
mod saving;
#[cfg(test)]
pub mod simulation;
pub mod snapshot;
mod startup;
mod syncer;
mod waitaof;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::config::Config;
use crate::db::{
    Configurable, Context, DebugCommand, EffectSink, Effects, Exclusive, ExecutedBatch,
    MemoryOverhead, MetricSource, ServerHandle, Task,
};
use crate::formats::disk::SyncPool;
use crate::resp::{Error, Result};
use crate::util::metric::{MetricVisitor, Section};
use journaling::Journaling;

pub use commands::commands;
pub use load::{Dataset, Source};
pub use reload::Loading;
pub use snapshot::Snapshot;
pub use waitaof::{JournalPosition, JournalWait};

const SAVE_FAILED: Error = Error::new(
    "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to \
     disk. Commands that may modify the data set are disabled, because this instance is configured \
     to report errors during writes if RDB snapshotting fails (stop-writes-on-bgsave-error option). \
     Please check the Redis logs for details about the RDB error.",
);

const MAX_SYNC_THREADS: usize = 16;

type BackgroundJob = Box<dyn FnOnce() + Send>;

pub struct Persistence {
    /// Locked before any other lock in this module, and never held while waiting for a shard.
    status: Mutex<Status>,
    /// The number of snapshots being sent to replicas, which INFO shows as a save.
    pub transfers: AtomicUsize,
    files: files::Files,
    syncer: syncer::Syncer,
    jobs: (Sender<BackgroundJob>, Receiver<BackgroundJob>),
}

#[derive(Default)]
struct Status {
    save: job::Job,
    save_temp_file: PathBuf,
    /// The last save failed because its backlog reached the memory bound, not because of the disk.
    was_save_abandoned: bool,
    /// When the last snapshot was saved, and the dirty counter at its start.
    last_save_s: i64,
    saved_changes: u64,
    rewrite: job::Job,
    footprint: rewrite::JournalSize,
    /// The error for writes while the journal could not be started and no rewrite has succeeded
    /// since.
    start_failure: Option<Error>,
    /// The progress of the latest job's snapshot.
    keys: Arc<snapshot::KeyProgress>,
    /// The running load, and when its progress was last logged.
    loading: Option<(Arc<Loading>, Instant)>,
    last_load_keys: u64,
    last_load_expired_keys: u64,
    waiting: Vec<waitaof::WaitaofRequest>,
}

impl Status {
    fn is_job_running(&self) -> bool {
        self.save.is_running() || self.rewrite.is_running()
    }
}

impl Default for Persistence {
    fn default() -> Self {
        let (status, transfers, files, syncer) = Default::default();
        Persistence { status, transfers, files, syncer, jobs: crossbeam_channel::unbounded() }
    }
}

impl Persistence {
    fn spawn_job(
        &self,
        cx: &Context,
        job: impl FnOnce(&Persistence, &Arc<ServerHandle>) + Send + 'static,
    ) {
        let shared = cx.shared.clone();
        let _ = self.jobs.0.send(Box::new(move || job(&shared.services.persistence, &shared)));
    }

    /// Submits a task that runs `work` holding every shard, and then any jobs that are due.
    fn submit_completion(
        shared: &ServerHandle,
        work: impl FnOnce(&Persistence, &mut Exclusive) + Send + 'static,
    ) {
        shared.submit(Task::exclusive(|cx| {
            let persistence = &cx.shared.services.persistence;
            work(persistence, cx);
            persistence.run_due_jobs(cx);
        }));
    }

    fn schedule_due_jobs(shared: &ServerHandle) {
        Persistence::submit_completion(shared, |_, _| ());
    }

    /// Starts a due save or rewrite, and completes WAITAOF requests. Call it outside any
    /// transaction.
    fn run_due_jobs(&self, cx: &mut Exclusive) {
        let status = &mut *self.status.lock();
        status.log_loading_progress();
        if !status.is_job_running() && !cx.routing().is_loading {
            if status.is_save_due(cx) {
                self.start_save(cx, status);
            } else if status.is_rewrite_due(cx) {
                self.start_rewrite(cx, status);
            }
        }
        waitaof::write_reply(cx, &mut status.waiting);
        self.update_sync_policy(cx, !status.waiting.is_empty(), status.is_job_running());
        self.update_write_error(cx, status);
    }

    fn get_journal_failure(&self, status: &Status) -> Option<Error> {
        self.syncer.failure().or_else(|| status.start_failure.clone())
    }

    fn update_write_error(&self, cx: &mut Exclusive, status: &Status) {
        let config = cx.config();
        let stops = config.stop_writes_on_bgsave_error
            && !config.save.is_empty()
            && status.save.failures > 0
            && !status.was_save_abandoned;
        let rejection = self.get_journal_failure(status).or(stops.then_some(SAVE_FAILED));
        if rejection != cx.routing().write_error {
            cx.update_routing(|routing| routing.write_error = rejection);
        }
    }
}

impl Persistence {
    pub fn start(&self, cx: &mut Exclusive) -> Result<()> {
        self.status.lock().last_save_s = cx.now_ms / 1000;
        let thread = |name: &str| std::thread::Builder::new().name(name.to_owned());
        let mut start = || {
            // With this handler, exceeding the file-size limit is an error from `write`, like a
            // full disk.
            signal_hook::flag::register(libc::SIGXFSZ, Arc::default())?;
            let (jobs, shared) = (self.jobs.1.clone(), cx.shared.clone());
            thread("save").spawn(move || jobs.iter().for_each(|job| job()))?;
            let pool = SyncPool::with_threads(shared.shard_count.min(MAX_SYNC_THREADS) - 1)?;
            thread("sync").spawn(move || shared.services.persistence.syncer.run(&shared, &pool))?;
            self.start_up(cx)
        };
        start().map_err(|error| format!("Cannot start: {error}").into())
    }

    pub fn tick(&self, cx: &mut Exclusive) {
        self.run_due_jobs(cx);
    }

    pub fn debug_commands(&self) -> Vec<DebugCommand> {
        commands::debug_commands()
    }
}

impl Configurable for Persistence {
    fn configure(&self, cx: &mut Exclusive, old: &Config) -> Result<()> {
        Journaling::flush_pending(cx);
        // The initial load owns the files, and applies the setting when it ends.
        let is_deferred = cx.routing().is_loading && Journaling::of(cx).writer.is_none();
        if cx.config().appendonly != old.appendonly && !is_deferred {
            self.stop_journal(cx);
            if cx.config().appendonly {
                let opened = self.files.open(cx.config()).map(drop);
                opened
                    .inspect_err(|error| log::warn!("Cannot open the journal: {error}"))
                    .or(Err(Error::new("Unable to turn on AOF. Check server logs.")))?;
                self.request_rewrite(cx);
            }
            Persistence::schedule_due_jobs(cx.shared);
        }
        self.update_write_error(cx, &self.status.lock());
        Ok(())
    }
}

impl EffectSink for Persistence {
    #[inline]
    fn record_effects(&self, cx: &mut Context, executed: &ExecutedBatch, effects: &Effects) {
        self.journal(cx, executed, effects);
    }

    fn handle_finished(&self, _shared: &ServerHandle, position: u64) {
        self.syncer.record_finished(position);
    }
}

impl MetricSource for Persistence {
    fn visit_metrics(&self, cx: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        if section == Section::Persistence {
            self.describe(cx, visitor);
        }
    }

    fn measure_memory(&self, cx: &Context, overhead: &mut MemoryOverhead) {
        let writer = Journaling::of(cx).writer.as_ref();
        overhead.journal_buffer_bytes = writer.map_or(0, |writer| writer.unwritten_bytes());
    }

    fn reset_stats(&self, _cx: &mut Exclusive) {
        let mut status = self.status.lock();
        (status.save.count, status.rewrite.count) = (0, 0);
    }
}
