//! Defragmentation of one table: reallocates each of its heap values.

use super::slab::Handle;
use super::table::Table;

/// A slice copies about this many bytes.
const SLICE_BYTES: usize = 256 << 10;
/// The cost of visiting an entry, a page or a part, in copied bytes.
const VISIT_BYTES: usize = 128;
/// A value up to this size is also cloned, which reallocates the structure that holds its parts.
const MAX_CLONED_BYTES: usize = 256 << 10;

/// The progress of a pass. If the table changes between slices, some values are skipped.
#[derive(Clone, Copy, Default)]
pub struct DefragmentCursor {
    page: u32,
    item: usize,
    part: usize,
}

impl Table {
    /// Runs one slice from `cursor`. Returns the number of finished values, or `None` at the end.
    pub fn defragment(&mut self, at: &mut DefragmentCursor) -> Option<usize> {
        if at.page >= self.slab.page_count() || self.heap_value_count() == 0 {
            return None;
        }
        self.record_edited_size();
        let (mut work_bytes, mut finished) = (0, 0);
        while work_bytes < SLICE_BYTES && at.page < self.slab.page_count() {
            let has_objects = *self.slab.largest_bytes(at.page) > 0;
            let handle = self.slab.handles(at.page).nth(at.item).filter(|_| has_objects);
            let is_object = |&handle: &Handle| {
                self.slab.is_live(handle) && self.slab.get(handle).entry().is_object()
            };
            let object = handle.filter(is_object);
            let copied = object.and_then(|handle| self.defragment_part(handle, at.part));
            work_bytes += VISIT_BYTES + copied.unwrap_or(0);
            finished += usize::from(object.is_some() && copied.is_none());
            *at = match (handle, copied) {
                (None, _) => DefragmentCursor { page: at.page + 1, item: 0, part: 0 },
                (_, None) => DefragmentCursor { item: at.item + 1, part: 0, ..*at },
                _ => DefragmentCursor { part: at.part + 1, ..*at },
            };
        }
        Some(finished)
    }

    /// Reallocates one part of a value. Part zero is the value's own box.
    fn defragment_part(&mut self, handle: Handle, part: usize) -> Option<usize> {
        self.open_for_change(handle);
        let item = self.slab.get_mut(handle);
        if let Some(part) = part.checked_sub(1) {
            return item.object_mut()?.defragment(part);
        }
        let old = item.take_object()?;
        let bytes = old.heap_bytes();
        item.put_object(if bytes <= MAX_CLONED_BYTES { old.clone() } else { old });
        Some(bytes.min(MAX_CLONED_BYTES) / 8)
    }
}
