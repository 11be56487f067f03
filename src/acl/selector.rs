//! One set of permissions: commands, keys and channels. A request must fit within one.

use super::{Categories, CommandInfo, RuleError, Vocabulary, is_absent};
use crate::util::glob;

bitflags::bitflags! {
    /// What a command does with a key's contents. Empty for one that only sees that it exists.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

/// What an argument names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Key(Access),
    Channel,
    /// A pattern to subscribe to, which must be one of the user's, letter for letter.
    ChannelPattern,
}

/// A command as the ACL sees it.
pub struct Request<'a> {
    pub command: usize,
    pub first_argument: Option<&'a [u8]>,
    /// Keys, then channels, each with its position among the arguments.
    pub targets: &'a [(usize, &'a [u8], Target)],
}

/// What was refused, with the position of the argument. Of several, the greatest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

#[derive(Clone)]
pub struct Selector {
    /// Whether the rules start from `+@all`.
    starts_with_all: bool,
    /// The rules since then, such as `-@admin`, for showing.
    command_rules: Vec<Vec<u8>>,
    /// Their result, by command.
    allowed: Vec<bool>,
    /// Commands that are allowed only with some first argument.
    first_arguments: Vec<(usize, Vec<u8>)>,
    /// `None` is every key.
    keys: Option<Vec<(Vec<u8>, Access)>>,
    /// `None` is every channel.
    channels: Option<Vec<Vec<u8>>>,
}

pub(super) fn has_spaces(text: &[u8]) -> bool {
    text.iter().any(|byte| b" \t\n\x0b\x0c\r\0".contains(byte))
}

impl Selector {
    pub(super) fn new(vocabulary: &Vocabulary) -> Self {
        Selector {
            starts_with_all: false,
            command_rules: Vec::new(),
            allowed: vec![false; vocabulary.commands.len()],
            first_arguments: Vec::new(),
            keys: Some(Vec::new()),
            channels: (!vocabulary.grants_all_channels).then(Vec::new),
        }
    }

    pub(super) fn check(&self, request: &Request, is_always_allowed: bool) -> Result<(), Denial> {
        if !(self.allowed[request.command] || is_always_allowed || self.allows_first(request)) {
            return Err(Denial::Command);
        }
        match request.targets.iter().find(|(_, name, target)| !self.allows(name, *target)) {
            Some(&(position, _, Target::Key(_))) => Err(Denial::Key(position)),
            Some(&(position, ..)) => Err(Denial::Channel(position)),
            None => Ok(()),
        }
    }

    fn allows_first(&self, request: &Request) -> bool {
        self.first_arguments.iter().any(|(command, allowed)| {
            *command == request.command
                && request.first_argument.is_some_and(|first| first.eq_ignore_ascii_case(allowed))
        })
    }

    pub(super) fn allows(&self, name: &[u8], target: Target) -> bool {
        match (target, &self.keys, &self.channels) {
            (Target::Key(requested), Some(keys), _) => keys.iter().any(|(pattern, access)| {
                access.contains(requested) && glob::matches(pattern, name)
            }),
            (Target::Channel, _, Some(channels)) => {
                channels.iter().any(|pattern| glob::matches(pattern, name))
            }
            (Target::ChannelPattern, _, Some(channels)) => channels.iter().any(|own| own == name),
            _ => true,
        }
    }

    pub(super) fn allows_every_key(&self, requested: Access) -> bool {
        self.keys.as_ref().is_none_or(|keys| {
            keys.iter().any(|(pattern, access)| pattern == b"*" && access.contains(requested))
        })
    }

    pub(super) fn allows_every_target(&self) -> bool {
        self.keys.is_none() && self.channels.is_none()
    }

    pub(super) fn allows_every_command(&self) -> bool {
        self.starts_with_all && !self.allowed.contains(&false)
    }

    pub(super) fn apply(&mut self, rule: &[u8], commands: &[CommandInfo]) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(Vec::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(Vec::new()),
            b"allcommands" | b"+@all" => self.reset_commands(true),
            b"nocommands" | b"-@all" => self.reset_commands(false),
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => self.add_channels(&rule[1..])?,
            lower @ [sign @ (b'+' | b'-'), name @ ..] => {
                self.change_commands(name, *sign == b'+', commands)?;
                // The new rule overrides earlier ones for this name and its subcommands.
                let is_overridden =
                    |old: &[u8]| matches!(old.strip_prefix(name), Some([] | [b'|', ..]));
                self.command_rules.retain(|old| !is_overridden(&old[1..]));
                self.command_rules.push(lower.to_vec());
            }
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn reset_commands(&mut self, allow: bool) {
        self.starts_with_all = allow;
        self.allowed.fill(allow);
        self.command_rules.clear();
        self.first_arguments.clear();
    }

    fn change_commands(
        &mut self,
        name: &[u8],
        allow: bool,
        commands: &[CommandInfo],
    ) -> Result<(), RuleError> {
        let category = name.strip_prefix(b"@").and_then(Categories::named);
        let is_named = |command: &CommandInfo| match category {
            Some(category) => command.categories.intersects(category),
            None => command.name.as_bytes() == name,
        };
        if category.is_none() && !commands.iter().any(is_named) {
            return match allow {
                _ if is_absent(name) => Ok(()),
                true => self.allow_first_argument(name, commands),
                false => Err(RuleError::UnknownName),
            };
        }
        for (index, command) in commands.iter().enumerate() {
            if is_named(command) || command.parent.is_some_and(|at| is_named(&commands[at])) {
                self.allowed[index] = allow;
                self.first_arguments.retain(|(command, _)| *command != index);
            }
        }
        Ok(())
    }

    /// `+select|0`.
    fn allow_first_argument(
        &mut self,
        name: &[u8],
        commands: &[CommandInfo],
    ) -> Result<(), RuleError> {
        let bar = memchr::memrchr(b'|', name).ok_or(RuleError::UnknownName)?;
        let (name, argument) = (&name[..bar], &name[bar + 1..]);
        let found = commands.iter().position(|command| command.name.as_bytes() == name);
        let index = found.ok_or(RuleError::UnknownName)?;
        if commands[index].parent.is_some() {
            return Err(RuleError::FirstArgOfSubcommand);
        } else if argument.is_empty() || has_spaces(argument) {
            return Err(RuleError::Syntax);
        } else if commands.iter().any(|command| command.parent == Some(index)) {
            return Err(RuleError::UnknownName);
        }
        let entry = (index, argument.to_vec());
        if !self.first_arguments.contains(&entry) {
            self.first_arguments.push(entry);
        }
        Ok(())
    }

    /// `~pattern`, or `%R~pattern` and the like.
    fn add_keys(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let keys = self.keys.as_mut().ok_or(RuleError::AfterAllKeys)?;
        let mut halves = rule.splitn(2, |&byte| byte == b'~');
        let access = match &halves.next().unwrap_or_default().to_ascii_uppercase()[..] {
            b"" | b"%RW" | b"%WR" => Access::all(),
            b"%R" => Access::READ,
            b"%W" => Access::WRITE,
            _ => return Err(RuleError::Syntax),
        };
        let pattern = halves.next().unwrap_or_default();
        if has_spaces(pattern) {
            return Err(RuleError::Syntax);
        }
        match keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, known)) => *known |= access,
            None => keys.push((pattern.to_vec(), access)),
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &[u8]) -> Result<(), RuleError> {
        let channels = self.channels.as_mut().ok_or(RuleError::AfterAllChannels)?;
        if has_spaces(pattern) {
            return Err(RuleError::Syntax);
        }
        if !channels.iter().any(|known| known == pattern) {
            channels.push(pattern.to_vec());
        }
        Ok(())
    }

    pub fn command_rules(&self) -> Vec<Vec<u8>> {
        let start = if self.starts_with_all { b"+@all" } else { b"-@all" };
        std::iter::once(start.to_vec()).chain(self.command_rules.iter().cloned()).collect()
    }

    pub fn key_rules(&self) -> Vec<Vec<u8>> {
        let Some(keys) = &self.keys else { return vec![b"~*".to_vec()] };
        let rule = |(pattern, access): &(Vec<u8>, Access)| {
            let prefix = match *access {
                Access::READ => "%R~",
                Access::WRITE => "%W~",
                _ => "~",
            };
            [prefix.as_bytes(), pattern].concat()
        };
        keys.iter().map(rule).collect()
    }

    pub fn channel_rules(&self) -> Vec<Vec<u8>> {
        let Some(channels) = &self.channels else { return vec![b"&*".to_vec()] };
        channels.iter().map(|pattern| [b"&", &pattern[..]].concat()).collect()
    }

    /// Rules that build this selector from nothing.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let reset = self.channels.iter().map(|_| b"resetchannels".to_vec()).collect();
        [self.key_rules(), reset, self.channel_rules(), self.command_rules()].concat()
    }
}
