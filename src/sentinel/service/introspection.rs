//! COMMAND and the HELP subcommands, read from the table.

use super::Service;
use super::table::{COMMANDS, Command};
use crate::acl::Categories;
use crate::commands::common::write_help;
use crate::commands::server::catalogue::list_names;
use crate::resp::{Args, Reply, Result};

pub fn help(cx: &mut Service, _: Args, reply: &mut Reply) -> Result<()> {
    let parent = cx.session().last_command.split('|').next().unwrap_or_default();
    let children = COMMANDS.iter().filter(|command| command.parent() == Some(parent));
    let entries: Vec<_> = children.map(|it| [it.name, it.usage, it.summary]).collect();
    write_help(parent, &entries, reply);
    Ok(())
}

/// The commands that `args` name, or all top-level ones if they name none.
fn chosen(cx: &Service, args: Args) -> Vec<Option<&'static Command>> {
    match args {
        [_] | [_, _] => COMMANDS.iter().filter(|c| c.parent().is_none()).map(Some).collect(),
        _ => args[2..].iter().map(|name| Some(cx.table.find(name)?.1)).collect(),
    }
}

pub fn count(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    reply.count(chosen(cx, args).len());
    Ok(())
}

pub fn info(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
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

fn describe(command: &Command, reply: &mut Reply) {
    let flags = command.categories & (Categories::ADMIN | Categories::PUBSUB | Categories::FAST);
    let flags = flags.names().chain(command.needs_no_auth().then(|| "no_auth".into()));
    let statuses = |reply: &mut Reply, names: Vec<String>| {
        reply.set(names.len());
        names.iter().for_each(|name| reply.status(name));
    };
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity);
    statuses(reply, flags.collect());
    // No command has keys: no first, last or step here, and no tips or key specs below.
    (0..3).for_each(|_| reply.integer(0));
    statuses(reply, command.categories.names().map(|name| format!("@{name}")).collect());
    (0..2).for_each(|_| reply.set(0));
    reply.array(command.children().count());
    command.children().for_each(|child| describe(child, reply));
}

pub fn docs(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    document(&chosen(cx, args).into_iter().flatten().collect::<Vec<_>>(), reply);
    Ok(())
}

fn document(commands: &[&Command], reply: &mut Reply) {
    reply.map(commands.len());
    for command in commands {
        let children: Vec<_> = command.children().collect();
        reply.bulk(command.name);
        reply.map(2 + usize::from(!children.is_empty()));
        for part in ["summary", command.summary, "group", "sentinel"] {
            reply.bulk(part);
        }
        if !children.is_empty() {
            reply.bulk("subcommands");
            document(&children, reply);
        }
    }
}

pub fn list(_: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    list_names(COMMANDS.iter().map(|it| (it.name, it.categories)).collect(), args, reply)
}
