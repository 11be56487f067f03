//! SLOWLOG.

use crate::command::Command;
use crate::commands::common::{help_command, subcommand_syntax_error};
use crate::db::Exclusive;
use crate::resp::{Arg, Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let admin =
        |name, arity, handler| Command::exclusive(name, arity, handler, "admin loading stale");
    vec![
        Command::container("slowlog").doc("2.2.12", "", "Tells which commands were slow."),
        help_command("slowlog|help", "loading stale", "6.2.0"),
        admin("slowlog|get", -2, get).tips("request_policy:all_nodes nondeterministic_output").doc(
            "2.2.12",
            "[count]",
            "Gives the latest entries: 10 unless told, or all for -1.",
        ),
        admin("slowlog|len", 2, len)
            .tips("request_policy:all_nodes response_policy:agg_sum nondeterministic_output")
            .doc("2.2.12", "", "Counts the entries."),
        admin("slowlog|reset", 2, reset)
            .tips("request_policy:all_nodes response_policy:all_succeeded")
            .doc("2.2.12", "", "Empties the log."),
    ]
}

fn get(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let count = match args[2..] {
        [] => 10,
        [b"-1"] => usize::MAX,
        [count] => {
            count.at_least(0, Error::new("ERR count should be greater than or equal to -1"))?
        }
        _ => return Err(subcommand_syntax_error(args)),
    };
    let log = cx.shared.slow_log.lock();
    let entries = log.entries().take(count);
    reply.array(entries.len());
    for (id, entry) in entries {
        reply.array(6);
        reply.count(id as usize);
        reply.integer(entry.time_ms / 1000);
        reply.count(entry.duration.as_micros() as usize);
        reply.bulks(&entry.args);
        reply.bulk(&entry.client_address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.count(cx.shared.slow_log.lock().entries().len());
    Ok(())
}

fn reset(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.shared.slow_log.lock().clear();
    reply.ok();
    Ok(())
}
