//! Appends records to the segments, and syncs them.
//!
//! Each shard has its own log, which the thread that holds the shard appends to; another thread
//! syncs. Bytes that cannot be written stay buffered, in order, until the disk accepts them.
//!
//! An empty record (of a PUBLISH, or of a script that only read) matters only as the link to a
//! later one that has effects, so it is not written until there is such a record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crc_fast::crc32_iscsi;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::record::{HEADER_BYTES, Header, Kind, PREAMBLE_BYTES, preamble};
use crate::formats::disk::{CacheEvictor, File, SyncPool};

/// A buffer that has grown beyond this is shrunk after it is written.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// Deferred empty records are written once they take this many bytes.
const MAX_DEFERRED_BYTES: usize = 16 << 10;

/// Under `always`, up to this many zeros are preallocated after commits of at most
/// `MAX_PADDED_COMMIT_BYTES`.
const MAX_PADDING_BYTES: u64 = 128 << 10;
const MAX_PADDED_COMMIT_BYTES: usize = 32 << 10;

/// Identifies the batch that a record belongs to.
#[derive(Clone, Copy)]
pub struct Batch {
    pub number: u64,
    /// A mask of the batch's shards.
    pub shards: u64,
    /// The batch ran once, holding all its shards.
    pub exclusive: bool,
}

/// The body of a record: RESP commands that start in database 0, with a SELECT at each change.
pub struct Commands<'a> {
    bytes: &'a mut Vec<u8>,
    db: usize,
}

impl Commands<'_> {
    #[inline]
    pub fn push(&mut self, db: usize, command: &[u8]) {
        self.select(db);
        self.bytes.extend_from_slice(command);
    }

    #[inline]
    fn select(&mut self, db: usize) {
        if std::mem::replace(&mut self.db, db) != db {
            let (mut db_digits, mut len_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
            let db = db_digits.format(db);
            for part in ["*2\r\n$6\r\nSELECT\r\n$", len_digits.format(db.len()), "\r\n", db, "\r\n"]
            {
                self.bytes.extend_from_slice(part.as_bytes());
            }
        }
    }
}

pub struct Segment {
    file: Arc<dyn File>,
    key: u64,
    written_bytes: u64,
    unwritten: Vec<u8>,
    /// The end of the zeros that follow the records.
    padded_bytes: u64,
    cache_evictor: CacheEvictor,
    /// The last recorded batch, unless a sync mark follows it.
    unmarked: Option<u64>,
    needs_sync: bool,
    /// A sync has failed, so the file may lack data that were written to it.
    failure: bool,
}

impl Segment {
    /// Writes the preamble to an empty `file`, durably.
    pub fn begin(file: Arc<dyn File>, key: u64) -> io::Result<Self> {
        file.write_at(&preamble(key), 0)?;
        file.sync()?;
        Ok(Segment {
            file,
            key,
            written_bytes: PREAMBLE_BYTES as u64,
            unwritten: Vec::new(),
            padded_bytes: 0,
            cache_evictor: CacheEvictor::default(),
            unmarked: None,
            needs_sync: false,
            failure: false,
        })
    }

    /// Buffers a record, completes its `header`, and returns its size.
    fn queue(&mut self, mut header: Header, fill: impl FnOnce(&mut Vec<u8>)) -> u64 {
        let start = self.unwritten.len();
        self.unwritten.extend_from_slice(&[0; HEADER_BYTES]);
        fill(&mut self.unwritten);
        let (head, body) = self.unwritten[start..].split_at_mut(HEADER_BYTES);
        (header.body_bytes, header.body_checksum) = (body.len() as u64, crc32_iscsi(body));
        head.copy_from_slice(&header.encode(self.key, self.written_bytes + start as u64));
        (HEADER_BYTES + body.len()) as u64
    }

    /// Preallocates zeros after the records. A sync of existing blocks need not commit the file
    /// system's own journal, and takes half as long. On a full disk, records are appended as usual.
    fn pad(&mut self) {
        let end = self.written_bytes + self.unwritten.len() as u64;
        let is_due = end > self.padded_bytes && self.unwritten.len() <= MAX_PADDED_COMMIT_BYTES;
        // The records are written first, so that they get any remaining disk space.
        if is_due && self.flush().is_ok() {
            let len = end.min(MAX_PADDING_BYTES);
            self.padded_bytes = end + len;
            let _ = self.file.write_at(&vec![0; len as usize], end);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.file.write_at(&self.unwritten, self.written_bytes)?;
            self.written_bytes += self.unwritten.len() as u64;
            self.unwritten.clear();
            self.unwritten.shrink_to(KEPT_BUFFER_BYTES);
        }
        Ok(())
    }
}

struct ShardLog {
    current: Segment,
    /// Segments of earlier generations, until they are synced or a base replaces them.
    earlier: Vec<Segment>,
    /// Effects that belong to no batch. They start the shard's next record.
    deferred: Vec<u8>,
    /// Buffered shard batches that wait to be joined, each with its batch's number.
    gathered: Vec<(u64, Vec<u8>)>,
    appended_bytes: u64,
    last_number: u64,
}

impl ShardLog {
    fn segments(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.earlier.iter_mut().chain([&mut self.current])
    }
}

pub struct Writer {
    shard_logs: Box<[CachePadded<Mutex<ShardLog>>]>,
    /// The last batch with effects, and a mask of the shards that have deferred records.
    last_with_effects: AtomicU64,
    deferring: AtomicU64,
    synced: AtomicU64,
    synced_bytes: AtomicU64,
    /// Serializes syncs: one must not return while another is still syncing a file that it needs.
    syncing: Mutex<()>,
}

impl Writer {
    /// Starts on `segments`, one for each shard. Every batch up to `synced` is durable elsewhere.
    pub fn new(segments: Vec<Segment>, synced: u64) -> Self {
        let shard_log = |current| ShardLog {
            current,
            earlier: vec![],
            deferred: vec![],
            gathered: vec![],
            appended_bytes: 0,
            last_number: synced,
        };
        let shard_logs =
            segments.into_iter().map(|segment| Mutex::new(shard_log(segment)).into()).collect();
        Writer {
            shard_logs,
            last_with_effects: 0.into(),
            deferring: 0.into(),
            synced: synced.into(),
            synced_bytes: 0.into(),
            syncing: Mutex::new(()),
        }
    }

    /// Buffers effects from outside any batch (lazy expiries) for the next record of `shard`.
    pub fn defer_effects(&self, shard: usize, fill: impl FnOnce(&mut Commands)) {
        let mut shard_log = self.shard_logs[shard].lock();
        let mut commands = Commands { bytes: &mut shard_log.deferred, db: 0 };
        fill(&mut commands);
        commands.select(0);
    }

    /// Writes the effects of `batch` on `shard`, or all its effects if it is exclusive. After an
    /// error the record stays buffered, and [`Writer::flush`] retries it.
    pub fn append(
        &self,
        shard: usize,
        batch: Batch,
        fill: impl FnOnce(&mut Commands),
    ) -> io::Result<()> {
        let carried = self.take_carried_by_others(shard, batch);
        let (kind, segments) =
            if batch.exclusive { (Kind::Whole, 1 << shard) } else { (Kind::Part, batch.shards) };
        let mut guard = self.shard_logs[shard].lock();
        let shard_log = &mut *guard;
        let size = shard_log.current.queue(self.header(kind, batch.number, segments), |bytes| {
            bytes.extend_from_slice(&carried);
            bytes.append(&mut std::mem::take(&mut shard_log.deferred));
            fill(&mut Commands { bytes, db: 0 });
        });
        (shard_log.appended_bytes, shard_log.last_number) =
            (shard_log.appended_bytes + size, batch.number);
        (shard_log.current.unmarked, shard_log.current.needs_sync) = (Some(batch.number), true);
        // Each side publishes its state before reading the other's, so at least one of them does
        // the write.
        if size > HEADER_BYTES as u64 {
            self.last_with_effects.fetch_max(batch.number, Ordering::SeqCst);
        } else if shard_log.current.unwritten.len() < MAX_DEFERRED_BYTES {
            self.deferring.fetch_or(1 << shard, Ordering::SeqCst);
            if self.last_with_effects.load(Ordering::SeqCst) < batch.number {
                return Ok(());
            }
        }
        self.flush_shard(shard, shard_log)?;
        drop(guard);
        let deferring = self.deferring.load(Ordering::SeqCst);
        let mut shards = (0..self.shard_logs.len()).filter(|shard| deferring >> shard & 1 == 1);
        shards.try_for_each(|shard| self.flush_shard(shard, &mut self.shard_logs[shard].lock()))
    }

    /// An exclusive batch has one record, which starts with the deferred effects of all its shards.
    fn take_carried_by_others(&self, shard: usize, batch: Batch) -> Vec<u8> {
        let mut carried = Vec::new();
        for (other, shard_log) in self.shard_logs.iter().enumerate().filter(|_| batch.exclusive) {
            if other != shard && batch.shards >> other & 1 == 1 {
                carried.append(&mut shard_log.lock().deferred);
            }
        }
        carried
    }

    /// As [`Writer::append`], for a batch whose replies wait for a sync. The sync joins its parts
    /// into one record of the first segment, and so syncs only one file. [`Writer::join_buffered`]
    /// must be called between this and any later `append`.
    pub fn buffer_record(&self, shard: usize, batch: Batch, fill: impl FnOnce(&mut Commands)) {
        let mut bytes = self.take_carried_by_others(shard, batch);
        let mut shard_log = self.shard_logs[shard].lock();
        bytes.append(&mut shard_log.deferred);
        let mut commands = Commands { bytes: &mut bytes, db: 0 };
        fill(&mut commands);
        commands.select(0);
        shard_log.gathered.push((batch.number, bytes));
        shard_log.last_number = batch.number;
    }

    /// Writes a record for each buffered batch up to `through`. All their parts must be buffered.
    pub fn join_buffered(&self, through: u64) {
        let take = |shard_log: &mut ShardLog| {
            let count = shard_log.gathered.partition_point(|(number, _)| *number <= through);
            Vec::from_iter(shard_log.gathered.drain(..count))
        };
        let first = &mut *self.shard_logs[0].lock();
        let mut parts = take(first);
        self.shard_logs[1..]
            .iter()
            .for_each(|shard_log| parts.append(&mut take(&mut shard_log.lock())));
        parts.sort_by_key(|(number, _)| *number);
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            let header = self.header(Kind::Whole, parts[0].0, 1);
            let fill = |body: &mut Vec<u8>| {
                parts.iter().for_each(|(_, bytes)| body.extend_from_slice(bytes))
            };
            first.appended_bytes += first.current.queue(header, fill);
            (first.current.unmarked, first.current.needs_sync) = (Some(header.number), true);
            self.deferring.fetch_or(1, Ordering::SeqCst);
        }
        if !parts.is_empty() {
            first.current.pad();
        }
    }

    fn flush_shard(&self, shard: usize, shard_log: &mut ShardLog) -> io::Result<()> {
        shard_log.segments().try_for_each(Segment::flush)?;
        if self.deferring.load(Ordering::SeqCst) >> shard & 1 == 1 {
            self.deferring.fetch_and(!(1 << shard), Ordering::SeqCst);
        }
        Ok(())
    }

    fn header(&self, kind: Kind, number: u64, segments: u64) -> Header {
        Header { kind, number, segments, synced: self.synced(), body_bytes: 0, body_checksum: 0 }
    }

    /// Writes all deferred and unwritten records.
    pub fn flush(&self) -> io::Result<()> {
        self.shard_logs
            .iter()
            .enumerate()
            .try_for_each(|(shard, shard_log)| self.flush_shard(shard, &mut shard_log.lock()))
    }

    /// Makes batches up to `through` durable. All of their records must have been appended.
    pub fn sync(&self, through: u64) -> io::Result<()> {
        self.sync_in(&SyncPool::default(), through)
    }

    pub fn sync_in(&self, pool: &SyncPool, through: u64) -> io::Result<()> {
        let _sync_guard = self.syncing.lock();
        self.join_buffered(through);
        let appended_bytes = self.appended_bytes();
        self.flush()?;
        if self.has_failed() {
            return Err(io::Error::other("an earlier fsync failed"));
        }
        let (mut indexes, mut files) = (Vec::new(), Vec::new());
        for shard_log in &self.shard_logs {
            for segment in shard_log.lock().segments() {
                // A segment with unwritten bytes needs another sync.
                if std::mem::replace(&mut segment.needs_sync, !segment.unwritten.is_empty()) {
                    indexes.push((
                        shard_log,
                        segment.key,
                        segment.cache_evictor.advance(segment.written_bytes),
                    ));
                    files.push(segment.file.clone());
                }
            }
        }
        let results = pool.sync_all(&files);
        for ((shard_log, key, _), _) in
            indexes.iter().zip(&results).filter(|(_, result)| result.is_err())
        {
            shard_log.lock().segments().filter(|s| s.key == *key).for_each(|s| s.failure = true);
        }
        results.into_iter().collect::<io::Result<()>>()?;
        for (file, (_, _, end)) in files.iter().zip(&indexes) {
            end.inspect(|&end| file.drop_cache(end));
        }
        // Rewrites that keep failing must not exhaust file descriptors.
        for shard_log in &self.shard_logs {
            shard_log
                .lock()
                .earlier
                .retain(|segment| segment.needs_sync || !segment.unwritten.is_empty());
        }
        self.synced_bytes.store(appended_bytes, Ordering::Relaxed);
        self.synced.fetch_max(through, Ordering::Release);
        Ok(())
    }

    /// Appends a sync mark to each idle, fully synced segment, so that corruption in it is never
    /// mistaken for a torn tail.
    pub fn mark(&self) -> io::Result<()> {
        let header = self.header(Kind::Mark, 0, 0);
        for shard_log in &self.shard_logs {
            let shard_log = &mut *shard_log.lock();
            if shard_log.current.unmarked.take_if(|last| *last <= header.synced).is_some() {
                shard_log.appended_bytes += shard_log.current.queue(header, |_| {});
            }
        }
        self.flush()
    }

    /// Switches to a new generation. No batch may be running.
    pub fn switch_to(&self, segments: Vec<Segment>) {
        self.join_buffered(u64::MAX);
        for (shard_log, segment) in self.shard_logs.iter().zip(segments) {
            let shard_log = &mut *shard_log.lock();
            shard_log.earlier.push(std::mem::replace(&mut shard_log.current, segment));
        }
    }

    /// Closes the segments of earlier generations, once a base has replaced them.
    pub fn release_earlier(&self) {
        for shard_log in &self.shard_logs {
            // Closing a removed file can take long, so it happens outside the lock.
            let earlier = std::mem::take(&mut shard_log.lock().earlier);
            drop(earlier);
        }
    }

    /// Returns whether a sync has failed, so that only a new base can make the journal durable
    /// again.
    pub fn has_failed(&self) -> bool {
        self.shard_logs
            .iter()
            .any(|shard_log| shard_log.lock().segments().any(|segment| segment.failure))
    }

    pub fn is_syncing(&self) -> bool {
        self.syncing.is_locked()
    }

    pub fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    /// Returns the number of the last batch of which any record has been appended.
    pub fn last_number(&self) -> u64 {
        self.shard_logs.iter().map(|shard_log| shard_log.lock().last_number).max().unwrap_or(0)
    }

    pub fn appended_bytes(&self) -> u64 {
        self.shard_logs.iter().map(|shard_log| shard_log.lock().appended_bytes).sum()
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.appended_bytes().saturating_sub(self.synced_bytes.load(Ordering::Relaxed))
    }

    pub fn unwritten_bytes(&self) -> usize {
        let collect_shard_files = |shard_log: &mut ShardLog| {
            shard_log.segments().map(|s| s.unwritten.len()).sum::<usize>()
        };
        self.shard_logs.iter().map(|shard_log| collect_shard_files(&mut shard_log.lock())).sum()
    }
}
