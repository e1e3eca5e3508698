//! A storm of exits.

use vpapi_snapshot::Vm;

use super::cause::Cause;
use super::window::Window;
use crate::human::{duration, si};

/// Exits of one vCPU in a second that are worth saying even if they could not be timed.
const STORM: f64 = 50_000.0;

/// Each reason's words, and what helps.
#[rustfmt::skip]
const REASONS: [(&str, &str, &str); 10] = [
    ("cpuid", "the instruction cpuid", "A program in the guest asks about its CPU in a loop, or reads counters too often. Only the tenant can change that"),
    ("port_io", "port IO", "Give the guest virtio devices in place of emulated ones, and kvm-clock or the TSC as its clock"),
    ("memory", "device memory and page faults", "Give the guest virtio devices, and back its memory with huge pages"),
    ("register", "system registers, such as those of timers and interrupts between CPUs", "Turn on APICv or AVIC on the host, or the haltpoll driver in the guest"),
    ("halt", "halts", "Its vCPUs sleep and wake very often. Load the haltpoll driver in the guest"),
    ("spin", "spinning on locks", "Its vCPUs wait for each other. Give each a host CPU of its own"),
    ("interrupt", "the host's interrupts", "Move device interrupts off its CPUs, with irqbalance or /proc/irq"),
    ("hypercall", "hypercalls", "Look at what the guest's kernel asks for, with `perf kvm stat live`"),
    ("rdpmc", "reads of its vPMU", "A program in the guest reads counters too often"),
    ("other", "other reasons", "Look at them with `perf kvm stat live`"),
];

pub fn cause(window: &Window, vm: &Vm) -> Option<Cause> {
    let exits = vm.exits.value()?.total as f64;
    let rate = exits * 1e9 / window.length_ns();
    let count: u64 = vm.timed_exits.values().map(|timed| timed.count).sum();
    let host_ns: u64 = vm.timed_exits.values().map(|timed| timed.host_ns).sum();
    let worst = vm.timed_exits.iter().max_by_key(|(_, timed)| timed.host_ns);
    let Some((reason, timed)) = worst.filter(|(_, timed)| timed.host_ns > 0) else {
        let text = format!("it left its guest {} times a second", si(rate));
        let remedy = (
            "Look at the reasons".into(),
            Some(format!("perf kvm stat live -p {}", vm.pid)),
        );
        return (rate > STORM * vm.vcpu_count as f64)
            .then(|| Cause::new("exits", Some(vm), None, text, remedy));
    };
    let (_, words, advice) = REASONS.iter().find(|known| known.0 == reason)?;
    let mean_ns = host_ns as f64 / count as f64;
    // Timing an exit makes it longer, and all of them fit into the time that the vCPUs ran.
    let lost_ns = (exits * mean_ns).min(vm.time.value()?.run_ns as f64);
    let text = format!(
        "it left its guest {} times a second, for about {} each. {:.0}% of that time went to {words}",
        si(rate),
        duration(lost_ns / exits),
        100.0 * timed.host_ns as f64 / host_ns as f64
    );
    Some(Cause::new(
        "exits",
        Some(vm),
        Some(window.share(vm, lost_ns)),
        text,
        ((*advice).into(), None),
    ))
}
