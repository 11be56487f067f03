//! What data structures need to know about the cache and the allocator.
#![allow(unsafe_code)]

/// Starts loading the cache line that holds the start of `value`, without waiting for it.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let address = std::ptr::from_ref(value).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address, std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// What jemalloc hands out for a request of `bytes`: it has four sizes per doubling.
#[inline]
pub fn size_class(bytes: usize) -> usize {
    let step = 1 << (bytes.max(64).ilog2() - 2);
    (bytes + step - 1) & !(step - 1)
}

/// Call after a removal, so that a burst of entries leaves no large, empty table behind.
#[inline]
pub fn shrink_if_sparse<K: Eq + std::hash::Hash, V>(map: &mut ahash::HashMap<K, V>) {
    const MIN_CAPACITY: usize = 1024;
    if map.capacity() > MIN_CAPACITY.max(map.len() * 16) {
        map.shrink_to(map.len() * 2);
    }
}

/// A bit for each of `bytes` that equals `requested`, the first byte's lowest.
#[inline(always)]
pub fn positions_of(bytes: &[u8; 16], requested: u8) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the load is of the 16 bytes given, and every x86-64 has SSE2.
    unsafe {
        use std::arch::x86_64::{
            _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8,
        };
        _mm_movemask_epi8(_mm_cmpeq_epi8(
            _mm_loadu_si128(bytes.as_ptr().cast()),
            _mm_set1_epi8(requested as i8),
        )) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u32::from(byte == requested))
}

/// `bytes.contains(&wanted)`, without a loop or a call for the usual lengths of keys.
#[inline(always)]
pub fn has_byte(bytes: &[u8], requested: u8) -> bool {
    match (bytes.first_chunk::<16>(), bytes.first_chunk::<8>()) {
        (Some(first), _) if bytes.len() <= 32 => {
            let last = bytes.last_chunk().unwrap_or(first);
            positions_of(first, requested) | positions_of(last, requested) != 0
        }
        (None, Some(first)) => {
            let ends =
                [first, bytes.last_chunk().unwrap_or(first)].map(|end| u64::from_le_bytes(*end));
            positions_of(
                &(u128::from(ends[0]) << 64 | u128::from(ends[1])).to_le_bytes(),
                requested,
            ) != 0
        }
        (None, None) => bytes.contains(&requested),
        _ => memchr::memchr(requested, bytes).is_some(),
    }
}

/// `a == b`, without a call to `memcmp` for the usual lengths of keys.
#[inline(always)]
pub fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        4..8 => ends::<4>(a) == ends(b),
        8..=16 => ends::<8>(a) == ends(b),
        17..=32 => ends::<16>(a) == ends(b),
        _ => a == b,
    }
}
