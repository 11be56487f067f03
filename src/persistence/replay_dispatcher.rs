//! Distributes stored commands over the shards, so that they are replayed in parallel.
//!
//! The reading thread fills one round while the previous round runs. A command that needs more than
//! one shard waits for all earlier commands, and runs holding every shard.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};

use crossbeam_channel::{Receiver, Sender};

use super::load::as_loader;
use super::replay_worker::{CommandChunk, ReplayWorker};
use crate::command::{Command, LockScope, ShardSet};
use crate::db::{ServerHandle, ShardStore};
use crate::formats::Corruption;
use crate::resp::Args;
use crate::util::slot::shard_of;

/// A round is full at this many bytes for each shard, or at `MAX_ROUND_BYTES` in total.
const QUEUE_BYTES: usize = 1 << 20;
const MAX_ROUND_BYTES: usize = 16 << 20;
/// A smaller round runs on one thread.
const MIN_PARALLEL_BYTES: usize = 128 << 10;
/// Redis's AOF may hold scripts, and Lua recurses on the C stack.
const STACK_BYTES: usize = 8 << 20;

type Result<T> = std::result::Result<T, Corruption>;

/// Replays on `store` all commands that `read` dispatches, and returns the result of `read`.
pub fn replay<T>(
    shared: &Arc<ServerHandle>,
    store: &mut ShardStore,
    read: impl FnOnce(&mut ReplayDispatcher) -> Result<T>,
) -> Result<T> {
    let ((full, rounds), (done, emptied)) =
        (crossbeam_channel::bounded::<Round>(1), crossbeam_channel::unbounded());
    thread::scope(|scope| {
        let running = spawn(scope, move || {
            let mut runners =
                Vec::from_iter((0..shared.shard_count).map(|_| ReplayWorker::new(shared)));
            for mut round in rounds {
                round.run(store, &mut runners)?;
                round.clear();
                let _ = done.send(round);
            }
            Ok(())
        });
        let (round, databases) =
            (Round::new(shared.shard_count), shared.routing().config.databases);
        let mut dispatcher = ReplayDispatcher { shared, databases, round, full, recycled: emptied };
        let outcome = read(&mut dispatcher).and_then(|outcome| dispatcher.send().map(|()| outcome));
        drop(dispatcher);
        running.join().expect("a panic aborts").and(outcome)
    })
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> Result<()> + Send + 'scope,
) -> ScopedJoinHandle<'scope, Result<()>> {
    let thread = thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn_scoped(scope, || as_loader(work)).expect("cannot start a thread")
}

pub struct ReplayDispatcher<'a> {
    shared: &'a ServerHandle,
    databases: usize,
    round: Round,
    full: Sender<Round>,
    recycled: Receiver<Round>,
}

impl ReplayDispatcher<'_> {
    /// Queues commands that are known to touch only the keys of `shard`.
    pub fn dispatch_to(&mut self, shard: usize, chunk: CommandChunk) -> Result<()> {
        self.round.add(Some(shard), chunk);
        self.send_if_full()
    }

    /// Queues any commands. Returns the last selected database.
    pub fn dispatch(&mut self, chunk: CommandChunk) -> Result<u32> {
        chunk.split(self.databases, &mut Vec::new(), |command, args| {
            let shard = self.shard_for(command.command(self.shared, args)?, args);
            if shard.is_none() && self.round.queued_bytes >= MIN_PARALLEL_BYTES {
                self.send()?;
            }
            self.round.add(shard, command);
            self.send_if_full()
        })
    }

    fn shard_for(&self, command: &Command, args: Args) -> Option<usize> {
        let mut shards = ShardSet::NONE;
        if matches!(command.lock_scope, LockScope::Keys | LockScope::EachKey(_)) {
            command.for_each_key(args, |at, _| {
                shards |= ShardSet::of(shard_of(args[at], self.shared.shard_count));
            });
        }
        Some(shards).filter(|shards| !shards.is_empty())?.only()
    }

    fn send_if_full(&mut self) -> Result<()> {
        let limit = MAX_ROUND_BYTES.min(QUEUE_BYTES * self.shared.shard_count);
        let bytes = self.round.queued_bytes + self.round.first.bytes.len();
        if bytes >= limit { self.send() } else { Ok(()) }
    }

    /// Sends the round for execution. Fails only if an earlier round has, whose error is then
    /// reported.
    fn send(&mut self) -> Result<()> {
        let next = self.recycled.try_recv().unwrap_or_else(|_| Round::new(self.shared.shard_count));
        let round = std::mem::replace(&mut self.round, next);
        self.full.send(round).map_err(|error| Corruption::new("", 0, error))
    }
}

struct Round {
    /// Runs first, holding every shard. Then each shard's queue runs.
    first: ShardQueue,
    queues: Vec<ShardQueue>,
    queued_bytes: usize,
}

impl Round {
    fn new(shard_count: usize) -> Round {
        let queues = (0..shard_count).map(|_| ShardQueue::default()).collect();
        Round { first: ShardQueue::default(), queues, queued_bytes: 0 }
    }

    fn add(&mut self, shard: Option<usize>, chunk: CommandChunk) {
        if let Some(shard) = shard {
            self.queued_bytes += chunk.bytes.len();
            return self.queues[shard].add(chunk);
        }
        if std::mem::take(&mut self.queued_bytes) > 0 {
            for queue in &mut self.queues {
                queue.chunks().for_each(|earlier| self.first.add(earlier));
                queue.clear();
            }
        }
        self.first.add(chunk);
    }

    fn run(&self, store: &mut ShardStore, runners: &mut [ReplayWorker]) -> Result<()> {
        runners[0].run(store.lock_all(), self.first.chunks())?;
        let all = self.queues.iter().zip(runners).zip(store.lock_each());
        let mut jobs = all
            .filter(|((queue, _), _)| !queue.bytes.is_empty())
            .map(|((queue, runner), guard)| move || runner.run(guard, queue.chunks()));
        if self.queued_bytes < MIN_PARALLEL_BYTES {
            return jobs.try_for_each(|job| job());
        }
        thread::scope(|scope| {
            let own = jobs.next();
            let threads = Vec::from_iter(jobs.map(|job| spawn(scope, job)));
            let result = own.map_or(Ok(()), |job| job());
            threads.into_iter().try_for_each(|it| it.join().expect("a panic aborts")).and(result)
        })
    }

    fn clear(&mut self) {
        self.queues.iter_mut().chain([&mut self.first]).for_each(ShardQueue::clear);
        self.queued_bytes = 0;
    }
}

/// Owned copies of command chunks.
#[derive(Default)]
struct ShardQueue {
    bytes: Vec<u8>,
    /// The concatenated names of their files.
    names: String,
    chunks: Vec<QueuedChunk>,
}

struct QueuedChunk {
    bytes: Range<usize>,
    db: u32,
    name: Range<usize>,
    offset: u64,
}

impl ShardQueue {
    fn add(&mut self, CommandChunk { bytes, db, file, offset }: CommandChunk) {
        if bytes.is_empty() {
            return;
        }
        if !self.names.ends_with(file) {
            self.names.push_str(file);
        }
        let (start, name) = (self.bytes.len(), self.names.len() - file.len()..self.names.len());
        self.bytes.extend_from_slice(bytes);
        self.chunks.push(QueuedChunk { bytes: start..self.bytes.len(), db, name, offset });
    }

    fn chunks(&self) -> impl Iterator<Item = CommandChunk<'_>> {
        self.chunks.iter().map(|queued_chunk| CommandChunk {
            bytes: &self.bytes[queued_chunk.bytes.clone()],
            db: queued_chunk.db,
            file: &self.names[queued_chunk.name.clone()],
            offset: queued_chunk.offset,
        })
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * MAX_ROUND_BYTES);
        self.names.clear();
        self.chunks.clear();
    }
}
