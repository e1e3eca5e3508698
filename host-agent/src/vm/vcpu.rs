//! One vCPU's thread.

use std::{
    fs::File,
    io,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use vpapi_counters::host::{ExitCounts, KvmStatsFile, SchedFile, TaskStat};
use vpapi_snapshot::{self as shown, Time};

use super::counters::VcpuCounters;
use crate::discovery::Process;

/// What is held open for one vCPU.
pub struct Vcpu {
    /// Its thread's id.
    pub thread: i32,
    index: AtomicU32,
    sched: SchedFile,
    stat: File,
    ended: AtomicBool,
    latest_time: Mutex<Option<Time>>,
    /// Its run time, and the time for which its counters had been enabled, at the same moment.
    run_and_enabled_ns: Mutex<(u64, u64)>,
    stats: OnceLock<KvmStatsFile>,
    /// The operator's counters on it.
    pub counters: Mutex<VcpuCounters>,
}

impl Vcpu {
    pub(super) fn open(process: &Process, thread: i32) -> io::Result<Self> {
        let vcpu = Self {
            thread,
            index: AtomicU32::default(),
            sched: SchedFile::open(&process.task(thread))?,
            stat: File::open(process.task(thread).join("stat"))?,
            ended: AtomicBool::default(),
            latest_time: Mutex::default(),
            run_and_enabled_ns: Mutex::default(),
            stats: OnceLock::new(),
            counters: Mutex::default(),
        };
        *vcpu.run_and_enabled_ns.lock() = (vcpu.time().unwrap_or_default().run_ns, 0);
        Ok(vcpu)
    }

    /// Sets its index in the VM, and duplicates the VMM's descriptor `stats` of its KVM statistics.
    pub(super) fn set_index(&self, process: &Process, index: u32, stats: Option<i32>) {
        self.index.store(index, Relaxed);
        let copy = |fd| {
            let copy = pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).ok()?;
            // The VMM may have put something else under that number meanwhile.
            let kind = std::fs::read_link(crate::paths::of_descriptor(&copy)).ok()?;
            let is_stats = kind.to_str()?.starts_with("anon_inode:kvm-vcpu-stats:");
            is_stats.then(|| KvmStatsFile::new(copy.into()).ok())?
        };
        if self.stats.get().is_none()
            && let Some(file) = stats.and_then(copy)
        {
            self.stats.get_or_init(|| file);
        }
    }

    /// Its number in the VM.
    pub fn index(&self) -> u32 {
        self.index.load(Relaxed)
    }

    /// Run time and steal as of now.
    pub fn time(&self) -> io::Result<Time> {
        let mut latest = self.latest_time.lock();
        let stat = self.sched.read();
        self.ended.store(stat.is_err(), Relaxed);
        stat.map(|stat| {
            *latest.insert(Time {
                run_ns: stat.run_ns,
                steal_ns: stat.wait_ns,
            })
        })
    }

    /// Run time and steal as they were last read.
    pub(super) fn latest_time(&self) -> Option<Time> {
        *self.latest_time.lock()
    }

    /// Its times and counts. The scheduler's accounts end with the thread, and perf's do not: so the
    /// time for which its counters were enabled gives the rest of an ended thread's run time.
    pub(super) fn totals(&self) -> shown::Vcpu {
        let mut time = self.time();
        let events = self.counters.lock().read();
        let counts = events.iter().filter_map(|event| event.count.value());
        let enabled_ns = counts.map(|count| count.enabled_ns).max();
        let mut before = self.run_and_enabled_ns.lock();
        if let (Ok(time), Some(enabled_ns)) = (&time, enabled_ns) {
            *before = (time.run_ns, enabled_ns);
        } else if let (Err(_), Some(latest)) = (&time, &mut *self.latest_time.lock()) {
            let since_ns = enabled_ns.unwrap_or(0).saturating_sub(before.1);
            latest.run_ns = latest.run_ns.max(before.0 + since_ns);
            time = Ok(*latest);
        }
        shown::Vcpu {
            index: self.index(),
            thread: self.thread,
            time: time.into(),
            place: None,
            events,
            exits: None,
            steal_ns: None,
        }
    }

    /// The CPU on which it last ran.
    pub fn cpu(&self) -> Option<u32> {
        TaskStat::read_again(&self.stat).map(|stat| stat.cpu)
    }

    /// Whether the latest [`Vcpu::time`] failed.
    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    /// Its exits, if the VMM keeps KVM's statistics open.
    pub fn exits(&self) -> Option<ExitCounts> {
        self.stats.get()?.read().ok()
    }
}
