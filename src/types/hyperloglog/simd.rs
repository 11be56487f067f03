//! The whole-counter loops of [`dense`], in AVX2 where the processor has it.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use super::dense;
use super::estimate::Histogram;

static ALLOWED: AtomicBool = AtomicBool::new(true);

/// Allows or forbids the vector code, as PFDEBUG SIMD does, and says whether it is now in use.
pub fn use_simd(allowed: bool) -> bool {
    ALLOWED.store(allowed, Ordering::Relaxed);
    has_avx2()
}

fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return ALLOWED.load(Ordering::Relaxed) && is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub fn merge(packed: &[u8], registers: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::merge(packed, registers) };
    }
    dense::merge(packed, registers)
}

pub fn pack(registers: &[u8], packed: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::pack(registers, packed) };
    }
    dense::pack(registers, packed)
}

pub fn histogram(registers: &[u8]) -> Histogram {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::histogram(registers) };
    }
    dense::histogram(registers)
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Histogram, dense};

    /// A step covers 32 registers in 24 bytes, but touches 32 bytes: the last is left to `dense`.
    const STEP_BYTES: usize = 24;

    #[inline(always)]
    fn vector(bytes: [u8; 32]) -> __m256i {
        // SAFETY: both types are 32 bytes, for which any bits are valid.
        unsafe { transmute(bytes) }
    }

    #[inline(always)]
    fn bytes(vector: __m256i) -> [u8; 32] {
        // SAFETY: both types are 32 bytes, for which any bits are valid.
        unsafe { transmute(vector) }
    }

    #[target_feature(enable = "avx2")]
    pub fn merge(mut packed: &[u8], mut registers: &mut [u8]) {
        let halves = _mm256_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0);
        // The bytes a, b, c of a group become the words ab and bc: 12 bits at each end.
        let words =
            vector(std::array::from_fn(|at| (at % 16 / 4 * 3 + [0, 1, 1, 2][at % 4]) as u8));
        while let Some(&step) = packed.first_chunk() {
            let groups =
                _mm256_shuffle_epi8(_mm256_permutevar8x32_epi32(vector(step), halves), words);
            let pairs = _mm256_blend_epi16::<0xaa>(groups, _mm256_srli_epi16::<4>(groups));
            let even = _mm256_and_si256(pairs, _mm256_set1_epi16(0x3f));
            let odd = _mm256_and_si256(_mm256_slli_epi16::<2>(pairs), _mm256_set1_epi16(0x3f00));
            let (ranks, rest) = registers.split_first_chunk_mut().expect("4 registers a group");
            *ranks = bytes(_mm256_max_epu8(vector(*ranks), _mm256_or_si256(even, odd)));
            (packed, registers) = (&packed[STEP_BYTES..], rest);
        }
        dense::merge(packed, registers);
    }

    #[target_feature(enable = "avx2")]
    pub fn pack(mut registers: &[u8], mut packed: &mut [u8]) {
        let squeeze = vector(std::array::from_fn(|at| (at % 16 % 12 * 4 / 3) as u8));
        let halves = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
        while let Some(step) = packed.first_chunk_mut() {
            let (&ranks, rest) = registers.split_first_chunk().expect("4 registers a group");
            let pairs = _mm256_maddubs_epi16(vector(ranks), _mm256_set1_epi16(64 << 8 | 1));
            let groups = _mm256_madd_epi16(pairs, _mm256_set1_epi32(4096 << 16 | 1));
            *step =
                bytes(_mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(groups, squeeze), halves));
            (registers, packed) = (rest, &mut packed[STEP_BYTES..]);
        }
        dense::pack(registers, packed);
    }

    /// Counts the lowest few values, which are nearly all there is, by comparing whole vectors.
    #[target_feature(enable = "avx2")]
    pub fn histogram(registers: &[u8]) -> Histogram {
        const WINDOW: usize = 10;
        let mut histogram = [0; 64];
        let lowest =
            registers.iter().fold(63, |lowest, &rank| rank.min(lowest)).min(64 - WINDOW as u8);
        let window: [__m256i; WINDOW] = std::array::from_fn(|n| vector([lowest + n as u8; 32]));
        // A byte counts up to 255.
        for block in registers.as_chunks().0.chunks(128) {
            let mut counts = [_mm256_setzero_si256(); WINDOW];
            for ranks in block {
                for (count, &value) in counts.iter_mut().zip(&window) {
                    *count = _mm256_sub_epi8(*count, _mm256_cmpeq_epi8(vector(*ranks), value));
                }
                let beyond = _mm256_cmpgt_epi8(vector(*ranks), window[WINDOW - 1]);
                let mut beyond = _mm256_movemask_epi8(beyond) as u32;
                while beyond != 0 {
                    histogram[usize::from(ranks[beyond.trailing_zeros() as usize] & 63)] += 1;
                    beyond &= beyond - 1;
                }
            }
            for (total, count) in histogram[lowest.into()..].iter_mut().zip(counts) {
                *total += bytes(count).iter().map(|&count| u32::from(count)).sum::<u32>();
            }
        }
        histogram
    }
}
