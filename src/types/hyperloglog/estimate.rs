//! From an element to a register update, and from registers to a count.
//!
//! The hash is MurmurHash64A. The count is the improved estimator of Otmar Ertl, "New cardinality
//! estimation algorithms for HyperLogLog sketches". Both must agree with Redis to the last bit.

use super::{INDEX_BITS, REGISTER_COUNT};
use crate::types::murmur::murmur64a;

/// How many registers hold each value.
pub type Histogram = [u32; 64];

/// Hash bits left over from the index.
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const SEED: u64 = 0xadc8_3b19;

/// The register that `element` falls in, and the least value that it must then have.
#[inline]
pub fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur64a(element, SEED);
    let zeros = (hash >> INDEX_BITS).trailing_zeros().min(RANK_BITS as u32);
    (hash as usize % REGISTER_COUNT, zeros as u8 + 1)
}

pub fn from_histogram(histogram: &Histogram) -> u64 {
    let registers = REGISTER_COUNT as f64;
    let share = |count: u32| f64::from(count) / registers;
    let saturated = registers * tau(1.0 - share(histogram[RANK_BITS + 1]));
    let ranks = histogram[1..=RANK_BITS].iter();
    let ranked = ranks.rfold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    let alpha = 0.5 / std::f64::consts::LN_2;
    let estimate =
        alpha * registers * registers / (ranked + registers * sigma(share(histogram[0])));
    // Only hand-made registers get this far; Redis's conversion then gives the sign bit alone.
    (estimate.round() as u64).min(1 << 63)
}

/// Adds terms to `sum` until they no longer change it.
fn converge(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

/// The correction for empty registers.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    converge(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for saturated registers.
fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    let sum = converge(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -((1.0 - root) * (1.0 - root) * weight)
    });
    sum / 3.0
}
