//! Agreement between Sentinels: is the master down, and who may replace it?
//!
//! Each Sentinel has one vote per group and epoch, and a leader needs a majority of all known
//! Sentinels as well as the quorum. So an epoch has at most one leader.

use super::failover::Phase;
use super::probe::{Channel, Request};
use super::{Address, Env, Group, Level, Ms, Response, Sentinel, Who, word};

/// Candidates wait up to this much longer, at random, so that they do not collide again.
const MAX_DESYNC_MS: Ms = 1000;

/// Our latest vote.
#[derive(Default)]
pub struct Ballot {
    pub epoch: u64,
    /// Not known after a restart.
    candidate: Option<String>,
    pub is_saved: bool,
}

/// What another Sentinel last told us.
#[derive(Default)]
pub struct Opinion {
    pub is_master_down: bool,
    pub candidate: Option<String>,
    pub vote_epoch: u64,
    asked_at: Option<Ms>,
    given_at: Option<Ms>,
}

pub(super) enum Tally {
    Won,
    Open,
    /// Enough votes are known to rule out a majority for anyone.
    Split,
}

impl Sentinel {
    /// The name of the group whose master is at the address.
    pub fn group_at(&mut self, host: &str, port: u16) -> Option<String> {
        let address = self.env.locate(host, port).unwrap_or_else(|| Address::new(host, port));
        let group = self.groups.values().find(|group| group.master.node.address.is_same(&address));
        group.map(|group| group.name.clone())
    }
}

impl Group {
    /// What we tell a Sentinel that asks whether the master is down.
    pub fn reports_down(&self, env: &Env) -> bool {
        self.master.node.is_down && env.tilt_since.is_none()
    }

    /// Votes for the first candidate to ask in an epoch.
    pub fn vote(&mut self, env: &mut Env, epoch: u64, candidate: &str) {
        self.adopt_epoch(env, epoch);
        if epoch <= self.ballot.epoch || epoch < env.epoch {
            return;
        }
        self.ballot = Ballot { epoch, candidate: Some(candidate.into()), is_saved: false };
        env.unsaved = true;
        self.raise(env, Level::Warning, "+vote-for-leader", format!("{candidate} {epoch}"));
        if candidate != env.id {
            self.hold_back(env, self.options.failover_timeout.saturating_mul(2));
        }
    }

    /// Our latest vote's epoch, and its candidate once a crash can no longer undo it.
    pub fn saved_vote(&self) -> (Option<&str>, u64) {
        (self.ballot.candidate.as_deref().filter(|_| self.ballot.is_saved), self.ballot.epoch)
    }

    pub(super) fn hold_back(&mut self, env: &mut Env, span: Ms) {
        self.hold_until = (env.now + env.rng.i64(0..MAX_DESYNC_MS)).saturating_add(span);
    }

    pub(super) fn adopt_epoch(&self, env: &mut Env, epoch: u64) {
        if epoch > env.epoch {
            (env.epoch, env.unsaved) = (epoch, true);
            self.raise(env, Level::Warning, "+new-epoch", epoch.to_string());
        }
    }

    pub fn majority(&self) -> usize {
        let voters = self.peers.len() + 1;
        voters / 2 + 1
    }

    /// Votes for ourselves in the current epoch, and asks the others to.
    pub(super) fn campaign(&mut self, env: &mut Env) {
        self.vote(env, env.epoch, &env.id.clone());
        self.peers.iter_mut().for_each(|peer| peer.opinion.asked_at = None);
        self.ask_peers(env);
    }

    pub(super) fn ask_peers(&mut self, env: &mut Env) {
        let period = env.timing.ask_period;
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            if env.is_due(peer.opinion.given_at, period.saturating_mul(5)) {
                (peer.opinion.is_master_down, peer.opinion.candidate) = (false, None);
            }
            if self.master.node.is_down
                && env.probes[peer.node.probe].is_ready()
                && env.is_due(peer.opinion.asked_at, period)
            {
                peer.opinion.asked_at = Some(env.now);
                self.ask(env, Who::Peer(index));
            }
        }
    }

    fn ask(&self, env: &mut Env, peer: Who) {
        let (epoch, candidate) = match &self.failover {
            Some(failover) => (failover.epoch, word(&env.id)),
            None => (env.epoch, word("*")),
        };
        let master = &self.master.node.address;
        let (host, port) = (word(env.shown_host(master)), word(master.port));
        let args: &[&[u8]] = &[b"is-master-down-by-addr", &host, &port, &word(epoch), &candidate];
        self.send(env, (peer, Channel::Commands), Request::Opinion, ("SENTINEL", args));
    }

    pub(super) fn on_opinion(&mut self, env: &Env, index: usize, reply: &Response) {
        use Response::{Integer, List, Text};
        let List(items) = reply else { return };
        let [Integer(is_down), Text(candidate), Integer(epoch)] = &items[..] else { return };
        let opinion = &mut self.peers[index].opinion;
        // An answer to a question from before the last switch is about another master.
        if opinion.asked_at.is_none() {
            return;
        }
        (opinion.is_master_down, opinion.given_at) = (*is_down == 1, Some(env.now));
        if candidate != "*" {
            (opinion.candidate, opinion.vote_epoch) = (Some(candidate.clone()), *epoch as u64);
        }
    }

    pub(super) fn tally(&self, env: &Env, epoch: u64) -> Tally {
        let opinions = self.peers.iter().map(|peer| &peer.opinion);
        let votes: Vec<&str> = opinions
            .map(|opinion| (opinion.candidate.as_deref(), opinion.vote_epoch))
            .chain([self.saved_vote()])
            .filter_map(|(candidate, voted_in)| candidate.filter(|_| voted_in == epoch))
            .collect();
        let count = |candidate: &str| votes.iter().filter(|&&vote| vote == candidate).count();
        let ours = count(&env.id);
        let best = votes.iter().map(|vote| count(vote)).max().unwrap_or(0);
        let unknown = self.peers.len() + 1 - votes.len();
        if ours >= self.majority() && ours as i64 >= self.options.quorum {
            Tally::Won
        } else if best + unknown < self.majority() {
            Tally::Split
        } else {
            Tally::Open
        }
    }

    pub(super) fn await_election(&mut self, env: &mut Env) {
        let Some(failover) = &self.failover else { return };
        let (epoch, waited) = (failover.epoch, env.age(failover.since));
        let tally = if failover.is_forced { Tally::Won } else { self.tally(env, epoch) };
        let timeout = env.timing.election_timeout.min(self.options.failover_timeout);
        let backs_another = self.ballot.epoch > epoch;
        match tally {
            Tally::Won if !backs_another => self.take_office(env),
            Tally::Split if !backs_another => {
                // Nobody can be failing over, so there is nothing to wait out.
                self.abort(env, "-failover-abort-not-elected");
                self.hold_back(env, 0);
            }
            _ if backs_another || waited > timeout => {
                self.abort(env, "-failover-abort-not-elected")
            }
            // Epochs are shared by all groups, and nobody votes in one that has passed.
            _ if env.epoch > epoch => {
                self.failover.iter_mut().for_each(|failover| failover.epoch = env.epoch);
                self.campaign(env);
            }
            _ => {}
        }
    }

    fn take_office(&mut self, env: &mut Env) {
        self.event(env, Level::Warning, "+elected-leader", Who::Master);
        if env.crash_points.after_election {
            env.outputs.push(super::Output::Crash);
        }
        self.enter(env, Phase::Selecting);
        self.event(env, Level::Warning, "+failover-state-select-slave", Who::Master);
        for index in 0..self.replicas.len() {
            self.ask_info(env, Who::Replica(index));
        }
    }
}
