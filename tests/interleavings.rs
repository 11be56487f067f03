//! The ring and the doorbell under a model checker: no two threads ever hold one shard, each shard
//! sees its batches in order, and no thread sleeps through work that it waits for.

#[allow(dead_code, reason = "the engine uses more of it than the model does")]
#[path = "../src/engine/sequencer.rs"]
mod sequencer;

#[path = "../src/util/waker.rs"]
mod waker;

mod util {
    pub mod sync {
        pub use shuttle::sync::Mutex;
        pub use shuttle::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, Ordering};
    }
}

use std::sync::Arc;

use sequencer::{Entry, Sequencer};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::{AtomicU64, Ordering::SeqCst};
use shuttle::sync::{Condvar, Mutex};
use shuttle::{Runner, thread};
use waker::Waker;

const SHARDS: usize = 4;
const BATCHES_EACH: usize = 4;

/// Stands in for an event descriptor.
#[derive(Default)]
struct Event {
    is_set: Mutex<bool>,
    changed: Condvar,
}

struct Model {
    sequencer: Sequencer<u64>,
    wakers: Vec<Waker>,
    events: Vec<Arc<Event>>,
    held: AtomicU64,
    /// By shard: one more than the position of the last batch that ran there.
    ran: Vec<AtomicU64>,
}

impl Model {
    fn new() -> Model {
        let events: Vec<Arc<Event>> = (0..SHARDS).map(|_| Arc::default()).collect();
        let waker = |event: &Arc<Event>| {
            let event = Arc::clone(event);
            Waker::new(move || {
                *event.is_set.lock().unwrap() = true;
                event.changed.notify_one();
            })
        };
        // As small as it may be, so that slots are reused while others still look at them.
        let sequencer = Sequencer::new(SHARDS, SHARDS);
        let ran = (0..SHARDS).map(|_| AtomicU64::new(0)).collect();
        Model {
            sequencer,
            wakers: events.iter().map(waker).collect(),
            events,
            held: AtomicU64::new(0),
            ran,
        }
    }

    fn step(&self, home: usize, end: u64) -> bool {
        let Some(claim) = self.sequencer.claim(home, end) else {
            return false;
        };
        let ((stamp, &named), shards) = (claim.batch(), claim.shards());
        assert_eq!(shards & !named, 0, "claimed a shard that the batch does not name");
        assert_eq!(self.held.fetch_or(shards, SeqCst) & shards, 0, "a shard is held twice");
        for shard in members(shards) {
            assert!(
                self.ran[shard].swap(stamp.position + 1, SeqCst) <= stamp.position,
                "out of order, or twice"
            );
        }
        self.held.fetch_and(!shards, SeqCst);
        members(claim.finish()).for_each(|reactor| self.wakers[reactor].wake());
        true
    }

    /// A reactor's loop, without its sockets. Sleeping for ever is a deadlock, which fails the test.
    fn reactor(&self, home: usize) {
        for _ in 0..BATCHES_EACH {
            let shards = thread_rng().gen_range(1..1 << SHARDS);
            let entry = Entry {
                shards,
                is_exclusive: thread_rng().gen_bool(0.4),
                may_write: true,
                uses_clock: thread_rng().gen_bool(0.5),
                now_ms: thread_rng().gen_range(0..40),
            };
            let handle = self.sequencer.publish(Box::new(shards), entry);
            let end = handle.sequence().position + 1;
            assert_eq!(handle.sequence().write_number, end);
            while self.sequencer.finished() < end {
                self.wakers[home].clear_notification();
                if self.step(home, end) {
                    continue;
                }
                self.sequencer.wake_on_progress(home, end);
                if self.sequencer.finished() < end
                    && !self.step(home, end)
                    && self.wakers[home].park()
                {
                    let Event { is_set, changed } = &*self.events[home];
                    *changed.wait_while(is_set.lock().unwrap(), |is_set| !*is_set).unwrap() = false;
                }
            }
            assert!(
                members(shards).all(|shard| self.ran[shard].load(SeqCst) >= end),
                "finished before it ran"
            );
            assert_eq!(*self.sequencer.reclaim(handle), shards);
        }
    }
}

fn members(set: u64) -> impl Iterator<Item = usize> {
    (0..SHARDS).filter(move |shard| set >> shard & 1 == 1)
}

fn reactors_publish_claim_and_park() {
    let model = Arc::new(Model::new());
    let start = |home| {
        let model = Arc::clone(&model);
        thread::spawn(move || model.reactor(home))
    };
    (0..SHARDS)
        .map(start)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|reactor| reactor.join().unwrap());
}

#[test]
fn random_schedules() {
    Runner::new(RandomScheduler::new_from_seed(1, 1500), Default::default())
        .run(reactors_publish_claim_and_park);
}

#[test]
fn schedules_with_long_preemptions() {
    Runner::new(PctScheduler::new_from_seed(2, 4, 1500), Default::default())
        .run(reactors_publish_claim_and_park);
}
