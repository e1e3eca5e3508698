//! A snapshot as metrics. What is not visible has no series, and `vpapi_vm_not_visible` says so.

use vpapi_snapshot::{
    Agent, Device, Energy, Ignored, IgnoredCause, Seen, Snapshot, State, StealCause, Vcpu, Vm,
};

use super::exposition::{
    Labels, Metric,
    Number::{self, Micro, Nano, Whole},
    Page,
};

/// A victim has series for this many culprits at most,
const MAX_CULPRITS: usize = 3;
/// each of which has lately cost it 1% of a CPU.
const CULPRIT_NS_PER_SECOND: u64 = 10_000_000;

/// The text of `/metrics`.
pub fn render(snapshot: &Snapshot, per_vcpu: bool) -> String {
    let mut page = Page::default();
    agent(&mut page, &snapshot.agent, snapshot.vms.len());
    host(&mut page, snapshot);
    if let Some(measured) = snapshot.energy.value() {
        energy(&mut page, measured);
    }
    ignored(&mut page, &snapshot.ignored);
    for shown in snapshot.vms.iter().chain(&snapshot.ended) {
        let labels = Labels::default()
            .with("vm", &shown.identity.name)
            .with("vm_id", &shown.unique_id);
        identity(&mut page, &labels, shown);
        if shown.state != State::Ended {
            gauges(&mut page, &labels, shown);
        }
        totals(&mut page, &labels, shown);
        blame(&mut page, &labels, shown, &snapshot.vms);
        events(&mut page, &labels, shown);
        devices(&mut page, &labels, shown);
        if per_vcpu {
            for shown in &shown.vcpus {
                let labels = labels.with("vcpu", &shown.index.to_string());
                vcpu(&mut page, &labels, shown);
            }
        }
    }
    page.finish()
}

#[rustfmt::skip]
fn agent(page: &mut Page, agent: &Agent, vms: usize) {
    let none = Labels::default();
    let versions = none.with("release", &agent.release).with("format", &vpapi_snapshot::VERSION.to_string());
    page.put(("agent_info", "The agent's release, and the version of its metrics"), &versions, Whole(1));
    for (user, held) in [("metering", agent.metering_counters), ("broker", agent.broker_counters)] {
        page.put(("agent_held_counters", "Open perf counters"), &none.with("user", user), Whole(held));
    }
    let all: [(Metric, Number); 13] = [
        (("vms", "Running VMs"), Whole(vms as u64)),
        (("agent_cpu_seconds_total", "CPU time of the agent"), Nano(agent.cpu_ns)),
        (("agent_resident_bytes", "Resident memory of the agent"), Whole(agent.resident_bytes)),
        (("agent_open_descriptors", "Descriptors of whichever of the agent's two processes holds more"), Whole(agent.descriptors)),
        (("agent_max_descriptors", "Descriptors that each of the agent's processes may hold"), Whole(agent.descriptor_limit)),
        (("agent_collection_seconds", "How long this scrape's readings took"), Nano(agent.collection_ns)),
        (("agent_reload_failed", "Whether the latest reload was refused"), Whole(agent.reload_failed.into())),
        (("agent_sessions", "Open connections of guests"), Whole(agent.sessions)),
        (("agent_timeline_samples_total", "Exits sampled for guests"), Whole(agent.timeline_samples)),
        (("agent_timeline_lost_total", "Samples that the kernel dropped"), Whole(agent.timeline_lost)),
        (("agent_refusals_total", "Connections and requests that were refused"), Whole(agent.refusals)),
        (("agent_unknown_callers_total", "Callers that were no known VM"), Whole(agent.unknown_callers)),
        (("agent_hidden_processes", "Processes that the agent may not look at, and that may be VMs"), Whole(agent.hidden_processes)),
    ];
    for (metric, value) in all {
        page.put(metric, &none, value);
    }
    if let Some(tracing) = agent.tracing {
        page.put(("agent_blame_switches_total", "Context switches that were traced"), &none, Whole(tracing.switches));
        page.put(("agent_blame_traced_seconds_total", "Time in which the scheduler was traced, as a mean over the CPUs"), &none, Nano(tracing.traced_ns));
        page.put(("agent_blame_skipped_seconds_total", "Time in which it was not, since switches came too fast"), &none, Nano(tracing.skipped_ns));
    }
}

#[rustfmt::skip]
fn host(page: &mut Page, snapshot: &Snapshot) {
    let none = Labels::default();
    page.put(("host_info", "The host's own name, which no relabelling changes"), &none.with("host_name", &snapshot.host), Whole(1));
    let cpus = &snapshot.hardware.cpus;
    if !cpus.is_empty() {
        page.put(("host_cpus", "The host's CPUs that are online"), &none, Whole(cpus.len() as u64));
        page.put(("host_idle_seconds_total", "Time for which the host's CPUs ran nothing"), &none, Nano(cpus.iter().map(|cpu| cpu.idle_ns).sum()));
    }
}

#[rustfmt::skip]
fn ignored(page: &mut Page, all: &[Ignored]) {
    for (cause, name) in [(IgnoredCause::User, "user"), (IgnoredCause::Program, "program"), (IgnoredCause::Unreadable, "unreadable")] {
        let count = all.iter().filter(|vm| vm.cause == cause).count();
        page.put(("ignored_vms", "Processes that hold a KVM VM and are not metered; vpapi vms names them"), &Labels::default().with("cause", name), Whole(count as u64));
    }
}

#[rustfmt::skip]
fn energy(page: &mut Page, energy: &Energy) {
    let none = Labels::default();
    for meter in &energy.meters {
        let labels = none.with("source", &meter.source).with("meter", &meter.name);
        page.put(("meter_energy_joules_total", "Energy by one meter; some lie within others"), &labels, Micro(meter.microjoules));
    }
    if let Some(shares) = energy.shares {
        page.put(("package_energy_joules_total", "Energy of all CPU packages"), &none, Micro(shares.package_uj));
        for (share, energy) in [("idle", shares.idle_uj), ("host", shares.host_uj), ("vms", shares.vms_uj + shares.ended_vms_uj)] {
            page.put(("share_energy_joules_total", "The packages' energy, shared out by the model"), &none.with("share", share), Micro(energy));
        }
    }
}

/// The figure, or a series that says that it is missing.
fn seen<'a, T>(page: &mut Page, labels: &Labels, figure: &str, seen: &'a Seen<T>) -> Option<&'a T> {
    if seen.value().is_none() {
        let metric = (
            "vm_not_visible",
            "A figure that the host cannot see; vpapi vms gives the cause",
        );
        page.put(metric, &labels.with("figure", figure), Whole(1));
    }
    seen.value()
}

#[rustfmt::skip]
fn identity(page: &mut Page, labels: &Labels, vm: &Vm) {
    let identity = &vm.identity;
    let known = [
        ("manager", &identity.manager), ("uuid", &identity.uuid), ("project", &identity.project), ("project_id", &identity.project_id),
        ("instance_name", &identity.instance_name), ("flavor", &identity.flavor), ("user", &identity.user), ("vm_namespace", &identity.namespace),
    ];
    let known = known.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let info = known.fold(labels.with("vmm", &identity.vmm), |info, (name, value)| info.with(name, value));
    page.put(("vm_info", "What a VM is"), &info, Whole(1));
    page.put(("vm_state", "Whether a VM is running, paused, frozen or ended"), &labels.with("state", vm.state.name()), Whole(1));
    if let Some(time) = vm.start_time {
        page.put(("vm_start_time_seconds", "When the VMM started, since 1970"), labels, Whole(time));
    }
}

#[rustfmt::skip]
fn gauges(page: &mut Page, labels: &Labels, vm: &Vm) {
    page.put(("vm_vcpus", "vCPUs of a VM"), labels, Whole(vm.vcpu_count as u64));
    page.put(("vm_frozen", "Whether the VMM is stopped by a signal"), labels, Whole(vm.frozen.into()));
    let sharing = vm.vcpus.iter().filter(|vcpu| vcpu.place.is_some_and(|place| place.shares_core));
    page.put(("vm_vcpus_sharing_core", "vCPUs that last ran on an SMT sibling of another VM's"), labels, Whole(sharing.count() as u64));
    if let Some(memory) = vm.memory.value() {
        page.put(("vm_resident_bytes", "The VMM's memory in RAM, huge pages included"), labels, Whole(memory.resident_bytes));
        page.put(("vm_swapped_bytes", "The VMM's private memory in swap"), labels, Whole(memory.swapped_bytes));
        for (kind, bytes) in [("hugetlb", Some(memory.hugetlb_bytes)), ("transparent", memory.transparent_huge_bytes)] {
            bytes.inspect(|&bytes| page.put(("vm_huge_page_bytes", "The VMM's memory in huge pages"), &labels.with("kind", kind), Whole(bytes)));
        }
    }
}

#[rustfmt::skip]
fn blame(page: &mut Page, labels: &Labels, vm: &Vm, running: &[Vm]) {
    let Some(blame) = vm.blame.as_ref().and_then(|blame| seen(page, labels, "blame", blame)) else { return };
    for cause in StealCause::ALL {
        page.put(("vm_steal_by_cause_seconds_total", "Steal while an agent traced the VM, by its cause"), &labels.with("cause", cause.name()), Nano(blame.steal_ns.of(cause)));
    }
    page.put(("vm_steal_caused_seconds_total", "Steal that this VM has caused others, each divided by its number of vCPUs"), labels, Nano(blame.caused_ns));
    page.put_histogram(("vm_wait_seconds", "How long a vCPU waited for a host CPU, each time that this was traced"), labels, &blame.waits);
    for culprit in blame.culprits.iter().take(MAX_CULPRITS).filter(|culprit| culprit.ns_per_second >= CULPRIT_NS_PER_SECOND) {
        let Some(other) = running.iter().find(|other| other.id == culprit.id) else { continue };
        let labels = labels.with("culprit", &other.identity.name).with("culprit_id", &other.unique_id);
        page.put(("vm_steal_by_culprit_seconds_total", "Steal that one other VM has caused, for the three worst of late"), &labels, Nano(culprit.steal_ns));
    }
}

#[rustfmt::skip]
fn totals(page: &mut Page, labels: &Labels, vm: &Vm) {
    page.put(("vm_agent_seconds_total", "Time that the agent has spent on this VM's counts and requests"), labels, Nano(vm.agent_ns));
    if let Some(caches) = vm.caches.as_ref().and_then(|caches| seen(page, labels, "cache", caches)) {
        if let Some(bytes) = caches.iter().filter_map(|used| used.occupancy_bytes).reduce(u64::saturating_add) {
            page.put(("vm_cache_bytes", "What the VM has in L3 caches, by resctrl"), labels, Whole(bytes));
        }
        if let Some(bytes) = vm.traffic_bytes(|_| true) {
            page.put(("vm_memory_traffic_bytes_total", "Its traffic between L3 caches and memory, by resctrl"), labels, Whole(bytes));
        }
    }
    if let Some(memory) = seen(page, labels, "memory", &vm.memory) {
        page.put(("vm_major_faults_total", "The VMM's page faults that waited for a disk"), labels, Whole(memory.major_faults));
    }
    if let Some(pressure) = seen(page, labels, "pressure", &vm.pressure) {
        for (resource, time) in [("cpu", pressure.cpu_ns), ("memory", pressure.memory_ns), ("io", pressure.io_ns)] {
            page.put(("vm_pressure_seconds_total", "Time in which some thread of the VM was stalled, by PSI"), &labels.with("resource", resource), Nano(time));
        }
    }
    if let Some(time) = seen(page, labels, "time", &vm.time) {
        page.put(("vm_run_seconds_total", "Time for which the vCPUs had a host CPU"), labels, Nano(time.run_ns));
        page.put(("vm_steal_seconds_total", "Time for which the vCPUs waited for a host CPU"), labels, Nano(time.steal_ns));
    }
    if let Some(&time) = seen(page, labels, "host_overhead", &vm.host_overhead_ns) {
        page.put(("vm_host_overhead_seconds_total", "CPU time of the VMM outside guest mode, by clock ticks"), labels, Nano(time));
    }
    if let Some(&time) = seen(page, labels, "throttling", &vm.throttled_ns) {
        page.put(("vm_throttled_seconds_total", "Time for which CPU quotas held the VM back"), labels, Nano(time));
    }
    if let Some(&energy) = seen(page, labels, "energy", &vm.energy_uj) {
        page.put(("vm_energy_joules_total", "The VM's share of the packages' energy, by the model"), labels, Micro(energy));
    }
    if let Some(exits) = seen(page, labels, "exits", &vm.exits) {
        page.put(("vm_exits_total", "Exits from guest mode"), labels, Whole(exits.total));
        for (reason, &count) in &exits.reasons {
            page.put(("vm_exit_reasons_total", "Exits that KVM counts by reason; they do not add up to all"), &labels.with("reason", reason), Whole(count));
        }
    }
}

#[rustfmt::skip]
fn events(page: &mut Page, labels: &Labels, vm: &Vm) {
    for event in &vm.events {
        let labels = labels.with("event", &event.event).with("mode", event.mode.name());
        if let Some(count) = seen(page, &labels, "event", &event.count) {
            page.put(("vm_events_total", "A metered event, scaled for multiplexing"), &labels, Whole(count.value));
            page.put(("vm_event_enabled_seconds_total", "vCPU time for which an event was wanted"), &labels, Nano(count.enabled_ns));
            page.put(("vm_event_running_seconds_total", "vCPU time for which an event was really counted"), &labels, Nano(count.running_ns));
        }
    }
}

#[rustfmt::skip]
fn devices(page: &mut Page, labels: &Labels, vm: &Vm) {
    fn of<T>(labels: &Labels, device: &Device<T>) -> Labels {
        labels.with("device", &device.name).with("source", &device.source)
    }
    for disk in &vm.disks {
        let labels = of(labels, disk);
        let Some(io) = seen(page, &labels, "disk", &disk.io) else { continue };
        page.put(("vm_disk_stale", "Whether the VMM failed to answer, so that the figures are old"), &labels, Whole(disk.stale.into()));
        for (direction, bytes, operations, time) in [("read", io.read_bytes, io.read_ops, io.read_ns), ("write", io.write_bytes, io.write_ops, io.write_ns)] {
            let labels = labels.with("direction", direction);
            page.put(("vm_disk_bytes_total", "Disk traffic"), &labels, Whole(bytes));
            if let Some(operations) = operations {
                page.put(("vm_disk_operations_total", "Disk requests"), &labels, Whole(operations));
            }
            if let Some(time) = time {
                page.put(("vm_disk_seconds_total", "The time that all disk requests took"), &labels, Nano(time));
            }
        }
    }
    for nic in &vm.nics {
        let labels = of(labels, nic);
        let Some(io) = seen(page, &labels, "network", &nic.io) else { continue };
        for (direction, bytes, packets, dropped) in [("receive", io.rx_bytes, io.rx_packets, io.rx_dropped), ("transmit", io.tx_bytes, io.tx_packets, io.tx_dropped)] {
            let labels = labels.with("direction", direction);
            page.put(("vm_network_bytes_total", "Network traffic, in the guest's directions"), &labels, Whole(bytes));
            page.put(("vm_network_packets_total", "Packets, in the guest's directions"), &labels, Whole(packets));
            if let Some(dropped) = dropped {
                page.put(("vm_network_dropped_total", "Packets that the host dropped, in the guest's directions"), &labels, Whole(dropped));
            }
        }
    }
}

#[rustfmt::skip]
fn vcpu(page: &mut Page, labels: &Labels, vcpu: &Vcpu) {
    if let Some(time) = vcpu.time.value() {
        page.put(("vcpu_run_seconds_total", "Time for which a vCPU had a host CPU"), labels, Nano(time.run_ns));
        page.put(("vcpu_steal_seconds_total", "Time for which a vCPU waited for a host CPU"), labels, Nano(time.steal_ns));
    }
    if let Some(place) = vcpu.place {
        page.put(("vcpu_host_cpu", "The host CPU on which a vCPU last ran"), labels, Whole(place.cpu.into()));
        if let Some(node) = place.node {
            page.put(("vcpu_numa_node", "The NUMA node on which a vCPU last ran"), labels, Whole(node.into()));
        }
    }
    if let Some(exits) = &vcpu.exits {
        page.put(("vcpu_exits_total", "A vCPU's exits from guest mode"), labels, Whole(exits.total));
    }
    for event in &vcpu.events {
        if let Some(count) = event.count.value() {
            let labels = labels.with("event", &event.event).with("mode", event.mode.name());
            page.put(("vcpu_events_total", "A metered event on one vCPU, scaled for multiplexing"), &labels, Whole(count.value));
        }
    }
}
