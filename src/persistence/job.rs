//! The status of a background job (a save or a rewrite), and its cancellation.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::util::background;

#[derive(Default)]
pub struct Job {
    /// The job starts as soon as no other snapshot is running.
    pub is_scheduled: bool,
    running: Option<(Instant, CancelFlag)>,
    last_ended: Option<Instant>,
    pub last_duration: Option<Duration>,
    pub count: u64,
    /// The number of failures since the last success.
    pub failures: u64,
}

impl Job {
    pub fn begin(&mut self) -> CancelFlag {
        (self.is_scheduled, self.count) = (false, self.count + 1);
        self.running.insert((Instant::now(), CancelFlag::default())).1.clone()
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn elapsed(&self) -> Option<Duration> {
        self.running.as_ref().map(|(began, _)| began.elapsed())
    }

    pub fn end(&mut self, succeeded: bool) {
        (self.last_duration, self.last_ended) = (self.elapsed(), Some(Instant::now()));
        (self.running, self.failures) = (None, if succeeded { 0 } else { self.failures + 1 });
    }

    /// Cancels the job. Its thread stops soon, and replaces no file after this call.
    pub fn cancel(&mut self) {
        self.is_scheduled = false;
        self.running.take().inspect(|(_, cancel)| cancel.0.store(true, SeqCst));
    }

    /// Returns whether the backoff after a failure, which is at most `limit`, has elapsed.
    pub fn may_retry(&self, limit: Duration) -> bool {
        let pause = Duration::from_millis(250 << self.failures.min(16)).min(limit);
        self.failures == 0 || self.last_ended.is_none_or(|ended| ended.elapsed() >= pause)
    }
}

#[derive(Clone, Default)]
pub struct CancelFlag(Arc<AtomicBool>);

impl CancelFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_set() { Err(io::Error::other("called off")) } else { Ok(()) }
    }

    /// Wraps `sink` so that it fails after cancellation, and yields the CPU periodically.
    pub fn guard<'a>(&'a self, sink: &'a mut dyn Write) -> impl Write + 'a {
        CancellableWriter { cancel: self, sink }
    }
}

struct CancellableWriter<'a> {
    cancel: &'a CancelFlag,
    sink: &'a mut dyn Write,
}

impl Write for CancellableWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        background::give_way();
        self.cancel.check().and_then(|()| self.sink.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.cancel.check().and_then(|()| self.sink.flush())
    }
}
