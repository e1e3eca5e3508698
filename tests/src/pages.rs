//! Holds a benchmark's figures against the tables of the manual.

use std::fs;

use anyhow::{Result, ensure};
use regex::Regex;

use crate::checkout;

/// Figures differ from boot to boot, so they agree if they are within this share of each other.
const TOLERANCE: f64 = 0.2;
/// Or, for a percentage, within this many points.
const POINTS: f64 = 2.0;

/// The rows of a page's tables, and what was found of them.
pub struct Page {
    path: &'static str,
    rows: Vec<Vec<String>>,
    checked: usize,
    differences: Vec<String>,
}

impl Page {
    /// Reads a page such as `docs/evidence.md`.
    pub fn read(path: &'static str) -> Result<Self> {
        let mut rows: Vec<Vec<String>> = Vec::new();
        for line in fs::read_to_string(checkout().join(path))?.lines() {
            let Some(line) = line.strip_prefix('|') else {
                continue;
            };
            let cells = line.split('|').map(|cell| cell.trim().replace('`', ""));
            let mut cells: Vec<_> = cells.collect();
            // An empty first cell continues the row above.
            if let Some(above) = rows.last()
                && cells[0].is_empty()
            {
                cells[0].clone_from(&above[0]);
            }
            rows.push(cells);
        }
        Ok(Self {
            path,
            rows,
            checked: 0,
            differences: Vec::new(),
        })
    }

    /// The first row whose first cells begin with `keys`.
    pub fn row(&self, keys: &[&str]) -> Option<&[String]> {
        let begins =
            |(cell, key): (&String, &&str)| cell.to_lowercase().starts_with(&key.to_lowercase());
        let row = self
            .rows
            .iter()
            .find(|row| row.iter().zip(keys).all(begins));
        row.map(Vec::as_slice)
    }

    /// Notes it unless one of the numbers in that row's `column` agrees with `measured`.
    pub fn check(&mut self, keys: &[&str], column: usize, measured: f64) {
        let cell = self.row(keys).and_then(|row| row.get(column));
        let cell = cell.map_or("nothing".to_owned(), |cell| cell.replace('−', "-"));
        let number = Regex::new(r"-?[0-9][0-9,]*(\.[0-9]+)?").expect("a valid pattern");
        let mut stated =
            (number.find_iter(&cell)).flat_map(|found| found.as_str().replace(',', "").parse());
        let least = if cell.contains('%') { POINTS } else { 0.0 };
        self.checked += 1;
        if !stated
            .any(|figure: f64| (figure - measured).abs() <= least.max(TOLERANCE * figure.abs()))
        {
            (self.differences).push(format!(
                "{}: measured {measured:.1}, stated {cell}",
                keys.join(", ")
            ));
        }
    }

    /// Says how the page fared. With `CHECK=1` in the environment, a difference is an error.
    pub fn finish(self) -> Result<()> {
        let path = self.path;
        let wrong = self.differences.len();
        println!("\n{path}: {wrong} of {} figures differ", self.checked);
        for line in &self.differences {
            println!("  {line}");
        }
        let is_strict = std::env::var("CHECK").is_ok_and(|value| value == "1");
        ensure!(wrong == 0 || !is_strict, "{path} is out of date");
        Ok(())
    }
}

#[test]
fn a_figure_is_held_against_its_own_cell() -> Result<()> {
    let mut page = Page::read("docs/evidence.md")?;
    let keys = ["PAPI_read", "vPMU"];
    let stated: f64 = page.row(&keys).expect("the row")[3]
        .replace(',', "")
        .parse()?;
    page.check(&keys, 3, stated * 1.1);
    page.check(&keys, 3, stated * 2.0);
    page.check(&["no such row"], 1, 0.0);
    assert_eq!((page.checked, page.differences.len()), (3, 2));
    Ok(())
}
