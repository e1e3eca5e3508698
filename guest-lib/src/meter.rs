//! What an event set asks of a source.

use crate::broker::LapTimer;
use crate::local::Direct;
use crate::{Bounds, Error, ErrorKind, Gap, Quality, Reading, Result, Source};

/// What a meter does once it has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// Count on.
    Continue,
    /// Count on from zero, with nothing carried over in the quality.
    Reset,
    /// Stop counting.
    Stop,
}

/// Some counters of one source, started and read together.
pub trait Meter: Send {
    /// Where its readings come from.
    fn source(&self) -> Source;

    /// The perf events of this machine that count one of its counters.
    fn perf_events(&self, _counter: usize) -> Vec<std::os::fd::BorrowedFd<'_>> {
        Vec::new()
    }

    /// Starts counting from zero.
    fn start(&mut self) -> Result<()>;

    /// Gives each counter's count since the start or the last reset, and does `then` even if
    /// that fails. It may run in a signal handler, so it must not allocate.
    fn read(&mut self, then: Then, counts: &mut [Reading]) -> Result<()>;

    /// Appends a user-space view of each counter, if the starting thread can read them all so.
    fn direct(&self, _views: &mut Vec<Direct>) {}

    /// A way to count in laps, if the starting thread has one. It replaces [`read`](Self::read).
    fn lap_timer(&self) -> Option<LapTimer> {
        None
    }

    /// Frees the meter in the child of a `fork`, and leaves the parent's counting alone.
    fn abandon(self: Box<Self>) {}
}

/// A count that may cover only part of the time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Partial {
    /// What was counted.
    pub value: u64,
    /// How much less the truth can be.
    pub below: u64,
    /// The weight of the time that was counted, in any unit.
    pub counted: u64,
    /// The weight of the time that was not, in the same unit. It is not zero.
    pub missed: u64,
    /// The time that was not counted.
    pub missed_ns: u64,
}

impl Partial {
    /// A multiplexed set that is read straight after its start has counters that have not had
    /// a turn. For this long, that gives a marked zero and no error.
    const GRACE_NS: u64 = 1_000_000;

    /// Scales the count up to the whole time.
    pub fn scaled(self, multiplex: bool, source: Source) -> Result<Reading> {
        if self.counted == 0 && !(multiplex && self.missed_ns <= Self::GRACE_NS) {
            let cause = if multiplex {
                "a multiplexed event has not had its turn on the PMU yet: measure for longer"
            } else {
                "other users of the PMU held the counters all the time: count fewer events, or multiplex"
            };
            return Err(Error::new(ErrorKind::NotCounted, cause));
        }
        let whole = u128::from(self.counted) + u128::from(self.missed);
        let value = (u128::from(self.value) * whole)
            .checked_div(self.counted.into())
            .unwrap_or(0);
        let quality = Quality {
            bounds: Some(Bounds {
                low: signed(self.value.saturating_sub(self.below)),
                high: None,
            }),
            share: self.counted as f64 / whole as f64,
            estimate: true,
            gap: (!multiplex).then_some(Gap::Displaced),
        };
        Ok(Reading {
            value: signed(value),
            source,
            quality,
        })
    }
}

/// A count as PAPI's signed integer.
pub(crate) fn signed(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_count_is_scaled_and_says_so() {
        let partial = Partial {
            value: 100,
            below: 10,
            counted: 1,
            missed: 3,
            missed_ns: 3,
        };
        let reading = partial.scaled(false, Source::Pmu).unwrap();
        assert_eq!((reading.value, reading.quality.share), (400, 0.25));
        assert_eq!(
            reading.bounds(),
            Bounds {
                low: 90,
                high: None
            }
        );
        assert_eq!(reading.quality.gap, Some(Gap::Displaced));
        assert_eq!(partial.scaled(true, Source::Pmu).unwrap().quality.gap, None);
    }

    #[test]
    fn a_counter_that_never_ran_has_no_value() {
        let never = Partial {
            value: 0,
            below: 0,
            counted: 0,
            missed: 9,
            missed_ns: 5_000_000,
        };
        for multiplex in [false, true] {
            assert_eq!(
                never.scaled(multiplex, Source::Pmu).unwrap_err().kind(),
                ErrorKind::NotCounted
            );
        }
    }
}
