//! Enforces output limits while replies are built, so that a batch never holds much more for a
//! client than its limit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::batch::{Batch, ClientSegment};
use crate::db::Context;
use crate::resp::{Mark, Reply};

/// Smaller replies are not summed across shards. A client segment has at most a few hundred.
const MIN_COUNTED_BYTES: usize = 4096;
/// When a batch has used up `maxmemory-clients`, each client may still have this fraction of it.
const FAIR_SHARE_DIVISOR: usize = 256;
const MIN_FAIR_SHARE_BYTES: usize = 64 << 10;

/// The reply bytes of one client segment, on all shards.
#[derive(Default)]
pub struct ReplyUsage {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

impl ReplyUsage {
    /// If true, the segment's replies are incomplete and its connection must be closed.
    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Relaxed)
    }
}

/// Sets the limit for the next reply to `segment`, which belongs to the client of `cx`. Returns
/// whether there is a limit.
#[inline]
pub fn apply_limit(
    cx: &Context,
    batch: &Batch,
    segment: &ClientSegment,
    reply: &mut Reply,
) -> bool {
    let allowed_bytes = cx.get_reply_allowance().map(|allowed_bytes| {
        let used_bytes = segment.reply_usage.bytes.load(Relaxed);
        allowed_bytes.min(get_total_allowance(cx, batch, used_bytes)).saturating_sub(used_bytes)
    });
    reply.limit_growth(allowed_bytes);
    allowed_bytes.is_some()
}

/// Returns the total allowance of a segment that has `used_bytes` of replies. Other clients'
/// replies count toward `maxmemory-clients` too.
fn get_total_allowance(cx: &Context, batch: &Batch, used_bytes: usize) -> usize {
    let Some(limit_bytes) = cx.routing().get_client_memory_limit(cx.client_state) else {
        return usize::MAX;
    };
    // Buffers that exist already are left to eviction, which drops the largest clients first.
    let other_bytes = batch.reply_bytes.load(Relaxed).saturating_sub(used_bytes);
    let fair_share_bytes = (limit_bytes / FAIR_SHARE_DIVISOR).max(MIN_FAIR_SHARE_BYTES);
    limit_bytes.saturating_sub(other_bytes).max(fair_share_bytes)
}

/// Accounts for the reply that was written after `start`, which is a mark in `reply` and its length
/// there. Drops that reply if it has reached the limit.
pub fn record_reply(
    batch: &Batch,
    segment: &ClientSegment,
    reply: &mut Reply,
    start: (Mark, usize),
) {
    let (usage, (start_mark, start_len)) = (&segment.reply_usage, start);
    if reply.has_reached_limit() || usage.has_overflowed() {
        usage.has_overflowed.store(true, Relaxed);
        reply.discard_overflow(start_mark);
    } else if let reply_bytes @ MIN_COUNTED_BYTES.. = reply.len() - start_len {
        usage.bytes.fetch_add(reply_bytes, Relaxed);
        batch.reply_bytes.fetch_add(reply_bytes, Relaxed);
    }
}
