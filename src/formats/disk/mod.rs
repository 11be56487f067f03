//! One directory of files, behind a trait so that tests can simulate power loss.
//!
//! Nothing is durable until it is synced: a file's bytes by [`File::sync`], and its directory entry
//! (creation, renaming, removal) by [`Disk::sync_directory`].

mod direct;
mod real;
#[cfg(test)]
pub mod simulated;
mod sync_pool;

use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;

pub use real::{Directory, Lock};
pub use sync_pool::SyncPool;

const READ_BUFFER_BYTES: usize = 256 << 10;
/// The largest unit in which the kernel caches a file.
const UNCACHED_STEP_BYTES: u64 = 2 << 20;

pub trait Disk: Send + Sync {
    /// Creates an empty file, replacing any file called `name`.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    fn sync_directory(&self) -> io::Result<()>;

    /// Returns an id that changes whenever unsynced writes may have been lost, or zero if that is
    /// unknown.
    fn boot_id(&self) -> u64;

    /// Returns the path of `name`, for error messages.
    fn describe(&self, name: &str) -> String;

    /// Calls `fill` to write the whole of `file`, which has just been created as `name`.
    fn fill(&self, _name: &str, file: &Arc<dyn File>, fill: Fill) -> io::Result<()> {
        fill(&mut Cursor::new(file.clone(), 0))
    }
}

pub type Fill<'a> = &'a mut dyn FnMut(&mut dyn Write) -> io::Result<()>;

pub trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes all of `bytes`. After a failure, any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// After a failure, unsynced bytes may be lost even though a later call succeeds.
    fn sync(&self) -> io::Result<()>;

    /// Advises that the bytes before `end` need not stay in the page cache.
    fn drop_cache(&self, _end: u64) {}
}

/// Tracks how much of a file has been dropped from the page cache behind its reader or writer. A
/// large file would otherwise take as much memory as its data.
#[derive(Default)]
pub struct CacheEvictor {
    uncached_bytes: u64,
}

impl CacheEvictor {
    /// Returns the new `end` for [`File::drop_cache`], if reaching `offset` has advanced it.
    pub fn advance(&mut self, offset: u64) -> Option<u64> {
        let end = offset - offset % UNCACHED_STEP_BYTES;
        (end > std::mem::replace(&mut self.uncached_bytes, end)).then_some(end)
    }
}

/// Reads a file once, sequentially, and drops it from the page cache.
pub struct UncachedWriter(Cursor, CacheEvictor);

impl Read for UncachedWriter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.advance(self.0.offset).inspect(|&end| self.0.file.drop_cache(end));
        self.0.read(buffer)
    }
}

/// Reads or writes a file sequentially.
pub struct Cursor {
    file: Arc<dyn File>,
    offset: u64,
}

impl Cursor {
    pub fn new(file: Arc<dyn File>, offset: u64) -> Self {
        Cursor { file, offset }
    }

    pub fn buffered(self) -> BufReader<UncachedWriter> {
        BufReader::with_capacity(READ_BUFFER_BYTES, UncachedWriter(self, CacheEvictor::default()))
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(buffer, self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl Write for Cursor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.offset)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Opens `name`, or returns `None` if it does not exist.
pub fn open_if_present(disk: &dyn Disk, name: &str) -> io::Result<Option<Arc<dyn File>>> {
    match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn read_all(file: Arc<dyn File>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Cursor::new(file, 0).read_to_end(&mut bytes).map(|_| bytes)
}

/// A file being written under a temporary name. Dropping it removes it.
pub struct TempFile<'a> {
    disk: &'a dyn Disk,
    name: &'a str,
    pub file: Arc<dyn File>,
}

impl<'a> TempFile<'a> {
    pub fn create(disk: &'a dyn Disk, name: &'a str) -> io::Result<Self> {
        Ok(TempFile { disk, name, file: disk.create(name)? })
    }

    pub fn fill(&self, fill: Fill) -> io::Result<()> {
        self.disk.fill(self.name, &self.file, fill)
    }

    /// Renames the file to `name`, atomically and durably. After a failure, `name` has either its
    /// old contents or the complete new ones.
    pub fn publish(self, name: &str) -> io::Result<()> {
        self.file.sync()?;
        self.disk.rename(self.name, name)?;
        self.disk.sync_directory()
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        // This fails harmlessly once the file has been renamed.
        let _ = self.disk.remove(self.name);
    }
}
