//! A stream's consumer groups, by name.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use super::{Group, StreamId, named_item_bytes};
use crate::util::memory::prefetch;

#[derive(Clone, Default)]
pub struct Groups {
    by_name: BTreeMap<Box<[u8]>, Box<Group>>,
    heap_bytes: usize,
}

impl Groups {
    pub(super) const EMPTY: Groups = Groups { by_name: BTreeMap::new(), heap_bytes: 0 };

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// Starts fetching the first few groups, since the name that is wanted would cost a miss too.
    pub fn prefetch(&self) {
        for (name, group) in self.by_name.iter().take(4) {
            prefetch(&**name);
            group.prefetch_fields();
        }
    }

    /// In order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.by_name.iter().map(|(name, group)| (&**name, &**group))
    }

    pub fn get(&self, name: &[u8]) -> Option<&Group> {
        self.by_name.get(name).map(|group| &**group)
    }

    #[inline]
    pub fn get_mut(&mut self, name: &[u8]) -> Option<GroupMut<'_>> {
        Some(GroupMut::new(self.by_name.get_mut(name)?, &mut self.heap_bytes))
    }

    /// Adds a group, unless the name is taken.
    pub fn insert(&mut self, name: &[u8], group: Group) -> bool {
        let is_new = !self.by_name.contains_key(name);
        if is_new {
            self.heap_bytes += named_item_bytes::<Group>(name) + group.heap_bytes();
            self.by_name.insert(name.into(), Box::new(group));
        }
        is_new
    }

    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.by_name.remove(name) else { return false };
        self.heap_bytes -= named_item_bytes::<Group>(name) + group.heap_bytes();
        true
    }

    /// Whether any group has yet to read `id`, or to acknowledge it.
    pub fn need(&self, id: StreamId) -> bool {
        self.by_name.values().any(|group| group.last_id < id || group.pending(id).is_some())
    }

    /// Acknowledges `id` in every group, and tells whether any had it pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        let mut was_pending = false;
        for group in self.by_name.values_mut() {
            was_pending |= GroupMut::new(group, &mut self.heap_bytes).acknowledge(id);
        }
        was_pending
    }
}

/// A group being changed. Its size is added back to the total when this is dropped.
pub struct GroupMut<'a> {
    group: &'a mut Group,
    total_bytes: &'a mut usize,
}

impl<'a> GroupMut<'a> {
    #[inline]
    fn new(group: &'a mut Group, total_bytes: &'a mut usize) -> Self {
        *total_bytes -= group.heap_bytes();
        GroupMut { group, total_bytes }
    }
}

impl Drop for GroupMut<'_> {
    #[inline]
    fn drop(&mut self) {
        *self.total_bytes += self.group.heap_bytes();
    }
}

impl Deref for GroupMut<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group
    }
}

impl DerefMut for GroupMut<'_> {
    fn deref_mut(&mut self) -> &mut Group {
        self.group
    }
}
