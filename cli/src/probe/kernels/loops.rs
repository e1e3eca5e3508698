//! The loops, for any kind of vector.

use std::hint::black_box;

/// One cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line(pub [f64; 8]);

// SAFETY: it is 64 bytes of floating-point numbers, for which any bits are a value.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above, and it has no padding.
unsafe impl bytemuck::Pod for Line {}

/// A vector of doubles. Its functions need the CPU's feature, and are inlined into code that has it.
pub trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f64) -> Self;
    /// `self * factor + term`.
    unsafe fn multiply_add(self, factor: Self, term: Self) -> Self;
    /// Stores it past the caches, at a place that is aligned for it.
    unsafe fn stream(self, to: *mut Self);
}

/// Returns how many floating-point operations it made.
#[inline(always)]
pub unsafe fn multiply_add<V: Vector>() -> usize {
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
pub unsafe fn read<V: Vector>(lines: &[Line]) {
    // SAFETY: a line is a whole number of aligned vectors.
    unsafe {
        let (_, vectors, _) = lines.align_to::<V>();
        // With two streams, the CPU's prefetcher keeps more lines in flight.
        let (first, second) = vectors.split_at(vectors.len() / 2);
        for (first, second) in first.iter().zip(second) {
            std::ptr::read_volatile(first);
            std::ptr::read_volatile(second);
        }
    }
}

#[inline(always)]
pub unsafe fn triad<V: Vector>(a: &mut [Line], b: &[Line], c: &[Line]) {
    // SAFETY: the caller has the feature, and a line is a whole number of aligned vectors.
    unsafe {
        let factor = V::splat(3.0);
        let operands = b.align_to::<V>().1.iter().zip(c.align_to::<V>().1);
        for (a, (b, c)) in a.align_to_mut::<V>().1.iter_mut().zip(operands) {
            c.multiply_add(factor, *b).stream(a);
        }
    }
}
