use std::collections::BTreeMap;

use super::ordered::OrderedMap;
use super::*;
use crate::types::Element;

const DEFAULT: Limits = Limits { node_max_bytes: 4096, node_max_entries: 100 };

type Model = BTreeMap<StreamId, Vec<Vec<u8>>>;

fn id(ms: u64) -> StreamId {
    StreamId { ms, seq: 0 }
}

fn filled(count: u64, value: &[u8]) -> LargeStream {
    let mut stream = LargeStream::default();
    for ms in 1..=count {
        stream.log.append(id(ms), &[Element::new(b"field"), Element::new(value)], DEFAULT);
    }
    stream
}

fn exact(threshold: Threshold) -> Trim {
    Trim { threshold, is_approximate: false, limit: 0, references: References::Keep }
}

fn owned(entry: Entry) -> (StreamId, Vec<Vec<u8>>) {
    (entry.id, entry.pairs().flat_map(|(name, value)| [name.to_vec(), value.to_vec()]).collect())
}

fn assert_holds(log: &Log, model: &Model) {
    let all = StreamId::MIN..=StreamId::MAX;
    assert!(log.range(all.clone()).map(owned).eq(model.clone()));
    assert!(log.range_reversed(all).map(owned).eq(model.clone().into_iter().rev()));
    assert_eq!(log.nodes().iter().map(|node| node.len as usize).sum::<usize>(), model.len());
}

fn random_fields(rng: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let pairs = if rng.u8(..8) == 0 { rng.usize(1..4) } else { 2 };
    let value = |rng: &mut fastrand::Rng| match rng.u8(..) {
        0 => vec![b'v'; rng.usize(..20_000)],
        1..100 => rng.i32(..).to_string().into_bytes(),
        _ => vec![rng.u8(..); rng.usize(..40)],
    };
    (0..pairs).flat_map(|pair| [vec![b'0' + pair as u8; pair], value(rng)]).collect()
}

fn random_edit(
    rng: &mut fastrand::Rng,
    stream: &mut LargeStream,
    model: &mut Model,
    near: StreamId,
) {
    let last_id = stream.log.last_id;
    match rng.u16(..1000) {
        ..900 => {
            let later = StreamId { ms: last_id.ms + rng.u64(1..4), seq: rng.u64(..2) << 60 };
            let id = if rng.bool() { later } else { last_id.successor().unwrap() };
            let fields = random_fields(rng);
            let elements: Vec<_> = fields.iter().map(|text| Element::new(text)).collect();
            stream.log.append(id, &elements, DEFAULT);
            model.insert(id, fields);
        }
        900..995 => {
            let count = if rng.u8(..30) == 0 { 150 } else { 1 };
            let ids: Vec<_> = model.range(near..).take(count).map(|(&id, _)| id).collect();
            for id in ids.into_iter().filter(|_| rng.u8(..10) > 0).chain([near]) {
                assert_eq!(stream.log.delete(id), model.remove(&id).is_some());
            }
        }
        995..998 => stream.log.last_id = model.keys().next_back().map_or(last_id, |&id| id),
        _ => {
            let max_len = Threshold::MaxLen(rng.u64(..2000));
            let threshold = if rng.bool() { max_len } else { Threshold::MinId(near) };
            let trim = Trim { is_approximate: rng.bool(), ..exact(threshold) };
            (0..stream.trim(trim).count).for_each(|_| drop(model.pop_first()));
            match threshold {
                _ if trim.is_approximate => {}
                Threshold::MaxLen(max_len) => assert!(model.len() as u64 <= max_len),
                Threshold::MinId(min_id) => assert_eq!(model.range(..min_id).count(), 0),
            }
        }
    }
}

#[test]
fn log_matches_a_map_and_leaves_clones_alone() {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut stream, mut model) = (LargeStream::default(), Model::new());
        let mut saved = (stream.clone(), model.clone());
        for step in 0..8000 {
            let near = id(rng.u64(stream.log.first_id().ms..=stream.log.last_id.ms + 1));
            random_edit(&mut rng, &mut stream, &mut model, near);
            let (log, ids) = (&stream.log, near..=id(near.ms + 5));
            assert_eq!(log.len(), model.len() as u64);
            assert_eq!(log.first_id(), model.keys().next().copied().unwrap_or_default());
            assert_eq!(log.last().map(|entry| entry.id), model.keys().next_back().copied());
            let expected = model.range(ids.clone()).map(|(&id, _)| id);
            assert!(log.range(ids.clone()).map(|entry| entry.id).eq(expected.clone()));
            assert!(log.range_reversed(ids).map(|entry| entry.id).eq(expected.rev()));
            if step % 500 == 0 {
                assert_holds(log, &model);
                assert_holds(&saved.0.log, &saved.1);
                saved = (stream.clone(), model.clone());
            }
        }
    }
}

#[test]
fn takes_less_memory_than_listpacks_and_gives_it_back() {
    let mut stream = filled(20_000, &[b'x'; 32]);
    // A listpack spends at least ten bytes on an entry of one field.
    assert!(stream.heap_bytes() < 20_000 * (32 + 8));
    (1..=20_000).filter(|ms| ms % 50 != 0).for_each(|ms| assert!(stream.log.delete(id(ms))));
    assert!(stream.heap_bytes() < 100_000);
    stream.trim(exact(Threshold::MaxLen(0)));
    assert!(stream.heap_bytes() < 1000);
}

#[test]
fn trimming_follows_the_reference_policy() {
    for (references, removed, pending) in
        [(References::Keep, 300, 2), (References::Delete, 300, 0), (References::Respect, 248, 2)]
    {
        let (mut stream, mut group) = (filled(300, b"v"), Group::new(id(250), None));
        let (consumer, _) = group.ensure_consumer(b"c", 0);
        [5, 150].into_iter().for_each(|ms| group.assign(id(ms), consumer, 0, 1));
        stream.groups.insert(b"g", group);
        assert_eq!(stream.trim(Trim { references, ..exact(Threshold::MaxLen(0)) }).count, removed);
        assert_eq!(stream.groups.get(b"g").unwrap().pending_count(), pending);
    }
}

#[test]
fn ordered_map_matches_a_btree() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut map, mut model) = (OrderedMap::default(), BTreeMap::new());
    for step in 0..40_000_u32 {
        let key = if rng.u8(..4) == 0 { step / 8 } else { rng.u32(..=step / 8) };
        if rng.u32(..10) < [9, 1][(step / 5000 % 2) as usize] {
            assert_eq!(map.insert(key, step), model.insert(key, step));
        } else {
            let key = model.range(key / 2..).next().map_or(key, |(&key, _)| key);
            assert_eq!(map.remove(key), model.remove(&key));
        }
        let expected = model.range(key..).map(|(&key, &value)| (key, value));
        assert!(map.iter_from(key).take(3).eq(expected.take(3)));
        assert_eq!((map.len(), map.last_key()), (model.len(), model.keys().next_back().copied()));
    }
    model.keys().for_each(|&key| assert!(map.remove(key).is_some()));
    assert!(map.heap_bytes() < 500);
}

#[test]
fn pending_entries_match_a_list_in_delivery_order() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut groups = Groups::default();
    groups.insert(b"g", Group::default());
    let mut model: Vec<(StreamId, Option<(u8, i64)>)> = Vec::new();
    for step in 0..5000 {
        let mut group = groups.get_mut(b"g").unwrap();
        let (id, name, time_ms) = (id(rng.u64(..600)), rng.u8(..3), rng.i64(..20));
        let was_pending = model.extract_if(.., |item| item.0 == id).count() > 0;
        assert_eq!(group.pending(id).is_some(), was_pending);
        match rng.u8(..) {
            ..50 => assert_eq!(group.acknowledge(id), was_pending),
            50..80 => {
                group.release(id, 0);
                model.push((id, None));
            }
            _ => {
                let (owner, _) = group.ensure_consumer(&[name], 0);
                group.assign(id, owner, time_ms, 1);
                model.push((id, Some((name, time_ms))));
            }
        }
        if step % 500 == 499 {
            let owned = model.extract_if(.., |item| item.1.is_some_and(|state| state.0 == name));
            assert_eq!(group.remove_consumer(&[name]), Some(owned.count()));
            let mut expected: Vec<_> =
                model.iter().map(|&(id, state)| (id, state.map(|state| state.1))).collect();
            expected.sort_by_key(|item| item.1);
            assert!(group.by_idleness().eq(expected.iter().copied()));
            let released = expected.iter().filter(|item| item.1.is_none()).map(|item| item.0);
            assert!(group.released().into_iter().eq(released));
        }
    }
    groups.remove(b"g");
    assert_eq!(groups.heap_bytes(), 0);
}

#[test]
fn producers_forget_by_count_and_by_age() {
    let mut producers = Producers::EMPTY;
    producers.set_retention(Retention { duration_s: 10, max_size: 2 });
    for (message, ms) in [(b"a", 1000), (b"b", 2000), (b"c", 9000)] {
        producers.record(b"p", message, id(ms));
    }
    assert_eq!((producers.find(b"p", b"a"), producers.find(b"p", b"b")), (None, Some(id(2000))));
    assert_eq!(producers.tracked(12_000), (1, 1));
    producers.sweep(12_000);
    assert_eq!((producers.find(b"p", b"b"), producers.find(b"p", b"c")), (None, Some(id(9000))));
    producers.sweep(19_000);
    assert_eq!((producers.iter().len(), producers.heap_bytes()), (0, 0));
}
