//! What to sample, and how.

use std::time::Duration;

pub use vpapi_protocol::Pace;
use vpapi_protocol::limits::MAX_EVENTS;

use crate::{Domain, Error, ErrorKind, Result, Source};

/// Whose work is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The thread that opens the sampler.
    #[default]
    Thread,
    /// That thread, and the threads and processes that it starts from then on.
    Family,
    /// A process from its next `exec` on, with all that it starts.
    Command(i32),
    /// A running process's threads, with all that they start from then on.
    Process(i32),
}

/// How much the CPU itself must tell about a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The address may lie some instructions after the one that caused the event.
    #[default]
    Skid,
    /// The instruction itself, from PEBS or IBS.
    Instruction,
    /// That, and a load's or store's address, latency and level.
    Memory,
}

/// The settings of a [`Sampler`](super::Sampler).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// An event that one counter counts. With [`Precision::Memory`], also
    /// `mem-loads` or `mem-stores`.
    pub event: String,
    /// Further events that are sampled at the same pace. None may be the broker's.
    pub more_events: Vec<String>,
    /// Events that the broker counts between the samples of `event`, which must be a clock of this
    /// kernel. That needs no sampling on the host.
    pub counted: Vec<String>,
    /// The processor modes to sample in, unless the event's modifiers name others.
    pub domain: Domain,
    /// How often.
    pub pace: Pace,
    /// Whose work.
    pub subject: Subject,
    /// Follow the frame pointers at each sample.
    pub call_chains: bool,
    /// Store the registers and up to this much of the user stack in the file, from which a reader
    /// finds the callers without frame pointers.
    pub stack_bytes: usize,
    /// Where this cannot be had, opening the sampler fails.
    pub precision: Precision,
    /// Use this source or fail. It overrides `VPAPI_SOURCE`.
    pub source: Option<Source>,
    /// The size of each of the kernel's buffers. It is rounded up to a power of two, and halved
    /// until this user may lock that much.
    pub buffer_bytes: usize,
    /// Samples are handed over at least this often.
    pub interval: Duration,
}

impl Settings {
    /// The largest [`buffer_bytes`](Self::buffer_bytes).
    pub const MAX_BUFFER_BYTES: usize = 1 << 30;
    /// The largest [`stack_bytes`](Self::stack_bytes).
    pub const MAX_STACK_BYTES: usize = 60 * 1024;

    /// Samples of `event` in the calling thread.
    pub fn new(event: &str, pace: Pace) -> Self {
        Self {
            event: event.trim().to_owned(),
            more_events: Vec::new(),
            counted: Vec::new(),
            domain: Domain::USER,
            pace,
            subject: Subject::default(),
            call_chains: false,
            stack_bytes: 0,
            precision: Precision::default(),
            source: None,
            buffer_bytes: 256 * 1024,
            interval: Duration::from_millis(200),
        }
    }

    /// The names of the events that are sampled.
    pub(super) fn sampled(&self) -> impl Iterator<Item = &String> {
        [&self.event].into_iter().chain(&self.more_events)
    }

    pub(super) fn check(&self) -> Result<()> {
        let (Pace::Period(number) | Pace::Frequency(number)) = self.pace;
        if number == 0 || i64::try_from(number).is_err() {
            let cause = "the period or frequency must be from 1 to 2^63 - 1";
            return Err(Error::new(ErrorKind::Invalid, cause));
        }
        if self.buffer_bytes > Self::MAX_BUFFER_BYTES {
            let cause = "a buffer of samples holds at most 1 GiB";
            return Err(Error::new(ErrorKind::Limit, cause));
        }
        if self.stack_bytes > Self::MAX_STACK_BYTES {
            let cause = "a sample holds at most 61,440 bytes of a stack";
            return Err(Error::new(ErrorKind::Limit, cause));
        }
        if self.more_events.len() + self.counted.len() >= MAX_EVENTS {
            return Err(Error::new(
                ErrorKind::Limit,
                "a sampler has at most 64 events",
            ));
        }
        if self.precision != Precision::Skid && self.more_events.len() + self.counted.len() > 0 {
            let cause = "precise samples are of one event";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(())
    }
}
