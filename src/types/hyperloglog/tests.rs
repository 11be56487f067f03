use fastrand::Rng;

use super::*;

const SPARSE_MAX_BYTES: usize = 3000;

fn counter(elements: Range<usize>) -> Vec<u8> {
    let mut bytes = EMPTY.to_vec();
    for element in elements {
        add(&mut bytes, element.to_string().as_bytes(), SPARSE_MAX_BYTES).unwrap();
    }
    bytes
}

fn sha1(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

/// The counts and digests are those of Redis 8.8 after PFADD of 0 to n - 1, then PFCOUNT.
#[test]
fn strings_and_counts_are_those_of_redis() {
    for (elements, count, digest) in [
        (3, 3, "70823db4155f0ce13124dfc2b9eaa814b1224f18"),
        (100, 100, "bd7a67f7bb0d666dfbc43a5e6be0eece01238c3d"),
        (1000, 1001, "056844b23674733cdc7948ceec9b35608aef10d1"),
        (1600, 1611, "9fad45d3154ea56112237897db613286af77d5b0"),
        (5000, 4985, "f9b87ee26d83c37a30be2996606b03633370805f"),
        (100000, 99565, "34aa9fd8ef04422ffc0020bcca95202aa1f3757a"),
    ] {
        let mut bytes = counter(0..elements);
        assert_eq!(Sketch(&bytes).cached_count(), None);
        assert_eq!(Sketch::new(&bytes).unwrap().count(), Ok(count));
        cache_count(&mut bytes, count);
        assert_eq!(Sketch(&bytes).cached_count(), Some(count));
        assert_eq!(sha1(&bytes), digest, "{elements} elements");
    }
}

#[test]
fn a_sparse_merge_gives_the_string_of_redis() {
    let (mut target, mut union) = (counter(0..500), Registers::default());
    union.merge(Sketch(&target)).unwrap();
    union.merge(Sketch(&counter(300..1000))).unwrap();
    union.store(&mut target, false, SPARSE_MAX_BYTES).unwrap();
    assert_eq!(sha1(&target), "4b303e06b0d6db03a3a76f2ec573cd3e169405e7");
}

#[test]
fn sparse_updates_follow_plain_registers() {
    let mut rng = Rng::with_seed(1);
    for spread in [40, 1_000, REGISTER_COUNT] {
        let (mut bytes, mut model) = (EMPTY.to_vec(), Registers::default());
        for _ in 0..3_000 {
            let (index, rank) = (REGISTER_COUNT - 1 - rng.usize(..spread), rng.u8(1..4).pow(3));
            let changed =
                sparse::raise(&mut bytes, &mut Default::default(), index, rank, usize::MAX);
            assert_eq!(changed, Ok(Some(model.0[index] < rank)));
            model.0[index] = model.0[index].max(rank);
        }
        let mut read = Registers::default();
        read.merge(Sketch(&bytes)).unwrap();
        assert!(read.0 == model.0);
        assert_eq!(Sketch(&bytes).count(), Ok(model.count()));
    }
}

#[test]
fn vector_and_plain_loops_agree() {
    let mut rng = Rng::with_seed(2);
    for ranks in [0..64, 0..1, 5..9, 60..64] {
        let mut random = || Registers(std::array::from_fn(|_| rng.u8(ranks.clone())));
        let (source, mut plain) = (random(), random());
        let mut vector = Registers(plain.0);
        let (mut packed, mut packed_plainly) = ([0; dense::BYTES], [0; dense::BYTES]);
        simd::pack(&source.0, &mut packed);
        dense::pack(&source.0, &mut packed_plainly);
        assert!(packed == packed_plainly);
        simd::merge(&packed, &mut vector.0);
        dense::merge(&packed, &mut plain.0);
        assert!(vector.0 == plain.0);
        assert_eq!(simd::histogram(&plain.0), dense::histogram(&plain.0));
    }
}

#[test]
fn damaged_strings_are_refused_or_stay_well_formed() {
    let mut rng = Rng::with_seed(3);
    let original = counter(0..200);
    let mut refused = 0;
    for _ in 0..500 {
        let mut bytes = original.clone();
        let at = rng.usize(..bytes.len());
        match rng.u8(..3) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.u8(..),
            _ => bytes.extend((0..at).map(|_| rng.u8(..))),
        }
        let Some(sketch) = Sketch::new(&bytes) else { continue };
        let was_whole = sketch.count().is_ok();
        refused += usize::from(!was_whole);
        assert_eq!(Registers::default().merge(sketch).is_ok(), was_whole);
        let added = (0..20u8).try_for_each(|n| add(&mut bytes, &[n], 400).map(drop));
        assert!(added.is_ok() || !was_whole);
        assert_eq!(Sketch::new(&bytes).unwrap().count().is_ok(), was_whole);
    }
    assert!(refused > 300);
}
