//! Prints the changes in the counts while the command runs.

use std::time::{Duration, Instant};

use super::event_sets::EventSets;
use super::report;
use crate::record::Values;
use crate::terminal::say;

pub struct Intervals {
    pub next: Instant,
    start: Instant,
    period: Duration,
    before: Values,
}

impl Intervals {
    pub fn new(start: Instant, ms: u32) -> Self {
        let period = Duration::from_millis(ms.into());
        Self {
            next: start + period,
            start,
            period,
            before: Values::new(),
        }
    }

    pub fn print_if_due(&mut self, sets: &mut EventSets) {
        if Instant::now() >= self.next {
            let (now, seconds) = (sets.read(), self.start.elapsed().as_secs_f64());
            say(report::interval(seconds, &self.before, &now));
            self.before.extend(now);
            // A reading that was late is not made up for.
            self.next = (self.next + self.period).max(Instant::now() + self.period / 2);
        }
    }
}
