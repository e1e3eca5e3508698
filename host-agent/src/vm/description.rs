//! A VM as a snapshot shows it, while it runs and after it has ended.

use vpapi_counters::host::{ExitCounts, TaskStat, Topology};
use vpapi_snapshot::{self as shown, EventCount, Exits, Place, Seen, State};

use super::{Layout, Namespaces, Vm, lifetime::Kind, resources};

impl Vm {
    /// All that the kernel says of it, except for its disks.
    pub fn describe(
        &self,
        layout: &Layout,
        topology: &Topology,
        namespaces: &mut Namespaces,
    ) -> shown::Vm {
        let exits: Vec<_> = layout.vcpus.iter().map(|vcpu| vcpu.exits()).collect();
        let vcpus = layout.vcpus.iter().zip(&exits).map(|(vcpu, exits)| {
            let place = vcpu.cpu().map(|cpu| Place {
                cpu,
                node: topology.0.get(&cpu).and_then(|cpu| cpu.node),
                shares_core: false,
            });
            shown::Vcpu {
                place,
                exits: exits.as_ref().map(show_exits),
                ..vcpu.totals()
            }
        });
        let vcpus: Vec<_> = vcpus.collect();
        let stat = TaskStat::read(self.process.folder()).map_err(|error| error.to_string());
        let of_stat = |error: std::io::Error| error.to_string();
        let frozen = (stat.iter()).any(|stat| matches!(stat.state, 'T' | 't'));
        let group = layout.own_group.as_ref();
        let overhead = |stat| self.host_overhead_ns(&stat).map_err(of_stat);
        let memory = |stat| resources::memory(&self.process, &stat, group).map_err(of_stat);
        shown::Vm {
            cid: layout.cid,
            frozen,
            state: if frozen {
                State::Frozen
            } else {
                State::Running
            },
            host_overhead_ns: stat.clone().and_then(overhead).into(),
            exits: self.exits(&exits).map(|exits| show_exits(&exits)).into(),
            throttled_ns: self.throttling(layout).map(|(ns, _)| ns).into(),
            memory: stat.and_then(memory).into(),
            pressure: resources::pressure(group).into(),
            nics: self.nics(layout, namespaces),
            agent_ns: self.agent_ns(),
            ..self.with_totals(layout, vcpus, shown::Vm::default())
        }
    }

    /// Where it may run, and what limits it.
    pub fn settings(&self, layout: &Layout) -> shown::Settings {
        let threads = layout.vcpus.iter().map(|vcpu| vcpu.thread);
        let groups: Vec<_> = layout.groups.iter().flatten().collect();
        resources::settings(threads, &groups, layout.own_group.as_ref())
    }

    /// Turns the rest of a snapshot's counters into totals over the VM's life. It keeps a copy, since
    /// most of them cannot be read once the VMM has exited.
    pub fn complete(&self, shown: &mut shown::Vm) {
        let mut lifetime = self.lifetime.lock();
        if let Seen::Value(energy_uj) = &mut shown.energy_uj {
            lifetime.advance("energy".into(), Kind::OfAgent, energy_uj);
        }
        lifetime.advance("agent".into(), Kind::OfAgent, &mut shown.agent_ns);
        if let Some(Seen::Value(blame)) = &mut shown.blame {
            lifetime.blame(blame);
        }
        if let Seen::Value(exits) = &mut shown.exits {
            lifetime.advance("exits".into(), Kind::Steady, &mut exits.total);
        }
        if let Some(Seen::Value(caches)) = &mut shown.caches {
            for used in caches {
                if let Some(bytes) = &mut used.traffic_bytes {
                    lifetime.advance(format!("traffic {}", used.cache), Kind::Steady, bytes);
                }
            }
        }
        for disk in &mut shown.disks {
            lifetime.disk(disk);
        }
        for nic in &mut shown.nics {
            let is_older = !lifetime.has_nic(&nic.name) && self.is_persistent(&nic.name);
            lifetime.nic(
                nic,
                if is_older {
                    Kind::Older
                } else {
                    Kind::OfDevice
                },
            );
        }
        drop(lifetime);
        let vcpus = std::mem::take(&mut shown.vcpus);
        *self.last_shown.lock() = shown.clone();
        shown.vcpus = vcpus;
    }

    /// Its last totals, after its VMM has exited and before it is closed.
    pub fn describe_ended(&self) -> shown::Vm {
        let layout = self.last_layout();
        let vcpus = layout.vcpus.iter().map(|vcpu| vcpu.totals()).collect();
        let last = std::mem::take(&mut *self.last_shown.lock());
        shown::Vm {
            state: State::Ended,
            frozen: false,
            vcpus: Vec::new(),
            ..self.with_totals(&layout, vcpus, last)
        }
    }

    fn with_totals(&self, layout: &Layout, vcpus: Vec<shown::Vcpu>, rest: shown::Vm) -> shown::Vm {
        let mut lifetime = self.lifetime.lock();
        let time = layout.total_time().map(|_| lifetime.time(layout.times()));
        let mut events = sum_events(vcpus.iter().chain(&layout.former_vcpus));
        for event in &mut events {
            lifetime.event(event);
        }
        shown::Vm {
            id: self.id,
            unique_id: self.unique_id.clone(),
            start_time: Some(self.start_time),
            identity: layout.identity.clone(),
            pid: self.process.pid(),
            vcpu_count: layout.vcpu_count(),
            time: time.into(),
            events,
            vcpus,
            ..rest
        }
    }
}

fn show_exits(exits: &ExitCounts) -> Exits {
    let reasons = (exits.reasons.iter()).map(|(reason, count)| ((*reason).to_owned(), *count));
    Exits {
        total: exits.total,
        reasons: reasons.collect(),
    }
}

/// A sum is visible only if every vCPU's part is.
fn sum_events<'a>(vcpus: impl Iterator<Item = &'a shown::Vcpu>) -> Vec<EventCount> {
    let mut sums: Vec<EventCount> = Vec::new();
    for part in vcpus.flat_map(|vcpu| &vcpu.events) {
        let same = |sum: &&mut EventCount| sum.event == part.event && sum.mode == part.mode;
        let Some(sum) = sums.iter_mut().find(same) else {
            sums.push(part.clone());
            continue;
        };
        sum.count = Seen::from(sum.count.get().and_then(|a| Ok(*a + *part.count.get()?)));
    }
    sums
}
