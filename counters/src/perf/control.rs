//! The ioctls of a perf event, through a shared reference.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::Counter;
use perf_event_open_sys::{bindings::PERF_IOC_FLAG_GROUP, ioctls};

fn checked(status: libc::c_int) -> io::Result<()> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Starts or stops a counter. A leader takes its group along.
pub fn set_enabled(counter: &impl AsRawFd, enabled: bool) -> io::Result<()> {
    switch(counter, enabled, 0)
}

/// Starts or stops every counter of a group, through any one of them.
pub fn set_group_enabled(member: &impl AsRawFd, enabled: bool) -> io::Result<()> {
    switch(member, enabled, PERF_IOC_FLAG_GROUP)
}

fn switch(counter: &impl AsRawFd, enabled: bool, flags: u32) -> io::Result<()> {
    let ioctl = if enabled {
        ioctls::ENABLE
    } else {
        ioctls::DISABLE
    };
    // SAFETY: both ioctls take flags and touch no memory of ours.
    checked(unsafe { ioctl(counter.as_raw_fd(), flags) })
}

/// `PERF_EVENT_IOC_PAUSE_OUTPUT`: while paused, the kernel drops the ring's records. That costs
/// less than disabling the counter.
pub fn set_paused(counter: &impl AsRawFd, paused: bool) -> io::Result<()> {
    // SAFETY: the ioctl takes a number and touches no memory of ours.
    checked(unsafe { ioctls::PAUSE_OUTPUT(counter.as_raw_fd(), paused.into()) })
}

/// Sends a counter's records to the ring of `owner`, which watches the same thread.
pub fn redirect(counter: &Counter, owner: &Counter) -> io::Result<()> {
    // SAFETY: the ioctl takes a descriptor and touches no memory of ours.
    checked(unsafe { ioctls::SET_OUTPUT(counter.as_raw_fd(), owner.as_raw_fd()) })
}

/// Lets a tracepoint's event see only the hits that match `filter`. An event takes only one.
pub fn set_filter(counter: &Counter, filter: &CStr) -> io::Result<()> {
    // SAFETY: the ioctl only reads the string, which outlives the call.
    checked(unsafe { ioctls::SET_FILTER(counter.as_raw_fd(), filter.as_ptr().cast_mut()) })
}

/// Changes how many events pass between two samples.
pub fn set_period(counter: &impl AsRawFd, period: u64) -> io::Result<()> {
    let address = (&raw const period).expose_provenance() as u64;
    // SAFETY: the ioctl reads one u64 at this address, and `period` outlives the call.
    checked(unsafe { ioctls::PERIOD(counter.as_raw_fd(), address) })
}

/// A counter's descriptor, for waiting on its ring.
pub fn descriptor(counter: &Counter) -> BorrowedFd<'_> {
    // SAFETY: `counter` keeps the descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(counter.as_raw_fd()) }
}
