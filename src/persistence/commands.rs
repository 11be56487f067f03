//! SAVE, BGSAVE, LASTSAVE, BGREWRITEAOF, SHUTDOWN, and the persistence subcommands of DEBUG.

use super::Persistence;
use super::reload::Overlap;
use crate::command::Command;
use crate::commands::dump::SkipsChecksums;
use crate::config::ShutdownFlags;
use crate::db::{Context, DebugCommand, Exclusive};
use crate::resp::{Arg, Args, Error, Reply, Result};

const SAVE_IN_PROGRESS: Error = Error::new("ERR Background save already in progress");

/// Returns the commands, by their group in COMMAND DOCS.
pub fn commands() -> [(&'static str, Vec<Command>); 1] {
    const ADMIN: &str = "admin noscript no_async_loading";
    let server = vec![
        Command::exclusive("save", 1, save, "admin noscript no_async_loading no_multi").doc(
            "1.0.0",
            "",
            "Writes the snapshot file while every client waits.",
        ),
        Command::exclusive("bgsave", -1, bgsave, ADMIN).doc(
            "1.0.0",
            "[SCHEDULE]",
            "Starts writing the snapshot file in the background.",
        ),
        Command::exclusive("bgrewriteaof", 1, bgrewriteaof, ADMIN).doc(
            "1.0.0",
            "",
            "Starts folding the journal into a new base in the background.",
        ),
        Command::new("lastsave", 1, lastsave, "loading stale fast @admin @dangerous")
            .tips("nondeterministic_output")
            .doc("1.0.0", "", "Tells when the snapshot file was last written, in Unix time."),
        Command::exclusive(
            "shutdown",
            -1,
            shutdown,
            "admin noscript loading stale no_multi allow_busy",
        )
        .doc(
            "1.0.0",
            "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]",
            "Saves the data, if so configured, and ends the server.",
        ),
    ];
    [("server", server)]
}

pub fn debug_commands() -> Vec<DebugCommand> {
    vec![
        DebugCommand::new(
            "RELOAD [MERGE] [NOFLUSH] [NOSAVE]",
            2..=usize::MAX,
            reload,
            "Saves the snapshot file and loads it.",
        ),
        DebugCommand::new("LOADAOF", 2..=2, load_journal, "Rebuilds the data from the journal."),
        DebugCommand::new(
            "SET-SKIP-CHECKSUM-VALIDATION <0 | 1>",
            3..=3,
            skip_checksums,
            "Has RESTORE accept a wrong checksum.",
        ),
    ]
}

fn save(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let persistence = &cx.shared.services.persistence;
    if persistence.status.lock().save.is_running() {
        return Err(SAVE_IN_PROGRESS);
    }
    persistence.save_now(cx).or(Err(Error::new("ERR")))?;
    reply.ok();
    Ok(())
}

fn bgsave(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let may_schedule = match args {
        [_] => false,
        [_, word] if word.is("schedule") => true,
        _ => return Err(Error::SYNTAX),
    };
    let persistence = &cx.shared.services.persistence;
    let status = &mut *persistence.status.lock();
    if status.save.is_running() {
        return Err(SAVE_IN_PROGRESS);
    }
    let is_nested = !cx.nesting.is_empty();
    // Users who have not set `appendonly` do not expect this error, so their save is scheduled
    // instead.
    if status.rewrite.is_running()
        && !may_schedule
        && !is_nested
        && cx.config().is_given("appendonly")
    {
        return Err(Error::new(
            "ERR Another child process is active (AOF?): can't BGSAVE right now. \
             Use BGSAVE SCHEDULE in order to schedule a BGSAVE whenever possible.",
        ));
    }
    status.save.is_scheduled = true;
    if !is_nested && !status.rewrite.is_running() {
        persistence.start_save(cx, status);
    }
    let is_scheduled = status.save.is_scheduled && (may_schedule || is_nested);
    reply.status(if is_scheduled {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

fn bgrewriteaof(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let persistence = &cx.shared.services.persistence;
    if persistence.status.lock().rewrite.is_running() {
        return Err(Error::new("ERR Background append only file rewriting already in progress"));
    }
    reply.status(match persistence.request_rewrite(cx) {
        true => "Background append only file rewriting started",
        false => "Background append only file rewriting scheduled",
    });
    Ok(())
}

fn lastsave(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.integer(cx.shared.services.persistence.status.lock().last_save_s);
    Ok(())
}

fn shutdown(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if let [_, word] = args
        && word.is("abort")
    {
        if !cx.shared.services.replication.aborts_shutdown(cx) {
            return Err(Error::new("ERR No shutdown in progress."));
        }
        log::info!("Shutdown manually aborted.");
        reply.ok();
        return Ok(());
    }
    let flag =
        |word: &&[u8]| ShutdownFlags::from_name(str::from_utf8(&word.to_ascii_uppercase()).ok()?);
    let flags: Option<ShutdownFlags> = args[1..].iter().map(flag).collect();
    let flags = flags.filter(|flags| !flags.contains(ShutdownFlags::SAVE | ShutdownFlags::NOSAVE));
    let flags = flags.ok_or(Error::SYNTAX)?;
    if let Some(busy) =
        cx.routing().busy.as_ref().filter(|_| !flags.contains(ShutdownFlags::NOSAVE))
    {
        return Err(busy.clone());
    }
    log::warn!("User requested shutdown...");
    cx.shared.services.shut_down(cx, flags)
}

/// Fails while data are loading, because the files are in use.
fn ensure_not_loading<'a>(cx: &Context<'a>) -> Result<&'a Persistence> {
    match cx.routing().is_loading {
        true => Err(Error::new("LOADING Redis is loading the dataset in memory")),
        false => Ok(&cx.shared.services.persistence),
    }
}

fn reload(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let counts = ["merge", "noflush", "nosave"]
        .map(|option| args[2..].iter().filter(|word| word.is(option)).count());
    if counts.iter().sum::<usize>() < args[2..].len() {
        return Err(Error::new(
            "ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options.",
        ));
    }
    let [merges, keeps_data, skips_save] = counts.map(|count| count > 0);
    let overlap = keeps_data.then_some(if merges { Overlap::Replace } else { Overlap::Reject });
    reply.ok();
    ensure_not_loading(cx)?.reload_snapshot(cx, !skips_save, overlap)
}

fn load_journal(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.ok();
    ensure_not_loading(cx)?.reload_journal(cx)
}

fn skip_checksums(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    *cx.global_mut().extensions.get_mut() = SkipsChecksums(args[2].int()? != 0);
    reply.ok();
    Ok(())
}
