//! Which core, L3 cache and NUMA node each CPU belongs to.

use std::{collections::BTreeMap, fs, path::Path};

use super::text;

/// The place of one logical CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The lowest CPU number on its core. SMT siblings have the same.
    pub core: u32,
    /// Its NUMA node, on a kernel that knows of them.
    pub node: Option<u32>,
    /// The id of its L3 cache, if it has one.
    pub cache: Option<u32>,
}

/// The CPUs that are online.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology(pub BTreeMap<u32, Cpu>);

impl Topology {
    /// Reads sysfs under `root`.
    pub fn read(root: &Path) -> Self {
        let cpus = root.join("sys/devices/system/cpu");
        let place = |number: u32| {
            let folder = cpus.join(format!("cpu{number}"));
            let siblings = text::read(&folder.join("topology/thread_siblings_list")).ok()?;
            let core = siblings.trim().split([',', '-']).next()?.parse().ok()?;
            let node = numbered(&folder, "node").next();
            let cache = text::value(&folder.join("cache/index3/id")).ok();
            Some((number, Cpu { core, node, cache }))
        };
        Self(numbered(&cpus, "cpu").filter_map(place).collect())
    }
}

/// Each N for which `folder` holds `prefix`N.
fn numbered(folder: &Path, prefix: &str) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix(prefix)?
            .parse()
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_share_a_core() {
        let root = text::fixture(&[
            (
                "sys/devices/system/cpu/cpu1/topology/thread_siblings_list",
                "1,65\n",
            ),
            (
                "sys/devices/system/cpu/cpu65/topology/thread_siblings_list",
                "1,65\n",
            ),
            ("sys/devices/system/cpu/cpu65/node1/cpulist", ""),
            (
                "sys/devices/system/cpu/cpu3/topology/thread_siblings_list",
                "2-3\n",
            ),
            ("sys/devices/system/cpu/cpu4/online", "0\n"),
        ]);
        let cpus = Topology::read(root.path()).0;
        let found: Vec<_> = cpus
            .iter()
            .map(|(n, cpu)| (*n, cpu.core, cpu.node))
            .collect();
        assert_eq!(found, [(1, 1, None), (3, 2, None), (65, 1, Some(1))]);
    }
}
