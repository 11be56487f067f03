//! The script cache behind EVAL, EVALSHA and SCRIPT.
//!
//! Sources are shared. Each shard has a VM, used only by whoever holds that shard, which compiles a
//! script when it first runs it. So the locks here are never waited for.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};

use ahash::RandomState;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use hashbrown::HashTable;

use super::api::sha1_hex;
use super::flags::{Flags, script_flags};
use super::pool::Pool;
use super::proof::CallValidator;
use super::vm::{Compiled, Dialect, Options, Vm};
use crate::resp::{Error, Result};
use crate::util::background;

/// How many scripts that came by EVAL are kept. Those from SCRIPT LOAD all are.
const MAX_EVAL_SCRIPTS: usize = 500;

pub const NO_SCRIPT: Error = Error::new("NOSCRIPT No matching script. Please use EVAL.");

pub struct Script {
    pub sha: [u8; 40],
    source: Box<[u8]>,
    /// `None` without a `#!` line.
    pub flags: Option<Flags>,
    pub uses_declared_keys_only: bool,
    /// The cache's clock, which ticks only when a script is added: a hot script's cache line is
    /// then never written.
    last_used: AtomicU64,
}

#[derive(Clone, Copy)]
pub enum ScriptName<'a> {
    Sha(&'a [u8]),
    /// Found by a quick hash, so that EVAL need not compute a SHA1.
    Source(&'a [u8]),
}

/// Scripts by either name, each with a `T`.
struct Index<T> {
    hasher: RandomState,
    by_sha: HashTable<(Arc<Script>, T)>,
    by_source: HashTable<(Arc<Script>, T)>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Index { hasher: RandomState::new(), by_sha: HashTable::new(), by_source: HashTable::new() }
    }
}

/// Of the first digits, in either case.
fn sha_hash(hasher: &RandomState, sha: &[u8]) -> u64 {
    let prefix = sha.first_chunk().map_or(0, |&prefix| u128::from_ne_bytes(prefix));
    hasher.hash_one(prefix | u128::from_ne_bytes([0x20; 16]))
}

impl<T: Copy> Index<T> {
    #[inline]
    fn find(&self, name: ScriptName) -> Option<&(Arc<Script>, T)> {
        match name {
            ScriptName::Sha(sha) => self.by_sha.find(sha_hash(&self.hasher, sha), |(script, _)| {
                script.sha == sha || script.sha.eq_ignore_ascii_case(sha)
            }),
            ScriptName::Source(source) => self
                .by_source
                .find(self.hasher.hash_one(source), |(script, _)| *script.source == *source),
        }
    }

    fn insert(&mut self, script: Arc<Script>, value: T) {
        let by_sha = |(script, _): &(Arc<Script>, T)| sha_hash(&self.hasher, &script.sha);
        let by_source = |(script, _): &(Arc<Script>, T)| self.hasher.hash_one(&*script.source);
        let entry = (script, value);
        self.by_sha.insert_unique(by_sha(&entry), entry.clone(), by_sha);
        self.by_source.insert_unique(by_source(&entry), entry, by_source);
    }

    fn remove(&mut self, script: &Script) -> Option<T> {
        let is_it = |(other, _): &(Arc<Script>, T)| other.sha == script.sha;
        self.by_source.find_entry(self.hasher.hash_one(&*script.source), is_it).ok()?.remove();
        let ((_, value), _) =
            self.by_sha.find_entry(sha_hash(&self.hasher, &script.sha), is_it).ok()?.remove();
        Some(value)
    }
}

#[derive(Default)]
struct Cache {
    index: Index<()>,
    evictable: Vec<Arc<Script>>,
    bytes: usize,
}

fn footprint(script: &Script) -> usize {
    size_of::<Script>() + script.source.len() + 2 * size_of::<usize>()
}

pub struct Scripts {
    cache: ShardedLock<Cache>,
    vms: Pool<Index<Compiled>>,
    clock: AtomicU64,
    pub evicted: AtomicUsize,
}

/// Who is asking for a script.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    /// A shard that the caller holds. If the script is not in the cache, it holds them all.
    pub shard: usize,
    pub validator: CallValidator<'a>,
}

impl Scripts {
    pub fn new(shard_count: usize, options: Options) -> Self {
        let vms = Pool::new(shard_count, Dialect::Eval, options);
        Scripts {
            cache: ShardedLock::default(),
            vms,
            clock: AtomicU64::new(0),
            evicted: AtomicUsize::new(0),
        }
    }

    fn read(&self) -> ShardedLockReadGuard<'_, Cache> {
        self.cache.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> ShardedLockWriteGuard<'_, Cache> {
        self.cache.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads a cached script. Needs no shard.
    #[inline]
    pub fn inspect<T>(&self, name: ScriptName, read: impl FnOnce(&Script) -> T) -> Option<T> {
        self.read().index.find(name).map(|(script, ())| read(script))
    }

    /// Lends a script, compiled, and the VM that it is in. A new source joins the cache.
    #[inline]
    pub fn with_script<T>(
        &self,
        name: ScriptName,
        holder: Holder,
        work: impl FnOnce(&Script, &mut Vm, Compiled) -> T,
    ) -> Result<T> {
        self.vms.with(holder.shard, |vm, index| {
            loop {
                if let Some((script, compiled)) = index.find(name) {
                    let now = self.clock.load(Relaxed);
                    if script.last_used.load(Relaxed) != now {
                        script.last_used.store(now, Relaxed);
                    }
                    return Ok(work(script, vm, *compiled));
                }
                self.compile(name, holder, true, vm, index)?;
            }
        })
    }

    /// SCRIPT LOAD.
    pub fn load(&self, source: &[u8], holder: Holder) -> Result<[u8; 40]> {
        let name = ScriptName::Source(source);
        self.inspect(name, |script| Ok(script.sha)).unwrap_or_else(|| {
            self.vms.with(holder.shard, |vm, index| self.compile(name, holder, false, vm, index))
        })
    }

    #[cold]
    fn compile(
        &self,
        name: ScriptName,
        holder: Holder,
        is_evictable: bool,
        vm: &mut Vm,
        index: &mut Index<Compiled>,
    ) -> Result<[u8; 40]> {
        let cached = self.read().index.find(name).map(|(script, ())| Arc::clone(script));
        let (script, compiled) = match (cached, name) {
            (Some(script), _) => (Arc::clone(&script), vm.compile_script(&script.source)?),
            (None, ScriptName::Sha(_)) => return Err(NO_SCRIPT),
            (None, ScriptName::Source(source)) => {
                let (flags, compiled) = (script_flags(source)?, vm.compile_script(source)?);
                if is_evictable {
                    self.make_room(holder.shard, vm, index);
                }
                let uses_declared_keys_only =
                    vm.uses_declared_keys_only(compiled, false, holder.validator);
                let last_used = AtomicU64::new(0);
                let script = Script {
                    sha: sha1_hex(source),
                    source: source.into(),
                    flags,
                    uses_declared_keys_only,
                    last_used,
                };
                (self.add(script, is_evictable), compiled)
            }
        };
        let sha = script.sha;
        index.insert(script, compiled);
        Ok(sha)
    }

    fn add(&self, script: Script, is_evictable: bool) -> Arc<Script> {
        let mut cache = self.write();
        self.clock.fetch_add(1, Relaxed);
        let script = Arc::new(script);
        cache.bytes += footprint(&script);
        cache.evictable.extend(is_evictable.then(|| Arc::clone(&script)));
        cache.index.insert(Arc::clone(&script), ());
        script
    }

    /// Evicts the scripts that were used longest ago, from every VM.
    fn make_room(&self, own_shard: usize, own_vm: &mut Vm, own_index: &mut Index<Compiled>) {
        let mut cache = self.write();
        while cache.evictable.len() >= MAX_EVAL_SCRIPTS {
            let age = |&at: &usize| cache.evictable[at].last_used.load(Relaxed);
            let oldest = (0..cache.evictable.len()).min_by_key(age).unwrap_or_default();
            let script = cache.evictable.remove(oldest);
            cache.index.remove(&script);
            cache.bytes -= footprint(&script);
            let forget = |vm: &mut Vm, index: &mut Index<Compiled>| {
                index.remove(&script).into_iter().for_each(|compiled| vm.release(compiled));
            };
            forget(own_vm, own_index);
            self.vms.for_each_but(own_shard, forget);
            self.evicted.fetch_add(1, Relaxed);
        }
    }

    /// The caller holds every shard.
    pub fn flush(&self) {
        let garbage = (std::mem::take(&mut *self.write()), self.vms.take_all());
        background::run(move || drop(garbage));
    }

    pub fn count(&self) -> usize {
        self.read().index.by_sha.len()
    }

    pub fn source_bytes(&self) -> usize {
        self.read().bytes
    }

    pub fn vm_bytes(&self) -> usize {
        self.vms.used_bytes()
    }
}
