//! Keeps a repeated task to a small share of one CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// The pause after the task is so many times its cost.
const FACTOR: u32 = 500;

#[derive(Clone, Copy, Default)]
pub struct Budget {
    /// When the task last ran, and what it cost.
    last: Option<(Instant, Duration)>,
    /// The lesser of its last two costs.
    cost: Duration,
}

fn cpu_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}

impl Budget {
    pub fn spend<T>(&mut self, task: impl FnOnce() -> T) -> T {
        let began = cpu_time();
        let result = task();
        let cost = cpu_time().saturating_sub(began);
        // A single cost may be that of a cold start or of steal, and must not delay the next time.
        let before = self.last.replace((Instant::now(), cost));
        self.cost = cost.min(before.map_or(Duration::ZERO, |(_, cost)| cost));
        result
    }

    /// The CPU time that the task usually takes.
    pub fn cost(&self) -> Duration {
        self.cost
    }

    pub fn pause(&self) -> Duration {
        self.cost * FACTOR
    }

    /// The pause while the task is worth more of a CPU.
    pub fn short_pause(&self) -> Duration {
        self.pause() / 3
    }

    pub fn is_available(&self) -> bool {
        (self.last).is_none_or(|(when, _)| when.elapsed() >= self.pause())
    }
}
