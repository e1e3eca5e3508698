//! How well one record's job used its CPUs and its GPU, in words.

use super::{bound, mean, work_ns};
use crate::record::names::*;
use crate::record::{Record, whole};

/// A shorter run has too few samples for a verdict.
const SHORTEST_NS: f64 = 200e6;
/// With this many ready threads for each CPU, they get in each other's way.
const CROWDED: f64 = 1.5;
/// A share of the time that is worth a sentence.
const NOTABLE: f64 = 0.15;
/// The busiest thread may run this many times as long as the mean of the busy ones.
const BALANCED: f64 = 1.2;

fn percent(share: f64) -> i64 {
    whole(100.0 * share.clamp(0.0, 1.0))
}

/// How many threads were ready for each CPU that they could use, if that is too many.
pub fn has_too_many_threads(record: &Record) -> Option<f64> {
    let ratio = mean(record, READY)? / 100.0 / mean(record, USABLE_CPUS)?;
    (ratio >= CROWDED).then_some(ratio)
}

fn imbalance(record: &Record, workers: f64) -> Option<f64> {
    let threads = &record.typical_run()?.threads;
    let busy = threads.get(..usize::try_from(whole(workers)).ok()?)?;
    let all: f64 = busy.iter().map(|thread| thread.cpu_ns as f64).sum();
    Some(busy.first()?.cpu_ns as f64 * workers / all).filter(|&ratio| ratio > BALANCED)
}

/// Some sentences, or none for a record without a ledger.
pub fn verdict(record: &Record) -> Vec<String> {
    let mut all = sentences(record).unwrap_or_default();
    all.extend(bound::sentence(record));
    all
}

fn sentences(record: &Record) -> Option<Vec<String>> {
    let get = |name: &str| mean(record, name);
    let wall_ns = get(WALL).filter(|&ns| ns >= SHORTEST_NS)?;
    let running_ns = get(ON_CPU)?.max(1.0);
    let allowed = get(ALLOWED_CPUS)?;
    let workers = get(WORKERS)?.round();
    let used = work_ns(get)? / wall_ns;
    let quota = get(CPU_LIMIT)
        .map(|percent| percent / 100.0)
        .filter(|&cpus| cpus < allowed);
    let mut first = format!("It kept {used:.1} of its {allowed:.0} CPUs busy");
    if let Some(quota) = quota {
        first += &format!(", under a quota of {quota:.2}");
    }
    first += &format!(
        ": an efficiency of {}%",
        percent(used / quota.unwrap_or(allowed))
    );
    if let Some(idle) = get(IDLE_CPU).map(|ns| ns / wall_ns / allowed) {
        first += &format!(". They were idle for {}% of the time", percent(idle));
    }
    let mut all = vec![first + "."];

    let serial = get(SERIAL)? / running_ns;
    let is_working = running_ns > NOTABLE * wall_ns;
    if get(BOUND)? > NOTABLE * wall_ns {
        all.push(format!(
            "Its {workers:.0} busy threads are bound so that they share CPUs."
        ));
    } else if let Some(ratio) = has_too_many_threads(record) {
        all.push(format!(
            "It has {ratio:.1} ready threads for each CPU. If they spin at barriers, most of their CPU time is wasted."
        ));
    } else if let Some(quota) = quota.filter(|quota| workers > quota.ceil()) {
        all.push(format!(
            "Its {workers:.0} busy threads share a quota of {quota:.2} CPUs."
        ));
    } else if is_working && workers < allowed {
        all.push(format!("Its number of busy threads is {workers:.0}."));
    }
    if is_working && workers > 1.0 && serial > NOTABLE {
        all.push(format!(
            "One thread ran alone for {}% of its running time.",
            percent(serial)
        ));
    } else if let Some(ratio) = imbalance(record, workers) {
        all.push(format!(
            "The busiest thread ran {ratio:.1} times as long as the mean."
        ));
    }
    if let Some(polled) = get(MPI_CPU)
        .map(|ns| ns / wall_ns / used)
        .filter(|&share| share > NOTABLE)
    {
        all.push(format!(
            "It spun in MPI for {}% of its CPU time.",
            percent(polled)
        ));
    }
    if let Some(busy_ns) = get(GPU_BUSY) {
        all.push(format!(
            "Its GPU was busy for {}% of the time.",
            percent(busy_ns / wall_ns)
        ));
    }
    Some(all)
}
