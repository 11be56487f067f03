//! Scalable Bloom filters: a chain of layers, each larger and stricter than the last, so that the
//! error rate of the whole stays below the one asked for.
//!
//! Sizes, hashes and bit positions are RedisBloom's, so a filter answers alike on either server.

mod layer;
mod rdb;
#[cfg(test)]
mod tests;

use super::extension::{
    Extension, ExtensionRef, ExtensionValue, LoadError, ModuleReader, ModuleWriter,
};
use super::murmur::murmur64a;
use layer::Probe;

pub use layer::{Layer, Shape};

/// Each layer's error rate over that of the one before: the rates sum to twice the first.
const TIGHTENING: f64 = 0.5;
const HASH_SEED: u64 = 0xc6a4_a793_5bd1_e995;

pub struct Bloom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddError {
    /// The filter does not scale, and holds its capacity.
    Full,
    /// The next layer would be too large.
    CannotGrow,
}

#[derive(Clone)]
pub struct LargeBloom {
    /// Never empty, and at most about a thousand: by then the error rate has underflowed.
    layers: Vec<Layer>,
    /// Each layer's capacity over that of the one before; absent if the filter does not scale.
    expansion: Option<u32>,
    heap_bytes: usize,
}

impl LargeBloom {
    /// An empty filter, unless it would be too large.
    pub fn new(capacity: u64, error_rate: f64, expansion: Option<u32>) -> Option<Self> {
        let error_rate = if expansion.is_some() { error_rate * TIGHTENING } else { error_rate };
        Self::from_layers(vec![Layer::new(Shape::new(capacity, error_rate))?], expansion)
    }

    pub fn from_layers(layers: Vec<Layer>, expansion: Option<u32>) -> Option<Self> {
        let heap_bytes = layers.iter().map(Layer::heap_bytes).sum();
        (!layers.is_empty()).then_some(LargeBloom { layers, expansion, heap_bytes })
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn expansion(&self) -> Option<u32> {
        self.expansion
    }

    /// Items that were found new when added.
    pub fn item_count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.len).fold(0, u64::saturating_add)
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape().capacity).fold(0, u64::saturating_add)
    }

    /// The bytes that it takes once every page has been written.
    pub fn full_bytes(&self) -> usize {
        let layers = self.layers.iter().map(|layer| size_of::<Layer>() + layer.shape().bytes());
        size_of::<Self>() + layers.sum::<usize>()
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.matches(probe(item))
    }

    /// Tells whether the item was new.
    pub fn add(&mut self, item: &[u8]) -> Result<bool, AddError> {
        let probe = probe(item);
        if self.matches(probe) {
            return Ok(false);
        }
        let newest = &self.layers[self.layers.len() - 1];
        if newest.len >= newest.shape().capacity {
            self.grow(newest.shape())?;
        }
        let newest = self.layers.last_mut().expect("a filter has a layer");
        self.heap_bytes -= newest.heap_bytes();
        newest.insert(probe);
        self.heap_bytes += newest.heap_bytes();
        Ok(true)
    }

    fn matches(&self, probe: Probe) -> bool {
        self.layers.iter().rev().any(|layer| layer.contains(probe))
    }

    fn grow(&mut self, newest: Shape) -> Result<(), AddError> {
        let capacity = newest.capacity.saturating_mul(self.expansion.ok_or(AddError::Full)?.into());
        let shape = Shape::new(capacity, newest.error_rate * TIGHTENING);
        let layer = Layer::new(shape).ok_or(AddError::CannotGrow)?;
        self.heap_bytes += layer.heap_bytes();
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }
}

fn probe(item: &[u8]) -> Probe {
    let start = murmur64a(item, HASH_SEED);
    (start, murmur64a(item, start))
}

/// A filter is never packed, so a packed value is the empty one of a new key.
impl Extension for Bloom {
    const NAME: &str = "MBbloom--";
    const ENCODING_VERSION: u16 = 4;
    type Heap = LargeBloom;

    fn load(reader: &mut dyn ModuleReader) -> Result<ExtensionValue<LargeBloom>, LoadError> {
        rdb::load(reader).map(ExtensionValue::Heap)
    }

    fn save(value: ExtensionRef<LargeBloom>, writer: &mut dyn ModuleWriter) {
        value.heap().into_iter().for_each(|filter| rdb::save(filter, writer));
    }

    /// RedisBloom digests none of a filter's contents. Here, different filters have different digests.
    fn digest(value: ExtensionRef<LargeBloom>, add: &mut dyn FnMut(&[u8])) {
        value.heap().into_iter().flat_map(LargeBloom::layers).flat_map(Layer::pages).for_each(add);
    }

    fn count_elements(value: ExtensionRef<LargeBloom>) -> usize {
        value.heap().map_or(0, |filter| filter.item_count() as usize)
    }

    fn measure_heap(filter: &LargeBloom) -> usize {
        filter.heap_bytes
    }
}
