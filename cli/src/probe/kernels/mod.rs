//! The loops that the probe times, at each width of vectors that the CPU has.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
mod native;

use std::hint::black_box;

pub use self::native::{EXITS, Width};

/// One cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line([f64; 8]);

// SAFETY: it is 64 bytes of floating-point numbers, for which any bits are a value.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above, and it has no padding.
unsafe impl bytemuck::Pod for Line {}

/// A vector of doubles. Its functions need the CPU's feature, and are inlined into code that has it.
trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f64) -> Self;
    /// `self * factor + term`.
    unsafe fn multiply_add(self, factor: Self, term: Self) -> Self;
    /// Stores it past the caches, at a place that is aligned for it.
    unsafe fn stream(self, to: *mut Self);
}

impl Width {
    pub fn widest() -> Self {
        let all = Self::available();
        all[all.len() - 1]
    }
}

/// Each addition takes one cycle, and needs the result of the one before. Returns how many it made.
pub fn dependent_additions() -> usize {
    const LOOPS: usize = 256;
    for _ in 0..LOOPS {
        native::add_1024_times();
    }
    LOOPS * 1024
}

/// Returns how many floating-point operations it made.
#[inline(always)]
unsafe fn multiply_add<V: Vector>() -> usize {
    /// Enough independent sums to fill the pipelines, and few enough for 16 registers.
    const SUMS: usize = 12;
    const LOOPS: usize = 8192;
    // SAFETY: the caller has the feature.
    unsafe {
        let factor = V::splat(black_box(1e-9));
        let mut sums = [factor; SUMS];
        for sum in &mut sums {
            *sum = V::splat(black_box(1.0));
        }
        for _ in 0..LOOPS {
            for sum in &mut sums {
                *sum = sum.multiply_add(factor, *sum);
            }
        }
        black_box(sums);
    }
    2 * V::LANES * SUMS * LOOPS
}

#[inline(always)]
unsafe fn read<V: Vector>(lines: &[Line]) {
    // SAFETY: a line is a whole number of aligned vectors.
    unsafe {
        let (_, vectors, _) = lines.align_to::<V>();
        for vector in vectors {
            std::ptr::read_volatile(vector);
        }
    }
}

#[inline(always)]
unsafe fn triad<V: Vector>(a: &mut [Line], b: &[Line], c: &[Line]) {
    // SAFETY: the caller has the feature, and a line is a whole number of aligned vectors.
    unsafe {
        let factor = V::splat(3.0);
        let operands = b.align_to::<V>().1.iter().zip(c.align_to::<V>().1);
        for (a, (b, c)) in a.align_to_mut::<V>().1.iter_mut().zip(operands) {
            c.multiply_add(factor, *b).stream(a);
        }
    }
}

#[test]
fn every_vector_computes_the_triad() {
    for width in &Width::available()[1..] {
        let mut a = [Line([0.0; 8]); 2];
        width.triad(&mut a, &[Line([1.0; 8]); 2], &[Line([2.0; 8]); 2]);
        assert_eq!(a.map(|line| line.0), [[7.0; 8]; 2]);
    }
}
