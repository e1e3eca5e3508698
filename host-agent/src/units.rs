//! Conversions between the kernel's units of time.

use std::time::Duration;

/// The length of the clock ticks that `/proc` counts in.
pub fn ticks(count: u64) -> Duration {
    Duration::from_nanos(
        count.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second()),
    )
}

/// Whole nanoseconds, up to 584 years.
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
