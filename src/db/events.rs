//! Marking keys as modified, and raising keyspace events.

use super::Context;
use super::expiry::replica_keys;
use crate::config::EventClasses;
use crate::keyspace::AccessMetric;

/// A keyspace notification's class and name.
#[derive(Clone, Copy)]
pub struct Event(pub EventClasses, pub &'static str);

impl Event {
    pub const DEL: Event = Event::generic("del");
    pub const EXPIRE: Event = Event::generic("expire");
    pub const PERSIST: Event = Event::generic("persist");
    pub const EXPIRED: Event = Event(EventClasses::EXPIRED, "expired");
    pub const NEW: Event = Event(EventClasses::NEW, "new");
    pub const KEY_MISS: Event = Event(EventClasses::KEY_MISS, "keymiss");
    pub const OVERWRITTEN: Event = Event(EventClasses::OVERWRITTEN, "overwritten");
    pub const TYPE_CHANGED: Event = Event(EventClasses::TYPE_CHANGED, "type_changed");

    pub const fn generic(name: &'static str) -> Event {
        Event(EventClasses::GENERIC, name)
    }
}

impl Context<'_> {
    /// Records that the running command has modified `key`: counts the change, notifies observers,
    /// raises `event`, and has the command propagated.
    pub fn mark_modified(&mut self, key: &[u8], event: Event) {
        self.mark_fields_modified(key, event, std::iter::empty());
    }

    /// As [`Context::mark_modified`], with the hash `fields` that changed.
    #[inline(always)]
    pub fn mark_fields_modified<'f>(
        &mut self,
        key: &[u8],
        event: Event,
        fields: impl Iterator<Item = &'f [u8]>,
    ) {
        self.count_changes(1);
        self.keep_new_key(key);
        if self.access.metric == AccessMetric::LastChange {
            self.record_change_time(key);
        }
        if self.execution.consumers.replica_keys {
            replica_keys::record_replica_key(self, key);
        }
        self.notify_observers(key);
        self.notify_fields(key, event, fields);
    }

    /// As [`Context::mark_modified`], after a removal from a collection. Deletes `key` if that
    /// emptied it.
    pub fn mark_shrunk(&mut self, key: &[u8], event: Event) {
        self.mark_modified(key, event);
        self.delete_if_empty(key);
    }

    /// Adds `count` to the dirty counter of the save rules, and has the running command propagated.
    #[inline(always)]
    pub fn count_changes(&mut self, count: usize) {
        self.call.has_changed = true;
        self.home_shard().stats.changes += count as u64;
    }

    /// Raises a keyspace notification, without marking `key` as modified.
    #[inline]
    pub fn notify(&mut self, key: &[u8], event: Event) {
        self.notify_fields(key, event, std::iter::empty());
    }

    #[inline]
    pub fn notify_overwritten(&mut self, key: &[u8], changed_type: bool) {
        self.notify(key, Event::OVERWRITTEN);
        if changed_type {
            self.notify(key, Event::TYPE_CHANGED);
        }
    }

    #[inline]
    pub fn notify_fields<'f>(
        &mut self,
        key: &[u8],
        event: Event,
        mut fields: impl Iterator<Item = &'f [u8]>,
    ) {
        if self.execution.consumers.events.intersects(event.0) {
            for observer in self.shared.services.key_observers() {
                observer.handle_event(self, key, event, &mut fields);
            }
        }
    }
}
