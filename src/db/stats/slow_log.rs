//! The latest commands that took longer than `slowlog-log-slower-than`.

use std::collections::VecDeque;
use std::time::Duration;

use crate::command::{Command, redact};
use crate::config::Config;
use crate::db::{Context, SequenceId, SlowCalls};
use crate::resp::Args;

#[derive(Default)]
pub struct SlowLog {
    /// Newest first, in command order regardless of which shard finished first.
    entries: VecDeque<SlowCommand>,
    /// The number of entries ever added.
    count: u64,
}

pub struct SlowCommand {
    step: SequenceId,
    pub time_ms: i64,
    pub duration: Duration,
    pub args: Vec<Vec<u8>>,
    pub client_address: String,
    pub client_name: Vec<u8>,
}

impl SlowLog {
    /// Iterates over the entries and their ids, newest first. Hold every shard, or an earlier entry
    /// may still be added.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (u64, &SlowCommand)> {
        self.entries.iter().enumerate().map(|(age, entry)| (self.count - 1 - age as u64, entry))
    }

    pub fn clear(&mut self) {
        self.entries = VecDeque::new();
    }

    fn add(&mut self, entry: SlowCommand, max_len: usize) {
        self.count += u64::from(max_len > 0);
        let at = self
            .entries
            .iter()
            .take_while(|later| later.step.unit_order() > entry.step.unit_order())
            .count();
        self.entries.insert(at, entry);
        self.entries.truncate(max_len);
    }
}

impl SequenceId {
    fn unit_order(self) -> (u64, u32) {
        (self.position, self.unit)
    }
}

pub fn record_slow_command(cx: &mut Context, command: &Command, args: Args, duration: Duration) {
    cx.home_shard().stats.command(command).slow.merge(SlowCalls {
        count: 1,
        total: duration,
        longest: duration,
    });
    let config = cx.config();
    let entry = SlowCommand {
        step: cx.execution.sequence_id,
        time_ms: cx.now_ms + duration.as_millis() as i64,
        duration,
        args: truncate_arguments(&redact(command, args), config),
        client_address: cx.client.peer.format_remote_address(config),
        client_name: cx.client.session.lock().name.clone(),
    };
    cx.shared.slow_log.lock().add(entry, config.slowlog_max_len);
}

fn truncate_arguments(args: Args, config: &Config) -> Vec<Vec<u8>> {
    let (max_args, max_bytes) =
        (config.slowlog_entry_max_argc, config.slowlog_entry_max_string_len);
    let (kept, dropped) =
        args.split_at(if args.len() > max_args { max_args - 1 } else { args.len() });
    let shorten = |arg: &&[u8]| match arg.split_at(arg.len().min(max_bytes)) {
        (whole, []) => whole.to_vec(),
        (start, rest) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
    };
    let ellipsis =
        (!dropped.is_empty()).then(|| format!("... ({} more arguments)", dropped.len()).into());
    kept.iter().map(shorten).chain(ellipsis).collect()
}
