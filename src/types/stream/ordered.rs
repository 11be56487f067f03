//! An ordered map in shared chunks, fastest where keys arrive and leave in order.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::types::directory;

const CHUNK_LEN: usize = 128;

#[derive(Clone)]
struct Chunk<K, V> {
    /// Keys from this one up belong here or later. It means nothing in the first chunk.
    floor: K,
    pairs: Arc<VecDeque<(K, V)>>,
}

#[derive(Clone)]
pub(super) struct OrderedMap<K, V> {
    /// Only a sole chunk may be empty: it is kept for the next key.
    chunks: VecDeque<Chunk<K, V>>,
    len: usize,
    /// Pairs that the chunks have room for.
    capacity: usize,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        OrderedMap { chunks: VecDeque::new(), len: 0, capacity: 0 }
    }
}

impl<K: Ord + Copy, V: Copy> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        let shared_header_bytes = 2 * size_of::<usize>() + size_of::<VecDeque<(K, V)>>();
        directory::heap_bytes(&self.chunks)
            + self.chunks.len() * shared_header_bytes
            + self.capacity * size_of::<(K, V)>()
    }

    pub fn get(&self, key: K) -> Option<V> {
        let (at, index) = self.search(key);
        Some(self.chunks.get(at)?.pairs[index.ok()?].1)
    }

    pub fn last_key(&self) -> Option<K> {
        Some(self.chunks.back()?.pairs.back()?.0)
    }

    /// The pairs whose key is `start` or higher.
    pub fn iter_from(&self, start: K) -> impl Iterator<Item = (K, V)> {
        let (at, Ok(index) | Err(index)) = self.search(start);
        let skips = std::iter::once(index).chain(std::iter::repeat(0));
        self.chunks
            .range(at..)
            .zip(skips)
            .flat_map(|(chunk, skip)| chunk.pairs.range(skip..))
            .copied()
    }

    /// Returns the value that was replaced.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (mut at, mut index) = match self.search(key) {
            (at, Ok(index)) => {
                return Some(self.edit(at, |pairs| std::mem::replace(&mut pairs[index].1, value)));
            }
            (at, Err(index)) => (at, index),
        };
        if self.chunks.get(at).is_none_or(|chunk| chunk.pairs.len() == CHUNK_LEN) {
            (at, index) = self.make_room(at, index, key);
        }
        self.edit(at, |pairs| {
            if pairs.len() == pairs.capacity() {
                pairs.reserve_exact(pairs.len().max(2).min(CHUNK_LEN - pairs.len()));
            }
            pairs.insert(index, (key, value));
        });
        self.len += 1;
        None
    }

    #[inline]
    pub fn remove(&mut self, key: K) -> Option<V> {
        let (at, Ok(index)) = self.search(key) else { return None };
        let (_, value) = self.edit(at, |pairs| {
            let removed = pairs.remove(index);
            if pairs.capacity() > 4 * pairs.len() + 16 {
                pairs.shrink_to(2 * pairs.len());
            }
            removed
        })?;
        self.len -= 1;
        if self.chunks[at].pairs.is_empty() && self.chunks.len() > 1 {
            self.capacity -= self.chunks.remove(at)?.pairs.capacity();
            directory::release_room(&mut self.chunks);
        }
        Some(value)
    }

    /// The chunk for `key`, and the index that it has or would have there.
    #[inline]
    fn search(&self, key: K) -> (usize, Result<usize, usize>) {
        let Some(last) = self.chunks.back() else { return (0, Err(0)) };
        if last.pairs.back().is_none_or(|pair| pair.0 < key) {
            return (self.chunks.len() - 1, Err(last.pairs.len()));
        }
        if self.chunks[0].pairs[0].0 == key {
            return (0, Ok(0));
        }
        let (mut low, mut high) = (0, self.chunks.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.chunks[middle].floor <= key { &mut low } else { &mut high }) = middle;
        }
        (low, self.chunks[low].pairs.binary_search_by_key(&key, |pair| pair.0))
    }

    /// Adds a chunk where there is none or chunk `at` is full. Returns the place for `key`.
    #[cold]
    fn make_room(&mut self, at: usize, index: usize, key: K) -> (usize, usize) {
        let half = CHUNK_LEN / 2;
        let (new_at, pairs, place) = if self.chunks.is_empty() {
            (0, VecDeque::new(), (0, 0))
        } else if index == CHUNK_LEN && at + 1 == self.chunks.len() {
            (at + 1, VecDeque::with_capacity(CHUNK_LEN), (at + 1, 0))
        } else {
            let place = if index <= half { (at, index) } else { (at + 1, index - half) };
            (at + 1, self.edit(at, |pairs| pairs.split_off(half)), place)
        };
        self.capacity += pairs.capacity();
        let floor = pairs.front().map_or(key, |pair| pair.0);
        directory::make_room(&mut self.chunks);
        self.chunks.insert(new_at, Chunk { floor, pairs: Arc::new(pairs) });
        place
    }

    #[inline]
    fn edit<R>(&mut self, at: usize, change: impl FnOnce(&mut VecDeque<(K, V)>) -> R) -> R {
        let shared = &mut self.chunks[at].pairs;
        self.capacity -= shared.capacity();
        let pairs = Arc::make_mut(shared);
        let result = change(pairs);
        self.capacity += pairs.capacity();
        result
    }
}
