//! FAILOVER and SHUTDOWN: writes are paused until the replicas have caught up.

use std::sync::Arc;

use super::replicas::Replica;
use super::{Replication, State};
use crate::client::{Waiter, blocking, dispatch};
use crate::command::Pause;
use crate::config::ShutdownFlags;
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};

pub struct Failover {
    /// `None` for whichever replica is first to catch up.
    target: Option<(String, u16)>,
    deadline_ms: Option<i64>,
    is_forced: bool,
}

pub struct Shutdown {
    flags: ShutdownFlags,
    pub deadline_ms: i64,
    waiters: Vec<Arc<Waiter>>,
}

/// FAILOVER [TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]
pub fn failover(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if cx.config().cluster_enabled {
        return Err(Error::new(
            "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
        ));
    }
    let state = &mut *cx.shared.services.replication.lock_current_state(cx);
    if args.len() == 2 && args[1].is("ABORT") {
        state.failover.as_ref().ok_or(Error::new("ERR No failover in progress."))?;
        state.abort_failover(cx, "Failover manually aborted");
    } else {
        let failover = Failover::parse(cx, args)?;
        state.check_failover(&failover)?;
        log::info!("FAILOVER requested to {}.", failover.target_name());
        state.pause_writes(cx);
        state.failover = Some(failover);
    }
    Replication::schedule_update(cx.shared);
    reply.ok();
    Ok(())
}

impl Failover {
    fn parse(cx: &Context, args: Args) -> Result<Failover> {
        let mut failover = Failover { target: None, deadline_ms: None, is_forced: false };
        let mut options = Options(&args[1..]);
        while let Some(word) = options.next() {
            if word.is("TIMEOUT") && failover.deadline_ms.is_none() {
                let timeout_ms = options.value()?.int()?;
                if timeout_ms <= 0 {
                    return Err(Error::new("ERR FAILOVER timeout must be greater than 0"));
                }
                failover.deadline_ms = Some(cx.now_ms.saturating_add(timeout_ms));
            } else if word.is("TO") && failover.target.is_none() {
                let (host, port) = (options.value()?, options.value()?.int()?);
                let port = u16::try_from(port).or(Err(NOT_A_REPLICA))?;
                failover.target = Some((String::from_utf8_lossy(host).into_owned(), port));
            } else if !word.is("FORCE") || std::mem::replace(&mut failover.is_forced, true) {
                return Err(Error::SYNTAX);
            }
        }
        Ok(failover)
    }

    fn accepts(&self, replica: &Replica) -> bool {
        self.target.as_ref().is_none_or(|(host, port)| {
            host.eq_ignore_ascii_case(&replica.host()) && *port == replica.introduction.port
        })
    }

    fn target_name(&self) -> String {
        self.target.as_ref().map_or("any replica".into(), |(host, port)| format!("{host}:{port}"))
    }
}

const NOT_A_REPLICA: Error = Error::new("ERR FAILOVER target HOST and PORT is not a replica.");

impl State {
    fn check_failover(&self, failover: &Failover) -> Result<()> {
        let target = self.replicas.iter().find(|replica| failover.accepts(replica));
        Err(Error::new(match target {
            _ if self.failover.is_some() => "ERR FAILOVER already in progress.",
            _ if self.link.is_some() => "ERR FAILOVER is not valid when server is a replica.",
            _ if self.replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
            _ if failover.is_forced
                && (failover.deadline_ms.is_none() || failover.target.is_none()) =>
            {
                "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
            }
            None => return Err(NOT_A_REPLICA),
            Some(replica) if failover.target.is_some() && !replica.has_data() => {
                "ERR FAILOVER target replica is not online."
            }
            Some(_) => return Ok(()),
        }))
    }

    /// Becomes a replica of the target once that has every byte. Needs every shard, as does all below.
    pub(super) fn advance_failover(&mut self, cx: &mut Exclusive) {
        let Some(failover) = self.failover.as_ref().filter(|_| self.link.is_none()) else { return };
        let is_ready = |replica: &&Replica| {
            failover.accepts(replica) && replica.acknowledged == self.history.offset
        };
        let is_late = failover.deadline_ms.is_some_and(|deadline_ms| deadline_ms <= cx.now_ms);
        let ready = self.online().find(is_ready);
        let target = match ready {
            Some(replica) => {
                log::info!("Failover target {} is synced, failing over.", replica.name());
                Some((replica.host(), replica.introduction.port))
            }
            None if is_late && failover.is_forced => {
                log::info!(
                    "FAILOVER to {} time out exceeded, failing over.",
                    failover.target_name()
                );
                failover.target.clone()
            }
            None if is_late => {
                return self.abort_failover(cx, "Replica never caught up before timeout");
            }
            None => return,
        };
        self.change_master(cx, target);
    }

    pub(super) fn abort_failover(&mut self, cx: &mut Exclusive, cause: &str) {
        let Some(failover) = &self.failover else { return };
        log::info!("FAILOVER to {} aborted: {cause}", failover.target_name());
        if self.link.is_some() {
            self.change_master(cx, None);
        }
        self.end_failover(cx);
    }

    pub(super) fn end_failover(&mut self, cx: &mut Exclusive) {
        if self.failover.take().is_some() {
            self.update_routing(cx);
            self.resume_writes(cx);
        }
    }

    fn pause_writes(&mut self, cx: &mut Exclusive) {
        self.ask_for_acknowledgements(cx);
        let earlier = cx.routing().pause;
        if earlier.is_none_or(|pause| pause.until_ms != Pause::ENDLESS) {
            self.earlier_pause = earlier;
            cx.update_routing(|routing| {
                routing.pause = Some(Pause { until_ms: Pause::ENDLESS, includes_reads: false })
            });
        }
    }

    fn resume_writes(&mut self, cx: &mut Exclusive) {
        let is_ours = cx.routing().pause.is_some_and(|pause| pause.until_ms == Pause::ENDLESS);
        if is_ours && self.failover.is_none() && self.shutdown.is_none() {
            cx.update_routing(|routing| routing.pause = self.earlier_pause.take());
        }
    }

    fn lagging(&self) -> impl Iterator<Item = &Replica> {
        let offset = if self.link.is_some() { self.history.offset } else { self.last_write_offset };
        self.replicas.iter().filter(move |replica| {
            !replica.is_mute
                && !replica.introduction.wants_only_rdb
                && replica.acknowledged < offset
        })
    }

    /// Says whether the shutdown has to wait. If so, the context's client waits with it.
    pub(super) fn delay_shutdown(&mut self, cx: &mut Exclusive, flags: ShutdownFlags) -> bool {
        let timeout_ms = cx.config().shutdown_timeout as i64 * 1000;
        if flags.contains(ShutdownFlags::NOW) || timeout_ms == 0 || self.lagging().next().is_none()
        {
            return false;
        }
        log::info!("Waiting for replicas before shutting down.");
        self.pause_writes(cx);
        let mut waiters = self.shutdown.take().map_or(Vec::new(), |earlier| earlier.waiters);
        if !Arc::ptr_eq(cx.client, &cx.shared.system_client) && blocking::may_block(cx) {
            waiters.push(blocking::suspend(cx, None, |cx, reply| {
                dispatch::reply_error(cx, &Error::SHUTDOWN_FAILED, reply)
            }));
        }
        self.shutdown = Some(Shutdown { flags, deadline_ms: cx.now_ms + timeout_ms, waiters });
        true
    }

    /// The flags of a shutdown that has waited long enough.
    pub(super) fn due_shutdown(&self, now_ms: i64) -> Option<ShutdownFlags> {
        let is_due = |shutdown: &&Shutdown| {
            shutdown.deadline_ms <= now_ms || self.lagging().next().is_none()
        };
        self.shutdown.as_ref().filter(is_due).map(|shutdown| shutdown.flags | ShutdownFlags::NOW)
    }

    /// Says whether one was under way.
    pub(super) fn abort_shutdown(&mut self, cx: &mut Exclusive) -> bool {
        let Some(shutdown) = self.shutdown.take() else { return false };
        shutdown.waiters.iter().for_each(|waiter| _ = blocking::time_out(cx, waiter));
        self.resume_writes(cx);
        true
    }

    pub(super) fn log_lag(&self) {
        for replica in self.lagging() {
            let behind = self.history.offset.saturating_sub(replica.acknowledged);
            log::warn!("Lagging replica {} reported offset {behind} behind master", replica.name());
        }
        if let count @ 1.. = self.replicas.len() {
            log::info!(
                "{} of {count} replicas are in sync when shutting down.",
                count - self.lagging().count()
            );
        }
    }
}
