//! Splits the difference in real time between two records into causes.
//!
//! Each run's real time is divided into parts that add up to it, with instructions valued at the
//! baseline's time per instruction. A cause is the change in one part's mean, so the causes add up
//! too.

use serde::Serialize;

use super::input::{CYCLES, INSTRUCTIONS};
use crate::record::names::*;
use crate::record::{Value, Values};
use crate::statistics::{Change, Sample};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Steal,
    HostOverhead,
    MoreInstructions,
    SlowerInstructions,
    Waiting,
    Unexplained,
    /// Listed only where a side has a figure for it.
    Measuring,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Self::Steal => "steal",
            Self::HostOverhead => "host overhead",
            Self::MoreInstructions => "more instructions",
            Self::SlowerInstructions => "slower instructions",
            Self::Waiting => "waiting",
            Self::Unexplained => "unexplained",
            Self::Measuring => "measuring",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Part {
    pub cause: Cause,
    /// `None` if the runs lack the figures for this cause. Its time is then in `Unexplained`.
    pub ns: Option<Change>,
}

/// One run's figures. Times are summed over threads, except `wall`.
struct Run {
    wall: f64,
    /// On a CPU, as the guest sees it: steal included.
    occupied: Option<f64>,
    steal: Option<f64>,
    overhead: Option<f64>,
    /// What vpapi itself cost: the vPMU's part of the CPU time, and the agent's part of the steal.
    counting: f64,
    agent: f64,
    instructions: Option<f64>,
    cycles: Option<f64>,
    /// The part of the CPU time in which instructions were counted.
    counted: f64,
}

impl Run {
    fn of(values: &Values, counts_kernel: bool) -> Self {
        let get = |name| values.get(name).map(Value::number);
        // A part of the CPU time would make the rest look like waiting.
        let whole = |name| {
            values
                .get(name)
                .filter(|own| own.gap.is_none())
                .map(Value::number)
        };
        let user_and_system = whole(USER).zip(whole(SYSTEM)).map(|(a, b)| a + b);
        let in_user_mode = user_and_system
            .filter(|&cpu| cpu > 0.0)
            .and_then(|cpu| Some(get(USER)? / cpu));
        Self {
            wall: get(WALL).unwrap_or_default(),
            occupied: (get(RAN).zip(get(STEAL)).map(|(a, b)| a + b))
                .or(whole(TASK_CLOCK))
                .or(user_and_system)
                .or(get(RAN)),
            steal: get(STEAL),
            overhead: get(OVERHEAD),
            counting: get(COUNTING).unwrap_or(0.0),
            agent: get(AGENT_STEAL).unwrap_or(0.0),
            instructions: get(INSTRUCTIONS).filter(|&count| count > 0.0),
            cycles: get(CYCLES).filter(|&count| count > 0.0),
            counted: in_user_mode.filter(|_| !counts_kernel).unwrap_or(1.0),
        }
    }

    /// The CPU time of the counted instructions, without steal and host overhead where those are
    /// known.
    fn work(&self) -> Option<f64> {
        Some(
            (self.occupied? - self.steal.unwrap_or(0.0) - self.overhead.unwrap_or(0.0))
                * self.counted,
        )
    }
}

type Figure<'a> = &'a dyn Fn(&Run) -> Option<f64>;

fn sample(runs: &[Run], figure: Figure) -> Option<Sample> {
    let values: Vec<_> = runs.iter().map(figure).collect::<Option<_>>()?;
    Some(Sample::of(values.iter().copied()))
}

/// Both sides have at least one run, and `counts_kernel` says for each whether its instructions
/// include the kernel's.
pub fn explain(sides: [&[Values]; 2], counts_kernel: [bool; 2]) -> Vec<Part> {
    let [baseline, other] = [0, 1].map(|side| {
        sides[side]
            .iter()
            .map(|values| Run::of(values, counts_kernel[side]))
            .collect::<Vec<_>>()
    });
    let change = |figure: Figure| {
        Some(Change::between(
            sample(&baseline, figure)?,
            sample(&other, figure)?,
        ))
    };
    let ratio = |runs: &[Run], above: Figure, below: Figure| {
        Some(sample(runs, above)?.mean / sample(runs, below)?.mean)
            .filter(|ratio| ratio.is_finite())
    };
    // CPU time lengthens a run by less where several threads share it.
    let parallel = |runs: &[Run]| ratio(runs, &|run| run.occupied, &|run| Some(run.wall));
    let threads = parallel(&baseline)
        .into_iter()
        .chain(parallel(&other))
        .fold(1.0, f64::max);
    let per_instruction = ratio(&baseline, &Run::work, &|run| run.instructions)
        .filter(|_| counts_kernel[0] == counts_kernel[1]);
    let per_cycle = ratio(&baseline, &Run::work, &|run| run.cycles);
    // CPU time measures the instructions only if steal and host overhead can be subtracted.
    // Otherwise cycles are used.
    let host_time_known = change(&|run| run.steal.and(run.overhead)).is_some();
    let took = |run: &Run| {
        if host_time_known {
            run.work()
        } else {
            Some(run.cycles? * per_cycle?)
        }
    };
    let at_baseline_price = |run: &Run| Some(run.instructions? * per_instruction?);

    let measuring = |run: &Run| Some((run.counting + run.agent) / threads);

    let figures: [(Cause, Figure); 5] = [
        (Cause::Steal, &|run| {
            Some((run.steal? - run.agent) / threads)
        }),
        (Cause::HostOverhead, &|run| {
            Some((run.overhead? - run.counting).max(0.0) / threads)
        }),
        (Cause::MoreInstructions, &|run| {
            Some(at_baseline_price(run)? / threads)
        }),
        (Cause::SlowerInstructions, &|run| {
            Some((took(run)? - at_baseline_price(run)?) / threads)
        }),
        (Cause::Waiting, &|run| {
            Some(run.wall - run.occupied? / threads)
        }),
    ];
    let mut parts: Vec<_> = figures
        .iter()
        .map(|&(cause, figure)| Part {
            cause,
            ns: change(figure),
        })
        .collect();
    let rest = change(&|run| {
        let known = figures
            .iter()
            .zip(&parts)
            .filter(|(_, part)| part.ns.is_some());
        Some(
            run.wall
                - measuring(run)?
                - known
                    .filter_map(|((_, figure), _)| figure(run))
                    .sum::<f64>(),
        )
    });
    parts.push(Part {
        cause: Cause::Unexplained,
        ns: rest,
    });
    if (baseline.iter().chain(&other)).any(|run| measuring(run) > Some(0.0)) {
        parts.push(Part {
            cause: Cause::Measuring,
            ns: change(&measuring),
        });
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The differences, in the order of `Cause`.
    fn split(baseline: &[(&str, i64)], other: &[(&str, i64)]) -> Vec<Option<i64>> {
        let run = |figures: &[(&str, i64)]| {
            [figures
                .iter()
                .map(|&(name, value)| (name.to_owned(), Value::exact(value, "test")))
                .collect()]
        };
        let parts = explain([&run(baseline), &run(other)], [false; 2]);
        parts
            .iter()
            .map(|part| part.ns.map(|ns| crate::record::whole(ns.difference)))
            .collect()
    }

    const BARE: &[(&str, i64)] = &[
        (WALL, 1000),
        (RAN, 1000),
        (STEAL, 0),
        (OVERHEAD, 0),
        (INSTRUCTIONS, 2000),
        (CYCLES, 3000),
    ];

    #[test]
    fn five_causes_at_once_are_told_apart() {
        // 400 more instructions at 0.5 ns, and all 2400 of them slower by 0.125 ns.
        let guest = [
            (WALL, 1720),
            (RAN, 1550),
            (STEAL, 100),
            (OVERHEAD, 50),
            (INSTRUCTIONS, 2400),
        ];
        assert_eq!(split(BARE, &guest), [100, 50, 200, 300, 70, 0].map(Some));
    }

    #[test]
    fn the_agents_work_and_the_cost_of_counting_are_a_cause_of_their_own() {
        let guest = [
            (WALL, 1400),
            (RAN, 1300),
            (STEAL, 100),
            (AGENT_STEAL, 40),
            (OVERHEAD, 300),
            (COUNTING, 250),
            (INSTRUCTIONS, 2000),
        ];
        assert_eq!(split(BARE, &guest), [60, 50, 0, 0, 0, 0, 290].map(Some));
    }

    #[test]
    fn unseen_steal_is_not_blamed_on_the_instructions() {
        let guest = [
            (WALL, 1700),
            (TASK_CLOCK, 1700),
            (INSTRUCTIONS, 2000),
            (CYCLES, 3600),
        ];
        assert_eq!(
            split(BARE, &guest),
            [None, None, Some(0), Some(200), Some(0), Some(500)]
        );
    }

    #[test]
    fn without_counters_extra_cpu_time_is_unexplained() {
        let guest = [(WALL, 1500), (RAN, 1200), (STEAL, 300)];
        assert_eq!(
            split(BARE, &guest),
            [Some(300), None, None, None, Some(0), Some(200)]
        );
    }

    #[test]
    fn steal_on_four_threads_counts_a_quarter() {
        let run = |steal| {
            [
                (WALL, 1000 + steal / 4),
                (RAN, 4000),
                (STEAL, steal),
                (OVERHEAD, 0),
                (INSTRUCTIONS, 9),
            ]
        };
        assert_eq!(split(&run(0), &run(2000)), [500, 0, 0, 0, 0, 0].map(Some));
    }

    #[test]
    fn the_kernels_time_is_not_blamed_on_user_instructions() {
        let run = |system| {
            [
                (WALL, 1000 + system),
                (RAN, 1000 + system),
                (USER, 1000),
                (SYSTEM, system),
                (STEAL, 0),
                (OVERHEAD, 0),
                (INSTRUCTIONS, 9),
            ]
        };
        assert_eq!(split(&run(0), &run(250)), [0, 0, 0, 0, 0, 250].map(Some));
    }
}
