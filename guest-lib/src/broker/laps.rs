//! Laps that have ended, on their way to the agent and back. No IO.

use std::collections::VecDeque;

use vpapi_protocol::limits::{MAX_LAP_TALLIES, MAX_LAPS, MAX_SPANS};
use vpapi_protocol::{Lap, LapsResolved, Mark, ResolveLaps, Span};

use super::account::{Account, Shared};
use crate::{Gap, Reading};

/// What a batch keeps free for the laps and marks that come after it is due.
const ROOM: usize = 64;

/// What a mark means to the measured code.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Nothing: the lap goes on.
    Aside,
    /// It ends a lap whose counts nobody wants.
    Unwanted,
    Wanted(Option<Shared>),
}

pub(super) struct Batch {
    pub request: ResolveLaps,
    kinds: Vec<Kind>,
    /// The tallies that the answer will hold.
    tallies: usize,
    multiplex: bool,
    /// For each wanted lap that has been counted, one for each counter.
    pub done: VecDeque<Reading>,
    counts: Vec<Reading>,
}

impl Batch {
    pub fn new(counters: usize, multiplex: bool) -> Self {
        Self {
            request: ResolveLaps::default(),
            kinds: Vec::with_capacity(MAX_LAPS),
            tallies: 0,
            multiplex,
            done: VecDeque::new(),
            counts: vec![Reading::exact(0, crate::Source::Broker); counters],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// Whether it is time to have the laps counted, or to take their counts.
    pub fn is_due(&self) -> bool {
        self.kinds.len() + ROOM >= MAX_LAPS
            || self.request.spans.len() + ROOM >= MAX_SPANS
            || self.done.len() + self.tallies + 2 * self.counts.len() > MAX_LAP_TALLIES
    }

    pub fn has_room_for(&self, spans: &[Span]) -> bool {
        self.kinds.len() + ROOM / 2 < MAX_LAPS
            && spans.len() <= self.request.spans.remaining_capacity()
            && self.tallies + self.counts.len() <= MAX_LAP_TALLIES
    }

    /// Adds a lap that there is room for.
    #[inline]
    pub fn push(&mut self, mark: Mark, spans: &[Span], kind: Kind) {
        let count = u16::try_from(spans.len()).unwrap_or(u16::MAX);
        if self
            .request
            .laps
            .try_push(Lap { mark, spans: count })
            .is_ok()
        {
            let _ = self.request.spans.try_extend_from_slice(spans);
            self.kinds.push(kind);
            self.tallies += self.counts.len() * usize::from(count > 0);
        }
    }

    /// Books the agent's answer, or its lack. `account` holds what the first lap had before.
    pub fn book(&mut self, answer: Option<&LapsResolved>, account: &mut Account) {
        let counters = self.counts.len();
        let mut results = (answer.into_iter())
            .flat_map(|answer| answer.troubles.iter().zip(answer.tallies.chunks(counters)));
        let lack = answer.map_or(Gap::BrokerLost, |_| Gap::Implausible);
        for index in 0..self.kinds.len() {
            match self.kinds[index] {
                Kind::Aside => {}
                Kind::Unwanted => account.clear(),
                Kind::Wanted(shared) => {
                    let asked = self.request.laps[index].spans > 0;
                    match asked.then(|| results.next()) {
                        Some(Some((&trouble, tallies))) => account.add(tallies, trouble, shared),
                        Some(None) => account.lose(lack),
                        None => account.lose(Gap::LostRecords),
                    }
                    self.finish(account);
                }
            }
        }
        self.kinds.clear();
        self.request.laps.clear();
        self.request.spans.clear();
        self.tallies = 0;
    }

    /// Makes all that `account` holds the counts of one wanted lap.
    pub fn finish(&mut self, account: &mut Account) {
        if account.report(self.multiplex, &mut self.counts).is_err() {
            // Some counter had no turn on the PMU.
            account.clear();
            account.lose(Gap::Displaced);
            let _ = account.report(self.multiplex, &mut self.counts);
        }
        self.done.extend(&self.counts);
        account.clear();
    }
}

#[cfg(test)]
mod tests {
    use vpapi_protocol::{Edge, Tally};

    use super::*;

    const MARK: Mark = Mark {
        tag: 0,
        nudged: false,
        cpu: Some(0),
        before: 1,
        after: 2,
    };
    const SPAN: Span = Span {
        cpu: 0,
        from: Edge::Mark(3),
        to: Edge::Mark(0),
    };

    fn tally(value: u64) -> Tally {
        Tally {
            value,
            counted_ns: 1,
            ..Tally::default()
        }
    }

    fn booked(kinds: &[Kind], answer: Option<&[u64]>) -> Vec<(i64, Option<Gap>)> {
        let (mut batch, mut account) = (Batch::new(1, false), Account::new(1));
        account.add(&[tally(1000)], 0, None);
        for &kind in kinds {
            let spans = if matches!(kind, Kind::Wanted(_)) {
                &[SPAN][..]
            } else {
                &[]
            };
            batch.push(MARK, spans, kind);
        }
        let answer = answer.map(|values| LapsResolved {
            troubles: vec![0; values.len()],
            tallies: values.iter().copied().map(tally).collect(),
        });
        batch.book(answer.as_ref(), &mut account);
        batch
            .done
            .iter()
            .map(|lap| (lap.value, lap.quality.gap))
            .collect()
    }

    #[test]
    fn what_was_collected_early_goes_to_the_first_lap_if_that_is_wanted() {
        use Kind::*;
        assert_eq!(
            booked(&[Aside, Wanted(None), Wanted(None)], Some(&[1, 2])),
            [(1001, None), (2, None)]
        );
        assert_eq!(booked(&[Unwanted, Wanted(None)], Some(&[1])), [(1, None)]);
    }

    #[test]
    fn a_lap_that_gets_no_answer_has_a_gap() {
        let laps = [Kind::Unwanted, Kind::Wanted(None), Kind::Wanted(None)];
        assert_eq!(booked(&laps, None), [(0, Some(Gap::BrokerLost)); 2]);
        assert_eq!(
            booked(&laps, Some(&[7])),
            [(7, None), (0, Some(Gap::Implausible))]
        );
    }
}
