//! An in-memory disk with the worst behaviour that the [`Disk`] contract allows.
//!
//! At a power loss, each unsynced directory change and each unsynced sector survives or is lost
//! independently. Any call can be made to fail; a failed write is partial, and a failed sync drops
//! its dirty data, as Linux does.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, File};

/// Far smaller than a real sector, so that short records are torn too.
const SECTOR_BYTES: usize = 32;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

struct State {
    rng: fastrand::Rng,
    boot_id: u64,
    failure_percent: u32,
    calls_left: u64,
    files: Vec<Content>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
}

/// A directory change, which is applied atomically.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

#[derive(Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

struct Handle(SimulatedDisk, usize);

fn overwrite(content: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    content.resize(content.len().max(offset + bytes.len()), 0);
    content[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        self.removed.as_ref().map(|name| names.remove(name));
        names.extend(self.added.clone());
    }
}

impl State {
    fn call(&mut self) -> io::Result<()> {
        self.calls_left = self.calls_left.saturating_sub(1);
        if self.calls_left == 0 || self.rng.u32(..100) < self.failure_percent {
            return Err(io::Error::other("simulated failure"));
        }
        Ok(())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, removed: Option<&str>, added: Option<(&str, usize)>) {
        let added = added.map(|(name, file)| (name.to_owned(), file));
        let change = NameChange { removed: removed.map(str::to_owned), added };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    /// Persists each unsynced sector of `file` with a probability of `percent`, and drops the
    /// others.
    fn write_back(&mut self, file: usize, percent: u32) {
        let content = &mut self.files[file];
        for (offset, sector) in content.unsynced.drain(..) {
            if self.rng.u32(..100) < percent {
                overwrite(&mut content.durable, offset, &sector);
            }
        }
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        SimulatedDisk(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            boot_id: 1,
            failure_percent: 0,
            calls_left: u64::MAX,
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
        })))
    }

    /// Fails `percent` of calls, and every call from number `calls` on.
    pub fn set_failures(&self, percent: u32, calls: u64) {
        let mut state = self.0.lock();
        (state.failure_percent, state.calls_left) = (percent, calls);
    }

    pub fn simulate_power_loss(&self) {
        let state = &mut *self.0.lock();
        for change in std::mem::take(&mut state.unsynced_names) {
            if state.rng.bool() {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        for file in 0..state.files.len() {
            let percent = [0, 50, 95, 100][state.rng.usize(..4)];
            state.write_back(file, percent);
            state.files[file].cached = state.files[file].durable.clone();
        }
        state.boot_id += 1;
    }

    /// Applies `change` to the file `name`, as corruption would.
    pub fn modify_file(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.0.lock();
        let file = state.names[name];
        let content = &mut state.files[file];
        change(&mut content.cached);
        content.durable = content.cached.clone();
        content.unsynced.clear();
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.call().map(|()| state)
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.call()?;
        let file = state.files.len();
        state.files.push(Content::default());
        state.change_names(None, Some((name, file)));
        Ok(Arc::new(Handle(self.clone(), file)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Handle(self.clone(), self.call()?.find(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.call()?;
        state.find(from).map(|file| state.change_names(Some(from), Some((to, file))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.call()?;
        state.find(name).map(|_| state.change_names(Some(name), None))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.call()?.names.keys().cloned().collect())
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut state = self.call()?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }

    fn boot_id(&self) -> u64 {
        self.0.lock().boot_id
    }

    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }
}

impl File for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let state = self.0.call()?;
        let mut rest = state.files[self.1].cached.get(offset as usize..).unwrap_or_default();
        io::Read::read(&mut rest, buffer)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let result = state.call();
        let len = if result.is_ok() { bytes.len() } else { state.rng.usize(..=bytes.len()) };
        let content = &mut state.files[self.1];
        for (index, sector) in bytes[..len].chunks(SECTOR_BYTES).enumerate() {
            let offset = offset as usize + index * SECTOR_BYTES;
            overwrite(&mut content.cached, offset, sector);
            content.unsynced.push((offset, sector.to_vec()));
        }
        result
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.call()?.files[self.1].cached.len() as u64)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let result = state.call();
        // A process that has been killed makes no call at all.
        if state.calls_left > 0 {
            state.write_back(self.1, if result.is_ok() { 100 } else { 50 });
        }
        result
    }
}
