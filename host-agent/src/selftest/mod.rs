//! `vpapi-agent selftest`: proves guest-only counting on this hardware.
//!
//! This is the only code that opens the KVM device.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod guest;

use std::{
    fs,
    hint::black_box,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use guest::TinyGuest;
use kvm_ioctls::Kvm;
use perf_event::{
    Builder, ReadFormat, SampleFlag,
    events::{Hardware, Software, Tracepoint},
};
use vpapi_counters::machine::Machine;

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
    let mut best_time = || {
        let mut best = Duration::MAX;
        for _ in 0..3 {
            let began = Instant::now();
            (0..EXITS).try_for_each(|_| guest.run())?;
            best = best.min(began.elapsed() / EXITS);
        }
        anyhow::Ok(best)
    };
    let plain = best_time()?;

    const ID: &str = "/sys/kernel/tracing/events/kvm/kvm_exit/id";
    let id = fs::read_to_string(ID).context(ID)?.trim().parse()?;
    let mut leader = Builder::new(Tracepoint::with_id(id))
        .exclude_kernel(false)
        .sample_period(1)
        .sample(SampleFlag::TIME | SampleFlag::READ | SampleFlag::RAW)
        .read_format(
            ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING,
        )
        .build()
        .context("cannot sample kvm_exit")?;
    let mut member = if has_pmu {
        guest_instructions()
    } else {
        Builder::new(Software::TASK_CLOCK)
    };
    let _member = member.enabled(true).build_with_group(&mut leader)?;
    let mut ring = leader.sampled(512 << 10).context("cannot map the ring")?;
    ring.enable_group()?;
    let sampled = best_time()?;
    let mut samples = 0;
    while ring.next_record().is_some() {
        samples += 1;
    }
    anyhow::ensure!(
        samples >= 3 * EXITS,
        "only {samples} of {} exits were sampled",
        3 * EXITS
    );
    Ok((plain, sampled))
}
