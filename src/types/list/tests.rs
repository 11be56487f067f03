use std::collections::VecDeque;

use super::*;
use crate::types::{HeapValue, Value, directory};

const DEFAULT: Limits = Limits { max_listpack_size: -2 };

fn random_text(rng: &mut fastrand::Rng, long_percent: u8) -> Vec<u8> {
    match rng.u8(..100) {
        roll if roll < long_percent => {
            let edge = [208, 256, 1000, 3000, 8192, 20_000][rng.usize(..6)];
            vec![rng.u8(..); edge - rng.usize(..2)]
        }
        ..50 => rng.u8(..4).to_string().into_bytes(),
        50..70 => (rng.i64(..) >> rng.u32(..64)).to_string().into_bytes(),
        _ => vec![rng.u8(..); rng.usize(..60)],
    }
}

fn assert_holds(value: &Value, model: &VecDeque<Vec<u8>>) {
    let list = value.read::<List>();
    let elements = || model.iter().map(|text| Element::new(text));
    assert!(list.iter().eq(elements()));
    assert!(list.walk(End::Tail, 0).eq(elements().rev()));
    assert_eq!(list.header().0.listpack_bytes, elements().map(Element::listpack_bytes).sum());
    if let Form::HeapValue(large) = list.0 {
        let buffers: usize = large.chunks.iter().map(Chunk::heap_bytes).sum();
        assert_eq!(large.heap_bytes(), buffers + directory::heap_bytes(&large.chunks));
        let mut consumed = VecDeque::new();
        let collect = |element: Element| {
            consumed.push_back(element.to_vec());
            Ok::<_, ()>(())
        };
        large.clone().consume(collect).unwrap();
        assert_eq!(&consumed, model);
    }
}

fn random_edit(
    rng: &mut fastrand::Rng,
    value: &mut Value,
    model: &mut VecDeque<Vec<u8>>,
    long: u8,
) {
    let mut list = value.write::<List>();
    let end = if rng.bool() { End::Head } else { End::Tail };
    let text = random_text(rng, long);
    match rng.u8(..100) {
        ..55 => {
            list.push(end, [&text[..]].into_iter(), DEFAULT);
            model.insert(if end == End::Head { 0 } else { model.len() }, text);
        }
        55..70 => {
            let index = rng.usize(..=model.len());
            list.insert(index, &text, DEFAULT);
            model.insert(index, text);
        }
        70..80 if !model.is_empty() => {
            let index = rng.usize(..model.len());
            list.set(index, &text, DEFAULT);
            model[index] = text;
        }
        80..83 if !model.is_empty() => {
            let (text, limit) = (model[rng.usize(..model.len())].clone(), 1 << rng.u32(..6));
            let mut found: Vec<_> = (0..model.len()).filter(|&at| model[at] == text).collect();
            let excess = found.len().saturating_sub(limit);
            found.drain(if end == End::Head {
                found.len() - excess..found.len()
            } else {
                0..excess
            });
            assert_eq!(list.remove_matches(end, &text, limit, DEFAULT), found.len());
            found.iter().rev().for_each(|&at| drop(model.remove(at)));
        }
        _ => {
            let count = rng.usize(..=model.len()).min(if rng.u8(..) == 0 { usize::MAX } else { 2 });
            list.remove(end, count, DEFAULT);
            model.drain(if end == End::Head { 0..count } else { model.len() - count..model.len() });
        }
    }
}

#[test]
fn matches_a_deque_and_leaves_clones_alone() {
    for (seed, long_percent) in [0, 0, 1, 5, 30].into_iter().enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let (mut value, mut model) = (Value::empty(Kind::List), VecDeque::new());
        let mut saved = (value.clone(), model.clone());
        for step in 0..6000 {
            random_edit(&mut rng, &mut value, &mut model, long_percent);
            let (list, index) = (value.read::<List>(), rng.usize(..=model.len()));
            assert_eq!(list.len(), model.len());
            let found = list.walk(End::Head, index).next().map(Element::to_vec);
            assert_eq!(found.as_ref(), model.get(index), "seed {seed}, step {step}");
            if step % 200 == 0 {
                assert_holds(&value, &model);
                assert_holds(&saved.0, &saved.1);
                saved = (value.clone(), model.clone());
            }
        }
    }
}

#[test]
fn takes_less_memory_than_listpacks_and_gives_it_back() {
    let heap_bytes = |value: &Value| match value.read::<List>().0 {
        Form::HeapValue(large) => large.heap_bytes(),
        Form::Packed(bytes) => bytes.len(),
    };
    for text in [&b"abc"[..], &[b'x'; 32], b"1700000000000"] {
        let mut value = Value::empty(Kind::List);
        for _ in 0..300 {
            let texts = std::iter::repeat_n(text, 99).chain([&b"keep"[..]]);
            value.write::<List>().push(End::Head, texts, DEFAULT);
        }
        assert!(heap_bytes(&value) < value.read::<List>().header().0.listpack_bytes);
        value.write::<List>().remove_matches(End::Head, text, usize::MAX, DEFAULT);
        assert!(heap_bytes(&value) < 4000);
    }
}

#[test]
fn encoding_returns_to_listpack_at_half_the_limit() {
    let limits = Limits { max_listpack_size: 4 };
    let mut value = Value::empty(Kind::List);
    let mut list = value.write::<List>();
    for expected in ["listpack", "listpack", "listpack", "listpack", "quicklist"] {
        list.push(End::Tail, [&b"a"[..]].into_iter(), limits);
        assert_eq!(list.read().encoding(), expected);
    }
    for expected in ["quicklist", "quicklist", "listpack"] {
        list.remove(End::Tail, 1, limits);
        assert_eq!(list.read().encoding(), expected);
    }
}
