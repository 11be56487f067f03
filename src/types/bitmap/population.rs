//! Counting ones. Without AVX-512 a vector's count takes eight steps, so eight vectors are first
//! added bit by bit, and only their carry is counted.

const LANES: usize = 8;
type Vector = [u64; LANES];

#[inline(always)]
pub fn count(bytes: &[u8]) -> u64 {
    let (words, odd_bytes) = bytes.as_chunks::<8>();
    let (blocks, _) = words.as_chunks::<LANES>().0.as_chunks::<8>();
    let odd_words = &words[blocks.len() * 8 * LANES..];
    let mut total = if blocks.is_empty() { 0 } else { count_blocks(blocks) };
    for word in odd_words {
        total += u64::from(u64::from_ne_bytes(*word).count_ones());
    }
    total + odd_bytes.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>()
}

#[inline(always)]
fn count_blocks(blocks: &[[[[u8; 8]; LANES]; 8]]) -> u64 {
    let [mut ones, mut twos, mut fours, mut eights_counted] = [Vector::default(); 4];
    for block in blocks {
        for lane in 0..LANES {
            let word = |index: usize| u64::from_ne_bytes(block[index][lane]);
            let mut pair = |index| add(&mut ones[lane], word(index), word(index + 1));
            let low = add(&mut twos[lane], pair(0), pair(2));
            let high = add(&mut twos[lane], pair(4), pair(6));
            eights_counted[lane] += u64::from(add(&mut fours[lane], low, high).count_ones());
        }
    }
    let ones_in =
        |vector: Vector| vector.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
    8 * eights_counted.iter().sum::<u64>() + 4 * ones_in(fours) + 2 * ones_in(twos) + ones_in(ones)
}

/// Adds `a` and `b` to each bit of `sum`, and returns the carries.
#[inline(always)]
fn add(sum: &mut u64, a: u64, b: u64) -> u64 {
    let odd = *sum ^ a;
    let carries = (*sum & a) | (odd & b);
    *sum = odd ^ b;
    carries
}
