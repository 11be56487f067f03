//! The allocator, and the one count of bytes in use that `maxmemory` is held against.
//!
//! Each thread adds up its own allocations and passes the sum on only now and then, so that
//! counting shares no cache line. Memory that is mapped by other means is charged by its owner.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use tikv_jemalloc_ctl::{epoch, raw, stats};
use tikv_jemallocator::Jemalloc;

use super::memory::size_class;

/// How far a thread's own sum may stray from zero.
const MAX_UNREPORTED_BYTES: usize = 32 << 10;
const MAX_SETTLED_BYTES: usize = 1 << 10;
/// From here on jemalloc hands out whole pages. It is built not to add one for padding.
const MIN_PAGED_BYTES: usize = 16 << 10;
/// Freed pages go back to the kernel over this time. jemalloc's own default is ten seconds.
const DECAY_MS: isize = 250;

static USED_BYTES: AtomicIsize = AtomicIsize::new(0);
static EXEMPT_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static UNREPORTED_BYTES: Cell<isize> = const { Cell::new(0) };
    /// Called whenever this thread has allocated or freed a little. It must do neither itself.
    pub static ON_REPORT: Cell<Option<fn()>> = const { Cell::new(None) };
}

pub struct Allocator;

/// What an allocation of `bytes` counts as.
#[inline]
pub fn cost(bytes: usize) -> isize {
    (if bytes < MIN_PAGED_BYTES { size_class(bytes) } else { (bytes + 4095) & !4095 }) as isize
}

/// Whether an allocation of `bytes` can lie in a page with others.
pub fn shares_pages(bytes: usize) -> bool {
    bytes < MIN_PAGED_BYTES && !size_class(bytes).is_multiple_of(4096)
}

// SAFETY: every call is passed to jemalloc as it came.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(cost(layout.size()));
        // SAFETY: the caller's promises are jemalloc's demands.
        unsafe { Jemalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(cost(layout.size()));
        // SAFETY: as above.
        unsafe { Jemalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        charge(cost(new_size) - cost(layout.size()));
        // SAFETY: as above.
        unsafe { Jemalloc.realloc(pointer, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        charge(-cost(layout.size()));
        // SAFETY: as above.
        unsafe { Jemalloc.dealloc(pointer, layout) }
    }
}

#[inline]
pub fn charge(bytes: isize) {
    let sum = UNREPORTED_BYTES.get() + bytes;
    UNREPORTED_BYTES.set(sum);
    if sum.unsigned_abs() > MAX_UNREPORTED_BYTES {
        report();
    }
}

/// Passes this thread's sum on.
pub fn report() {
    USED_BYTES.fetch_add(UNREPORTED_BYTES.take(), Relaxed);
    ON_REPORT.get().inspect(|notice| notice());
}

/// The same before a sleep, unless the sum is too small to be worth a shared write.
#[inline]
pub fn flush_counter() {
    if UNREPORTED_BYTES.get().unsigned_abs() > MAX_SETTLED_BYTES {
        report();
    }
}

/// Exact for this thread, and for others up to when they last reported.
#[inline]
pub fn used_bytes() -> usize {
    (USED_BYTES.load(Relaxed) + UNREPORTED_BYTES.get()).max(0) as usize
}

/// While it lives, this many bytes do not count against `maxmemory`. It is for bounded buffers that
/// come and go, such as a snapshot's: each would otherwise evict its size in keys.
pub struct Exemption(usize);

impl Exemption {
    pub fn of(bytes: usize) -> Exemption {
        EXEMPT_BYTES.fetch_add(bytes, Relaxed);
        Exemption(bytes)
    }

    #[inline]
    pub fn total_bytes() -> usize {
        EXEMPT_BYTES.load(Relaxed)
    }
}

impl Drop for Exemption {
    fn drop(&mut self) {
        // What it covered has been freed by now, and must be seen to be.
        report();
        EXEMPT_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// Has jemalloc return freed pages promptly, from a thread of its own. Call it after any fork, and
/// before other threads have made arenas.
pub fn start_returning_pages() -> tikv_jemalloc_ctl::Result<()> {
    // SAFETY: both settings are of type `ssize_t`. The first is for arenas yet to be made.
    unsafe {
        raw::write(b"arenas.dirty_decay_ms\0", DECAY_MS)?;
        raw::write(b"arena.0.dirty_decay_ms\0", DECAY_MS)?;
    }
    tikv_jemalloc_ctl::max_background_threads::write(1)?;
    tikv_jemalloc_ctl::background_thread::write(true)
}

/// Returns all freed pages to the kernel now. It may take milliseconds, and allocates nothing.
pub fn purge() {
    // 4096 stands for all arenas.
    let name = c"arena.4096.purge";
    let (nothing, no_length) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: the name ends in a zero byte, and this control reads and writes no value.
    unsafe { tikv_jemalloc_sys::mallctl(name.as_ptr(), nothing, no_length, nothing, 0) };
}

/// Runs `work` with what it frees going straight back to its page, and not to the next allocation.
pub fn without_thread_cache<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the setting is a `bool`. If it is refused, the work only does less good.
    let enable = |is_on: bool| _ = unsafe { raw::write(b"thread.tcache.enabled\0", is_on) };
    enable(false);
    let result = work();
    enable(true);
    result
}

/// jemalloc's own account.
pub struct Heap {
    pub allocated_bytes: usize,
    /// In pages that hold anything.
    pub active_bytes: usize,
    pub resident_bytes: usize,
}

pub fn heap() -> Heap {
    epoch::advance()
        .and_then(|_| {
            Ok(Heap {
                allocated_bytes: stats::allocated::read()?,
                active_bytes: stats::active::read()?,
                resident_bytes: stats::resident::read()?,
            })
        })
        .expect("jemalloc is built with statistics")
}

/// jemalloc's own report, for people.
pub fn describe_heap() -> Vec<u8> {
    unsafe extern "C" fn append(text: *mut c_void, piece: *const c_char) {
        // SAFETY: jemalloc passes back the pointer below, with a C string.
        unsafe { (*text.cast::<Vec<u8>>()).extend(CStr::from_ptr(piece).to_bytes()) }
    }
    let mut text = Vec::new();
    // SAFETY: the callback is used only during the call, and a null means the default options.
    unsafe {
        tikv_jemalloc_sys::malloc_stats_print(
            Some(append),
            (&raw mut text).cast(),
            std::ptr::null(),
        )
    };
    text
}

/// The process's resident bytes, and those of them that are not mapped files.
pub fn resident_bytes() -> (usize, usize) {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let bytes = |field| {
        text.split(' ').nth(field).and_then(|pages| pages.parse().ok()).unwrap_or(0usize)
            * rustix::param::page_size()
    };
    (bytes(1), bytes(1) - bytes(2))
}
