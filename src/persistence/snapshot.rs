//! A snapshot: all data at one position in the order, as an RDB, without a fork.
//!
//! Each shard traverses its tables in short slices between client batches, and encodes any entry
//! that is about to change. Heap values are only cloned there; the writing thread encodes them.

use std::any::Any;
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::functions;
use crate::command::ShardSet;
use crate::config::Config;
use crate::db::{
    AuxFields, BacklogCharge, Context, Exclusive, ServerHandle, SnapshotControl, Task,
    snapshot_backlog,
};
use crate::formats::disk::TempFile;
use crate::formats::rdb::{self, Detached, Drain, KeyMeta, Records, Version, Written};
use crate::formats::usage::Stamps;
use crate::keyspace::{Entry, Keyspace, SnapshotSink, Table};
use crate::types::table::Frozen;
use crate::types::{Value, ValueRef};
use crate::util::background;

/// The maximum time for which a traversal holds a shard, plus one page.
const SLICE: Duration = Duration::from_micros(250);
/// Traversals pause when the writer is this many slices behind.
const MAX_QUEUED_SLICES: usize = 12;
/// A sink sends a slice once it holds or refers to this much.
const SLICE_BYTES: usize = 256 << 10;
/// The capacity for a full slice plus the largest packed entry.
const SLICE_BUFFER_BYTES: usize = 320 << 10;
/// An estimate of the writer's own buffers.
const WRITER_BUFFER_BYTES: usize = 1 << 20;

/// A running snapshot. Dropping it cancels it.
pub struct Snapshot {
    head: Records,
    shared: Arc<ServerHandle>,
    slices: Receiver<Slice>,
    pub progress: Arc<KeyProgress>,
    pub control: Arc<SnapshotControl>,
    /// Accounts for the buffers of the sinks and the writer.
    _charge: BacklogCharge,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.control.abandon();
    }
}

#[derive(Default)]
pub struct KeyProgress {
    pub total: u64,
    pub written: AtomicU64,
}

impl Snapshot {
    /// Starts a snapshot at this position in the order. Returns `None` while another is running.
    pub fn begin(cx: &mut Exclusive) -> Option<Snapshot> {
        Snapshot::begin_for(cx, false)
    }

    /// [`Snapshot::begin`], in Redis's format or in Valkey 9's.
    pub fn begin_for(cx: &mut Exclusive, is_for_valkey: bool) -> Option<Snapshot> {
        if !Snapshot::can_begin(cx) {
            return None;
        }
        let (mut head, config, reader) =
            (encode_head(cx), cx.routing().config.clone(), Stamps::new(cx.config(), cx.now_ms));
        head.out.is_for_valkey = is_for_valkey;
        let (sender, slices) = crossbeam_channel::unbounded();
        let queue = slices.clone();
        let control = Arc::new(SnapshotControl::new(move || queue.try_iter().for_each(drop)));
        snapshot_backlog::register_snapshot(cx, &control);
        let (mut total, mut buffer_bytes) = (0, WRITER_BUFFER_BYTES);
        for shard in cx.held_shards().iter() {
            let tables = cx.shard_mut(shard).keyspace.tables.enumerate_mut();
            for (db, table) in tables.filter(|(_, table)| !table.is_empty()) {
                total += table.len() as u64;
                buffer_bytes += (2 * table.memory_bytes()).min(2 * SLICE_BUFFER_BYTES);
                let mut records = Records::new(config.rdbcompression, ());
                records.out.is_for_valkey = is_for_valkey;
                let (slices, control) = (sender.clone(), Arc::clone(&control));
                let sink = Sink {
                    db,
                    usage: reader,
                    records,
                    objects: vec![],
                    object_bytes: 0,
                    keys: 0,
                    slices,
                    control,
                };
                table.start_saving(Box::new(sink));
            }
            TableWalk {
                shared: cx.shared.clone(),
                shard,
                slices: sender.clone(),
                control: Arc::clone(&control),
            }
            .resume();
        }
        Some(Snapshot {
            head,
            shared: cx.shared.clone(),
            slices,
            progress: Arc::new(KeyProgress { total, written: 0.into() }),
            control,
            _charge: BacklogCharge::new(buffer_bytes),
        })
    }

    pub fn can_begin(cx: &Context) -> bool {
        let mut tables = cx
            .shards()
            .flat_map(|shard| shard.keyspace.tables.iter().chain(&shard.keyspace.flushed));
        !tables.any(Table::is_being_saved)
    }

    /// Returns a snapshot without keys, and with the function libraries if `has_functions`. Needs
    /// every shard.
    pub fn without_keys(cx: &Context, has_functions: bool) -> Snapshot {
        let mut head = preamble(cx);
        if has_functions {
            functions::sources(cx.shared).iter().for_each(|source| head.function(source));
        }
        let (shared, (_, slices)) = (cx.shared.clone(), crossbeam_channel::bounded(0));
        let (control, _charge) = (Arc::new(SnapshotControl::new(|| ())), BacklogCharge::default());
        Snapshot { head, shared, slices, progress: Arc::default(), control, _charge }
    }

    /// Streams the whole RDB into `sink`. It waits for the shards, so a reactor must not call it.
    pub fn write_to(&mut self, sink: &mut dyn Write) -> io::Result<Complete> {
        let sink = &mut ProgressWriter { sink, control: &self.control };
        let mut records = begin_file(&mut self.head, &self.shared.routing().config, sink)?;
        for Slice { encoded, objects, keys, version, paused, _charge } in &self.slices {
            drop(paused);
            records.out.require(version);
            records.out.drain.append(&encoded);
            for (meta, key, value) in objects {
                records.detached_key(meta, &key, value);
            }
            let rest = records.take();
            records.out.drain.append(&rest);
            records.out.drain.check()?;
            self.progress.written.fetch_add(keys, Relaxed);
            let flush = || records.out.drain.writer.flush();
            delay(&self.shared, |config| config.rdb_key_save_delay, keys, flush)?;
        }
        self.control.check()?;
        end_file(records)
    }
}

/// Reports each write to `control`, and fails once the snapshot has been abandoned.
struct ProgressWriter<'a> {
    sink: &'a mut dyn Write,
    control: &'a SnapshotControl,
}

impl Write for ProgressWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.control.check()?;
        self.sink.write(bytes).inspect(|_| self.control.record_progress())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.control.check().and_then(|()| self.sink.flush())
    }
}

/// Writes the data of the held shards synchronously. Another snapshot may be running.
pub fn write_now(cx: &Context, sink: &mut dyn Write) -> io::Result<Complete> {
    let (mut records, usage) =
        (begin_file(&mut encode_head(cx), cx.config(), sink)?, Stamps::new(cx.config(), cx.now_ms));
    for (db, table) in cx.shards().flat_map(|shard| shard.keyspace.tables.enumerate()) {
        for entry in table.entries() {
            records.key(
                get_key_meta(db, entry, usage),
                entry.key(),
                entry.kind(),
                entry.value_ref(),
            );
            records.out.drain.check()?;
        }
    }
    end_file(records)
}

/// A completely written RDB, whose header still has the version for streams.
pub struct Complete {
    written: Written,
    version: Version,
}

/// Calls `write` to fill `temp_file`, and then sets the header to the version that the data need.
pub fn write_temp_file(
    temp_file: &TempFile,
    mut write: impl FnMut(&mut dyn Write) -> io::Result<Complete>,
) -> io::Result<()> {
    let mut complete = None;
    temp_file.fill(&mut |sink| write(sink).map(|done| complete = Some(done)))?;
    complete.map_or(Ok(()), |Complete { written, version }| {
        written.set_version(&*temp_file.file, version)
    })
}

/// Sleeps for `keys` keys as the delay `setting` specifies, rereading it periodically. Stops if
/// `check` fails.
pub(super) fn delay(
    shared: &ServerHandle,
    setting: fn(&Config) -> i32,
    keys: u64,
    mut check: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    const STEP_MICROS: u64 = 10_000;
    for slept in (0..).step_by(STEP_MICROS as usize) {
        let setting = setting(&shared.routing().config);
        let size = u64::from(setting.unsigned_abs());
        let micros = if setting < 0 { keys / size } else { keys.saturating_mul(size) };
        if micros <= slept {
            break;
        }
        std::thread::sleep(Duration::from_micros(STEP_MICROS.min(micros - slept)));
        check()?;
    }
    Ok(())
}

/// Applies `key-load-delay` for `keys` keys.
#[inline]
pub(super) fn delay_load(shared: &ServerHandle, config: &Config, keys: usize) {
    if config.key_load_delay != 0 {
        let _ = delay(shared, |config| config.key_load_delay, keys as u64, || Ok(()));
    }
}

fn preamble(cx: &Context) -> Records {
    let mut records = Records::new(cx.config().rdbcompression, ());
    records.aux("redis-ver", crate::REDIS_VERSION.as_bytes());
    records.aux("redis-bits", b"64");
    records.aux("ctime", (cx.now_ms / 1000).to_string().as_bytes());
    records.aux("rutile-ver", env!("CARGO_PKG_VERSION").as_bytes());
    records
}

/// Returns the records that precede all keys.
fn encode_head(cx: &Context) -> Records {
    let mut records = preamble(cx);
    collect_aux_fields(cx).iter().for_each(|(name, value)| records.aux(name, value.as_bytes()));
    functions::sources(cx.shared).iter().for_each(|source| records.function(source));
    for db in 0..cx.config().databases {
        let sum = |count: fn(&Table) -> usize| {
            cx.shards().map(|s| count(&s.keyspace.tables[db]) as u64).sum()
        };
        if sum(Table::len) > 0 {
            records.size_hint(db, sum(Table::len), sum(Table::expiring_count));
        }
    }
    records
}

pub(super) fn collect_aux_fields(cx: &Context) -> AuxFields {
    let mut aux_fields = AuxFields::new();
    cx.shared.services.replication.write_aux_fields(cx, &mut aux_fields);
    aux_fields
}

#[inline]
fn get_key_meta(db: usize, entry: Entry, usage: Stamps) -> KeyMeta {
    KeyMeta { db, expires_at_ms: entry.expiry_ms(), usage: usage.usage(entry.access()) }
}

/// The output file, and the first error from writing it.
struct Destination<'a> {
    writer: rdb::Writer<&'a mut dyn Write>,
    error: Option<io::Error>,
}

impl Destination<'_> {
    fn append(&mut self, records: &[u8]) {
        if self.error.is_none() {
            self.error = self.writer.append(records).err();
        }
    }

    #[inline]
    fn check(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Drain for Destination<'_> {
    fn drain(&mut self, buffer: &mut Vec<u8>) {
        self.append(buffer);
        buffer.clear();
    }
}

fn begin_file<'a>(
    head: &mut Records,
    config: &Config,
    sink: &'a mut dyn Write,
) -> io::Result<Records<Destination<'a>>> {
    let mut writer = rdb::Writer::begin(sink, config.rdbchecksum, head.out.is_for_valkey)?;
    writer.append(&head.take())?;
    let mut records = Records::new(config.rdbcompression, Destination { writer, error: None });
    records.out.require(head.out.version);
    records.out.is_for_valkey = head.out.is_for_valkey;
    Ok(records)
}

fn end_file(mut records: Records<Destination>) -> io::Result<Complete> {
    let rest = records.take();
    let mut writer = records.out.drain.writer;
    writer.append(&rest)?;
    Ok(Complete { written: writer.finish()?, version: records.out.version })
}

type Object = (KeyMeta, Box<[u8]>, Detached);

/// Receives one table's entries, on whichever thread holds its shard.
struct Sink {
    db: usize,
    usage: Stamps,
    records: Records,
    objects: Vec<Object>,
    /// The memory that `objects` refer to.
    object_bytes: usize,
    keys: u64,
    slices: Sender<Slice>,
    control: Arc<SnapshotControl>,
}

impl Sink {
    /// Sends the entries saved since the last call to the writer.
    fn send_slice(&mut self) {
        if self.keys == 0 {
            return;
        }
        let encoded = self.records.take();
        let slice = Slice {
            _charge: BacklogCharge::new(encoded.capacity() + mem::take(&mut self.object_bytes)),
            encoded,
            objects: mem::take(&mut self.objects),
            keys: mem::take(&mut self.keys),
            version: self.records.out.version,
            paused: None,
        };
        if !self.control.is_abandoned() {
            // This fails only if the writer has just been cancelled.
            let _ = self.slices.send(slice);
        }
    }
}

impl SnapshotSink for Sink {
    fn save(&mut self, entry: Entry, frozen: Option<Frozen>) {
        if self.control.is_abandoned() {
            return;
        }
        self.keys += 1;
        let (meta, key, kind) =
            (get_key_meta(self.db, entry, self.usage), entry.key(), entry.kind());
        let object = match (frozen, entry.value_ref()) {
            (Some(table), _) => Some(Detached::Table(kind, table)),
            (None, packed @ ValueRef::Packed(_)) => {
                self.records.key(meta, key, kind, packed);
                None
            }
            (None, object) => Some(Detached::Value(Value::copy_of(kind, object))),
        };
        if let Some(object) = object {
            // The allocator rounds sizes up by at most a quarter.
            self.object_bytes += (entry.memory_bytes() + size_of::<Object>()) * 5 / 4;
            self.objects.push((meta, key.into(), object));
        }
        if self.records.out.bytes.len() + self.object_bytes >= SLICE_BYTES {
            self.send_slice();
        }
    }
}

fn get_sink(sink: &mut dyn SnapshotSink) -> &mut Sink {
    (sink as &mut dyn Any).downcast_mut().expect("only this module starts snapshots")
}

/// A chunk of saved entries of one table.
struct Slice {
    encoded: Vec<u8>,
    objects: Vec<Object>,
    keys: u64,
    version: Version,
    paused: Option<PausedWalk>,
    _charge: BacklogCharge,
}

/// One shard's traversal. It runs to its end even after the snapshot has been abandoned.
struct TableWalk {
    shared: Arc<ServerHandle>,
    shard: usize,
    slices: Sender<Slice>,
    control: Arc<SnapshotControl>,
}

/// Resumes the traversal when dropped: when the writer reaches it, or is cancelled.
struct PausedWalk(Option<TableWalk>);

impl Drop for PausedWalk {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(TableWalk::resume);
    }
}

impl TableWalk {
    fn resume(self) {
        let (shared, shard) = (self.shared.clone(), self.shard);
        shared.submit(Task::new(ShardSet::of(shard), move |cx| {
            let has_more = walk_slice(&mut cx.shard_mut(shard).keyspace);
            snapshot_backlog::refresh_snapshot_backlog(cx);
            if has_more {
                self.schedule_next_step();
            }
        }));
    }

    fn schedule_next_step(self) {
        if self.slices.len() < MAX_QUEUED_SLICES || self.control.is_abandoned() {
            return self.resume();
        }
        let (encoded, objects, _charge) = Default::default();
        let (slices, paused) = (self.slices.clone(), Some(PausedWalk(Some(self))));
        drop(slices.send(Slice {
            encoded,
            objects,
            keys: 0,
            version: Version::REDIS_5,
            paused,
            _charge,
        }));
    }
}

/// Saves pages for about [`SLICE`]. Returns whether any remain.
fn walk_slice(keyspace: &mut Keyspace) -> bool {
    let (deadline, mut has_more) = (Instant::now() + SLICE, false);
    let live_tables = keyspace.tables.enumerate_mut().map(|(_, table)| table);
    // Flushed tables come first, so that their memory can be freed.
    for table in keyspace.flushed.iter_mut().chain(live_tables) {
        let buffer_bytes = table.used_bytes().min(SLICE_BUFFER_BYTES);
        while !has_more && let Some(sink) = table.sink().map(get_sink) {
            if sink.records.out.bytes.capacity() == 0 {
                sink.records.out.bytes.reserve(buffer_bytes);
            }
            if let Some(mut finished_sink) = table.save_page() {
                get_sink(&mut *finished_sink).send_slice();
            }
            has_more = Instant::now() >= deadline;
        }
        table.sink().map(get_sink).into_iter().for_each(Sink::send_slice);
    }
    for table in keyspace.flushed.extract_if(.., |table| !table.is_being_saved()) {
        background::discard(table.memory_bytes(), table.len(), table);
    }
    has_more
}
