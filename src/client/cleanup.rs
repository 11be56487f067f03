//! Releases the state of a client that resets, disconnects or is killed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Client, ClientFlags, blocking, dispatch, monitor, pubsub, tracking};
use crate::command::ShardSet;
use crate::db::{Context, Delivery, Exclusive, Task};

/// Removes the client from all global state, as RESET does.
pub fn release_client(cx: &mut Context) {
    dispatch::end_transaction(cx);
    if cx.client_state.flags.intersects(ClientFlags::REGISTERED) {
        let (client, client_state) = (Arc::clone(cx.client), cx.client_state);
        cx.run_with_shards(cx.shared.all_shards(), move |cx| {
            let mut client_cx = cx.for_client(&client, client_state);
            let cx = client_cx.expect_exclusive();
            cx.shared.services.replication.release_client(cx);
            pubsub::unsubscribe_from_all(cx);
            tracking::stop_tracking(cx);
            if client_state.flags.contains(ClientFlags::MONITOR) {
                monitor::set_monitoring(cx, false);
            }
        });
        cx.update_client_state(|client_state| {
            client_state.flags -= ClientFlags::REGISTERED - ClientFlags::REPLICA
        });
    }
}

/// Closes the connection of `client`, and cancels its commands that have not run. The context's
/// own client still gets its reply.
pub fn kill_client(cx: &mut Exclusive, client: &Client) {
    if client.address == cx.client.address {
        return cx.update_client_state(|client_state| client_state.flags |= ClientFlags::CLOSING);
    }
    client.has_ended.store(true, Relaxed);
    cx.update_routing(|_| ());
    let waiter = client.session.lock().waiter.clone();
    waiter.inspect(|waiter| _ = blocking::stop_waiting(cx, waiter));
    cx.send(client.address, Delivery::Close);
}

impl Client {
    /// Returns the task that releases the state of this disconnected client, if it has any.
    pub fn build_cleanup_task(self: &Arc<Self>, all_shards: ShardSet) -> Option<Task> {
        let session = self.session.lock();
        let (client, client_state, waiter) =
            (Arc::clone(self), session.client_state, session.waiter.clone());
        let mut shards = session.watched.as_ref().map_or(ShardSet::NONE, |watched| watched.shards);
        shards |= waiter.as_ref().map_or(ShardSet::NONE, |waiter| waiter.shards);
        if client_state.flags.intersects(ClientFlags::REGISTERED) {
            shards = all_shards;
        }
        (!shards.is_empty()).then(|| {
            Task::new(shards, move |cx| {
                waiter.inspect(|waiter| _ = blocking::stop_waiting(cx, waiter));
                release_client(&mut cx.for_client(&client, client_state));
            })
        })
    }
}
