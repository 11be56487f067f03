//! The journal's files, and the operations that change which of them are current.
//!
//! Every change is one atomic replacement of the manifest. A file is durable before a manifest
//! lists it, and is removed only after a manifest without it is durable. No file is edited or
//! truncated.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::manifest::{Generation, Manifest};
use super::record::PREAMBLE_BYTES;
use super::writer::Segment;
use crate::formats::disk::{Disk, TempFile, open_if_present, read_all};
use crate::formats::error::Corruption;

pub struct Store {
    pub disk: Arc<dyn Disk>,
    /// The prefix of every file name.
    prefix: String,
    manifest: Option<Manifest>,
    last_id: u64,
}

impl Store {
    pub const MANIFEST_SUFFIX: &str = ".rutile.manifest";

    pub fn lock_name(stem: &str) -> String {
        format!("{stem}.rutile.lock")
    }

    /// Reads the manifest, if there is one. `stem` is the `appendfilename` setting.
    pub fn open(disk: Arc<dyn Disk>, stem: &str) -> Result<Store, Corruption> {
        let mut store =
            Store { disk, prefix: format!("{stem}.rutile."), manifest: None, last_id: 0 };
        let name = store.manifest_name();
        let described = store.disk.describe(&name);
        let failed = |error: &dyn std::error::Error| Corruption::new(&described, 0, error);
        let names = store.disk.list().map_err(|error| failed(&error))?;
        store.last_id = names.iter().filter_map(|name| store.id_of(name)).max().unwrap_or(0);
        let text = open_if_present(&*store.disk, &name).and_then(|f| f.map(read_all).transpose());
        if let Some(text) = text.map_err(|error| failed(&error))? {
            store.manifest = Some(Manifest::parse(&text).map_err(|error| failed(&error))?);
        }
        Ok(store)
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    pub fn manifest_name(&self) -> String {
        format!("{}manifest", self.prefix)
    }

    pub fn base_name(&self, id: u64) -> String {
        format!("{}{id}.rdb", self.prefix)
    }

    pub fn segment_name(&self, id: u64, shard: usize) -> String {
        format!("{}{id}.{shard}.log", self.prefix)
    }

    /// Returns the temporary name of a base that is being written.
    pub fn temp_name(&self, id: u64) -> String {
        format!("{}{id}.tmp", self.prefix)
    }

    fn id_of(&self, name: &str) -> Option<u64> {
        let (id, _) = name.strip_prefix(&self.prefix)?.split_once('.')?;
        id.parse().ok().filter(|&id| id < 1 << 62)
    }

    /// Returns the names of the base and segments that the manifest lists.
    pub fn data_files(&self) -> Vec<String> {
        let Some(manifest) = &self.manifest else { return Vec::new() };
        let segments = manifest.generations.iter().flat_map(|generation| {
            (0..generation.shards).map(|shard| self.segment_name(generation.id, shard))
        });
        manifest.base.iter().map(|base| self.base_name(base.id)).chain(segments).collect()
    }

    /// Returns the total size of [`Store::data_files`].
    pub fn size(&self) -> u64 {
        let size = |name: &String| self.disk.open(name).and_then(|file| file.size()).unwrap_or(0);
        self.data_files().iter().map(size).sum()
    }

    /// Returns an unused id for a base or a generation.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Returns the name of a segment that has records, if there is no manifest.
    pub fn orphan(&self) -> Option<String> {
        let has_records = |name: &String| {
            let size = self.disk.open(name).and_then(|file| file.size());
            size.is_ok_and(|size| size > PREAMBLE_BYTES as u64)
        };
        let names = self.disk.list().ok().filter(|_| self.manifest.is_none())?;
        names
            .into_iter()
            .filter(|n| self.id_of(n).is_some() && n.ends_with(".log"))
            .find(has_records)
    }

    /// Creates the segments of a generation that no manifest lists yet.
    pub fn create_generation(&mut self, shards: usize) -> io::Result<(Generation, Vec<Segment>)> {
        let (id, boot_id) = (self.new_id(), self.disk.boot_id());
        let salt = ahash::RandomState::new().hash_one(id);
        let generation = Generation { id, shards, salt, boot_id, last: None };
        let create = |shard| {
            let file = self.disk.create(&self.segment_name(id, shard))?;
            Segment::begin(file, generation.segment_key(shard))
        };
        let segments = (0..shards).map(create).collect::<io::Result<_>>();
        let segments = segments.and_then(|segments| self.disk.sync_directory().map(|()| segments));
        Ok((generation, segments.inspect_err(|_| self.discard(&generation))?))
    }

    /// Removes the segments of a generation that no manifest has ever listed.
    pub fn discard(&self, generation: &Generation) {
        for shard in 0..generation.shards {
            let _ = self.disk.remove(&self.segment_name(generation.id, shard));
        }
    }

    /// Replaces the manifest with an edited copy. After a failure the disk may hold either.
    pub fn update(&mut self, edit: impl FnOnce(&mut Manifest)) -> io::Result<()> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        edit(&mut manifest);
        let (name, temp_name) = (self.manifest_name(), format!("{}manifest.tmp", self.prefix));
        let temp_file = TempFile::create(&*self.disk, &temp_name)?;
        temp_file.file.write_at(manifest.to_text().as_bytes(), 0)?;
        temp_file.publish(&name)?;
        self.manifest = Some(manifest);
        Ok(())
    }

    /// Ends each generation at its element of `ends`, drops any later generations, and appends
    /// `next`.
    pub fn truncate(&mut self, ends: &[u64], next: Option<Generation>) -> io::Result<()> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        let mut previous = manifest.after;
        let mut kept = Vec::new();
        for (generation, &last) in manifest.generations.iter().zip(ends) {
            if std::mem::replace(&mut previous, last) == last {
                continue;
            }
            // The writes of a killed process may still be only in the page cache.
            for shard in (0..generation.shards).filter(|_| generation.last != Some(last)) {
                let name = self.segment_name(generation.id, shard);
                open_if_present(&*self.disk, &name)?.map_or(Ok(()), |file| file.sync())?;
            }
            kept.push(Generation { last: Some(last), ..*generation });
        }
        manifest.generations = kept.into_iter().chain(next).collect();
        manifest.retired &= next.is_none();
        self.update(|old| *old = manifest)
    }

    /// Auxiliary fields belong to one record of one generation. [`Store::remove_unlisted`] removes
    /// them.
    fn aux_name(&self, last: u64) -> Option<String> {
        Some(format!(
            "{}{}.{last}.notes",
            self.prefix,
            self.manifest.as_ref()?.generations.last()?.id
        ))
    }

    /// Saves auxiliary fields that are valid only if the journal ends with record `last`.
    pub fn write_aux_fields(
        &self,
        last: u64,
        aux_fields: &BTreeMap<String, String>,
    ) -> io::Result<()> {
        let Some(name) = self.aux_name(last).filter(|_| !aux_fields.is_empty()) else {
            return Ok(());
        };
        let text: String =
            aux_fields.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
        let temp_name = format!("{name}.tmp");
        let temp_file = TempFile::create(&*self.disk, &temp_name)?;
        temp_file.file.write_at(text.as_bytes(), 0)?;
        temp_file.publish(&name)
    }

    pub fn read_aux_fields(&self, last: u64) -> BTreeMap<String, String> {
        let bytes =
            self.aux_name(last).and_then(|name| self.disk.open(&name).and_then(read_all).ok());
        let text = String::from_utf8(bytes.unwrap_or_default()).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// Removes the files that the manifest does not list. Call it only after a successful update.
    pub fn remove_unlisted(&self) {
        let named = self.data_files();
        for name in self.disk.list().unwrap_or_default() {
            if self.id_of(&name).is_some()
                && !named.contains(&name)
                && let Err(error) = self.disk.remove(&name)
            {
                log::warn!("Cannot remove {}: {error}", self.disk.describe(&name));
            }
        }
    }
}
