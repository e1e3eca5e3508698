//! The library's own events in each call, measured so that they can be left out.

const ROUNDS: usize = 5;
const CALLS: usize = 5;

/// The calls on a set that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// [`EventSet::start`](crate::EventSet::start).
    Start,
    /// [`EventSet::read_values`](crate::EventSet::read_values).
    Read,
    /// [`EventSet::accumulate`](crate::EventSet::accumulate).
    Accumulate,
    /// [`EventSet::reset`](crate::EventSet::reset).
    Reset,
    /// [`EventSet::stop`](crate::EventSet::stop).
    Stop,
}

/// What one event counts between the snapshots of two calls with nothing between them.
///
/// A set measures this by itself. A layer over the set measures it through its own functions
/// instead, and passes it to [`EventSet::set_own_costs`](crate::EventSet::set_own_costs).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnCost {
    /// From each call's snapshot to that of a read that follows.
    after: [i64; CALLS],
    /// How much later than a read each call takes its snapshot.
    before: [i64; CALLS],
}

impl OwnCost {
    pub(super) fn between(&self, previous: Call, this: Call) -> i64 {
        self.after[previous as usize] + self.before[this as usize]
    }

    /// Each event's cost, for a stopped set that `call` works on and whose costs are all zero.
    ///
    /// Only a cost that repeats exactly is believed. That of instructions and branches does;
    /// that of cycles or misses does not on real hardware, and stays in the readings.
    pub fn measure<E>(
        events: usize,
        mut call: impl FnMut(Call, &mut [i64]) -> Result<(), E>,
    ) -> Result<Vec<Self>, E> {
        let rounds = (0..ROUNDS)
            .map(|_| Self::round(events, &mut call))
            .collect::<Result<Vec<_>, E>>()?;
        let costs = (0..events).map(|event| {
            let seen = || rounds.iter().map(|round| round[event]);
            seen()
                .find(|cost| seen().filter(|other| other == cost).count() > 1)
                .unwrap_or_default()
        });
        Ok(costs.collect())
    }

    fn round<E>(
        events: usize,
        call: &mut impl FnMut(Call, &mut [i64]) -> Result<(), E>,
    ) -> Result<Vec<Self>, E> {
        let [
            mut started,
            mut again,
            mut summed,
            mut zeroed,
            mut reset,
            mut stopped,
        ] = [(); 6].map(|()| vec![0; events]);
        call(Call::Start, &mut [])?;
        let outcome = (|| {
            call(Call::Read, &mut started)?;
            call(Call::Read, &mut again)?;
            call(Call::Accumulate, &mut summed)?;
            call(Call::Read, &mut zeroed)?;
            call(Call::Reset, &mut [])?;
            call(Call::Read, &mut reset)
        })();
        outcome.and(call(Call::Stop, &mut stopped))?;
        let costs = (0..events).map(|event| {
            let mut cost = Self::default();
            let read = again[event] - started[event];
            cost.after[Call::Start as usize] = started[event];
            cost.after[Call::Read as usize] = read;
            cost.after[Call::Accumulate as usize] = zeroed[event];
            cost.after[Call::Reset as usize] = reset[event];
            cost.before[Call::Accumulate as usize] = summed[event] - again[event] - read;
            cost.before[Call::Stop as usize] = stopped[event] - reset[event] - read;
            cost
        });
        Ok(costs.collect())
    }
}
