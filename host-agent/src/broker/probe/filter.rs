//! Samples only the exits that matter, on a vCPU that exits too often to sample them all.
//!
//! One `kvm_exit` event joins the group, and the kernel filters its hits. An exit that it skips
//! costs a tenth of one that is recorded in full, and one that it samples costs half.

use std::ops::Range;

use super::ring::Ring;

/// The exits that a session cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Those of marks.
    Marks,
    /// Also those that can lie at a guest's context switch: interrupts, halts and timers.
    Switches,
    /// All of them, and the entries.
    All,
}

/// What a VM's sessions need together.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub detail: Detail,
    /// Their mark instructions lie at these addresses.
    pub marks: Range<u64>,
}

pub struct Filter {
    pub ring: Ring,
    pub passes: Wanted,
    /// The id that attribution knows its group by.
    pub group: u64,
    /// The time off the PMU as of the latest sample, and as of the latest read. The first is that
    /// of the ring's event and the second that of the leader, so they can differ.
    pub off_pmu_ns: [u64; 2],
}
