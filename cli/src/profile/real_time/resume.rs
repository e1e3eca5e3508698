//! What a stop by ptrace has done to a system call on x86, and how to undo it.
//!
//! The kernel restarts most calls by itself. Some fail with `EINTR` instead, and some return
//! after a part of their bytes.

use std::fs;
use std::path::Path;

use libc::user_regs_struct;

/// The kernel restarts a call with this result, unless a signal's handler runs first.
const ERESTARTNOHAND: i64 = 514;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// A read of these is never short, unless it is interrupted.
const ENDLESS_DEVICES: [&str; 4] = ["/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[expect(clippy::large_enum_variant, reason = "it is never stored")]
pub enum Repair {
    /// The call gets this result.
    Result(u64),
    /// These registers make the call again, for the rest of its bytes.
    Rest(user_regs_struct),
}

/// For a thread at `folder` under `/proc` that has stopped with these registers.
pub fn repair(registers: &user_regs_struct, folder: &Path) -> Option<Repair> {
    let call = registers.orig_rax.cast_signed();
    let result = registers.rax.cast_signed();
    // `close` has given up its descriptor even if it fails.
    if call < 0 || call == libc::SYS_close {
        return None;
    }
    if result == -i64::from(libc::EINTR) {
        return Some(Repair::Result((-ERESTARTNOHAND).cast_unsigned()));
    }
    let mut rest = *registers;
    let (buffer, length) = match call {
        libc::SYS_getrandom => (&mut rest.rdi, &mut rest.rsi),
        libc::SYS_read | libc::SYS_write | libc::SYS_recvfrom | libc::SYS_sendto => {
            (&mut rest.rsi, &mut rest.rdx)
        }
        _ => return None,
    };
    if result <= 0 || registers.rax >= *length || may_be_short(call, registers, folder) {
        return None;
    }
    *buffer += registers.rax;
    *length -= registers.rax;
    rest.rax = registers.orig_rax;
    rest.orig_rax = u64::MAX;
    rest.rip -= SYSCALL_INSTRUCTION_BYTES;
    Some(Repair::Rest(rest))
}

/// Whether the call also returns fewer bytes than were asked for when nothing interrupts it.
fn may_be_short(call: i64, registers: &user_regs_struct, folder: &Path) -> bool {
    let descriptor = folder.join(format!("fd/{}", registers.rdi));
    match call {
        libc::SYS_read => {
            let file = fs::read_link(descriptor).unwrap_or_default();
            !ENDLESS_DEVICES
                .iter()
                .any(|device| file == Path::new(device))
        }
        libc::SYS_recvfrom => {
            let mut protocol = [0; 32];
            let length =
                rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut protocol[..]);
            let protocol = &protocol[..length.unwrap_or(0)];
            let is_stream = protocol.starts_with(b"TCP") || protocol.starts_with(b"UNIX-STREAM");
            !is_stream || registers.r10 != u64::from(libc::MSG_WAITALL.cast_unsigned())
        }
        _ => false,
    }
}
