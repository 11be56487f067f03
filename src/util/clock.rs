//! The wall clock, which the engine never reads, as time is passed in; and a cheap one for statistics.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

pub fn unix_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

pub fn unix_ms() -> i64 {
    unix_micros() / 1000
}

/// The processor's own counter, where that is steady. It is calibrated on first use.
static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);

#[derive(Clone, Copy, Default)]
pub struct Instant(u64);

impl Instant {
    #[inline]
    pub fn now() -> Instant {
        Instant(COUNTER.raw())
    }

    #[inline]
    pub fn nanos_since(self, earlier: Instant) -> u64 {
        COUNTER.delta_as_nanos(earlier.0, self.0)
    }
}
