//! Control groups of version 2: CPU throttling, huge pages and pressure stalls.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
};

use super::text;

/// The control group of a task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup {
    mount: PathBuf,
    path: PathBuf,
}

impl Cgroup {
    /// The group of `task`, a folder under `/proc`.
    pub fn of(root: &Path, task: &Path) -> io::Result<Self> {
        let groups = text::read(&task.join("cgroup"))?;
        let mount = root.join("sys/fs/cgroup");
        let path = groups.lines().find_map(|line| line.strip_prefix("0::/"));
        match path {
            Some(path) if mount.join("cgroup.controllers").exists() => Ok(Self {
                mount,
                path: path.into(),
            }),
            _ => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the unified cgroup hierarchy is not mounted",
            )),
        }
    }

    /// For how long quotas have stopped its tasks, by the groups that keep account of that.
    ///
    /// Since Linux 6.6 that is the nearest one with the CPU controller, whichever quota did it. Before,
    /// it is each one above with a quota, whether or not these tasks wanted to run.
    pub fn throttled_ns(&self) -> Vec<(Self, u64)> {
        let groups = self.path.ancestors().map(|path| Self {
            mount: self.mount.clone(),
            path: path.to_owned(),
        });
        let account = |group: Self, file| {
            let stat = text::read(&group.file(file)).ok()?;
            Some((
                group,
                text::keyed(&stat, "throttled_usec")?.checked_mul(1000)?,
            ))
        };
        if let Some(local) = groups
            .clone()
            .find_map(|group| account(group, "cpu.stat.local"))
        {
            return vec![local];
        }
        let has_quota = |group: &Self| {
            text::read(&group.file("cpu.max")).is_ok_and(|max| !max.starts_with("max"))
        };
        groups
            .filter(has_quota)
            .filter_map(|group| account(group, "cpu.stat"))
            .collect()
    }

    /// The lowest group that holds both.
    pub fn common_ancestor(self, other: &Self) -> Option<Self> {
        let path = (other.path.ancestors()).find(|path| self.path.starts_with(path))?;
        Some(Self {
            path: path.to_owned(),
            ..self
        })
    }

    /// Whether it holds the whole machine.
    pub fn is_root(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    /// The processes in it, and in the groups of threads below it.
    pub fn processes(&self) -> io::Result<Vec<i32>> {
        text::parsed(&self.file("cgroup.procs"), |text| {
            text.lines().map(|pid| pid.parse().ok()).collect()
        })
    }

    /// Its private and shared memory in transparent huge pages.
    pub fn transparent_huge_bytes(&self) -> io::Result<u64> {
        text::parsed(&self.file("memory.stat"), |text| {
            Some(text::keyed(text, "anon_thp")? + text::keyed(text, "shmem_thp").unwrap_or(0))
        })
    }

    /// The time in which some of its tasks waited for `resource`: `cpu`, `memory` or `io`.
    pub fn stalled_ns(&self, resource: &str) -> io::Result<u64> {
        stalled_ns(&self.file(&format!("{resource}.pressure")))
    }

    /// Its private and shared memory on each NUMA node, without reserved huge pages.
    pub fn bytes_by_node(&self) -> io::Result<Vec<(u32, u64)>> {
        let stat = text::read(&self.file("memory.numa_stat"))?;
        let mut nodes = BTreeMap::new();
        for (kind, parts) in stat.lines().filter_map(|line| line.split_once(' ')) {
            if !matches!(kind, "anon" | "shmem") {
                continue;
            }
            for (node, bytes) in parts
                .split(' ')
                .filter_map(|part| part.strip_prefix('N')?.split_once('='))
            {
                if let (Ok(node), Ok(bytes)) = (node.parse(), bytes.parse::<u64>()) {
                    *nodes.entry(node).or_default() += bytes;
                }
            }
        }
        Ok(nodes.into_iter().collect())
    }

    /// The nearest of these files, in it or above it, that sets a limit, and the file's first line.
    pub fn limit(&self, files: &[&str]) -> Option<(PathBuf, String)> {
        let groups = self.path.ancestors().map(|path| self.mount.join(path));
        let mut paths = groups.flat_map(|group| files.iter().map(move |file| group.join(file)));
        paths.find_map(|path| {
            let line = text::read(&path).ok()?.lines().next()?.to_owned();
            (!line.starts_with("max")).then_some((path, line))
        })
    }

    /// Its folder.
    pub fn folder(&self) -> PathBuf {
        self.mount.join(&self.path)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }
}

/// The time in which some task was stalled, from a file of pressure stall information.
pub fn stalled_ns(file: &Path) -> io::Result<u64> {
    text::parsed(file, |text| {
        let some = text.lines().find(|line| line.starts_with("some "))?;
        let microseconds: u64 = some.split_once("total=")?.1.parse().ok()?;
        microseconds.checked_mul(1000)
    })
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                    .throttled_ns()
                    .iter()
                    .map(|(group, ns)| format!("{group} {ns}")),
            )
        };
        assert_eq!(found(), ["/vm.scope 70000"]);
        std::fs::write(group.file("cpu.stat.local"), "throttled_usec 0\n").unwrap();
        assert_eq!(found(), ["/vm.scope/vcpu0 0"]);
    }
}
