//! The findings, from their rules.

use anyhow::Result;

use crate::markdown::{assert_current, table};

#[test]
fn every_finding_is_listed() -> Result<()> {
    let row = |[id, title, when]: [&str; 3]| [format!("`{id}`"), title.into(), when.into()];
    let rows = Vec::from_iter(vpapi_cli::findings().into_iter().map(row));
    let intro = "# Findings\n\nEach cause's time goes to the first of these that applies. [Comparing](../comparing.md#findings) has the thresholds.";
    assert_current(
        "findings",
        &format!("{intro}\n\n{}", table(["`id`", "Title", "When"], &rows)),
    )
}
