//! The leader's work: choose a replica, promote it, and move the others over a few at a time.

use std::cmp::Reverse;

use super::{Address, Env, Group, Level, Ms, Output, Role, Server, Who, word};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Electing,
    /// Waiting for fresh offsets from the replicas.
    Selecting,
    /// From here on, with the index of the chosen replica.
    Chosen(usize),
    Promoting(usize),
    Repointing(usize),
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Electing => "wait_start",
            Phase::Selecting => "select_slave",
            Phase::Chosen(_) => "send_slaveof_noone",
            Phase::Promoting(_) => "wait_promotion",
            Phase::Repointing(_) => "reconf_slaves",
        }
    }

    pub fn chosen(self) -> Option<usize> {
        match self {
            Phase::Electing | Phase::Selecting => None,
            Phase::Chosen(at) | Phase::Promoting(at) | Phase::Repointing(at) => Some(at),
        }
    }
}

pub struct Failover {
    pub phase: Phase,
    /// Asked for by an operator, so it needs no votes.
    pub is_forced: bool,
    pub(super) epoch: u64,
    /// When the phase began.
    pub(super) since: Ms,
}

/// How far a replica has got in following the promoted one.
#[derive(Clone, Copy, PartialEq)]
pub enum Resync {
    Waiting,
    Sent(Ms),
    Syncing,
    Done,
}

impl Env {
    /// Whether the server replicates from `master`. `None` while that awaits a name.
    pub(super) fn follows(&mut self, server: &Server, master: &Address) -> Option<bool> {
        let upstream = self.locate(&server.report.master_host, server.report.master_port)?;
        Some(server.role == Role::Replica && upstream.is_same(master))
    }
}

impl Group {
    /// Where clients should write: the promoted replica, as soon as it has confirmed.
    pub fn current_master(&self) -> &Address {
        match self.failover {
            Some(Failover { phase: Phase::Repointing(chosen), .. }) => {
                &self.replicas[chosen].node.address
            }
            _ => &self.master.node.address,
        }
    }

    pub(super) fn stand_if_needed(&mut self, env: &mut Env) {
        if self.agreed_down_since.is_some() && self.failover.is_none() && env.now >= self.hold_until
        {
            self.start_failover(env, false);
        }
    }

    pub fn force_failover(&mut self, env: &mut Env) -> Result<(), &'static str> {
        if self.failover.is_some() {
            return Err("INPROG Failover already in progress");
        }
        self.best_replica(env).ok_or("NOGOODSLAVE No suitable replica to promote")?;
        self.start_failover(env, true);
        // No votes reserve this epoch, so the others must hear of it before they stand in it.
        self.greet_all(env);
        Ok(())
    }

    fn start_failover(&mut self, env: &mut Env, is_forced: bool) {
        self.adopt_epoch(env, env.epoch.max(self.config_epoch).saturating_add(1));
        let (phase, epoch, since) = (Phase::Electing, env.epoch, env.now);
        self.failover = Some(Failover { phase, is_forced, epoch, since });
        self.hold_back(env, self.options.failover_timeout.saturating_mul(2));
        self.event(env, Level::Warning, "+try-failover", Who::Master);
        self.campaign(env);
    }

    pub(super) fn enter(&mut self, env: &Env, phase: Phase) {
        if let Some(failover) = &mut self.failover {
            (failover.phase, failover.since) = (phase, env.now);
        }
    }

    pub(super) fn abort(&mut self, env: &mut Env, kind: &'static str) {
        self.event(env, Level::Warning, kind, Who::Master);
        self.drop_failover();
    }

    pub(super) fn drop_failover(&mut self) {
        self.failover = None;
        self.replicas.iter_mut().for_each(|replica| replica.resync = Resync::Waiting);
    }

    pub(super) fn advance_failover(&mut self, env: &mut Env) {
        let Some(Failover { phase, since, epoch, .. }) = self.failover else { return };
        let is_late = env.age(since) > self.options.failover_timeout;
        match phase {
            Phase::Electing => self.await_election(env),
            Phase::Selecting => self.select(env, since),
            Phase::Repointing(chosen) => self.repoint_others(env, chosen, is_late),
            Phase::Promoting(chosen) if self.has_become_master(chosen, since) => {
                self.confirm_promotion(env, chosen, epoch);
            }
            _ if is_late => self.abort(env, "-failover-abort-slave-timeout"),
            Phase::Chosen(chosen) => self.promote(env, chosen),
            Phase::Promoting(_) => {}
        }
    }

    fn has_become_master(&self, index: usize, since: Ms) -> bool {
        let replica = &self.replicas[index];
        replica.role == Role::Master && replica.reported_at >= Some(since)
    }

    fn select(&mut self, env: &mut Env, since: Ms) {
        let awaits_offset = self.replicas.iter().any(|replica| {
            replica.is_reachable(env) && replica.reported_at.is_none_or(|at| at < since)
        });
        if awaits_offset && env.age(since) < env.timing.ping_period {
            return;
        }
        let Some(chosen) = self.best_replica(env) else {
            return self.abort(env, "-failover-abort-no-good-slave");
        };
        self.event(env, Level::Warning, "+selected-slave", Who::Replica(chosen));
        self.enter(env, Phase::Chosen(chosen));
        self.event(env, Level::Notice, "+failover-state-send-slaveof-noone", Who::Replica(chosen));
        self.promote(env, chosen);
    }

    /// The lowest priority number, then the most data, then the lowest run id.
    fn best_replica(&self, env: &Env) -> Option<usize> {
        let master = &self.master.node;
        let recently = env.timing.ping_period.saturating_mul(5);
        let (master_down_ms, max_report_age) = match master.down_at {
            Some(down_at) if master.is_down => (env.age(down_at), recently),
            _ => (0, env.timing.info_period.saturating_mul(3)),
        };
        let max_link_down_ms =
            self.options.down_after.saturating_mul(10).saturating_add(master_down_ms);
        let is_eligible = |replica: &Server| {
            replica.is_reachable(env)
                && env.age(env.probes[replica.node.probe].replied_well_at) <= recently
                && !env.is_due(replica.reported_at, max_report_age)
                && replica.report.priority != 0
                && replica.report.link_down_ms <= max_link_down_ms
        };
        let eligible = (0..self.replicas.len()).filter(|&at| is_eligible(&self.replicas[at]));
        eligible.min_by_key(|&index| {
            let report = &self.replicas[index].report;
            (report.priority, Reverse(report.offset), report.run_id.to_ascii_lowercase())
        })
    }

    fn promote(&mut self, env: &mut Env, chosen: usize) {
        if env.probes[self.replicas[chosen].node.probe].is_ready() {
            self.repoint(env, chosen, None);
            self.ask_info(env, Who::Replica(chosen));
            self.enter(env, Phase::Promoting(chosen));
            self.event(env, Level::Notice, "+failover-state-wait-promotion", Who::Replica(chosen));
        }
    }

    fn confirm_promotion(&mut self, env: &mut Env, chosen: usize, epoch: u64) {
        (self.config_epoch, env.unsaved) = (epoch, true);
        self.enter(env, Phase::Repointing(chosen));
        self.event(env, Level::Warning, "+promoted-slave", Who::Replica(chosen));
        if env.crash_points.after_promotion {
            env.outputs.push(Output::Crash);
        }
        self.event(env, Level::Warning, "+failover-state-reconf-slaves", Who::Master);
        self.tell_clients(env, "leader", &self.master.node.address, self.current_master());
        self.greet_all(env);
    }

    fn greet_all(&mut self, env: &mut Env) {
        self.members().for_each(|who| self.greet(env, who));
    }

    /// Gives a replica a new master, or none, for good. Its clients are dropped so that they ask
    /// a Sentinel where to go.
    pub(super) fn repoint(&self, env: &mut Env, index: usize, master: Option<&Address>) {
        let (host, port) = match master {
            Some(master) => (word(env.shown_host(master)), word(master.port)),
            None => (word("NO"), word("ONE")),
        };
        let who = Who::Replica(index);
        self.tell(env, who, "MULTI", &[]);
        // The old name is the one that ACLs written for Sentinel allow.
        self.tell(env, who, "SLAVEOF", &[&host, &port]);
        self.tell(env, who, "CONFIG", &[b"REWRITE"]);
        self.tell(env, who, "CLIENT", &[b"KILL", b"TYPE", b"normal"]);
        self.tell(env, who, "CLIENT", &[b"KILL", b"TYPE", b"pubsub"]);
        self.tell(env, who, "EXEC", &[]);
    }

    fn repoint_others(&mut self, env: &mut Env, chosen: usize, is_late: bool) {
        let master = self.replicas[chosen].node.address.clone();
        let others: Vec<usize> = (0..self.replicas.len()).filter(|&at| at != chosen).collect();
        for &index in &others {
            self.track_resync(env, index, &master);
        }
        let is_busy = |replica: &&Server| {
            matches!(replica.resync, Resync::Sent(_) | Resync::Syncing) && !replica.node.is_down
        };
        let mut busy = self.replicas.iter().filter(is_busy).count() as i64;
        for &index in &others {
            let replica = &mut self.replicas[index];
            if replica.resync == Resync::Waiting
                && env.probes[replica.node.probe].is_ready()
                && (busy < self.options.parallel_syncs || is_late)
            {
                replica.resync = Resync::Sent(env.now);
                busy += i64::from(!replica.node.is_down);
                self.repoint(env, index, Some(&master));
                self.ask_info(env, Who::Replica(index));
                let kind = if is_late { "+slave-reconf-sent-be" } else { "+slave-reconf-sent" };
                self.event(env, Level::Notice, kind, Who::Replica(index));
            }
        }
        let mut others = others.iter().map(|&index| &self.replicas[index]);
        let is_complete = others.all(|other| other.resync == Resync::Done || other.node.is_down);
        if is_late {
            self.event(env, Level::Warning, "+failover-end-for-timeout", Who::Master);
        }
        if is_late || is_complete {
            self.event(env, Level::Warning, "+failover-end", Who::Master);
            self.switch_master(env, master);
        }
    }

    fn track_resync(&mut self, env: &mut Env, index: usize, master: &Address) {
        let replica = &self.replicas[index];
        let (resync, kind) = match replica.resync {
            Resync::Sent(_) if env.follows(replica, master) == Some(true) => {
                (Resync::Syncing, "+slave-reconf-inprog")
            }
            Resync::Sent(at) if env.age(at) > env.timing.resync_timeout => {
                (Resync::Done, "-slave-reconf-sent-timeout")
            }
            Resync::Syncing if replica.report.is_link_up => (Resync::Done, "+slave-reconf-done"),
            _ => return,
        };
        self.replicas[index].resync = resync;
        self.event(env, Level::Notice, kind, Who::Replica(index));
    }
}

impl Server {
    fn is_reachable(&self, env: &Env) -> bool {
        !self.node.is_down && env.probes[self.node.probe].is_ready()
    }
}
