use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

fn key(n: usize) -> Vec<u8> {
    format!("key:{n:09}").into_bytes()
}

fn filled(keys: std::ops::Range<usize>) -> Table {
    let mut table = Table::default();
    keys.for_each(|n| assert!(table.insert(Record::new(&key(n), b""))));
    table
}

fn assert_holds(table: &Table, model: &Model) {
    let owned = |record: Record| (record.key.to_vec(), (record.value.to_vec(), record.deadline_ms));
    assert_eq!((table.len(), table.iter().count()), (model.len(), model.len()));
    assert_eq!(&table.iter().map(owned).collect::<Model>(), model);
    let earliest_ms = model.values().filter_map(|(_, deadline_ms)| *deadline_ms).min();
    assert_eq!(table.next_deadline_ms().is_some(), earliest_ms.is_some());
    assert!(table.next_deadline_ms() <= earliest_ms);
}

#[test]
fn follows_a_map_while_clones_stay_as_they_were() {
    let mut rng = Rng::with_seed(1);
    let (mut table, mut model) = (Table::default(), Model::new());
    let mut clones = Vec::new();
    for step in 0..40_000 {
        let key = if step % 999 == 0 { Vec::new() } else { key(rng.usize(..2_000)) };
        table.prefetch(&key, Reach::Index);
        table.prefetch(&key, Reach::Record);
        let found = table.get(&key).map(|record| (record.value.to_vec(), record.deadline_ms));
        assert_eq!(found.as_ref(), model.get(&key));
        let growing = step / 10_000 % 2 == 0;
        if rng.u8(..20) < if growing { 16 } else { 1 } {
            let len = [0, 8, 8, rng.usize(..40), rng.usize(225..260)][rng.usize(..5)];
            let value = vec![step as u8; len];
            let deadline_ms = (rng.u8(..4) == 0).then(|| step + rng.i64(1..3_000));
            let is_new = table.insert(Record { key: &key, value: &value, deadline_ms });
            assert_eq!(is_new, model.insert(key, (value, deadline_ms)).is_none());
        } else {
            assert_eq!(table.remove(&key), model.remove(&key).is_some());
        }
        if step % 500 == 0 {
            while table.next_deadline_ms().is_some_and(|deadline_ms| deadline_ms < step) {
                table.remove_due(step, 10, |key| {
                    assert!(model.remove(key).unwrap().1.unwrap() < step);
                });
            }
            assert_holds(&table, &model);
        }
        if step % 7_000 == 0 {
            clones.push((table.clone(), model.clone()));
        }
    }
    clones.iter().for_each(|(clone, model)| assert_holds(clone, model));
}

#[test]
fn a_frozen_table_is_read_as_it_was_and_is_not_copied() {
    for (seed, adding_percent) in [(1, 90), (2, 50), (3, 5)] {
        let (mut table, rng) = (filled(0..10_000), &mut Rng::with_seed(seed));
        let mut change = |table: &mut Table| {
            let (key, value) = (key(rng.usize(..20_000)), vec![7; [8, 9, 300][rng.usize(..3)]]);
            if rng.u8(..100) < adding_percent {
                let deadline_ms = rng.bool().then(|| rng.i64(0..50));
                table.insert(Record { key: &key, value: &value, deadline_ms });
            } else if let Some(spot) = table.random_spot(rng) {
                table.remove_at(spot);
            }
            if rng.u16(..2000) == 0 {
                table.remove_due(10, 100, |_| ());
            }
        };
        (0..2000).for_each(|_| change(&mut table));
        let own = |record: Record| (record.key.to_vec(), record.value.to_vec(), record.deadline_ms);
        let mut expected: BTreeSet<_> = table.iter().map(own).collect();
        let (frozen, first_page) = (table.freeze(), Arc::as_ptr(&table.pages[0].buckets));
        (0..2000).for_each(|_| change(&mut table));
        assert!(std::ptr::eq(Arc::as_ptr(&table.pages[0].buckets), first_page));
        let mut clone = (seed == 2).then(|| table.clone());
        assert_eq!(frozen.record_count, expected.len());
        frozen.drain(|record| {
            assert!(expected.remove(&own(record)));
            [&mut table].into_iter().chain(&mut clone).for_each(&mut change);
        });
        assert!(expected.is_empty());
    }
}

#[test]
fn due_records_are_found_in_every_page() {
    let mut table = filled(0..20_000);
    for n in (0..20_000).step_by(100) {
        table.insert(Record { key: &key(n), value: b"", deadline_ms: Some(n as i64) });
    }
    for n in (0..20_000).step_by(100) {
        assert_eq!(table.next_deadline_ms(), Some(n as i64));
        let mut removed = Vec::new();
        table.remove_due(n as i64 + 1, usize::MAX, |key| removed.push(key.to_vec()));
        assert_eq!(removed, [key(n)]);
    }
    assert_eq!(table.next_deadline_ms(), None);
}

#[test]
fn a_scan_sees_each_lasting_key_once_while_the_table_grows_and_shrinks() {
    let mut table = filled(0..500);
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    for round in 0.. {
        let before = seen.len();
        cursor = table.scan(cursor, 25, |record| assert!(seen.insert(record.key.to_vec())));
        assert!(seen.len() - before <= 26);
        if cursor == 0 {
            break;
        }
        for n in 500..2_500 {
            match round % 4 {
                0 => assert!(table.insert(Record::new(&key(n), b""))),
                2 => assert!(table.remove(&key(n))),
                _ => break,
            }
        }
    }
    assert!((0..500).all(|n| seen.contains(&key(n))));
}

#[test]
fn memory_is_small_and_comes_back() {
    let mut table = filled(0..20_000);
    assert!(table.heap_bytes() < 20_000 * (13 + 8), "{}", table.heap_bytes());
    // Scan order is the worst: what is left crowds into a few buckets.
    let mut cursor = 0;
    while !table.is_empty() {
        let mut keys = Vec::new();
        cursor = table.scan(cursor, 100, |record| keys.push(record.key.to_vec()));
        keys.iter().for_each(|key| assert!(table.remove(key)));
    }
    assert!(table.heap_bytes() < 500, "{}", table.heap_bytes());
    assert!(table.widest <= CROWDED);
}

#[test]
fn samples_are_fair() {
    // Three buckets, unevenly full.
    let table = filled(0..90);
    let mut rng = Rng::with_seed(2);
    let mut draws = BTreeMap::new();
    for _ in 0..90_000 {
        *draws.entry(table.random(&mut rng).unwrap().key).or_insert(0) += 1;
    }
    assert_eq!(draws.len(), 90);
    assert!(draws.values().all(|count| (800..1_200).contains(count)), "{draws:?}");
    assert!(Table::default().random(&mut rng).is_none());
}

#[test]
fn a_table_built_at_once_has_just_its_keys() {
    for count in [0, 1, 33, 700, 9000] {
        let key = |number: usize| format!("{number:0width$}", width = number % 300).into_bytes();
        let mut table = Table::of_keys(&(0..count).map(|number| key(2 * number)).collect());
        assert_eq!((table.len(), table.iter().count()), (count, count));
        for first in (0..2 * count).step_by(32) {
            let keys: Vec<_> = (first..(first + 32).min(2 * count)).map(key).collect();
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            assert_eq!(table.which_of(&keys), 0x5555_5555 >> (32 - keys.len()));
        }
        assert!((0..count).all(|number| table.remove(&key(2 * number))));
        assert!(table.is_empty());
    }
}
