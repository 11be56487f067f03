//! A thread for work that would stall a shard, such as freeing a large value.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

type Job = Box<dyn FnOnce() + Send>;

/// A thread that gives way works for about the first, and then sleeps for the second.
const STINT: Duration = Duration::from_micros(150);
const REST: Duration = Duration::from_micros(20);

/// The pages of a value this large are returned as it is freed. The allocator's own thread would
/// take them by the thousand, and never give way.
const MIN_PURGED_BYTES: usize = 32 << 20;

thread_local!(static IS_PURGING: Cell<bool> = const { Cell::new(false) });

/// For a long job that may share its core with a reactor, whose clients should not wait a whole
/// time slice. Yielding would not do: the scheduler ignores that while it owes this thread time.
pub fn give_way() {
    thread_local!(static RESTED: Cell<Option<Instant>> = const { Cell::new(None) });
    if RESTED.get().is_none_or(|rested| rested.elapsed() >= STINT) {
        if IS_PURGING.get() {
            super::allocator::purge();
        }
        std::thread::sleep(REST);
        RESTED.set(Some(Instant::now()));
    }
}

static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = crossbeam_channel::unbounded::<Job>();
    std::thread::Builder::new()
        .name("background".into())
        .spawn(move || {
            super::allocator::ON_REPORT.set(Some(give_way));
            jobs.into_iter().for_each(|job| {
                job();
                super::allocator::report();
            })
        })
        .expect("cannot start the background thread");
    sender
});

static PENDING_VALUES: AtomicUsize = AtomicUsize::new(0);
static PENDING_BYTES: AtomicUsize = AtomicUsize::new(0);
static DISCARDED_VALUES: AtomicUsize = AtomicUsize::new(0);

/// Starts the thread now, so that it does not inherit the affinity of a pinned reactor.
pub fn start() {
    LazyLock::force(&JOBS);
}

/// Jobs run one at a time, in order.
pub fn run(job: impl FnOnce() + Send + 'static) {
    JOBS.send(Box::new(job)).expect("the background thread never ends");
}

/// Drops `value` off this thread. It holds about `bytes`, in `count` values.
pub fn discard(bytes: usize, count: usize, value: impl Send + 'static) {
    PENDING_VALUES.fetch_add(count, Relaxed);
    PENDING_BYTES.fetch_add(bytes, Relaxed);
    run(move || {
        IS_PURGING.set(bytes >= MIN_PURGED_BYTES);
        drop(value);
        IS_PURGING.set(false);
        super::allocator::report();
        PENDING_BYTES.fetch_sub(bytes, Relaxed);
        DISCARDED_VALUES.fetch_add(count, Relaxed);
        PENDING_VALUES.fetch_sub(count, Relaxed);
    });
}

pub fn forget_finished_discards() {
    DISCARDED_VALUES.store(0, Relaxed);
}

pub struct Discards {
    pub pending_values: usize,
    pub pending_bytes: usize,
    pub finished_values: usize,
}

pub fn discards() -> Discards {
    Discards {
        pending_values: PENDING_VALUES.load(Relaxed),
        pending_bytes: PENDING_BYTES.load(Relaxed),
        finished_values: DISCARDED_VALUES.load(Relaxed),
    }
}
