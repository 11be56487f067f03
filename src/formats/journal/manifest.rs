//! The manifest: a few lines of text that list the journal's files.

use std::fmt::Write;

use crc_fast::crc32_iscsi;

use super::MAX_SHARDS;
use crate::formats::error::{Error, Result, ensure};

const TITLE: &str = "rutile-journal";
const FORMAT_VERSION: &str = "1";
const UNREADABLE: Error = Error::Malformed("the manifest has a line that cannot be read");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The data before the first batch. None means no data.
    pub base: Option<Base>,
    /// The number of the last batch that the base includes.
    pub after: u64,
    pub generations: Vec<Generation>,
    /// Fingerprints of the snapshots and Redis AOF files that hold nothing newer than the journal.
    pub covers: Vec<u64>,
    /// The journal was disabled, so it lacks later writes.
    pub retired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base {
    pub id: u64,
    /// Keys in the file that had expired by this time were never loaded.
    pub expired_by_ms: u64,
}

/// A set of segments, one for each shard, that were started together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    pub id: u64,
    pub shards: usize,
    pub salt: u64,
    pub boot_id: u64,
    /// The last batch that recovery accepted. Any later record in the segments is ignored.
    pub last: Option<u64>,
}

impl Generation {
    pub fn segment_key(&self, shard: usize) -> u64 {
        self.salt ^ (shard as u64) << 56
    }
}

impl Manifest {
    /// Makes the journal consist of `base`, which holds the batches up to `after`, followed by
    /// `generation`.
    pub fn rebase(&mut self, base: Option<Base>, after: u64, generation: Option<Generation>) {
        (self.base, self.after, self.generations) = (base, after, Vec::from_iter(generation));
    }

    pub fn to_text(&self) -> String {
        let mut lines = vec![format!("{TITLE} {FORMAT_VERSION}"), format!("after {}", self.after)];
        if let Some(Base { id, expired_by_ms }) = self.base {
            lines.push(format!("base {id} expired-by {expired_by_ms}"));
        }
        for Generation { id, shards, salt, boot_id, last } in &self.generations {
            let last = last.map_or("open".to_owned(), |last| last.to_string());
            lines.push(format!(
                "generation {id} shards {shards} salt {salt} boot {boot_id} last {last}"
            ));
        }
        lines.extend(self.covers.iter().map(|fingerprint| format!("covers {fingerprint}")));
        lines.extend(self.retired.then(|| "retired".to_owned()));
        Manifest::with_checksum(lines.join("\n"))
    }

    pub fn with_checksum(mut text: String) -> String {
        let _ = write!(text, "\nchecksum {}\n", crc32_iscsi(text.as_bytes()));
        text
    }

    pub fn parse(bytes: &[u8]) -> Result<Manifest> {
        let text = str::from_utf8(bytes).map_err(|_| UNREADABLE)?;
        match text.lines().next().and_then(|line| line.split_once(' ')) {
            Some((TITLE, FORMAT_VERSION)) => {}
            Some((TITLE, version)) => {
                let problem = format!("journal format {version:.20?} needs a newer release");
                return Err(Error::Unsupported(problem));
            }
            _ => return Err(Error::Malformed("not a journal manifest")),
        }
        let (body, checksum) = text.rsplit_once("\nchecksum ").ok_or(Error::Truncated)?;
        let intact = checksum.trim_end().parse() == Ok(crc32_iscsi(body.as_bytes()));
        ensure(intact, "the manifest's checksum is wrong")?;
        let mut manifest = Manifest::default();
        body.lines().skip(1).try_for_each(|line| manifest.parse_line(line))?;
        Ok(manifest)
    }

    fn parse_line(&mut self, line: &str) -> Result<()> {
        let number = |word: &str| word.parse::<u64>().map_err(|_| UNREADABLE);
        // Counters are limited so that incrementing them cannot overflow.
        let counter = |word| number(word).ok().filter(|&n| n < 1 << 62).ok_or(UNREADABLE);
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["after", after] => self.after = counter(after)?,
            ["base", id, "expired-by", time] => {
                self.base = Some(Base { id: counter(id)?, expired_by_ms: counter(time)? });
            }
            ["generation", id, "shards", shards, "salt", salt, "boot", boot, "last", last] => {
                let shards = number(shards)? as usize;
                ensure((1..=MAX_SHARDS).contains(&shards), "the shard count is out of range")?;
                let last = (last != "open").then(|| counter(last)).transpose()?;
                let (id, salt, boot_id) = (counter(id)?, number(salt)?, number(boot)?);
                self.generations.push(Generation { id, shards, salt, boot_id, last });
            }
            ["covers", fingerprint] => self.covers.push(number(fingerprint)?),
            ["retired"] => self.retired = true,
            _ => return Err(UNREADABLE),
        }
        Ok(())
    }
}
