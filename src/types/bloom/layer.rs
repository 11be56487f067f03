//! One fixed-size Bloom filter, bit for bit as RedisBloom lays it out.
//!
//! Its bits are in shared pages, each allocated when first written: reserving a large filter
//! pauses no one.

use std::sync::Arc;

use crate::types::buffer::{self, CHUNK_BYTES as PAGE_BYTES};

// RedisBloom's roundings. The exact values give some error rates another number of hashes.
#[expect(clippy::approx_constant)]
const LN_2: f64 = 0.693147180559945;
const LN_2_SQUARED: f64 = 0.480453013918201;

/// Enough for 2^30 items at an error rate of one in a million.
const MAX_BITS: u64 = 1 << 35;
/// What the smallest positive error rate calls for.
const MAX_HASHES: u32 = 1075;
static ZERO_PAGE: [u8; PAGE_BYTES] = [0; _];

/// The two hashes of an item, from which all its bits follow.
pub(super) type Probe = (u64, u64);

/// The figures of a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub capacity: u64,
    pub error_rate: f64,
    pub bits_per_item: f64,
    pub hashes: u32,
    pub bits: u64,
}

impl Shape {
    pub fn new(capacity: u64, error_rate: f64) -> Shape {
        let bits_per_item = -error_rate.ln() / LN_2_SQUARED;
        let bits = ((capacity as f64 * bits_per_item) as u64).clamp(1, 2 * MAX_BITS);
        let hashes = (LN_2 * bits_per_item).ceil() as u32;
        Shape { capacity, error_rate, bits_per_item, hashes, bits: bits.next_multiple_of(64) }
    }

    pub fn bytes(&self) -> usize {
        (self.bits / 8) as usize
    }
}

#[derive(Clone)]
pub struct Layer {
    shape: Shape,
    /// Items added.
    pub len: u64,
    pages: Vec<Option<Arc<[u8]>>>,
    page_bytes: usize,
}

impl Layer {
    /// An empty layer, unless `shape` is too large or makes no sense.
    pub fn new(shape: Shape) -> Option<Layer> {
        let is_valid = (1..=MAX_BITS).contains(&shape.bits)
            && shape.bits.is_multiple_of(8)
            && (1..=MAX_HASHES).contains(&shape.hashes)
            && shape.capacity > 0
            && shape.error_rate > 0.0
            && shape.error_rate < 1.0;
        is_valid.then(|| {
            let pages = vec![None; shape.bytes().div_ceil(PAGE_BYTES)];
            Layer { shape, len: 0, pages, page_bytes: 0 }
        })
    }

    /// A layer with the bits that [`Self::pages`] gave.
    pub fn from_bits(shape: Shape, len: u64, bits: &[u8]) -> Option<Layer> {
        let mut layer = Layer::new(shape).filter(|_| bits.len() == shape.bytes())?;
        for (index, page) in bits.chunks(PAGE_BYTES).enumerate() {
            if page != &ZERO_PAGE[..page.len()] {
                layer.page_mut(index).copy_from_slice(page);
            }
        }
        Some(Layer { len, ..layer })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The bits, in pieces.
    pub fn pages(&self) -> impl Iterator<Item = &[u8]> {
        let pages = self.pages.iter().enumerate();
        pages.map(|(index, page)| page.as_deref().unwrap_or(&ZERO_PAGE[..self.page_len(index)]))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Layer>() + size_of_val(&self.pages[..]) + self.page_bytes
    }

    #[inline]
    pub(super) fn contains(&self, probe: Probe) -> bool {
        // Testing a few bits between branches lets their cache misses overlap.
        (0..self.shape.hashes).step_by(4).all(|first| {
            let batch = first..self.shape.hashes.min(first + 4);
            batch.fold(true, |all, nth| all & self.is_set(self.place(probe, nth)))
        })
    }

    pub(super) fn insert(&mut self, probe: Probe) {
        for nth in 0..self.shape.hashes {
            let place @ (page, byte, mask) = self.place(probe, nth);
            if !self.is_set(place) {
                self.page_mut(page)[byte] |= mask;
            }
        }
        self.len = self.len.saturating_add(1);
    }

    /// The page, byte and mask of an item's `nth` bit.
    #[inline]
    fn place(&self, (start, step): Probe, nth: u32) -> (usize, usize, u8) {
        let bit = start.wrapping_add(step.wrapping_mul(nth.into())) % self.shape.bits;
        let byte = (bit / 8) as usize;
        (byte / PAGE_BYTES, byte % PAGE_BYTES, 1 << (bit % 8))
    }

    #[inline]
    fn is_set(&self, (page, byte, mask): (usize, usize, u8)) -> bool {
        self.pages[page].as_ref().is_some_and(|page| page[byte] & mask != 0)
    }

    fn page_len(&self, index: usize) -> usize {
        (self.shape.bytes() - index * PAGE_BYTES).min(PAGE_BYTES)
    }

    fn page_mut(&mut self, index: usize) -> &mut [u8] {
        let len = self.page_len(index);
        Arc::make_mut(self.pages[index].get_or_insert_with(|| {
            let page = buffer::zeroed(len);
            self.page_bytes += buffer::heap_bytes(&page);
            page
        }))
    }
}
