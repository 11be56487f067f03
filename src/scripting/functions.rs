//! The function libraries behind FUNCTION and FCALL. Whoever changes them holds every shard.
//!
//! A library is loaded into the *home* VM, and its functions run there, so that state in upvalues
//! behaves as on one thread. Only a confined function, which has no state, runs in the VM of its
//! keys' shard, which then loads its own copy of the library.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use smallvec::SmallVec;

use super::flags::{Flags, library_name};
use super::pool::Pool;
use super::proof::CallValidator;
use super::register::Loading;
use super::vm::{Compiled, Dialect, Options, Vm};
use crate::resp::{Error, Result};
use crate::util::background;

const HOME_SHARD: usize = 0;
pub const LOAD_TIMEOUT: Duration = Duration::from_millis(500);
const NO_FUNCTION: Error = Error::new("ERR Function not found");

pub struct Library {
    pub name: String,
    pub source: Arc<[u8]>,
    /// In the order that `Vm::load_library` gives them.
    pub functions: Vec<Function>,
}

pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub uses_declared_keys_only: bool,
}

impl Function {
    fn key(&self) -> Box<[u8]> {
        self.name.to_ascii_lowercase().into_bytes().into()
    }
}

impl Library {
    fn footprint(&self) -> usize {
        let function = |f: &Function| {
            size_of::<Function>() + 2 * f.name.len() + f.description.as_ref().map_or(0, Vec::len)
        };
        size_of::<Library>()
            + self.source.len()
            + self.functions.iter().map(function).sum::<usize>()
    }
}

/// What to do about libraries that are there already.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Refuse one of the same name.
    Append,
    Replace,
    /// Delete them all.
    Flush,
}

#[derive(Default)]
struct Catalog {
    libraries: BTreeMap<String, Arc<Library>>,
    /// By name in lower case: the library, and the place in it.
    functions: AHashMap<Box<[u8]>, (Arc<Library>, usize)>,
    bytes: usize,
}

impl Catalog {
    #[inline]
    fn find(&self, name: &[u8]) -> Option<&(Arc<Library>, usize)> {
        let mut key = SmallVec::<[u8; 64]>::from_slice(name);
        key.make_ascii_lowercase();
        self.functions.get(&key[..])
    }

    fn insert(&mut self, library: Arc<Library>) {
        let places = library.functions.iter().enumerate();
        self.functions
            .extend(places.map(|(at, function)| (function.key(), (Arc::clone(&library), at))));
        self.bytes += library.footprint();
        self.libraries.insert(library.name.clone(), library);
    }

    fn remove(&mut self, name: &str) -> Option<Arc<Library>> {
        let library = self.libraries.remove(name)?;
        for function in &library.functions {
            self.functions.remove(&function.key());
        }
        self.bytes -= library.footprint();
        Some(library)
    }

    /// Refuses a function whose name is taken by a library that `is_leaving` does not excuse.
    fn check_names(&self, library: &Library, is_leaving: impl Fn(&str) -> bool) -> Result<()> {
        let is_taken = |function: &&Function| {
            self.find(function.name.as_bytes()).is_some_and(|(owner, _)| !is_leaving(&owner.name))
        };
        let taken = library.functions.iter().find(is_taken);
        taken.map_or(Ok(()), |function| {
            Err(format!("ERR Function {} already exists", function.name).into())
        })
    }
}

/// The libraries in one VM, by their address, which the `Arc` keeps from being reused.
type Loaded = AHashMap<usize, (Arc<Library>, Vec<Compiled>)>;

fn address(library: &Arc<Library>) -> usize {
    Arc::as_ptr(library).addr()
}

pub struct Functions {
    catalog: ShardedLock<Catalog>,
    vms: Pool<Loaded>,
}

impl Functions {
    pub fn new(shard_count: usize, options: Options) -> Self {
        Functions {
            catalog: ShardedLock::default(),
            vms: Pool::new(shard_count, Dialect::Functions, options),
        }
    }

    fn read(&self) -> ShardedLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> ShardedLockWriteGuard<'_, Catalog> {
        self.catalog.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads a function's description. Needs no shard.
    #[inline]
    pub fn inspect<T>(&self, name: &[u8], read: impl FnOnce(&Function) -> T) -> Option<T> {
        self.read().find(name).map(|(library, at)| read(&library.functions[*at]))
    }

    /// Lends a function and a VM to run it in. The caller holds `shard`, and every other unless the
    /// function is confined.
    #[inline]
    pub fn with_function<T>(
        &self,
        name: &[u8],
        shard: usize,
        work: impl FnOnce(&Function, &mut Vm, Compiled) -> T,
    ) -> Result<T> {
        let catalog = self.read();
        let (library, at) = catalog.find(name).ok_or(NO_FUNCTION)?;
        let function = &library.functions[*at];
        self.vms.with(
            if function.uses_declared_keys_only { shard } else { HOME_SHARD },
            |vm, loaded| {
                let compiled = match loaded.get(&address(library)) {
                    Some((_, callbacks)) => callbacks[*at],
                    None => load_copy(library, vm, loaded)?[*at],
                };
                Ok(work(function, vm, compiled))
            },
        )
    }

    pub fn has_library(&self, name: &str) -> bool {
        self.read().libraries.contains_key(name)
    }

    /// Adds all of these libraries, or none.
    pub fn restore(
        &self,
        sources: &[impl AsRef<[u8]>],
        policy: Policy,
        timeout: Option<Duration>,
        validator: CallValidator,
    ) -> Result<()> {
        let mut staged = Catalog::default();
        let outcome = sources
            .iter()
            .try_for_each(|source| self.stage(source.as_ref(), &mut staged, timeout, validator))
            .and_then(|()| self.check_against_catalog(&staged, policy));
        if outcome.is_err() {
            staged.libraries.values().for_each(|library| self.unload(library));
            return outcome;
        }
        let mut catalog = self.write();
        let leaving = if policy == Policy::Flush { &*catalog } else { &staged };
        for name in leaving.libraries.keys().cloned().collect::<Vec<_>>() {
            catalog.remove(&name).inspect(|library| self.unload(library));
        }
        staged.libraries.into_values().for_each(|library| catalog.insert(library));
        Ok(())
    }

    /// Runs a library in the home VM, and enters it in `staged`.
    fn stage(
        &self,
        source: &[u8],
        staged: &mut Catalog,
        timeout: Option<Duration>,
        validator: CallValidator,
    ) -> Result<()> {
        let name = library_name(source)?;
        if staged.libraries.contains_key(&name) {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        let library = self.vms.with(HOME_SHARD, |vm, loaded| -> Result<_> {
            let deadline = timeout.map(|timeout| Instant::now() + timeout);
            let loading = Loading { deadline, is_repeat: false, functions: BTreeMap::new() };
            let (registered, has_variables) = vm.load_library(source, loading)?;
            let callbacks = registered.iter().map(|function| Compiled(function.callback)).collect();
            let functions = registered.into_iter().map(|function| Function {
                uses_declared_keys_only: vm.uses_declared_keys_only(
                    Compiled(function.callback),
                    has_variables,
                    validator,
                ),
                name: function.name,
                description: function.description,
                flags: function.flags,
            });
            let library =
                Arc::new(Library { name, source: source.into(), functions: functions.collect() });
            loaded.insert(address(&library), (Arc::clone(&library), callbacks));
            Ok(library)
        })?;
        let fits = match library.functions.len() {
            0 => Err(Error::new("ERR No functions registered")),
            _ => staged.check_names(&library, |_| false),
        };
        staged.insert(library);
        fits
    }

    fn check_against_catalog(&self, staged: &Catalog, policy: Policy) -> Result<()> {
        let catalog = self.read();
        let repeated = staged.libraries.keys().find(|name| catalog.libraries.contains_key(*name));
        if let (Policy::Append, Some(name)) = (policy, repeated) {
            return Err(format!("ERR Library {name} already exists").into());
        }
        let is_leaving =
            |name: &str| policy == Policy::Flush || staged.libraries.contains_key(name);
        staged.libraries.values().try_for_each(|library| catalog.check_names(library, is_leaving))
    }

    fn unload(&self, library: &Arc<Library>) {
        let forget = |vm: &mut Vm, loaded: &mut Loaded| {
            let callbacks = loaded.remove(&address(library)).into_iter().flat_map(|(_, all)| all);
            callbacks.for_each(|compiled| vm.release(compiled));
        };
        self.vms.with(HOME_SHARD, forget);
        self.vms.for_each_but(HOME_SHARD, forget);
    }

    pub fn delete(&self, name: &[u8]) -> Result<()> {
        let library = str::from_utf8(name).ok().and_then(|name| self.write().remove(name));
        library.map(|library| self.unload(&library)).ok_or(Error::new("ERR Library not found"))
    }

    pub fn flush(&self) {
        let garbage = (std::mem::take(&mut *self.write()), self.vms.take_all());
        background::run(move || drop(garbage));
    }

    /// In order of name.
    pub fn libraries(&self) -> Vec<Arc<Library>> {
        self.read().libraries.values().cloned().collect()
    }

    /// How many libraries, and how many functions.
    pub fn counts(&self) -> (usize, usize) {
        let catalog = self.read();
        (catalog.libraries.len(), catalog.functions.len())
    }

    pub fn source_bytes(&self) -> usize {
        self.read().bytes
    }

    pub fn vm_bytes(&self) -> usize {
        self.vms.used_bytes()
    }
}

/// A top level can read nothing that varies, so it registers the same functions every time.
#[cold]
fn load_copy<'a>(
    library: &Arc<Library>,
    vm: &mut Vm,
    loaded: &'a mut Loaded,
) -> Result<&'a [Compiled]> {
    let loading = Loading { deadline: None, is_repeat: true, functions: BTreeMap::new() };
    let (registered, _) = vm.load_library(&library.source, loading)?;
    let callbacks = registered.iter().map(|function| Compiled(function.callback)).collect();
    Ok(&loaded.entry(address(library)).or_insert((Arc::clone(library), callbacks)).1)
}
