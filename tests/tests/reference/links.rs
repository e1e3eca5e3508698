//! The written pages are short, and their links lead somewhere.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use regex::Regex;
use vpapi_tests::checkout;

fn pages(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = checkout().join(folder).read_dir()?.flatten();
    let paths = entries.map(|entry| entry.path());
    Ok(paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect())
}

#[test]
fn the_manual_has_at_most_20_000_words() -> Result<()> {
    let mut words = 0;
    let front = ["README.md", "SECURITY.md"].map(|name| checkout().join(name));
    for path in pages("docs")?.into_iter().chain(front) {
        words += fs::read_to_string(path)?.split_whitespace().count();
    }
    assert!(words <= 20_000, "{words}");
    Ok(())
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let link = Regex::new(r"\]\(([^)#]*)#?([^)]*)\)")?;
    for page in [pages(".")?, pages("docs")?, pages("docs/generated")?].concat() {
        for found in link.captures_iter(&fs::read_to_string(&page)?) {
            let (whole, [file, anchor]) = found.extract();
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let bytes = fs::read(target).with_context(|| format!("{page:?} has {whole}"))?;
            let is_anchor = |line: &str| {
                let title = line.trim_start_matches(['#', ' ']).to_lowercase();
                line.starts_with('#') && title.replace(['`', '\''], "").replace(' ', "-") == anchor
            };
            assert!(
                anchor.is_empty() || String::from_utf8(bytes)?.lines().any(is_anchor),
                "{page:?} has {whole}"
            );
        }
    }
    Ok(())
}
