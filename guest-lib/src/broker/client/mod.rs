//! The guest's side of attribution. Marks, switches and replies go in, and requests and readings
//! come out. It makes no system call, and allocates only to start and to store finished regions.
//!
//! Marks divide the measured code's time into intervals. Each is queued with its spans, until one
//! request carries the queue. A read is a queue of one interval.

mod queue;
#[cfg(test)]
mod replay;
#[cfg(test)]
mod simulation;
mod spans;
mod totals;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use vpapi_protocol::trace::GUEST_TAG;
use vpapi_protocol::{Edge, Mark, Message, Span, Tally};

pub(super) use self::queue::{End, Queue, Request};
use self::spans::Spans;
pub(super) use self::spans::Switch;
use self::totals::Totals;
pub(super) use self::totals::{OtherTasks, SharedCpu};
use crate::{Gap, Reading, Result, Source};

/// Something that the guest saw or did. Times are the guest's, and `ring` numbers its switch rings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Input<'a> {
    /// The counts start from zero.
    Reset {
        counters: usize,
        multiplex: bool,
    },
    /// What the `rings` recorded before `time` does not count.
    Restart {
        rings: usize,
        time: u64,
    },
    Mark(Mark, Role),
    Switch {
        ring: usize,
        switch: Switch,
    },
    /// A ring may have dropped records before `time`.
    Lost {
        ring: usize,
        time: u64,
    },
    /// Where the code is that a ring has had no record of, if it is running.
    Running {
        ring: usize,
        cpu: Option<u32>,
    },
    /// The switches up to the measured thread's last mark are in, and its span ends there.
    CutAtMark,
    /// Ends the span of code that goes on running. If it is `ongoing`, the host cuts it at an
    /// earlier exit instead of at `time`, which adds nothing to the bounds.
    Cut {
        ring: usize,
        time: u64,
        ongoing: bool,
    },
    /// The spans since the previous interval make up one more.
    Interval(End, Option<SharedCpu>),
    /// These spans are on their way to the agent. Only a trace needs them.
    Sent(Cow<'a, [Span]>),
    /// The agent has answered [`Queue::marks_request`].
    MarksAnswered,
    /// It has answered [`Queue::request`]: each interval's bits of trouble, and its tallies.
    Answered(Cow<'a, [u32]>, Cow<'a, [Tally]>),
    /// Its session has ended, so nothing that is queued can be counted.
    Disconnected,
    /// The kernel has counted switches that have no record, so no queued span can be believed.
    Contradicted,
    /// The thread has no switch records, so its open span is taken to lie on this CPU.
    AssumeCpu(u32),
    /// As in [`MaxRates`](vpapi_protocol::MaxRates).
    MaxRates(Cow<'a, [Option<u64>]>),
}

impl Message for Input<'_> {
    const TAG: u16 = GUEST_TAG;
}

/// Why a mark was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    /// The measured thread's count begins at it.
    Begin,
    /// The measured thread's interval ends at it, and the next begins.
    End,
    /// It only aligns the clocks, or shows which vCPU is behind a CPU.
    Align,
}

#[derive(Default)]
pub(super) struct Client {
    pub queue: Queue,
    /// For each finished region, one for each counter.
    pub finished: Vec<Reading>,
    /// One for each ring. A thread that has no ring has one too, which sees only its marks.
    spans: Vec<Spans>,
    totals: Totals,
}

impl Client {
    #[inline(always)]
    pub fn apply(&mut self, input: &Input) {
        let mut span = None;
        match *input {
            Input::Reset {
                counters,
                multiplex,
            } => {
                self.totals.reset(counters, multiplex);
                self.queue.counters = counters;
            }
            Input::Restart { rings, time } => {
                self.spans.clear();
                self.spans.resize(rings.max(1), Spans::since(time));
            }
            Input::Mark(mark, role) => {
                self.queue.push_mark(mark);
                match role {
                    Role::Begin => self.spans[0] = Spans::from_mark(mark),
                    Role::End => self.spans[0].end_at(mark),
                    Role::Align => {}
                }
            }
            Input::Switch { ring, switch } => span = self.spans[ring].switch(switch),
            Input::Lost { ring, time } => {
                self.spans[ring].lose(time);
                self.queue.lost = true;
            }
            Input::Running { ring, cpu } => self.spans[ring].learn(cpu),
            Input::CutAtMark => span = self.spans[0].cut_at_mark(),
            Input::Cut {
                ring,
                time,
                ongoing,
            } => {
                self.queue.lost |= self.is_unknown(ring) && !ongoing;
                span = match ongoing {
                    true => self.spans[ring].cut(Edge::Ongoing(time), Edge::Carried),
                    false => self.spans[ring].cut(Edge::Time(time), Edge::Time(time)),
                };
            }
            Input::Interval(end, shared) => self.queue.end_interval(end, shared),
            Input::Sent(_) => {}
            Input::MarksAnswered => self.queue.forget_sent_marks(),
            Input::Answered(ref troubles, ref tallies) => {
                self.add_answers(troubles, tallies, Gap::Implausible);
            }
            Input::Disconnected => {
                self.add_answers(&[], &[], Gap::BrokerLost);
                self.totals.lose(Gap::BrokerLost);
            }
            Input::Contradicted => self.queue.contradict(),
            Input::AssumeCpu(cpu) => self.spans[0].assume_cpu(cpu),
            Input::MaxRates(ref rates) => self.totals.max_rates = rates.to_vec(),
        }
        if let Some(span) = span {
            self.queue.push_span(span);
        }
    }

    /// Whether nothing has yet shown if the code of `ring` is running.
    #[inline]
    pub fn is_unknown(&self, ring: usize) -> bool {
        self.spans[ring].is_unknown()
    }

    /// Empty until the agent has been asked.
    pub fn max_rates(&self) -> &[Option<u64>] {
        &self.totals.max_rates
    }

    /// Each counter's count since the reset, as far as the agent has answered.
    pub fn report(&self, counts: &mut [Reading]) -> Result<()> {
        self.totals.report(counts)
    }

    /// Empties the queue into the totals. An interval that has no answer gets the gap `missing`.
    fn add_answers(&mut self, troubles: &[u32], tallies: &[Tally], missing: Gap) {
        let (counters, totals) = (self.queue.counters, &mut self.totals);
        let mut answers = troubles.iter().zip(tallies.chunks(counters.max(1)));
        for interval in self.queue.take_intervals() {
            match interval.asked.then(|| answers.next()) {
                Some(Some((&trouble, tallies))) => totals.add(tallies, trouble, interval.shared),
                Some(None) => totals.lose(missing),
                None => totals.lose(Gap::LostRecords),
            }
            if interval.lost {
                totals.lose(Gap::LostRecords);
            }
            if interval.is_contradicted {
                totals.disbelieve();
            }
            if interval.end == End::Finish {
                let first = self.finished.len();
                (self.finished).resize(first + counters, Reading::exact(0, Source::Broker));
                totals.report_or_gap(&mut self.finished[first..]);
            }
            if interval.end != End::Continue {
                totals.clear();
            }
        }
    }
}
