//! Scripting as a part of the server: its shared state, INFO fields, and the validator of calls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::busy::BusyScripts;
use super::functions::{Functions, LOAD_TIMEOUT, Policy};
use super::proof::{CallSite, Operand};
use super::scripts::Scripts;
use super::vm::Options;
use crate::command::{BeginSearch, Command, CommandTable, FindKeys, KeySpec, LockScope};
use crate::config::Config;
use crate::db::{Context, DebugCommand, Exclusive, MemoryOverhead, MetricSource};
use crate::resp::{Arg, Args, Reply, Result};
use crate::util::metric::{MetricVisitor, Section};

/// For each VM.
const MEMORY_LIMIT_BYTES: usize = 1 << 30;

pub struct Scripting {
    pub(super) scripts: Scripts,
    pub functions: Functions,
    pub(super) busy: BusyScripts,
    /// DEBUG SET-DISABLE-DENY-SCRIPTS.
    pub(super) allows_debugging: AtomicBool,
}

fn get_vm_options(config: &Config) -> Options {
    Options {
        memory_limit_bytes: MEMORY_LIMIT_BYTES,
        deprecated_api: config.lua_enable_deprecated_api,
    }
}

impl Scripting {
    /// Loads these libraries into a temporary VM, to check that they can replace the present ones.
    pub fn validate_libraries(config: &Config, sources: &[Vec<u8>]) -> Result<()> {
        Functions::new(1, get_vm_options(config))
            .restore(sources, Policy::Flush, None, &|_| false)
            .map(drop)
    }

    pub fn new(config: &Config) -> Scripting {
        let options = get_vm_options(config);
        Scripting {
            scripts: Scripts::new(config.shards, options),
            functions: Functions::new(config.shards, options),
            busy: BusyScripts::default(),
            allows_debugging: false.into(),
        }
    }

    /// Adds all of these libraries, or none.
    pub fn restore_libraries(
        cx: &mut Exclusive,
        sources: &[impl AsRef<[u8]>],
        policy: Policy,
    ) -> Result<()> {
        let (shared, is_trusted) =
            (cx.shared, cx.is_replay() || Arc::ptr_eq(cx.client, &cx.shared.system_client));
        let timeout = (!is_trusted).then_some(LOAD_TIMEOUT);
        let validator = |site: &CallSite| touches_only_keys(shared.commands, site);
        shared.services.scripting.functions.restore(sources, policy, timeout, &validator)?;
        invalidate_plans(cx);
        Ok(())
    }
}

/// A call is routed by what the caches held when it was planned, so a change starts a new epoch.
pub(super) fn invalidate_plans(cx: &mut Exclusive) {
    cx.update_routing(|_| ());
}

impl Scripting {
    pub fn debug_commands(&self) -> Vec<DebugCommand> {
        fn allow(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
            cx.shared.services.scripting.allows_debugging.store(args[2].int()? != 0, Relaxed);
            reply.ok();
            Ok(())
        }
        vec![DebugCommand::new(
            "SET-DISABLE-DENY-SCRIPTS <0|1>",
            3..=3,
            allow,
            "Lets scripts call DEBUG and CLIENT.",
        )]
    }
}

impl MetricSource for Scripting {
    fn visit_metrics(&self, _: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        let (scripts, functions) = (&self.scripts, &self.functions);
        match section {
            Section::Stats => {
                visitor.add_counter("evicted_scripts", scripts.evicted.load(Relaxed) as u64)
            }
            Section::Memory => {
                let (library_count, function_count) = functions.counts();
                visitor.add("number_of_cached_scripts", scripts.count());
                visitor.add("number_of_functions", function_count);
                visitor.add("number_of_libraries", library_count);
            }
            _ => {}
        }
    }

    fn measure_memory(&self, _: &Context, overhead: &mut MemoryOverhead) {
        overhead.script_source_bytes = self.scripts.source_bytes();
        overhead.function_source_bytes = self.functions.source_bytes();
        overhead.script_vm_bytes = self.scripts.vm_bytes();
        overhead.function_vm_bytes = self.functions.vm_bytes();
    }

    fn reset_stats(&self, _: &mut Exclusive) {
        self.scripts.evicted.store(0, Relaxed);
    }
}

/// Whether the call needs no shard but those of the declared keys, whatever its other arguments.
pub(super) fn touches_only_keys(commands: &CommandTable, site: &CallSite) -> bool {
    let words = site.fixed.iter().map_while(|operand| match operand {
        Operand::Literal(word) => Some(*word),
        _ => None,
    });
    let words: Vec<_> = words.take(2).collect();
    let uses_declared_keys_only = |command: &Command| {
        command.subcommands.is_empty()
            && matches!(
                command.lock_scope,
                LockScope::Keys | LockScope::EachKey(_) | LockScope::Session
            )
            && command.key_specs.iter().all(|spec| finds_only_keys(spec, site))
    };
    !words.is_empty() && commands.resolve(&words).is_some_and(uses_declared_keys_only)
}

fn finds_only_keys(spec: &KeySpec, site: &CallSite) -> bool {
    let (BeginSearch::Index(first), FindKeys::Range { last, step, .. }) = (spec.begin, spec.find)
    else {
        return false;
    };
    let end = usize::try_from(last).map_or(usize::MAX, |last| first + last + 1);
    let fixed = site.fixed.iter().take(end).skip(first).step_by(step);
    fixed
        .chain(site.rest.iter().filter(|_| end > site.fixed.len()))
        .all(|operand| *operand == Operand::Key)
}
