//! From a whole VM's steal and overhead to one command's part of them.

use vpapi_counters::machine::StealAccounting::{self, Included, LeftOut};

/// Nanoseconds over one run.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// The command's user and system time.
    pub cpu: f64,
    /// Its time by perf's clock, which includes steal on every kernel.
    pub task_clock: Option<f64>,
    /// How long the VM's CPUs really ran.
    pub vm_ran: f64,
    pub vm_steal: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Corrected {
    /// The command's part of all that the VM did, from 0 to 1.
    pub share: f64,
    pub steal: f64,
    /// Its CPU time without steal.
    pub ran: f64,
}

impl Times {
    /// Steal is taken to fall on all of the VM's work alike. It is never subtracted twice.
    pub fn correct(self, accounting: Option<StealAccounting>) -> Corrected {
        let part = |whole: f64| {
            if whole > self.cpu {
                self.cpu / whole
            } else {
                1.0
            }
        };
        match accounting.unwrap_or_else(|| self.evident_accounting()) {
            Included => {
                let share = part(self.vm_ran + self.vm_steal);
                let steal = (share * self.vm_steal).min(self.cpu);
                Corrected {
                    share,
                    steal,
                    ran: self.cpu - steal,
                }
            }
            LeftOut => {
                let share = part(self.vm_ran);
                Corrected {
                    share,
                    steal: share * self.vm_steal,
                    ran: self.cpu,
                }
            }
        }
    }

    /// For a kernel whose configuration is not installed.
    fn evident_accounting(self) -> StealAccounting {
        let included = match self.task_clock {
            Some(clock) => clock - self.cpu < self.correct(Some(LeftOut)).steal / 2.0,
            None => self.cpu > self.vm_ran + self.vm_steal / 2.0,
        };
        if included { Included } else { LeftOut }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_kernel_give_the_same_answer_with_or_without_their_configuration() {
        let truth = Corrected {
            share: 1.0,
            steal: 40.0,
            ran: 100.0,
        };
        for (cpu, accounting) in [(140.0, Included), (100.0, LeftOut)] {
            for task_clock in [None, Some(140.0)] {
                let times = Times {
                    cpu,
                    task_clock,
                    vm_ran: 100.0,
                    vm_steal: 40.0,
                };
                assert_eq!(times.correct(Some(accounting)), truth);
                assert_eq!(times.correct(None), truth);
            }
        }
    }

    #[test]
    fn other_work_in_the_vm_bears_its_part() {
        let times = Times {
            cpu: 150.0,
            task_clock: Some(150.0),
            vm_ran: 400.0,
            vm_steal: 200.0,
        };
        assert_eq!(
            times.correct(None),
            Corrected {
                share: 0.25,
                steal: 50.0,
                ran: 100.0
            }
        );
    }
}
