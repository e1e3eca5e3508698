//! resctrl: the CPU's account of who fills its L3 caches, and whose traffic goes to memory.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::text;

const MOUNT: &str = "sys/fs/resctrl";
const MONITORING_GROUPS: &str = "mon_groups";

/// A control group of resctrl's, or a monitoring group below one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resctrl {
    control: PathBuf,
    monitoring: Option<String>,
}

/// A group's use of one L3 cache. A control group's includes that of its monitoring groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheUsage {
    /// The cache's id.
    pub cache: u32,
    /// What the group has in it now.
    pub occupancy_bytes: Option<u64>,
    /// The group's traffic between it and memory so far.
    pub traffic_bytes: Option<u64>,
}

impl Resctrl {
    /// Whether resctrl is mounted, on a CPU that can monitor.
    pub fn is_mounted(root: &Path) -> bool {
        root.join(MOUNT).join("mon_data").exists()
    }

    /// The group of `task`, a folder under `/proc`.
    pub fn of(root: &Path, task: &Path) -> io::Result<Self> {
        text::parsed(&task.join("cpu_resctrl_groups"), |text| {
            let field = |key| text.lines().find_map(|line| line.strip_prefix(key));
            let monitoring = field("mon:")?;
            Some(Self {
                control: root
                    .join(MOUNT)
                    .join(field("res:")?.trim_start_matches('/')),
                monitoring: (!monitoring.is_empty()).then(|| monitoring.to_owned()),
            })
        })
    }

    /// All control groups. Together they hold every task.
    pub fn control_groups(root: &Path) -> Vec<Self> {
        let mount = root.join(MOUNT);
        let below = fs::read_dir(&mount).into_iter().flatten().flatten();
        let folders = below.map(|entry| entry.path()).chain([mount]);
        let groups = folders.filter(|folder| folder.join(MONITORING_GROUPS).exists());
        groups
            .map(|control| Self {
                control,
                monitoring: None,
            })
            .collect()
    }

    /// The monitoring groups below its control group.
    pub fn monitoring_groups(&self) -> Vec<Self> {
        let entries = fs::read_dir(self.control.join(MONITORING_GROUPS));
        let names = entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        names
            .map(|name| self.with_name(Some(&name.to_string_lossy())))
            .collect()
    }

    /// The monitoring group of that name below its control group, or with `None` the control group.
    pub fn with_name(&self, name: Option<&str>) -> Self {
        Self {
            control: self.control.clone(),
            monitoring: name.map(str::to_owned),
        }
    }

    /// Its name, if it is a monitoring group.
    pub fn name(&self) -> Option<&str> {
        self.monitoring.as_deref()
    }

    /// Its folder.
    pub fn folder(&self) -> PathBuf {
        match &self.monitoring {
            Some(name) => self.control.join(MONITORING_GROUPS).join(name),
            None => self.control.clone(),
        }
    }

    /// Whether all its tasks are threads of `process`, a folder under `/proc`.
    pub fn holds_only(&self, process: &Path) -> bool {
        let is_its = |thread: &str| process.join("task").join(thread).exists();
        text::read(&self.folder().join("tasks")).is_ok_and(|tasks| tasks.lines().all(is_its))
    }

    /// Its use of each cache. A figure is missing if the CPU has no counter for it.
    pub fn usage(&self) -> io::Result<Vec<CacheUsage>> {
        let mut caches = Vec::new();
        for entry in fs::read_dir(self.folder().join("mon_data"))? {
            let entry = entry?;
            let name = entry.file_name();
            let id = name
                .to_str()
                .and_then(|name| name.strip_prefix("mon_L3_")?.parse().ok());
            let read = |file| text::value(&entry.path().join(file)).ok();
            caches.extend(id.map(|cache| CacheUsage {
                cache,
                occupancy_bytes: read("llc_occupancy"),
                traffic_bytes: read("mbm_total_bytes"),
            }));
        }
        Ok(caches)
    }
}

#[test]
fn a_task_leads_to_its_groups_figures_and_a_lost_counter_is_no_zero() {
    let root = text::fixture(&[
        ("proc/7/cpu_resctrl_groups", "res:gold\nmon:web\n"),
        ("proc/7/task/8/stat", ""),
        ("sys/fs/resctrl/gold/tasks", "8\n9\n"),
        ("sys/fs/resctrl/gold/mon_groups/web/tasks", "8\n"),
        (
            "sys/fs/resctrl/gold/mon_groups/web/mon_data/mon_L3_01/llc_occupancy",
            "64\n",
        ),
        (
            "sys/fs/resctrl/gold/mon_groups/web/mon_data/mon_L3_01/mbm_total_bytes",
            "Unavailable\n",
        ),
    ]);
    let process = root.path().join("proc/7");
    let group = Resctrl::of(root.path(), &process).unwrap();
    assert!(group.holds_only(&process) && !group.with_name(None).holds_only(&process));
    let expected = CacheUsage {
        cache: 1,
        occupancy_bytes: Some(64),
        traffic_bytes: None,
    };
    assert_eq!(group.usage().unwrap(), [expected]);
}
