//! Short runs on each source. In the arm64 lab an instruction takes one cycle.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch};
use vpapi_tests::{Place, Places, Program};

use crate::support::{Sampled, Shares, assert_thirds, neighbour, perf, shares};

const FLAW_THROTTLED: u32 = 0x2;
const FLAW_OVERRUN: u32 = 0x4;
const FLAW_BROKER_LOST: u32 = 0x8;

/// Records `sampled` in a place, and gives the shares that both our report and perf's find.
pub fn record(lab: &Places, place: Place, options: &str, work: u64) -> Result<Shares> {
    let line = format!("vpapi record {options} -o /tmp/perf.data -- /job/sampled {work}");
    let (machine, cmd) = lab.at(place, &line);
    machine.check(cmd.unprivileged())?;
    let report = machine.check(lab.at(place, "vpapi report /tmp/perf.data").1)?;
    print!("{report}");
    assert!(report.contains(&format!("from the {}, 0 lost", place.source())));
    assert!(!report.contains("missing"));

    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    std::fs::create_dir(folder.join("job"))?;
    let program = Program::new("sampled").build(Arch::Arm64)?;
    std::fs::copy(program, folder.join("job/sampled"))?;
    std::fs::write(folder.join("perf.data"), machine.read("/tmp/perf.data")?)?;
    let theirs = shares(&perf(folder, "report --stdio --sort sym --symfs .")?);
    let ours = shares(&report);
    let script = perf(folder, "script --symfs .")?;
    for name in ["sixty", "thirty", "ten"] {
        assert!((ours[name] - theirs[name]).abs() < 0.06, "{theirs:?}");
        assert!(script.contains(&format!(" {name}+0x")), "{script}");
    }
    Ok(ours)
}

fn refusal(lab: &Places, line: &str) -> Result<String> {
    let (machine, cmd) = lab.at(Place::Broker, line);
    let output = machine.run(cmd)?;
    assert_eq!(output.status, 1, "{output}");
    Ok(output.stderr)
}

#[test]
fn each_source_samples_its_own_threads_cycles() -> Result<()> {
    let lab = Places::boot(&["sampled"])?;
    for place in Place::COUNTING {
        let run = |how: &str| Sampled::at(&lab, place, &format!("sampled 50000000 {how}"));
        for how in ["overflow", "profil", "sample"] {
            let sampled = run(&format!("{how} PAPI_TOT_CYC 500000"))?;
            sampled.assert_calls(100, 3);
            sampled.assert_thirds(3.0);
            assert_eq!((sampled.lost, sampled.flaws), (0, 0));
            assert_eq!(sampled.source, place.source());
        }
        // The library's part of a brokered read is not counted, but it is sampled.
        let most = if place == Place::Broker { 30 } else { 20 };
        assert!((19..=most).contains(&run("read PAPI_TOT_CYC 2500000")?.calls()));
        let software = run("software PAPI_TOT_CYC 500000")?;
        assert!(software.calls() > 50);
        assert_eq!(software.calls() + software.lost, software.counted / 500_000);

        let _neighbour = neighbour(lab.at(place, "").0)?;
        assert_thirds(&record(&lab, place, "-c 250000", 50_000_000)?, 4.0);
    }
    Ok(())
}

#[test]
fn samples_that_are_lost_are_counted() -> Result<()> {
    let mut lab = Places::boot(&["sampled"])?;
    let line = "sampled 50000000 choke PAPI_TOT_CYC 100000 /tmp/perf.data";
    let choked = Sampled::at(&lab, Place::Bare, line)?;
    assert!(choked.lost > 300 && choked.flaws == FLAW_OVERRUN);
    assert!((choked.calls() + choked.lost).abs_diff(500) <= 2);
    let report = lab
        .host
        .check(lab.at(Place::Bare, "vpapi report /tmp/perf.data").1)?;
    assert!(
        report.contains(&format!(", {} lost", choked.lost)),
        "{report}"
    );

    // A handler that outlasts its period still lets the program end.
    let slow = Sampled::at(
        &lab,
        Place::Bare,
        "sampled 5000000 slow PAPI_TOT_CYC 100000",
    )?;
    assert!(slow.lost > 0 && slow.flaws == FLAW_THROTTLED);

    let line = "sampled 400000000 sample PAPI_TOT_CYC 1000000";
    let mut program = lab.plain.spawn(lab.at(Place::Broker, line).1)?;
    lab.host.check(vpapi_tests::command("usleep 100000"))?;
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent(AGENT_CONFIG)?;
    let interrupted = Sampled::parse(&program.wait()?.stdout)?;
    assert!(interrupted.flaws == FLAW_BROKER_LOST && (50..400).contains(&interrupted.calls()));
    Ok(())
}

#[test]
fn the_broker_refuses_what_it_must_not_or_cannot_give() -> Result<()> {
    let mut lab = Places::boot(&["sampled"])?;
    for (line, cause) in [
        ("sampled 100 callers PAPI_TOT_CYC 1000000", "no call chains"),
        ("sampled 100 precise mem-loads 1000000", "PEBS or IBS"),
        (
            "sampled 100 sample PAPI_TOT_CYC:k 1000000",
            "only the guest's user mode",
        ),
        (
            "sampled 100 overflow PAPI_TOT_CYC 9999",
            "every 10000 events",
        ),
    ] {
        let said = refusal(&lab, line)?;
        assert!(said.contains(cause), "{line}: {said}");
    }
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent("version = 1\n")?;
    let said = refusal(&lab, "sampled 100 overflow PAPI_TOT_CYC 1000000")?;
    assert!(
        said.contains("sampling = true") && said.contains("in software"),
        "{said}"
    );
    let line = "sampled 30000000 software PAPI_TOT_CYC 1000000";
    assert!(Sampled::at(&lab, Place::Broker, line)?.calls() > 0);

    let said = refusal(
        &lab,
        "vpapi record -e PAPI_TOT_CYC -c 1000000 -- sampled 100",
    )?;
    assert!(said.contains("with -F in place of -c"), "{said}");

    let (machine, cmd) = lab.at(Place::Alone, "vpapi record -- sampled 10000000");
    let said = machine.run(cmd)?.stderr;
    assert!(
        said.contains("samples of real-time") && said.contains("stolen time"),
        "{said}"
    );
    Ok(())
}
