//! Picks the thread that stands for a job at one moment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use vpapi_counters::affinity;
use vpapi_counters::host::{SchedFile, SchedStat, TaskStat};

use crate::tasks::{Sleep, Tree, thread_folder};

/// Of the sleeping threads, so many are asked what they wait for.
const MAX_SLEEPERS: usize = 8;
/// A thread's share of waiting is worked out anew after it has been ready for so many nanoseconds.
const WINDOW_NS: u64 = 20_000_000;
/// From this share of waiting, it matters whether the thread waits behind others of its own job.
const NOTABLE_WAITING: f64 = 0.2;

pub struct Threads {
    tree: Tree,
    living: BTreeMap<i32, Living>,
    picks: u64,
}

/// The thread that has been picked.
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub stat: TaskStat,
    /// This is the first tick of its life.
    pub is_new: bool,
    /// It is ready, and tasks of other jobs have its CPU.
    pub waits_for_cpu: bool,
}

impl Thread {
    pub fn folder(&self) -> PathBuf {
        thread_folder(self.pid, self.tid)
    }
}

#[derive(Default)]
pub struct SincePick {
    /// For how long the picked thread has run, or waited for a CPU.
    pub ready: Duration,
    /// The run time of the other threads. It may include some from before.
    pub others_ran: Duration,
}

struct Living {
    pid: i32,
    stat: File,
    scheduler: Option<SchedFile>,
    /// The numbers of the pick that first found it, and of the latest that found it to have run.
    found_at: u64,
    ran_at: u64,
    /// The scheduler's totals when they were last read.
    totals: SchedStat,
    /// The scheduler's totals when `waiting` was worked out: the share of its ready time without a CPU.
    window_start: SchedStat,
    waiting: f64,
}

impl Living {
    fn open(pid: i32, tid: i32, pick: u64) -> Option<Self> {
        let folder = thread_folder(pid, tid);
        let scheduler = SchedFile::open(&folder).ok();
        let totals = scheduler.as_ref().and_then(|file| file.read().ok());
        Some(Self {
            pid,
            stat: File::open(folder.join("stat")).ok()?,
            scheduler,
            found_at: pick,
            ran_at: 0,
            totals: SchedStat::default(),
            window_start: totals.unwrap_or_default(),
            waiting: 0.0,
        })
    }

    fn read_scheduler(&mut self, pick: u64) {
        let Some(Ok(now)) = self.scheduler.as_ref().map(SchedFile::read) else {
            return;
        };
        if std::mem::replace(&mut self.totals, now).run_ns != now.run_ns {
            self.ran_at = pick;
        }
        let ran_ns = now.run_ns.saturating_sub(self.window_start.run_ns);
        let waited_ns = now.wait_ns.saturating_sub(self.window_start.wait_ns);
        if ran_ns + waited_ns >= WINDOW_NS {
            self.waiting = waited_ns as f64 / (ran_ns + waited_ns) as f64;
            self.window_start = now;
        }
    }
}

impl Threads {
    pub fn of(pid: i32, is_new: bool) -> Self {
        Self {
            tree: Tree::of(pid, is_new),
            living: BTreeMap::new(),
            picks: 0,
        }
    }

    /// What has happened since `thread` was picked.
    pub fn since_pick(&mut self, thread: &Thread) -> SincePick {
        let mut since = SincePick::default();
        for (&tid, living) in &mut self.living {
            let before = living.totals;
            living.read_scheduler(self.picks);
            let ran_ns = living.totals.run_ns.saturating_sub(before.run_ns);
            let waited_ns = living.totals.wait_ns.saturating_sub(before.wait_ns);
            if tid == thread.tid {
                since.ready = Duration::from_nanos(ran_ns + waited_ns);
            } else {
                since.others_ran += Duration::from_nanos(ran_ns);
            }
        }
        since
    }

    pub fn processes(&self) -> &BTreeSet<i32> {
        self.tree.processes()
    }

    /// One of the threads that are ready, at random. If all sleep, the one that holds the others up.
    pub fn pick(&mut self) -> Option<Thread> {
        self.picks += 1;
        self.list();
        let mut tids: Vec<_> = self.living.keys().copied().collect();
        fastrand::shuffle(&mut tids);
        let mut sleepers = Vec::new();
        for tid in tids {
            let living = self.living.get_mut(&tid)?;
            let Some(stat) = TaskStat::read_again(&living.stat) else {
                self.living.remove(&tid);
                continue;
            };
            let mut thread = Thread {
                pid: living.pid,
                tid,
                stat,
                is_new: living.found_at == self.picks,
                waits_for_cpu: false,
            };
            match thread.stat.state {
                'R' => {
                    living.read_scheduler(self.picks);
                    let waiting = living.waiting;
                    thread.waits_for_cpu = fastrand::f64() < self.behind_others(tid, waiting);
                    return Some(thread);
                }
                'Z' | 'X' => {}
                _ => sleepers.push(thread),
            }
        }
        self.holding_up(sleepers)
    }

    fn list(&mut self) {
        let Some(threads) = self.tree.list() else {
            return;
        };
        let mut known = std::mem::take(&mut self.living);
        for (pid, tid) in threads {
            let living = known
                .remove(&tid)
                .or_else(|| Living::open(pid, tid, self.picks));
            self.living.extend(living.map(|living| (tid, living)));
        }
    }

    /// The part of a thread's share of `waiting` that the other threads of its job do not explain.
    fn behind_others(&self, tid: i32, waiting: f64) -> f64 {
        if waiting < NOTABLE_WAITING {
            return waiting;
        }
        let states = (self.living.values()).filter_map(|living| TaskStat::read_again(&living.stat));
        let cpus: BTreeSet<_> = affinity::of(tid).into_iter().flatten().collect();
        let rivals = states.filter(|stat| stat.state == 'R' && cpus.contains(&stat.cpu));
        let threads_per_cpu = (rivals.count() as f64 / cpus.len().max(1) as f64).max(1.0);
        1.0 - (1.0 - waiting) * threads_per_cpu
    }

    /// A thread that has slept for longer than the others is idle, and one that waits for a pipe or a
    /// child most likely waits for another of them.
    fn holding_up(&mut self, mut sleepers: Vec<Thread>) -> Option<Thread> {
        if sleepers.len() == 1 {
            return sleepers.pop();
        }
        for thread in &sleepers {
            self.living.get_mut(&thread.tid)?.read_scheduler(self.picks);
        }
        let is_deep = |thread: &Thread| thread.stat.state == 'D';
        let ran_at = |thread: &Thread| self.living[&thread.tid].ran_at;
        sleepers.sort_by_key(|thread| Reverse((is_deep(thread), ran_at(thread))));
        sleepers.truncate(MAX_SLEEPERS);
        sleepers.into_iter().max_by_key(|thread| {
            let sleep = Sleep::of(thread.pid, &thread.folder(), is_deep(thread));
            let rank = sleep.as_ref().map_or(0, Sleep::rank);
            // Of two that fell asleep together, the one on a lock waits for the other.
            (rank, ran_at(thread), sleep != Some(Sleep::Lock))
        })
    }
}
