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

#[track_caller]
fn assert_right(count: &Measured, percent: f64) {
    count.assert_within(percent, "broker");
    assert_bounds_hold(count);
}

#[track_caller]
fn assert_bounds_hold(count: &Measured) {
    assert!(
        count.low <= count.truth + OWN_COST && count.truth <= count.high,
        "{count:?}"
    );
    assert!(count.gap == 0 && count.high < i64::MAX, "{count:?}");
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
            assert!(
                count.low < count.truth + 5000 * 30 && count.truth < count.high,
                "{count:?}"
            );
        }
        let count = lab
            .measure(Place::Broker, "switching barrier 10000 PAPI_TOT_INS")?
            .remove(0);
        count.assert_within(5.0, "broker");
        assert!(
            count.is_estimate() && count.holds_truth() && count.gap == 0,
            "{count:?}"
        );
    }
    Ok(())
}

#[test]
fn switch_records_come_back_once_switches_are_rare_and_nothing_is_lost_in_between() -> Result<()> {
    let seconds = boot(Arch::Arm64)?.measure(Place::Broker, "phases")?;
    seconds.iter().for_each(|count| assert_right(count, 1.0));
    assert!(
        seconds[0].is_estimate() && !seconds[2].is_estimate(),
        "{seconds:?}"
    );
    Ok(())
}

#[test]
fn without_perf_a_thread_that_naps_gets_its_cpus_count() -> Result<()> {
    for arch in [Arch::Arm64, Arch::Amd64] {
        let mut counts = stock::naps_without_perf(&boot(arch)?)?;
        counts.iter().for_each(assert_bounds_hold);
        // In one run of ten a kernel thread takes up to 0.5 ms of these 20, which lowers the
        // estimate and, on x86, leaves no lower bound. So this goes by medians.
        for runs in counts.chunks_mut(3) {
            runs.sort_by_key(|count| count.value);
            runs[1].assert_within(2.0, "broker");
        }
        let low = median(counts.iter().map(|count| count.low as f64).collect());
        assert!(low > counts[0].truth as f64 / 2.0, "{counts:?}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn without_perf_threads_on_their_own_vcpus_get_their_counts() -> Result<()> {
    for arch in [Arch::Arm64, Arch::Amd64] {
        for count in stock::threads_without_perf(arch)? {
            // Linux sometimes starts two on one vCPU, and later moves one. Both then have wide
            // bounds, and are prorated by CPU times that contain different shares of steal.
            let was_alone = count.low > count.truth * 4 / 5;
            assert_right(&count, if was_alone { 2.0 } else { 15.0 });
        }
    }
    Ok(())
}

#[test]
fn virtual_time_is_the_threads_own_on_a_shared_vcpu_under_steal() -> Result<()> {
    for time in stock::virtual_time_on_a_shared_vcpu(&boot(Arch::Arm64)?)? {
        // Each 3.7 ms for which the host preempts the thread adds 31 us of switches and ticks, which
        // is under 1% of that steal. The upper bound is the thread's CPU time with its steal, and can
        // be many times the loop's length if the two schedulers fall into step.
        // A switch or two to the neighbour add 50 us.
        let extra_ns = time.high as f64 / 100.0 + 50e3;
        let percent = (100.0 * extra_ns / time.truth as f64).clamp(2.0, 25.0);
        time.assert_within(percent, "broker");
        // The thread's time is the loop's plus its ticks, switches and calls, some 10 us each. So a
        // right lower bound may lie above the loop's length.
        assert!(
            time.truth <= time.high && time.low <= time.value,
            "{time:?}"
        );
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
        alone
            .iter()
            .chain(&beside)
            .for_each(|count| assert_right(count, 1.5));
    }
    Ok(())
}
