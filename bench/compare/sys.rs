//! The few Linux calls that `std` lacks. Declared here so that the benchmark has no dependencies.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

type CpuMask = [u64; 16];

const RLIMIT_NOFILE: i32 = 7;
const EPOLL_CLOEXEC: i32 = 0x8_0000;
const EPOLL_CTL_ADD: i32 = 1;
const EPOLL_IN_OUT_EDGES: u32 = 0x1 | 0x4 | 1 << 31;

#[derive(Clone, Copy, Default)]
#[cfg_attr(target_arch = "x86_64", repr(C, packed))]
#[cfg_attr(not(target_arch = "x86_64"), repr(C))]
pub struct Event {
    flags: u32,
    pub token: u64,
}

// SAFETY: the signatures are those of 64-bit Linux, and each pointer is a reference to a value of
// the size that the call expects. Calls that take a length are left unsafe.
unsafe extern "C" {
    fn sched_getaffinity(pid: i32, size: usize, mask: &mut CpuMask) -> i32;
    fn sched_setaffinity(pid: i32, size: usize, mask: &CpuMask) -> i32;
    safe fn getrlimit(resource: i32, limits: &mut [u64; 2]) -> i32;
    safe fn setrlimit(resource: i32, limits: &[u64; 2]) -> i32;
    safe fn clock_getcpuclockid(pid: u32, clock: &mut i32) -> i32;
    safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    safe fn epoll_create1(flags: i32) -> i32;
    safe fn epoll_ctl(epoll: i32, operation: i32, fd: i32, event: &Event) -> i32;
    fn epoll_wait(epoll: i32, events: *mut Event, capacity: i32, timeout_ms: i32) -> i32;
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mut mask = CpuMask::default();
    // SAFETY: the size is the mask's own.
    check(unsafe { sched_getaffinity(0, size_of::<CpuMask>(), &mut mask) })?;
    Ok((0..mask.len() * 64).filter(|cpu| mask[cpu / 64] >> (cpu % 64) & 1 == 1).collect())
}

/// Pins this thread, and the processes that it starts from now on.
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    let mut mask = CpuMask::default();
    cpus.iter().for_each(|cpu| mask[cpu / 64] |= 1 << (cpu % 64));
    // SAFETY: the size is the mask's own.
    check(unsafe { sched_setaffinity(0, size_of::<CpuMask>(), &mask) }).map(drop)
}

pub fn raise_file_limit() -> io::Result<()> {
    let mut limits = [0; 2];
    check(getrlimit(RLIMIT_NOFILE, &mut limits))?;
    check(setrlimit(RLIMIT_NOFILE, &[limits[1]; 2])).map(drop)
}

/// The scheduler's run time (the first figure of `schedstat`), summed over all threads that a
/// process has or had, user and kernel time alike.
pub fn cpu_time_ns(pid: u32) -> io::Result<u64> {
    let (mut clock, mut time) = (0, [0; 2]);
    match clock_getcpuclockid(pid, &mut clock) {
        0 => check(clock_gettime(clock, &mut time)).map(|_| time[0] * 1_000_000_000 + time[1]),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// Edge-triggered readiness, for reading and writing.
pub struct Epoll(OwnedFd);

impl Epoll {
    pub fn new() -> io::Result<Epoll> {
        let fd = check(epoll_create1(EPOLL_CLOEXEC))?;
        // SAFETY: the descriptor is new, and no one else has it.
        Ok(Epoll(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn add(&self, socket: &impl AsRawFd, token: usize) -> io::Result<()> {
        let event = Event { flags: EPOLL_IN_OUT_EDGES, token: token as u64 };
        check(epoll_ctl(self.0.as_raw_fd(), EPOLL_CTL_ADD, socket.as_raw_fd(), &event)).map(drop)
    }

    pub fn wait<'a>(&self, events: &'a mut [Event], timeout_ms: i32) -> io::Result<&'a [Event]> {
        let (fd, capacity) = (self.0.as_raw_fd(), events.len() as i32);
        loop {
            // SAFETY: the kernel writes at most `capacity` events.
            match check(unsafe { epoll_wait(fd, events.as_mut_ptr(), capacity, timeout_ms) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => return Ok(&events[..count? as usize]),
            }
        }
    }
}
