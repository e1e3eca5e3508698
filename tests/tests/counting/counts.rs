//! Loops of known length read true on every source.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Like};
use vpapi_tests::{Measured, Place, Places, command, host_spec};

#[test]
fn a_loop_reads_true_in_every_place_with_and_without_steal() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    for stolen in [false, true] {
        let _neighbour = stolen.then(|| lab.host.steal()).transpose()?;
        for place in Place::COUNTING {
            let readings = lab.measure(place, "count -e PAPI_TOT_INS,perf::CYCLES -n 100000000")?;
            readings[0].assert_within(0.001, place.source());
            readings[1].assert_within(0.001, place.source());
            assert_eq!(
                readings[2].error() > 80.0,
                stolen,
                "the neighbour takes half the time: {readings:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_thread_beside_a_neighbour_in_system_calls_gets_its_own_count() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    for (reads, percent) in [("", 0.001), (" -r 1000000", 0.1)] {
        let readings = lab.measure(
            Place::Broker,
            &format!("count -n 100000000 -N syscalls{reads}"),
        )?;
        readings[0].assert_within(percent, "broker");
        assert!(
            readings[1].error() > 50.0,
            "the neighbour shares the vCPU: {readings:?}"
        );
    }
    Ok(())
}

#[test]
fn a_local_pmu_is_read_with_no_system_call() -> Result<()> {
    let lab = Places::boot(&["no_system_call"])?;
    for place in [Place::Bare, Place::Vpmu] {
        lab.measure(place, "no_system_call")?[0].assert_within(0.05, place.source());
    }
    // Proves that the seccomp filter works: with user-space reads forbidden, the library needs
    // `read()`.
    lab.host.sysctl("kernel.perf_user_access", 0)?;
    assert_eq!(lab.host.run(command("no_system_call"))?.status, 128 + 31);
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn counts_are_right_across_the_wrap_of_a_32_bit_counter() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    for place in [Place::Bare, Place::Broker] {
        lab.measure(place, "count -n 4400000000")?[0].assert_within(0.0001, place.source());
    }
    Ok(())
}

#[test]
fn the_librarys_own_instructions_repeat_and_can_be_left_out() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    for place in [Place::Bare, Place::Vpmu] {
        let [any_time, on_the_second] =
            ["count -n 10000", "count -n 10000 -b"].map(|line| lab.measure(place, line));
        let difference = on_the_second?[0].value - any_time?[0].value;
        // The lab's PMU now and then counts an interrupted instruction twice.
        assert!(difference.abs() <= 2, "{place:?}: {difference:+}");
    }
    for place in Place::COUNTING {
        let reading = &lab.measure(place, "count -n 1000000 -o")?[0];
        println!("{place:?}: {:+}", reading.value - reading.truth);
        assert!((reading.value - reading.truth).abs() <= 50, "{reading:?}");
    }
    Ok(())
}

#[test]
fn a_guest_reads_its_disk_and_network_bytes_from_the_broker() -> Result<()> {
    const MIB: i64 = 1 << 20;
    let lab = Places::boot(&["around"])?;
    let _sink = lab
        .host
        .spawn(Cmd::sh("sleep 1000 | nc -l -p 9000 > /dev/null"))?;
    let work = format!(
        "dd if=/dev/zero of=/dev/vda bs=1M count=32 oflag=direct && head -c {} /dev/zero | nc {} 9000",
        8 * MIB,
        lab.plain.host_address()
    );
    let cmd = Cmd::new("around")
        .args([&work, "vm:::disk_write_bytes", "vm:::net_tx_bytes"])
        .brokered();
    for (reading, truth) in Measured::all(&lab.plain, cmd)?
        .into_iter()
        .zip([32 * MIB, 8 * MIB])
    {
        Measured { truth, ..reading }.assert_within(5.0, "broker");
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_host_with_no_pmu_brokers_a_software_event_on_vcpus_that_run_at_once() -> Result<()> {
    let spec = HostSpec {
        cpus: 2,
        like: Some(Like::NoPmu),
        ..host_spec(Arch::Amd64, &["count"])?
    };
    let (host, [guest]) = Host::boot_with(
        spec,
        [GuestSpec {
            vcpus: 2,
            ..GuestSpec::default()
        }],
    )?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    for threads in [1, 4] {
        let cmd = command(&format!(
            "count -e perf::TASK-CLOCK -n 100000000 -t {threads}"
        ));
        let cmd = cmd
            .brokered()
            .env("VPAPI_SOURCE", "broker")
            .env("VPAPI_TIMEOUT_MS", "60000");
        let readings = Measured::all(&guest, cmd)?;
        let clocks: Vec<_> = readings
            .iter()
            .filter(|reading| reading.name != "real")
            .collect();
        assert_eq!(clocks.len(), threads);
        for clock in clocks {
            // This host runs in real time, so only the order is sure: the guest's own clock also
            // holds steal, and the round trips around the loop. The two may drift by 0.1%.
            assert!(clock.low > 0 && clock.source == "broker", "{clock:?}");
            assert!(clock.low <= clock.truth + clock.truth / 1000, "{clock:?}");
            assert_eq!(clock.gap, 0);
        }
    }
    Ok(())
}
