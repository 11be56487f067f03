//! The few libc calls that neither std nor rustix wraps.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, mem};

use crate::config::SyslogFacility;

static MAIN_THREAD_CPU_SECONDS: parking_lot::Mutex<[f64; 2]> = parking_lot::Mutex::new([0.0; 2]);

/// Forks, lets the parent exit, and leaves the terminal. Other threads do not survive it.
pub(super) fn daemonize() -> io::Result<()> {
    // SAFETY: it takes no pointers, and the process has one thread when it starts.
    match unsafe { libc::daemon(1, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Says whether the calling thread, on waking, is to wait for whoever has its core to finish their
/// turn. A thread that the operator has given another policy keeps it.
pub fn set_batch_mode(is_batch_mode: bool) {
    let policy = if is_batch_mode { libc::SCHED_BATCH } else { libc::SCHED_OTHER };
    // SAFETY: zeroes are a valid `sched_param`, and the one that both policies demand.
    unsafe {
        if matches!(libc::sched_getscheduler(0), libc::SCHED_OTHER | libc::SCHED_BATCH) {
            libc::sched_setscheduler(0, policy, &mem::zeroed());
        }
    }
}

/// Like `02 Jan 2027 14:09:35.173`.
pub(super) fn local_time() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut text = [0u8; 32];
    // SAFETY: zeroes are a valid `tm`, every pointer is to a live local, and `strftime` is given
    // the buffer's true length.
    let len = unsafe {
        let mut time = mem::zeroed();
        libc::localtime_r(&(now.as_secs() as _), &mut time);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%d %b %Y %T".as_ptr(), &time)
    };
    format!("{}.{:03}", String::from_utf8_lossy(&text[..len]), now.subsec_millis())
}

pub(super) fn open_syslog(ident: &str, facility: SyslogFacility) -> io::Result<()> {
    let facility = match facility as c_int {
        0 => libc::LOG_USER,
        local => libc::LOG_LOCAL0 + (local - 1) * (libc::LOG_LOCAL1 - libc::LOG_LOCAL0),
    };
    let ident = CString::new(ident)?.into_raw();
    // SAFETY: libc keeps `ident`, which is never freed.
    unsafe { libc::openlog(ident, libc::LOG_PID | libc::LOG_NDELAY, facility) };
    Ok(())
}

pub(super) fn syslog(priority: c_int, message: &str) {
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the format takes exactly this one C string.
    unsafe { libc::syslog(priority, c"%s".as_ptr(), message.as_ptr()) };
}

/// Sets the locale by which [`collate`] and Lua compare strings. An empty `name` takes it from the
/// environment. Returns false if there is no such locale. No thread may be comparing meanwhile.
pub fn set_collation_locale(name: &str) -> bool {
    // SAFETY: the name is a C string, and the caller excludes concurrent uses of the locale.
    CString::new(name)
        .is_ok_and(|name| !unsafe { libc::setlocale(libc::LC_COLLATE, name.as_ptr()) }.is_null())
}

/// Compares two strings in the current locale.
pub fn collate(a: &CStr, b: &CStr) -> std::cmp::Ordering {
    // SAFETY: both are C strings.
    unsafe { libc::strcoll(a.as_ptr(), b.as_ptr()) }.cmp(&0)
}

/// The ID of the group with this name.
pub fn group_id(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let mut strings = vec![0; 1 << 20];
    let mut found = std::ptr::null_mut();
    // SAFETY: zeroes are a valid `group`, and every pointer is to a live local of the stated size.
    let group = unsafe {
        let mut group: libc::group = mem::zeroed();
        libc::getgrnam_r(
            name.as_ptr(),
            &mut group,
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        group
    };
    (!found.is_null()).then_some(group.gr_gid)
}

/// The CPU time used so far, under INFO's names.
pub fn cpu_seconds() -> [(&'static str, f64); 4] {
    let [own_system, own_user] = get_cpu_seconds(libc::RUSAGE_SELF);
    let [children_system, children_user] = get_cpu_seconds(libc::RUSAGE_CHILDREN);
    [
        ("used_cpu_sys", own_system),
        ("used_cpu_user", own_user),
        ("used_cpu_sys_children", children_system),
        ("used_cpu_user_children", children_user),
    ]
}

/// The CPU time that the first shard's thread has used, which stands for Redis's main thread.
pub fn get_thread_cpu_seconds() -> [(&'static str, f64); 2] {
    let [system, user] = *MAIN_THREAD_CPU_SECONDS.lock();
    [("used_cpu_sys_main_thread", system), ("used_cpu_user_main_thread", user)]
}

/// Called periodically by the first shard's thread.
pub fn sample_thread_cpu_seconds() {
    *MAIN_THREAD_CPU_SECONDS.lock() = get_cpu_seconds(libc::RUSAGE_THREAD);
}

/// Returns the system time and the user time of `who`, one of the `RUSAGE_*` constants.
fn get_cpu_seconds(who: c_int) -> [f64; 2] {
    // SAFETY: `rusage` is plain numbers, and `getrusage` writes only to the one that it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    [usage.ru_stime, usage.ru_utime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
}

/// Lets TCP gather small writes to a socket. On anything else it has no effect.
pub fn allow_delayed_sends(fd: std::os::fd::RawFd) {
    let (off, len) = (0 as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the call only reads `off`, whose size it is told.
    unsafe {
        libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const off).cast(), len)
    };
}
