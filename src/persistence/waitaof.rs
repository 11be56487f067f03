//! WAITAOF: clients that wait until their writes are durable.

use std::sync::Arc;

use super::Persistence;
use super::journaling::Journaling;
use crate::client::{Waiter, blocking, dispatch};
use crate::commands::common::deadline_from_millis;
use crate::config::AppendFsync;
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};

const JOURNAL_IS_OFF: Error =
    Error::new("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");

/// Whether the writes are durable on this server, and on how many replicas.
type Counts = (bool, usize);

pub struct WaitaofRequest {
    waiter: Arc<Waiter>,
    wait: JournalWait,
    get_counts: Box<dyn Fn(&Context) -> Counts + Send>,
}

/// A position in the journal, which becomes durable later.
#[derive(Clone, Copy)]
pub struct JournalPosition(u64);

impl JournalPosition {
    /// Returns the position after every write so far. Needs every shard.
    pub fn now(cx: &Context) -> JournalPosition {
        let is_in_this_batch = u64::from(!cx.execution.effects.is_empty());
        JournalPosition(
            Journaling::of(cx)
                .writer
                .as_ref()
                .map_or(0, |writer| writer.last_number() + is_in_this_batch),
        )
    }

    pub fn is_durable(self, cx: &Context) -> bool {
        let Journaling { writer, has_base: is_based, .. } = Journaling::of(cx);
        *is_based && writer.as_ref().is_some_and(|writer| writer.synced() >= self.0)
    }

    /// As [`JournalPosition::is_durable`], but also true under `appendfsync always`, where a reply
    /// is sent only once earlier writes are durable.
    pub fn is_durable_for_replies(self, cx: &Context) -> bool {
        let is_gated =
            cx.config().appendfsync == AppendFsync::Always && Journaling::of(cx).has_base;
        self.is_durable(cx) || (is_gated && cx.routing().write_error.is_none())
    }
}

/// WAITAOF's arguments.
pub struct JournalWait {
    requires_local: bool,
    pub replicas: usize,
    deadline_ms: Option<i64>,
}

impl JournalWait {
    pub fn parse(cx: &Context, args: Args) -> Result<JournalWait> {
        let requires_local = args[1].int_between(0, 1)? == 1;
        let replicas = args[2].at_least(0, Error::NOT_POSITIVE)?;
        Ok(JournalWait {
            requires_local,
            replicas,
            deadline_ms: deadline_from_millis(cx, args[3])?,
        })
    }

    /// Replies now, or suspends the client. `count_replicas` returns the number of replicas on
    /// which the writes are durable.
    pub fn start(
        self,
        cx: &mut Context,
        reply: &mut Reply,
        count_replicas: impl Fn(&Context) -> usize + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        if self.requires_local && !cx.config().appendonly {
            return Err(JOURNAL_IS_OFF);
        }
        let mark = JournalPosition::now(cx);
        let is_durable = if blocking::may_block(cx) {
            mark.is_durable_for_replies(cx)
        } else {
            mark.is_durable(cx)
        };
        let found = (is_durable, count_replicas(cx));
        if self.is_met_by(found) || !blocking::may_block(cx) {
            counts(reply, found);
            return Ok(());
        }
        let get_counts = move |cx: &Context| (mark.is_durable_for_replies(cx), count_replicas(cx));
        let at_timeout = get_counts.clone();
        let waiter =
            blocking::suspend(cx, self.deadline_ms, move |cx, reply| counts(reply, at_timeout(cx)));
        let waiting = WaitaofRequest { waiter, wait: self, get_counts: Box::new(get_counts) };
        cx.shared.services.persistence.status.lock().waiting.push(waiting);
        Persistence::schedule_due_jobs(cx.shared);
        Ok(())
    }

    fn is_met_by(&self, (is_durable, replicas): Counts) -> bool {
        (is_durable || !self.requires_local) && replicas >= self.replicas
    }
}

fn counts(reply: &mut Reply, (is_durable, replicas): Counts) {
    reply.array(2);
    reply.integer(i64::from(is_durable));
    reply.count(replicas);
}

impl Persistence {
    /// Completes WAITAOF requests after a replica has reported progress.
    pub fn complete_waitaof_requests(&self, cx: &mut Exclusive) {
        write_reply(cx, &mut self.status.lock().waiting);
    }
}

/// Replies to the requests in `waiting` that are satisfied, and removes them.
pub fn write_reply(cx: &mut Exclusive, waiting: &mut Vec<WaitaofRequest>) {
    waiting.retain(|WaitaofRequest { waiter, wait, get_counts }| {
        let found = get_counts(cx);
        if wait.requires_local && !cx.config().appendonly {
            blocking::resume(cx, waiter, |cx, reply| {
                dispatch::reply_error(cx, &JOURNAL_IS_OFF, reply)
            });
        } else if wait.is_met_by(found) {
            blocking::resume(cx, waiter, |_, reply| counts(reply, found));
        }
        !waiter.has_ended()
    });
}
