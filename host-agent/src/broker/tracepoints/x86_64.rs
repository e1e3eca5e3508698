//! On x86, `kvm_cpuid` shows a mark's token.

use vpapi_attribution::Record;
use vpapi_protocol::Token;

use crate::broker::hits::{Hits, field};
use crate::broker::probe::{Detail, Wanted};
use crate::tracefs::Format;

/// The exits that can lie at a guest's context switch. CPUID, nested page faults and port IO are
/// left out, on SVM and on VMX. Where a number is of the other kind, it is no exit or an access to
/// a control register. The kernel tries the terms in order.
const AT_SWITCHES: &str = "exit_reason != 0x72 && exit_reason != 10 && exit_reason != 0x400 && \
    exit_reason != 48 && exit_reason != 49 && exit_reason != 0x7b && exit_reason != 30";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Marks {
    tracepoint: u64,
    /// The offset of the guest's `ecx` in a record.
    token: usize,
}

impl Marks {
    pub const TRACEPOINT: &str = "kvm/kvm_cpuid";

    pub fn parse(format: &Format) -> Option<Self> {
        Some(Self {
            tracepoint: format.id()?,
            token: format.offset("index")?,
        })
    }

    fn recorded(self) -> Hits {
        Hits {
            tracepoint: self.tracepoint,
            filter: format!("index >= {} && function == 0", Token::FIRST_RECORDED.0),
        }
    }

    /// What it takes to see marks, beside all exits.
    pub fn beside_exits(self) -> Vec<Hits> {
        vec![self.recorded()]
    }

    /// The hits that stand for the `wanted` exits. `exit` is the id of `kvm_exit`.
    pub fn in_place_of_exits(self, exit: u64, wanted: &Wanted) -> Vec<Hits> {
        let mut hits = vec![self.recorded()];
        if wanted.detail == Detail::Switches {
            hits.push(Hits {
                tracepoint: exit,
                filter: AT_SWITCHES.into(),
            });
        }
        hits
    }

    /// The record of a hit of `tracepoint`, which is `kvm_exit` or one of the above.
    #[inline]
    pub fn record(self, tracepoint: u64, time: u64, raw: &[u8]) -> Record<'static> {
        if tracepoint == self.tracepoint
            && let Some(token) = field(raw, self.token)
        {
            let token = Token(u32::from_ne_bytes(token));
            return Record::Token { time, token };
        }
        Record::Exit { time, mark: None }
    }
}

#[test]
fn a_mark_is_known_by_its_token() {
    let format = "ID: 9\n\tfield:unsigned int function;\toffset:8;\n\tfield:unsigned int index;\toffset:12;\n";
    let marks = Marks::parse(&Format(format.into())).unwrap();
    let raw = [16, 0, 0, 0, 0xc000_1234].map(u32::to_le_bytes).concat();
    let time = 5;
    let token = Token(0xc000_1234);
    assert_eq!(marks.record(9, time, &raw), Record::Token { time, token });
    assert_eq!(
        marks.record(8, time, &raw),
        Record::Exit { time, mark: None }
    );
}
