//! Reads stock Redis's append-only files.
//!
//! Redis 7 and later list a base and increments in a manifest; earlier versions keep a single file.
//! Any of these files may start with an RDB. This server never writes them.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use super::error::{Corruption, Error, Result, ensure};
use crate::resp::request::{Limits, Parsed, Progress, parse};
use crate::util::number::parse_i64;
use crate::util::words;

const READ_BYTES: u64 = 1 << 20;
/// The limit on a manifest line, as in Redis.
const MAX_LINE_BYTES: usize = 1024;

/// Returns the files to load, in order; none if there is no AOF. `name` is the `appendfilename`
/// setting.
pub fn find(
    dir: &Path,
    aof_dir: &Path,
    name: &str,
) -> std::result::Result<Vec<PathBuf>, Corruption> {
    let manifest = aof_dir.join(format!("{name}.manifest"));
    let single = Some(dir.join(name)).filter(|single| single.is_file());
    let files = if manifest.exists() { files_in(&manifest)? } else { Vec::new() };
    // Redis's upgrade from a single file writes the manifest first, and moves the file after that.
    let is_unmoved = matches!(&files[..], [only] if *only == aof_dir.join(name) && !only.exists());
    Ok(single.filter(|_| files.is_empty() || is_unmoved).map_or(files, |single| vec![single]))
}

pub fn files_in(manifest: &Path) -> std::result::Result<Vec<PathBuf>, Corruption> {
    let corruption =
        |offset, error: Error| Corruption::new(manifest.display(), offset as u64, error);
    let text = std::fs::read(manifest).map_err(|error| corruption(0, error.into()))?;
    ensure(!text.is_empty(), "Found an empty AOF manifest")
        .map_err(|error| corruption(0, error))?;
    let (mut listing, mut offset) = (Listing::default(), 0);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if !line.starts_with(b"#") {
            listing.add(line).map_err(|error| corruption(offset, error))?;
        }
        offset += line.len();
    }
    let names = listing.base.into_iter().chain(listing.increments);
    Ok(names.map(|name| manifest.with_file_name(name)).collect())
}

#[derive(Default)]
struct Listing {
    base: Option<String>,
    increments: Vec<String>,
    last_sequence: i64,
}

impl Listing {
    /// Parses a `line` of word pairs, which include `file NAME`, `seq N` and `type b|i|h`.
    fn add(&mut self, line: &[u8]) -> Result<()> {
        const UNREADABLE: Error = Error::Malformed("Invalid AOF manifest file format");
        ensure(line.len() <= MAX_LINE_BYTES, "The AOF manifest file contains too long line")?;
        let words = words::split(line).ok_or(UNREADABLE)?;
        let (pairs, []) = words.as_chunks() else { return Err(UNREADABLE) };
        let value = |name: &[u8]| {
            let pair = pairs.iter().find(|[key, _]| key.eq_ignore_ascii_case(name));
            pair.map(|[_, value]| value).ok_or(UNREADABLE)
        };
        let name = String::from_utf8(value(b"file")?.clone()).map_err(|_| UNREADABLE)?;
        ensure(!name.contains('/'), "the manifest names a file outside its directory")?;
        let sequence = parse_i64(value(b"seq")?).ok_or(UNREADABLE)?;
        match value(b"type")?.first() {
            Some(b'b') => {
                ensure(self.base.replace(name).is_none(), "Found duplicate base file information")
            }
            Some(b'i') => {
                self.increments.push(name);
                let previous = std::mem::replace(&mut self.last_sequence, sequence);
                ensure(previous < sequence, "Found a non-monotonic sequence number")
            }
            Some(b'h') => Ok(()),
            _ => Err(Error::Malformed("Unknown AOF file type")),
        }
    }
}

pub fn starts_with_rdb(source: &mut impl BufRead) -> Result<bool> {
    let start = source.fill_buf()?;
    Ok(start.starts_with(b"REDIS") || start.starts_with(b"VALKEY"))
}

/// Splits the RESP part of a file into chunks of complete commands.
pub struct Runs<R> {
    source: R,
    buffer: Vec<u8>,
    /// The bytes at the front of the buffer that the last chunk consumed.
    taken: usize,
    scanned: usize,
    progress: Progress,
    in_transaction: bool,
}

impl<R: Read> Runs<R> {
    pub fn new(source: R) -> Self {
        let (buffer, progress) = (Vec::new(), Progress::default());
        Runs { source, buffer, taken: 0, scanned: 0, progress, in_transaction: false }
    }

    /// Returns the next chunk, which never ends inside a MULTI block, or `None` at the end.
    /// [`Error::Truncated`] means that the file ends inside a command or a block.
    pub fn next_run(&mut self) -> Result<Option<&[u8]>> {
        self.buffer.drain(..self.taken);
        self.scanned -= std::mem::take(&mut self.taken);
        loop {
            let scanned = self.scan();
            if self.taken > 0 {
                return Ok(Some(&self.buffer[..self.taken]));
            }
            scanned?;
            if self.source.by_ref().take(READ_BYTES).read_to_end(&mut self.buffer)? == 0 {
                return if self.buffer.is_empty() { Ok(None) } else { Err(Error::Truncated) };
            }
        }
    }

    fn scan(&mut self) -> Result<()> {
        let (mut rest, mut args) = (&self.buffer[self.scanned..], Vec::new());
        if !self.progress.resume(rest, Limits::NONE) {
            return Ok(());
        }
        loop {
            if let Some(progress) = next_command(&mut rest, &mut args)? {
                self.progress = progress;
                return Ok(());
            }
            let is = |name: &[u8]| args.first().is_some_and(|arg| arg.eq_ignore_ascii_case(name));
            self.in_transaction = is(b"multi") || self.in_transaction && !is(b"exec");
            (self.scanned, self.progress) = (self.buffer.len() - rest.len(), Progress::default());
            if !self.in_transaction {
                self.taken = self.scanned;
            }
        }
    }
}

/// Removes a command, or an annotation (which has no `args`), from the front of `bytes`. If it is
/// incomplete, returns the parser's progress.
pub fn next_command<'a>(
    bytes: &mut &'a [u8],
    args: &mut Vec<&'a [u8]>,
) -> Result<Option<Progress>> {
    const NOT_A_COMMAND: Error = Error::Malformed("expected a command");
    args.clear();
    let len = match bytes.first() {
        None => return Ok(Some(Progress::default())),
        Some(b'#') => match memchr::memchr(b'\n', bytes) {
            Some(end) => end + 1,
            None => return Ok(Some(Progress::default())),
        },
        Some(b'*') => match parse(bytes, args, Limits::NONE).map_err(|_| NOT_A_COMMAND)? {
            Parsed::Complete(len) => len,
            Parsed::Incomplete(progress) => return Ok(Some(progress)),
            Parsed::Inline(..) => return Err(NOT_A_COMMAND),
        },
        Some(_) => return Err(NOT_A_COMMAND),
    };
    *bytes = &bytes[len..];
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_file_yields_only_whole_commands_and_transactions() {
        let units = [
            "*2\r\n$3\r\nDEL\r\n$1\r\na\r\n",
            "#TS:17\r\n",
            "*1\r\n$5\r\nmulti\r\n*2\r\n$3\r\nDEL\r\n$1\r\nb\r\n*1\r\n$4\r\nEXEC\r\n",
        ];
        let file = units.concat();
        for len in 0..=file.len() {
            let ends = (0..=units.len()).map(|count| units[..count].concat().len());
            let whole = ends.filter(|&end| end <= len).max().unwrap();
            let mut runs = Runs::new(&file.as_bytes()[..len]);
            if whole > 0 {
                assert_eq!(runs.next_run().unwrap(), Some(&file.as_bytes()[..whole]));
            }
            match runs.next_run() {
                Ok(None) => assert_eq!(whole, len),
                Err(Error::Truncated) => assert!(whole < len),
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn a_manifest_that_redis_refuses_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        for text in [
            "",
            "file a seq 2 type i\nfile b seq 1 type i\n",
            "file a seq 1 type b\nfile b seq 2 type b\n",
            "file a type i\n",
            "file a seq 1 type i odd\n",
            "file a seq 1 type x\n",
        ] {
            std::fs::write(dir.path().join("x.manifest"), text).unwrap();
            assert!(find(dir.path(), dir.path(), "x").is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_that_an_upgrade_has_yet_to_move_is_found() {
        let (dir, aof_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(aof_dir.path().join("x.manifest"), "file x seq 1 type b\n").unwrap();
        for holder in [&dir, &aof_dir] {
            std::fs::write(holder.path().join("x"), "").unwrap();
            assert_eq!(find(dir.path(), aof_dir.path(), "x").unwrap(), [holder.path().join("x")]);
        }
    }

    #[test]
    fn a_manifest_lists_the_base_first_and_no_history() {
        let dir = tempfile::tempdir().unwrap();
        let text =
            "file old seq 1 type h\nfile \"a b\" seq 2 type i startoffset 5\nfile c seq 2 type b\n";
        std::fs::write(dir.path().join("x.manifest"), text).unwrap();
        assert_eq!(
            find(dir.path(), dir.path(), "x").unwrap(),
            ["c", "a b"].map(|n| dir.path().join(n))
        );
    }
}
