//! `vpapi compare` finds the slowdowns that were planted.

use std::fs;

use anyhow::Result;
use serde_json::Value;
use vpapi_lab::Arch;
use vpapi_tests::{Place, Places, Records, Work, host_spec, stdout};

use crate::support::*;

/// Long enough that the ticks by which the kernels divide CPU time hardly matter.
const WORK: Work = Work {
    instructions: 600_000_000,
    square_roots: 0,
    writes: 20,
};

#[test]
#[ignore = "slow: run by make test-slow"]
fn planted_slowdowns_are_put_down_to_their_causes() -> Result<()> {
    let lab = Places::boot(&[])?;
    let mut records = Records::new(&lab)?;
    // Under steal, one long wait behind a task of the guest's moves a mean of three by two points.
    records.repeats = 8;
    let take = |file, work| records.take(file, Place::Broker, work);
    // The first writes to the disk are the slowest.
    take(
        "warm",
        Work {
            instructions: 2,
            ..WORK
        },
    )?;
    take("base", WORK)?;
    take("again", WORK)?;
    let instructions = WORK.instructions * 13 / 10;
    take(
        "more",
        Work {
            instructions,
            ..WORK
        },
    )?;
    let neighbour = lab.host.steal()?;
    take("crowded", WORK)?;
    drop(neighbour);
    assert_eq!(
        lab.plain
            .monitor("block_set_io_throttle disk 0 0 0 0 0 20")?,
        ""
    );
    take("throttled", WORK)?;

    println!(
        "{}",
        records.compare(&["base", "again", "more", "crowded", "throttled", "--all"])?
    );
    let compare = |other| -> Result<Value> {
        let mut json: Value = serde_json::from_str(&records.compare(&["base", other, "--json"])?)?;
        Ok(json["comparisons"][0].take())
    };
    let equal = compare("again")?;
    assert_eq!(equal["whole"]["verdict"], "no_significant_difference");
    assert_eq!(
        equal["regions"]["solve"]["verdict"],
        "no_significant_difference"
    );
    assert_eq!(equal["warnings"], serde_json::json!([]));

    // The neighbour takes half the time, and 20 writes take a second, less QEMU's burst.
    for (other, cause, region, planted_ms) in [
        ("more", "more_instructions", "solve", 180.0),
        ("crowded", "steal", "solve", 600.0),
        ("throttled", "waiting", "save", 900.0),
    ] {
        let comparison = compare(other)?;
        for scope in [&comparison["whole"], &comparison["regions"][region]] {
            let found = share(scope, cause);
            let unexplained = share(scope, "unexplained");
            println!("{other}: {found:.1}% {cause}, {unexplained:.1}% unexplained");
            assert_eq!(scope["verdict"], "slower");
            assert!((found - 100.0).abs() <= 5.0 && unexplained.abs() < 10.0);
            assert_near(
                number(&scope["wall_ns"]["difference"]),
                planted_ms * 1e6,
                20.0,
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn as_many_instructions_of_a_slower_kind_are_found_on_x86() -> Result<()> {
    let lab = Places::boot_with(host_spec(Arch::Amd64, &[])?)?;
    let records = Records::new(&lab)?;
    for (file, square_roots) in [("base", 0), ("slower", 50_000_000)] {
        let work = Work {
            square_roots,
            writes: 0,
            ..WORK
        };
        records.take(file, Place::Broker, work)?;
    }
    println!("{}", records.compare(&["base", "slower"])?);
    let json: Value = serde_json::from_str(&records.compare(&["base", "slower", "--json"])?)?;
    let comparison = &json["comparisons"][0];
    // The whole run's share varies more, since host overhead is sampled at the host's ticks.
    let whole = &comparison["whole"];
    let region = &comparison["regions"]["solve"];
    let percents = [whole, region].map(|scope| share(scope, "slower_instructions"));
    for percent in percents {
        assert_near(percent, 100.0, 5.0);
    }
    // Each square root lasts 6 ns more than the instruction that it replaces.
    let extra_ns = number(&region["wall_ns"]["difference"]);
    assert_near(extra_ns * percents[1] / 100.0, 300e6, 2.0);
    Ok(())
}

#[test]
fn slower_instructions_are_told_from_more_of_them() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // A fifth more instructions at the old price are 200 ms. The other 300 ms are the new price.
    fs::write(
        folder.path().join("a"),
        constructed_record(1_000_000_000, 1_000_000),
    )?;
    fs::write(
        folder.path().join("b"),
        constructed_record(1_500_000_000, 1_200_000),
    )?;
    let json: Value =
        serde_json::from_str(&stdout(&mut vpapi_in(&folder, "compare a b --json")?)?)?;
    let whole = &json["comparisons"][0]["whole"];
    assert_near(share(whole, "more_instructions"), 40.0, 0.01);
    assert_near(share(whole, "slower_instructions"), 60.0, 0.01);

    for (line, status) in [
        ("compare a b --fail-above 49", 3),
        ("compare a b --fail-above 51", 0),
        ("compare b a --fail-above 0", 0),
        ("compare a b --fail-above many", 2),
    ] {
        assert_eq!(run(&mut vpapi_in(&folder, line)?)?.status, status, "{line}");
    }
    Ok(())
}
