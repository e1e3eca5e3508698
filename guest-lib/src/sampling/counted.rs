//! Counted samples: this kernel takes them, and the broker says what each thread has counted
//! since its previous one. No address leaves the host.

use std::collections::HashMap;

use vpapi_protocol::trouble;

use super::intervals::{Interval, Intervals};
use super::output::Output;
use super::{EventTotal, Flaw, Sample, Settings, Summary, synthetic};
use crate::broker::{SpanCounter, SpanCounts};
use crate::{Domain, Result};

/// A sample with its record.
type Taken = (Sample, Vec<u8>);

pub(super) struct Counted {
    pub intervals: Intervals<Taken>,
    events: Vec<String>,
    domain: Domain,
    /// `None` while stopped, and after a failure.
    counter: Option<SpanCounter>,
    /// What threads have counted since their latest samples.
    pending: HashMap<u32, Pending>,
    /// The sums over all samples, which a record holds: their nanoseconds, then each event.
    totals: Vec<u64>,
    /// The time of the latest sample.
    latest: u64,
}

#[derive(Default)]
struct Pending {
    ns: u64,
    counts: Vec<u64>,
    incomplete: bool,
}

impl Counted {
    /// Fails if the host would not count these events.
    pub fn new(settings: &Settings) -> Result<Self> {
        SpanCounter::open(&settings.counted, settings.domain)?;
        Ok(Self {
            intervals: Intervals::new(),
            events: settings.counted.clone(),
            domain: settings.domain,
            counter: None,
            pending: HashMap::new(),
            totals: vec![0; 1 + settings.counted.len()],
            latest: 0,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        self.counter = Some(SpanCounter::open(&self.events, self.domain)?);
        Ok(())
    }

    pub fn stop(&mut self) {
        (self.counter, self.intervals) = (None, Intervals::new());
        self.pending.clear();
    }

    /// Hands over the samples up to `until`. Every record before that must have been noted.
    pub fn collect(&mut self, until: u64, output: &mut Output) {
        let intervals = self.intervals.take(until);
        let laps = intervals.iter().map(|interval| &interval.spans[..]);
        let laps: Vec<_> = laps.filter(|spans| !spans.is_empty()).collect();
        let answers = (self.counter.as_mut()).and_then(|counter| counter.count(&laps).ok());
        if answers.is_none() {
            output.summary.flaws.insert(Flaw::BrokerLost);
            self.counter = None;
            self.counter = SpanCounter::open(&self.events, self.domain).ok();
        }
        let mut answers = answers.into_iter().flatten();
        (output.summary.counted).resize(self.events.len(), EventTotal::default());
        for Interval {
            thread,
            spans,
            ns,
            incomplete,
            sample,
        } in intervals
        {
            let mut pending = self.pending.remove(&thread).unwrap_or_default();
            pending.counts.resize(self.events.len(), 0);
            pending.ns += ns;
            pending.incomplete |= incomplete;
            if !spans.is_empty() {
                match answers.next() {
                    Some(answer) => pending.add(&answer, &mut output.summary),
                    None => pending.incomplete = true,
                }
            }
            match sample {
                Some(taken) => self.hand_over(taken, pending, output),
                None => drop(self.pending.insert(thread, pending)),
            }
        }
    }

    /// Part of a count would distort the ratios of events, so such a sample gets none.
    fn hand_over(&mut self, (mut sample, bytes): Taken, pending: Pending, output: &mut Output) {
        if pending.incomplete {
            output.summary.uncounted += 1;
        } else {
            (sample.period, sample.counts) = (pending.ns, pending.counts);
        }
        let added = [&sample.period].into_iter().chain(&sample.counts);
        for (total, &count) in self.totals.iter_mut().zip(added) {
            *total = total.wrapping_add(count);
        }
        // Readers sort by time and subtract. A sample that was still being written in the round
        // before must not come ahead of the smaller sums.
        self.latest = self.latest.max(sample.origin.time);
        output.sample(
            &sample,
            &synthetic::with_group(&bytes, self.latest, &self.totals),
        );
    }
}

impl Pending {
    fn add(&mut self, answer: &SpanCounts, summary: &mut Summary) {
        let flaw = match answer.trouble {
            0 => answer.displaced.then_some(Flaw::Displaced),
            bits if bits & trouble::CLOCK_STEPPED != 0 => Some(Flaw::ClockStepped),
            _ => Some(Flaw::Unplaced),
        };
        if let Some(flaw) = flaw {
            summary.flaws.insert(flaw);
            self.incomplete = true;
            return;
        }
        let sums = self.counts.iter_mut().zip(&mut summary.counted);
        for ((own, total), &(count, margin)) in sums.zip(&answer.events) {
            *own = own.saturating_add(count);
            total.count = total.count.saturating_add(count);
            total.margin = total.margin.saturating_add(margin);
        }
    }
}
