//! Runs PAPI's own tests on both libraries, here and in the arm64 lab.
//!
//! In the lab we must pass every test, and here every test that PAPI passes. The exceptions are
//! those of the table in `docs/compatibility.md`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use vpapi_lab::{AGENT_CONFIG, Arch, GuestSpec, Host, HostSpec, Machine, Output};
use vpapi_tests::upstream::{Library, Suite, TIMED_OUT, Verdict};
use vpapi_tests::{Target, checkout, stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Place {
    Native,
    Bare,
    Vpmu,
    Broker,
}

#[derive(Parser)]
struct Arguments {
    /// Where to run. The default is everywhere.
    #[arg(long, value_delimiter = ',')]
    place: Vec<Place>,
    /// Run PAPI's library only on the tests that ours skips or fails.
    #[arg(long)]
    quick: bool,
    /// Seconds after which a test has failed.
    #[arg(long, default_value_t = 1200)]
    timeout: u64,
    /// Tests such as ctests/zero. The default is all.
    tests: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let only: Vec<&str> = arguments.tests.iter().map(String::as_str).collect();
    let limit = Duration::from_secs(arguments.timeout);
    let mut faults = 0;
    for &place in Place::value_variants() {
        if !arguments.place.is_empty() && !arguments.place.contains(&place) {
            continue;
        }
        if place == Place::Native {
            let suite = Suite::build(Target::Native, &only)?;
            faults += compare(place, &suite, arguments.quick, |test, library| {
                suite.run_here(test, library, limit)
            })?;
            continue;
        }
        let suite = Suite::build(Arch::Arm64.into(), &only)?;
        let spec = HostSpec {
            stage: Some(stage(Arch::Arm64)?),
            files: vec![suite.folder.clone()],
            ..HostSpec::default()
        };
        let (host, [guest]) = Host::boot_with(
            spec,
            [GuestSpec {
                pmu: place == Place::Vpmu,
                ..GuestSpec::default()
            }],
        )?;
        let _agent = (place == Place::Broker)
            .then(|| host.start_agent(AGENT_CONFIG))
            .transpose()?;
        let machine: &Machine = if place == Place::Bare { &host } else { &guest };
        faults += compare(place, &suite, arguments.quick, |test, library| {
            let cmd = Suite::lab_command(test, library).timeout(limit);
            let ran = machine.run(if place == Place::Broker {
                cmd.brokered()
            } else {
                cmd
            });
            Ok(ran.unwrap_or_else(|error| Output {
                status: TIMED_OUT,
                stderr: error.to_string(),
                ..Output::default()
            }))
        })?;
    }
    Ok(if faults == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Prints a line for each test and one for the place, and gives the number of faults.
fn compare(
    place: Place,
    suite: &Suite,
    quick: bool,
    run: impl Fn(&str, Library) -> Result<Output>,
) -> Result<usize> {
    let table = std::fs::read_to_string(checkout().join("docs/compatibility.md"))?;
    let name = format!("{place:?}").to_lowercase();
    let (mut passed, mut passed_upstream, mut run_upstream, mut faults) = (0, 0, 0, 0);
    for test in &suite.tests {
        let began = Instant::now();
        let output = run(test, Library::Ours)?;
        let (ours, seconds) = (Verdict::of(&output), began.elapsed().as_secs());
        let theirs = match quick && matches!(ours, Verdict::Passed | Verdict::Timeout) {
            true => None,
            false => Some(Verdict::of(&run(test, Library::Upstream)?)),
        };
        passed += usize::from(ours == Verdict::Passed);
        passed_upstream += usize::from(theirs == Some(Verdict::Passed));
        run_upstream += usize::from(theirs.is_some());

        let shown = theirs.map_or("not run".into(), |verdict| format!("{verdict:?}"));
        println!(
            "{name:7}{test:36}vpapi {:9}PAPI {shown:9}{seconds:4} s",
            format!("{ours:?}")
        );
        let needed = place != Place::Native || theirs == Some(Verdict::Passed);
        if ours != Verdict::Passed && needed && !is_excused(&table, test, &name) {
            faults += 1;
            let text = output.to_string();
            println!(
                "  not in the table of exceptions; exit status {}",
                output.status
            );
            text.lines()
                .filter(|line| !line.is_empty())
                .take(8)
                .for_each(|line| println!("  | {line}"));
        }
    }
    let all = suite.tests.len();
    println!(
        "{name}: vpapi passes {passed} of {all}, PAPI {passed_upstream} of {run_upstream}; {faults} unexplained"
    );
    Ok(faults)
}

/// The table's columns are the tests, the places and the reason. C tests are named without a folder.
fn is_excused(table: &str, test: &str, place: &str) -> bool {
    let quoted = format!(
        "`{}`",
        test.trim_start_matches("ctests/")
            .trim_start_matches("validation_tests/")
    );
    table
        .lines()
        .any(|row| match row.split('|').collect::<Vec<_>>()[..] {
            ["", tests, places, _, ""] => {
                let places = places.to_lowercase();
                let here = places.contains(place) || (places.contains("lab") && place != "native");
                tests.contains(&quoted) && here
            }
            _ => false,
        })
}
