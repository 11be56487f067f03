//! A VM for each shard, made when first needed, with a record `T` of what it has compiled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::libraries::json::SharedSettings;
use super::vm::{Dialect, Options, Vm};

#[derive(Default)]
struct Slot<T> {
    vm: Mutex<Option<(Vm, T)>>,
    /// Readable while a script runs.
    used_bytes: AtomicUsize,
}

pub struct Pool<T> {
    slots: Box<[CachePadded<Slot<T>>]>,
    dialect: Dialect,
    options: Options,
    shared_json: Arc<SharedSettings>,
}

impl<T: Default> Pool<T> {
    pub fn new(shard_count: usize, dialect: Dialect, options: Options) -> Self {
        Pool {
            slots: (0..shard_count).map(|_| CachePadded::default()).collect(),
            dialect,
            options,
            shared_json: Arc::default(),
        }
    }

    #[inline]
    pub fn with<R>(&self, shard: usize, work: impl FnOnce(&mut Vm, &mut T) -> R) -> R {
        let slot = &self.slots[shard];
        let mut held = slot.vm.lock();
        let (vm, record) = held.get_or_insert_with(|| {
            (Vm::new(self.dialect, self.options, Arc::clone(&self.shared_json)), T::default())
        });
        let result = work(vm, record);
        slot.used_bytes.store(vm.used_bytes(), Relaxed);
        result
    }

    /// Visits the VMs that exist. The caller holds every shard.
    pub fn for_each_but(&self, skipped: usize, work: impl Fn(&mut Vm, &mut T)) {
        for (_, slot) in self.slots.iter().enumerate().filter(|&(shard, _)| shard != skipped) {
            if let Some((vm, record)) = &mut *slot.vm.lock() {
                work(vm, record);
            }
        }
    }

    /// The caller holds every shard.
    pub fn take_all(&self) -> Vec<(Vm, T)> {
        self.shared_json.reset();
        self.slots.iter().for_each(|slot| slot.used_bytes.store(0, Relaxed));
        self.slots.iter().filter_map(|slot| slot.vm.lock().take()).collect()
    }

    pub fn used_bytes(&self) -> usize {
        self.slots.iter().map(|slot| slot.used_bytes.load(Relaxed)).sum()
    }
}
