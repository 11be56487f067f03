//! Many byte strings in two allocations.

use smallvec::SmallVec;

#[derive(Clone, Default)]
pub struct ByteList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteList {
    pub fn push(&mut self, item: &[u8]) {
        self.bytes.extend_from_slice(item);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn slices(&self) -> SmallVec<[&[u8]; 8]> {
        self.iter().collect()
    }
}

impl<T: AsRef<[u8]>> Extend<T> for ByteList {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item.as_ref()));
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for ByteList {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = ByteList::default();
        list.extend(items);
        list
    }
}
