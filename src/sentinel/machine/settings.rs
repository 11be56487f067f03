//! Everything that an operator can set, parsed once for both the config file and the commands.

use std::collections::BTreeMap;

use super::{Ms, text, word};
use crate::util::number::parse_i64;

#[derive(Debug, PartialEq)]
pub enum OptionError {
    Unknown,
    /// Which of the values is bad.
    BadValue(usize),
    Refused(&'static str),
}

fn at_least(minimum: i64, value: &[u8]) -> Result<i64, OptionError> {
    parse_i64(value).filter(|&number| number >= minimum).ok_or(OptionError::BadValue(0))
}

fn yes_or_no(value: &[u8]) -> Result<bool, OptionError> {
    match &value.to_ascii_lowercase()[..] {
        b"yes" => Ok(true),
        b"no" => Ok(false),
        _ => Err(OptionError::BadValue(0)),
    }
}

/// The protocol's periods, which `SENTINEL DEBUG` can change.
#[derive(Clone)]
pub struct Timing {
    pub info_period: Ms,
    pub ping_period: Ms,
    pub ask_period: Ms,
    pub publish_period: Ms,
    pub default_down_after: Ms,
    pub default_failover_timeout: Ms,
    pub tilt_trigger: Ms,
    pub tilt_period: Ms,
    pub resync_timeout: Ms,
    pub min_link_age: Ms,
    pub election_timeout: Ms,
    pub script_max_runtime: Ms,
    pub script_retry_delay: Ms,
}

impl Default for Timing {
    fn default() -> Self {
        Timing {
            info_period: 10_000,
            ping_period: 1000,
            ask_period: 1000,
            publish_period: 2000,
            default_down_after: 30_000,
            default_failover_timeout: 180_000,
            tilt_trigger: 2000,
            tilt_period: 30_000,
            resync_timeout: 10_000,
            min_link_age: 15_000,
            election_timeout: 10_000,
            script_max_runtime: 60_000,
            script_retry_delay: 30_000,
        }
    }
}

impl Timing {
    pub fn by_name(&mut self) -> [(&'static str, &mut Ms); 13] {
        [
            ("INFO-PERIOD", &mut self.info_period),
            ("PING-PERIOD", &mut self.ping_period),
            ("ASK-PERIOD", &mut self.ask_period),
            ("PUBLISH-PERIOD", &mut self.publish_period),
            ("DEFAULT-DOWN-AFTER", &mut self.default_down_after),
            ("DEFAULT-FAILOVER-TIMEOUT", &mut self.default_failover_timeout),
            ("TILT-TRIGGER", &mut self.tilt_trigger),
            ("TILT-PERIOD", &mut self.tilt_period),
            ("SLAVE-RECONF-TIMEOUT", &mut self.resync_timeout),
            ("MIN-LINK-RECONNECT-PERIOD", &mut self.min_link_age),
            ("ELECTION-TIMEOUT", &mut self.election_timeout),
            ("SCRIPT-MAX-RUNTIME", &mut self.script_max_runtime),
            ("SCRIPT-RETRY-DELAY", &mut self.script_retry_delay),
        ]
    }
}

/// Settings of the whole Sentinel. An empty or zero value means "not set".
#[derive(Clone, Default)]
pub struct Globals {
    pub resolve_hostnames: bool,
    pub announce_hostnames: bool,
    pub announce_ip: String,
    pub announce_port: u16,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    pub allows_script_changes: bool,
}

impl Globals {
    pub fn set(&mut self, name: &str, value: &[u8]) -> Result<(), OptionError> {
        match name {
            "resolve-hostnames" => self.resolve_hostnames = yes_or_no(value)?,
            "announce-hostnames" => self.announce_hostnames = yes_or_no(value)?,
            "announce-ip" => self.announce_ip = text(value),
            "announce-port" => {
                let port = u16::try_from(at_least(0, value)?);
                self.announce_port = port.map_err(|_| OptionError::BadValue(0))?;
            }
            "sentinel-user" => self.user = value.into(),
            "sentinel-pass" => self.password = value.into(),
            "deny-scripts-reconfig" => self.allows_script_changes = !yes_or_no(value)?,
            _ => return Err(OptionError::Unknown),
        }
        Ok(())
    }

    pub fn values(&self) -> [(&'static str, Vec<u8>); 7] {
        let flag = |on| word(if on { "yes" } else { "no" });
        [
            ("resolve-hostnames", flag(self.resolve_hostnames)),
            ("announce-hostnames", flag(self.announce_hostnames)),
            ("announce-ip", word(&self.announce_ip)),
            ("announce-port", word(self.announce_port)),
            ("sentinel-user", self.user.clone()),
            ("sentinel-pass", self.password.clone()),
            ("deny-scripts-reconfig", flag(!self.allows_script_changes)),
        ]
    }
}

/// Settings of one group. An empty or zero value means "not set".
pub struct Options {
    pub quorum: i64,
    pub down_after: Ms,
    pub failover_timeout: Ms,
    pub parallel_syncs: i64,
    pub reboot_down_after: Ms,
    pub notification_script: String,
    pub reconfig_script: String,
    pub user: Vec<u8>,
    pub password: Vec<u8>,
    /// What the servers call a command, by its usual name in capitals.
    pub renamed: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Options {
    pub(super) fn new(quorum: i64, timing: &Timing) -> Self {
        Options {
            quorum,
            down_after: timing.default_down_after,
            failover_timeout: timing.default_failover_timeout,
            parallel_syncs: 1,
            reboot_down_after: 0,
            notification_script: String::new(),
            reconfig_script: String::new(),
            user: Vec::new(),
            password: Vec::new(),
            renamed: BTreeMap::new(),
        }
    }

    /// How many values the option takes.
    pub fn width(name: &str) -> usize {
        if name == "rename-command" { 2 } else { 1 }
    }

    pub fn set(
        &mut self,
        name: &str,
        values: &[Vec<u8>],
        is_runnable: fn(&str) -> bool,
    ) -> Result<(), OptionError> {
        let script = |path: &[u8], complaint| {
            let path = text(path);
            let is_valid = path.is_empty() || is_runnable(&path);
            is_valid.then_some(path).ok_or(OptionError::Refused(complaint))
        };
        match (name, values) {
            ("quorum", [value]) => self.quorum = at_least(1, value)?,
            ("down-after-milliseconds", [value]) => self.down_after = at_least(1, value)?,
            ("failover-timeout", [value]) => self.failover_timeout = at_least(1, value)?,
            ("parallel-syncs", [value]) => self.parallel_syncs = at_least(1, value)?,
            ("master-reboot-down-after-period", [value]) => {
                self.reboot_down_after = at_least(0, value)?;
            }
            ("notification-script", [path]) => {
                let complaint = "Notification script seems non existing or non executable";
                self.notification_script = script(path, complaint)?;
            }
            ("client-reconfig-script", [path]) => {
                let complaint =
                    "Client reconfiguration script seems non existing or non executable";
                self.reconfig_script = script(path, complaint)?;
            }
            ("auth-user", [value]) => self.user = value.clone(),
            ("auth-pass", [value]) => self.password = value.clone(),
            ("rename-command", [usual, renamed]) => self.rename(usual, renamed)?,
            _ => return Err(OptionError::Unknown),
        }
        Ok(())
    }

    fn rename(&mut self, usual: &[u8], renamed: &[u8]) -> Result<(), OptionError> {
        if usual.is_empty() || renamed.is_empty() {
            return Err(OptionError::BadValue(usize::from(renamed.is_empty())));
        }
        if usual.eq_ignore_ascii_case(renamed) {
            self.renamed.remove(&usual.to_ascii_uppercase());
        } else {
            self.renamed.insert(usual.to_ascii_uppercase(), renamed.into());
        }
        Ok(())
    }

    /// The options that have a directive of their own, with one value.
    pub(super) fn values(&self) -> [(&'static str, Vec<u8>); 8] {
        [
            ("down-after-milliseconds", word(self.down_after)),
            ("failover-timeout", word(self.failover_timeout)),
            ("parallel-syncs", word(self.parallel_syncs)),
            ("notification-script", word(&self.notification_script)),
            ("client-reconfig-script", word(&self.reconfig_script)),
            ("auth-pass", self.password.clone()),
            ("auth-user", self.user.clone()),
            ("master-reboot-down-after-period", word(self.reboot_down_after)),
        ]
    }
}
