//! The tracker and the agent's attribution together, on what the lab lacks or seldom shows: bursty
//! events, clocks that drift apart, rings that overflow, marks and switches that cause no exit, CPUs
//! that come and go, and a scheduler that interrupts the library anywhere.

mod guest;
mod host;
mod machine;
mod scenario;

use std::ops::Range;

use fastrand::Rng;
use vpapi_protocol::Bounded;
use vpapi_tracker::{State, Subject, SwitchKind};

use self::host::MAX_RATE;
use self::machine::{Marks, Setup, Task};
use self::scenario::{PLAIN, Scenario, THREAD, any_setup};

/// No total excludes the truth. So that this is no empty promise, most have an upper bound, and many
/// scenarios change their evidence.
fn check(seeds: Range<u64>) {
    let mut totals = 0;
    let mut bounded = 0;
    let mut changes = 0;
    let mut wrong = Vec::new();
    for seed in seeds.clone() {
        let mut scenario = Scenario::play(seed);
        changes += scenario.changes as u64;
        totals += scenario.outcomes.len();
        let setup = scenario.machine().setup;
        bounded += scenario
            .outcomes
            .iter()
            .filter(|outcome| outcome.has_upper_bound())
            .count();
        if let Some(outcome) = scenario.outcomes.iter().find(|outcome| !outcome.holds()) {
            wrong.push(format!("seed {seed}: {outcome:?} in {setup:?}"));
        }
    }
    println!(
        "{seeds:?}: {bounded} of {totals} totals have an upper bound; {changes} changes of evidence"
    );
    let shown = wrong[..wrong.len().min(5)].join("\n");
    assert!(
        wrong.is_empty(),
        "{} scenarios are wrong:\n{shown}",
        wrong.len()
    );
    assert!(bounded > totals / 10 * 8);
    assert!(changes > (seeds.end - seeds.start) / 50);
}

/// With `SCENARIO=SEED`, it plays that one alone and prints its events.
#[test]
fn the_truth_lies_within_the_bounds() {
    match std::env::var("SCENARIO") {
        Ok(seed) => {
            for outcome in Scenario::play(seed.parse().unwrap()).outcomes {
                assert!(outcome.holds(), "{outcome:?}");
            }
        }
        Err(_) => check(0..10_000),
    }
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_truth_lies_within_the_bounds_in_100_000_scenarios() {
    std::thread::scope(|scope| {
        scope.spawn(|| check(0..50_000));
        check(50_000..100_000);
    });
}

#[test]
fn a_thread_that_keeps_its_vcpu_is_exact() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let any = any_setup(&mut rng);
        let setup = Setup {
            marks: [Marks::Trap, Marks::Tokens, Marks::Page][rng.usize(..3)],
            has_perf: any.has_perf,
            drift_ppm: any.drift_ppm,
            reply_ns: any.reply_ns,
            has_max_rate: any.has_max_rate,
            ..PLAIN
        };
        let mut scenario = Scenario::start(setup, rng.fork());
        for _ in 0..20 {
            scenario
                .machine()
                .work(rng.u64(1..4_000_000), rng.u64(..=MAX_RATE), 0);
            scenario.machine().exit(0, None, rng.u64(500..5_000_000));
            let outcome = scenario.read();
            assert_eq!(
                outcome.total.tally.count,
                Bounded::exactly(*outcome.truth.end())
            );
            assert!(outcome.has_upper_bound() && !outcome.total.estimate);
        }
    }
}

fn plain(setup: Setup) -> Scenario {
    Scenario::start(setup, Rng::with_seed(0))
}

#[test]
fn with_a_page_a_thread_that_keeps_its_vcpu_makes_no_request() {
    for has_perf in [true, false] {
        let mut scenario = plain(Setup {
            marks: Marks::Page,
            has_perf,
            ..PLAIN
        });
        scenario.machine().loses_answers = false;
        let requests = scenario.machine().host.requests;
        for _ in 0..1000 {
            scenario.machine().work(1_000, 2, 0);
            assert!(scenario.read().total.tally.count.is_exact());
            scenario.stop_and_start(0);
        }
        assert!(scenario.outcomes.iter().all(scenario::Outcome::holds));
        assert_eq!(scenario.machine().host.requests, requests);
    }
}

#[test]
fn a_host_ring_that_fills_just_before_a_read_gives_no_wrong_count() {
    for exits in 0..20 {
        let mut scenario = plain(Setup {
            host_ring: 16,
            ..PLAIN
        });
        for _ in 0..exits {
            scenario.machine().work(100_000, 2, 0);
            scenario.machine().exit(0, None, 1_000);
        }
        scenario.machine().work(900_000, 2, 0);
        let outcome = scenario.read();
        assert!(outcome.holds(), "{exits}: {outcome:?}");
    }
}

/// The thread and a neighbour take turns at timer ticks, each of which lasts `away_ns`.
fn take_turns(scenario: &mut Scenario, slices: usize, rates: [u64; 2], away_ns: u64) {
    let machine = scenario.machine();
    for next in [Task::Other, THREAD].into_iter().cycle().take(slices) {
        machine.work(4_000_000, rates[0], rates[1]);
        machine.exit(0, None, away_ns);
        machine.work(5_000, 0, 0);
        machine.run_on(0, next);
    }
}

#[test]
fn time_slices_are_told_apart_under_drift_whatever_the_neighbours_rate() {
    for theirs in [0, MAX_RATE] {
        let mut scenario = plain(Setup {
            drift_ppm: 500,
            ..PLAIN
        });
        take_turns(&mut scenario, 200, [2, theirs], 1_000_000);
        let outcome = scenario.read();
        let Bounded { low, value, high } = outcome.total.tally.count;
        assert_eq!(value, *outcome.truth.end());
        assert!((value - low).max(high - value) < value / 200, "{outcome:?}");
    }
}

#[test]
fn a_crowded_host_aligns_the_clocks_that_slow_round_trips_cannot() {
    let mut scenario = plain(Setup {
        marks: Marks::NoExit,
        reply_ns: 8_000_000,
        ..PLAIN
    });
    take_turns(&mut scenario, 20, [1, 3], 12_000_000);
    scenario.machine().work(3_500_000, 1, 3);
    let outcome = scenario.read();
    let truth = *outcome.truth.end();
    assert!(
        outcome.total.tally.count.value.abs_diff(truth) < truth / 1000,
        "{outcome:?}"
    );
}

#[test]
fn work_on_a_long_timeline_comes_in_slices() {
    let mut scenario = plain(PLAIN);
    for _ in 0..10_000 {
        scenario.machine().exit(0, None, 1_000);
    }
    scenario.read();
    assert!(scenario.machine().host.slices > 20);
}

#[test]
fn a_threads_records_stop_for_a_storm_and_come_back() {
    let mut scenario = plain(PLAIN);
    scenario.storm(200);
    scenario.collect();
    scenario.collect();
    assert_eq!(
        scenario.tracker.state(),
        State::CpuTotals { had_rings: true }
    );
    take_turns(&mut scenario, 10, [2, 0], 1_000);
    scenario.collect();
    assert_eq!(scenario.tracker.state(), State::Switches);
    let outcome = scenario.read();
    assert!(outcome.holds() && outcome.has_upper_bound(), "{outcome:?}");
}

#[test]
fn a_daemon_widens_a_commands_bounds_and_a_new_cpu_is_counted() {
    let mut scenario = plain(Setup {
        subject: Subject::Command { is_followed: true },
        vcpus: 2,
        ..PLAIN
    });
    scenario.storm(40);
    scenario.collect();
    assert_eq!(
        scenario.tracker.state(),
        State::CpuTotals { had_rings: true }
    );
    let machine = scenario.machine();
    machine.run_on(0, Task::Other);
    machine.work(40_000_000, 0, 2);
    machine.vacate(0, SwitchKind::Left);
    machine.cpus[1].is_usable = true;
    machine.run_on(1, THREAD);
    machine.work(300_000_000, 2, 0);
    let outcome = scenario.settle();
    let Bounded { low, value, .. } = outcome.total.tally.count;
    let truth = *outcome.truth.end();
    assert!(outcome.holds() && outcome.has_upper_bound(), "{outcome:?}");
    assert!(
        value.abs_diff(truth) < truth / 100 && low > truth / 10 * 8,
        "{outcome:?}"
    );
}

#[test]
fn a_moments_work_of_another_task_does_not_keep_a_command_followed() {
    let mut scenario = plain(Setup {
        subject: Subject::Command { is_followed: true },
        ..PLAIN
    });
    scenario.machine().run_on(0, THREAD);
    scenario.machine().work(50_000_000, 2, 0);
    scenario.storm(40);
    scenario.collect();
    scenario.machine().run_on(0, Task::Other);
    scenario.machine().work(8_000_000, 0, 2);
    for _ in 0..30 {
        scenario.machine().run_on(0, THREAD);
        scenario.machine().work(1_000_000, 2, 0);
        scenario.collect();
    }
    assert!(matches!(scenario.tracker.state(), State::CpuTotals { .. }));
}

#[test]
fn a_command_stays_followed_beside_a_busy_neighbour() {
    let mut scenario = plain(Setup {
        subject: Subject::Command { is_followed: true },
        ..PLAIN
    });
    scenario.machine().run_on(0, THREAD);
    scenario.machine().work(50_000_000, 2, 0);
    for _ in 0..100 {
        scenario.storm(40);
        scenario.collect();
        scenario.machine().run_on(0, Task::Other);
        scenario.machine().work(1_000_000, 0, 2);
    }
    assert_eq!(scenario.tracker.state(), State::Switches);
}
