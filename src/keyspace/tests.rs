//! Model tests of the table against a `HashMap`.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::*;
use crate::types::{MAX_PACKED_BYTES, Object, ValueRef, ValueSlot};
use crate::util::byte_list::ByteList;
use crate::util::slot::{shard_of, slot_of};

type Model = HashMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

fn contents(entry: Entry) -> (Vec<u8>, (Vec<u8>, Option<i64>)) {
    let value = match entry.value_ref() {
        ValueRef::Packed(bytes) => bytes.to_vec(),
        ValueRef::Object(Object::String(bytes)) => bytes.to_vec(),
        ValueRef::Object(_) => panic!("only strings are stored"),
    };
    (entry.key().to_vec(), (value, entry.expiry_ms()))
}

fn key(number: usize) -> Vec<u8> {
    let padding = if number.is_multiple_of(97) { number % 1500 } else { 0 };
    format!("{number}{}", "k".repeat(padding)).into_bytes()
}

fn value(rng: &mut Rng) -> Vec<u8> {
    let limit = [20_000, 600, 600].get(rng.usize(..100)).copied().unwrap_or(40);
    vec![rng.u8(..); rng.usize(..limit)]
}

/// Applies one random change to `table` and `model`. `removals` is the percentage of changes that
/// remove a key.
fn change(table: &mut Table, model: &mut Model, rng: &mut Rng, keys: usize, removals: u32) {
    let key = key(rng.usize(..keys));
    let expiry_ms = rng.bool().then(|| rng.i64(1..1000));
    let found = table.find(&key, hash_key(&key));
    assert_eq!(found.map(|(_, entry)| contents(entry).1).as_ref(), model.get(&key));
    let (position, bytes) = (found.map(|(position, _)| position), value(rng));
    if rng.u32(..100) < removals {
        position.into_iter().for_each(|position| table.remove(position));
        model.remove(&key);
        return;
    }
    let Some(position) = position else {
        table.insert(&key, hash_key(&key), NewValue::string(&bytes), expiry_ms, 0);
        model.insert(key, (bytes, expiry_ms));
        return;
    };
    let (mut entry, expected) = (table.edit(position), model.get_mut(&key).unwrap());
    let is_packed = matches!(entry.value_ref(), ValueRef::Packed(_));
    match rng.u8(..3) {
        0 => {
            entry.set_expiry(expiry_ms);
            expected.1 = expiry_ms;
        }
        1 if is_packed && expected.0.len() + bytes.len() <= MAX_PACKED_BYTES => {
            let start = rng.usize(..=expected.0.len());
            let cut = start..rng.usize(start..=expected.0.len());
            entry.splice(cut.clone(), bytes.len()).copy_from_slice(&bytes);
            expected.0.splice(cut, bytes);
        }
        _ => {
            entry.overwrite(NewValue::string(&bytes), expiry_ms);
            *expected = (bytes, expiry_ms);
        }
    }
}

fn filled(rng: &mut Rng, keys: usize) -> (Table, Model) {
    let (mut table, mut model) = (Table::default(), Model::new());
    (0..keys * 2).for_each(|_| change(&mut table, &mut model, rng, keys, 10));
    (table, model)
}

#[test]
fn follows_the_model_while_it_grows_and_shrinks() {
    let rng = &mut Rng::with_seed(1);
    let (mut table, mut model) = (Table::default(), Model::new());
    for removals in [10, 99, 30] {
        (0..50_000).for_each(|_| change(&mut table, &mut model, rng, 12_000, removals));
        table.release_surplus();
        assert_eq!(table.entries().map(contents).collect::<Model>(), model);
        assert_eq!(table.len(), model.len());
        assert_eq!(
            table.expiring_count(),
            model.values().filter(|value| value.1.is_some()).count()
        );
        assert!(table.index_bytes() < 16 * table.len() + 1024);
        assert!(model.contains_key(table.random(rng).unwrap().key()));
    }
}

#[test]
fn a_scan_sees_lasting_keys_once_whatever_is_resized() {
    for removals in [0, 100] {
        let rng = &mut Rng::with_seed(2);
        let (mut table, mut model) = filled(rng, 8000);
        let before = model.clone();
        let (mut seen, mut cursor) = (HashSet::new(), Some(0));
        while let Some(at) = cursor {
            cursor = table
                .scan(at, rng.usize(1..40), |entry| assert!(seen.insert(entry.key().to_vec())));
            let keys = if removals == 0 { 30_000 } else { 8000 };
            (0..40).for_each(|_| change(&mut table, &mut model, rng, keys, removals));
        }
        assert!(before.keys().all(|key| seen.contains(key) || !model.contains_key(key)));
    }
}

#[test]
fn a_sweep_finds_exactly_the_due_keys_and_their_pages_go_back() {
    let (mut table, mut model) = filled(&mut Rng::with_seed(3), 8000);
    model.retain(|key, value| {
        value.1.is_some() || {
            table.remove(table.find(key, hash_key(key)).unwrap().0);
            false
        }
    });
    for now_ms in [300, 301, 1000] {
        while table.may_have_due(now_ms) {
            let mut due = ByteList::default();
            table.collect_due(now_ms, &mut due);
            due.iter().for_each(|key| table.remove(table.find(key, hash_key(key)).unwrap().0));
        }
        model.retain(|_, value| value.1 >= Some(now_ms));
        assert_eq!(table.entries().map(contents).collect::<Model>(), model);
    }
    while table.has_surplus() {
        table.release_surplus();
    }
    assert_eq!((table.used_bytes(), table.heap_value_count()), (0, 0));
    assert!(table.mapped_bytes() <= 128 * 1024);
}

#[test]
fn a_cluster_table_lists_each_slot_however_its_keys_are_spread() {
    const SHARDS: usize = 3;
    let (rng, mut table) = (&mut Rng::with_seed(5), Table::new(Layout::by_slot(SHARDS)));
    let name = |n: usize| match n % 4 {
        0 => format!("{n}").into_bytes(),
        tag => format!("{{{}}}{n}", ["", "b", "e", "f"][tag]).into_bytes(),
    };
    let shard = shard_of(b"b", SHARDS);
    let names: Vec<_> =
        (0..24_000).map(name).filter(|key| shard_of(key, SHARDS) == shard).collect();
    for kept_percent in [100, 30, 1, 0, 60] {
        let mut by_slot: HashMap<u16, HashSet<Vec<u8>>> = HashMap::new();
        for key in &names {
            let (keeps, kept) =
                (rng.u32(..100) < kept_percent, by_slot.entry(slot_of(key)).or_default());
            match table.find(key, hash_key(key)) {
                Some((position, _)) if !keeps => table.remove(position),
                None if keeps => {
                    _ = table.insert(key, hash_key(key), NewValue::string(b""), None, 0)
                }
                _ => {}
            }
            kept.extend(keeps.then(|| key.clone()));
        }
        for (&slot, keys) in &by_slot {
            assert_eq!(table.slot_len(slot), keys.len());
            assert_eq!(
                &table.slot_entries(slot).map(|e| e.key().to_vec()).collect::<HashSet<_>>(),
                keys
            );
        }
        let (mut seen, mut cursor) = (HashSet::new(), Some(0));
        while let Some(at) = cursor {
            assert!(at >> table.layout().cursor_bits() == 0);
            cursor = table.scan(at, 10, |entry| assert!(seen.insert(entry.key().to_vec())));
        }
        assert_eq!(seen, by_slot.into_values().flatten().collect());
        for _ in 0..100 {
            assert!(table.random(rng).map_or(seen.is_empty(), |entry| seen.contains(entry.key())));
        }
    }
}

struct Saved(Model);

impl SnapshotSink for Saved {
    fn save(&mut self, entry: Entry<'_>, _: Option<crate::types::table::Frozen>) {
        let (key, value) = contents(entry);
        assert!(self.0.insert(key, value).is_none(), "saved twice");
    }
}

#[test]
fn a_snapshot_holds_the_table_as_it_was_at_the_start() {
    let rng = &mut Rng::with_seed(4);
    let (mut table, mut model) = filled(rng, 4000);
    for _ in 0..3 {
        let expected = model.clone();
        table.start_saving(Box::new(Saved(Model::new())));
        let sink: Box<dyn Any> = loop {
            (0..30).for_each(|_| change(&mut table, &mut model, rng, 5000, 30));
            if let Some(sink) = table.save_page() {
                break sink;
            }
        };
        assert_eq!(sink.downcast::<Saved>().unwrap().0, expected);
    }
}
