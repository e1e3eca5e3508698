//! Runs PAPI's own tests on both libraries, here and in both labs.
//!
//! In the lab we must pass every test, and here every test that PAPI passes. The exceptions are
//! those of the table in `tests/upstream/exceptions.md`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use vpapi_lab::{Arch, Error, Output};
use vpapi_tests::upstream::{Library, Suite, TIMED_OUT, Verdict, Workload};
use vpapi_tests::{Exceptions, Places, Target, host_spec};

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
    /// Which labs to use. The default is both.
    #[arg(long, value_delimiter = ',', default_values = ["arm64", "amd64"])]
    arch: Vec<Arch>,
    /// Run PAPI's library only on the tests that ours skips or fails.
    #[arg(long)]
    quick: bool,
    /// Give the tests about a tenth of their work.
    #[arg(long)]
    short: bool,
    /// Leave out the tests that have one of these words in their names.
    #[arg(long, value_delimiter = ',')]
    without: Vec<String>,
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
    let workload = if arguments.short {
        Workload::Short
    } else {
        Workload::Full
    };
    let build = |target| -> Result<Suite> {
        let mut suite = Suite::build(target, workload, &only)?;
        let is_wanted = |test: &String| !arguments.without.iter().any(|word| test.contains(word));
        suite.tests.retain(is_wanted);
        Ok(suite)
    };
    let places = match &arguments.place[..] {
        [] => Place::value_variants(),
        chosen => chosen,
    };
    let mut faults = 0;
    for &place in places {
        let in_lab = match place {
            Place::Bare => vpapi_tests::Place::Bare,
            Place::Vpmu => vpapi_tests::Place::Vpmu,
            Place::Broker => vpapi_tests::Place::Broker,
            Place::Native => {
                let suite = build(Target::Native)?;
                faults += compare(place, None, &suite, arguments.quick, |test, library| {
                    suite.run_here(test, library, limit)
                })?;
                continue;
            }
        };
        for &arch in &arguments.arch {
            let suite = build(arch.into())?;
            let mut spec = host_spec(arch, &[])?;
            spec.files.push(suite.folder.clone());
            spec.watchdog = arch == Arch::Amd64;
            let lab = Places::boot_with(spec)?;
            faults += compare(
                place,
                Some(arch),
                &suite,
                arguments.quick,
                |test, library| {
                    let (machine, cmd) = lab.send(in_lab, Suite::lab_command(test, library));
                    match machine.run(cmd.timeout(limit)) {
                        Err(Error::Timeout { output, .. }) => Ok(Output {
                            status: TIMED_OUT,
                            ..output
                        }),
                        ran => Ok(ran?),
                    }
                },
            )?;
        }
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
    lab: Option<Arch>,
    suite: &Suite,
    quick: bool,
    run: impl Fn(&str, Library) -> Result<Output>,
) -> Result<usize> {
    let exceptions = Exceptions::of("tests/upstream/exceptions.md")?;
    let name = format!("{} {place:?}", lab.map_or("", Arch::name))
        .trim()
        .to_lowercase();
    let mut passed = 0;
    let mut passed_upstream = 0;
    let mut run_upstream = 0;
    let mut faults = 0;
    for test in &suite.tests {
        let began = Instant::now();
        let output = run(test, Library::Ours)?;
        let ours = Verdict::of(&output);
        let seconds = began.elapsed().as_secs();
        let theirs = if quick && matches!(ours, Verdict::Passed | Verdict::Timeout) {
            None
        } else {
            Some(Verdict::of(&run(test, Library::Upstream)?))
        };
        passed += usize::from(ours == Verdict::Passed);
        passed_upstream += usize::from(theirs == Some(Verdict::Passed));
        run_upstream += usize::from(theirs.is_some());

        let shown = theirs.map_or("not run".into(), |verdict| format!("{verdict:?}"));
        println!(
            "{name:13}{test:36}vpapi {:9}PAPI {shown:9}{seconds:4} s",
            format!("{ours:?}")
        );
        let needed = place != Place::Native || theirs == Some(Verdict::Passed);
        if ours != Verdict::Passed && needed && !is_excused(&exceptions, test, place, lab) {
            faults += 1;
            let text = output.to_string();
            println!(
                "  not in the table of exceptions; exit status {}",
                output.status
            );
            for line in text.lines().filter(|line| !line.is_empty()).take(8) {
                println!("  | {line}");
            }
        }
    }
    let all = suite.tests.len();
    println!(
        "{name}: vpapi passes {passed} of {all}, PAPI {passed_upstream} of {run_upstream}; {faults} unexplained"
    );
    Ok(faults)
}

/// The table names C tests without their folder. Its places are "native", a lab, one place in a
/// lab such as "amd64 vpmu", or "lab" for both.
fn is_excused(exceptions: &Exceptions, test: &str, place: Place, lab: Option<Arch>) -> bool {
    let name = test
        .trim_start_matches("ctests/")
        .trim_start_matches("validation_tests/");
    let places = match lab {
        Some(arch) => vec!["lab".into(), arch.to_string(), format!("{arch} {place:?}")],
        None => vec!["native".into()],
    };
    places.iter().any(|place| exceptions.has(name, place))
}
