//! A process and its descendants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use vpapi_counters::host::{TaskStat, task_ids};
use vpapi_counters::machine::Machine;

pub struct Tree {
    members: BTreeSet<i32>,
    /// The other processes, so that each is looked at only once.
    strangers: BTreeSet<i32>,
    /// The parent of the orphans, if this process has adopted them.
    adopter: Option<i32>,
    /// At the latest listing: the id that the kernel had last given out, and whether `/proc` had
    /// that task. It appears there only at the end of its `fork`.
    newest: Option<(i32, bool)>,
}

fn ids(folder: impl AsRef<Path>) -> BTreeSet<i32> {
    task_ids(folder.as_ref()).into_iter().flatten().collect()
}

pub fn process_folder(pid: i32) -> PathBuf {
    format!("/proc/{pid}").into()
}

pub fn thread_folder(pid: i32, tid: i32) -> PathBuf {
    format!("/proc/{pid}/task/{tid}").into()
}

fn newest_task() -> Option<(i32, bool)> {
    let load = Machine::this().text("proc/loadavg");
    let id = load.rsplit(' ').next()?.parse().ok()?;
    Some((id, process_folder(id).exists()))
}

impl Tree {
    /// A child that `is_new` has no descendants yet.
    pub fn of(pid: i32, is_new: bool) -> Self {
        Self {
            members: [pid].into(),
            strangers: if is_new {
                ids("/proc")
            } else {
                BTreeSet::new()
            },
            adopter: is_new.then(|| std::process::id().cast_signed()),
            newest: None,
        }
    }

    /// The processes, as of the latest listing.
    pub fn processes(&self) -> &BTreeSet<i32> {
        &self.members
    }

    /// Each thread's process and id. `None` if no task has been started since the previous call.
    pub fn list(&mut self) -> Option<Vec<(i32, i32)>> {
        let newest = newest_task();
        if newest.is_some() && newest == self.newest {
            return None;
        }
        self.newest = newest;
        self.find_members();
        let mut threads = Vec::new();
        for &pid in &self.members {
            let tids = ids(process_folder(pid).join("task"));
            threads.extend(tids.into_iter().map(|tid| (pid, tid)));
        }
        Some(threads)
    }

    fn find_members(&mut self) {
        let all = ids("/proc");
        self.members.retain(|pid| all.contains(pid));
        let mut children = BTreeMap::<i32, Vec<i32>>::new();
        for &pid in all.difference(&self.strangers) {
            if !self.members.contains(&pid)
                && pid.cast_unsigned() != std::process::id()
                && let Ok(stat) = TaskStat::read(&process_folder(pid))
            {
                children.entry(stat.parent).or_default().push(pid);
            }
        }
        let mut parents = Vec::from_iter(self.members.iter().copied().chain(self.adopter));
        while let Some(parent) = parents.pop() {
            let found = children.remove(&parent).unwrap_or_default();
            self.members.extend(&found);
            parents.extend(found);
        }
        self.strangers = &all - &self.members;
    }
}
