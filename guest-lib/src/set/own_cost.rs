//! The library's own events in each call, measured so that they can be left out.

use super::{Call, EventSet};
use crate::{Reading, Result};

const ROUNDS: usize = 4;

/// What one event counts between the snapshots of two calls with nothing between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnCost {
    /// From each call's snapshot to that of a read that follows.
    after: [i64; Call::COUNT],
    /// How much later than a read each call takes its snapshot.
    before: [i64; Call::COUNT],
}

impl OwnCost {
    pub fn between(&self, previous: Call, this: Call) -> i64 {
        self.after[previous as usize] + self.before[this as usize]
    }

    /// Runs every call on the stopped `set`, and gives each event's cost.
    ///
    /// Only a cost that repeats exactly is believed. That of instructions and branches does;
    /// that of cycles or misses does not on real hardware, and stays in the readings.
    pub fn measure(set: &mut EventSet) -> Result<Vec<Self>> {
        let rounds = (0..ROUNDS)
            .map(|_| Self::round(set))
            .collect::<Result<Vec<_>>>()?;
        let costs = (0..set.len()).map(|event| {
            let seen = || rounds.iter().filter_map(|round| round[event]);
            seen()
                .find(|cost| seen().filter(|other| other == cost).count() > 1)
                .unwrap_or_default()
        });
        Ok(costs.collect())
    }

    /// `None` for an event whose readings were disturbed.
    fn round(set: &mut EventSet) -> Result<Vec<Option<Self>>> {
        let [
            mut started,
            mut again,
            mut summed,
            mut zeroed,
            mut reset,
            mut stopped,
        ] = [(); 6].map(|()| vec![0; set.len()]);
        set.begin()?;
        let outcome = (|| {
            set.take(Call::Read, &mut started)?;
            set.take(Call::Read, &mut again)?;
            set.take(Call::Accumulate, &mut summed)?;
            set.take(Call::Read, &mut zeroed)?;
            set.take(Call::Reset, &mut [])?;
            set.take(Call::Read, &mut reset)
        })();
        outcome.and(set.take(Call::Stop, &mut stopped))?;
        let costs = (0..set.len()).map(|event| {
            let mut cost = Self::default();
            let read = again[event] - started[event];
            cost.after[Call::Start as usize] = started[event];
            cost.after[Call::Read as usize] = read;
            cost.after[Call::Accumulate as usize] = zeroed[event];
            cost.after[Call::Reset as usize] = reset[event];
            cost.before[Call::Accumulate as usize] = summed[event] - again[event] - read;
            cost.before[Call::Stop as usize] = stopped[event] - reset[event] - read;
            set.reading(event)
                .as_ref()
                .is_some_and(|reading: &Reading| reading.quality.is_exact())
                .then_some(cost)
        });
        Ok(costs.collect())
    }
}
