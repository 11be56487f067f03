//! The recent messages of each producer, by which an idempotent XADD knows a repeat.
//!
//! A record lasts until its entry's ID is `duration_s` old, or `max_size` newer ones of the same
//! producer have pushed it out. Old records are swept at most once a second, when asked.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{StreamId, named_item_bytes};

const SWEEP_INTERVAL_MS: i64 = 1000;

/// How long and how many of each producer's messages are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub duration_s: u32,
    pub max_size: u32,
}

impl Retention {
    pub const DEFAULT: Retention = Retention { duration_s: 100, max_size: 100 };
    pub const MAX: Retention = Retention { duration_s: 86_400, max_size: 10_000 };

    fn has_expired(self, id: StreamId, now_ms: i64) -> bool {
        id.ms.saturating_add(u64::from(self.duration_s) * 1000) <= now_ms as u64
    }
}

#[derive(Clone, Default)]
pub struct Producer {
    ids: hashbrown::HashMap<Arc<[u8]>, StreamId, ahash::RandomState>,
    oldest_first: VecDeque<(Arc<[u8]>, StreamId)>,
}

impl Producer {
    /// Each message's idempotent ID and entry ID, oldest first.
    pub fn records(&self) -> impl ExactSizeIterator<Item = (&[u8], StreamId)> {
        self.oldest_first.iter().map(|(message, id)| (&**message, *id))
    }

    /// Returns the bytes freed.
    fn forget_oldest(&mut self, count: usize) -> usize {
        let forget = |(message, _): (Arc<[u8]>, _)| {
            self.ids.remove(&message);
            record_bytes(&message)
        };
        self.oldest_first.drain(..count).map(forget).sum()
    }

    fn expired_count(&self, retention: Retention, now_ms: i64) -> usize {
        self.records().take_while(|&(_, id)| retention.has_expired(id, now_ms)).count()
    }
}

fn record_bytes(message: &[u8]) -> usize {
    named_item_bytes::<(StreamId, Arc<[u8]>, StreamId)>(message)
}

#[derive(Clone)]
pub struct Producers {
    retention: Retention,
    by_name: BTreeMap<Box<[u8]>, Arc<Producer>>,
    /// Messages ever recorded.
    pub added: u64,
    /// Repeats ever refused.
    pub duplicates: u64,
    next_sweep_ms: i64,
    heap_bytes: usize,
}

impl Producers {
    pub(super) const EMPTY: Producers = Producers {
        retention: Retention::DEFAULT,
        by_name: BTreeMap::new(),
        added: 0,
        duplicates: 0,
        next_sweep_ms: 0,
        heap_bytes: 0,
    };

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// Tells whether that was a change, which forgets every record.
    pub fn set_retention(&mut self, retention: Retention) -> bool {
        let is_change = retention != self.retention;
        if is_change {
            self.by_name.clear();
            (self.retention, self.heap_bytes) = (retention, 0);
        }
        is_change
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &Producer)> {
        self.by_name.iter().map(|(name, producer)| (&**name, &**producer))
    }

    /// How many producers and records there would be after [`Self::sweep`].
    pub fn tracked(&self, now_ms: i64) -> (usize, usize) {
        let is_due = now_ms >= self.next_sweep_ms;
        self.by_name.values().fold((0, 0), |(producers, records), producer| {
            let expired = if is_due { producer.expired_count(self.retention, now_ms) } else { 0 };
            let left = producer.oldest_first.len() - expired;
            (producers + usize::from(left > 0), records + left)
        })
    }

    pub fn find(&self, producer: &[u8], message: &[u8]) -> Option<StreamId> {
        self.by_name.get(producer)?.ids.get(message).copied()
    }

    /// Remembers a message.
    pub fn record(&mut self, name: &[u8], message: &[u8], id: StreamId) {
        if !self.by_name.contains_key(name) {
            self.heap_bytes += named_item_bytes::<Producer>(name);
            self.by_name.insert(name.into(), Arc::default());
        }
        let producer = Arc::make_mut(self.by_name.get_mut(name).expect("the producer was added"));
        let message: Arc<[u8]> = message.into();
        if producer.ids.insert(message.clone(), id).is_some() {
            // Only a master's record replaces one, which expired there a moment sooner than here.
            producer.oldest_first.retain(|(old, _)| *old != message);
        } else {
            self.heap_bytes += record_bytes(&message);
        }
        producer.oldest_first.push_back((message, id));
        self.added = self.added.wrapping_add(1);
        let excess = producer.ids.len().saturating_sub(self.retention.max_size as usize);
        self.heap_bytes -= producer.forget_oldest(excess);
    }

    /// Forgets expired records, if it is time to look for them.
    #[inline]
    pub fn sweep(&mut self, now_ms: i64) {
        if now_ms < self.next_sweep_ms {
            return;
        }
        self.next_sweep_ms = now_ms + SWEEP_INTERVAL_MS;
        self.by_name.retain(|name, producer| {
            let expired = producer.expired_count(self.retention, now_ms);
            if expired > 0 {
                self.heap_bytes -= Arc::make_mut(producer).forget_oldest(expired);
            }
            if producer.ids.is_empty() {
                self.heap_bytes -= named_item_bytes::<Producer>(name);
            }
            !producer.ids.is_empty()
        });
    }
}
