//! What a rule may look at: a record, and its baseline if it has one.

use crate::human::with_unit;
use crate::record::counts::with_common_names;
use crate::record::names::HUGE_PAGES;
use crate::record::probe::Probe;
use crate::record::{Description, Hotspots, Names, Record, Values, mean_of};

pub struct Case<'a> {
    pub baseline: Option<&'a Record>,
    pub record: &'a Record,
    /// The profiles of the baseline and of the record.
    pub hotspots: [Option<Hotspots>; 2],
    /// Those of their machines.
    pub probes: Option<&'a [Probe; 2]>,
    /// The runs of both, with common names for their counts.
    runs: [Vec<Values>; 2],
}

fn mean(runs: &[Values], name: &str) -> Option<f64> {
    if name == HUGE_PAGES {
        // A run lacks it if the job's memory was small whenever it was looked at.
        return mean_of(runs.iter().filter(|run| run.contains_key(name)), name);
    }
    mean_of(runs, name)
}

impl<'a> Case<'a> {
    pub fn new(baseline: Option<&'a Record>, record: &'a Record) -> Self {
        let runs = [baseline, Some(record)].map(|side| {
            let runs = side.iter().flat_map(|record| &record.runs);
            runs.map(|run| with_common_names(&run.values)).collect()
        });
        Self {
            baseline,
            record,
            hotspots: [baseline.and_then(Record::hotspots), record.hotspots()],
            probes: None,
            runs,
        }
    }

    pub fn before(&self, name: &str) -> Option<f64> {
        mean(&self.runs[0], name)
    }

    pub fn now(&self, name: &str) -> Option<f64> {
        mean(&self.runs[1], name)
    }

    /// By how much a figure exceeds the baseline's, or zero if there is no baseline.
    pub fn growth(&self, name: &str) -> Option<f64> {
        Some(self.now(name)? - self.baseline.map_or(Some(0.0), |_| self.before(name))?)
    }

    /// The figure in words.
    pub fn told_alone(&self, name: &str) -> Option<String> {
        Some(with_unit(name, self.now(name)?))
    }

    /// The figure, and the baseline's beside it.
    pub fn told(&self, name: &str) -> Option<String> {
        let before = self
            .before(name)
            .map(|before| format!(" (baseline: {})", with_unit(name, before)));
        Some(with_unit(name, self.now(name)?) + &before.unwrap_or_default())
    }

    /// The names of all the record's runs.
    pub fn names(&self) -> Names {
        let mut names = Names::default();
        for run in &self.record.runs {
            names.add(&run.names);
        }
        names
    }

    pub fn machine(&self) -> Option<&'a Description> {
        self.record.machine.as_ref()
    }

    /// A setting of the baseline's machine and of this one, if both are known.
    pub fn both<T>(&self, setting: impl Fn(&'a Description) -> Option<T>) -> Option<(T, T)> {
        setting(self.baseline?.machine.as_ref()?).zip(setting(self.machine()?))
    }
}

#[test]
fn huge_pages_count_from_the_runs_that_have_seen_them() {
    let seen = serde_json::json!({HUGE_PAGES: {"value": 90, "source": "kernel"}});
    let runs = [serde_json::from_value(seen).unwrap(), Values::new()];
    assert_eq!(mean(&runs, HUGE_PAGES), Some(90.0));
}
