//! Virtual time leaves steal out. In the arm64 lab an instruction lasts a nanosecond.

use anyhow::Result;
use vpapi_tests::{Place, Places};

#[test]
fn virtual_time_leaves_out_steal_and_never_runs_backwards() -> Result<()> {
    let lab = Places::boot(&["virtual_time"])?;
    let _neighbour = lab.host.steal()?;
    // Alone, steal comes in ticks that are 1% of this loop.
    for (place, percent) in [(Place::Broker, 1.0), (Place::Alone, 2.0)] {
        let readings = lab.measure(place, "virtual_time 1000000000 1")?;
        let [virtual_time, stolen, real] = &readings[..] else {
            panic!("{readings:?}")
        };
        assert!(
            real.error() > 80.0,
            "the neighbour takes half the time: {real:?}"
        );
        virtual_time.assert_within(percent, place.source());
        // Its truth is all time beyond the loop's, so it holds the interrupts and exits too.
        stolen.assert_within(percent + 1.0, place.source());

        // The program fails if the clock falls between any two of these calls.
        lab.measure(place, "virtual_time 500000000 500")?[0].assert_within(10.0, place.source());
        lab.measure(place, "virtual_time 500000000 5000")?[0].assert_within(10.0, place.source());
    }
    // The kernel knows steal by the vCPU, and it falls unevenly on the threads that share one.
    let shared = &lab.measure(Place::Alone, "virtual_time 500000000 1 spin")?[0];
    assert!(shared.is_estimate(), "{shared:?}");
    shared.assert_allows(0);
    shared.assert_width(400.0);
    Ok(())
}

#[test]
fn the_bounds_of_virtual_time_hold_for_short_and_long_regions() -> Result<()> {
    let lab = Places::boot(&["virtual_time"])?;
    let _neighbour = lab.host.steal()?;
    for place in [Place::Broker, Place::Alone] {
        for (ms, calls) in [(1, 1), (1, 10), (10, 1), (10, 100)] {
            let reading = lab
                .measure(place, &format!("virtual_time {ms}000000 {calls}"))?
                .remove(0);
            // The calls and the guest's interrupts are the thread's time too.
            reading.assert_allows(reading.truth / 20);
            // A broker's steal comes in the host's timeslices, and the guest's own in ticks of 10 ms.
            let width_ms = if place == Place::Broker { 15.0 } else { 30.0 };
            reading.assert_width(100.0 * width_ms / f64::from(ms));
        }
    }
    Ok(())
}
