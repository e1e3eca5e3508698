//! Divides each thread's time on the CPUs at its samples. No IO.

use std::collections::BTreeMap;

use vpapi_protocol::{Edge, Span};

use super::Origin;
use crate::broker::SpanCounter;

/// What happened to a thread. `T` is a sample.
pub(super) enum Step<T> {
    Entered,
    Left,
    Sampled(T),
    /// Records of any thread may be missing here.
    Lost,
}

/// A thread's spans up to a sample, or up to the latest record.
pub(super) struct Interval<T> {
    pub thread: u32,
    pub spans: Vec<Span>,
    /// Their length by the guest's clock.
    pub ns: u64,
    /// Part of the time since the thread's previous sample is not known.
    pub incomplete: bool,
    pub sample: Option<T>,
}

#[derive(Default)]
struct Thread {
    /// The CPU that it has, and since when.
    running: Option<(u32, u64)>,
    spans: Vec<Span>,
    ns: u64,
    incomplete: bool,
}

pub(super) struct Intervals<T> {
    steps: Vec<(Origin, Step<T>)>,
    threads: BTreeMap<u32, Thread>,
    /// The end of the previous [`Intervals::take`].
    taken: u64,
}

impl Thread {
    fn end_span(&mut self, time: u64, edge: fn(u64) -> Edge) -> Option<u32> {
        let (cpu, since) = self.running.take()?;
        let (from, to) = (Edge::Switch(since), edge(time));
        self.spans.push(Span { cpu, from, to });
        self.ns += time.saturating_sub(since);
        Some(cpu)
    }

    fn interval<T>(&mut self, thread: u32, sample: Option<T>) -> Interval<T> {
        Interval {
            thread,
            spans: std::mem::take(&mut self.spans),
            ns: std::mem::take(&mut self.ns),
            incomplete: std::mem::take(&mut self.incomplete),
            sample,
        }
    }
}

impl<T> Intervals<T> {
    pub fn new() -> Self {
        Self {
            steps: Vec::new(),
            threads: BTreeMap::new(),
            taken: 0,
        }
    }

    /// Steps may come in any order.
    pub fn note(&mut self, origin: Origin, step: Step<T>) {
        self.steps.push((origin, step));
    }

    /// The intervals up to `until`, in the order of their samples.
    /// Every step before `until` must have been noted.
    pub fn take(&mut self, until: u64) -> Vec<Interval<T>> {
        self.steps.sort_by_key(|(origin, _)| origin.time);
        let due = (self.steps).partition_point(|(origin, _)| origin.time <= until);
        let mut intervals = Vec::with_capacity(due);
        for (origin, step) in self.steps.drain(..due) {
            let (thread, time) = (self.threads.entry(origin.thread).or_default(), origin.time);
            let here = origin.cpu.map(|cpu| (cpu, time));
            match step {
                Step::Entered => {
                    // An `exec` is noted as an entry, also of a thread that is running.
                    let elsewhere = thread.running.take_if(|own| Some(own.0) != origin.cpu);
                    thread.incomplete |= elsewhere.is_some();
                    thread.running = thread.running.or(here);
                }
                Step::Left => drop(thread.end_span(time, Edge::Time)),
                Step::Sampled(sample) => {
                    // The timer's interrupt is an exit, like one that causes a switch.
                    thread.incomplete |= thread.end_span(time, Edge::Switch) != origin.cpu;
                    thread.running = here;
                    intervals.push(thread.interval(origin.thread, Some(sample)));
                }
                Step::Lost => {
                    for thread in self.threads.values_mut() {
                        (thread.running, thread.incomplete) = (None, true);
                    }
                    continue;
                }
            }
            if thread.spans.len() + 1 >= SpanCounter::MAX_SPANS {
                intervals.push(thread.interval(origin.thread, None));
            }
        }
        let previous = std::mem::replace(&mut self.taken, until);
        self.threads.retain(|&id, thread| {
            // The host forgets its past, so a span cannot wait long for its sample.
            if thread.running.is_some_and(|(_, since)| since < previous) {
                thread.running = thread.end_span(until, Edge::Switch).map(|cpu| (cpu, until));
            }
            if !thread.spans.is_empty() || thread.incomplete {
                intervals.push(thread.interval(id, None));
            }
            thread.running.is_some()
        });
        intervals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Summary = (u32, Vec<u32>, u64, bool, Option<char>);

    fn take(
        all: &mut Intervals<char>,
        steps: Vec<(u32, u32, u64, Step<char>)>,
        until: u64,
    ) -> Vec<Summary> {
        for (thread, cpu, time, step) in steps {
            let origin = Origin {
                process: 1,
                thread,
                time,
                cpu: Some(cpu),
            };
            all.note(origin, step);
        }
        let intervals = all.take(until);
        let summary = |own: Interval<char>| {
            let cpus = own.spans.iter().map(|span| span.cpu).collect();
            (own.thread, cpus, own.ns, own.incomplete, own.sample)
        };
        intervals.into_iter().map(summary).collect()
    }

    #[test]
    fn a_sample_gets_its_own_threads_time_on_every_cpu() {
        let mut all = Intervals::new();
        let steps = vec![
            (7, 0, 10, Step::Entered),
            (7, 0, 30, Step::Left),
            (8, 0, 30, Step::Entered),
            (8, 0, 45, Step::Left),
            (8, 0, 120, Step::Entered),
            (7, 1, 50, Step::Entered),
            (7, 1, 90, Step::Sampled('a')),
        ];
        let first = vec![
            (7, vec![0, 1], 60, false, Some('a')),
            (8, vec![0], 15, false, None),
        ];
        assert_eq!(take(&mut all, steps, 100), first);
        // Thread 7 gets no sample for a whole round, so its span is cut.
        assert_eq!(
            take(&mut all, vec![], 200),
            [(7, vec![1], 110, false, None)]
        );
    }

    #[test]
    fn a_sample_after_missing_records_is_incomplete() {
        let steps = vec![
            (7, 0, 10, Step::Sampled('a')),
            (7, 0, 20, Step::Sampled('b')),
            (0, 0, 25, Step::Lost),
            (7, 0, 30, Step::Sampled('c')),
        ];
        let intervals = take(&mut Intervals::new(), steps, 100);
        let samples = intervals.iter().filter_map(|own| Some((own.4?, own.3)));
        assert!(samples.eq([('a', true), ('b', false), ('c', true)]));
    }
}
