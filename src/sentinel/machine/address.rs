//! Addresses, and a short memory of resolved names so that the machine never waits for one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Env, Ms, Output};

const MAX_NAMES: usize = 4096;
const MAX_HOST_LEN: usize = 255;
/// A name in use is looked up again at most this often.
const NAME_FRESH_MS: Ms = 1000;
const NAME_IDLE_MS: Ms = 60_000;

#[derive(Clone, Debug)]
pub struct Address {
    /// As it was given: a name or an IP address.
    pub host: String,
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Self {
        Address { host: host.into(), ip: host.parse().ok(), port }
    }

    pub fn is_same(&self, other: &Address) -> bool {
        let same_ip = self.ip.is_some() && self.ip == other.ip;
        self.port == other.port && (same_ip || self.host.eq_ignore_ascii_case(&other.host))
    }
}

struct Name {
    /// `None` until the first answer.
    answer: Option<Option<IpAddr>>,
    asked_at: Ms,
    is_in_flight: bool,
}

#[derive(Default)]
pub struct Names(BTreeMap<String, Name>);

impl Env {
    /// The address with its IP, if it has one. `None` means that a first lookup is under way:
    /// whatever named the host is periodic, or can wait.
    pub fn locate(&mut self, host: &str, port: u16) -> Option<Address> {
        let mut address = Address::new(host, port);
        if address.ip.is_some() || !self.is_usable(&address) {
            return Some(address);
        }
        let names = &mut self.names.0;
        if names.len() >= MAX_NAMES && !names.contains_key(host) {
            return Some(address);
        }
        let unknown = Name { answer: None, asked_at: Ms::MIN, is_in_flight: false };
        let name = names.entry(host.into()).or_insert(unknown);
        if !name.is_in_flight && self.now.saturating_sub(name.asked_at) > NAME_FRESH_MS {
            (name.asked_at, name.is_in_flight) = (self.now, true);
            self.outputs.push(Output::Resolve(host.into()));
        }
        address.ip = name.answer?;
        Some(address)
    }

    /// Whether the address can be reached now or, once its name resolves, later.
    pub(super) fn is_usable(&self, address: &Address) -> bool {
        let host = address.host.as_bytes();
        let is_name = (1..=MAX_HOST_LEN).contains(&host.len())
            && host.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._:%".contains(byte));
        address.ip.is_some() || (self.globals.resolve_hostnames && is_name)
    }

    /// The host as clients, servers and other Sentinels are told it.
    pub fn shown_host(&self, address: &Address) -> String {
        match address.ip {
            Some(ip) if !self.globals.announce_hostnames => ip.to_string(),
            _ => address.host.clone(),
        }
    }

    /// Returns whether this is the first answer for the name.
    pub(super) fn learn_name(&mut self, host: &str, ip: Option<IpAddr>) -> bool {
        let name = Name { answer: Some(ip), asked_at: self.now, is_in_flight: false };
        self.names.0.insert(host.into(), name).is_none_or(|old| old.answer.is_none())
    }

    pub(super) fn forget_idle_names(&mut self) {
        self.names.0.retain(|_, name| name.is_in_flight || self.now - name.asked_at < NAME_IDLE_MS);
    }
}
