//! The one form that both of the wire's requests for counts take here, and its answer.

use serde::{Deserialize, Serialize};
use vpapi_protocol::{Lap, LapsResolved, Mark, Resolve, ResolveLaps, Resolved, Span, Tally};

/// Asks what was counted in each of some regions. A read is a batch of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The guest's times: when it had the previous reply, and when it began to send this.
    pub(crate) received: u64,
    pub(crate) sent: u64,
    /// No later request will name a time before the last mark.
    pub(crate) complete: bool,
    /// All that were made since the previous request, oldest first.
    pub(crate) marks: Vec<Mark>,
    pub(crate) spans: Vec<Span>,
    pub(crate) regions: Vec<Region>,
    /// As in [`Describe`](vpapi_protocol::Describe).
    pub marks_interrupt: bool,
}

/// A region has the batch's marks and spans from the previous region's up to these indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Region {
    pub marks: usize,
    pub spans: usize,
    /// It gets tallies.
    pub wanted: bool,
}

impl Batch {
    /// Whether some of its marks have no address, and must be looked for among all exits.
    pub fn has_marks_without_address(&self) -> bool {
        self.marks.iter().any(|mark| mark.nudged)
    }

    /// How many regions the answer has tallies for.
    pub fn wanted_regions(&self) -> usize {
        self.regions.iter().filter(|region| region.wanted).count()
    }
}

impl From<&Resolve> for Batch {
    fn from(request: &Resolve) -> Self {
        let (marks, spans) = (request.marks.to_vec(), request.spans.to_vec());
        let region = Region {
            marks: marks.len(),
            spans: spans.len(),
            wanted: true,
        };
        Self {
            received: request.received,
            sent: request.sent,
            complete: request.complete,
            marks,
            spans,
            regions: vec![region],
            marks_interrupt: false,
        }
    }
}

impl From<&ResolveLaps> for Batch {
    fn from(request: &ResolveLaps) -> Self {
        let mut region = Region::default();
        let regions = request.laps.iter().map(|lap| {
            region.marks += usize::from(lap.mark != Lap::NO_MARK);
            region.spans = request
                .spans
                .len()
                .min(region.spans + usize::from(lap.spans));
            Region {
                wanted: lap.spans > 0,
                ..region
            }
        });
        let (regions, spans) = (regions.collect(), request.spans.to_vec());
        let marks = request.laps.iter().map(|lap| lap.mark);
        let marks = marks.filter(|&mark| mark != Lap::NO_MARK).collect();
        Self {
            received: request.received,
            sent: request.sent,
            complete: request.complete,
            marks,
            spans,
            regions,
            marks_interrupt: false,
        }
    }
}

/// What was counted in a batch's wanted regions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// For each region, bits from [`vpapi_protocol::trouble`].
    pub troubles: Vec<u32>,
    /// For each region, one for each of the session's counters.
    pub tallies: Vec<Tally>,
    /// How many marks were found by their addresses.
    pub marks_found: usize,
    /// For about this long from now, the timelines keep the present in full detail.
    pub detail_ns: u64,
}

impl From<Answer> for Resolved {
    fn from(answer: Answer) -> Self {
        Self {
            tallies: answer.tallies.into_iter().collect(),
            trouble: answer.troubles.into_iter().fold(0, |all, bits| all | bits),
            marks_found: answer.marks_found.try_into().unwrap_or(u8::MAX),
            detail_ms: (answer.detail_ns / 1_000_000)
                .try_into()
                .unwrap_or(u32::MAX),
        }
    }
}

impl From<Answer> for LapsResolved {
    fn from(
        Answer {
            troubles, tallies, ..
        }: Answer,
    ) -> Self {
        Self { troubles, tallies }
    }
}
