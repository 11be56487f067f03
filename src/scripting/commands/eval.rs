//! EVAL, EVALSHA and SCRIPT.

use std::sync::atomic::Ordering::Relaxed;

use super::{ANY_SHARD, EVERY_NODE, Traits, is_flush_mode, manager, reach_of, runner};
use crate::command::{Command, LockScope};
use crate::commands::common::help_command;
use crate::db::{Context, Exclusive, ServerHandle};
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::scripting::flags::script_flags;
use crate::scripting::proof::CallSite;
use crate::scripting::run::{self, Callee, Request, admission_flags, vm_shard};
use crate::scripting::scripts::{Holder, NO_SCRIPT, ScriptName};
use crate::scripting::service::{invalidate_plans, touches_only_keys};
use crate::scripting::vm::Dialect;

const BY_SOURCE: &str = "script numkeys [key [key ...]] [arg [arg ...]]";
const BY_SHA: &str = "sha1 numkeys [key [key ...]] [arg [arg ...]]";

pub fn commands() -> Vec<Command> {
    vec![
        declare::<false, false>("eval").doc("2.6.0", BY_SOURCE, "Runs a Lua script atomically."),
        declare::<false, true>("eval_ro").doc(
            "7.0.0",
            BY_SOURCE,
            "Runs a Lua script that may not write.",
        ),
        declare::<true, false>("evalsha").doc("2.6.0", BY_SHA, "Runs a cached script."),
        declare::<true, true>("evalsha_ro").doc(
            "7.0.0",
            BY_SHA,
            "Runs a cached script that may not write.",
        ),
        Command::container("script").doc("2.6.0", "", "Manages the script cache."),
        help_command("script|help", "loading stale @scripting", "5.0.0"),
        manager("script|debug", 3, debug, "").doc(
            "3.2.0",
            "<YES | SYNC | NO>",
            "Accepts only NO: there is no Lua debugger.",
        ),
        manager("script|exists", -3, exists, "")
            .tips("request_policy:all_shards response_policy:agg_logical_and")
            .doc("2.6.0", "sha1 [sha1 ...]", "Tells which scripts are cached."),
        manager("script|flush", -2, flush, "").tips(EVERY_NODE).doc(
            "2.6.0",
            "[ASYNC | SYNC]",
            "Empties the script cache.",
        ),
        manager("script|kill", 2, kill, "allow_busy").tips(ANY_SHARD).doc(
            "2.6.0",
            "",
            "Ends a busy script that has not written.",
        ),
        manager("script|load", 3, load, "stale").replayed_if(|_| true).tips(EVERY_NODE).doc(
            "2.6.0",
            "script",
            "Caches a script for good, and returns its SHA1.",
        ),
    ]
}

fn declare<const IS_SHA: bool, const IS_READ_ONLY: bool>(name: &'static str) -> Command {
    runner(name, |cx, args, reply| eval(cx, args, script_name(IS_SHA, args), IS_READ_ONLY, reply))
        .lock_scope(LockScope::Dynamic(|router, args| {
            reach_of(traits(router.shared, script_name(IS_SHA, args)))
        }))
        .find_flags(|shared, flags, args| {
            let declared = match script_name(IS_SHA, args) {
                ScriptName::Source(source) => script_flags(source).ok().flatten(),
                sha => traits(shared, sha).and_then(|traits| traits.flags),
            };
            declared.map_or(flags, |_| admission_flags(flags, declared))
        })
}

fn script_name<'a>(is_sha: bool, args: Args<'a>) -> ScriptName<'a> {
    if is_sha { ScriptName::Sha(args[1]) } else { ScriptName::Source(args[1]) }
}

#[inline]
fn traits(shared: &ServerHandle, name: ScriptName) -> Option<Traits> {
    let scripts = &shared.services.scripting.scripts;
    scripts.inspect(name, |script| Traits {
        flags: script.flags,
        uses_declared_keys_only: script.uses_declared_keys_only,
    })
}

fn eval(
    cx: &mut Context,
    args: Args,
    name: ScriptName,
    is_read_only: bool,
    reply: &mut Reply,
) -> Result<()> {
    if matches!(name, ScriptName::Sha(sha) if sha.len() != 40) {
        return Err(NO_SCRIPT);
    }
    let request = Request::new(args, args[2].int()?, is_read_only)?;
    let (commands, scripting) = (cx.shared.commands, &cx.shared.services.scripting);
    let validator = |site: &CallSite| touches_only_keys(commands, site);
    let evicted = scripting.scripts.evicted.load(Relaxed);
    let outcome = scripting.scripts.with_script(
        name,
        Holder { shard: vm_shard(cx), validator: &validator },
        |script, vm, compiled| {
            let callee = Callee {
                name: &script.sha,
                flags: script.flags,
                uses_declared_keys_only: script.uses_declared_keys_only,
                vm,
                compiled,
            };
            run::run(cx, scripting, &request, callee, reply)
        },
    );
    if scripting.scripts.evicted.load(Relaxed) != evicted {
        invalidate_plans(cx.expect_exclusive());
    }
    outcome?
}

fn load(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let validator = |site: &CallSite| touches_only_keys(cx.shared.commands, site);
    let scripts = &cx.shared.services.scripting.scripts;
    reply.bulk(scripts.load(args[2], Holder { shard: vm_shard(cx), validator: &validator })?);
    Ok(())
}

fn exists(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.len() - 2);
    for sha in &args[2..] {
        reply.count(traits(cx.shared, ScriptName::Sha(sha)).is_some().into());
    }
    Ok(())
}

fn flush(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if args.len() > 3 || !args.get(2).is_none_or(|word| is_flush_mode(word)) {
        return Err(Error::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.shared.services.scripting.scripts.flush();
    invalidate_plans(cx);
    reply.ok();
    Ok(())
}

fn kill(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.shared.services.scripting.busy.kill(Dialect::Eval).map(|()| reply.ok())
}

fn debug(_: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    match args[2] {
        mode if mode.is("NO") => reply.ok(),
        mode if mode.is("YES") || mode.is("SYNC") => {
            return Err(Error::new("ERR The Lua debugger is not supported"));
        }
        _ => return Err(Error::new("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}
