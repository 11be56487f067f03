//! A consumer group: how far it has read, its consumers, and the entries they have yet to
//! acknowledge.

use std::num::NonZeroU32;

use super::ordered::OrderedMap;
use super::{Log, StreamId};
use crate::util::memory::prefetch;

/// Names a consumer within its group, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerId(NonZeroU32);

impl ConsumerId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone)]
pub struct Consumer {
    name: Box<[u8]>,
    /// When it last asked for anything.
    pub seen_ms: i64,
    /// When it was last given an entry.
    pub active_ms: Option<i64>,
    owned: OrderedMap<StreamId, ()>,
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending_count(&self) -> usize {
        self.owned.len()
    }

    /// The IDs of its pending entries, from `start` up.
    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = StreamId> {
        self.owned.iter_from(start).map(|(id, ())| id)
    }

    fn heap_bytes(&self) -> usize {
        super::named_item_bytes::<ConsumerId>(&self.name) + self.owned.heap_bytes()
    }
}

/// The state of an entry that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// Absent once XNACK has released the entry, when `delivered_ms` is zero.
    pub owner: Option<ConsumerId>,
    pub delivered_ms: i64,
    pub deliveries: i64,
    /// Orders the entries delivered in one millisecond.
    turn: u32,
}

/// Released entries first, then the longest idle.
type IdleKey = (Option<i64>, u32, StreamId);

impl Pending {
    /// Whether it may be claimed by one who asks for `min_idle_ms`.
    pub fn is_idle(&self, min_idle_ms: i64, now_ms: i64) -> bool {
        self.owner.is_none()
            || min_idle_ms == 0
            || now_ms.saturating_sub(self.delivered_ms) >= min_idle_ms
    }

    fn idle_key(&self, id: StreamId) -> IdleKey {
        (self.owner.map(|_| self.delivered_ms), self.turn, id)
    }
}

#[derive(Clone, Default)]
pub struct Group {
    pub last_id: StreamId,
    /// How many of the entries ever added it has read, if that is known.
    pub entries_read: Option<u64>,
    pending: OrderedMap<StreamId, Pending>,
    /// Kept only from the first XREADGROUP with CLAIM, which most groups never see.
    by_idleness: Option<OrderedMap<IdleKey, ()>>,
    released_count: usize,
    next_turn: u32,
    /// In order of name.
    consumer_ids: Vec<ConsumerId>,
    consumers: Vec<Option<Consumer>>,
    vacant_ids: Vec<ConsumerId>,
    consumer_bytes: usize,
}

impl Group {
    pub fn new(last_id: StreamId, entries_read: Option<u64>) -> Group {
        Group { last_id, entries_read, ..Group::default() }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.pending.heap_bytes()
            + self.by_idleness.as_ref().map_or(0, OrderedMap::heap_bytes)
            + self.consumers.capacity() * size_of::<Option<Consumer>>()
            + self.vacant_ids.capacity() * size_of::<ConsumerId>()
            + self.consumer_bytes
    }

    pub(super) fn prefetch_fields(&self) {
        prefetch(&self.last_id);
        prefetch(&self.pending);
        prefetch(&self.by_idleness);
        prefetch(&self.consumers);
    }

    /// Notes that `id`, the next entry of `log` for this group, has been read.
    #[inline]
    pub fn advance(&mut self, id: StreamId, log: &Log) {
        let is_in_step = self.last_id >= log.first_id() && !log.has_holes_from(self.last_id);
        self.entries_read = match self.entries_read {
            Some(count) if is_in_step => Some(count.wrapping_add(1)),
            count if log.entries_added == 0 => count,
            _ => log.entries_up_to(id),
        };
        self.last_id = id;
    }

    /// How many entries it has yet to read, where the counters can tell.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        if log.entries_added == 0 || log.is_empty() {
            return Some(0);
        }
        if self.last_id < log.first_id() && log.max_deleted_id < log.first_id() {
            return Some(log.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !log.has_holes_from(self.last_id));
        let read = counted.or_else(|| log.entries_up_to(self.last_id))?;
        Some(log.entries_added.wrapping_sub(read) as i64)
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumer_ids.iter().map(|&id| self.consumer(id))
    }

    pub fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        Some(self.consumer_ids[self.place_of(name).ok()?])
    }

    #[inline]
    fn place_of(&self, name: &[u8]) -> Result<usize, usize> {
        self.consumer_ids.binary_search_by(|&id| self.consumer(id).name().cmp(name))
    }

    pub fn consumer(&self, id: ConsumerId) -> &Consumer {
        self.consumers[id.index()].as_ref().expect("the consumer has not been removed")
    }

    pub fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        self.consumers[id.index()].as_mut().expect("the consumer has not been removed")
    }

    /// Finds the consumer or adds it, seen at `now_ms`. Tells whether it is new.
    pub fn ensure_consumer(&mut self, name: &[u8], now_ms: i64) -> (ConsumerId, bool) {
        let place = match self.place_of(name) {
            Ok(place) => return (self.consumer_ids[place], false),
            Err(place) => place,
        };
        let id = self.vacant_ids.pop().unwrap_or_else(|| {
            // Many groups have one consumer, and a vector would start with room for four.
            self.consumers.reserve_exact(self.consumers.is_empty().into());
            self.consumers.push(None);
            ConsumerId(NonZeroU32::MIN.saturating_add(self.consumers.len() as u32 - 1))
        });
        let owned = OrderedMap::default();
        let consumer = Consumer { name: name.into(), seen_ms: now_ms, active_ms: None, owned };
        self.consumer_bytes += consumer.heap_bytes();
        self.consumer_ids.insert(place, id);
        self.consumers[id.index()] = Some(consumer);
        (id, true)
    }

    /// Removes a consumer with its pending entries, and counts those.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let id = self.consumer_ids.remove(self.place_of(name).ok()?);
        let consumer = self.consumers[id.index()].take()?;
        self.vacant_ids.push(id);
        self.consumer_bytes -= consumer.heap_bytes();
        for id in consumer.pending_from(StreamId::MIN) {
            if let (Some(old), Some(index)) = (self.pending.remove(id), &mut self.by_idleness) {
                index.remove(old.idle_key(id));
            }
        }
        Some(consumer.pending_count())
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn released_count(&self) -> usize {
        self.released_count
    }

    pub fn pending(&self, id: StreamId) -> Option<Pending> {
        self.pending.get(id)
    }

    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = (StreamId, Pending)> {
        self.pending.iter_from(start)
    }

    /// The entries that `consumer` has pending, from `start` up.
    pub fn pending_of<'a>(
        &'a self,
        consumer: &'a Consumer,
        start: StreamId,
    ) -> impl Iterator<Item = (StreamId, Pending)> {
        consumer.pending_from(start).filter_map(|id| Some((id, self.pending(id)?)))
    }

    /// Empty for an entry that has been released.
    pub fn owner_name(&self, pending: Pending) -> &[u8] {
        pending.owner.map_or(&[], |owner| self.consumer(owner).name())
    }

    pub fn last_pending_id(&self) -> Option<StreamId> {
        self.pending.last_key()
    }

    /// The entries that XNACK has released, in the order in which it did.
    pub fn released(&self) -> Vec<StreamId> {
        let released = self.pending_from(StreamId::MIN).filter(|(_, state)| state.owner.is_none());
        let mut keys: Vec<_> =
            released.take(self.released_count).map(|(id, state)| state.idle_key(id)).collect();
        keys.sort_unstable();
        keys.into_iter().map(|(.., id)| id).collect()
    }

    /// Pending entries in the order in which XREADGROUP claims them, each with the time of its
    /// delivery unless it was released.
    pub fn by_idleness(&mut self) -> impl Iterator<Item = (StreamId, Option<i64>)> {
        let index = self.by_idleness.get_or_insert_with(|| {
            let mut index = OrderedMap::default();
            for (id, state) in self.pending.iter_from(StreamId::MIN) {
                index.insert(state.idle_key(id), ());
            }
            index
        });
        index.iter_from(IdleKey::default()).map(|((delivered_ms, _, id), ())| (id, delivered_ms))
    }

    /// Makes `id` pending for `owner`, whoever had it.
    #[inline]
    pub fn assign(&mut self, id: StreamId, owner: ConsumerId, delivered_ms: i64, deliveries: i64) {
        self.put(
            id,
            Pending { owner: Some(owner), delivered_ms, deliveries, turn: self.next_turn },
        );
    }

    /// Makes `id` pending for no one, and so claimable at once.
    pub fn release(&mut self, id: StreamId, deliveries: i64) {
        self.put(id, Pending { owner: None, delivered_ms: 0, deliveries, turn: self.next_turn });
    }

    /// Tells whether `id` was pending.
    #[inline]
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.pending.remove(id).map(|old| self.reindex(id, Some(old), None)).is_some()
    }

    #[inline]
    fn put(&mut self, id: StreamId, state: Pending) {
        self.next_turn = self.next_turn.wrapping_add(1);
        let old = self.pending.insert(id, state);
        self.reindex(id, old, Some(state));
    }

    /// Makes the indexes follow a change to an entry's state, which is absent unless it is pending.
    #[inline]
    fn reindex(&mut self, id: StreamId, old: Option<Pending>, new: Option<Pending>) {
        let [old_owner, new_owner] = [old, new].map(|state| state.map(|state| state.owner));
        if old_owner != new_owner {
            match old_owner {
                Some(Some(owner)) => self.edit_owned(owner, |owned| owned.remove(id)),
                Some(None) => self.released_count -= 1,
                None => {}
            }
            match new_owner {
                Some(Some(owner)) => self.edit_owned(owner, |owned| owned.insert(id, ())),
                Some(None) => self.released_count += 1,
                None => {}
            }
        }
        if let Some(index) = &mut self.by_idleness {
            old.inspect(|old| _ = index.remove(old.idle_key(id)));
            new.inspect(|new| _ = index.insert(new.idle_key(id), ()));
        }
    }

    #[inline]
    fn edit_owned(
        &mut self,
        owner: ConsumerId,
        change: impl FnOnce(&mut OrderedMap<StreamId, ()>) -> Option<()>,
    ) {
        let owned = &mut self.consumer_mut(owner).owned;
        let before = owned.heap_bytes();
        change(owned);
        let after = owned.heap_bytes();
        self.consumer_bytes = self.consumer_bytes - before + after;
    }
}
