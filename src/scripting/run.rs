//! One run of a script or function inside the server: the checks before it, and the commands in it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::busy::{self, BusyScript, Progress};
use super::flags::Flags as ScriptFlags;
use super::host::Host;
use super::service::Scripting;
use super::to_resp::Failure;
use super::vm::{Compiled, Dialect, Invocation, Vm};
use crate::client::{ClientFlags, cluster_compatibility, dispatch};
use crate::command::{
    Command, Flags, ShardSet, check_routing_admission, convert_script_error, is_redirection,
};
use crate::db::{Context, Destinations, Nesting};
use crate::resp::{Args, Error, Protocol, Reply, Result};
use crate::util::slot::slot_of;

const MAX_KEPT_REPLY_BYTES: usize = 64 << 10;

thread_local! {
    /// For the replies to a script's commands.
    static SPARE_REPLY: Cell<Reply> = Cell::default();
}

/// An EVAL or FCALL, in any of their forms.
pub struct Request<'a> {
    pub args: Args<'a>,
    pub key_count: usize,
    pub is_read_only: bool,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(args: Args<'a>, key_count: i64, is_read_only: bool) -> Result<Self> {
        match usize::try_from(key_count) {
            Ok(key_count) if key_count <= args.len() - 3 => {
                Ok(Request { args, key_count, is_read_only })
            }
            Ok(_) => Err(Error::new("ERR Number of keys can't be greater than number of args")),
            Err(_) => Err(Error::new("ERR Number of keys can't be negative")),
        }
    }
}

/// The script or function that a request names.
pub struct Callee<'a> {
    pub name: &'a [u8],
    pub flags: Option<ScriptFlags>,
    pub uses_declared_keys_only: bool,
    pub vm: &'a mut Vm,
    pub compiled: Compiled,
}

/// The flags by which a call is admitted. A script that declares none is judged command by command.
pub fn admission_flags(command: Flags, declared: Option<ScriptFlags>) -> Flags {
    let mut flags = command - Flags::STALE;
    if let Some(declared) = declared {
        flags -= Flags::MAY_REPLICATE;
        flags.set(Flags::STALE, declared.contains(ScriptFlags::ALLOW_STALE));
        flags.set(Flags::WRITE, !declared.contains(ScriptFlags::NO_WRITES));
        flags.set(
            Flags::DENYOOM,
            !declared.intersects(ScriptFlags::NO_WRITES | ScriptFlags::ALLOW_OOM),
        );
    }
    flags
}

/// The shard whose VM is to be used. The client's own, if it is held, stays in one core's cache.
#[inline]
pub fn vm_shard(cx: &Context) -> usize {
    let own = usize::from(cx.client.address.reactor);
    if cx.held_shards().includes(ShardSet::of(own)) { own } else { cx.held_shards().first() }
}

#[inline]
pub fn run(
    cx: &mut Context,
    scripting: &Scripting,
    request: &Request,
    callee: Callee,
    reply: &mut Reply,
) -> Result<()> {
    debug_assert!(callee.uses_declared_keys_only || cx.held_shards() == cx.shared.all_shards());
    let command = cx.shared.commands.get_running(request.args);
    check_routing_admission(
        cx.routing(),
        cx.client_state,
        command,
        admission_flags(command.flags, callee.flags),
        request.args,
    )?;
    let declared = callee.flags.unwrap_or_default();
    if declared.contains(ScriptFlags::NO_CLUSTER) {
        let refusal = "ERR Can not run script on cluster, 'no-cluster' flag is set.";
        cluster_compatibility::reject_in_cluster_mode(cx, || Error::new(refusal))?;
    }
    if request.is_read_only && callee.flags.is_some() && !declared.contains(ScriptFlags::NO_WRITES)
    {
        return Err(Error::new("ERR Can not execute a script with write flag using *_ro command."));
    }
    let (keys, args) = request.args[3..].split_at(request.key_count);
    let outer = (cx.client_state, cx.nesting);
    cx.client_state.flags -= ClientFlags::SUBSCRIBED;
    cx.nesting |= Nesting::SCRIPT;
    let mut run = Run {
        cx,
        scripting,
        request,
        name: callee.name,
        dialect: callee.vm.dialect(),
        is_read_only: request.is_read_only || declared.contains(ScriptFlags::NO_WRITES),
        needs_one_slot: callee.flags.is_some()
            && !declared.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS),
        slot: None,
        excused: if declared.contains(ScriptFlags::ALLOW_OOM) {
            Flags::DENYOOM
        } else {
            Flags::empty()
        },
        reply: SPARE_REPLY.take(),
        started: None,
        command_count: 0,
        busy: None,
    };
    let outcome = callee.vm.run(
        callee.compiled,
        &Invocation { name: callee.name, keys, args },
        &mut run,
        reply,
    );
    run.finish();
    (cx.client_state, cx.nesting) = outer;
    match outcome {
        Err(Failure { error, is_counted: true }) => {
            cx.home_shard().stats.command(command).failed_calls += 1;
            reply.error(&error);
            Ok(())
        }
        other => other.map_err(|failure| failure.error),
    }
}

struct Run<'a, 'c> {
    cx: &'a mut Context<'c>,
    scripting: &'a Scripting,
    request: &'a Request<'a>,
    name: &'a [u8],
    dialect: Dialect,
    is_read_only: bool,
    /// In a cluster, all its keys must be in `slot`.
    needs_one_slot: bool,
    slot: Option<u16>,
    /// Flags that admission is not to see. A script that has written must be allowed to finish.
    excused: Flags,
    reply: Reply,
    command_count: u64,
    /// When the script was first checked on, which spares short ones the clock.
    started: Option<Instant>,
    busy: Option<Arc<BusyScript>>,
}

impl Run<'_, '_> {
    #[inline]
    fn dispatch(&mut self, args: Args) -> Result<()> {
        let unknown = Error::new("ERR Unknown Redis command called from script");
        let command = self.cx.shared.commands.resolve(args).ok_or(unknown)?;
        self.check(command, args)
            .inspect_err(|_| self.cx.home_shard().stats.command(command).rejected_calls += 1)?;
        let admitted = dispatch::admit_nested(self.cx, command, command.flags - self.excused, args);
        if let Some(slot) = admitted.map_err(|refusal| reword(refusal, command))? {
            self.check_slot(slot)?;
        }
        if command.flags.contains(Flags::WRITE) {
            self.record_write()?;
        }
        self.command_count += 1;
        dispatch::invoke_handler(self.cx, command, args, &mut self.reply)
    }

    #[inline]
    fn check(&self, command: &Command, args: Args) -> Result<()> {
        if !command.accepts_count(args.len()) {
            return Err(Error::new("ERR Wrong number of args calling Redis command from script"));
        }
        if command.flags.contains(Flags::NOSCRIPT) && !self.may_run_unusual(command) {
            return Err(Error::new("ERR This Redis command is not allowed from script"));
        }
        if self.is_read_only && command.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::new("ERR Write commands are not allowed from read-only scripts."));
        }
        Ok(())
    }

    fn check_slot(&mut self, slot: u16) -> Result<()> {
        let declared = (self.request.key_count > 0).then(|| self.request.args[3]);
        if self.needs_one_slot
            && *self.slot.get_or_insert_with(|| declared.map_or(slot, slot_of)) != slot
        {
            return Err(Error::new(
                "ERR Script attempted to access keys that do not hash to the same slot",
            ));
        }
        Ok(())
    }

    /// Even a debugging session may not start a script, or a transaction, inside this one.
    fn may_run_unusual(&self, command: &Command) -> bool {
        self.scripting.allows_debugging.load(Relaxed)
            && command.flags.contains(crate::command::Flags::ALLOW_DEBUG_SCRIPT)
    }

    #[inline]
    fn record_write(&mut self) -> Result<()> {
        if let Some(mut progress) = self.busy.as_ref().map(|busy| busy.progress.lock()) {
            if *progress == Progress::Killed {
                return Err(Error::new("ERR Script killed by user with SCRIPT KILL..."));
            }
            *progress = Progress::Written;
        }
        self.excused = Flags::WRITE | Flags::DENYOOM;
        Ok(())
    }

    #[cold]
    fn become_busy(&mut self, started: Instant) {
        let has_written = self.excused.contains(Flags::WRITE);
        let script = self.busy.insert(Arc::new(BusyScript {
            dialect: self.dialect,
            name: self.name.to_vec(),
            command: self.request.args.iter().map(|arg| arg.to_vec()).collect(),
            started,
            is_replay: self.cx.is_replay(),
            progress: if has_written { Progress::Written } else { Progress::OnlyRead }.into(),
        }));
        self.scripting.busy.add(script);
        self.cx.shared.begin_busy(busy::refusal(self.dialect));
        let (name, elapsed_ms) = (self.name.escape_ascii(), started.elapsed().as_millis());
        log::warn!("Slow script detected: {name} is still running after {elapsed_ms} ms");
    }

    #[inline]
    fn finish(self) {
        self.cx.execution.destinations = Destinations::default();
        self.cx.client.count_commands(self.command_count);
        if let Some(script) = &self.busy {
            self.cx.shared.end_busy(&busy::refusal(self.dialect));
            self.scripting.busy.remove(script);
        }
        if self.reply.capacity() <= MAX_KEPT_REPLY_BYTES {
            SPARE_REPLY.set(self.reply);
        }
    }
}

/// Some refusals read differently inside a script.
#[cold]
fn reword(refusal: Error, command: &Command) -> Error {
    match refusal.text().strip_prefix(b"NOPERM ") {
        Some(reason) => Error::join(&[b"ERR ACL failure in script: ", reason]),
        None if refusal.code() == b"MASTERDOWN" => {
            Error::new("ERR Can not execute the command on a stale replica")
        }
        None if is_redirection(&refusal) => convert_script_error(&refusal, command),
        None => refusal,
    }
}

impl Host for Run<'_, '_> {
    fn call(&mut self, args: Args, protocol: Protocol) -> &[u8] {
        self.reply.clear();
        (self.reply.protocol, self.cx.client_state.protocol) = (protocol, protocol);
        if let Err(error) = self.dispatch(args) {
            dispatch::reply_error(self.cx, &error, &mut self.reply);
        }
        self.reply.contiguous()
    }

    fn permits(&mut self, args: Args) -> Result<bool, &'static str> {
        let command = self
            .cx
            .shared
            .commands
            .resolve(args)
            .ok_or("Invalid command passed to redis.acl_check_cmd()")?;
        if !command.accepts_count(args.len()) {
            return Err("Wrong number of args for redis.acl_check_cmd()");
        }
        Ok(self.cx.user().is_none_or(|user| command.format_denial(user, args).is_none()))
    }

    fn set_destinations(&mut self, destinations: Destinations) {
        self.cx.execution.destinations = destinations;
    }

    fn is_killed(&mut self) -> bool {
        if let Some(script) = &self.busy {
            (self.cx.poll_connections)();
            return *script.progress.lock() == Progress::Killed;
        }
        let (now, threshold) =
            (Instant::now(), Duration::from_millis(self.cx.config().busy_reply_threshold));
        let started = *self.started.get_or_insert(now);
        if !threshold.is_zero() && now - started >= threshold {
            self.become_busy(started);
        }
        false
    }
}
