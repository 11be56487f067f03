//! Learns the topology: replicas from INFO, Sentinels and newer configurations from hellos. Servers
//! that stray from the configuration are brought back to it.

use super::report::Report;
use super::{Address, Env, Group, Level, Response, Role, Sentinel, Who};

pub const HELLO_CHANNEL: &str = "__sentinel__:hello";

/// A Sentinel's announcement of itself and of its configuration for one group.
struct Hello<'a> {
    sender: (&'a str, u16),
    sender_id: &'a str,
    epoch: u64,
    group: &'a str,
    master: (&'a str, u16),
    config_epoch: u64,
}

impl<'a> Hello<'a> {
    fn parse(payload: &'a str) -> Option<Self> {
        let fields: Vec<&str> = payload.splitn(9, ',').collect();
        let [host, port, id, epoch, group, master_host, master_port, config_epoch] = fields[..]
        else {
            return None;
        };
        let is_id = (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
        is_id.then_some(Hello {
            sender: (host, port.parse().ok()?),
            sender_id: id,
            epoch: epoch.parse().ok()?,
            group,
            master: (master_host, master_port.parse().ok()?),
            config_epoch: config_epoch.parse().ok()?,
        })
    }
}

pub(super) fn published_payload(response: &Response) -> Option<&str> {
    let Response::List(items) = response else { return None };
    match &items[..] {
        [Response::Text(kind), _, Response::Text(payload)] if kind == "message" => Some(payload),
        _ => None,
    }
}

impl Sentinel {
    /// A hello, relayed by a server or published straight to us.
    pub fn hello(&mut self, payload: &str) {
        if let Some(hello) = Hello::parse(payload)
            && hello.sender_id != self.env.id
            && let Some(group) = self.groups.get_mut(hello.group)
            && let Some(sender) = group.meet(&mut self.env, &hello)
        {
            group.peers[sender].hello_at = self.env.now;
            group.adopt_epoch(&mut self.env, hello.epoch);
            group.adopt_configuration(&mut self.env, &hello, Who::Peer(sender));
        }
    }
}

impl Env {
    fn locate_usable(&mut self, (host, port): (&str, u16)) -> Option<Address> {
        self.locate(host, port).filter(|address| self.is_usable(address))
    }
}

impl Group {
    pub(super) fn greet(&mut self, env: &mut Env, who: Who) {
        let Some(local_ip) = env.probes[self.node(who).probe].local_ip() else { return };
        let host = match env.globals.announce_ip.as_str() {
            "" => local_ip.to_string(),
            announced => announced.into(),
        };
        let port =
            if env.globals.announce_port == 0 { env.port } else { env.globals.announce_port };
        let master = self.current_master();
        let payload = format!(
            "{host},{port},{},{},{},{},{},{}",
            env.id,
            env.epoch,
            self.name,
            env.shown_host(master),
            master.port,
            self.config_epoch
        );
        self.tell(env, who, "PUBLISH", &[HELLO_CHANNEL.as_bytes(), payload.as_bytes()]);
        self.node_mut(who).greeted_at = Some(env.now);
    }

    /// The sender's index among the peers, which it joins if it is new.
    fn meet(&mut self, env: &mut Env, hello: &Hello) -> Option<usize> {
        let address = env.locate_usable(hello.sender)?;
        let by_id = self.peers.iter().position(|peer| peer.id == hello.sender_id);
        let by_address = self.peers.iter().position(|peer| peer.node.address.is_same(&address));
        if by_id.is_some() && by_id == by_address {
            return by_id;
        }
        if by_id.is_some() {
            let moved =
                format!("ip {} port {} for {}", address.host, address.port, hello.sender_id);
            self.event_with(env, Level::Notice, "+sentinel-address-switch", Who::Master, &moved);
        }
        if let Some(displaced) = by_address {
            self.event(env, Level::Notice, "+sentinel-invalid-addr", Who::Peer(displaced));
        }
        let index = self.add_peer(env, hello.sender_id, address)?;
        if by_id.is_none() {
            self.event(env, Level::Notice, "+sentinel", Who::Peer(index));
        }
        Some(index)
    }

    fn adopt_configuration(&mut self, env: &mut Env, hello: &Hello, sender: Who) {
        if hello.config_epoch <= self.config_epoch {
            return;
        }
        // An epoch taken without its address would make us spread the old address as current.
        let Some(master) = env.locate_usable(hello.master) else { return };
        self.config_epoch = hello.config_epoch;
        env.unsaved = true;
        let former = self.master.node.address.clone();
        if !master.is_same(&former) {
            self.event(env, Level::Warning, "+config-update-from", sender);
            self.switch_master(env, master.clone());
            self.tell_clients(env, "observer", &former, &master);
        } else if self.failover.as_ref().is_some_and(|ours| ours.epoch <= hello.config_epoch) {
            self.drop_failover();
        }
    }

    pub(super) fn discover_replica(&mut self, env: &mut Env, address: Address) {
        if let Some(replica) = self.add_replica(env, address) {
            self.event(env, Level::Notice, "+slave", replica);
        }
    }

    pub(super) fn on_info(&mut self, env: &mut Env, who: Who, info: String) {
        let report = Report::parse(&info);
        if who == Who::Master {
            for (host, port) in &report.replicas {
                if let Some(address) = env.locate_usable((host, *port)) {
                    self.discover_replica(env, address);
                }
            }
        }
        self.record(env, who, info, report);
        if let (Who::Replica(index), None) = (who, env.tilt_since) {
            self.correct_stray(env, index);
        }
    }

    fn record(&mut self, env: &mut Env, who: Who, info: String, new: Report) {
        let Some((role, server)) = new.role.zip(self.server_mut(who)) else { return };
        let old = &server.report;
        let has_restarted = !old.run_id.is_empty() && old.run_id != new.run_id;
        let has_new_role = role != server.role;
        if has_new_role || old.master_host != new.master_host || old.master_port != new.master_port
        {
            server.reconfigured_at = env.now;
        }
        if has_new_role {
            (server.role, server.role_since) = (role, env.now);
        }
        (server.info, server.report, server.reported_at) = (Some(info), new, Some(env.now));
        if has_restarted {
            self.event(env, Level::Notice, "+reboot", who);
            if who == Who::Master && self.options.reboot_down_after != 0 {
                self.rebooting_since = Some(env.now);
            }
        }
        if has_new_role {
            let is_expected = (role == Role::Master) == (who == Who::Master);
            let kind = if is_expected { "+role-change" } else { "-role-change" };
            let change = format!("new reported role is {}", role.name());
            self.event_with(env, Level::Verbose, kind, who, &change);
        }
    }

    /// Points a replica back at the master. It waits first, since the stray may be the work of a
    /// newer configuration that has yet to reach us.
    fn correct_stray(&mut self, env: &mut Env, index: usize) {
        let (replica, master) = (&self.replicas[index], &self.master);
        let (kind, wait) = match replica.role {
            Role::Master => ("+convert-to-slave", env.timing.publish_period.saturating_mul(4)),
            Role::Replica if env.follows(replica, &master.node.address) == Some(false) => {
                ("+fix-slave-config", self.options.failover_timeout)
            }
            Role::Replica => return,
        };
        let is_master_sound = master.role == Role::Master
            && !master.node.is_down
            && !env.is_due(master.reported_at, env.timing.info_period.saturating_mul(2));
        let is_settled =
            env.is_due(replica.node.down_at, wait) && env.age(replica.reconfigured_at) > wait;
        if is_master_sound && is_settled && self.failover.is_none() {
            self.repoint(env, index, Some(&master.node.address));
            self.event(env, Level::Notice, kind, Who::Replica(index));
        }
    }
}
