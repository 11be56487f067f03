//! The execution context: the shards, client and clock of the running command.

use std::sync::Arc;

use super::execution_state::ActiveConsumers;
use super::{ExecutionState, GlobalState, ServerHandle, Shard, ShardGuard, Task};
use crate::client::{Client, ClientFlags, ClientState, dispatch};
use crate::command::{RoutingState, ShardSet};
use crate::config::Config;
use crate::keyspace::{AccessClock, Table};
use crate::util::slot::shard_of;

pub struct Context<'a> {
    pub guard: ShardGuard<'a>,
    pub shared: &'a Arc<ServerHandle>,
    pub client: &'a Arc<Client>,
    /// The client's state as this command sees it. [`Context::update_client_state`] makes a change
    /// persist.
    pub client_state: ClientState,
    /// Unix time when the running command began; see `time.rs`.
    pub now_ms: i64,
    /// Keys and fields whose expiry time is before this have expired.
    pub horizon_ms: i64,
    pub nesting: Nesting,
    pub execution: &'a mut ExecutionState,
    /// Runs one iteration of this thread's network I/O. A busy script calls it.
    pub poll_connections: &'a mut dyn FnMut(),
    pub(super) access: AccessClock,
    pub call: dispatch::CallState,
}

bitflags::bitflags! {
    /// The constructs that enclose the running command.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Nesting: u8 {
        const TRANSACTION = 1;
        const SCRIPT = 2;
        /// A blocked command that is being retried.
        const RETRY = 4;
    }
}

impl<'a> Context<'a> {
    /// Returns a context whose client is the server itself.
    pub fn new(
        guard: ShardGuard<'a>,
        shared: &'a Arc<ServerHandle>,
        now_ms: i64,
        execution: &'a mut ExecutionState,
        keep_serving: &'a mut dyn FnMut(),
    ) -> Self {
        let (client_state, nesting, call) = Default::default();
        let (client, access) =
            (&shared.system_client, AccessClock::new(&guard.global().routing.config, now_ms));
        execution.consumers = ActiveConsumers::of(&guard.global().routing);
        Context {
            guard,
            shared,
            client,
            client_state,
            now_ms,
            horizon_ms: now_ms,
            nesting,
            execution,
            poll_connections: keep_serving,
            access,
            call,
        }
    }

    /// Returns a context with the same shards and time, for another `client`.
    pub fn for_client<'b>(
        &'b mut self,
        client: &'b Arc<Client>,
        client_state: ClientState,
    ) -> Context<'b> {
        let guard = self.guard.reborrow();
        let cx =
            Context::new(guard, self.shared, self.now_ms, self.execution, self.poll_connections);
        Context { client, client_state, horizon_ms: self.horizon_ms, ..cx }
    }

    #[inline]
    pub fn global(&self) -> &GlobalState {
        self.guard.global()
    }

    #[inline]
    pub fn routing(&self) -> &RoutingState {
        &self.global().routing
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.routing().config
    }

    /// Applies `change` to this context's client state and to the session's. Needs
    /// [`LockScope::Session`] or wider.
    pub fn update_client_state(&mut self, change: impl Fn(&mut ClientState)) {
        change(&mut self.client_state);
        if !self.nesting.contains(Nesting::SCRIPT) {
            change(&mut self.client.session.lock().client_state);
        }
    }

    /// Returns whether the command comes from a master or a journal, and so has been admitted
    /// already.
    #[inline]
    pub fn is_replay(&self) -> bool {
        self.client_state.flags.contains(ClientFlags::REPLAY)
    }

    #[inline]
    pub fn held_shards(&self) -> ShardSet {
        self.guard.held()
    }

    #[inline]
    pub fn shard(&self, index: usize) -> &Shard {
        self.guard.shard(index)
    }

    #[inline]
    pub fn shard_mut(&mut self, index: usize) -> &mut Shard {
        self.guard.shard_mut(index)
    }

    /// Iterates over the held shards.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.held_shards().iter().map(|index| self.shard(index))
    }

    /// Iterates over the selected database's table on each held shard.
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.shards().map(|shard| &shard.keyspace.tables[self.client_state.db()])
    }

    /// Returns the first held shard. Statistics that belong to no key are counted there.
    #[inline]
    pub fn home_shard(&mut self) -> &mut Shard {
        self.guard.home_shard()
    }

    #[inline]
    pub fn shard_of(&self, key: &[u8]) -> usize {
        self.held_shards().only().unwrap_or_else(|| shard_of(key, self.guard.shard_count()))
    }

    /// Panics if `key`, which has this `hash` and is missing from `shard`, belongs to another shard.
    /// Otherwise a command that failed to declare the key would miss it, or create a duplicate.
    #[inline]
    pub(super) fn assert_declared(&self, key: &[u8], hash: u64, shard: usize) {
        let shard_count = self.guard.shard_count();
        assert!(
            shard_count == 1
                || self.execution.hints.is_declared(hash)
                || shard_of(key, shard_count) == shard,
            "a command used a key that it did not declare"
        );
    }

    /// Runs `work` holding `shards`: immediately if they are held, or else as a task later in the
    /// order.
    pub fn run_with_shards(
        &mut self,
        shards: ShardSet,
        work: impl FnOnce(&mut Context) + Send + 'static,
    ) {
        if self.global().is_live && self.held_shards().includes(shards) {
            work(self);
        } else {
            self.shared.submit(Task::new(shards, work));
        }
    }
}
