//! Claims work from the sequencer and runs it.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::batch::Batch;
use super::sequencer::Claim;
use super::{Engine, execute};
use crate::command::ShardSet;
use crate::db::{Context, ExecutionState};

/// How often to poll the sequencer for runnable work before sleeping. With the pauses, this takes
/// about as long as a sleep and a wakeup.
const MAX_SPINS: usize = 64;
const PAUSES_PER_SPIN: usize = 8;

pub struct Worker {
    engine: Arc<Engine>,
    home: usize,
    execution: ExecutionState,
}

impl Worker {
    pub fn new(engine: Arc<Engine>, home: usize) -> Worker {
        Worker { engine, home, execution: ExecutionState::default() }
    }

    /// Runs work until every batch before `end` is finished. If other threads hold the remaining
    /// work, it returns early, and they wake this reactor.
    pub fn work_until(&mut self, end: u64, keep_serving: &mut dyn FnMut()) {
        let mut spin_count = 0;
        while self.engine.sequencer.finished() < end {
            if self.step(end, keep_serving) {
                spin_count = 0;
                continue;
            }
            spin_count += 1;
            match spin_count {
                ..MAX_SPINS => (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop()),
                MAX_SPINS => self.engine.sequencer.wake_on_progress(self.home, end),
                _ => return,
            }
        }
    }

    /// Runs one unit of work, if any is runnable. Returns whether it did.
    pub fn step(&mut self, end: u64, keep_serving: &mut dyn FnMut()) -> bool {
        let claim = self.engine.sequencer.claim(self.home, end);
        claim.map(|claim| run(&self.engine, claim, &mut self.execution, keep_serving)).is_some()
    }
}

fn run(
    engine: &Engine,
    claim: Claim<Batch>,
    execution: &mut ExecutionState,
    keep_serving: &mut dyn FnMut(),
) {
    // SAFETY: no other claim holds these shards, the previous claim on each was observed to finish,
    // and the guard is dropped before this claim finishes.
    let guard = unsafe { engine.store.lock(ShardSet(claim.shards())) };
    let (sequence, batch) = claim.batch();
    execute::execute_batch(
        &mut Context::new(guard, &engine.shared, sequence.now_ms, execution, keep_serving),
        batch,
        sequence,
    );
    for reactor in ShardSet(claim.finish()).iter() {
        engine.shared.reactors[reactor].waker.wake();
    }
    execution.throttle_writes();
}
