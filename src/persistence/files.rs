//! The snapshot file, the journal's directory, and the fingerprints that relate them.
//!
//! The manifest lists the snapshots that the journal covers: those that this server loaded or saved
//! while it kept the journal. Start-up can then detect that the snapshot has been replaced.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc_fast::crc64_nvme;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::job::CancelFlag;
use super::snapshot::{Complete, write_temp_file};
use crate::config::Config;
use crate::formats::disk::{Cursor, Directory, Disk, File, Lock, TempFile};
use crate::formats::journal::{Base, Generation, Store, Writer};
use crate::formats::{Corruption, redis_aof};

/// The manifest has one fingerprint for each `dbfilename` that has been saved to.
const MAX_COVERED_FILES: usize = 64;
const COPY_BUFFER_BYTES: usize = 256 << 10;

/// The journal's directory, once it has been opened and locked.
///
/// A thread that holds this lock must not wait for a shard, because a command may be waiting for
/// the lock.
#[derive(Default)]
pub struct Files(Mutex<Option<Journal>>);

pub struct Journal {
    pub store: Store,
    /// Set while the manifest and this writer together contain every write.
    pub current: Option<Arc<Writer>>,
    _lock: Lock,
}

impl Files {
    pub fn open(&self, config: &Config) -> io::Result<MappedMutexGuard<'_, Journal>> {
        let mut guard = self.0.lock();
        let journal = match guard.take() {
            Some(journal) => journal,
            None => Journal::open(&config.dir.join(&config.appenddirname), &config.appendfilename)?,
        };
        Ok(MutexGuard::map(guard, |slot| slot.insert(journal)))
    }

    pub fn get_if_open(&self) -> Option<MappedMutexGuard<'_, Journal>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut).ok()
    }

    /// Replaces the snapshot file with the output of `write`, atomically and durably.
    pub fn save_snapshot(
        &self,
        config: &Config,
        temp_name: &str,
        cancel: &CancelFlag,
        write: impl FnMut(&mut dyn Write) -> io::Result<Complete>,
    ) -> io::Result<()> {
        let (disk, path) = (Directory::at(&config.dir), snapshot_path(config));
        let temp_file = TempFile::create(&disk, temp_name)?;
        write_temp_file(&temp_file, write)?;
        temp_file.file.sync()?;
        let (old, new) = (fingerprint(&path), fingerprint(&config.dir.join(temp_name)));
        let mut guard = self.0.lock();
        cancel.check()?;
        // Start-up prefers the journal, so it must be at least as durable as this snapshot.
        let is_synced =
            |journal: &&mut Journal| journal.current.as_ref().is_some_and(|w| w.sync(0).is_ok());
        let mut store = guard
            .as_mut()
            .filter(is_synced)
            .filter(|_| old != new)
            .map(|journal| &mut journal.store);
        let mut edit_covered = |edit: &dyn Fn(&mut Vec<u64>)| {
            if let Some(Err(error)) =
                store.as_mut().map(|store| store.update(|m| edit(&mut m.covers)))
            {
                log::warn!("Cannot note the new snapshot in the journal's manifest: {error}");
            }
        };
        edit_covered(&|covers| covers.extend(new));
        temp_file.publish(&config.dbfilename)?;
        edit_covered(&|covers| {
            covers.retain(|&fingerprint| Some(fingerprint) != old);
            covers.drain(..covers.len().saturating_sub(MAX_COVERED_FILES));
        });
        Ok(())
    }
}

impl Journal {
    pub fn open(path: &Path, stem: &str) -> io::Result<Journal> {
        let directory = Directory::at(path);
        let lock =
            directory.create_if_missing().and_then(|()| directory.lock(&Store::lock_name(stem)));
        let lock = lock.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        })?;
        let store = Store::open(Arc::new(directory), stem).map_err(io::Error::other)?;
        Ok(Journal { store, current: None, _lock: lock })
    }

    /// Commits a new base; see [`crate::formats::journal::Manifest::rebase`].
    pub fn rebase(
        &mut self,
        config: &Config,
        base: Option<Base>,
        after: u64,
        generation: Option<Generation>,
    ) -> io::Result<()> {
        // A new journal holds the data in memory, which are newer than any file.
        let covers = self.current.is_none().then(|| {
            let aof = stock_aof_files(config).ok().and_then(|files| fingerprint_all(&files));
            fingerprint(&snapshot_path(config)).into_iter().chain(aof).collect()
        });
        self.store.update(|manifest| {
            manifest.rebase(base, after, generation);
            manifest.retired = !config.appendonly;
            manifest.covers = covers.unwrap_or_else(|| manifest.covers.clone());
        })
    }
}

/// Writes the base file with this `id`. It takes effect once a manifest lists it.
pub struct BaseFile {
    id: u64,
    disk: Arc<dyn Disk>,
    name: String,
    temp_name: String,
}

impl BaseFile {
    pub fn new(store: &Store, id: u64) -> Self {
        BaseFile {
            id,
            disk: store.disk.clone(),
            name: store.base_name(id),
            temp_name: store.temp_name(id),
        }
    }

    pub fn write(
        &self,
        write: impl FnMut(&mut dyn Write) -> io::Result<Complete>,
    ) -> io::Result<Base> {
        let temp_file = TempFile::create(&*self.disk, &self.temp_name)?;
        write_temp_file(&temp_file, write)?;
        temp_file.publish(&self.name).map(|()| Base { id: self.id, expired_by_ms: 0 })
    }

    /// Copies `original` as the base. A hard link would let an in-place overwrite of the original
    /// change the base.
    pub fn copy(&self, original: &Arc<dyn File>, expired_by_ms: u64) -> io::Result<Base> {
        let temp_file = TempFile::create(&*self.disk, &self.temp_name)?;
        temp_file.fill(&mut |sink| {
            // The loader reads the same file, and drops it from the page cache.
            let bytes = Cursor::new(original.clone(), 0);
            io::copy(&mut io::BufReader::with_capacity(COPY_BUFFER_BYTES, bytes), sink).map(drop)
        })?;
        temp_file.publish(&self.name).map(|()| Base { id: self.id, expired_by_ms })
    }

    pub fn remove(&self) {
        let _ = self.disk.remove(&self.name);
    }
}

pub fn snapshot_path(config: &Config) -> PathBuf {
    config.dir.join(&config.dbfilename)
}

pub fn stock_aof_files(config: &Config) -> Result<Vec<PathBuf>, Corruption> {
    redis_aof::find(&config.dir, &config.dir.join(&config.appenddirname), &config.appendfilename)
}

/// Hashes the file's size and its first and last 4 KB, which in an RDB include its time and
/// checksum.
pub fn fingerprint(path: &Path) -> Option<u64> {
    const END_BYTES: u64 = 4096;
    let file: Arc<dyn File> = Arc::new(std::fs::File::open(path).ok()?);
    let size = file.size().ok()?;
    let mut sample = size.to_le_bytes().to_vec();
    for offset in [0, size.saturating_sub(END_BYTES)] {
        Cursor::new(file.clone(), offset).take(END_BYTES).read_to_end(&mut sample).ok()?;
    }
    Some(crc64_nvme(&sample))
}

pub fn fingerprint_all(paths: &[PathBuf]) -> Option<u64> {
    paths.iter().filter_map(|path| fingerprint(path)).reduce(|all, next| all.rotate_left(1) ^ next)
}
