//! Blocked commands.
//!
//! A waiter is in a queue on each of its keys. When the command, transaction or script that
//! modified a key ends, the same thread retries that key's waiters in order, so no element is ever
//! in transit.
//!
//! That thread must hold all of a waiter's shards. The keys of a multi-key waiter are therefore
//! added to a filter in the routing state, and any command that may write them is routed to every
//! shard.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use ahash::HashMap;

use super::{Client, ClientFlags, ClientState, dispatch};
use crate::command::routing_state::KeyFilter;
use crate::command::{Command, Flags, ShardSet};
use crate::db::{
    ChangeKind, Context, Delivery, Exclusive, ExecutionState, KeyChange, KeyObserver, Nesting, Task,
};
use crate::keyspace::hash_key;
use crate::resp::{Args, Error, Reply};
use crate::types::Kind;
use crate::util::byte_list::ByteList;
use crate::util::memory::shrink_if_sparse;

/// How often the multi-key filter is rebuilt. A client that blocks on the same keys again within
/// this time starts no new epoch.
const FILTER_REBUILD_MS: i64 = 5000;

/// The condition that a blocked command waits for.
pub struct Wait<'a> {
    /// The command to retry: the original, with relative arguments made absolute.
    pub command: Args<'a>,
    pub keys: Args<'a>,
    /// The command is retried when a modified key holds this kind.
    pub kind: Kind,
    /// The command is also retried when a key is deleted or holds another kind.
    pub ends_with_key: bool,
    pub deadline_ms: Option<i64>,
    /// The command is retried at this time, even if no key changes.
    pub retry_ms: Option<i64>,
}

impl<'a> Wait<'a> {
    pub fn new(command: Args<'a>, keys: Args<'a>, kind: Kind, deadline_ms: Option<i64>) -> Self {
        Wait { command, keys, kind, ends_with_key: false, deadline_ms, retry_ms: None }
    }
}

type TimeoutReply = Box<dyn Fn(&mut Context, &mut Reply) + Send + Sync>;

pub struct Waiter {
    pub client: Arc<Client>,
    /// The shards that must be held to end the wait.
    pub shards: ShardSet,
    pub deadline_ms: Option<i64>,
    client_state: ClientState,
    key_wait: Option<KeyWait>,
    on_timeout: TimeoutReply,
    has_ended: AtomicBool,
}

struct KeyWait {
    command: &'static Command,
    args: ByteList,
    keys: ByteList,
    kind: Kind,
    ends_with_key: bool,
    is_multi_shard: bool,
    retry_ms: AtomicI64,
}

impl Waiter {
    /// Returns when the client's reactor must call [`handle_timer`].
    pub fn next_timer_ms(&self) -> Option<i64> {
        let retry_ms =
            self.key_wait.as_ref().map(|on| on.retry_ms.load(Relaxed)).filter(|&ms| ms != i64::MAX);
        self.deadline_ms.into_iter().chain(retry_ms).min()
    }

    pub fn waits_on_keys(&self) -> bool {
        self.key_wait.is_some()
    }

    /// Returns whether the blocked command modifies data when it is served.
    pub fn writes(&self) -> bool {
        self.key_wait.as_ref().is_some_and(|on| on.command.flags.contains(Flags::WRITE))
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }
}

/// One shard's waiter queues, by key. A key has one queue for each database.
#[derive(Default)]
pub struct Waiters(HashMap<Arc<[u8]>, Vec<Queue>>);

struct Queue {
    db: u32,
    key: Arc<[u8]>,
    waiters: VecDeque<Arc<Waiter>>,
    ending_with_key: usize,
    is_ready: bool,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn queue(&mut self, db: u32, key: &[u8]) -> Option<&mut Queue> {
        self.0.get_mut(key)?.iter_mut().find(|queue| queue.db == db)
    }

    fn add(&mut self, key: &[u8], waiter: &Arc<Waiter>, ends_with_key: bool) {
        let db = waiter.client_state.db;
        if self.queue(db, key).is_none() {
            let key: Arc<[u8]> = key.into();
            let queue = Queue {
                db,
                key: key.clone(),
                waiters: VecDeque::new(),
                ending_with_key: 0,
                is_ready: false,
            };
            self.0.entry(key).or_default().push(queue);
        }
        let queue = self.queue(db, key).expect("just made");
        // A command may name a key twice.
        if !queue.waiters.back().is_some_and(|last| Arc::ptr_eq(last, waiter)) {
            queue.waiters.push_back(Arc::clone(waiter));
            queue.ending_with_key += usize::from(ends_with_key);
        }
    }

    fn remove(&mut self, key: &[u8], waiter: &Waiter, ends_with_key: bool) {
        let Some(queues) = self.0.get_mut(key) else { return };
        queues.retain_mut(|queue| {
            if let Some(at) = queue.waiters.iter().position(|other| std::ptr::eq(&**other, waiter))
            {
                queue.waiters.remove(at);
                queue.ending_with_key -= usize::from(ends_with_key);
            }
            !queue.waiters.is_empty()
        });
        if queues.is_empty() {
            self.0.remove(key);
            shrink_if_sparse(&mut self.0);
        }
    }
}

impl crate::db::Shard {
    /// Returns the number of keys that have waiters, and of those whose deletion ends a wait.
    pub fn waited_key_counts(&self) -> (usize, usize) {
        let queues = self.waiters.0.values().flatten();
        (queues.clone().count(), queues.filter(|queue| queue.ending_with_key > 0).count())
    }
}

pub struct BlockingObserver;

impl KeyObserver for BlockingObserver {
    fn handle_key_change(&self, cx: &mut Context, change: KeyChange) {
        if change.kind == ChangeKind::Value {
            wake_waiters_on(cx, change.shard, change.key);
        }
    }

    fn handle_database_change(&self, cx: &mut Context, db: usize, _: Option<usize>) {
        let first_woken = cx.execution.ready_keys.len();
        cx.held_shards().iter().for_each(|shard| wake_database(cx, shard, db as u32));
        // Sorted, so that the order does not depend on the shard count.
        cx.execution.ready_keys.make_contiguous()[first_woken..].sort();
    }

    fn run_deferred_work(&self, cx: &mut Context) {
        serve_waiters(cx);
    }
}

/// When the multi-key filter was last rebuilt.
#[derive(Default)]
struct FilterAge(i64);

/// Returns false inside a transaction or script, where a blocking command replies as if it had
/// timed out.
pub fn may_block(cx: &Context) -> bool {
    !cx.nesting.intersects(Nesting::TRANSACTION | Nesting::SCRIPT) && !cx.is_replay()
}

/// Blocks the running command until `wait` is satisfied. A timeout replies with a null array.
pub fn block(cx: &mut Context, wait: Wait) {
    let retry_ms = wait.retry_ms.unwrap_or(i64::MAX);
    if cx.nesting.contains(Nesting::RETRY) {
        cx.call.has_blocked = true;
        cx.execution.blocked = cx.client.session.lock().waiter.clone();
        let key_wait = cx.execution.blocked.as_ref().and_then(|waiter| waiter.key_wait.as_ref());
        if key_wait.is_some_and(|on| on.retry_ms.swap(retry_ms, Relaxed) != retry_ms) {
            cx.send(cx.client.address, Delivery::ResetTimer);
        }
        return;
    }
    let command = cx.shared.commands.get_running(wait.command);
    let (mut shards, mut key_count) = (ShardSet::NONE, 0);
    command.for_each_key(wait.command, |at, _| {
        shards |= ShardSet::of(cx.shard_of(wait.command[at]));
        key_count += 1;
    });
    let is_multi_shard = key_count > 1 && cx.shared.shard_count > 1;
    if is_multi_shard {
        register_multi_key_waiter(cx, wait.keys);
    }
    let key_wait = KeyWait {
        command,
        args: wait.command.iter().collect(),
        keys: wait.keys.iter().collect(),
        kind: wait.kind,
        ends_with_key: wait.ends_with_key,
        is_multi_shard,
        retry_ms: retry_ms.into(),
    };
    let waiter = start_waiting(
        cx,
        shards,
        wait.deadline_ms,
        Some(key_wait),
        Box::new(|_, reply| reply.null_array()),
    );
    for key in wait.keys {
        cx.shard_mut(cx.shard_of(key)).waiters.add(key, &waiter, wait.ends_with_key);
    }
}

/// Suspends the running command until [`resume`] is called with the same shards held.
pub fn suspend(
    cx: &mut Context,
    deadline_ms: Option<i64>,
    on_timeout: impl Fn(&mut Context, &mut Reply) + Send + Sync + 'static,
) -> Arc<Waiter> {
    let waiter = start_waiting(cx, cx.held_shards(), deadline_ms, None, Box::new(on_timeout));
    // The command is not retried, so it is counted now.
    cx.call.has_blocked = false;
    waiter
}

fn start_waiting(
    cx: &mut Context,
    shards: ShardSet,
    deadline_ms: Option<i64>,
    key_wait: Option<KeyWait>,
    on_timeout: TimeoutReply,
) -> Arc<Waiter> {
    let (client, client_state, has_ended) =
        (Arc::clone(cx.client), cx.client_state, AtomicBool::new(false));
    let waiter = Arc::new(Waiter {
        client,
        shards,
        deadline_ms,
        client_state,
        key_wait,
        on_timeout,
        has_ended,
    });
    cx.client.session.lock().waiter = Some(Arc::clone(&waiter));
    cx.execution.blocked = Some(Arc::clone(&waiter));
    cx.call.has_blocked = true;
    waiter
}

/// Ends the wait with the reply that `write_reply` produces. Returns false if it had ended
/// already.
pub fn resume(
    cx: &mut Context,
    waiter: &Waiter,
    write_reply: impl FnOnce(&mut Context, &mut Reply),
) -> bool {
    if !stop_waiting(cx, waiter) {
        return false;
    }
    let mut reply = Box::new(Reply::new(waiter.client_state.protocol));
    write_reply(&mut cx.for_client(&waiter.client, waiter.client_state), &mut reply);
    if let Some(key_wait) = &waiter.key_wait {
        cx.home_shard().stats.count_calls(key_wait.command, 1);
        cx.home_shard().stats.command(key_wait.command).failed_calls +=
            u64::from(reply.contiguous().starts_with(b"-"));
    }
    send_last_reply(cx, waiter, reply);
    true
}

fn send_last_reply(cx: &mut Context, waiter: &Waiter, mut reply: Box<Reply>) {
    waiter.client.count_commands(1);
    if reply.has_reached_limit() {
        return cx.send(waiter.client.address, Delivery::Overflow);
    }
    if waiter.client_state.flags.intersects(ClientFlags::NO_REPLIES | ClientFlags::SKIP_REPLY) {
        reply.clear();
    }
    cx.send(waiter.client.address, Delivery::Resume(reply));
}

/// Fails each wait on keys for which `get_error` returns an error, given the command's flags
/// and first key.
pub fn fail_waiters(
    cx: &mut Exclusive,
    get_error: impl Fn(&Client, ClientState, Flags, &[u8]) -> Option<Error>,
) {
    let queues = cx.shards().flat_map(|shard| shard.waiters.0.values().flatten());
    let find_error = |waiter: &Arc<Waiter>| {
        let key_wait = waiter.key_wait.as_ref()?;
        let error = get_error(
            &waiter.client,
            waiter.client_state,
            key_wait.command.flags,
            key_wait.keys.get(0),
        )?;
        Some((Arc::clone(waiter), error))
    };
    let refused: Vec<_> = queues.flat_map(|queue| &queue.waiters).filter_map(find_error).collect();
    for (waiter, error) in refused {
        resume(cx, &waiter, |cx, reply| dispatch::reply_error(cx, &error, reply));
    }
}

/// Ends the wait with its timeout reply.
pub fn time_out(cx: &mut Context, waiter: &Waiter) -> bool {
    resume(cx, waiter, &waiter.on_timeout)
}

/// Times out or retries `waiter`, once its [`Waiter::next_timer_ms`] has passed.
pub fn handle_timer(cx: &mut Context, waiter: &Arc<Waiter>) {
    if waiter.deadline_ms.is_some_and(|deadline_ms| deadline_ms <= cx.now_ms) {
        time_out(cx, waiter);
    } else if !waiter.has_ended() && !retry(cx, waiter) {
        cx.send(waiter.client.address, Delivery::ResetTimer);
    }
}

pub fn stop_waiting(cx: &mut Context, waiter: &Waiter) -> bool {
    if waiter.has_ended.swap(true, Relaxed) {
        return false;
    }
    waiter.client.session.lock().waiter = None;
    if let Some(key_wait) = &waiter.key_wait {
        for key in key_wait.keys.iter() {
            cx.shard_mut(cx.shard_of(key)).waiters.remove(key, waiter, key_wait.ends_with_key);
        }
    }
    true
}

/// Schedules a retry of the waiters on `key`, without notifying other observers.
pub fn wake_waiters(cx: &mut Context, key: &[u8]) {
    wake_waiters_on(cx, cx.shard_of(key), key);
}

pub fn wake_waiters_on(cx: &mut Context, shard: usize, key: &[u8]) {
    if let Some(queue) = cx.guard.shard_mut(shard).waiters.queue(cx.client_state.db, key) {
        queue.mark_ready(cx.execution);
    }
}

pub fn wake_database(cx: &mut Context, shard: usize, db: u32) {
    let queues = cx.guard.shard_mut(shard).waiters.0.values_mut().flatten();
    queues.filter(|queue| queue.db == db).for_each(|queue| queue.mark_ready(cx.execution));
}

/// Retries the waiters on the keys that have been modified.
pub fn serve_waiters(cx: &mut Context) {
    while let Some((operation, db, key)) = cx.execution.ready_keys.pop_front() {
        cx.execution.sequence_id.operation = operation;
        let blocked = cx.execution.blocked.take();
        cx.in_database(db as usize, |cx| serve_key(cx, key));
        cx.execution.blocked = blocked;
    }
}

fn serve_key(cx: &mut Context, key: Arc<[u8]>) {
    let (shard, db, mut passed) = (cx.shard_of(&key), cx.client_state.db, 0);
    if let Some(queue) = cx.shard_mut(shard).waiters.queue(db, &key) {
        queue.is_ready = false;
    }
    loop {
        let kind = cx.peek(&key).map(|entry| entry.kind());
        let Some(queue) = cx.shard_mut(shard).waiters.queue(db, &key) else { return };
        if kind.is_none() && queue.ending_with_key == 0 {
            return;
        }
        let Some(waiter) = queue.waiters.get(passed).cloned() else { return };
        let key_wait = waiter.key_wait.as_ref().expect("it is in a key's queue");
        // The cleanup task of a disconnected client may come later in the order.
        if (kind != Some(key_wait.kind) && !key_wait.ends_with_key) || !waiter.client.is_open() {
            passed += 1;
        } else if key_wait.is_multi_shard && !cx.guard.holds_all() {
            // The key expired: a command would have been routed to every shard.
            let serve =
                move |cx: &mut Exclusive| cx.in_database(db as usize, |cx| wake_waiters(cx, &key));
            return cx.shared.submit(Task::exclusive_write(serve));
        } else if !retry(cx, &waiter) {
            passed += 1;
        }
    }
}

/// Runs a waiter's command again. Returns whether that ended the wait.
fn retry(cx: &mut Context, waiter: &Waiter) -> bool {
    let Some(key_wait) = &waiter.key_wait else { return false };
    let mut reply = Reply::new(waiter.client_state.protocol);
    let (first_push, sequence_id) = (cx.execution.pushes.len(), &mut cx.execution.sequence_id);
    (sequence_id.wakeup_index, sequence_id.is_continuation) = (sequence_id.wakeup_index + 1, false);
    let cx = &mut cx.for_client(&waiter.client, waiter.client_state);
    cx.nesting = Nesting::RETRY;
    reply.limit_growth(cx.get_reply_allowance());
    if let Err(error) =
        dispatch::execute_nested(cx, key_wait.command, &key_wait.args.slices(), &mut reply)
    {
        dispatch::reply_error(cx, &error, &mut reply);
    }
    let has_ended = cx.execution.blocked.take().is_none();
    if has_ended {
        stop_waiting(cx, waiter);
        send_last_reply(cx, waiter, Box::new(reply));
        // As for any command, the reply precedes the invalidations and messages that it caused.
        cx.execution.pushes[first_push..].rotate_right(1);
    }
    has_ended
}

fn register_multi_key_waiter(cx: &mut Context, keys: Args) {
    let hashes = || keys.iter().map(|key| hash_key(key));
    if !cx
        .routing()
        .multi_key_waiters
        .as_ref()
        .is_some_and(|filter| hashes().all(|hash| filter.may_contain(hash)))
    {
        cx.expect_exclusive().update_routing(|routing| {
            let filter = Arc::make_mut(routing.multi_key_waiters.get_or_insert_default());
            hashes().for_each(|hash| filter.insert(hash));
        });
    }
}

pub fn rebuild_multi_key_filter(cx: &mut Exclusive) {
    let now_ms = cx.now_ms;
    let age = cx.global_mut().extensions.get_mut::<FilterAge>();
    if now_ms - age.0 < FILTER_REBUILD_MS {
        return;
    }
    age.0 = now_ms;
    if cx.routing().multi_key_waiters.is_none() {
        return;
    }
    let mut filter: Option<Arc<KeyFilter>> = None;
    for queue in cx.shards().flat_map(|shard| shard.waiters.0.values().flatten()) {
        if queue
            .waiters
            .iter()
            .any(|waiter| waiter.key_wait.as_ref().is_some_and(|on| on.is_multi_shard))
        {
            Arc::make_mut(filter.get_or_insert_default()).insert(hash_key(&queue.key));
        }
    }
    if filter != cx.routing().multi_key_waiters {
        cx.update_routing(|routing| routing.multi_key_waiters = filter);
    }
}

impl Queue {
    fn mark_ready(&mut self, execution: &mut ExecutionState) {
        if !std::mem::replace(&mut self.is_ready, true) {
            execution.ready_keys.push_back((
                execution.sequence_id.operation,
                self.db,
                Arc::clone(&self.key),
            ));
            execution.has_deferred_work = true;
        }
    }
}
