//! The brokered columns of a thread's regions, which are filled in later, many at a time.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::doubt::Doubt;
use super::log::Log;
use crate::Reading;
use crate::set::Laps;

/// What the thread did at the end of a lap.
#[derive(Clone, Copy)]
pub enum Step {
    /// It began the region with this id.
    Begin(usize),
    /// It read the innermost region into this place of `Log::reads`.
    Read(usize),
    End,
    Nothing,
}

struct Open {
    id: usize,
    sums: SmallVec<[(i64, Option<Doubt>); 2]>,
}

pub struct Backlog {
    laps: Laps,
    /// The index of its first column in a row, and the width of a row.
    first: usize,
    width: usize,
    pub steps: VecDeque<Step>,
    /// The regions that were open before the first of `steps`. Only laps inside one are counted.
    open: Vec<Open>,
    counts: Vec<Reading>,
}

impl Backlog {
    pub fn new(laps: Laps, first: usize, width: usize) -> Self {
        Self {
            laps,
            first,
            width,
            steps: VecDeque::new(),
            open: Vec::new(),
            counts: Vec::new(),
        }
    }

    /// Asks the broker, and writes the results of the steps so far into `log`.
    pub fn work_off(&mut self, log: &mut Log) {
        self.laps.timer.catch_up(&mut self.counts);
        let mut used = 0;
        while let Some(&step) = self.steps.front() {
            if !self.open.is_empty() {
                let Some(lap) = self.counts.get(used..used + self.laps.counters) else {
                    break;
                };
                used += lap.len();
                for (event, reading) in self.laps.events(lap).enumerate() {
                    let doubt = Doubt::of(&reading);
                    for region in &mut self.open {
                        let sum = &mut region.sums[event];
                        sum.0 = sum.0.saturating_add(reading.value);
                        doubt.into_iter().for_each(|doubt| doubt.add_to(&mut sum.1));
                    }
                }
            }
            self.steps.pop_front();
            self.apply(step, log);
        }
        self.counts.drain(..used);
    }

    fn apply(&mut self, step: Step, log: &mut Log) {
        let write = |region: &Open, row: &mut [i64]| {
            let values = row[self.first..].iter_mut();
            values
                .zip(&region.sums)
                .for_each(|(value, sum)| *value = sum.0);
        };
        match (step, self.open.last()) {
            (Step::Begin(id), _) => {
                let sums = SmallVec::from_elem((0, None), self.laps.len());
                self.open.push(Open { id, sums });
            }
            (Step::Read(index), Some(region)) => write(region, &mut log.reads[index].1),
            (Step::End, Some(region)) => {
                write(region, log.row(region.id, self.width));
                for (&(value, doubt), index) in region.sums.iter().zip(self.first..) {
                    log.qualities
                        .extend(doubt.map(|doubt| (region.id, index, doubt.around(value))));
                }
                self.open.pop();
            }
            _ => {}
        }
    }
}
