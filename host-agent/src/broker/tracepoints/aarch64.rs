//! On arm64, `kvm_exit` shows a mark's address.

use std::ops::Range;

use vpapi_attribution::Record;

use crate::broker::hits::{Hits, field};
use crate::broker::probe::{Detail, Wanted};
use crate::tracefs::Format;

/// The `ret` and the `esr_ec` of a mark's exit: a trap, of a system register.
const REASON: [u32; 2] = [2, 0x18];

/// Offsets in an exit's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Marks {
    address: usize,
    reason: [usize; 2],
}

impl Marks {
    pub const TRACEPOINT: &str = "kvm/kvm_exit";

    pub fn parse(format: &Format) -> Option<Self> {
        Some(Self {
            address: format.offset("vcpu_pc")?,
            reason: [format.offset("ret")?, format.offset("esr_ec")?],
        })
    }

    /// What it takes to see marks, beside all exits.
    pub fn beside_exits(self) -> Vec<Hits> {
        Vec::new()
    }

    /// The hits that stand for the `wanted` exits. `exit` is the id of `kvm_exit`.
    pub fn in_place_of_exits(self, exit: u64, wanted: &Wanted) -> Vec<Hits> {
        let Range { start, end } = wanted.marks;
        // The kernel tries the terms in order, and each adds to every exit.
        let filter = if wanted.detail == Detail::Switches {
            // Faults, device accesses and the traps of user code cannot lie at a context switch.
            let in_kernel = "vcpu_pc >= 0x8000000000000000 && esr_ec == 0x18";
            format!("(vcpu_pc >= {start} && (vcpu_pc < {end} || ({in_kernel}))) || (esr_ec < 0x18)")
        } else {
            format!("vcpu_pc >= {start} && vcpu_pc < {end}")
        };
        vec![Hits {
            tracepoint: exit,
            filter,
        }]
    }

    /// The record of a hit of `kvm_exit`.
    #[inline]
    pub fn record(self, _tracepoint: u64, time: u64, raw: &[u8]) -> Record<'static> {
        let reason = self
            .reason
            .map(|offset| field(raw, offset).map(u32::from_ne_bytes));
        let mut mark = None;
        if reason == REASON.map(Some) {
            mark = field(raw, self.address).map(u64::from_ne_bytes);
        }
        Record::Exit { time, mark }
    }
}
