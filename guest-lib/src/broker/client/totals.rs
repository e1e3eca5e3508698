//! The sum of the agent's tallies since a start or a reset.

use serde::{Deserialize, Serialize};
use vpapi_protocol::{Bounded, Tally, trouble};

use crate::meter::scaled;
use crate::{Gap, Reading, Result, Source};

#[derive(Default)]
pub(super) struct Totals {
    counters: Vec<Total>,
    /// As in [`MaxRates`](vpapi_protocol::MaxRates). Empty until they are needed.
    pub max_rates: Vec<Option<u64>>,
    multiplex: bool,
    estimate: bool,
    gap: Option<Gap>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    count: Bounded<u64>,
    /// For how long the counter was on the PMU, and for how long it was not.
    counted_ns: u64,
    missed_ns: u64,
}

/// Says that the measured thread had its CPU for only part of a span, at unknown times.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::broker) struct SharedCpu {
    /// The thread's CPU time.
    pub own_ns: u64,
    /// `None` if the scheduler's accounts cannot be read.
    pub others: Option<OtherTasks>,
    /// It cannot have run on another CPU.
    pub is_confined: bool,
}

/// How a CPU was divided in a stretch that includes the span, or else in a recent one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::broker) struct OtherTasks {
    /// The thread's time, and that of all tasks.
    pub own_ns: u64,
    pub busy_ns: u64,
    /// The most that the others can have had of the span.
    pub most_ns: Option<u64>,
}

impl Totals {
    pub fn reset(&mut self, counters: usize, multiplex: bool) {
        self.counters.resize(counters, Total::default());
        self.multiplex = multiplex;
        self.clear();
    }

    pub fn clear(&mut self) {
        self.counters.fill(Total::default());
        (self.estimate, self.gap) = (false, None);
    }

    /// Notes a stretch that was not counted.
    pub fn lose(&mut self, gap: Gap) {
        self.gap = self.gap.or(Some(gap));
    }

    /// Notes that other threads' events may be in the counts, which leaves no bound at all.
    pub fn disbelieve(&mut self) {
        (self.counters.iter_mut()).for_each(|total| total.count.low = 0);
        self.estimate = true;
        self.lose(Gap::LostRecords);
    }

    pub fn add(&mut self, tallies: &[Tally], troubles: u32, shared: Option<SharedCpu>) {
        match troubles {
            _ if tallies.len() != self.counters.len() => return self.lose(Gap::Implausible),
            0 => {}
            bits if bits & trouble::CLOCK_STEPPED != 0 => self.lose(Gap::ClockStepped),
            _ => self.lose(Gap::Unplaced),
        }
        self.estimate |= shared.is_some();
        for (index, (total, tally)) in self.counters.iter_mut().zip(tallies).enumerate() {
            let (value, busy_ns) = (
                tally.value,
                tally.counted_ns.saturating_add(tally.missed_ns),
            );
            let (low, high) = (
                value.saturating_sub(tally.below),
                value.saturating_add(tally.above),
            );
            let count = Bounded { low, value, high };
            let max_rate = || self.max_rates.get(index).copied().flatten();
            let own = shared.map_or(count, |cpu| cpu.portion(count, busy_ns, max_rate()));
            total.count = total.count + own;
            total.counted_ns = total.counted_ns.saturating_add(tally.counted_ns);
            total.missed_ns = total.missed_ns.saturating_add(tally.missed_ns);
        }
    }

    /// Fails if a counter was never on the PMU.
    pub fn report(&self, counts: &mut [Reading]) -> Result<()> {
        for (total, reading) in self.counters.iter().zip(counts) {
            let (count, counted) = (total.count, total.counted_ns);
            *reading = match total.missed_ns {
                0 => Reading::bounded(count, Source::Broker),
                missed => scaled(
                    count,
                    counted,
                    missed,
                    missed,
                    self.multiplex,
                    Source::Broker,
                )?,
            };
            reading.quality.estimate |= self.estimate;
            if let Some(gap) = self.gap {
                reading.quality.gap = None;
                reading.add_gap(gap);
            }
        }
        Ok(())
    }

    /// Like [`Totals::report`], with a gap in place of the failure.
    pub fn report_or_gap(&mut self, counts: &mut [Reading]) {
        if self.report(counts).is_err() {
            self.clear();
            self.lose(Gap::Displaced);
            let _ = self.report(counts);
        }
    }
}

impl SharedCpu {
    /// The thread's part of what its CPU counted, going by its part of the time. `guest_ns` is the
    /// vCPU's time in the guest, which includes its kernel's work while it is idle.
    fn portion(self, whole: Bounded<u64>, guest_ns: u64, max_rate: Option<u64>) -> Bounded<u64> {
        let (own_ns, busy_ns) =
            (self.others).map_or((self.own_ns, guest_ns), |own| (own.own_ns, own.busy_ns));
        let value = u128::from(whole.value) * u128::from(own_ns) / u128::from(busy_ns.max(1));
        let most_in = |ns: u64| max_rate.map(|rate| rate.saturating_mul(ns.div_ceil(1000)));
        let of_others = self.others.and_then(|others| most_in(others.most_ns?));
        let high = match self.is_confined {
            true => whole.high,
            false => most_in(self.own_ns).unwrap_or(u64::MAX),
        };
        let low = of_others.map_or(0, |theirs| whole.low.saturating_sub(theirs));
        Bounded::between(low, value.try_into().unwrap_or(u64::MAX), high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bounds;

    fn add(totals: &mut Totals, [value, below, above]: [u64; 3], shared: Option<SharedCpu>) {
        let tally = Tally {
            value,
            below,
            above,
            counted_ns: 1000,
            missed_ns: 0,
        };
        totals.add(&[tally], 0, shared);
    }

    fn totals() -> Totals {
        let mut totals = Totals::default();
        totals.reset(1, false);
        totals
    }

    fn reading(totals: &Totals) -> Reading {
        let mut counts = [Reading::exact(-1, Source::Kernel)];
        totals.report(&mut counts).unwrap();
        counts[0]
    }

    #[test]
    fn bounds_add_up_and_a_reset_clears_them() {
        let (mut totals, bounds) = (totals(), |low, high| Bounds { low, high });
        add(&mut totals, [100, 0, 0], None);
        assert_eq!(reading(&totals), Reading::exact(100, Source::Broker));
        add(&mut totals, [50, 5, 7], None);
        assert_eq!(reading(&totals).bounds(), bounds(145, Some(157)));
        totals.lose(Gap::BrokerLost);
        assert_eq!(reading(&totals).bounds(), bounds(145, None));
        totals.clear();
        assert_eq!(reading(&totals), Reading::exact(0, Source::Broker));
    }

    /// The reading of a thread that had 9 ms of a CPU that counted 10^7, at most 4 in a nanosecond.
    fn shared(busy_ns: u64, is_confined: bool) -> (i64, i64, Option<i64>) {
        let (mut totals, own_ns) = (totals(), 9_000_000);
        totals.max_rates = vec![Some(4000)];
        let others = Some(OtherTasks {
            own_ns,
            busy_ns,
            most_ns: is_confined.then(|| busy_ns - own_ns),
        });
        let shared = SharedCpu {
            own_ns,
            others,
            is_confined,
        };
        add(&mut totals, [10_000_000, 0, 0], Some(shared));
        let (reading, Bounds { low, high }) = (reading(&totals), reading(&totals).bounds());
        assert!(reading.quality.estimate);
        (low, reading.value, high)
    }

    #[test]
    fn a_shared_cpu_gives_a_marked_estimate_that_the_other_tasks_time_bounds() {
        assert_eq!(
            shared(9_000_000, true),
            (10_000_000, 10_000_000, Some(10_000_000))
        );
        assert_eq!(
            shared(10_000_000, true),
            (6_000_000, 9_000_000, Some(10_000_000))
        );
        assert_eq!(shared(4_500_000, false), (0, 20_000_000, Some(36_000_000)));
    }

    #[test]
    fn an_answer_for_other_counters_is_a_gap() {
        let mut totals = totals();
        totals.add(&[], 0, None);
        assert_eq!(reading(&totals).quality.gap, Some(Gap::Implausible));
    }
}
