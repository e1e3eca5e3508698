//! Stops a running thread for a moment with ptrace. Between two samples it is not traced.
//!
//! A thread that is in the kernel stops on its way back to user mode.
#![allow(unsafe_code)]

use std::fs::File;
use std::{io, mem};

use libc::user_regs_struct;

use super::threads::Thread;
use crate::child::tracing;
use crate::profile::state::Entry;
use crate::profile::unwind::UserRegisters;

/// The signal of a stop at either end of a system call, with `PTRACE_O_TRACESYSGOOD`.
const SYSTEM_CALL_TRAP: i32 = libc::SIGTRAP | 0x80;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Interrupted,
    SystemCall,
    /// It is about to get this signal.
    Signal(i32),
    /// It is about to end, or its whole process has been stopped.
    Other,
    Ended,
}

/// A thread that is traced until this is dropped.
pub struct Tracee {
    tid: i32,
    /// If it ends, `child` reaps it.
    is_our_child: bool,
    pub stop: Stop,
}

/// Gives `look` the thread's registers while it is stopped, and how it had entered the kernel if it
/// was there. `None` if it has ended first.
pub fn look_at<T>(
    thread: &Thread,
    memory: &File,
    look: impl FnOnce(UserRegisters, Option<Entry>) -> T,
) -> io::Result<Option<T>> {
    let _tracing = tracing::begin();
    // A child of ours that ended while it was traced stays so until `child` has reaped it, and
    // `wait` would take it for this thread.
    if wait_for(libc::P_ALL, 0, libc::WNOWAIT | libc::WNOHANG).is_ok() {
        return Ok(None);
    }
    let mut tracee = Tracee::interrupt(thread)?;
    if tracee.stop == Stop::Ended {
        return Ok(None);
    }
    let all = tracee.registers()?;
    let seen = look(for_unwinding(&all), entry(&all, memory));
    tracee.resume_call(thread, memory, all)?;
    Ok(Some(seen))
}

impl Tracee {
    fn interrupt(thread: &Thread) -> io::Result<Self> {
        let mut tracee = Self {
            tid: thread.tid,
            is_our_child: thread.tid == thread.pid
                && thread.stat.parent.cast_unsigned() == std::process::id(),
            stop: Stop::Ended,
        };
        let options = libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
        tracee.request(libc::PTRACE_SEIZE, options)?;
        // This fails only if the thread is ending, which `wait` then reports.
        let _ = tracee.request(libc::PTRACE_INTERRUPT, 0);
        tracee.wait()?;
        Ok(tracee)
    }

    /// For the requests whose data is a number.
    pub fn request(&self, request: libc::c_uint, data: i32) -> io::Result<()> {
        // SAFETY: the kernel gets no pointer.
        check(unsafe { libc::ptrace(request, self.tid, 0_usize, i64::from(data)) })
    }

    /// Waits for its next stop. A thread that calls `exec` can change its id, so this waits for any
    /// task that the calling thread traces.
    pub fn wait(&mut self) -> io::Result<()> {
        self.stop = Stop::Ended;
        let info = wait_for(libc::P_ALL, 0, libc::WNOWAIT)?;
        // SAFETY: `waitid` has filled in these fields.
        let [tid, status] = unsafe { [info.si_pid(), info.si_status()] };
        self.tid = tid;
        if info.si_code != libc::CLD_TRAPPED {
            if !self.is_our_child {
                // This passes its end on to its real parent.
                wait_for(libc::P_PID, tid, 0)?;
            }
            return Ok(());
        }
        self.stop = match (status >> 8, status & 0xff) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (0, SYSTEM_CALL_TRAP) => Stop::SystemCall,
            (0, signal) => Stop::Signal(signal),
            _ => Stop::Other,
        };
        Ok(())
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: the structure is made of integers.
        let mut registers = unsafe { mem::zeroed() };
        self.transfer(libc::PTRACE_GETREGSET, &mut registers)?;
        Ok(registers)
    }

    /// Reads or writes its registers.
    pub fn transfer(
        &self,
        request: libc::c_uint,
        registers: &mut user_regs_struct,
    ) -> io::Result<()> {
        let mut place = libc::iovec {
            iov_base: std::ptr::from_mut(registers).cast(),
            iov_len: size_of::<user_regs_struct>(),
        };
        // SAFETY: `place` describes `registers`, and the kernel stays within its length.
        check(unsafe {
            libc::ptrace(
                request,
                self.tid,
                i64::from(libc::NT_PRSTATUS),
                &raw mut place,
            )
        })?;
        if place.iov_len != size_of::<user_regs_struct>() {
            // It is a 32-bit program.
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }

    /// Arm's kernel has overwritten the call's first argument, so the call cannot be made again.
    #[cfg(not(target_arch = "x86_64"))]
    fn resume_call(&mut self, _: &Thread, _: &File, _: user_regs_struct) -> io::Result<()> {
        Ok(())
    }

    /// Keeps the stop from showing in the result of a system call.
    #[cfg(target_arch = "x86_64")]
    fn resume_call(
        &mut self,
        thread: &Thread,
        memory: &File,
        mut registers: user_regs_struct,
    ) -> io::Result<()> {
        use super::resume::{self, Repair};

        if self.stop != Stop::Interrupted {
            return Ok(());
        }
        match resume::repair(&registers, &thread.folder(), memory) {
            None => return Ok(()),
            Some(Repair::Result(result)) => registers.rax = result,
            Some(Repair::Rest(transfers)) => {
                for transfer in transfers {
                    let moved = self.make_call(transfer.registers)?;
                    registers.rax += moved;
                    if moved < transfer.bytes {
                        break;
                    }
                }
            }
        }
        self.transfer(libc::PTRACE_SETREGSET, &mut registers)
    }

    /// Has it make the call that `registers` describe, and returns how many bytes that has moved.
    #[cfg(target_arch = "x86_64")]
    fn make_call(&mut self, mut registers: user_regs_struct) -> io::Result<u64> {
        self.transfer(libc::PTRACE_SETREGSET, &mut registers)?;
        // It stops at the call's start and at its end, unless a signal comes first.
        for _ in 0..2 {
            self.request(libc::PTRACE_SYSCALL, 0)?;
            self.wait_in_call()?;
            if self.stop != Stop::SystemCall {
                return Ok(0);
            }
        }
        Ok(self.registers()?.rax.cast_signed().max(0).cast_unsigned())
    }

    /// Waits for its next stop, in a call that may block for ever.
    #[cfg(target_arch = "x86_64")]
    fn wait_in_call(&mut self) -> io::Result<()> {
        use std::time::{Duration, Instant};

        const LONGEST_PAUSE: Duration = Duration::from_millis(10);

        let start = Instant::now();
        loop {
            let info = wait_for(libc::P_ALL, 0, libc::WNOWAIT | libc::WNOHANG)?;
            if info.si_signo != 0 {
                break;
            }
            if tracing::must_end() {
                // This fails only if the thread is ending, which `wait` then reports.
                let _ = self.request(libc::PTRACE_INTERRUPT, 0);
                break;
            }
            std::thread::sleep(LONGEST_PAUSE.min(start.elapsed() / 8));
        }
        self.wait()
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        while self.stop != Stop::Ended {
            let signal = match self.stop {
                Stop::Signal(signal) => signal,
                _ => 0,
            };
            // This fails only if it has been killed. It then stops once more, or ends.
            if self.request(libc::PTRACE_DETACH, signal).is_ok() || self.wait().is_err() {
                return;
            }
        }
    }
}

fn check(result: i64) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn wait_for(kind: libc::idtype_t, id: i32, flags: i32) -> io::Result<libc::siginfo_t> {
    let flags = flags | libc::WEXITED | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: all zeroes are a valid `siginfo_t`, and the call only fills it in.
    unsafe {
        let mut info = mem::zeroed();
        check(libc::waitid(kind, id.cast_unsigned(), &raw mut info, flags).into())?;
        Ok(info)
    }
}

#[cfg(target_arch = "x86_64")]
fn for_unwinding(all: &user_regs_struct) -> UserRegisters {
    UserRegisters {
        instruction_pointer: all.rip,
        stack_pointer: all.rsp,
        frame_pointer: all.rbp,
        link_register: None,
    }
}

#[cfg(target_arch = "aarch64")]
fn for_unwinding(all: &user_regs_struct) -> UserRegisters {
    UserRegisters {
        instruction_pointer: all.pc,
        stack_pointer: all.sp,
        frame_pointer: all.regs[29],
        link_register: Some(all.regs[30]),
    }
}

#[cfg(target_arch = "x86_64")]
fn entry(all: &user_regs_struct, memory: &File) -> Option<Entry> {
    use std::os::unix::fs::FileExt;

    /// The CPU sets this flag at a fault, and at an interrupt within a string instruction.
    const RESUME_FLAG: u64 = 1 << 16;
    const REP_PREFIX: u8 = 0xf3;

    if all.orig_rax.cast_signed() >= 0 {
        return Some(Entry::Call(all.orig_rax.cast_signed()));
    }
    if all.eflags & RESUME_FLAG == 0 {
        return None;
    }
    let mut first = [0];
    memory.read_exact_at(&mut first, all.rip).ok()?;
    (first != [REP_PREFIX]).then_some(Entry::PageFault)
}

#[cfg(target_arch = "aarch64")]
fn entry(all: &user_regs_struct, memory: &File) -> Option<Entry> {
    use std::os::unix::fs::FileExt;

    const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

    // A call that will be restarted has been wound back to its instruction.
    let mut around = [[0; 4]; 2];
    memory
        .read_exact_at(around.as_flattened_mut(), all.pc.checked_sub(4)?)
        .ok()?;
    around
        .contains(&SVC)
        .then_some(Entry::Call(all.regs[8].cast_signed()))
}
