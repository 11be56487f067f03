use super::*;

fn item(number: u32) -> Vec<u8> {
    format!("item:{number}").into_bytes()
}

#[test]
fn never_forgets_and_keeps_to_the_error_rate() {
    const TRIALS: u32 = 300_000;
    for (capacity, error_rate, expansion) in
        [(10_000, 0.01, None), (10_000, 0.001, None), (500, 0.01, Some(2)), (2000, 0.1, Some(1))]
    {
        let mut filter = LargeBloom::new(capacity, error_rate, expansion).unwrap();
        let added = (0..10_000).filter(|&number| filter.add(&item(number)).unwrap()).count();
        assert_eq!(filter.item_count(), added as u64);
        assert!((0..10_000).all(|number| filter.contains(&item(number))));
        let wrong = (10_000..10_000 + TRIALS).filter(|&number| filter.contains(&item(number)));
        let (wrong, allowed) = (wrong.count() as f64, f64::from(TRIALS) * error_rate);
        // Three standard deviations of the count.
        assert!(wrong <= allowed + 3.0 * allowed.sqrt(), "{wrong} false positives at {error_rate}");
    }
}

#[test]
fn refuses_what_it_cannot_hold() {
    let mut fixed = LargeBloom::new(2, 1e-6, None).unwrap();
    let results = [0, 1, 2, 1].map(|number| fixed.add(&item(number)));
    assert_eq!(results, [Ok(true), Ok(true), Err(AddError::Full), Ok(false)]);
    assert!(LargeBloom::new(1 << 30, 1e-300, None).is_none());
    let mut strict = LargeBloom::new(1, 1e-322, Some(1)).unwrap();
    assert!((0..100).any(|number| strict.add(&item(number)) == Err(AddError::CannotGrow)));
}

#[test]
fn is_rebuilt_from_its_pages_and_leaves_clones_alone() {
    let mut filter = LargeBloom::new(1_000_000, 0.01, Some(2)).unwrap();
    filter.add(b"old").unwrap();
    assert!(filter.heap_bytes < 100_000);
    let saved = filter.clone();
    filter.add(b"new").unwrap();
    let layer = &saved.layers()[0];
    let bits = layer.pages().collect::<Vec<_>>().concat();
    let layer = Layer::from_bits(layer.shape(), layer.len, &bits).unwrap();
    let rebuilt = LargeBloom::from_layers(vec![layer], Some(2)).unwrap();
    assert!(rebuilt.contains(b"old") && !rebuilt.contains(b"new"));
    assert_eq!(rebuilt.heap_bytes, saved.heap_bytes);
}

#[test]
fn a_power_of_two_error_rate_gets_redisblooms_hash_count() {
    // With exact constants these would be 3, 4 and 5.
    let hash_counts = [0.125, 0.0625, 0.03125].map(|rate| super::Shape::new(100, rate).hashes);
    assert_eq!(hash_counts, [4, 5, 6]);
}
