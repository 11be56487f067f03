//! From request bytes to reply bytes, without I/O: connections, batches, the sequencer and execution.
//!
//! Each reactor thread has a [`Frontend`], which owns its connections, and a [`Worker`], which executes
//! batches. They share no state, so a long script can keep its thread's frontend serving. One iteration
//! of the event loop is:
//!
//! 1. the driver passes received bytes to the frontend;
//! 2. [`Frontend::publish`] parses them into batches, and publishes those to the sequencer;
//! 3. [`Worker::work_until`] executes what those batches need, starting with the thread's own shard;
//! 4. [`Frontend::retire`] merges the replies of finished batches into each connection's output.

mod batch;
mod busy;
mod connection;
mod delivery;
mod execute;
mod frontend;
mod gather;
mod overflow;
mod plan;
mod postponed;
mod prefetch;
mod requests;
mod retire;
mod sequencer;
#[cfg(test)]
mod simulator;
mod worker;

use std::sync::Arc;

use crate::db::{Context, ExecutionState, ServerHandle, ShardStore};
use crate::resp::Result;

pub use crate::client::Peer;
pub use connection::{Action, Connections};
pub use frontend::Frontend;
pub use worker::Worker;

/// The limit for each reactor. It bounds the sequencer, which is therefore never full.
const MAX_BATCHES_IN_FLIGHT: usize = 8;

pub struct Engine {
    pub shared: Arc<ServerHandle>,
    store: ShardStore,
    sequencer: sequencer::Sequencer<batch::Batch>,
}

impl Engine {
    /// Creates the shards and starts the services.
    pub fn start(shared: Arc<ServerHandle>) -> Result<Engine> {
        let mut store = ShardStore::live(shared.routing());
        let (mut execution, mut nothing) = (ExecutionState::default(), || ());
        let mut cx = Context::new(
            store.lock_all(),
            &shared,
            shared.started_ms,
            &mut execution,
            &mut nothing,
        );
        // Allocated now, so that these tables do not count against a `maxmemory` that is set later.
        for index in cx.held_shards().iter() {
            let shard = cx.shard_mut(index);
            shard.hot_keys.prepare();
            shard.stats.commands.resize(shared.commands.all().len(), Default::default());
        }
        shared.services.start(cx.expect_exclusive())?;
        shared.budget.monitor.start();
        let sequencer = sequencer::Sequencer::new(
            shared.shard_count,
            shared.shard_count * MAX_BATCHES_IN_FLIGHT,
        );
        Ok(Engine { shared, store, sequencer })
    }
}
