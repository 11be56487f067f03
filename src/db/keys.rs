//! Reading and writing keys in the selected database, on whichever held shard they are.

use smallvec::SmallVec;

use super::{Context, Event, expiry};
use crate::client::ClientFlags;
use crate::keyspace::{
    AccessClock, AccessMetric, Entry, EntryMut, EntryPosition, NewValue, Table, hash_key,
};
use crate::resp::{Error, Result, SharedSlice};
use crate::types::{Kind, MAX_PACKED_BYTES, Object, Type, Value, describe};

/// A handle to an existing key. Adding, removing or looking up any key invalidates it.
#[derive(Clone, Copy)]
pub struct KeyHandle {
    shard: usize,
    db: usize,
    position: EntryPosition,
}

/// The side effects of a lookup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupMode {
    /// Counts a hit or a miss, and updates the access stamp.
    Read,
    /// As `Read`, even under CLIENT NO-TOUCH.
    Touch,
    /// Only counts a hit or a miss: TYPE, TTL, EXISTS.
    Inspect,
    /// Only updates the access stamp.
    Write,
    /// Neither counts nor updates the access stamp.
    Peek,
}

impl LookupMode {
    #[inline(always)]
    fn is_counted(self) -> bool {
        matches!(self, LookupMode::Read | LookupMode::Touch | LookupMode::Inspect)
    }
}

/// The expiry time of a key that is being set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    Never,
    Keep,
    AtMs(i64),
}

impl From<Option<i64>> for Expiry {
    fn from(expiry_ms: Option<i64>) -> Self {
        expiry_ms.map_or(Expiry::Never, Expiry::AtMs)
    }
}

impl Context<'_> {
    /// Returns a reader for the value at `key`, or WRONGTYPE.
    #[inline]
    pub fn read<T: Type>(&mut self, key: &[u8]) -> Result<Option<T::Reader<'_>>> {
        let Some(key_handle) = self.find(key, LookupMode::Read) else { return Ok(None) };
        self.reader::<T>(key_handle).map(Some)
    }

    /// Returns readers for the values at all `keys`, which can be used at the same time.
    pub fn read_all<T: Type>(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<T::Reader<'_>>>> {
        let mut all = SmallVec::<[KeyHandle; 8]>::new();
        for key in keys {
            if let Some(key_handle) = self.find(key, LookupMode::Read) {
                self.reader::<T>(key_handle)?;
                all.push(key_handle);
            }
        }
        // A miss may have expired a key, which invalidates the other handles.
        if all.len() == keys.len() {
            return Ok(all
                .iter()
                .map(|&key_handle| Some(T::reader(self.entry(key_handle).value_ref())))
                .collect());
        }
        Ok(keys
            .iter()
            .map(|key| self.peek(key).map(|entry| T::reader(entry.value_ref())))
            .collect())
    }

    /// Returns a writer for the value at `key`. Call [`Context::mark_modified`] after a change.
    #[inline]
    pub fn modify<T: Type>(&mut self, key: &[u8]) -> Result<Option<T::Writer<EntryMut<'_>>>> {
        let Some(key_handle) = self.find(key, LookupMode::Write) else { return Ok(None) };
        self.writer::<T>(key_handle).map(Some)
    }

    /// As [`Context::modify`], but creates an empty value if `key` is missing. The new key is
    /// removed again unless it is marked as modified.
    #[inline]
    pub fn write<T: Type>(&mut self, key: &[u8]) -> Result<T::Writer<EntryMut<'_>>> {
        match self.find(key, LookupMode::Write) {
            Some(key_handle) => self.writer::<T>(key_handle),
            None => Ok(self.create::<T>(key)),
        }
    }

    /// Creates an empty value at `key`, which a lookup has just found missing; see
    /// [`Context::write`].
    pub fn create<T: Type>(&mut self, key: &[u8]) -> T::Writer<EntryMut<'_>> {
        self.drop_unused_key();
        self.execution.new_key_db = Some(self.client_state.db);
        key.clone_into(&mut self.execution.new_key);
        T::writer(self.insert(key, NewValue::Buffered(T::KIND), None))
    }

    /// Returns a string value for the argument `bytes`. A large one shares the input buffer.
    #[inline(always)]
    pub fn new_string<'a>(&self, bytes: &'a [u8]) -> NewValue<'a> {
        if bytes.len() > MAX_PACKED_BYTES
            && let Some(input) = &self.execution.input
            && let Some(slice) = SharedSlice::within(input, bytes)
        {
            return NewValue::Object(Kind::String, Box::new(Object::String(slice)));
        }
        NewValue::string(bytes)
    }

    /// Stores `value` at `key`, replacing any value of any type.
    #[inline]
    pub fn set(&mut self, key: &[u8], value: NewValue, expiry: Expiry) {
        let key_handle = self.find(key, LookupMode::Write);
        self.overwrite(key, key_handle, value, expiry);
    }

    /// As [`Context::set`], with the result of a lookup of `key` that has just been made.
    #[inline]
    pub fn overwrite(
        &mut self,
        key: &[u8],
        key_handle: Option<KeyHandle>,
        value: NewValue,
        expiry: Expiry,
    ) {
        let mut expiry_ms =
            if let Expiry::AtMs(expiry_ms) = expiry { Some(expiry_ms) } else { None };
        let Some(key_handle) = key_handle else {
            self.insert(key, value, expiry_ms);
            return self.notify(key, Event::NEW);
        };
        let mut old = self.edit(key_handle);
        let changes_type = old.entry().kind() != value.kind();
        if expiry == Expiry::Keep {
            expiry_ms = old.entry().expiry_ms();
        }
        old.overwrite(value, expiry_ms);
        self.notify_overwritten(key, changes_type);
    }

    /// Stores a computed collection and marks `key` as modified. An empty collection deletes `key`
    /// instead.
    pub fn store(&mut self, key: &[u8], mut value: Value, event: Event) {
        if describe::is_empty_collection(value.kind, value.value_ref()) {
            self.delete(key);
        } else {
            self.set(key, NewValue::take(&mut value), Expiry::Never);
            self.mark_modified(key, event);
        }
    }

    /// Deletes `key` and marks it as modified. Returns whether it existed.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        let Some(key_handle) = self.find(key, LookupMode::Peek) else { return false };
        self.remove(key_handle);
        self.mark_modified(key, Event::DEL);
        true
    }

    /// Deletes `key` if it holds an empty collection.
    pub fn delete_if_empty(&mut self, key: &[u8]) {
        if let Some((key_handle, entry)) = self.locate(key)
            && describe::is_empty_collection(entry.kind(), entry.value_ref())
        {
            self.remove(key_handle);
            // The removal of the last element has been reported as a change of the value already.
            self.report_change(key, super::ChangeKind::Metadata, self.client.address.id);
            self.notify(key, Event::DEL);
        }
    }

    /// Runs `work` with `db` selected.
    pub fn in_database<T>(&mut self, db: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let selected = std::mem::replace(&mut self.client_state.db, db as u32);
        let result = work(self);
        self.client_state.db = selected;
        result
    }
}

/// Lower-level operations. None of them marks a key as modified.
impl Context<'_> {
    /// Looks up `key`, and expires it if it is due.
    pub fn find(&mut self, key: &[u8], usage: LookupMode) -> Option<KeyHandle> {
        let Some((key_handle, entry)) = self.locate(key) else {
            return self.record_miss(key, usage);
        };
        let access = entry.access();
        if entry.is_expired(self.horizon_ms) && expiry::expire(self, key, key_handle) {
            return self.record_miss(key, usage);
        }
        let shard = self.guard.shard_mut(key_handle.shard);
        shard.stats.hits += u64::from(usage.is_counted());
        let may_touch = !self.client_state.flags.contains(ClientFlags::NO_TOUCH);
        if usage == LookupMode::Touch
            || (may_touch && matches!(usage, LookupMode::Read | LookupMode::Write))
        {
            shard.record_lookup(self.client_state.db, key, self.now_ms);
            let touched = self.access.touch(access, &mut shard.rng);
            if touched != access {
                shard.keyspace.tables[key_handle.db].set_access(key_handle.position, touched);
                if self.access.metric == AccessMetric::Hits {
                    shard.eviction_candidates.count_hit(self.access, access);
                }
            }
        }
        Some(key_handle)
    }

    #[inline(always)]
    fn record_miss(&mut self, key: &[u8], usage: LookupMode) -> Option<KeyHandle> {
        if usage.is_counted() {
            self.home_shard().stats.misses += 1;
            self.notify(key, Event::KEY_MISS);
        }
        None
    }

    /// Returns the entry at `key`, unless it has expired. Has no side effects, so several results
    /// can coexist.
    pub fn peek(&self, key: &[u8]) -> Option<Entry<'_>> {
        let (_, entry) = self.locate(key)?;
        (!entry.is_expired(self.horizon_ms) || self.sees_expired()).then_some(entry)
    }

    /// Returns the entry at `key`, even if it has expired.
    #[inline(always)]
    pub fn locate(&self, key: &[u8]) -> Option<(KeyHandle, Entry<'_>)> {
        let (shard, db) = (self.shard_of(key), self.client_state.db());
        let table = &self.shard(shard).keyspace.tables[db];
        if let Some(hint) = self.execution.hints.take()
            && let Some((position, entry)) = table.confirm_hint(key, hint)
        {
            return Some((KeyHandle { shard, db, position }, entry));
        }
        let hash = hash_key(key);
        let Some((position, entry)) = table.search(key, hash) else {
            self.assert_declared(key, hash, shard);
            return None;
        };
        Some((KeyHandle { shard, db, position }, entry))
    }

    #[inline(always)]
    pub fn entry(&self, key_handle: KeyHandle) -> Entry<'_> {
        self.shard(key_handle.shard).keyspace.tables[key_handle.db].entry(key_handle.position)
    }

    #[inline(always)]
    pub fn edit(&mut self, key_handle: KeyHandle) -> EntryMut<'_> {
        self.get_table_of(key_handle).edit(key_handle.position)
    }

    #[inline(always)]
    pub fn reader<T: Type>(&self, key_handle: KeyHandle) -> Result<T::Reader<'_>> {
        let entry = self.entry(key_handle);
        if entry.kind() == T::KIND {
            Ok(T::reader(entry.value_ref()))
        } else {
            Err(Error::WRONG_TYPE)
        }
    }

    #[inline]
    pub fn writer<T: Type>(&mut self, key_handle: KeyHandle) -> Result<T::Writer<EntryMut<'_>>> {
        let entry = self.edit(key_handle);
        if entry.entry().kind() == T::KIND { Ok(T::writer(entry)) } else { Err(Error::WRONG_TYPE) }
    }

    /// Stores `value` at `key`, given the result of a lookup that has just been made.
    #[inline]
    pub fn put(
        &mut self,
        key: &[u8],
        key_handle: Option<KeyHandle>,
        value: NewValue,
        expiry_ms: Option<i64>,
    ) -> EntryMut<'_> {
        let Some(key_handle) = key_handle else { return self.insert(key, value, expiry_ms) };
        let mut entry = self.edit(key_handle);
        entry.overwrite(value, expiry_ms);
        entry
    }

    pub fn remove(&mut self, key_handle: KeyHandle) {
        self.get_table_of(key_handle).remove(key_handle.position);
    }

    pub fn take(&mut self, key_handle: KeyHandle) -> Value {
        self.get_table_of(key_handle).take(key_handle.position)
    }

    #[inline]
    pub fn access_clock(&self) -> AccessClock {
        self.access
    }

    #[inline(always)]
    fn get_table_of(&mut self, key_handle: KeyHandle) -> &mut Table {
        &mut self.shard_mut(key_handle.shard).keyspace.tables[key_handle.db]
    }

    #[inline]
    fn insert(&mut self, key: &[u8], value: NewValue, expiry_ms: Option<i64>) -> EntryMut<'_> {
        let (shard, db, mut access) =
            (self.shard_of(key), self.client_state.db(), self.access.initial_stamp());
        if self.access.metric == AccessMetric::Hits {
            access = self.shard_mut(shard).eviction_candidates.recall(key, access);
        }
        self.shard_mut(shard).keyspace.tables[db].insert(
            key,
            hash_key(key),
            value,
            expiry_ms,
            access,
        )
    }

    /// Updates the access stamp of `key` under a least-recently-modified eviction policy.
    #[cold]
    pub fn record_change_time(&mut self, key: &[u8]) {
        if let Some((key_handle, _)) = self.locate(key) {
            let stamp = self.access.initial_stamp();
            self.get_table_of(key_handle).set_access(key_handle.position, stamp);
        }
    }

    #[inline(always)]
    pub fn keep_new_key(&mut self, key: &[u8]) {
        if self.execution.new_key_db == Some(self.client_state.db) && self.execution.new_key == key
        {
            self.finish_new_key(key);
        }
    }

    #[inline(never)]
    fn finish_new_key(&mut self, key: &[u8]) {
        if let Some((key_handle, _)) = self.locate(key) {
            self.edit(key_handle).shrink_to_fit();
        }
        self.execution.new_key_db = None;
        self.notify(key, Event::NEW);
    }

    #[inline]
    pub fn drop_unused_key(&mut self) {
        if let Some(db) = self.execution.new_key_db.take() {
            self.in_database(db as usize, |cx| {
                if let Some((key_handle, _)) = cx.locate(&cx.execution.new_key) {
                    cx.remove(key_handle);
                }
            });
        }
    }
}
