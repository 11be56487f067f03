//! Runs the fragments of a scatter-gather command, one on each shard.

use super::batch::{Batch, Operation};
use crate::command::LockScope;
use crate::db::stats::timing;
use crate::db::{Context, GatheredResults};

/// The results of the fragments of one command that have run so far.
#[derive(Default)]
pub struct Gather {
    results: GatheredResults,
    map_nanos: u64,
}

/// Runs the map function of `operation`, a fragment of the command at `gather_index`. Returns whether
/// it was the last fragment, in which case the caller must invoke the command's handler.
#[inline(never)]
pub fn run_fragment(
    cx: &mut Context,
    batch: &Batch,
    operation: &Operation,
    gather_index: u16,
) -> bool {
    let Some(LockScope::EachShard(map)) = operation.command.map(|command| command.lock_scope)
    else {
        unreachable!("only scatter-gather commands have a gather index");
    };
    let (shard, args) = (usize::from(operation.shard), batch.requests.args(&operation.args));
    let (result, nanos) = timing::measure_between_commands(cx, |cx| map(cx, shard, args));
    let mut gather = batch.gathers[usize::from(gather_index)].lock();
    gather.results.push((shard, result));
    gather.map_nanos += nanos;
    let is_last = gather.results.len() == cx.shared.shard_count;
    if is_last {
        timing::charge_next_command(cx, gather.map_nanos);
        cx.execution.gathered = Some(std::mem::take(&mut gather.results));
        cx.execution.sequence_id.is_continuation = false;
    }
    is_last
}
