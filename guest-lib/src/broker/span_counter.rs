//! Asks the agent what was counted in spans that the caller has found by itself.

use vpapi_counters::perf;
use vpapi_protocol::limits::{MAX_LAP_TALLIES, MAX_LAPS, MAX_SPANS};
use vpapi_protocol::{Lap, ResolveLaps, Span, Tally};

use super::connection::located;
use super::meter::{Formulas, plan};
use super::session::Session;
use crate::local::explain;
use crate::{Domain, Error, ErrorKind, Options, Result};

/// The host counts for as long as this lives.
pub(crate) struct SpanCounter {
    session: Session,
    counters: usize,
    formulas: Formulas,
}

/// What was counted in one lap: a few spans that are summed.
pub(crate) struct SpanCounts {
    /// For each event, its count and the most by which that can be off.
    pub events: Vec<(u64, u64)>,
    /// Bits from [`vpapi_protocol::trouble`].
    pub trouble: u32,
    /// A counter was off the PMU for part of it.
    pub displaced: bool,
}

impl SpanCounter {
    /// The most spans in one lap.
    pub const MAX_SPANS: usize = MAX_SPANS;

    pub fn open(events: &[String], domain: Domain) -> Result<Self> {
        perf::align_clock().map_err(|error| explain("context switches", false, 2, &error))?;
        let names: Vec<_> = events.iter().map(String::as_str).collect();
        let options = Options {
            domain,
            ..Options::default()
        };
        let (mut session, counters, formulas) = plan(&names, &options)?;
        session.open(true).map_err(located)?;
        session.synchronise([], true).map_err(located)?;
        Ok(Self {
            session,
            counters: counters.len(),
            formulas,
        })
    }

    /// The counts of each lap, none of which may be empty.
    pub fn count(&mut self, mut laps: &[&[Span]]) -> Result<Vec<SpanCounts>> {
        // With the previous call's mark, this one brackets the spans.
        let cpus = laps.iter().copied().flatten().map(|span| span.cpu);
        self.session.synchronise(cpus, false)?;
        let mark = Lap::NO_MARK;
        let most = MAX_LAPS.min(MAX_LAP_TALLIES / self.counters.max(1));
        let mut counts = Vec::with_capacity(laps.len());
        loop {
            let mut request = ResolveLaps::default();
            while let [spans, rest @ ..] = laps
                && request.laps.len() < most
                && request.spans.try_extend_from_slice(spans).is_ok()
            {
                let spans = u16::try_from(spans.len()).unwrap_or_default();
                let _ = request.laps.try_push(Lap { mark, spans });
                laps = rest;
            }
            let asked = request.laps.len();
            if asked == 0 {
                let _ = request.laps.try_push(Lap { mark, spans: 0 });
            }
            request.complete = laps.is_empty();
            let reply = self.session.resolve_laps(&mut request)?;
            if (reply.troubles.len(), reply.tallies.len()) != (asked, asked * self.counters)
                || (asked == 0 && !laps.is_empty())
            {
                let cause = "the broker's answer does not match the request";
                return Err(Error::new(ErrorKind::Broker, cause));
            }
            let answers = (reply.troubles.iter()).zip(reply.tallies.chunks(self.counters.max(1)));
            counts.extend(answers.map(|(&trouble, tallies)| {
                let event = |terms: &Vec<_>| evaluate(terms, tallies);
                SpanCounts {
                    events: self.formulas.iter().map(event).collect(),
                    trouble,
                    displaced: tallies.iter().any(|tally| tally.missed_ns > 0),
                }
            }));
            if laps.is_empty() {
                return Ok(counts);
            }
        }
    }
}

fn evaluate(terms: &[(i64, usize)], tallies: &[Tally]) -> (u64, u64) {
    let (mut count, mut margin) = (0_i128, 0_u64);
    for &(weight, counter) in terms {
        let tally = tallies[counter];
        count = count.saturating_add(i128::from(weight) * i128::from(tally.value));
        let off = (tally.below.max(tally.above)).saturating_mul(weight.unsigned_abs());
        margin = margin.saturating_add(off);
    }
    (count.try_into().unwrap_or(0), margin)
}
