//! The two times that a command sees.
//!
//! - `now_ms` is the wall clock when the command runs. Relative TTLs and timeouts count from it.
//! - `horizon_ms` decides what has expired. All shards of a batch have the same one, and it never
//!   decreases along the order, so shards agree. It lags `now_ms` only while a batch waits or runs
//!   in parallel with others.
//!
//! Both are constant during a command, transaction or script.

use super::{Context, Nesting};
use crate::util::clock;

/// The clock is read again between commands once they have taken this long.
const MAX_CLOCK_AGE_NANOS: u64 = 250_000;

impl Context<'_> {
    /// Reads the clock for a batch that was published at `published_ms`.
    pub fn read_clock(&mut self, published_ms: i64) {
        let clock_ms = (self.shared.read_clock_ms)();
        if self.guard.holds_all() {
            self.horizon_ms = published_ms.max(clock_ms);
            self.guard.global_mut().min_horizon_ms = self.horizon_ms;
        } else {
            self.horizon_ms = published_ms.max(self.global().min_horizon_ms);
        }
        self.now_ms = self.horizon_ms.max(clock_ms);
        self.access = self.access.at(self.now_ms);
        self.execution.stopwatch.clock_age_nanos = 0;
    }

    /// Calls [`Context::read_clock`] if commands have taken a noticeable time since the last call.
    #[inline(always)]
    pub fn refresh_clock(&mut self, published_ms: i64) {
        if self.execution.stopwatch.clock_age_nanos > MAX_CLOCK_AGE_NANOS {
            self.read_clock(published_ms);
        }
    }

    /// Returns the result of TIME, in microseconds.
    ///
    /// A transaction or script sees one value throughout. Successive ones on a shard see distinct
    /// values even within a microsecond, because scripts use the value as a unique member.
    pub fn get_time_micros(&mut self) -> i64 {
        let clock_micros = clock::unix_micros();
        // As in Redis, the clock advances for a busy script, so one that waits for it terminates.
        if !self.nesting.intersects(Nesting::TRANSACTION | Nesting::SCRIPT)
            || self.shared.get_busy_error().is_some()
        {
            return clock_micros;
        }
        let (sequence_id, start_micros) = (self.execution.sequence_id, self.now_ms * 1000);
        let unit = (sequence_id.position, sequence_id.unit);
        if let Some((_, micros)) = self.execution.frozen_time.filter(|(frozen, _)| *frozen == unit)
        {
            return micros;
        }
        let last_micros = &mut self.home_shard().last_time_micros;
        let next_distinct = (*last_micros + 1).min(clock_micros + 1000);
        *last_micros = clock_micros.clamp(start_micros, start_micros + 999).max(next_distinct);
        let micros = *last_micros;
        self.execution.frozen_time = Some((unit, micros));
        micros
    }
}
