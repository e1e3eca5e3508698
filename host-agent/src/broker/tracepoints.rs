//! KVM's entry and exit tracepoints: their ids, and how to read an exit's record.

use std::{fs, io};

const TRACEFS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracepoints {
    pub entry: u64,
    pub exit: u64,
    /// Offsets in an exit's record: of the guest's address, and of two 32-bit fields that
    /// together give the reason.
    address: usize,
    reason: [usize; 2],
}

/// The fields that give an exit's address and reason, and the reasons that a mark can have.
#[cfg(target_arch = "aarch64")]
const EXIT: (&str, [&str; 2], &[[u32; 2]]) = (
    "vcpu_pc",
    ["ret", "esr_ec"],
    &[
        [2, 0x18], // a trap, of a system register
    ],
);
#[cfg(target_arch = "x86_64")]
const EXIT: (&str, [&str; 2], &[[u32; 2]]) = (
    "guest_rip",
    ["isa", "exit_reason"],
    &[
        [1, 10],   // VMX, CPUID
        [2, 0x72], // SVM, CPUID
    ],
);

impl Tracepoints {
    /// Reads them from tracefs.
    pub fn find() -> io::Result<Self> {
        let read = |name: &str| {
            let from = |root: &str| fs::read_to_string(format!("{root}/events/kvm/{name}/format"));
            from(TRACEFS[0]).or_else(|error| from(TRACEFS[1]).or(Err(error)))
        };
        Self::parse(&read("kvm_entry")?, &read("kvm_exit")?)
            .ok_or(io::Error::other("kvm_exit has an unknown format"))
    }

    fn parse(entry: &str, exit: &str) -> Option<Self> {
        let id = |format: &str| {
            format
                .lines()
                .find_map(|line| line.strip_prefix("ID: ")?.parse().ok())
        };
        let offset = |name: &str| {
            let (_, rest) = exit.split_once(&format!(" {name};\toffset:"))?;
            rest.split_once(';')?.0.parse().ok()
        };
        Some(Self {
            entry: id(entry)?,
            exit: id(exit)?,
            address: offset(EXIT.0)?,
            reason: [offset(EXIT.1[0])?, offset(EXIT.1[1])?],
        })
    }

    /// The guest's address, if the exit is of the kind that a mark causes.
    pub fn mark_address(&self, record: &[u8]) -> Option<u64> {
        let field = |offset: usize| {
            record
                .get(offset..)?
                .first_chunk()
                .copied()
                .map(u32::from_ne_bytes)
        };
        // VMX keeps flags above the reason, such as that for a bus lock.
        let reason = [field(self.reason[0])?, field(self.reason[1])? & 0xffff];
        EXIT.2.contains(&reason).then(|| {
            record
                .get(self.address..)?
                .first_chunk()
                .copied()
                .map(u64::from_ne_bytes)
        })?
    }
}

#[test]
fn a_mark_is_known_by_its_reason_whatever_the_flags() {
    let (address, [kind, reason], marks) = EXIT;
    let exit = format!(
        "ID: 9\n\tfield:u32 {reason};\toffset:8;\n\tfield:u32 {kind};\toffset:12;\n\tfield:u64 {address};\toffset:16;\n"
    );
    let tracepoints = Tracepoints::parse("name: kvm_entry\nID: 8\n", &exit).unwrap();
    let address_of = |reason: u32| {
        let fields = [0, 0, reason, marks[0][0], 0x4000, 0];
        tracepoints.mark_address(&fields.map(u32::to_le_bytes).concat())
    };
    let reason = marks[0][1];
    assert_eq!((tracepoints.entry, tracepoints.exit), (8, 9));
    assert_eq!(address_of(reason), Some(0x4000));
    assert_eq!(address_of(reason | 1 << 26), Some(0x4000));
    assert_eq!(address_of(reason + 1), None);
}
