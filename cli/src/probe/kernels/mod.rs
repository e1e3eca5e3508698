//! The loops that the probe times, at each width of vectors that the CPU has.
#![allow(unsafe_code)]

mod loops;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
mod native;

pub use self::loops::Line;
pub use self::native::{EXITS, Width};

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

#[test]
fn every_vector_computes_the_triad() {
    for width in &Width::available()[1..] {
        let mut a = [Line([0.0; 8]); 2];
        width.triad(&mut a, &[Line([1.0; 8]); 2], &[Line([2.0; 8]); 2]);
        assert_eq!(a.map(|line| line.0), [[7.0; 8]; 2]);
    }
}
