//! The Python package, through the broker.

use anyhow::Result;
use serde_json::Value;
use vpapi_tests::{Place, Places, checkout};

use crate::support::*;

pub fn counts_events_and_regions_through_the_broker(lab: &Places) -> Result<()> {
    lab.plain.put(checkout().join("guest-lib/python/vpapi"))?;
    lab.plain
        .put(checkout().join("tests/programs/package.py"))?;
    let (guest, cmd) = lab.at(
        Place::Broker,
        "vpapi stat -o python.json -- python3 -S package.py",
    );
    let counted: f64 = guest.check(cmd)?.trim().parse()?;

    let record: Value = serde_json::from_slice(&guest.read("python.json")?)?;
    let regions = &record["runs"][0]["regions"];
    let count = |region: &str| number(&regions[region]["PAPI_TOT_INS"]["value"]);
    assert_eq!(regions["thrice"]["calls"]["value"], 3);
    assert_eq!(regions["once"]["PAPI_TOT_INS"]["source"], "broker");
    assert_eq!(regions["failing"]["calls"]["value"], 1);
    assert_near(count("thrice"), 3.0 * count("once"), 1.0);
    assert_near(counted, count("once"), 1.0);
    Ok(())
}
