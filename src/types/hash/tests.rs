use std::collections::BTreeSet;

use super::*;
use crate::types::{Body, MAX_PACKED_BYTES, Value};

/// Redis's small form, kept at any size.
#[derive(Default)]
struct Model {
    fields: Vec<(Vec<u8>, Vec<u8>, Option<i64>)>,
    is_hashtable: bool,
    had_deadline: bool,
}

impl Model {
    fn records(&self) -> Vec<Record<'_>> {
        let fields = self.fields.iter();
        fields.map(|(key, value, at_ms)| Record { key, value, deadline_ms: *at_ms }).collect()
    }

    fn position(&self, field: &[u8]) -> Option<usize> {
        self.fields.iter().position(|(name, ..)| name == field)
    }

    fn set(&mut self, field: &[u8], value: &[u8], ttl: Ttl, limits: Limits) {
        let at = self.position(field).unwrap_or_else(|| {
            self.fields.push((field.to_vec(), Vec::new(), None));
            self.fields.len() - 1
        });
        self.fields[at].1 = value.to_vec();
        self.is_hashtable |= self.fields.len() > limits.max_entries;
        self.is_hashtable |= value.len().max(field.len()) > limits.max_value_bytes;
        self.set_ttl(at, ttl);
    }

    fn set_ttl(&mut self, at: usize, ttl: Ttl) {
        if let Ttl::At(time_ms) = ttl {
            let (field, value, _) = self.fields.remove(at);
            let to = self.fields.partition_point(|old| old.2.is_some_and(|old| old < time_ms));
            self.fields.insert(to, (field, value, Some(time_ms)));
            self.had_deadline = true;
        } else if ttl == Ttl::Clear && self.fields[at].2.take().is_some() {
            self.fields[at..].rotate_left(1);
        }
    }

    fn check(&self, value: &Value) {
        let hash = value.read::<Hash>();
        let (mut expected, mut found) = (self.records(), hash.iter().collect::<Vec<_>>());
        let earliest_ms = expected.first().and_then(|record| record.deadline_ms);
        assert_eq!(hash.next_deadline_ms().is_some(), earliest_ms.is_some());
        assert!(hash.next_deadline_ms() <= earliest_ms);
        if let Body::Packed(bytes) = &value.body {
            assert!(bytes.len() <= MAX_PACKED_BYTES && earliest_ms.is_none());
        }
        if self.is_hashtable {
            expected.sort_by_key(|record| record.key);
            found.sort_by_key(|record| record.key);
        }
        assert_eq!((hash.len(), &found), (expected.len(), &expected));
        let small_name = if self.had_deadline { "listpackex" } else { "listpack" };
        assert_eq!(hash.encoding(), if self.is_hashtable { "hashtable" } else { small_name });
    }
}

fn run(seed: u64, field_count: usize, longest: usize, limits: Limits) {
    let mut rng = Rng::with_seed(seed);
    let (mut value, mut model) = (Value::empty(Kind::Hash), Model::default());
    for step in 0..1_500 {
        let field = "f".repeat(rng.usize(..field_count) % 20) + &"0".repeat(rng.usize(..2));
        let field = [field, rng.usize(..field_count).to_string()][rng.usize(..2)].clone();
        let (field, text) = (field.as_bytes(), vec![step as u8; rng.usize(..=longest)]);
        let deadline = if step > 500 { Ttl::At(step + rng.i64(0..50)) } else { Ttl::Keep };
        let ttl = [Ttl::Keep, Ttl::Clear, deadline][rng.usize(..3)];
        let old = model.position(field);
        assert_eq!(value.read::<Hash>().get(field), old.map(|at| model.records()[at]));
        let mut hash = value.write::<Hash>();
        match rng.u8(..10) {
            0 | 1 => {
                assert_eq!(hash.remove(field), old.map(|at| model.fields.remove(at)).is_some())
            }
            2 => {
                hash.set_ttl(hash.locate(field), field, ttl);
                old.into_iter().for_each(|at| model.set_ttl(at, ttl));
            }
            3 => hash.remove_due(step, usize::MAX, |field| {
                assert!(model.fields.remove(model.position(field).unwrap()).2.unwrap() < step);
            }),
            _ => {
                assert_eq!(hash.set(field, &text, ttl, limits), old.is_none());
                model.set(field, &text, ttl, limits);
            }
        }
        model.check(&value);
    }
}

#[test]
fn follows_the_model_in_every_form() {
    let roomy = Limits { max_entries: 1_000, max_value_bytes: 1_000 };
    run(1, 10, 20, Limits::default());
    run(2, 10, 70, Limits::default());
    run(3, 300, 10, Limits { max_entries: 100, max_value_bytes: 64 });
    run(4, 100, 600, roomy);
    run(5, 100, 600, Limits::default());
    run(6, 5, 3, Limits { max_entries: 0, max_value_bytes: 0 });
}

#[test]
fn a_value_too_long_to_index_becomes_a_table() {
    let limits = Limits { max_entries: 10, max_value_bytes: usize::MAX };
    let (mut value, long) = (Value::empty(Kind::Hash), vec![7; 17 << 20]);
    value.write::<Hash>().set(b"long", &long, Ttl::Clear, limits);
    assert!(value.read::<Hash>().get(b"long").unwrap().value == long);
}

#[test]
fn loading_keeps_the_order_and_refuses_repeats() {
    let record = |key, deadline_ms| Record { key, value: b"v", deadline_ms };
    let records = [record(b"a", Some(5)), record(b"b", Some(5)), record(b"c", None)];
    let mut value = Value::empty(Kind::Hash);
    assert!(records.iter().all(|&record| value.write::<Hash>().load(record, Limits::default())));
    assert!(!value.write::<Hash>().load(records[1], Limits::default()));
    assert_eq!(value.read::<Hash>().iter().collect::<Vec<_>>(), records);
}

#[test]
fn samples_are_distinct_and_reach_every_field() {
    let mut rng = Rng::with_seed(7);
    for len in [10, 600] {
        let mut value = Value::empty(Kind::Hash);
        for n in 0..len {
            value.write::<Hash>().set(n.to_string().as_bytes(), b"", Ttl::Clear, Limits::default());
        }
        for count in [0, len / 10, len / 2, len, len + 1] {
            let mut reached = BTreeSet::new();
            for _ in 0..200 {
                let mut fields = Vec::new();
                value.read::<Hash>().sample(count, &mut rng, |record| fields.push(record.key));
                assert_eq!(fields.len(), count.min(len));
                assert_eq!(fields.iter().collect::<BTreeSet<_>>().len(), fields.len());
                reached.extend(fields);
            }
            assert_eq!(reached.len(), if count == 0 { 0 } else { len });
        }
    }
}
