//! The threads of a process and of its descendants, from `/proc`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use vpapi_counters::host::{SchedFile, SchedStat, TaskIo, TaskStat, live_threads};

use super::cpus::affinity;
use super::waits::Step;
use crate::record::Thread;
use crate::tasks::{Sleep, Tree, process_folder, thread_folder};

/// The busiest so many threads are kept.
const MAX_THREADS: usize = 256;
/// So many sleeping threads stand for all.
const MAX_SLEEPERS: usize = 8;

pub struct Tasks {
    tree: Tree,
    living: BTreeMap<i32, Living>,
    ended: Vec<Thread>,
    samples: u64,
}

struct Living {
    thread: Thread,
    /// The scheduler's totals at the latest sample.
    totals: SchedStat,
    /// The number of the latest sample that found it to have run.
    ran_at: u64,
}

/// What the threads did in an interval.
#[derive(Default)]
pub struct Sample {
    pub steps: Vec<Step>,
    /// What those that held the job up slept on at the end.
    pub sleeps: Vec<Sleep>,
    pub has_lost_some: bool,
    /// The process of the thread that ran longest.
    pub busiest: Option<i32>,
}

fn folder(thread: &Thread) -> PathBuf {
    thread_folder(thread.pid, thread.tid)
}

fn totals(thread: &Thread) -> Option<SchedStat> {
    SchedFile::open(&folder(thread))
        .and_then(|file| file.read())
        .ok()
}

impl Tasks {
    /// A child that `is_new` has no descendants yet.
    pub fn of(pid: i32, is_new: bool) -> Self {
        let mut tasks = Self {
            tree: Tree::of(pid, is_new),
            living: BTreeMap::new(),
            ended: Vec::new(),
            samples: 0,
        };
        tasks.list();
        for living in tasks.living.values_mut() {
            living.totals = totals(&living.thread).unwrap_or_default();
        }
        tasks
    }

    /// Looks for new processes and threads.
    pub fn list(&mut self) {
        for (pid, tid) in self.tree.list().unwrap_or_default() {
            let thread = Thread {
                pid,
                tid,
                ..Thread::default()
            };
            self.living.entry(tid).or_insert(Living {
                thread,
                totals: SchedStat::default(),
                ran_at: 0,
            });
        }
    }

    /// The threads that have not ended.
    pub fn thread_ids(&self) -> impl Iterator<Item = i32> {
        (self.processes().iter())
            .flat_map(|&pid| live_threads(&process_folder(pid)).unwrap_or_default())
    }

    /// What the threads have done in the `ns` since the last call.
    pub fn advance(&mut self, ns: u64) -> Sample {
        self.list();
        self.samples += 1;
        let mut sample = Sample::default();
        let mut longest_ns = 0;
        self.living.retain(|_, living| {
            let thread = &mut living.thread;
            let Some(now) = totals(thread) else {
                self.ended.push(std::mem::take(thread));
                sample.has_lost_some = true;
                return false;
            };
            let mut step = Step {
                run_ns: now.run_ns.saturating_sub(living.totals.run_ns),
                wait_ns: now.wait_ns.saturating_sub(living.totals.wait_ns),
                ..Step::default()
            };
            thread.cpu_ns += step.run_ns;
            thread.cpu_wait_ns += step.wait_ns;
            living.totals = now;
            if step.run_ns > 0 {
                living.ran_at = self.samples;
                step.cpus = affinity(thread.tid);
            }
            if step.run_ns > longest_ns {
                longest_ns = step.run_ns;
                sample.busiest = Some(thread.pid);
            }
            sample.steps.push(step);
            true
        });
        keep_busiest(&mut self.ended);
        self.read_states(ns, &mut sample);
        sample
    }

    fn read_states(&mut self, ns: u64, sample: &mut Sample) {
        let is_always_ready = |step: &Step| step.run_ns + step.wait_ns > ns - ns / 10;
        // While one thread is ready throughout, it does not matter what the others sleep on.
        let has_paused = !sample.steps.iter().any(is_always_ready);
        let mut sleepers = Vec::new();
        for (living, step) in self.living.values_mut().zip(&mut sample.steps) {
            let thread = &mut living.thread;
            step.is_ready = is_always_ready(step);
            let is_wanted = has_paused || sample.has_lost_some || thread.name.is_empty();
            if is_wanted && let Ok(stat) = TaskStat::read(&folder(thread)) {
                thread.name = stat.name;
                step.is_ready = stat.state == 'R';
                if has_paused && ['S', 'D'].contains(&stat.state) {
                    sleepers.push((stat.state == 'D', living.ran_at, thread.pid, folder(thread)));
                }
            }
        }
        // A thread that has slept for longer than the others is idle, and holds nobody up.
        let latest = self.living.values().map(|living| living.ran_at).max();
        sleepers.retain(|&(is_deep, ran_at, ..)| is_deep || Some(ran_at) == latest);
        sleepers.sort_by_key(|&(is_deep, ..)| !is_deep);
        let sleepers = sleepers.iter().take(MAX_SLEEPERS);
        sample.sleeps = sleepers
            .filter_map(|(is_deep, _, pid, folder)| Sleep::of(*pid, folder, *is_deep))
            .collect();
        // Beside a thread that runs, one that waits for it says nothing of the job's pauses.
        if sample.steps.iter().any(|step| step.is_ready) {
            sample
                .sleeps
                .retain(|sleep| sleep.rank() > Sleep::Pipe.rank());
        }
    }

    /// Each process's accounts, which include those of the children that it has waited for.
    pub fn accounts(&self) -> impl Iterator<Item = TaskStat> {
        (self.processes().iter()).filter_map(|&pid| TaskStat::read(&process_folder(pid)).ok())
    }

    /// The processes, as of the latest sample.
    pub fn processes(&self) -> &BTreeSet<i32> {
        self.tree.processes()
    }

    pub fn storage_bytes(&self) -> Option<u64> {
        let all =
            (self.processes().iter()).filter_map(|&pid| TaskIo::read(&process_folder(pid)).ok());
        all.map(|io| io.storage_read_bytes + io.storage_write_bytes)
            .reduce(u64::saturating_add)
    }

    /// Those that have run, the busiest first.
    pub fn into_threads(mut self) -> Vec<Thread> {
        self.ended
            .extend(self.living.into_values().map(|living| living.thread));
        keep_busiest(&mut self.ended);
        self.ended
    }
}

fn keep_busiest(threads: &mut Vec<Thread>) {
    threads.retain(|thread| thread.cpu_ns > 0);
    threads.sort_by_key(|thread| std::cmp::Reverse(thread.cpu_ns));
    threads.truncate(MAX_THREADS);
}
