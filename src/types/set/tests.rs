use std::collections::BTreeSet;

use super::algebra::Operation;
use super::*;
use crate::types::Value;
use crate::util::number::parse_i64;

fn text(member: Element) -> Vec<u8> {
    member.text(&mut itoa::Buffer::new()).to_vec()
}

fn members(value: &Value) -> Vec<Vec<u8>> {
    value.read::<Set>().iter().map(text).collect()
}

/// Numbers of every width, and one time in `odds` something else.
fn any_member(rng: &mut Rng, range: i64, odds: usize) -> Vec<u8> {
    let number = rng.i64(-range..range);
    match rng.usize(..odds) {
        0 => ["", "007", "-0", &"x".repeat(number.unsigned_abs() as usize)][rng.usize(..4)].into(),
        1 => (number << 20).to_string().into(),
        2 => (number << 50).to_string().into(),
        _ => number.to_string().into(),
    }
}

/// The encoding that Redis moves to when `model` has just gained its last member.
fn next_encoding(encoding: &'static str, model: &[Vec<u8>], limits: Limits) -> &'static str {
    let short = |member: &Vec<u8>| member.len() <= limits.max_value_bytes;
    let fits_list = model.len() <= limits.max_entries && model.iter().all(short);
    let is_int = parse_i64(&model[model.len() - 1]).is_some();
    match encoding {
        "intset" if is_int && model.len() <= limits.max_ints => "intset",
        "intset" if is_int => "hashtable",
        "intset" | "listpack" if fits_list => "listpack",
        _ => "hashtable",
    }
}

fn run(seed: u64, range: i64, odds: usize, limits: Limits) {
    let mut rng = Rng::with_seed(seed);
    let (mut value, mut model, mut encoding) = (Value::empty(Kind::Set), Vec::new(), "intset");
    for _ in 0..1_000 {
        let member = any_member(&mut rng, range, odds);
        let present = model.contains(&member);
        assert_eq!(value.read::<Set>().contains(Element::Text(&member)), present);
        let mut set = value.write::<Set>();
        match rng.u8(..8) {
            0 => set.pop(&mut rng, |popped| {
                model.remove(model.iter().position(|old| *old == text(popped)).unwrap());
            }),
            1 => {
                assert_eq!(set.remove(&member), present);
                model.retain(|old| *old != member);
            }
            _ => {
                assert_eq!(set.insert(Element::Text(&member), limits), !present);
                if !present {
                    model.push(member);
                    encoding = next_encoding(encoding, &model, limits);
                }
            }
        }
        let mut found = members(&value);
        match encoding {
            "intset" => model.sort_by_key(|member| parse_i64(member)),
            "hashtable" => [&mut model, &mut found].into_iter().for_each(|list| list.sort()),
            _ => {}
        }
        let set = value.read::<Set>();
        assert_eq!((set.encoding(), set.len(), &found), (encoding, model.len(), &model));
    }
}

#[test]
fn follows_the_model_in_every_form() {
    let roomy = Limits { max_ints: 1_000, max_entries: 1_000, max_value_bytes: 1_000 };
    run(1, 20, 100, Limits::default());
    run(2, 100, 30, Limits::default());
    run(3, 2_000, 1_000, Limits::default());
    run(4, 900, 4, roomy);
    run(5, 10, 5, Limits { max_ints: 0, max_entries: 0, max_value_bytes: 0 });
    run(6, 30, 50, Limits { max_value_bytes: 2, ..Limits::default() });
}

#[test]
fn integers_outgrow_the_entry_and_stay_sorted() {
    let limits = Limits { max_ints: 5_000, ..Limits::default() };
    let mut value = Value::empty(Kind::Set);
    for n in (-2_000..2_000).rev() {
        value.write::<Set>().insert(Element::Integer(n << 40), limits);
    }
    assert!(matches!(value.value_ref(), ValueRef::Object(_)));
    assert!(value.read::<Set>().iter().eq((-2_000..2_000).map(|n| Element::Integer(n << 40))));
}

#[test]
fn algebra_agrees_with_the_standard_library_across_forms() {
    let mut rng = Rng::with_seed(7);
    let pool: Vec<Value> = [0, 3, 3, 40, 40, 100, 100, 900, 9_000]
        .into_iter()
        .enumerate()
        .map(|(index, len)| {
            let mut value = Value::empty(Kind::Set);
            for _ in 0..len {
                let member = any_member(&mut rng, len.clamp(5, 6_000), [10, usize::MAX][index % 2]);
                value.write::<Set>().insert(Element::Text(&member), Limits::default());
            }
            value
        })
        .collect();
    for _ in 0..40 {
        let chosen: Vec<_> = (0..rng.usize(1..7)).map(|_| &pool[rng.usize(..pool.len())]).collect();
        for operation in [Operation::Intersection, Operation::Union, Operation::Difference] {
            let models = chosen.iter().map(|value| BTreeSet::from_iter(members(value)));
            let expected = models.reduce(|left, right| match operation {
                Operation::Intersection => &left & &right,
                Operation::Union => &left | &right,
                Operation::Difference => &left - &right,
            });
            let mut sets: Vec<_> = chosen.iter().map(|value| value.read::<Set>()).collect();
            let mut found = Vec::new();
            operation.run(&mut sets, |member| {
                found.push(text(member));
                std::ops::ControlFlow::Continue(())
            });
            found.sort();
            assert_eq!(found, Vec::from_iter(expected.unwrap()));
            assert_eq!(
                operation.collect(&mut sets, Limits::default()).read::<Set>().len(),
                found.len()
            );
        }
    }
}
