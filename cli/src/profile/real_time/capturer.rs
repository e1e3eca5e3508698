//! Captures a thread in whichever way it can be: from `/proc`, with perf or with ptrace.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::capture::Capture;
use super::threads::Thread;
use super::timer::Timers;
use super::tracee;
use crate::profile::state::{Entry, State};
use crate::profile::unwind::UserRegisters;
use crate::tasks::Call;

/// So much of a stack is copied.
const STACK_BYTES: u16 = 32 << 10;
/// For so long, a thread that has just woken is expected to sleep again.
const NEXT_SLEEP: Duration = Duration::from_micros(500);

pub struct Capturer {
    /// `None` where perf may not sample the kernel.
    timers: Option<Timers>,
    /// The latest thread that could not be looked into,
    refused_tid: i32,
    /// and how often in a row.
    refusals: u32,
    /// Why a thread could not be looked into.
    pub refusal: Option<String>,
}

impl Capturer {
    pub fn new(pid: i32) -> Self {
        Self {
            timers: Timers::if_allowed(pid, STACK_BYTES),
            refused_tid: 0,
            refusals: 0,
            refusal: None,
        }
    }

    /// `None` if the thread has changed its state since it was picked.
    pub fn capture(&mut self, thread: &Thread) -> Option<Capture> {
        let is_ready = thread.stat.state == 'R';
        let captured = if is_ready {
            self.running(thread)
        } else {
            sleeping(thread)
        };
        let mut capture = match captured {
            Ok(capture) => {
                if self.refused_tid == thread.tid {
                    self.refusals = 0;
                }
                capture?
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.note_refusal(thread);
                if is_ready {
                    State::NotSeen.into()
                } else {
                    State::Blocked(Entry::Unknown).into()
                }
            }
            Err(_) => return None,
        };
        if thread.waits_for_cpu {
            capture.state = Some(State::WaitingForCpu);
            capture.kernel.clear();
        }
        Some(capture)
    }

    /// The kernel also refuses a thread for a moment while it ends, or calls `exec`.
    fn note_refusal(&mut self, thread: &Thread) {
        const LASTING: u32 = 5;
        if self.refused_tid != thread.tid {
            self.refused_tid = thread.tid;
            self.refusals = 0;
        }
        self.refusals += 1;
        if self.refusals == LASTING {
            self.refusal.get_or_insert_with(|| refusal(thread));
        }
    }

    fn running(&mut self, thread: &Thread) -> io::Result<Option<Capture>> {
        if let Some(timers) = &mut self.timers {
            return timers.capture(thread);
        }
        // A traced process that calls `exec` does not get the privileges of a set-user-ID program.
        if thread.is_new && thread.stat.is_forked && thread.stat.threads == 1 {
            return Ok(Some(State::Starting.into()));
        }
        // A process that is ending has given up its memory, and can no longer be traced.
        if fs::read_link(thread.folder().join("exe"))
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            return Ok(Some(
                State::Kernel(Entry::Call(libc::SYS_exit_group)).into(),
            ));
        }
        let memory = File::open(thread.folder().join("mem"))?;
        tracee::look_at(thread, &memory, |registers, entry| Capture {
            state: entry.map(State::Kernel),
            kernel: Vec::new(),
            registers: Some(registers),
            stack: read_stack(&memory, registers),
        })
    }
}

fn sleeping(thread: &Thread) -> io::Result<Option<Capture>> {
    let folder = thread.folder();
    let read_call = || fs::read_to_string(folder.join("syscall"));
    // A short sleep is over by now, and to take the thread for running would hide all such sleeps.
    // A thread with short sleeps soon sleeps again, so that sleep is sampled instead.
    let start = Instant::now();
    let mut line = read_call()?;
    while line.starts_with(Call::RUNNING) && start.elapsed() < NEXT_SLEEP {
        std::thread::yield_now();
        line = read_call()?;
    }
    let Some(call) = Call::parse(&line) else {
        return Ok(None);
    };
    let memory = File::open(folder.join("mem"))?;
    let registers = UserRegisters::partial(call.instruction_pointer, call.stack_pointer);
    let mut stack = read_stack(&memory, registers);
    if read_call()? != line {
        // It has woken, and may have written over its callers.
        stack.clear();
    }
    let state = match thread.stat.state {
        'T' | 't' => State::Stopped,
        _ => State::Blocked(call.number.map_or(Entry::PageFault, Entry::Call)),
    };
    Ok(Some(Capture {
        state: Some(state),
        kernel: Vec::new(),
        registers: Some(registers),
        stack,
    }))
}

fn read_stack(memory: &File, registers: UserRegisters) -> Vec<u8> {
    let mut stack = vec![0; STACK_BYTES.into()];
    let length = memory.read_at(&mut stack, registers.stack_pointer);
    stack.truncate(length.unwrap_or(0));
    stack
}

fn refusal(thread: &Thread) -> String {
    format!(
        "{} may not be traced: it has another user or a debugger, or kernel.yama.ptrace_scope forbids it",
        thread.stat.name
    )
}
