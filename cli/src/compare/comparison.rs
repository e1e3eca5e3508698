//! One record against the baseline. The terminal, JSON, CSV and HTML all show this.

use std::collections::BTreeMap;

use serde::Serialize;

use super::input::{self, Input};
use super::warnings;
use crate::advice::Advice;
use crate::causes::{self, Part};
use crate::ledger::Ledger;
use crate::record::counts::{counts_kernel, with_common_names};
use crate::record::probe::Probe;
use crate::record::{Hotspots, Run, Values, names};
use crate::statistics::{Change, Sample};

/// A smaller change counts as noise: machines drift this much between two batches of runs, however
/// steady each batch is.
const MIN_CHANGE_PERCENT: f64 = 1.0;
/// A record has findings if its whole interval lies this far above the baseline.
const DRIFT_PERCENT: f64 = 5.0;
/// Where a side has only one run, a smaller change gets no findings.
const UNTESTED_PERCENT: f64 = 10.0;

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub other: String,
    pub runs: [usize; 2],
    pub warnings: Vec<String>,
    pub whole: Scope,
    pub regions: BTreeMap<String, Scope>,
    /// Those of the baseline and of the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledgers: Option<[Ledger; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiles: Option<[Hotspots; 2]>,
    #[serde(flatten)]
    pub advice: Advice,
    /// A run of either side did not do all its work.
    #[serde(skip)]
    pub failure: Option<String>,
    /// Each side's run of median length, for the charts.
    #[serde(skip)]
    pub typical: [Run; 2],
}

/// The whole run, or one region.
#[derive(Serialize)]
pub struct Scope {
    pub verdict: Verdict,
    pub wall_ns: Change,
    /// How many threads each side has, if that differs. `wall_ns` is then that of the longest thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<[i64; 2]>,
    pub causes: Vec<Part>,
    /// The other figures that every run of both sides has.
    pub figures: BTreeMap<String, Figure>,
}

#[derive(Serialize)]
pub struct Figure {
    #[serde(flatten)]
    pub change: Change,
    pub sources: [String; 2],
    pub exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    NoSignificantDifference,
    /// A single run says nothing about noise.
    Untested,
}

impl Comparison {
    pub fn of(baseline: &Input, other: &Input, probes: Option<&[Probe; 2]>) -> Option<Self> {
        let records = [&baseline.record, &other.record];
        let region = |name: &String| {
            let sides = records.map(|record| {
                record
                    .runs
                    .iter()
                    .filter_map(|run| run.regions.get(name))
                    .collect()
            });
            Some((name.clone(), Scope::of(sides)?))
        };
        let whole =
            Scope::of(records.map(|record| record.runs.iter().map(|run| &run.values).collect()))?;
        let wall = whole.wall_ns;
        let is_clear = match wall.margin {
            None => wall.percent() >= Some(UNTESTED_PERCENT),
            Some(margin) => 100.0 * (wall.difference - margin) >= DRIFT_PERCENT * wall.baseline,
        };
        let advice = if is_clear {
            Advice::against(records, probes, &whole.causes, wall.difference)
        } else if whole.verdict == Verdict::Slower {
            Advice::within_drift()
        } else {
            Advice::default()
        };
        Some(Self {
            advice,
            ledgers: Ledger::of(records[0])
                .zip(Ledger::of(records[1]))
                .map(<[_; 2]>::from),
            profiles: records[0]
                .hotspots()
                .zip(records[1].hotspots())
                .map(<[_; 2]>::from),
            typical: records.map(|record| record.typical_run().cloned().unwrap_or_default()),
            failure: other.failure().or_else(|| baseline.failure()),
            baseline: baseline.name.clone(),
            other: other.name.clone(),
            runs: records.map(|record| record.runs.len()),
            warnings: warnings::about(baseline, other),
            whole,
            regions: input::regions(&baseline.record)
                .into_iter()
                .filter_map(region)
                .collect(),
        })
    }

    /// The whole run, and then the regions from the one that changed most.
    pub fn scopes(&self) -> Vec<(Option<&str>, &Scope)> {
        let mut scopes: Vec<_> = self
            .regions
            .iter()
            .map(|(name, scope)| (Some(name.as_str()), scope))
            .collect();
        scopes.sort_by(|a, b| {
            b.1.wall_ns
                .difference
                .abs()
                .total_cmp(&a.1.wall_ns.difference.abs())
        });
        scopes.insert(0, (None, &self.whole));
        scopes
    }
}

impl Scope {
    fn of(sides: [Vec<&Values>; 2]) -> Option<Self> {
        let counts_kernel = [
            counts_kernel(sides[0].first()?),
            counts_kernel(sides[1].first()?),
        ];
        let mut sides =
            sides.map(|runs| runs.into_iter().map(with_common_names).collect::<Vec<_>>());
        let threads = differing_threads(&sides);
        for values in sides.iter_mut().flatten() {
            values.remove(names::THREADS);
            let longest = values.remove(names::LONGEST_THREAD);
            if let (Some(longest), Some(_)) = (longest, threads) {
                values.insert(names::WALL.into(), longest);
            }
        }
        let [baseline, other] = sides;
        let figure = |name: &String| {
            let [a, b] = [&baseline, &other].map(|runs| {
                runs.iter()
                    .map(|run| run.get(name))
                    .collect::<Option<Vec<_>>>()
            });
            let sides = [a?, b?];
            let [a, b] = sides
                .each_ref()
                .map(|values| Sample::of(values.iter().map(|value| value.number())));
            let exact = sides.iter().flatten().all(|value| value.is_exact());
            let sources = sides.map(|values| values[0].source.clone());
            Some((
                name.clone(),
                Figure {
                    change: Change::between(a, b),
                    sources,
                    exact,
                },
            ))
        };
        let mut figures: BTreeMap<_, _> = baseline[0].keys().filter_map(figure).collect();
        let wall_ns = figures.remove(names::WALL)?.change;
        let is_large = wall_ns
            .percent()
            .is_none_or(|percent| percent.abs() >= MIN_CHANGE_PERCENT);
        let verdict = match wall_ns.is_beyond_noise() {
            None => Verdict::Untested,
            Some(true) if is_large && wall_ns.difference > 0.0 => Verdict::Slower,
            Some(true) if is_large => Verdict::Faster,
            Some(_) => Verdict::NoSignificantDifference,
        };
        Some(Self {
            verdict,
            wall_ns,
            threads,
            causes: causes::explain([&baseline, &other], counts_kernel),
            figures,
        })
    }
}

/// The most threads of each side's regions, unless all runs have as many. Threads run side by side,
/// so the sum of their real times grows with their number although the job takes no longer.
fn differing_threads(sides: &[Vec<Values>; 2]) -> Option<[i64; 2]> {
    let mut most = [0; 2];
    let mut fewest = i64::MAX;
    for (most, runs) in most.iter_mut().zip(sides) {
        for values in runs {
            values.get(names::LONGEST_THREAD)?;
            let threads = values.get(names::THREADS)?.value;
            *most = threads.max(*most);
            fewest = fewest.min(threads);
        }
    }
    (most != [fewest; 2]).then_some(most)
}
