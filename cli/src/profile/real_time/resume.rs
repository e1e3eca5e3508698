//! What a stop by ptrace has done to a system call on x86, and how to undo it.
//!
//! The kernel restarts most calls by itself. Some fail with `EINTR` instead, and some return
//! after a part of their bytes.

use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::{msghdr, user_regs_struct};

use crate::tasks::{is_fifo, socket_protocol};

/// The kernel restarts a call with this result, unless a signal's handler runs first.
const ERESTARTNOHAND: i64 = 514;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// The kernel's `UIO_MAXIOV`.
const MOST_BUFFERS: usize = 1024;
/// A read of these is never short, unless it is interrupted.
const ENDLESS_DEVICES: [&str; 4] = ["/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub enum Repair {
    /// The call gets this result.
    Result(u64),
    /// These calls transfer the rest of its bytes, one after the other.
    Rest(Vec<Transfer>),
}

/// A system call that moves `bytes`, and the registers with which a thread makes it.
pub struct Transfer {
    pub registers: user_regs_struct,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
struct Buffer {
    address: u64,
    length: u64,
}

/// For a thread at `folder` under `/proc` that has stopped with these registers.
pub fn repair(registers: &user_regs_struct, folder: &Path, memory: &File) -> Option<Repair> {
    let call = registers.orig_rax.cast_signed();
    let result = registers.rax.cast_signed();
    // `close` has given up its descriptor even if it fails.
    if call < 0 || call == libc::SYS_close {
        return None;
    }
    if result == -i64::from(libc::EINTR) {
        return Some(Repair::Result((-ERESTARTNOHAND).cast_unsigned()));
    }
    if result <= 0 {
        return None;
    }
    let mut rest = Vec::new();
    let mut done = registers.rax;
    for buffer in buffers(registers, memory)? {
        if done < buffer.length {
            let unused = Buffer {
                address: buffer.address + done,
                length: buffer.length - done,
            };
            rest.push(transfer(registers, unused));
        }
        done = done.saturating_sub(buffer.length);
    }
    if may_be_short(&rest.first()?.registers, folder) {
        return None;
    }
    Some(Repair::Rest(rest))
}

/// What the call was to fill or to send, if it is one that a stop can shorten.
fn buffers(registers: &user_regs_struct, memory: &File) -> Option<Vec<Buffer>> {
    let word = |address: u64, offset: usize| {
        let mut bytes = [0; 8];
        memory
            .read_exact_at(&mut bytes, address + offset as u64)
            .ok()?;
        Some(u64::from_ne_bytes(bytes))
    };
    let one = |address, length| Some(vec![Buffer { address, length }]);
    let vector = |start: u64, count: u64| {
        let count = usize::try_from(count)
            .ok()
            .filter(|&count| count <= MOST_BUFFERS)?;
        let mut entries = vec![[[0; 8]; 2]; count];
        let bytes = entries.as_flattened_mut().as_flattened_mut();
        memory.read_exact_at(bytes, start).ok()?;
        let buffer = |[iov_base, iov_len]: [[u8; 8]; 2]| Buffer {
            address: u64::from_ne_bytes(iov_base),
            length: u64::from_ne_bytes(iov_len),
        };
        Some(entries.into_iter().map(buffer).collect())
    };
    let of_message = |field| word(registers.rsi, field);
    match registers.orig_rax.cast_signed() {
        libc::SYS_getrandom => one(registers.rdi, registers.rsi),
        libc::SYS_read | libc::SYS_write | libc::SYS_recvfrom | libc::SYS_sendto => {
            one(registers.rsi, registers.rdx)
        }
        libc::SYS_sendfile => one(0, registers.r10),
        libc::SYS_readv | libc::SYS_writev => vector(registers.rsi, registers.rdx),
        // Ancillary data ends a `recvmsg` early, whatever its flags.
        libc::SYS_recvmsg if of_message(offset_of!(msghdr, msg_control))? != 0 => None,
        libc::SYS_recvmsg | libc::SYS_sendmsg => vector(
            of_message(offset_of!(msghdr, msg_iov))?,
            of_message(offset_of!(msghdr, msg_iovlen))?,
        ),
        _ => None,
    }
}

/// The call that does for one `buffer` what the `stopped` call was to do. A call with a vector of
/// buffers becomes its plain sibling, so that nothing in the thread's memory has to change.
fn transfer(stopped: &user_regs_struct, buffer: Buffer) -> Transfer {
    let call = stopped.orig_rax.cast_signed();
    let plain = match call {
        libc::SYS_readv => libc::SYS_read,
        libc::SYS_writev => libc::SYS_write,
        libc::SYS_recvmsg => libc::SYS_recvfrom,
        libc::SYS_sendmsg => libc::SYS_sendto,
        _ => call,
    };
    let mut registers = *stopped;
    registers.rax = plain.cast_unsigned();
    registers.orig_rax = u64::MAX;
    registers.rip -= SYSCALL_INSTRUCTION_BYTES;
    match call {
        libc::SYS_getrandom => {
            registers.rdi = buffer.address;
            registers.rsi = buffer.length;
        }
        // The kernel has advanced the file's offset.
        libc::SYS_sendfile => registers.r10 = buffer.length,
        _ => {
            registers.rsi = buffer.address;
            registers.rdx = buffer.length;
        }
    }
    if call == libc::SYS_recvmsg || call == libc::SYS_sendmsg {
        // The same flags, and no address: only a connected stream is ever cut short.
        registers.r10 = stopped.rdx;
        registers.r8 = 0;
        registers.r9 = 0;
    }
    Transfer {
        registers,
        bytes: buffer.length,
    }
}

/// Whether the call that these registers would make can be short when nothing interrupts it.
fn may_be_short(registers: &user_regs_struct, folder: &Path) -> bool {
    let descriptor = folder.join(format!("fd/{}", registers.rdi));
    match registers.rax.cast_signed() {
        libc::SYS_read => {
            let file = fs::read_link(descriptor).unwrap_or_default();
            !ENDLESS_DEVICES
                .iter()
                .any(|device| file == Path::new(device))
        }
        libc::SYS_recvfrom => {
            let protocol = socket_protocol(&descriptor);
            let is_stream = protocol.starts_with("TCP") || protocol.starts_with("UNIX-STREAM");
            !is_stream || registers.r10 != u64::from(libc::MSG_WAITALL.cast_unsigned())
        }
        // It fills a pipe once, and does not wait for more room.
        libc::SYS_sendfile => is_fifo(descriptor),
        _ => false,
    }
}
