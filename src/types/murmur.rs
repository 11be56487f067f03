//! MurmurHash64A, for formats that fix their hash. It is no defence against chosen collisions.

const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

#[inline]
pub fn murmur64a(bytes: &[u8], seed: u64) -> u64 {
    let fold = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = seed ^ (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    for &word in words {
        let mixed = fold(u64::from_le_bytes(word).wrapping_mul(MULTIPLIER));
        hash = (hash ^ mixed.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    fold(fold(hash).wrapping_mul(MULTIPLIER))
}

#[cfg(test)]
mod tests {
    use super::murmur64a;

    #[test]
    fn gives_the_reference_values() {
        assert_eq!(murmur64a(b"", 7), 0x6e80950782bdbe12);
        assert_eq!(murmur64a(b"hello", 7), 0x10faaebb83798c56);
        assert_eq!(murmur64a(b"8 bytes!", 7), 0x16273d3c64509109);
        assert_eq!(murmur64a(b"more than sixteen bytes", 7), 0x322bd056efeaf8ed);
    }
}
