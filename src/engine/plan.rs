//! The planner: parses one connection's input into a client segment of a batch.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, BatchKind, ClientSegment, Fragment, Operation, PrefetchKey};
use super::connection::Connection;
use crate::client::{ClientFlags, ClientState};
use crate::command::{
    Command, CommandTable, Flags, Merge, Route, Router, ShardSet, admits_all,
    check_routing_admission,
};
use crate::keyspace::slot_in_hash;
use crate::resp::request::{Limits, Parsed, Progress};
use crate::resp::{Arg, Error};

/// A batch takes no further client segment once it has this weight. A quick command weighs one.
pub const MAX_BATCH_WEIGHT: usize = 1024;
const MAX_SEGMENT_WEIGHT: usize = 256;
/// A read that is not quick may have a huge reply, and a segment's replies are all built at once.
const SLOW_READ_WEIGHT: usize = 4;
const BYTES_PER_WEIGHT: usize = 2048;

/// Why a client segment ends.
pub enum StopReason {
    Full,
    /// At the end of the input, or at an incomplete request.
    OutOfInput(Progress),
    /// At a command that needs a later, exclusive batch.
    NeedsExclusive,
    Malformed(Error),
}

pub struct Planner<'a> {
    batch: &'a mut Batch,
    router: Router<'a>,
    client_state: ClientState,
    limits: Limits,
    admits_all: bool,
    commands: &'static CommandTable,
    /// The offset of the next request in the input.
    offset: usize,
    input_len: usize,
    weight: usize,
    /// The segment has a command that may be slow, while its later commands run on other shards.
    has_slow_command: bool,
    /// The index of the argument that names the segment's script, if it has one.
    script_name_index: Option<u32>,
    /// The segment has a command that reads the clock.
    uses_clock: bool,
}

struct Request {
    command: Option<&'static Command>,
    args: Range<u32>,
}

impl Request {
    /// Returns whether the request must be first in its segment. SHUTDOWN and similar commands need
    /// earlier commands journalled, which happens when their batch ends.
    fn starts_segment(&self) -> bool {
        self.command.is_some_and(|command| command.flags.contains(Flags::NO_MULTI))
    }
}

impl<'a> Planner<'a> {
    /// Moves the connection's input into `batch`, unless its first command cannot run there.
    /// Returns the added weight.
    pub fn add_segment(
        batch: &'a mut Batch,
        router: Router<'a>,
        connection: &mut Connection,
    ) -> (usize, StopReason) {
        let (client_state, limits) = (connection.client_state, connection.limits(router.policy));
        let (at, input_len, first) =
            (connection.consumed, connection.input.len(), batch.operations.len());
        batch.requests.add_input(std::mem::take(&mut connection.input));
        let mut commands = router.shared.commands;
        if client_state.flags.contains(ClientFlags::REPLAY) {
            commands = commands.unrenamed();
        }
        let mut planner = Planner {
            admits_all: admits_all(router.policy, client_state),
            batch,
            router,
            client_state,
            limits,
            commands,
            offset: at,
            input_len,
            weight: 0,
            has_slow_command: false,
            script_name_index: None,
            uses_clock: false,
        };
        let stop = loop {
            let added = match planner.next_request() {
                Err(stop) => Err(stop),
                Ok(request)
                    if (planner.has_slow_command || planner.uses_clock)
                        && planner.needs_later_batch(&request) =>
                {
                    Err(StopReason::Full)
                }
                Ok(request) if planner.batch.kind == BatchKind::Partitioned => {
                    planner.add_partitioned_unit(request)
                }
                Ok(request)
                    if request.starts_segment() && planner.batch.operations.len() > first =>
                {
                    Err(StopReason::NeedsExclusive)
                }
                Ok(request) => {
                    planner.add_exclusive(request);
                    Ok(())
                }
            };
            match added {
                Ok(()) if planner.weight < MAX_SEGMENT_WEIGHT => {}
                Ok(()) => break StopReason::Full,
                Err(stop) => break stop,
            }
        };
        let Planner { batch, weight, offset: end, .. } = planner;
        let operations = first..batch.operations.len();
        if operations.is_empty() {
            connection.input = batch.requests.take_last_input();
            if matches!(stop, StopReason::OutOfInput(_)) {
                // Skips any empty requests.
                connection.consumed = end;
            }
            return (0, stop);
        }
        connection.consumed = 0;
        if client_state.flags.contains(ClientFlags::MASTER) {
            batch.master_segment = Some(batch.segments.len());
        }
        batch.segments.push(ClientSegment {
            client: Arc::clone(&connection.client),
            client_state,
            operations,
            input_start: at,
            reply_usage: Default::default(),
        });
        (weight, stop)
    }

    #[inline(always)]
    fn next_request(&mut self) -> Result<Request, StopReason> {
        loop {
            if self.offset == self.input_len {
                return Err(StopReason::OutOfInput(Progress::default()));
            }
            let requests = &mut self.batch.requests;
            let first = requests.arg_count();
            match requests.parse(self.offset, self.limits).map_err(StopReason::Malformed)? {
                Parsed::Incomplete(progress) => return Err(StopReason::OutOfInput(progress)),
                Parsed::Complete(len) | Parsed::Inline(len, _) => {
                    self.offset += len;
                    self.weight += 1 + len / BYTES_PER_WEIGHT;
                }
            }
            let args = first..requests.arg_count();
            if !args.is_empty() {
                return Ok(Request { command: self.commands.resolve(requests.args(&args)), args });
            }
        }
    }

    /// Returns whether `request` must wait for the segment's slow commands, because it depends on
    /// when they finish. After a script even a read does, since its key may expire meanwhile;
    /// repeated calls of one script still overlap. A script also waits for earlier commands that
    /// read the clock, which might otherwise run after it.
    #[inline]
    fn needs_later_batch(&self, request: &Request) -> bool {
        let Some(command) = request.command else { return false };
        let requests = &self.batch.requests;
        match self.script_name_index {
            Some(index) => {
                !command.runs_script()
                    || requests.args(&request.args).get(1)
                        != requests.args(&(index..index + 1)).first()
            }
            None if self.has_slow_command => command.uses_clock(request.args.len()),
            None => {
                command.runs_script()
                    && self.batch.kind == BatchKind::Partitioned
                    && self.router.shared.shard_count > 1
            }
        }
    }

    /// Routes a request whose command is known and has the right number of arguments.
    #[inline(always)]
    fn route(&mut self, command: &Command, args: &Range<u32>) -> (Route, Range<u32>) {
        let Batch { requests, prefetch_keys, prefetches_values, uses_clock, .. } = &mut *self.batch;
        let (first, db) = (prefetch_keys.len(), self.client_state.db);
        let found = |shard, hash| prefetch_keys.push(PrefetchKey { hash, db, shard: shard as u8 });
        let route = self.router.route(command, requests.args(args), found);
        self.weight += (prefetch_keys.len() - first) / 2;
        *prefetches_values |= command.prefetch.is_some();
        self.uses_clock |= command.uses_clock(args.len());
        *uses_clock |= self.uses_clock;
        if command.flags & (Flags::READONLY | Flags::FAST) == Flags::READONLY {
            self.weight += SLOW_READ_WEIGHT - 1;
        }
        (route, first as u32..prefetch_keys.len() as u32)
    }

    #[inline(always)]
    fn push(
        &mut self,
        command: Option<&'static Command>,
        args: Range<u32>,
        prefetch_keys: Range<u32>,
        shard: u8,
    ) {
        self.batch.operations.push(Operation {
            command,
            args,
            prefetch_keys,
            input_end: self.offset,
            segment: self.batch.segments.len() as u32,
            db: self.client_state.db,
            unit: self.batch.operations.len() as u32,
            opens_transaction: 0,
            in_transaction: false,
            clock_index: None,
            gather_index: None,
            shard,
            fragment: None,
        });
    }

    fn add_exclusive(&mut self, Request { command, args }: Request) {
        let (mut shards, mut prefetch_keys) = (ShardSet::of(self.router.home), 0..0);
        if let Some(command) = command.filter(|command| command.accepts_count(args.len())) {
            let route;
            (route, prefetch_keys) = self.route(command, &args);
            shards = route.shards();
            self.batch.may_write |= command.flags.intersects(Flags::HAS_EFFECTS);
        }
        self.batch.shards |= shards;
        self.push(command, args, prefetch_keys, 0);
    }

    /// Adds a command, or the whole transaction that it starts.
    #[inline(always)]
    fn add_partitioned_unit(&mut self, request: Request) -> Result<(), StopReason> {
        let first = self.batch.operations.len();
        let (first_prefetch_key, split_transactions) =
            (self.batch.prefetch_keys.len(), self.batch.split_transactions);
        let shards = match self.add_partitioned(&request, self.client_state) {
            Some(shards) => shards,
            None => self.add_transaction(&request).ok_or_else(|| {
                self.batch.operations.truncate(first);
                StopReason::NeedsExclusive
            })?,
        };
        if let Some(map) = &self.router.policy.slots {
            let commands = self.batch.operations[first..].iter().filter_map(|it| it.command);
            let slots = self.batch.prefetch_keys[first_prefetch_key..]
                .iter()
                .map(|prefetch_key| slot_in_hash(prefetch_key.hash));
            if !map.serves(
                self.client_state,
                || commands.map(|command| command.flags).collect(),
                slots,
            ) {
                self.batch.operations.truncate(first);
                self.batch.split_transactions = split_transactions;
                return Err(StopReason::NeedsExclusive);
            }
        }
        self.batch.shards |= shards;
        if let unit @ [_, _, ..] = &mut self.batch.operations[first..] {
            let last = (first + unit.len() - 1) as u32;
            unit.iter_mut().for_each(|operation| operation.unit = last);
        }
        Ok(())
    }

    /// Returns the request's command, if admission would accept it now.
    #[inline(always)]
    fn get_admitted_command(
        &self,
        request: &Request,
        client_state: ClientState,
    ) -> Option<&'static Command> {
        let command = request.command?;
        let is_always_admitted = self.admits_all && !command.flags.contains(Flags::NO_MULTI);
        let is_admitted = command.accepts_count(request.args.len())
            && (is_always_admitted || self.is_admitted(command, &request.args, client_state));
        is_admitted.then_some(command)
    }

    #[inline(never)]
    fn is_admitted(&self, command: &Command, args: &Range<u32>, client_state: ClientState) -> bool {
        let (routing, args) = (self.router.policy, self.batch.requests.args(args));
        check_routing_admission(routing, client_state, command, command.flags, args).is_ok()
            && !routing.should_postpone(client_state, command.flags)
    }

    #[inline(always)]
    fn add_partitioned(
        &mut self,
        request: &Request,
        client_state: ClientState,
    ) -> Option<ShardSet> {
        let command = self.get_admitted_command(request, client_state)?;
        if command.flags.contains(Flags::NOT_QUEUED) {
            return None;
        }
        let (route, prefetch_keys) = self.route(command, &request.args);
        match route {
            Route::Single(shard) => {
                self.push(Some(command), request.args.clone(), prefetch_keys, shard as u8)
            }
            Route::Split(Merge::Concatenate, _) if self.router.policy.splits_commands() => {
                self.add_scatter_gather(command, &request.args)
            }
            Route::Split(merge, _) if self.router.policy.splits_commands() => {
                self.add_fragments(command, &request.args, prefetch_keys, merge)?;
            }
            _ => {
                self.client_state.db = self.selected_by_master(command, &request.args)?;
                self.push(
                    Some(command),
                    request.args.clone(),
                    prefetch_keys,
                    route.shards().first() as u8,
                )
            }
        }
        self.batch.may_write |= command.flags.intersects(Flags::HAS_EFFECTS);
        if !command.flags.intersects(Flags::FAST | Flags::QUICK) {
            self.record_slow_command(command, request);
        }
        Some(route.shards())
    }

    fn record_slow_command(&mut self, command: &Command, request: &Request) {
        // A master's commands carry absolute times.
        self.has_slow_command = self.router.shared.shard_count > 1
            && !self.client_state.flags.contains(ClientFlags::REPLAY);
        if command.runs_script() {
            self.script_name_index = Some(request.args.start + 1);
        }
    }

    /// Returns the database of a master's SELECT. Replication streams have many, and they must not
    /// prevent parallel execution.
    fn selected_by_master(&self, command: &Command, args: &Range<u32>) -> Option<u32> {
        if !self.client_state.flags.contains(ClientFlags::MASTER)
            || !command.flags.contains(Flags::SELECT)
        {
            return None;
        }
        let db = u32::try_from(self.batch.requests.args(args)[1].int().ok()?).ok()?;
        ((db as usize) < self.router.policy.config.databases).then_some(db)
    }

    /// Adds a fragment of `command` for each shard.
    #[inline(never)]
    fn add_scatter_gather(&mut self, command: &'static Command, args: &Range<u32>) {
        let (count, gather_index) =
            (self.router.shared.shard_count as u32, self.batch.gathers.len() as u16);
        self.batch.gathers.push(Default::default());
        // The replies may be large, and a segment's replies are all built at once.
        self.weight += MAX_SEGMENT_WEIGHT / 16;
        for index in 0..count {
            self.push(Some(command), args.clone(), 0..0, index as u8);
            let operation = self.batch.operations.last_mut().expect("pushed above");
            operation.fragment = Some(Fragment { merge: Merge::Concatenate, index, count });
            operation.gather_index = Some(gather_index);
        }
    }

    /// Adds a fragment for each key of `command`, with the arguments that belong to that key.
    #[inline(never)]
    fn add_fragments(
        &mut self,
        command: &'static Command,
        args: &Range<u32>,
        prefetch_keys: Range<u32>,
        merge: Merge,
    ) -> Option<()> {
        let (count, after_name) = (prefetch_keys.len() as u32, args.len() as u32 - 1);
        let step = after_name / count;
        if self.router.policy.may_be_slow(self.batch.requests.args(args))
            || step * count != after_name
            || !command.accepts_count(step as usize + 1)
        {
            return None;
        }
        for (index, probe) in (0..count).zip(prefetch_keys) {
            let (requests, key_at) = (&mut self.batch.requests, args.start + 1 + index * step);
            let first = requests.arg_count();
            requests.repeat(args.start..args.start + 1);
            requests.repeat(key_at..key_at + step);
            self.push(
                Some(command),
                first..first + 1 + step,
                probe..probe + 1,
                self.batch.prefetch_keys[probe as usize].shard,
            );
            self.batch.operations.last_mut()?.fragment = Some(Fragment { merge, index, count });
        }
        Some(())
    }

    /// Adds the commands of MULTI … EXEC as one atomic unit, if all have arrived, no key is
    /// watched, and none needs an exclusive batch.
    #[inline(never)]
    fn add_transaction(&mut self, multi: &Request) -> Option<ShardSet> {
        let is_multi =
            self.get_admitted_command(multi, self.client_state)?.flags.contains(Flags::MULTI);
        if !is_multi
            || !self.router.policy.splits_commands()
            || self.router.client.session.lock().watched.is_some()
        {
            return None;
        }
        let (follows_slow_command, mut uses_clock) = (self.has_slow_command, false);
        let queueing = ClientState {
            flags: self.client_state.flags | ClientFlags::IN_MULTI,
            ..self.client_state
        };
        let (first, mut shards, mut count) = (self.batch.operations.len(), ShardSet::NONE, 0);
        loop {
            let request = self.next_request().ok()?;
            if request.command?.flags.contains(Flags::EXEC) {
                self.get_admitted_command(&request, queueing)?;
                break;
            }
            shards |= self.add_partitioned(&request, queueing)?;
            uses_clock |= request.command?.uses_clock(request.args.len());
            count += 1;
        }
        if uses_clock && follows_slow_command {
            return None;
        }
        let times_ms = &mut self.batch.transaction_times_ms;
        let clock_index = (uses_clock && shards.only().is_none()).then(|| {
            times_ms.push(0.into());
            times_ms.len() as u16 - 1
        });
        let operations = &mut self.batch.operations[first..];
        operations.first_mut()?.opens_transaction = count;
        operations.iter_mut().for_each(|operation| {
            (operation.in_transaction, operation.input_end) = (true, self.offset);
            operation.clock_index = clock_index;
        });
        self.batch.split_transactions += 1;
        Some(shards)
    }
}
