//! Commands about the server itself that need no state of their own.

pub mod catalogue;
mod debug;
mod digest;
mod manual;
mod syntax;

use super::common::help_command;
use crate::REDIS_VERSION;
use crate::command::Command;
use crate::db::Context;
use crate::resp::{Arg, Args, Error, Reply, Result};

pub fn commands() -> Vec<Command> {
    let loader = |name, arity, handler| {
        Command::new(name, arity, handler, "admin noscript no_async_loading")
    };
    let mut commands = vec![
        Command::new("time", 1, time, "loading stale fast uses_clock")
            .tips("nondeterministic_output")
            .doc("2.6.0", "", "Gives the server's time, in seconds and microseconds."),
        Command::new("lolwut", -1, lolwut, "readonly fast").doc(
            "5.0.0",
            "[VERSION version]",
            "Draws a picture and gives the version.",
        ),
        Command::container("module").doc(
            "4.0.0",
            "",
            "Stands in for Redis's modules, which cannot be loaded.",
        ),
        help_command("module|help", "loading stale", "5.0.0"),
        Command::new("module|list", 2, module_list, "admin noscript")
            .tips("nondeterministic_output_order")
            .doc("4.0.0", "", "Gives an empty list."),
        loader("module|load", -3, module_load).doc(
            "4.0.0",
            "path [arg [arg ...]]",
            "Always fails.",
        ),
        loader("module|loadex", -3, module_load).doc(
            "7.0.0",
            "path [CONFIG name value [CONFIG name value ...]] [ARGS args [args ...]]",
            "Always fails.",
        ),
        loader("module|unload", 3, module_unload).doc("4.0.0", "name", "Always fails."),
        debug::command(),
    ];
    commands.extend(catalogue::commands());
    commands
}

/// Time stands still inside a transaction or script.
fn time(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    let micros = cx.get_time_micros();
    reply.array(2);
    reply.bulk_integer(micros / 1_000_000);
    reply.bulk_integer(micros % 1_000_000);
    Ok(())
}

/// Rutile grows as needles inside quartz. Each call draws some.
fn lolwut(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    const COLUMNS: i32 = 60;
    const ROWS: i32 = 12;
    if let [_, word, version, ..] = args
        && word.is("VERSION")
    {
        version.int()?;
    }
    let (mut rng, mut quartz) =
        (cx.home_shard().rng.fork(), [[b' '; COLUMNS as usize]; ROWS as usize]);
    for _ in 0..2 * ROWS {
        let (stroke, right, down) = [(b'/', -1, 1), (b'\\', 1, 1), (b'-', 1, 0)][rng.usize(..3)];
        let (column, row) = (rng.i32(0..COLUMNS), rng.i32(0..ROWS));
        for step in 0..rng.i32(3..ROWS) {
            let (column, row) =
                ((column + step * right).rem_euclid(COLUMNS), (row + step * down) % ROWS);
            quartz[row as usize][column as usize] = stroke;
        }
    }
    let mut picture = quartz.map(|row| row.to_vec()).join(&b'\n');
    let version = env!("CARGO_PKG_VERSION");
    picture.extend(
        format!("\n\nNeedles in quartz. Rutile {version}, as Redis ver. {REDIS_VERSION}\n").bytes(),
    );
    reply.verbatim(b"txt", picture);
    Ok(())
}

fn module_list(_: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.array(0);
    Ok(())
}

fn module_load(_: &mut Context, _: Args, _: &mut Reply) -> Result<()> {
    Err(Error::new("ERR Error loading the extension. Rutile cannot load Redis modules."))
}

fn module_unload(_: &mut Context, _: Args, _: &mut Reply) -> Result<()> {
    Err(Error::new("ERR Error unloading module: no such module with that name"))
}
