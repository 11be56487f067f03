//! Appends each batch's effects to the journal, and starts and stops the journal.

use std::sync::Arc;

use super::Persistence;
use super::syncer::SyncPolicy;
use crate::config::AppendFsync;
use crate::db::{
    Context, Destinations, Effects, Exclusive, ExecutedBatch, ServerHandle, Task, key_changes,
};
use crate::formats::journal::{Batch, Commands, Writer};
use crate::formats::redis_aof;

type BatchCallback = Box<dyn FnOnce(&mut Exclusive, u64) + Send + Sync>;

/// Part of the global state, so that every shard sees a change at the same batch.
#[derive(Default)]
pub struct Journaling {
    pub writer: Option<Arc<Writer>>,
    /// The manifest lists a base that the writer's records continue from.
    pub has_base: bool,
    /// Added to the engine's write numbers, which restart in each run, to get the journal's batch
    /// numbers.
    pub offset: u64,
    between_batches: Vec<BatchCallback>,
}

impl Journaling {
    /// Writes records for all batches that `appendfsync always` has buffered. Needs every shard.
    pub fn flush_pending(cx: &Context) {
        Journaling::of(cx).writer.iter().for_each(|writer| writer.join_buffered(u64::MAX));
    }

    #[inline]
    pub fn of<'a>(cx: &'a Context) -> &'a Journaling {
        static OFF: Journaling =
            Journaling { writer: None, has_base: false, offset: 0, between_batches: vec![] };
        cx.global().extensions.get().unwrap_or(&OFF)
    }

    pub fn of_mut<'a>(cx: &'a mut Exclusive) -> &'a mut Journaling {
        cx.global_mut().extensions.get_mut()
    }
}

/// Runs `work` holding every shard, after one batch has been journalled and before the next begins.
/// `work` gets that batch's write number. Blocks until then, so a reactor must not call it.
pub fn between_batches<T: Send + 'static>(
    shared: &ServerHandle,
    work: impl FnOnce(&mut Exclusive, u64) -> T + Send + Sync + 'static,
) -> T {
    let (sender, result) = crossbeam_channel::bounded(1);
    shared.submit(Task::exclusive_write(move |cx| {
        cx.update_routing(|routing| routing.effect_consumers += 1);
        Journaling::of_mut(cx).between_batches.push(Box::new(move |cx, number| {
            let _ = sender.send(work(cx, number));
            key_changes::end_unit(cx);
            cx.update_routing(|routing| routing.effect_consumers -= 1);
        }));
    }));
    result.recv().expect("every task is run")
}

impl Persistence {
    #[inline]
    pub(super) fn journal(&self, cx: &mut Context, executed: &ExecutedBatch, effects: &Effects) {
        let Journaling { writer, offset, between_batches, .. } = Journaling::of(cx);
        match (writer, executed.write_number) {
            (Some(writer), Some(number)) => {
                self.append(cx, writer, number.wrapping_add(*offset), executed, effects)
            }
            // With every shard held, a batch without a write number can be inserted between two
            // numbered ones.
            (Some(writer), None) if cx.guard.holds_all() => {
                self.append(cx, writer, writer.last_number() + 1, executed, effects);
                let journaling = Journaling::of_mut(cx.expect_exclusive());
                journaling.offset = journaling.offset.wrapping_add(1);
                return;
            }
            (Some(writer), None) => defer_effects(cx, writer, effects),
            (None, _) => {}
        }
        if let Some(write_number) = executed.write_number.filter(|_| !between_batches.is_empty()) {
            let cx = cx.expect_exclusive();
            let works = std::mem::take(&mut Journaling::of_mut(cx).between_batches);
            works.into_iter().for_each(|work| work(cx, write_number));
        }
    }

    #[inline]
    fn append(
        &self,
        cx: &Context,
        writer: &Writer,
        number: u64,
        executed: &ExecutedBatch,
        effects: &Effects,
    ) {
        let batch = Batch {
            number,
            shards: executed.shards.0,
            exclusive: cx.held_shards().only().is_none(),
        };
        let (shard, mut writes) = (cx.held_shards().first(), 0);
        let fill = |commands: &mut Commands| writes = copy(effects, commands);
        if cx.config().appendfsync == AppendFsync::Always {
            writer.buffer_record(shard, batch, fill);
            if writes > 0 {
                self.syncer.hold(cx.shared, executed.position, number, writes);
            }
        } else if let Err(error) = writer.append(shard, batch, fill) {
            self.syncer.fail(cx.shared, executed.position, &error);
        }
    }

    /// Journals every batch after this one to `writer`. No writer may be attached yet.
    pub(super) fn attach_writer(&self, cx: &mut Exclusive, writer: Arc<Writer>) {
        Journaling::of_mut(cx).writer = Some(writer.clone());
        cx.update_routing(|routing| routing.effect_consumers += 1);
        self.syncer.attach(cx.shared, Some(writer));
    }

    /// Ends the journal durably. Its files remain, marked as retired.
    pub(super) fn stop_journal(&self, cx: &mut Exclusive) {
        self.status.lock().rewrite.cancel();
        self.status.lock().start_failure = None;
        let journaling = Journaling::of_mut(cx);
        journaling.has_base = false;
        let Some(writer) = journaling.writer.take() else { return };
        cx.update_routing(|routing| routing.effect_consumers -= 1);
        let mut result = seal(&writer);
        if let Some(mut journal) = self.files.get_if_open()
            && journal.current.take().is_some()
        {
            result = result.and(journal.store.update(|manifest| manifest.retired = true));
        }
        if let Err(error) = result {
            log::warn!("Cannot close the journal cleanly: {error}");
        }
        self.syncer.attach(cx.shared, None);
    }

    /// Passes the last complete batch number and the sync schedule to the sync thread. Needs every
    /// shard.
    pub(super) fn update_sync_policy(
        &self,
        cx: &Context,
        is_requested_now: bool,
        is_job_running: bool,
    ) {
        let Some(writer) = &Journaling::of(cx).writer else { return };
        let (config, appended) = (cx.config(), writer.last_number());
        let sync_policy = match config.appendfsync {
            AppendFsync::No => SyncPolicy::Never,
            AppendFsync::Everysec if is_job_running && config.no_appendfsync_on_rewrite => {
                SyncPolicy::Never
            }
            _ if is_requested_now && appended > writer.synced() => SyncPolicy::Now,
            _ => SyncPolicy::Periodic,
        };
        self.syncer.record_append(appended, sync_policy);
    }
}

/// Syncs everything in `writer`, and writes the sync marks. No batch may be running on another
/// thread.
pub fn seal(writer: &Writer) -> std::io::Result<()> {
    writer.sync(writer.last_number()).and_then(|()| writer.mark())
}

/// Appends the `effects` that are destined for the journal to `commands`, and returns their count.
#[inline]
fn copy(effects: &Effects, commands: &mut Commands) -> usize {
    let journalled =
        effects.iter().filter(|effect| effect.destinations.contains(Destinations::JOURNAL));
    journalled.fold(0, |count, effect| {
        commands.push(effect.db as usize, effect.command);
        count + 1
    })
}

/// Defers a read's lazy expiries to the next record of the shard that owns each key.
fn defer_effects(cx: &Context, writer: &Writer, effects: &Effects) {
    let mut args = Vec::new();
    for effect in effects.iter() {
        let shard = cx.held_shards().only().unwrap_or_else(|| {
            let _ = redis_aof::next_command(&mut &*effect.command, &mut args);
            args.get(1).map_or(cx.held_shards().first(), |key| cx.shard_of(key))
        });
        writer.defer_effects(shard, |commands| commands.push(effect.db as usize, effect.command));
    }
}
