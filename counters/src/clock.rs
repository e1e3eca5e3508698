//! The kernel's clocks, in nanoseconds. All are safe in a signal handler.

use rustix::time::{ClockId, clock_gettime};

#[inline]
fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}

/// Elapsed time, at the rate of the wall clock and without its steps.
#[inline]
pub fn monotonic() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// The hardware's own time, which NTP never slews. Timelines and spans use it.
#[inline]
pub fn raw() -> u64 {
    nanoseconds(ClockId::MonotonicRaw)
}

/// The calling thread's CPU time. In a guest it may include steal.
#[inline]
pub fn thread() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}
