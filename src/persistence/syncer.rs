//! The thread that syncs the journal, and the gate that delays replies under `appendfsync always`.
//!
//! All batches that finish during one sync share the next: this is group commit. While the journal
//! is failing, this thread retries it, and reports when it works again.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Persistence;
use crate::db::ServerHandle;
use crate::formats::disk::SyncPool;
use crate::formats::journal::Writer;
use crate::resp::Error;
use crate::util::os_error_text;

const PERIOD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(100);
/// The maximum time for which a sync waits for more writes to join its group.
const MAX_GROUP_COMMIT_DELAY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Syncer {
    state: Mutex<State>,
    wake: Condvar,
    /// Lets batches skip the lock while no reply is gated.
    holds_replies: AtomicBool,
}

/// When appended records are to be synced.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SyncPolicy {
    #[default]
    Never,
    Periodic,
    Now,
}

#[derive(Default)]
struct State {
    writer: Option<Arc<Writer>>,
    /// Every batch up to this number has been appended.
    appended: u64,
    sync_policy: SyncPolicy,
    /// The batches whose replies wait for a sync, by their position in the sequencer.
    held: BTreeMap<u64, HeldBatch>,
    held_writes: usize,
    /// The number of gated writes when the last sync ended. Their clients are likely to write again
    /// soon.
    expected_writes: usize,
    is_grouping: bool,
    /// Every batch up to this position has been appended.
    finished: u64,
    failure: Option<Error>,
}

struct HeldBatch {
    number: u64,
    writes: usize,
}

impl State {
    /// Returns the position and number of the last gated batch that a sync would now make durable.
    fn releasable(&self) -> Option<(u64, u64)> {
        self.held
            .range(..=self.finished)
            .next_back()
            .map(|(&position, held)| (position, held.number))
    }

    fn is_urgent(&self) -> bool {
        self.sync_policy == SyncPolicy::Now || self.releasable().is_some()
    }

    fn expects_more(&self) -> bool {
        let is_all_finished =
            self.held.last_key_value().is_none_or(|(&last, _)| last <= self.finished);
        self.held_writes < self.expected_writes || !is_all_finished
    }
}

/// Returns the reply to writes after the journal has failed with `error`.
pub fn get_write_error(error: &io::Error) -> Error {
    format!("MISCONF Errors writing to the AOF file: {}", os_error_text(error)).into()
}

impl Syncer {
    /// Switches to another journal, or none. Releases the gated replies, and clears any failure.
    pub fn attach(&self, shared: &ServerHandle, writer: Option<Arc<Writer>>) {
        let state = &mut *self.state.lock();
        *state = State { writer, ..State::default() };
        shared.accept_writes();
        self.update_reply_gate(shared, state);
    }

    pub fn record_append(&self, number: u64, sync_policy: SyncPolicy) {
        let mut state = self.state.lock();
        state.appended = number;
        if state.sync_policy != SyncPolicy::Now {
            state.sync_policy = sync_policy;
        }
        if sync_policy == SyncPolicy::Now {
            self.wake.notify_one();
        }
    }

    /// Gates all output from `position` on until batch `number` is durable.
    pub fn hold(&self, shared: &ServerHandle, position: u64, number: u64, writes: usize) {
        let state = &mut *self.state.lock();
        state.held.entry(position).or_insert(HeldBatch { number, writes: 0 }).writes += writes;
        state.held_writes += writes;
        self.update_reply_gate(shared, state);
    }

    fn update_reply_gate(&self, shared: &ServerHandle, state: &State) {
        self.holds_replies.store(!state.held.is_empty(), SeqCst);
        shared.hold_replies_from(
            state.held.first_key_value().map_or(u64::MAX, |(&position, _)| position),
        );
    }

    #[inline]
    pub fn record_finished(&self, position: u64) {
        if self.holds_replies.load(SeqCst) {
            let mut state = self.state.lock();
            state.finished = state.finished.max(position);
            if state.is_urgent() && !(state.is_grouping && state.expects_more()) {
                self.wake.notify_one();
            }
        }
    }

    /// Returns the error for writes while the journal is failing.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Records that the batch at `position` could not be written, so that neither it nor a later
    /// one is acknowledged.
    #[cold]
    pub fn fail(&self, shared: &Arc<ServerHandle>, position: u64, error: &io::Error) {
        self.fail_locked(&mut self.state.lock(), shared, position, error);
        self.wake.notify_one();
    }

    fn fail_locked(
        &self,
        state: &mut State,
        shared: &Arc<ServerHandle>,
        position: u64,
        error: &io::Error,
    ) {
        let rejection = state.failure.get_or_insert_with(|| {
            log::warn!("Cannot write the journal: {error}. Refusing writes until that passes");
            Persistence::schedule_due_jobs(shared);
            get_write_error(error)
        });
        shared.fail_writes_from(position, rejection);
    }

    pub fn run(&self, shared: &Arc<ServerHandle>, pool: &SyncPool) -> ! {
        let mut last_duration = Duration::ZERO;
        let (mut state, mut period_end) = (self.state.lock(), Instant::now() + PERIOD);
        loop {
            if !state.is_urgent() {
                let retry = state.failure.as_ref().map(|_| Instant::now() + RETRY_PERIOD);
                self.wake.wait_until(&mut state, retry.unwrap_or(period_end));
            }
            let is_awaited = state.releasable().is_some();
            if is_awaited {
                // Without this delay, clients form two groups that each wait for the other's sync.
                state.is_grouping = true;
                self.wake.wait_while_for(
                    &mut state,
                    |state| state.expects_more(),
                    (last_duration / 2).min(MAX_GROUP_COMMIT_DELAY),
                );
                state.is_grouping = false;
            }
            let began = Instant::now();
            let is_due = began >= period_end;
            if is_due {
                period_end = began + PERIOD;
            }
            match state.writer.clone() {
                Some(writer) => self.run_iteration(&mut state, shared, pool, &writer, is_due),
                None => state.sync_policy = SyncPolicy::Never,
            }
            last_duration = began.elapsed();
            if is_awaited {
                shared.latency.record_latency(
                    &shared.routing().config,
                    "aof-fsync-always",
                    last_duration,
                );
            }
        }
    }

    fn run_iteration(
        &self,
        state: &mut MutexGuard<State>,
        shared: &Arc<ServerHandle>,
        pool: &SyncPool,
        writer: &Arc<Writer>,
        is_due: bool,
    ) {
        let (released, was_requested) = (state.releasable(), state.sync_policy == SyncPolicy::Now);
        let must_sync = state.is_urgent()
            || state.failure.is_some()
            || (is_due && state.sync_policy == SyncPolicy::Periodic);
        let through = released.map_or(0, |(_, number)| number).max(state.appended);
        if was_requested {
            state.sync_policy = SyncPolicy::Periodic;
        }
        let result = MutexGuard::unlocked(state, || {
            if must_sync {
                writer.sync_in(pool, through)?;
            }
            if is_due { writer.mark() } else { Ok(()) }
        });
        if !state.writer.as_ref().is_some_and(|current| Arc::ptr_eq(current, writer)) {
            return;
        }
        match result {
            Err(error) => {
                let first_held = state.held.keys().next().copied();
                self.fail_locked(state, shared, first_held.unwrap_or(u64::MAX), &error);
            }
            // An append may have failed since, so this checks again with the lock held.
            Ok(()) if must_sync && state.failure.is_some() && writer.flush().is_ok() => {
                log::warn!("The journal can be written again: accepting writes");
                state.failure = None;
                shared.accept_writes();
                Persistence::schedule_due_jobs(shared);
            }
            Ok(()) if was_requested => Persistence::schedule_due_jobs(shared),
            Ok(()) => {}
        }
        if let Some((position, _)) = released {
            state.held = state.held.split_off(&(position + 1));
            state.expected_writes = state.held_writes;
            state.held_writes = state.held.values().map(|held| held.writes).sum();
            self.update_reply_gate(shared, state);
        }
    }
}
