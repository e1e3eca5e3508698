//! A VM's use of what it shares with no steal to show for it: L3 caches and memory bandwidth.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vpapi_counters::host::{Resctrl, Topology};
use vpapi_snapshot::CacheUse;

use super::lifetime::{Kind, Lifetime};
use super::{Layout, Vm, accounts::Traffic};

/// A guest's figures move no more often, since fine readings of traffic show what neighbours do.
const GUEST_STEP: Duration = Duration::from_secs(1);

/// The use of each cache by these groups together.
fn sum(groups: &[Resctrl]) -> io::Result<Vec<CacheUse>> {
    let add = |sum: Option<u64>, more: Option<u64>| {
        sum.into_iter().chain(more).reduce(u64::saturating_add)
    };
    let mut caches = BTreeMap::<u32, CacheUse>::new();
    for group in groups {
        for usage in group.usage()? {
            let sum = caches.entry(usage.cache).or_default();
            sum.cache = usage.cache;
            sum.occupancy_bytes = add(sum.occupancy_bytes, usage.occupancy_bytes);
            sum.traffic_bytes = add(sum.traffic_bytes, usage.traffic_bytes);
        }
    }
    Ok(caches.into_values().collect())
}

/// The use of each cache by all of the host's tasks.
///
/// A group that is removed takes all its traffic out of the kernel's figures, so only their growth counts.
pub fn caches_of_host() -> Vec<CacheUse> {
    static TOTALS: LazyLock<Mutex<Lifetime>> = LazyLock::new(Mutex::default);
    let mut totals = TOTALS.lock();
    let mut caches = sum(&Resctrl::control_groups(Path::new("/"))).unwrap_or_default();
    for used in &mut caches {
        if let Some(bytes) = &mut used.traffic_bytes {
            totals.advance(used.cache.to_string(), Kind::Shrinking, bytes);
        }
    }
    caches
}

impl Vm {
    /// Its use of each cache, from the groups of resctrl that hold its vCPUs and nobody else.
    pub fn caches(&self, layout: &Layout) -> io::Result<Vec<CacheUse>> {
        let of = |thread| Resctrl::of(Path::new("/"), &self.process.task(thread));
        let groups: BTreeSet<_> = layout
            .vcpus
            .iter()
            .map(|vcpu| of(vcpu.thread))
            .collect::<io::Result<_>>()?;
        if groups.is_empty()
            || !groups
                .iter()
                .all(|group| group.holds_only(self.process.folder()))
        {
            return Err(io::Error::other(
                "the VM has no resctrl group of its own: start vpapi-resctrl.service",
            ));
        }
        // A control group's figures include those of the monitoring groups below it.
        let is_counted_twice =
            |group: &Resctrl| group.name().is_some() && groups.contains(&group.with_name(None));
        sum(&Vec::from_iter(
            groups
                .iter()
                .filter(|group| !is_counted_twice(group))
                .cloned(),
        ))
    }

    /// The traffic since its guest first asked.
    pub(super) fn coarse_traffic(&self) -> Result<Traffic, String> {
        let mut account = self.traffic.lock();
        if account.read.is_some_and(|read| read.elapsed() < GUEST_STEP) {
            return Ok(account.sums);
        }
        let layout = self.layout();
        let own = self
            .caches(&layout)
            .map_err(|_| "resctrl does not monitor this VM")?;
        let topology = Topology::read(Path::new("/"));
        let places = layout
            .vcpus
            .iter()
            .filter_map(|vcpu| topology.0.get(&vcpu.cpu()?)?.cache);
        let places: BTreeSet<_> = places.collect();
        for all in caches_of_host() {
            let own = own.iter().find(|usage| usage.cache == all.cache);
            let Some((own_bytes, all_bytes)) =
                own.and_then(|usage| usage.traffic_bytes.zip(all.traffic_bytes))
            else {
                continue;
            };
            let now = Traffic {
                own_bytes,
                others_bytes: all_bytes.saturating_sub(own_bytes),
            };
            let before = account.latest.insert(all.cache, now).unwrap_or(now);
            account.sums.own_bytes += now.own_bytes.saturating_sub(before.own_bytes);
            if places.contains(&all.cache) {
                account.sums.others_bytes += now.others_bytes.saturating_sub(before.others_bytes);
            }
        }
        if account.latest.is_empty() {
            return Err("the CPU does not count traffic to memory".into());
        }
        account.read = Some(Instant::now());
        Ok(account.sums)
    }
}
