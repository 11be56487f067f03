//! Start-up: chooses the files to load, loads them, and opens the journal for appending.
//!
//! If the files are ambiguous the server does not start, so it never runs with less data than its
//! operator expects.

use std::io;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use super::files::{self, BaseFile, Journal};
use super::journaling::{Journaling, between_batches};
use super::load::{Dataset, Source};
use super::rewrite::JournalSize;
use super::syncer::get_write_error;
use super::{Loading, Persistence, replay, snapshot};
use crate::config::Config;
use crate::db::{Exclusive, ServerHandle};
use crate::formats::Corruption;
use crate::formats::disk::{Cursor, File};
use crate::formats::journal::{Base, JournalEnd, Store, Writer};
use crate::process::{self, Stage};
use crate::util::clock;

/// Smaller data are loaded before any client is served, so that clients never see LOADING.
const MIN_BACKGROUND_BYTES: u64 = 8 << 20;

enum Origin {
    Nothing,
    Snapshot,
    Journal,
    RedisAof(Vec<PathBuf>),
}

/// The data, and the journal that continues from them: `None` if it is off, or the error that
/// prevents writing it.
type Recovered = (Dataset, Option<io::Result<(Arc<Writer>, JournalSize)>>);

impl Persistence {
    /// Loads the data, or starts loading them in the background, before any batch has run.
    pub(super) fn start_up(&self, cx: &mut Exclusive) -> io::Result<()> {
        let (origin, total_bytes) = self.inspect_files(cx.config())?;
        let (loading, began) = (Arc::new(Loading::new(total_bytes)), Instant::now());
        if total_bytes < MIN_BACKGROUND_BYTES && cx.config().key_load_delay == 0 {
            let recovered = self.recover(cx.shared, cx.config(), origin, &loading.loaded_bytes)?;
            return self.finish_recovery(cx, recovered, 0, began);
        }
        log::info!("Loading {total_bytes} bytes");
        self.begin_loading(cx, loading.clone());
        let config = cx.routing().config.clone();
        self.spawn_job(cx, move |persistence, shared| {
            let result = persistence
                .recover(shared, &config, origin, &loading.loaded_bytes)
                .and_then(|recovered| {
                    between_batches(shared, move |cx, number| {
                        cx.shared.services.persistence.finish_recovery(cx, recovered, number, began)
                    })
                });
            match result {
                Ok(()) => process::report(&shared.routing().config, Stage::Ready),
                Err(error) => {
                    log::warn!("Cannot start: {error}");
                    std::process::exit(1);
                }
            }
        });
        Ok(())
    }

    /// Chooses the files to load, and returns their total size.
    fn inspect_files(&self, config: &Config) -> io::Result<(Origin, u64)> {
        let (snapshot, size) =
            (files::snapshot_path(config), |path: &Path| path.metadata().map_or(0, |m| m.len()));
        let has_snapshot = snapshot.try_exists()?;
        let manifest = format!("{}{}", config.appendfilename, Store::MANIFEST_SUFFIX);
        let has_journal = config.dir.join(&config.appenddirname).join(manifest).exists();
        if !config.appendonly {
            if has_journal {
                let directory = &config.appenddirname;
                log::warn!("Ignoring the journal in {directory}, because appendonly is off");
            }
            let origin = if has_snapshot { Origin::Snapshot } else { Origin::Nothing };
            return Ok((origin, size(&snapshot)));
        }
        let journal = match self.files.open(config) {
            // The disk has no space for the journal's directory.
            Err(error) if !has_journal && matches!(error.kind(), StorageFull | QuotaExceeded) => {
                None
            }
            journal => Some(journal.map_err(explain_failure)?),
        };
        let store = journal.as_ref().map(|journal| &journal.store);
        let origin = choose_origin(config, store, has_snapshot).map_err(io::Error::other)?;
        let bytes = match &origin {
            Origin::Nothing => 0,
            Origin::Snapshot => size(&snapshot),
            Origin::Journal => store.map_or(0, Store::size),
            Origin::RedisAof(paths) => paths.iter().map(|path| size(path)).sum(),
        };
        Ok((origin, bytes))
    }

    fn recover(
        &self,
        shared: &Arc<ServerHandle>,
        config: &Config,
        origin: Origin,
        progress: &AtomicU64,
    ) -> io::Result<Recovered> {
        let journal = config.appendonly.then(|| self.files.open(config));
        let mut journal = match (journal, &origin) {
            (Some(journal), Origin::Journal) => return journal?.recover(shared, config, progress),
            (journal, _) => journal,
        };
        let base_file = journal.iter_mut().flatten().next().map(|journal| {
            let id = journal.store.new_id();
            BaseFile::new(&journal.store, id)
        });
        let (dataset, base) = match origin {
            Origin::Snapshot => import_snapshot(shared, config, base_file.as_ref(), progress)?,
            Origin::RedisAof(paths) => {
                let mut dataset = load_stock_aof(shared, &paths, progress)?;
                let base = dataset.with_context(shared, |cx| {
                    base_file.map(|file| file.write(|sink| snapshot::write_now(cx, sink)))
                });
                (dataset, base)
            }
            Origin::Nothing | Origin::Journal => (Dataset::empty(&shared.routing()), None),
        };
        Ok((dataset, journal.map(|journal| journal?.begin(config, base.transpose()?))))
    }

    /// Installs the recovered data and journal. `write_number` is the engine's latest.
    fn finish_recovery(
        &self,
        cx: &mut Exclusive,
        (mut dataset, journal): Recovered,
        write_number: u64,
        began: Instant,
    ) -> io::Result<()> {
        dataset.keys_loaded = dataset.key_count();
        if dataset.keys_loaded + dataset.keys_expired > 0 {
            let seconds = began.elapsed().as_secs_f64();
            log::info!("DB loaded from disk: {seconds:.3} seconds, {} keys", dataset.keys_loaded);
        }
        let aux_fields = std::mem::take(&mut dataset.aux);
        self.swap_in(cx, dataset)
            .map_err(|error| io::Error::other(error.text().escape_ascii().to_string()))?;
        match journal {
            Some(Ok((writer, footprint))) => {
                let journaling = Journaling::of_mut(cx);
                (journaling.offset, journaling.has_base) =
                    (writer.synced().wrapping_sub(write_number), true);
                self.status.lock().footprint = footprint;
                self.attach_writer(cx, writer);
            }
            Some(Err(error)) => {
                log::warn!("Cannot write the journal: {error}. Refusing writes until that passes");
                self.status.lock().start_failure = Some(get_write_error(&error));
            }
            None => {}
        }
        if !cx.config().appendonly {
            // The journal may have been disabled during the load.
            self.stop_journal(cx);
        }
        self.update_write_error(cx, &self.status.lock());
        cx.shared.services.finish_loading(cx, &aux_fields);
        self.end_loading(cx);
        Ok(())
    }
}

fn explain_failure(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().is_some_and(|cause| cause.is::<Corruption>()) {
        true => "Restore it from a backup",
        false => "Each server needs a `dir` of its own that it can write to, or `appendonly no`",
    };
    io::Error::other(format!("cannot open the journal: {error}. {remedy}"))
}

/// Loads the snapshot file, and meanwhile copies it to `base_file`.
fn import_snapshot(
    shared: &ServerHandle,
    config: &Config,
    base_file: Option<&BaseFile>,
    progress: &AtomicU64,
) -> io::Result<(Dataset, Option<io::Result<Base>>)> {
    // A replica leaves expiry to its master.
    let expired_by_ms = if config.replicaof.is_some() { 0 } else { clock::unix_ms() };
    let file: Arc<dyn File> = Arc::new(std::fs::File::open(files::snapshot_path(config))?);
    std::thread::scope(|scope| {
        let copying = base_file.map(|base| scope.spawn(|| base.copy(&file, expired_by_ms as u64)));
        let dataset = load_snapshot(shared, file.clone(), expired_by_ms, progress);
        let base = copying.map(|thread| thread.join().expect("a panic aborts"));
        Ok((dataset.inspect_err(|_| base_file.into_iter().for_each(BaseFile::remove))?, base))
    })
}

impl Journal {
    fn recover(
        &mut self,
        shared: &Arc<ServerHandle>,
        config: &Config,
        progress: &AtomicU64,
    ) -> io::Result<Recovered> {
        let (mut dataset, journal_end) =
            replay::replay_journal(shared, &self.store, progress).map_err(io::Error::other)?;
        accept(config, &journal_end)?;
        // The base's auxiliary fields are valid only while no record follows it.
        if self.store.manifest().is_none_or(|manifest| manifest.after != journal_end.last) {
            dataset.aux.clear();
        }
        dataset.aux.extend(self.store.read_aux_fields(journal_end.last));
        let resumed = self.store.create_generation(config.shards).and_then(|(next, segments)| {
            self.store.truncate(&journal_end.ends, Some(next))?;
            Ok(self.resume_journal(Writer::new(segments, journal_end.last)))
        });
        Ok((dataset, Some(resumed)))
    }

    /// Starts a new journal from `base`, or from no data.
    fn begin(
        &mut self,
        config: &Config,
        base: Option<Base>,
    ) -> io::Result<(Arc<Writer>, JournalSize)> {
        let (generation, segments) = self.store.create_generation(config.shards)?;
        self.rebase(config, base, 0, Some(generation))?;
        Ok(self.resume_journal(Writer::new(segments, 0)))
    }

    fn resume_journal(&mut self, writer: Writer) -> (Arc<Writer>, JournalSize) {
        self.store.remove_unlisted();
        let writer = self.current.insert(Arc::new(writer)).clone();
        (writer, JournalSize::measure(&self.store, None))
    }
}

fn choose_origin(
    config: &Config,
    store: Option<&Store>,
    has_snapshot: bool,
) -> Result<Origin, String> {
    let (snapshot, directory) = (&config.dbfilename, &config.appenddirname);
    let is_by_default = !config.is_given("appendonly");
    let aof = files::stock_aof_files(config).map_err(|corruption| corruption.to_string())?;
    if let Some((store, segment)) = store.zip(store.and_then(Store::orphan)) {
        let manifest = store.disk.describe(&store.manifest_name());
        return Err(format!(
            "{manifest} is missing, yet {segment} holds writes. Restore it, or move {directory} away"
        ));
    }
    // A journal whose first enabling was interrupted holds nothing.
    let manifest = store.and_then(|store| {
        store.manifest().filter(|manifest| !manifest.retired || !store.data_files().is_empty())
    });
    let Some(manifest) = manifest else {
        return match (aof.is_empty(), has_snapshot) {
            (false, true) if is_by_default => Err(format!(
                "there are both {snapshot} and Redis's append-only file, and `appendonly` is not set. \
                 Give `appendonly yes` to load the append-only file, or `appendonly no` to load {snapshot}"
            )),
            (false, _) => Ok(Origin::RedisAof(aof)),
            (true, true) => Ok(Origin::Snapshot),
            (true, false) => Ok(Origin::Nothing),
        };
    };
    let is_foreign =
        |fingerprint: Option<u64>| fingerprint.is_some_and(|f| !manifest.covers.contains(&f));
    if is_foreign(files::fingerprint_all(&aof)) {
        return Err(format!(
            "Redis's append-only file ({}) has changed since the journal began. Move it away to load \
             the journal, or move {directory}/*.rutile.* away to load it",
            aof[0].display()
        ));
    }
    if !is_foreign(files::fingerprint(&files::snapshot_path(config))) {
        Ok(Origin::Journal)
    } else if !is_by_default {
        log::warn!("Ignoring {snapshot}, which the journal did not make, because appendonly is on");
        Ok(Origin::Journal)
    } else if manifest.retired {
        Ok(Origin::Snapshot)
    } else {
        Err(format!(
            "{snapshot} is not a snapshot of the journal in {directory}, and `appendonly` is not set. \
             To load {snapshot}, move {directory} away or give `appendonly no`. \
             To load the journal, move {snapshot} away or give `appendonly yes`"
        ))
    }
}

pub(super) fn load_snapshot(
    shared: &ServerHandle,
    file: Arc<dyn File>,
    expired_by_ms: i64,
    progress: &AtomicU64,
) -> io::Result<Dataset> {
    let routing = shared.routing();
    let name = &files::snapshot_path(&routing.config).display().to_string();
    let source = Source { bytes: Cursor::new(file, 0).buffered(), name, expired_by_ms, progress };
    Ok(Dataset::load(shared, source).map_err(io::Error::other)?.0)
}

fn load_stock_aof(
    shared: &Arc<ServerHandle>,
    paths: &[PathBuf],
    progress: &AtomicU64,
) -> io::Result<Dataset> {
    let config = shared.routing().config.clone();
    let may_truncate = |bytes, is_torn| {
        (is_torn && config.aof_load_truncated) || bytes <= config.aof_load_corrupt_tail_max_size
    };
    let (mut dataset, cut) = replay::replay_redis_aof(shared, paths, progress, may_truncate)
        .map_err(io::Error::other)?;
    cut.inspect(|corruption| log::warn!("Leaving out a torn tail: {corruption}"));
    log::info!("Loaded Redis's append-only file, which is left as it is and no longer written to");
    // The auxiliary fields in its base are older than its commands.
    dataset.aux.clear();
    Ok(dataset)
}

/// Decides whether the journal may be truncated at `journal_end`, and logs what that discards.
fn accept(config: &Config, journal_end: &JournalEnd) -> io::Result<()> {
    let lost_bytes: u64 = journal_end.tails.iter().map(|tail| tail.bytes).sum();
    let is_tolerated = (1..=config.aof_load_corrupt_tail_max_size).contains(&lost_bytes);
    let torn = journal_end.tails.iter().find(|tail| tail.torn && !config.aof_load_truncated);
    let torn = torn.map(|tail| {
        Corruption::new(&tail.file, tail.offset, "a torn tail, and aof-load-truncated is off")
    });
    if let Some(corruption) = journal_end.corruption.clone().or(torn).filter(|_| !is_tolerated) {
        let remedy =
            format!("`rutile check --fix {}` keeps what comes before it", config.appenddirname);
        return Err(io::Error::other(format!("{corruption}. Restore a backup, or else {remedy}")));
    }
    for tail in &journal_end.tails {
        log::warn!(
            "Cutting a torn tail of {} bytes from {} at offset {}",
            tail.bytes,
            tail.file,
            tail.offset
        );
    }
    Ok(())
}
