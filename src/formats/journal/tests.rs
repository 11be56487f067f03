//! Tests of the journal on a disk that loses, tears and reorders writes, and fails.
//!
//! Each record holds its batch's number, and a base holds the number of batches that it replaces,
//! so the recovered data show directly whether they are an exact prefix.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::formats::disk::simulated::SimulatedDisk;
use crate::formats::disk::{Disk, TempFile, read_all};

fn open(disk: &SimulatedDisk) -> Store {
    Store::open(Arc::new(disk.clone()), "j").unwrap()
}

fn body(batch: Batch) -> Vec<u8> {
    let parts = if batch.exclusive { 1 } else { batch.shards.count_ones() };
    format!("{} {parts} {};", batch.number, "x".repeat(batch.number as usize % 90)).into_bytes()
}

/// Reads the journal, and checks that it yields complete batches without gaps.
fn replay(store: &Store) -> JournalEnd {
    let manifest = store.manifest().cloned().unwrap_or_default();
    if let Some(base) = manifest.base {
        let bytes = read_all(store.disk.open(&store.base_name(base.id)).unwrap()).unwrap();
        assert_eq!(bytes, manifest.after.to_le_bytes());
    }
    let (mut last, mut parts_left) = (manifest.after, 0);
    let journal_end = read(store, &mut |part| {
        for body in str::from_utf8(part.commands).unwrap().split_terminator(';') {
            let mut words = body.split(' ').map(str::parse::<u64>);
            let (number, parts) = (words.next().unwrap().unwrap(), words.next().unwrap().unwrap());
            if parts_left == 0 {
                (last, parts_left) = (last + 1, parts);
            }
            assert_eq!(number, last);
            parts_left -= 1;
        }
        Ok(())
    });
    let journal_end = journal_end.unwrap();
    assert_eq!((journal_end.last, parts_left), (last, 0));
    journal_end
}

/// One run of a server, whose shards process their parts of batches at independent rates.
struct Run {
    store: Store,
    writer: Writer,
    queues: Vec<VecDeque<Batch>>,
    issued: u64,
    gathers: bool,
    rewrite: Option<(Generation, u64)>,
    /// Batches up to these were acknowledged under `everysec`, and under `always`.
    written: u64,
    synced: u64,
}

impl Run {
    fn start(mut store: Store, journal_end: &JournalEnd, shards: usize) -> io::Result<Run> {
        let (generation, segments) = store.create_generation(shards)?;
        store.truncate(&journal_end.ends, Some(generation))?;
        store.remove_unlisted();
        let (last, queues) = (journal_end.last, vec![VecDeque::new(); shards]);
        let writer = Writer::new(segments, last);
        Ok(Run {
            store,
            writer,
            queues,
            issued: last,
            gathers: false,
            rewrite: None,
            written: last,
            synced: last,
        })
    }

    fn issue(&mut self, rng: &mut Rng) {
        self.issued += 1;
        let shards = rng.u64(1..1 << self.queues.len());
        let batch = Batch { number: self.issued, shards, exclusive: rng.u8(..4) == 0 };
        let named = (0..self.queues.len()).filter(|shard| shards >> shard & 1 == 1);
        for shard in named.take(if batch.exclusive { 1 } else { MAX_SHARDS }) {
            self.queues[shard].push_back(batch);
        }
    }

    fn run_part(&mut self, shard: usize) {
        if let Some(batch) = self.queues[shard].pop_front() {
            let fill = |commands: &mut Commands| commands.push(0, &body(batch));
            match self.gathers {
                true => self.writer.buffer_record(shard, batch, fill),
                false => drop(self.writer.append(shard, batch, fill)),
            }
        }
    }

    fn run_all(&mut self) {
        for shard in 0..self.queues.len() {
            (0..self.queues[shard].len()).for_each(|_| self.run_part(shard));
        }
    }

    fn appended(&self) -> u64 {
        self.queues.iter().filter_map(|q| Some(q.front()?.number - 1)).min().unwrap_or(self.issued)
    }

    fn advance_rewrite(&mut self) -> io::Result<()> {
        if let Some((generation, after)) = self.rewrite.take() {
            let (disk, id) = (self.store.disk.clone(), generation.id);
            let temp_name = self.store.temp_name(id);
            let temp_file = TempFile::create(&*disk, &temp_name)?;
            temp_file.fill(&mut |out| out.write_all(&after.to_le_bytes()))?;
            temp_file.publish(&self.store.base_name(id))?;
            self.store.update(|manifest| {
                manifest.rebase(Some(Base { id, expired_by_ms: 0 }), after, Some(generation))
            })?;
            self.writer.release_earlier();
            self.store.remove_unlisted();
        } else {
            let (generation, segments) = self.store.create_generation(self.queues.len())?;
            self.store.update(|manifest| manifest.generations.push(generation))?;
            self.run_all();
            self.writer.switch_to(segments);
            self.rewrite = Some((generation, self.issued));
        }
        Ok(())
    }

    fn step(&mut self, rng: &mut Rng) -> io::Result<()> {
        let appended = self.appended();
        match rng.u8(..40) {
            0 => self.advance_rewrite()?,
            1 => self.writer.mark()?,
            2..4 => self.writer.sync(appended).map(|()| self.synced = appended)?,
            4 => {
                self.run_all();
                self.writer.join_buffered(u64::MAX);
                self.gathers = !self.gathers;
            }
            5..8 if !self.gathers => self.writer.flush().map(|()| self.written = appended)?,
            8..18 => self.issue(rng),
            _ => self.run_part(rng.usize(..self.queues.len())),
        }
        Ok(())
    }
}

#[test]
fn every_crash_leaves_a_prefix_with_all_that_was_acknowledged() {
    let (mut batches, mut torn_tails) = (0, 0);
    for seed in 0..400 {
        let (rng, disk) = (&mut Rng::with_seed(seed), SimulatedDisk::new(seed));
        let (mut after_kill, mut after_power_cut, mut failed_sync) = (0, 0, false);
        for _ in 0..6 {
            disk.set_failures(0, u64::MAX);
            // Pages that a failed sync dropped remain readable only until they leave the cache.
            if rng.bool() || std::mem::take(&mut failed_sync) {
                disk.simulate_power_loss();
                after_kill = after_power_cut;
            }
            let store = open(&disk);
            let journal_end = replay(&store);
            assert!(
                journal_end.corruption.is_none() && journal_end.last >= after_kill,
                "seed {seed}: {journal_end:?}"
            );
            torn_tails += journal_end.tails.iter().filter(|tail| tail.torn).count();
            batches += journal_end.last;

            let failure_percent = [0, 0, 4][rng.usize(..3)];
            disk.set_failures(failure_percent, rng.u64(1..250));
            failed_sync = failure_percent > 0;
            let Ok(mut run) = Run::start(store, &journal_end, rng.usize(1..5)) else { continue };
            for _ in 0..rng.u32(..200) {
                let _ = run.step(rng);
            }
            (after_kill, after_power_cut) = (run.written.max(run.synced), run.synced);
        }
    }
    assert!(batches > 10_000 && torn_tails > 100, "{batches} batches, {torn_tails} torn tails");
}

/// Returns a disk with thirty batches on three shards, synced and marked if `sync`.
fn filled_disk(sync: bool) -> (SimulatedDisk, String) {
    let disk = SimulatedDisk::new(0);
    let mut run = Run::start(open(&disk), &JournalEnd::default(), 3).unwrap();
    let mut rng = Rng::with_seed(3);
    (0..30).for_each(|_| run.issue(&mut rng));
    run.run_all();
    if sync {
        run.writer.sync(30).and_then(|()| run.writer.mark()).unwrap();
    }
    (disk, run.store.segment_name(1, 1))
}

#[test]
fn any_flipped_byte_in_synced_records_is_damage() {
    let (disk, name) = filled_disk(true);
    let size = disk.open(&name).unwrap().size().unwrap() as usize;
    disk.modify_file(&name, |_| {});
    disk.simulate_power_loss();
    for at in (0..size - record::HEADER_BYTES).step_by(7) {
        disk.modify_file(&name, |bytes| bytes[at] ^= 0x10);
        let corruption = replay(&open(&disk)).corruption.unwrap();
        assert!(
            corruption.file == name
                && (corruption.offset..corruption.offset + 150).contains(&(at as u64))
        );
        disk.modify_file(&name, |bytes| bytes[at] ^= 0x10);
    }
}

#[test]
fn a_hole_in_unsynced_records_is_damage_unless_the_power_was_cut() {
    let (disk, name) = filled_disk(false);
    disk.modify_file(&name, |bytes| bytes[300] ^= 1);
    assert_eq!(replay(&open(&disk)).corruption.unwrap().file, name);
    disk.simulate_power_loss();
    assert!(replay(&open(&disk)).corruption.is_none());
}

#[test]
fn a_missing_segment_is_corruption() {
    let (disk, name) = filled_disk(false);
    disk.remove(&name).unwrap();
    assert_eq!(
        replay(&open(&disk)).corruption.unwrap().to_string(),
        "j.rutile.1.1.log, offset 0: the segment is missing"
    );
}

#[test]
fn lazy_expiries_open_the_next_record_that_holds_their_shard() {
    let disk = SimulatedDisk::new(0);
    let run = Run::start(open(&disk), &JournalEnd::default(), 2).unwrap();
    run.writer.defer_effects(1, |commands| commands.push(0, b"expiry;"));
    for (number, shards) in [(1, 0b01), (2, 0b11), (3, 0b11)] {
        let batch = Batch { number, shards, exclusive: true };
        run.writer.append(0, batch, |commands| commands.push(0, b"write;")).unwrap();
    }
    let mut seen = Vec::new();
    let mut collect = |part: Part| {
        seen.extend_from_slice(part.commands);
        Ok(())
    };
    read(&run.store, &mut collect).unwrap();
    assert_eq!(seen, b"write;expiry;write;write;");
}

#[test]
fn empty_records_are_written_once_a_later_one_has_effects() {
    // Both orders, since shards run independently.
    for steps in
        [[(0, 1, false), (0, 2, false), (1, 3, true)], [(0, 1, false), (1, 3, true), (0, 2, false)]]
    {
        let run = Run::start(open(&SimulatedDisk::new(0)), &JournalEnd::default(), 2).unwrap();
        let mut readable = Vec::new();
        for (shard, number, has_effects) in steps {
            let batch = Batch { number, shards: 1 << shard, exclusive: false };
            run.writer
                .append(shard, batch, |commands| {
                    commands.push(0, if has_effects { b"x" } else { b"" })
                })
                .unwrap();
            readable.push(read(&run.store, &mut |_| Ok(())).unwrap().last);
        }
        assert_eq!((readable[0], readable[2]), (0, 3));
    }
}

#[test]
fn a_manifest_round_trips_and_notices_any_change() {
    let generation = Generation { id: 4, shards: 2, salt: u64::MAX, boot_id: 9, last: None };
    let manifest = Manifest {
        base: Some(Base { id: 3, expired_by_ms: 1_800_000_000_000 }),
        after: 17,
        generations: vec![Generation { id: 3, last: Some(20), ..generation }, generation],
        covers: vec![5, 6],
        retired: true,
    };
    let text = manifest.to_text();
    assert_eq!(Manifest::parse(text.as_bytes()).unwrap(), manifest);
    assert!(Manifest::parse(text.replace("last 20", "last 21").as_bytes()).is_err());
    let newer = Manifest::parse(text.replace("journal 1", "journal 2").as_bytes());
    assert!(newer.unwrap_err().to_string().contains("newer release"));
}
