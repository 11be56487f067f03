//! The `sched-batch` setting, for reactors that share a core with clients.
//!
//! A woken thread usually preempts the running one. If that is a busy client, each request then
//! costs two context switches and a batch of its own. A reactor under heavy load from many clients
//! therefore switches to `SCHED_BATCH`, which lets the client finish its time slice. On a dedicated
//! core this has no effect.
//!
//! A time slice can last several milliseconds, so lighter loads keep the default policy.

use std::sync::atomic::Ordering::Relaxed;

use crate::db::ReactorHandle;
use crate::process::set_batch_mode;

const PERIOD_MS: i64 = 10;
/// About a quarter of a reactor's capacity. The threshold for switching back is a third lower, for
/// hysteresis.
const MIN_READS_PER_MS: i64 = 48;
const MIN_CONNECTIONS: usize = 16;

#[derive(Default)]
pub struct SchedulingPolicy {
    is_batch_mode: bool,
    since_ms: i64,
    earlier_reads: u64,
}

impl SchedulingPolicy {
    pub fn update_policy(&mut self, reactor_handle: &ReactorHandle, now_ms: i64) {
        let elapsed_ms = now_ms - self.since_ms;
        if (0..PERIOD_MS).contains(&elapsed_ms) {
            return;
        }
        let reads = reactor_handle.traffic.reads.load(Relaxed);
        let new_reads = reads.saturating_sub(self.earlier_reads) as i64;
        let least_per_ms =
            if self.is_batch_mode { MIN_READS_PER_MS * 2 / 3 } else { MIN_READS_PER_MS };
        let is_busy = new_reads >= least_per_ms * elapsed_ms.abs()
            && reactor_handle.connections.load(Relaxed) >= MIN_CONNECTIONS;
        if is_busy != self.is_batch_mode {
            set_batch_mode(is_busy);
        }
        *self = SchedulingPolicy { is_batch_mode: is_busy, since_ms: now_ms, earlier_reads: reads };
    }
}
