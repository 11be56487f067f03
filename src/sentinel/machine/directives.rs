//! The machine's durable state as `sentinel …` directives, in the form that Redis reads and writes.

use super::{Address, Env, Globals, Group, OptionError, Options, Sentinel, Timing};
use super::{Words, text, word};

pub(super) const ID_LEN: usize = 40;
const UNRECOGNIZED: &str = "Unrecognized sentinel configuration statement.";

/// The words of a line after `sentinel`.
pub struct Directive {
    pub words: Words,
    /// Worth writing only in place of a line that is already there.
    pub is_default: bool,
}

impl Directive {
    fn new(name: &str, values: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Directive { words: [word(name)].into_iter().chain(values).collect(), is_default: false }
    }
}

fn number<T: std::str::FromStr>(value: &[u8], complaint: &'static str) -> Result<T, &'static str> {
    text(value).parse().map_err(|_| complaint)
}

fn epoch(value: &[u8]) -> Result<u64, &'static str> {
    number(value, "Invalid epoch.")
}

fn address(env: &Env, host: &[u8], port: &[u8]) -> Result<Address, &'static str> {
    let address = Address::new(&text(host), number(port, "Invalid port number.")?);
    env.is_usable(&address).then_some(address).ok_or("Can't resolve instance hostname.")
}

fn complaint(error: OptionError) -> &'static str {
    match error {
        OptionError::Unknown => UNRECOGNIZED,
        OptionError::BadValue(_) => "Invalid value for this sentinel option.",
        OptionError::Refused(why) => why,
    }
}

impl Sentinel {
    /// Applies directives given in any order. An error comes with the index of its directive.
    pub fn load(&mut self, directives: &[Words]) -> Result<(), (usize, &'static str)> {
        let mut order: Vec<usize> = (0..directives.len()).collect();
        // Global settings decide how addresses are read, and a group must exist to be configured.
        order.sort_by_key(|&index| match &directives[index][..] {
            [_, _] => 0,
            [name, ..] if name.eq_ignore_ascii_case(b"monitor") => 1,
            _ => 2,
        });
        for index in order {
            self.apply(&directives[index]).map_err(|why| (index, why))?;
        }
        for group in self.groups.values() {
            self.env.epoch = self.env.epoch.max(group.config_epoch).max(group.ballot.epoch);
        }
        Ok(())
    }

    fn apply(&mut self, words: &[Vec<u8>]) -> Result<(), &'static str> {
        let (name, values) = words.split_first().ok_or(UNRECOGNIZED)?;
        let env = &mut self.env;
        match (text(name).to_ascii_lowercase().as_str(), values) {
            ("myid", [id]) if id.len() == ID_LEN => env.id = text(id),
            ("myid", _) => return Err("Malformed Sentinel id in myid option."),
            ("current-epoch", [value]) => env.epoch = env.epoch.max(epoch(value)?),
            (name, [value]) => env.globals.set(name, value).map_err(complaint)?,
            ("monitor", [name, host, port, quorum]) => {
                let too_low = "Quorum must be 1 or greater.";
                let quorum = Some(number(quorum, too_low)?).filter(|&n| n > 0).ok_or(too_low)?;
                let address = address(env, host, port)?;
                self.monitor(&text(name), address, quorum)?;
            }
            ("monitor", _) | (_, []) => return Err(UNRECOGNIZED),
            (name, [group, values @ ..]) => {
                let group = self.groups.get_mut(&text(group));
                group.ok_or("No such master with specified name.")?.apply(env, name, values)?;
            }
        }
        Ok(())
    }

    pub fn directives(&self) -> Vec<Directive> {
        let env = &self.env;
        let mut directives = vec![Directive::new("myid", [word(&env.id)])];
        directives.extend(settings(&[], env.globals.values(), Globals::default().values()));
        for group in self.groups.values() {
            directives.extend(group.directives(env));
        }
        directives.push(Directive::new("current-epoch", [word(env.epoch)]));
        directives
    }
}

/// One directive for each setting that has a value, with `scope` between name and value.
fn settings<const N: usize>(
    scope: &[Vec<u8>],
    values: [(&str, Vec<u8>); N],
    defaults: [(&str, Vec<u8>); N],
) -> Vec<Directive> {
    let pairs = values.into_iter().zip(defaults).filter(|((_, value), _)| !value.is_empty());
    let directives = pairs.map(|((name, value), (_, default))| Directive {
        is_default: value == default,
        ..Directive::new(name, scope.iter().cloned().chain([value]))
    });
    directives.collect()
}

impl Group {
    fn apply(&mut self, env: &mut Env, name: &str, values: &[Vec<u8>]) -> Result<(), &'static str> {
        match (name, values) {
            ("config-epoch", [value]) => self.config_epoch = epoch(value)?,
            ("leader-epoch", [value]) => self.ballot.epoch = epoch(value)?,
            ("known-replica" | "known-slave", [host, port]) => {
                self.add_replica(env, address(env, host, port)?);
            }
            ("known-sentinel", [host, port, id]) if *id != env.id.as_bytes() => {
                self.add_peer(env, &text(id), address(env, host, port)?);
            }
            // Ourselves, or an old line without an id: its Sentinel will say hello.
            ("known-sentinel", [_, _] | [_, _, _]) => {}
            _ => self.options.set(name, values, env.is_runnable).map_err(complaint)?,
        }
        Ok(())
    }

    fn directives(&self, env: &Env) -> Vec<Directive> {
        let line = |name, values: &[Vec<u8>]| {
            Directive::new(name, [word(&self.name)].into_iter().chain(values.iter().cloned()))
        };
        let located = |name, address: &Address, more: &[Vec<u8>]| {
            // A name is written only if it would be accepted when read back.
            let host = match address.ip {
                Some(ip) if !env.globals.resolve_hostnames => ip.to_string(),
                _ => env.shown_host(address),
            };
            line(name, &[&[word(host), word(address.port)], more].concat())
        };
        let master = self.current_master();
        let mut lines = vec![located("monitor", master, &[word(self.options.quorum)])];
        let defaults = Options::new(0, &Timing::default()).values();
        lines.extend(settings(&[word(&self.name)], self.options.values(), defaults));
        lines.push(line("config-epoch", &[word(self.config_epoch)]));
        lines.push(line("leader-epoch", &[word(self.ballot.epoch)]));
        for replica in self.servers_other_than(master) {
            lines.push(located("known-replica", &replica, &[]));
        }
        for peer in &self.peers {
            lines.push(located("known-sentinel", &peer.node.address, &[word(&peer.id)]));
        }
        for (usual, renamed) in &self.options.renamed {
            lines.push(line("rename-command", &[usual.clone(), renamed.clone()]));
        }
        lines
    }
}
