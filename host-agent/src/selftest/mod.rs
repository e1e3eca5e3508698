//! `vpapi-agent selftest`: proves guest-only counting on this hardware.
//!
//! This is the only code that opens the KVM device.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod guest;

use std::{
    hint::black_box,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use guest::TinyGuest;
use kvm_ioctls::Kvm;
use perf_event::{Builder, events::Hardware};
use perf_event_open_sys::bindings as sys;
use vpapi_counters::catalog::{Domain, Encoding};
use vpapi_counters::machine::Machine;

use crate::broker::{Drained, Listener, Probe, Tracepoints};
use crate::pmu;

const TURNS: u32 = 5_000_000;
const ROUNDS: u32 = 10;
/// Real CPUs count a few instructions too many at each interrupt. One part in this many is allowed.
const TOLERANCE: u64 = 1000;
const EXITS: u32 = 500;

/// What the test found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The host counts a guest's instructions, and none of its own.
    Pass,
    /// KVM works, and the host has no counters for guests.
    NoCounters,
    /// The count is wrong.
    Fail,
}

/// Runs the test, and writes what it finds.
pub fn run(out: &mut impl Write) -> Result<Verdict> {
    let kvm = Kvm::new().context("cannot open /dev/kvm: load KVM, and run this as root")?;
    let vpmu = arch::vpmu(&kvm).unwrap_or("none".into());
    writeln!(
        out,
        "KVM       API version {}; vPMU for guests: {vpmu}",
        kvm.get_api_version()
    )?;

    let mut guest = TinyGuest::new(&kvm, TURNS)?;
    guest.run()?;
    writeln!(out, "guest     a loop of {} instructions ran", 2 * TURNS)?;

    let obstacle = pmu::host_obstacle()
        .or(pmu::timeline_flaw(&Machine::this()))
        .or((!Machine::this().has_pmu()).then_some("this host has no PMU"));
    let truth = u64::from(2 * TURNS * ROUNDS);
    let counted = obstacle.is_none().then(|| count(&mut guest)).transpose()?;
    if let Some(counted) = counted {
        let error = (counted as f64 / truth as f64 - 1.0) * 100.0;
        writeln!(
            out,
            "counting  {counted} guest instructions of {truth} ({error:+.4}%), amid the host's own work"
        )?;
    }
    match exit_costs(&kvm, counted.is_some()) {
        Ok((plain, sampled)) => {
            let added = sampled.saturating_sub(plain).as_nanos();
            writeln!(
                out,
                "timeline  {added} ns per exit, on top of {} ns for an exit to the VMM",
                plain.as_nanos()
            )?;
        }
        Err(error) => {
            writeln!(out, "FAIL: the broker cannot keep a timeline: {error:#}")?;
            return Ok(Verdict::Fail);
        }
    }
    let (verdict, words) = match (obstacle, counted) {
        (Some(cause), _) => (
            Verdict::NoCounters,
            format!("NO COUNTERS: {cause}. Guests still get steal, IO and software events"),
        ),
        (_, Some(counted)) if counted.abs_diff(truth) <= truth / TOLERANCE => (
            Verdict::Pass,
            "PASS: this host counts a guest's instructions, and none of its own".into(),
        ),
        _ => (
            Verdict::Fail,
            "FAIL: guest-only counts are wrong here, as they may be on a host that is itself a VM"
                .into(),
        ),
    };
    writeln!(out, "{words}")?;
    Ok(verdict)
}

fn guest_instructions() -> Builder<'static> {
    let mut builder = Builder::new(Hardware::INSTRUCTIONS);
    builder.exclude_host(true).exclude_kernel(false);
    builder
}

fn count(guest: &mut TinyGuest) -> Result<u64> {
    let counter = guest_instructions().pinned(true).enabled(true).build();
    let mut counter =
        counter.context("cannot open a guest-only counter: see `vpapi-agent check`")?;
    for _ in 0..ROUNDS {
        guest.run()?;
        // Work of the host's, on the same thread, which must not be counted.
        (0..TURNS / 10).for_each(|turn| _ = black_box(turn));
    }
    counter
        .read()
        .context("other users of the PMU hold all its counters")
}

/// The time of one exit, without and with a timeline of one counter.
fn exit_costs(kvm: &Kvm, has_pmu: bool) -> Result<(Duration, Duration)> {
    let mut guest = TinyGuest::new(kvm, 1)?;
    let mut best_time = |between: &mut dyn FnMut()| {
        let mut best = Duration::MAX;
        for _ in 0..3 {
            let began = Instant::now();
            (0..EXITS).try_for_each(|_| guest.run())?;
            best = best.min(began.elapsed() / EXITS);
            between();
        }
        anyhow::Ok(best)
    };
    let plain = best_time(&mut || ())?;

    let tracepoints = Tracepoints::find().context("cannot read KVM's tracepoints in tracefs")?;
    let vcpu = rustix::thread::gettid().as_raw_pid();
    let mut probe = Probe::open(vcpu, tracepoints).context("cannot sample kvm_exit")?;
    let (kind, event) = match has_pmu {
        true => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS),
        false => (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_TASK_CLOCK),
    };
    (probe.add(0, Encoding::new(kind, event.into()), Domain::ALL, false))
        .context("cannot sample kvm_entry")?;
    let sampled = best_time(&mut || probe.drain(&mut NoMarks, &mut Drained::default()))?;
    let (runs, exits) = (probe.timeline.runs().len(), 3 * EXITS as usize);
    anyhow::ensure!(runs >= exits, "only {runs} of {exits} exits were sampled");
    Ok((plain, sampled))
}

struct NoMarks;

impl Listener for NoMarks {
    fn mark(&mut self, _: i32, _: u64, _: u64) {}

    fn pins(&self) -> Vec<u64> {
        Vec::new()
    }
}
