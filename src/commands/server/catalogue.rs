//! COMMAND: the command table, in the shapes from which clients learn to route requests.

use super::manual;
use crate::acl::Categories;
use crate::command::{BeginSearch, Command, FindKeys, Flags, KeyFlags, KeySpec};
use crate::commands::common::help_command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::util::glob;

pub fn commands() -> Vec<Command> {
    let flags = "loading stale @connection";
    let plain = |name, arity, handler| Command::new(name, arity, handler, flags);
    let unordered =
        |name, arity, handler| plain(name, arity, handler).tips("nondeterministic_output_order");
    let (names, full_command) = ("[command-name [command-name ...]]", "command [arg [arg ...]]");
    vec![
        unordered("command", -1, info).doc("2.8.13", "", "Describes every command."),
        help_command("command|help", flags, "5.0.0"),
        plain("command|count", 2, count).doc("2.8.13", "", "Counts the commands."),
        unordered("command|info", -2, info).doc(
            "2.8.13",
            names,
            "Gives commands' arity, flags and keys.",
        ),
        unordered("command|docs", -2, docs).doc(
            "7.0.0",
            names,
            "Gives commands' summaries and arguments.",
        ),
        unordered("command|list", -2, list).doc(
            "7.0.0",
            "[FILTERBY <MODULE module-name | ACLCAT category | PATTERN pattern>]",
            "Names the commands and subcommands.",
        ),
        plain("command|getkeys", -3, |cx, args, reply| keys(cx, &args[2..], reply, false)).doc(
            "2.8.13",
            full_command,
            "Picks the keys out of a command.",
        ),
        plain("command|getkeysandflags", -3, |cx, args, reply| keys(cx, &args[2..], reply, true))
            .doc(
                "7.0.0",
                full_command,
                "Picks the keys out of a command, each with how it is used.",
            ),
    ]
}

/// The commands that clients can reach.
fn listed(cx: &Context) -> impl Iterator<Item = &'static Command> + use<> {
    let table = cx.shared.commands;
    table
        .all()
        .iter()
        .copied()
        .filter(|command| table.find(command.container_name().as_bytes()).is_some())
}

/// Those that `args` name after the subcommand; or else all but the subcommands.
fn chosen(cx: &Context, args: Args) -> Vec<Option<&'static Command>> {
    match args {
        [_] | [_, _] => {
            listed(cx).filter(|command| !command.name.contains('|')).map(Some).collect()
        }
        _ => args[2..].iter().map(|name| cx.shared.commands.find_by_full_name(name)).collect(),
    }
}

fn count(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(chosen(cx, args).len());
    Ok(())
}

fn info(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let commands = chosen(cx, args);
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn docs(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    manual::document(&chosen(cx, args).into_iter().flatten().collect::<Vec<_>>(), reply);
    Ok(())
}

fn list(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    list_names(listed(cx).map(|command| (command.name, command.categories)).collect(), args, reply)
}

/// COMMAND LIST, given each command's name and categories.
pub fn list_names(
    mut commands: Vec<(&str, Categories)>,
    args: Args,
    reply: &mut Reply,
) -> Result<()> {
    match args[2..] {
        [] => {}
        [word, ..] if !word.is("FILTERBY") => return Err(Error::SYNTAX),
        [_, kind, _] if kind.is("MODULE") => commands.clear(),
        [_, kind, name] if kind.is("ACLCAT") => {
            let requested = Categories::named(name).unwrap_or(Categories::empty());
            commands.retain(|(_, categories)| categories.intersects(requested));
        }
        [_, kind, pattern] if kind.is("PATTERN") => {
            commands.retain(|(name, _)| glob::matches_any_case(pattern, name.as_bytes()));
        }
        _ => return Err(Error::SYNTAX),
    }
    reply.bulks(commands.iter().map(|(name, _)| name));
    Ok(())
}

fn keys(cx: &Context, args: Args, reply: &mut Reply, with_flags: bool) -> Result<()> {
    let command =
        cx.shared.commands.resolve(args).ok_or(Error::new("ERR Invalid command specified"))?;
    if command.key_specs.iter().all(|spec| spec.flags.contains(KeyFlags::NOT_KEY)) {
        return Err(Error::new("ERR The command has no key arguments"));
    }
    if !command.accepts_count(args.len()) {
        return Err(Error::new("ERR Invalid number of arguments specified for command"));
    }
    let mut keys = Vec::new();
    if command.key_specs.iter().all(|spec| spec.visit_indexes(args).is_some()) {
        command.for_each_key(args, |at, flags| keys.push((args[at], flags)));
    }
    if keys.is_empty() && !command.flags.contains(Flags::NO_MANDATORY_KEYS) {
        return Err(Error::new("ERR Invalid arguments specified for command"));
    }
    reply.array(keys.len());
    for (key, flags) in keys {
        if with_flags {
            reply.array(2);
            reply.bulk(key);
            key_flags(flags - KeyFlags::VARIABLE_FLAGS - KeyFlags::INCOMPLETE, reply);
        } else {
            reply.bulk(key);
        }
    }
    Ok(())
}

fn describe(command: &Command, reply: &mut Reply) {
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity as i64);
    let flags = command.flags - Flags::HIDDEN;
    statuses(flags.iter_names().map(|(name, _)| name.to_lowercase()), reply);
    key_range(&command.key_specs).into_iter().for_each(|number| reply.integer(number as i64));
    statuses(command.categories.names().map(|name| format!("@{name}")), reply);
    reply.set(command.tips.split_whitespace().count());
    command.tips.split_whitespace().for_each(|tip| reply.bulk(tip));
    reply.set(command.key_specs.len());
    command.key_specs.iter().for_each(|spec| key_spec(spec, reply));
    match command.subcommands.len() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    command.subcommands.iter().for_each(|subcommand| describe(subcommand, reply));
}

pub(super) fn statuses(names: impl Iterator<Item: AsRef<[u8]>>, reply: &mut Reply) {
    let open = reply.open();
    let count = names.map(|name| reply.status(name)).count();
    reply.close(open, Reply::set, count);
}

/// The first key, last key and step, which is all that older clients understand: the leading keys,
/// as far as they are at fixed positions and next to each other.
fn key_range(specs: &[KeySpec]) -> [isize; 3] {
    let fixed = specs.iter().filter_map(|spec| match (spec.begin, spec.find) {
        (BeginSearch::Index(first), FindKeys::Range { last, step, .. }) => Some([
            first as isize,
            if last < 0 { last } else { first as isize + last },
            step as isize,
        ]),
        _ => None,
    });
    let join = |range: [isize; 3], next: [isize; 3]| match range {
        [first, last, 1] if next[0] == last + 1 && next[2] == 1 => [first, next[1], 1],
        _ => range,
    };
    fixed.reduce(join).unwrap_or_default()
}

fn key_flags(flags: KeyFlags, reply: &mut Reply) {
    // RO, RW, OW and RM keep their capitals.
    let spell =
        |(name, _): (&str, _)| if name.len() == 2 { name.to_owned() } else { name.to_lowercase() };
    statuses(flags.iter_names().map(spell), reply);
}

fn key_spec(spec: &KeySpec, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("flags");
    key_flags(spec.flags, reply);
    reply.bulk("begin_search");
    match spec.begin {
        BeginSearch::Index(index) => search_step("index", None, &[("index", index as i64)], reply),
        BeginSearch::Keyword { keyword, from } => {
            search_step("keyword", Some(keyword), &[("startfrom", from as i64)], reply);
        }
        BeginSearch::Unknown => search_step("unknown", None, &[], reply),
    }
    reply.bulk("find_keys");
    match spec.find {
        FindKeys::Range { last, step, limit } => {
            let numbers =
                [("lastkey", last as i64), ("keystep", step as i64), ("limit", limit as i64)];
            search_step("range", None, &numbers, reply);
        }
        FindKeys::Counted { count_at, first, step } => {
            let numbers = [
                ("keynumidx", count_at as i64),
                ("firstkey", first as i64),
                ("keystep", step as i64),
            ];
            search_step("keynum", None, &numbers, reply);
        }
        FindKeys::Unknown => search_step("unknown", None, &[], reply),
    }
}

fn search_step(kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)], reply: &mut Reply) {
    reply.map(2);
    ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
    reply.map(numbers.len() + usize::from(keyword.is_some()));
    if let Some(keyword) = keyword {
        reply.bulk("keyword");
        reply.bulk(keyword);
    }
    for &(name, number) in numbers {
        reply.bulk(name);
        reply.integer(number);
    }
}
