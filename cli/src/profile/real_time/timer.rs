//! Samples a running thread with a perf timer that fires once. The thread does not notice it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use vpapi::internal::perf_data::FIRST_MARKER;
use vpapi_counters::host::TaskStat;

use super::capture::Capture;
use super::threads::Thread;
use crate::profile::unwind::UserRegisters;

/// Of the thread's CPU time. A shorter one would end within the switch from the profiler to the thread.
const PERIOD_NS: u64 = 100_000;
/// Each timer locks its ring in memory, so only so many are kept.
const MAX_TIMERS: usize = 32;
/// How long a sample is waited for before the thread's state is read again. It doubles each time.
const FIRST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Timers {
    /// By the thread's id and the time of its start.
    timers: HashMap<(i32, u64), Sampler>,
    stack_bytes: u16,
}

impl Timers {
    pub fn if_allowed(pid: i32, stack_bytes: u16) -> Option<Self> {
        let timers = Self {
            timers: HashMap::new(),
            stack_bytes,
        };
        timers.open(pid).is_ok().then_some(timers)
    }

    fn open(&self, tid: i32) -> io::Result<Sampler> {
        let registers = UserRegisters::NUMBERS
            .iter()
            .map(|number| 1 << number)
            .sum();
        Builder::new(Software::CPU_CLOCK)
            .observe_pid(tid)
            .include_kernel()
            .sample_period(PERIOD_NS)
            .sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER)
            .exclude_callchain_user(true)
            .sample_regs_user(registers)
            .sample_stack_user(self.stack_bytes.into())
            .wakeup_events(1)
            .build()?
            .sampled(2 * usize::from(self.stack_bytes))
    }

    /// `None` if the thread has stopped running first.
    pub fn capture(&mut self, thread: &Thread) -> io::Result<Option<Capture>> {
        if self.timers.len() >= MAX_TIMERS {
            self.timers.clear();
        }
        let key = (thread.tid, thread.stat.start_ticks);
        let mut timer = match self.timers.remove(&key) {
            Some(timer) => timer,
            None => self.open(thread.tid)?,
        };
        // SAFETY: the descriptor is a perf event's, and the argument is a number of samples.
        if unsafe { perf_event_open_sys::ioctls::REFRESH(timer.as_raw_fd(), 1) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let mut wait = FIRST_WAIT;
        while wait < LONGEST_WAIT {
            let record = timer.next_blocking(Some(wait));
            if let Some(sample) = record.and_then(|record| parse(record.parse_record().ok()?)) {
                // Only a timer that has fired is off again.
                self.timers.insert(key, timer);
                return Ok(Some(sample));
            }
            if TaskStat::read(&thread.folder())?.state != 'R' {
                break;
            }
            wait *= 2;
        }
        Ok(None)
    }
}

fn parse(record: Record<'_>) -> Option<Capture> {
    let Record::Sample(sample) = record else {
        return None;
    };
    let registers = sample.regs_user().and_then(|all| {
        UserRegisters::of_sample(|number| {
            if all.mask >> number & 1 == 0 {
                return None;
            }
            let lower = all.mask & ((1 << number) - 1);
            all.regs.get(lower.count_ones() as usize).copied()
        })
    });
    let chain = sample.callchain()?.iter().copied();
    Some(Capture {
        state: None,
        kernel: chain.filter(|&entry| entry < FIRST_MARKER).collect(),
        registers,
        stack: sample.stack_user().unwrap_or_default().to_vec(),
    })
}
