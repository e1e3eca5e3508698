//! How much of a thread's CPU time was stolen. No IO.
//!
//! Steal is known for each vCPU, not for each thread. For a thread that kept its vCPU the two
//! are the same. For one that did not, the thread's part is estimated and bounded.

use vpapi_counters::machine::StealAccounting;
use vpapi_protocol::VcpuTime;

/// Steal beyond the elapsed time by more than this is not believed.
const PLAUSIBLE_NS: u64 = 100_000_000;
/// How much steal it takes to tell how the kernel accounts it.
const TELLING_NS: u64 = 5_000_000;

/// What happened between two looks at steal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub wall_ns: u64,
    /// By the thread's CPU clock.
    pub cpu_ns: u64,
    /// The part of the wall time that the first look took. It is not in `cpu_ns`.
    pub look_ns: u64,
    /// The thread left its CPU, other than during that look.
    pub switched: bool,
    /// The totals of the vCPU that the thread began on, before and after.
    pub own: [VcpuTime; 2],
    /// The steal of all vCPUs before and after, if there are others.
    pub all: Option<[u64; 2]>,
    /// How far the totals can lag behind the truth.
    pub grain_ns: u64,
}

/// A duration, and how much less or more it can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fuzzy {
    pub value: u64,
    pub below: u64,
    pub above: u64,
}

impl Fuzzy {
    fn between(low: u64, value: u64, high: u64) -> Self {
        let value = value.max(low).min(high);
        Self {
            value,
            below: value.saturating_sub(low),
            above: high - value,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            below: self.below + other.below,
            above: self.above + other.above,
        }
    }
}

/// Sums over stretches.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ledger {
    /// How long the thread really ran.
    pub ran: Fuzzy,
    /// How long it would have run but for the host.
    pub stolen: Fuzzy,
    /// Some of it rests on the thread's share of its vCPU.
    pub estimate: bool,
    /// Some steal was not believed.
    pub implausible: bool,
    pub accounting: Option<StealAccounting>,
}

impl Ledger {
    pub fn add(&mut self, stretch: &Stretch) {
        let Stretch {
            wall_ns,
            cpu_ns,
            look_ns,
            switched,
            own: [before, after],
            grain_ns,
            ..
        } = *stretch;
        let steal = after
            .steal_ns
            .checked_sub(before.steal_ns)
            .filter(|&steal| steal <= wall_ns + PLAUSIBLE_NS);
        let Some(steal) = steal else {
            self.implausible = true;
            return self.add_blind(wall_ns, cpu_ns);
        };
        let away = wall_ns.saturating_sub(cpu_ns);
        self.learn(stretch, steal, away);

        // Steal that cannot have fallen in the time away is in the thread's clock, whatever
        // the kernel. So this much is never subtracted twice.
        let surely_charged = |steal: u64| steal.saturating_sub(away).min(cpu_ns);
        let others = stretch
            .all
            .filter(|_| switched)
            .map(|[before, after]| after.saturating_sub(before).min(wall_ns));
        let least = if others.is_some() {
            0
        } else {
            surely_charged(steal.saturating_sub(grain_ns))
        };
        let most = others.map_or(steal, |all| all.max(steal)) + grain_ns;
        let run = after.run_ns.saturating_sub(before.run_ns);
        let in_proportion = |whole: u64| {
            u64::try_from(u128::from(cpu_ns) * u128::from(steal) / u128::from(whole.max(1)))
                .unwrap_or(u64::MAX)
        };

        let (charged, stolen) = match self.accounting {
            Some(StealAccounting::LeftOut) => {
                let high = most.min(away);
                let low = if switched {
                    0
                } else {
                    away.saturating_sub(look_ns)
                        .min(steal.saturating_sub(grain_ns))
                };
                (
                    Fuzzy::default(),
                    Fuzzy::between(low, if switched { in_proportion(run) } else { steal }, high),
                )
            }
            Some(StealAccounting::Included) => {
                let share = if switched {
                    in_proportion(run.saturating_add(steal))
                } else {
                    0
                };
                let floor = if others.is_some() {
                    0
                } else {
                    surely_charged(steal)
                };
                let charged = Fuzzy::between(least, share.max(floor), most.min(cpu_ns));
                (charged, charged)
            }
            None => {
                let charged = Fuzzy::between(least, surely_charged(steal), most.min(cpu_ns));
                (
                    charged,
                    Fuzzy::between(
                        least,
                        if switched { charged.value } else { steal },
                        most.min(wall_ns),
                    ),
                )
            }
        };
        self.estimate |= switched && steal > 0;
        self.ran = self.ran.plus(Fuzzy {
            value: cpu_ns - charged.value,
            below: charged.above,
            above: charged.below,
        });
        self.stolen = self.stolen.plus(stolen);
    }

    /// Adds a stretch whose steal is not known.
    pub fn add_blind(&mut self, wall_ns: u64, cpu_ns: u64) {
        let left_out = self.accounting == Some(StealAccounting::LeftOut);
        self.ran = self.ran.plus(Fuzzy {
            value: cpu_ns,
            below: if left_out { 0 } else { cpu_ns },
            above: 0,
        });
        self.stolen.above += wall_ns;
    }

    /// A thread that keeps its vCPU through much steal shows what the kernel does with it.
    fn learn(&mut self, stretch: &Stretch, steal: u64, away: u64) {
        let stayed = !stretch.switched || stretch.all.is_none();
        if steal < TELLING_NS + 4 * stretch.grain_ns {
            return;
        }
        if stayed && away < steal / 2 {
            self.accounting = Some(StealAccounting::Included);
        } else if !stretch.switched && stretch.look_ns < steal / 4 && away > steal / 4 * 3 {
            self.accounting = Some(StealAccounting::LeftOut);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StealAccounting::*;
    use super::*;

    const MS: u64 = 1_000_000;

    /// Two seconds in which the vCPU ran for one and was stolen for one.
    fn half_stolen(cpu_ms: u64, switched: bool) -> Stretch {
        let after = VcpuTime {
            run_ns: 1000 * MS,
            steal_ns: 1000 * MS,
        };
        Stretch {
            wall_ns: 2000 * MS,
            cpu_ns: cpu_ms * MS,
            look_ns: 0,
            switched,
            own: [VcpuTime::default(), after],
            all: None,
            grain_ns: 0,
        }
    }

    fn after(accounting: Option<StealAccounting>, stretch: Stretch) -> Ledger {
        let mut ledger = Ledger {
            accounting,
            ..Ledger::default()
        };
        ledger.add(&stretch);
        ledger
    }

    #[test]
    fn steal_is_subtracted_once_whatever_the_kernel_and_whatever_was_believed() {
        for believed in [None, Some(Included), Some(LeftOut)] {
            for (cpu_ms, truth) in [(2000, Included), (1000, LeftOut)] {
                let ledger = after(believed, half_stolen(cpu_ms, false));
                assert_eq!(
                    (ledger.ran.value, ledger.stolen.value),
                    (1000 * MS, 1000 * MS)
                );
                assert_eq!(ledger.accounting, Some(truth));
            }
        }
    }

    #[test]
    fn a_thread_that_shares_its_vcpu_gets_its_share_of_steal() {
        let included = after(Some(Included), half_stolen(1000, true));
        assert_eq!(
            included.ran,
            Fuzzy {
                value: 500 * MS,
                below: 500 * MS,
                above: 500 * MS
            }
        );
        assert!(included.estimate);
        let left_out = after(Some(LeftOut), half_stolen(500, true));
        assert_eq!(
            (left_out.ran, left_out.stolen.value),
            (
                Fuzzy {
                    value: 500 * MS,
                    below: 0,
                    above: 0
                },
                500 * MS
            )
        );
        // Not knowing the kernel, it would rather subtract too little, and its bounds say so.
        assert_eq!(
            after(None, half_stolen(500, true)).ran,
            Fuzzy {
                value: 500 * MS,
                below: 500 * MS,
                above: 0
            }
        );
    }

    #[test]
    fn steal_that_leaps_or_falls_is_flagged_and_left_out() {
        let mut ledger = Ledger::default();
        for pair in [500, 510, 900_000_000_000, 800_000_000_000].windows(2) {
            let own = [pair[0], pair[1]].map(|steal_ns| VcpuTime {
                run_ns: 0,
                steal_ns,
            });
            ledger.add(&Stretch {
                wall_ns: MS,
                cpu_ns: MS,
                own,
                ..half_stolen(0, false)
            });
        }
        assert_eq!((ledger.stolen.value, ledger.implausible), (10, true));
    }
}
