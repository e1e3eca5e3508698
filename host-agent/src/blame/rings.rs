//! A perf ring on each of the host's CPUs, with its context switches and wakeups.

use std::io;

use perf_event::{Builder, Clock, SampleFlag, Sampler, events::Tracepoint};
use perf_event_open_sys::bindings as sys;
use vpapi_attribution::RingLevel;
use vpapi_counters::perf;

use super::waits::{Change, Event, Task};
use crate::tracefs::Format;

/// A switch has two records, and most have a wakeup too.
pub const BYTES_PER_SWITCH: usize = 128;
const HEADER_BYTES: usize = size_of::<sys::perf_event_header>();
const BODY_BYTES: usize = 120;
/// In a sample, the tracepoint's record follows the task, the time and its own length.
const RECORD_OFFSET: usize = 20;

/// One CPU's ring.
pub struct Ring {
    pub cpu: u32,
    sampler: Sampler,
    level: RingLevel,
    most_records: usize,
    /// Where a wakeup's sample has the thread and its CPU.
    offsets: [usize; 2],
}

/// What one reading of a ring found.
#[derive(Default)]
pub struct Drained {
    pub switches: u64,
    /// The time from which events may be missing, since the ring was full.
    pub lost_from: Option<u64>,
}

impl Ring {
    /// One for each of the `cpus`. They start disabled.
    pub fn open_on(cpus: &[u32], bytes: usize) -> io::Result<Vec<Self>> {
        let format = Format::read("sched/sched_wakeup")
            .map_err(|error| io::Error::other(format!("tracefs cannot be read: {error}")))?;
        let offsets = format.offset("pid").zip(format.offset("target_cpu"));
        let (id, offsets) = (format.id().zip(offsets))
            .ok_or(io::Error::other("sched_wakeup has an unknown format"))?;
        let open = |cpu: u32| {
            let event = Builder::new(Tracepoint::with_id(id))
                .any_pid()
                .one_cpu(cpu as usize)
                .include_kernel()
                .clockid(Clock::MONOTONIC_RAW)
                .context_switch(true)
                .sample_id_all(true)
                .sample_period(1)
                .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::RAW)
                // Nobody waits on it, so the kernel should seldom try to wake anybody.
                .wakeup_watermark(bytes)
                .build()?;
            Ok(Ring {
                cpu,
                sampler: event.sampled(bytes).map_err(perf::mapping_error)?,
                level: RingLevel::new(bytes, HEADER_BYTES + BODY_BYTES),
                most_records: bytes / 16,
                offsets: <[_; 2]>::from(offsets).map(|offset| RECORD_OFFSET + offset),
            })
        };
        cpus.iter().copied().map(open).collect()
    }

    pub fn set_enabled(&self, enabled: bool) {
        // This fails only for a descriptor that is no counter.
        let _ = perf::set_enabled(&*self.sampler, enabled);
    }

    /// Empties it into `events`.
    pub fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        let mut buffer = [0; BODY_BYTES];
        let mut switches = 0;
        let mut latest = 0;
        for _ in 0..self.most_records {
            let Some(record) = self.sampler.next_record() else {
                break;
            };
            let body = match record.data() {
                [whole] => whole,
                _ => perf::record_body(&record, &mut buffer).unwrap_or_default(),
            };
            self.level.read(HEADER_BYTES + body.len());
            let misc = u32::from(record.misc());
            let event = match record.ty() {
                sys::PERF_RECORD_SAMPLE => wakeup(body, self.offsets),
                sys::PERF_RECORD_SWITCH_CPU_WIDE
                    if misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 =>
                {
                    switches += 1;
                    switch(self.cpu, misc, body)
                }
                _ => None,
            };
            latest = event.map_or(latest, |event| event.time);
            events.extend(event);
        }
        Drained {
            switches,
            lost_from: self.level.emptied().map(|_| latest),
        }
    }
}

fn field(body: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*body.get(offset..)?.first_chunk()?))
}

fn wakeup(body: &[u8], [thread, cpu]: [usize; 2]) -> Option<Event> {
    let thread = field(body, thread)?;
    Some(Event {
        time: perf::word(body, 1)?,
        cpu: field(body, cpu)?.cast_unsigned(),
        change: Change::Wakeup { thread },
    })
}

/// The record has the next task, the task that leaves, and the time.
fn switch(cpu: u32, misc: u32, body: &[u8]) -> Option<Event> {
    let task = |offset| {
        let (process, thread) = field(body, offset).zip(field(body, offset + 4))?;
        Some(Task { process, thread })
    };
    Some(Event {
        time: perf::word(body, 2)?,
        cpu,
        change: Change::Switch {
            from: task(8)?,
            preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
            to: task(0)?,
        },
    })
}
