//! Divides the steal that the kernel has counted for a VM, in proportion to the waits that were seen.

use std::collections::{BTreeMap, HashMap};

use vpapi_snapshot::{Blame, Culprit, HostProcess, StealByCause, StealCause, Waits};

use super::waits::{Observed, Owner};
use crate::units::scale;

/// The time over which a culprit's recent rate is averaged, in seconds.
const RECENT: f64 = 60.0;
/// So many names of the host's processes are kept.
const MAX_NAMES: usize = 16;
/// A process's name is looked up once it has caused this much steal.
const NAMED_FROM_NS: u64 = 1_000_000;
/// The ranks of owners. See [`rank`].
const IDLE: usize = 0;
const OTHERS: usize = 1;
const OWN: usize = 2;

/// A VM's totals at one moment, and what was seen of it since the previous reading.
pub struct Reading {
    pub time: u64,
    /// Each vCPU's thread, with its steal so far.
    pub vcpus: Vec<(i32, u64, Observed)>,
    /// `cpu.stat`'s time, which counts once for each CPU on which a quota stopped the VM.
    pub throttled_ns: u64,
    /// Whether one quota holds for several vCPUs.
    pub shares_quota: bool,
}

#[derive(Default)]
pub struct Account {
    time: u64,
    throttled_ns: u64,
    /// By thread: its steal at the previous reading, and the causes so far.
    vcpus: HashMap<i32, (u64, StealByCause)>,
    pub steal_ns: StealByCause,
    /// By VM: the steal that it has caused, and the recent rate of that.
    pub culprits: HashMap<u64, (u64, f64)>,
    /// By name: the steal that processes of the host's have caused, and the part of it that is recent.
    processes: BTreeMap<String, (HostProcess, f64)>,
    pub caused_ns: u64,
    waits: Waits,
}

/// The order in which waits are put down to a quota. While a VM is throttled the trace shows
/// whatever ran in its place, and an idle CPU is the surest sign.
fn rank(owner: Owner, vm: u64) -> usize {
    match owner {
        Owner::Idle => IDLE,
        Owner::Vm(id) if id == vm => OWN,
        _ => OTHERS,
    }
}

impl Account {
    /// Divides the steal of VM `id` since the previous reading. Returns each other VM's part.
    /// `name_of` gives the name of a process.
    pub fn add(
        &mut self,
        id: u64,
        reading: Reading,
        name_of: impl Fn(i32) -> Option<String>,
    ) -> HashMap<u64, u64> {
        let mut known = std::mem::take(&mut self.vcpus);
        let mut vcpus = Vec::new();
        let mut seen = [0; 3];
        let mut with_siblings_ns = 0;
        for (thread, total_ns, observed) in reading.vcpus {
            let (before_ns, causes) = known.remove(&thread).unwrap_or((total_ns, <_>::default()));
            self.vcpus.insert(thread, (total_ns.max(before_ns), causes));
            for (&owner, ns) in &observed.behind {
                seen[rank(owner, id)] += ns;
            }
            with_siblings_ns += observed.with_siblings_ns;
            self.waits.merge(observed.waits);
            vcpus.push((thread, total_ns.saturating_sub(before_ns), observed));
        }
        let mut quota_ns = reading.throttled_ns.saturating_sub(self.throttled_ns);
        if reading.shares_quota {
            // Each vCPU in a throttled run queue has steal of its own.
            let behind_others = seen[IDLE] + seen[OTHERS];
            quota_ns = scale(quota_ns, behind_others, behind_others - with_siblings_ns);
        }
        let steal_ns = vcpus.iter().map(|vcpu| vcpu.1).sum();
        let mut left_ns = scale(quota_ns.min(steal_ns), seen.iter().sum(), steal_ns);
        // Waking the idle CPU after each stop is the quota's doing too, and `cpu.stat` leaves it out.
        left_ns = left_ns.max(seen[IDLE].min(left_ns + left_ns / 2));
        let throttled = seen.map(|ns| {
            let taken = left_ns.min(ns);
            left_ns -= taken;
            taken
        });

        let mut culprits = HashMap::new();
        for (thread, steal_ns, observed) in vcpus {
            let causes = &mut self.vcpus.entry(thread).or_default().1;
            let mut add = |cause, ns| {
                causes.add(cause, ns);
                self.steal_ns.add(cause, ns);
            };
            let mut seen_ns = observed.behind.values().sum();
            let mut left_ns = steal_ns;
            for (owner, ns) in observed.behind {
                let part_ns = scale(left_ns, ns, seen_ns);
                seen_ns -= ns;
                left_ns -= part_ns;
                let quota_ns = scale(part_ns, throttled[rank(owner, id)], seen[rank(owner, id)]);
                let cause = match owner {
                    Owner::Vm(vm) if vm == id => StealCause::OwnThreads,
                    Owner::Vm(other) => {
                        *culprits.entry(other).or_default() += part_ns - quota_ns;
                        StealCause::OtherVms
                    }
                    Owner::Agent => StealCause::Agent,
                    Owner::Host(process) => {
                        let caused_ns = part_ns - quota_ns;
                        if let Some(pid) = process
                            && caused_ns >= NAMED_FROM_NS
                            && let Some(name) = name_of(pid)
                        {
                            let (process, recent_ns) = self.processes.entry(name).or_default();
                            process.pid = pid;
                            process.steal_ns += caused_ns;
                            *recent_ns += caused_ns as f64;
                        }
                        StealCause::Host
                    }
                    Owner::Idle => StealCause::IdleCpu,
                };
                add(StealCause::Quota, quota_ns);
                add(cause, part_ns - quota_ns);
            }
            add(StealCause::Unknown, left_ns);
        }
        if self.processes.len() > MAX_NAMES {
            let mut recent: Vec<_> = self.processes.values().map(|(_, ns)| *ns).collect();
            recent.sort_unstable_by(|a, b| b.total_cmp(a));
            self.processes.retain(|_, (_, ns)| *ns > recent[MAX_NAMES]);
        }
        self.add_culprits(&culprits, reading.time.saturating_sub(self.time));
        self.time = reading.time;
        self.throttled_ns = reading.throttled_ns;
        culprits
    }

    fn add_culprits(&mut self, parts: &HashMap<u64, u64>, elapsed_ns: u64) {
        let seconds = elapsed_ns.max(1) as f64 / 1e9;
        let kept = (-seconds / RECENT).exp();
        for (_, recent_ns) in self.processes.values_mut() {
            *recent_ns *= kept;
        }
        for (_, rate) in self.culprits.values_mut() {
            *rate *= kept;
        }
        for (&id, &ns) in parts.iter().filter(|part| *part.1 > 0) {
            let (total_ns, rate) = self.culprits.entry(id).or_default();
            *total_ns += ns;
            *rate += (1.0 - kept) * ns as f64 / seconds;
        }
    }

    /// Whether it has already divided this much steal of each thread.
    pub fn covers(&self, steal: &[(i32, u64)]) -> bool {
        (steal.iter()).all(|(thread, ns)| {
            self.vcpus
                .get(thread)
                .is_some_and(|(divided_ns, _)| divided_ns >= ns)
        })
    }

    pub fn of_vcpu(&self, thread: i32) -> Option<StealByCause> {
        Some(self.vcpus.get(&thread)?.1.clone())
    }

    pub fn blame(&self) -> Blame {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a rate is never negative"
        )]
        let culprit = |(&id, &(steal_ns, rate)): (&u64, &(u64, f64))| Culprit {
            id,
            steal_ns,
            ns_per_second: rate as u64,
        };
        let mut culprits: Vec<_> = self.culprits.iter().map(culprit).collect();
        culprits
            .sort_unstable_by_key(|culprit| (std::cmp::Reverse(culprit.ns_per_second), culprit.id));
        Blame {
            steal_ns: self.steal_ns.clone(),
            culprits,
            host_processes: self
                .processes
                .iter()
                .map(|(name, (process, _))| (name.clone(), *process))
                .collect(),
            recent_steal_ns: self.steal_ns.0.values().sum(),
            caused_ns: self.caused_ns,
            waits: self.waits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use StealCause::*;

    /// VM 1's causes after `steal_ns` on each vCPU, of which `behind` was seen.
    fn divide(
        vcpus: i32,
        steal_ns: u64,
        throttled_ns: u64,
        behind: &[(Owner, u64)],
    ) -> StealByCause {
        let mut account = Account::default();
        for step in [0, 1] {
            let vcpu = |thread| {
                let mut observed = Observed::default();
                observed.behind.extend(behind.iter().copied());
                if thread > 0 {
                    observed.with_siblings_ns = observed.behind.values().sum();
                }
                (thread, 7000 + step * steal_ns, observed)
            };
            let reading = Reading {
                time: step,
                vcpus: (0..vcpus).map(vcpu).collect(),
                throttled_ns: 500 + step * throttled_ns,
                shares_quota: vcpus > 1,
            };
            account.add(1, reading, |_| None);
        }
        account.steal_ns.0.retain(|_, ns| *ns > 0);
        account.steal_ns
    }

    #[test]
    fn a_sample_of_the_waits_stands_for_all_the_steal() {
        let causes = divide(1, 900, 0, &[(Owner::Vm(2), 20), (Owner::Host(None), 10)]);
        assert_eq!(causes.0, [(OtherVms, 600), (Host, 300)].into());
        assert_eq!(divide(1, 900, 0, &[]).0, [(Unknown, 900)].into());
    }

    #[test]
    fn a_neighbour_that_runs_while_the_vm_is_throttled_is_not_to_blame() {
        let causes = divide(1, 1000, 700, &[(Owner::Idle, 200), (Owner::Vm(2), 800)]);
        assert_eq!(causes.0, [(Quota, 700), (OtherVms, 300)].into());
    }

    #[test]
    fn a_throttled_run_queue_stops_each_vcpu_in_it() {
        let causes = divide(3, 1000, 1000, &[(Owner::Host(None), 1000)]);
        assert_eq!(causes.0, [(Quota, 3000)].into());
    }
}
