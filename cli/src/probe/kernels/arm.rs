//! The kernels on AArch64. Stable Rust has no SVE, so the widest vectors are NEON's.

use std::arch::aarch64::*;
use std::arch::asm;

use super::loops::{self, Line, Vector};

/// No instruction of user mode exits on every host.
pub const EXITS: Option<fn() -> usize> = None;

pub fn add_1024_times() {
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(".rept 1024", "add {sum}, {sum}, {term}", ".endr", sum = inout(reg) 0_u64 => _, term = in(reg) 1_u64, options(nomem, nostack));
    }
}

impl Vector for f64 {
    const LANES: usize = 1;

    unsafe fn splat(value: f64) -> Self {
        value
    }

    unsafe fn multiply_add(self, factor: Self, term: Self) -> Self {
        let result;
        // SAFETY: it touches only its registers. The compiler would pair `mul_add`s into vectors.
        unsafe {
            asm!("fmadd {:d}, {:d}, {:d}, {:d}", lateout(vreg) result, in(vreg) self, in(vreg) factor, in(vreg) term, options(pure, nomem, nostack));
        }
        result
    }

    unsafe fn stream(self, to: *mut Self) {
        // SAFETY: the caller gives a valid and aligned place.
        unsafe { to.write(self) }
    }
}

impl Vector for float64x2_t {
    const LANES: usize = 2;

    unsafe fn splat(value: f64) -> Self {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe { vdupq_n_f64(value) }
    }

    unsafe fn multiply_add(self, factor: Self, term: Self) -> Self {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe { vfmaq_f64(term, self, factor) }
    }

    /// Arm's cores notice a stream of stores by themselves.
    unsafe fn stream(self, to: *mut Self) {
        // SAFETY: the caller gives a valid and aligned place.
        unsafe { to.write(self) }
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    Scalar,
    Neon,
}

impl Width {
    /// Scalar first.
    pub fn available() -> Vec<Self> {
        vec![Self::Scalar, Self::Neon]
    }

    /// Returns how many floating-point operations it has made.
    pub fn multiply_add(self) -> usize {
        // SAFETY: every AArch64 CPU has both.
        unsafe {
            match self {
                Self::Scalar => loops::multiply_add::<f64>(),
                Self::Neon => loops::multiply_add::<float64x2_t>(),
            }
        }
    }

    pub fn read(self, lines: &[Line]) {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe { loops::read::<float64x2_t>(lines) }
    }

    pub fn triad(self, a: &mut [Line], b: &[Line], c: &[Line]) {
        // SAFETY: every AArch64 CPU has NEON.
        unsafe { loops::triad::<float64x2_t>(a, b, c) }
    }
}
