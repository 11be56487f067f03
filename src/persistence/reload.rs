//! Replacing the live data: at start-up, for a replica's full sync, and for DEBUG RELOAD and LOADAOF.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::journaling::seal;
use super::{Dataset, Persistence, Status, files, functions, replay, startup};
use crate::db::Exclusive;
use crate::keyspace::{NewValue, hash_key};
use crate::resp::{Error, Result};
use crate::types::Value;
use crate::util::clock;

const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// The progress of a load, for the log and INFO.
pub struct Loading {
    pub start_ms: i64,
    /// Zero if unknown.
    pub total_bytes: u64,
    pub loaded_bytes: AtomicU64,
}

impl Loading {
    pub fn new(total_bytes: u64) -> Loading {
        Loading { start_ms: clock::unix_ms(), total_bytes, loaded_bytes: 0.into() }
    }

    pub fn percent(&self) -> f64 {
        (100.0 * self.loaded_bytes.load(Relaxed) as f64 / self.total_bytes.max(1) as f64).min(100.0)
    }
}

impl Status {
    pub(super) fn log_loading_progress(&mut self) {
        if let Some((loading, logged)) =
            self.loading.as_mut().filter(|(_, at)| at.elapsed() >= LOG_INTERVAL)
        {
            log::info!(
                "Loading: {} bytes, {:.0}%",
                loading.loaded_bytes.load(Relaxed),
                loading.percent()
            );
            *logged = Instant::now();
        }
    }
}

/// What to do when a key or function library is in both the loaded and the live data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overlap {
    Reject,
    Replace,
}

/// Copies the live keys into `dataset`, and adds its function libraries to the live ones.
fn add_live_data(cx: &mut Exclusive, dataset: &mut Dataset, overlap: Overlap) -> Result<()> {
    let mut guard = dataset.store.lock_all();
    for shard in cx.held_shards().iter() {
        let loaded_tables = &mut guard.shard_mut(shard).keyspace.tables;
        for (db, live) in cx.shard(shard).keyspace.tables.enumerate() {
            let loaded = &mut loaded_tables[db];
            for entry in live.entries() {
                let key = entry.key();
                if loaded.get(key).is_none() {
                    let mut value = Value::copy_of(entry.kind(), entry.value_ref());
                    let value = NewValue::take(&mut value);
                    loaded.insert(key, hash_key(key), value, entry.expiry_ms(), entry.access());
                } else if overlap == Overlap::Reject {
                    return Err(format!("ERR key \"{}\" exists", key.escape_ascii()).into());
                }
            }
        }
    }
    functions::add(cx, &dataset.functions.take().unwrap_or_default(), overlap == Overlap::Replace)
}

impl Persistence {
    /// Starts replying to clients with LOADING.
    pub fn begin_loading(&self, cx: &mut Exclusive, loading: Arc<Loading>) {
        self.status.lock().loading = Some((loading, Instant::now()));
        cx.update_routing(|routing| routing.is_loading = true);
    }

    pub fn end_loading(&self, cx: &mut Exclusive) {
        self.status.lock().loading = None;
        cx.update_routing(|routing| routing.is_loading = false);
    }

    /// Atomically replaces all data with `dataset`, and starts a new journal.
    pub fn install(&self, cx: &mut Exclusive, dataset: Dataset) -> Result<()> {
        let changes = dataset.keys_loaded + 1;
        self.swap_in(cx, dataset)?;
        cx.home_shard().stats.changes += changes;
        self.stop_journal(cx);
        if cx.config().appendonly {
            self.request_rewrite(cx);
        }
        Ok(())
    }

    /// As [`Persistence::install`], for data that the journal contains already.
    pub(super) fn swap_in(&self, cx: &mut Exclusive, dataset: Dataset) -> Result<()> {
        let counts = (dataset.keys_loaded, dataset.keys_expired);
        dataset.swap_in(cx)?;
        let mut status = self.status.lock();
        (status.last_load_keys, status.last_load_expired_keys) = counts;
        Ok(())
    }

    /// DEBUG RELOAD: saves the snapshot if `saves_first`, and loads it. With `overlap` it is merged
    /// with the live data; otherwise it replaces them.
    pub(super) fn reload_snapshot(
        &self,
        cx: &mut Exclusive,
        saves_first: bool,
        overlap: Option<Overlap>,
    ) -> Result<()> {
        const FAILURE: Error =
            Error::new("ERR Error trying to load the RDB dump, check server logs.");
        if saves_first {
            self.save_now(cx).or(Err(Error::new("ERR")))?;
        }
        // A key that is dropped without a DEL would remain in the journal and on replicas.
        let expired_by_ms =
            if cx.records_effects() || !cx.routing().may_delete_keys() { 0 } else { cx.now_ms };
        let mut dataset = std::fs::File::open(files::snapshot_path(cx.config()))
            .and_then(|file| {
                startup::load_snapshot(cx.shared, Arc::new(file), expired_by_ms, &0.into())
            })
            .inspect_err(|error| log::warn!("Cannot load {}: {error}", cx.config().dbfilename))
            .or(Err(FAILURE))?;
        if let Some(overlap) = overlap {
            add_live_data(cx, &mut dataset, overlap)
                .inspect_err(|error| log::warn!("Cannot add to the data: {error}"))
                .or(Err(FAILURE))?;
        }
        log::info!("DB reloaded by DEBUG RELOAD");
        if saves_first { self.swap_in(cx, dataset) } else { self.install(cx, dataset) }
    }

    /// DEBUG LOADAOF: rebuilds the data from the journal.
    pub(super) fn reload_journal(&self, cx: &mut Exclusive) -> Result<()> {
        let replay = || {
            let journal = self.files.open(cx.config())?;
            journal.current.as_deref().map_or(Ok(()), seal)?;
            let (mut dataset, journal_end) =
                replay::replay_journal(cx.shared, &journal.store, &0.into())?;
            journal_end.corruption.map_or(Ok(()), Err)?;
            let is_current = journal.current.is_some();
            for effect in cx.execution.effects.iter().filter(|_| is_current) {
                dataset.apply(cx.shared, effect.db, effect.command)?;
            }
            Ok::<_, Box<dyn std::error::Error>>((dataset, is_current))
        };
        let (mut dataset, is_current) = replay()
            .inspect_err(|error| log::warn!("Cannot load the journal: {error}"))
            .or(Err(Error::new("ERR Error trying to load the AOF files, check server logs.")))?;
        dataset.keys_loaded = dataset.key_count();
        log::info!("Append Only File loaded by DEBUG LOADAOF");
        if is_current { self.swap_in(cx, dataset) } else { self.install(cx, dataset) }
    }
}
