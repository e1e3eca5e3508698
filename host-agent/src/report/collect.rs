//! Takes a snapshot.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{runtime::Handle, task::JoinError};
use vpapi_counters::host::{Resctrl, Topology};
use vpapi_counters::{clock, steal};
use vpapi_snapshot::{self as shown, Place, Seen, Snapshot, State};

use super::own_cost;
use crate::{
    agent::Agent,
    monitor,
    units::nanos,
    vm::{self, Layout, Namespaces, Vm},
};

/// A VM counts as paused if no vCPU has run for this long.
const PAUSED_FOR: Duration = Duration::from_millis(20);

/// The history has a snapshot at least this often.
const HISTORY_INTERVAL: Duration = Duration::from_secs(30);

/// Takes the snapshots that nobody else asks for, if there is an operator's socket to ask about them on.
pub async fn keep_history(agent: Arc<Agent>) -> Result<(), JoinError> {
    while agent.config().operator.is_some() {
        let latest_ns = agent.history.lock().latest_ns();
        let age = latest_ns.map(|ns| Duration::from_nanos(clock::monotonic() - ns));
        match age.and_then(|age| HISTORY_INTERVAL.checked_sub(age)) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => {
                agent.refresh_now().await?;
                snapshot(&agent, false).await?;
            }
        }
    }
    Ok(())
}

/// The host and the VMs that the latest search found, as of now. To `explain`, it reads more.
pub async fn snapshot(agent: &Arc<Agent>, explain: bool) -> Result<Snapshot, JoinError> {
    // One at a time, so that readers cannot take all the threads from the broker.
    static LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let guard = LOCK.lock().await;
    let agent = agent.clone();
    tokio::task::spawn_blocking(move || {
        let _turn = guard;
        let mut snapshot = collect(&agent, explain);
        if agent.config().operator.is_some()
            && let Err(error) = agent.history.lock().add(&mut snapshot)
        {
            tracing::warn!("cannot keep a snapshot: {error}");
        }
        snapshot
    })
    .await
}

fn collect(agent: &Arc<Agent>, explain: bool) -> Snapshot {
    let began = Instant::now();
    let monotonic_ns = clock::monotonic();
    let broker = agent.broker.report();
    let busy_ns: HashMap<_, _> = broker.busy_ns.into_iter().collect();
    let has_resctrl = Resctrl::is_mounted("/".as_ref());
    let ask_vmm = agent.config().discovery.ask_vmm;
    let energy = agent.energy();
    let topology = Topology::read("/".as_ref());
    let hardware = hardware(&topology, has_resctrl);
    let mut namespaces = Namespaces::default();

    let mut found = Vec::new();
    let mut answers = Vec::new();
    let mut counters = 0;
    for vm in agent.registry.vms() {
        let layout = vm.last_layout();
        vm.broker_ns
            .fetch_max(busy_ns.get(&vm.id).copied().unwrap_or(0), Relaxed);
        let mut shown = vm.describe(&layout, &topology, &mut namespaces);
        shown.caches = has_resctrl.then(|| vm.caches(&layout).into());
        shown.settings = explain.then(|| vm.settings(&layout));
        shown.energy_uj = energy.of_vm(vm.id).into();
        match &agent.blame {
            Some(Ok(blame)) => blame.divide(&vm, &shown),
            Some(Err(cause)) => shown.blame = Some(Seen::hidden(cause)),
            None => {}
        }
        answers.extend((ask_vmm && !shown.frozen).then(|| monitor::ask(&vm)));
        counters += layout
            .vcpus
            .iter()
            .map(|vcpu| vcpu.counters.lock().held())
            .sum::<usize>();
        found.push((vm, layout, shown));
    }
    mark_paused(&mut found);
    vm::time_frequent_exits(
        found.iter_mut().map(|(vm, _, shown)| (&**vm, shown)),
        explain,
    );
    for answer in answers {
        Handle::current().block_on(answer);
    }
    for (vm, layout, shown) in &mut found {
        let answer = if ask_vmm {
            vm.disks_by_vmm(layout, began)
        } else {
            None
        };
        shown.disks = answer.unwrap_or_else(|| vm.disks_by_kernel(layout, &mut namespaces));
    }
    // A VM that has ended may have left its process id to another, whose figures were read.
    found.retain(|(vm, ..)| vm.is_open());
    let (found, mut vms): (Vec<_>, Vec<_>) =
        found.into_iter().map(|(vm, _, shown)| (vm, shown)).unzip();
    mark_shared_cores(&mut vms, &topology);
    let tracing = agent.blame().map(|blame| blame.show(&mut vms));
    for (vm, shown) in found.iter().zip(&mut vms) {
        vm.complete(shown);
    }
    let lifetime = |vm: &Arc<Vm>| (vm.unique_id.clone(), vm.lifetime.lock().clone());
    agent.state_file.save(&found.iter().map(lifetime).collect());
    let (ignored, hidden) = agent.registry.ignored();

    Snapshot {
        version: shown::VERSION,
        monotonic_ns,
        host: rustix::system::uname().nodename().to_string_lossy().into(),
        hardware,
        agent: shown::Agent {
            metering_counters: counters as u64,
            collection_ns: nanos(began.elapsed()),
            hidden_processes: hidden as u64,
            tracing,
            ..own_cost::read(agent, broker.stats)
        },
        energy: energy.host.clone(),
        vms,
        ignored,
        ended: Vec::new(),
    }
}

fn hardware(topology: &Topology, has_resctrl: bool) -> shown::Hardware {
    let mut cpus = Vec::new();
    // If this fails, no CPU is shown.
    let _ = steal::read(|line| {
        if let Some((&number, place)) = line.cpu.and_then(|cpu| topology.0.get_key_value(&cpu)) {
            cpus.push(shown::HostCpu {
                number,
                core: place.core,
                cache: place.cache,
                node: place.node,
                idle_ns: line.idle_ns + line.iowait_ns,
            });
        }
    });
    shown::Hardware {
        cpus,
        caches: if has_resctrl {
            vm::caches_of_host()
        } else {
            Vec::new()
        },
        pressure: vm::pressure_of_host().ok(),
    }
}

/// A running vCPU may wait for its VMM too, but not for long.
fn mark_paused(found: &mut [(Arc<Vm>, Arc<Layout>, shown::Vm)]) {
    let seems_paused = |(vm, layout, shown): &(Arc<Vm>, Arc<Layout>, shown::Vm)| {
        shown.state == State::Running && vm.seems_paused(layout)
    };
    let likely: Vec<_> = found
        .iter_mut()
        .filter(|entry| seems_paused(entry))
        .collect();
    if !likely.is_empty() {
        std::thread::sleep(PAUSED_FOR);
    }
    for entry in likely {
        let mut times = entry.1.vcpus.iter().zip(&entry.2.vcpus);
        if times.all(|(now, before)| now.time().ok().as_ref() == before.time.value())
            && seems_paused(entry)
        {
            entry.2.state = State::Paused;
        }
    }
}

fn mark_shared_cores(vms: &mut [shown::Vm], topology: &Topology) {
    let core = |place: &Place| topology.0.get(&place.cpu).map_or(place.cpu, |cpu| cpu.core);
    let mut tenants = HashMap::<u32, HashSet<(u32, u64)>>::new();
    for vm in &*vms {
        for place in vm.vcpus.iter().filter_map(|vcpu| vcpu.place) {
            tenants
                .entry(core(&place))
                .or_default()
                .insert((place.cpu, vm.id));
        }
    }
    for vm in vms {
        for place in vm.vcpus.iter_mut().filter_map(|vcpu| vcpu.place.as_mut()) {
            let beside = |&(cpu, id): &(u32, u64)| cpu != place.cpu && id != vm.id;
            place.shares_core = tenants[&core(place)].iter().any(beside);
        }
    }
}

/// For people to tell them apart: where VMs share a name, the newer ones get their pid appended.
pub fn make_names_unique(vms: &mut [shown::Vm]) {
    let mut taken = HashSet::new();
    for vm in vms {
        while !taken.insert(shown::printable(&vm.identity.name).into_owned()) {
            vm.identity.name += &format!("#{}", vm.pid);
        }
    }
}

#[cfg(test)]
mod tests {
    use vpapi_counters::host::Cpu;

    use super::*;

    fn vm(id: u8, name: &str, cpu: u32) -> shown::Vm {
        let hidden = serde_json::json!({"not_visible": ""});
        serde_json::from_value(serde_json::json!({
            "id": id, "pid": id, "name": name, "vmm": "", "frozen": false, "vcpu_count": 1,
            "vcpus": [{"index": 0, "thread": 0, "time": hidden, "events": [],
                       "place": {"cpu": cpu, "shares_core": false}}],
            "time": hidden, "host_overhead_ns": 0, "exits": hidden, "throttled_ns": 0,
            "events": [], "disks": [], "nics": [], "energy_uj": 0,
        }))
        .unwrap()
    }

    #[test]
    fn only_a_sibling_shares_a_core() {
        let cpus = [(0, 0), (1, 1), (2, 0), (3, 1)].map(|(cpu, core)| {
            (
                cpu,
                Cpu {
                    core,
                    node: None,
                    cache: None,
                },
            )
        });
        let mut vms = [vm(1, "a", 0), vm(2, "b", 2), vm(3, "c", 1), vm(4, "d", 1)];
        mark_shared_cores(&mut vms, &Topology(cpus.into()));
        assert_eq!(
            vms.map(|vm| vm.vcpus[0].place.unwrap().shares_core),
            [true, true, false, false]
        );
    }

    #[test]
    fn namesakes_are_told_apart() {
        let mut vms = [vm(1, "a", 0), vm(2, "a#3", 0), vm(3, "a", 0)];
        make_names_unique(&mut vms);
        assert_eq!(vms.map(|vm| vm.identity.name), ["a", "a#3", "a#3#3"]);
    }
}
