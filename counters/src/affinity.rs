//! The CPUs that the calling thread may run on.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Those of its present affinity. It does not allocate.
pub fn allowed() -> io::Result<impl Iterator<Item = u32>> {
    of(0)
}

/// Those of another thread's.
pub fn of(thread: i32) -> io::Result<impl Iterator<Item = u32>> {
    let allowed = sched_getaffinity(rustix::process::Pid::from_raw(thread))?;
    let cpus = (0..).take(CpuSet::MAX_CPU);
    let count = allowed.count() as usize;
    Ok(cpus
        .filter(move |&cpu| allowed.is_set(cpu as usize))
        .take(count))
}

/// Those of its cpuset. A task can widen its own affinity to any of them.
pub fn usable() -> io::Result<impl Iterator<Item = u32>> {
    let home = sched_getaffinity(None)?;
    let mut all = CpuSet::new();
    for cpu in 0..CpuSet::MAX_CPU {
        all.set(cpu);
    }
    sched_setaffinity(None, &all)?;
    let usable = allowed();
    sched_setaffinity(None, &home)?;
    usable
}

/// Moves to `cpu` for as long as `there` takes. `None` if the thread may not.
pub fn visit<T>(cpu: u32, there: impl FnOnce() -> T) -> Option<T> {
    let home = sched_getaffinity(None).ok()?;
    let mut only = CpuSet::new();
    only.set(Some(cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU)?);
    sched_setaffinity(None, &only).ok()?;
    let outcome = there();
    let _ = sched_setaffinity(None, &home);
    Some(outcome)
}
