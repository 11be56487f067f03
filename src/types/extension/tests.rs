//! A second extension type, which is packed while it is short.

use super::*;
use crate::config::Config;
use crate::formats::rdb::Limits;
use crate::formats::rdb::payload::{Sealed, dump};
use crate::keyspace::{NewValue, Table, hash_key};

pub struct Blob;

fn get_bytes(value: ExtensionRef<'_, Vec<u8>>) -> &[u8] {
    match value {
        ExtensionRef::Packed(bytes) => bytes,
        ExtensionRef::Heap(bytes) => bytes,
    }
}

impl Extension for Blob {
    const NAME: &str = "test-blob";
    const ENCODING_VERSION: u16 = 1;
    type Heap = Vec<u8>;

    fn load(reader: &mut dyn ModuleReader) -> Result<ExtensionValue<Vec<u8>>, LoadError> {
        let bytes = reader.read_string()?;
        Ok(if bytes.len() < 100 {
            ExtensionValue::Packed(bytes)
        } else {
            ExtensionValue::Heap(bytes)
        })
    }

    fn save(value: ExtensionRef<Vec<u8>>, writer: &mut dyn ModuleWriter) {
        let bytes = get_bytes(value);
        writer.write_string(bytes.len(), &mut [bytes].into_iter());
    }

    fn digest(value: ExtensionRef<Vec<u8>>, add: &mut dyn FnMut(&[u8])) {
        add(get_bytes(value));
    }

    fn count_elements(value: ExtensionRef<Vec<u8>>) -> usize {
        get_bytes(value).len()
    }

    fn measure_heap(bytes: &Vec<u8>) -> usize {
        bytes.capacity()
    }
}

fn assert_round_trip(table: &Table, expected: &[u8]) {
    let entry = table.get(b"key").unwrap();
    assert_eq!((entry.kind(), entry.kind().name()), (Blob::KIND, "test-blob"));
    assert_ne!(entry.kind(), Bloom::KIND);
    let payload = dump(entry.kind(), entry.value_ref(), true);
    let value =
        Sealed::open(&payload, true).unwrap().value(Limits::from(&Config::default())).unwrap();
    assert_eq!(get_bytes(value.read::<Blob>()), expected);
    assert_eq!(
        crate::types::describe::element_count(value.kind, value.value_ref()),
        expected.len()
    );
}

#[test]
fn an_extension_value_is_packed_in_its_entry_and_then_moves_to_the_heap() {
    let (mut table, hash) = (Table::default(), hash_key(b"key"));
    let entry = table.insert(b"key", hash, NewValue::Buffered(Blob::KIND), None, 0);
    Blob::writer(entry).splice(0..0, 5).copy_from_slice(b"small");
    assert_eq!(table.heap_value_count(), 0);
    assert_round_trip(&table, b"small");

    let (position, _) = table.find(b"key", hash).unwrap();
    let mut writer = Blob::writer(table.edit(position));
    writer.set_heap(vec![7; 20_000]);
    writer.heap_mut().unwrap().push(7);
    assert!(table.memory_bytes() > 20_000);
    assert_round_trip(&table, &[7; 20_001]);
}
