//! Runs stored commands on a detached dataset.

use std::ops::Range;
use std::sync::Arc;

use super::snapshot;
use crate::client::{Client, ClientFlags, ClientState, dispatch};
use crate::command::Command;
use crate::db::{Context, ExecutionState, ServerHandle, ShardGuard};
use crate::formats::{Corruption, redis_aof};
use crate::keyspace::hash_key;
use crate::resp::{Arg, Args, Reply};
use crate::util::clock;
use crate::util::redaction::format_user_data;

/// This many commands are prefetched together, so that their cache misses overlap.
const PREFETCH_COMMANDS: usize = 16;

type Result<T> = std::result::Result<T, Corruption>;

/// Complete RESP commands, with their file, their offset and the initially selected database.
#[derive(Clone, Copy)]
pub struct CommandChunk<'a> {
    pub bytes: &'a [u8],
    pub db: u32,
    pub file: &'a str,
    pub offset: u64,
}

impl<'a> CommandChunk<'a> {
    /// Calls `visit` for each command except MULTI, EXEC and SELECT. Returns the last selected
    /// database.
    #[inline]
    pub fn split(
        mut self,
        databases: usize,
        args: &mut Vec<&'a [u8]>,
        mut visit: impl FnMut(CommandChunk<'a>, &[&'a [u8]]) -> Result<()>,
    ) -> Result<u32> {
        while !self.bytes.is_empty() {
            let mut rest = self.bytes;
            if !matches!(redis_aof::next_command(&mut rest, args), Ok(None)) {
                return Err(self.build_corruption("expected a command"));
            }
            let len = self.bytes.len() - rest.len();
            match args[..] {
                [] => {}
                [name] if name.is("multi") || name.is("exec") => {}
                [name, index] if name.is("select") => self.db = self.select(index, databases)?,
                _ => visit(CommandChunk { bytes: &self.bytes[..len], ..self }, args)?,
            }
            (self.bytes, self.offset) = (rest, self.offset + len as u64);
        }
        Ok(self.db)
    }

    fn select(&self, index: &[u8], databases: usize) -> Result<u32> {
        let db = index.int().ok().and_then(|db| u32::try_from(db).ok());
        db.filter(|&db| (db as usize) < databases).ok_or_else(|| {
            self.build_corruption(format!(
                "it writes to database {}: raise `databases`",
                index.escape_ascii()
            ))
        })
    }

    /// Looks up the command of `args`, which come from this chunk.
    #[inline]
    pub fn command(&self, shared: &ServerHandle, args: Args) -> Result<&'static Command> {
        let commands = shared.commands.unrenamed();
        commands.check(args).map_err(|error| match commands.find(args[0]) {
            Some(_) => self.build_corruption(error.text().escape_ascii()),
            None => {
                let name = args[0].escape_ascii().to_string();
                self.build_corruption(format!(
                    "Unknown command '{name:.128}' reading the append only file"
                ))
            }
        })
    }

    fn build_corruption(&self, problem: impl std::fmt::Display) -> Corruption {
        Corruption::new(self.file, self.offset, problem)
    }
}

pub struct ReplayWorker<'a> {
    shared: &'a Arc<ServerHandle>,
    client: Arc<Client>,
    output: ExecutionState,
    reply: Reply,
}

/// Parsed commands, each with its range in `words`.
#[derive(Default)]
struct Queue<'a> {
    commands: Vec<(CommandChunk<'a>, Range<usize>)>,
    words: Vec<&'a [u8]>,
}

impl<'s> ReplayWorker<'s> {
    pub fn new(shared: &'s Arc<ServerHandle>) -> Self {
        let client = Client::new(Default::default(), Default::default(), ClientState::default(), 0);
        ReplayWorker { shared, client, output: ExecutionState::default(), reply: Reply::default() }
    }

    pub fn run<'a>(
        &mut self,
        guard: ShardGuard,
        chunks: impl IntoIterator<Item = CommandChunk<'a>>,
    ) -> Result<()> {
        let mut idle = || {};
        let mut cx =
            Context::new(guard, self.shared, clock::unix_ms(), &mut self.output, &mut idle);
        let cx = &mut cx.for_client(
            &self.client,
            ClientState { flags: ClientFlags::REPLAY, ..ClientState::default() },
        );
        let (mut queue, mut args) = (Queue::default(), Vec::new());
        for chunk in chunks {
            chunk.split(cx.config().databases, &mut args, |command, args| {
                queue.commands.push((command, queue.words.len()..queue.words.len() + args.len()));
                queue.words.extend_from_slice(args);
                match queue.commands.len() {
                    PREFETCH_COMMANDS => queue.execute(cx, &mut self.reply),
                    _ => Ok(()),
                }
            })?;
        }
        queue.execute(cx, &mut self.reply)
    }
}

impl Queue<'_> {
    fn execute(&mut self, cx: &mut Context, reply: &mut Reply) -> Result<()> {
        self.prefetch(cx);
        snapshot::delay_load(cx.shared, cx.config(), self.commands.len());
        for (chunk, args) in self.commands.drain(..) {
            let args = &self.words[args];
            let command = chunk.command(cx.shared, args)?;
            cx.client_state.db = chunk.db;
            if command.is_replayed(args)
                && let Err(error) = dispatch::invoke_handler(cx, command, args, reply)
            {
                let failure =
                    format!("{} failed: {}", command.name, format_user_data(error.text()));
                log::warn!("{}", chunk.build_corruption(failure));
            }
        }
        self.words.clear();
        reply.clear();
        cx.execution.pushes.clear();
        Ok(())
    }

    /// Prefetches each command's first argument, which is nearly always its key. A wrong guess only
    /// wastes a prefetch.
    fn prefetch(&self, cx: &Context) {
        let mut requested = [None; PREFETCH_COMMANDS];
        for ((chunk, args), requested) in self.commands.iter().zip(&mut requested) {
            let Some(key) = self.words[args.clone()].get(1) else { continue };
            let shard = cx.held_shards().only().unwrap_or_else(|| cx.shard_of(key));
            let table = &cx.shard(shard).keyspace.tables[chunk.db as usize];
            let hash = table.layout().complete_hash(hash_key(key), key);
            table.prefetch_bucket(hash);
            *requested = Some((table, hash));
        }
        requested.into_iter().flatten().for_each(|(table, hash)| _ = table.prefetch_entry(hash));
    }
}
