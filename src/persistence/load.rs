//! Builds a detached dataset from an RDB, with one thread for each shard.
//!
//! The calling thread only finds the end of each key's record and dispatches it to its shard's
//! thread, which decodes it.

use std::io::BufRead;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crossbeam_channel::Receiver;

use super::{functions, snapshot};
use crate::command::RoutingState;
use crate::db::{
    AuxFields, Context, Exclusive, ExecutionState, ServerHandle, ShardGuard, ShardStore,
};
use crate::formats::rdb::{Decoder, KeyMeta, Limits, Payload, Reader, Record};
use crate::formats::usage::Stamps;
use crate::formats::{self, Corruption};
use crate::keyspace::{IS_LOADER, NewValue, Table, hash_key};
use crate::resp::Result;
use crate::scripting::Scripting;
use crate::types::Value;
use crate::util::redaction::format_user_data;
use crate::util::slot::shard_of;
use crate::util::{allocator, clock};

const CHUNK_BYTES: usize = 128 << 10;
const CHUNK_KEYS: usize = 1024;
const MAX_QUEUED_CHUNKS: usize = 8;
/// This many keys are prefetched together, so that their cache misses overlap.
const PREFETCH_KEYS: usize = 16;

/// Data that are not visible to clients yet.
pub struct Dataset {
    pub(super) store: ShardStore,
    /// The sources of the function libraries. `None` once they are installed.
    pub(super) functions: Option<Vec<Vec<u8>>>,
    pub aux: AuxFields,
    pub keys_loaded: u64,
    pub keys_expired: u64,
}

/// An RDB input, and the options for loading it.
pub struct Source<'a, R> {
    pub bytes: R,
    /// The name for error messages.
    pub name: &'a str,
    /// Keys that expire before this time are skipped. Zero keeps all keys, as a replica must.
    pub expired_by_ms: i64,
    /// Counts the bytes read.
    pub progress: &'a AtomicU64,
}

impl Dataset {
    pub fn empty(routing: &RoutingState) -> Dataset {
        let mut routing = routing.clone();
        (routing.effect_consumers, routing.is_loading) = (0, false);
        let store = ShardStore::detached(routing.config.shards, Arc::new(routing));
        Dataset {
            store,
            functions: Some(vec![]),
            aux: AuxFields::new(),
            keys_loaded: 0,
            keys_expired: 0,
        }
    }

    /// Reads exactly one RDB from `source`. Returns the dataset and the RDB's length.
    pub fn load(
        shared: &ServerHandle,
        source: Source<impl BufRead>,
    ) -> std::result::Result<(Dataset, u64), Corruption> {
        Dataset::read(shared, source, true)
    }

    /// Checks that [`Dataset::load`] would succeed and its functions compile, without storing any key.
    pub fn validate(
        shared: &ServerHandle,
        source: Source<impl BufRead>,
    ) -> std::result::Result<(), Corruption> {
        let name = source.name;
        Dataset::read(shared, source, false)?.0.validate_functions(shared, name)
    }

    fn validate_functions(
        &self,
        shared: &ServerHandle,
        file: &str,
    ) -> std::result::Result<(), Corruption> {
        let sources = self.functions.as_deref().unwrap_or_default();
        Scripting::validate_libraries(&shared.routing().config, sources)
            .map_err(|error| Corruption::new(file, 0, error.text().escape_ascii()))
    }

    fn read(
        shared: &ServerHandle,
        source: Source<impl BufRead>,
        stores_keys: bool,
    ) -> std::result::Result<(Dataset, u64), Corruption> {
        let routing = &*shared.routing();
        let (config, name) = (&*routing.config, source.name);
        let (mut dataset, limits) = (Dataset::empty(routing), Limits::from(config));
        let reader = Reader::new(source.bytes, limits, config.rdbchecksum);
        let mut reader = reader.map_err(|error| Corruption::new(name, 0, error))?;
        let (stamps, version) = (Stamps::new(config, clock::unix_ms()), reader.version());
        let mut dispatcher = KeyDispatcher {
            chunks: Vec::new(),
            expired_by_ms: source.expired_by_ms,
            progress: source.progress,
            reported_bytes: 0,
            shared,
            policy: routing,
            summary: LoadSummary::default(),
            applies_load_delay: stores_keys,
        };
        let empty_keys = &AtomicU64::new(0);
        thread::scope(|scope| {
            let mut builders = Vec::new();
            for guard in dataset.store.lock_each() {
                let (sender, chunks) = crossbeam_channel::bounded(MAX_QUEUED_CHUNKS);
                dispatcher.chunks.push((KeyChunk::default(), sender));
                builders.push(scope.spawn(move || {
                    as_loader(|| {
                        let decoder = Decoder::new(version, limits);
                        match stores_keys {
                            true => build(guard, chunks, decoder, stamps, empty_keys),
                            false => decode_and_discard(chunks, decoder),
                        }
                    })
                }));
            }
            let dispatch_result =
                dispatcher.dispatch_keys(&mut reader).map_err(|error| (reader.offset(), error));
            dispatcher.chunks.clear();
            let built = builders.into_iter().map(|builder| builder.join().expect("a panic aborts"));
            let errors = built.chain([dispatch_result]).filter_map(std::result::Result::err);
            errors
                .min_by_key(|(offset, _)| *offset)
                .map_or(Ok(()), |(at, error)| Err(Corruption::new(name, at, error)))
        })?;
        if let count @ 1.. = empty_keys.load(Relaxed) {
            log::warn!("Loaded {name}, empty keys skipped: {count}");
        }
        let LoadSummary { functions, aux, keys_expired } = dispatcher.summary;
        (dataset.functions, dataset.aux, dataset.keys_expired) =
            (Some(functions), aux, keys_expired);
        dataset.keys_loaded = dataset.key_count();
        Ok((dataset, reader.offset()))
    }

    pub fn key_count(&mut self) -> u64 {
        let guard = self.store.lock_all();
        let tables =
            guard.held().iter().flat_map(|shard| guard.shard(shard).keyspace.tables.iter());
        tables.map(|table| table.len() as u64).sum()
    }

    /// Runs `work` holding all of this dataset's shards.
    pub fn with_context<T>(
        &mut self,
        shared: &Arc<ServerHandle>,
        work: impl FnOnce(&mut Exclusive) -> T,
    ) -> T {
        let (mut execution, mut idle, guard) =
            (ExecutionState::default(), || {}, self.store.lock_all());
        work(
            Context::new(guard, shared, clock::unix_ms(), &mut execution, &mut idle)
                .expect_exclusive(),
        )
    }

    /// Installs the function libraries before the keys, so that replayed commands can change them.
    pub fn install_functions(
        &mut self,
        shared: &Arc<ServerHandle>,
        file: &str,
    ) -> std::result::Result<(), Corruption> {
        let sources = self.functions.take().unwrap_or_default();
        let replaced = self.with_context(shared, |cx| functions::replace(cx, &sources));
        replaced.map_err(|error| Corruption::new(file, 0, error.text().escape_ascii()))
    }

    /// Atomically replaces all live data and functions with this dataset.
    pub(super) fn swap_in(mut self, cx: &mut Exclusive) -> Result<()> {
        if let Some(sources) = &self.functions {
            functions::replace(cx, sources)?;
        }
        let mut guard = self.store.lock_all();
        for db in 0..cx.config().databases {
            // Reported once for the keys that are removed, and once for those that are added.
            cx.notify_database_change(db, None);
            for shard in cx.held_shards().iter() {
                let table = guard.shard_mut(shard).keyspace.tables.take(db);
                cx.shard_mut(shard).keyspace.replace(db, table);
            }
            cx.notify_database_change(db, None);
        }
        Ok(())
    }
}

/// Runs `work` as the body of a loader thread.
pub(super) fn as_loader<T>(work: impl FnOnce() -> T) -> T {
    IS_LOADER.set(true);
    let result = work();
    allocator::report();
    result
}

/// A chunk of keys for one shard.
#[derive(Default)]
struct KeyChunk {
    /// Each key, followed by its value if that is still encoded.
    bytes: Vec<u8>,
    items: Vec<Item>,
}

struct Item {
    meta: KeyMeta,
    /// The key's range in the chunk, and the offset of its record in the file.
    key: (usize, usize),
    offset: u64,
    value: ItemValue,
}

enum ItemValue {
    Encoded { tag: u8, end: usize },
    Decoded(Option<Value>),
}

#[derive(Default)]
struct LoadSummary {
    functions: Vec<Vec<u8>>,
    aux: AuxFields,
    keys_expired: u64,
}

struct KeyDispatcher<'a> {
    chunks: Vec<(KeyChunk, crossbeam_channel::Sender<KeyChunk>)>,
    expired_by_ms: i64,
    progress: &'a AtomicU64,
    reported_bytes: u64,
    shared: &'a ServerHandle,
    policy: &'a RoutingState,
    summary: LoadSummary,
    /// Whether `key-load-delay` applies.
    applies_load_delay: bool,
}

impl KeyDispatcher<'_> {
    /// Dispatches every record. Stops early, without an error of its own, if a shard's thread has
    /// failed.
    fn dispatch_keys(&mut self, reader: &mut Reader<impl BufRead>) -> formats::Result<()> {
        loop {
            let offset = reader.offset();
            match reader.next_record()? {
                None => break,
                Some(Record::Aux { name, value }) => self.record_metadata(&name, &value),
                Some(Record::Function(source)) => self.summary.functions.push(source),
                Some(Record::Key { meta, .. }) if meta.db >= self.policy.config.databases => {
                    let problem = format!("it has keys in database {}: raise `databases`", meta.db);
                    return Err(formats::Error::Unsupported(problem));
                }
                Some(Record::Key { meta, .. }) if self.is_expired(meta) => {
                    self.summary.keys_expired += 1
                }
                Some(Record::Key { meta, key, value }) => {
                    let shard = shard_of(key, self.chunks.len());
                    let is_full = self.chunks[shard].0.add(meta, key, value, offset);
                    if (is_full || self.policy.config.key_load_delay > 0)
                        && !self.send(shard, reader.offset())
                    {
                        return Ok(());
                    }
                }
            }
        }
        (0..self.chunks.len()).for_each(|shard| _ = self.send(shard, reader.offset()));
        Ok(())
    }

    fn record_metadata(&mut self, name: &[u8], value: &[u8]) {
        if name == b"repl-id" {
            // Replicas may resume from exactly this data, so each key's expiry must be propagated
            // to them.
            self.expired_by_ms = 0;
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.summary.aux.insert(text(name), text(value));
    }

    fn is_expired(&self, meta: KeyMeta) -> bool {
        self.expired_by_ms != 0
            && meta.expires_at_ms.is_some_and(|time_ms| time_ms < self.expired_by_ms)
    }

    fn send(&mut self, shard: usize, offset: u64) -> bool {
        self.progress
            .fetch_add(offset - std::mem::replace(&mut self.reported_bytes, offset), Relaxed);
        let (chunk, sender) = &mut self.chunks[shard];
        if self.applies_load_delay {
            snapshot::delay_load(self.shared, &self.policy.config, chunk.items.len());
        }
        let bytes = Vec::with_capacity(chunk.bytes.capacity().min(2 * CHUNK_BYTES));
        let next = KeyChunk { bytes, items: Vec::with_capacity(chunk.items.capacity()) };
        sender.send(std::mem::replace(chunk, next)).is_ok()
    }
}

impl KeyChunk {
    /// Adds a key. Returns whether the chunk is now full.
    #[inline]
    fn add(&mut self, meta: KeyMeta, name: &[u8], value: Payload, offset: u64) -> bool {
        let key = (self.bytes.len(), self.bytes.len() + name.len());
        self.bytes.extend_from_slice(name);
        let value = match value {
            Payload::Encoded { tag, bytes } => {
                self.bytes.extend_from_slice(bytes);
                ItemValue::Encoded { tag, end: self.bytes.len() }
            }
            Payload::Decoded(value) => ItemValue::Decoded(value),
        };
        self.items.push(Item { meta, key, offset, value });
        self.bytes.len() >= CHUNK_BYTES || self.items.len() >= CHUNK_KEYS
    }
}

fn build(
    mut guard: ShardGuard,
    chunks: Receiver<KeyChunk>,
    mut decoder: Decoder,
    stamps: Stamps,
    empty_keys: &AtomicU64,
) -> std::result::Result<(), (u64, formats::Error)> {
    let tables = &mut guard.shard_mut(guard.held().first()).keyspace.tables;
    for KeyChunk { bytes, mut items } in chunks {
        for items in items.chunks_mut(PREFETCH_KEYS) {
            let mut hashes = [0; PREFETCH_KEYS];
            for (item, hash) in items.iter().zip(&mut hashes) {
                let key = &bytes[item.key.0..item.key.1];
                *hash = tables[item.meta.db].layout().complete_hash(hash_key(key), key);
                tables[item.meta.db].prefetch_bucket(*hash);
            }
            for (item, hash) in items.iter_mut().zip(hashes) {
                let (table, key) = (&mut tables[item.meta.db], &bytes[item.key.0..item.key.1]);
                let inserted = insert(table, item, hash, &bytes, &mut decoder, stamps);
                if !inserted.map_err(|error| (item.offset, error.in_key(key)))? {
                    log::warn!("Loading is skipping empty key: {}", format_user_data(key));
                    empty_keys.fetch_add(1, Relaxed);
                }
            }
        }
    }
    Ok(())
}

fn decode_and_discard(
    chunks: Receiver<KeyChunk>,
    mut decoder: Decoder,
) -> std::result::Result<(), (u64, formats::Error)> {
    for KeyChunk { bytes, items } in chunks {
        for Item { key: (key_start, key_end), offset, value, .. } in items {
            if let ItemValue::Encoded { tag, end } = value {
                let result = decoder.value(tag, &mut &bytes[key_end..end]);
                result.map_err(|error| (offset, error.in_key(&bytes[key_start..key_end])))?;
            }
        }
    }
    Ok(())
}

/// Inserts `item`. Returns false for an empty collection, which is skipped.
#[inline]
fn insert(
    table: &mut Table,
    item: &mut Item,
    hash: u64,
    bytes: &[u8],
    decoder: &mut Decoder,
    stamps: Stamps,
) -> formats::Result<bool> {
    let key = &bytes[item.key.0..item.key.1];
    if table.find(key, hash).is_some() {
        return Err(formats::Error::Malformed("the key is there twice"));
    }
    let (expiry_ms, stamp) = (item.meta.expires_at_ms, stamps.stamp(item.meta.usage));
    let mut store = |value: NewValue| _ = table.insert(key, hash, value, expiry_ms, stamp);
    let value = match &mut item.value {
        ItemValue::Decoded(value) => value.take(),
        &mut ItemValue::Encoded { tag, end } => {
            let mut encoded = &bytes[item.key.1..end];
            if let Some(text) = decoder.string(tag, &mut encoded) {
                store(NewValue::string(text?));
                return Ok(true);
            }
            decoder.value(tag, &mut encoded)?
        }
    };
    Ok(value.map(|mut value| store(NewValue::take(&mut value))).is_some())
}
