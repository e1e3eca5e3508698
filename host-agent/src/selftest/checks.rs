//! The measurements of `selftest`. Each runs the tiny guest on the calling thread.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kvm_ioctls::Kvm;
use perf_event_open_sys::bindings as sys;
use rustix::fs::{MemfdFlags, memfd_create};
use vpapi_attribution::{Event, Record, Run, Vm};
use vpapi_counters::catalog::{Domain, Encoding};
use vpapi_counters::clock;
use vpapi_protocol::page::{self, word};

use super::arch;
use super::guest::TinyGuest;
use crate::broker::{LoadedProgram, Page, Placement, Probe, RING_RECORDS, Sink, Tracepoints};
use crate::pmu;

/// The iterations of the guest's two loops: one before its mark instruction, and one after it.
const ITERATIONS: [u32; 2] = [5_000_000, 15_000_000];
/// The instructions of those loops.
const TRUTH: [u64; 2] = [2 * ITERATIONS[0] as u64, 2 * ITERATIONS[1] as u64];
const WHOLE: u64 = TRUTH[0] + TRUTH[1];
/// Real CPUs count a few instructions too many at each interrupt. One part in this many is allowed.
const TOLERANCE: u64 = 1000;
const EXITS: u32 = 500;
const INSTRUCTIONS: Encoding = Encoding::hardware(sys::PERF_COUNT_HW_INSTRUCTIONS);

/// What a check found, and whether that is right.
pub(super) type Outcome = (bool, String);

/// The broker's probe on the calling thread, and what it has seen.
struct Recorder {
    probe: Probe,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    vm: Vm,
    /// The token or address, and the time, of each exit of the kind that marks cause.
    marks: Vec<(u64, u64)>,
}

impl Sink for Seen {
    fn apply(&mut self, event: &Event) {
        if let Event::Record { record, .. } = event {
            match *record {
                Record::Exit { time, mark } => {
                    self.marks.extend(mark.map(|address| (address, time)))
                }
                Record::Token { time, token } => self.marks.push((token.0.into(), time)),
                _ => {}
            }
        }
        self.vm.apply(event);
    }

    fn vm(&self) -> &Vm {
        &self.vm
    }
}

impl Recorder {
    fn open(event: Encoding, domains: &[Domain]) -> Result<Self> {
        let tracepoints =
            Tracepoints::find().context("cannot read KVM's tracepoints in tracefs")?;
        let vcpu = rustix::thread::gettid().as_raw_pid();
        let mut seen = Seen::default();
        let mut probe =
            Probe::open(vcpu, tracepoints, &mut seen).context("cannot sample kvm_exit")?;
        for (counter, &domain) in domains.iter().enumerate() {
            (probe.add(counter, (event, domain), Placement::Fixed, &mut seen))
                .context("cannot open a guest-only counter: see `vpapi-agent check`")?;
        }
        Ok(Self { probe, seen })
    }

    /// Runs the guest once in `mode`, amid work of the host's that must not be counted.
    fn of_guest(kvm: &Kvm, mode: Domain, domains: &[Domain]) -> Result<Self> {
        let mut guest = TinyGuest::new(kvm, mode, ITERATIONS)?;
        let mut recorder = Self::open(INSTRUCTIONS, domains)?;
        guest.run()?;
        for turn in 0..ITERATIONS[0] / 10 {
            black_box(turn);
        }
        recorder.drain();
        (recorder.probe).read_groups(clock::perf(), &mut recorder.seen);
        Ok(recorder)
    }

    fn drain(&mut self) {
        self.probe.drain(RING_RECORDS, &mut self.seen);
    }

    fn runs(&self) -> &[Run] {
        let vcpu = self.seen.vm.vcpus().get(self.probe.vcpu);
        vcpu.map_or(&[], |vcpu| vcpu.timeline().runs())
    }

    /// What `counter` counted in the runs that had ended by `time`.
    fn count_until(&self, counter: usize, time: u64) -> u64 {
        let runs = self.runs().iter().filter(|run| run.end <= time);
        runs.map(|run| run.count(counter).value).sum()
    }

    fn count(&self, counter: usize) -> u64 {
        self.count_until(counter, u64::MAX)
    }
}

fn is_near(counted: u64, truth: u64) -> bool {
    counted.abs_diff(truth) <= TRUTH[0] / TOLERANCE
}

/// A guest that runs in `mode` is counted in that mode, and not in the other.
pub(super) fn mode(kvm: &Kvm, mode: Domain) -> Result<Outcome> {
    let other = if mode.user {
        Domain::KERNEL
    } else {
        Domain::USER
    };
    let recorder = Recorder::of_guest(kvm, mode, &[mode, other])?;
    let counted = recorder.count(0);
    let other = recorder.count(1);
    let words =
        format!("{counted} of the guest's {WHOLE} instructions, and {other} in the other mode");
    Ok((is_near(counted, WHOLE) && is_near(other, 0), words))
}

/// The mark's exit is found by its token or address, and divides the timeline's counts where it should.
pub(super) fn marks(kvm: &Kvm) -> Result<Outcome> {
    let recorder = Recorder::of_guest(kvm, Domain::USER, &[Domain::USER])?;
    Ok(match recorder.seen.marks[..] {
        [] if cfg!(target_arch = "aarch64") => {
            let words =
                "they do not exit on this CPU, so guests use the fallback, which is never exact";
            (true, words.into())
        }
        [(arch::MARK, time)] => {
            let before = recorder.count_until(0, time);
            let after = recorder.count(0) - before;
            let [first, second] = TRUTH;
            let words = format!(
                "{before} of {first} instructions before one, and {after} of {second} after it"
            );
            (is_near(before, first) && is_near(after, second), words)
        }
        ref others => (
            false,
            format!(
                "one was made with {}, and these were seen: {others:?}",
                arch::MARK
            ),
        ),
    })
}

/// The BPF program answers the mark in a shared page, with the count up to it.
pub(super) fn shared_page(kvm: &Kvm) -> Result<Outcome> {
    if let Some(cause) = LoadedProgram::obstacle() {
        return Ok((
            true,
            format!("not used, so each read takes a request: {cause}"),
        ));
    }
    let file = File::from(memfd_create("page", MemfdFlags::CLOEXEC)?);
    file.set_len(page::BYTES as u64)?;
    let mut guest = TinyGuest::new(kvm, Domain::USER, ITERATIONS)?;
    let recorder = Recorder::open(INSTRUCTIONS, &[Domain::USER])?;
    let mut page = Page::new(&file, LoadedProgram::maps)?;
    page.follow_vcpus(&[recorder.probe.vcpu])?;
    page.follow_counters(std::slice::from_ref(&recorder.probe))?;
    page.grant(0, &[0]);
    guest.run()?;
    let in_first_slot = |word: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, 8 * (page::SLOT_WORDS + word) as u64)?;
        anyhow::Ok(u64::from_ne_bytes(bytes))
    };
    let is_answered =
        in_first_slot(word::TOKEN)? == arch::MARK && in_first_slot(word::KEY)? == page.key;
    ensure!(is_answered, "the mark got no answer");
    let counted = in_first_slot(word::TOTALS)?;
    let words = format!("{counted} of {} instructions in a mark's answer", TRUTH[0]);
    Ok((is_near(counted, TRUTH[0]), words))
}

/// All the counters that the agent believes to be free can count at the same time.
pub(super) fn full_pmu(kvm: &Kvm) -> Result<Outcome> {
    let free = pmu::free_counters();
    let recorder = Recorder::of_guest(kvm, Domain::USER, &vec![Domain::USER; free])?;
    let right = (0..free)
        .filter(|&counter| is_near(recorder.count(counter), WHOLE))
        .count();
    let words = format!("{right} of the {free} free counters count right together");
    Ok((right == free && free > 0, words))
}

/// The timeline sees every exit. Also gives the time of one, without and with the timeline.
pub(super) fn timeline(kvm: &Kvm, has_counters: bool) -> Result<Outcome> {
    let mut guest = TinyGuest::new(kvm, Domain::USER, [1, 1])?;
    let mut best_time = |between: &mut dyn FnMut()| {
        let mut best = Duration::MAX;
        for _ in 0..3 {
            let began = Instant::now();
            (0..EXITS).try_for_each(|_| guest.run())?;
            best = best.min(began.elapsed());
            between();
        }
        anyhow::Ok(best)
    };
    let plain = best_time(&mut || ())?;

    let clock = Encoding::new(
        sys::PERF_TYPE_SOFTWARE,
        sys::PERF_COUNT_SW_TASK_CLOCK.into(),
    );
    let event = if has_counters { INSTRUCTIONS } else { clock };
    let mut recorder = Recorder::open(event, &[Domain::ALL])?;
    let sampled = best_time(&mut || recorder.drain())?;
    // Each time round, the guest exits to the VMM, and at its mark if that exits.
    let exits = EXITS * if recorder.seen.marks.is_empty() { 1 } else { 2 };
    let runs = recorder.runs().len();
    let all = 3 * exits as usize;
    ensure!(runs >= all, "only {runs} of {all} exits were sampled");
    let [added, plain] =
        [sampled.saturating_sub(plain), plain].map(|time| (time / exits).as_nanos());
    Ok((true, format!("{added} ns per exit, on top of {plain} ns")))
}
