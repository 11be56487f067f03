//! Routing: computes the shards that a command needs, before it runs.

use super::{Command, Flags, LockScope, Merge, RoutingState, ShardSet};
use crate::client::Client;
use crate::db::ServerHandle;
use crate::keyspace::{hash_key, hash_with_slot};
use crate::resp::Args;
use crate::util::slot::{shard_of_slot, slot_of};

#[derive(Clone, Copy)]
pub enum Route {
    /// The command runs on this shard, in parallel with other shards' work.
    Single(usize),
    /// The command is split into fragments, which run on these shards independently.
    Split(Merge, ShardSet),
    /// One thread must hold all of these shards.
    Exclusive(ShardSet),
}

impl Route {
    pub fn shards(self) -> ShardSet {
        match self {
            Route::Single(shard) => ShardSet::of(shard),
            Route::Split(_, shards) | Route::Exclusive(shards) => shards,
        }
    }
}

/// The state with which a reactor routes one client's commands. It holds no shard.
pub struct Router<'a> {
    pub shared: &'a ServerHandle,
    pub policy: &'a RoutingState,
    pub client: &'a Client,
    /// The reactor's own shard.
    pub home: usize,
    /// The part of [`MemoryBudget::get_headroom_bytes`] that this reactor's batch has not reserved.
    pub headroom_bytes: &'a std::cell::Cell<Option<isize>>,
}

impl Router<'_> {
    /// Routes `command`, whose arity has been checked. Calls `visit_key` with each key's shard and
    /// hash.
    #[inline(always)]
    pub fn route(
        &self,
        command: &Command,
        args: Args,
        mut visit_key: impl FnMut(usize, u64),
    ) -> Route {
        if command.has_one_key {
            let mut keys = Keys::default();
            self.add_key(&mut keys, args[1], &mut visit_key);
            // A separate call, so that the compiler specializes `route_keys` for one key.
            return self.route_keys(command, args, keys);
        }
        let mut keys = Keys::default();
        command.for_each_key(args, |at, _| self.add_key(&mut keys, args[at], &mut visit_key));
        self.route_keys(command, args, keys)
    }

    #[inline(always)]
    fn route_keys(&self, command: &Command, args: Args, keys: Keys) -> Route {
        let Keys { mut shards, count: key_count, has_multi_key_waiters } = keys;
        let may_wake_far = has_multi_key_waiters && command.flags.intersects(Flags::HAS_EFFECTS);
        let lock_scope = match command.lock_scope {
            LockScope::Dynamic(ask) => ask(self, args),
            lock_scope => lock_scope,
        };
        if shards.is_empty() {
            shards = ShardSet::of(self.home);
        }
        match (lock_scope, shards.only()) {
            _ if may_wake_far || !self.reserve(command, args) => {
                Route::Exclusive(self.shared.all_shards())
            }
            (LockScope::Keys | LockScope::EachKey(_), Some(shard)) => Route::Single(shard),
            (LockScope::EachKey(merge), None) => Route::Split(merge, shards),
            (LockScope::EachShard(_), _) if self.shared.shard_count == 1 => Route::Single(0),
            (LockScope::EachShard(_), _) => {
                Route::Split(Merge::Concatenate, self.shared.all_shards())
            }
            // Blocking on several keys may have to update the routing state.
            (LockScope::Session, _) if key_count > 1 && command.flags.contains(Flags::BLOCKING) => {
                Route::Exclusive(self.shared.all_shards())
            }
            (LockScope::Keys | LockScope::Session, _) => Route::Exclusive(shards),
            (LockScope::SessionWith(more), _) => Route::Exclusive(ShardSet(shards.0 | more.0)),
            (LockScope::AllShards | LockScope::Dynamic(_), _) => {
                Route::Exclusive(self.shared.all_shards())
            }
        }
    }

    #[inline(always)]
    fn add_key(&self, keys: &mut Keys, key: &[u8], visit_key: &mut impl FnMut(usize, u64)) {
        let shard_count = self.shared.shard_count;
        let slot = if shard_count > 1 || self.policy.slots.is_some() { slot_of(key) } else { 0 };
        let (shard, hash) = (shard_of_slot(slot, shard_count), hash_with_slot(hash_key(key), slot));
        keys.shards |= ShardSet::of(shard);
        keys.count += 1;
        keys.has_multi_key_waiters |=
            self.policy.multi_key_waiters.as_ref().is_some_and(|filter| filter.may_contain(hash));
        visit_key(shard, hash);
    }
}

/// A summary of a command's keys.
#[derive(Default)]
struct Keys {
    shards: ShardSet,
    count: usize,
    /// A client that is blocked on one of them may also be blocked on another shard.
    has_multi_key_waiters: bool,
}
