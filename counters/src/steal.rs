//! Steal as a guest's own kernel reports it, in `/proc/stat`.

use std::fs::File;
use std::io::{self, Read};

/// Nanoseconds in one of `/proc/stat`'s ticks. Linux fixes it on x86-64 and arm64.
pub const TICK_NS: u64 = 10_000_000;

/// Steal that exceeds the elapsed time by more than this is implausible. A smaller excess is a wait
/// that began earlier, since a wait is reported only when it ends.
const MAX_EXCESS_NS: u64 = 100_000_000;

/// Whether so many CPUs can have had `steal_ns` in `elapsed_ns`. After a migration, some kernels'
/// totals leap by centuries.
pub fn is_plausible(steal_ns: u64, elapsed_ns: u64, cpus: u64) -> bool {
    steal_ns
        <= elapsed_ns
            .saturating_add(MAX_EXCESS_NS)
            .saturating_mul(cpus)
}

/// One `cpu` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuLine {
    /// The CPU's number, or `None` for the sum over all.
    pub cpu: Option<u32>,
    /// Time spent running anything.
    pub busy_ns: u64,
    /// The part of that in user mode.
    pub user_ns: u64,
    /// The part of it in interrupts.
    pub interrupt_ns: u64,
    /// Idle time without a wait for IO. Unlike the busy time, it is measured, and not sampled by ticks.
    pub idle_ns: u64,
    /// Idle time in which a task waited for IO.
    pub iowait_ns: u64,
    /// Time that the host gave to others.
    pub steal_ns: u64,
}

impl CpuLine {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        let (cpu, rest) = str::from_utf8(line)
            .ok()?
            .strip_prefix("cpu")?
            .split_once(' ')?;
        let mut fields = rest.split_ascii_whitespace().map(str::parse::<u64>);
        let mut ticks = [0; 8];
        for tick in &mut ticks {
            *tick = fields.next()?.ok()?.saturating_mul(TICK_NS);
        }
        let [
            user,
            nice,
            system,
            idle_ns,
            iowait_ns,
            irq,
            softirq,
            steal_ns,
        ] = ticks;
        Some(Self {
            cpu: if cpu.is_empty() {
                None
            } else {
                Some(cpu.parse().ok()?)
            },
            busy_ns: [user, nice, system, irq, softirq]
                .into_iter()
                .fold(0, u64::saturating_add),
            user_ns: user.saturating_add(nice),
            interrupt_ns: irq.saturating_add(softirq),
            idle_ns,
            iowait_ns,
            steal_ns,
        })
    }
}

/// Calls `each` with the `cpu` lines of this machine's `/proc/stat`. It does not allocate.
pub fn read(each: impl FnMut(CpuLine)) -> io::Result<()> {
    read_from(File::open("/proc/stat")?, each)
}

/// Calls `each` with the `cpu` lines at the start of `stat`.
pub fn read_from(stat: impl Read, mut each: impl FnMut(CpuLine)) -> io::Result<()> {
    crate::lines::for_each(stat, |line| CpuLine::parse(line).map(&mut each).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cpu_of_a_large_machine_is_read() {
        let mut stat = "cpu  1 2 3 400 500 6 7 8 0 0\n".to_owned();
        stat.extend((0..300).map(|cpu| format!("cpu{cpu} 10 0 0 99999 0 0 0 {cpu} 0 0\n")));
        stat += &format!("intr{}\ncpu999 0 0 0 0 0 0 0 0\n", " 0".repeat(5000));
        let mut lines = Vec::new();
        read_from(stat.as_bytes(), |line| lines.push(line)).unwrap();
        assert_eq!(lines.len(), 301);
        assert_eq!(
            lines[0],
            CpuLine {
                cpu: None,
                busy_ns: 190_000_000,
                user_ns: 30_000_000,
                interrupt_ns: 130_000_000,
                idle_ns: 4_000_000_000,
                iowait_ns: 5_000_000_000,
                steal_ns: 80_000_000
            }
        );
        assert_eq!(
            lines[300],
            CpuLine {
                cpu: Some(299),
                busy_ns: 100_000_000,
                user_ns: 100_000_000,
                interrupt_ns: 0,
                idle_ns: 999_990_000_000,
                iowait_ns: 0,
                steal_ns: 2_990_000_000
            }
        );
    }
}
