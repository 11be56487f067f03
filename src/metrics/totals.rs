//! Counters summed over reactors and shards, and their recent rates.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::command::Command;
use crate::db::{CommandStats, Context, Histogram, Stats, Traffic};

/// Rates are averaged over this many ticks, as in Redis.
const SAMPLES: usize = 16;

#[derive(Default)]
pub struct Totals {
    /// Each reactor's counters at the last CONFIG RESETSTAT. Only the reactor may write the
    /// counters themselves.
    baselines: Vec<Vec<u64>>,
    samples: VecDeque<Sample>,
}

pub struct Sample {
    time_ms: i64,
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub iteration_count: u64,
    pub iteration_nanos: u64,
    /// Indexed by shard.
    pub busy_nanos: Vec<u64>,
}

impl Totals {
    pub fn of_reactor(
        &self,
        cx: &Context,
        reactor: usize,
        counter: impl Fn(&Traffic) -> &AtomicU64,
    ) -> u64 {
        let traffic = &cx.shared.reactors[reactor].traffic;
        let counter = counter(traffic);
        let mut zeros = traffic.counters().zip(self.baselines.get(reactor).into_iter().flatten());
        let zero = zeros.find(|(other, _)| std::ptr::eq(*other, counter));
        counter.load(Relaxed) - zero.map_or(0, |(_, zero)| *zero)
    }

    pub fn traffic(&self, cx: &Context, counter: impl Fn(&Traffic) -> &AtomicU64) -> u64 {
        (0..cx.shared.reactors.len()).map(|reactor| self.of_reactor(cx, reactor, &counter)).sum()
    }

    pub fn sample(&mut self, cx: &Context) {
        if self.samples.len() > SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            time_ms: cx.now_ms,
            commands: of_shards(cx, |stats| stats.calls),
            bytes_in: self.traffic(cx, |traffic| &traffic.bytes_in),
            bytes_out: self.traffic(cx, |traffic| &traffic.bytes_out),
            iteration_count: self.traffic(cx, |traffic| &traffic.iteration_count),
            iteration_nanos: self.traffic(cx, |traffic| &traffic.iteration_nanos),
            busy_nanos: cx.shards().map(|shard| shard.stats.busy_nanos).collect(),
        });
    }

    pub fn per_second(&self, amount: impl Fn(&Sample) -> u64) -> f64 {
        match (self.samples.front(), self.samples.back()) {
            (Some(first), Some(last)) if last.time_ms > first.time_ms => {
                let seconds = (last.time_ms - first.time_ms) as f64 / 1000.0;
                amount(last).saturating_sub(amount(first)) as f64 / seconds
            }
            _ => 0.0,
        }
    }

    pub fn reset(&mut self, cx: &Context) {
        let read =
            |traffic: &Traffic| traffic.counters().map(|counter| counter.load(Relaxed)).collect();
        self.baselines =
            cx.shared.reactors.iter().map(|reactor_handle| read(&reactor_handle.traffic)).collect();
        self.samples.clear();
    }
}

pub fn of_shards(cx: &Context, counter: impl Fn(&Stats) -> u64) -> u64 {
    cx.shards().map(|shard| counter(&shard.stats)).sum()
}

fn parts<'a>(cx: &'a Context, command: &'static Command) -> impl Iterator<Item = &'a CommandStats> {
    cx.shards().filter_map(|shard| shard.stats.commands.get(command.id))
}

/// Returns the summed statistics, without histograms, of each command that has been used.
pub fn by_command(cx: &Context) -> Vec<(&'static Command, CommandStats)> {
    let total = |&command: &&'static Command| {
        let mut sum = CommandStats::default();
        for part in parts(cx, command) {
            sum.calls += part.calls;
            sum.rejected_calls += part.rejected_calls;
            sum.failed_calls += part.failed_calls;
            sum.nanos += part.nanos;
            sum.slow.merge(part.slow);
        }
        (sum.calls + sum.rejected_calls + sum.failed_calls > 0).then_some((command, sum))
    };
    cx.shared.commands.all().iter().filter_map(total).collect()
}

/// Returns the summed histogram of each timed command that `is_selected` accepts.
pub fn histograms(
    cx: &Context,
    is_selected: impl Fn(&Command) -> bool,
) -> Vec<(&'static Command, Histogram)> {
    let total = |&command: &&'static Command| {
        let mut histograms = parts(cx, command).filter_map(|part| part.histogram.as_deref());
        let mut sum = histograms.next()?.clone();
        histograms.for_each(|part| sum += part);
        Some((command, sum))
    };
    cx.shared
        .commands
        .all()
        .iter()
        .filter(|command| is_selected(command))
        .filter_map(total)
        .collect()
}
