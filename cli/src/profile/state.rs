//! What a thread does while it is not in user mode. A profile of real time has this as the innermost
//! frame of a sample.

use std::fmt;

use syscalls::Sysno;

use crate::record::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Kernel(Entry),
    Blocked(Entry),
    /// By a signal, or by a debugger.
    Stopped,
    WaitingForCpu,
    /// It has been forked a moment ago, and has not called `exec`.
    Starting,
    NotSeen,
}

/// How a thread entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// With the system call's number on this machine.
    Call(i64),
    PageFault,
    Unknown,
}

const WAITING: &str = "[waiting for a CPU]";
const STOPPED: &str = "[stopped]";
const STARTING: &str = "[starting a process]";
const NOT_SEEN: &str = "[not seen]";

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, entry) = match *self {
            Self::Kernel(entry) => ("kernel", entry),
            Self::Blocked(entry) => ("blocked", entry),
            Self::Stopped => return f.write_str(STOPPED),
            Self::WaitingForCpu => return f.write_str(WAITING),
            Self::Starting => return f.write_str(STARTING),
            Self::NotSeen => return f.write_str(NOT_SEEN),
        };
        match entry {
            Entry::Call(number) => match usize::try_from(number).ok().and_then(Sysno::new) {
                Some(call) => write!(f, "[{state}: {call}]"),
                None => write!(f, "[{state}: system call {number}]"),
            },
            Entry::PageFault => write!(f, "[{state}: page fault]"),
            Entry::Unknown => write!(f, "[{state}]"),
        }
    }
}

/// The kind of time of a frame that names a state.
pub fn kind_of(frame: &str) -> Option<Kind> {
    match frame {
        "[kernel: sched_yield]" => Some(Kind::Spinning),
        WAITING => Some(Kind::WaitingForCpu),
        STOPPED => Some(Kind::Blocked),
        STARTING | NOT_SEEN => Some(Kind::NotSeen),
        _ if frame.starts_with("[kernel") => Some(Kind::Kernel),
        _ if frame.starts_with("[blocked") => Some(Kind::Blocked),
        _ => None,
    }
}

/// The frame that stands for these functions of the kernel, of which the outermost comes first.
pub fn of_kernel_functions<'a>(mut functions: impl Iterator<Item = &'a str>) -> String {
    /// How the names of the functions begin through which every call or exception passes.
    const ENTRIES: [&str; 8] = [
        "entry_",
        "asm_",
        "do_syscall",
        "x64_sys_call",
        "el0",
        "do_el0",
        "invoke_syscall",
        "[",
    ];
    /// A call's own function often jumps to another, and is then missing from the chain.
    const PREFIXES: [&str; 6] = [
        "__x64_sys_",
        "__arm64_sys_",
        "__do_sys_",
        "ksys_",
        "do_sys_",
        "do_",
    ];

    let is_entry = |function: &&str| ENTRIES.iter().any(|entry| function.starts_with(entry));
    match functions.find(|function| !is_entry(function) || function.ends_with("page_fault")) {
        None => State::Kernel(Entry::Unknown).to_string(),
        Some("asm_exc_page_fault" | "exc_page_fault" | "do_mem_abort") => {
            State::Kernel(Entry::PageFault).to_string()
        }
        Some(function) => {
            let call = PREFIXES
                .iter()
                .find_map(|prefix| function.strip_prefix(prefix));
            format!("[kernel: {}]", call.unwrap_or(function))
        }
    }
}

#[test]
fn a_call_has_one_name_with_the_kernels_functions_and_without() {
    let frame = State::Kernel(Entry::Call(libc::SYS_read)).to_string();
    let functions = ["do_syscall_64", "ksys_read", "asm_exc_page_fault"];
    assert_eq!(of_kernel_functions(functions.into_iter()), frame);
    assert_eq!(
        (&*frame, kind_of(&frame)),
        ("[kernel: read]", Some(Kind::Kernel))
    );
}
