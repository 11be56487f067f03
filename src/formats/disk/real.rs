//! A directory of the real file system.

use std::fs;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use super::{Cursor, Disk, File, Fill, direct};
use crate::util::fs::{sync_directory, try_lock};

pub struct Directory {
    path: PathBuf,
}

/// An exclusive file lock, held until it is dropped or its process exits.
pub struct Lock {
    _file: fs::File,
}

impl Directory {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Directory { path: if path.as_os_str().is_empty() { ".".into() } else { path } }
    }

    /// Creates the directory, durably, unless it exists.
    pub fn create_if_missing(&self) -> io::Result<()> {
        match fs::create_dir(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Directory::at(self.path.parent().unwrap_or(Path::new("/"))).sync_directory(),
        }
    }

    /// Locks the file `name`, creating it if necessary. Fails immediately if another process holds
    /// the lock.
    pub fn lock(&self, name: &str) -> io::Result<Lock> {
        let file = fs::File::options().create(true).append(true).open(self.path.join(name))?;
        match try_lock(&file) {
            Ok(()) => Ok(Lock { _file: file }),
            Err(fs::TryLockError::Error(error)) => Err(error),
            Err(fs::TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::ResourceBusy, "in use by another process"))
            }
        }
    }
}

impl Disk for Directory {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(true).create(true).truncate(true);
        Ok(Arc::new(options.open(self.path.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_directory(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn boot_id(&self) -> u64 {
        fs::read("/proc/sys/kernel/random/boot_id").map_or(0, |id| crc_fast::crc64_nvme(&id))
    }

    fn describe(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn fill(&self, name: &str, file: &Arc<dyn File>, fill: Fill) -> io::Result<()> {
        match direct::Writer::open(&self.path.join(name), Arc::clone(file)) {
            Ok(mut writer) => fill(&mut writer).and_then(|()| writer.finish()),
            Err(error) => {
                log::debug!("Writing {name} through the page cache: no direct I/O ({error})");
                fill(&mut Cursor::new(file.clone(), 0))
            }
        }
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_cache(&self, end: u64) {
        let _ = fadvise(self, 0, NonZero::new(end), Advice::DontNeed);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{TempFile, read_all};
    use super::*;

    #[test]
    fn a_filled_file_holds_exactly_what_was_written() {
        let temp = tempfile::tempdir().unwrap();
        let disk = Directory::at(temp.path());
        for len in [0, 5, 1 << 20, (3 << 20) + 4097] {
            let mut bytes = vec![0; len];
            fastrand::Rng::with_seed(7).fill(&mut bytes);
            let temp_file = TempFile::create(&disk, "draft").unwrap();
            temp_file
                .fill(&mut |out| bytes.chunks(70_001).try_for_each(|c| out.write_all(c)))
                .unwrap();
            temp_file.publish("file").unwrap();
            assert!(read_all(disk.open("file").unwrap()).unwrap() == bytes);
            assert_eq!(disk.list().unwrap(), ["file"]);
        }
    }

    #[test]
    fn a_lock_has_one_holder() {
        let temp = tempfile::tempdir().unwrap();
        let disk = Directory::at(temp.path());
        let _held = disk.lock("lock").unwrap();
        assert_eq!(disk.lock("lock").err().unwrap().kind(), io::ErrorKind::ResourceBusy);
    }
}
