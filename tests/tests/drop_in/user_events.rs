//! Events from `PAPI_USER_EVENTS_FILE`.

use std::fs;

use anyhow::Result;
use vpapi_lab::{Cmd, Output};
use vpapi_tests::{Place, Places, Program, Target, native, stdout, vpapi};

const FILE: &str = "PAPI_USER_EVENTS_FILE";

const COUNTS: &str = "CPU,nowhere\nCPU,perf
EVENT,ALIAS,NOT_DERIVED,PAPI_TOT_INS
EVENT,THRICE,DERIVED_POSTFIX,N0|3|*|,ALIAS
EVENT,PERCENT,DERIVED_INFIX,N0*100/N1,THRICE,PAPI_TOT_INS
EVENT,LESS,DERIVED_SUB,PAPI_TOT_INS,THRICE
";

#[test]
fn formulas_hold_for_a_loop_of_known_length_on_every_source() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    for place in Place::COUNTING {
        let line = "count -n 10000000 -e PERCENT,alias,LESS,THRICE";
        let (machine, cmd) = lab.at(place, line);
        machine.check(Cmd::sh(format!("echo '{COUNTS}' > /tmp/events")))?;
        let counts = vpapi_tests::Measured::all(machine, cmd.env(FILE, "/tmp/events"))?;
        for (count, truth) in counts.iter().zip([300.0, 1e7, -2e7, 3e7]) {
            let is_near = (count.value as f64 / truth - 1.0).abs() < 0.001;
            assert!(is_near && count.source == place.source(), "{count:?}");
        }
    }
    Ok(())
}

#[test]
fn tools_list_them_and_wrong_ones_are_refused_with_their_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("my events.csv");
    let text = "\u{feff}EVENT,FAULTED,DERIVED_INFIX,N0*4096,perf::PAGE-FAULTS,LDESC,\"Bytes, roughly\"\r
EVENT,RATIO,DERIVED_INFIX,N0/N1,perf::TASK-CLOCK,FAULTED\r\nEVENT,WRONG,DERIVED_POSTFIX,N0|+,FAULTED\r\n";
    fs::write(&file, text)?;

    let listed = stdout(
        native("papi_avail")?
            .env(FILE, &file)
            .args(["-e", "FAULTED"]),
    )?;
    for words in ["0xc0000000", "Bytes, roughly", "N0|4096|*|", "PAGE-FAULTS"] {
        assert!(listed.contains(words), "{words} is not in {listed}");
    }
    let available = stdout(native("papi_avail")?.env(FILE, &file).arg("-a"))?;
    assert!(
        available.contains("RATIO") && !available.contains("WRONG"),
        "{available}"
    );

    let mut figures = native(Program::new("figures").build(Target::Native)?)?;
    let counts = stdout(
        figures
            .env(FILE, &file)
            .args(["true", "FAULTED", "page-faults"]),
    )?;
    let counts: Vec<i64> = (counts
        .split_whitespace()
        .filter_map(|word| word.parse().ok()))
    .collect();
    assert!(counts[0] > 0 && counts[0] == counts[1] * 4096, "{counts:?}");

    for (event, status, words) in [
        ("FAULTED", 0, "FAULTED"),
        ("RATIO", 1, "count its events"),
        ("WRONG", 1, "my events.csv:3: the formula lacks an operand"),
    ] {
        let mut stat = vpapi()?;
        let output = Output::from(
            stat.env(FILE, &file)
                .args(["stat", "-e", event, "true"])
                .output()?,
        );
        assert!(
            output.status.min(1) == status && output.stderr.contains(words),
            "{output}"
        );
    }
    Ok(())
}
