//! Converts between an entry's access stamp and the idle time or frequency of RDB files and
//! RESTORE.

use super::rdb::Usage;
use crate::config::{Config, MaxmemoryPolicy};
use crate::keyspace::{AccessClock, AccessMetric};

/// Converts at one point in time, under one eviction policy.
#[derive(Clone, Copy)]
pub struct Stamps {
    clock: AccessClock,
    /// The eviction policy uses a statistic that the RDB format can represent.
    are_saved: bool,
}

impl Stamps {
    pub fn new(config: &Config, now_ms: i64) -> Self {
        use MaxmemoryPolicy::*;
        let are_saved = !matches!(
            config.maxmemory_policy,
            NoEviction | AllkeysRandom | VolatileRandom | VolatileTtl | AllkeysLhd
        );
        Stamps { clock: AccessClock::new(config, now_ms), are_saved }
    }

    #[inline]
    pub fn usage(self, stamp: u32) -> Option<Usage> {
        self.are_saved.then(|| {
            // Uses the current time, because a key may have been read since the snapshot began.
            let clock = self.clock.at(crate::util::clock::unix_ms());
            match clock.metric {
                AccessMetric::Frequency => Usage::Frequency(clock.frequency(stamp)),
                _ => Usage::IdleSeconds(clock.idle_seconds(stamp).into()),
            }
        })
    }

    #[inline]
    pub fn stamp(self, usage: Option<Usage>) -> u32 {
        match (usage, self.clock.metric == AccessMetric::Frequency) {
            (Some(Usage::Frequency(count)), true) => self.clock.with_frequency(count),
            (Some(Usage::IdleSeconds(seconds)), false) => self.clock.idle_for(seconds),
            _ => self.clock.initial_stamp(),
        }
    }
}
