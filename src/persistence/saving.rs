//! Saves the snapshot file: on request, by the `save` rules, and at shutdown.

use std::io;
use std::time::Duration;

use super::job::CancelFlag;
use super::journaling::{Journaling, seal};
use super::snapshot::{self, Snapshot};
use super::{Persistence, Status};
use crate::config::ShutdownFlags;
use crate::db::{Context, Exclusive};
use crate::resp::{Error, Result};

const RETRY: Duration = Duration::from_secs(5);

/// Returns the dirty counter: the number of changes since start-up.
pub fn count_changes(cx: &Context) -> u64 {
    cx.shards().map(|shard| shard.stats.changes).sum()
}

impl Status {
    pub(super) fn is_save_due(&self, cx: &Context) -> bool {
        let (changes, seconds) =
            (count_changes(cx) - self.saved_changes, cx.now_ms / 1000 - self.last_save_s);
        let is_met = cx
            .config()
            .save
            .iter()
            .any(|rule| changes >= rule.changes && seconds > rule.seconds as i64);
        self.save.is_scheduled || (is_met && self.save.may_retry(RETRY))
    }

    fn record_save(&mut self, cx: &Context, changes: u64) {
        log::info!("DB saved on disk");
        (self.saved_changes, self.last_save_s, self.save.failures) = (changes, cx.now_ms / 1000, 0);
    }

    fn cancel_save(&mut self) {
        if self.save.is_running() {
            log::warn!("Calling off the background save");
            // The save's thread would remove it too, unless the process exits first.
            let _ = std::fs::remove_file(&self.save_temp_file);
        }
        self.save.cancel();
    }
}

impl Persistence {
    pub(super) fn start_save(&self, cx: &mut Exclusive, status: &mut Status) {
        let Some(mut snapshot) = Snapshot::begin(cx) else { return };
        log::info!("Background saving started");
        let (cancel, config, changes) =
            (status.save.begin(), cx.routing().config.clone(), count_changes(cx));
        let temp_name =
            format!("temp-{}-{:x}.rdb", std::process::id(), cx.home_shard().rng.u32(..));
        (status.keys, status.save_temp_file) =
            (snapshot.progress.clone(), config.dir.join(&temp_name));
        self.spawn_job(cx, move |persistence, shared| {
            let write = |sink: &mut dyn io::Write| snapshot.write_to(&mut cancel.guard(sink));
            let result = persistence.files.save_snapshot(&config, &temp_name, &cancel, write);
            Persistence::submit_completion(shared, move |persistence, cx| {
                if !cancel.is_set() {
                    persistence.end_save(cx, result.map(|()| changes));
                }
            });
        });
    }

    fn end_save(&self, cx: &Context, result: io::Result<u64>) {
        let mut status = self.status.lock();
        status.save.end(result.is_ok());
        status.was_save_abandoned =
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory);
        match result {
            Ok(changes) => {
                status.record_save(cx, changes);
                log::info!("Background saving terminated with success");
            }
            Err(error) => log::warn!("Background saving error: {error}"),
        }
    }

    /// Saves synchronously, and cancels any background save.
    pub(super) fn save_now(&self, cx: &mut Exclusive) -> io::Result<()> {
        self.status.lock().cancel_save();
        let temp_name = format!("temp-{}.rdb", std::process::id());
        let write = |sink: &mut dyn io::Write| snapshot::write_now(cx, sink);
        let result =
            self.files.save_snapshot(cx.config(), &temp_name, &CancelFlag::default(), write);
        result
            .inspect_err(|error| log::warn!("Cannot save {}: {error}", cx.config().dbfilename))?;
        let mut status = self.status.lock();
        status.save.count += 1;
        status.record_save(cx, count_changes(cx));
        self.update_write_error(cx, &status);
        Ok(())
    }

    /// Replaces the snapshot after FLUSHALL, so that a restart cannot restore the data.
    pub fn discard_snapshot(&self, cx: &mut Exclusive) {
        self.status.lock().cancel_save();
        if cx.config().save.is_empty() {
            return;
        }
        if !cx.nesting.is_empty() {
            // A snapshot taken now would hold part of a transaction.
            self.status.lock().save.is_scheduled = true;
        } else if self.save_now(cx).is_err() {
            let mut status = self.status.lock();
            (status.save.failures, status.was_save_abandoned) = (status.save.failures + 1, false);
        }
    }

    /// Finalizes the files at shutdown, so that the next start finds all data.
    pub fn close(&self, cx: &mut Exclusive, flags: ShutdownFlags) -> Result<()> {
        if cx.routing().is_loading {
            // Only a replica has a journal while it loads.
            let _ = Journaling::of(cx).writer.as_deref().map(seal);
            return Ok(());
        }
        if !cx.global().is_live {
            // A running script holds the data. The journal has everything before it.
            let writer = self.files.get_if_open().and_then(|journal| journal.current.clone());
            let _ = writer.map(|writer| writer.sync(0));
            return Ok(());
        }
        self.status.lock().rewrite.cancel();
        self.status.lock().cancel_save();
        if self.status.lock().start_failure.is_some() && !flags.contains(ShutdownFlags::SAVE) {
            // No write has been accepted, so the files that were loaded still hold everything.
            return Ok(());
        }
        let Journaling { writer, has_base: is_based, .. } = Journaling::of(cx);
        let is_sealed = *is_based && writer.as_ref().is_some_and(|writer| seal(writer).is_ok());
        if let Some((journal, writer)) =
            self.files.get_if_open().zip(writer.as_ref()).filter(|_| is_sealed)
            && let Err(error) = journal
                .store
                .write_aux_fields(writer.last_number(), &snapshot::collect_aux_fields(cx))
        {
            log::warn!("Cannot save the replication offset: {error}");
        }
        let may_save = !flags.contains(ShutdownFlags::NOSAVE);
        let mut result = Ok(());
        if may_save && (flags.contains(ShutdownFlags::SAVE) || !cx.config().save.is_empty()) {
            log::info!("Saving the final RDB snapshot before exiting.");
            result = self.save_now(cx);
        }
        // A failing journal still holds every acknowledged write, so NOSAVE need not rewrite it.
        let is_forced = flags.contains(ShutdownFlags::FORCE);
        if cx.config().appendonly
            && !is_sealed
            && (may_save || !Journaling::of(cx).has_base)
            && (result.is_ok() || is_forced)
        {
            result = self
                .rewrite_now(cx)
                .inspect_err(|error| log::warn!("Cannot complete the journal: {error}"));
            if result.is_ok() {
                // If the server keeps running after all, it starts a new journal.
                self.stop_journal(cx);
            }
        }
        match result {
            Err(_) if !is_forced => Err(Error::SHUTDOWN_FAILED),
            _ => Ok(()),
        }
    }
}
