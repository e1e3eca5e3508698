//! The maps of the one BPF program that serves all VMs. Changing them takes no capability.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use vpapi_attribution::VcpuId;
use vpapi_protocol::page::COUNTERS;

use super::loader::VCPUS;
use super::maps;

/// Makes `pidfd_open` take a thread's id.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());

pub struct Program {
    /// A [`VcpuEntry`] for each vCPU's thread.
    vcpus: OwnedFd,
    /// A row of [`COUNTERS`] perf events for each vCPU.
    counters: OwnedFd,
    free_rows: Mutex<BTreeSet<usize>>,
}

/// The program's `struct vcpu`. The kernel pins the memory at the two addresses.
#[repr(C)]
struct VcpuEntry {
    slot: usize,
    sessions: usize,
    key: u64,
    first_counter: usize,
}

/// One vCPU's entries in the maps. Its marks are answered until this is dropped.
pub struct Registration {
    program: &'static Program,
    thread: OwnedFd,
    row: usize,
    /// The ids of the perf events in that row.
    events: [Option<u64>; COUNTERS],
}

impl Program {
    /// Gets its `maps` for the first VM that has a page.
    pub fn get(maps: impl FnOnce() -> io::Result<Vec<OwnedFd>>) -> Result<&'static Self> {
        static PROGRAM: OnceLock<Program> = OnceLock::new();
        if let Some(program) = PROGRAM.get() {
            return Ok(program);
        }
        let Ok([vcpus, counters]) = <[_; 2]>::try_from(maps()?) else {
            bail!("the BPF program's maps did not arrive");
        };
        Ok(PROGRAM.get_or_init(|| Self {
            vcpus,
            counters,
            free_rows: Mutex::new((0..VCPUS).collect()),
        }))
    }

    /// Has the marks of `vcpu` answered with `key`, at the address `slot`, for the sessions whose
    /// table is at the address `sessions`.
    pub fn register(
        &'static self,
        vcpu: VcpuId,
        key: u64,
        slot: usize,
        sessions: usize,
    ) -> Result<Registration> {
        let thread = Pid::from_raw(vcpu).context("the vCPU has no thread")?;
        let thread = pidfd_open(thread, PIDFD_THREAD)?;
        let Some(row) = self.free_rows.lock().pop_first() else {
            bail!("{VCPUS} vCPUs have a page already");
        };
        let registration = Registration {
            program: self,
            thread,
            row,
            events: [None; COUNTERS],
        };
        let entry = VcpuEntry {
            slot,
            sessions,
            key,
            first_counter: row * COUNTERS,
        };
        let thread = registration.thread.as_raw_fd();
        maps::update(self.vcpus.as_fd(), thread, &entry)?;
        Ok(registration)
    }
}

impl Registration {
    /// Says which perf event, by its id and its descriptor, gives the total at `position`.
    pub fn set_event(
        &mut self,
        position: usize,
        event: Option<(u64, BorrowedFd)>,
    ) -> io::Result<()> {
        if self.events[position] == event.map(|(id, _)| id) {
            return Ok(());
        }
        let map = self.program.counters.as_fd();
        let index = i32::try_from(self.row * COUNTERS + position).map_err(io::Error::other)?;
        maps::delete(map, index);
        self.events[position] = None;
        if let Some((id, descriptor)) = event {
            maps::update(map, index, &descriptor.as_raw_fd())?;
            self.events[position] = Some(id);
        }
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        maps::delete(self.program.vcpus.as_fd(), self.thread.as_raw_fd());
        for position in 0..COUNTERS {
            let _ = self.set_event(position, None);
        }
        self.program.free_rows.lock().insert(self.row);
    }
}
