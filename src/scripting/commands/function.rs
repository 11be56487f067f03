//! FCALL and FUNCTION.

use super::{ANY_SHARD, EVERY_SHARD, Traits, is_flush_mode, manager, reach_of, runner};
use crate::command::{Command, LockScope};
use crate::commands::common::{help_command, subcommand_syntax_error};
use crate::db::{Context, Exclusive, ServerHandle};
use crate::formats::rdb::payload::{self, Sealed};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};
use crate::scripting::busy::{self, BusyScript};
use crate::scripting::flags::library_name;
use crate::scripting::functions::{Functions, Library, Policy};
use crate::scripting::run::{self, Callee, Request, admission_flags, vm_shard};
use crate::scripting::service::{Scripting, invalidate_plans};
use crate::scripting::vm::Dialect;
use crate::util::glob;

const CALL: &str = "function numkeys [key [key ...]] [arg [arg ...]]";

pub fn commands() -> Vec<Command> {
    vec![
        declare::<false>("fcall").doc("7.0.0", CALL, "Runs a function atomically."),
        declare::<true>("fcall_ro").doc("7.0.0", CALL, "Runs a function that may not write."),
        Command::container("function").doc("7.0.0", "", "Manages libraries of functions."),
        help_command("function|help", "loading stale @scripting", "7.0.0"),
        manager("function|delete", 3, delete, "write").tips(EVERY_SHARD).doc(
            "7.0.0",
            "library-name",
            "Deletes a library.",
        ),
        manager("function|dump", 2, dump, "").doc("7.0.0", "", "Serialises every library."),
        manager("function|flush", -2, flush, "write").tips(EVERY_SHARD).doc(
            "7.0.0",
            "[ASYNC | SYNC]",
            "Deletes every library.",
        ),
        manager("function|kill", 2, kill, "allow_busy").tips(ANY_SHARD).doc(
            "7.0.0",
            "",
            "Ends a busy function that has not written.",
        ),
        manager("function|list", -2, list, "").tips("nondeterministic_output_order").doc(
            "7.0.0",
            "[LIBRARYNAME library-name-pattern] [WITHCODE]",
            "Describes the libraries.",
        ),
        manager("function|load", -3, load, "write denyoom").tips(EVERY_SHARD).doc(
            "7.0.0",
            "[REPLACE] function-code",
            "Adds a library, and returns its name.",
        ),
        manager("function|restore", -3, restore, "write denyoom").tips(EVERY_SHARD).doc(
            "7.0.0",
            "serialized-value [FLUSH | APPEND | REPLACE]",
            "Adds the libraries in a dump.",
        ),
        manager("function|stats", 2, stats, "allow_busy")
            .tips("nondeterministic_output request_policy:all_shards response_policy:special")
            .doc("7.0.0", "", "Reports the busy function, and how many there are in all."),
    ]
}

fn declare<const IS_READ_ONLY: bool>(name: &'static str) -> Command {
    runner(name, |cx, args, reply| fcall(cx, args, IS_READ_ONLY, reply))
        .lock_scope(LockScope::Dynamic(|router, args| reach_of(traits(router.shared, args[1]))))
        .find_flags(|shared, flags, args| {
            traits(shared, args[1]).map_or(flags, |traits| admission_flags(flags, traits.flags))
        })
}

fn functions(shared: &ServerHandle) -> &Functions {
    &shared.services.scripting.functions
}

#[inline]
fn traits(shared: &ServerHandle, name: &[u8]) -> Option<Traits> {
    functions(shared).inspect(name, |function| Traits {
        flags: Some(function.flags),
        uses_declared_keys_only: function.uses_declared_keys_only,
    })
}

fn fcall(cx: &mut Context, args: Args, is_read_only: bool, reply: &mut Reply) -> Result<()> {
    let scripting = &cx.shared.services.scripting;
    scripting.functions.with_function(args[1], vm_shard(cx), |function, vm, compiled| {
        let key_count = args[2].int().map_err(|_| Error::new("ERR Bad number of keys provided"))?;
        let (name, flags) = (function.name.as_bytes(), Some(function.flags));
        let callee = Callee {
            name,
            flags,
            uses_declared_keys_only: function.uses_declared_keys_only,
            vm,
            compiled,
        };
        run::run(cx, scripting, &Request::new(args, key_count, is_read_only)?, callee, reply)
    })?
}

fn load(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (options, source) = args[2..].split_at(args.len() - 3);
    if let Some(unknown) = options.iter().find(|option| !option.is("REPLACE")) {
        return Err(Error::join(&[b"ERR Unknown option given: ", unknown]));
    }
    let name = library_name(source[0])?;
    if options.is_empty() && functions(cx.shared).has_library(&name) {
        return Err(format!("ERR Library '{name}' already exists").into());
    }
    Scripting::restore_libraries(cx, source, Policy::Replace)?;
    cx.count_changes(1);
    reply.bulk(name);
    Ok(())
}

fn restore(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let policy = match args[3..] {
        [] => Policy::Append,
        [word] if word.is("APPEND") => Policy::Append,
        [word] if word.is("REPLACE") => Policy::Replace,
        [word] if word.is("FLUSH") => Policy::Flush,
        [_] => {
            return Err(Error::new(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
        _ => return Err(subcommand_syntax_error(args)),
    };
    let sealed = Sealed::open(args[2], true)
        .ok_or(Error::new("ERR DUMP payload version or checksum are wrong"))?;
    let sources = sealed.functions().map_err(|cause| format!("ERR {cause}"))?;
    Scripting::restore_libraries(cx, &sources, policy)?;
    cx.count_changes(1);
    reply.ok();
    Ok(())
}

fn delete(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    functions(cx.shared).delete(args[2])?;
    invalidate_plans(cx);
    cx.count_changes(1);
    reply.ok();
    Ok(())
}

fn flush(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    if args.len() > 3 {
        return Err(subcommand_syntax_error(args));
    }
    if !args.get(2).is_none_or(|word| is_flush_mode(word)) {
        return Err(Error::new("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    functions(cx.shared).flush();
    invalidate_plans(cx);
    cx.count_changes(1);
    reply.ok();
    Ok(())
}

fn dump(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let libraries = functions(cx.shared).libraries();
    reply.bulk(payload::dump_functions(
        libraries.iter().map(|library| &*library.source),
        cx.config().rdbcompression,
    ));
    Ok(())
}

fn list(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (mut pattern, mut with_code, mut options) = (None, false, Options(&args[2..]));
    while let Some(word) = options.next() {
        if word.is("WITHCODE") && !with_code {
            with_code = true;
        } else if word.is("LIBRARYNAME") && pattern.is_none() {
            pattern =
                Some(options.next().ok_or(Error::new("ERR library name argument was not given"))?);
        } else {
            return Err(Error::join(&[b"ERR Unknown argument ", word]));
        }
    }
    let mut libraries = functions(cx.shared).libraries();
    libraries.retain(|library| {
        pattern.is_none_or(|pattern| glob::matches_any_case(pattern, library.name.as_bytes()))
    });
    reply.array(libraries.len());
    libraries.iter().for_each(|library| describe_library(library, with_code, reply));
    Ok(())
}

fn describe_library(library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    for word in ["library_name", &library.name, "engine", "LUA", "functions"] {
        reply.bulk(word);
    }
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        for word in ["name", &function.name, "description"] {
            reply.bulk(word);
        }
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.flags.names();
        reply.set(flags.len());
        flags.iter().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    reply.map(2);
    reply.bulk("running_script");
    match cx.shared.services.scripting.busy.oldest() {
        Some(script) if script.dialect == Dialect::Eval => {
            return Err(busy::refusal(Dialect::Eval));
        }
        Some(function) => describe_running(&function, reply),
        None => reply.null(),
    }
    let (library_count, function_count) = functions(cx.shared).counts();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(library_count);
    reply.bulk("functions_count");
    reply.count(function_count);
    Ok(())
}

fn describe_running(function: &BusyScript, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("name");
    reply.bulk(&function.name);
    reply.bulk("command");
    reply.bulks(&function.command);
    reply.bulk("duration_ms");
    reply.count(function.started.elapsed().as_millis() as usize);
}

fn kill(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.shared.services.scripting.busy.kill(Dialect::Functions).map(|()| reply.ok())
}
