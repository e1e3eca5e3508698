//! A control group's limits on CPU time and memory, in either version.

use std::path::PathBuf;

use super::{cgroup::Cgroup, text};

impl Cgroup {
    fn keyed(&self, file: &str, key: &str) -> Option<u64> {
        text::keyed(&text::read(&self.file(file)).ok()?, key)
    }

    fn number(&self, file: &str) -> Option<u64> {
        text::value(&self.file(file)).ok()
    }

    /// Its own quota, in CPUs.
    pub fn cpus(&self) -> Option<f64> {
        let [quota, period] = match text::read(&self.file("cpu.max")) {
            Ok(max) => text::numbers(&max)?,
            Err(_) => [
                self.number("cpu.cfs_quota_us")?,
                self.number("cpu.cfs_period_us")?,
            ],
        };
        Some(quota as f64 / period as f64)
    }

    /// The time in one of its files of CPU statistics.
    fn throttled_ns_in(&self, file: &str) -> Option<u64> {
        let statistics = text::read(&self.file(file)).ok()?;
        match text::keyed(&statistics, "throttled_usec") {
            Some(microseconds) => microseconds.checked_mul(1000),
            None => text::keyed(&statistics, "throttled_time"),
        }
    }

    /// For how long quotas have stopped it, summed over CPUs. Since Linux 6.6 that includes the
    /// quotas of groups above it, which a namespace may hide.
    pub fn throttled_ns(&self) -> Option<u64> {
        let local_ns = self.throttled_ns_in("cpu.stat.local");
        local_ns.max(self.throttled_ns_in("cpu.stat"))
    }

    /// The groups that keep account of the time for which quotas have stopped its tasks, with that time.
    ///
    /// Since Linux 6.6 that is the nearest one with the CPU controller, whichever quota did it. Before,
    /// it is each one above with a quota, whether or not these tasks wanted to run.
    pub fn throttling_accounts(&self) -> Vec<(Self, u64)> {
        let account = |group: Self, file| group.throttled_ns_in(file).map(|ns| (group, ns));
        if let Some(local) = (self.ancestors()).find_map(|group| account(group, "cpu.stat.local")) {
            return vec![local];
        }
        self.ancestors()
            .filter(|group| group.cpus().is_some())
            .filter_map(|group| account(group, "cpu.stat"))
            .collect()
    }

    /// The nearest group, this or one above, in which one of these `files` sets a limit. With it come
    /// that file and its first line.
    pub fn limit(&self, files: &[&str]) -> Option<(Self, PathBuf, String)> {
        for group in self.ancestors() {
            for path in files.iter().map(|file| group.file(file)) {
                let text = text::read(&path).unwrap_or_default();
                if let Some(line) = text.lines().next()
                    && !line.starts_with("max")
                {
                    return Some((group, path, line.to_owned()));
                }
            }
        }
        None
    }

    /// The memory that counts against its limit, in version 2.
    pub fn used_bytes(&self) -> Option<u64> {
        self.number("memory.current")
    }

    /// Its own limit on memory.
    pub fn memory_bytes(&self) -> Option<u64> {
        /// Version 1 spells no limit as a number near 2^63.
        const UNLIMITED: u64 = 1 << 62;
        let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        let limits = files.into_iter().filter_map(|file| self.number(file));
        limits.filter(|&bytes| bytes < UNLIMITED).min()
    }

    /// How often it has reached that.
    pub fn memory_limit_hits(&self) -> Option<u64> {
        let events =
            || Some(self.keyed("memory.events", "max")? + self.keyed("memory.events", "high")?);
        events().or_else(|| self.number("memory.failcnt"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Mount;

    fn limits(
        files: &[(&str, &str)],
        controller: &str,
    ) -> Vec<(Option<f64>, Option<u64>, Option<u64>)> {
        let root = text::fixture(files);
        let root = root.path();
        let groups =
            Cgroup::with_controller(root, &Mount::all(root), &root.join("task"), controller);
        let figures = |group: &Cgroup| (group.cpus(), group.throttled_ns(), group.memory_bytes());
        groups.iter().map(figures).collect()
    }

    #[test]
    fn version_1_is_read_where_a_container_has_only_its_own_part() {
        let files = [
            (
                "task/cgroup",
                "3:cpuset:/\n2:cpu,cpuacct:/docker/a/job\n0::/\n",
            ),
            (
                "proc/self/mountinfo",
                "9 8 0:2 /docker/a /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
            ),
            ("cg/cpu/job/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu/cpu.cfs_quota_us", "40000\n"),
            ("cg/cpu/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu/cpu.stat", "nr_throttled 3\nthrottled_time 700\n"),
        ];
        assert_eq!(
            limits(&files, "cpu"),
            [(None, None, None), (Some(0.4), Some(700), None)]
        );
    }

    #[test]
    fn a_quota_that_a_namespace_hides_shows_in_the_local_time() {
        let files = [
            ("task/cgroup", "0::/\n"),
            (
                "proc/self/mountinfo",
                "9 8 0:2 / /cg rw - cgroup2 none rw\n",
            ),
            ("cg/cpu.max", "max 100000\n"),
            ("cg/cpu.stat", "throttled_usec 0\n"),
            ("cg/cpu.stat.local", "throttled_usec 5\n"),
            ("cg/memory.max", "max\n"),
            ("cg/memory.high", "4096\n"),
        ];
        assert_eq!(limits(&files, "cpu"), [(None, Some(5000), Some(4096))]);
    }

    #[test]
    fn a_quota_above_the_task_is_found() {
        let root = text::fixture(&[
            ("task/cgroup", "0::/vm.scope/vcpu0\n"),
            ("sys/fs/cgroup/cgroup.controllers", "cpu\n"),
            ("sys/fs/cgroup/vm.scope/vcpu0/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/vm.scope/cpu.max", "50000 100000\n"),
            (
                "sys/fs/cgroup/vm.scope/cpu.stat",
                "nr_periods 9\nnr_throttled 4\nthrottled_usec 70\n",
            ),
        ]);
        let group = Cgroup::of(root.path(), &root.path().join("task")).unwrap();
        let found = || {
            Vec::from_iter(
                group
                    .throttling_accounts()
                    .iter()
                    .map(|(group, ns)| format!("{group} {ns}")),
            )
        };
        assert_eq!(found(), ["/vm.scope 70000"]);
        std::fs::write(group.file("cpu.stat.local"), "throttled_usec 0\n").unwrap();
        assert_eq!(found(), ["/vm.scope/vcpu0 0"]);
    }
}
