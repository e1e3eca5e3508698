//! Replays the host's wakeups and context switches, to learn who had the CPU while a vCPU waited.

use rustc_hash::{FxHashMap, FxHashSet};
use vpapi_snapshot::Waits;

use crate::units::scale;

/// Where several vCPUs wait on a CPU, time is charged in steps, each to whoever has the CPU as it
/// ends. A step is about this long for each waiter. That is right on average, and it bounds the
/// work however long the run queue is.
const STEP_NS: u64 = 1 << 18;

/// What the scheduler did to one CPU.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub time: u64,
    pub cpu: u32,
    pub change: Change,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Whether the CPU's events are seen from now on.
    Traced(bool),
    /// A thread joined the CPU's run queue.
    Wakeup { thread: i32 },
    /// One thread gave the CPU to another. If it was `preempted`, it is still ready.
    Switch {
        from: Task,
        preempted: bool,
        to: Task,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub process: i32,
    pub thread: i32,
}

/// Whose thread had a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Vm(u64),
    Agent,
    /// A process of the host's, unless a vCPU has waited behind too many to keep them apart.
    Host(Option<i32>),
    Idle,
}

/// One vCPU's waits.
#[derive(Debug, Default)]
pub struct Observed {
    /// For how long it waited while each owner had the CPU, scaled up where that CPU was sampled.
    pub behind: FxHashMap<Owner, u64>,
    /// The part of that in which it waited behind no thread of its own VM, and was not the first of
    /// its VM in that run queue. Only for a VM with a quota.
    pub with_siblings_ns: u64,
    pub waits: Waits,
}

impl Observed {
    fn add(&mut self, mut owner: Owner, ns: u64) {
        /// From this many owners on, new processes of the host's are one.
        const OWNERS: usize = 256;
        if matches!(owner, Owner::Host(_))
            && self.behind.len() >= OWNERS
            && !self.behind.contains_key(&owner)
        {
            owner = Owner::Host(None);
        }
        *self.behind.entry(owner).or_default() += ns;
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Asleep,
    Running {
        cpu: u32,
    },
    Waiting {
        cpu: u32,
    },
}

#[derive(Default)]
struct Vcpu {
    vm: u64,
    has_quota: bool,
    state: State,
    /// Most waits are for an idle CPU to wake. Here they cost no further cache miss.
    behind_idle_ns: u64,
    observed: Observed,
}

struct Waiter {
    thread: i32,
    vm: u64,
    since: u64,
}

#[derive(Default)]
struct RunQueue {
    /// The time up to which its waiters have been charged.
    charged: u64,
    /// The process that has the CPU.
    running: Option<i32>,
    waiters: Vec<Waiter>,
    /// Its events are not seen, so it has no waiters.
    is_unseen: bool,
    /// For each microsecond that was traced, so many nanoseconds were not.
    untraced_ns: u64,
}

/// A VM whose waits are wanted.
#[derive(Clone, PartialEq)]
pub struct Tracked {
    pub id: u64,
    pub process: i32,
    pub threads: Vec<i32>,
    pub has_quota: bool,
}

#[derive(Default)]
pub struct Scheduler {
    owners: FxHashMap<i32, Owner>,
    vcpus: FxHashMap<i32, Vcpu>,
    queues: FxHashMap<u32, RunQueue>,
    /// The host's processes that have kept a vCPU waiting for a step or more at a time.
    pub hindering: FxHashSet<i32>,
}

impl Scheduler {
    /// Follows these VMs from now on. `agent` has the agent's own processes.
    pub fn track(&mut self, vms: &[Tracked], agent: [i32; 2]) {
        let owners = vms.iter().map(|vm| (vm.process, Owner::Vm(vm.id)));
        let agent = agent.map(|pid| (pid, Owner::Agent));
        self.owners = owners.chain(agent).chain([(0, Owner::Idle)]).collect();
        let mut known = std::mem::take(&mut self.vcpus);
        for vm in vms {
            for &thread in &vm.threads {
                let same = known.remove(&thread).filter(|vcpu| vcpu.vm == vm.id);
                let mut vcpu = same.unwrap_or_default();
                vcpu.vm = vm.id;
                vcpu.has_quota = vm.has_quota;
                self.vcpus.insert(thread, vcpu);
            }
        }
        let is_tracked = |waiter: &Waiter| {
            (self.vcpus.get(&waiter.thread)).is_some_and(|vcpu| vcpu.vm == waiter.vm)
        };
        for queue in self.queues.values_mut() {
            queue.waiters.retain(is_tracked);
        }
    }

    /// Forgets who runs and who waits on `cpu`, since its events end or begin here.
    fn restart(&mut self, cpu: u32, is_unseen: bool) {
        self.queues.insert(
            cpu,
            RunQueue {
                is_unseen,
                ..RunQueue::default()
            },
        );
        for vcpu in self.vcpus.values_mut() {
            if matches!(vcpu.state, State::Running { cpu: at } | State::Waiting { cpu: at } if at == cpu)
            {
                vcpu.state = State::Asleep;
            }
        }
    }

    /// Makes the next waits on `cpu` stand for more, since it is traced for only `traced_ns` in `of_ns`.
    pub fn set_traced_share(&mut self, cpu: u32, traced_ns: u64, of_ns: u64) {
        let untraced_ns = scale(of_ns.saturating_sub(traced_ns), 1000, traced_ns);
        self.queues.entry(cpu).or_default().untraced_ns = untraced_ns;
    }

    /// What was seen of a vCPU since the previous call.
    pub fn take(&mut self, thread: i32) -> Observed {
        let Some(vcpu) = self.vcpus.get_mut(&thread) else {
            return Observed::default();
        };
        if let ns @ 1.. = std::mem::take(&mut vcpu.behind_idle_ns) {
            vcpu.observed.behind.insert(Owner::Idle, ns);
        }
        std::mem::take(&mut vcpu.observed)
    }

    /// Events must come in the order of their times.
    pub fn apply(&mut self, Event { time, cpu, change }: Event) {
        match change {
            Change::Traced(is_traced) => self.restart(cpu, !is_traced),
            // The kernel also reports the wakeup of a thread that has not gone to sleep yet.
            Change::Wakeup { thread } => {
                if let Some(State::Asleep) = self.vcpus.get(&thread).map(|vcpu| vcpu.state) {
                    self.enter(thread, State::Waiting { cpu }, time);
                }
            }
            Change::Switch {
                from,
                preempted,
                to,
            } => {
                let after = if preempted {
                    State::Waiting { cpu }
                } else {
                    State::Asleep
                };
                self.enter(from.thread, after, time);
                self.charge(cpu, Some(from.process), time);
                self.queues.entry(cpu).or_default().running = Some(to.process);
                let Some(state) = self.vcpus.get(&to.thread).map(|vcpu| vcpu.state) else {
                    return;
                };
                if let State::Waiting { cpu: other } = state
                    && other != cpu
                {
                    self.charge(other, None, time);
                }
                self.enter(to.thread, State::Running { cpu }, time);
            }
        }
    }

    /// Adds the time since the previous call to each vCPU that waits on `cpu`. `process` has run
    /// there, or else the one that was last seen to get it.
    fn charge(&mut self, cpu: u32, process: Option<i32>, time: u64) {
        let queue = self.queues.entry(cpu).or_default();
        let Some(process) = process.or(queue.running) else {
            return;
        };
        let began = std::mem::replace(&mut queue.charged, time);
        let mask = match queue.waiters.len() {
            0 => return,
            1 => u64::MAX,
            waiters => !(STEP_NS * (waiters as u64).next_power_of_two() - 1),
        };
        if began & mask == time & mask {
            return;
        }
        let owner = self
            .owners
            .get(&process)
            .copied()
            .unwrap_or(Owner::Host(Some(process)));
        if matches!(owner, Owner::Host(_)) && time.saturating_sub(began) >= STEP_NS {
            self.hindering.insert(process);
        }
        for (at, waiter) in queue
            .waiters
            .iter()
            .enumerate()
            .filter(|(_, waiter)| waiter.since < time)
        {
            let Some(vcpu) = self.vcpus.get_mut(&waiter.thread) else {
                continue;
            };
            let ns = (time & mask).saturating_sub(began.max(waiter.since) & mask);
            let ns = ns + scale(ns, queue.untraced_ns, 1000);
            match owner {
                Owner::Idle => vcpu.behind_idle_ns += ns,
                _ if ns == 0 => {}
                _ => vcpu.observed.add(owner, ns),
            }
            if vcpu.has_quota
                && owner != Owner::Vm(vcpu.vm)
                && queue.waiters[..at]
                    .iter()
                    .any(|earlier| earlier.vm == vcpu.vm)
            {
                vcpu.observed.with_siblings_ns += ns;
            }
        }
    }

    /// Changes a thread's state, if it is a vCPU.
    fn enter(&mut self, thread: i32, state: State, time: u64) {
        let Some(vcpu) = self.vcpus.get_mut(&thread) else {
            return;
        };
        if let State::Waiting { cpu } = std::mem::replace(&mut vcpu.state, state)
            && let Some(queue) = self.queues.get_mut(&cpu)
            && let Some(at) = queue
                .waiters
                .iter()
                .position(|waiter| waiter.thread == thread)
        {
            let waiter = queue.waiters.remove(at);
            if let State::Running { .. } = state {
                vcpu.observed.waits.add(time.saturating_sub(waiter.since));
            }
        }
        if let State::Waiting { cpu } = state {
            let vm = vcpu.vm;
            let since = time;
            let queue = self.queues.entry(cpu).or_default();
            if queue.is_unseen {
                vcpu.state = State::Asleep;
            } else {
                queue.waiters.push(Waiter { thread, vm, since });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: u64 = 4 * STEP_NS;

    /// VM 1 is process 10 with the vCPUs 11 and 12, VM 2 is process 20, and the agent is 90.
    fn replay(events: &[(u64, u32, Change)]) -> Scheduler {
        let vm = |id, process, threads: &[i32]| Tracked {
            id,
            process,
            threads: threads.into(),
            has_quota: true,
        };
        let mut scheduler = Scheduler::default();
        scheduler.track(&[vm(1, 10, &[11, 12]), vm(2, 20, &[21])], [90, 80]);
        for &(time, cpu, change) in events {
            let time = time * UNIT;
            scheduler.apply(Event { time, cpu, change });
        }
        scheduler
    }

    fn switch(from: i32, preempted: bool, to: i32) -> Change {
        let [from, to] = [from, to].map(|thread| Task {
            process: thread / 10 * 10,
            thread,
        });
        Change::Switch {
            from,
            preempted,
            to,
        }
    }

    #[test]
    fn a_wait_is_divided_among_those_who_ran_on_its_cpu() {
        let mut scheduler = replay(&[
            (100, 0, Change::Wakeup { thread: 11 }),
            (110, 0, switch(21, true, 55)),
            (115, 1, switch(90, false, 0)),
            (130, 0, switch(55, false, 12)),
            (170, 0, switch(12, false, 11)),
        ]);
        let seen = scheduler.take(11);
        let expected = [
            (Owner::Vm(2), 10),
            (Owner::Host(Some(50)), 20),
            (Owner::Vm(1), 40),
        ];
        let expected = expected.map(|(owner, units)| (owner, units * UNIT));
        assert_eq!(seen.behind, expected.into_iter().collect());
        assert_eq!((seen.waits.count, seen.waits.total_ns), (1, 70 * UNIT));
        assert_eq!(scheduler.take(21).behind[&Owner::Vm(1)], 40 * UNIT);
    }

    #[test]
    fn a_cpu_that_is_not_traced_leaves_the_others_waits_whole() {
        let mut scheduler = replay(&[
            (100, 0, switch(11, true, 21)),
            (100, 1, switch(12, true, 55)),
            (120, 1, Change::Traced(false)),
            (130, 1, Change::Wakeup { thread: 12 }),
            (150, 0, switch(21, false, 11)),
            (800, 1, Change::Traced(true)),
            (900, 1, switch(55, false, 12)),
        ]);
        assert_eq!(scheduler.take(11).behind[&Owner::Vm(2)], 50 * UNIT);
        assert!(scheduler.take(12).behind.is_empty());
    }

    #[test]
    fn a_wait_on_a_cpu_that_is_sampled_stands_for_those_that_were_missed() {
        let mut scheduler = replay(&[
            (100, 0, switch(11, true, 55)),
            (200, 0, switch(55, false, 11)),
            (300, 1, switch(11, true, 21)),
        ]);
        scheduler.set_traced_share(1, 1, 8);
        scheduler.apply(Event {
            time: 310 * UNIT,
            cpu: 1,
            change: switch(21, false, 11),
        });
        let behind = scheduler.take(11).behind;
        assert_eq!(behind[&Owner::Host(Some(50))], 100 * UNIT);
        assert_eq!(behind[&Owner::Vm(2)], 80 * UNIT);
    }

    #[test]
    fn the_wakeup_of_a_running_vcpu_is_no_wait() {
        let mut scheduler = replay(&[
            (100, 0, Change::Wakeup { thread: 11 }),
            (150, 0, switch(11, false, 0)),
            (900, 0, switch(0, false, 21)),
        ]);
        let seen = scheduler.take(11);
        assert!(seen.behind.is_empty() && seen.waits.count == 0, "{seen:?}");
    }

    #[test]
    fn a_vcpu_that_moves_to_another_cpu_stops_waiting_on_the_first() {
        let mut scheduler = replay(&[
            (100, 0, switch(11, true, 21)),
            (150, 1, switch(0, false, 11)),
            (900, 0, switch(21, false, 0)),
        ]);
        let seen = scheduler.take(11);
        assert_eq!(
            seen.behind,
            [(Owner::Vm(2), 50 * UNIT)].into_iter().collect()
        );
    }
}
