//! Snapshot support: every entry that a table held at the start goes to a sink exactly once, with
//! the value that it had then, while writes continue.
//!
//! Starting flips the table's parity, which marks all entries as unsaved at once. An unsaved entry
//! is saved when the traversal reaches it, or just before it changes. A cancelled snapshot must
//! still be traversed to its end, with a sink that discards its input.

use std::any::Any;

use super::entry::Entry;
use super::slab::Handle;
use super::table::Table;
use crate::types::Object;
use crate::types::table::Frozen;

pub trait SnapshotSink: Any + Send {
    /// Saves `entry`. For a hash table value, `frozen` is a view of it that later writes need not
    /// copy.
    fn save(&mut self, entry: Entry<'_>, frozen: Option<Frozen>);
}

pub(super) struct Saving {
    sink: Box<dyn SnapshotSink>,
    next_page: u32,
    /// Pages added since the start hold only entries that were created or modified since.
    end_page: u32,
}

impl Table {
    pub fn start_saving(&mut self, sink: Box<dyn SnapshotSink>) {
        assert!(self.saving.is_none(), "one snapshot at a time");
        self.parity = !self.parity;
        self.saving = Some(Saving { sink, next_page: 0, end_page: self.slab.page_count() });
    }

    pub fn is_being_saved(&self) -> bool {
        self.saving.is_some()
    }

    pub fn sink(&mut self) -> Option<&mut dyn SnapshotSink> {
        self.saving.as_mut().map(|saving| &mut *saving.sink)
    }

    /// Saves the next page. Returns the sink once no page remains.
    pub fn save_page(&mut self) -> Option<Box<dyn SnapshotSink>> {
        let saving = self.saving.as_mut()?;
        let page = saving.next_page;
        if page == saving.end_page {
            return self.saving.take().map(|saving| saving.sink);
        }
        saving.next_page += 1;
        for handle in self.slab.handles(page) {
            if self.slab.is_live(handle) {
                self.save_if_unsaved(handle);
            }
        }
        None
    }

    #[inline]
    pub(super) fn save_if_unsaved(&mut self, handle: Handle) {
        if let Some(saving) = &mut self.saving {
            let item = self.slab.get_mut(handle);
            if item.entry().parity() != self.parity {
                let frozen = item.object_mut().and_then(Object::freeze);
                saving.sink.save(item.entry(), frozen);
                item.set_parity(self.parity);
            }
        }
    }
}
