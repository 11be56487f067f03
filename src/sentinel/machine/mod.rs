//! The Sentinel protocol, free of I/O.
//!
//! A driver sets the time, reports what happened (a tick, a reply, a resolved name, a script that
//! ended) and then does two things in this order: if [`Sentinel::is_unsaved`], it stores
//! [`Sentinel::directives`] durably and calls [`Sentinel::saved`]; then it carries out
//! [`Sentinel::take_outputs`]. A vote is neither shown nor counted until it has been saved.

mod address;
mod directives;
mod discovery;
mod election;
mod failover;
mod group;
mod health;
mod message;
mod probe;
mod report;
mod scripts;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use address::Address;
pub use directives::Directive;
pub use discovery::HELLO_CHANNEL;
pub use failover::Resync;
pub use group::{Group, Server, Who};
pub use message::{Level, LinkId, Output, Response, Words, text, word};
pub use report::Role;
pub use scripts::{JobId, JobState};
pub use settings::{Globals, OptionError, Options, Timing};

use address::Names;
use probe::{Probes, Request};
use scripts::Scripts;

/// A span of time, or a reading of a monotonic clock, in milliseconds.
pub type Ms = i64;

/// Points at which `SENTINEL SIMULATE-FAILURE` ends the process.
#[derive(Clone, Copy, Default)]
pub struct CrashPoints {
    pub after_election: bool,
    pub after_promotion: bool,
}

/// What all groups share.
pub struct Env {
    pub now: Ms,
    pub id: String,
    /// The port to announce, unless `announce-port` is set.
    pub port: u16,
    /// The password for other Sentinels, unless `sentinel-pass` is set.
    pub requirepass: Vec<u8>,
    pub epoch: u64,
    pub globals: Globals,
    pub timing: Timing,
    pub crash_points: CrashPoints,
    /// Set while our own sense of time is in doubt: we watch, but judge and change nothing.
    pub tilt_since: Option<Ms>,
    pub tilts: u64,
    pub probes: Probes,
    pub scripts: Scripts,
    /// Whether a path names a program that may be run.
    pub is_runnable: fn(&str) -> bool,
    pub unsaved: bool,
    names: Names,
    rng: fastrand::Rng,
    outputs: Vec<Output>,
}

impl Env {
    fn emit(&mut self, level: Level, kind: &'static str, detail: String) {
        self.outputs.push(Output::Event { level, kind, detail });
    }

    /// The time since `instant`.
    pub fn age(&self, instant: Ms) -> Ms {
        self.now.saturating_sub(instant)
    }

    /// Whether more than `span` has passed since something last happened, if it ever did.
    fn is_due(&self, last: Option<Ms>, span: Ms) -> bool {
        last.is_none_or(|last| self.age(last) > span)
    }
}

pub struct Sentinel {
    pub env: Env,
    pub groups: BTreeMap<String, Group>,
    ticked_at: Option<Ms>,
}

impl Sentinel {
    pub fn new(now: Ms, seed: u64, port: u16, is_runnable: fn(&str) -> bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let env = Env {
            now,
            id: (0..directives::ID_LEN).map(|_| rng.digit(16)).collect(),
            port,
            requirepass: Vec::new(),
            epoch: 0,
            globals: Globals::default(),
            timing: Timing::default(),
            crash_points: CrashPoints::default(),
            tilt_since: None,
            tilts: 0,
            probes: Probes::default(),
            scripts: Scripts::default(),
            is_runnable,
            unsaved: true,
            names: Names::default(),
            rng,
            outputs: Vec::new(),
        };
        Sentinel { env, groups: BTreeMap::new(), ticked_at: None }
    }

    pub fn is_unsaved(&self) -> bool {
        self.env.unsaved
    }

    /// The current [`Sentinel::directives`] would now survive a crash.
    pub fn saved(&mut self) {
        self.env.unsaved = false;
        for group in self.groups.values_mut() {
            group.ballot.is_saved = true;
        }
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.env.outputs)
    }

    /// Does the periodic work and returns the delay until the next tick. The delay is random, so
    /// that Sentinels started together do not all stand for election at the same moment.
    pub fn tick(&mut self) -> Ms {
        self.watch_clock();
        let env = &mut self.env;
        for group in self.groups.values_mut() {
            group.poll(env);
            if env.tilt_since.is_none() {
                group.judge(env);
                group.stand_if_needed(env);
                group.advance_failover(env);
                group.ask_peers(env);
            }
        }
        env.release_probes(self.groups.values().flat_map(Group::probes));
        env.forget_idle_names();
        env.run_scripts();
        env.rng.i64(50..=100)
    }

    fn watch_clock(&mut self) {
        let env = &mut self.env;
        let gap = self.ticked_at.replace(env.now).map_or(0, |last| env.age(last));
        if !(0..=env.timing.tilt_trigger).contains(&gap) {
            env.tilt_since = Some(env.now);
            env.tilts += 1;
            env.emit(Level::Warning, "+tilt", "#tilt mode entered".into());
        } else if env.tilt_since.is_some_and(|since| env.age(since) >= env.timing.tilt_period) {
            env.tilt_since = None;
            env.emit(Level::Warning, "-tilt", "#tilt mode exited".into());
        }
    }

    /// A reply or a published message arrived on a link.
    pub fn received(&mut self, link: LinkId, response: Response) {
        let Some((name, request)) = self.env.match_response(link, &response) else { return };
        if let Request::Listen = request {
            if let Some(hello) = discovery::published_payload(&response) {
                self.hello(hello);
            }
            return;
        }
        let env = &mut self.env;
        let Some(group) = self.groups.get_mut(&name) else { return };
        let Some(who) = group.members().find(|&who| group.node(who).probe == link.probe) else {
            return;
        };
        match (request, response, who) {
            (Request::Ping, response, _) => group.on_ping_reply(env, who, &response),
            (Request::Info, Response::Text(info), _) => group.on_info(env, who, info),
            (Request::Opinion, reply, Who::Peer(index)) => group.on_opinion(env, index, &reply),
            _ => return,
        }
        if env.tilt_since.is_none() {
            group.advance_failover(env);
        }
    }

    /// The hosts that are known by name only.
    pub fn unresolved_hosts(&self) -> BTreeSet<String> {
        let nodes =
            self.groups.values().flat_map(|group| group.members().map(|who| group.node(who)));
        nodes
            .filter(|node| node.address.ip.is_none())
            .map(|node| node.address.host.clone())
            .collect()
    }

    /// The answer to [`ExecutionState::Resolve`].
    pub fn resolved(&mut self, host: &str, ip: Option<IpAddr>) {
        let is_news = self.env.learn_name(host, ip);
        for group in self.groups.values_mut() {
            // The master's last INFO may have named a replica that could not be placed yet.
            if is_news {
                group.master.info_asked_at = None;
            }
            for who in group.members() {
                let address = &mut group.node_mut(who).address;
                if ip.is_some() && address.host == host {
                    address.ip = ip;
                }
            }
        }
    }

    /// Starts to watch a master, without announcing it.
    pub fn monitor(&mut self, name: &str, at: Address, quorum: i64) -> Result<(), &'static str> {
        if self.groups.contains_key(name) {
            return Err("Duplicate master name.");
        }
        self.groups.insert(name.into(), Group::new(&mut self.env, name, at, quorum));
        self.env.unsaved = true;
        Ok(())
    }
}
