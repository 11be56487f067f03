//! Rebuilds a dataset from a journal, or from stock Redis's AOF, by running its commands again.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::load::{Dataset, Source};
use super::replay_dispatcher::{self, ReplayDispatcher};
use super::replay_worker::{CommandChunk, ReplayWorker};
use crate::db::ServerHandle;
use crate::formats::disk::{Cursor, File};
use crate::formats::journal::{self, JournalEnd, Part, Store};
use crate::formats::redis_aof::{self, Runs};
use crate::formats::{Corruption, Error};

type Result<T> = std::result::Result<T, Corruption>;

/// Loads the base and replays the records after it. The caller decides whether the journal's end is
/// acceptable.
pub fn replay_journal(
    shared: &Arc<ServerHandle>,
    store: &Store,
    progress: &AtomicU64,
) -> Result<(Dataset, JournalEnd)> {
    let mut dataset = match store.manifest().and_then(|manifest| manifest.base) {
        Some(base) => {
            let file_name = store.base_name(base.id);
            let name = &store.disk.describe(&file_name);
            let file =
                store.disk.open(&file_name).map_err(|error| Corruption::new(name, 0, error))?;
            let (bytes, expired_by_ms) =
                (Cursor::new(file, 0).buffered(), base.expired_by_ms as i64);
            Dataset::load(shared, Source { bytes, name, expired_by_ms, progress })?.0
        }
        None => Dataset::empty(&shared.routing()),
    };
    dataset.install_functions(shared, &store.manifest_name())?;
    let journal_end = replay_dispatcher::replay(shared, &mut dataset.store, |dispatcher| {
        journal::read(store, &mut |Part { shard, commands, file, offset }| {
            progress.fetch_add(commands.len() as u64, Relaxed);
            let chunk = CommandChunk { bytes: commands, db: 0, file, offset };
            match shard {
                _ if shared.shard_count == 1 => dispatcher.dispatch_to(0, chunk),
                Some((shard, count)) if count == shared.shard_count => {
                    dispatcher.dispatch_to(shard, chunk)
                }
                _ => dispatcher.dispatch(chunk).map(drop),
            }
        })
    })?;
    Ok((dataset, journal_end))
}

/// Loads the files of Redis's AOF. `may_truncate` gets the length of an unreadable tail and whether
/// it is merely incomplete. Returns where the last file was truncated, if it was.
pub fn replay_redis_aof(
    shared: &Arc<ServerHandle>,
    paths: &[PathBuf],
    progress: &AtomicU64,
    may_truncate: impl Fn(u64, bool) -> bool,
) -> Result<(Dataset, Option<Corruption>)> {
    let mut files = paths.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
    let mut dataset = Dataset::empty(&shared.routing());
    if let Some(AofFile { name, bytes, offset, .. }) = files.first_mut()
        && redis_aof::starts_with_rdb(bytes).map_err(|error| Corruption::new(&name, 0, error))?
    {
        let source = Source { bytes, name, expired_by_ms: 0, progress };
        (dataset, *offset) = Dataset::load(shared, source)?;
        dataset.install_functions(shared, name)?;
    }
    let cut = replay_dispatcher::replay(shared, &mut dataset.store, |dispatcher| {
        let Some(last) = files.pop() else { return Ok(None) };
        files.into_iter().try_for_each(|file| {
            file.dispatch_commands(dispatcher, progress, |_, _| false).map(drop)
        })?;
        last.dispatch_commands(dispatcher, progress, may_truncate)
    })?;
    Ok((dataset, cut))
}

struct AofFile<R> {
    name: String,
    size: u64,
    /// The unread bytes, and their offset in the file.
    bytes: R,
    offset: u64,
}

fn open(path: &Path) -> Result<AofFile<impl BufRead + use<>>> {
    let file_name = path.file_name().unwrap_or_default().display();
    let failed = |error| {
        Corruption::new(path.display(), 0, format!("{file_name} cannot be opened: {error}"))
    };
    let file: Arc<dyn File> = Arc::new(std::fs::File::open(path).map_err(failed)?);
    let (name, size) = (path.display().to_string(), file.size().map_err(failed)?);
    Ok(AofFile { name, size, bytes: Cursor::new(file, 0).buffered(), offset: 0 })
}

impl<R: BufRead> AofFile<R> {
    fn dispatch_commands(
        self,
        dispatcher: &mut ReplayDispatcher,
        progress: &AtomicU64,
        may_truncate: impl Fn(u64, bool) -> bool,
    ) -> Result<Option<Corruption>> {
        let (mut runs, mut db, mut offset) = (Runs::new(self.bytes), 0, self.offset);
        let error = loop {
            match runs.next_run() {
                Ok(Some(bytes)) => {
                    db = dispatcher.dispatch(CommandChunk {
                        bytes,
                        db,
                        file: &self.name,
                        offset,
                    })?;
                    progress.fetch_add(bytes.len() as u64, Relaxed);
                    offset += bytes.len() as u64;
                }
                Ok(None) => return Ok(None),
                Err(Error::Io(error)) => return Err(Corruption::new(self.name, offset, error)),
                Err(error) => break error,
            }
        };
        let is_torn = matches!(error, Error::Truncated);
        let problem = if is_torn { "Unexpected end of file" } else { "Bad file format" };
        let corruption =
            Corruption::new(self.name, offset, format!("{problem} reading the append only file"));
        if may_truncate(self.size.saturating_sub(offset), is_torn) {
            Ok(Some(corruption))
        } else {
            Err(corruption)
        }
    }
}

impl Dataset {
    /// Runs one RESP command that has not been journalled yet.
    pub(super) fn apply(
        &mut self,
        shared: &Arc<ServerHandle>,
        db: u32,
        bytes: &[u8],
    ) -> Result<()> {
        let chunk = CommandChunk { bytes, db, file: "the running batch", offset: 0 };
        ReplayWorker::new(shared).run(self.store.lock_all(), [chunk])
    }
}
