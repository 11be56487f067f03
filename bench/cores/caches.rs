//! Stand-ins for the ring's atomics that count what the cores' caches would have to do.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::convert::Infallible;
pub use std::sync::atomic::Ordering;

/// For a line to come from another core.
const TRANSFER_NANOS: u64 = 80;
const ATOMIC_NANOS: u64 = 5;

#[derive(Default)]
pub struct Caches {
    /// The core that is running, and its clock.
    pub core: usize,
    pub now_nanos: u64,
    pub atomics: u64,
    pub transfers: u64,
    lines: HashMap<usize, Line>,
}

#[derive(Default)]
struct Line {
    holders: u64,
    /// Writers take turns.
    free_at_nanos: u64,
}

thread_local! {
    pub static CACHES: RefCell<Caches> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// A locked instruction.
    Atomic,
}

/// Has the running core use the line that holds `value`.
pub fn touch<T>(value: &T, access: Access) {
    CACHES.with_borrow_mut(|caches| {
        let line = caches.lines.entry(std::ptr::from_ref(value).addr() / 64).or_default();
        let core = 1 << caches.core;
        let holders = if access == Access::Read { line.holders | core } else { core };
        if std::mem::replace(&mut line.holders, holders) != holders {
            caches.transfers += 1;
            caches.now_nanos += TRANSFER_NANOS;
            if access != Access::Read {
                line.free_at_nanos = caches.now_nanos.max(line.free_at_nanos + TRANSFER_NANOS);
                caches.now_nanos = line.free_at_nanos;
            }
        }
        caches.atomics += u64::from(access == Access::Atomic);
        caches.now_nanos += if access == Access::Atomic { ATOMIC_NANOS } else { 1 };
    });
}

pub struct Atomic<T>(Cell<T>);
pub type AtomicU64 = Atomic<u64>;
pub type AtomicPtr<T> = Atomic<*mut T>;

impl<T: Copy> Atomic<T> {
    pub fn new(value: T) -> Self {
        Atomic(Cell::new(value))
    }

    pub fn load(&self, _: Ordering) -> T {
        touch(self, Access::Read);
        self.0.get()
    }

    pub fn store(&self, value: T, ordering: Ordering) {
        touch(self, if ordering == Ordering::SeqCst { Access::Atomic } else { Access::Write });
        self.0.set(value);
    }

    fn update(&self, change: impl FnOnce(T) -> T) -> T {
        touch(self, Access::Atomic);
        self.0.replace(change(self.0.get()))
    }
}

impl AtomicU64 {
    pub fn fetch_max(&self, value: u64, _: Ordering) -> u64 {
        self.update(|old| old.max(value))
    }

    pub fn fetch_or(&self, value: u64, _: Ordering) -> u64 {
        self.update(|old| old | value)
    }

    pub fn fetch_and(&self, value: u64, _: Ordering) -> u64 {
        self.update(|old| old & value)
    }
}

pub struct Mutex<T>(RefCell<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Mutex(RefCell::new(value))
    }

    pub fn lock(&self) -> Result<RefMut<'_, T>, Infallible> {
        // To lock it and to unlock it.
        (0..2).for_each(|_| touch(self, Access::Atomic));
        Ok(self.0.borrow_mut())
    }
}
