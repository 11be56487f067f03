//! Large bytes that requests, values and replies refer to instead of copying.

use std::ops::Deref;
use std::sync::Arc;

pub type SharedBytes = Arc<Vec<u8>>;

/// All of a buffer but its ends, so that a value can stay in the request that brought it.
#[derive(Clone)]
pub struct SharedSlice {
    buffer: SharedBytes,
    head_bytes: usize,
    tail_bytes: usize,
}

impl SharedSlice {
    /// `part` without a copy, if it lies in `buffer` and keeping the rest wastes little.
    pub fn within(buffer: &SharedBytes, part: &[u8]) -> Option<SharedSlice> {
        let head_bytes = buffer.element_offset(part.first()?)?;
        let tail_bytes = (buffer.len() - head_bytes).checked_sub(part.len())?;
        (buffer.capacity() - part.len() <= part.len() / 32).then(|| SharedSlice {
            buffer: Arc::clone(buffer),
            head_bytes,
            tail_bytes,
        })
    }

    /// Bytes allocated.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Moves the bytes to a new allocation, unless anything else refers to them. Returns how many.
    pub fn defragment(&mut self) -> Option<usize> {
        Arc::get_mut(&mut self.buffer)?;
        *self = self.to_vec().into();
        Some(self.len())
    }

    /// Copies the bytes first, if anything else refers to them.
    pub fn to_mut(&mut self) -> &mut Vec<u8> {
        if self.head_bytes + self.tail_bytes > 0 {
            *self = self.to_vec().into();
        }
        Arc::make_mut(&mut self.buffer)
    }
}

impl Deref for SharedSlice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.head_bytes..self.buffer.len() - self.tail_bytes]
    }
}

impl From<SharedBytes> for SharedSlice {
    fn from(buffer: SharedBytes) -> Self {
        SharedSlice { buffer, head_bytes: 0, tail_bytes: 0 }
    }
}

impl From<Vec<u8>> for SharedSlice {
    fn from(bytes: Vec<u8>) -> Self {
        Arc::new(bytes).into()
    }
}
