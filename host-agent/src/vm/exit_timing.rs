//! Times the exits of a VM that has many. KVM's statistics know no time, and few reasons.

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, Instant},
};

use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler, events::Tracepoint};
use perf_event_open_sys::bindings as sys;
use vpapi_counters::{machine::Machine, perf};
use vpapi_snapshot::{self as shown, TimedExits};

use super::Vm;
use crate::tracefs::Format;

/// Exits in a second, for each vCPU that would be timed, from which they are worth timing.
const FREQUENT: f64 = 5000.0;
/// Unless an operator asks, a VM's exits are timed no more often.
const INTERVAL: Duration = Duration::from_secs(60);
/// For so long, and on so many VMs and vCPUs of each at most.
const LENGTH: Duration = Duration::from_millis(20);
const MOST_VMS: usize = 4;
const MOST_VCPUS: usize = 8;
/// Once this is full, no more exits are timed.
const RING_BYTES: usize = 128 << 10;
/// In a sample, the tracepoint's record follows the event's id, the time and its own length.
const RECORD_OFFSET: usize = 20;

/// Times the VMs that exit most often, and gives each description all that was ever timed.
pub fn time_frequent_exits<'a>(
    vms: impl Iterator<Item = (&'a Vm, &'a mut shown::Vm)>,
    is_asked: bool,
) {
    let vms: Vec<_> = vms.collect();
    let mut frequent = Vec::new();
    for (vm, shown) in &vms {
        let mut timing = vm.exit_timing.lock();
        let Some(exits) = shown.exits.value() else {
            continue;
        };
        if let Some((then, before)) = timing.counted.replace((Instant::now(), exits.total)) {
            let seconds =
                then.elapsed().as_secs_f64() * shown.vcpu_count.clamp(1, MOST_VCPUS) as f64;
            let rate = exits.total.saturating_sub(before) as f64 / seconds;
            if rate > FREQUENT
                && (is_asked || timing.timed.is_none_or(|at| at.elapsed() > INTERVAL))
            {
                frequent.push((rate, *vm));
            }
        }
    }
    frequent.sort_by(|a, b| b.0.total_cmp(&a.0));
    frequent.truncate(MOST_VMS);
    if !frequent.is_empty()
        && let Err(error) = time(frequent.iter().map(|(_, vm)| *vm))
    {
        tracing::debug!(%error, "cannot time exits");
    }
    for (vm, shown) in vms {
        shown
            .timed_exits
            .clone_from(&vm.exit_timing.lock().by_reason);
    }
}

fn time<'a>(vms: impl Iterator<Item = &'a Vm>) -> io::Result<()> {
    let exit = Format::read("kvm/kvm_exit")?;
    let field = if cfg!(target_arch = "x86_64") {
        "exit_reason"
    } else {
        "esr_ec"
    };
    let ids = exit.id().zip(Format::read("kvm/kvm_entry")?.id());
    let (ids, offset) = ids
        .zip(exit.offset(field))
        .ok_or(io::ErrorKind::InvalidData)?;
    let mut tracers = Vec::new();
    for vm in vms {
        vm.exit_timing.lock().timed = Some(Instant::now());
        let layout = vm.last_layout();
        for vcpu in layout
            .vcpus
            .iter()
            .step_by(layout.vcpus.len().div_ceil(MOST_VCPUS).max(1))
        {
            match Tracer::open(vcpu.thread, ids) {
                Ok(tracer) => tracers.push((vm, tracer)),
                Err(error) => tracing::debug!(%error, "cannot time a vCPU's exits"),
            }
        }
    }
    std::thread::sleep(LENGTH);
    let reasons = reasons();
    for (vm, tracer) in &mut tracers {
        tracer.read(
            RECORD_OFFSET + offset,
            reasons,
            &mut vm.exit_timing.lock().by_reason,
        )?;
    }
    Ok(())
}

/// One vCPU's exits, entries and context switches.
struct Tracer {
    entries: Counter,
    exits: Sampler,
}

impl Tracer {
    fn open(thread: i32, (exit, entry): (u64, u64)) -> io::Result<Self> {
        let open = |tracepoint, has_switches| {
            Builder::new(Tracepoint::with_id(tracepoint))
                .observe_pid(thread)
                .include_kernel()
                .clockid(Clock::MONOTONIC_RAW)
                .context_switch(has_switches)
                .sample_period(1)
                .sample(SampleFlag::IDENTIFIER | SampleFlag::TIME | SampleFlag::RAW)
                .wakeup_watermark(RING_BYTES)
                .build()
        };
        let exits = open(exit, true)?.sampled(RING_BYTES)?;
        let entries = open(entry, false)?;
        perf::redirect(&entries, &exits)?;
        perf::set_enabled(&entries, true)?;
        perf::set_enabled(&*exits, true)?;
        Ok(Self { entries, exits })
    }

    fn read(
        &mut self,
        offset: usize,
        reasons: Reasons,
        sums: &mut BTreeMap<String, TimedExits>,
    ) -> io::Result<()> {
        perf::set_enabled(&*self.exits, false)?;
        perf::set_enabled(&self.entries, false)?;
        let mut pending: Option<(u64, &str)> = None;
        let mut buffer = [0; 256];
        while let Some(record) = self.exits.next_record() {
            let exit = pending.take();
            let body = perf::record_body(&record, &mut buffer).unwrap_or_default();
            let (sys::PERF_RECORD_SAMPLE, Some(id), Some(time)) =
                (record.ty(), perf::word(body, 0), perf::word(body, 1))
            else {
                continue;
            };
            if id != self.entries.id() {
                let code = body
                    .get(offset..)
                    .and_then(|rest| rest.first_chunk())
                    .map(|&bytes| u32::from_ne_bytes(bytes));
                let known = reasons
                    .iter()
                    .find(|(_, codes)| code.is_some_and(|code| codes.contains(&code)));
                let reason = known.map_or("other", |(reason, _)| reason);
                sums.entry(reason.to_owned()).or_default().count += 1;
                pending = Some((time, reason));
            } else if let Some((began, reason)) = exit {
                sums.entry(reason.to_owned()).or_default().host_ns += time.saturating_sub(began);
            }
        }
        Ok(())
    }
}

/// Each reason's name, and the numbers that this kind of CPU has for it.
type Reasons = &'static [(&'static str, &'static [u32])];

#[rustfmt::skip]
fn reasons() -> Reasons {
    const ARM: Reasons = &[("halt", &[0x01]), ("hypercall", &[0x16, 0x17]), ("register", &[0x18]), ("memory", &[0x20, 0x24]), ("interrupt", &[0])];
    const SVM: Reasons = &[
        ("halt", &[0x78, 0x8b]), ("hypercall", &[0x81]), ("register", &[0x7c]), ("memory", &[0x400]), ("interrupt", &[0x60, 0x61, 0x64]),
        ("cpuid", &[0x72]), ("port_io", &[0x7b]), ("spin", &[0x77]), ("rdpmc", &[0x6f]),
    ];
    const VMX: Reasons = &[
        ("halt", &[12, 36]), ("hypercall", &[18]), ("register", &[31, 32]), ("memory", &[48, 49]), ("interrupt", &[0, 1, 7, 52]),
        ("cpuid", &[10]), ("port_io", &[30]), ("spin", &[40]), ("rdpmc", &[15]),
    ];
    if cfg!(target_arch = "aarch64") {
        ARM
    } else if Machine::this().is_amd() {
        SVM
    } else {
        VMX
    }
}
