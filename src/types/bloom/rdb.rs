//! RedisBloom's RDB layout for a filter.

use super::{LargeBloom, Layer, Shape};
use crate::types::extension::{LoadError, ModuleReader, ModuleWriter};

const UNROUNDED: u64 = 1;

const WIDE_HASHES: u64 = 4;

const NOT_SCALING: u64 = 8;

/// By then the error rate, halved for each layer, has underflowed.
const MAX_LAYERS: u64 = 1100;

pub fn save(filter: &LargeBloom, writer: &mut dyn ModuleWriter) {
    let not_scaling = if filter.expansion().is_none() { NOT_SCALING } else { 0 };
    writer.write_unsigned(filter.item_count());
    writer.write_unsigned(filter.layers().len() as u64);
    writer.write_unsigned(UNROUNDED | WIDE_HASHES | not_scaling);
    writer.write_unsigned(filter.expansion().unwrap_or(2).into());
    for layer in filter.layers() {
        let shape = layer.shape();
        writer.write_unsigned(shape.capacity);
        writer.write_double(shape.error_rate);
        writer.write_unsigned(shape.hashes.into());
        writer.write_double(shape.bits_per_item);
        writer.write_unsigned(shape.bits);
        writer.write_unsigned(0);
        writer.write_string(shape.bytes(), &mut layer.pages());
        writer.write_unsigned(layer.len);
    }
}

pub fn load(reader: &mut dyn ModuleReader) -> Result<LargeBloom, LoadError> {
    let (_item_count, layer_count) = (reader.read_unsigned()?, reader.read_unsigned()?);
    let (options, expansion) = (reader.read_unsigned()?, reader.read_unsigned()?);
    if options & WIDE_HASHES == 0 {
        return Err(LoadError("Bloom filters with 32-bit hashes are not supported"));
    }
    if layer_count > MAX_LAYERS {
        return Err(LoadError("a Bloom filter has too many layers"));
    }
    let layers = (0..layer_count).map(|_| load_layer(reader)).collect::<Result<_, _>>()?;
    let expansion =
        u32::try_from(expansion).ok().filter(|&factor| factor > 0 && options & NOT_SCALING == 0);
    LargeBloom::from_layers(layers, expansion).ok_or(LoadError("a Bloom filter has no layer"))
}

fn load_layer(reader: &mut dyn ModuleReader) -> Result<Layer, LoadError> {
    let (capacity, error_rate) = (reader.read_unsigned()?, reader.read_double()?);
    let hashes = reader.read_unsigned()?.try_into().unwrap_or(0);
    let bits_per_item = reader.read_double()?;
    let (bits, power_of_two) = (reader.read_unsigned()?, reader.read_unsigned()?);
    let bits = if (1..64).contains(&power_of_two) { 1 << power_of_two } else { bits };
    let shape = Shape { capacity, error_rate, bits_per_item, hashes, bits };
    let (bytes, len) = (reader.read_string()?, reader.read_unsigned()?);
    let layer = (bytes.len() == shape.bytes()).then(|| Layer::from_bits(shape, len, &bytes));
    layer.flatten().ok_or(LoadError("a Bloom filter's parameters are invalid"))
}
