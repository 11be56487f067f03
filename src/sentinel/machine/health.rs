//! Keeps links open, polls each member and decides who is down.

use std::net::SocketAddr;

use super::probe::{Channel, Request};
use super::{Env, Group, HELLO_CHANNEL, Level, Ms, Response, Role, Who};

/// Polling of a process stops while this many replies are awaited for each group that uses it.
const MAX_PENDING: usize = 100;
/// How often a replica is asked for INFO while it may be needed.
const URGENT_INFO_MS: Ms = 1000;

impl Group {
    pub(super) fn poll(&mut self, env: &mut Env) {
        for who in self.members() {
            self.drop_stale_links(env, who);
            self.dial(env, who);
            let probe = &env.probes[self.node(who).probe];
            if !probe.is_ready() || probe.pending() >= MAX_PENDING * probe.users {
                continue;
            }
            let period = self.ping_period(env);
            if env.age(probe.replied_at) > period && env.is_due(probe.pinged_at, period / 2) {
                self.ping(env, who);
            }
            let period = self.info_period(env, who);
            if self.server_mut(who).is_some_and(|server| env.is_due(server.info_asked_at, period)) {
                self.ask_info(env, who);
            }
            if env.is_due(self.node(who).greeted_at, env.timing.publish_period) {
                self.greet(env, who);
            }
        }
    }

    fn ping_period(&self, env: &Env) -> Ms {
        env.timing.ping_period.min(self.options.down_after)
    }

    fn info_period(&self, env: &Env, who: Who) -> Ms {
        let Who::Replica(index) = who else { return env.timing.info_period };
        let is_urgent = self.master.node.is_down
            || self.failover.is_some()
            || self.replicas[index].report.link_down_ms != 0;
        if is_urgent { URGENT_INFO_MS.min(env.timing.info_period) } else { env.timing.info_period }
    }

    /// A connection can die without a word, so one that has gone quiet is replaced.
    fn drop_stale_links(&self, env: &mut Env, who: Who) {
        let id = self.node(who).probe;
        let patience = self.options.down_after / 2;
        for channel in [Channel::Commands, Channel::Hellos] {
            let probe = &env.probes[id];
            let Some(link) = probe.link(channel) else { continue };
            let is_quiet = match channel {
                Channel::Commands => {
                    probe.unanswered_since.is_some_and(|since| env.age(since) > patience)
                        && env.age(probe.replied_at) > patience
                }
                Channel::Hellos => env.age(link.heard_at) / 3 > env.timing.publish_period,
            };
            let grace = match link.local_ip {
                Some(_) => env.timing.min_link_age,
                None => patience.max(env.timing.ping_period).min(env.timing.min_link_age),
            };
            if is_quiet && env.age(link.opened_at) > grace {
                env.close(id, channel);
            }
        }
    }

    fn dial(&mut self, env: &mut Env, who: Who) {
        let node = self.node(who);
        let probe = &env.probes[node.probe];
        let needs_commands = probe.link(Channel::Commands).is_none();
        let needs_hellos = probe.link(Channel::Hellos).is_none() && !matches!(who, Who::Peer(_));
        if !(needs_commands || needs_hellos) || !env.is_due(probe.dialled_at, self.ping_period(env))
        {
            return;
        }
        // The name may have moved. If so, the next attempt goes to its new address.
        env.locate(&node.address.host, node.address.port);
        let Some(ip) = node.address.ip else { return };
        let to = SocketAddr::new(ip, node.address.port);
        env.probes[node.probe].dialled_at = Some(env.now);
        if needs_hellos {
            self.open(env, (who, Channel::Hellos), to, "pubsub");
            let subscribe: (_, &[&[u8]]) = ("SUBSCRIBE", &[HELLO_CHANNEL.as_bytes()]);
            self.send(env, (who, Channel::Hellos), Request::Listen, subscribe);
        }
        if needs_commands {
            self.open(env, (who, Channel::Commands), to, "cmd");
            // INFO goes first: a restart must be noticed before the PONG that ends it.
            self.ask_info(env, who);
            self.ping(env, who);
        }
    }

    fn open(&self, env: &mut Env, link: (Who, Channel), to: SocketAddr, purpose: &str) {
        let node = self.node(link.0);
        env.open(node.probe, link.1, to, &node.address.host);
        let (user, password) = match link.0 {
            Who::Peer(_) if env.globals.password.is_empty() => (vec![], env.requirepass.clone()),
            Who::Peer(_) => (env.globals.user.clone(), env.globals.password.clone()),
            _ => (self.options.user.clone(), self.options.password.clone()),
        };
        if !password.is_empty() {
            let credentials: &[&[u8]] = &[&user, &password];
            let credentials = &credentials[usize::from(user.is_empty())..];
            self.send(env, link, Request::Ignored, ("AUTH", credentials));
        }
        let name = format!("sentinel-{:.8}-{purpose}", env.id);
        self.send(env, link, Request::Ignored, ("CLIENT", &[b"SETNAME", name.as_bytes()]));
    }

    fn ping(&self, env: &mut Env, who: Who) {
        let probe = &mut env.probes[self.node(who).probe];
        probe.pinged_at = Some(env.now);
        probe.unanswered_since.get_or_insert(env.now);
        self.send(env, (who, Channel::Commands), Request::Ping, ("PING", &[]));
    }

    pub(super) fn ask_info(&mut self, env: &mut Env, who: Who) {
        if let Some(server) = self.server_mut(who) {
            server.info_asked_at = Some(env.now);
            self.send(env, (who, Channel::Commands), Request::Info, ("INFO", &[]));
        }
    }

    pub(super) fn on_ping_reply(&mut self, env: &mut Env, who: Who, reply: &Response) {
        let node = self.node_mut(who);
        let probe = &mut env.probes[node.probe];
        probe.replied_at = env.now;
        let (Response::Text(reply) | Response::Error(reply)) = reply else { return };
        match reply.split(' ').next().unwrap_or_default() {
            code @ ("PONG" | "LOADING" | "MASTERDOWN") => {
                (probe.replied_well_at, probe.unanswered_since) = (env.now, None);
                if code == "PONG" && who == Who::Master {
                    self.rebooting_since = None;
                }
            }
            "BUSY" if node.is_down && !node.is_script_kill_sent => {
                node.is_script_kill_sent = true;
                self.tell(env, who, "SCRIPT", &[b"KILL"]);
            }
            // Our credentials may have become valid since they were refused.
            "NOAUTH" => env.close(node.probe, Channel::Commands),
            _ => {}
        }
    }

    pub(super) fn judge(&mut self, env: &mut Env) {
        for who in self.members() {
            let is_down =
                self.is_silent(env, who) || (who == Who::Master && self.is_master_unfit(env));
            let node = self.node_mut(who);
            if is_down != node.is_down {
                (node.is_down, node.is_script_kill_sent) = (is_down, false);
                node.down_at = if is_down { Some(env.now) } else { node.down_at };
                self.event(env, Level::Warning, if is_down { "+sdown" } else { "-sdown" }, who);
            }
        }
        self.count_reports_of_down(env);
    }

    fn is_silent(&self, env: &Env, who: Who) -> bool {
        let probe = &env.probes[self.node(who).probe];
        let cut_off_since = (!probe.is_ready()).then_some(probe.replied_well_at);
        let since = probe.unanswered_since.or(cut_off_since);
        since.is_some_and(|since| env.age(since) > self.options.down_after)
    }

    /// Whether the master answers, yet cannot serve as one.
    fn is_master_unfit(&self, env: &Env) -> bool {
        let role_grace =
            self.options.down_after.saturating_add(env.timing.info_period.saturating_mul(2));
        (self.master.role == Role::Replica && env.age(self.master.role_since) > role_grace)
            || self.rebooting_since.is_some_and(|at| env.age(at) > self.options.reboot_down_after)
    }

    fn count_reports_of_down(&mut self, env: &mut Env) {
        let reports = 1 + self.peers.iter().filter(|peer| peer.opinion.is_master_down).count();
        let is_agreed = self.master.node.is_down && reports as i64 >= self.options.quorum;
        if is_agreed && self.agreed_down_since.is_none() {
            self.agreed_down_since = Some(env.now);
            let tally = format!("#quorum {reports}/{}", self.options.quorum);
            self.event_with(env, Level::Warning, "+odown", Who::Master, &tally);
        } else if !is_agreed && self.agreed_down_since.take().is_some() {
            self.event(env, Level::Warning, "-odown", Who::Master);
        }
    }
}
