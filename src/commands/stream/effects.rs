//! What reading or claiming does to a group, as commands that repeat it at any later time.

use smallvec::SmallVec;

use super::parse::Ids;
use super::{changed_state, event};
use crate::db::Context;
use crate::resp::Args;
use crate::types::stream::{ConsumerId, Group, StreamId};

/// Records `before`, `ids` and `after` as one command, unless there are no `ids`.
pub fn propagate_with_ids(cx: &mut Context, before: Args, ids: &[StreamId], after: Args) {
    if !ids.is_empty() && cx.records_effects() {
        let texts: SmallVec<[_; 4]> = ids.iter().map(|id| id.text()).collect();
        let ids = texts.iter().map(|text| &**text);
        let words: SmallVec<[_; 16]> =
            before.iter().copied().chain(ids).chain(after.iter().copied()).collect();
        cx.propagate(&words);
    }
}

/// One consumer's dealings with its group in one command.
pub struct Visit {
    pub consumer: ConsumerId,
    is_new: bool,
    now_ms: i64,
    /// When the entries given to it count as delivered.
    pub delivered_ms: i64,
    is_recorded: bool,
    /// Each with its count of deliveries.
    assigned: SmallVec<[(StreamId, i64); 8]>,
    /// Pending entries that turned out to be deleted.
    pub dropped: Ids,
    /// The group's new last ID and count of entries read.
    position: Option<(StreamId, Option<u64>)>,
    /// What it adds to the count of changes, apart from a new consumer.
    pub changes: usize,
}

impl Visit {
    /// `is_recorded` says whether anyone reads effects.
    #[inline]
    pub fn begin(group: &mut Group, consumer: &[u8], now_ms: i64, is_recorded: bool) -> Visit {
        let (consumer, is_new) = group.ensure_consumer(consumer, now_ms);
        group.consumer_mut(consumer).seen_ms = now_ms;
        Visit {
            consumer,
            is_new,
            now_ms,
            delivered_ms: now_ms,
            is_recorded,
            assigned: SmallVec::new(),
            dropped: Ids::new(),
            position: None,
            changes: 0,
        }
    }

    /// Gives the consumer an entry.
    #[inline]
    pub fn deliver(&mut self, group: &mut Group, id: StreamId, deliveries: i64) {
        group.consumer_mut(self.consumer).active_ms = Some(self.now_ms);
        self.redeliver(group, id, deliveries);
    }

    /// Shows the consumer an entry that it has, which does not count as activity.
    #[inline]
    pub fn redeliver(&mut self, group: &mut Group, id: StreamId, deliveries: i64) {
        group.assign(id, self.consumer, self.delivered_ms, deliveries);
        if self.is_recorded {
            self.assigned.push((id, deliveries));
        }
    }

    /// Forgets an entry that is no longer in the stream, if it is pending.
    pub fn drop_deleted(&mut self, group: &mut Group, id: StreamId) {
        if group.acknowledge(id) {
            self.dropped.push(id);
            self.changes += 1;
        }
    }

    pub fn record_position(&mut self, group: &Group) {
        self.position = Some((group.last_id, group.entries_read));
    }

    #[inline]
    pub fn announce(&self, cx: &mut Context, key: &[u8], group: &[u8], consumer: &[u8]) {
        if self.is_new {
            changed_state(cx, key, event("xgroup-createconsumer"));
        }
        if self.changes > 0 {
            cx.mark_metadata_modified(key, self.changes);
        }
        if self.is_recorded {
            self.propagate(cx, key, group, consumer);
        }
    }

    fn propagate(&self, cx: &mut Context, key: &[u8], group: &[u8], consumer: &[u8]) {
        let (mut first, mut second) = (itoa::Buffer::new(), itoa::Buffer::new());
        if self.is_new && self.assigned.is_empty() {
            cx.propagate(&[b"XGROUP", &b"CREATECONSUMER"[..], key, group, consumer]);
        }
        propagate_with_ids(cx, &[b"XACK", key, group], &self.dropped, &[]);
        for &(id, deliveries) in &self.assigned {
            let (time, count) =
                (first.format(self.delivered_ms).as_bytes(), second.format(deliveries).as_bytes());
            let options: Args = &[b"TIME", time, b"RETRYCOUNT", count, b"FORCE", b"JUSTID"];
            propagate_with_ids(cx, &[b"XCLAIM", key, group, consumer, b"0"], &[id], options);
        }
        if let Some((last_id, entries_read)) = self.position {
            let entries_read =
                entries_read.map_or(-1, |count| i64::try_from(count).unwrap_or(i64::MAX));
            let options: Args = &[b"ENTRIESREAD", first.format(entries_read).as_bytes()];
            propagate_with_ids(cx, &[b"XGROUP", b"SETID", key, group], &[last_id], options);
        }
    }
}
