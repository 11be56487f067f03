//! The sequencer: the total order of batches, and the only lock on shards.
//!
//! A published batch takes the next position and names its shards. Its work on a shard may start
//! once no earlier batch has work left there; an exclusive batch waits for all its shards, and is
//! one unit of work. The thread that claims a unit holds its shards until it finishes. This cannot
//! deadlock, and a batch never touches a shard that it does not name.
//!
//! Any thread may claim any unit. Each prefers its own shard's, but runs others' rather than wait
//! for an owner that is asleep or in a system call.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crossbeam_utils::CachePadded;

use crate::util::sync::Ordering::{Relaxed, Release, SeqCst};
use crate::util::sync::{AtomicPtr, AtomicU64, Mutex};

/// A batch's replies wait for all earlier batches. If one of those is this old, a batch that uses the
/// clock waits too, so that a TTL does not run out before the reply that announces it.
const MAX_OVERTAKEN_AGE_MS: i64 = 5;

/// What the sequencer assigns to a batch. No field ever decreases along the order.
#[derive(Clone, Copy, Default)]
pub struct BatchSequence {
    pub position: u64,
    /// The number of batches so far that may write, including this one.
    pub write_number: u64,
    pub now_ms: i64,
}

pub struct Entry {
    pub shards: u64,
    pub is_exclusive: bool,
    pub may_write: bool,
    /// Its results depend on when it runs.
    pub uses_clock: bool,
    pub now_ms: i64,
}

struct Slot<T> {
    position: AtomicU64,
    /// The shards on which the batch has work left.
    pending: AtomicU64,
    /// All its shards if the batch is exclusive, or else zero.
    exclusive: AtomicU64,
    /// It may start once every batch before this position is finished.
    start_position: AtomicU64,
    published_ms: AtomicU64,
    item: AtomicPtr<(BatchSequence, Box<T>)>,
}

pub struct Sequencer<T> {
    slots: Box<[CachePadded<Slot<T>>]>,
    /// The sequence of the next batch, before its own time and write are counted.
    next: CachePadded<Mutex<BatchSequence>>,
    published: CachePadded<AtomicU64>,
    /// Every batch before this position is finished.
    finished: CachePadded<AtomicU64>,
    /// Indexed by shard: its work before this position has been claimed. It only increases, so a
    /// thread that was descheduled while reading a slot cannot claim the slot's next batch.
    claimed: Box<[CachePadded<AtomicU64>]>,
    /// A mask of the reactors that wait for other threads' work, and the position that each waits
    /// for.
    sleepers: CachePadded<AtomicU64>,
    awaited: Box<[AtomicU64]>,
    /// Unique in the process, so that a handle cannot be used with another sequencer.
    id: u64,
    segments: PhantomData<Box<T>>,
}

/// Owning handle to a published batch. Pass it to [`Sequencer::reclaim`] once `position <
/// finished()`.
pub struct BatchHandle<T> {
    item: *mut (BatchSequence, Box<T>),
    sequencer_id: u64,
    sequence: BatchSequence,
}

/// Permission to run one unit of work: a shard batch, or an exclusive batch.
pub struct Claim<'a, T> {
    sequencer: &'a Sequencer<T>,
    item: *const (BatchSequence, Box<T>),
    shards: u64,
}

impl<T: Send + Sync> Sequencer<T> {
    /// The publishers together must keep fewer than `capacity` batches unfinished.
    pub fn new(shard_count: usize, capacity: usize) -> Self {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let zero = || CachePadded::new(AtomicU64::new(0));
        let slot = |_| {
            let [position, pending, exclusive, start_position, published_ms] =
                [0; 5].map(AtomicU64::new);
            CachePadded::new(Slot {
                position,
                pending,
                exclusive,
                start_position,
                published_ms,
                item: AtomicPtr::new(std::ptr::null_mut()),
            })
        };
        Sequencer {
            slots: (0..capacity.next_power_of_two()).map(slot).collect(),
            next: CachePadded::new(Mutex::new(BatchSequence::default())),
            published: zero(),
            finished: zero(),
            claimed: (0..shard_count).map(|_| zero()).collect(),
            sleepers: zero(),
            awaited: (0..shard_count).map(|_| AtomicU64::new(0)).collect(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            segments: PhantomData,
        }
    }

    fn slot(&self, position: u64) -> &Slot<T> {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }

    pub fn publish(&self, batch: Box<T>, entry: Entry) -> BatchHandle<T> {
        assert!(entry.shards != 0);
        let mut item = Box::new((BatchSequence::default(), batch));
        let mut next = self.next.lock().expect("nothing panics while it is held");
        next.write_number += u64::from(entry.may_write);
        next.now_ms = next.now_ms.max(entry.now_ms);
        let sequence = *next;
        next.position += 1;
        assert!(
            sequence.position - self.finished() < self.slots.len() as u64,
            "the sequencer is full"
        );
        item.0 = sequence;
        let (slot, item) = (self.slot(sequence.position), Box::into_raw(item));
        // Stored first, so that a thread that reads any newer field also sees that the slot has
        // been reused.
        slot.position.store(sequence.position, Relaxed);
        slot.exclusive.store(if entry.is_exclusive { entry.shards } else { 0 }, Release);
        slot.published_ms.store(sequence.now_ms as u64, Relaxed);
        let is_behind_slow_batch =
            entry.uses_clock && self.get_oldest_age_ms(sequence) > MAX_OVERTAKEN_AGE_MS;
        slot.start_position
            .store(if is_behind_slow_batch { sequence.position } else { 0 }, Release);
        slot.item.store(item, Release);
        slot.pending.store(entry.shards, Release);
        self.published.store(next.position, SeqCst);
        BatchHandle { item, sequencer_id: self.id, sequence }
    }

    /// Returns how long before `sequence` the oldest unfinished batch was published. The caller is
    /// publishing `sequence`, so there is one.
    fn get_oldest_age_ms(&self, sequence: BatchSequence) -> i64 {
        sequence.now_ms - self.slot(self.finished()).published_ms.load(Relaxed) as i64
    }

    /// Resets batch time to `now_ms`, after the wall clock has been set back.
    pub fn rewind_clock(&self, now_ms: i64) {
        self.next.lock().expect("nothing panics while it is held").now_ms = now_ms;
    }

    pub fn finished(&self) -> u64 {
        self.finished.load(SeqCst)
    }

    /// Claims runnable work: on the `home` shard if there is any, or else before position `end`.
    pub fn claim(&self, home: usize, end: u64) -> Option<Claim<'_, T>> {
        self.claim_first(u64::MAX, Some(home)).or_else(|| self.claim_first(end, None))
    }

    /// Claims the first runnable work before `end`. With `only_on`, it must be a shard batch on
    /// that shard.
    fn claim_first(&self, end: u64, only_on: Option<usize>) -> Option<Claim<'_, T>> {
        let requested = only_on.map_or(u64::MAX, |shard| 1 << shard);
        let mut busy = 0;
        let finished = self.finished();
        for position in finished..end.min(self.published.load(SeqCst)) {
            let slot = self.slot(position);
            let (pending, exclusive) = (slot.pending.load(SeqCst), slot.exclusive.load(SeqCst));
            if slot.position.load(SeqCst) != position {
                continue;
            }
            // An exclusive batch is claimed through its first shard.
            let mut candidates = match exclusive {
                _ if slot.start_position.load(SeqCst) > finished => 0,
                0 => pending & !busy & requested,
                _ if only_on.is_none() && pending & busy == 0 => pending & pending.wrapping_neg(),
                _ => 0,
            };
            while candidates != 0 {
                let shard = candidates.trailing_zeros() as usize;
                let claimed = &self.claimed[shard];
                if claimed.load(SeqCst) <= position
                    && claimed.fetch_max(position + 1, SeqCst) <= position
                {
                    return Some(Claim {
                        sequencer: self,
                        item: slot.item.load(SeqCst),
                        shards: exclusive | 1 << shard,
                    });
                }
                candidates &= candidates - 1;
            }
            busy |= pending;
            if requested & !busy == 0 {
                break;
            }
        }
        None
    }

    /// Makes [`Claim::finish`] return `reactor`, at the latest when every batch before `end` is
    /// finished. Try to claim once more before sleeping.
    pub fn wake_on_progress(&self, reactor: usize, end: u64) {
        self.awaited[reactor].store(end, SeqCst);
        self.sleepers.fetch_or(1 << reactor, SeqCst);
    }

    /// Removes and returns the reactors in `sleepers` whose awaited position is at most `finished`,
    /// plus the one with the lowest remaining position. Waking all would cost each batch a system
    /// call for every core.
    fn take_due_sleepers(&self, mut sleepers: u64) -> u64 {
        let (finished, mut due, mut next) = (self.finished(), 0, (u64::MAX, 0));
        while sleepers != 0 {
            let reactor = sleepers.trailing_zeros() as usize;
            sleepers &= sleepers - 1;
            match self.awaited[reactor].load(SeqCst) {
                end if end <= finished => due |= 1 << reactor,
                end => next = next.min((end, 1 << reactor)),
            }
        }
        self.sleepers.fetch_and(!(due | next.1), SeqCst);
        due | next.1
    }

    /// Returns the batch of `handle`. Panics unless it is finished and belongs to this sequencer.
    pub fn reclaim(&self, handle: BatchHandle<T>) -> Box<T> {
        assert!(handle.sequencer_id == self.id && handle.sequence.position < self.finished());
        // SAFETY: the pointer came from a `Box`, and every claim on it has ended.
        unsafe { Box::from_raw(handle.item) }.1
    }
}

impl<T> BatchHandle<T> {
    pub fn sequence(&self) -> BatchSequence {
        self.sequence
    }

    pub fn batch(&self) -> &T {
        // SAFETY: only `reclaim` frees the batch, which consumes this handle, and nothing mutates
        // it before.
        unsafe { &(*self.item).1 }
    }
}

impl<T: Send + Sync> Claim<'_, T> {
    /// Returns the claimed shards. No other claim holds any of them.
    pub fn shards(&self) -> u64 {
        self.shards
    }

    pub fn batch(&self) -> (BatchSequence, &T) {
        // SAFETY: the batch cannot be reclaimed until this claim has finished.
        unsafe { ((*self.item).0, &(*self.item).1) }
    }

    /// Releases the shards. Returns a mask of the reactors that the caller must wake.
    #[must_use]
    pub fn finish(self) -> u64 {
        let sequencer = self.sequencer;
        if sequencer.slot(self.batch().0.position).pending.fetch_and(!self.shards, SeqCst)
            == self.shards
        {
            let mut position = sequencer.finished();
            while position < sequencer.published.load(SeqCst)
                && sequencer.slot(position).pending.load(SeqCst) == 0
            {
                position = sequencer.finished.fetch_max(position + 1, SeqCst).max(position + 1);
            }
        }
        match sequencer.sleepers.load(SeqCst) {
            0 => 0,
            sleepers => sequencer.take_due_sleepers(sleepers),
        }
    }
}
