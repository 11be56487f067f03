//! The 24-bit access stamp in each entry. Its meaning depends on the eviction policy.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::config::{Config, MaxmemoryPolicy};

const STAMP_BITS: u32 = 24;
/// A new key's LFU counter, so that it is not evicted first.
const INITIAL_FREQUENCY: u32 = 5;
const REUSED: u32 = 1 << (STAMP_BITS - 1);
pub const MAX_HITS: u32 = 3;
const HITS_SHIFT: u32 = STAMP_BITS - 2;

/// The seconds by which the clock of [`AccessMetric::Hits`] is ahead of the wall clock.
static LEAD_SECONDS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessMetric {
    /// One bit for whether the key has been accessed since its creation, above the second of the
    /// last access.
    LastUse,
    /// The second of the last modification.
    LastChange,
    /// The minute of the last access, above a logarithmic counter that decays.
    Frequency,
    /// A hit count of up to three, above the second of the last hit on a clock that can be advanced
    /// early.
    Hits,
}

/// Reads and writes access stamps at one point in time.
#[derive(Clone, Copy)]
pub struct AccessClock {
    pub metric: AccessMetric,
    seconds: u32,
    log_factor: u32,
    decay_minutes: u32,
}

fn low_bits(value: u32, bits: u32) -> u32 {
    value & ((1 << bits) - 1)
}

impl AccessClock {
    pub fn new(config: &Config, now_ms: i64) -> Self {
        use MaxmemoryPolicy::*;
        let metric = match config.maxmemory_policy {
            AllkeysLfu | VolatileLfu => AccessMetric::Frequency,
            AllkeysLrm | VolatileLrm => AccessMetric::LastChange,
            AllkeysLhd => AccessMetric::Hits,
            _ => AccessMetric::LastUse,
        };
        let (log_factor, decay_minutes) = (config.lfu_log_factor, config.lfu_decay_time);
        AccessClock { metric, seconds: 0, log_factor, decay_minutes }.at(now_ms)
    }

    pub fn at(self, now_ms: i64) -> Self {
        let lead = if self.metric == AccessMetric::Hits { LEAD_SECONDS.load(Relaxed) } else { 0 };
        AccessClock { seconds: ((now_ms / 1000) as u32).wrapping_add(lead), ..self }
    }

    /// Advances the clock by a second, for a cache whose turnover is too fast for seconds to
    /// distinguish keys.
    pub fn advance_clock() {
        LEAD_SECONDS.fetch_add(1, Relaxed);
    }

    /// Returns the stamp of a new key.
    #[inline]
    pub fn initial_stamp(self) -> u32 {
        match self.metric {
            AccessMetric::Frequency => self.with_frequency(INITIAL_FREQUENCY as u8),
            _ => self.idle_for(0),
        }
    }

    /// Returns the new value of `stamp` after an access.
    #[inline]
    pub fn touch(self, stamp: u32, rng: &mut fastrand::Rng) -> u32 {
        match self.metric {
            AccessMetric::LastUse => REUSED | low_bits(self.seconds, STAMP_BITS - 1),
            AccessMetric::LastChange => stamp,
            AccessMetric::Hits => {
                Self::with_hits(self.idle_for(0), (Self::hits(stamp) + 1).min(MAX_HITS))
            }
            AccessMetric::Frequency => {
                let count = self.frequency(stamp);
                let divisor = u64::from(u32::from(count).saturating_sub(INITIAL_FREQUENCY))
                    * u64::from(self.log_factor);
                self.with_frequency(count.saturating_add(u8::from(rng.u64(..=divisor) == 0)))
            }
        }
    }

    fn time_bits(self) -> u32 {
        if self.metric == AccessMetric::Hits { HITS_SHIFT } else { STAMP_BITS - 1 }
    }

    pub fn idle_seconds(self, stamp: u32) -> u32 {
        match self.metric {
            AccessMetric::Frequency => 60 * self.idle_minutes(stamp),
            _ => low_bits(self.seconds.wrapping_sub(stamp), self.time_bits()),
        }
    }

    /// Returns an LRU rank. Within one second, keys that have not been accessed since their
    /// creation rank higher.
    pub fn staleness(self, stamp: u32) -> u32 {
        2 * self.idle_seconds(stamp) + u32::from(stamp & REUSED == 0)
    }

    /// Returns the stamp of a key that was last accessed `seconds` ago, clamped to the stamp's
    /// range.
    pub fn idle_for(self, seconds: u64) -> u32 {
        let most = 15 << (self.time_bits() - 4);
        low_bits(self.seconds.wrapping_sub(seconds.min(most) as u32), self.time_bits())
    }

    fn idle_minutes(self, stamp: u32) -> u32 {
        low_bits((self.seconds / 60).wrapping_sub(stamp >> 8), 16)
    }

    pub fn frequency(self, stamp: u32) -> u8 {
        let decay = self.idle_minutes(stamp).checked_div(self.decay_minutes).unwrap_or(0);
        low_bits(stamp, 8).saturating_sub(decay) as u8
    }

    pub fn with_frequency(self, count: u8) -> u32 {
        low_bits(self.seconds / 60, 16) << 8 | u32::from(count)
    }

    pub fn hits(stamp: u32) -> u32 {
        stamp >> HITS_SHIFT
    }

    pub fn with_hits(stamp: u32, hits: u32) -> u32 {
        hits << HITS_SHIFT | low_bits(stamp, HITS_SHIFT)
    }
}
