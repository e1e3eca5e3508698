//! Jobs that switch or exit often, and guests that forbid perf: what a set costs, and how right it stays.

use anyhow::Result;
use vpapi_lab::Arch;
use vpapi_tests::{Measured, Place, Places, host_spec, median, slowdowns, stock};

/// More than the instructions besides the loop: the library's, and those of 200 calls to sleep.
const OWN_COST: i64 = 30_000;

fn boot(arch: Arch) -> Result<Places> {
    Places::boot_with(host_spec(
        arch,
        &["box", "count", "phases", "switching", "virtual_time"],
    )?)
}

/// The value is within `error` percent, and the bounds hold the truth and are within `width`.
#[track_caller]
fn assert_right(count: &Measured, error: f64, width: f64) {
    count.assert_within(error, "broker");
    count.assert_allows(OWN_COST);
    count.assert_width(width);
}

#[test]
fn a_set_costs_little_beside_frequent_exits_and_switches() -> Result<()> {
    let lab = boot(Arch::Arm64)?;
    let exits = slowdowns::set_beside_exits(&lab)?;
    let switches = slowdowns::set_in_ping_pong(&lab, Place::Broker)?;
    assert!(exits < 5.0 && switches < 15.0, "{exits}%, {switches}%");
    Ok(())
}

#[test]
fn counts_stay_right_when_exits_are_filtered_and_switches_go_unrecorded() -> Result<()> {
    for arch in [Arch::Arm64, Arch::Amd64] {
        let lab = boot(arch)?;
        // Each exit comes with under 30 instructions of its own.
        for neighbour in ["none", "spin", "sleep"] {
            let line = format!("count -n 100000000 -x 5000 -N {neighbour}");
            let count = lab.measure(Place::Broker, &line)?.remove(0);
            count.assert_within(0.5, "broker");
            count.assert_allows(5000 * 30);
            count.assert_width(5.0);
        }
        let count = lab
            .measure(Place::Broker, "switching barrier 10000 PAPI_TOT_INS")?
            .remove(0);
        count.assert_within(5.0, "broker");
        count.assert_allows(0);
        count.assert_width(150.0);
        assert!(count.is_estimate(), "{count:?}");
    }
    Ok(())
}

#[test]
fn switch_records_come_back_once_switches_are_rare_and_nothing_is_lost_in_between() -> Result<()> {
    let seconds = boot(Arch::Arm64)?.measure(Place::Broker, "phases")?;
    for count in &seconds {
        assert_right(count, 1.0, 10.0);
    }
    assert!(
        seconds[0].is_estimate() && !seconds[2].is_estimate(),
        "{seconds:?}"
    );
    Ok(())
}

#[test]
fn without_perf_a_thread_that_naps_gets_its_cpus_count() -> Result<()> {
    for arch in [Arch::Arm64, Arch::Amd64] {
        let counts = stock::naps_without_perf(&boot(arch)?)?;
        // A kernel thread can take 0.5 ms of these 20. That lowers the estimate and, on x86, leaves
        // no lower bound.
        for count in &counts {
            assert_right(count, 3.0, 101.0);
        }
        let width = median(counts.iter().map(Measured::width).collect());
        assert!(width < 50.0, "{counts:?}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn without_perf_four_threads_on_four_vcpus_get_their_counts() -> Result<()> {
    for arch in [Arch::Arm64, Arch::Amd64] {
        let counts = stock::threads_without_perf(arch)?;
        // A thread that shared its vCPU for a while, or moved, is prorated by CPU times that contain
        // different shares of steal. After a move, only the CPU's greatest rate limits its count.
        for count in &counts {
            assert_right(count, 15.0, 30_000.0);
        }
        let errors = counts.iter().map(|count| count.error().abs());
        assert!(median(errors.collect()) <= 2.0, "{counts:?}");
        let widths = counts.iter().map(Measured::width);
        assert!(median(widths.collect()) <= 101.0, "{counts:?}");
    }
    Ok(())
}

#[test]
fn virtual_time_is_the_threads_own_on_a_shared_vcpu_under_steal() -> Result<()> {
    let times = stock::virtual_time_on_a_shared_vcpu(&boot(Arch::Arm64)?)?;
    // Each preemption by the host adds 31 us. A short loop gets many, if the two schedulers fall into
    // step. These errors and widths are for 10, 10, 50 and 200 ms.
    let limits = [(12.0, 1500.0), (12.0, 1500.0), (4.5, 600.0), (2.1, 300.0)];
    for (time, (percent, width)) in times.iter().zip(limits) {
        time.assert_within(percent, "broker");
        // The thread's time is the loop's plus its ticks, switches and calls.
        time.assert_allows(time.truth / 20);
        // The upper bound is the thread's CPU time with all its steal.
        time.assert_width(width);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_thread_alone_has_narrow_bounds_where_marks_do_not_trap_or_switches_do_not_exit() -> Result<()>
{
    for arch in [Arch::Arm64, Arch::Amd64] {
        let [alone, beside] = stock::with_fewer_exits(arch)?;
        let width = median(alone.iter().map(Measured::width).collect());
        assert!(
            width <= if arch == Arch::Arm64 { 0.01 } else { 2.0 },
            "{arch}: {alone:?}"
        );
        for count in &alone {
            assert_right(count, 0.1, 50.0);
        }
        for count in &beside {
            assert_right(count, 1.5, 100.0);
        }
    }
    Ok(())
}
