//! The provided buffers that the kernel selects from for each receive, so that idle connections own
//! none.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering::Release};

use io_uring::types::BufRingEntry;
use io_uring::{IoUring, cqueue};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

pub const GROUP: u16 = 0;
const POOL_BYTES: usize = 1 << 20;
/// The buffer ring's entries come first in the mapping, and fill at most a page.
const RING_BYTES: usize = 4096;
/// `IOU_PBUF_RING_INC`, from Linux 6.12: receives take only as much of a buffer as they fill.
const INCREMENTAL: u16 = 2;

pub struct ProvidedBuffers {
    mapping: NonNull<u8>,
    count: u16,
    tail: u16,
    /// Indexed by buffer: the bytes that the kernel has filled.
    filled: Vec<usize>,
}

impl ProvidedBuffers {
    /// The result must outlive `ring`.
    pub fn register(ring: &IoUring) -> io::Result<ProvidedBuffers> {
        Self::register_as(ring, 16, INCREMENTAL).or_else(|_| Self::register_as(ring, 256, 0))
    }

    fn register_as(ring: &IoUring, count: u16, flags: u16) -> io::Result<ProvidedBuffers> {
        let (access, kind) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::POPULATE);
        // SAFETY: a new private mapping aliases nothing.
        let mapping =
            unsafe { mmap_anonymous(std::ptr::null_mut(), RING_BYTES + POOL_BYTES, access, kind) }?;
        let mapping = NonNull::new(mapping.cast()).expect("a mapping is not at zero");
        let mut buffers =
            ProvidedBuffers { mapping, count, tail: 0, filled: vec![0; count.into()] };
        // SAFETY: the entries are page-aligned, and stay mapped for as long as the ring lives.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                mapping.as_ptr() as u64,
                count,
                GROUP,
                flags,
            )
        }?;
        (0..count).for_each(|id| buffers.provide(id));
        Ok(buffers)
    }

    fn buffer_bytes(&self) -> usize {
        POOL_BYTES / usize::from(self.count)
    }

    fn address(&self, id: u16) -> *mut u8 {
        assert!(id < self.count);
        self.mapping.as_ptr().wrapping_add(RING_BYTES + usize::from(id) * self.buffer_bytes())
    }

    fn provide(&mut self, id: u16) {
        let entries = self.mapping.as_ptr().cast::<BufRingEntry>();
        self.filled[usize::from(id)] = 0;
        // SAFETY: the entry at the tail is ours until the tail moves past it, and the tail is an
        // aligned field that the kernel only reads.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.tail % self.count));
            entry.set_addr(self.address(id) as u64);
            entry.set_len(self.buffer_bytes() as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()).store(self.tail, Release);
        }
    }

    /// Passes the bytes of a receive's `completion`, if any, to `read`, and recycles their buffer.
    /// Every receive completion must be passed here, in order.
    pub fn consume(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        let Some(id) = cqueue::buffer_select(completion.flags()) else { return };
        let (start, len) = (self.filled[usize::from(id)], completion.result().max(0) as usize);
        assert!(start + len <= self.buffer_bytes());
        if len > 0 {
            // SAFETY: the range is inside the buffer, and the kernel is done with it.
            read(unsafe { std::slice::from_raw_parts(self.address(id).add(start), len) });
        }
        self.filled[usize::from(id)] += len;
        if !cqueue::buffer_more(completion.flags()) {
            self.provide(id);
        }
    }
}

impl Drop for ProvidedBuffers {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its ring has gone.
        let _ = unsafe { munmap(self.mapping.as_ptr().cast(), RING_BYTES + POOL_BYTES) };
    }
}
