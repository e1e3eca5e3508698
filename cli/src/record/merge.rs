//! Makes one job's record of its ranks' records.

use std::collections::{BTreeMap, BTreeSet};

use vpapi_counters::job::Job;

use super::names::*;
use super::{Hotspots, MAX_INTERVALS, Rank, Record, Run, Timeline, Value, Values, sum, whole};

/// Beside the kinds of waiting, a job has the mean of its ranks' values of these.
const MEANS: [&str; 6] = [ON_CPU, MPI, SERIAL, BOUND, GPU_BUSY, HUGE_PAGES];
/// A job is as long, and as large, as its greatest rank.
const GREATEST: [&str; 5] = [WALL, CORRECTED_WALL, PEAK, CPU_LIMIT, MEMORY_LIMIT];
/// A rank's figures that its job's record has only in sum, beside those of [`PARALLELISM`].
const ONLY_IN_SUM: [&str; 8] = [
    ON_CPU,
    PEAK_CPU,
    OTHERS_CPU,
    CORRECTED_WALL,
    TASK_CLOCK,
    AGENT_STEAL,
    OVERHEAD,
    COUNTING,
];

/// Every rank of a node measures the same one.
pub fn is_of_the_node(name: &str) -> bool {
    let starts = |prefix: &&str| name.starts_with(prefix);
    name == ENERGY
        || [
            "vm:::",
            "rapl:::",
            "nvml:::",
            "net:::",
            "infiniband:::",
            "lustre:::",
            "coretemp:::",
            "stealtime:::",
        ]
        .iter()
        .any(starts)
}

/// `records` are those of at least one rank, in the order of their ranks.
pub fn job(records: Vec<Record>) -> Record {
    let first = &records[0];
    let job = first.job.clone().unwrap_or_default();
    let launched = job.ranks.unwrap_or(0);
    let mut merged = Record {
        command: first.command.clone(),
        machine: first.machine.clone(),
        environment: first.environment.clone(),
        job: Some(Job { rank: None, ..job }),
        ..Record::of(Vec::new())
    };
    let mut repeats = Vec::<Vec<_>>::new();
    for record in records {
        let rank = record.job.and_then(|job| job.rank).unwrap_or(0);
        repeats.resize_with(repeats.len().max(record.runs.len()), Vec::new);
        for (all, run) in repeats.iter_mut().zip(record.runs) {
            all.push((rank, record.host.clone().unwrap_or_default(), run));
        }
    }
    merged.runs = (repeats.into_iter().map(|runs| one_run(runs, launched))).collect();
    merged
}

fn one_run(runs: Vec<(u32, String, Run)>, launched: u32) -> Run {
    let longest = runs.iter().filter_map(|(_, _, run)| run.values.get(WALL));
    let intervals = runs
        .iter()
        .map(|(_, _, run)| run.timeline.end_ns.len())
        .max();
    let mut job = Run {
        timeline: Timeline::even(
            longest.map(|wall| wall.value).max().unwrap_or(0),
            intervals.unwrap_or(0).min(MAX_INTERVALS),
        ),
        missing_ranks: launched.saturating_sub(runs.len().try_into().unwrap_or(u32::MAX)),
        profile: Hotspots::mean(runs.iter().map(|(_, _, run)| run.profile.as_ref())),
        ..Run::default()
    };
    let mut profiled = Vec::new();
    let mut series = BTreeMap::<_, usize>::new();
    for (rank, host, run) in runs {
        job.status = job.status.max(run.status);
        job.processes += run.processes;
        job.timeline.add(&run.timeline);
        for name in run.timeline.series.into_keys() {
            *series.entry(name).or_default() += 1;
        }
        job.unknown.extend(run.unknown);
        job.names.add(&run.names);
        for (name, values) in run.regions {
            sum(job.regions.entry(name).or_default(), values);
        }
        job.mpi = job.mpi.or(run.mpi);
        profiled.extend(run.ranks);
        let values = run.values;
        job.ranks.push(Rank { rank, host, values });
    }
    (job.timeline.series).retain(|name, _| series[name] == job.ranks.len());
    for Rank { rank, values, .. } in profiled {
        let index = job.ranks.binary_search_by_key(&rank, |known| known.rank);
        if let Some((index, time)) = index.ok().zip(values.get(MPI)) {
            job.ranks[index].values.insert(MPI.into(), time.clone());
        }
    }
    job.values = totals(&job.ranks);
    job.unknown.retain(|name, _| !job.values.contains_key(name));
    for rank in &mut job.ranks {
        (rank.values).retain(|name, _| {
            let name = name.as_str();
            !is_of_the_node(name) && !ONLY_IN_SUM.contains(&name) && !PARALLELISM.contains(&name)
        });
    }
    job
}

/// The figures that all `ranks` have, as those of their job.
pub fn totals(ranks: &[Rank]) -> Values {
    let mut total = Values::new();
    let mut nodes = BTreeSet::new();
    for rank in ranks {
        let mut values = apart_from_mpi(&rank.values);
        // Ranks may share their CPUs or not, so idle times have no sum.
        values.remove(IDLE_CPU);
        let is_first = nodes.insert(&rank.host);
        for (name, value) in &mut values {
            if !is_first && (is_of_the_node(name) || name == OTHERS_CPU) {
                *value = Value::exact(0, "");
            }
        }
        sum(&mut total, values);
    }
    for (name, value) in &mut total {
        let name = name.as_str();
        if GREATEST.contains(&name) {
            let all = ranks.iter().filter_map(|rank| rank.values.get(name));
            *value = all.max_by_key(|value| value.value).unwrap_or(value).clone();
        } else if WAITS.contains(&name) || MEANS.contains(&name) {
            *value = Value::estimate(value.number() / ranks.len() as f64, &value.source);
        }
    }
    total
}

/// A rank's figures, with its time in MPI set apart: it waits there, even while it polls.
fn apart_from_mpi(values: &Values) -> Values {
    let get = |name| values.get(name).map(Value::number);
    let mut apart = values.clone();
    let (Some(mpi), Some(wall), Some(ran)) = (get(MPI), get(WALL), get(RAN)) else {
        return apart;
    };
    let steal = get(STEAL).unwrap_or(0.0);
    let outside = (1.0 - mpi / wall).clamp(0.0, 1.0);
    let for_cpu: f64 = WAITS_FOR_CPU.into_iter().filter_map(get).sum();
    // Most MPIs poll. Whatever the rank slept is taken to be spread over all of its time.
    let slept = (wall - ran - steal - for_cpu).max(0.0);
    let polled = (mpi - (for_cpu + slept) * (1.0 - outside)).clamp(0.0, (ran + steal).max(0.0));
    let stolen = steal * polled / (ran + steal).max(1.0);
    for name in [CPU_WAIT, QUOTA_WAIT] {
        (apart.entry(name.into()))
            .and_modify(|value| value.value = whole(value.number() * outside));
    }
    let parts = [(MPI_CPU, polled), (MPI_STEAL, stolen)];
    apart.extend(parts.map(|(name, ns)| (name.to_owned(), Value::estimate(ns, "mpi"))));
    apart
}

#[test]
fn a_nodes_totals_count_once_and_waiting_is_a_mean() {
    let rank = |(rank, host, wall): (u32, &str, i64)| {
        let figures = [
            (WALL, wall),
            (RAN, 10),
            (DISK_WAIT, wall / 2),
            ("vm:::exits", 7),
        ];
        let values = figures.map(|(name, count)| (name.to_owned(), Value::exact(count, "kernel")));
        let host = host.into();
        let values = values.into();
        Rank { rank, host, values }
    };
    let total = totals(&[(0, "a", 20), (1, "a", 40), (2, "b", 60)].map(rank));
    let found = [WALL, RAN, DISK_WAIT, "vm:::exits"].map(|name| total[name].value);
    assert_eq!(found, [60, 30, 20, 14]);
}
