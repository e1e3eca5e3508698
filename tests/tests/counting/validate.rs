//! `vpapi validate` on every source.

use anyhow::Result;
use serde_json::Value;
use vpapi_tests::{Place, Places};

#[test]
fn instructions_pass_and_what_the_lab_cannot_count_does_not() -> Result<()> {
    let lab = Places::boot(&[])?;
    for place in Place::ALL {
        let (machine, cmd) = lab.at(place, "vpapi validate --json");
        let output = machine.run(cmd)?;
        let report: Value = serde_json::from_str(&output.stdout)?;
        println!("{place:?}: {report}");
        let (instructions, branches) = (&report["events"][0], &report["events"][1]);
        assert_eq!(branches["verdict"], "unavailable");
        if place == Place::Alone {
            assert_eq!(output.status, 1);
            assert!(
                instructions["cause"]
                    .as_str()
                    .is_some_and(|cause| cause.contains("no PMU"))
            );
        } else {
            assert_eq!(
                (output.status, instructions["source"].as_str()),
                (0, Some(place.source()))
            );
            assert!(instructions["verdict"] == "exact" || instructions["verdict"] == "good");
            // The emulator does not count an instruction that faults.
            assert_eq!(
                instructions["per_page_fault"].as_f64().map(f64::round),
                Some(0.0)
            );
        }
    }
    Ok(())
}
