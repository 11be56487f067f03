//! A command's declaration, which determines its arity check, routing, ACL rules and COMMAND entry.

use std::ops::Range;

use super::{BeginSearch, FindKeys, KeyFlags, KeySpec, Router, ShardSet};
use crate::acl::{Categories, Target};
use crate::client::ClientFlags;
use crate::db::{Context, Exclusive, MapFunction, ServerHandle};
use crate::resp::{Args, Reply, Result};
use crate::types::Object;
use crate::types::table::Reach as PrefetchPass;

/// If a handler returns an error, whatever it wrote to the reply is discarded.
pub type Handler = fn(&mut Context, Args, &mut Reply) -> Result<()>;

/// A [`Handler`] that holds every shard.
pub type ExclusiveHandler = fn(&mut Exclusive, Args, &mut Reply) -> Result<()>;

#[derive(Clone, Copy)]
enum AnyHandler {
    Routed(Handler),
    Exclusive(ExclusiveHandler),
}

/// Reports the index and flags of each key in the arguments.
pub type KeyFinder = fn(Args, &mut dyn FnMut(usize, KeyFlags));

/// Returns a command's flags as modified by its arguments.
pub type FlagFinder = fn(&ServerHandle, Flags, Args) -> Flags;

/// Prefetches the parts of the first key's heap value that the command will read.
pub type ValuePrefetch = fn(&Object, Args, PrefetchPass);

/// Reports each range of arguments that MONITOR and the slow log must hide. The arguments may be
/// malformed, and a range may extend past them.
pub type SecretFinder = fn(Args, &mut dyn FnMut(Range<usize>));

bitflags::bitflags! {
    /// Redis's flags, in the order in which COMMAND INFO lists them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        const LOADING = 1 << 7;
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        const ASKING = 1 << 11;
        const FAST = 1 << 12;
        const NO_AUTH = 1 << 13;
        const NO_MANDATORY_KEYS = 1 << 14;
        const NO_ASYNC_LOADING = 1 << 15;
        const NO_MULTI = 1 << 16;
        const MOVABLEKEYS = 1 << 17;
        const ALLOW_BUSY = 1 << 18;
        /// Not a write, but it may have effects: EVAL, PUBLISH, PFCOUNT.
        const MAY_REPLICATE = 1 << 19;
        /// Runs immediately inside MULTI, instead of being queued.
        const NOT_QUEUED = 1 << 20;
        /// Allowed to a RESP2 subscriber.
        const ALLOW_SUBSCRIBED = 1 << 21;
        /// Runs the queued transaction.
        const EXEC = 1 << 22;
        /// Its result depends on when it runs: it takes a relative TTL or a timeout, or returns one.
const USES_CLOCK = 1 << 23;
/// The same, if it has more than its required arguments.
const OPTIONS_USE_CLOCK = 1 << 24;
/// Starts a transaction.
const MULTI = 1 << 25;
/// Selects the database in its first argument.
const SELECT = 1 << 26;
/// Fails with MISCONF while writes do, so that health checks detect it.
const REPORTS_WRITE_ERROR = 1 << 27;
/// Runs on a slot that is being migrated, whether or not its keys are present.
const TRANSFERS_KEYS = 1 << 28;
/// Scripts may call it after DEBUG SET-DISABLE-DENY-SCRIPTS.
const ALLOW_DEBUG_SCRIPT = 1 << 29;
/// Cannot be slow, so it is timed together with adjacent commands.
        const QUICK = 1 << 31;
    }
}

impl Flags {
    /// The flags that COMMAND INFO omits.
    pub const HIDDEN: Flags = Flags::from_bits_truncate(!0 << 19);
    pub const HAS_EFFECTS: Flags = Flags::WRITE.union(Flags::MAY_REPLICATE).union(Flags::EXEC);
}

/// The shards that a command must hold while it runs.
#[derive(Clone, Copy)]
pub enum LockScope {
    /// The shards of its keys; any one shard if it has none.
    Keys,
    /// Its keys are independent, so it may be split into one fragment for each key.
    EachKey(Merge),
    /// Every shard, one at a time: see [`crate::db::ScatterGather`].
    EachShard(MapFunction),
    /// As `Keys`, and it may change the client's session or block.
    Session,
    /// As `Session`, plus these shards.
    SessionWith(ShardSet),
    /// Every shard, which also allows changes to the global state.
    AllShards,
    /// A function computes the scope from the arguments.
    Dynamic(fn(&Router, Args) -> LockScope),
}

/// How the replies of a split command's fragments are merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// Each reply is an array of one element, and the elements form one array.
    Array,
    /// The integer replies are summed.
    Sum,
    /// The last fragment's reply is the command's reply.
    Last,
    /// One fragment writes the whole reply, and the others write nothing.
    Concatenate,
}

pub struct Command {
    /// In lower case; `client|list` for a subcommand.
    pub name: &'static str,
    container_name: &'static str,
    /// The argument count, including the name. A negative value is the negated minimum.
    pub arity: isize,
    handler: AnyHandler,
    pub flags: Flags,
    pub categories: Categories,
    pub key_specs: Vec<KeySpec>,
    pub lock_scope: LockScope,
    pub prefetch: Option<ValuePrefetch>,
    pub tips: &'static str,
    /// The Redis version that introduced the command.
    pub since: &'static str,
    /// The syntax of the arguments, for COMMAND DOCS.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub key_finder: Option<KeyFinder>,
    flag_finder: Option<FlagFinder>,
    pub secret_finder: Option<SecretFinder>,
    /// The arguments that are channels or channel patterns, for the ACL check.
    pub channels: Option<(Range<usize>, Target)>,
    /// The flags in [`ClientFlags::ONE_SHOT`] that this command does not clear.
    pub kept_flags: ClientFlags,
    replay_filter: Option<fn(Args) -> bool>,
    // `CommandTable::new` sets the remaining fields.
    pub id: usize,
    pub group: &'static str,
    pub subcommands: Vec<&'static Command>,
    /// The command's only key is its first argument.
    pub has_one_key: bool,
}

impl Command {
    /// `flags` lists Redis's flag names, and any `@categories` that they do not imply.
    pub fn new(name: &'static str, arity: isize, handler: Handler, flags: &str) -> Command {
        Command::declare(name, arity, AnyHandler::Routed(handler), flags)
    }

    /// Declares a command that holds every shard. The parameters are those of [`Command::new`].
    pub fn exclusive(
        name: &'static str,
        arity: isize,
        handler: ExclusiveHandler,
        flags: &str,
    ) -> Command {
        Command::declare(name, arity, AnyHandler::Exclusive(handler), flags)
            .lock_scope(LockScope::AllShards)
    }

    /// Calls the handler. `cx` must hold the shards that routing chose for `args`.
    #[inline(always)]
    pub fn invoke(&self, cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
        match self.handler {
            AnyHandler::Routed(handler) => handler(cx, args, reply),
            AnyHandler::Exclusive(handler) => handler(cx.expect_exclusive(), args, reply),
        }
    }

    fn declare(name: &'static str, arity: isize, handler: AnyHandler, flags: &str) -> Command {
        let (categories, words): (Vec<_>, Vec<_>) =
            flags.split_whitespace().partition(|w| w.starts_with('@'));
        let mut flags: Flags = parse_flags(words);
        flags.set(Flags::QUICK, flags & (Flags::FAST | Flags::BLOCKING) == Flags::FAST);
        let mut categories: Categories = parse_flags(categories.iter().map(|word| &word[1..]));
        for (flag, implied) in [
            (Flags::WRITE, Categories::WRITE),
            (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
            (Flags::PUBSUB, Categories::PUBSUB),
            (Flags::FAST, Categories::FAST),
            (Flags::BLOCKING, Categories::BLOCKING),
        ] {
            if flags.contains(flag) {
                categories |= implied;
            }
        }
        if flags.contains(Flags::READONLY) && !categories.contains(Categories::SCRIPTING) {
            categories |= Categories::READ;
        }
        categories.set(Categories::SLOW, !categories.contains(Categories::FAST));
        let lock_scope =
            if flags.contains(Flags::BLOCKING) { LockScope::Session } else { LockScope::Keys };
        Command {
            name,
            container_name: name.split_once('|').map_or(name, |(container, _)| container),
            arity,
            handler,
            flags,
            categories,
            key_specs: Vec::new(),
            lock_scope,
            prefetch: None,
            tips: "",
            since: "",
            syntax: "",
            summary: "",
            key_finder: None,
            flag_finder: None,
            secret_finder: None,
            channels: None,
            kept_flags: ClientFlags::empty(),
            replay_filter: None,
            id: 0,
            group: "",
            subcommands: Vec::new(),
            has_one_key: false,
        }
    }

    /// Declares a command that only has subcommands. They are declared as `name|subcommand`.
    pub fn container(name: &'static str) -> Command {
        Command::new(name, -2, |_, _, _| unreachable!("the arity demands a subcommand"), "")
    }

    /// Declares one key at `index`. `flags` lists Redis's key flags, such as `"RW access update"`.
    pub fn key(self, index: usize, flags: &str) -> Self {
        self.key_spec(
            BeginSearch::Index(index),
            FindKeys::Range { last: 0, step: 1, limit: 0 },
            flags,
        )
    }

    /// Declares every `step`th argument from `first` to `last` as a key. A negative `last` counts
    /// from the end.
    pub fn keys(self, first: usize, last: isize, step: usize, flags: &str) -> Self {
        self.key_spec(BeginSearch::Index(first), FindKeys::Range { last, step, limit: 0 }, flags)
    }

    /// Declares keys that follow a key count, which is at `index`.
    pub fn counted_keys(self, index: usize, step: usize, flags: &str) -> Self {
        self.key_spec(
            BeginSearch::Index(index),
            FindKeys::Counted { count_at: 0, first: 1, step },
            flags,
        )
    }

    pub fn key_spec(mut self, begin: BeginSearch, find: FindKeys, flags: &str) -> Self {
        if !matches!((begin, find), (BeginSearch::Index(_), FindKeys::Range { .. })) {
            self.flags |= Flags::MOVABLEKEYS;
        }
        self.key_specs.push(KeySpec { flags: parse_flags(flags.split_whitespace()), begin, find });
        self
    }

    /// Sets a `finder` for keys or key flags that key specs cannot express. It must report every
    /// key that the handler may use, even for invalid arguments.
    pub fn find_keys(self, finder: KeyFinder) -> Self {
        Command { key_finder: Some(finder), ..self }
    }

    /// Sets a `finder` for the flags that a script declares. Planning ignores those, so the handler
    /// checks them again.
    pub fn find_flags(self, finder: FlagFinder) -> Self {
        Command { flag_finder: Some(finder), ..self }
    }

    #[inline]
    pub fn get_flags(&self, shared: &ServerHandle, args: Args) -> Flags {
        self.flag_finder.map_or(self.flags, |finder| finder(shared, self.flags, args))
    }

    /// Adds flags that imply no ACL category.
    pub fn with_flags(self, flags: Flags) -> Self {
        Command { flags: self.flags | flags, ..self }
    }

    /// Overrides [`Flags::QUICK`], which otherwise follows Redis's `fast`. A command is quick if its
    /// work is proportional to its request and reply, not to a stored value or to its subscribers.
    pub fn quick(mut self, is_quick: bool) -> Self {
        self.flags.set(Flags::QUICK, is_quick);
        self
    }

    pub fn find_secrets(self, finder: SecretFinder) -> Self {
        Command { secret_finder: Some(finder), ..self }
    }

    /// Declares that the arguments at `indexes` name channels or patterns, as `target` says.
    pub fn channels(self, indexes: Range<usize>, target: Target) -> Self {
        Command { channels: Some((indexes, target)), ..self }
    }

    /// Declares that the command leaves the one-shot `kept_flags` set.
    pub fn keeps(self, kept_flags: ClientFlags) -> Self {
        Command { kept_flags, ..self }
    }

    /// Overrides [`Command::is_replayed`].
    pub fn replayed_if(self, filter: fn(Args) -> bool) -> Self {
        Command { replay_filter: Some(filter), ..self }
    }

    /// Returns whether loading a file executes this call. A file may hold any command, but loading it
    /// must not save, shut down or open a connection.
    pub fn is_replayed(&self, args: Args) -> bool {
        self.replay_filter.map_or(self.flags.intersects(Flags::HAS_EFFECTS), |filter| filter(args))
    }

    pub fn lock_scope(self, lock_scope: LockScope) -> Self {
        assert!(
            matches!(self.handler, AnyHandler::Routed(_))
                || matches!(lock_scope, LockScope::AllShards),
            "the handler of {} needs every shard",
            self.name
        );
        Command { lock_scope, ..self }
    }

    pub fn prefetch(self, prefetch: ValuePrefetch) -> Self {
        Command { prefetch: Some(prefetch), ..self }
    }

    pub fn tips(self, tips: &'static str) -> Self {
        Command { tips, ..self }
    }

    pub fn doc(self, since: &'static str, syntax: &'static str, summary: &'static str) -> Self {
        Command { since, syntax, summary, ..self }
    }

    #[inline]
    pub fn accepts_count(&self, count: usize) -> bool {
        if self.arity < 0 {
            count >= self.arity.unsigned_abs()
        } else {
            count == self.arity as usize
        }
    }

    /// Whether the result of a call with `arg_count` arguments depends on when it runs.
    #[inline]
    pub fn uses_clock(&self, arg_count: usize) -> bool {
        self.flags.intersects(Flags::USES_CLOCK | Flags::BLOCKING)
            || (self.flags.contains(Flags::OPTIONS_USE_CLOCK)
                && arg_count > self.arity.unsigned_abs())
    }

    /// Returns the first word of the name.
    #[inline]
    pub fn container_name(&self) -> &'static str {
        self.container_name
    }

    /// Calls `visit` with the index and flags of each key, and of each `not_key` argument that is
    /// routed as one.
    #[inline]
    pub fn for_each_key(&self, args: Args, mut visit: impl FnMut(usize, KeyFlags)) {
        if let Some(finder) = self.key_finder {
            return finder(args, &mut visit);
        }
        for spec in &self.key_specs {
            spec.visit_indexes(args).into_iter().flatten().for_each(|at| visit(at, spec.flags));
        }
    }
}

fn parse_flags<'a, F: bitflags::Flags>(words: impl IntoIterator<Item = &'a str>) -> F {
    words.into_iter().fold(F::empty(), |flags, word| {
        let flag = F::from_name(&word.to_ascii_uppercase());
        flags.union(flag.unwrap_or_else(|| panic!("a command declares the unknown flag {word}")))
    })
}
