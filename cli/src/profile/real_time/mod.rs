//! A profile of a job's real time: user mode, the kernel and blocked time. It needs no perf.
//!
//! At each tick, `threads` picks the thread that stands for the job until the next one, so the samples
//! add up to the real time. `capturer` gets that thread's registers and stack: from `/proc` if it
//! sleeps, and else from `timer` or, where perf is not allowed, from `tracee`. `recorder` unwinds the
//! stack, and writes the call chain.

mod capture;
mod capturer;
mod recorder;
#[cfg(target_arch = "x86_64")]
mod resume;
mod threads;
mod timer;
mod tracee;

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use vpapi::internal::perf_data::ChainFile;

use self::capturer::Capturer;
use self::recorder::{Recorder, Sample};
use self::threads::{SincePick, Thread, Threads};
use super::events::REAL_TIME;
use super::state::State;
use crate::child::tracing;
use crate::tasks::Budget;

/// Samples in a second, unless they would cost too much.
const FREQUENCY: u64 = 199;
/// The pause between two samples is at least so many times the cost of one.
const PAUSE_FACTOR: u32 = 100;
const FLUSH_PERIOD: Duration = Duration::from_secs(1);
/// A capture that takes longer than this has waited for the end of a system call.
const DELAYED: Duration = Duration::from_millis(10);
/// If a capture takes longer while other threads run, that time is `[not seen]`.
const STALLED: Duration = Duration::from_millis(100);
/// A thread that is picked may end, sleep or wake before it is captured.
const TRIES: usize = 4;

/// A profile that has not begun.
pub struct Profiler {
    pid: i32,
    threads: Threads,
    file: ChainFile,
    /// Only if the user has chosen it.
    frequency: Option<u64>,
}

pub struct Running {
    end: Sender<Instant>,
    thread: JoinHandle<io::Result<Option<String>>>,
}

impl Profiler {
    /// For the process `pid` and its descendants. A child that `is_new` has none yet.
    pub fn create(path: &Path, pid: i32, is_new: bool, frequency: Option<u64>) -> io::Result<Self> {
        let mut file = ChainFile::create(path, REAL_TIME, frequency.unwrap_or(FREQUENCY))?;
        file.flush(false)?;
        Ok(Self {
            pid,
            threads: Threads::of(pid, is_new),
            file,
            frequency,
        })
    }

    /// The profile covers the time from `start`, which has just passed.
    pub fn start(self, start: Instant) -> io::Result<Running> {
        let (end, ended) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || self.run(start, &ended))?;
        Ok(Running { end, thread })
    }

    fn run(mut self, start: Instant, ended: &Receiver<Instant>) -> io::Result<Option<String>> {
        let period = Duration::from_secs(1).div_f64(self.frequency.unwrap_or(FREQUENCY) as f64);
        let mut recorder = Recorder::new(self.file);
        let mut capturer = Capturer::new(self.pid);
        let mut budget = Budget::default();
        let mut flushed = start;
        // The latest sample, which stands for the time from `since` until the next tick.
        let mut latest = None;
        let mut since = start;
        let mut next = start + period.mul_f64(fastrand::f64());
        let end = loop {
            match ended.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(end) => break end,
                Err(RecvTimeoutError::Disconnected) => break Instant::now(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let tick = Instant::now();
            let found = budget.spend(|| {
                (0..TRIES).find_map(|_| {
                    let thread = self.threads.pick()?;
                    recorder.follow(&thread);
                    let capture = capturer.capture(&thread)?;
                    Some((thread, capture))
                })
            });
            // Without a thread the job is ending, and its latest sample stands for that too.
            if let Some((thread, capture)) = found {
                if let Some(sample) = latest.take() {
                    recorder.write(&sample, tick - since);
                    since = tick;
                }
                let took = tick.elapsed();
                let mut sample = recorder.unwind(&thread, capture);
                if took > DELAYED {
                    let since_pick = self.threads.since_pick(&thread);
                    since += write_delay(&mut recorder, &thread, &mut sample, took, &since_pick);
                }
                latest = Some(sample);
            }
            if tick - flushed > FLUSH_PERIOD {
                flushed = tick;
                recorder.forget_all_but(self.threads.processes());
                recorder.flush(false)?;
            }
            let pause = match self.frequency {
                Some(_) => period,
                None => period.max(budget.cost() * PAUSE_FACTOR),
            };
            // Uneven pauses do not fall into step with the job's own periods.
            next = tick + pause.mul_f64(0.5 + fastrand::f64());
        };
        let last = latest.unwrap_or_else(|| Sample::of_unseen_job(self.pid));
        recorder.write(&last, end.saturating_duration_since(since));
        recorder.flush(true)?;
        Ok(capturer.refusal)
    }
}

/// Accounts for a capture that `took` long. If the thread slept in a system call meanwhile, that
/// time is written as blocked, and returned.
fn write_delay(
    recorder: &mut Recorder,
    thread: &Thread,
    sample: &mut Sample,
    took: Duration,
    since_pick: &SincePick,
) -> Duration {
    if since_pick.others_ran > took / 10 {
        if took > STALLED {
            *sample = Sample::without_chain(thread, State::NotSeen);
        }
        return Duration::ZERO;
    }
    let Some(State::Kernel(entry)) = sample.state else {
        return Duration::ZERO;
    };
    let asleep = took.saturating_sub(since_pick.ready);
    sample.state = Some(State::Blocked(entry));
    recorder.write(sample, asleep);
    sample.state = Some(State::Kernel(entry));
    asleep
}

impl Running {
    /// Finishes the file for a job that ended at `end`. Returns why some threads were not seen.
    pub fn stop(self, end: Instant) -> io::Result<Option<String>> {
        // If the thread has ended already, it has an error to give.
        let _ = self.end.send(end);
        let outcome = tracing::wait_for_tracer(|| self.thread.join());
        outcome.map_err(|_| io::Error::other("the profiler's thread failed"))?
    }
}
