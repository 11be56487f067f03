//! Rewrites the journal with a new base: to shorten it, to enable it, or to recover from a failed
//! sync.
//!
//! A new generation of segments is listed first. Then, between two batches, a snapshot begins and
//! the writer switches to those segments. Once the snapshot is durable, one manifest update makes
//! it the base and drops all earlier files. A crash at any step leaves a complete journal.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::files::BaseFile;
use super::job::CancelFlag;
use super::journaling::{Journaling, between_batches};
use super::snapshot::{self, Snapshot};
use super::{Persistence, Status};
use crate::config::Config;
use crate::db::{Context, Exclusive, ServerHandle};
use crate::formats::journal::{Segment, Store, Writer};

/// Each start adds a generation. A rewrite merges them once there are more than this.
const MAX_GENERATIONS: usize = 16;
/// The maximum backoff after failed rewrites: when writes are unsafe until one succeeds, and
/// otherwise.
const REQUIRED_RETRY: Duration = Duration::from_secs(5);
const OPTIONAL_RETRY: Duration = Duration::from_secs(3600);
const SNAPSHOT_POLL: Duration = Duration::from_millis(20);

/// The journal's size when it was last opened or rewritten.
#[derive(Clone, Copy, Default)]
pub struct JournalSize {
    pub bytes: u64,
    /// The writer's appended bytes at that time.
    appended_bytes: u64,
    generations: usize,
}

impl JournalSize {
    pub fn measure(store: &Store, writer: Option<&Arc<Writer>>) -> JournalSize {
        let generations = store.manifest().map_or(0, |manifest| manifest.generations.len());
        JournalSize {
            bytes: store.size(),
            appended_bytes: writer.map_or(0, |w| w.appended_bytes()),
            generations,
        }
    }

    pub fn current_bytes(&self, writer: &Writer) -> u64 {
        self.bytes + writer.appended_bytes().saturating_sub(self.appended_bytes)
    }

    fn exceeds_growth_limit(&self, writer: &Writer, config: &Config) -> bool {
        let (bytes, percentage) = (self.current_bytes(writer), config.auto_aof_rewrite_percentage);
        let growth = (bytes - self.bytes).saturating_mul(100) / self.bytes.max(1);
        let is_large = bytes > config.auto_aof_rewrite_min_size && growth >= percentage;
        percentage > 0 && (is_large || self.generations > MAX_GENERATIONS)
    }
}

impl Status {
    pub(super) fn is_rewrite_due(&self, cx: &Context) -> bool {
        let Journaling { writer, has_base: is_based, .. } = Journaling::of(cx);
        self.rewrite.is_scheduled
            || match writer {
                _ if !cx.config().appendonly => false,
                Some(writer) if *is_based && !writer.has_failed() => {
                    self.footprint.exceeds_growth_limit(writer, cx.config())
                        && self.rewrite.may_retry(OPTIONAL_RETRY)
                }
                _ => self.rewrite.may_retry(REQUIRED_RETRY),
            }
    }
}

/// A started snapshot, the number of its last batch, and the writer for later batches.
type GenerationSwitch = (Snapshot, u64, Option<Arc<Writer>>);

impl Persistence {
    /// Starts a rewrite, or else schedules one. Returns whether it has started.
    pub(super) fn request_rewrite(&self, cx: &Context) -> bool {
        let status = &mut *self.status.lock();
        status.rewrite.is_scheduled =
            status.is_job_running() || !cx.nesting.is_empty() || cx.routing().is_loading;
        if !status.rewrite.is_scheduled {
            self.start_rewrite(cx, status);
        }
        !status.rewrite.is_scheduled
    }

    pub(super) fn start_rewrite(&self, cx: &Context, status: &mut Status) {
        log::info!("Background append only file rewriting started");
        let (cancel, config) = (status.rewrite.begin(), cx.routing().config.clone());
        self.spawn_job(cx, move |persistence, shared| {
            let result = persistence.rewrite(shared, &config, &cancel);
            Persistence::submit_completion(shared, move |persistence, cx| {
                if !cancel.is_set() {
                    persistence.end_rewrite(cx, result);
                }
            });
        });
    }

    fn end_rewrite(&self, cx: &mut Exclusive, result: io::Result<JournalSize>) {
        let mut status = self.status.lock();
        status.rewrite.end(result.is_ok());
        match result {
            Ok(footprint) => {
                log::info!("Background AOF rewrite finished successfully");
                (status.footprint, status.start_failure) = (footprint, None);
                let journaling = Journaling::of_mut(cx);
                journaling.has_base = journaling.writer.is_some();
            }
            Err(error) => log::warn!("Background AOF rewrite failed: {error}"),
        }
    }

    fn rewrite(
        &self,
        shared: &Arc<ServerHandle>,
        config: &Config,
        cancel: &CancelFlag,
    ) -> io::Result<JournalSize> {
        let mut journal = self.files.open(config)?;
        cancel.check()?;
        if journal.store.manifest().is_none() {
            // Segments without a manifest would look like a journal that has lost its manifest.
            journal.store.update(|manifest| manifest.retired = true)?;
        }
        let created =
            config.appendonly.then(|| journal.store.create_generation(shared.shard_count));
        let (generation, segments) = created.transpose()?.unzip();
        let is_listed = journal.current.is_some();
        if is_listed {
            journal.store.update(|manifest| manifest.generations.extend(generation))?;
        }
        let id = generation.map_or_else(|| journal.store.new_id(), |generation| generation.id);
        let base_file = BaseFile::new(&journal.store, id);
        drop(journal);

        let (mut snapshot, after, writer) = switch_generation(shared, segments, cancel)?;
        self.status.lock().keys = snapshot.progress.clone();
        let base = base_file.write(|sink| snapshot.write_to(&mut cancel.guard(sink)));

        let mut journal = self.files.open(config)?;
        // Failed attempts on a full disk must not consume the space that an operator frees.
        let unlisted = generation.filter(|_| !is_listed);
        let base =
            base.inspect_err(|_| unlisted.iter().for_each(|it| journal.store.discard(it)))?;
        cancel.check()?;
        journal.rebase(config, Some(base), after, generation)?;
        journal.current = writer.clone();
        let footprint = JournalSize::measure(&journal.store, writer.as_ref());
        journal.store.remove_unlisted();
        drop(journal);
        writer.inspect(|writer| writer.release_earlier());
        Ok(footprint)
    }

    /// Synchronously replaces the journal with a base and no segments, for a server that is about
    /// to exit.
    pub(super) fn rewrite_now(&self, cx: &Context) -> io::Result<()> {
        let mut journal = self.files.open(cx.config())?;
        let id = journal.store.new_id();
        let base = BaseFile::new(&journal.store, id).write(|sink| snapshot::write_now(cx, sink))?;
        // As a new journal, it also covers a snapshot that was saved while the old journal was
        // failing.
        let current = journal.current.take();
        journal
            .rebase(cx.config(), Some(base), 0, None)
            .inspect_err(|_| journal.current = current)?;
        journal.store.remove_unlisted();
        Ok(())
    }
}

/// Begins a snapshot and switches the journal to `segments`, once no other snapshot is running.
fn switch_generation(
    shared: &ServerHandle,
    mut segments: Option<Vec<Segment>>,
    cancel: &CancelFlag,
) -> io::Result<GenerationSwitch> {
    loop {
        cancel.check()?;
        let cancel = cancel.clone();
        let attempt = between_batches(shared, move |cx, write_number| {
            let Some(snapshot) = (!cancel.is_set()).then(|| Snapshot::begin(cx)).flatten() else {
                return Err(segments);
            };
            let after = write_number.wrapping_add(Journaling::of(cx).offset);
            match (segments, &Journaling::of(cx).writer) {
                (Some(segments), Some(writer)) => writer.switch_to(segments),
                (Some(segments), None) => cx
                    .shared
                    .services
                    .persistence
                    .attach_writer(cx, Writer::new(segments, after).into()),
                (None, _) => {}
            }
            Ok((snapshot, after, Journaling::of(cx).writer.clone()))
        });
        match attempt {
            Ok(switched) => return Ok(switched),
            Err(unused) => segments = unused,
        }
        std::thread::sleep(SNAPSHOT_POLL);
    }
}
