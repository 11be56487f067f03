//! Prefetches the memory that upcoming operations need, so that their cache misses overlap.
//!
//! A lookup is a chain of dependent loads: bucket, entry, and for a heap value its index and
//! record. Each step is prefetched for a whole burst of operations before the next step is. Bursts
//! matter because a prefetch that misses the TLB stalls the core, and only adjacent prefetches
//! overlap their page walks.

use smallvec::SmallVec;

use super::batch::{Batch, Operation, PrefetchKey};
use crate::db::Context;
use crate::keyspace::{EntryPosition, Lookahead, Table};
use crate::types::ValueRef;
use crate::types::table::Reach;

/// A burst ends once its operations have this many keys.
const BURST_KEYS: usize = 32;
/// Further keys would be evicted from the cache before they are used.
const MAX_KEYS_PER_OPERATION: usize = 512;

pub struct Prefetcher<'a> {
    batch: &'a Batch,
    /// The indexes of the shard batch's operations.
    operation_indexes: &'a [u32],
    /// The next index into `operation_indexes`, and the end of the current burst.
    next: usize,
    burst_end: usize,
}

impl<'a> Prefetcher<'a> {
    pub fn new(batch: &'a Batch, operation_indexes: &'a [u32]) -> Self {
        Prefetcher { batch, operation_indexes, next: 0, burst_end: 0 }
    }

    /// Call before running `operation`, which is `operation_indexes[index]`.
    #[inline(always)]
    pub fn prepare(&mut self, cx: &mut Context, at: usize, operation: &Operation) {
        if at != self.next || at == self.burst_end {
            self.fetch_burst(cx, at);
        }
        self.next = at + 1;
        cx.execution.hints.advance(key_count(operation));
    }

    #[inline(never)]
    fn fetch_burst(&mut self, cx: &mut Context, first: usize) {
        if cx.routing().slots.is_some() {
            self.fetch_partitions(cx, first);
        }
        let mut positions = cx.execution.hints.restart();
        let mut hashes = std::mem::take(&mut cx.execution.hints.hashes);
        let mut lookaheads = SmallVec::<[Lookahead; 2 * BURST_KEYS]>::new();
        self.burst_end = first;
        for operation in self.operations(first..self.operation_indexes.len()).take(BURST_KEYS) {
            let prefetch_keys = &self.batch.prefetch_keys[operation.prefetch_keys.start as usize..];
            for prefetch_key in &prefetch_keys[..key_count(operation)] {
                lookaheads.push(table(cx, prefetch_key).look_ahead(prefetch_key.hash));
                hashes.push(prefetch_key.hash);
            }
            self.burst_end += 1;
            if lookaheads.len() >= BURST_KEYS {
                break;
            }
        }
        positions.resize(lookaheads.len(), EntryPosition::NONE);
        for (position, lookahead) in positions.iter_mut().zip(&lookaheads) {
            *position = lookahead.hint();
        }
        drop(lookaheads);
        if self.batch.prefetches_values {
            for pass in [Reach::Index, Reach::Record] {
                self.fetch_values(cx, first, &positions, pass);
            }
        }
        (cx.execution.hints.positions, cx.execution.hints.hashes) = (positions, hashes);
    }

    /// Prefetches index partitions one burst ahead. In cluster mode, an operation's keys are all in
    /// one slot.
    fn fetch_partitions(&self, cx: &Context, first: usize) {
        let start =
            if first == 0 { 0 } else { self.operation_indexes.len().min(first + BURST_KEYS) };
        let end = self.operation_indexes.len().min(first + 2 * BURST_KEYS);
        for operation in self.operations(start..end).filter(|it| !it.prefetch_keys.is_empty()) {
            let prefetch_key = &self.batch.prefetch_keys[operation.prefetch_keys.start as usize];
            table(cx, prefetch_key).prefetch_partition(prefetch_key.hash);
        }
    }

    fn fetch_values(
        &self,
        cx: &Context,
        first: usize,
        mut positions: &[EntryPosition],
        pass: Reach,
    ) {
        for operation in self.operations(first..self.burst_end) {
            if let Some([hint, ..]) = positions.split_off(..key_count(operation))
                && let Some(prefetch) = operation.command.and_then(|command| command.prefetch)
                && let prefetch_key =
                    &self.batch.prefetch_keys[operation.prefetch_keys.start as usize]
                && let args = self.batch.requests.args(&operation.args)
                && let Some((_, entry)) = table(cx, prefetch_key).confirm_hint(args[1], hint)
                && let ValueRef::Object(object) = entry.value_ref()
            {
                prefetch(object, args, pass);
            }
        }
    }

    #[inline(always)]
    fn operations(
        &self,
        operation_indexes: std::ops::Range<usize>,
    ) -> impl Iterator<Item = &'a Operation> + use<'a> {
        let operations = &self.batch.operations;
        self.operation_indexes[operation_indexes]
            .iter()
            .map(move |&index| &operations[index as usize])
    }
}

#[inline(always)]
fn key_count(operation: &Operation) -> usize {
    ((operation.prefetch_keys.end - operation.prefetch_keys.start) as usize)
        .min(MAX_KEYS_PER_OPERATION)
}

#[inline(always)]
fn table<'c>(cx: &'c Context, prefetch_key: &PrefetchKey) -> &'c Table {
    &cx.shard(prefetch_key.shard.into()).keyspace.tables[prefetch_key.db as usize]
}
