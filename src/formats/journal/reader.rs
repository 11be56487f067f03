//! Merges the segments back into batches, and finds the end of the journal.
//!
//! The journal ends before the first incomplete batch. That is a torn tail if a crash explains it,
//! and corruption if the manifest or a later record shows that the batch had been durable.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use crc_fast::crc32_iscsi;

use super::manifest::Generation;
use super::record::{HEADER_BYTES, Header, Kind, PREAMBLE_BYTES, preamble};
use super::store::Store;
use crate::formats::disk::{Cursor, File, UncachedWriter, open_if_present};
use crate::formats::error::Corruption;

/// The number of bytes that a search reads from a segment at a time.
const STEP_BYTES: u64 = 64 << 10;

/// One record of a complete batch.
pub struct Part<'a> {
    /// The shard whose keys it touches, and the shard count at that time. `None` if it may touch
    /// any key.
    pub shard: Option<(usize, usize)>,
    pub commands: &'a [u8],
    /// The file and offset of `commands`.
    pub file: &'a str,
    pub offset: u64,
}

/// The part of a segment after the last complete batch.
#[derive(Debug)]
pub struct Tail {
    pub file: Arc<str>,
    pub offset: u64,
    pub bytes: u64,
    /// It holds a corrupt or partial record, not only records of incomplete batches.
    pub torn: bool,
}

#[derive(Debug, Default)]
pub struct JournalEnd {
    /// The number of the last complete batch.
    pub last: u64,
    /// The last complete batch of each generation, for [`Store::truncate`].
    pub ends: Vec<u64>,
    pub tails: Vec<Tail>,
    /// Set if durable batches have been lost, so that truncating here needs an operator's consent.
    pub corruption: Option<Corruption>,
}

/// Calls `apply` with the records of each complete batch, in order. Fails only if `apply` or the
/// disk does.
pub fn read(
    store: &Store,
    apply: &mut dyn FnMut(Part) -> Result<(), Corruption>,
) -> Result<JournalEnd, Corruption> {
    let Some(manifest) = store.manifest() else { return Ok(JournalEnd::default()) };
    let mut journal_end = JournalEnd { last: manifest.after, ..JournalEnd::default() };
    // The expected location of the first incomplete batch.
    let mut gap: Option<Corruption> = None;
    for generation in &manifest.generations {
        let mut defect = None;
        let open = |shard| Segment::open(store, generation, shard, &mut defect);
        let mut segments = (0..generation.shards).map(open).collect::<Result<Vec<_>, _>>()?;
        let before = journal_end.last;
        while generation.last != Some(journal_end.last)
            && merge(&mut segments, journal_end.last + 1, apply)?
        {
            journal_end.last += 1;
        }
        journal_end.ends.push(journal_end.last);
        if generation.last == Some(journal_end.last) {
            continue;
        }
        if gap.is_none() || journal_end.last > before {
            gap = Some(locate_gap(&segments, journal_end.last + 1));
        }
        journal_end.corruption = journal_end.corruption.or(defect);
        let same_boot = generation.boot_id != 0 && generation.boot_id == store.disk.boot_id();
        let mut stored = generation.last.is_some();
        for segment in &mut segments {
            let analysis = segment.analyze_tail(&mut journal_end.tails)?;
            stored |= analysis.synced > journal_end.last;
            // Without a power loss, writes to one file are never reordered.
            journal_end.corruption = journal_end.corruption.or(analysis.hole.filter(|_| same_boot));
        }
        journal_end.corruption = journal_end.corruption.or(gap.clone().filter(|_| stored));
    }
    Ok(journal_end)
}

/// Applies batch `number` if it is complete, and returns whether it was.
fn merge(
    segments: &mut [Segment],
    number: u64,
    apply: &mut dyn FnMut(Part) -> Result<(), Corruption>,
) -> Result<bool, Corruption> {
    let (present, needed) = presence(segments, number);
    if present == 0 || present != needed {
        return Ok(false);
    }
    let shards = segments.len();
    for (shard, segment) in segments.iter_mut().enumerate() {
        if let Some(header) = segment.head.filter(|header| header.number == number) {
            apply(Part {
                shard: (header.kind == Kind::Part).then_some((shard, shards)),
                commands: &segment.body,
                file: &segment.name,
                offset: segment.offset + HEADER_BYTES as u64,
            })?;
            segment.advance()?;
        }
    }
    Ok(true)
}

/// Returns two masks: the segments whose next record is of batch `number`, and those that such
/// records list.
fn presence(segments: &[Segment], number: u64) -> (u64, u64) {
    let heads = segments.iter().enumerate().filter_map(|(shard, s)| Some((shard, s.head?)));
    heads
        .filter(|(_, header)| header.number == number)
        .fold((0, 0), |(present, needed), (shard, header)| {
            (present | 1 << shard, needed | header.segments)
        })
}

/// Returns the location in the segment that most likely lost its record of batch `number`.
fn locate_gap(segments: &[Segment], number: u64) -> Corruption {
    let (present, needed) = presence(segments, number);
    let corruption_rank = |(shard, segment): &(usize, &Segment)| {
        ((needed & !present) >> shard & 1, segment.is_stuck(), segment.head.is_none())
    };
    let (_, segment) =
        segments.iter().enumerate().max_by_key(corruption_rank).unwrap_or((0, &segments[0]));
    let state = if segment.is_stuck() { "damaged" } else { "missing" };
    let problem = format!("a record is {state}: batch {number} had been stored but cannot be read");
    Corruption::new(&segment.name, segment.offset, problem)
}

/// Returns the file's size without trailing zeros. No record ends in a zero byte.
fn size_without_padding(file: &Arc<dyn File>) -> io::Result<u64> {
    for step in (0..file.size()?.div_ceil(STEP_BYTES)).rev() {
        let (start, mut block) = (step * STEP_BYTES, Vec::new());
        Cursor::new(file.clone(), start).take(STEP_BYTES).read_to_end(&mut block)?;
        if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
            return Ok(start + last as u64 + 1);
        }
    }
    Ok(0)
}

#[derive(Default)]
struct TailAnalysis {
    synced: u64,
    /// Corrupt bytes that an intact record follows.
    hole: Option<Corruption>,
}

struct Segment {
    name: Arc<str>,
    key: u64,
    file: Option<(Arc<dyn File>, BufReader<UncachedWriter>)>,
    size: u64,
    /// The offset of the next record, its header if it is intact, and its body.
    offset: u64,
    head: Option<Header>,
    body: Vec<u8>,
    /// The highest `synced` field of any record so far.
    synced: u64,
}

impl Segment {
    /// Opens a segment. If it is missing or has the wrong preamble, sets `corruption`.
    fn open(
        store: &Store,
        generation: &Generation,
        shard: usize,
        corruption: &mut Option<Corruption>,
    ) -> Result<Segment, Corruption> {
        let file_name = store.segment_name(generation.id, shard);
        let name: Arc<str> = store.disk.describe(&file_name).into();
        let failed = |error| Corruption::new(&name, 0, error);
        let (key, body) = (generation.segment_key(shard), Vec::new());
        let mut segment = Segment {
            name: name.clone(),
            key,
            file: None,
            size: 0,
            offset: 0,
            head: None,
            body,
            synced: 0,
        };
        let Some(file) = open_if_present(&*store.disk, &file_name).map_err(failed)? else {
            corruption.get_or_insert(Corruption::new(&name, 0, "the segment is missing"));
            return Ok(segment);
        };
        let (mut reader, mut start) = (Cursor::new(file.clone(), 0).buffered(), Vec::new());
        reader.by_ref().take(PREAMBLE_BYTES as u64).read_to_end(&mut start).map_err(failed)?;
        if start != preamble(key) {
            corruption.get_or_insert(Corruption::new(
                &name,
                0,
                "not the segment that the manifest names",
            ));
        }
        (segment.size, segment.offset) =
            (size_without_padding(&file).map_err(failed)?, start.len() as u64);
        segment.file = Some((file, reader));
        segment.advance().map(|()| segment)
    }

    fn is_stuck(&self) -> bool {
        self.head.is_none() && self.offset < self.size
    }

    /// Advances to the next record that belongs to a batch.
    fn advance(&mut self) -> Result<(), Corruption> {
        loop {
            self.offset += self.head.map_or(0, |header| HEADER_BYTES as u64 + header.body_bytes);
            self.head =
                self.read_record().map_err(|e| Corruption::new(&self.name, self.offset, e))?;
            self.synced = self.synced.max(self.head.map_or(0, |header| header.synced));
            if self.head.is_none_or(|header| header.kind != Kind::Mark) {
                return Ok(());
            }
        }
    }

    fn read_record(&mut self) -> io::Result<Option<Header>> {
        let available_bytes = self.size.checked_sub(self.offset + HEADER_BYTES as u64);
        let (Some((_, reader)), Some(available_bytes)) = (&mut self.file, available_bytes) else {
            return Ok(None);
        };
        let mut bytes = [0; HEADER_BYTES];
        reader.read_exact(&mut bytes)?;
        let header = Header::decode(&bytes, self.key, self.offset);
        let Some(header) = header.filter(|header| header.body_bytes <= available_bytes) else {
            return Ok(None);
        };
        self.body.resize(header.body_bytes as usize, 0);
        reader.read_exact(&mut self.body)?;
        Ok(Some(header).filter(|header| header.body_checksum == crc32_iscsi(&self.body)))
    }

    /// Reads to the end of the file, skipping corrupt bytes, and returns what its records prove
    /// about durability.
    fn analyze_tail(&mut self, tails: &mut Vec<Tail>) -> Result<TailAnalysis, Corruption> {
        let (offset, bytes) = (self.offset, self.size.saturating_sub(self.offset));
        let (mut hole, mut torn) = (None, false);
        while self.offset < self.size {
            if self.is_stuck() {
                torn = true;
                let here = Corruption::new(&self.name, self.offset, "a record is damaged");
                match self.find_header() {
                    Ok(true) => hole = hole.or(Some(here)),
                    Ok(false) => break,
                    Err(error) => return Err(Corruption::new(here.file, here.offset, error)),
                }
            }
            self.advance()?;
        }
        tails.extend((bytes > 0).then(|| Tail { file: self.name.clone(), offset, bytes, torn }));
        Ok(TailAnalysis { synced: self.synced, hole })
    }

    /// Advances to the next offset that holds a valid header.
    fn find_header(&mut self) -> io::Result<bool> {
        let Some((file, reader)) = &mut self.file else { return Ok(false) };
        for start in (self.offset + 1..self.size).step_by(STEP_BYTES as usize) {
            let mut block = Vec::new();
            let mut window =
                Cursor::new(file.clone(), start).take(STEP_BYTES + HEADER_BYTES as u64);
            window.read_to_end(&mut block)?;
            let mut candidates = (start..).zip(block.array_windows());
            if let Some((at, _)) =
                candidates.find(|(at, b)| Header::decode(b, self.key, *at).is_some())
            {
                (self.offset, *reader) = (at, Cursor::new(file.clone(), at).buffered());
                return Ok(true);
            }
        }
        Ok(false)
    }
}
