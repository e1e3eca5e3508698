//! A run's functions, kinds of code and MPI calls, as the cells of tables. Each table has its heads.

use crate::human::{duration, figure};
use crate::record::{Hotspot, Hotspots, Kinds, Run};

type Rows = Vec<Vec<String>>;

/// A smaller share is left out.
const SHOWN: f64 = 0.005;
/// A function's kinds are listed from this share of its time.
const NOTABLE: f64 = 0.15;

fn heads(titles: &[&str]) -> Rows {
    vec![titles.iter().map(|&title| title.to_owned()).collect()]
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Such as `70% memory accesses, 20% branches`. A system call's name says it all.
fn mixture(function: &Hotspot) -> String {
    if function.file.is_empty() {
        return String::new();
    }
    let notable = function
        .kinds
        .shares()
        .into_iter()
        .filter(|(_, share)| *share >= NOTABLE);
    let parts = notable.map(|(kind, share)| format!("{} {}", percent(share), kind.label()));
    Vec::from_iter(parts).join(", ")
}

pub fn functions(hotspots: &Hotspots, most: usize) -> Rows {
    let mut rows = heads(&["function", "share", "kinds of code"]);
    for function in hotspots.functions.iter().take(most) {
        let share = function.kinds.total() / hotspots.kinds.total();
        if share >= SHOWN {
            rows.push(vec![function.told(), percent(share), mixture(function)]);
        }
    }
    rows
}

pub fn kinds(kinds: &Kinds) -> Rows {
    let mut rows = heads(&["kind", "share"]);
    let shown = kinds
        .shares()
        .into_iter()
        .filter(|(_, share)| *share >= SHOWN);
    rows.extend(shown.map(|(kind, share)| vec![kind.label().into(), percent(share)]));
    rows
}

/// The functions whose times differ most.
pub fn changed_functions([baseline, other]: &[Hotspots; 2], most: usize) -> Rows {
    let time = |side: &Hotspots, name| side.find(name).map_or(0.0, |found| found.kinds.total());
    let gone = baseline
        .functions
        .iter()
        .filter(|function| other.find(&function.name).is_none());
    let mut all: Vec<_> = (other.functions.iter().chain(gone))
        .map(|function| {
            (
                function,
                time(baseline, &function.name),
                time(other, &function.name),
            )
        })
        .filter(|(_, before, now)| (now - before).abs() >= SHOWN * other.kinds.total())
        .collect();
    all.sort_by(|a, b| (b.2 - b.1).abs().total_cmp(&(a.2 - a.1).abs()));
    let mut rows = heads(&["function", "baseline", "other", "kinds of code"]);
    for (function, before, now) in all.into_iter().take(most) {
        rows.push(vec![
            function.told(),
            duration(before),
            duration(now),
            mixture(function),
        ]);
    }
    rows
}

pub fn changed_kinds([baseline, other]: &[Hotspots; 2]) -> Rows {
    let mut both = baseline.kinds.clone();
    for (&kind, &ns) in &other.kinds.0 {
        both.add(kind, ns);
    }
    let mut rows = heads(&["kind", "baseline", "other"]);
    for (kind, _) in both
        .shares()
        .into_iter()
        .filter(|(_, share)| *share >= SHOWN)
    {
        let [before, now] = [baseline, other].map(|side| duration(side.kinds.of(&[kind])));
        rows.push(vec![kind.label().into(), before, now]);
    }
    rows
}

/// The costliest call sites of the MPI profile.
pub fn mpi_sites(run: &Run) -> Rows {
    let site = |site: &serde_json::Value| {
        let caller = match site["caller"].as_str() {
            Some(caller) => caller.to_owned(),
            None => format!(
                "{} {:#x}",
                site["file"].as_str()?,
                site["address"].as_u64()?
            ),
        };
        Some(vec![
            site["function"].as_str()?.to_owned(),
            figure("calls", site["calls"].as_f64()?),
            duration(site["ns"].as_f64()?),
            caller,
        ])
    };
    let sites = run.mpi.iter().filter_map(|mpi| mpi["sites"].as_array());
    let mut rows = heads(&["MPI function", "calls", "time", "called from"]);
    rows.extend(sites.flatten().filter_map(site));
    rows
}
