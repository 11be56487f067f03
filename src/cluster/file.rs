//! `nodes.conf` on disk. It is replaced whole, and by one process only.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::machine::Unsaved;
use crate::util::fs::replace_file;

pub struct NodesFile {
    path: PathBuf,
    /// On a file of its own, since a lock would not outlive the replacement of its file.
    _lock: File,
}

impl NodesFile {
    /// Also returns the file's text, which is empty if there is none yet.
    pub fn open(name: &str) -> io::Result<(NodesFile, String)> {
        let explain = |error: io::Error| {
            io::Error::other(format!("Cannot use cluster config file {name}: {error}"))
        };
        let path = std::path::absolute(name).map_err(explain)?;
        let lock = File::create(path.with_added_extension("lock")).map_err(explain)?;
        crate::util::fs::try_lock(&lock).map_err(|error| match error {
            fs::TryLockError::WouldBlock => {
                explain(io::Error::other("it is already used by a different node"))
            }
            fs::TryLockError::Error(error) => explain(error),
        })?;
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(explain)?,
        };
        Ok((NodesFile { path, _lock: lock }, text))
    }

    /// Only a promise waits for the disk.
    pub fn write(&self, text: &str, unsaved: Unsaved) -> io::Result<()> {
        if unsaved == Unsaved::Promise {
            return replace_file(&self.path, text.as_bytes());
        }
        let draft = self.path.with_added_extension("tmp");
        fs::write(&draft, text)?;
        fs::rename(draft, &self.path)
    }
}
