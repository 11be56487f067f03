//! Runs a loop compiled for the widest vectors that this CPU has.
//!
//! The loops are plain Rust, vectorised by the compiler once per instruction set. On aarch64 the
//! baseline already has all that they need.
#![allow(unsafe_code)]

/// `kernel` and what it calls must be `#[inline(always)]`, or they keep the baseline instructions.
#[inline]
pub fn widest<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512bw,avx512vpopcntdq,popcnt")]
        fn avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }

        #[target_feature(enable = "avx2,popcnt")]
        fn avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }

        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
            if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vpopcntdq") {
                // SAFETY: the CPU has just reported every feature that the function enables.
                return unsafe { avx512(kernel) };
            }
            // SAFETY: as above.
            return unsafe { avx2(kernel) };
        }
    }
    kernel()
}
