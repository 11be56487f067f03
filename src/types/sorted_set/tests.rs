//! Sorted sets against a model: a sorted vector.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::*;
use crate::types::{Describe, Object, Value};

#[derive(Clone, Default)]
struct Model {
    sorted: Vec<(f64, Vec<u8>)>,
    scores: HashMap<Vec<u8>, f64>,
}

impl Model {
    fn rank(&self, score: f64, member: &[u8]) -> usize {
        self.sorted.partition_point(|(s, m)| (*s, &m[..]) < (score, member))
    }

    fn remove(&mut self, member: &[u8]) -> bool {
        self.scores.remove(member).map(|old| self.sorted.remove(self.rank(old, member))).is_some()
    }

    fn insert(&mut self, member: &[u8], score: f64) -> bool {
        let new = !self.remove(member);
        self.sorted.insert(self.rank(score, member), (score, member.to_vec()));
        self.scores.insert(member.to_vec(), score);
        new
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        self.sorted.iter().map(|(score, member)| Entry { member, score: *score }).collect()
    }
}

/// The kind of members and scores in one run.
#[derive(Clone, Copy)]
struct Shape {
    members: usize,
    max_padding: usize,
    scores: fn(&mut Rng, usize) -> f64,
}

impl Shape {
    fn member(&self, rng: &mut Rng) -> Vec<u8> {
        let id = rng.usize(..self.members);
        let padding = if id.is_multiple_of(7) { id * 31 % (self.max_padding + 1) } else { 0 };
        if id == 0 { Vec::new() } else { format!("{}{id}", "m".repeat(padding)).into_bytes() }
    }
}

fn any_score(rng: &mut Rng, _: usize) -> f64 {
    match rng.u8(..20) {
        0 => f64::INFINITY,
        1 => f64::NEG_INFINITY,
        2..10 => rng.i32(-20..20).into(),
        _ => rng.f64() * 1e6,
    }
}

fn check_queries(set: SortedSetReader, model: &Model, shape: Shape, rng: &mut Rng, step: usize) {
    assert_eq!(set.len(), model.sorted.len());
    let member = shape.member(rng);
    let score = model.scores.get(&member).copied();
    assert_eq!(set.score(&member), score);
    assert_eq!(set.rank_and_score(&member), score.map(|score| (model.rank(score, &member), score)));

    let [min, max] =
        [(); 2].map(|()| ScoreEnd { score: (shape.scores)(rng, step), inclusive: rng.bool() });
    let below = |end: ScoreEnd, equal: bool| {
        model.sorted.partition_point(|(s, _)| *s < end.score || (equal && *s == end.score))
    };
    let start = below(min, !min.inclusive);
    assert_eq!(set.ranks_by_score(min, max), start..below(max, max.inclusive).max(start));

    let ranks = start..set.len().min(start + rng.usize(..70));
    let mut seen = Vec::new();
    set.for_each(ranks.clone(), true, |entry| seen.push((entry.score, entry.member)));
    assert!(model.sorted[ranks].iter().rev().map(|(score, member)| (*score, &member[..])).eq(seen));
}

/// Grows a set, then empties it, comparing as it goes and keeping a snapshot from the middle.
fn run(seed: u64, shape: Shape, steps: usize) {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
    let mut value = Value::empty(Kind::SortedSet);
    let mut snapshot = None;
    for step in 0.. {
        let mut set = value.write::<SortedSet>();
        let (member, len) = (shape.member(&mut rng), model.sorted.len());
        match (rng.u8(..20), step < steps) {
            (_, false) if len == 0 => break,
            (0, _) => assert_eq!(set.remove(&member), model.remove(&member)),
            (1, false) | (2.., true) => {
                let score = (shape.scores)(&mut rng, step);
                assert_eq!(
                    set.insert(&member, score, Limits::default()),
                    model.insert(&member, score)
                );
            }
            (_, growing) => {
                let start = [0, len.saturating_sub(2), rng.usize(..=len)][rng.usize(..5).min(2)];
                let most = if growing || rng.u8(..50) > 0 { 3 } else { 150 };
                let ranks = start..len.min(start + rng.usize(..most));
                set.remove_ranks(ranks.clone());
                model.sorted.drain(ranks).for_each(|(_, member)| _ = model.scores.remove(&member));
            }
        }
        if step % 5 == 0 {
            check_queries(set.read(), &model, shape, &mut rng, step);
        }
        if step == steps / 2 {
            snapshot = Some((value.clone(), model.clone()));
        }
        if step == steps && seed % 2 == 1 {
            assert!(value.read::<SortedSet>().iter().eq(model.entries()));
            value = SortedSet::build(model.entries(), Limits::default());
        }
    }
    assert!(matches!(value.value_ref(), ValueRef::Packed(_)), "an emptied set gives back its tree");
    let (value, model) = snapshot.unwrap();
    assert!(value.read::<SortedSet>().iter().eq(model.entries()));
    assert!(
        model.scores.iter().all(|(m, &score)| value.read::<SortedSet>().score(m) == Some(score))
    );
}

#[test]
fn small_sets_follow_the_model() {
    for seed in 0..12 {
        let shape = Shape { members: 20 << (seed % 4), max_padding: 300, scores: any_score };
        run(seed, shape, 600);
    }
}

#[test]
fn large_sets_follow_the_model() {
    let scores: [fn(&mut Rng, usize) -> f64; 4] =
        [any_score, |_, _| 0.0, |_, step| step as f64, |_, step| -(step as f64)];
    for (seed, scores) in (0..).zip(scores) {
        run(seed, Shape { members: 20_000, max_padding: 20, scores }, 7000);
    }
}

#[test]
fn deep_trees_of_long_members_follow_the_model() {
    run(2, Shape { members: 60_000, max_padding: 20_000, scores: any_score }, 36_000);
}

fn numbered(count: usize, score: impl Fn(usize) -> f64) -> Value {
    let mut value = Value::empty(Kind::SortedSet);
    for id in 0..count {
        let member = format!("member:{id:06}");
        value.write::<SortedSet>().insert(member.as_bytes(), score(id), Limits::default());
    }
    value
}

fn heap_bytes(value: &Value) -> usize {
    let ValueRef::Object(Object::SortedSet(set)) = value.value_ref() else { panic!("packed") };
    set.heap_bytes()
}

#[test]
fn memory_is_small_and_shrinks() {
    let mut value = numbered(20_000, |id| Rng::with_seed(id as u64).f64());
    assert!(heap_bytes(&value) < 20_000 * (13 + 8 + 24), "{}", heap_bytes(&value));
    for rank in 0..1000 {
        value.write::<SortedSet>().remove_ranks(rank..rank + 19);
    }
    assert!(heap_bytes(&value) < 1000 * 70, "{}", heap_bytes(&value));
}

#[test]
fn lex_ranges_hold_for_equal_and_for_rising_scores() {
    for (count, step) in [(100, 0.0), (100, 1.0), (900, 0.0), (900, 1.0)] {
        let value = numbered(count, |id| id as f64 * step);
        let set = value.read::<SortedSet>();
        let end = |member: &'static str, inclusive| LexEnd::Member {
            member: member.as_bytes(),
            inclusive,
        };
        for reverse in [false, true] {
            let ranks = |min, max| set.ranks_by_lex(min, max, reverse);
            assert_eq!(ranks(LexEnd::Least, LexEnd::Greatest), 0..count);
            assert_eq!(ranks(end("member:000032", true), end("member:000064", false)), 32..64);
            assert_eq!(ranks(end("member:000032", false), end("member:000064", true)), 33..65);
            assert!(ranks(end("member:00005", true), end("member:00004", true)).is_empty());
            assert!(ranks(LexEnd::Greatest, LexEnd::Least).is_empty());
        }
    }
}

#[test]
fn a_scan_sees_each_lasting_member_once_while_the_set_grows_and_shrinks() {
    let mut value = numbered(1000, |id| id as f64);
    let (mut seen, mut cursor) = (HashSet::new(), 0);
    for round in 0.. {
        cursor = value.read::<SortedSet>().scan(cursor, 40, |entry| {
            assert!(entry.score < 0.0 || seen.insert(entry.member.to_vec()));
        });
        if cursor == 0 {
            break;
        }
        let mut set = value.write::<SortedSet>();
        (0..300).for_each(|id| {
            _ = set.insert(format!("{round}:{id}").as_bytes(), -1.0, Limits::default())
        });
        if round % 9 == 8 {
            set.remove_ranks(0..set.read().len() - 1000);
        }
    }
    assert_eq!(seen.len(), 1000);
    let ValueRef::Object(Object::SortedSet(_)) = value.value_ref() else { panic!("packed") };
    assert!(seen.iter().all(|member| value.read::<SortedSet>().score(member).is_some()));
}

#[test]
fn the_encoding_follows_the_limits_and_not_the_form() {
    let encoding = |value: &Value| value.read::<SortedSet>().encoding();
    assert_eq!(encoding(&numbered(128, |_| 0.0)), "listpack");
    let mut value = numbered(129, |_| 0.0);
    value.write::<SortedSet>().remove_ranks(1..129);
    assert_eq!(encoding(&value), "skiplist");

    let members: Vec<_> = (0..300).map(|id: u32| id.to_be_bytes()).collect();
    let entries = members.iter().map(|member| Entry { member, score: -0.0 }).collect();
    let limits = Limits { max_entries: 512, max_member_bytes: 4 };
    let mut value = SortedSet::build(entries, limits);
    assert_eq!(encoding(&value), "listpack");
    assert!(value.read::<SortedSet>().at(0).score.is_sign_positive());
    value.write::<SortedSet>().insert(b"longer", 1.0, limits);
    assert_eq!(encoding(&value), "skiplist");
}
