//! One thread's running counters.

use super::columns::{Clock, Columns};
use super::doubt::Doubt;
use crate::{ErrorKind, EventSet, Gap, Result, Source, time};

enum Reader {
    Clock(Clock),
    /// Read without a reset, which is the fastest way.
    Totals(EventSet),
    /// Reset at each read. Where readings are seldom exact, a region's bounds then come from its
    /// own stretches alone, and not from all that went before.
    Laps(EventSet),
}

/// A sample's doubt about one column.
#[derive(Clone, Copy)]
pub enum Scope {
    /// About the total.
    Total,
    /// About the stretch since the previous sample.
    Lap,
}

pub struct Probe {
    readers: Vec<Reader>,
    /// The real time, then each column's total.
    pub values: Vec<i64>,
    /// The latest sample's, by index into `values`.
    pub doubts: Vec<(usize, Scope, Doubt)>,
}

impl Probe {
    pub fn start(columns: &Columns) -> Result<Self> {
        let mut readers = Vec::new();
        for group in &columns.groups {
            if let Some(clock) = group.clock {
                readers.push(Reader::Clock(clock));
                continue;
            }
            let mut set = group.event_set(columns.options)?;
            set.start()?;
            let inexact = group.source == Source::Broker || columns.options.multiplex;
            readers.push(match inexact && group.component == "perf_event" {
                true => Reader::Laps(set),
                false => Reader::Totals(set),
            });
        }
        let width = 1 + columns.iter().count();
        Ok(Self {
            readers,
            values: vec![0; width],
            doubts: Vec::with_capacity(width),
        })
    }

    /// Brings `values` and `doubts` up to date. After a failure, only `doubts` is.
    pub fn sample(&mut self) -> Result<()> {
        self.doubts.clear();
        let mut first = 1;
        for reader in &mut self.readers {
            let values = &mut self.values[first..];
            let (set, scope) = match reader {
                Reader::Clock(clock) => {
                    let reading = clock()?;
                    values[0] = reading.value;
                    self.doubts
                        .extend(Doubt::of(&reading).map(|doubt| (first, Scope::Total, doubt)));
                    first += 1;
                    continue;
                }
                Reader::Totals(set) => {
                    set.read_values(values)?;
                    (set, Scope::Total)
                }
                Reader::Laps(set) => {
                    if let Err(error) = set.accumulate(values) {
                        // A multiplexed event may have had no turn in a short stretch.
                        let no_turn = error.kind() == ErrorKind::NotCounted;
                        let lost = Doubt::missing(if no_turn {
                            Gap::Displaced
                        } else {
                            Gap::BrokerLost
                        });
                        self.doubts
                            .extend((first..first + set.len()).map(|at| (at, Scope::Lap, lost)));
                        if !no_turn {
                            return Err(error);
                        }
                    }
                    (set, Scope::Lap)
                }
            };
            for index in 0..set.len() {
                if let Some(doubt) = set.reading(index).as_ref().and_then(Doubt::of) {
                    self.doubts.push((first + index, scope, doubt));
                }
            }
            first += set.len();
        }
        self.values[0] = time::real_nsec();
        Ok(())
    }
}
