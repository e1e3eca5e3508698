//! Finds control groups, and reads their processes, memory and pressure stalls.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
};

use super::{mount::Mount, text};

/// The control group of a task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup {
    mount: PathBuf,
    path: PathBuf,
}

impl Cgroup {
    /// The group of `task`, a folder under `/proc`, where only version 2 is mounted.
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

    /// The group of `task` in the hierarchy that has this `controller`, of either version, and then
    /// those above it as far as they can be seen.
    pub fn with_controller(
        root: &Path,
        mounts: &[Mount],
        task: &Path,
        controller: &str,
    ) -> Vec<Self> {
        let groups = text::read(&task.join("cgroup")).unwrap_or_default();
        let has_it = |list: &str| list.split(',').any(|name| name == controller);
        let lines = groups
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let found = match lines.clone().find(|(controllers, _)| has_it(controllers)) {
            Some((_, path)) => {
                let is_its = |mount: &&Mount| mount.kind == "cgroup" && has_it(&mount.options);
                mounts.iter().rfind(is_its).zip(Some(path))
            }
            None => {
                let mut unified = lines.filter(|(controllers, _)| controllers.is_empty());
                let mount = mounts.iter().rfind(|mount| mount.kind == "cgroup2");
                mount.zip(unified.next().map(|(_, path)| path))
            }
        };
        let Some((mount, path)) = found else {
            return Vec::new();
        };
        let top = root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point));
        let Ok(below) = Path::new(path).strip_prefix(&mount.root) else {
            return Vec::new();
        };
        let group = Self {
            mount: top,
            path: below.to_owned(),
        };
        group.ancestors().collect()
    }

    /// This group, and then those above it.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().map(|path| Self {
            mount: self.mount.clone(),
            path: path.to_owned(),
        })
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

    /// Its folder.
    pub fn folder(&self) -> PathBuf {
        self.mount.join(&self.path)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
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
