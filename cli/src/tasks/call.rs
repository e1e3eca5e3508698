//! The system call of a sleeping thread, from `/proc/PID/task/TID/syscall`.

/// Where a thread entered the kernel.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    /// `None` if it entered by a page fault or an interrupt.
    pub number: Option<i64>,
    pub arguments: Vec<u64>,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

impl Call {
    /// What the file holds for a thread that does not sleep.
    pub const RUNNING: &str = "running";

    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let number: i64 = words.next()?.parse().ok()?;
        let hexadecimal = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut values: Vec<_> = words.map(hexadecimal).collect::<Option<_>>()?;
        let instruction_pointer = values.pop()?;
        let stack_pointer = values.pop()?;
        Some(Self {
            number: (number >= 0).then_some(number),
            arguments: values,
            stack_pointer,
            instruction_pointer,
        })
    }
}

#[test]
fn a_fault_has_no_number_and_no_arguments() {
    let fault = Call::parse("-1 0x7ffc 0x4010\n").unwrap();
    assert_eq!((fault.number, fault.stack_pointer), (None, 0x7ffc));
    let call = Call::parse("0 0x3 0x10 0x1 0x0 0x0 0x0 0x7ffc 0x4010").unwrap();
    assert_eq!((call.arguments[0], call.instruction_pointer), (3, 0x4010));
    assert_eq!(Call::parse(Call::RUNNING), None);
}
