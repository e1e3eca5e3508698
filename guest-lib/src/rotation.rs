//! More events than counters, for a region that repeats: each repeat counts another group.

use crate::meter::signed;
use crate::{Bounds, Error, ErrorKind, EventSet, Options, Reading, Result};

/// Events packed into groups that fit the PMU, of which each repeat of a region counts one.
///
/// Nothing interrupts the region, as multiplexing does, and every repeat is counted whole.
///
/// ```
/// let events = ["perf::TASK-CLOCK", "perf::PAGE-FAULTS"];
/// let mut rotation = vpapi::Rotation::new(&events, vpapi::Options::default())?;
/// for _ in 0..10 * rotation.groups() {
///     rotation.begin()?;
///     std::hint::black_box((0..10_000u64).sum::<u64>());
///     rotation.end()?;
/// }
/// println!("{} ns in all", rotation.reading(0)?.value);
/// # Ok::<(), vpapi::Error>(())
/// ```
#[derive(Debug)]
pub struct Rotation {
    /// Each set, with the places of its events in the caller's list.
    groups: Vec<(EventSet, Vec<usize>)>,
    /// Each event's sum, and the number of repeats in it.
    sums: Vec<Option<(Reading, u64)>>,
    values: Vec<i64>,
    repeats: u64,
    turn: usize,
}

impl Rotation {
    /// Packs `events` into as few groups as it can. `options.multiplex` is ignored.
    pub fn new(events: &[&str], options: Options) -> Result<Self> {
        let mut groups: Vec<(EventSet, Vec<usize>)> = Vec::new();
        for (place, event) in events.iter().enumerate() {
            match groups
                .iter_mut()
                .position(|(set, _)| set.add(event).is_ok())
            {
                Some(group) => groups[group].1.push(place),
                None => {
                    let mut set = EventSet::with_options(Options {
                        multiplex: false,
                        ..options
                    });
                    set.add(event)?;
                    groups.push((set, vec![place]));
                }
            }
        }
        if groups.is_empty() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a rotation needs at least one event",
            ));
        }
        Ok(Self {
            groups,
            sums: vec![None; events.len()],
            values: vec![0; events.len()],
            repeats: 0,
            turn: 0,
        })
    }

    /// The number of groups: every event has a value after that many repeats.
    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    /// Begins a repeat.
    pub fn begin(&mut self) -> Result<()> {
        self.groups[self.turn].0.start()
    }

    /// Ends a repeat, and passes the turn to the next group.
    pub fn end(&mut self) -> Result<()> {
        let (set, places) = &mut self.groups[self.turn];
        let outcome = set.stop(&mut self.values);
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotRunning)
        {
            return outcome;
        }
        for (index, &place) in places.iter().enumerate() {
            if let Some(reading) = set.reading(index) {
                let sum = &mut self.sums[place];
                *sum = Some(sum.map_or((reading, 1), |(sum, repeats)| {
                    (sum.plus(&reading), repeats + 1)
                }));
            }
        }
        self.repeats += 1;
        self.turn = (self.turn + 1) % self.groups.len();
        outcome
    }

    /// The total over all repeats of the event at `index`, scaled from those that counted it.
    pub fn reading(&self, index: usize) -> Result<Reading> {
        let sum = self.sums.get(index).ok_or(Error::new(
            ErrorKind::Invalid,
            "the rotation has no event at that index",
        ))?;
        let (mut reading, counted) = sum.ok_or(Error::new(
            ErrorKind::NotCounted,
            "the event's group has not had its turn yet",
        ))?;
        if counted < self.repeats {
            reading.quality.bounds = Some(Bounds {
                low: reading.bounds().low,
                high: None,
            });
            reading.quality.share *= counted as f64 / self.repeats as f64;
            reading.quality.estimate = true;
            reading.value =
                signed(i128::from(reading.value) * i128::from(self.repeats) / i128::from(counted));
        }
        Ok(reading)
    }
}
