//! Tables in Markdown, and the files that hold them.

use std::fs;

use anyhow::{Result, ensure};
use vpapi_tests::checkout;

pub fn source(path: &str) -> Result<String> {
    Ok(fs::read_to_string(checkout().join(path))?)
}

pub fn table<const N: usize>(heads: [&str; N], rows: &[[String; N]]) -> String {
    let mut text = format!("| {} |\n|{}\n", heads.join(" | "), "---|".repeat(N));
    for row in rows {
        let cells = row.each_ref().map(|cell| cell.replace('|', "\\|"));
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text
}

/// Compares `docs/generated/NAME.md` with `body`, or writes it if `VPAPI_WRITE_REFERENCE` is set.
pub fn assert_current(name: &str, body: &str) -> Result<()> {
    let path = checkout().join(format!("docs/generated/{name}.md"));
    let text = format!("<!-- `make reference` writes this page. -->\n{body}");
    if std::env::var_os("VPAPI_WRITE_REFERENCE").is_some() {
        fs::write(&path, &text)?;
    }
    ensure!(
        fs::read_to_string(&path)? == text,
        "{} is out of date: run `make reference`",
        path.display()
    );
    Ok(())
}
