//! One program against each libpapi.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use vpapi_tests::{
    Place, Places, Program, Target, checkout, command, conda, native, stdout, table, thousands,
};

use crate::costs::Costs;

/// Upstream has no presets for the lab's CPU.
const HARDWARE: [&str; 2] = ["perf::INSTRUCTIONS", "perf::CYCLES"];
const SOFTWARE: [&str; 2] = ["perf::TASK-CLOCK", "perf::PAGE-FAULTS"];

pub fn in_the_lab(lab: &Places) -> Result<()> {
    let mut echo = lab.host.spawn(command("floor serve 9999"))?;
    echo.wait_for("listening")?;
    let mut rows = table(
        &[
            "place", "call", "floor", "vpapi", "p99", "PAPI 7.0", "p99", "ratio",
        ],
        2,
    );
    let mut notes = Vec::new();
    for place in Place::ALL {
        eprintln!("measuring: {}", place.title());
        let floors: &[&str] = match place {
            Place::Bare | Place::Vpmu => &["clocks", "counters"],
            Place::Broker => &["clocks", "dial 2 9999", "marks"],
            Place::Alone => &["clocks"],
        };
        let floors = floors.iter().map(|floor| {
            let (machine, cmd) = lab.at(place, &format!("floor {floor}"));
            machine.check(cmd)
        });
        let floors = Costs::parse(&floors.collect::<Result<String, _>>()?)?;
        let (machine, cmd) = lab.at(place, &format!("cost {}", HARDWARE.join(" ")));
        let cmd = cmd.env("PAPI_EVENTS", HARDWARE.join(","));
        let ours = Costs::parse(&machine.check(cmd.clone())?)?;
        let theirs = Costs::parse(&machine.check(cmd.upstream())?)?;
        for cost in &ours.0 {
            let floor = floors
                .of(&cost.call)
                .map_or(String::new(), |floor| thousands(floor.median));
            let own = [
                place.title().into(),
                cost.call.clone(),
                floor,
                thousands(cost.median),
                thousands(cost.tail),
            ];
            rows.add_row(own.into_iter().chain(theirs.beside(cost)));
        }
        let others = floors
            .0
            .iter()
            .filter(|floor| ours.of(&floor.call).is_none());
        notes.extend(
            others.map(|floor| format!("A bare {}: {}.", floor.call, thousands(floor.median))),
        );
    }
    println!(
        "\nInstructions for each call in the arm64 lab: medians, and 99th percentiles.\n\n{rows}\n"
    );
    println!("{}", notes.join("\n"));
    println!(
        "The lab does not trap a guest's reads of its vPMU. Real hosts do, so there they cost more."
    );
    Ok(())
}

pub fn on_this_machine() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |mut command: Command, events: [&str; 2]| {
        command
            .args(events)
            .env("PAPI_EVENTS", events.join(","))
            .current_dir(&folder);
        Costs::parse(&stdout(&mut command)?)
    };
    let upstream = |prefix: &Path, events| {
        let (program, lib) = (folder.path().join("cost"), prefix.join("lib"));
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-Wl,-z,now", "-o"]).arg(&program);
        gcc.arg(checkout().join("tests/programs/cost.c"))
            .arg("-lpapi");
        stdout(
            gcc.arg("-I")
                .arg(prefix.join("include"))
                .arg("-L")
                .arg(&lib),
        )?;
        let mut command = native(program)?;
        command.env("LD_LIBRARY_PATH", lib);
        run(command, events)
    };
    let program = Program::new("cost").build(Target::Native)?;
    let has_pmu = run(native(&program)?, HARDWARE)?.of("PAPI_read").is_some();
    let events = if has_pmu { HARDWARE } else { SOFTWARE };
    let ours = run(native(&program)?, events)?;
    let debians = upstream(Path::new("/usr"), events)?;
    let condas = conda::papi()?
        .map(|prefix| upstream(&prefix, events))
        .transpose()?;

    let mut rows = table(
        &[
            "call", "vpapi", "p99", "PAPI 7.0", "p99", "ratio", "PAPI 7.2", "p99", "ratio",
        ],
        1,
    );
    for cost in &ours.0 {
        let own = [
            cost.call.clone(),
            thousands(cost.median),
            thousands(cost.tail),
        ];
        let condas = condas.iter().flat_map(|costs| costs.beside(cost));
        rows.add_row(own.into_iter().chain(debians.beside(cost)).chain(condas));
    }
    println!(
        "\nNanoseconds for each call on this machine, counting {}.\n\n{rows}",
        events.join(" and ")
    );
    Ok(())
}
