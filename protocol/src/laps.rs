//! Counts for many intervals in one round trip. A lap is the interval between two marks.

use serde::{Deserialize, Serialize};

use crate::codec::tag;
use crate::limits::{MAX_LAPS, MAX_SPANS};
use crate::{List, Mark, Span, Tally};

/// A mark, and the interval since the previous mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lap {
    /// From this lap on, it is the latest mark with its tag.
    pub mark: Mark,
    /// How many of the request's spans are the lap's. With none, it gets no tallies.
    pub spans: u16,
}

impl Lap {
    /// For a lap that ends in no mark. An agent that does not know this value takes it for a mark
    /// that it cannot find, which only costs it time.
    pub const NO_MARK: Mark = Mark {
        tag: u8::MAX,
        nudged: false,
        cpu: None,
        before: u64::MAX,
        after: u64::MAX,
    };
}

/// Asks what was counted in each of some laps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolveLaps {
    /// When the guest had the previous reply.
    pub received: u64,
    /// When the guest began to send this.
    pub sent: u64,
    /// One for each mark made since the previous request, oldest first.
    pub laps: List<Lap, MAX_LAPS>,
    /// Those of the first lap, then those of the next.
    pub spans: List<Span, MAX_SPANS>,
    /// No later request will name a time before this request's last mark.
    pub complete: bool,
}

/// The answer to [`ResolveLaps`], for each lap that has spans.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LapsResolved {
    /// Each lap's bits from [`trouble`](crate::trouble).
    pub troubles: Vec<u32>,
    /// Each lap's tallies, one for each of the layout's counters.
    pub tallies: Vec<Tally>,
}
tag!(ResolveLaps = 32 => LapsResolved, needs COUNTING);
