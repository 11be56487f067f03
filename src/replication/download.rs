//! Receiving a master's RDB, and putting it in place of the data.
//!
//! The new data are built apart, and swapped in at one point in the order. `repl-diskless-load`
//! decides only whether the old data stay until then, or go first to make room.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::attempt::{Activity, Attempt};
use super::history::{History, ID_LEN};
use super::wire::Wire;
use crate::config::DisklessLoad;
use crate::formats::Corruption;
use crate::persistence::{Dataset, Loading, Source};

const FILE_BUFFER_BYTES: usize = 256 << 10;

/// How the end of an RDB is told.
enum Framing {
    Length(u64),
    EndMark(Vec<u8>),
}

pub fn full_sync(
    attempt: &Arc<Attempt>,
    wire: &mut Wire,
    id: String,
    offset: u64,
) -> io::Result<()> {
    *attempt.activity.lock() = Activity::Transfer { total_bytes: 0 };
    let framing = Framing::parse(&wire.line()?)?;
    attempt.has_begun_loading.store(true, Relaxed);
    let total_bytes = if let Framing::Length(bytes) = framing { bytes } else { 0 };
    *attempt.activity.lock() = Activity::Transfer { total_bytes };
    wire.last_sign_of_life = Some(Instant::now());
    let is_empty = attempt.in_order(|cx, _| {
        cx.shards().all(|shard| shard.keyspace.tables.iter().all(|table| table.is_empty()))
    })?;
    let config = attempt.shared.routing().config.clone();
    let dataset = match (config.repl_diskless_load, is_empty) {
        // With no data to serve, the file would only cost time, unless a slow load has been asked for.
        (DisklessLoad::Disabled, true) if config.key_load_delay == 0 => {
            framing.load(attempt, wire, &Loading::new(total_bytes))?
        }
        (DisklessLoad::Swapdb, _) if attempt.has_part_of(&id) => {
            attempt.is_loading_aside.store(true, Relaxed);
            framing.load(attempt, wire, &Loading::new(total_bytes))?
        }
        // Data from another history are kept, but not served.
        (DisklessLoad::Swapdb, _) => {
            let loading =
                attempt.in_order(move |cx, attempt| attempt.begin_loading(cx, total_bytes))?;
            framing.load(attempt, wire, &loading)?
        }
        (DisklessLoad::Flushdb, _) | (DisklessLoad::OnEmptyDb, true) => {
            framing.load(attempt, wire, &*make_room(attempt, total_bytes)?)?
        }
        (DisklessLoad::Disabled | DisklessLoad::OnEmptyDb, _) => {
            let mut file = tempfile::tempfile_in(&config.dir)?;
            framing.copy(wire, &mut file)?;
            let file_bytes = file.stream_position()?;
            if !is_empty {
                file.rewind()?;
                let bytes = BufReader::with_capacity(
                    FILE_BUFFER_BYTES,
                    Attended { file: file.try_clone()?, wire, attempt },
                );
                Dataset::validate(&attempt.shared, create_source(bytes, &0.into()))
                    .map_err(report_corruption)?;
            }
            let loading = make_room(attempt, file_bytes)?;
            file.rewind()?;
            load(
                attempt,
                BufReader::with_capacity(FILE_BUFFER_BYTES, Attended { file, wire, attempt }),
                &loading,
            )?
        }
    };
    let db = dataset.aux.get(super::checkpoint::DB).and_then(|db| db.parse().ok()).unwrap_or(0);
    if db as usize >= config.databases {
        return Err(io::Error::other(format!("it uses database {db}: raise `databases`")));
    }
    let installed = attempt.in_order(move |cx, attempt| {
        attempt.end_loading(cx);
        let replication = &cx.shared.services.replication;
        replication.state.lock().traffic.received_bytes += attempt.read_bytes.load(Relaxed);
        replication.replace_data(cx, dataset, History::starting_at(id, offset, db))
    });
    installed?.map_err(io::Error::other)?;
    attempt.has_begun_loading.store(false, Relaxed);
    log::info!("MASTER <-> REPLICA sync: Finished with success");
    Ok(())
}

/// Drops the data, and has clients answered with LOADING.
fn make_room(attempt: &Arc<Attempt>, total_bytes: u64) -> io::Result<Arc<Loading>> {
    log::info!("MASTER <-> REPLICA sync: Flushing old data");
    attempt.in_order(move |cx, attempt| {
        let loading = attempt.begin_loading(cx, total_bytes);
        let emptied = cx.shared.services.replication.replace_data(
            cx,
            Dataset::empty(cx.routing()),
            History::default(),
        );
        emptied.map(|()| loading).map_err(io::Error::other)
    })?
}

fn load(attempt: &Attempt, bytes: impl BufRead, loading: &Loading) -> io::Result<Dataset> {
    log::info!("MASTER <-> REPLICA sync: Loading DB in memory");
    let source = create_source(bytes, &loading.loaded_bytes);
    let (dataset, _) = Dataset::load(&attempt.shared, source).map_err(report_corruption)?;
    log::info!("Done loading RDB, keys loaded: {}, keys expired: 0.", dataset.keys_loaded);
    Ok(dataset)
}

fn create_source<R>(bytes: R, progress: &AtomicU64) -> Source<'_, R> {
    Source { bytes, name: "the master's RDB", expired_by_ms: 0, progress }
}

fn report_corruption(corruption: Corruption) -> io::Error {
    log::warn!("Internal error in RDB reading: {corruption}");
    io::Error::other(format!("Failed trying to load the MASTER synchronization DB: {corruption}"))
}

impl Framing {
    fn parse(line: &str) -> io::Result<Framing> {
        let framing = match line.strip_prefix("$EOF:") {
            Some(mark) => (mark.len() == ID_LEN).then(|| Framing::EndMark(mark.into())),
            None => {
                line.strip_prefix('$').and_then(|bytes| bytes.parse().ok()).map(Framing::Length)
            }
        };
        framing.ok_or_else(|| io::Error::other(format!("in place of an RDB it sends: {line}")))
    }

    fn load(&self, attempt: &Attempt, wire: &mut Wire, loading: &Loading) -> io::Result<Dataset> {
        let (dataset, ends_there) = match self {
            &Framing::Length(bytes) => {
                let mut rdb = wire.take(bytes);
                (load(attempt, &mut rdb, loading)?, rdb.limit() == 0)
            }
            Framing::EndMark(mark) => {
                let (dataset, mut ending) = (load(attempt, &mut *wire, loading)?, [0; ID_LEN]);
                wire.read_exact(&mut ending)?;
                (dataset, ending == mark[..])
            }
        };
        ends_there
            .then_some(dataset)
            .ok_or_else(|| io::Error::other("its RDB does not end where it should"))
    }

    /// The end mark is copied too. Nothing follows it until the master has heard from this server.
    fn copy(&self, wire: &mut Wire, file: &mut File) -> io::Result<()> {
        let (mut left, mark) = match self {
            Framing::Length(bytes) => (*bytes, None),
            Framing::EndMark(mark) => (u64::MAX, Some(mark)),
        };
        let mut last = Vec::new();
        while left > 0 && mark != Some(&last) {
            let piece = wire.fill_buf()?;
            let piece = &piece[..left.min(piece.len() as u64) as usize];
            file.write_all(piece)?;
            last.extend_from_slice(&piece[piece.len().saturating_sub(ID_LEN)..]);
            last.drain(..last.len().saturating_sub(ID_LEN));
            let len = piece.len();
            wire.consume(len);
            left -= len as u64;
        }
        Ok(())
    }
}

/// A file whose reading keeps the link alive, and ends if the attempt is called off.
struct Attended<'a, 'b> {
    file: File,
    wire: &'a mut Wire<'b>,
    attempt: &'a Attempt,
}

impl Read for Attended<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.wire.show_life();
        self.attempt.check().and_then(|()| self.file.read(out))
    }
}
