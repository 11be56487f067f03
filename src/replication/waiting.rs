//! WAIT and WAITAOF: clients that wait until replicas have their writes.

use std::sync::Arc;

use super::State;
use crate::client::{Waiter, blocking};
use crate::commands::common::deadline_from_millis;
use crate::db::{Context, Exclusive};
use crate::persistence::JournalWait;
use crate::resp::{Arg, Args, Error, Reply, Result};

pub struct Waiting {
    waiter: Arc<Waiter>,
    offset: u64,
    requested: usize,
}

/// WAIT numreplicas timeout
pub fn wait(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if cx.config().replicaof.is_some() {
        return Err(Error::new(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a \
             replica is configured to be writable (which is not the default) writes to replicas are just \
             local and are not propagated.",
        ));
    }
    let (requested, deadline_ms) =
        (args[1].int()?.max(0) as usize, deadline_from_millis(cx, args[2])?);
    let state = &mut *cx.shared.services.replication.lock_current_state(cx);
    let offset = state.last_write_offset;
    if state.count_having(offset) >= requested || !blocking::may_block(cx) {
        reply.count(state.count_having(offset));
        return Ok(());
    }
    let waiter = blocking::suspend(cx, deadline_ms, move |cx, reply| {
        reply.count(cx.shared.services.replication.state.lock().count_having(offset))
    });
    state.waiting.push(Waiting { waiter, offset, requested });
    state.ask_for_acknowledgements(cx);
    Ok(())
}

/// WAITAOF numlocal numreplicas timeout
pub fn waitaof(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let wait = JournalWait::parse(cx, args)?;
    if cx.config().replicaof.is_some() {
        return Err(Error::new(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas \
             are just local and are not propagated.",
        ));
    }
    let (replication, needs_replicas) = (&cx.shared.services.replication, wait.replicas > 0);
    let offset = replication.lock_current_state(cx).last_write_offset;
    wait.start(cx, reply, move |cx| {
        let state = cx.shared.services.replication.state.lock();
        state.online().filter(|replica| replica.durable >= Some(offset)).count()
    })?;
    if needs_replicas && cx.execution.blocked.is_some() {
        replication.state.lock().ask_for_acknowledgements(cx);
    }
    Ok(())
}

impl State {
    fn count_having(&self, offset: u64) -> usize {
        self.online().filter(|replica| replica.acknowledged >= offset).count()
    }

    /// During a pause the offset stands still, and replicas acknowledge each second anyway.
    pub(super) fn ask_for_acknowledgements(&mut self, cx: &Context) {
        let is_asked = self.asked_at_offset == Some(self.history.offset);
        if self.is_feeding()
            && !self.replicas.is_empty()
            && !is_asked
            && cx.routing().pause.is_none()
        {
            self.announce(cx.shared, &["REPLCONF", "GETACK", "*"]);
            self.asked_at_offset = Some(self.history.offset);
        }
    }

    /// Answers those whose wait is over.
    pub(super) fn answer_waiting(&mut self, cx: &mut Exclusive) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|Waiting { waiter, offset, requested }| {
            let count = self.count_having(*offset);
            if count >= *requested {
                blocking::resume(cx, waiter, |_, reply| reply.count(count));
            }
            !waiter.has_ended()
        });
        self.waiting = waiting;
    }
}
