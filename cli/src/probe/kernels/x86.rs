//! The kernels on x86-64.

use std::arch::asm;
use std::arch::x86_64::*;
use std::hint::black_box;

use super::loops::{self, Line, Vector};

/// `cpuid` always exits to the hypervisor. It returns how often it has run.
pub const EXITS: Option<fn() -> usize> = Some(|| {
    const EXITS: usize = 64;
    for _ in 0..EXITS {
        #[allow(unused_unsafe, reason = "it is safe only in later versions of Rust")]
        // SAFETY: every x86-64 CPU has the instruction.
        black_box(unsafe { __cpuid(0) });
    }
    EXITS
});

pub fn add_1024_times() {
    // SAFETY: it touches only its registers. Some CPUs fold additions of constants, so it adds a register.
    unsafe {
        asm!(".rept 1024", "add {sum}, {term}", ".endr", sum = inout(reg) 0_u64 => _, term = in(reg) 1_u64, options(nomem, nostack));
    }
}

/// The kernels of one kind of vector. Only [`Width::available`] makes one, so the CPU has its feature.
#[derive(Clone, Copy)]
pub struct Width {
    multiply_add: unsafe fn() -> usize,
    read: unsafe fn(&[Line]),
    triad: unsafe fn(&mut [Line], &[Line], &[Line]),
}

/// Defines a vector of `$lanes` doubles in a `$register`, and gives its `Width`.
macro_rules! width {
    ($feature:literal, $register:ty, $lanes:literal, $splat:path, $multiply_add:expr, $stream:expr) => {{
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct Doubles($register);

        impl Vector for Doubles {
            const LANES: usize = $lanes;

            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn splat(value: f64) -> Self {
                Self($splat(value))
            }

            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn multiply_add(self, factor: Self, term: Self) -> Self {
                Self($multiply_add(self.0, factor.0, term.0))
            }

            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn stream(self, to: *mut Self) {
                // SAFETY: the caller gives a valid and aligned place.
                unsafe { $stream(to.cast(), self.0) }
            }
        }

        #[target_feature(enable = $feature)]
        fn multiply_add() -> usize {
            // SAFETY: this function has the feature.
            unsafe { loops::multiply_add::<Doubles>() }
        }

        #[target_feature(enable = $feature)]
        fn read(lines: &[Line]) {
            // SAFETY: this function has the feature.
            unsafe { loops::read::<Doubles>(lines) }
        }

        #[target_feature(enable = $feature)]
        fn triad(a: &mut [Line], b: &[Line], c: &[Line]) {
            // SAFETY: this function has the feature.
            unsafe { loops::triad::<Doubles>(a, b, c) };
            _mm_sfence();
        }

        Width {
            multiply_add,
            read,
            triad,
        }
    }};
}

impl Width {
    /// Scalar first, and then each twice as wide. Only the last is used on memory.
    pub fn available() -> Vec<Self> {
        if !is_x86_feature_detected!("fma") {
            let mut all = vec![
                width!(
                    "sse2",
                    __m128d,
                    1,
                    _mm_set1_pd,
                    |a, b, c| _mm_add_sd(_mm_mul_sd(a, b), c),
                    _mm_stream_pd
                ),
                width!(
                    "sse2",
                    __m128d,
                    2,
                    _mm_set1_pd,
                    |a, b, c| _mm_add_pd(_mm_mul_pd(a, b), c),
                    _mm_stream_pd
                ),
            ];
            if is_x86_feature_detected!("avx") {
                all.push(width!(
                    "avx",
                    __m256d,
                    4,
                    _mm256_set1_pd,
                    |a, b, c| _mm256_add_pd(_mm256_mul_pd(a, b), c),
                    _mm256_stream_pd
                ));
            }
            return all;
        }
        let mut all = vec![
            width!("fma", __m128d, 1, _mm_set1_pd, _mm_fmadd_sd, _mm_stream_pd),
            width!("fma", __m128d, 2, _mm_set1_pd, _mm_fmadd_pd, _mm_stream_pd),
            width!(
                "fma",
                __m256d,
                4,
                _mm256_set1_pd,
                _mm256_fmadd_pd,
                _mm256_stream_pd
            ),
        ];
        if is_x86_feature_detected!("avx512f") {
            all.push(width!(
                "avx512f",
                __m512d,
                8,
                _mm512_set1_pd,
                _mm512_fmadd_pd,
                _mm512_stream_pd
            ));
        }
        all
    }

    /// Returns how many floating-point operations it has made.
    pub fn multiply_add(self) -> usize {
        // SAFETY: the CPU has the feature.
        unsafe { (self.multiply_add)() }
    }

    pub fn read(self, lines: &[Line]) {
        // SAFETY: the CPU has the feature.
        unsafe { (self.read)(lines) }
    }

    pub fn triad(self, a: &mut [Line], b: &[Line], c: &[Line]) {
        // SAFETY: the CPU has the feature.
        unsafe { (self.triad)(a, b, c) }
    }
}
