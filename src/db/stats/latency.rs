//! The latency monitor: for each kind of event, its recent spikes over `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Config;
use crate::util::clock;

/// As in Redis.
const MAX_SPIKES: usize = 160;

#[derive(Default)]
pub struct LatencyMonitor {
    pub events: Mutex<BTreeMap<&'static str, Spikes>>,
}

#[derive(Default)]
pub struct Spikes {
    /// The largest spike of each second that had one, oldest first. Never empty.
    pub recent: VecDeque<Spike>,
    pub max_ms: u64,
}

#[derive(Clone, Copy)]
pub struct Spike {
    pub unix_seconds: i64,
    pub duration_ms: u64,
}

impl LatencyMonitor {
    /// Records that `event` has just taken `duration`, if that reaches the threshold. Any thread
    /// may call this.
    pub fn record_latency(&self, config: &Config, event: &'static str, duration: Duration) {
        let duration_ms = duration.as_millis() as u64;
        if (1..=duration_ms).contains(&config.latency_monitor_threshold) {
            let spike = Spike { unix_seconds: clock::unix_ms() / 1000, duration_ms };
            self.events.lock().entry(event).or_default().add(spike);
        }
    }
}

impl Spikes {
    fn add(&mut self, mut spike: Spike) {
        self.max_ms = self.max_ms.max(spike.duration_ms);
        if let Some(same_second) =
            self.recent.pop_back_if(|last| last.unix_seconds == spike.unix_seconds)
        {
            spike.duration_ms = spike.duration_ms.max(same_second.duration_ms);
        }
        if self.recent.len() == MAX_SPIKES {
            self.recent.pop_front();
        }
        self.recent.push_back(spike);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_keeps_its_worst_and_the_oldest_seconds_go() {
        let mut spikes = Spikes::default();
        for unix_seconds in 0..200 {
            for duration_ms in [1, 500 - unix_seconds as u64, 2] {
                spikes.add(Spike { unix_seconds, duration_ms });
            }
        }
        let kept: Vec<_> = spikes.recent.iter().map(|spike| spike.duration_ms).collect();
        assert_eq!(kept, (301..=460).rev().collect::<Vec<_>>());
        assert_eq!(spikes.max_ms, 500);
    }
}
