//! File operations that some file systems support only in part.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use libc::{EBADF, EINVAL, ENOLCK, ENOSYS, EOPNOTSUPP};

/// Makes the names in `directory` durable. Succeeds on a file system that cannot sync a directory.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory)?.sync_all() {
        Err(error) if matches!(error.raw_os_error(), Some(EINVAL | EBADF | EOPNOTSUPP)) => Ok(()),
        result => result,
    }
}

/// Takes an exclusive lock on `file` without waiting. Succeeds on a file system that has no locks.
pub fn try_lock(file: &File) -> Result<(), TryLockError> {
    match file.try_lock() {
        Err(TryLockError::Error(error))
            if matches!(error.raw_os_error(), Some(ENOLCK | ENOSYS | EOPNOTSUPP)) =>
        {
            log::warn!("Cannot lock files here ({error}): a second server will not be detected");
            Ok(())
        }
        result => result,
    }
}

/// Replaces the contents of the text file at `path` durably, keeping its permissions and any
/// symbolic link to it. A new file is readable by its owner only.
///
/// The replacement is atomic unless the file is a mount point or its directory is read-only. Such a
/// file cannot be renamed over, so it is overwritten in place.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    match replace_by_rename(&path, contents) {
        Err(error)
            if matches!(
                error.kind(),
                ResourceBusy | CrossesDevices | PermissionDenied | ReadOnlyFilesystem
            ) =>
        {
            overwrite_in_place(&path, contents).or(Err(error))
        }
        result => result,
    }
}

fn replace_by_rename(path: &Path, contents: &[u8]) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    if let Ok(old) = fs::metadata(path) {
        let new = file.as_file().metadata()?;
        // Sandboxes for unprivileged services kill a process that calls `fchown`.
        if new.uid() == 0 && (old.uid(), old.gid()) != (new.uid(), new.gid()) {
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_directory(directory)
}

/// Pads `contents` with blank lines to the old length, so that a crash before the truncation
/// leaves no old line behind.
fn overwrite_in_place(path: &Path, contents: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let mut padded = contents.to_vec();
    padded.resize(contents.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.sync_all()?;
    file.set_len(contents.len() as u64)?;
    file.sync_all()
}
