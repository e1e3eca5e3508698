//! A run's real time, with every second in one line.

mod bound;
mod changes;
mod parallel;

use serde::Serialize;

pub use self::bound::Bound;
pub use self::changes::changes;
pub use self::parallel::{has_too_many_threads, verdict};
use crate::causes::Cause;
use crate::human::duration;
use crate::record::names::*;
use crate::record::{Record, Run, mean_of, whole};
use crate::show::labels::label;

/// The lines of waiting, each with its figure.
const WAITING: [(Cause, &str); 10] = [
    (Cause::Cpu, CPU_WAIT),
    (Cause::Ranks, RANK_WAIT),
    (Cause::Quota, QUOTA_WAIT),
    (Cause::Disk, DISK_WAIT),
    (Cause::Memory, MEMORY_WAIT),
    (Cause::Network, NETWORK_WAIT),
    (Cause::Pipe, PIPE_WAIT),
    (Cause::Lock, LOCK_WAIT),
    (Cause::Timer, TIMER_WAIT),
    (Cause::Device, DEVICE_WAIT),
];
/// A line is shown from this share of the real time.
const SHOWN: f64 = 0.005;

#[derive(Clone, Copy, Serialize)]
pub struct Line {
    pub cause: Cause,
    #[serde(skip)]
    label: &'static str,
    pub ns: f64,
}

/// The mean over a record's runs.
#[derive(Serialize)]
pub struct Ledger {
    pub wall_ns: f64,
    /// They add up to `wall_ns`. All ledgers have the same, in the same order.
    pub lines: Vec<Line>,
}

/// The mean of a figure that each run has.
pub fn mean(record: &Record, name: &str) -> Option<f64> {
    mean_of(record.runs.iter().map(|run| &run.values), name)
}

/// Its CPU time without steal.
fn work_ns(get: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    get(RAN).or_else(|| Some(get(USER)? + get(SYSTEM)?))
}

fn lines(run: &Run) -> Option<Vec<Line>> {
    let wall_ns = run.number(WALL)?;
    let get = |name| run.number(name).unwrap_or(0.0).max(0.0);
    let running = run.number(ON_CPU)?.max(0.0);
    let work = work_ns(|name| run.number(name))?.max(0.0);
    let stolen = running * get(STEAL) / (work + get(STEAL)).max(1.0);
    let in_kernel = (running - stolen) * get(SYSTEM) / (get(USER) + get(SYSTEM)).max(1.0);
    let line = |(cause, label, ns)| Line { cause, label, ns };
    let mut lines = Vec::from(
        [
            (
                Cause::User,
                "running in user mode",
                running - stolen - in_kernel,
            ),
            (Cause::Kernel, "running in the kernel", in_kernel),
            (Cause::Steal, "stolen by the host", stolen),
        ]
        .map(line),
    );
    lines.extend(WAITING.map(|(cause, name)| line((cause, label(name), get(name)))));
    let known: f64 = lines.iter().map(|line| line.ns).sum();
    // The means of a job's ranks are rounded.
    for line in &mut lines {
        line.ns *= (wall_ns / known.max(1.0)).min(1.0);
    }
    lines.push(line((
        Cause::Unknown,
        "not known",
        (wall_ns - known).max(0.0),
    )));
    Some(lines)
}

impl Ledger {
    /// `None` unless `stat` has sampled each run.
    pub fn of(record: &Record) -> Option<Self> {
        let runs: Vec<_> = record.runs.iter().map(lines).collect::<Option<_>>()?;
        let mut lines = runs.first()?.clone();
        for (index, line) in lines.iter_mut().enumerate() {
            line.ns = runs.iter().map(|run| run[index].ns).sum::<f64>() / runs.len() as f64;
        }
        let wall_ns = mean(record, WALL)?;
        Some(Self { wall_ns, lines })
    }

    pub fn ns(&self, cause: Cause) -> f64 {
        let line = self.lines.iter().find(|line| line.cause == cause);
        line.map_or(0.0, |line| line.ns)
    }

    fn is_shown(&self, line: &Line) -> bool {
        line.ns >= SHOWN * self.wall_ns
    }

    /// Each line's words, time and share.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |line: &Line| {
            let percent = whole(100.0 * line.ns / self.wall_ns);
            vec![line.label.into(), duration(line.ns), format!("{percent}%")]
        };
        self.lines
            .iter()
            .filter(|line| self.is_shown(line))
            .map(row)
            .collect()
    }

    /// Each line's words, and its time in the `baseline` and here, after the heads.
    pub fn rows_against(&self, baseline: &Self) -> Vec<Vec<String>> {
        let mut rows = vec![
            ["where the time went", "baseline", "other"]
                .map(str::to_owned)
                .into(),
        ];
        for (before, now) in baseline.lines.iter().zip(&self.lines) {
            if baseline.is_shown(before) || self.is_shown(now) {
                rows.push(vec![
                    now.label.into(),
                    duration(before.ns),
                    duration(now.ns),
                ]);
            }
        }
        rows
    }
}
