//! The table that maps names to commands.

use super::{BeginSearch, Command, FindKeys, Flags};
use crate::acl::{CommandInfo, is_absent};
use crate::config::{ConfigError, Directive};
use crate::resp::{Arg, Args, Error, Result};
use std::collections::HashMap;

/// Large enough that a lookup rarely probes a second slot.
const SLOTS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// The maximum number of argument bytes that an error message quotes.
const QUOTED_BYTES: usize = 128;

#[derive(Clone)]
pub struct CommandTable {
    /// Set once `rename-command` has been applied.
    with_original_names: Option<Box<CommandTable>>,
    /// Indexed by [`Command::id`]. Includes subcommands.
    commands: Vec<&'static Command>,
    /// An open-addressing hash table, keyed by the name that clients use.
    slots: Box<[Option<Name>; SLOTS]>,
}

#[derive(Clone, Copy)]
struct Name {
    /// In lower case.
    text: &'static str,
    ends: Ends,
    command: &'static Command,
}

impl CommandTable {
    /// Builds the table from each group's commands. The commands are leaked, so call it once for
    /// each process.
    pub fn new(groups: impl IntoIterator<Item = (&'static str, Vec<Command>)>) -> CommandTable {
        let grouped =
            |(group, commands): (_, Vec<Command>)| commands.into_iter().map(move |c| (group, c));
        let mut declared: Vec<_> = groups.into_iter().flat_map(grouped).collect();
        // Subcommands come first, so that their containers can refer to them.
        declared.sort_by_key(|(_, command)| (!command.name.contains('|'), command.name));
        let mut table = CommandTable {
            with_original_names: None,
            commands: Vec::new(),
            slots: Box::new([None; SLOTS]),
        };
        let inherited: HashMap<_, _> = declared
            .iter()
            .map(|(_, command)| {
                (command.name, (command.flags & Flags::ALLOW_DEBUG_SCRIPT, command.kept_flags))
            })
            .collect();
        for (group, mut command) in declared {
            let (flags, kept_flags) = inherited[command.container_name()];
            (command.flags, command.kept_flags) = (command.flags | flags, kept_flags);
            (command.id, command.group) = (table.commands.len(), group);
            let is_child = |other: &&Command| other.container_name() == command.name;
            command.subcommands = table.commands.iter().copied().filter(is_child).collect();
            command.has_one_key = matches!(command.key_specs[..], [spec]
                if spec.begin == BeginSearch::Index(1) && matches!(spec.find, FindKeys::Range { last: 0, .. }));
            let command: &'static Command = Box::leak(Box::new(command));
            table.commands.push(command);
            if !command.name.contains('|') {
                table.add_name(command.name, command);
            }
        }
        table
    }

    fn add_name(&mut self, name: &'static str, command: &'static Command) {
        assert!(self.find(name.as_bytes()).is_none(), "{name} is declared twice");
        let ends = Ends::of(name.as_bytes());
        let free = ends.slots().find(|&at| self.slots[at].is_none());
        self.slots[free.expect("there are more slots than commands")] =
            Some(Name { text: name, ends, command });
    }

    /// Returns the table with the `rename-command` `directives` applied.
    pub fn renamed(&self, directives: &[Directive]) -> Result<CommandTable, ConfigError> {
        let mut names: Vec<_> =
            self.slots.iter().flatten().map(|name| (name.text, name.command)).collect();
        for directive in directives.iter().filter(|line| !is_absent(&line.words[0])) {
            let position =
                |names: &[(&str, _)], word: &[u8]| names.iter().position(|(name, _)| word.is(name));
            let (old, new) = (&directive.words[0], &directive.words[1]);
            let found = position(&names, old)
                .ok_or_else(|| directive.error("No such command in rename-command"))?;
            let (_, command) = names.swap_remove(found);
            if position(&names, new).is_some() {
                return Err(directive.error("Target command name already exists"));
            }
            let new = String::from_utf8(new.to_ascii_lowercase())
                .ok()
                .filter(|new| new.len() <= MAX_NAME_BYTES);
            let new = new
                .ok_or_else(|| directive.error("A command's name is at most 256 bytes of UTF-8"))?;
            if !new.is_empty() {
                names.push((new.leak(), command));
            }
        }
        let (mut renamed, mut both) = (self.clone(), self.clone());
        renamed.slots.fill(None);
        for (name, command) in names {
            renamed.add_name(name, command);
            if both.find(name.as_bytes()).is_none() {
                both.add_name(name, command);
            }
        }
        Ok(CommandTable { with_original_names: Some(Box::new(both)), ..renamed })
    }

    /// Returns a table that also has the original names, for journals, masters and the server
    /// itself.
    #[inline]
    pub fn unrenamed(&self) -> &CommandTable {
        self.with_original_names.as_deref().unwrap_or(self)
    }

    /// Describes each command for the ACL, indexed by [`Command::id`].
    pub fn for_acl(&self) -> Vec<CommandInfo> {
        let describe = |command: &&Command| CommandInfo {
            name: command.name.into(),
            parent: self
                .unrenamed()
                .find(command.container_name().as_bytes())
                .map(|top| top.id)
                .filter(|&id| id != command.id),
            categories: command.categories,
            is_always_allowed: command.flags.contains(Flags::NO_AUTH),
        };
        self.commands.iter().map(describe).collect()
    }

    pub fn all(&self) -> &[&'static Command] {
        &self.commands
    }

    /// Looks up a top-level command.
    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<&'static Command> {
        let ends = Ends::of(name);
        for at in ends.slots() {
            let known = self.slots[at].as_ref()?;
            if (known.ends, known.text.len()) == (ends, name.len())
                && (name.len() <= size_of::<Ends>() || name.is(known.text))
            {
                return Some(known.command);
            }
        }
        None
    }

    /// Looks up a command or a `container|subcommand`.
    pub fn find_by_full_name(&self, name: &[u8]) -> Option<&'static Command> {
        let mut words = name.splitn(2, |&byte| byte == b'|');
        let command = self.find(words.next()?)?;
        words.next().map_or(Some(command), |word| subcommand(command, word))
    }

    /// Looks up the command or subcommand that `args` name, without checking the arity.
    #[inline(always)]
    pub fn resolve(&self, args: Args) -> Option<&'static Command> {
        let command = self.find(args[0])?;
        match args {
            [_, word, ..] if !command.subcommands.is_empty() => subcommand(command, word),
            _ => Some(command),
        }
    }

    /// Returns the command of `args`, which are being executed, by its new or its original name.
    pub fn get_running(&self, args: Args) -> &'static Command {
        self.resolve(args)
            .or_else(|| self.unrenamed().resolve(args))
            .expect("a command that is running")
    }

    /// [`CommandTable::resolve`], with Redis's errors for a wrong name or number of arguments.
    pub fn check(&self, args: Args) -> Result<&'static Command> {
        match self.resolve(args) {
            Some(command) if command.accepts_count(args.len()) => Ok(command),
            Some(command) => Err(Error::arity(command.name)),
            None => Err(self.unknown_command_error(args)),
        }
    }

    #[cold]
    fn unknown_command_error(&self, args: Args) -> Error {
        if self.find(args[0]).is_some() {
            let (word, container) =
                (truncate_text(args[1], QUOTED_BYTES), args[0].to_ascii_uppercase());
            return Error::join(&[
                b"ERR unknown subcommand '",
                word,
                b"'. Try ",
                &container,
                b" HELP.",
            ]);
        }
        let mut quoted = Vec::new();
        for arg in &args[1..] {
            if quoted.len() < QUOTED_BYTES {
                quoted.extend(
                    [b"'", truncate_text(arg, QUOTED_BYTES - quoted.len()), b"' "].concat(),
                );
            }
        }
        let lead = if quoted.is_empty() { "" } else { ", with args beginning with: " };
        Error::join(&[
            b"ERR unknown command '",
            truncate_text(args[0], QUOTED_BYTES),
            b"'",
            lead.as_bytes(),
            &quoted,
        ])
    }
}

fn subcommand(container: &Command, word: &[u8]) -> Option<&'static Command> {
    container
        .subcommands
        .iter()
        .copied()
        .find(|command| word.is(&command.name[container.name.len() + 1..]))
}

/// The first and last eight bytes of a name, in lower case. With the length, they identify a name
/// of up to 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ends(u64, u64);

impl Ends {
    #[inline(always)]
    fn of(name: &[u8]) -> Ends {
        if let (Some(&first), Some(&last)) = (name.first_chunk(), name.last_chunk()) {
            return Ends(
                lower_case(u64::from_le_bytes(first)),
                lower_case(u64::from_le_bytes(last)),
            );
        }
        let half = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
        let word = match (name.first_chunk(), name.last_chunk(), name) {
            (Some(first), Some(last), _) => half(first) | half(last) << 32,
            (_, _, &[first, .., last]) => half(&[first, name[1], last, 0]),
            _ => name.first().map_or(0, |&only| only.into()),
        };
        Ends(lower_case(word), 0)
    }

    /// Returns the probe sequence for the name.
    #[inline(always)]
    fn slots(self) -> impl Iterator<Item = usize> {
        let hash = (self.0 ^ self.1.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = (hash >> (64 - SLOTS.ilog2())) as usize;
        (first..first + SLOTS).map(|at| at % SLOTS)
    }
}

/// Converts eight ASCII bytes to lower case in parallel.
#[inline(always)]
fn lower_case(bytes: u64) -> u64 {
    let each = |byte| u64::from_le_bytes([byte; 8]);
    let at_least = |letter: u8| (bytes & each(0x7f)) + each(0x80 - letter);
    let is_capital = at_least(b'A') & !at_least(b'Z' + 1) & !bytes & each(0x80);
    bytes | is_capital >> 2
}

/// Truncates `text` at its first zero byte or at `limit` bytes, as C's `%.*s` does.
fn truncate_text(text: &[u8], limit: usize) -> &[u8] {
    let text = &text[..text.len().min(limit)];
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_in_any_case_and_in_no_other_spelling() {
        let table = crate::server::command_table();
        for command in table.all().iter().filter(|command| !command.name.contains('|')) {
            for (at, byte) in (0..command.name.len()).flat_map(|at| (0..=255).map(move |b| (at, b)))
            {
                let mut name = command.name.as_bytes().to_vec();
                name[at] = byte;
                let is_found = table.find(&name).is_some_and(|found| found.id == command.id);
                assert_eq!(is_found, name.is(command.name), "{}", name.escape_ascii());
            }
        }
    }
}
