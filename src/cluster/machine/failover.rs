//! Replacing a master. A replica takes a new epoch and asks the masters for their votes; each has
//! one vote an epoch, so an epoch has one winner, whose claim then beats the old master's.
//!
//! In a *handover*, which an operator starts, the master first stops writes and the replica
//! catches up, so that nothing is lost.

use super::{Key, ME, Machine, Ms, Node, Progress, Unsaved};
use crate::cluster::identity::NodeFlags;
use crate::cluster::packet::{Body, Marks, Packet};
use crate::resp::{Error, Result};

const HANDOVER_MS: Ms = 5000;
/// Lets the news of the failure reach the voters. As much again is added at random.
const ELECTION_DELAY_MS: Ms = 250;
/// Lets each replica that has more data go first.
const RANK_DELAY_MS: Ms = 1000;
/// How long an election waits for the voters to dial this node.
const LINK_TIMEOUT_MS: Ms = 1000;

pub(super) struct Election {
    starts_ms: Ms,
    rank: usize,
    /// Set once the votes have been asked for.
    epoch: Option<u64>,
    voters: Vec<Key>,
}

pub(super) struct Handover {
    ends_ms: Ms,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    // On the master, with the replica.
    Pausing(Key),
    Paused(Key),
    // On the replica.
    AwaitingOffset,
    CatchingUp(u64),
    Ready,
}

/// Whose consent CLUSTER FAILOVER waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    WithMaster,
    WithVotes,
    Alone,
}

impl Machine {
    pub fn fail_over(&mut self, how: Takeover) -> Result<()> {
        if self.me().is_master() {
            return Err(Error::new("ERR You should send CLUSTER FAILOVER to a replica"));
        }
        let master = self
            .me()
            .master
            .ok_or(Error::new("ERR I'm a replica but my master is unknown to me"))?;
        let node = &self.nodes[master];
        if how == Takeover::WithMaster && (node.is(NodeFlags::FAILED) || node.outbound.is_none()) {
            return Err(Error::new(
                "ERR Master is down or failed, please use CLUSTER FAILOVER FORCE",
            ));
        }
        self.election = None;
        match how {
            Takeover::WithMaster => {
                self.start_handover(Stage::AwaitingOffset);
                self.send(self.links_to([master]), Body::PauseRequest);
            }
            Takeover::WithVotes => self.start_handover(Stage::Ready),
            Takeover::Alone => {
                self.bump_epoch();
                self.replace_master(master);
            }
        }
        Ok(())
    }

    fn start_handover(&mut self, stage: Stage) {
        self.handover = Some(Handover { ends_ms: self.now + HANDOVER_MS, stage });
        self.has_news = true;
    }

    fn stage(&self) -> Option<Stage> {
        self.handover.as_ref().map(|handover| handover.stage)
    }

    fn enter(&mut self, stage: Stage) {
        self.handover.iter_mut().for_each(|handover| handover.stage = stage);
        self.has_news = true;
    }

    pub(super) fn begin_yielding(&mut self, replica: Key) {
        if self.nodes[replica].master == Some(ME) && self.me().is_master() {
            log::info!("Manual failover requested by replica {}", self.nodes[replica].id);
            self.start_handover(Stage::Pausing(replica));
        }
    }

    /// Whether the data side is to hold writes back.
    pub fn is_yielding(&self) -> bool {
        matches!(self.stage(), Some(Stage::Pausing(_) | Stage::Paused(_)))
    }

    /// Whether clients are waiting for the next [`Machine::report`].
    pub fn is_catching_up(&self) -> bool {
        matches!(self.stage(), Some(Stage::CatchingUp(_)))
    }

    pub fn report(&mut self, progress: Progress) {
        let has_first_data = self.progress.offset == 0 && progress.offset > 0;
        self.progress = progress;
        match self.stage() {
            Some(Stage::Pausing(replica)) if progress.is_paused => {
                self.enter(Stage::Paused(replica));
                self.ping(replica);
            }
            Some(Stage::CatchingUp(offset))
                if progress.offset >= offset && progress.silence_ms.is_some() =>
            {
                self.enter(Stage::Ready);
            }
            // Others name a replica to clients only once they know that it has data.
            _ if has_first_data && !self.me().is_master() => self.announce(self.links_to_all()),
            _ => {}
        }
    }

    pub(super) fn hear_final_offset(&mut self, offset: u64) {
        if self.stage() == Some(Stage::AwaitingOffset) {
            self.enter(Stage::CatchingUp(offset));
        }
    }

    pub(super) fn tend_handover(&mut self) {
        if self.handover.take_if(|handover| handover.ends_ms < self.now).is_some() {
            log::warn!("Manual failover timed out.");
            self.has_news = true;
        } else if let Some(Stage::Paused(replica)) = self.stage() {
            self.ping(replica);
        }
    }

    pub(super) fn failover_marks(&self, body: &Body) -> Marks {
        match (self.stage(), body) {
            (Some(Stage::Paused(_)), _) => Marks::PAUSED,
            (Some(Stage::Ready), Body::VoteRequest) => Marks::FORCED,
            _ => Marks::empty(),
        }
    }

    pub(super) fn forget_in_failover(&mut self, key: Key) {
        self.handover.take_if(
            |it| matches!(it.stage, Stage::Pausing(with) | Stage::Paused(with) if with == key),
        );
        self.election.iter_mut().for_each(|election| election.voters.retain(|&voter| voter != key));
    }

    pub(super) fn stand_for_election(&mut self) {
        let is_manual = self.stage() == Some(Stage::Ready);
        let Some(master) = self.me().master.filter(|&master| self.may_replace(master, is_manual))
        else {
            return;
        };
        let (now, lasts_ms) = (self.now, (2 * self.timeout_ms()).max(2000));
        let rank = if is_manual { 0 } else { self.rank(master) };
        let mut election = match self.election.take() {
            Some(election) if now - election.starts_ms <= 2 * lasts_ms => election,
            _ => self.plan_election(master, is_manual),
        };
        if election.epoch.is_none() && rank > election.rank {
            election.starts_ms += (rank - election.rank) as Ms * RANK_DELAY_MS;
            election.rank = rank;
        }
        let is_open = (election.starts_ms..=election.starts_ms + lasts_ms).contains(&now);
        match election.epoch {
            None if is_open && self.is_ready_for_votes(now - election.starts_ms) => {
                self.current_epoch += 1;
                log::info!("Starting a failover election for epoch {}.", self.current_epoch);
                election.epoch = Some(self.current_epoch);
                // It is the voters who must remember an epoch: they refuse one that is used again.
                self.unsaved = self.unsaved.max(Unsaved::News);
                self.send(self.links_to_all(), Body::VoteRequest);
            }
            Some(epoch) if is_open && election.voters.len() >= self.majority() => {
                log::info!("Failover election won: I'm the new master.");
                self.nodes[ME].config_epoch = epoch.max(self.me().config_epoch);
                return self.replace_master(master);
            }
            _ => {}
        }
        self.election = Some(election);
    }

    /// A vote is sent only on the link that the voter has dialled. One that has none yet, as when it
    /// has just heard of this node, spends its vote all the same, and Redis's give no second one soon.
    fn is_ready_for_votes(&self, waited_ms: Ms) -> bool {
        let is_linked =
            |node: &Node| node.is_voter() && node.inbound.is_some() && node.outbound.is_some();
        self.nodes.select(is_linked).len() >= self.majority() || waited_ms >= LINK_TIMEOUT_MS
    }

    fn plan_election(&mut self, master: Key, is_manual: bool) -> Election {
        // The other replicas need this one's offset to rank themselves.
        self.announce(self.links_to(self.nodes.replicas_of(master).map(|(key, _)| key)));
        let delay_ms =
            if is_manual { 0 } else { ELECTION_DELAY_MS + self.rng.i64(0..ELECTION_DELAY_MS) };
        Election { starts_ms: self.now + delay_ms, rank: 0, epoch: None, voters: Vec::new() }
    }

    fn may_replace(&self, master: Key, is_manual: bool) -> bool {
        let (master, config) = (&self.nodes[master], &self.config);
        let factor = config.cluster_replica_validity_factor as Ms;
        let limit_ms = self.timeout_ms().saturating_mul(factor + 1);
        let limit_ms = limit_ms.saturating_add(config.repl_ping_replica_period as Ms * 1000);
        let is_fresh = factor == 0
            || self.progress.silence_ms.is_some_and(|silence_ms| silence_ms <= limit_ms);
        let is_needed = master.is(NodeFlags::FAILED) && !config.cluster_replica_no_failover;
        master.slot_count > 0 && !self.progress.has_fault && (is_manual || (is_needed && is_fresh))
    }

    /// How many of the master's other replicas have more of its data.
    fn rank(&self, master: Key) -> usize {
        let rivals = self.nodes.replicas_of(master).filter(|&(key, node)| {
            key != ME && !node.is(NodeFlags::NO_FAILOVER | NodeFlags::FAILED)
        });
        rivals.filter(|(_, node)| node.offset > self.progress.offset).count()
    }

    /// Another node has won this election's epoch, so waiting for votes is of no use.
    pub(super) fn restart_overtaken_election(&mut self, won_epoch: u64) {
        self.election.take_if(|election| election.epoch == Some(won_epoch));
    }

    pub(super) fn consider_vote(&mut self, replica: Key, request: &Packet) {
        let Some(master) = self.nodes[replica].master else { return };
        let (node, is_forced) = (&self.nodes[master], request.marks.contains(Marks::FORCED));
        // The winner of an earlier vote needs time to announce itself.
        let is_too_soon =
            node.voted_ms.is_some_and(|voted_ms| self.now - voted_ms < 2 * self.timeout_ms());
        let mut owners = request
            .slots
            .iter()
            .filter(|&slot| !self.disowned.contains(slot))
            .filter_map(|slot| self.owners[usize::from(slot)]);
        if self.me().is_voter()
            && request.current_epoch == self.current_epoch
            && self.last_vote_epoch < self.current_epoch
            && (is_forced || (node.is(NodeFlags::FAILED) && !is_too_soon))
            && owners.all(|owner| self.nodes[owner].config_epoch <= request.config_epoch)
        {
            drop(owners);
            log::info!(
                "Failover auth granted to {} for epoch {}",
                request.sender,
                self.current_epoch
            );
            (self.last_vote_epoch, self.nodes[master].voted_ms) =
                (self.current_epoch, Some(self.now));
            self.changed(Unsaved::Promise);
            self.send(self.links_to([replica]), Body::Vote);
        }
    }

    pub(super) fn count_vote(&mut self, voter: Key, epoch: u64) {
        if let Some(election) = &mut self.election
            && election.epoch == Some(epoch)
            && self.nodes[voter].is_voter()
            && !election.voters.contains(&voter)
        {
            election.voters.push(voter);
        }
    }

    fn replace_master(&mut self, master: Key) {
        self.make_master(ME);
        self.nodes[master].slots.clone().iter().for_each(|slot| self.assign(slot, Some(ME)));
        (self.election, self.handover, self.serves_from_ms) = (None, None, self.now);
        self.changed(Unsaved::Promise);
        self.judge_cluster();
        self.announce(self.links_to_all());
    }
}
