//! The names of the host's processes, which may have ended by the time that they are blamed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use vpapi_counters::host::TaskStat;

/// Longer than the time between two divisions of steal, and too short for a pid to come again.
const LIFETIME: Duration = Duration::from_secs(60);
/// So many are looked up at a time.
const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Names(HashMap<i32, (Instant, String)>);

fn read(pid: i32) -> Option<String> {
    Some(TaskStat::read(format!("/proc/{pid}").as_ref()).ok()?.name)
}

impl Names {
    pub fn learn(&mut self, pids: impl Iterator<Item = i32>) {
        self.0.retain(|_, (learnt, _)| learnt.elapsed() < LIFETIME);
        let new: Vec<_> = pids
            .filter(|pid| !self.0.contains_key(pid))
            .take(MOST_AT_ONCE)
            .collect();
        for pid in new {
            self.0
                .extend(read(pid).map(|name| (pid, (Instant::now(), name))));
        }
    }

    pub fn of(&self, pid: i32) -> Option<String> {
        read(pid).or_else(|| Some(self.0.get(&pid)?.1.clone()))
    }
}
