//! The shards and the global state, and the guard through which one thread accesses some of them.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::{GlobalState, Shard};
use crate::command::{RoutingState, ShardSet};

pub struct ShardStore {
    shards: Box<[CachePadded<ShardCell<Shard>>]>,
    global: ShardCell<GlobalState>,
}

struct ShardCell<T>(UnsafeCell<T>);

// SAFETY: at most one guard holds a shard at any time.
unsafe impl Sync for ShardCell<Shard> where Shard: Send {}
// SAFETY: it is mutated only through a guard that holds every shard, which excludes all other
// guards.
unsafe impl Sync for ShardCell<GlobalState> where GlobalState: Send + Sync {}

impl ShardStore {
    /// Returns a store outside the sequencer's order: for replay, or for replies while a script is
    /// busy.
    pub fn detached(shard_count: usize, routing: Arc<RoutingState>) -> ShardStore {
        let shard = |_| CachePadded::new(ShardCell(Shard::new(&routing.config).into()));
        let shards = (0..shard_count).map(shard).collect();
        let (channels, trackers, monitors, extensions) = Default::default();
        let global = GlobalState {
            routing,
            is_live: false,
            min_horizon_ms: 0,
            channels,
            trackers,
            monitors,
            extensions,
        };
        ShardStore { shards, global: ShardCell(global.into()) }
    }

    pub fn live(routing: Arc<RoutingState>) -> ShardStore {
        let mut store = ShardStore::detached(routing.config.shards, routing);
        store.global.0.get_mut().is_live = true;
        store
    }

    pub fn lock_all(&mut self) -> ShardGuard<'_> {
        ShardGuard::new(self, ShardSet::all(self.shards.len()))
    }

    /// Returns one guard for each shard, so that each can go to its own thread.
    pub fn lock_each(&mut self) -> impl Iterator<Item = ShardGuard<'_>> {
        let store = &*self;
        (0..store.shards.len()).map(move |index| ShardGuard::new(store, ShardSet::of(index)))
    }

    /// # Safety
    ///
    /// While the guard lives, no other guard may hold a shard in `held`. The drop of the previous
    /// guard on each must happen before this call.
    pub unsafe fn lock(&self, held: ShardSet) -> ShardGuard<'_> {
        ShardGuard::new(self, held)
    }
}

pub struct ShardGuard<'a> {
    store: &'a ShardStore,
    held: ShardSet,
    /// The first held shard, cached because nearly all accesses go to it.
    home: &'a ShardCell<Shard>,
}

impl<'a> ShardGuard<'a> {
    fn new(store: &'a ShardStore, held: ShardSet) -> Self {
        ShardGuard { store, held, home: &store.shards[held.first()] }
    }

    #[inline]
    pub fn held(&self) -> ShardSet {
        self.held
    }

    #[inline]
    pub fn shard_count(&self) -> usize {
        self.store.shards.len()
    }

    pub fn holds_all(&self) -> bool {
        self.held == ShardSet::all(self.shard_count())
    }

    pub fn reborrow(&mut self) -> ShardGuard<'_> {
        ShardGuard { ..*self }
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> *mut Shard {
        assert!(
            self.held.includes(ShardSet::of(index)),
            "a command reached a shard that it does not hold"
        );
        self.store.shards[index].0.get()
    }

    #[inline(always)]
    pub fn shard(&self, index: usize) -> &Shard {
        // SAFETY: only this guard holds the shard, and the result borrows the guard.
        unsafe { &*self.cell(index) }
    }

    #[inline(always)]
    pub fn shard_mut(&mut self, index: usize) -> &mut Shard {
        // SAFETY: only this guard holds the shard, and the result borrows the guard mutably.
        unsafe { &mut *self.cell(index) }
    }

    #[inline(always)]
    pub fn home_shard(&mut self) -> &mut Shard {
        // SAFETY: as in `shard_mut`.
        unsafe { &mut *self.home.0.get() }
    }

    #[inline]
    pub fn global(&self) -> &GlobalState {
        // SAFETY: this guard holds a shard, so no other guard holds all of them.
        unsafe { &*self.store.global.0.get() }
    }

    /// Returns the global state for reading, and shard `index` for writing.
    #[inline]
    pub fn global_and_shard(&mut self, index: usize) -> (&GlobalState, &mut Shard) {
        // SAFETY: as in `global` and `shard_mut`; the two do not overlap.
        unsafe { (&*self.store.global.0.get(), &mut *self.cell(index)) }
    }

    pub(super) fn global_mut(&mut self) -> &mut GlobalState {
        assert!(self.holds_all(), "a command changed the server without holding every shard");
        // SAFETY: every guard holds at least one shard, so no other guard exists.
        unsafe { &mut *self.store.global.0.get() }
    }
}
