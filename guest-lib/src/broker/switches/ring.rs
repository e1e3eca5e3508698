//! The perf rings in which the guest's kernel records when the measured code ran.

use std::io;

use perf_event::{Builder, Clock, Counter, SampleFlag, events::Software};
use perf_event_open_sys::bindings as sys;
use vpapi_counters::perf::{self, GROUP_FORMAT, GroupRead, SwitchKind};
use vpapi_counters::{clock, machine::Machine};

use super::budget::{LargeRing, SMALL};
use super::interrupt::RecordInterrupt;
use crate::broker::client::Switch;
use crate::broker::connection::host_posts_interrupts;
use crate::local::explain;
use crate::sys::{guarded::Guarded, perf_ring::PerfRing, thread};
use crate::{Error, ErrorKind, Options, Result, Target};

/// No record of ours is larger.
const RECORD_BYTES: usize = 64;
/// With switches closer together than this on average, an exit at each would cost too much.
const FORCED_EXITS_NS: u64 = 250_000;
/// The average is taken over this long, or over this many switches if they come sooner.
const WINDOW: (u64, u64) = (10_000_000, 300);
/// The collector is woken after this many bytes at most, so that it soon learns of a high rate.
const WAKEUP_BYTES: usize = 8 * 1024;

pub(in crate::broker) struct SwitchRing {
    /// It becomes readable as the ring fills. `None` after `close_descriptor`.
    pub event: Option<Guarded<Counter>>,
    records: PerfRing,
    /// The CPU that it is bound to. Without one, it follows the thread that opened it.
    pub cpu: Option<u32>,
    /// In one perf group with `event`.
    interrupt: Option<RecordInterrupt>,
    /// The kernel's next record of a loss is about one that is known already.
    loss_is_known: bool,
    /// What the kernel's count of the thread's switches should be, going by the records.
    expected_switches: Option<u64>,
    /// When the present window began, and the switches in it.
    window: (u64, u64),
    /// The mean time between two switches, in or out, in the latest window.
    pub interval_ns: u64,
    _large: Option<LargeRing>,
}

impl SwitchRing {
    /// The rings for the target of `options`, disabled.
    pub fn open(options: &Options) -> Result<Vec<Self>> {
        let rings = perf::align_clock().and_then(|()| match options.target {
            Target::Guest => Ok(Vec::new()),
            Target::Cpu(cpu) => {
                // No switches, and a clock that always runs: all of the CPU's time is one span.
                let mut builder = Builder::new(Software::CPU_CLOCK);
                builder.any_pid().one_cpu(cpu as usize);
                Self::map(&mut builder, Some(cpu), SMALL).map(|whole| vec![whole])
            }
            Target::Caller if !options.inherit => Self::of_thread(0).map(|own| vec![own]),
            Target::Caller => Self::on_each_cpu(0, options.inherit),
            Target::Thread(thread) => Self::on_each_cpu(thread, options.inherit),
        });
        rings.map_err(|error| match options.target {
            _ if perf::is_out_of_resources(&error) => {
                let cause = "cannot record context switches, which the broker needs: raise the limit on locked memory (ulimit -l) or on descriptors (ulimit -n)";
                Error::new(ErrorKind::Limit, cause)
            }
            Target::Cpu(_) => explain("a whole CPU", false, 0, &error),
            _ => explain("context switches, which the broker needs", false, 2, &error),
        })
    }

    /// The ring of one thread of this process, or with 0 of the calling one, on whatever CPU it is.
    pub fn of_thread(thread: i32) -> io::Result<Self> {
        let (_large, mut builder) = (LargeRing::reserve(), Builder::new(Software::DUMMY));
        let bytes = _large.as_ref().map_or(SMALL, |_| LargeRing::BYTES);
        builder.observe_pid(thread);
        Self::switches(builder, None, bytes).map(|own| Self { _large, ..own })
    }

    /// The kernel maps an inherited event only if it is bound to a CPU. Its clock tells whether
    /// anything is running there, and its exit records end a task's last span.
    fn on_each_cpu(thread: i32, inherit: bool) -> io::Result<Vec<Self>> {
        let [possible, online] = ["possible", "online"].map(|list| Machine::this().cpus(list));
        if possible.is_empty() {
            return Err(io::Error::other("/sys lists no CPUs"));
        }
        let on_cpu = |cpu| {
            let mut builder = Builder::new(Software::TASK_CLOCK);
            builder.observe_pid(thread).one_cpu(cpu as usize);
            builder.inherit(inherit).task(true);
            let is_online = online.contains(&cpu);
            let bytes = if is_online { LargeRing::BYTES } else { SMALL };
            Self::switches(builder, Some(cpu), bytes)
        };
        possible.into_iter().map(on_cpu).collect()
    }

    fn switches(mut builder: Builder<'_>, cpu: Option<u32>, bytes: usize) -> io::Result<Self> {
        builder.context_switch(true).clockid(Clock::MONOTONIC_RAW);
        (builder.sample_id_all(true)).sample(SampleFlag::TIME | SampleFlag::CPU);
        let mut ring = Self::map(&mut builder, cpu, bytes)?;
        let leader = ring.event.as_deref_mut().filter(|_| cpu.is_none());
        ring.interrupt = RecordInterrupt::new(builder.clone(), leader);
        if let Some(interrupt) = ring.interrupt.as_mut().filter(|_| host_posts_interrupts()) {
            interrupt.add_timer(builder, ring.event.as_deref_mut().filter(|_| cpu.is_none()));
        }
        Ok(ring)
    }

    fn map(builder: &mut Builder<'_>, cpu: Option<u32>, bytes: usize) -> io::Result<Self> {
        builder.read_format(GROUP_FORMAT);
        let event = builder
            .wakeup_watermark((bytes / 4).min(WAKEUP_BYTES))
            .build()?;
        let records = match PerfRing::map(&event, bytes) {
            Err(_) if bytes > SMALL => return Self::map(builder, cpu, SMALL),
            records => records.map_err(perf::mapping_error)?,
        };
        Ok(Self {
            event: Some(Guarded::event(event)),
            records,
            cpu,
            interrupt: None,
            loss_is_known: false,
            expected_switches: None,
            window: (clock::raw(), 0),
            interval_ns: u64::MAX,
            _large: None,
        })
    }

    /// Gives a descriptor back to the program, if the interrupt's can control this ring too.
    /// An epoll that watches the ring goes on doing so.
    pub fn close_descriptor(&mut self) {
        (self.event).take_if(|_| self.cpu.is_none() && self.interrupt.is_some());
    }

    /// Frees it in the child of a `fork`, which does not have the mapping.
    pub fn abandon(self) {
        std::mem::forget(self.records);
        (self.interrupt.into_iter()).for_each(RecordInterrupt::abandon);
    }

    pub fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        (self.expected_switches, self.interval_ns) = (None, u64::MAX);
        self.window = (clock::raw(), 0);
        let through_group = (self.interrupt.as_mut()).map(|own| own.set_group_enabled(enabled));
        match &self.event {
            Some(event) => perf::set_enabled(event, enabled),
            None => through_group.unwrap_or(Ok(())),
        }
    }

    /// Says whether switches should cause exits from now on. They need not while nothing counts.
    pub fn force_exits(&mut self, wanted: bool) {
        (self.interrupt.iter_mut()).for_each(|own| own.set_paused(!wanted));
    }

    /// The CPU of a bound ring, if the measured code is on it at this moment.
    pub fn running_on(&self) -> Option<u32> {
        let mut buffer = [0; GroupRead::MAX_BYTES];
        let mut clock = || {
            GroupRead::read(self.event.as_ref()?.checked()?, &mut buffer)
                .ok()?
                .members()
                .next()
        };
        self.cpu.filter(|_| clock() != clock())
    }

    /// Begins the check of [`misses_switches`](Self::misses_switches). Records that are in the ring
    /// already can hide as many missing ones, so it should have been drained.
    pub fn count_switches_from_now(&mut self) {
        self.expected_switches = Some(thread::switches());
    }

    /// Whether the kernel has counted switches that have no record, since the previous call.
    /// Only the thread that the ring follows may ask.
    pub fn misses_switches(&mut self) -> bool {
        let counted = thread::switches();
        // A record that has yet to be drained may explain a difference, so the next call decides.
        self.records.peek().is_none()
            && (self.expected_switches.replace(counted)).is_some_and(|expected| counted > expected)
    }

    /// Notes some `switches`, and forces exits only while they are rare.
    fn note_rate(&mut self, switches: u64) {
        let now = clock::raw();
        self.window.1 += switches;
        if now - self.window.0 >= WINDOW.0 || self.window.1 >= WINDOW.1 {
            let (since, switches) = std::mem::replace(&mut self.window, (now, 0));
            self.interval_ns = (now - since) / switches.max(1);
            let is_rare = self.interval_ns >= FORCED_EXITS_NS;
            (self.interrupt.iter_mut()).for_each(|own| own.set_enabled(is_rare));
        }
    }

    /// Moves the records up to `limit` into `each`. Returns whether some may have been lost.
    #[inline]
    pub fn drain(&mut self, limit: u64, mut each: impl FnMut(Switch)) -> bool {
        let (mut drained, mut switches, mut departures, mut lost) = (0, 0, 0, false);
        while let Some(record) = self.records.peek() {
            // Every record ends with its time and its CPU.
            let [time, cpu] = record.ending;
            if let Some(kind) = SwitchKind::of(record.kind, record.misc) {
                if time > limit {
                    break;
                }
                let cpu = u32::try_from(cpu & u64::from(u32::MAX)).unwrap_or_default();
                switches += 1;
                departures += u64::from(kind != SwitchKind::In);
                each(Switch { time, cpu, kind });
            }
            drained += usize::from(record.size);
            lost |= record.kind == sys::PERF_RECORD_LOST;
            self.records.pop(record);
        }
        if drained == 0 {
            return false;
        }
        self.note_rate(switches);
        // The kernel reports a loss only with the next record that fits, which may be long after.
        let full = drained + 2 * RECORD_BYTES >= self.records.bytes();
        let is_new = full || (lost && !self.loss_is_known);
        self.loss_is_known = full || (self.loss_is_known && !lost);
        let expected = self.expected_switches.filter(|_| !is_new);
        self.expected_switches = expected.map(|expected| expected + departures);
        is_new
    }
}
