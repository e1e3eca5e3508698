use super::*;
use crate::record::Value;
use crate::record::counts::{CYCLES, INSTRUCTIONS};
use crate::record::names::*;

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

#[test]
fn a_longer_serial_phase_is_not_taken_for_waiting() {
    // A second on four threads, and a serial phase.
    let run = |serial: i64| {
        [
            (WALL, 1000 + serial),
            (ON_CPU, 1000 + serial),
            (PEAK_CPU, 400),
            (RAN, 4000 + serial),
            (STEAL, 0),
            (OVERHEAD, 0),
            (INSTRUCTIONS, 4000 + serial),
        ]
    };
    assert_eq!(
        split(&run(1000), &run(2000)),
        [0, 0, 1000, 0, 0, 0].map(Some)
    );
}
