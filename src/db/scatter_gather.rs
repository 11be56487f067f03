//! Scatter-gather: a command that maps over every shard, and reduces the partial results.
//!
//! In a partitioned batch each shard runs its `map` at the command's position in the order, in
//! parallel with other work, and the last shard to finish runs `reduce`. A caller that holds every
//! shard, such as a script, runs all of it in one thread.

use std::any::Any;

use super::Context;
use crate::command::{Command, LockScope};
use crate::resp::{Args, Reply, Result};

pub trait ScatterGather: 'static {
    type Partial: Send + 'static;

    /// Computes the partial result of `shard`. It must not use another shard.
    fn map(cx: &mut Context, shard: usize, args: Args) -> Result<Self::Partial>;

    /// Writes the reply from `partials`, which are in shard order.
    fn reduce(args: Args, partials: Vec<Self::Partial>, reply: &mut Reply) -> Result<()>;
}

/// [`ScatterGather::map`], with the type of its result erased.
pub type MapFunction = fn(&mut Context, usize, Args) -> Box<dyn Any + Send>;

/// The results of a [`MapFunction`], each with its shard.
pub type GatheredResults = Vec<(usize, Box<dyn Any + Send>)>;

impl Command {
    /// Declares the scatter-gather command `T`. The parameters are those of [`Command::new`].
    pub fn scatter_gather<T: ScatterGather>(
        name: &'static str,
        arity: isize,
        flags: &str,
    ) -> Command {
        let map: MapFunction = |cx, shard, args| Box::new(T::map(cx, shard, args));
        Command::new(name, arity, reduce::<T>, flags)
            .lock_scope(LockScope::EachShard(map))
            .quick(false)
    }
}

fn reduce<T: ScatterGather>(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let partials: Result<_> = match cx.execution.gathered.take() {
        Some(mut results) => {
            results.sort_unstable_by_key(|(shard, _)| *shard);
            results
                .into_iter()
                .map(|(_, result)| {
                    *result.downcast::<Result<T::Partial>>().expect("a result of T::map")
                })
                .collect()
        }
        None => (0..cx.shared.shard_count).map(|shard| T::map(cx, shard, args)).collect(),
    };
    T::reduce(args, partials?, reply)
}
