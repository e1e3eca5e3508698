//! PAPI's timers in cycles. They tick at a constant rate, whatever the core's speed.

use crate::machine;

/// The cycles in `nsec`, at the rate that `PAPI_CLOCKRATE` reports.
pub fn cycles(nsec: i64) -> i64 {
    let mhz = i64::from(machine::clock_mhz());
    (nsec / 1000)
        .wrapping_mul(mhz)
        .wrapping_add(nsec % 1000 * mhz / 1000)
}

pub fn real_cycles() -> i64 {
    cycles(vpapi::time::real_nsec())
}
