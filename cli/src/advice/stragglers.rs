//! The ranks and nodes that held the others of a job up.

use std::collections::BTreeMap;

use serde::Serialize;

use super::finding::Finding;
use crate::human::duration;
use crate::record::names::*;
use crate::record::{Rank, Record};

pub const ID: &str = "slow_node";
/// So many nodes, and so many of each one's ranks, are shown to people.
const SHOWN: usize = 8;

/// A node's late ranks. Each time is how much more the latest of them had than a timely rank.
#[derive(Clone, Debug, Serialize)]
pub struct Straggler {
    pub host: String,
    pub ranks: Vec<u32>,
    pub delay_ns: f64,
    pub steal_ns: Option<f64>,
    /// For a CPU of its node, or for its quota.
    pub cpu_wait_ns: Option<f64>,
    /// Steal is at least half of the delay.
    pub by_steal: Option<bool>,
}

type Figure<'a> = &'a dyn Fn(&Rank) -> Option<f64>;

fn get(rank: &Rank, name: &str) -> Option<f64> {
    Some(rank.values.get(name)?.number())
}

/// Each rank's mean.
fn means(record: &Record, figure: Figure) -> BTreeMap<u32, f64> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for rank in record.runs.iter().flat_map(|run| &run.ranks) {
        if let Some(value) = figure(rank) {
            let sum = sums.entry(rank.rank).or_default();
            *sum = (sum.0 + value, sum.1 + 1.0);
        }
    }
    sums.into_iter()
        .map(|(rank, (sum, count))| (rank, sum / count))
        .collect()
}

/// Each rank's growth over the baseline, beyond the lower quartile: up to three in four may be late.
fn excess(baseline: Option<&Record>, record: &Record, figure: Figure) -> BTreeMap<u32, f64> {
    let mut growth = means(record, figure);
    let before = baseline.map(|baseline| means(baseline, figure));
    if let Some(before) = before.filter(|before| before.keys().eq(growth.keys())) {
        for (now, before) in growth.values_mut().zip(before.values()) {
            *now -= before;
        }
    }
    let mut sorted: Vec<_> = growth.values().copied().collect();
    sorted.sort_by(f64::total_cmp);
    for ns in growth.values_mut() {
        *ns -= sorted[(sorted.len() - 1) / 4];
    }
    growth
}

/// The nodes with a rank that was late by `least_ns` or more, the latest first.
pub fn find(baseline: Option<&Record>, record: &Record, least_ns: f64) -> Vec<Straggler> {
    let excess = |figure: Figure| excess(baseline, record, figure);
    let steal = excess(&|rank| get(rank, STEAL));
    let for_cpu = excess(&|rank| {
        let others = [RANK_WAIT, QUOTA_WAIT].map(|name| get(rank, name).unwrap_or(0.0));
        Some(get(rank, CPU_WAIT)? + others[0] + others[1])
    });
    let mut delays = excess(&|rank| Some(get(rank, WALL)? - get(rank, MPI)?));
    if delays.is_empty() {
        // Ranks that poll for a late rank end when it does, so their real times are equal.
        // The late one is then found by the time that it lost to steal and waiting.
        let waits = [STEAL, CPU_WAIT, RANK_WAIT, QUOTA_WAIT, DISK_WAIT];
        let lost = excess(&|rank| Some(waits.iter().filter_map(|name| get(rank, name)).sum()));
        delays = excess(&|rank| get(rank, WALL));
        for (rank, delay) in &mut delays {
            *delay = delay.max(lost[rank]);
        }
    }
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for rank in record.typical_run().iter().flat_map(|run| &run.ranks) {
        if let Some(&delay) = delays.get(&rank.rank).filter(|&&delay| delay >= least_ns) {
            nodes
                .entry(&rank.host)
                .or_default()
                .push((rank.rank, delay));
        }
    }
    let node = |(host, late): (&String, Vec<(u32, f64)>)| {
        let &(latest, delay_ns) = late.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let steal_ns = steal.get(&latest).copied();
        Some(Straggler {
            host: host.clone(),
            ranks: late.iter().map(|&(rank, _)| rank).collect(),
            delay_ns,
            steal_ns,
            cpu_wait_ns: for_cpu.get(&latest).copied(),
            by_steal: steal_ns.map(|ns| ns >= delay_ns / 2.0),
        })
    };
    let mut stragglers: Vec<_> = nodes.into_iter().filter_map(node).collect();
    stragglers.sort_by(|a, b| b.delay_ns.total_cmp(&a.delay_ns));
    stragglers
}

impl Straggler {
    fn ranks(&self) -> String {
        let shown: Vec<_> = self.ranks.iter().take(SHOWN).map(u32::to_string).collect();
        match self.ranks.len() - shown.len() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }

    /// What held it up, and what to do about that.
    fn cause(&self) -> (&'static str, &'static str) {
        match self.by_steal {
            Some(true) => (
                "steal",
                "replace that VM, or ask the operator about its neighbours",
            ),
            _ if self.cpu_wait_ns >= Some(self.delay_ns / 2.0) => (
                "waiting for a CPU",
                "look for other processes on that node, a quota, or ranks that share a CPU",
            ),
            Some(false) => (
                "not steal",
                "check how the work is divided, and run `vpapi doctor` on that node",
            ),
            None => ("unknown", "run `vpapi doctor` on that node"),
        }
    }
}

pub fn finding(stragglers: &[Straggler], whole_ns: f64) -> Option<Finding> {
    let latest = stragglers.first()?;
    let (cause, change) = latest.cause();
    let ns = latest.delay_ns.min(whole_ns);
    Some(Finding {
        id: ID,
        title: match stragglers.len() - 1 {
            0 => format!("Node {} held the job up", latest.host),
            more => format!("Node {} and {more} more held the job up", latest.host),
        },
        ns,
        share: ns / whole_ns,
        evidence: format!(
            "its ranks ({}) were up to {} later than the others, and the cause is {cause}",
            latest.ranks(),
            duration(latest.delay_ns)
        ),
        change: change.into(),
    })
}

/// A table, with its heads.
pub fn rows(stragglers: &[Straggler]) -> Vec<Vec<String>> {
    let time = |ns: Option<f64>| ns.map_or("unknown".into(), duration);
    let heads = ["node", "ranks", "late by", "steal", "for a CPU", "cause"];
    let mut rows = vec![heads.map(str::to_owned).into()];
    rows.extend(stragglers.iter().take(SHOWN).map(|node| {
        let [delay, steal, cpu] = [Some(node.delay_ns), node.steal_ns, node.cpu_wait_ns].map(time);
        vec![
            node.host.clone(),
            node.ranks(),
            delay,
            steal,
            cpu,
            node.cause().0.into(),
        ]
    }));
    let more = stragglers.len().saturating_sub(SHOWN);
    rows.extend((more > 0).then(|| vec![format!("and {more} more")]));
    rows
}
