//! A table as it was at one moment, which another thread reads while its owner goes on changing it.
//!
//! A clone would do, but random writes would copy most of a large table before it had been read.
//! So the owner changes unread pages in place, and first hands over the few records concerned.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::bucket::Bucket;
use super::{PAGE_BUCKETS, Record, Table};
use crate::util::byte_list::ByteList;

/// A smaller table is copied on write, rather than keep a link to a reader that has long gone.
const MIN_LINKED_BUCKETS: usize = 32;

/// Some of a bucket's records, chosen by five bits of their tags, which no change moves.
#[derive(Clone, Copy)]
pub(super) struct Tags(u32);

impl Tags {
    const NONE: Tags = Tags(0);
    pub const ALL: Tags = Tags(u32::MAX);

    #[inline]
    pub fn like(tag: u8) -> Tags {
        Tags(1 << (tag % 32))
    }

    #[inline]
    fn hold(self, tag: u8) -> bool {
        self.0 & Tags::like(tag).0 != 0
    }
}

pub struct Frozen {
    pub record_count: usize,
    /// As [`Table::next_deadline_ms`].
    pub next_deadline_ms: Option<i64>,
    unread: Link,
}

pub(super) type Link = Arc<Mutex<Unread>>;

#[derive(Default)]
pub(super) struct Unread {
    pages: Vec<UnreadPage>,
    handed: Handed,
}

struct UnreadPage {
    /// None only while the owner changes them.
    buckets: Option<Arc<[Bucket]>>,
    /// By bucket, once the page has changed: what is no longer to be read from it.
    handed: Vec<Tags>,
}

/// Records as they were before the owner changed them.
#[derive(Default)]
struct Handed {
    inline: ByteList,
    spilled: Vec<Arc<[u8]>>,
}

impl Table {
    pub fn freeze(&mut self) -> Frozen {
        let pages = self.pages.iter().map(|page| Some(page.buckets.clone()));
        let pages = pages.map(|buckets| UnreadPage { buckets, handed: Vec::new() }).collect();
        let unread = Arc::new(Mutex::new(Unread { pages, handed: Handed::default() }));
        self.frozen = (self.bucket_count >= MIN_LINKED_BUCKETS).then(|| unread.clone());
        Frozen { record_count: self.len, next_deadline_ms: self.next_deadline_ms(), unread }
    }
}

/// If the reader is the only other holder of `buckets`, gives it the records of bucket `index` that
/// have `tags`, and takes the page from it. The caller puts the page back in the place returned.
pub(super) fn take_back<'a>(
    link: &'a Link,
    buckets: &Arc<[Bucket]>,
    index: usize,
    tags: Tags,
) -> Option<MappedMutexGuard<'a, Option<Arc<[Bucket]>>>> {
    let place = MutexGuard::try_map(link.lock(), |Unread { pages, handed }| {
        let page = pages.get_mut(index / PAGE_BUCKETS)?;
        page.buckets.take_if(|held| Arc::ptr_eq(held, buckets) && Arc::strong_count(held) == 2)?;
        page.handed.resize(buckets.len(), Tags::NONE);
        let earlier = &mut page.handed[index % PAGE_BUCKETS];
        let requested = Tags(tags.0 & !earlier.0);
        earlier.0 |= tags.0;
        for entry in
            buckets[index % PAGE_BUCKETS].entries().filter(|entry| requested.hold(entry.tag))
        {
            match entry.spilled {
                Some(record) => handed.spilled.push(record.clone()),
                None => handed.inline.push(entry.inline),
            }
        }
        Some(&mut page.buckets)
    });
    place.ok()
}

impl Frozen {
    /// Visits each record once, letting go of each page when it is done.
    pub fn drain(self, mut visit: impl FnMut(Record)) {
        loop {
            let mut unread = self.unread.lock();
            let Some(page) = unread.pages.pop() else { return };
            let Handed { inline, spilled } = std::mem::take(&mut unread.handed);
            drop(unread);
            let buckets = page.buckets.as_deref().unwrap_or_default();
            for (index, bucket) in buckets.iter().enumerate() {
                buckets.get(index + 1).inspect(|following| following.prefetch_all());
                let handed = page.handed.get(index).copied().unwrap_or(Tags::NONE);
                let entries = bucket.entries().filter(|entry| !handed.hold(entry.tag));
                entries.for_each(|entry| visit(entry.record()));
            }
            drop(page);
            let handed = inline.iter().chain(spilled.iter().map(|record| &**record));
            handed.for_each(|record| visit(Record::decode(record)));
        }
    }
}

impl Drop for Frozen {
    /// The owner's link must not keep pages alive.
    fn drop(&mut self) {
        let unread = std::mem::take(&mut *self.unread.lock());
        drop(unread);
    }
}
