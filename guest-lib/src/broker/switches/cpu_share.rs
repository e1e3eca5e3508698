//! A thread's share of its CPU, for when there are no records of its switches.
//!
//! An idle CPU counts nothing in user mode. So all that a CPU counted is the thread's, less what
//! other tasks did there, and the scheduler's accounts say for how long those ran.

use std::time::Duration;

use vpapi_counters::machine::{Machine, StealAccounting};
use vpapi_counters::schedstat::{self, Thread, Usage};
use vpapi_counters::{affinity, clock, steal};

use crate::broker::client::{OtherTasks, SharedCpu};
use crate::{local, sys::thread};

/// Long enough for the thread to leave its CPU, and for a kernel thread that waits there to finish.
const SLEEP: Duration = Duration::from_micros(20);
/// That sleep takes no longer than this, with the timer's slack, if the CPU is free.
const SLEEP_NS: u64 = 100_000;
/// The thread's CPU time is read up to this long before the scheduler closes its timeslice.
const SLACK_NS: u64 = 50_000;
/// The accounts of many CPUs are slow to read. Beyond this much time, the next reading waits ten
/// times as long as the excess.
const QUICK_NS: u64 = 100_000;

/// A CPU's accounts. Steal is read only if threads' clocks leave it out.
#[derive(Clone, Copy, Default)]
struct CpuTimes {
    busy_ns: Option<u64>,
    steal_ns: u64,
}

pub(in crate::broker) struct CpuShare {
    thread: Option<Thread>,
    /// As of the latest sample: each CPU's accounts, and the thread's time and migrations.
    cpus: Vec<CpuTimes>,
    sampled_ns: u64,
    migrations: Option<u64>,
    next_sample: u64,
    /// What that sample showed.
    recent: Option<OtherTasks>,
    reads_steal: bool,
    /// As of the start of the interval: the thread's CPU time, and its switches if they are known.
    own_ns: u64,
    switches: Option<u64>,
    /// And the time.
    began: u64,
    /// When another thread last ended an interval, and the thread's timeslices then.
    timeslices: (u64, u64),
}

impl CpuShare {
    /// For the calling thread.
    pub fn new() -> Self {
        let cpus = Machine::this().cpus("possible").into_iter().max();
        Self {
            thread: Thread::this().ok(),
            cpus: vec![CpuTimes::default(); cpus.map_or(0, |last| last as usize + 1)],
            sampled_ns: 0,
            migrations: None,
            next_sample: 0,
            recent: None,
            reads_steal: false,
            own_ns: 0,
            switches: None,
            began: 0,
            timeslices: (0, 0),
        }
    }

    /// Prepares for use. It may allocate.
    pub fn prepare(&mut self) {
        self.reads_steal = local::steal_accounting() == Some(StealAccounting::LeftOut);
    }

    /// For a mark that the thread is about to make.
    pub fn begin(&mut self) {
        self.sleep_and_sample(thread::cpu());
        (self.own_ns, self.switches) = (clock::thread(), Some(thread::switches()));
        self.began = clock::perf();
    }

    /// Moves on to a mark that the thread has just made. That holds only if it has kept its CPU
    /// since the previous one, which is what this returns.
    pub fn advance(&mut self) -> bool {
        (self.own_ns, self.began) = (clock::thread(), clock::perf());
        self.switches == Some(thread::switches())
    }

    /// For a mark that the thread has just made at `time` on `cpu`. `None` if it has kept that CPU.
    pub fn end(&mut self, time: u64, cpu: u32) -> Option<SharedCpu> {
        if self.switches == Some(thread::switches()) {
            return None;
        }
        let own_ns = clock::thread().saturating_sub(self.own_ns);
        let is_confined = self.sleep_and_sample(cpu);
        let mut shared = self.shared(own_ns, is_confined);
        // Others may have had the CPU between a sample and its mark.
        let wall_ns = time.saturating_sub(self.began).max(own_ns);
        if let Some(others) = shared.others.as_mut().filter(|_| shared.is_confined)
            && own_ns as f64 / wall_ns as f64 > others.own_ns as f64 / others.busy_ns as f64
        {
            (others.own_ns, others.busy_ns) = (own_ns, wall_ns);
        }
        Some(shared)
    }

    /// Ends an interval from another thread, which calls `cut` on the measured thread's CPU. Also
    /// gives the mean time between its switches. `None` if the accounts cannot be read.
    pub fn end_for_others(&mut self, cut: impl FnOnce(u32)) -> Option<(SharedCpu, u64)> {
        let cpu = self.thread.as_ref()?.cpu()?;
        // While this thread has that CPU, the scheduler has closed all other timeslices there.
        let (usage, is_confined) = affinity::visit(cpu, || {
            let usage = self.thread.as_ref()?.usage()?;
            cut(cpu);
            Some((usage, self.sample(cpu, usage.busy_ns, 0, false)))
        })??;
        let Usage {
            busy_ns,
            timeslices,
        } = usage;
        let own_ns = busy_ns.saturating_sub(std::mem::replace(&mut self.own_ns, busy_ns));
        let (then, before) = std::mem::replace(&mut self.timeslices, (clock::raw(), timeslices));
        let interval_ns = (clock::raw() - then) / (2 * timeslices.saturating_sub(before)).max(1);
        (self.switches, self.began) = (None, clock::perf());
        Some((self.shared(own_ns, is_confined), interval_ns))
    }

    /// Whether a sample has found the accounts of the CPUs.
    pub fn has_accounts(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.busy_ns.is_some())
    }

    fn shared(&self, own_ns: u64, is_confined: bool) -> SharedCpu {
        SharedCpu {
            own_ns,
            others: self.recent,
            is_confined: is_confined || self.cpus.len() == 1,
        }
    }

    /// The scheduler closes the thread's timeslice only when it leaves its CPU, so it sleeps first.
    /// Returns whether the thread is known to have stayed on `cpu` since the previous sample.
    fn sleep_and_sample(&mut self, cpu: u32) -> bool {
        let (switches, began, own_ns) = (thread::switches(), clock::raw(), clock::thread());
        std::thread::sleep(SLEEP);
        let now = clock::raw();
        if now < self.next_sample || thread::switches() == switches {
            (self.recent.iter_mut()).for_each(|recent| recent.most_ns = None);
            return false;
        }
        let late_ns = (now - began).saturating_sub(SLEEP_NS);
        let is_confined = self.sample(cpu, own_ns, late_ns, thread::cpu() != cpu);
        let took_ns = clock::thread() - own_ns;
        self.next_sample = now + 10 * took_ns.saturating_sub(QUICK_NS);
        is_confined
    }

    /// Reads the accounts, when the thread has had `own_ns`. Other tasks have had the CPU for
    /// `late_ns` since the interval ended, and `has_left` says that the thread has migrated since then.
    /// Returns as [`Self::sleep_and_sample`] does.
    fn sample(&mut self, cpu: u32, own_ns: u64, late_ns: u64, has_left: bool) -> bool {
        let before = self.cpus.get(cpu as usize).copied().unwrap_or_default();
        (self.cpus.iter_mut()).for_each(|own| own.busy_ns = None);
        let _ = schedstat::cpus(|cpu, usage| {
            (self.cpus.get_mut(cpu as usize).into_iter())
                .for_each(|own| own.busy_ns = Some(usage.busy_ns));
        });
        if self.reads_steal {
            let _ = steal::read(|line| {
                let own = line.cpu.and_then(|cpu| self.cpus.get_mut(cpu as usize));
                own.into_iter().for_each(|own| own.steal_ns = line.steal_ns);
            });
        }
        let migrations = match self.cpus.len() {
            1 => Some(0),
            _ => self.thread.as_ref().and_then(Thread::migrations),
        };
        let earlier = std::mem::replace(&mut self.migrations, migrations);
        let if_confined = earlier.map(|count| count + u64::from(has_left));
        let is_confined = migrations.is_some() && if_confined == migrations;
        let own_ns = own_ns.saturating_sub(std::mem::replace(&mut self.sampled_ns, own_ns));
        let after = self.cpus.get(cpu as usize).copied().unwrap_or_default();
        self.recent = before.busy_ns.zip(after.busy_ns).map(|(then, now)| {
            let busy_ns = now.saturating_sub(then);
            let likely_ns =
                busy_ns.saturating_sub(late_ns + after.steal_ns.saturating_sub(before.steal_ns));
            OtherTasks {
                own_ns,
                busy_ns: if is_confined {
                    likely_ns.max(own_ns)
                } else {
                    likely_ns
                },
                most_ns: is_confined.then(|| busy_ns.saturating_sub(own_ns) + SLACK_NS),
            }
        });
        is_confined
    }
}
